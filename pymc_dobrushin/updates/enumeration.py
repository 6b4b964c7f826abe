"""Sites with few values: weigh each one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_dobrushin.backend.loops import Alternatives, Store, row_loop
from pymc_dobrushin.backend.program import Stage, library, workspace
from pymc_dobrushin.graph import algebra, rows
from pymc_dobrushin.graph.evaluate import Values, evaluate
from pymc_dobrushin.graph.expr import (
    ONE,
    ZERO,
    Expr,
    at,
    call,
    clip,
    const,
    lookup,
    positions,
    symbol,
    total,
    where,
)
from pymc_dobrushin.graph.focus import Edges
from pymc_dobrushin.graph.nodes import SITE, Source, walk
from pymc_dobrushin.kernels.counts import WINDOW
from pymc_dobrushin.kernels.finite import TILE
from pymc_dobrushin.updates.conditional import Conditional
from pymc_dobrushin.updates.tables import Column, over_edges, tabulate
from pymc_dobrushin.updates.update import DoesNotFit, Update

FEW_VALUES = 32
MAX_TABLE = 30_000_000


def _log_odds(expr: Expr, first: float) -> Expr:
    expansion = algebra.separate(expr)
    if expansion is not None and not any(algebra.CURRENT.symbols <= basis.symbols for basis in expansion):
        changes = {basis: at(basis, first + 1) - at(basis, first) for basis in expansion if basis is not ONE}
        if all(np.isfinite(change.data) for change in changes.values()):
            return total(expansion[basis] * change for basis, change in changes.items())
    return at(expr, first + 1) - at(expr, first)


def binary(site: Conditional) -> Update:
    first = site.x.lo
    if not np.isfinite(first) or not site.spans(first, first + 1):
        raise DoesNotFit("")
    odds = [replace(edges, expr=_log_odds(edges.expr, first)) for edges in site.terms]
    return site.from_statistics("enumeration", [Column(odds)], "finite.draw_binary", int(first))


def _switch(expr: Expr) -> tuple[Expr, Expr, Expr, Expr] | None:
    """If the coordinate matters only as below, at or above a threshold: that, and the three values."""
    tests = [n for n in walk([expr]) if n.op in ("lt", "le", "eq") and n.has_x]
    line = algebra.line(tests[0].args[1] - tests[0].args[0]) if len(tests) == 1 else None
    if line is None or not line[0].is_const or line[0].lo <= 0 <= line[0].hi:
        return None
    yes, no = (rows.fix(expr, tests[0], outcome) for outcome in (True, False))
    if yes.has_x or no.has_x:
        return None
    below, above = (no, no) if tests[0].op == "eq" else (no, yes) if line[0].lo > 0 else (yes, no)
    threshold = (
        -line[1] * line[0]
        if line[0].lo * line[0].hi == 1 and line[0].facts.integer
        else call("divide", -line[1], line[0])
    )
    return threshold, below, no if tests[0].op == "lt" else yes, above


def _is_spike(switch: tuple[Expr, ...]) -> bool:
    """Whether only the value at the threshold differs, and by a finite amount."""
    return switch[1] is switch[3] and bool(np.isfinite([switch[1].lo, switch[1].hi]).all())


def _step_stages(
    site: Conditional, table: Source, count: int, switches: Sequence[tuple[Edges, tuple[Expr, ...]]]
) -> list[Stage]:
    """A change point costs its number of values plus its number of terms, not their product."""
    stride, height, stages = site.size + 1, count + 2, []
    steps, every = site.table(2 * height), np.arange(site.size)
    for edges, switch in switches:
        threshold, below, equal, above = switch
        place = threshold - site.x.lo
        nearest = clip(call("floor", place), 0, count - 1)
        filings = [
            (
                table,
                0,
                nearest,
                where(call("eq", place, nearest), equal - below if _is_spike(switch) else equal, ZERO),
            )
        ]
        if not _is_spike(switch):
            filings.append((steps, stride, clip(call("floor", place) + 1, -1, count), above))
            filings.append((steps, (height + 1) * stride, clip(call("ceil", place) - 1, -1, count), below))
        stages += [
            over_edges(site.focus, site.classes, edges, [Store(source, offset, value)], shift=k * stride)
            for source, offset, k, value in filings
        ]
    if all(_is_spike(switch) for _, switch in switches):
        return stages
    each = Alternatives(0, 2 * height, stride)
    clear = row_loop([Store(steps, 0, ZERO, "set")], positions(every), every, site.classes, each)
    return [
        clear,
        *stages,
        Stage.between(library("finite.add_steps", steps, 0, table, stride, 0, 0, count), site.classes),
    ]


def _precomputed(x: Expr, sites: int, terms: list[Edges]) -> Column:
    """The terms, with those that read no state as one lookup."""
    count = int(x.hi - x.lo + 1)
    weights, rest = np.zeros((count, sites)), []
    for edges in terms:
        if edges.expr.sources or edges.owner is not None or count * edges.size > MAX_TABLE:
            rest.append(edges)
            continue
        values = evaluate(edges.expr, Values(), x=x.lo + np.arange(count)[:, None])
        with np.errstate(invalid="ignore"):
            np.add.at(weights.T, edges.site, np.broadcast_to(values, (count, edges.size)).T)
    if (weights == weights[:, :1]).all():
        return Column(rest, lookup(const(weights[:, 0]), positions(0), x - x.lo, count))
    return Column(
        rest, lookup(const(weights.ravel()), positions(np.arange(sites)), (x - x.lo) * sites, weights.size)
    )


def log_weights(site: Conditional) -> tuple[Source, int, list[Stage]]:
    """A table with a row of log weights for each value, the number of values, and the stages that fill it."""
    if not (site.x.hi - site.x.lo + 1) * site.size <= MAX_TABLE:
        raise DoesNotFit("too many values to enumerate")
    count = int(site.x.hi - site.x.lo + 1)
    table, each = site.table(count), Alternatives(site.x.lo, count, site.size + 1)
    terms = [replace(edges, expr=algebra.varying_part(edges.expr)) for edges in site.terms]
    found = [_switch(edges.expr) if edges.expr.sources or count > FEW_VALUES else None for edges in terms]
    found = [switch if switch and (count > FEW_VALUES or _is_spike(switch)) else None for switch in found]
    switches = [(edges, switch) for edges, switch in zip(terms, found, strict=True) if switch]
    others = _precomputed(
        site.x, site.size, [e for e, switch in zip(terms, found, strict=True) if not switch]
    )
    stages = tabulate(site.focus, site.classes, table, [others], each)
    stages += _step_stages(site, table, count, switches)
    # Last, because a term may be NaN where a constraint fails.
    inside = call("and", call("le", site.move.lower, site.x), call("le", site.x, site.move.upper))
    for edges in [Edges(inside, site.size, np.arange(site.size)), *site.constraints]:
        if not edges.expr.equals(1):
            stages.append(
                over_edges(site.focus, site.classes, edges, [Store(table, 0, edges.expr, "veto")], each)
            )
    return table, count, stages


def _draw(site: Conditional, table: Source, least: float, count: int) -> Stage:
    return site.draw(
        "finite.draw_categorical", table, int(least), count, workspace(count * min(TILE, site.size))
    )


def by_weights(site: Conditional, name: str) -> Update:
    table, count, stages = log_weights(site)
    return site.update(name, [*stages, _draw(site, table, site.x.lo, count)])


def from_the_lowest_values(site: Conditional) -> tuple[Source, list[Stage]]:
    """Draw how far above its lower bound each log-concave count is, or `WINDOW` for any further.

    That last outcome is weighed by a geometric tail, which bounds its mass. Also returns the log weights.
    """
    lower, step = site.move.lower, symbol(SITE, 0, WINDOW - 1, integer=True)
    if site.constraints or not (np.isfinite(lower) & (site.move.upper - lower >= WINDOW)).all():
        raise DoesNotFit("its bounds are not fixed and far apart")
    if not 8 <= site.size <= MAX_TABLE / WINDOW:
        raise DoesNotFit("vectors would not pay")
    terms = []
    for edges in map(site.focus.unguarded, site.terms):
        # Without its intercept, a linear term is the same for all of a site's rows and is summed once.
        expr = line[0] * site.x if (line := algebra.line(edges.expr)) else algebra.varying_part(edges.expr)
        terms.append(replace(edges, expr=at(expr, step + lower[edges.site])))
    column = _precomputed(step, site.size, terms)
    table, stride = site.table(WINDOW + 1), site.size + 1
    stages = tabulate(site.focus, site.classes, table, [column], Alternatives(0, WINDOW, stride))
    stages.append(Stage.between(library("counts.weigh_tails", 0, 0, table, stride), site.classes))
    return table, [*stages, _draw(site, table, 0, WINDOW + 1)]


def categorical(site: Conditional) -> Update:
    if site.x.hi - site.x.lo >= FEW_VALUES and not any(_switch(edges.expr) for edges in site.terms):
        raise DoesNotFit("")
    return by_weights(site, "enumeration")
