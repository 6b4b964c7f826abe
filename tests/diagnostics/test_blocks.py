"""Bounds for the user's variables when the sampler whitens them or draws them jointly."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_dobrushin as dob
from benchmarks import coverage_models, workloads
from pymc_dobrushin.diagnostics import sites
from tests.diagnostics.models import draw, gaussian, notes, path_precision


@pytest.mark.parametrize("case", [coverage_models.uncentred_regression, coverage_models.logistic_regression])
def test_whitened_regressions_have_close_bounds_on_their_own_coefficients(case):
    case = case()
    table = dob.summary(draw(case.model, 1000, chains=4), model=case.model)
    assert (table["evidence"] == "estimated").all()
    assert (table["error_bound"] < 4 * 1.96 * table["mcse_mean"]).all()
    assert (abs(table["mean"] - np.hstack(list(case.means.values()))) < table["error_bound"]).all()
    assert np.isfinite(table["theorem31"]).all()


def block_and_child():
    with pm.Model() as model:
        x = pm.MvNormal("x", np.zeros(3), tau=path_precision(3, 0.7))
        pm.Normal("y", 0.3 * (x[0] - x[2]), 2)
        pm.Deterministic("chance", pm.math.sigmoid(x[0]))
    return model


@pytest.mark.parametrize("evidence", ["certified", "estimated"])
def test_a_gaussian_block_is_one_site_in_the_metric_of_its_precision(evidence):
    step = dob.SystematicGibbs(model=block_and_child(), blocks=[["x"]])
    found = dob.influence(step=step, evidence=evidence).standardized()
    slope = np.array([0.3, 0, -0.3]) / 2
    canonical = np.sqrt(slope @ np.linalg.solve(path_precision(3, 0.7) + np.outer(slope, slope), slope))
    assert found.sites == ["block of 3 from x[0]", "y"]
    np.testing.assert_allclose(found.matrix.toarray(), canonical * (1 - np.eye(2)), rtol=0.01)


def test_a_blocks_resolvent_bound_is_not_below_the_exact_variance():
    model = block_and_child()
    bounds = dob.mean_bounds(draw(model, 2000, blocks=[["x"]]), model=model)
    assert (bounds["evidence"] == "certified").all()
    random = bounds["random"].sel(kind="certified", row=["x[0]", "x[1]", "x[2]", "y"])
    ratio = random.sel(result="resolvent") / random.sel(result="gaussian")
    assert ((ratio > 1.385) & (ratio < 1.6)).all()


def test_a_joint_draw_under_an_unknown_scale_is_estimated():
    case = coverage_models.uncentred_regression()
    table = dob.summary(draw(case.model, 1000, blocks=[["beta"]]), model=case.model)
    assert (table["evidence"] == "estimated").all()
    assert (table["error_bound"] / (1.96 * table["mcse_mean"])).between(1.3, 4).all()


def test_a_large_independent_gaussian_block_takes_the_bounds_of_its_single_sites(monkeypatch):
    monkeypatch.setattr(sites, "MAX_NORMAL_BLOCK", 2)
    model = gaussian(path_precision())
    random = dob.mean_bounds(draw(model, blocks=[["x"]]), model=model)["random"].sel(kind="certified")
    np.testing.assert_allclose(
        random.sel(result="gaussian"),
        1.96 * np.sqrt(np.diag(np.linalg.inv(path_precision())) / 1000),
        rtol=0.002,
    )
    assert (random.sel(result="resolvent") > 1.385 * random.sel(result="gaussian")).all()


def test_a_chain_drawn_whole_has_the_bound_of_independent_draws():
    model = coverage_models.hidden_markov().model
    table = dob.summary(draw(model, blocks=[["z"]]), model=model)
    np.testing.assert_allclose(table["error_bound"], np.sqrt(np.log(40) / 2000) + 1 / 500)


def test_recentred_effects_are_bounded_on_their_own_scale():
    y = np.random.default_rng(0).normal(size=60)
    with pm.Model() as model:
        pm.Normal("y", pm.HalfNormal("tau", 2) * pm.Normal("z", shape=60), 0.05, observed=y)
    table = dob.summary(draw(model, 1000), model=model)
    assert (table["evidence"] == "estimated").all()
    tau = np.linspace(0.4, 2, 1000)[:, None]
    weights = special.softmax(stats.norm.logpdf(y, 0, np.hypot(tau, 0.05)).sum(1) - tau[:, 0] ** 2 / 8)
    truth = weights @ np.hstack([y * tau / (tau**2 + 0.05**2), tau])
    assert (abs(table["mean"] - truth) < table["error_bound"]).all()
    assert (table["error_bound"] / table["mcse_mean"]).median() < 20


def thinned_counts():
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", pm.Gamma("rate", 2, 1), shape=3), 0.3, observed=[1, 0, 2])
    return model


@pytest.mark.parametrize(
    ("build", "words"),
    [(thinned_counts, "sum other sites out"), (lambda: workloads.mixture(300)[0], "labels")],
)
def test_collapsed_updates_and_switching_labels_have_no_bound(build, words):
    model = build()
    table = dob.summary(draw(model, 50), model=model, kind="stats")
    assert (table["evidence"] == "none").all()
    assert words in notes(table)
