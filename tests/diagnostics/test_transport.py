"""Numerical distances and transport constants, against POT and closed forms."""

import numpy as np
import ot
import pytest
from scipy import stats

from pymc_dobrushin.diagnostics.theory import transport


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
