"""Models that the sampler was not tuned to, on simulated data. Each aims at 2x its best peer."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import signal, special

from benchmarks.case import Case
from benchmarks.workloads import Workload


def occupancy(sites: int = 1000, visits: int = 4, seed: int = 31, marginal: bool = False) -> Workload:
    """Presence and detection, each with a covariate."""
    rng = np.random.default_rng(seed)
    habitat, wind = rng.normal(size=sites), rng.normal(size=(sites, visits))
    is_there = rng.logistic(size=sites) < 0.3 + habitat
    y = is_there[:, None] & (rng.random((sites, visits)) < special.expit(-0.2 + 0.8 * wind))
    with pm.Model() as model:
        b, c = pm.Normal("b", 0, 2, shape=2), pm.Normal("c", 0, 2, shape=2)
        presence, detection = b[0] + b[1] * habitat, pm.math.invlogit(c[0] + c[1] * wind)
        if marginal:
            there = pm.logp(pm.Bernoulli.dist(detection), y).sum(1) + presence
            each = pt.where(y.any(1), there, pt.softplus(there)) - pt.softplus(presence)
            pm.Potential("y", each.sum())
        else:
            pm.Bernoulli("y", pm.Bernoulli("z", logit_p=presence)[:, None] * detection, observed=y)
    return model, ["b", "c"]


def survival(rows: int = 800, seed: int = 32) -> Workload:
    """Weibull lifetimes, censored on the right."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    y = np.minimum(rng.weibull(1.5, rows) * np.exp(1 + x @ [0.3, -0.2, 0]), 4)
    with pm.Model() as model:
        scale = pt.exp(pm.Normal("a", 0, 5) + x @ pm.Normal("b", 0, 1, shape=3))
        pm.Censored("y", pm.Weibull.dist(pm.Gamma("shape", 2, 1), scale), None, 4, observed=y)
    return model, ["shape", "a", "b"]


def ordinal(rows: int = 1000, seed: int = 33) -> Workload:
    """Answers on a four-point scale."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    y = np.digitize(x @ [1, -0.5, 0.2] + rng.logistic(size=rows), [-1, 0, 1.5])
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", 0, 3, shape=3, transform=ordered, initval=[-1.0, 0, 1])
        pm.OrderedLogistic("y", x @ pm.Normal("b", 0, 2, shape=3), cuts, observed=y, compute_p=False)
    return model, ["cuts", "b"]


def confusion(items: int = 1000, devices: int = 5, seed: int = 34, marginal: bool = False) -> Workload:
    """Several devices classify each item, and each has its own confusion matrix."""
    rng = np.random.default_rng(seed)
    guesses = rng.integers(3, size=(items, devices))
    y = np.where(rng.random((items, devices)) < 0.7, rng.integers(3, size=(items, 1)), guesses)
    with pm.Model() as model:
        share = pm.Dirichlet("share", np.ones(3))
        errors = pm.Dirichlet("errors", np.tile(1 + 7 * np.eye(3), (devices, 1, 1)))
        if marginal:
            patterns, counts = np.unique(y, axis=0, return_counts=True)
            given = pt.log(errors)[np.arange(devices), :, patterns].sum(1) + pt.log(share)
            pm.Potential("y", (counts * pt.logsumexp(given, axis=1)).sum())
        else:
            z = pm.Categorical("z", share, shape=items, initval=y[:, 0])
            pm.Categorical("y", errors[np.arange(devices), z[:, None]], observed=y)
    return model, ["share", "errors"]


def autoregression(steps: int = 3000, seed: int = 35) -> Workload:
    y = signal.lfilter([1], [1, -1.2, 0.3], np.random.default_rng(seed).normal(size=steps))
    with pm.Model() as model:
        rho, sigma = pm.Normal("rho", 0, 1, shape=3), pm.HalfNormal("sigma", 2)
        pm.AR("y", rho, sigma, constant=True, init_dist=pm.Normal.dist(0, 10), observed=y)
    return model, ["rho", "sigma"]


def lasso(rows: int = 300, columns: int = 40, seed: int = 36) -> Workload:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    with pm.Model() as model:
        b = pm.Laplace("b", 0, pm.Exponential("scale", 1), shape=columns)
        pm.Normal("y", x @ b, pm.HalfNormal("sigma", 2), observed=rng.normal(x[:, :4] @ [2, -1, 1, 3]))
    return model, ["scale", "b", "sigma"]


def varying_slopes(rows: int = 900, groups: int = 85, seed: int = 37) -> Workload:
    """Intercepts and slopes by group, non-centred."""
    rng = np.random.default_rng(seed)
    group, x = rng.integers(groups, size=rows), rng.random(rows) < 0.3
    y = rng.normal(rng.normal(1.5, 0.3, groups)[group] + rng.normal(-0.6, 0.2, groups)[group] * x, 0.7)
    with pm.Model() as model:
        mean, spread = pm.Normal("mean", 0, 5, shape=(2, 1)), pm.Exponential("spread", 1, shape=(2, 1))
        line = mean + spread * pm.Normal("offset", shape=(2, groups))
        pm.Normal("y", line[0, group] + line[1, group] * x, pm.Exponential("sigma", 1), observed=y)
    return model, ["mean", "spread", "sigma"]


def overdispersed(rows: int = 1500, seed: int = 38) -> Workload:
    """A negative binomial regression."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 5))
    y = rng.negative_binomial(3, 3 / (3 + np.exp(1 + x @ rng.normal(0, 0.3, 5))))
    with pm.Model() as model:
        mu = pm.math.exp(pm.Normal("a", 0, 5) + x @ pm.Normal("b", 0, 1, shape=5))
        pm.NegativeBinomial("y", mu=mu, alpha=pm.Exponential("alpha", 0.2), observed=y)
    return model, ["a", "b", "alpha"]


def factorisation(ratings: int = 20_000, seed: int = 39) -> Workload:
    """A sparse matrix of rank three. Its factors can rotate, so only fitted values are compared."""
    rng = np.random.default_rng(seed)
    row, column = rng.integers(600, size=ratings), rng.integers(300, size=ratings)
    y = rng.normal((rng.normal(size=(600, 3))[row] * rng.normal(size=(300, 3))[column]).sum(1), 0.5)
    with pm.Model() as model:
        fit = (pm.Normal("left", shape=(600, 3))[row] * pm.Normal("right", shape=(300, 3))[column]).sum(1)
        pm.Deterministic("fitted", fit[:5])
        pm.Normal("y", fit, pm.HalfNormal("sigma", 1), observed=y)
    return model, ["sigma", "fitted"]


def blocks_in_a_network(nodes: int = 150, seed: int = 41) -> Workload:
    """A stochastic block model. Its labels cannot be summed out, so NUTS has no form of it."""
    rng = np.random.default_rng(seed)
    block, (i, j) = rng.integers(3, size=nodes), np.triu_indices(nodes, 1)
    y = rng.random(len(i)) < np.where(block[i] == block[j], 0.2, 0.07)
    with pm.Model() as model:
        z = pm.Categorical("z", np.ones(3) / 3, shape=nodes, initval=block)
        within, between = pm.Beta("within", 1, 1), pm.Beta("between", 1, 1)
        pm.Bernoulli("y", pt.where(pt.eq(z[i], z[j]), within, between), observed=y)
    return model, ["within", "between"]


NUTS = {"nutpie": 1, "nutpie-low-rank": 1}
HELD_OUT = {
    "occupancy": Case(occupancy, NUTS, marginal=partial(occupancy, marginal=True)),
    "survival": Case(survival, NUTS),
    "ordinal": Case(ordinal, NUTS),
    "confusion": Case(confusion, NUTS, marginal=partial(confusion, marginal=True)),
    "autoregression": Case(autoregression, NUTS),
    "lasso": Case(lasso, NUTS),
    "varying_slopes": Case(varying_slopes, NUTS),
    "overdispersed": Case(overdispersed, NUTS),
    "factorisation": Case(factorisation, {"nutpie": 1}),
    "blocks_in_a_network": Case(blocks_in_a_network, {"pymc": 4}),
}
