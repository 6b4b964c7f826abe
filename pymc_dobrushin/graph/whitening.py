"""Change variables in a factor graph, so that some of them are a fixed linear map of new sites."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from pymc_dobrushin.graph import families, tensors
from pymc_dobrushin.graph.affine import Affine, Group
from pymc_dobrushin.graph.expr import Expr, total
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.nodes import Facts
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.graph.tensors import Tensor


def free_variable(name: str, size: int, serial: int) -> Variable:
    return Variable(
        name=name, size=size, serial=serial, shape=(size,), facts=Facts(atomless=True, nonzero=True)
    )


def clean_product(left: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
    """The product, without the entries that are only the rounding error of a cancellation."""
    if right.nnz > 0.2 * np.prod(right.shape):
        dense = left @ right.toarray()
        return sparse.csr_array(np.where(abs(dense) > 1e-14 * (abs(left) @ abs(right).toarray()), dense, 0))
    result = left @ right
    return sparse.csr_array(result.multiply(abs(result) > 1e-14 * (abs(left) @ abs(right))))


def rewritten(
    graph: FactorGraph, group: Group, change: Callable[[Expr, Affine], Expr]
) -> tuple[families.Family, ...]:
    found = []
    for family in graph.families:
        if group.touches(family.expr):
            found += families.split(
                Tensor(group.rewrite(family.expr, family.size, change), (family.size,)), family.origin
            )
        else:
            found.append(family)
    return tuple(found)


@dataclass(frozen=True)
class Whitening:
    """The `originals`, flat and end to end, equal `shift + matrix @ sites`. The matrix is square.

    `cuts` divide the sites into runs that get an update each: first the whitened directions, then
    each variable that keeps its own axes.
    """

    originals: tuple[Variable, ...]
    sites: Variable
    shift: np.ndarray
    matrix: sparse.csr_array
    cuts: tuple[int, ...]

    @cached_property
    def group(self) -> Group:
        return Group(self.originals)

    @property
    def signature(self) -> str:
        """Changes if the map is moved or stretched, or a direction reversed, but not with rounding."""
        size, probe = abs(self.matrix), np.sqrt(np.arange(len(self.shift)) + 2)
        leanings = (probe @ self.matrix) / (probe @ size)
        return f"{size.sum() + abs(self.shift).sum():.6g} {leanings @ probe:.4f}"

    def span(self, variable: Variable) -> slice:
        return self.group.spans[variable]

    def _image(self, matrix: sparse.csr_array) -> Expr:
        parts = []
        for start, stop in pairwise(self.cuts):
            block = clean_product(matrix, self.matrix[:, start:stop])
            wide = block.data, block.indices + start, block.indptr
            parts.append(tensors.matrix_times(sparse.csr_array(wide, shape=matrix.shape), self.sites))
        return total(parts) + matrix @ self.shift

    def value(self, variable: Variable) -> Expr:
        return self._image(sparse.eye_array(self.group.size, format="csr")[self.span(variable)])

    def displacement(self, variable: Variable) -> sparse.csr_array:
        """The map from a change in one original alone to the change in the sites."""
        columns = sparse.eye_array(self.group.size, format="csc")[:, self.span(variable)]
        own = self.matrix[:, self.cuts[1] :].T @ columns
        if not own.nnz:
            return sparse.csr_array(self._solve(columns.toarray()))
        return sparse.vstack([sparse.csr_array((self.cuts[1], variable.size)), own], format="csr")

    def on_own_axes(self, direction: np.ndarray) -> np.ndarray:
        """In the sites, a direction that moves only variables which keep their own axes."""
        return np.concatenate([np.zeros(self.cuts[1]), self.matrix[:, self.cuts[1] :].T @ direction])

    def names(self, elements: np.ndarray) -> list[str]:
        """The variables that a run of sites stands for."""
        is_kept = self.matrix[:, self.cuts[1] :].sum(axis=1) > 0
        rows = (
            self.matrix[:, elements].nonzero()[0]
            if elements.min() >= self.cuts[1]
            else np.flatnonzero(~is_kept)
        )
        return [
            v.name
            for v, span in self.group.spans.items()
            if ((span.start <= rows) & (rows < span.stop)).any()
        ]

    def encode(self, flat: np.ndarray) -> np.ndarray:
        return self._solve(flat - self.shift)

    def decode(self, sites: np.ndarray) -> dict[Variable, np.ndarray]:
        """Each original's values, for states of the sites along the last axis."""
        flat = self.shift + (sites.reshape(-1, self.sites.size) @ self.matrix.T).reshape(sites.shape)
        return {variable: flat[..., self.span(variable)] for variable in self.originals}

    @cached_property
    def _solve(self) -> Callable[[np.ndarray], np.ndarray]:
        return splu(sparse.csc_array(self.matrix)).solve

    def applied_to(self, graph: FactorGraph) -> FactorGraph:
        def change(_: Expr, form: Affine) -> Expr:
            return total(m * self._image(matrix) for m, matrix in form.matrices.items()) + form.rest

        first, size = self.originals[0], self.sites.size
        variables = [self.sites if v is first else v for v in graph.variables if v not in self.originals[1:]]
        unbounded = np.full(size, -np.inf), np.full(size, np.inf)
        bounds: dict[Any, Any] = {v: unbounded if v is self.sites else graph.bounds[v] for v in variables}
        return replace(
            graph, variables=tuple(variables), bounds=bounds, families=rewritten(graph, self.group, change)
        )
