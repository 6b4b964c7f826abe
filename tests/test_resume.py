"""Long runs: resuming, and the trace's format."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import linalg

import pymc_dobrushin as dob
from pymc_dobrushin import SystematicGibbs, trace
from pymc_dobrushin.blocks import pilot
from pymc_dobrushin.settings import Settings
from tests.small_models import Y, assert_same, mixed, normal_means, run

EVERYTHING = ["posterior", "sample_stats", "gibbs_state", "observed_data", "constant_data"]


def resume(idata, model, draws=30, **arguments):
    return dob.sample(draws, resume=idata, model=model, progressbar=False, **arguments)


def cut(idata, **indexers):
    return idata.isel(**indexers, missing_dims="ignore")


@pytest.mark.parametrize("var_names", [None, ["is_positive"]])
@pytest.mark.parametrize("settings", [{}, {"sweeps": 3, "order": ["mu[2]", "z"], "blocks": None}])
def test_resuming_gives_the_longer_run(settings, var_names):
    model = mixed()
    options = {"step": SystematicGibbs(model=model, **settings), "var_names": var_names}
    first = run(dob.sample, model, 1, **options)
    resumed = resume(resume(first, mixed(), 19), model, **options)
    assert_same(resumed, run(dob.sample, model, 50, **options), EVERYTHING)
    assert first.posterior.sizes["draw"] == 1


def test_resuming_from_netcdf_in_another_process(tmp_path):
    run(dob.sample, mixed(), 20, var_names=["scaled"]).to_netcdf(tmp_path / "first.nc")
    script = """
import sys, xarray, pymc_dobrushin
from tests.small_models import mixed
pymc_dobrushin.sample(30, resume=xarray.load_datatree(sys.argv[1]), model=mixed()).to_netcdf(sys.argv[2])
"""
    paths = [tmp_path / "first.nc", tmp_path / "second.nc"]
    subprocess.run([sys.executable, "-c", script, *paths], check=True, cwd=Path(__file__).parents[1])
    assert_same(xr.load_datatree(paths[1]), run(dob.sample, mixed(), var_names=["scaled"]), EVERYTHING)


@pytest.mark.parametrize("part", [{"chain": [1]}, {"draw": slice(10, None)}])
def test_resuming_part_of_a_trace(part):
    model = mixed()
    resumed = resume(cut(run(dob.sample, model, 20), **part), model)
    assert_same(resumed, cut(run(dob.sample, model, 50), **part), ["posterior"])


@pytest.mark.parametrize("driver", [pm.sample, dob.sample])
def test_a_trace_without_its_last_state_resumes_to_rounding(driver):
    model = mixed()
    whole = run(driver, model, 50)
    resumed = resume(cut(whole, draw=slice(20)), model)
    xr.testing.assert_allclose(resumed.posterior.dataset, whole.posterior.dataset, rtol=1e-9)
    np.testing.assert_equal(vars(trace.read_run(resumed)), vars(trace.read_run(whole)))


def test_a_trace_that_cannot_go_on_is_refused():
    model, new_unit = mixed(), mixed()
    pm.set_data({"unit": 3.0}, model=new_unit)
    idata, partial = run(dob.sample, model), run(pm.sample, model, var_names=["z"])
    for message, arguments in [
        ("other data", (idata, mixed(Y + 1e-9))),
        ("another model", (idata, normal_means())),
        ("Deterministic", (idata, new_unit)),
        ("gaps", (cut(idata, draw=slice(None, None, 2)), model)),
        ("no value of tau, mu", (partial, model)),
        ("sample_stats", (idata.drop_nodes("sample_stats"), model)),
    ]:
        with pytest.raises(ValueError, match=message):
            resume(*arguments)
    for name, value in {
        "step": SystematicGibbs(model=model, sweeps=2),
        "chains": 3,
        "var_names": "z",
    }.items():
        with pytest.raises(ValueError, match=f"`{name}`"):
            resume(idata, model, **{name: value})
    with pytest.warns(UserWarning, match="no effect"):
        resume(idata, model, random_seed=2)


def documented_trace(version=1):
    """A trace written out from docs/traces.md alone, so that no change of plans alters it."""
    run_text = f'{version} 0123456789abcdef fedcba9876543210 {{"sweeps":2,"order":[["x",[1]]]}}'
    columns = {
        "gibbs_run": [run_text] * 3,
        "gibbs_seed": [7] * 3,
        "gibbs_sweep": [12, 14, 16],
        "gibbs_start": ["eAFjYACBH/ZgioHh", "AAAMtwH4", ""],
    }
    dims, coords = ("chain", "draw"), {"chain": [0], "draw": [0, 1, 2]}
    stats = xr.Dataset({name: (dims, [values]) for name, values in columns.items()}, coords)
    return xr.DataTree.from_dict({"posterior": xr.Dataset(coords=coords), "sample_stats": stats})


def test_format_one_stays_readable():
    found = trace.read_run(documented_trace())
    assert (found.model, found.plan) == ("0123456789abcdef", "fedcba9876543210")
    assert found.settings == Settings(sweeps=2, order=(("x", (1,)),))
    np.testing.assert_equal(
        [found.starts, found.sweeps, found.seeds], [[[1.5, -2]], [[12, 14, 16]], [[7] * 3]]
    )


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="Upgrade"):
        trace.read_run(documented_trace(2))


def test_a_state_is_not_read_along_other_whitened_directions(monkeypatch):
    """The directions come from a pilot run, which another release or processor may change."""
    x, rng = np.linspace(9, 11, 30), np.random.default_rng(0)
    with pm.Model() as model:
        fit, nu = pm.Normal("a", 0, 50) + pm.Normal("b", 0, 50) * x, pm.Gamma("nu", 2, 0.5)
        pm.StudentT("y", nu, mu=fit, observed=x + rng.standard_t(2, 30))
    idata = run(dob.sample, model)
    assert_same(dob.sample(50, resume=idata, model=model, progressbar=False), run(dob.sample, model, 100))
    monkeypatch.setattr(pilot, "SWEEPS", 5)
    with pytest.raises(ValueError, match="other settings"):
        dob.sample(resume=idata, model=model)


@pytest.mark.parametrize("unit", [1, 1e-6])
@pytest.mark.parametrize("signs", [[-1, -1], [1, -1], [-1, 1]])
def test_a_state_is_not_read_along_reversed_directions(monkeypatch, signs, unit):
    """Another LAPACK may return eigenvectors with other signs."""
    x, rng = np.linspace(9, 11, 30), np.random.default_rng(0)
    with pm.Model() as model:
        fit = pm.Normal("a", 0, 50) + pm.Normal("b", 0, 50 * unit) * (x / unit)
        pm.Normal("y", fit, pm.HalfNormal("sigma"), observed=rng.normal(x))
    idata, eigh = run(dob.sample, model), linalg.eigh
    monkeypatch.setattr(linalg, "eigh", lambda matrix: (eigh(matrix)[0], eigh(matrix)[1] * signs))
    with pytest.raises(ValueError, match="other settings"):
        dob.sample(resume=idata, model=model)
