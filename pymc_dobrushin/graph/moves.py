"""Moves: the one-dimensional families of states among which an update chooses."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.expr import Expr, read, symbol
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.nodes import SITE
from pymc_dobrushin.graph.sources import Variable


@dataclass(frozen=True)
class Assignment:
    """Site s sets `variable[elements[s]]` to row s of `value`."""

    variable: Variable
    elements: np.ndarray
    value: Expr


@dataclass(frozen=True)
class Move:
    """A set of sites. Each has one coordinate, the symbol `x`, which decides a few elements of the state.

    No element belongs to two sites. The states that a site can reach must be the same from each of
    them, and, for a continuous site, linear in `x`. Row s of `current` is the `x` that changes nothing.
    """

    x: Expr
    assignments: tuple[Assignment, ...]
    lower: np.ndarray
    upper: np.ndarray
    current: Expr

    @property
    def size(self) -> int:
        return len(self.lower)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys(assignment.variable for assignment in self.assignments))

    @property
    def is_plain(self) -> bool:
        """Whether each site is one element, and `x` its value."""
        return len(self.assignments) == 1 and self.assignments[0].value is self.x

    def take(self, sites: np.ndarray) -> "Move":
        assignments = [
            replace(a, elements=a.elements[sites], value=rows.take(a.value, sites)) for a in self.assignments
        ]
        return Move(
            self.x, tuple(assignments), self.lower[sites], self.upper[sites], rows.take(self.current, sites)
        )

    def label(self, site: int) -> str:
        return " with ".join(a.variable.label(a.elements[site]) for a in self.assignments)


def single_sites(graph: FactorGraph, variable: Variable, elements: np.ndarray | None = None) -> Move:
    """One site for each of the variable's elements, or for the given ones."""
    elements = np.arange(variable.size) if elements is None else np.asarray(elements)
    lower, upper = (bound[elements] for bound in graph.bounds[variable])
    x = symbol(SITE, lower.min(), upper.max(), variable.discrete)
    return Move(x, (Assignment(variable, elements, x),), lower, upper, read(variable, elements))
