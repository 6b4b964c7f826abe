"""Where the chains of `sample` start: at what the user gave, and elsewhere at random."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pymc.exceptions import SamplingError

from pymc_dobrushin.graph.model import LoweredModel, initial_point
from pymc_dobrushin.graph.nodes import Source
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.plan import Plan
from pymc_dobrushin.settings import free_name
from pymc_dobrushin.start import feasible_state

# An integer site with no more values than this starts anywhere, and any other near PyMC's start.
_FEW_VALUES = 256


def _per_chain(initvals: Any, chains: int) -> Sequence[Mapping[Any, Any]]:
    if initvals is None or isinstance(initvals, Mapping):
        return [initvals or {}] * chains
    if not isinstance(initvals, list | tuple) or not all(isinstance(v, Mapping | None) for v in initvals):
        raise TypeError(f"`initvals` must be a dict, or a list with a dict for each chain, not {initvals!r}.")
    if len(initvals) != chains:
        raise ValueError(f"`initvals` has {len(initvals)} entries, but there are {chains} chains.")
    return [given or {} for given in initvals]


def _is_symbolic(value: Any) -> bool:
    return value in ("prior", "support_point") if isinstance(value, str) else hasattr(value, "owner")


def _flat_value(lowered: LoweredModel, variable: Variable, value: Any) -> np.ndarray:
    try:
        array = np.broadcast_to(np.asarray(value, float), variable.shape)
    except (TypeError, ValueError):
        raise ValueError(
            f"`initvals` of {variable.name!r} must be numbers of shape {variable.shape}."
        ) from None
    flat, (lower, upper) = array.flatten(), lowered.graph.bounds[variable]
    if (
        not (np.isfinite(flat) & (lower <= flat) & (flat <= upper)).all()
        or (variable.discrete and (flat % 1).any())
        or (variable.simplex and not np.allclose(array.sum(-1), 1))
    ):
        raise ValueError(f"`initvals` puts {variable.name!r} outside its support.")
    return flat


class _Starts:
    """The starts that one dict of initial values allows."""

    def __init__(self, lowered: LoweredModel, initvals: Mapping[Any, Any]) -> None:
        model, graph, overrides = lowered.model, lowered.graph, {}
        given = {rv.name for rv, value in model.rvs_to_initial_values.items() if value is not None}
        # Numbers are kept as they came, since a trip through PyMC's transforms would round them.
        self._numbers: dict[Source, np.ndarray] = {}
        for key, value in initvals.items():
            variable, name = graph[free_name(model, key, "initvals")], getattr(key, "name", key)
            given.add(variable.name)
            if name == variable.name and not variable.transformed and not _is_symbolic(value):
                self._numbers[variable] = _flat_value(lowered, variable, value)
                value = self._numbers[variable].reshape(variable.shape)
            overrides[model[name] if name == variable.name else name] = value
        self._lowered, self._loose = lowered, [v for v in graph.variables if v.name not in given]
        strategies = [*model.rvs_to_initial_values.values(), *overrides.values()]
        is_random = any(isinstance(value, str) and value == "prior" for value in strategies)
        self._overrides, self._point = overrides, None if is_random else initial_point(model, 0, overrides)

    def draw(self, seed: int) -> dict[Source, np.ndarray]:
        lowered, rng = self._lowered, np.random.default_rng(seed)
        point = dict(self._point or initial_point(lowered.model, seed, self._overrides))
        graph, plain = lowered.graph, lowered.state_of(point) | self._numbers
        for variable in self._loose:
            held = lowered.point_variables[variable]
            if variable.discrete:
                point[held.name] = _jittered_integers(plain[variable], *graph.bounds[variable], rng)
            else:
                point[held.name] = np.ravel(point[held.name]) + rng.uniform(-1, 1, held.size)
        jittered = lowered.state_of(point)
        # Jitter can overflow or break a constraint beyond repair, and PyMC's own start may still do.
        with suppress(SamplingError):
            return feasible_state(graph, plain | {v: jittered[v] for v in self._loose}, self._loose, rng)
        return feasible_state(graph, plain, graph.variables, rng)


def _jittered_integers(start: np.ndarray, lower: np.ndarray, upper: np.ndarray, rng: Any) -> np.ndarray:
    reach = np.where(upper - lower < _FEW_VALUES, _FEW_VALUES, np.ceil(1 + np.sqrt(np.abs(start))))
    start = np.clip(start, lower, upper)
    lower, upper = np.maximum(lower, start - reach), np.minimum(upper, start + reach)
    return lower + np.floor(rng.random(start.size) * (upper - lower + 1))


def starting_states(plan: Plan, initvals: Any, seeds: Sequence[int]) -> list[np.ndarray]:
    """For each chain's seed, a `Chain.state` of positive probability."""
    states, last = [], None
    for values, seed in zip(_per_chain(initvals, len(seeds)), seeds, strict=True):
        if values is not last:
            last, starts = values, _Starts(plan.lowered, values)
        with np.errstate(all="ignore"):
            states.append(np.concatenate(list(plan.coordinates.encode(starts.draw(seed)).values())))
    return states
