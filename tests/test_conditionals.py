"""Conditionals agree with PyMC's logp, on random models and on every distribution.

For a longer run, name the seeds: `MODEL_SEEDS=0:2000 COMPILED_SEEDS=0:200 pytest -k random_model`.
"""

import os

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest

from pymc_dobrushin import UnsupportedModelError
from pymc_dobrushin.graph.model import LoweredModel
from pymc_dobrushin.updates.choice import best_update
from tests.conditionals import assert_same_conditionals, conditionals_of
from tests.distribution_cases import CASES, COMPOSITE, CONTINUOUS, DISCRETE
from tests.log_density import interpreted
from tests.random_models import random_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def _without_pytensor_compilers():
    with interpreted():
        yield


def seeds(name, default):
    return range(*map(int, os.environ.get(name, default).split(":")))


def updates_of(lowered):
    updates = map(best_update, conditionals_of(lowered.graph))
    return {update.variables[0].name: update for update in updates}


@pytest.mark.parametrize("seed", seeds("MODEL_SEEDS", "0:30"))
def test_random_model(seed):
    assert_same_conditionals(random_model(seed), seed)


@pytest.mark.parametrize("seed", seeds("COMPILED_SEEDS", "30:36"))
def test_random_model_compiled(seed):
    assert_same_conditionals(random_model(seed), seed, compiled=True)


def has_point_masses(case):
    return case.distribution.startswith(("Censored", "Hurdle")) and case.values.dtype.kind == "f"


@pytest.mark.parametrize("case", CASES, ids=str)
def test_distribution(case):
    """`test_harness.py` checks that the cases cover PyMC's list of distributions."""
    models = [case.as_likelihood()] if case.parameters else []
    if has_point_masses(case):
        with pytest.raises(UnsupportedModelError, match="point masses"):
            LoweredModel(case.as_prior())
    else:
        # PyMC itself has no logp for a free Wishart with a free scale.
        models.append(case.as_prior(*(["nu"] if case.distribution == "Wishart" else case.parameters)))
    is_univariate = any(case is other for other in CONTINUOUS + DISCRETE + COMPOSITE)
    for model in models:
        graph = assert_same_conditionals(model).graph
        if is_univariate and case.distribution != "PolyaGamma":
            assert not graph.fallbacks


RNG = np.random.default_rng(0)
X, COUNTS = RNG.normal(size=40), RNG.integers(4, size=40)


def cutpoints():
    return pm.Normal("c", shape=3, initval=np.array([-1.0, 0, 1]))


LOG_CONCAVE = {
    "ordered logistic": lambda eta: pm.OrderedLogistic("y", eta, cutpoints(), observed=COUNTS),
    "ordered probit": lambda eta: pm.OrderedProbit(
        "y", eta, cutpoints(), pm.HalfNormal("s"), observed=COUNTS
    ),
    "ratio of strengths": lambda eta: pm.Bernoulli(
        "y", pt.exp(eta) / (pt.exp(eta) + 2 * pt.exp(pm.Normal("rival"))), observed=COUNTS > 1
    ),
    "odds": lambda eta: pm.Binomial("y", 3, pt.exp(eta) / (1 + pt.exp(eta)), observed=COUNTS),
    "logistic by hand": lambda eta: pm.Bernoulli("y", 1 / (1 + pt.exp(-eta)), observed=COUNTS > 1),
    "probit": lambda eta: pm.Bernoulli("y", pm.math.invprobit(eta), observed=COUNTS > 1),
    "tobit": lambda eta: pm.Censored(
        "y", pm.Normal.dist(eta, pm.HalfNormal("s")), 0, 1, observed=X.clip(0, 1)
    ),
    "negative binomial": lambda eta: pm.NegativeBinomial(
        "y", pt.exp(eta), pm.HalfCauchy("s", 1), observed=COUNTS
    ),
    "survival": lambda eta: pm.Censored(
        "y", pm.Weibull.dist(pm.HalfNormal("s"), pt.exp(eta)), None, 2, observed=np.exp(X).clip(max=2)
    ),
    "quantile": lambda eta: pm.AsymmetricLaplace("y", mu=eta, b=pm.HalfNormal("s"), q=0.9, observed=X[::-1]),
}


@pytest.mark.parametrize("name", LOG_CONCAVE)
def test_common_regressions_are_seen_to_be_log_concave(name):
    with pm.Model() as model:
        LOG_CONCAVE[name](pm.Normal("b") * X / 4)
    updates = updates_of(assert_same_conditionals(model, compiled=name == "ordered probit"))
    assert {update.name for key, update in updates.items() if key != "s"} == {"adaptive rejection"}


def test_latent_slices_are_conjugate_and_cost_their_length():
    y = pt.as_tensor(np.tile(COUNTS, 25))
    with pm.Model() as model:
        tau = pm.DiscreteUniform("tau", 0, 1000)
        for name, part in (("early", y[:tau]), ("late", y[tau:])):
            pm.Potential(f"{name}_counts", pm.logp(pm.Poisson.dist(pm.Gamma(name, 2, 1)), part).sum())
    updates = updates_of(assert_same_conditionals(model, compiled=True))
    assert [update.name for update in updates.values()] == ["enumeration", "gamma", "gamma"]
    assert any("add_steps" in stage.call.kernel for stage in updates["tau"].stages)


def test_latent_slices_from_the_end_and_their_means():
    with pm.Model() as model:
        tau, v = pm.DiscreteUniform("tau", 1, 5), pm.Normal("v", shape=(6, 2))
        pm.Normal("y", v[-tau:].mean() + (v[1:tau] ** 2).sum(1).sum() + v[:tau].max(0), observed=X[:2])
    assert not assert_same_conditionals(model).graph.fallbacks


def test_searchsorted():
    with pm.Model() as model:
        x, k = pm.Normal("x", shape=3), pm.DiscreteUniform("k", -1, 4)
        places = [pt.searchsorted([0, 1, 1, 3], k, side) for side in ("left", "right")]
        pm.Normal("y", pt.searchsorted(np.sort(X), x) / 9 + places[0] * places[1], observed=X[:3])
    assert not assert_same_conditionals(model).graph.fallbacks


def test_labelled_dimensions_in_a_nested_model():
    with pm.Model(coords={"group": list("abc"), "trial": range(2)}) as model, pm.Model("inner"):
        effect = pmd.Normal("effect", pmd.Normal("mu"), pmd.HalfNormal("sd"), dims="group")
        contrast = pmd.ZeroSumNormal("contrast", core_dims="trial")
        y = pmd.as_xtensor(X[:6].reshape(2, 3), dims=("trial", "group"))
        pmd.Normal("y", effect + contrast, 1, observed=y)
    updates = updates_of(assert_same_conditionals(model))
    assert updates["inner::effect"].name == updates["inner::contrast"].name == "normal"


def test_a_factor_left_to_pytensor_leaves_the_others_compiled():
    with pm.Model() as model:
        chol = pm.LKJCholeskyCov("packed", n=3, eta=2, sd_dist=pm.Exponential.dist(1))[0]
        pm.MvNormal("y", pm.Normal("mu", shape=3), chol=chol, observed=X[:6].reshape(2, 3))
    updates = updates_of(assert_same_conditionals(model))
    assert (updates["packed"].compiled, updates["mu"].name) == (False, "normal")


def test_a_markov_chain_stays_among_its_states():
    from pymc_extras.distributions import DiscreteMarkovChain

    with pm.Model() as model:
        DiscreteMarkovChain(
            "z", P=np.full((3, 3), 1 / 3), init_dist=pm.Categorical.dist([0.2, 0.3, 0.5]), steps=4
        )
    graph = LoweredModel(model).graph
    np.testing.assert_array_equal(graph.bounds[graph["z"]], [[0] * 5, [2] * 5])
