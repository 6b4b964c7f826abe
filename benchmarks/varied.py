"""Models of other kinds, on simulated data, which guided tuning too. Each aims at 2x its best peer."""

from functools import partial

import networkx as nx
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.spatial import Delaunay

from benchmarks.case import Case, Jags, MarkovField, observed
from benchmarks.workloads import Workload


def failure_rates(units: int = 12, seed: int = 11) -> Workload:
    """A small Gamma-Poisson hierarchy with exposures."""
    rng = np.random.default_rng(seed)
    hours = rng.uniform(2, 100, units)
    y = rng.poisson(hours * rng.gamma(1.5, 0.4, units))
    with pm.Model() as model:
        alpha, beta = pm.Exponential("alpha", 1), pm.Gamma("beta", 1, 0.5)
        rate = pm.Gamma("rate", alpha, beta, shape=units)
        pm.Poisson("y", rate * pm.Data("hours", hours), observed=y)
    return model, ["alpha", "beta", "rate"]


def change_point(years: int = 110, seed: int = 12, marginal: bool = False) -> Workload:
    """Counts whose rate drops in an unknown year."""
    year = np.arange(years)
    y = np.random.default_rng(seed).poisson(np.where(year < 40, 3.0, 1.0))
    with pm.Model() as model:
        early, late = pm.Exponential("early", 1), pm.Exponential("late", 1)
        if marginal:
            before, after = (pm.logp(pm.Poisson.dist(rate), y) for rate in (early, late))
            pm.Potential("y", after.sum() + pt.logsumexp(pt.cumsum(before - after)))
        else:
            last = pm.DiscreteUniform("last", 0, years - 1)
            pm.Poisson("y", pm.math.switch(year <= last, early, late), observed=y)
    return model, ["early", "late"]


def robust(rows: int = 400, seed: int = 13) -> Workload:
    """Student-t regression on raw predictors, written term by term."""
    rng = np.random.default_rng(seed)
    age, height, smokes = rng.uniform(20, 70, rows), rng.normal(170, 9, rows), rng.random(rows) < 0.3
    y = -40 + 0.2 * age + 0.6 * height - 2 * smokes + 5 * rng.standard_t(4, rows)
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 100), pm.Normal("b", 0, 10, shape=3)
        fit = a + b[0] * age + b[1] * height + b[2] * smokes
        pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=fit, sigma=pm.HalfCauchy("sigma", 5), observed=y)
    return model, ["a", "b", "nu", "sigma"]


def neighbour_pairs(places: np.ndarray) -> np.ndarray:
    """The edges of a planar map: each place's neighbours in the Delaunay triangulation."""
    sides = Delaunay(places).simplices[:, [[0, 1], [1, 2], [0, 2]]].reshape(-1, 2)
    return np.unique(np.sort(sides), axis=0).astype(int)


def disease_map(areas: int = 300, seed: int = 14, by_edges: bool = False) -> Workload:
    """Poisson counts with a proper CAR field. `by_edges` spares NUTS the dense adjacency matrix."""
    rng = np.random.default_rng(seed)
    left, right = neighbour_pairs(rng.random((areas, 2))).T
    adjacency = np.zeros((areas, areas))
    adjacency[left, right] = adjacency[right, left] = 1
    degree, x, expected = adjacency.sum(1), rng.normal(size=areas), rng.uniform(5, 50, areas)
    root = np.linalg.cholesky(2 * (np.diag(degree) - 0.9 * adjacency))
    y = rng.poisson(expected * np.exp(0.2 * x + np.linalg.solve(root.T, rng.normal(size=areas))))
    with pm.Model() as model:
        a, b, tau = pm.Normal("a", 0, 5), pm.Normal("b", 0, 5), pm.Gamma("tau", 2, 0.5)
        if by_edges:
            phi = pm.Flat("phi", shape=areas)
            energy = (degree * phi**2).sum() - 2 * 0.9 * (phi[left] * phi[right]).sum()
            pm.Potential("car", (areas * pt.log(tau) - tau * energy) / 2)
        else:
            phi = pm.CAR("phi", np.zeros(areas), adjacency, 0.9, tau)
        pm.Poisson("y", pt.exp(np.log(expected) + a + b * x + phi), observed=y)
    return model, ["a", "b", "tau"]


def rasch(people: int = 300, items: int = 20, seed: int = 15) -> Workload:
    """Item responses, by broadcasting over named dimensions."""
    rng = np.random.default_rng(seed)
    y = rng.logistic(size=(people, items)) < rng.normal(0, 1.2, (people, 1)) - rng.normal(size=items)
    with pm.Model(coords={"person": range(people), "item": range(items)}) as model:
        ability = pm.Normal("ability", 0, pm.HalfNormal("spread", 2), dims="person")
        difficulty = pm.Normal("difficulty", 0, 3, dims="item")
        pm.Bernoulli("y", pm.math.invlogit(ability[:, None] - difficulty), observed=y.astype(int))
    return model, ["spread", "difficulty"]


def latent_class(people: int = 1000, tests: int = 6, seed: int = 16, marginal: bool = False) -> Workload:
    """Diagnostic tests with no gold standard."""
    rng = np.random.default_rng(seed)
    ill = rng.random((people, 1)) < 0.3
    y = rng.binomial(1, np.where(ill, rng.uniform(0.7, 0.9, tests), rng.uniform(0.05, 0.2, tests)))
    with pm.Model() as model:
        prevalence = pm.Beta("prevalence", 1, 1)
        hit, alarm = pm.Beta("hit", 6, 2, shape=tests), pm.Beta("alarm", 2, 6, shape=tests)
        if marginal:
            patterns, counts = np.unique(y, axis=0, return_counts=True)
            if_ill, if_well = (pm.logp(pm.Bernoulli.dist(p), patterns).sum(1) for p in (hit, alarm))
            each = pt.logaddexp(pt.log(prevalence) + if_ill, pt.log1p(-prevalence) + if_well)
            pm.Potential("y", (counts * each).sum())
        else:
            z = pm.Bernoulli("z", prevalence, shape=people, initval=(y.mean(1) >= 0.5).astype(int))
            pm.Bernoulli("y", z[:, None] * hit + (1 - z[:, None]) * alarm, observed=y)
    return model, ["prevalence", "hit", "alarm"]


def crossed(rows: int = 20_000, seed: int = 17) -> Workload:
    """Ratings with crossed effects of raters and items, a few of which are far more popular."""
    rng = np.random.default_rng(seed)
    raters, items = rows // 40, rows // 200
    rater, item = rng.integers(raters, size=rows), rng.choice(items, rows, p=rng.dirichlet(np.ones(items)))
    y = rng.normal(3 + rng.normal(0, 0.5, raters)[rater] + rng.normal(0, 0.8, items)[item])
    with pm.Model() as model:
        spread = pm.Exponential("spread", 1, shape=2)
        leniency = pm.Normal("leniency", 0, spread[0], shape=raters)
        quality = pm.Normal("quality", pm.Normal("mean", 0, 10), spread[1], shape=items)
        fit = leniency[pm.Data("rater", rater)] + quality[pm.Data("item", item)]
        pm.Normal("y", fit, pm.Exponential("sigma", 1), observed=y)
    return model, ["mean", "spread", "sigma"]


def network(people: int = 5000, seed: int = 18) -> Workload:
    """A hidden trait that friends tend to share, seen through counts, on a small-world graph."""
    edges = np.array(nx.connected_watts_strogatz_graph(people, 6, 0.2, seed=seed).edges)
    trait = np.sin(np.arange(people) / 40) > 0
    y = np.random.default_rng(seed).poisson(1 + 2 * trait)
    with pm.Model() as model:
        z, friends = pm.Bernoulli("z", 0.5, shape=people), pm.Data("friends", edges)
        pm.Potential("alike", -0.3 * pt.neq(z[friends[:, 0]], z[friends[:, 1]]).sum())
        pm.Poisson("y", 1 + 2 * z, observed=y)
    return model, []


def network_field(model: pm.Model) -> MarkovField:
    rates = np.array([1.0, 3.0])
    return MarkovField(observed(model)[:, None] * np.log(rates) - rates, model["friends"].get_value(), 0.3)


def grouped_counts(rows: int = 5000, groups: int = 100, seed: int = 40) -> Workload:
    """A Poisson regression with non-centred group effects."""
    rng = np.random.default_rng(seed)
    group, x = rng.integers(groups, size=rows), rng.normal(size=(rows, 4))
    y = rng.poisson(np.exp(0.5 + x @ [0.3, -0.2, 0.1, 0] + rng.normal(0, 0.5, groups)[group]))
    with pm.Model() as model:
        effect = pm.HalfNormal("spread", 1) * pm.Normal("offset", shape=groups)
        fit = pm.Normal("a", 0, 5) + pm.math.dot(x, pm.Normal("b", 0, 1, shape=4)) + effect[group]
        pm.Poisson("y", pm.math.exp(fit), observed=y)
    return model, ["spread", "a", "b"]


FAILURE_RATES = """
    alpha ~ dexp(1); beta ~ dgamma(1, 0.5)
    for (i in 1:length(y)) { rate[i] ~ dgamma(alpha, beta); y[i] ~ dpois(rate[i] * hours[i]) }
"""
CHANGE_POINT = """
    early ~ dexp(1); late ~ dexp(1); last ~ dcat(rep(1, length(y)))
    rate <- c(early, late)
    for (t in 1:length(y)) { y[t] ~ dpois(rate[1 + (t > last)]) }
"""
RASCH = """
    spread ~ dnorm(0, 0.25) T(0, )
    for (j in 1:length(y[1, ])) { difficulty[j] ~ dnorm(0, 1 / 9) }
    for (i in 1:length(y[, 1])) {
        ability[i] ~ dnorm(0, 1 / spread^2)
        for (j in 1:length(y[1, ])) { y[i, j] ~ dbern(ilogit(ability[i] - difficulty[j])) }
    }
"""
LATENT_CLASS = """
    prevalence ~ dbeta(1, 1)
    for (j in 1:length(y[1, ])) { p[1, j] ~ dbeta(2, 6); p[2, j] ~ dbeta(6, 2) }
    alarm <- p[1, ]; hit <- p[2, ]
    for (i in 1:length(y[, 1])) {
        z[i] ~ dbern(prevalence)
        for (j in 1:length(y[1, ])) { y[i, j] ~ dbern(p[z[i] + 1, j]) }
    }
"""
CROSSED = """
    mean ~ dnorm(0, 0.01); sigma ~ dexp(1); spread[1] ~ dexp(1); spread[2] ~ dexp(1)
    for (r in 1:(max(rater) + 1)) { leniency[r] ~ dnorm(0, 1 / spread[1]^2) }
    for (k in 1:(max(item) + 1)) { quality[k] ~ dnorm(mean, 1 / spread[2]^2) }
    for (i in 1:length(y)) { y[i] ~ dnorm(leniency[rater[i] + 1] + quality[item[i] + 1], 1 / sigma^2) }
"""

VARIED = {
    "failure_rates": Case(failure_rates, {"nutpie-low-rank": 1}, jags=Jags(FAILURE_RATES)),
    "change_point": Case(
        change_point, {"nutpie": 1}, marginal=partial(change_point, marginal=True), jags=Jags(CHANGE_POINT)
    ),
    "robust": Case(robust, {"nutpie-low-rank": 1}),
    "disease_map": Case(disease_map, {"nutpie": 1}, marginal=partial(disease_map, by_edges=True)),
    "rasch": Case(rasch, {"nutpie": 1}, jags=Jags(RASCH, glm=True)),
    "latent_class": Case(
        latent_class, {"nutpie": 1}, marginal=partial(latent_class, marginal=True), jags=Jags(LATENT_CLASS)
    ),
    "crossed": Case(crossed, {"nutpie": 1}, jags=Jags(CROSSED, glm=True)),
    "grouped_counts": Case(grouped_counts, {"nutpie-low-rank": 1}),
    "network": Case(network, {"thrml": 1, "dwave": 1}, markov_field=network_field),
}
