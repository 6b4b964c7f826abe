"""Split a log density into families of small factors and of hard constraints."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.expr import (
    IMPOSSIBLE,
    ONE,
    ZERO,
    Expr,
    call,
    const,
    factors_of,
    product,
    read,
    terms_of,
)
from pymc_dobrushin.graph.sources import Reduction
from pymc_dobrushin.graph.tensors import Tensor


@dataclass(frozen=True)
class Family:
    """`size` factors with one formula: terms of the log density, or conditions that must hold.

    A term need be defined only where every constraint holds. `origin` names the random variable
    or Potential that the family came from.
    """

    expr: Expr
    size: int
    origin: str
    is_constraint: bool = False

    def take(self, chosen: np.ndarray) -> "Family":
        return replace(self, expr=rows.take(self.expr, chosen), size=len(chosen))


def _reduction(expr: Expr, kind: str) -> Reduction | None:
    is_static = expr.op == "read" and expr.args[0].is_const
    return expr.data if is_static and isinstance(expr.data, Reduction) and expr.data.kind == kind else None


def _constraints(test: Expr, size: int, origin: str) -> Iterator[Family]:
    for chosen, part in rows.partition(test, size):
        negated = part.op == "not"
        inner = part.args[0] if negated else part
        if part.op == "and":
            for arg in part.args:
                yield from _constraints(arg, len(chosen), origin)
        elif reduction := _reduction(inner, "max" if negated else "min"):
            used = np.flatnonzero(np.isin(reduction.target, inner.args[0].data))
            term = rows.take(reduction.term, used)
            yield from _constraints(call("not", term) if negated else term, len(used), origin)
        elif not part.equals(1):
            # A check on shared parameters, such as cutpoints, is repeated for every observation.
            distinct = rows.group_rows([c.data for c in rows.columns_of(part)], len(chosen))[1]
            yield Family(part, len(chosen), origin, is_constraint=True).take(np.sort(distinct))


def _has_sum(expr: Expr) -> bool:
    return any(isinstance(source, Reduction) and source.kind == "sum" for source in expr.sources)


def _distribute(weight: Expr, term: Expr, size: int, origin: str) -> Iterator[Family] | None:
    """Open a sum that the term is linear in."""
    if term.op == "log" and (inner := _reduction(term.args[0], "prod")) and inner.term.lo >= 0:
        logs = replace(inner, kind="sum", term=call("log", inner.term))
        term = read(logs, term.args[0].args[0])
    sums = [pair for pair in factors_of(term) if _has_sum(pair[0])]
    if len(sums) != 1 or sums[0][1] != 1:
        return None
    base, rest = sums[0][0], product(pair for pair in factors_of(term) if pair not in sums)
    if base.op == "add":
        offset, terms = terms_of(base)
        return _terms(weight * sum((c * (e * rest) for c, e in terms), offset * rest), size, origin)
    if not (reduction := _reduction(base, "sum")):
        return None
    elements, outside = rows.column(base.args[0], size), weight * rest
    if not rest.shape:
        weights = np.bincount(elements, rows.column(weight, size), reduction.size)
        elements, outside = np.arange(reduction.size), const(weights) * rest
    counts = np.diff(reduction.starts)[elements]
    if counts.sum() > 2 * max(size, len(reduction.target)):
        return None
    outer, inner_rows = rows.ranges(reduction.starts[elements], counts)
    if (weight := weight if rest.shape else const(weights)).lo <= 0 <= weight.hi:
        kept = np.flatnonzero(rows.column(weight, len(elements))[outer])
        outer, inner_rows = outer[kept], inner_rows[kept]
    if not len(outer):
        return iter(())
    return _terms(rows.take(outside, outer) * rows.take(reduction.term, inner_rows), len(outer), origin)


def _term(weight: Expr, term: Expr, size: int, origin: str) -> Iterator[Family]:
    if not weight.facts.nonzero:
        kept = np.flatnonzero(rows.column(weight, size))
        if not len(kept):
            return
        weight, term, size = rows.take(weight, kept), rows.take(term, kept), len(kept)
    if not term.shape and size > 1:
        weight, size = const(rows.column(weight, size).sum()), 1
    parts = list(rows.partition(term, size))
    if len(parts) > 1 or term.op == "add" or term.is_const:
        for chosen, part in parts:
            offset, terms = terms_of(part)
            scale = rows.take(weight, chosen)
            yield from _constants(scale * offset, len(chosen), origin)
            for c, e in terms:
                yield from _term(scale * c, e, len(chosen), origin)
    elif term.op == "where" and weight.lo > 0 and IMPOSSIBLE in term.args[1:]:
        test, yes, no = term.args
        yield from _constraints(test if no is IMPOSSIBLE else call("not", test), size, origin)
        yield from _term(weight, yes if no is IMPOSSIBLE else no, size, origin)
    elif (opened := _distribute(weight, term, size, origin)) is not None:
        yield from opened
    else:
        yield Family(weight * term, size, origin)


def _constants(value: Expr, size: int, origin: str) -> Iterator[Family]:
    """Constant terms matter only if they make the model impossible or undefined."""
    if value.lo == -np.inf and np.isneginf(value.data).any():
        yield Family(ZERO, 1, origin, is_constraint=True)
    elif not np.isfinite(value.data).all():
        yield Family(const(np.nan), 1, origin)


def _terms(expr: Expr, size: int, origin: str) -> Iterator[Family]:
    return _term(ONE, expr, size, origin)


def split(density: Tensor, origin: str) -> list[Family]:
    """The families whose sum is that of the tensor, up to a constant."""
    return list(_terms(density.flat, density.size, origin)) if density.size else []


def require(condition: Tensor, origin: str) -> list[Family]:
    return list(_constraints(condition.flat, condition.size, origin)) if condition.size else []


def merge(families: Iterable[Family], apart: Iterable[str] = ()) -> list[Family]:
    """Stack the families that share a formula. Constraints, and the origins in `apart`, keep their origin."""
    groups: dict[tuple[int, str, bool], list[Family]] = {}
    for family in families:
        label = family.origin if family.is_constraint or family.origin in apart else ""
        groups.setdefault((family.expr.key, label, family.is_constraint), []).append(family)
    merged = []
    for group in groups.values():
        sizes = [family.size for family in group]
        stacked = rows.stack([family.expr for family in group], sizes) if len(group) > 1 else None
        origin = ", ".join(dict.fromkeys(family.origin for family in group))
        merged += (
            group if stacked is None else [replace(group[0], expr=stacked, size=sum(sizes), origin=origin)]
        )
    return merged
