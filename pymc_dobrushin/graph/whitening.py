"""Change variables in a factor graph, so that some of them are a fixed linear map of new sites."""

from dataclasses import dataclass

import numpy as np

from pymc_dobrushin.graph import tensors
from pymc_dobrushin.graph.expr import Expr
from pymc_dobrushin.graph.sources import Variable


@dataclass(frozen=True)
class Whitening:
    """The `originals`, flat and end to end, equal `shift + matrix @ sites`. The matrix is square."""

    originals: tuple[Variable, ...]
    sites: Variable
    shift: np.ndarray
    matrix: np.ndarray

    def span(self, variable: Variable) -> slice:
        start = sum(other.size for other in self.originals[: self.originals.index(variable)])
        return slice(start, start + variable.size)

    def value(self, variable: Variable) -> Expr:
        span = self.span(variable)
        return tensors.matrix_times(self.matrix[span], self.sites) + self.shift[span]

    def encode(self, flat: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.matrix, flat - self.shift)
