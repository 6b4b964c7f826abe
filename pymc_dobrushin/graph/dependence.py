"""Which rows of an expression can change with which sites."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.expr import Expr
from pymc_dobrushin.graph.nodes import Source, walk
from pymc_dobrushin.graph.sources import Callback, Reduction


def pattern(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(first), bool), (first, second)), shape=shape)


class Dependence:
    """`owners` gives each variable of interest a boolean matrix, elements by sites."""

    def __init__(self, owners: Mapping[Any, sparse.csr_array], sites: int) -> None:
        self._known: dict[Source, sparse.csr_array] = dict(owners)
        self._variables, self._sites = list(owners), sites

    def _of_source(self, source: Source) -> sparse.csr_array:
        if source not in self._known:
            if isinstance(source, Reduction):
                count = len(source.target)
                collect = pattern(source.target, np.arange(count), (source.size, count))
                self._known[source] = collect @ self.of(source.term, count)
            elif isinstance(source, Callback):
                sites = np.unique(
                    np.concatenate([self._known[v].indices for v in self._variables if v in source.inputs])
                )
                element, place = rows.ranges(np.zeros(source.size, int), np.full(source.size, len(sites)))
                self._known[source] = pattern(element, sites[place], (source.size, self._sites))
        return self._known[source]

    def of(self, expr: Expr, size: int) -> sparse.csr_array:
        """A boolean matrix, rows by sites."""
        result = sparse.csr_array((size, self._sites), dtype=bool)
        for chosen, part in rows.partition(expr, size):
            for node in walk([part]):
                if node.op == "read" and node.data.depends_on(self._variables):
                    row, element = rows.candidates(node.args[0], len(chosen), node.data.size)
                    inner = self._of_source(node.data)
                    rows.check_size(int(np.diff(inner.indptr)[element].sum()))
                    result = result + pattern(chosen[row], element, (size, node.data.size)) @ inner
        return result
