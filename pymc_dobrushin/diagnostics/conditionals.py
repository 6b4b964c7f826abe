"""One site's conditional law, as a distribution that a user can query."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
from pymc.model import modelcontext
from scipy import special, stats

from pymc_dobrushin.diagnostics.reader import Reader
from pymc_dobrushin.errors import ConditionalError
from pymc_dobrushin.graph.model import LoweredModel, initial_point
from pymc_dobrushin.graph.moves import single_sites
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.proofs.scan import Scalars, Scan
from pymc_dobrushin.theory import transport
from pymc_dobrushin.theory.grids import Grid, LogDensity, integer_grid
from pymc_dobrushin.updates import closed_forms
from pymc_dobrushin.updates.choice import best_update
from pymc_dobrushin.updates.conditional import Conditional
from pymc_dobrushin.updates.update import DoesNotFit

_POINTS = 16_001
_MAX_ATOMS = 2**21
_FAMILIES = {"adaptive rejection": "continuous", "inversion": "continuous", "slice": "continuous"}


def conditional(
    var: Any,
    index: int | tuple[int, ...] | None = None,
    *,
    point: Mapping[str, Any] | None = None,
    model: pm.Model | None = None,
) -> Any:
    """The law of one site given all the others, as the sampler sees it.

    Parameters
    ----------
    var : variable or str
        A free variable.
    index : int or tuple of int, optional
        Which element, if it has several. For a Dirichlet variable, which row.
    point : mapping, optional
        Values by variable name, such as one draw of a posterior, or a PyMC point. The model's initial
        point fills in the rest.
    model : Model, optional
        The model, if not that of the ``with`` block.

    Returns
    -------
    A frozen SciPy distribution
        With `pdf` or `pmf`, `cdf`, `ppf`, `rvs`, `mean`, `var` and so on, computed numerically; and with
        `site`, `discrete`, `family` (the closed form, if algebra finds one) and `blanket` (the names of
        the sites that it depends on).
    """
    lowered = LoweredModel(modelcontext(model))
    layout, name = Scalars(lowered.graph), getattr(var, "name", var)
    if name not in (names := [variable.name for variable in layout.places]):
        raise ValueError(f"`var` must be one of the free variables {names}, not {name!r}.")
    variable, reader = lowered.graph[name], Reader(layout)
    state = layout.flat(_state(lowered, point))
    scalars = np.atleast_1d(_chosen(variable, layout.places[variable].reshape(variable.shape), index))

    def log_density(points: np.ndarray) -> np.ndarray:
        return reader.log_density(state[None], scalars, points[None])[0]

    sites = Conditional(lowered.graph, single_sites(lowered.graph, variable))
    if variable.simplex:
        law, family = _dirichlet(sites, log_density, len(scalars)), "dirichlet"
    else:
        low, high = reader.support(state, scalars[0])[:, None]
        build = _discrete if variable.discrete else _continuous
        law = build(log_density, np.clip(state[scalars], low, high), low, high, layout.label(scalars[0]))
        family = _FAMILIES.get(update := best_update(sites).name, update)
        if variable.discrete:
            family = (
                "bernoulli" if high - low == 1 else "categorical" if layout.finite[scalars[0]] else "integer"
            )
    around = Scan.of_scalars(layout).neighbours(np.isin(np.arange(layout.size), scalars)).indices
    law.site, law.discrete, law.family = layout.label(scalars[0]), variable.discrete, family
    law.blanket = [layout.label(other) for other in np.setdiff1d(around, scalars)]
    return law


def _state(lowered: LoweredModel, point: Mapping[str, Any] | None) -> dict:
    model = lowered.model
    free = {x.name for x in (*model.free_RVs, *model.value_vars)}
    if unknown := [name for name in point or () if name not in free and name not in model.named_vars]:
        raise ValueError(f"`point` names {unknown}, which the model does not have.")
    given = {name: np.asarray(value) for name, value in (point or {}).items() if name in free}
    state = lowered.state_of(initial_point(model, 0, given))
    # Values on the user's own scale are kept as given, not rounded by a transform and its inverse.
    exact = [v for v in lowered.graph.variables if v.name in given and not v.transformed]
    return state | {v: np.broadcast_to(given[v.name], v.shape).astype(float).ravel() for v in exact}


def _chosen(variable: Variable, places: np.ndarray, index: Any) -> np.ndarray:
    shape = variable.shape[:-1] if variable.simplex else variable.shape
    if index is None and np.prod(shape) == 1:
        index = (0,) * len(shape)
    index = index if isinstance(index, tuple) else (index,)
    is_inside = (isinstance(i, int | np.integer) and -n <= i < n for i, n in zip(index, shape, strict=False))
    if len(index) != len(shape) or not all(is_inside):
        raise IndexError(f"`index` must pick one site of {variable.name!r}, whose sites have shape {shape}.")
    return places[index]


def _dirichlet(sites: Conditional, log_density: LogDensity, length: int) -> Any:
    try:
        closed_forms.dirichlet(sites)
    except DoesNotFit:
        raise ValueError(
            "This simplex variable is not conjugate, and its elements cannot move one at a time."
        ) from None
    level = log_density(np.tile([0.25, 0.5], (length, 1)))
    return stats.dirichlet(1 + (level[:, 1] - level[:, 0]) / np.log(2))


def _check_proper(level: np.ndarray, is_cut_off: Any, label: str) -> None:
    if not level.max() > -1e299:
        raise ConditionalError(f"At this point, every value of {label} has probability zero.")
    if is_cut_off:
        raise ConditionalError(f"The conditional of {label} is improper, or too wide to tabulate.")


def _discrete(
    log_density: LogDensity, near: np.ndarray, low: np.ndarray, high: np.ndarray, label: str
) -> Any:
    values = integer_grid(log_density, near, low, high, _MAX_ATOMS)
    level = np.fmax(log_density(values)[0], -1e300)
    _check_proper(level, (np.diff(values) > 1).any(), label)
    return stats.rv_discrete(values=(values[0].astype(np.int64), special.softmax(level))).freeze()


def _continuous(
    log_density: LogDensity, near: np.ndarray, low: np.ndarray, high: np.ndarray, label: str
) -> Any:
    grid = Grid.continuous(log_density, near, low, high, _POINTS)
    level = grid.adjusted(log_density(grid.values))
    _check_proper(level, grid.is_cut_off(level)[0], label)
    masses, scores = (
        transport.segment_masses(grid.free, level)[0],
        transport.normal_scores(grid.free, level)[0],
    )
    log_total, middles = (
        level.max() + np.log(masses.sum()),
        grid.from_free((grid.free[:, 1:] + grid.free[:, :-1]) / 2)[0],
    )

    def flat(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[Any, Any], np.ndarray]:
        return lambda _, x: function(np.reshape(x, (1, -1)).astype(float)).reshape(np.shape(x))

    def score(x: np.ndarray) -> np.ndarray:
        return np.interp(grid.to_free(x), grid.free[0], scores)

    class Tabulated(stats.rv_continuous):
        def _logpdf(self, x: Any) -> Any:
            return np.fmax(flat(log_density)(self, x) - log_total, -np.inf)

        def _pdf(self, x: Any) -> Any:
            return np.exp(self._logpdf(x))

        def _cdf(self, x: Any) -> Any:
            return special.ndtr(flat(score)(self, x))

        def _ppf(self, q: Any) -> Any:
            return flat(lambda u: grid.from_free(np.interp(special.ndtri(u), scores, grid.free[0])))(self, q)

        def _munp(self, n: int) -> float:
            return float(np.average(middles**n, weights=masses))

        def _stats(self) -> tuple[float, float, None, None]:
            return (
                self._munp(1),
                float(np.average((middles - self._munp(1)) ** 2, weights=masses)),
                None,
                None,
            )

    return Tabulated(a=low[0], b=high[0], name=label)()
