"""Verified upper bounds on (I - C)^-1 B, for sparse non-negative C and non-negative B."""

from functools import cached_property

import numba
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

DIRECT_SITES = 3000  # a sparse factorisation of more could fill in beyond memory
ROUNDING = 1e-12  # covers the rounding of one non-negative sparse product
_COLOURS = 48
_NEIGHBOURHOOD = 128


class Resolvent:
    """The inverse of I - C on the connected components of C whose spectral radius is below 1.

    Parameters
    ----------
    matrix : sparse array (sites, sites)
        Non-negative, possibly with infinite entries.
    excluded : bool array (sites,)
        Sites whose components are left out whatever their radius.

    Attributes
    ----------
    usable : bool array (sites,)
        Where the radius is proved below 1. Other sites are treated as uncoupled, and results
        that touch them mean nothing.
    """

    def __init__(self, matrix: sparse.csr_array, excluded: np.ndarray) -> None:
        self._labels = csgraph.connected_components(matrix != 0, directed=False)[1]
        self.usable = ~self._spread(excluded | ~np.isfinite(matrix.sum(axis=1)))
        self.matrix = keep_rows(matrix, self.usable)
        self._witness = _witness(self.matrix)
        self._gap = self._witness - (1 + ROUNDING) * (self.matrix @ self._witness)
        self.usable &= ~self._spread(~((self._witness > 0) & (self._gap > 0)))
        self.matrix = keep_rows(matrix, self.usable)
        self._witness[~self.usable] = self._gap[~self.usable] = 1.0

    def solve(self, load: np.ndarray) -> np.ndarray:
        """Return V >= load + C V, which therefore bounds (I - C)^-1 load. Shape (sites, columns)."""
        load = np.where(self.usable[:, None], load, 0.0)
        guess = np.maximum(self._approximate(load), 0.0)
        excess = (1 + ROUNDING) * (load + self.matrix @ guess) - guess
        inflation = np.maximum(excess / self._gap[:, None], 0.0).max(axis=0)
        return guess + self._witness[:, None] * inflation

    def squared_norms(self, rows: sparse.csr_array) -> np.ndarray:
        """Bound the squared Euclidean norm of each row of rows @ (I - C)^-1.

        Every entry is non-negative, so adding columns together before squaring can only raise
        the result. A large matrix has far-apart columns added, which costs little accuracy.
        """
        total = np.zeros(rows.shape[0])
        groups = np.arange(self._groups.max() + 1)
        for chunk in np.array_split(groups, -(-len(groups) * len(self._groups) // 2_000_000)):
            total += np.square(rows @ self.solve(self._groups[:, None] == chunk)).sum(axis=1)
        return total

    def _spread(self, marked: np.ndarray) -> np.ndarray:
        return np.isin(self._labels, self._labels[marked])

    @cached_property
    def _groups(self) -> np.ndarray:
        if self.matrix.shape[0] <= DIRECT_SITES:
            return np.arange(self.matrix.shape[0])
        pattern = (self.matrix + self.matrix.T).tocsr()
        return _far_apart_colours(pattern.indptr, pattern.indices)

    @cached_property
    def _system(self) -> sparse.csr_array:
        return sparse.eye_array(self.matrix.shape[0], format="csr") - self.matrix

    @cached_property
    def _factors(self) -> linalg.SuperLU:
        return linalg.splu(self._system.tocsc())

    def _approximate(self, load: np.ndarray) -> np.ndarray:
        if len(load) <= DIRECT_SITES:
            return self._factors.solve(load)
        columns = [linalg.bicgstab(self._system, b, rtol=1e-7, maxiter=2000)[0] for b in load.T]
        return np.nan_to_num(np.column_stack(columns), posinf=0.0)


def keep_rows(matrix: sparse.csr_array, keep: np.ndarray) -> sparse.csr_array:
    kept = matrix.copy()
    kept.data[~np.repeat(keep, np.diff(matrix.indptr))] = 0.0
    kept.eliminate_zeros()
    return kept


def _witness(matrix: sparse.csr_array) -> np.ndarray:
    """Propose u > 0 with C u < u, which exists exactly where the spectral radius is below 1."""
    ones = np.ones(matrix.shape[0])
    if len(ones) <= DIRECT_SITES:
        # The shift keeps a radius of exactly 1 from making the system singular.
        return linalg.spsolve(((1 - np.pi * 1e-10) * sparse.eye_array(len(ones)) - matrix).tocsc(), ones)
    total, term = ones.copy(), ones
    for _ in range(2000):
        term = np.minimum(matrix @ term, 1e100)
        if not np.any((term > 0.1) & (term < 1e100)):
            break
        total += term
    return total


@numba.njit
def _far_apart_colours(starts: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Give each site the colour that a breadth-first search from it meets last, or never."""
    size = len(starts) - 1
    colours = np.full(size, -1)
    seen_from = np.full(size, -1)
    queue = np.empty(_NEIGHBOURHOOD, np.int64)
    met_at = np.empty(_COLOURS, np.int64)
    for site in range(size):
        met_at[:] = _NEIGHBOURHOOD
        queue[0], seen_from[site], head, tail = site, site, 0, 1
        while head < tail < _NEIGHBOURHOOD:
            for edge in range(starts[queue[head]], starts[queue[head] + 1]):
                other = neighbours[edge]
                if tail == _NEIGHBOURHOOD:
                    break
                if seen_from[other] != site:
                    seen_from[other], queue[tail] = site, other
                    if colours[other] >= 0:
                        met_at[colours[other]] = min(met_at[colours[other]], tail)
                    tail += 1
            head += 1
        best = site % _COLOURS
        for shift in range(_COLOURS):
            if met_at[(site + shift) % _COLOURS] > met_at[best]:
                best = (site + shift) % _COLOURS
        colours[site] = best
    return colours
