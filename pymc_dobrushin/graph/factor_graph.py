"""The factor graph: what the sampler and the diagnostics both read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_dobrushin.graph.evaluate import Values, evaluate
from pymc_dobrushin.graph.expr import Expr
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.nodes import Source, walk
from pymc_dobrushin.graph.sources import Callback, Reduction, Variable


@dataclass(frozen=True, eq=False)
class FactorGraph:
    """A posterior, up to a constant.

    Its support is the states within `bounds` at which every constraint holds and, for a simplex
    variable, every row sums to one. There its log density is the sum of the other families.

    Attributes
    ----------
    variables
        The free variables, parents first.
    bounds
        Flat arrays of each site's lower and upper bound.
    families
        The terms and the constraints.
    fallbacks
        For each origin whose families read a `Callback`, its whole log density as one.
    """

    variables: tuple[Variable, ...]
    bounds: Mapping[Source, tuple[np.ndarray, np.ndarray]]
    families: tuple[Family, ...]
    fallbacks: Mapping[str, Callback]

    def __getitem__(self, name: str) -> Variable:
        return {variable.name: variable for variable in self.variables}[name]

    @property
    def expressions(self) -> list[Expr]:
        """The families' expressions, and the terms of the reductions that they read, in a fixed order."""
        found = [family.expr for family in self.families]
        for expr in found:
            reads = (node.data for node in walk([expr]) if node.op == "read")
            found += {s.term: None for s in reads if isinstance(s, Reduction) and s.term not in found}
        return found

    def neighbours(self, variables: Sequence[Variable], constraints_only: bool = False) -> set[Variable]:
        """The other variables that share a family with these."""
        found = [f.expr.upstream for f in self.families if f.is_constraint or not constraints_only]
        shared = set().union(*(sources for sources in found if not sources.isdisjoint(variables)))
        return {variable for variable in self.variables if variable in shared and variable not in variables}

    def log_density(self, state: Mapping[Any, np.ndarray]) -> float:
        values = Values({variable: state[variable] for variable in self.variables})
        for variable, (lower, upper) in self.bounds.items():
            if not ((lower <= values[variable]) & (values[variable] <= upper)).all():
                return -np.inf
        if not all(np.all(evaluate(f.expr, values)) for f in self.families if f.is_constraint):
            return -np.inf
        terms = (
            np.broadcast_to(evaluate(f.expr, values), f.size) for f in self.families if not f.is_constraint
        )
        with np.errstate(all="ignore"):
            return float(sum(term.sum() for term in terms))
