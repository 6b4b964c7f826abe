"""draws_needed and mixing_time, and the bounds themselves, against exact transition matrices."""

from itertools import product

import numpy as np
import pymc as pm
import pytest
from scipy import special

import pymc_dobrushin as dob
from tests.diagnostics.models import draw, gaussian, location_scale, path_precision, torus

STATES = np.array(list(product([0, 1], repeat=4)))


def spin_chain(seed):
    """A model, a step in a random order, the stationary law and the sweep's transition matrix."""
    rng = np.random.default_rng(seed)
    couplings, field, order = np.triu(rng.normal(0, 0.8, (4, 4)), 1), rng.normal(size=4), rng.permutation(4)
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=4)
        pm.Potential("energy", z @ couplings @ z + field @ z)
        pm.Deterministic("first", z[0])
    law, sweep = special.softmax((STATES @ couplings * STATES).sum(1) + STATES @ field), np.eye(16)
    for site in order:
        rest = np.delete(STATES, site, axis=1)
        update = (rest[:, None] == rest).all(axis=2) * law
        sweep = sweep @ (update / update.sum(axis=1, keepdims=True))
    return model, {"order": [("z", int(site)) for site in order], "blocks": None}, law, sweep


@pytest.mark.parametrize("seed", range(4))
def test_proved_mixing_times_are_never_below_the_exact_ones(seed):
    model, settings, law, sweep = spin_chain(seed)
    step = dob.SystematicGibbs(model=model, **settings)
    for eps in (0.25, 1e-3, 1e-8):
        whole, part = dob.mixing_time(eps, step=step), dob.mixing_time(eps, var_names="first", step=step)
        assert np.abs(np.linalg.matrix_power(sweep, whole) - law).sum(axis=1).max() / 2 <= eps
        assert np.abs((np.linalg.matrix_power(sweep, part) - law) @ STATES[:, 0]).max() <= eps
        assert part <= whole < 40


@pytest.mark.parametrize("seed", range(4))
def test_the_exact_chance_of_a_miss_is_below_the_level(seed):
    model, settings, law, sweep = spin_chain(seed)
    idata = draw(model, 200, chains=1, **settings)
    bound = dob.mean_bounds(idata, var_names="first", model=model)["error_bound"].item()
    # The law of (count of ones so far, state), from each first draw.
    joint = np.zeros((16, 201, 16))
    joint[np.arange(16), STATES[:, 0], np.arange(16)] = 1
    for _ in range(199):
        joint = joint @ sweep
        joint[:, :, STATES[:, 0] == 1] = np.roll(joint[:, :, STATES[:, 0] == 1], 1, axis=1)
    misses = np.abs(np.arange(201) / 200 - law @ STATES[:, 0]) > bound
    assert joint[:, misses].sum(axis=(1, 2)).max() <= 0.05
    assert bound < 0.25


def test_the_mixing_time_follows_the_scan_order():
    model = torus(0.2)
    with model:
        step = dob.SystematicGibbs(order=[("z", index) for index in np.ndindex(4, 4)], blocks=None)
    matrix = dob.influence(step=step, p=1).matrix.toarray()
    sweep = np.linalg.solve(np.eye(16) - np.tril(matrix), np.triu(matrix))
    assert dob.mixing_time(1e-4, step=step) == next(
        k for k in range(99) if np.linalg.matrix_power(sweep, k).sum() <= 1e-4
    )


def test_a_continuous_mixing_time_covers_the_exact_distance_from_its_start():
    precision, start = path_precision(coupling=0.55), np.full(4, 100.0)
    step = dob.SystematicGibbs(model=gaussian(precision), order=[("x", k) for k in range(4)], blocks=None)
    sweeps = dob.mixing_time(0.01, initvals={"x": start}, step=step)
    sweep = -np.linalg.solve(np.tril(precision), np.triu(precision, 1))
    gaps = [
        np.linalg.norm(np.linalg.matrix_power(sweep, k) @ (start - np.arange(4)))
        for k in (sweeps - 2, sweeps)
    ]
    assert gaps[0] > 0.01 >= gaps[1]
    assert dob.mixing_time(0.01, step=step) < sweeps


def test_a_log_concave_mixing_time_grows_with_the_distance():
    with pm.Model() as model:
        pm.Poisson(
            "y", pm.math.exp(pm.MvNormal("x", np.zeros(4), tau=path_precision())), observed=[1, 2, 0, 3]
        )
    step = dob.SystematicGibbs(model=model, blocks=None)
    assert (
        1
        < dob.mixing_time(0.01, step=step)
        < dob.mixing_time(0.01, initvals={"x": np.full(4, -500.0)}, step=step)
    )


@pytest.mark.parametrize("model", [torus(0.1), gaussian(path_precision()), location_scale(100)])
def test_the_planned_run_meets_the_tolerance_without_much_waste(model):
    draws = dob.draws_needed(0.03, chains=2, model=model)
    assert 0.025 < dob.summary(draw(model, draws), model=model)["error_bound"].max() <= 0.03


def test_no_bound_is_an_error_that_says_why():
    step = dob.SystematicGibbs(model=torus(0.46), blocks=None)
    for ask in (dob.mixing_time, dob.draws_needed):
        with pytest.raises(dob.NoBoundError, match="spectral radius"):
            ask(0.1, step=step)
        with pytest.raises(ValueError, match="positive number"):
            ask(0, step=step)
        with pytest.raises(KeyError, match="var_names"):
            ask(0.1, var_names="nothing", step=step)
    with pytest.raises(dob.NoBoundError, match="proved"):
        dob.mixing_time(model=location_scale(100))
