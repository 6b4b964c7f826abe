"""The workloads as cases: each one's target, and its forms for the peers."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from scipy import stats

from benchmarks import workloads
from benchmarks.case import Case, Jags, MarkovField, observed
from benchmarks.workloads import Workload


def covariate(model: pm.Model, ndim: int, kind: str = "f") -> np.ndarray:
    """The one unnamed constant of that rank and dtype kind with a row for each observation."""
    constants = (each.data for each in ancestors([model["y"]]) if isinstance(each, pt.TensorConstant))
    rows = len(observed(model))
    (found,) = (
        each for each in constants if (each.ndim, each.dtype.kind) == (ndim, kind) and len(each) == rows
    )
    return found


def grid_field(model: pm.Model, levels: list[int], noise: float, coupling: float) -> MarkovField:
    y = observed(model)
    site = np.arange(y.size).reshape(y.shape)
    pairs = [(site[1:], site[:-1]), (site[:, 1:], site[:, :-1])]
    edges = np.vstack([np.column_stack([one.ravel(), other.ravel()]) for one, other in pairs])
    return MarkovField(-0.5 * ((y.reshape(-1, 1) - levels) / noise) ** 2, edges, coupling)


def nmixture_marginal(most: int = 40) -> Workload:
    """Counts above `most` have negligible mass, and terms in the data alone are computed once."""
    y, n = observed(workloads.nmixture()[0]), np.arange(most)
    constant = stats.binom.logpmf(y[:, :, None], n, 0.5).sum(1) + stats.poisson.logpmf(n, 1)
    weights = np.exp(constant + y.shape[1] * n * np.log(2))
    with pm.Model() as model:
        rate, p = pm.Gamma("rate", 2, 0.4), pm.Beta("p", 1, 1)
        totals = pt.dot(weights, pt.exp(n * (pt.log(rate) + y.shape[1] * pt.log1p(-p))))
        pm.Potential("y", pt.log(totals).sum() - len(y) * rate + y.sum() * pm.math.logit(p))
    return model, ["rate", "p"]


def hmm_marginal() -> Workload:
    """The forward algorithm, rescaled at each step."""
    y = observed(workloads.hmm()[0])

    def forward(emission, belief, move):
        joint = (belief[:, None] * move).sum(0) * emission
        return joint / joint.sum(), joint.sum()

    with pm.Model() as model:
        move = pm.Dirichlet("move", np.ones((3, 3)))
        mu = pm.Normal("mu", 0, 10, shape=3, initval=np.array([-2.0, 0, 2]))
        emissions = pt.exp(pm.logp(pm.Normal.dist(mu, tau=pm.Gamma("tau", 2, 1)), y[:, None]))
        first = emissions[0].sum()
        _, scales = pytensor.scan(
            forward, emissions[1:], [emissions[0] / first, None], move, return_updates=False
        )
        pm.Potential("y", pt.log(first) + pt.log(scales).sum())
    return model, ["move", "mu", "tau"]


MIXTURE = """
    w ~ ddirch(rep(1, 3))
    for (k in 1:3) { mu[k] ~ dnorm(0, 0.01); tau[k] ~ dgamma(2, 1) }
    for (i in 1:length(y)) { z[i] ~ dcat(w); y[i] ~ dnorm(mu[z[i]], tau[z[i]]) }
"""
SPIKE_SLAB = """
    pi ~ dbeta(1, 1); tau ~ dgamma(1, 1)
    for (j in 1:length(x[1, ])) { included[j] ~ dbern(pi); beta[j] ~ dnorm(0, 1) }
    signal <- beta[1:10]
    fit <- x %*% (included * beta)
    for (i in 1:length(y)) { y[i] ~ dnorm(fit[i], tau) }
"""
HIERARCHICAL = """
    mu_a ~ dnorm(0, 0.01); b ~ dnorm(0, 0.01)
    sigma_a ~ dnorm(0, 0.25) T(0, ); sigma ~ dnorm(0, 0.25) T(0, )
    for (g in 1:max(group)) { a[g] ~ dnorm(mu_a, 1 / sigma_a^2) }
    for (i in 1:length(y)) { y[i] ~ dnorm(a[group[i]] + b * x[i], 1 / sigma^2) }
"""
LOGISTIC = """
    for (j in 1:length(x[1, ])) { beta[j] ~ dnorm(0, 0.16) }
    for (i in 1:length(y)) { y[i] ~ dbern(ilogit(inprod(x[i, ], beta))) }
"""
NMIXTURE = """
    rate ~ dgamma(2, 0.4); p ~ dbeta(1, 1)
    for (i in 1:length(y[, 1])) {
        n[i] ~ dpois(rate)
        for (j in 1:length(y[1, ])) { y[i, j] ~ dbin(p, n[i]) }
    }
"""
HMM = """
    tau ~ dgamma(2, 1)
    for (k in 1:3) { move[k, 1:3] ~ ddirch(rep(1, 3)); mu[k] ~ dnorm(0, 0.01) }
    z[1] ~ dcat(rep(1, 3))
    for (t in 2:length(y)) { z[t] ~ dcat(move[z[t - 1], ]) }
    for (t in 1:length(y)) { y[t] ~ dnorm(mu[z[t]], tau) }
"""


def design_matrix(model: pm.Model) -> dict:
    return {"x": covariate(model, 2)}


def slope_and_group(model: pm.Model) -> dict:
    return {"x": covariate(model, 1), "group": covariate(model, 1, "i") + 1}


ising_field = partial(grid_field, levels=[-1, 1], noise=1, coupling=0.6)
potts_field = partial(grid_field, levels=[0, 1, 2, 3], noise=0.6, coupling=0.6)
SPIN_PEERS = {"thrml": 1, "dwave": 1}

WORKLOADS = {
    "ising": Case(workloads.ising, SPIN_PEERS, 5, "thrml", markov_field=ising_field),
    "ising512": Case(partial(workloads.ising, 512), SPIN_PEERS, 5, "thrml", markov_field=ising_field),
    "potts": Case(workloads.potts, {"thrml": 1}, 5, "thrml", markov_field=potts_field),
    "mixture": Case(
        workloads.mixture,
        {"nutpie": 2, "nutpie-low-rank": 1},
        5,
        "nutpie",
        marginal=partial(workloads.mixture, marginal=True),
        jags=Jags(MIXTURE),
    ),
    "spike_slab": Case(workloads.spike_slab, {"pymc": 6}, 200, "pymc", jags=Jags(SPIKE_SLAB, design_matrix)),
    "hierarchical": Case(
        workloads.hierarchical, {"nutpie": 1}, 10, "nutpie", jags=Jags(HIERARCHICAL, slope_and_group)
    ),
    "logistic": Case(
        workloads.logistic, {"nutpie": 1}, 2, "nutpie", jags=Jags(LOGISTIC, design_matrix, glm=True)
    ),
    "nmixture": Case(
        workloads.nmixture,
        {"jags": 8, "nutpie-low-rank": 1},
        20,
        "jags",
        marginal=nmixture_marginal,
        jags=Jags(NMIXTURE),
    ),
    "hmm": Case(workloads.hmm, {"jags": 6}, 50, "jags", marginal=hmm_marginal, jags=Jags(HMM)),
}
