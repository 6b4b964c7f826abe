"""Numerical distances and transport constants, against POT and closed forms."""

import numpy as np
import ot
import pytest
from scipy import stats

from pymc_dobrushin.theory import transport
from pymc_dobrushin.theory.grids import Grid


def quantiles(law, low, high, points=801):
    grid = np.linspace(low, high, points)[None]
    return transport.quantiles(grid, law.logpdf(grid))


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize(
    ("first", "second", "low", "high"),
    [
        (stats.norm(0, 1), stats.norm(0.3, 1.5), -12, 12),
        (stats.gamma(3), stats.gamma(5, scale=0.7), 1e-6, 40),
        (stats.beta(2, 5), stats.beta(4, 4), 1e-6, 1 - 1e-6),
        (stats.laplace(), stats.logistic(1), -30, 30),
    ],
)
def test_distances_match_pot(first, second, low, high, p):
    atoms = np.linspace(low, high, 40_001)
    masses = [law.pdf(atoms) / law.pdf(atoms).sum() for law in (first, second)]
    expected = ot.wasserstein_1d(atoms, atoms, *masses, p=p) ** (1 / p)
    found = transport.wasserstein(quantiles(first, low, high), quantiles(second, low, high), p)
    assert found[0] == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize("p", [1, 2])
def test_distances_between_integer_laws_match_pot(p):
    values = np.arange(60.0)
    first, second = stats.poisson(4).pmf(values), stats.binom(30, 0.2).pmf(values)
    expected = ot.wasserstein_1d(values, values, first, second, p=p) ** (1 / p)
    assert transport.atomic_wasserstein(values[None], first[None], second[None], p)[0] == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    "law",
    [stats.norm(1e4, 1e-3), stats.gamma(0.3), stats.beta(0.5, 40), stats.t(3, 5, 1e5), stats.halfnorm(2)],
)
def test_a_grid_is_found_from_a_poor_guess(law):
    low, high = np.array(law.support())[:, None]
    grid = Grid.continuous(law.logpdf, np.clip([0.9], low + 0.1, high), low, high, 97)
    found = grid.quantiles(law.logpdf(grid.values))[0]
    body = np.abs(transport.SCORES) <= 3
    np.testing.assert_allclose(stats.norm.ppf(law.cdf(found[body])), transport.SCORES[body], atol=0.01)


def test_gaussian_constants_are_the_variance():
    quantile = quantiles(stats.norm(3, 2), -15, 21, 65)
    assert transport.t2_constant(quantile)[0] == pytest.approx(4, rel=0.005)
    assert transport.t1_constant(quantile)[0] == pytest.approx(4, rel=0.005)


def test_uniform_t2_constant_is_one_over_two_pi():
    assert transport.t2_constant(quantiles(stats.uniform(), 0, 1))[0] == pytest.approx(
        1 / (2 * np.pi), rel=0.1
    )


@pytest.mark.parametrize("p", [0.5, 0.2, 1e-4])
def test_binary_constant_is_the_best_sub_gaussian_one(p):
    tilt = np.linspace(0.01, 60, 6000)
    best = np.max(2 * (np.log1p(p * np.expm1(tilt)) - p * tilt) / tilt**2)
    assert transport.binary_constant(np.log(p / (1 - p))) == pytest.approx(best, rel=1e-4)
    assert transport.symmetrised_constant(np.array([[0.0, 1]]), np.array([[1 - p, p]]))[0] >= best


@pytest.mark.parametrize(("degrees", "heavy"), [(1, True), (2, True), (4, False)])
def test_infinite_variance_is_noticed(degrees, heavy):
    grid = np.sinh(np.linspace(-25, 25, 1001))[None]
    assert transport.heavy_tailed(transport.quantiles(grid, stats.t(degrees).logpdf(grid)))[0] == heavy
