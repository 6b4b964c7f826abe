"""Models that mix kinds of update keep the joint law of parameters and data."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_dobrushin import SystematicGibbs
from tests.harness import assert_geweke

R = 4000
EACH = np.arange(R)[:, None]
X = np.array([-1.5, -0.5, 0.3, 1.0, 2.0])


def data(columns, dtype=float):
    return pm.Data("data", np.ones((R, columns), dtype))


def mixture():
    w, mu = pm.Dirichlet("w", [1, 2], shape=(R, 2)), pm.Normal("mu", [-1, 1], 2, shape=(R, 2))
    z = pm.Categorical("z", w[:, None], shape=(R, 4))
    pm.Normal("y", mu[EACH, z], tau=pm.Gamma("tau", 2, 1, shape=(R, 1)), observed=data(4))


def summed_mixture():
    w, mu = pm.Dirichlet("w", [1, 2, 2], shape=(R, 1, 3)), pm.Normal("mu", [-1, 0, 2], shape=(R, 1, 3))
    pm.NormalMixture("y", w, mu, 1, observed=data(24))


def zero_inflated():
    rate = pt.exp(pm.Normal("slope", shape=(R, 1)) * np.linspace(-2, 2, 20))
    pm.ZeroInflatedPoisson("y", pm.Beta("psi", 2, 3, shape=(R, 1)), rate, observed=data(20, int))


def mixture_of_regressions():
    a, b = pm.Normal("a", 0, 5, shape=(R, 2)), pm.Normal("b", 0, 1, shape=(R, 2))
    z = pm.Bernoulli("z", 0.4, shape=(R, 5))
    pm.Normal("y", a[EACH, z] + b[EACH, z] * (X + 5), observed=data(5))


def change_point():
    last, rates = pm.DiscreteUniform("last", 0, 5, shape=(R, 1)), pm.Gamma("rates", 2, 0.5, shape=(R, 2))
    pm.Poisson("y", pt.where(np.arange(6) <= last, rates[:, :1], rates[:, 1:]), observed=data(6, int))


def repeated_counts():
    n = pm.Poisson("n", pm.Gamma("rate", 4, 1, shape=(R, 1)), shape=(R, 2))
    pm.Binomial("y", n[:, [0, 0, 1, 1]], pm.Beta("p", 2, 2, shape=(R, 1)), observed=data(4, int))


def thinned_counts():
    n = pm.Poisson("n", pm.Gamma("rate", 4, 1, shape=(R, 1)), shape=(R, 3))
    pm.Binomial("y", n, pm.Beta("p", 2, 2, shape=(R, 1)), observed=data(3, int))


def occupancy():
    z = pm.Bernoulli("z", pm.Beta("psi", 2, 2, shape=(R, 1)), shape=(R, 3))
    pm.Binomial("y", 3, z * pm.math.invlogit(pm.Normal("logit", shape=(R, 1))), observed=data(3, int))


def spike_and_slab():
    included = pm.Bernoulli("included", pm.Beta("pi", 1, 1, shape=(R, 1)), shape=(R, 2))
    fit = (included * pm.Normal("beta", 0, 2, shape=(R, 2))) @ np.array([X, X**2])
    pm.Normal("y", fit, pm.HalfNormal("sigma", shape=(R, 1)), observed=data(5))


def regression():
    a, b = pm.Normal("a", 0, 5, shape=(R, 1)), pm.Normal("b", 0, pm.HalfCauchy("s", 2, shape=(R, 1)))
    pm.Normal("y", a + b * (X + 10), pm.Uniform("sigma", 0.1, 2, shape=(R, 1)), observed=data(5))


def weak_centred_effects():
    tau = pm.Gamma("tau", 2, 0.2, shape=(R, 1))
    pm.Bernoulli(
        "y",
        logit_p=pm.Normal("a", pm.Normal("mu", shape=(R, 1)), tau=tau, shape=(R, 12)),
        observed=data(12, int),
    )


def strong_non_centred_effects():
    effects = pm.Uniform("spread", 0, 3, shape=(R, 1)) * pm.Normal("offset", shape=(R, 3))
    pm.Normal("y", pm.Normal("mu", shape=(R, 1)) + effects, 0.2, observed=data(3))


def robust():
    mu, sigma = pm.Laplace("mu", 0, 1, shape=(R, 1)), pm.HalfCauchy("sigma", 1, shape=(R, 1))
    pm.StudentT("y", pm.Gamma("nu", 4, 1, shape=(R, 1)), mu=mu, sigma=sigma, observed=data(3))


def bounded_by_a_parent():
    top = pm.Pareto("top", 3, 1, shape=(R, 1))
    pm.Poisson("y", 3 * pm.Uniform("x", 0, top, shape=(R, 2)), observed=data(2, int))


def hidden_chain():
    stay, z = pm.Beta("stay", 3, 1, shape=R), [pm.Bernoulli("z0", 0.5, shape=R)]
    for t in (1, 2):
        z.append(pm.Bernoulli(f"z{t}", pt.where(z[-1], stay, 1 - stay)))
    pm.Normal("y", pm.Normal("mu", [-1, 1], shape=(R, 2))[EACH, pt.stack(z, 1)], observed=data(3))


def latent_multinomial():
    counts = pm.Multinomial("counts", 6, pm.Dirichlet("p", [1, 2, 3], shape=(R, 3)))
    pm.Normal("y", counts, 1.5, observed=data(3))


MODELS = {
    mixture: {"dirichlet", "normal", "enumeration", "gamma"},
    summed_mixture: {"dirichlet", "normal", "enumeration"},
    zero_inflated: {"beta", "adaptive rejection", "enumeration"},
    mixture_of_regressions: {"joint normal", "enumeration"},
    change_point: {"enumeration", "gamma"},
    repeated_counts: {"gamma", "adaptive rejection", "beta"},
    thinned_counts: {"gamma", "adaptive rejection"},
    occupancy: {"beta", "enumeration", "adaptive rejection"},
    spike_and_slab: {"indicator with normal", "adaptive rejection"},
    regression: {"joint normal", "adaptive rejection"},
    weak_centred_effects: {"gamma", "slice stretch"},
    strong_non_centred_effects: {"joint normal", "inversion"},
    robust: {"slice"},
    bounded_by_a_parent: {"adaptive rejection"},
    hidden_chain: {"forward filtering, backward sampling", "beta"},
    latent_multinomial: {"dirichlet", "pairs by adaptive rejection"},
}


@pytest.mark.parametrize(("build", "exact"), [*((build, False) for build in MODELS), (robust, True)])
def test_the_joint_law_is_kept(build, exact):
    with pm.Model() as model:
        build()
        step = SystematicGibbs(exact=exact)
    assert_geweke(model, step)
    assert set(step.plan["update"]) >= ({"inversion"} if exact else MODELS[build])
