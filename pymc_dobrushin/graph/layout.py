"""States as flat vectors, and expressions evaluated at many of them at once."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.evaluate import Values, evaluate
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.functions import REDUCTIONS
from pymc_dobrushin.graph.nodes import Source
from pymc_dobrushin.graph.sources import Callback, Reduction, Variable


class _Stacked:
    """A source's values at several states, indexed as `evaluate` indexes those at one."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __getitem__(self, index: np.ndarray) -> np.ndarray:
        if index.ndim < 2:
            return self.array[:, np.atleast_1d(index)]
        return np.take_along_axis(self.array, index, axis=1)


class Batch(Values):
    """Several states, one a row."""

    def __init__(self, arrays: Mapping[Any, np.ndarray], count: int) -> None:
        stacked: dict[Source, Any] = {variable: _Stacked(array) for variable, array in arrays.items()}
        super().__init__(stacked)
        self.count = count

    def __missing__(self, source: Source) -> Any:
        result = np.empty((self.count, source.size))
        if isinstance(source, Reduction):
            ufunc, result[:] = REDUCTIONS[source.kind]
            filled = np.flatnonzero(np.diff(source.starts))
            terms = np.broadcast_to(evaluate(source.term, self), (self.count, len(source.target)))
            with np.errstate(all="ignore"):
                result[:, filled] = ufunc.reduceat(terms, source.starts[filled], axis=1)
        elif isinstance(source, Callback):
            for state in range(self.count):
                result[state] = source(
                    [self[variable][np.arange(variable.size)][state] for variable in source.inputs]
                )
        stacked: Any = _Stacked(result)
        return self.setdefault(source, stacked)

    def of(self, family: Family) -> np.ndarray:
        """The family's values, states by rows."""
        return np.broadcast_to(evaluate(family.expr, self), (self.count, family.size))

    def holds(self, family: Family) -> np.ndarray:
        """Whether each constraint holds, or each term is above minus infinity."""
        return self.of(family) > (0 if family.is_constraint else -np.inf)


class Layout:
    """Numbers the elements of all of a graph's variables, end to end. Here those are the sites."""

    def __init__(self, graph: FactorGraph) -> None:
        self.variables = graph.variables
        self._starts = np.cumsum([0, *(variable.size for variable in self.variables)])
        self.size = int(self._starts[-1])
        self.offset: dict[Source, int] = dict(zip(self.variables, map(int, self._starts), strict=False))
        self.lower, self.upper = (self.flat({v: graph.bounds[v][k] for v in self.variables}) for k in (0, 1))
        self.discrete = self.mask([variable for variable in self.variables if variable.discrete])

    def flat(self, state: Mapping[Any, np.ndarray]) -> np.ndarray:
        return np.concatenate([state[variable] for variable in self.variables], axis=-1)

    def split(self, flat: np.ndarray) -> dict[Any, np.ndarray]:
        """Views of each variable's part of the last axis."""
        return {v: flat[..., self.offset[v] : self.offset[v] + v.size] for v in self.variables}

    def mask(self, variables: Any) -> np.ndarray:
        return self.flat({v: np.full(v.size, v in variables) for v in self.variables})

    def batch(self, states: np.ndarray) -> Batch:
        return Batch(self.split(states), len(states))

    def owner(self, sites: Any) -> np.ndarray:
        """The number of each site's variable."""
        return np.searchsorted(self._starts, sites, side="right") - 1

    def label(self, site: Any) -> str:
        variable = self.variables[self.owner(site)]
        return variable.label(site - self.offset[variable])

    def alike(self, groups: np.ndarray) -> Iterator[tuple[np.ndarray, list[tuple[Variable, np.ndarray]]]]:
        """Split rows of sites until each column is in one variable: the rows, and the columns' elements."""
        owners = self.owner(groups)
        kind, examples = rows.group_rows(list(owners.T), len(groups))
        for number, example in enumerate(examples):
            chosen, variables = np.flatnonzero(kind == number), [self.variables[k] for k in owners[example]]
            yield chosen, [(v, groups[chosen, k] - self.offset[v]) for k, v in enumerate(variables)]

    def typical(self, count: int, rng: np.random.Generator, spread: Any = 1.0) -> np.ndarray:
        """Random states within the bounds, and within about `spread` of them or of zero."""
        u = rng.uniform(0.02, 0.98, (count, self.size))
        lower = np.where(np.isfinite(self.lower), self.lower, np.minimum(self.upper, 0) - spread)
        upper = np.where(np.isfinite(self.upper), self.upper, np.maximum(self.lower, 0) + spread)
        states = lower + u * (upper - lower)
        whole = np.floor(lower) + np.floor(rng.random(u.shape) * (np.ceil(upper) - np.floor(lower) + 1))
        return self.normalised(np.where(self.discrete, whole, states))

    def normalised(self, states: np.ndarray) -> np.ndarray:
        """Shrink each simplex's rows towards their lower or upper bounds until they sum to one, in place."""
        for variable, values in self.split(states).items():
            if variable.simplex and variable.size:
                by_row = values.reshape(*states.shape[:-1], -1, variable.shape[-1])
                lower, upper = (
                    self.split(b)[variable].reshape(by_row.shape[-2:]) for b in (self.lower, self.upper)
                )
                end = np.where(by_row.sum(-1, keepdims=True) >= 1, lower, upper)
                room = (by_row - end).sum(-1, keepdims=True)
                scale = (1 - end.sum(-1, keepdims=True)) / np.where(room, room, 1)
                values[...] = (end + (by_row - end) * scale).reshape(values.shape)
        return states
