"""SystematicGibbs as a step method of pm.sample."""

import pickle

import cloudpickle
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_dobrushin as dob
from pymc_dobrushin import SystematicGibbs, trace
from tests.harness import assert_means
from tests.small_models import DRIVERS, Y, assert_same, mixed, normal_means, run

each_driver = pytest.mark.parametrize("driver", DRIVERS, ids=["pm.sample", "sample"])


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_draws_do_not_depend_on_cores(context):
    model = mixed()
    step = SystematicGibbs(model=model)
    alone = run(pm.sample, model, step=step)
    assert_same(alone, run(pm.sample, model, step=step, cores=2, mp_ctx=context))
    assert not np.array_equal(*alone.posterior["mu"])


@each_driver
def test_a_step_is_reusable(driver):
    model = mixed()
    step = SystematicGibbs(model=model)
    first, other = run(driver, model, step=step), run(driver, model, step=step, random_seed=2)
    assert_same(first, run(driver, model, step=step))
    assert not np.array_equal(first.posterior["mu"], other.posterior["mu"])


@each_driver
def test_sweeps_thin_the_same_chain(driver):
    model = mixed()
    every = run(driver, model, 30, tune=0)
    thinned = run(driver, model, 10, tune=0, step=SystematicGibbs(model=model, sweeps=3))
    np.testing.assert_array_equal(thinned.posterior["mu"], every.posterior["mu"][:, 2::3])
    np.testing.assert_array_equal(trace.read_run(thinned).sweeps[0], np.arange(3, 31, 3))


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        (["a", "b[0]", "b[1]"], [0, 1, 2]),
        (["b[1]", "b[0]"], [2, 1, 0]),
        ([("b", -1), "a", ("b", (0,))], [2, 0, 1]),
        (["b[0]", "a", "b"], [1, 0, 2]),
    ],
)
def test_order_is_the_order_of_the_scan(order, expected):
    # Each site is drawn at half the sum of the other two, with noise that a far start makes negligible.
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 1e3), pm.Normal("b", 0, 1e3, shape=2)
        pm.Potential("ties", -((a - b) ** 2).sum() - (b[0] - b[1]) ** 2)
        step = SystematicGibbs(order=order, blocks=None)
    x = np.array([1e4, 3e4, 9e4])
    draw = run(pm.sample, model, 1, tune=0, chains=1, step=step, initvals={"a": x[0], "b": x[1:]}).posterior
    for site in expected:
        x[site] = (x.sum() - x[site]) / 2
    np.testing.assert_allclose(np.append(draw["a"], draw["b"]), x, atol=5)


@each_driver
def test_var_names_change_neither_draws_nor_start(driver):
    model = mixed()
    whole, part = run(driver, model), run(driver, model, var_names=["scaled", "z"])
    assert list(part.posterior) == ["z", "scaled"]
    assert part.posterior["scaled"].equals(whole.posterior["scaled"])
    np.testing.assert_array_equal(trace.read_run(part).starts, trace.read_run(whole).starts)


@each_driver
def test_the_trace_holds_each_first_kept_state(driver):
    model = mixed()
    idata = run(driver, model, step=SystematicGibbs(model=model, blocks=None))
    first = idata.posterior.isel(draw=0)
    expected = np.column_stack([first["tau"], first["mu"], first["z"]])
    np.testing.assert_allclose(trace.read_run(idata).starts, expected, rtol=1e-12)
    assert trace.read_run(idata.isel(draw=slice(5, None), missing_dims="ignore")).starts == [None, None]


@each_driver
@pytest.mark.parametrize("y", [-Y, np.arange(5.0)], ids=["values", "shape"])
def test_set_data_after_the_step_was_built(driver, y):
    model = normal_means()
    step = SystematicGibbs(model=model)
    run(driver, model, step=step)
    pm.set_data({"data": y}, model=model)
    idata = run(driver, model, 500, step=step)
    assert_means(idata.posterior["mu"], y / 2)
    assert_same(idata, run(driver, normal_means(y), 500))


@each_driver
def test_a_term_added_after_the_step_was_built(driver):
    with normal_means() as model:
        step = SystematicGibbs()
        pm.Normal("more", model["mu"], observed=Y)
    assert_means(run(driver, model, 500, step=step).posterior["mu"], 2 * Y / 3)


def test_stepping_by_hand_sees_new_data_and_an_edited_point():
    with normal_means() as model:
        step = SystematicGibbs()
        run(pm.sample, model, step=step)
        pm.set_data({"data": Y + 200})
    assert step.step(model.initial_point())[0]["mu"].min() > 90
    with pm.Model() as model:
        step = SystematicGibbs(pm.Normal("x", pm.Normal("centre", shape=3)))
    point, _ = step.step(model.initial_point())
    point["centre"] += 100
    assert step.step(point)[0]["x"].min() > 90


def test_sampling_state_restores_a_chain_in_another_step():
    def walk(step, point):
        for _ in range(20):
            point, stats = step.step(point)
        return point, stats

    model = mixed()
    step, other = SystematicGibbs(model=model, rng=1), SystematicGibbs(model=model, rng=2)
    point, _ = walk(step, model.initial_point())
    state = pickle.dumps(step.sampling_state)
    expected = walk(step, point)
    for restored in (step, other, cloudpickle.loads(cloudpickle.dumps(other))):
        restored.sampling_state = pickle.loads(state)
        np.testing.assert_equal(walk(restored, point), expected)


def test_beside_nuts_with_a_bound_that_depends_on_our_variable(tmp_path):
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 1, 4)
        x = pm.Uniform("x", 0, k)
        pm.Potential("tilt", -x)
        steps = [SystematicGibbs(k), pm.NUTS([x])]
    idata = run(pm.sample, model, 2000, tune=300, step=steps)
    ks = np.arange(1, 5)
    mass, moment = (1 - np.exp(-ks)) / ks, (1 - (1 + ks) * np.exp(-ks)) / ks
    assert_means(idata.posterior["k"], ks @ mass / mass.sum())
    assert_means(idata.posterior["x"], moment.sum() / mass.sum())
    idata.to_netcdf(tmp_path / "trace.nc")
    assert trace.read_run(xr.load_datatree(tmp_path / "trace.nc")).settings.names == ("k",)


def test_two_gibbs_steps_are_a_correct_chain_but_not_one_run():
    with pm.Model() as model:
        a = pm.Normal("a")
        b = pm.Normal("b", a)
        pm.Normal("y", b, observed=3.0)
        idata = run(pm.sample, model, 1000, step=[SystematicGibbs(a), SystematicGibbs(b)])
    assert_means(idata.posterior["a"], 1.0)
    assert_means(idata.posterior["b"], 2.0)
    assert trace.read_run(idata) is None


@each_driver
def test_an_error_arrives_from_a_worker(driver):
    with pm.Model() as model:
        x = pm.Flat("x", shape=3)
        pm.Normal("y", x * pm.Data("seen", [1.0, 1.0, 1.0]) * pm.Bernoulli("z", 0.001), observed=Y)
    with pytest.raises(Exception, match=r"x\[\d\] is improper") as caught:
        run(driver, model, cores=2)
    # pm.sample wraps what a worker raised.
    assert isinstance(caught.value.__cause__ if driver is pm.sample else caught.value, dob.ConditionalError)


@each_driver
def test_netcdf_keeps_the_run(driver, tmp_path):
    idata = run(driver, mixed())
    idata.to_netcdf(tmp_path / "trace.nc")
    loaded = xr.load_datatree(tmp_path / "trace.nc")
    assert_same(idata, loaded)
    np.testing.assert_equal(vars(trace.read_run(loaded)), vars(trace.read_run(idata)))


def test_values_at_the_edge_of_a_transform_reach_the_trace():
    with pm.Model() as model:
        pm.Dirichlet("w", np.full(3, 0.002))
        pm.Beta("p", 0.002, 0.002)
        pm.Gamma("g", 0.002, 1.0)
    posterior = run(pm.sample, model, 2000).posterior
    assert_means(posterior["w"], np.full(3, 1 / 3))
    assert_means(posterior["p"], 0.5)
    assert (posterior["g"] >= 0).all()
