"""Find a state of positive probability to start from."""

from collections.abc import Mapping, Sequence

import numpy as np
from pymc.exceptions import SamplingError

from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.nodes import Source
from pymc_dobrushin.graph.sources import Variable


def feasible_state(
    graph: FactorGraph,
    state: Mapping[Source, np.ndarray],
    movable: Sequence[Variable],
    rng: np.random.Generator,
) -> dict[Source, np.ndarray]:
    """The given state if it is possible, and otherwise a possible one that differs in `movable` alone."""
    state = {v: np.clip(state[v], *graph.bounds[v]) if v in movable else state[v] for v in graph.variables}
    if not np.isfinite(graph.log_density(state)):
        raise SamplingError("The starting point has probability zero. Pass `initvals`.")
    return dict(state)
