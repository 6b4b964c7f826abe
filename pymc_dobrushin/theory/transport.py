"""Wasserstein distances and transport constants of laws on the line, from log densities on grids.

Every function takes one law a row. A continuous law is held as its quantiles at the normal
scores `SCORES`, which is the monotone map that carries N(0, 1) to it.
"""

import numpy as np
from scipy import special

SCORES = np.linspace(-6, 6, 97)
WEIGHTS = special.softmax(-(SCORES**2) / 2)
# Transport constants are infinite for tails heavier than Gaussian, so they are those of the law cut here.
CUT = 3.0
_BODY = np.abs(SCORES) <= CUT
_TILTS = np.geomspace(0.5, 32, 19)


def normal_scores(grid: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """Return the normal score of the distribution function at each grid point."""
    masses = segment_masses(grid, log_density)
    masses /= masses.sum(axis=1, keepdims=True)
    # Summing from both ends keeps either tail accurate.
    below, above = np.zeros(grid.shape), np.zeros(grid.shape)
    below[:, 1:] = np.cumsum(masses, axis=1)
    above[:, :-1] = np.cumsum(masses[:, ::-1], axis=1)[:, ::-1]
    scores = special.ndtri(np.clip(np.minimum(below, above), 1e-300, 0.5))
    return np.where(below < above, scores, -scores)


def segment_masses(grid: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """Integrate between grid points, the largest log density being set to 0."""
    level = np.maximum(log_density - log_density.max(axis=1, keepdims=True), -1e6)
    width, rise = np.maximum(np.diff(grid, axis=1), 1e-150), np.diff(level, axis=1)
    drop = np.maximum(np.abs(rise), 1e-12)
    chords = width * np.exp(np.maximum(level[:, 1:], level[:, :-1])) * -np.expm1(-drop) / drop
    # The log density's curvature lifts it above its chords; allowing for that gains two orders.
    bend = np.diff(rise / width, axis=1) / (width[:, 1:] + width[:, :-1])
    bend = np.concatenate([bend[:, :1], bend, bend[:, -1:]], axis=1)
    return chords * np.exp(np.clip(-(bend[:, 1:] + bend[:, :-1]) * width**2 / 12, -0.1, 0.1))


def interpolate(points: np.ndarray, scores: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolate each row of `values`, known at the normal `scores`, at the same `points`."""
    offsets = 100.0 * np.arange(len(scores))[:, None]  # scores lie within +-38, so rows stay apart
    inside = np.clip(points, scores[:, :1], scores[:, -1:])
    return np.interp(inside + offsets, (scores + offsets).ravel(), values.ravel())


def quantiles(grid: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """Return each law's quantiles at `SCORES`."""
    return interpolate(SCORES, normal_scores(grid, log_density), grid)


def wasserstein(first: np.ndarray, second: np.ndarray, p: int) -> np.ndarray:
    """Return W_p between laws given by their quantiles."""
    return (np.abs(first - second) ** p @ WEIGHTS) ** (1 / p)


def atomic_wasserstein(values: np.ndarray, first: np.ndarray, second: np.ndarray, p: int) -> np.ndarray:
    """Return W_p between laws with these masses on the same increasing values."""
    levels = np.concatenate([np.cumsum(first, axis=1), np.cumsum(second, axis=1)], axis=1)
    order, count = np.argsort(levels, axis=1, kind="stable"), values.shape[1]
    masses = np.diff(np.take_along_axis(levels, order, axis=1), axis=1, prepend=0)
    places = (np.cumsum(mine, axis=1) - mine for mine in (order < count, order >= count))
    one, other = (np.take_along_axis(values, np.minimum(place, count - 1), axis=1) for place in places)
    return np.sum(masses * np.abs(one - other) ** p, axis=1) ** (1 / p)


def variance(quantile: np.ndarray) -> np.ndarray:
    """Return the variance of laws given by their quantiles."""
    return np.square(quantile - (quantile @ WEIGHTS)[:, None]) @ WEIGHTS


def heavy_tailed(quantile: np.ndarray) -> np.ndarray:
    """Say whether tails of mass 1e-5 hold a tenth of the variance, as they do when it is infinite."""
    spread = np.square(quantile - quantile[:, SCORES == 0]) * WEIGHTS
    return spread[:, np.abs(SCORES) > 4.4].sum(axis=1) > 0.1 * spread.sum(axis=1)


def t2_constant(quantile: np.ndarray) -> np.ndarray:
    """Return the squared Lipschitz constant of the map from N(0, 1), between the scores +-`CUT`."""
    slopes = np.diff(quantile[:, _BODY][:, ::2], axis=1) / (SCORES[2] - SCORES[0])
    return np.maximum(slopes.max(axis=1) ** 2, variance(quantile))


def t1_constant(quantile: np.ndarray) -> np.ndarray:
    """Return the smaller of the T_2 constant and the constant by symmetrisation."""
    weights = np.broadcast_to(WEIGHTS[_BODY] / WEIGHTS[_BODY].sum(), quantile[:, _BODY].shape)
    symmetrised = np.maximum(symmetrised_constant(quantile[:, _BODY], weights), variance(quantile))
    return np.minimum(symmetrised, t2_constant(quantile))


def symmetrised_constant(values: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Return the supremum of 2 log(M(s) M(-s)) / s^2, a T_1 constant of laws with these atoms."""
    centred = values - np.sum(values * masses, axis=1, keepdims=True)
    second_moment = np.sum(centred**2 * masses, axis=1)
    reach = np.maximum(np.where(masses > 0, np.abs(centred), 0).max(axis=1), 1e-150)
    scaled = np.clip(centred / reach[:, None], -1, 1)
    growths = (np.exp(tilt * scaled) for tilt in _TILTS)
    logs = np.log([np.sum(masses * g, axis=1) * np.sum(masses / g, axis=1) for g in growths]).T
    # The logarithm is convex in s, so between two tilts it lies below its chord.
    slope = np.maximum(np.diff(logs, axis=1) / np.diff(_TILTS), 1e-300)
    intercept = logs[:, :-1] - slope * _TILTS[:-1]
    peak = np.clip(-2 * intercept / slope, _TILTS[:-1], _TILTS[1:])
    return 2 * np.maximum(second_moment, ((intercept + slope * peak) / peak**2).max(axis=1) * reach**2)


def binary_constant(log_odds: np.ndarray) -> np.ndarray:
    """Return the best T_1 constant of a two-point law under the 0/1 metric (Kearns and Saul)."""
    size = np.clip(np.abs(log_odds), 1e-8, 1e8)
    return np.tanh(size / 2) / (2 * size)
