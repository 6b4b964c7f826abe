"""Each site's log conditional, as expressions in that site's coordinate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.dependence import Dependence, pattern
from pymc_dobrushin.graph.expr import (
    Expr,
    call,
    combine,
    const,
    lookup,
    positions,
    read,
    substitute,
    symbol,
    transform,
    where,
)
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.moves import Move
from pymc_dobrushin.graph.nodes import Source, intern, walk
from pymc_dobrushin.graph.sources import Callback, Reduction
from pymc_dobrushin.graph.tensors import is_polynomial

# Past these, a site's occurrences in one row are found at run time and not spelled out.
MAX_OCCURRENCES = 4
MAX_SPELLINGS = 128


@dataclass(frozen=True)
class Edges:
    """Row e of `expr` is a term of the log conditional of `site[e]`, or a constraint on it.

    In a guarded read such as `mu[z]`, the state decides which site a row belongs to. Then `site` is
    empty and `owner` is the read whose element it is.
    """

    expr: Expr
    size: int
    site: np.ndarray
    is_constraint: bool = False
    owner: Expr | None = None

    def take(self, chosen: np.ndarray) -> "Edges":
        if self.owner is not None:
            return replace(
                self, expr=rows.take(self.expr, chosen), size=len(chosen), owner=rows.take(self.owner, chosen)
            )
        return replace(self, expr=rows.take(self.expr, chosen), size=len(chosen), site=self.site[chosen])


@dataclass(frozen=True)
class Patch:
    """When `site[e]` moves to `x`, `element[e]` of some source becomes row e of `value`."""

    site: np.ndarray
    element: np.ndarray
    value: Expr


@dataclass(frozen=True)
class Focus:
    """A move's conditionals.

    Attributes
    ----------
    edges
        Their terms and constraints. These may read the site's own current value, but only to take
        it out of a cached sum.
    patches
        How to keep up to date each reduction that the edges read and the move changes, outermost first.
    links
        Arrays of sites and of factors. Sites that share no factor are conditionally independent.
    """

    move: Move
    edges: tuple[Edges, ...]
    patches: dict[Source, list[Patch]]
    links: tuple[np.ndarray, np.ndarray]

    def reordered(self, order: np.ndarray) -> "Focus":
        """The same, with old site `order[s]` as site s."""
        rank = np.argsort(order)
        return Focus(
            self.move.take(order),
            tuple(replace(edges, site=rank[edges.site]) for edges in self.edges),
            {
                source: [replace(p, site=rank[p.site]) for p in found]
                for source, found in self.patches.items()
            },
            (rank[self.links[0]], self.links[1]),
        )

    def site_of(self, edges: Edges) -> Expr:
        """Each row's site. An element that is no site gets the number after the last."""
        if edges.owner is None:
            return positions(edges.site)
        index, table = edges.owner.args[0], self._site_table()
        if index.op == "lookup":
            return lookup(positions(table[index.data[0].data]), index.args[0], index.args[1], index.data[1])
        return lookup(positions(table), positions(0), index, len(table))

    def _site_table(self) -> np.ndarray:
        assignment = self.move.assignments[0]
        table = np.full(assignment.variable.size, self.move.size)
        table[assignment.elements] = np.arange(self.move.size)
        return table

    def current(self, edges: Edges) -> Expr:
        return rows.take(self.move.current, edges.site) if edges.owner is None else edges.owner

    def unguarded(self, edges: Edges) -> Edges:
        """The same terms with fixed sites: one row for each site that a row might belong to."""
        if edges.owner is None:
            return edges
        row, element = rows.candidates(edges.owner.args[0], edges.size, edges.owner.data.size)
        site = self._site_table()[element]
        row, element, site = (array[site < self.move.size] for array in (row, element, site))
        is_mine = call("eq", rows.take(edges.owner.args[0], row), element)
        return Edges(
            where(is_mine, rows.take(edges.expr, row), edges.is_constraint),
            len(row),
            site,
            edges.is_constraint,
        )


class _Tangled(Exception):
    """A site occurs too often in one row to be substituted by hand."""


def _match[T](
    slots: Sequence[tuple[T, np.ndarray, np.ndarray]],
) -> Iterator[tuple[np.ndarray, list[tuple[T, np.ndarray]]]]:
    """Group keys by the slots in which they occur. A slot is a label, keys, and a payload for each."""
    layers = []
    for label, keys, payload in slots:
        order = np.argsort(keys, kind="stable")
        depth = rows.occurrence(keys[order])
        if depth.max(initial=0) >= MAX_OCCURRENCES:
            raise _Tangled
        layers += [
            (label, keys[order[depth == d]], payload[order[depth == d]])
            for d in range(depth.max(initial=-1) + 1)
        ]
    if len(layers) > MAX_SPELLINGS:
        raise _Tangled
    joined = np.sort(np.concatenate([layer[1] for layer in layers])) if len(layers) > 1 else np.zeros(0, int)
    shared = np.unique(joined[1:][joined[1:] == joined[:-1]])
    for label, keys, payload in layers:
        if (alone := ~np.isin(keys, shared)).any():
            yield keys[alone], [(label, payload[alone])]
    if not len(shared):
        return
    present = [np.isin(shared, layer[1]).astype(int) for layer in layers]
    group, first = rows.group_rows(present, len(shared))
    if len(first) > MAX_SPELLINGS or sum(present).max() > 4 * MAX_OCCURRENCES:  # type: ignore[union-attr]
        raise _Tangled
    for number, example in enumerate(first):
        members = shared[group == number]
        found = [layer for layer, has in zip(layers, present, strict=True) if has[example]]
        yield members, [(label, payload[np.searchsorted(keys, members)]) for label, keys, payload in found]


def _fold(
    reduction: Reduction, element: Expr, change: Any = None, skipped: Sequence[np.ndarray] = ()
) -> Expr:
    """A reduction's element as a loop over its terms, which `change` may rewrite."""
    count, starts = len(reduction.target), reduction.starts
    counter = symbol(f"row{reduction.serial}", 0, count - 1, integer=True)
    body = rows.row_at(reduction.term, counter, count)
    ends = [
        lookup(positions(table), positions(0), element, reduction.size) for table in (starts[:-1], starts[1:])
    ]
    args = (*ends, change(body) if change else body, *map(positions, skipped))
    return intern(Expr, "fold", args, (reduction.kind, counter.data[0]))


class _Builder:
    def __init__(self, move: Move) -> None:
        self.move = move
        self.patches: dict[Source, list[Patch] | None] = {}
        sites = np.arange(move.size)
        for variable in move.variables:
            self.patches[variable] = [
                Patch(sites, a.elements, a.value) for a in move.assignments if a.variable is variable
            ]

    def moved_reads(self, expr: Expr) -> list[Expr]:
        return [
            node for node in walk([expr]) if node.op == "read" and node.data.depends_on(self.move.variables)
        ]

    def _patches_of(self, source: Any) -> list[Patch]:
        if source not in self.patches:
            self.patches[source] = None
            found = list(self._reduction_patches(source))
            # Inserted again, so that a reduction comes after those that it reads.
            del self.patches[source]
            self.patches[source] = found
        if (patches := self.patches[source]) is None:
            raise _Tangled
        return patches

    def _reduction_patches(self, reduction: Reduction) -> Iterator[Patch]:
        slots = [
            ((row, expr), site * reduction.size + reduction.target[row], np.arange(len(row)))
            for site, row, expr in self.spelled_out(reduction.term, len(reduction.target))
        ]
        # Simplex weights differ by many orders of magnitude, so a difference could cancel to nothing.
        shares = not self.move.is_plain and any(variable.simplex for variable in self.move.variables)
        by_difference = reduction.kind == "sum" and is_polynomial(reduction.term) and not shares
        for keys, members in _match(slots):
            site, element = np.divmod(keys, reduction.size)
            changed = [row[chosen] for (row, _), chosen in members]
            if by_difference:
                value = sum((-rows.take(reduction.term, row) for row in changed), read(reduction, element))
            else:
                value = _fold(reduction, positions(element), skipped=changed)
            if shares and reduction.kind == "sum":
                # Far in a tail a weight underflows, and the logarithm of the sum must stay finite.
                value += 1e-300
            for (_, expr), chosen in members:
                value = combine(reduction.kind, value, rows.take(expr, chosen))
            yield Patch(site, element, value)

    def spelled_out(self, expr: Expr, size: int) -> list[tuple[np.ndarray, np.ndarray, Expr]]:
        """Groups of (sites, rows, the rows' values with that site at `x`)."""
        found = []
        for kept, part in rows.partition(expr, size):
            slots = []
            for leaf in self.moved_reads(part):
                if self.moved_reads(leaf.args[0]):
                    raise _Tangled
                row, element = rows.candidates(leaf.args[0], len(kept), leaf.data.size)
                for patch in self._patches_of(leaf.data):
                    left, right = rows.join(element, patch.element, leaf.data.size)
                    slots.append(((leaf, patch), patch.site[right] * len(kept) + row[left], right))
            for keys, members in _match(slots):
                site, row = np.divmod(keys, len(kept))
                found.append((site, kept[row], self._substituted(part, row, members)))
        return found

    @staticmethod
    def _substituted(
        expr: Expr, row: np.ndarray, members: list[tuple[tuple[Expr, Patch], np.ndarray]]
    ) -> Expr:
        replacements: dict[Expr, Expr] = {}
        for (leaf, patch), chosen in members:
            value = rows.take(patch.value, chosen)
            if not leaf.args[0].is_const:
                is_mine = call("eq", rows.take(leaf.args[0], row), patch.element[chosen])
                value = where(is_mine, value, replacements.get(leaf) or rows.take(leaf, row))
            replacements[leaf] = value
        return transform(expr, lambda e: replacements.get(e) or (rows.take(e, row) if e.is_const else None))

    def tested(self, expr: Expr, size: int) -> tuple[np.ndarray, np.ndarray, Expr]:
        """As one group of `spelled_out`, but every read tests at run time whether the site moved it."""
        sites, owners = np.arange(self.move.size), {}
        for variable in self.move.variables:
            elements = [a.elements for a in self.move.assignments if a.variable is variable]
            owners[variable] = pattern(
                np.concatenate(elements), np.tile(sites, len(elements)), (variable.size, len(sites))
            )
        row, site = (index.astype(int) for index in Dependence(owners, len(sites)).of(expr, size).nonzero())
        if not len(row):
            return site, row, expr
        moved = self.move.take(site)

        def change(node: Expr) -> Expr | None:
            if not any(source.depends_on(moved.variables) for source in node.sources):
                return node
            if node.op != "read" or not node.data.depends_on(moved.variables):
                return None
            index = transform(node.args[0], change)
            if isinstance(node.data, Reduction):
                return _fold(node.data, index, partial(transform, replace=change))
            value = read(node.data, index)
            for a in moved.assignments:
                if a.variable is node.data:
                    value = where(call("eq", index, a.elements), a.value, value)
            return value

        return site, row, transform(rows.take(expr, row), change)

    def called(self, callback: Callback) -> Edges:
        used = [a for a in self.move.assignments if a.variable in callback.inputs]
        args = tuple(part for a in used for part in (const(a.elements), a.value))
        expr = intern(Expr, "call", args, (callback, tuple(a.variable for a in used)))
        return Edges(expr, self.move.size, np.arange(self.move.size))


def focus(graph: FactorGraph, move: Move) -> Focus:
    """The conditionals of a move's sites."""
    builder = _Builder(move)
    families = [f for f in graph.families if not f.expr.upstream.isdisjoint(move.variables)]
    opaque = dict.fromkeys(
        f.origin
        for f in families
        if any(isinstance(s, Callback) and s.depends_on(move.variables) for s in f.expr.upstream)
    )
    edges = [builder.called(graph.fallbacks[origin]) for origin in opaque]
    links, factors = [(e.site, np.zeros(e.size, int)) for e in edges], 1
    for family in families:
        if family.origin in opaque:
            continue
        leaves = builder.moved_reads(family.expr)
        if (
            move.is_plain
            and len(leaves) == 1
            and leaves[0].data in move.variables
            and not leaves[0].args[0].is_const
        ):
            expr = substitute(family.expr, {leaves[0]: move.x})
            edges.append(Edges(expr, family.size, np.zeros(0, int), family.is_constraint, leaves[0]))
            continue
        try:
            groups = builder.spelled_out(family.expr, family.size)
        except _Tangled:
            groups = [builder.tested(family.expr, family.size)]
        for site, row, expr in groups:
            links.append((site, row + factors))
            if len(site) and expr.symbols:
                edges.append(Edges(expr, len(site), site, family.is_constraint))
        factors += family.size
    needed = set().union(*(e.expr.sources for e in edges))
    patches = {}
    for source, found in reversed(builder.patches.items()):
        if found and source in needed and isinstance(source, Reduction):
            patches[source] = found
            needed.update(*(patch.value.sources for patch in found))
    site, factor = (np.concatenate([np.zeros(0, int), *(link[k] for link in links)]) for k in (0, 1))
    return Focus(move, tuple(edges), dict(patches.items()), (site, factor))
