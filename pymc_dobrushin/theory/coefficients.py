"""Dobrushin's interdependence matrix, and the numbers that the theorems read from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_dobrushin.theory.resolvent import ROUNDING, Resolvent

_DENSE_SITES = 500


@dataclass(frozen=True, repr=False, eq=False)
class Influence:
    """How far each site's conditional law moves when one other site moves.

    Attributes
    ----------
    matrix : scipy.sparse.csr_array (sites, sites)
        C^(p) in the model's own units; the row is the site influenced. Finite sites have the 0/1
        metric. An infinite entry means that no finite value was established.
    constants : ndarray (sites,)
        Each conditional's T_p transport constant, or infinity.
    p : {1, 2}
        The order of the Wasserstein distance.
    evidence : {"certified", "estimated", "none"}
        Whether the entries are proved over the whole space or searched where the draws lie.
    rank : ndarray (sites,)
        Each site's position in the scan.
    verdict : str
        Which bounds follow, in words.
    methods : tuple of str
        The same for scripts: the results whose hypotheses hold, empty if there is no bound.
    states : ndarray (states, scalars) or None
        For an estimate, the flat states that were searched.
    attained : scipy.sparse.csr_array or None
        For an estimate, the row of `states` at which each stored entry of `matrix` was attained.
    """

    matrix: sparse.csr_array
    constants: np.ndarray
    p: int
    evidence: str
    rank: np.ndarray
    label: Callable[[int], str] = "site {}".format
    verdict: str = ""
    methods: tuple[str, ...] = ()
    states: np.ndarray | None = None
    attained: sparse.csr_array | None = None
    causes: Mapping[str, np.ndarray] = field(default_factory=dict)  # why these sites' rows are infinite

    @cached_property
    def sites(self) -> list[str]:
        """The name of each row and column."""
        return [self.label(site) for site in range(len(self.constants))]

    @property
    def r_inf(self) -> float:
        """The largest row sum."""
        return float(self.matrix.sum(axis=1).max())

    @property
    def r_1(self) -> float:
        """The largest column sum."""
        return float(self.matrix.sum(axis=0).max())

    @cached_property
    def norm(self) -> float:
        """The Euclidean operator norm; above 500 sites, a close upper bound."""
        if not np.isfinite(self.r_inf):
            return np.inf
        if len(self.constants) <= _DENSE_SITES:
            return float(np.linalg.norm(self.matrix.toarray(), 2)) * (1 + ROUNDING)
        return float(np.sqrt(_perron(lambda u: self.matrix.T @ (self.matrix @ u), len(self.constants))[0]))

    @cached_property
    def spectral_radius(self) -> float:
        """The largest eigenvalue; above 500 sites, a close upper bound."""
        if not np.isfinite(self.r_inf):
            return np.inf
        if len(self.constants) <= _DENSE_SITES:
            return float(np.abs(np.linalg.eigvals(self._unitless.toarray())).max())
        return _perron(self._unitless.dot, len(self.constants))[0]

    @property
    def sweep_constant(self) -> float:
        """The T_2 constant of one sweep (Theorem 3.1a), or infinity where it has none."""
        if self.p != 2 or self.norm >= 1:
            return np.inf
        return float(self.constants.max() / (1 - self.norm) ** 2)

    @cached_property
    def drive(self) -> np.ndarray:
        """Each site's share of the spectral radius: the product of the two leading eigenvectors."""
        unbounded = ~np.isfinite(self.matrix.sum(axis=1))
        if unbounded.any():
            return unbounded / unbounded.sum()
        share = (
            _perron(self._unitless.dot, len(unbounded))[1] * _perron(self._unitless.T.dot, len(unbounded))[1]
        )
        return share / share.sum()

    def standardized(self) -> "Influence":
        """Measure each site in units of the root of its constant, as the bounds do."""
        return replace(self, matrix=self._unitless, constants=self.constants / self.units**2)

    @cached_property
    def units(self) -> np.ndarray:
        """The root of each constant, or 1 where that is zero or infinite."""
        return np.sqrt(np.where(np.isfinite(self.constants) & (self.constants > 0), self.constants, 1.0))

    @cached_property
    def resolvent(self) -> Resolvent:
        """Verified solves with the standardized matrix."""
        return Resolvent(self._unitless, ~np.isfinite(self.constants))

    @cached_property
    def lagged(self) -> sparse.csr_array:
        """The part of the usable standardized matrix that reads the previous sweep's values."""
        entries = self.resolvent.matrix.tocoo()
        later = self.rank[entries.col] > self.rank[entries.row]
        return sparse.csr_array((entries.data * later, entries.coords), shape=entries.shape)

    @cached_property
    def _unitless(self) -> sparse.csr_array:
        scaled = self.matrix.copy()
        scaled.data *= self.units[scaled.indices] / np.repeat(self.units, np.diff(scaled.indptr))
        return scaled

    def __repr__(self) -> str:
        unitless = self.standardized()
        return (
            f"Influence C^({self.p}) of {len(self.constants):,} sites ({self.evidence})\n"
            f"  spectral radius {self.spectral_radius:.3g}\n"
            f"  standardized: r_inf {unitless.r_inf:.3g}, r_1 {unitless.r_1:.3g}, "
            f"r_inf r_1 {unitless.r_inf * unitless.r_1:.3g}, norm {unitless.norm:.3g}\n"
            f"  {self.verdict}"
        ).rstrip()


def _perron(apply: Callable[[np.ndarray], np.ndarray], size: int) -> tuple[float, np.ndarray]:
    """Bound a non-negative operator's leading eigenvalue above (Collatz-Wielandt), with its vector."""
    vector, bound = np.ones(size), np.inf
    for _ in range(200):
        image = apply(vector)
        bound = min(bound, float((image / vector).max()))
        if bound == 0:
            break
        # Keeping part of the old vector damps the oscillation of a bipartite graph.
        vector = image + 0.3 * image.max() * vector
        vector = np.maximum(vector / max(vector.max(), 1e-300), 1e-100)
    return bound * (1 + ROUNDING), vector
