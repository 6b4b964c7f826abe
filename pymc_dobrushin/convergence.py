"""Convergence checks that cost less than the sampling. ArviZ's own would often cost far more."""

from collections.abc import Mapping

import numpy as np

MAX_ELEMENTS = 200
_BATCHES = 20


def rhat_and_ess(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split R-hat, and the effective sample size by batch means, of draws by chain, draw and element."""
    chains, size = len(draws), draws.shape[1] // _BATCHES
    centred = np.subtract(draws[:, -size * _BATCHES :], draws[0, -1], dtype=float)
    means = np.einsum("cbde->cbe", centred.reshape(chains, _BATCHES, size, -1)) / size
    total = np.einsum("cde,cde->e", centred, centred) / (chains * _BATCHES * size) - means.mean((0, 1)) ** 2
    halves = means.reshape(2 * chains, _BATCHES // 2, -1).mean(1)
    half = size * _BATCHES // 2
    within = (total - halves.var(0)).clip(0) * half / (half - 1)
    rhat = np.sqrt((half - 1) / half + halves.var(0, ddof=1) / within)
    return rhat, chains * _BATCHES * total / means.var((0, 1), ddof=1)


def convergence_warnings(posterior: Mapping[str, np.ndarray]) -> list[str]:
    """PyMC's two tests, on at most `MAX_ELEMENTS` evenly spaced elements of each variable."""
    unmixed, scarce = [], []
    for name, values in posterior.items():
        chains, draws = values.shape[:2]
        if draws < 100 or not values.size:
            continue
        flat = values.reshape(chains, draws, -1)
        # An element that never moves gives NaN, which fails neither test.
        with np.errstate(all="ignore"):
            rhat, ess = rhat_and_ess(flat[..., :: -(-flat.shape[2] // MAX_ELEMENTS)])
        unmixed += [name] * bool(chains > 1 and (rhat > 1.01).any())
        scarce += [name] * bool((ess < 100 * chains).any())
    findings = {"R-hat is above 1.01": unmixed, "The effective sample size is below 100 a chain": scarce}
    return [
        f"{finding} for {', '.join(names)}. See the summary, and raise `draws` or the step's `sweeps`."
        for finding, names in findings.items()
        if names
    ]
