"""Find a state of positive probability to start from."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pymc.exceptions import SamplingError
from scipy import sparse

from pymc_dobrushin.graph.evaluate import Values, evaluate
from pymc_dobrushin.graph.expr import Expr, call, where
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.hard import reads
from pymc_dobrushin.graph.layout import Layout
from pymc_dobrushin.graph.nodes import Source
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.updates.conditional import colour

# The search gives up after this many rounds, or this many values computed.
MAX_ROUNDS = 2000
MAX_WORK = 1_000_000_000
_CANDIDATES = 32
_RESTART_EVERY = 50


def _shortfall(test: Expr) -> Expr:
    """Zero where a test holds, and elsewhere at least one: the more, the further it is from holding."""
    if test.op in ("and", "or"):
        first, second = map(_shortfall, test.args)
        return first + second if test.op == "and" else call("min", first, second)
    if test.op in ("lt", "le", "eq"):
        return where(test, 0, 1 + call("abs", test.args[0] - test.args[1]))
    return call("not", test)


def _violation(family: Family) -> Family:
    expr = _shortfall(family.expr) if family.is_constraint else family.expr
    return Family(expr, family.size, family.origin, family.is_constraint)


def _costs(family: Family, values: Any) -> np.ndarray:
    """Of a `_violation`: zero for the rows that are as they should be."""
    found = np.asarray(evaluate(family.expr, values), float)
    return np.nan_to_num(found, nan=1, posinf=1e300) if family.is_constraint else 1.0 * ~np.isfinite(found)


def _broken(graph: FactorGraph, state: Mapping[Source, np.ndarray]) -> list[Family]:
    values = Values(state)
    return [family for family in graph.families if _costs(_violation(family), values).any()]


def _described(graph: FactorGraph, state: Mapping[Source, np.ndarray], families: Sequence[Family]) -> str:
    """Name each factor, and a few of the sites that its first broken row reads."""
    layout, found = Layout(graph), {}
    for family in families:
        row = np.flatnonzero(_costs(_violation(family), Values(state)))[:1]
        sites = np.sort(reads(layout, family.take(row), np.ones(layout.size, bool)).indices)
        names = ", ".join(map(layout.label, sites[:4])) + (", ..." if len(sites) > 4 else "")
        found[family.origin] = f"{family.origin!r}" + (f" (at {names})" if names else "")
    return ", ".join(list(found.values())[:8])


class _Search:
    """Local search. In each round, sites that share no factor each take their least conflicted value.

    A factor weighs more for each round that it stays broken, which leads out of local minima.
    """

    def __init__(self, graph: FactorGraph, state: np.ndarray, movable: Sequence[Variable], rng: Any) -> None:
        self.graph, self.layout, self.state, self.rng = graph, Layout(graph), state, rng
        self.movable = self.layout.mask(movable) & (self.layout.lower < self.layout.upper)
        self.families: list[Family] = []
        self.rounds = self.work = 0

    def _watch(self, families: Sequence[Family]) -> None:
        self.families += map(_violation, families)
        self.starts = np.cumsum([0, *(family.size for family in self.families)])
        scope = sparse.vstack([reads(self.layout, f, self.movable) for f in self.families], format="csr")
        if any(variable.simplex for variable in self.layout.variables):
            # A simplex weight rescales the others in its row.
            lengths = {v: np.full(v.size, v.shape[-1] if v.simplex else 1) for v in self.layout.variables}
            first = np.arange(self.layout.size) - self.layout.flat(
                {v: np.arange(v.size) % n for v, n in lengths.items()}
            )
            block = sparse.csr_array((self.movable, (np.arange(len(first)), first)), (len(first),) * 2)
            scope = scope @ block @ block.T
        self.scope, self.rows_of = scope, sparse.csr_array(scope.T)
        self.cost, self.weight = self._cost_at(self.state), np.ones(scope.shape[0])

    def _cost_at(self, state: np.ndarray) -> np.ndarray:
        self.work += len(state) + int(self.starts[-1])
        values = Values(self.layout.split(state))
        return np.concatenate([np.broadcast_to(_costs(f, values), f.size) for f in self.families])

    def _wholesale(self, sites: np.ndarray) -> Iterator[np.ndarray]:
        """Values for all conflicted sites at once, which suit colourings, permutations and orders."""
        layout = self.layout
        now, lower, upper = self.state[sites], layout.lower[sites], layout.upper[sites]
        if self.rounds <= _RESTART_EVERY:
            links = self.rows_of[sites].nonzero()
            least = np.where(layout.discrete[sites] & np.isfinite(lower), lower, now)
            yield least + colour(len(sites), (links[0].astype(int), links[1].astype(int)))
            yield from (
                np.where(layout.discrete[sites] & np.isfinite(end), end, now) for end in (lower, upper)
            )
            ramp = np.linspace(0, 1, len(sites) + 2)[1:-1]
            steps = np.where(layout.discrete[sites], len(sites) + 1, np.fmin((upper - lower) / 2, 1))
            yield from (np.sort(now)[::way] + (ramp * steps)[::way] for way in (1, -1))
        yield layout.typical(1, self.rng, 10 ** self.rng.uniform(0, 2))[0, sites]

    def _restart(self, sites: np.ndarray) -> None:
        for values in self._wholesale(sites):
            state = self.state.copy()
            state[sites] = _inside(self.layout, values, sites)
            cost = self._cost_at(self.layout.normalised(state))
            if np.count_nonzero(cost) < np.count_nonzero(self.cost):
                self.state, self.cost = state, cost
            if not self.cost.any():
                return

    def _apart(self, sites: np.ndarray) -> np.ndarray:
        """Those of the sites that draw the highest lot in each of their rows."""
        lots, (site, row) = self.rng.permutation(len(sites)), self.rows_of[sites].nonzero()
        highest = np.zeros(len(self.cost), int)
        np.maximum.at(highest, row, lots[site])
        return sites[np.bincount(site, highest[row] > lots[site], len(sites)) == 0]

    def _candidates(self, sites: np.ndarray, gap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values to try, and a small cost for each to break ties. `gap` is how far a site's rows miss."""
        now, lower, upper = self.state[sites], self.layout.lower[sites], self.layout.upper[sites]
        is_few = self.layout.discrete[sites] & (upper - lower < _CANDIDATES)
        count = int((upper - lower).max()) + 1 if is_few.all() else _CANDIDATES
        shape, way = (count, len(sites)), (-1.0) ** np.arange(count)[:, None]
        steps = 10 ** self.rng.uniform(-2, 1 + min(self.rounds / 10, 8), shape)
        steps[:16] = (gap * 10 ** self.rng.uniform(-1.5, 1.5, shape))[:16]
        steps[:2], steps[2:4] = gap, 1
        values = now + way * steps
        is_bounded = np.isfinite(upper - lower)
        with np.errstate(invalid="ignore"):
            values[24:] = np.where(is_bounded, lower + self.rng.random(shape) * (upper - lower), values)[24:]
        values[-1] = now
        values = _inside(self.layout, np.where(is_few, lower + np.arange(count)[:, None], values), sites)
        return values, 1e-6 * np.where(is_few, self.rng.random(shape), np.log1p(abs(values - now)))

    def _improve(self, sites: np.ndarray) -> None:
        owned = self.rows_of[sites]
        site, row = owned.nonzero()
        gap = np.zeros(len(sites))
        np.maximum.at(gap, site, self.cost[row] - 1)
        values, ties = self._candidates(sites, np.where(gap > 0, gap, 1))
        states = np.tile(self.state, (len(values), 1))
        states[:, sites] = values
        batch, costs = self.layout.batch(self.layout.normalised(states)), np.zeros((len(values), len(row)))
        for family, start in zip(self.families, self.starts, strict=False):
            if len(own := np.flatnonzero((start <= row) & (row < start + family.size))):
                costs[:, own] = _costs(family.take(row[own] - start), batch)
        totals = np.add.reduceat(np.log1p(costs) * self.weight[row], owned.indptr[:-1], axis=1)
        best = (totals + ties).argmin(0)
        self.state[sites] = values[best, np.arange(len(sites))]
        self.layout.normalised(self.state)
        self.cost[row] = costs[best[site], np.arange(len(row))]
        self.weight[row] += self.cost[row] > 0
        self.work += len(values) * (len(self.state) + len(row)) + len(self.cost)

    def run(self) -> None:
        """Stop when nothing is broken, something broken cannot change, or the budget is spent."""
        while broken := _broken(self.graph, self.layout.split(self.state)):
            watched = {family.expr for family in self.families}
            suspects = [f for f in self.graph.families if f.is_constraint or f in broken]
            self._watch([f for f in suspects if _violation(f).expr not in watched])
            if not self.cost.any():
                return
            while len(rows := np.flatnonzero(self.cost)):
                conflicts = self.scope[rows]
                if not np.diff(conflicts.indptr).all() or self.rounds >= MAX_ROUNDS or self.work > MAX_WORK:
                    return
                sites = np.flatnonzero(np.bincount(conflicts.indices))
                if self.rounds == _RESTART_EVERY:
                    # Repairs are slow here, so give up the values that pass as well.
                    self._restart(np.flatnonzero(np.diff(self.rows_of.indptr)))
                elif self.rounds % _RESTART_EVERY == 0:
                    self._restart(sites)
                else:
                    self._improve(self._apart(sites))
                self.rounds += 1


def _inside(layout: Layout, values: np.ndarray, sites: Any) -> np.ndarray:
    """Integers within their bounds, and continuous values strictly between them."""
    lower, upper, is_discrete = layout.lower[sites], layout.upper[sites], layout.discrete[sites]
    margin = np.where(is_discrete, 0, np.fmin(upper - lower, 1) * 1e-3)
    values = np.where(is_discrete, np.rint(values), values)
    return np.where(values <= lower, lower + margin, np.where(values >= upper, upper - margin, values))


def search(
    graph: FactorGraph,
    state: Mapping[Source, np.ndarray],
    movable: Sequence[Variable],
    rng: np.random.Generator,
) -> dict[Source, np.ndarray]:
    """The state at which a search for a possible one ends. It differs in `movable` alone."""
    layout = Layout(graph)
    flat = layout.flat(state).astype(float)
    flat = np.where(layout.mask(movable), layout.normalised(_inside(layout, flat, slice(None))), flat)
    found = _Search(graph, flat, movable, rng)
    found.run()
    return {v: values if v in movable else state[v] for v, values in layout.split(found.state).items()}


def _refuse_undefined(graph: FactorGraph, state: Mapping[Source, np.ndarray]) -> None:
    """Terms must be defined wherever the bounds and the constraints hold."""
    if not all(((lo <= state[v]) & (state[v] <= hi)).all() for v, (lo, hi) in graph.bounds.items()):
        return
    broken = _broken(graph, state)
    values = [evaluate(family.expr, Values(state)) for family in broken]
    is_possible = not any(f.is_constraint for f in broken) and not any(np.isneginf(v).any() for v in values)
    undefined = [family for family, value in zip(broken, values, strict=True) if np.isnan(value).any()]
    if is_possible and undefined:
        raise SamplingError(
            f"The log density of {_described(graph, state, undefined)} is NaN at the starting point. Look "
            "for NaN in the data, or a logarithm or root of a negative number, or pass other `initvals`."
        )


def feasible_state(
    graph: FactorGraph,
    state: Mapping[Source, np.ndarray],
    movable: Sequence[Variable],
    rng: np.random.Generator,
) -> dict[Source, np.ndarray]:
    """The given state if it is possible, and otherwise a possible one that differs in `movable` alone."""
    for variable in graph.variables:
        if len(bad := np.flatnonzero(~np.isfinite(state[variable]))):
            raise SamplingError(
                f"The starting value of {variable.label(bad[0])} is {state[variable][bad[0]]}. "
                "Pass `initvals` that lie strictly inside its support."
            )
    sums = (state[v].reshape(-1, v.shape[-1]).sum(-1) for v in movable if v.simplex and v.size)
    if np.isfinite(graph.log_density(state)) and all(np.allclose(total, 1, rtol=1e-12) for total in sums):
        return {variable: state[variable] for variable in graph.variables}
    _refuse_undefined(graph, state)
    state = search(graph, state, movable, rng)
    if np.isfinite(graph.log_density(state)):
        return state
    _refuse_undefined(graph, state)
    broken = _broken(graph, state)
    broken = [family for family in broken if family.is_constraint] or broken
    outside = [v.name for v, (lo, hi) in graph.bounds.items() if ((state[v] < lo) | (state[v] > hi)).any()]
    names = ", ".join(
        filter(None, [_described(graph, state, broken), *map("the bounds of {!r}".format, outside)])
    )
    if any(not family.expr.sources for family in broken):
        raise SamplingError(
            f"Every state has probability zero under {names}, so no `initvals` can help. Look for data "
            "outside the support, or for an equality between continuous values, which needs pm.Deterministic."
        )
    raise SamplingError(
        f"The starting point has probability zero, and a search of up to {MAX_ROUNDS:,} rounds found no "
        f"possible one. Still violated: {names}. Pass `initvals` that satisfy them, or check that any can."
    )
