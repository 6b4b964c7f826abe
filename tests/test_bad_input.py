"""Models at the edge of what makes sense get right draws, or an error that names the cause."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.exceptions import SamplingError
from scipy import special, stats

import pymc_dobrushin as dob
from pymc_dobrushin import ConditionalError, SystematicGibbs, UnsupportedModelError
from tests.harness import assert_means
from tests.test_updates import run

IMPROPER = {
    "separated both ways": lambda: pm.Bernoulli(
        "y", logit_p=pm.Flat("x") * [-1.7, 0.3, 2.1], observed=[0, 1, 1]
    ),
    "convex": lambda: pm.Potential("p", pt.maximum(x := pm.Normal("x"), 0) ** 2 + pt.cos(x)),
    "flat": lambda: pm.Flat("x"),
    "half flat": lambda: pm.HalfFlat("x"),
    "rising": lambda: pm.Potential("p", pm.Flat("x") ** 2),
    "separated": lambda: pm.Bernoulli("y", logit_p=pm.Flat("x") * np.arange(1, 4), observed=[1, 1, 1]),
    "scale with one datum": lambda: pm.Normal("y", 0, pm.HalfFlat("x"), observed=1.0),
    "scale with no spread": lambda: pm.Normal("y", 0, pm.HalfCauchy("x", 1), observed=np.zeros(3)),
    "pole": lambda: pm.Potential("p", -2 * pt.log(pm.Uniform("x"))),
    "heavy tails": lambda: pm.Potential("p", -0.4 * pt.log1p(pm.Flat("x") ** 2)),
    "periodic": lambda: pm.Potential("p", pt.cos(pm.Flat("x"))),
    "level count": lambda: pm.Potential("p", pm.Geometric("x", 0.5) * np.log(2.5)),
    "heavy count": lambda: pm.Binomial(
        "y",
        pm.CustomDist("x", logp=lambda x: pt.switch(x > 0, 0.0, -np.inf), dtype="int64", initval=3),
        0,
        observed=0,
    ),
}


@pytest.mark.parametrize("name", IMPROPER)
def test_an_improper_conditional_names_its_site(name):
    with pm.Model() as model:
        IMPROPER[name]()
    with pytest.raises(ConditionalError, match="of x is improper"):
        run(model, 200)


UNDEFINED = {
    "root": lambda: pm.Potential("p", pt.sqrt(pm.Normal("x", 1, initval=1.0))),
    "logarithm": lambda: pm.Normal("y", pt.log(pm.Normal("x", 1, initval=1.0)), 10, observed=0.0),
    "concave logarithm": lambda: pm.Potential("p", 0.01 * pt.log(pm.Normal("x", 1, initval=1.0))),
    "finite site": lambda: pm.Potential("p", pt.log(pm.DiscreteUniform("x", 0, 4) - 0.5)),
    "binary site": lambda: pm.Potential("p", pt.log(pm.Bernoulli("x", 0.7) - 0.5)),
    "index": lambda: pm.Normal("y", pt.arange(3.0)[pm.Poisson("x", 1.5)], observed=1.0),
}


@pytest.mark.parametrize("name", UNDEFINED)
def test_nan_names_its_site(name):
    with pm.Model() as model:
        UNDEFINED[name]()
    with pytest.raises(ConditionalError, match="of x is NaN"):
        run(model, 500)


def test_an_error_names_the_element():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("x", shape=(2, 2)).ravel()[:3], observed=np.zeros(3))
    with pytest.raises(ConditionalError, match=r"x\[1, 1\] is improper"):
        run(model, 1)


@pytest.mark.parametrize("datum", [-1.0, np.inf])
def test_impossible_data_name_their_variable(datum):
    with pm.Model() as model:
        pm.Gamma("waits", 2, pm.Exponential("rate", 1), observed=[1.0, datum])
    with pytest.raises(SamplingError, match="waits"):
        run(model, 1)


WITH_POINT_MASSES = {
    "censored": lambda: pm.Censored("x", pm.Normal.dist(), lower=0, upper=None),
    "hurdle": lambda: pm.HurdleGamma("x", 0.5, 2, 1),
    "spike": lambda: pm.Mixture("x", [0.5, 0.5], [pm.DiracDelta.dist(0.0), pm.Normal.dist()]),
    "clipped": lambda: pm.CustomDist("x", dist=lambda size: pt.clip(pm.Normal.dist(size=size), -1, 1)),
}


@pytest.mark.parametrize("name", WITH_POINT_MASSES)
def test_point_masses_of_a_continuous_variable_are_refused(name):
    with pm.Model():
        WITH_POINT_MASSES[name]()
        with pytest.raises(UnsupportedModelError, match=r"'x' .* point masses.*Deterministic"):
            SystematicGibbs()


def test_a_random_log_density_is_refused():
    with pm.Model():
        pm.Normal("y", pm.Normal("x"), observed=pm.Minibatch(np.zeros(20), batch_size=5), total_size=20)
        with pytest.raises(UnsupportedModelError, match=r"'y' .*Minibatch"):
            SystematicGibbs()


def test_counts_with_a_float_dtype_stay_whole():
    with pm.Model() as model:
        pm.Truncated("truncated", pm.Geometric.dist(0.4), upper=3)
        pm.Censored("censored", pm.Poisson.dist(2), lower=0.0, upper=2.0)
        pm.CustomDist("rounded", dist=lambda size: pt.floor(pm.Exponential.dist(1, size=size)), initval=1.0)
        pm.DiracDelta("fixed", 2.5)
    posterior = run(model, 4000)[0]
    assert_means(posterior["truncated"].values == 1, 0.4 / (1 - 0.6**3))
    assert_means(posterior["censored"].values == 2, stats.poisson.sf(1, 2))
    assert_means(posterior["rounded"].values == 0, 1 - np.exp(-1))
    assert (posterior["fixed"] == 2.5).all()


@pytest.mark.parametrize("blocks", [None, "auto"])
def test_size_zero_variables_and_empty_data(blocks):
    with pm.Model() as model:
        scale = pm.Gamma("scale", 3, 2)
        none = pm.Normal("none", 0, scale, shape=0)
        labels = pm.Categorical("labels", [0.5, 0.5], shape=0)
        pm.Dirichlet("weights", np.ones(3), shape=(0, 3))
        mu = pm.Normal("mu", [1, 2])
        pm.Normal("nothing", mu[labels] + none, scale, observed=np.zeros(0))
        pm.Normal("y", mu + none.sum() + np.zeros((2, 0)) @ none, observed=[3, 2])
        pm.Deterministic("twice", 2 * none)
    posterior = run(model, 2000, blocks=blocks)[0]
    assert posterior["none"].shape == posterior["twice"].shape == (1, 2000, 0)
    assert_means(posterior["scale"].values, 1.5)
    assert_means(posterior["mu"].values, [2, 2])


@pytest.mark.parametrize("blocks", [None, "auto"])
def test_empty_components_under_vague_priors(blocks):
    y = np.random.default_rng(0).normal(5, 1, 30)
    with pm.Model() as model:
        z = pm.Categorical("z", pm.Dirichlet("w", np.full(5, 0.001)), shape=30)
        mu, tau = pm.Normal("mu", 0, 1000, shape=5), pm.Gamma("tau", 0.001, 0.001, shape=5)
        pm.Normal("y", mu[z], tau=tau[z], observed=y)
        pm.Deterministic("own", mu[z[0]])
    posterior = run(model, 3000, tune=3000, blocks=blocks)[0]
    assert all(np.isfinite(values).all() for values in posterior.values())
    assert (posterior["tau"] > 0).all()
    assert abs(posterior["own"].median() - y.mean()) < 0.5


@pytest.mark.parametrize("blocks", [None, "auto"])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units_change_nothing(unit, blocks):
    y = np.array([0.3, -1.2, 2.2, 0.9, 1.4])
    with pm.Model() as model:
        mu, sigma = pm.Cauchy("mu", 0, unit), pm.HalfCauchy("sigma", unit)
        pm.Normal("y", mu, sigma, observed=y * unit)
    posterior = run(model, 4000, tune=100, blocks=blocks)[0]
    m, log_s = np.meshgrid(np.linspace(-20, 20, 801), np.linspace(-3, 4, 301))
    s = np.exp(log_s)
    heights = stats.norm.logpdf(y[:, None, None], m, s).sum(0) - np.log1p(m**2) - np.log1p(s**2) + log_s
    mass = special.softmax(heights)
    assert_means(posterior["mu"].values / unit, np.sum(mass * m))
    assert_means(np.log(posterior["sigma"].values / unit), np.sum(mass * log_s))


@pytest.mark.parametrize("blocks", [None, "auto"])
def test_data_far_from_zero_keep_their_spread(blocks):
    y = 1e8 + np.random.default_rng(0).normal(0, 0.01, 2000)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), tau=pm.Gamma("tau", 1, 1e-6), observed=y)
    posterior = run(model, 2000, tune=100, blocks=blocks)[0]
    assert_means(posterior["tau"].values, (1 + 1999 / 2) / (1e-6 + 1000 * y.var()))
    assert_means(posterior["mu"].values - 1e8, np.mean(y - 1e8))


def test_new_data_take_effect_after_the_step_was_built():
    with pm.Model():
        y = pm.Data("y", np.zeros(3))
        pm.Normal("seen", pm.Normal("mu"), observed=y, shape=y.shape)
        step = SystematicGibbs()
        pm.set_data({"y": np.full(9, 5.0)})
        trace = pm.sample(500, tune=0, chains=1, step=step, random_seed=0, progressbar=False)
    assert_means(trace.posterior["mu"].values, 4.5)


@pytest.mark.parametrize("logit", [40.0, np.array([40.0, -40.0]), pt.constant(39.0) + 1])
def test_a_constant_logit_rules_out_no_state(logit):
    with pm.Model() as model:
        pm.Potential("undo", -(logit * pm.Bernoulli("z", logit_p=logit, shape=2)).sum())
    np.testing.assert_allclose(dob.finite.FiniteLaw(model).stationary, 0.25)
