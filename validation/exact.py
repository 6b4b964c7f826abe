"""Answers by enumeration, quadrature and linear algebra. PyMC plays no part in them."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import special

from validation.moments import Answer, Moments


def states(values: Sequence[int], sites: int) -> np.ndarray:
    """Every assignment of `values` to the sites, one a row."""
    return np.array(list(itertools.product(values, repeat=sites)))


def midpoints(lower: float, upper: float, count: int = 200) -> np.ndarray:
    return lower + (upper - lower) * (np.arange(count) + 0.5) / count


def grid(*axes: np.ndarray) -> list[np.ndarray]:
    """The product of the axes, as one flat array for each."""
    return [axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")]


def weighted(log_weight: np.ndarray, **variables: np.ndarray | Moments) -> Answer:
    """Moments over weighted points, which run along each first axis.

    A variable is given by its value at each point, or by its conditional `Moments` there.
    """
    weight = special.softmax(log_weight)
    answer = {}
    for name, given in variables.items():
        given = given if isinstance(given, Moments) else Moments(given, 0.0)
        mean = np.tensordot(weight, given.mean, 1)
        squares = (given.mean - mean) ** 2 + given.variance
        variance = np.tensordot(weight, squares, 1)
        # Exact for values; for conditional moments, a lower bound.
        square_sd = np.sqrt(np.tensordot(weight, (squares - variance) ** 2, 1))
        answer[name] = Moments(mean, variance, square_sd=square_sd)
    return answer


def moments_of(law) -> Moments:
    """The moments of a frozen SciPy distribution."""
    return Moments(law.mean(), law.var())


def part(moments: Moments, index) -> Moments:
    """Some of the elements along the last axis."""
    return Moments(moments.mean[..., index], moments.variance[..., index])


def gaussian(precision: np.ndarray, shift: np.ndarray) -> Moments:
    """The law with log density `shift @ x - x @ precision @ x / 2`."""
    covariance = np.linalg.inv(precision)
    return Moments(covariance @ shift, np.diag(covariance))


def linear_model(
    design: np.ndarray, y: np.ndarray, noise_sd: np.ndarray, precisions
) -> tuple[np.ndarray, Moments]:
    """Integrate b out of y ~ N(design @ b, noise_sd), b ~ N(0, precision), at each point of a grid.

    Returns the log evidence and the moments of b. The evidence leaves out half the log determinant
    of the precision, so that flat and intrinsic priors work too.
    """
    gram, shift = design.T @ design, design.T @ y
    evidence, means, variances = [], [], []
    for sd, prior in zip(noise_sd, precisions, strict=True):
        precision = gram / sd**2 + prior
        b = gaussian(precision, shift / sd**2)
        misfit = np.sum((y - design @ b.mean) ** 2) / sd**2 + b.mean @ prior @ b.mean
        evidence.append(-len(y) * np.log(sd) - (misfit + np.linalg.slogdet(precision)[1]) / 2)
        means.append(b.mean)
        variances.append(b.variance)
    return np.array(evidence), Moments(np.array(means), np.array(variances))


def ridge_model(
    design: np.ndarray, y: np.ndarray, noise_sd: np.ndarray, prior_sd: np.ndarray
) -> tuple[np.ndarray, Moments]:
    """`linear_model` with independent proper priors, and the whole evidence."""
    prior_sd = np.broadcast_to(prior_sd, (len(noise_sd), design.shape[1]))
    evidence, b = linear_model(design, y, noise_sd, (np.diag(sd**-2.0) for sd in prior_sd))
    return evidence - np.log(prior_sd).sum(1), b


def normal_nodes(count: int = 40) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite nodes and log weights for a standard Normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, np.log(weights / weights.sum())
