"""Measure how strongly the sites of a group interact, from a precision matrix."""

from collections.abc import Mapping

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import cg

from pymc_dobrushin.graph.evaluate import Values
from pymc_dobrushin.graph.expr import call
from pymc_dobrushin.graph.hessian import Hessian
from pymc_dobrushin.graph.nodes import Source

MAX_DENSE = 600

type State = Mapping[Source, np.ndarray]


def standardised(precision: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
    """The matrix with a unit diagonal, and each site's conditional standard deviation."""
    diagonal = precision.diagonal()
    if not (np.isfinite(precision.data).all() and (diagonal > 0).all()):
        raise linalg.LinAlgError
    sd = diagonal**-0.5
    return sparse.csr_array(sparse.diags_array(sd) @ precision @ sparse.diags_array(sd)), sd


def solve(precision: sparse.csr_array, right: np.ndarray) -> np.ndarray:
    """Exact for a small matrix, and rough for a large one. `right` has a column for each system."""
    unit, sd = standardised(precision)
    right = right * sd[:, None]
    if len(sd) <= MAX_DENSE:
        return linalg.cho_solve(linalg.cho_factor(unit.toarray()), right) * sd[:, None]
    return np.column_stack([cg(unit, column, rtol=1e-6, maxiter=100)[0] for column in right.T]) * sd[:, None]


def slowness(precision: sparse.csr_array) -> float:
    """About how many single-site sweeps the slowest direction takes: one over the least eigenvalue."""
    unit = standardised(precision)[0]
    vector = 1 + np.random.default_rng(0).normal(size=(unit.shape[0], 1))
    for _ in range(3):
        vector = solve(unit, vector / np.linalg.norm(vector))
    return float((vector.T @ vector / (vector.T @ (unit @ vector))).item())


def _off_diagonal(matrix: sparse.csr_array) -> sparse.csr_array:
    return abs(matrix - sparse.diags_array(matrix.diagonal()))


def meets_theorem(precision: sparse.csr_array) -> bool:
    """Whether the partial correlations satisfy the condition of Theorem 3.1."""
    return bool(_off_diagonal(standardised(precision)[0]).sum(axis=1).max() ** 2 < 0.5)


def moved(hessian: Hessian, state: State, step: np.ndarray) -> dict[Source, np.ndarray]:
    return {**state, **{v: state[v] + step[span] for v, span in hessian.group.spans.items()}}


def least_dobrushin_radius(hessian: Hessian, state: State) -> float:
    """A value that the spectral radius of any certified influence matrix must reach.

    Such a matrix bounds the Hessian's ratios everywhere, so it bounds those at a few far states.
    """
    rng, size = np.random.default_rng(0), hessian.group.size
    sd = standardised(hessian.precision(Values(state)))[1]
    largest = sparse.csr_array((size, size))
    for reach in [0] if hessian.is_gaussian else [0, 10, -30, 100, -300, 1000, -3000]:
        precision = hessian.precision(Values(moved(hessian, state, reach * sd * rng.normal(1, 1, size))))
        if np.isfinite(precision.data).all() and (precision.diagonal() > 1e-200).all():
            largest = largest.maximum(sparse.diags_array(1 / precision.diagonal()) @ _off_diagonal(precision))
    vector = np.ones(size)
    for _ in range(200):
        vector = (vector + largest @ vector) / np.linalg.norm(vector)
    return float(np.linalg.norm(largest @ vector) / np.linalg.norm(vector))


def conditional_mode(hessian: Hessian, state: State) -> State:
    """Climb in the group by Newton's method, as far as it goes."""
    height = hessian.graph.log_density(state)
    for _ in range(1 if hessian.is_gaussian else 25):
        values = Values(state)
        precision, gradient = hessian.precision(values), hessian.gradient(values)
        try:
            step = solve(precision, gradient[:, None])[:, 0]
        except (linalg.LinAlgError, ValueError):
            # Where the density is not concave, the curvatures' sizes still give a direction uphill.
            sizes = [
                (n, call("abs", expr), left, right) for n, expr, left, right in hessian.bends if left is right
            ]
            try:
                step = solve(hessian.precision(values, sizes), gradient[:, None])[:, 0]
            except (linalg.LinAlgError, ValueError):
                break
        for length in 0.5 ** np.arange(20):
            trial = moved(hessian, state, length * step)
            if (gain := hessian.graph.log_density(trial) - height) > 0:
                state, height = trial, height + gain
                break
        if not gain > 0.01:
            break
    return state
