"""Small models that several diagnostic tests share."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_dobrushin as dob


def draw(model, draws=500, *, tune=50, chains=2, initvals=None, var_names=None, seed=1, **settings):
    return pm.sample(
        draws,
        tune=tune,
        chains=chains,
        cores=1,
        step=dob.SystematicGibbs(model=model, **settings),
        model=model,
        initvals=initvals,
        var_names=var_names,
        random_seed=seed,
        progressbar=False,
        compute_convergence_checks=False,
    )


def notes(result):
    return " ".join(np.atleast_1d(result.attrs["notes"]))


def torus(beta, side=4):
    with pm.Model() as model:
        s = 2 * pm.Bernoulli("z", 0.5, shape=(side, side)) - 1
        pm.Potential("pairs", beta * (s * (pt.roll(s, 1, 0) + pt.roll(s, 1, 1))).sum())
    return model


def path_precision(size=4, coupling=0.25):
    scales = np.geomspace(0.5, 4, size)
    return (np.eye(size) - coupling * (np.eye(size, k=1) + np.eye(size, k=-1))) * scales * scales[:, None]


def gaussian(precision):
    with pm.Model() as model:
        pm.MvNormal("x", np.arange(len(precision), dtype=float), tau=precision)
    return model


def location_scale(size):
    with pm.Model() as model:
        y = np.random.default_rng(size).normal(1, 2, size)
        pm.Normal("y", pm.Normal("mu", 0, 10), pm.HalfNormal("sigma", 5), observed=y)
    return model
