"""Chains that the theory does not cover get no number, and a reason."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_dobrushin as dob
from tests.diagnostics.models import draw, notes

QUIET = {"chains": 1, "draws": 30, "tune": 10, "progressbar": False, "compute_convergence_checks": False}


def assert_refused(idata, model, words):
    table = dob.summary(idata, model=model, kind="stats")
    assert (table["evidence"] == "none").all()
    assert table["error_bound"].isna().all()
    assert words in notes(table)


@pytest.fixture
def pair():
    with pm.Model() as model:
        a = pm.Normal("a", pm.Data("centre", 0.0))
        pm.Deterministic("scaled", pm.Normal("b", 0.3 * a) * pm.Data("factor", 1.0))
    return model


def test_another_sampler(pair):
    assert_refused(pm.sample(step=pm.Metropolis(model=pair), model=pair, **QUIET), pair, "do not come from")


def test_nuts_on_some_variables(pair):
    with pair:
        idata = pm.sample(step=[dob.SystematicGibbs(["a"]), pm.NUTS([pair["b"]])], **QUIET)
    assert_refused(idata, pair, "another step method moves b")


def test_changed_data_or_model(pair):
    idata = draw(pair, 50)
    pm.set_data({"factor": 2.0}, model=pair)
    assert list(dob.summary(idata, ["a", "scaled"], model=pair)["evidence"]) == ["certified", "none"]
    pm.set_data({"centre": 1.0}, model=pair)
    assert_refused(idata, pair, "changed since sampling")
    with pytest.raises(dob.NoBoundError, match="changed since sampling"):
        dob.influence(idata, model=pair)


def test_repeated_draws_and_chains_and_foreign_variables(pair):
    idata = draw(pair, 50)
    assert_refused(idata.isel(draw=slice(None, None, -1)), pair, "reordered")
    twice = idata.isel(chain=[0, 0]).map_over_datasets(
        lambda d: d.assign_coords(chain=[0, 1]) if "chain" in d.dims else d
    )
    assert_refused(twice, pair, "same seed")
    idata["posterior"]["mine"] = idata["posterior"]["a"] ** 2
    assert "not a variable of the model" in notes(dob.summary(idata, model=pair))


def test_another_step(pair):
    step = dob.SystematicGibbs(model=pair, order=["a", "b"], blocks=None)
    assert "another step" in notes(dob.summary(draw(pair, 50, blocks=None), step=step))


def test_an_inexact_update():
    with pm.Model() as model:
        pm.StudentT("y", 4, mu=pm.Normal("x"), observed=np.random.default_rng(0).normal(size=20_000))
    assert not dob.SystematicGibbs(model=model).plan["exact"].any()
    assert_refused(draw(model, 10, tune=0), model, "exact=True")


def ordered():
    pm.Normal("x", shape=3, transform=pm.distributions.transforms.ordered, initval=np.arange(3.0))


def nested_uniform():
    pm.Uniform("x", 0, pm.Uniform("b", 1, 2))


def band():
    x = pm.Normal("x", shape=2)
    pm.Potential("band", pt.switch(abs(x[0] - x[1]) < 0.5, 0, -np.inf))


@pytest.mark.parametrize("build", [ordered, nested_uniform, band])
def test_supports_that_depend_on_other_sites(build):
    with pm.Model() as model:
        build()
    assert_refused(draw(model, 50, exact=True, blocks=None), model, "support")


def test_zero_sum_normal_is_a_product_in_the_samplers_coordinates():
    with pm.Model() as model:
        pm.ZeroSumNormal("x", shape=4)
    bounds = dob.mean_bounds(draw(model, 1000), model=model)
    assert (bounds["evidence"] == "certified").all()
    random = bounds["random"].sel(kind="certified", result="gaussian")
    np.testing.assert_allclose(random, 1.96 * np.sqrt(0.75 / 2000), rtol=0.002)
