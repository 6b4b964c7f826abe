"""Kernels that total each site's edges into a table, doing beforehand whatever the data alone decide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_dobrushin.backend.loops import LONG_SEGMENT, Alternatives, Store, row_loop
from pymc_dobrushin.backend.program import Stage
from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.expr import (
    ZERO,
    Expr,
    call,
    combine,
    const,
    positions,
    read,
    substitute,
    symbol,
    terms_of,
    total,
    transform,
    where,
)
from pymc_dobrushin.graph.focus import Edges, Focus
from pymc_dobrushin.graph.nodes import SITE, Source, walk
from pymc_dobrushin.graph.sources import Reduction
from pymc_dobrushin.graph.tensors import reduce_rows

BUNDLE = 4
# Up to this many owners, a vector loop for each beats one loop that scatters.
FEW_OWNERS = 6
_COSTLY = ("log", "log1p", "exp", "softplus", "sigmoid", "gammaln")


@dataclass(frozen=True)
class Column:
    """A number for each site: row s of `initial`, combined with the edges of site s."""

    edges: Sequence[Edges] = ()
    initial: Expr = ZERO
    how: str = "sum"


@dataclass(frozen=True)
class _Group:
    """Rows with the same sites, and what they add to each column."""

    template: Edges
    values: dict[int, Expr]


def _flattened(expr: Expr) -> Expr:
    """Open the sums of integers that expressions keep whole. In a total, their rounding is harmless."""
    offset, terms = terms_of(expr)
    parts = [offset]
    for c, term in terms:
        inner_offset, inner = terms_of(term)
        parts += [c * inner_offset, *((c * d) * e for d, e in inner)]
    return total(parts)


def _tabulated(expr: Expr, evaluations: int, moved: Sequence[Source]) -> Expr:
    """Compute a costly function of a small variable once for each element, and not for each edge."""

    def visit(node: Expr) -> Expr | None:
        if node.op == "read" or not node.sources:
            return node
        if node.op not in _COSTLY:
            return None
        leaves = [leaf for leaf in walk([node]) if leaf.op == "read" and leaf.args[0].shape]
        source = leaves[-1].data if leaves else None
        if source is None or 4 * source.size > evaluations or source.size < 2:
            return None
        term = substitute(node, {leaves[-1]: symbol("element")})
        if term.shape or len(term.symbols) > 1 or any(s.depends_on(moved) for s in term.sources | {source}):
            return None
        every = np.arange(source.size)
        term = substitute(node, {leaves[-1]: read(source, every)})
        cached = Reduction(
            name=node.op,
            size=source.size,
            serial=term.key,
            facts=node.facts,
            upstream=term.upstream,
            kind="sum",
            term=term,
            target=every,
        )
        return read(cached, leaves[-1].args[0])

    return transform(expr, visit)


def hoisted(edges: Edges, sites: int) -> tuple[Expr, Expr]:
    """Split a sum over edges into a part that needs one row for each site, and the rest."""
    example = np.zeros(sites, int)
    example[edges.site] = np.arange(edges.size)
    has_edges = np.bincount(edges.site, minlength=sites) > 0

    def summed(weights: Expr) -> Expr:
        return const(np.bincount(edges.site, rows.column(weights, edges.size), sites))

    offset, terms = terms_of(_flattened(edges.expr))
    parts, rest = [summed(offset)], []
    for c, term in terms:
        columns = (column.data for column in rows.columns_of(term))
        if has_edges.mean() > 0.5 and all((data[example][edges.site] == data).all() for data in columns):
            parts.append(where(has_edges, summed(c) * rows.take(term, example), ZERO))
        else:
            rest.append(c * term)
    return total(parts), total(rest)


def _stacked(groups: list[_Group]) -> Iterator[_Group]:
    """Join the groups that share their formulas, such as a lattice's four directions."""
    alike: dict[object, list[_Group]] = {}
    for group in groups:
        key = tuple((k, value.key) for k, value in group.values.items())
        alike.setdefault(key if group.template.owner is None else id(group), []).append(group)
    for same in alike.values():
        sizes = [group.template.size for group in same]
        stacked = {
            k: rows.stack([group.values[k] for group in same], sizes) for k in same[0].values if len(same) > 1
        }
        values = {k: value for k, value in stacked.items() if value is not None}
        if len(values) < len(same[0].values):
            yield from same
        else:
            yield _Group(
                Edges(ZERO, sum(sizes), np.concatenate([group.template.site for group in same])), values
            )


def _bundled(group: _Group, columns: Sequence[Column]) -> Iterator[_Group]:
    """Where sites have a few cheap edges each, add them four to a row to spare loads and stores."""
    site = group.template.site
    degree = np.bincount(site)
    is_cheap = sum(1 for _ in walk(group.values.values())) <= 12
    if not (len(site) and is_cheap and BUNDLE - 1 <= degree[degree > 0].mean() < LONG_SEGMENT) or any(
        columns[k].how != "sum" for k in group.values
    ):
        yield group
        return
    order = np.argsort(site, kind="stable")
    is_bundled = rows.occurrence(site[order]) < (degree - degree % BUNDLE)[site[order]]
    for picks in (order[is_bundled].reshape(-1, BUNDLE).T, order[~is_bundled][None]):
        if picks.size:
            values = {k: total(rows.take(value, pick) for pick in picks) for k, value in group.values.items()}
            yield _Group(Edges(ZERO, picks.shape[1], site[picks[0]]), values)


def over_edges(
    focus: Focus,
    classes: np.ndarray,
    edges: Edges,
    stores: Sequence[Store],
    alternatives: Alternatives | None = None,
    shift: Expr = ZERO,
) -> Stage:
    """A loop over edges that stores at each one's site, plus `shift`."""
    evaluations = edges.size * (alternatives.count if alternatives else 1)
    stores = [replace(s, value=_tabulated(s.value, evaluations, focus.move.variables)) for s in stores]
    target = focus.site_of(edges) if shift is ZERO else focus.site_of(edges) + shift
    if edges.owner is None:
        return row_loop(stores, target, edges.site, classes, alternatives)
    index = edges.owner.args[0]
    is_few = index.op == "lookup" and not index.args[0].shape and index.data[1] <= FEW_OWNERS
    if is_few and alternatives is None and shift is ZERO and all(store.how == "sum" for store in stores):
        span, chosen = index.data[1], index.args[1]
        each = symbol(SITE, 0, span - 1, integer=True)
        is_owner = call("eq", chosen, each)
        stores = [
            replace(s, value=where(is_owner, substitute(s.value, {chosen: each}), ZERO)) for s in stores
        ]
        target, alternatives = substitute(target, {chosen: each}), Alternatives(0, span, 0)
    # Any row may belong to any class, so each class runs them all.
    stage = row_loop(stores, target, np.zeros(edges.size, int), np.array([0, 1]), alternatives)
    return replace(stage, lo=stage.lo.repeat(len(classes) - 1), hi=stage.hi.repeat(len(classes) - 1))


def tabulate(
    focus: Focus,
    classes: np.ndarray,
    table: Source,
    columns: Sequence[Column],
    alternatives: Alternatives | None = None,
) -> list[Stage]:
    """Stages that set `table[k * (sites + 1) + s]` to column k's number for site s."""
    sites = focus.move.size
    initial = [column.initial for column in columns]
    groups: dict[tuple[Expr, int], _Group] = {}
    for k, column in enumerate(columns):
        for edges in column.edges:
            expr = edges.expr
            if edges.owner is None and column.how == "sum":
                per_site, expr = hoisted(edges, sites)
                initial[k] += per_site
                if expr.equals(0):
                    continue
            elif edges.owner is None and expr.is_const:
                initial[k] = combine(column.how, initial[k], reduce_rows(column.how, expr, edges.site, sites))
                continue
            values = groups.setdefault((focus.site_of(edges), edges.size), _Group(edges, {})).values
            values[k] = combine(column.how, values[k], expr) if k in values else expr
    every = np.arange(sites)
    evaluations = sites * (alternatives.count if alternatives else 1)
    initial = [_tabulated(value, evaluations, focus.move.variables) for value in initial]
    stores = [Store(table, k * (sites + 1), value, "set") for k, value in enumerate(initial)]
    stages = [row_loop(stores, positions(every), every, classes, alternatives)]
    for joined in _stacked(list(groups.values())):
        for group in _bundled(joined, columns):
            stores = [
                Store(table, k * (sites + 1), value, columns[k].how) for k, value in group.values.items()
            ]
            stages.append(over_edges(focus, classes, group.template, stores, alternatives))
    return stages
