"""Concentration inequalities for the mean of a systematic Gibbs chain.

Theorem 3.1 and Remark 3.3 are those of N.-Y. Wang, "Concentration inequalities for Gibbs sampling
under d_l2-metric", Electron. Commun. Probab. 19 (2014).
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_dobrushin.theory.coefficients import Influence


@dataclass(frozen=True)
class Rate:
    """A bound for any run length: one sub-Gaussian constant and one total bias per observable."""

    variance: np.ndarray
    total_bias: np.ndarray

    def width(self, chains: int, draws: int | np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the random part and the bias of a half-width that fails with probability `level`."""
        return np.sqrt(2 * self.variance * np.log(2 / level) / (chains * draws)), self.total_bias / draws


def start_distance(influence: Influence, steps: np.ndarray) -> np.ndarray:
    """Bound each site's L_p distance from a start to a posterior draw, in standardized units.

    `steps` (sites, chains) is the L_p distance that one update of the site would move it.
    """
    return influence.resolvent.solve(steps / influence.units[:, None])


def resolvent_variance(first: Influence, lipschitz: sparse.csr_array) -> np.ndarray:
    """Return the sub-Gaussian constant S of each observable, given its Lipschitz vector in a row."""
    return _where_usable(first, lipschitz, first.resolvent.squared_norms(lipschitz * first.units))


def resolvent_bias(first: Influence, lipschitz: sparse.csr_array, distance: np.ndarray) -> np.ndarray:
    """Bound the bias summed over all draws, from each chain's `start_distance` at its first draw."""
    mean = distance.mean(axis=1, keepdims=True)
    summed = (mean + first.resolvent.solve(first.lagged @ mean))[:, 0]
    return _where_usable(first, lipschitz, lipschitz @ (summed * first.units))


def theorem31_contraction(second: Influence) -> float:
    """Return r, by which a sweep contracts W_2, or NaN where the hypotheses of Theorem 3.1 fail."""
    unitless = second.standardized()
    product = unitless.r_inf * unitless.r_1
    if not (product < 0.5 and np.isfinite(second.constants).all()):
        return np.nan
    return float(np.sqrt(product / (1 - product)))


def theorem31(second: Influence, alpha: np.ndarray, distance: np.ndarray, norm: float) -> Rate:
    """Apply Theorem 3.1 to observables that are `alpha`-Lipschitz in the standardized l2 metric.

    `norm` is that of the standardized matrix. The bias is M_x plus the first draw's own distance.
    """
    r = theorem31_contraction(second)
    wasserstein = np.linalg.norm(distance, axis=0).mean()
    return Rate((alpha / ((1 - r) * (1 - norm))) ** 2, alpha * wasserstein / (1 - r))


def remark33_variance(first: Influence, lipschitz: sparse.csr_array) -> np.ndarray:
    """Return the sub-Gaussian constant of Remark 3.3, or NaN where its hypotheses fail."""
    column_sum = first.standardized().r_1
    if not (column_sum < 0.5 and np.isfinite(first.constants).all()):
        return np.full(lipschitz.shape[0], np.nan)
    alpha = (lipschitz * first.units).max(axis=1).toarray()
    return len(first.constants) * (alpha / (1 - 2 * column_sum)) ** 2


def _where_usable(first: Influence, lipschitz: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    return np.where(lipschitz @ ~first.resolvent.usable == 0, values, np.nan)
