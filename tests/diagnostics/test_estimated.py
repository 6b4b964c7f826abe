"""The numerical estimator: its accuracy, its widths, and what it refuses."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_dobrushin as dob
from benchmarks import coverage_models
from pymc_dobrushin.diagnostics.analysis import Analysis, plan_for
from pymc_dobrushin.diagnostics.estimates.search import Search, interactions
from tests.diagnostics.models import draw, gaussian, location_scale, notes, path_precision, torus


@pytest.mark.parametrize("p", [1, 2])
def test_the_estimator_matches_the_gaussian_closed_form(p):
    model = gaussian(path_precision())
    found, exact = (dob.influence(model=model, p=p, evidence=kind) for kind in ("estimated", "certified"))
    assert found.evidence == "estimated"
    np.testing.assert_allclose(found.matrix.toarray(), exact.matrix.toarray(), rtol=0.01)
    np.testing.assert_allclose(found.constants, exact.constants, rtol=0.01)


def test_the_estimator_matches_the_ising_and_mixed_closed_forms():
    analysis = Analysis(plan_for(torus(0.2), None, blocks=None))
    search = Search(analysis.scan, analysis.reader, analysis.certified.metric, interactions(analysis.scan))
    states = np.random.default_rng(0).integers(2, size=(40, 16)).astype(float)
    np.testing.assert_allclose(search.constants(search.at(states), {}).first.matrix.data, np.tanh(0.4) / 2)
    found = dob.influence(model=coverage_models.shifted_normal().model, p=1, evidence="estimated")
    np.testing.assert_allclose(found.matrix.toarray(), [[0, 0.2], [0.8, 0]], rtol=0.01)


def test_a_count_moves_by_the_change_in_its_mean():
    with pm.Model() as model:
        pm.Poisson("count", 5 + 2 * pm.Bernoulli("z", 0.5))
    assert dob.influence(model=model, p=1).matrix[1, 0] == pytest.approx(2, rel=0.01)
    assert dob.influence(model=model, p=2).constants[1] == np.inf


def test_an_estimate_repeats_and_keeps_the_states_that_attain_it():
    model = location_scale(100)
    found = dob.influence(model=model)
    np.testing.assert_array_equal(found.matrix.data, dob.influence(model=model).matrix.data)
    # sigma responds to mu in proportion to mu's distance from the data's mean.
    gaps = np.abs(found.states[:, 0] - model.rvs_to_values[model["y"]].data.mean())
    assert gaps[found.attained[1, 0]] >= np.sort(gaps)[-2]


@pytest.mark.parametrize("size", [30, 100])
def test_unknown_mean_and_scale(size):
    model = location_scale(size)
    idata = draw(model, 1000, chains=4)
    table = dob.summary(idata, model=model)
    assert (table["evidence"] == "estimated").all()
    assert (table["error_bound"] < 4 * 1.96 * table["mcse_mean"]).all()
    assert (table["error_bound"] > 1.96 * table["mcse_mean"]).all()
    assert size == 30 or np.isfinite(table["theorem31"]).all()
    assert ("theorem31" in dob.influence(idata, model=model).methods) == np.isfinite(table["theorem31"]).all()
    assert dob.summary(idata, model=model, evidence="certified")["error_bound"].isna().all()


def test_single_site_eight_schools_has_no_bound():
    model = coverage_models.eight_schools().model
    table = dob.summary(draw(model, blocks=None), model=model)
    assert (table["evidence"] == "none").all()
    assert "spectral radius" in notes(table)


def test_a_kink_is_seen_by_the_estimator():
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
        pm.Potential("tie", -5 * abs(x[0] - x[1]))
    assert dob.influence(model=model).spectral_radius > 0.9


def test_a_mean_that_does_not_exist_has_no_bound():
    with pm.Model() as model:
        pm.Cauchy("x", 0, 1)
    table = dob.summary(draw(model, exact=True), model=model)
    assert table["error_bound"].isna().all()
    assert "tails" in notes(table)


def test_a_mode_that_no_chain_visits_removes_only_the_rows_it_moves():
    model = coverage_models.bimodal().model
    with model:
        pm.Gamma("apart", 3, 1)
    table = dob.summary(draw(model, initvals={"x": np.full(2, 3.0)}), model=model)
    assert list(table["evidence"]) == ["none", "none", "estimated"]
    assert "another mode" in notes(table)


def test_label_symmetry_removes_the_rows_that_it_moves():
    y = np.random.default_rng(0).normal(np.repeat([-4, 4], 30))
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 10, shape=2, initval=np.array([-4.0, 4]))
        z = pm.Bernoulli("z", 0.5, shape=60, initval=(y > 0).astype(int))
        pm.Normal("y", mu[z], pm.HalfNormal("sigma", 2), observed=y)
    table = dob.summary(draw(model), var_names=["mu", "sigma"], model=model)
    assert list(table["evidence"]) == ["none", "none", "estimated"]
    assert "labels" in notes(table)


def test_a_chain_stranded_in_a_light_mode_has_no_bound():
    with pm.Model() as model:
        x = pm.Normal("x", 0, 10, shape=2)
        pm.Potential("modes", pt.logaddexp(-2 * (x**2).sum(), -2 * ((x - 8) ** 2).sum() - 60))
    assert (dob.summary(draw(model), model=model)["evidence"] == "estimated").all()
    assert (
        dob.summary(draw(model, initvals={"x": np.full(2, 8.0)}), model=model)["evidence"] == "none"
    ).all()


@pytest.mark.parametrize(("fault", "words"), [("apart", "further apart"), ("slow", "MCSE exceeds")])
def test_draws_that_contradict_the_estimate_have_no_bound(fault, words):
    model = location_scale(100)
    idata = draw(model, 1000, chains=4)
    mu = idata.posterior["mu"].values
    if fault == "apart":
        mu[0, 1:] += 0.3
    else:
        mu[:, 1:] = np.sort(mu[:, 1:])
    table = dob.summary(idata, model=model)
    assert table.loc["mu", "evidence"] == "none"
    assert words in notes(table)


def test_a_loose_certificate_comes_with_the_estimate():
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(pm.Normal("x", 0, 10)), observed=50)
    table = dob.summary(draw(model), model=model)
    assert table.loc["x", "evidence"] == "certified"
    assert "The estimated one is" in notes(table)
