"""pymc_dobrushin.sample: its result, its starts, its threads and its executors."""

import _thread
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import arviz as az
import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from scipy.signal import lfilter

import pymc_dobrushin as dob
from pymc_dobrushin import SystematicGibbs, batch, sampling
from pymc_dobrushin.backend.team import Team
from pymc_dobrushin.convergence import convergence_warnings, rhat_and_ess
from pymc_dobrushin.dispersal import starting_states
from tests.harness import assert_means
from tests.small_models import Y, assert_same, mixed, normal_means, run


def assert_laid_out_alike(model, initvals):
    ours, theirs = (run(driver, model, initvals=initvals) for driver in (dob.sample, pm.sample))
    assert set(ours.children) == {*theirs.children, "gibbs_state"}
    for group in set(theirs.children) - {"sample_stats"}:
        assert list(ours[group].data_vars) == list(theirs[group].data_vars)
        for name, expected in theirs[group].data_vars.items():
            found = ours[group][name]
            assert (found.dtype, found.dims) == (expected.dtype, expected.dims)
            assert found.coords.equals(expected.coords)
            np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-12)
    assert ours.posterior.attrs.keys() == theirs.posterior.attrs.keys()


def test_the_result_is_that_of_pm_sample():
    assert_laid_out_alike(mixed(), {"tau": 1.0, "mu": Y, "z": 1})


def test_labelled_tensors_are_recorded_as_pm_sample_does():
    with pm.Model(coords={"row": [5, 6, 7], "column": ["u", "v"]}) as model:
        x = pmd.Normal("x", dims=("row", "column"))
        pmd.Deterministic("turned", (2 * x).transpose("column", "row"))
    assert_laid_out_alike(model, {"x": np.zeros((3, 2))})


def test_odd_deterministics_are_recorded_as_pm_sample_does():
    with normal_means() as model:
        mu = model["mu"]
        for name, value in {
            "constant": pt.arange(3),
            "empty": mu[:0],
            "single": mu.astype("float32"),
            "best": mu.argmax(),
            "residual": model["y"] - mu,
            "solved": pt.linalg.solve(pt.eye(3) + pt.outer(mu, mu), mu),
        }.items():
            pm.Deterministic(name, value)
    assert_laid_out_alike(model, {"mu": Y})


def test_a_random_deterministic_is_refused():
    with normal_means() as model:
        pm.Deterministic("noisy", pm.Normal.dist(model["mu"]))
    with pytest.raises(dob.UnsupportedModelError, match=r"'noisy'.*sample_posterior_predictive"):
        run(dob.sample, model)


def test_a_variable_with_a_custom_transform_is_recorded_on_its_own_scale():
    with pm.Model() as model:
        pm.ZeroSumNormal("x", shape=3)
    x = run(dob.sample, model, 1000).posterior["x"].values
    np.testing.assert_allclose(x.sum(-1), 0, atol=1e-12)
    assert_means(x**2, np.full(3, 2 / 3))


def test_arviz_and_posterior_prediction_accept_the_trace():
    with normal_means():
        idata = dob.sample(300, random_seed=1)
        predicted = pm.sample_posterior_predictive(idata, random_seed=1, progressbar=False)
    assert list(az.summary(idata).index) == ["mu[0]", "mu[1]", "mu[2]"]
    assert_means(predicted.posterior_predictive["y"], Y / 2)


def test_draws_depend_on_neither_threads_nor_the_number_of_chains():
    model = mixed()
    alone = run(dob.sample, model, 3000, chains=3)
    assert_same(alone, run(dob.sample, model, 3000, chains=3, cores=2))
    assert_same(alone.isel(chain=[0], missing_dims="ignore"), run(dob.sample, model, 3000, chains=1))


@contextmanager
def dask_executor():
    from distributed import Client, LocalCluster

    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    scheduler = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options, scheduler_kwargs=scheduler) as cluster, Client(cluster) as client:
        yield client.get_executor()


EXECUTORS = {
    "threads": lambda: ThreadPoolExecutor(2),
    "processes": lambda: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")),
    "dask": dask_executor,
}


@pytest.mark.parametrize("kind", EXECUTORS)
def test_an_executor_gives_the_local_draws(kind):
    model = mixed()
    with EXECUTORS[kind]() as executor:
        remote = run(dob.sample, model, 20, executor=executor)
        remote = dob.sample(30, resume=remote, executor=executor, model=model, progressbar=False)
    assert_same(remote, run(dob.sample, model), ["posterior", "sample_stats", "gibbs_state"])


@wrap_py([pt.lvector], [pt.dscalar])
def black_box(z):
    return np.array(z @ Y)


def test_a_model_that_calls_python_is_safe_with_threads():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=3)
        pm.Potential("black_box", black_box(z))
    alone = run(dob.sample, model, 500)
    assert_means(alone.posterior["z"], 1 / (1 + np.exp(-Y)))
    assert_same(alone, run(dob.sample, model, 500, cores=2))
    with ThreadPoolExecutor(2) as executor:
        assert_same(alone, run(dob.sample, model, 500, executor=executor))


def interrupt_after(monkeypatch, iterations):
    """Press Ctrl-C when the progress bar has passed this count."""
    pressed = []

    def report(done):
        if done > iterations and not pressed:
            pressed.append(_thread.interrupt_main())

    monkeypatch.setattr(sampling, "_progress", contextmanager(lambda *_: (yield report)))


def test_ctrl_c_returns_draws_that_resume(monkeypatch):
    model = normal_means()
    step = SystematicGibbs(model=model, sweeps=500)
    with monkeypatch.context() as patch:
        interrupt_after(patch, 100)
        cut = run(dob.sample, model, 10**6, step=step, chains=3, cores=2)
    count = cut.posterior.sizes["draw"]
    assert 0 < count < 10**6
    resumed = dob.sample(5, resume=cut, model=model, progressbar=False)
    assert_same(resumed, run(dob.sample, model, count + 5, step=step, chains=3))


def test_ctrl_c_in_warm_up_is_raised(monkeypatch):
    interrupt_after(monkeypatch, 100)
    with pytest.raises(KeyboardInterrupt):
        run(dob.sample, normal_means(), tune=10**12)


def starts(model, initvals=None, chains=40):
    plan = SystematicGibbs(model=model, blocks=None).current_plan()
    return np.array(starting_states(plan, initvals, range(chains)))


def test_starts_are_dispersed_unless_given():
    loose = starts(mixed())
    assert len(np.unique(loose[:, :4])) == loose[:, :4].size
    assert set(loose[:, 4]) == {0, 1}
    assert np.abs(np.log(loose[:, 0] / 1.5)).max() < 1
    given = starts(mixed(), {"tau": 0.1, "z": 1})
    assert (given[:, [0, 4]] == [0.1, 1]).all()
    assert given[:, 1].std() > 0.3
    assert starts(mixed(), {"mu": "prior"}, 10)[:, 1:4].std(0).min() > 1
    np.testing.assert_array_equal(starts(mixed(), [{"tau": 2}, {"tau_log__": 0.0}], 2)[:, 0], [2, 1])


def test_a_given_start_holds_while_its_bound_is_dispersed():
    with pm.Model() as model:
        pm.Uniform("x", 0, pm.Exponential("b", 1.0), initval=0.3)
    b, x = starts(model).T
    np.testing.assert_allclose(x, 0.3)
    assert b.std() > 0.3


def test_jitter_that_overflows_falls_back_on_a_possible_start():
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Normal("slope") * np.array([-5e3, 5e3])), observed=[1, 1])
    assert np.abs(run(dob.sample, model, chains=8, tune=200).posterior["slope"]).max() < 1e-3


def autoregression(rho, shape, seed=0):
    return lfilter([1], [1, -rho], np.random.default_rng(seed).normal(size=shape), axis=1)


def test_quick_checks_agree_with_theory_and_arviz():
    draws = autoregression(0.6, (4, 2000, 100)) + 1e9
    rhat, ess = rhat_and_ess(draws)
    assert ess.mean() == pytest.approx(8000 * 0.4 / 1.6, rel=0.1)
    assert rhat[0] == pytest.approx(az.rhat(draws[..., 0], method="split"), abs=1e-6)


def test_convergence_warnings_name_the_variables(caplog):
    good = autoregression(0, (4, 1000, 500))
    apart, slow = good + np.arange(4)[:, None, None], autoregression(0.95, (4, 1000))
    assert not convergence_warnings({"good": good, "fixed": np.ones((4, 1000), int)})
    unmixed, scarce = convergence_warnings({"good": good, "apart": apart, "slow": slow})
    assert "for apart" in unmixed
    assert "for apart, slow." in scarce
    with pm.Model():
        pm.Normal("b", pm.Normal("a"), 0.01)
        dob.sample(step=SystematicGibbs(blocks=None), random_seed=1, progressbar=False)
    assert "R-hat is above 1.01 for a, b" in caplog.text


def large_fields(side=150):
    counts = np.random.default_rng(0).poisson(2, (side, side))
    with pm.Model() as model:
        x, z = (
            pm.Normal("x", shape=counts.shape),
            dob.spins.Potts("z", dob.spins.lattice(counts.shape), 3, 0.4),
        )
        pm.Potential("smooth", -pm.Gamma("tau", 2, 2) * ((x[1:] - x[:-1]) ** 2).sum())
        pm.Binomial("y", pm.Poisson("n", pm.math.exp(x + z / 3)), 0.5, observed=counts)
    return model


def test_threads_within_a_chain_give_the_same_draws(monkeypatch):
    monkeypatch.setattr(batch, "_SHARED_SECONDS", 0)
    sweeps, sweep = [], Team.sweep
    monkeypatch.setattr(Team, "sweep", lambda *args: sweeps.append(1) or sweep(*args))
    step = dob.SystematicGibbs(model=large_fields(), blocks=None, sweeps=2)
    assert {u.variables[0].name for u in step.current_plan().updates if u.together} == {"x", "z", "n"}
    alone, *shared = (run(dob.sample, step.model, 5, tune=2, chains=1, cores=k, step=step) for k in (1, 2, 5))
    assert len(sweeps) == 2 * 2 * 6
    for idata in shared:
        assert_same(idata, alone)
