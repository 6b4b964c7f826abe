"""Evaluate the log conditionals of a flat state's scalars."""

import numpy as np

from pymc_dobrushin.graph.moves import single_sites
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.proofs.scan import Scalars
from pymc_dobrushin.updates.evaluator import LogConditional


class Reader:
    """A variable's kernels are built when it is first asked about."""

    def __init__(self, layout: Scalars) -> None:
        self._layout = layout
        self._evaluators: dict[Variable, LogConditional] = {}

    def _loaded(self, variable: Variable, state: np.ndarray) -> LogConditional:
        graph = self._layout.graph
        if variable not in self._evaluators:
            self._evaluators[variable] = LogConditional(graph, single_sites(graph, variable))
        self._evaluators[variable].load(self._layout.split(state))
        return self._evaluators[variable]

    def support(self, state: np.ndarray, scalar: int) -> np.ndarray:
        """The ends of a scalar's range, given the others."""
        variable, element = self._layout.locate(scalar)
        return np.array(self._loaded(variable, state).bounds(element))

    def log_density(self, states: np.ndarray, scalars: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Each scalar's unnormalised log conditional at each state, at `points` (states, scalars, count)."""
        groups: dict[Variable, list[tuple[int, int]]] = {}
        for row, scalar in enumerate(scalars):
            variable, element = self._layout.locate(scalar)
            groups.setdefault(variable, []).append((row, element))
        result = np.empty(points.shape)
        for state, asked, answers in zip(states, points, result, strict=True):
            for variable, rows in groups.items():
                evaluate = self._loaded(variable, state)
                for row, element in rows:
                    answers[row] = evaluate(element, asked[row])
        return result
