"""Each oracle accepts a right kernel and rejects a wrong one."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from tests.distribution_cases import CASES, NEEDS_NO_CASE
from tests.harness import (
    assert_follows_cdf,
    assert_follows_pmf,
    assert_geweke,
    assert_joint_law,
    assert_means,
    enumerate_law,
)
from tests.log_density import LogDensity, interpreted
from tests.random_models import random_model
from validation.moments import Moments, worst_z

COUPLING = 0.6


@pytest.fixture(scope="module")
def ring_law():
    with pm.Model() as model:
        s = 2 * pm.Bernoulli("z", 0.5, shape=4) - 1
        pm.Potential("pairs", COUPLING * s * s[[1, 2, 3, 0]])
    return enumerate_law(model, {"z": [0, 1]})


def ring_draws(groups, coupling=COUPLING):
    """Gibbs on a ring of four spins, updating each group of sites at once."""
    rng, s, draws = np.random.default_rng(0), np.ones((4, 4)), []
    for _ in range(3100):
        for group in groups:
            field = (np.roll(s, 1, axis=1) + np.roll(s, -1, axis=1))[:, group]
            s[:, group] = np.where(rng.random(field.shape) < special.expit(2 * coupling * field), 1, -1)
        draws.append((s > 0).astype(int))
    return {"z": np.stack(draws[100:], axis=1)}


def test_enumeration_matches_the_transfer_matrix(ring_law):
    partition = (2 * np.cosh(COUPLING)) ** 4 + (2 * np.sinh(COUPLING)) ** 4
    assert ring_law.probabilities[0] == pytest.approx(np.exp(4 * COUPLING) / partition)


def test_joint_law_accepts_autocorrelated_gibbs(ring_law):
    assert_joint_law(ring_draws([[0, 2], [1, 3]]), ring_law)


@pytest.mark.parametrize(("groups", "coupling"), [([[0, 1, 2, 3]], COUPLING), ([[0, 2], [1, 3]], 0.5)])
def test_joint_law_rejects_right_marginals_with_a_wrong_joint(ring_law, groups, coupling):
    draws = ring_draws(groups, coupling)
    assert_means(draws["z"], 0.5)
    with pytest.raises(AssertionError, match="standard errors off"):
        assert_joint_law(draws, ring_law)


def test_joint_law_sees_beyond_pairs_and_sees_impossible_states():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=3)
    draws = np.random.default_rng(0).integers(2, size=(2, 2000, 3))
    fair = enumerate_law(model, {"z": [0, 1]})
    with model:
        pm.Potential("even", pm.math.log(1 - z.sum() % 2))
    with pytest.raises(AssertionError, match="impossible state"):
        assert_joint_law({"z": draws}, enumerate_law(model, {"z": [0, 1]}))
    draws[..., 2] = draws[..., 0] ^ draws[..., 1]
    with pytest.raises(AssertionError, match=r"P\(state"):
        assert_joint_law({"z": draws}, fair)


def autoregression(rho, draws=5000):
    """Four stationary chains whose law is N(0, 1)."""
    x = np.random.default_rng(0).normal(size=(4, draws))
    for t in range(1, draws):
        x[:, t] = rho * x[:, t - 1] + np.sqrt(1 - rho**2) * x[:, t]
    return x


def test_means_allow_for_autocorrelation_at_any_scale():
    for scale in (1e-20, 1, 1e20):
        assert_means(scale * autoregression(0.9), 0)
        with pytest.raises(AssertionError, match="standard errors off"):
            assert_means(scale * autoregression(0.9), scale * 0.25)


def test_means_reject_chains_that_barely_move():
    with pytest.raises(AssertionError, match="too few to judge"):
        assert_means(autoregression(0.9999), 0)
    with pytest.raises(AssertionError, match="standard errors off"):
        assert_means(np.zeros((4, 1000)), 0.1, sd=0.3)
    assert_means(np.zeros((4, 1000)), 1e-5, sd=1e-5**0.5)


def test_second_moments_catch_a_wrong_spread():
    assert max(worst_z(autoregression(0.5), Moments(0.0, 1.0))) < 4
    mean_z, variance_z = worst_z(1.1 * autoregression(0.5), Moments(0.0, 1.0))
    assert mean_z < 4 < 8 < variance_z


def test_cdf_oracle():
    draws = np.random.default_rng(0).normal(size=20_000)
    assert_follows_cdf(draws, stats.norm.cdf)
    for wrong in (draws + 0.05, draws * 1.05, draws.clip(-3, 9)):
        with pytest.raises(AssertionError, match="is off"):
            assert_follows_cdf(wrong, stats.norm.cdf)


@pytest.mark.parametrize("rate", [0.1, 3, 1e6])
def test_pmf_oracle(rate):
    rng, law = np.random.default_rng(0), stats.poisson(rate)
    draws = rng.poisson(rate, 20_000)
    assert_follows_pmf(draws, law.pmf)
    for wrong in (rng.poisson(rate + 0.15 * rate**0.5, 20_000), draws[draws < law.ppf(0.998)]):
        with pytest.raises(AssertionError, match="is off"):
            assert_follows_pmf(wrong, law.pmf)


class NormalGibbs:
    """A step for the model of `test_geweke`, with one fault or none."""

    def __init__(self, data, fault):
        self.data, self.fault, self.y = data, fault, data.get_value()

    def setup_chain(self, rng, tune, draws):
        self.rng = rng
        if self.fault != "stale data":
            self.y = self.data.get_value()

    def step(self, point):
        tau, n = np.exp(point["tau_log__"]), self.y.shape[1]
        mu = self.rng.normal(tau * self.y.sum(1, keepdims=True) / (1 + n * tau), (1 + n * tau) ** -0.5)
        mu = point["mu"] if self.fault == "stuck" else mu
        shape = 3 + n / 2 + (self.fault == "Jacobian")
        tau = self.rng.gamma(shape, 1 / (2 + np.sum((self.y - mu) ** 2, 1, keepdims=True) / 2))
        return {"mu": mu, "tau_log__": np.log(tau)}, [{}]


@pytest.mark.parametrize("fault", [None, "Jacobian", "stale data", "stuck"])
def test_geweke(fault):
    with pm.Model() as model:
        data = pm.Data("data", np.zeros((1000, 3)))
        mu, tau = pm.Normal("mu", shape=(1000, 1)), pm.Gamma("tau", 3, 2, shape=(1000, 1))
        pm.Normal("y", mu, tau=tau, observed=data)
    if fault is None:
        assert_geweke(model, NormalGibbs(data, fault))
    else:
        with pytest.raises(
            AssertionError, match="never moved" if fault == "stuck" else "standard errors off"
        ):
            assert_geweke(model, NormalGibbs(data, fault))


def test_log_density_has_no_jacobian_and_keeps_the_constraints_of_transforms():
    with pm.Model() as model:
        bound = pm.Exponential("bound", 1, initval=2.0)
        pm.Uniform("x", 0, bound)
        pm.Normal("cuts", shape=2, transform=pm.distributions.transforms.ordered, initval=[0.0, 1])
        pm.Dirichlet("w", [2.0, 1])
        pm.ZeroSumNormal("effect", shape=2)
    density = LogDensity(model)
    state = {"bound": 3.0, "x": 1.0, "cuts": [-1.0, 2], "w": [0.3, 0.7], "effect": [0.5, -0.5]}
    expected = -3 - np.log(3) + stats.norm.logpdf([-1, 2, 0.5**0.5]).sum() + np.log(0.6)
    assert density(state) == pytest.approx(expected)
    assert density(density.to_state(density.to_point(state))) == pytest.approx(expected)
    for change in ({"bound": 0.5}, {"bound": -1}, {"cuts": [2, -1]}, {"w": [0.9, 0.9]}, {"effect": [1, 1]}):
        assert density(state | change) == -np.inf


def test_stable_log_density_survives_a_logit_of_forty():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Flat("x"), observed=0)
    assert LogDensity(model, stable=True)({"x": 40.0}) == pytest.approx(-40)


@pytest.mark.parametrize("name", pm.distributions.__all__)
def test_every_distribution_has_a_case(name):
    assert name in NEEDS_NO_CASE or name in {case.distribution for case in CASES}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_case_starts_at_a_possible_state(case):
    if case.distribution == "PolyaGamma":
        pytest.importorskip("polyagamma")
    with interpreted():
        models = [case.as_prior(*case.parameters)] + ([case.as_likelihood()] if case.parameters else [])
    for model in models:
        density = LogDensity(model)
        assert {rv.name for rv in model.free_RVs} >= set(case.parameters)
        assert np.isfinite(density(density.start()))


@pytest.mark.parametrize("seed", range(12))
def test_random_models_repeat_and_match_the_logp_that_pymc_samples(seed):
    model, twin = random_model(seed), LogDensity(random_model(seed))
    density = LogDensity(model)
    with interpreted():
        logp = model.compile_logp(jacobian=False)
        for state in density.random_states(2, seed):
            assert density(state) == twin(state) == pytest.approx(logp(density.to_point(state)))
