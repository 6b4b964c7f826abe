"""The functions that kernels use in place of the C library's are as accurate as they claim."""

import numba
import numpy as np
import pytest
from scipy import special, stats

from pymc_dobrushin.backend import maths, random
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


def test_the_rough_exponential_leaves_room_in_its_stated_error():
    """A draw compares two rough sums, so each may use half of it."""
    x = np.r_[np.linspace(-600, 600, 200_001), np.linspace(-1, 1, 20_001)]
    np.testing.assert_allclose(applied(maths.rough_exp, x), np.exp(x), rtol=maths.ROUGH_ERROR / 2)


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
