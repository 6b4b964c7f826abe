"""Odd names, data as users bring it, wrong arguments, limits and leaks."""

import gc
import subprocess
import sys
import tracemalloc
import weakref

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_dobrushin as dob
from pymc_dobrushin import SystematicGibbs, memory, trace
from pymc_dobrushin.backend import cache
from tests.small_models import DRIVERS, mixed, normal_means, run

NAMES = ['it\'s "x"', "two\nlines", "lambda", "δ 平均", "x[0]", "a, b", "{hi} \\ # %s", "lo"]


def named(name):
    with pm.Model(coords={f"{name} axis": [name, "'", "\n"]}) as model:
        x = pm.Gamma(name, 2.0, 1.0, dims=f"{name} axis")
        pm.Deterministic(f"twice {name}", 2 * x)
        pm.Poisson(f"seen {name}", x, observed=[0, 2, 5])
        return model, SystematicGibbs([name], order=[f"{name}[1]", name], blocks=None)


@pytest.mark.parametrize("driver", DRIVERS, ids=["pm.sample", "sample"])
def test_names_never_become_code(driver):
    model, step = named("plain")
    expected, kernels = run(driver, model, step=step).posterior["plain"].values, set(cache._loaded)
    for name in NAMES:
        model, step = named(name)
        idata = run(driver, model, step=step)
        np.testing.assert_array_equal(idata.posterior[name], expected)
        assert trace.read_run(idata).settings.order == ((name, (1,)), (name, None))
        assert list(step.plan.index) == [name]
    assert set(cache._loaded) == kernels


FORMS = {
    "list": np.ndarray.tolist,
    "pandas": lambda a: (pd.Series if a.ndim == 1 else pd.DataFrame)(a, index=np.arange(len(a))[::-1] + 7),
    "xarray": xr.DataArray,
    "narrow": lambda a: a.astype(np.float32 if a.dtype.kind == "f" else np.uint8),
    "boolean": lambda a: a.astype(bool) if set(a.ravel()) == {0, 1} else a,
    "masked": lambda a: np.ma.masked_array(a, mask=False),
    "strided": lambda a: np.asfortranarray(np.repeat(a[::-1], 2, axis=0))[::-2],
    "read-only": lambda a: np.broadcast_to(a, a.shape),
}


def regression(form, container):
    rng = np.random.default_rng(0)
    arrays = {
        "X": rng.integers(-8, 8, (12, 2)) / 4,
        "y": rng.integers(-8, 8, 12) / 4,
        "group": np.arange(12) % 3,
        "flag": np.arange(12) % 2,
        "hit": rng.integers(0, 2, 12),
        "count": rng.integers(150, 250, 12),
    }
    with pm.Model() as model:
        X, y, group, flag, hit, count = (container(name, form(a)) for name, a in arrays.items())
        beta, effect = pm.Normal("beta", shape=2), pm.Normal("effect", shape=3)
        mean = pm.math.dot(X, beta) + effect[group] + pm.Normal("lift") * flag
        pm.Normal("y_seen", mean, observed=y)
        pm.Bernoulli("hit_seen", pm.Beta("p", 1, 1), observed=hit)
        pm.Poisson("count_seen", pm.Gamma("rate", 1, 0.01), observed=count)
    return run(dob.sample, model).posterior.to_dataset()


@pytest.mark.parametrize("container", [pm.Data, lambda _, value: value], ids=["pm.Data", "bare"])
def test_data_in_any_form_gives_the_same_draws(container):
    clean = regression(np.array, container)
    for name, form in FORMS.items():
        # PyTensor takes these two only through pm.Data.
        if container is pm.Data or name not in ("xarray", "masked"):
            xr.testing.assert_allclose(regression(form, container), clean, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_values_in_any_form_are_imputed_alike():
    def posterior(y):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu"), observed=y)
        return run(dob.sample, model).posterior

    y = np.array([1.0, np.nan, 3.0])
    clean = posterior(y)
    assert (clean["y"][..., [0, 2]] == [1, 3]).all()
    assert clean["y"][..., 1].std() > 0.5
    for form in (np.ma.masked_equal([1.0, -99, 3], -99), pd.Series(y)):
        assert posterior(form).equals(clean)


def test_editing_an_array_afterwards_cannot_reach_a_stale_plan():
    model = normal_means()
    step = SystematicGibbs(model=model)
    model["data"].get_value(borrow=True)[:] += 200
    assert run(dob.sample, model, step=step).posterior["mu"].min() > 90


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "vars": ["nu", "y", "scaled", [], 3],
        "sweeps": [0, 1.5, "2", True],
        "order": [
            ["nu"],
            ["mu[3]"],
            ["mu[0, 0]"],
            ["z", "z"],
            ["mu[0]", "mu[-3]"],
            [("mu", "a")],
            [("mu", 0.5)],
        ],
        "blocks": ["all", ["mu"], [["nu"]], [["mu"], ["mu"]], [[]]],
        "exact": ["yes", None],
        "rng": [-1, "a"],
        "model": ["m"],
    }.items(),
)
def test_a_wrong_argument_of_the_step_is_named(name, values):
    with mixed():
        for value in values:
            with pytest.raises((TypeError, ValueError), match=f"`{name}`"):
                SystematicGibbs(**{name: value})


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "draws": [0, 1e3, None],
        "tune": [-1, 0.5],
        "chains": [0, "4"],
        "cores": [0],
        "step": ["gibbs", []],
        "var_names": [["nu"], [], 3, ["y"]],
        "initvals": [
            3,
            [{}],
            {"nu": 1},
            {"tau": -1},
            {"z": 0.5},
            {"mu": [1, 2]},
            {"mu": np.nan},
            {"mu": "a"},
        ],
        "random_seed": [-1, 0.5, "a"],
        "resume": ["trace.nc", xr.DataTree()],
        "executor": ["threads"],
        "model": ["m"],
    }.items(),
)
def test_a_wrong_argument_of_sample_is_named(name, values):
    with mixed():
        for value in values:
            with pytest.raises((TypeError, ValueError), match=f"`{name}`"):
                dob.sample(**{name: value})


def test_a_step_must_be_for_the_whole_of_this_model():
    other = mixed()
    with mixed():
        with pytest.raises(ValueError, match="`step` leaves out tau, mu"):
            dob.sample(step=SystematicGibbs("z"))
        with pytest.raises(ValueError, match="`step` was built for another model"):
            dob.sample(step=SystematicGibbs(model=other))


def test_a_trace_too_large_for_memory_is_refused(monkeypatch):
    model = mixed()
    with pytest.raises(MemoryError, match=r"208,000\.0 GB.*'mu'.*`var_names`.*sweeps"):
        run(dob.sample, model, 10**12)
    monkeypatch.setattr(memory, "available", lambda: 100_000)
    with pytest.raises(MemoryError):
        run(dob.sample, model, 1000)
    assert run(dob.sample, model, 1000, var_names=["z"]).posterior["z"].shape == (2, 1000)


def test_a_container_s_limit_counts(monkeypatch, tmp_path):
    (tmp_path / "unlimited").write_text("max\n")
    (tmp_path / "limited").write_text("1000\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [tmp_path / "unlimited", tmp_path / "absent"])
    assert memory.available() > 1000
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [tmp_path / "limited"])
    assert memory.available() < 1000


TOO_LARGE = """
import resource, time, numpy as np, psutil, pymc as pm, pymc_dobrushin as dob

def many_sites():
    pm.Normal("x", shape=(10**5, 10**5))
def many_labels():
    pm.modelcontext(None).add_coords({"row": range(10**4), "column": range(10**4)})
    pm.Normal("x", dims=("row", "column"))
def all_pairs():
    x = pm.Normal("x", shape=10**5)
    pm.Potential("pairs", -abs(x[:, None] - x).sum())
def product():
    a, b = pm.Normal("a", shape=(2000, 500)), pm.Normal("b", shape=(500, 2000))
    pm.Potential("terms", pm.math.tanh(a @ b).sum())
def huge_deterministic():
    x = pm.Normal("x", shape=10**5)
    pm.Deterministic("outer", x[:, None] * x)
def long_trace():
    pm.Normal("x", shape=10**5)

resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**31,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 60,) * 2)
for build in (many_sites, many_labels, all_pairs, product, huge_deterministic, long_trace):
    with pm.Model():
        build()
        try:
            dob.sample()
        except (dob.UnsupportedModelError, MemoryError) as error:
            print(build.__name__, error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on address space")
def test_models_past_the_limits_are_refused_under_a_cap():
    done = subprocess.run([sys.executable, "-c", TOO_LARGE], stdout=subprocess.PIPE, text=True, check=True)
    *models, deterministic, long_trace = done.stdout.splitlines()
    assert ["the limit is" in line for line in models] == [True] * 4, done.stdout
    assert "'outer'" in deterministic
    assert "3.2 GB" in long_trace


def test_a_hundred_models_leak_nothing():
    def sample_models(seeds):
        for seed in seeds:
            model = normal_means(np.random.default_rng(seed).normal(size=2000))
            run(dob.sample, model, 2, chains=1)
            models.append(weakref.ref(model))
        del model
        gc.collect()
        return len(gc.get_objects()), len(cache._loaded)

    models = []
    objects, kernels = sample_models(range(5))
    later_objects, later_kernels = sample_models(range(5, 100))
    assert not any(model() for model in models)
    assert later_kernels == kernels
    assert later_objects - objects < 95 * 10
    # Arrays are not among the collector's objects. One of a model's takes 16 kB.
    tracemalloc.start()
    sample_models([100])
    before = tracemalloc.get_traced_memory()[0]
    sample_models(range(101, 106))
    grown = tracemalloc.get_traced_memory()[0] - before
    tracemalloc.stop()
    assert grown < 5 * 16_000
