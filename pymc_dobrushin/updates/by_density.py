"""Updates that evaluate the log conditional: adaptive rejection, inversion, slices, and wide integers."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_dobrushin.backend.density import Terms, density_kernel
from pymc_dobrushin.backend.program import Call, Stage, workspace
from pymc_dobrushin.graph import algebra, rows, smoothness
from pymc_dobrushin.graph.evaluate import enclose
from pymc_dobrushin.graph.expr import ZERO, Expr, at, call, coefficient_of, const, read, symbol, total, where
from pymc_dobrushin.graph.focus import Edges
from pymc_dobrushin.graph.nodes import Source
from pymc_dobrushin.kernels.density import LINEAR, LOG, LOGIT
from pymc_dobrushin.kernels.inversion import KNOTS
from pymc_dobrushin.updates import enumeration
from pymc_dobrushin.updates.conditional import Conditional, rows_of
from pymc_dobrushin.updates.tables import Column, tabulate
from pymc_dobrushin.updates.update import DoesNotFit, Update

# Inversion takes some eight times the evaluations of a slice update, so it is the default only up
# to this many terms that do not reduce to sufficient statistics.
MAX_INVERTED_TERMS = 600
MAX_ENUMERATED = 2**21
MAX_LANDMARKS = 16


@dataclass(frozen=True)
class Scale:
    """A map from the line onto a site's range: `value` and its log derivative, in the symbol `x`."""

    code: int
    value: Expr
    log_jacobian: Expr = ZERO


def scales(site: Conditional) -> list[Scale]:
    """The site's own scale, and one without bounds if it has any."""
    lo, hi, t = site.x.lo, site.x.hi, symbol()
    found = [Scale(LINEAR, site.x)]
    if np.isfinite(lo) and np.isfinite(hi):
        found.append(Scale(LOGIT, call("sigmoid", t) * (hi - lo) + lo, t - 2 * call("softplus", t)))
    elif np.isfinite(lo):
        found.append(Scale(LOG, call("exp", t) + lo, t))
    return found


@dataclass(frozen=True)
class Density:
    """After `stages` have run for a site's class, `kernel` gives its log conditional, up to a constant.

    `slopes` gives its derivatives as well, but may skip the density itself where that saves time.
    """

    table: Source
    stride: int
    stages: list[Stage]
    kernel: Call
    points: Source
    results: Source
    slopes: Call


def _from_statistics(site: Conditional, table: Source, scale: Scale) -> Expr:
    """The part of the log conditional that the table's rows, from the fourth on, give."""
    row = [read(table, k * (site.size + 1) + np.arange(site.size)) for k in range(2, 3 + len(site.bases))]
    current, statistics, value = row[0], dict(zip(site.bases, row[1:], strict=True)), scale.value
    parts = [scale.log_jacobian]
    if site.x in statistics and site.x**2 in statistics and not site.x.is_boolean:
        # Relative to the present value, so that a mean far from zero cancels before it is squared.
        parts.append(
            (value - current) * (statistics.pop(site.x) + statistics.pop(site.x**2) * (value + current))
        )
    for basis, statistic in statistics.items():
        term = statistic * at(at(basis, value), current, algebra.CURRENT.data[0])
        parts.append(where(call("eq", statistic, 0), ZERO, term))
    return total(parts)


def density(
    site: Conditional,
    scale: Scale,
    capacity: int,
    derivatives: int = 0,
    residual: Any = None,
    more: Sequence[Column] = (),
) -> Density:
    """The log conditional on a scale, at up to `capacity` points a call. `residual` is on that scale."""
    columns = [*site.bounds, Column(initial=site.move.current), *map(site.coefficient, site.bases), *more]
    table = site.table(len(columns))

    def with_derivatives(expr: Expr) -> list[Expr]:
        found = [expr]
        for _ in range(derivatives):
            found.append(algebra.derivative(found[-1], kinks=True))
        return found

    if residual is None:
        residual = [replace(edges, expr=at(edges.expr, scale.value)) for edges in site.residual]
    merged: dict[tuple[Expr, int], Edges] = {}
    for edges in residual:
        key = site.focus.site_of(edges), edges.size
        merged[key] = replace(edges, expr=edges.expr + merged[key].expr) if key in merged else edges
    terms = [Terms(with_derivatives(edges.expr), edges.site) for edges in merged.values()]
    terms += [Terms([at(edges.expr, scale.value)], edges.site, "veto") for edges in site.vetoes]
    points, results = workspace(capacity), workspace(capacity * (derivatives + 1))
    per_site = with_derivatives(_from_statistics(site, table, scale))
    kernel = slopes = density_kernel(per_site, terms, site.size, points, results)
    if derivatives and rows_of(residual) >= 64 * site.size:
        terms = [replace(group, exprs=[ZERO, *group.exprs[1:]]) for group in terms]
        slopes = density_kernel(per_site, terms, site.size, points, results)
    stages = tabulate(site.focus, site.classes, table, columns)
    return Density(table, site.size + 1, stages, kernel, points, results, slopes)


def _update(site: Conditional, name: str, kernel: str, scale: Scale, found: Density, *extra: Any) -> Update:
    arguments = found.kernel, found.points, found.results, found.points.size, scale.code, site.x.lo, site.x.hi
    draw = site.draw(kernel, found.table, *arguments, *extra)
    return site.update(name, [*found.stages, draw], exact=name != "slice")


def concave_form(site: Conditional, edges: Edges, scale: Scale) -> Edges | None:
    expr = algebra.by_cases(at(edges.expr, scale.value), site.curvature.is_concave)
    return None if expr is None else replace(edges, expr=expr)


def _uncovered(site: Conditional, scale: Scale) -> list[Edges]:
    """The terms that must each be concave: all but the quadratic ones, if those are concave in total."""
    if scale.code != LINEAR:
        return site.terms
    others = [edges for edges in site.terms if not smoothness.is_quadratic(edges.expr, site.x)]
    bends = [
        replace(edges, expr=(algebra.separate(edges.expr) or {}).get(site.x**2, ZERO))
        for edges in site.terms
        if not any(edges is other for other in others)
    ]
    return others if site.is_never_positive(bends) else site.terms


def _smoothness_columns(site: Conditional, scale: Scale, terms: list[Edges]) -> list[Column]:
    """Bounds on the third derivative, from which one evaluation gives a tight envelope."""
    x = site.x if scale.code == LINEAR else symbol()
    bounds = [smoothness.third_derivative_bounds(edges.expr, x) for edges in terms]
    columns = []
    for k, (how, initial) in enumerate(
        zip(("max", "sum"), smoothness.third_derivative_bounds(scale.log_jacobian, x), strict=True)
    ):
        if any(pair[k] is smoothness.UNKNOWN for pair in bounds):
            columns.append(Column(initial=smoothness.UNKNOWN))
        else:
            parts = [
                replace(e, expr=pair[k])
                for e, pair in zip(terms, bounds, strict=True)
                if not pair[k].equals(0)
            ]
            columns.append(Column(parts, initial, how))
    return columns


def adaptive_rejection(site: Conditional) -> Update:
    for scale in [] if site.vetoes else scales(site):
        forms = [concave_form(site, edges, scale) for edges in _uncovered(site, scale)]
        if len(terms := [form for form in forms if form]) < len(forms):
            continue
        residual = [concave_form(site, edges, scale) or edges for edges in site.residual]
        try:
            found = density(site, scale, 1, 2, residual, _smoothness_columns(site, scale, terms))
        except algebra.NotSmooth:
            continue
        kernel = "adaptive_rejection.draw_log_concave"
        return _update(site, "adaptive rejection", kernel, scale, found, 3 + len(site.bases), found.slopes)
    raise DoesNotFit("not provably log-concave")


def _landmarks(site: Conditional) -> list[Column]:
    """Where peaks may be: the outermost centres of each formula's bumps."""
    found: list[Column] = []
    for edges in [*site.residual, *(e for e in site.terms if e.size <= 2 * site.size)]:
        for centre in algebra.centres(edges.expr):
            ends = [("min", np.inf), ("max", -np.inf)][: 1 + (edges.size > site.size)]
            for how, initial in ends if not centre.equals(0) else ():
                if not any(c.edges[0].expr is centre and c.how == how for c in found):
                    found.append(Column([replace(edges, expr=centre)], const(initial), how))
    return found[:MAX_LANDMARKS]


def _by_table(site: Conditional, kernel: str, scale: Scale) -> Update:
    found, columns = density(site, scale, KNOTS), _landmarks(site)
    table = site.table(len(columns))
    if columns:
        found = replace(found, stages=found.stages + tabulate(site.focus, site.classes, table, columns))
    return _update(site, "inversion", kernel, scale, found, workspace(3 * KNOTS), table, len(columns))


def inversion(site: Conditional, always: bool = False) -> Update:
    if not always and rows_of(site.residual) > MAX_INVERTED_TERMS:
        raise DoesNotFit(
            f"{rows_of(site.residual):,} terms have no sufficient statistics; exact=True inverts anyway"
        )
    if not always and any(e.expr.op == "call" for e in site.residual):
        raise DoesNotFit("PyTensor evaluates its density")
    return _by_table(site, "inversion.draw_by_inversion", scales(site)[-1])


def slice_sampling(site: Conditional) -> Update:
    scale = scales(site)[-1]
    return _update(site, "slice", "slice.draw_by_slice", scale, density(site, scale, 1))


def is_concave_on_integers(site: Conditional) -> bool:
    """Also sees that `sum c gammaln(x + a)` is concave if, by rising a, no partial sum of c is positive."""
    shifts = []
    for edges in site.terms:
        scale, term = coefficient_of(edges.expr)
        line = algebra.line(term.args[0]) if term.op == "gammaln" and edges.owner is None else None
        if line and line[0].equals(1) and (line[1].facts.integer or not line[1].sources):
            # A smaller shift bends the term more, so each takes the one that is worst for concavity.
            weight = rows.column(scale, edges.size)
            shifts.append(
                (edges.site, np.where(weight > 0, *enclose(line[1], dict(site.graph.bounds))), weight)
            )
        elif not concave_form(site, edges, Scale(LINEAR, site.x)):
            return False
    if not shifts:
        return True
    owner, shift, weight = map(np.concatenate, zip(*shifts, strict=True))
    order = np.lexsort((weight, shift, owner))
    running = np.cumsum(weight[order])
    first = np.arange(len(order)) - rows.occurrence(owner[order])
    is_defined = (site.move.lower[owner] + shift > 0).all()
    return bool(is_defined and (running - (running - weight[order])[first] <= 1e-9).all())


def _count(site: Conditional, scale: Scale) -> Update:
    found = density(site, scale, 1)
    lowest: Source | int = 0
    with suppress(DoesNotFit):
        lowest, stages = enumeration.from_the_lowest_values(site)
        found = replace(found, stages=found.stages + stages)
    return _update(site, "adaptive rejection", "counts.draw_count", scale, found, lowest)


def integer(site: Conditional) -> Update:
    scale, count = Scale(LINEAR, site.x), site.x.hi - site.x.lo + 1
    if not site.vetoes and is_concave_on_integers(site):
        return _count(site, scale)
    if count <= MAX_ENUMERATED:
        return _update(site, "enumeration", "integer.draw_listed", scale, density(site, scale, int(count)))
    return _by_table(site, "integer.draw_integer", scale)
