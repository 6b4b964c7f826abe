"""The metric of a site that is a block of scalars."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from pymc_dobrushin.graph.hessian import Hessian
from pymc_dobrushin.proofs.scan import Scan
from pymc_dobrushin.proofs.slopes import Slopes


@dataclass(frozen=True)
class NormalBlock:
    """Scalars that are jointly Gaussian given the rest. A move of `root @ u` has length |u|."""

    scalars: np.ndarray
    hessian: Hessian
    root: np.ndarray


class Metric:
    """A Gaussian block is measured by its precision at `state`; any other block has the 0/1 metric."""

    def __init__(self, scan: Scan, state: np.ndarray) -> None:
        self._scan, layout = scan, scan.layout
        self.blocks: dict[int, NormalBlock] = {}
        for site in np.flatnonzero(scan.normal):
            scalars = np.flatnonzero(scan.site == site)
            hessian = Hessian(layout.graph, [layout.variables[k] for k in np.unique(layout.owner(scalars))])
            root = np.eye(len(scalars))
            with suppress(linalg.LinAlgError, ValueError):
                root = linalg.solve_triangular(
                    linalg.cholesky(hessian.precision(layout.values(state)).toarray()), root
                )
            self.blocks[int(site)] = NormalBlock(scalars, hessian, root)

    @cached_property
    def axes(self) -> sparse.csr_array:
        """Scalars by axes: a unit move along each axis of each site."""
        layout, scan = self._scan.layout, self._scan
        is_own_unit = (scan.single | scan.normal)[scan.site] | layout.finite
        result = sparse.diags_array(np.where(is_own_unit, 1.0, layout.upper - layout.lower), format="lil")
        for block in self.blocks.values():
            result[np.ix_(block.scalars, block.scalars)] = block.root
        return sparse.csr_array(result)

    def lengths(self, sizes: sparse.csr_array) -> sparse.csr_array:
        """Combine columns for axes into columns for sites."""
        scan, powered = self._scan, sparse.csr_array(sizes, copy=True)
        powered.data **= 1 + scan.normal[scan.site[powered.indices]]
        total = sparse.csr_array(powered @ scan.members.T)
        total.data **= np.where(scan.normal[total.indices], 0.5, 1.0)
        return total

    def gather(self, slopes: Slopes) -> sparse.csr_array:
        """Turn bounds per unit of each scalar, in columns, into bounds per unit of each site."""
        if self._scan.single.all():
            return slopes.magnitude
        along_axes = Slopes(sparse.csr_array(slopes.packed.T)).premultiplied(sparse.csr_array(self.axes.T))
        return self.lengths(along_axes.magnitude.T)
