"""The inequalities and the linear algebra, against dense and exact computation."""

from itertools import islice

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

from pymc_dobrushin.theory import inequalities
from pymc_dobrushin.theory.coefficients import Influence
from pymc_dobrushin.theory.coupling import coupled_distances
from pymc_dobrushin.theory.gaussian import GaussianChain
from pymc_dobrushin.theory.resolvent import Resolvent


def random_influence(rng, size, radius):
    matrix = rng.random((size, size)) * (rng.random((size, size)) < 0.7) + 0.01
    np.fill_diagonal(matrix, 0)
    matrix *= radius / np.abs(np.linalg.eigvals(matrix)).max()
    return Influence(
        sparse.csr_array(matrix), rng.lognormal(size=size), 1, "certified", rng.permutation(size)
    )


def lattice(side, weight):
    path = sparse.diags_array([np.ones(side - 1)] * 2, offsets=[-1, 1])
    return sparse.csr_array(weight * sparse.kronsum(path, path))


@pytest.mark.parametrize("seed", range(5))
def test_resolvent_bound_is_the_dense_formula_rounded_up(seed):
    rng = np.random.default_rng(seed)
    influence = random_influence(rng, 6, rng.uniform(0.1, 0.99))
    matrix, rank = influence.matrix.toarray(), influence.rank
    lipschitz, steps = rng.random((3, 6)), rng.random((6, 2))
    inverse = np.linalg.inv(np.eye(6) - matrix)
    v, h = lipschitz @ inverse, inverse @ steps.mean(axis=1)
    rows = sparse.csr_array(lipschitz)
    variance = inequalities.resolvent_variance(influence, rows)
    bias = inequalities.resolvent_bias(influence, rows, inequalities.start_distance(influence, steps))
    upper = matrix * (rank > rank[:, None])
    for found, exact in [(variance, v**2 @ influence.constants), (bias, lipschitz @ h + v @ upper @ h)]:
        assert (found >= exact).all()
        np.testing.assert_allclose(found, exact, rtol=1e-7)
    sweep = np.linalg.solve(np.eye(6) - matrix + upper, upper)
    np.testing.assert_allclose(list(islice(coupled_distances(influence, h), 3))[2], sweep @ sweep @ h)


@pytest.mark.parametrize("side", [5, 60])
def test_only_components_with_radius_below_one_are_usable(side):
    unbounded = np.array([[0, np.inf], [0.1, 0]])
    parts = [lattice(side, 0.24), lattice(side, 0.3), np.array([[0, 1.0], [1.0, 0]]), unbounded]
    matrix = sparse.csr_array(sparse.block_diag(parts))
    usable = Resolvent(matrix, np.zeros(matrix.shape[0], bool)).usable
    np.testing.assert_array_equal(usable, np.arange(len(usable)) < side**2)


@pytest.mark.parametrize("shuffled", [False, True])
def test_large_lattice_widths_are_above_and_near_exact_solves(shuffled):
    rng = np.random.default_rng(0)
    order = rng.permutation(6400) if shuffled else np.arange(6400)
    matrix = lattice(80, np.tanh(0.4) / 2)[order][:, order]
    identity = sparse.eye_array(6400, format="csr")
    rows = identity[rng.choice(6400, 100)]
    found = Resolvent(matrix, np.zeros(6400, bool)).squared_norms(rows)
    exact = np.square(linalg.splu((identity - matrix).tocsc()).solve(rows.T.toarray())).sum(axis=0)
    assert (found >= exact).all()
    assert np.sqrt(found / exact).max() < 1.05


def test_large_norm_and_radius_are_close_upper_bounds():
    influence = Influence(lattice(30, 0.1), np.ones(900), 2, "certified", np.arange(900))
    exact = 0.4 * np.cos(np.pi / 31)
    assert exact <= influence.norm < 1.01 * exact
    assert exact <= influence.spectral_radius < 1.01 * exact
    assert influence.sweep_constant == pytest.approx(1 / (1 - exact) ** 2, rel=0.01)


@pytest.mark.parametrize(("draws", "stride"), [(1, 1), (2, 1), (7, 3), (50, 1)])
def test_gaussian_formula_matches_the_plain_recursion(draws, stride):
    rng = np.random.default_rng(draws)
    root = rng.normal(size=(4, 4)) * [1, 10, 0.1, 1]
    precision, shift, starts = root.T @ root, rng.normal(size=4), rng.normal(size=(2, 4))
    chain = GaussianChain(precision, shift, np.arange(4)[:, None])
    lower = np.linalg.inv(np.tril(precision))
    sweep, noise = -lower @ np.triu(precision, 1), lower @ np.diag(np.diag(precision)) @ lower.T
    offset = starts.mean(axis=0) - np.linalg.solve(precision, shift)
    response, covariance = np.eye(4), np.zeros((4, 4))
    for remaining in range(1, (draws - 1) * stride + 1):
        covariance += response @ noise @ response.T
        response = response @ sweep + (remaining % stride == 0) * np.eye(4)
    sd, bias = chain.mean_error(sparse.eye_array(4, format="csr"), starts, draws, stride)
    np.testing.assert_allclose(sd, np.sqrt(np.diag(covariance) / 2) / draws, rtol=1e-6, atol=1e-4)
    np.testing.assert_allclose(bias, np.abs(response @ offset) / draws, rtol=1e-6)


def test_an_improper_gaussian_is_refused():
    with pytest.raises(np.linalg.LinAlgError):
        GaussianChain(np.array([[1.0, -1], [-1, 1]]), np.zeros(2), np.arange(2)[:, None])
