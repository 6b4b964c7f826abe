"""The functions that kernels use in place of the C library's are as accurate as they claim."""

import numba
import numpy as np
import pytest
from scipy import special, stats

from pymc_dobrushin.backend import maths, random
from pymc_dobrushin.backend.program import CLOCK, Machine, buffer, library
from pymc_dobrushin.kernels.finite import TILE
from tests.harness import assert_follows_cdf, assert_means

RNG = np.random.default_rng(0)
WIDE = np.r_[RNG.uniform(-700, 700, 20_000), RNG.normal(size=20_000) * 10 ** RNG.uniform(-20, 1, 20_000)]
POSITIVE = np.r_[np.exp(WIDE), 5e-324, 1e-310, 1.7e308]


def applied(function, x):
    return numba.njit(lambda x: np.array([function(value) for value in x]))(x)


@pytest.mark.parametrize(
    ("function", "expected", "x"),
    [
        (maths.exp, np.exp, np.r_[WIDE, -np.inf, np.inf, np.nan, 800]),
        (maths.log, np.log, np.r_[POSITIVE, 0, -1, np.inf, np.nan]),
        (maths.log1p, np.log1p, np.r_[POSITIVE, WIDE[abs(WIDE) < 1], -1, -2]),
        (maths.sigmoid, special.expit, np.r_[WIDE, -np.inf, np.inf]),
        (maths.softplus, lambda x: np.logaddexp(0, x), np.r_[WIDE, -np.inf, np.inf]),
    ],
)
def test_to_rounding(function, expected, x):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(applied(function, x), expected(x), rtol=1e-15)


def test_the_rough_exponential_moves_no_probability_by_its_stated_error():
    x = np.r_[np.linspace(-100, 100, 200_001), np.linspace(-1, 1, 20_001)]
    rough = applied(maths.rough_exp, x.astype(np.float32)).astype(float)
    np.testing.assert_allclose(rough / (1 + rough), special.expit(x), atol=maths.ROUGH_ERROR / 4, rtol=0)
    np.testing.assert_allclose(rough[abs(x) < 10], np.exp(x[abs(x) < 10]), rtol=maths.ROUGH_ERROR / 2)


@pytest.mark.parametrize("values", [2, 3, 30])
def test_finite_draws_are_those_of_full_precision(values):
    """Among this many sites, dozens are close calls."""
    sites, first, rng = 600_000, 7, np.random.default_rng(values)
    logs = rng.normal(size=(values, sites)) * 10 ** rng.uniform(-1, 2, sites)
    logs[1:][rng.random((values - 1, sites)) < 0.1] = -np.inf
    machine, draws = Machine(), buffer(sites)
    kernel, table = ("binary", logs[1] - logs[0]) if values == 2 else ("categorical", logs)
    call = library(f"finite.draw_{kernel}", CLOCK, 0, table, sites, draws, 0, values, buffer(values * TILE))
    assert machine.entry(call)(first, sites) == 0

    output, refined = random.output, random.refined_uniform
    u = applied(numba.njit(lambda s: refined(output(output(0, 0), 0), s)), np.arange(sites))
    assert_follows_cdf(u, stats.uniform.cdf)
    below = special.softmax(logs, axis=0).cumsum(0)[:-1]
    expected = u < 1 - below[0] if values == 2 else (below < u).sum(0)
    np.testing.assert_array_equal(machine[draws][first:], expected[first:])


def test_random_numbers_are_unrelated_across_sites_sweeps_and_seeds():
    output, normal_at = random.output, random.normal_at

    @numba.njit
    def fill(table):
        for seed, sweep, site in np.ndindex(table.shape):
            table[seed, sweep, site] = normal_at(output(output(seed, sweep), 0), site)

    fill(z := np.empty((60, 60, 60)))
    assert_follows_cdf(z, stats.norm.cdf)
    for axis in range(3):
        assert_means((z * np.roll(z, 1, axis)).reshape(1, -1), 0)
