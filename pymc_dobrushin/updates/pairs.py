"""Exact updates of two elements at once, which keep a sum or a set of values."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.expr import ZERO, call, clip, const, read, symbol, where
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.layout import Layout
from pymc_dobrushin.graph.moves import Assignment, Move, single_sites
from pymc_dobrushin.graph.nodes import SITE
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.kernels.common import TINY
from pymc_dobrushin.updates.choice import best_update
from pymc_dobrushin.updates.conditional import Conditional
from pymc_dobrushin.updates.joint import Bounded
from pymc_dobrushin.updates.update import Update

# A sweep tries every pair of a group up to this size. It is even.
ALL_PAIRS = 16


def _rounds(size: int) -> list[np.ndarray]:
    """Sets of disjoint pairs, one a row, that between them connect `size` items."""
    if size <= ALL_PAIRS:
        # A round-robin tournament: the last player stays and the others rotate.
        last = size + size % 2 - 1
        seats = [np.append(np.roll(np.arange(last), turn), last) for turn in range(last)]
        tables = [np.column_stack([s, s[::-1]])[: (last + 1) // 2] for s in seats]
        return [pairs[(pairs < size).all(1)] for pairs in tables]
    # Neighbours make sure of the connection. The shuffles, always the same, make it short.
    rng = np.random.default_rng(size)
    orders = [np.arange(size), np.arange(1, size), *(rng.permutation(size) for _ in range(ALL_PAIRS - 3))]
    return [order[: len(order) // 2 * 2].reshape(-1, 2) for order in orders]


def _pairs(group: np.ndarray) -> Iterator[np.ndarray]:
    """Rounds of disjoint pairs of positions in `group`, each within one group."""
    order = np.argsort(group, kind="stable")
    starts = np.flatnonzero(rows.occurrence(group[order]) == 0)
    sizes = np.diff(starts, append=len(group))
    rounds: dict[int, list[np.ndarray]] = {}
    for size in np.unique(sizes[sizes > 1]):
        for number, pairs in enumerate(_rounds(int(size))):
            rounds.setdefault(number, []).append((starts[sizes == size, None, None] + pairs).reshape(-1, 2))
    for parts in rounds.values():
        yield order[np.concatenate(parts)]


def _by_variable(
    layout: Layout, sites: np.ndarray, group: np.ndarray
) -> Iterator[tuple[np.ndarray, Sequence[tuple[Variable, np.ndarray]]]]:
    """Each round split so that a column is in one variable: its positions, and both columns' elements."""
    for pairs in _pairs(group):
        for chosen, columns in layout.alike(sites[pairs]):
            yield pairs[chosen], columns


def _named(site: Conditional, exact: bool, note: str) -> Update:
    update = best_update(site, exact)
    return replace(update, name=f"pairs by {update.name}", note="; ".join(filter(None, [note, update.note])))


def transfers(graph: FactorGraph, sites: np.ndarray, group: np.ndarray, sign: np.ndarray) -> list[Update]:
    """Updates of integers, numbered as in `Layout`, that keep each group's sum of `sign` times value."""
    updates = []
    for pairs, ((first, i), (second, j)) in _by_variable(Layout(graph), sites, group):
        move = single_sites(graph, first, i)
        partner = read(second, j) + const(sign[pairs].prod(1)) * (move.current - move.x)
        move = replace(move, assignments=(*move.assignments, Assignment(second, j, partner)))
        updates.append(_named(Bounded(graph, move), True, "a constraint fixes their sum"))
    return updates


def swaps(graph: FactorGraph, sites: np.ndarray, group: np.ndarray) -> list[Update]:
    """Updates that exchange the values of two integers of one group."""
    updates, x = [], symbol(SITE, 0, 1, integer=True)
    for pairs, ((first, i), (second, j)) in _by_variable(Layout(graph), sites, group):
        a, b = read(first, i), read(second, j)
        assignments = Assignment(first, i, where(x, b, a)), Assignment(second, j, where(x, a, b))
        move = Move(x, assignments, np.zeros(len(pairs)), np.ones(len(pairs)), ZERO)
        updates.append(replace(_named(Bounded(graph, move), True, "a permutation"), name="pair swap"))
    return updates


def shares(graph: FactorGraph, variable: Variable, exact: bool, note: str) -> list[Update]:
    """Updates of a simplex variable that redraw how two weights share their sum."""
    updates, x = [], symbol(SITE, 0, 1)
    for i, j in (pairs.T for pairs in _pairs(np.arange(variable.size) // variable.shape[-1])):
        both = read(variable, i) + read(variable, j)
        assignments = Assignment(variable, i, x * both), Assignment(variable, j, (1 - x) * both)
        current = clip(read(variable, i) / both, TINY, np.nextafter(1, 0))
        site = Bounded(graph, Move(x, assignments, np.zeros(len(i)), np.ones(len(i)), current))
        # Only what is stored gets a floor against underflow, since it would hide the algebra.
        floored = tuple(replace(a, value=call("max", a.value, TINY)) for a in site.move.assignments)
        site.move = replace(site.move, assignments=floored)
        updates.append(_named(site, exact, note))
    return updates
