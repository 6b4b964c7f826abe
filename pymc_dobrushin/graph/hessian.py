"""A log density's first and second derivatives in a group of variables, through its linear predictors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pymc_dobrushin.graph.affine import Affine, Group, scale_rows
from pymc_dobrushin.graph.algebra import derivative
from pymc_dobrushin.graph.evaluate import Values, evaluate
from pymc_dobrushin.graph.expr import Expr, substitute, symbol
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.sources import Variable


@dataclass(frozen=True)
class Predictors:
    """A family as a function of symbols, each of which stands for a linear predictor."""

    family: Family
    expr: Expr
    values: dict[Expr, Expr]
    forms: dict[Expr, Affine]

    @classmethod
    def of(cls, family: Family, group: Group) -> "Predictors":
        symbols: dict[Expr, Expr] = {}
        forms = {}

        def name(node: Expr, form: Affine) -> Expr:
            found = symbols.setdefault(node, symbol(f"predictor{len(symbols)}"))
            forms[found] = form
            return found

        expr = group.rewrite(family.expr, family.size, name)
        return cls(family, expr, {found: node for node, found in symbols.items()}, forms)


class Hessian:
    """Raises `NotLinear` or `NotSmooth` for a group that has none."""

    def __init__(self, graph: FactorGraph, variables: Sequence[Variable]) -> None:
        self.graph, self.group = graph, Group(variables)
        self.parts = [Predictors.of(f, self.group) for f in graph.families if self.group.touches(f.expr)]
        # Each entry is a number of rows, an expression for each row, and the matrices on either side of it.
        self.slopes: list[tuple[int, Expr, sparse.csr_array]] = []
        self.bends: list[tuple[int, Expr, sparse.csr_array, sparse.csr_array]] = []
        self.is_gaussian = True
        # The other variables that scale the curvature, and do not merely shift a predictor.
        self.scales: set[Variable] = set()
        for part in self.parts:
            for slope, left in self._through_predictors(part, part.expr):
                self.slopes.append((part.family.size, substitute(slope, part.values), left))
                for bend, right in self._through_predictors(part, slope):
                    self.is_gaussian &= not bend.symbols
                    self.scales |= self.outside([bend])
                    self.bends.append((part.family.size, -substitute(bend, part.values), left, right))

    @staticmethod
    def _through_predictors(part: Predictors, expr: Expr) -> Iterator[tuple[Expr, sparse.csr_array]]:
        for name, form in part.forms.items():
            if not (slope := derivative(expr, name.data[0])).equals(0):
                scaled = ((slope * multiplier, matrix) for multiplier, matrix in form.matrices.items())
                yield from (pair for pair in scaled if not pair[0].equals(0))

    @cached_property
    def is_diagonal(self) -> bool:
        """Whether the group's sites are independent given the other variables."""
        return all(
            np.diff(left.indptr).max() <= 1 and (abs(left).sign() != abs(right).sign()).nnz == 0
            for _, _, left, right in self.bends
        )

    def outside(self, exprs: Sequence[Expr]) -> set[Variable]:
        """The other variables on which these depend."""
        found = set().union(*(expr.upstream for expr in exprs))
        return {source for source in found if isinstance(source, Variable)} - set(self.group.variables)

    def gradient(self, values: Values) -> np.ndarray:
        terms = (
            matrix.T @ np.broadcast_to(evaluate(expr, values), size) for size, expr, matrix in self.slopes
        )
        return sum(terms, np.zeros(self.group.size))

    def precision(self, values: Values, bends: Any = None) -> sparse.csr_array:
        """Minus the matrix of second derivatives, or the part of it that some of `bends` make."""
        result = sparse.csr_array((self.group.size, self.group.size))
        for size, expr, left, right in self.bends if bends is None else bends:
            result = result + weighted_product(left, np.broadcast_to(evaluate(expr, values), size), right)
        return result


def weighted_product(
    left: sparse.csr_array, weights: np.ndarray, right: sparse.csr_array
) -> sparse.csr_array:
    """`left.T @ diag(weights) @ right`."""
    right = scale_rows(weights, right)
    if left.nnz > 0.2 * np.prod(left.shape):
        return sparse.csr_array(left.toarray().T @ right.toarray())
    return sparse.csr_array(left.T @ right)
