"""Models and helpers that the drivers' tests share, so that few kernels are compiled."""

import numpy as np
import pymc as pm

import pymc_dobrushin as dob

Y = np.array([1.0, 2.0, 0.5])
DRIVERS = [pm.sample, dob.sample]


def mixed(y=Y):
    """A discrete, a real and a transformed variable, with dims, data and Deterministics."""
    with pm.Model(coords={"group": ["a", "b", "c"]}) as model:
        data, shift = pm.Data("data", y, dims="group"), pm.Data("shift", 1.5)
        tau = pm.Gamma("tau", 3.0, 2.0)
        mu = pm.Normal("mu", 0.0, 2.0, dims="group")
        z = pm.Bernoulli("z", 0.3)
        pm.Deterministic("is_positive", mu > 0, dims="group")
        pm.Deterministic("scaled", mu.sum() * pm.Data("unit", 2.0))
        pm.Normal("y", mu + shift * z, tau=tau, observed=data, dims="group")
    return model


def normal_means(y=Y):
    """The posterior of each mu[i] is Normal(y[i] / 2, variance 1 / 2)."""
    with pm.Model() as model:
        data = pm.Data("data", y)
        pm.Normal("y", pm.Normal("mu", shape=data.shape), observed=data)
    return model


def run(driver, model, draws=50, **arguments):
    """A short quiet run. `pm.sample` gets the default step unless one is given."""
    settings = {"tune": 10, "chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
    if driver is pm.sample and "step" not in arguments:
        settings["step"] = dob.SystematicGibbs(model=model)
    return driver(draws, model=model, compute_convergence_checks=False, **settings | arguments)


def assert_same(first, second, groups=("posterior", "sample_stats")):
    for group in groups:
        assert first[group].equals(second[group]), group
