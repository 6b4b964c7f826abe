"""The sampler's own coordinates, and the maps between them and the model's variables."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pymc_dobrushin.graph.expr import Expr
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.nodes import Source
from pymc_dobrushin.graph.recentring import Recentring
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.graph.whitening import Whitening


@dataclass(frozen=True)
class Coordinates:
    """A factor graph, and the changes that led to it from the model's, in this order.

    Attributes
    ----------
    labels
        Variables that the model lacks. A sweep draws them before it reads them.
    """

    graph: FactorGraph
    labels: tuple[Variable, ...] = ()
    recentrings: tuple[Recentring, ...] = ()
    whitenings: tuple[Whitening, ...] = ()

    @property
    def derived(self) -> dict[Variable, Expr]:
        """The variables that the changes replaced, each in terms of the graph's and of those before it."""
        found = {variable: w.value(variable) for w in self.whitenings for variable in w.originals}
        return found | {r.original: r.value for r in self.recentrings[::-1]}

    def encode(self, state: Mapping[Source, np.ndarray]) -> dict[Source, np.ndarray]:
        """A state of the graph's variables, from one of the model's."""
        known = dict(state)
        known.update((label, np.zeros(label.size)) for label in self.labels)
        for r in self.recentrings:
            known[r.sites] = known[r.original] * known[r.scale][r.owner]
        for w in self.whitenings:
            known[w.sites] = w.encode(np.concatenate([known[variable] for variable in w.originals]))
        return {variable: known[variable] for variable in self.graph.variables}

    def decode(self, states: Mapping[Source, np.ndarray]) -> dict[Source, np.ndarray]:
        """States of the graph's variables, along the last axis, with those of `derived` added."""
        known = dict(states)
        for w in self.whitenings:
            known.update(w.decode(known[w.sites]).items())
        for r in self.recentrings[::-1]:
            known[r.original] = known[r.sites] / known[r.scale][..., r.owner]
        return known

    def names(self, variable: Variable, elements: np.ndarray) -> list[str]:
        """The model's variables that some of the graph's sites stand for."""
        return next((w.names(elements) for w in self.whitenings if w.sites is variable), [variable.name])
