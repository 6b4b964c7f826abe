"""A discrete model's posterior, state by state, and functionals of it given a pinning."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from scipy import special

from pymc_dobrushin.errors import UnsupportedModelError
from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.evaluate import evaluate
from pymc_dobrushin.graph.hard import HardFactors
from pymc_dobrushin.graph.model import LoweredModel
from pymc_dobrushin.graph.probes import value_counts
from pymc_dobrushin.graph.reach import Reach

# States of positive probability, and combinations of the sites' values among which they are sought.
MAX_STATES = 2**13
MAX_COMBINATIONS = 2**20

type Function = ArrayLike | Callable[[np.ndarray], float]
type Pinning = Mapping[str, Any] | Sequence[str] | str | None


def _too_large(what: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The model has {what}. Exact analysis is limited to {MAX_STATES:,} possible states, among at most "
        f"{MAX_COMBINATIONS:,} combinations of values. `pymc_dobrushin.mixing_time` bounds larger models."
    )


def _counts(hard: HardFactors) -> np.ndarray:
    """How many values each site has. Refuses a model past the limits."""
    layout = hard.layout
    if not layout.discrete.all():
        raise UnsupportedModelError(
            f"{layout.label(layout.discrete.argmin())} is continuous, and not finite."
        )
    if hard.free.sum() > np.log2(MAX_COMBINATIONS):
        raise _too_large(f"{hard.free.sum():,} free sites")
    counts = value_counts(Reach(hard)) if hard.size else layout.upper - layout.lower + 1
    if np.isinf(counts).any():
        raise UnsupportedModelError(
            f"{layout.label(counts.argmax())} has infinitely many values. Truncate it."
        )
    if counts.prod() > (MAX_COMBINATIONS if hard.size else MAX_STATES):
        raise _too_large(f"{counts.prod():,.0f} combinations of values")
    return counts.astype(int)


def _enumerate(hard: HardFactors) -> tuple[np.ndarray, np.ndarray]:
    """The possible states in lexicographic order, and their log densities."""
    counts, layout, families = _counts(hard), hard.layout, hard.graph.families
    strides, total = counts.prod() // counts.cumprod(), counts.prod()
    step = max(1, 2**21 // (layout.size + sum(family.size for family in families)))
    states, levels = [], []
    for start in range(0, total, step):
        found = layout.lower + np.arange(start, min(start + step, total))[:, None] // strides % counts
        for family in (f for f in families if f.is_constraint):
            found = found[layout.batch(found).holds(family).all(1)]
        batch, level = layout.batch(found), np.zeros(len(found))
        terms = [(f, batch.of(f)) for f in families if not f.is_constraint]
        is_possible = ~np.any([level < 0, *(np.isneginf(values).any(1) for _, values in terms)], axis=0)
        for family, values in terms:
            if not np.isfinite(values[is_possible]).all():
                raise UnsupportedModelError(
                    f"The log density of {family.origin!r} is NaN or infinite at a state."
                )
            level[is_possible] += values[is_possible].sum(1)
        states.append(found[is_possible])
        levels.append(level[is_possible])
        if sum(map(len, states)) > MAX_STATES:
            raise _too_large("too many possible states")
    if not sum(map(len, states)):
        raise UnsupportedModelError("Every state of the model has probability zero.")
    return np.concatenate(states), np.concatenate(levels)


class FiniteLaw:
    """The posterior of a small discrete model, by enumeration.

    A function `f` of the state is an array with one value for each row of `states`, or a callable of
    one row. `pinned` is a dict of values by site or variable name, and the result is then a number;
    or a list of such names, and the result is then a function of the pinning, with one value a state.

    Parameters
    ----------
    model : Model, optional
        The model, if not that of the ``with`` block. It may have at most 8,192 possible states, among
        at most 1,048,576 combinations of its sites' values.

    Attributes
    ----------
    sites : list of str
        Names such as ``"s[0, 1]"``.
    states : ndarray of shape (states, sites)
        Those of positive probability.
    stationary : ndarray of shape (states,)
        Their probabilities.
    """

    def __init__(self, model: Any = None) -> None:
        self._lowered = lowered = LoweredModel(pm.modelcontext(model))
        if not sum(variable.size for variable in lowered.graph.variables):
            raise ValueError("The model has no free variables.")
        hard = HardFactors(lowered.graph)
        self._layout = hard.layout
        self._held, levels = _enumerate(hard)
        self._log_stationary = special.log_softmax(levels)
        self.stationary = np.exp(self._log_stationary)
        self.sites = [self._layout.label(site) for site in range(self._layout.size)]
        columns = [self[variable.name].reshape(len(levels), -1) for variable in lowered.graph.variables]
        self.states = np.concatenate(columns, axis=1)

    def __getitem__(self, name: str) -> np.ndarray:
        """The value at each state of a free variable or a Deterministic."""
        variable, count = self._lowered.model[name], len(self._held)
        tensor = self._lowered.lower(variable)
        values = np.broadcast_to(evaluate(tensor.flat, self._layout.batch(self._held)), (count, tensor.size))
        return values.reshape(count, *tensor.shape).astype(variable.dtype)

    def _columns(self, name: str) -> np.ndarray:
        for variable, columns in self._layout.split(np.arange(len(self.sites))).items():
            if variable.name == name:
                return columns.reshape(variable.shape)
        if name not in self.sites:
            raise ValueError(f"`pinned` names {name!r}, which is no free variable and not among `sites`.")
        return np.array(self.sites.index(name))

    def _given(self, columns: Any) -> tuple[np.ndarray, np.ndarray]:
        """Number the states by their values in some columns. Also each one's probability given those."""
        group, first = rows.group_rows(list(self.states[:, columns].T.astype(np.int64)), len(self.states))
        highest = np.full(len(first), -np.inf)
        np.maximum.at(highest, group, self._log_stationary)
        weight = np.exp(self._log_stationary - highest[group])
        return group, weight / np.bincount(group, weight)[group]

    def _values(self, f: Function) -> np.ndarray:
        values = np.asarray([f(state) for state in self.states] if callable(f) else f, float)
        if values.shape != self.stationary.shape:
            raise ValueError(
                f"`f` must give one number for each of {len(self.states)} states, not {values.shape}."
            )
        return values

    def _averager(self, pinned: Pinning) -> tuple[Callable[[np.ndarray], np.ndarray], Any]:
        """The map from a function to its conditional mean at each state, and the states to report."""
        pinned = {} if pinned is None else [pinned] if isinstance(pinned, str) else pinned
        group, weight = self._given([column for name in pinned for column in self._columns(name).ravel()])
        wanted: Any = slice(None)
        if isinstance(pinned, Mapping):
            agrees = np.ones(len(group), bool)
            for name, value in pinned.items():
                agrees &= (self.states[:, self._columns(name)] == value).reshape(len(group), -1).all(1)
            if not agrees.any():
                raise ValueError(f"The pinning {dict(pinned)} has probability zero.")
            wanted = agrees.argmax()
        return lambda values: np.bincount(group, weight * values)[group], wanted

    def expectation(self, f: Function, pinned: Pinning = None) -> Any:
        """The mean of `f`, given the pinning."""
        mean, wanted = self._averager(pinned)
        return mean(self._values(f))[wanted]

    def covariance(self, f: Function, g: Function, pinned: Pinning = None) -> Any:
        """The covariance of `f` and `g`, given the pinning."""
        (mean, wanted), f, g = self._averager(pinned), self._values(f), self._values(g)
        return mean((f - mean(f)) * (g - mean(g)))[wanted]

    def variance(self, f: Function, pinned: Pinning = None) -> Any:
        """The variance of `f`, given the pinning."""
        return self.covariance(f, f, pinned)

    def entropy(self, f: Function, pinned: Pinning = None) -> Any:
        """Ent f, the mean of f log(f / mean of f) for an `f` that is never negative, given the pinning."""
        (mean, wanted), f = self._averager(pinned), self._values(f)
        if not (f >= 0).all():
            raise ValueError("The entropy needs an `f` that is never negative.")
        return mean(special.kl_div(f, mean(f)))[wanted]
