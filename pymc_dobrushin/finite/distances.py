"""Distances between laws on a finite set, each given by its probabilities along the last axis."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


def _laws(nu: ArrayLike, mu: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    laws = np.asarray(nu, float), np.asarray(mu, float)
    for name, law in zip(("nu", "mu"), laws, strict=True):
        if not law.ndim or not (law >= 0).all() or not np.allclose(law.sum(-1), 1):
            raise ValueError(f"`{name}` must hold probabilities that sum to one along its last axis.")
    if laws[0].shape[-1] != laws[1].shape[-1]:
        raise ValueError(f"`nu` has {laws[0].shape[-1]} states, but `mu` has {laws[1].shape[-1]}.")
    return laws


def total_variation(nu: ArrayLike, mu: ArrayLike) -> Any:
    """The largest difference between the probabilities that two laws give one event."""
    nu, mu = _laws(nu, mu)
    return np.abs(nu - mu).sum(-1) / 2


def relative_entropy(nu: ArrayLike, mu: ArrayLike) -> Any:
    """H(nu | mu), the Kullback-Leibler divergence in nats; infinite if only `mu` rules out a state."""
    return special.kl_div(*_laws(nu, mu)).sum(-1).clip(0)
