"""Chains and trees of finite sites, drawn whole by forward filtering and backward sampling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pymc_dobrushin.backend.loops import Alternatives, Store, assign, row_loop
from pymc_dobrushin.backend.program import CLOCK, SALT, Stage, buffer, library
from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.affine import Group
from pymc_dobrushin.graph.expr import ZERO, Expr, at, call, const, lookup, positions, read, substitute, symbol
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.nodes import SITE, Source, walk
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.updates.update import DoesNotFit, Sites, Update

MAX_VALUES, MAX_ENTRIES = 64, 30_000_000
_ENDS = "first", "second"


@dataclass(frozen=True)
class _Factors:
    """Rows in one or two symbols, each the number of a site's value, and those sites."""

    expr: Expr
    sites: tuple[np.ndarray, ...]
    how: str

    def take(self, chosen: np.ndarray) -> "_Factors":
        return _Factors(rows.take(self.expr, chosen), tuple(site[chosen] for site in self.sites), self.how)

    def at(self, *values: Expr) -> Expr:
        expr = self.expr
        for name, value in zip(_ENDS, values, strict=False):
            expr = at(expr, value, name)
        return expr


def _factors(graph: FactorGraph, group: Group, count: int) -> Iterator[_Factors]:
    def value(name: str, variable: Variable) -> Expr:
        return call("min", symbol(name, 0, count - 1, integer=True) + variable.facts.lo, variable.facts.hi)

    for family in graph.families:
        leaves = [n for n in walk([family.expr]) if n.op == "read" and n.data.depends_on(group.variables)]
        if len(leaves) > 2 or not all(leaf.data in group.spans and leaf.args[0].is_const for leaf in leaves):
            raise DoesNotFit("some factor joins more than two of its sites")
        if leaves:
            expr = substitute(
                family.expr, {leaf: value(n, leaf.data) for n, leaf in zip(_ENDS, leaves, strict=False)}
            )
            sites = tuple(
                rows.column(leaf.args[0], family.size) + group.spans[leaf.data].start for leaf in leaves
            )
            yield _Factors(expr, sites, "veto" if family.is_constraint else "sum")
    for variable, span in group.spans.items():
        held, (lower, upper) = (
            symbol(_ENDS[0], 0, count - 1, integer=True) + variable.facts.lo,
            graph.bounds[variable],
        )
        if not (inside := call("and", call("le", lower, held), call("le", held, upper))).equals(1):
            yield _Factors(inside, (np.arange(span.start, span.stop),), "veto")


def _rooted(pairs: Sequence[_Factors], size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sites with parents first, each site's parent or -1, and its tree."""
    first, second = (np.concatenate([factors.sites[k] for factors in pairs]) for k in (0, 1))
    ends = np.minimum(first, second), np.maximum(first, second)
    links = sparse.csr_array((np.ones(len(first), bool), ends), shape=(size + 1, size + 1))
    trees, tree = csgraph.connected_components(links[:size, :size], directed=False)
    if links.nnz != size - trees:
        raise DoesNotFit("its sites form loops")
    # One search from a node above all the roots.
    roots = np.unique(tree, return_index=True)[1]
    links = links + sparse.csr_array((np.ones(trees, bool), (np.full(trees, size), roots)), shape=links.shape)
    order, parent = csgraph.breadth_first_order(links, size, directed=False)
    return order[1:].astype(int), np.where(parent[:size] == size, -1, parent[:size]).astype(int), tree


def _filled(
    table: Source, width: int, count: int, parts: Sequence[tuple[Expr, np.ndarray, str]]
) -> list[Stage]:
    """Stages that total the parts, which are in the symbol `x`, into `count` rows of the table."""
    merged: dict[tuple[Expr, int, str], tuple[Expr, np.ndarray]] = {}
    for expr, place, how in parts:
        if (key := (positions(place), len(place), how)) in merged:
            expr = merged[key][0] + expr if how == "sum" else call("and", merged[key][0], expr)
        merged[key] = expr, place
    whole, each = np.array([0, width]), Alternatives(0, count, width)
    # Constraints go last, because a term may be NaN where one fails.
    return [assign(table, ZERO)] + [
        row_loop([Store(table, 0, expr, key[2])], positions(place), place, whole, each)
        for key, (expr, place) in sorted(merged.items(), key=lambda item: item[0][2])
    ]


def _pair_tables(
    pairs: Sequence[_Factors], parent: np.ndarray, count: int
) -> tuple[np.ndarray, list[tuple[Expr, np.ndarray, str]]]:
    """Each site's table, and the parts of the tables. Edges with the same factors share one."""
    entry, start = symbol(SITE, 0, count**2 - 1, integer=True), positions(0)
    above, below = (
        lookup(const(digit), start, entry, count**2) for digit in np.divmod(np.arange(count**2), count)
    )
    oriented, signatures = [], []
    for factors in pairs:
        for side, values in ((1, (above, below)), (0, (below, above))):
            chosen = np.flatnonzero(parent[factors.sites[side]] == factors.sites[1 - side])
            if len(chosen):
                part = factors.take(chosen[np.argsort(factors.sites[side][chosen], kind="stable")])
                expr, child = part.at(*values), part.sites[side]
                kind = rows.group_rows([column.data for column in rows.columns_of(expr)], len(child))[0]
                signature = np.full(len(parent), -1)
                signature[child] = np.where(
                    np.bincount(child)[child] > 1, len(parent) + child + kind.max(), kind
                )
                oriented.append((expr, child, part.how))
                signatures.append(signature)
    table_of, examples = rows.group_rows(signatures, len(parent))
    picks = [np.flatnonzero(examples[table_of[child]] == child) for _, child, _ in oriented]
    parts = [
        (rows.take(e, pick), table_of[child[pick]], how)
        for (e, child, how), pick in zip(oriented, picks, strict=True)
    ]
    return table_of, parts


def forest_draw(graph: FactorGraph, variables: Sequence[Variable]) -> Update:
    """Draw each tree of these variables' sites jointly."""
    group = Group(variables)
    if not all(v.discrete and v.facts.hi - v.facts.lo < MAX_VALUES for v in variables):
        raise DoesNotFit(f"not every variable has at most {MAX_VALUES} values")
    count, size = int(max(v.facts.hi - v.facts.lo for v in variables)) + 1, group.size
    singles, pairs = [], []
    for factors in _factors(graph, group, count):
        is_pair = factors.sites[0] != factors.sites[-1]
        singles += [factors.take(np.flatnonzero(~is_pair))] if not is_pair.all() else []
        pairs += [factors.take(np.flatnonzero(is_pair))] if is_pair.any() else []
    if not pairs:
        raise DoesNotFit("its sites do not interact")
    order, parent, tree = _rooted(pairs, size)
    table_of, parts = _pair_tables(pairs, parent, count)
    if (tables := int(table_of.max()) + 1) * count**2 > MAX_ENTRIES or size * count > MAX_ENTRIES:
        raise DoesNotFit("its tables would be too large")
    rank, x = np.argsort(order), symbol(SITE, 0, count - 1, integer=True)
    own, pair, draws = buffer(size * count), buffer(tables * count**2), buffer(size)
    stages = _filled(own, size, count, [(f.at(x, x), rank[f.sites[0]], f.how) for f in singles])
    stages += _filled(pair, tables, count**2, parts)
    parents = np.where(parent[order] < 0, -1, rank[parent[order]]).astype(np.int32)
    is_bushy = np.bincount(parents + 1)[1:].max() > 2
    layout = (
        count,
        parents,
        pair,
        tables,
        table_of[order].astype(np.int32),
        is_bushy,
        buffer(max(size, count)),
    )
    stages.append(
        Stage.between(library("forest.draw_forest", CLOCK, SALT, own, size, draws, *layout), [0, size])
    )
    stages += [assign(v, read(draws, rank[span]) + v.facts.lo) for v, span in group.spans.items()]
    return Update(
        name="forward filtering, backward sampling",
        exact=True,
        members=tuple(Sites(v, np.arange(v.size), tree[span].astype(int)) for v, span in group.spans.items()),
        stages=tuple(stages),
        classes=1,
        label=lambda site: group.label(order[site]),
        note="the sites form chains or trees, each of which is drawn whole",
    )
