"""Posterior moments, and the distance of draws from them in standard errors."""

from dataclasses import dataclass

import arviz as az
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Moments:
    """One variable's mean and variance, with their standard errors where they come from draws.

    `square_sd` is the sd of the squared deviations, where known: draws that miss a far tail understate it.
    """

    mean: ArrayLike
    variance: ArrayLike
    mean_error: ArrayLike = 0.0
    variance_error: ArrayLike = 0.0
    square_sd: ArrayLike = 0.0


Answer = dict[str, Moments]


def effective_size(draws: np.ndarray, method: str = "mean") -> np.ndarray:
    """The ESS of each element of draws shaped (chain, draw, ...)."""
    draws = np.asarray(draws, dtype=float)
    # ArviZ takes values that differ by less than 1e-15 for constant, whatever their scale.
    spread = draws.std(axis=(0, 1))
    scaled = (draws - draws.mean(axis=(0, 1))) / np.where(spread > 0, spread, 1)
    labelled = xr.DataArray(scaled, name="x").rename(dim_0="chain", dim_1="draw")
    return az.ess(labelled.to_dataset(), method=method)["x"].values


def standard_error(draws: np.ndarray, least_sd: ArrayLike = 0.0) -> np.ndarray:
    """The error of the mean. `least_sd` keeps a rare state that was never drawn from giving zero."""
    return np.maximum(np.std(draws, axis=(0, 1)), least_sd) / np.sqrt(effective_size(draws))


def estimate(draws: np.ndarray) -> Moments:
    mean = draws.mean(axis=(0, 1))
    squares = (draws - mean) ** 2
    return Moments(mean, squares.mean(axis=(0, 1)), standard_error(draws), standard_error(squares))


def mean_z(draws: np.ndarray, mean: ArrayLike, error: ArrayLike = 0.0, sd: ArrayLike = 0.0) -> np.ndarray:
    """Standard errors from the draws' mean to `mean`, which is itself known to within `error`."""
    gap = np.mean(draws, axis=(0, 1)) - mean
    rounding = 1e-9 * np.abs(mean) + np.finfo(float).tiny
    return gap / (np.hypot(standard_error(draws, sd), error) + rounding)


def worst_z(draws: np.ndarray, known: Moments) -> tuple[float, float]:
    """The largest |z| among a variable's means, and among its second moments about the known mean."""
    first = mean_z(draws, known.mean, known.mean_error, np.sqrt(known.variance))
    second = mean_z((draws - known.mean) ** 2, known.variance, known.variance_error, known.square_sd)
    # A two-valued site's mean fixes its variance, and a rare value leaves the second test no scale.
    is_extreme = (draws == draws.min(axis=(0, 1))) | (draws == draws.max(axis=(0, 1)))
    second = np.where(is_extreme.all(axis=(0, 1)), 0, second)
    return float(np.abs(first).max()), float(np.abs(second).max())
