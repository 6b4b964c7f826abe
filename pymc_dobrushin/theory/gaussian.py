"""The exact law of a Gibbs chain's mean when the posterior is Gaussian."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from scipy import linalg, sparse, special

MAX_SITES = 1500  # the recursion is dense
MAX_CONDITION = 1e11  # beyond it, rounding could rival the variance that is computed


class GaussianChain:
    """A sweep of exact block updates on the density exp(shift . x - x . precision . x / 2).

    Raises
    ------
    numpy.linalg.LinAlgError
        If the precision is not positive definite, or too ill-conditioned to trust.
    """

    def __init__(self, precision: np.ndarray, shift: np.ndarray, blocks: Sequence[np.ndarray]) -> None:
        if not (np.diag(precision) > 0).all():
            raise np.linalg.LinAlgError("the precision is not positive definite")
        self.units = np.diag(precision) ** -0.5
        unitless = precision * self.units * self.units[:, None]
        values, vectors = linalg.eigh(unitless)
        if values[0] * MAX_CONDITION <= values[-1]:
            raise np.linalg.LinAlgError("the precision is singular to working accuracy")
        self._slack = 1 + 1e-14 * values[-1] / values[0]
        self.mean = self.units * linalg.solve(unitless, shift * self.units, assume_a="pos")
        sweep = np.eye(len(shift))
        for block in blocks:
            sweep[block] -= np.linalg.solve(unitless[np.ix_(block, block)], unitless[block] @ sweep)
        # In coordinates where the posterior is N(0, I) the sweep is a contraction, so powers are stable.
        self._colour = self.units[:, None] * vectors / np.sqrt(values)
        self._whiten = (vectors * np.sqrt(values)).T / self.units
        self._sweep = (vectors * np.sqrt(values)).T @ sweep @ (vectors / np.sqrt(values))
        self._sums = lru_cache(maxsize=2)(self._power_sums)

    def mean_error(
        self, weights: sparse.csr_array, starts: np.ndarray, draws: int, stride: int, margin: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the standard deviation and absolute bias of the pooled mean of each weights @ x.

        `starts` (chains, sites) holds each chain's first draw; draws are `stride` sweeps apart.
        `margin` allows for starts that many posterior standard deviations worse.
        """
        total, weighted = self._sums(draws, stride)
        rows = weights @ self._colour
        response = rows @ total
        stationary = np.sum((2 * rows @ weighted - draws * rows) * rows, axis=1)
        # Given the first draw, the variance is the stationary one less that of the conditional mean.
        variance = np.maximum(stationary * (1 + 1e-12) - np.square(response).sum(axis=1), 0.0)
        bias = np.abs(response @ (self._whiten @ (starts.mean(axis=0) - self.mean)))
        bias += margin * np.linalg.norm(response, axis=1)
        return self._slack * np.sqrt(variance / len(starts)) / draws, self._slack * bias / draws

    def distances(self, weights: sparse.csr_array, start: np.ndarray) -> Iterator[float]:
        """Bound W_2 between weights @ x and its posterior after 0, 1, 2, ... sweeps from `start`."""
        rows, offset = weights @ self._colour, self._whiten @ (start - self.mean)
        while True:
            yield float(np.hypot(np.linalg.norm(rows @ offset), np.linalg.norm(rows)))
            rows = rows @ self._sweep

    def _power_sums(self, draws: int, stride: int) -> tuple[np.ndarray, np.ndarray]:
        """Sum T^k and (draws - k) T^k over k < draws by doubling, T being `stride` sweeps."""
        step = np.linalg.matrix_power(self._sweep, stride)
        power, total, weighted, count = step, np.eye(len(step)), np.eye(len(step)), 1
        for bit in bin(draws)[3:]:
            weighted = weighted + count * total + power @ weighted
            total, power, count = total + power @ total, power @ power, 2 * count
            if bit == "1":
                total = total + power
                weighted, power, count = weighted + total, power @ step, count + 1
            power = np.where(np.abs(power) < 1e-100, 0.0, power)  # subnormal numbers are slow
        return total, weighted


def normal_quantile(level: float) -> float:
    """Return the z that a standard normal exceeds in size with probability `level`."""
    return float(-special.ndtri(level / 2))
