"""Evaluate log conditionals from Python, with the kernels that the sampler itself would use."""

from collections.abc import Mapping

import numpy as np

from pymc_dobrushin.backend.loops import refreshed
from pymc_dobrushin.backend.program import Machine, Program, Run, Stage
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.moves import Move
from pymc_dobrushin.graph.nodes import Source
from pymc_dobrushin.updates.by_density import density, scales
from pymc_dobrushin.updates.conditional import Conditional

_BATCH = 1024


class LogConditional:
    """The log conditionals of a move's sites, which keep the move's own numbering."""

    def __init__(self, graph: FactorGraph, move: Move) -> None:
        self._graph, self._machine = graph, Machine()
        self._density = found = density(
            site := Conditional(graph, move, in_order=True), scales(site)[0], _BATCH
        )
        reads = [
            source for call in (found.kernel, *(s.call for s in found.stages)) for source in call.sources
        ]
        # Nothing moves between classes here, so one pass of each stage serves them all.
        whole = [Stage(s.call, s.lo.min(keepdims=True), s.hi.max(keepdims=True)) for s in found.stages]
        self._prepare = self._machine.runner(Program.of([Run([*refreshed(reads, set()), *whole])]))
        self._evaluate = self._machine.entry(found.kernel)

    def load(self, state: Mapping[Source, np.ndarray]) -> None:
        """Condition on this state. Each site's own value in it must give finite terms."""
        for variable in self._graph.variables:
            self._machine[variable][:] = state[variable]
        self._prepare()

    def bounds(self, site: int) -> tuple[float, float]:
        """The site's support at the loaded state, but for constraints that are not bounds."""
        table = self._machine[self._density.table]
        stride = self._density.stride
        return float(table[site]), float(table[stride + site])

    def __call__(self, site: int, values: np.ndarray) -> np.ndarray:
        """The log conditional at these values, up to a constant; minus infinity outside the support."""
        values = np.asarray(values, float)
        lower, upper = self.bounds(site)
        inside = np.flatnonzero((lower <= values) & (values <= upper))
        result = np.full(values.size, -np.inf)
        points, results = self._machine[self._density.points], self._machine[self._density.results]
        for start in range(0, len(inside), _BATCH):
            chosen = inside[start : start + _BATCH]
            points[: len(chosen)] = values.flat[chosen]
            self._evaluate(site, len(chosen))
            result[chosen] = results[: len(chosen)]
        return result.reshape(values.shape)
