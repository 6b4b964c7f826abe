"""Latent counts, presences and change points."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from validation.case import Case, case
from validation.exact import grid, midpoints, moments_of, normal_nodes, states, weighted
from validation.moments import Moments


@case
def change_point():
    years = np.arange(1900, 1980)
    y = np.random.default_rng(1).poisson(np.where(years < 1935, 3, 1.2))
    with pm.Model() as model:
        switch = pm.DiscreteUniform("switch", years.min(), years.max())
        early, late = pm.Exponential("early", 1), pm.Exponential("late", 1)
        pm.Poisson("y", pm.math.switch(switch >= years, early, late), observed=y)

    def answer():
        before = np.arange(1, len(y) + 1)
        shape, rate = (
            1 + np.array([y.cumsum(), y.sum() - y.cumsum()]),
            1 + np.array([before, len(y) - before]),
        )
        early, late = (moments_of(stats.gamma(a, scale=1 / b)) for a, b in zip(shape, rate, strict=True))
        evidence = (special.gammaln(shape) - shape * np.log(rate)).sum(0)
        return weighted(evidence, switch=years, early=early, late=late)

    return Case(model, answer)


@case
def occupancy():
    rng = np.random.default_rng(2)
    y = rng.binomial(1, 0.35 * (rng.random((40, 1)) < 0.6), (40, 4))
    with pm.Model() as model:
        present = pm.Bernoulli("present", pm.Beta("psi", 1, 1), shape=40, initval=np.ones(40, int))
        pm.Bernoulli("y", present[:, None] * pm.Beta("p", 1, 1), observed=y)

    def answer():
        psi, p = grid(midpoints(0, 1), midpoints(0, 1))
        if_present = psi[:, None] * p[:, None] ** y.sum(1) * (1 - p[:, None]) ** (4 - y.sum(1))
        mass = if_present + (1 - psi[:, None]) * ~y.any(1)
        present = moments_of(stats.bernoulli(if_present / mass))
        return weighted(np.log(mass).sum(1), psi=psi, p=p, present=present)

    return Case(model, answer)


@case
def n_mixture():
    rng = np.random.default_rng(3)
    y = rng.binomial(rng.poisson(5, (20, 1)), 0.55, (20, 4))
    with pm.Model() as model:
        n = pm.Poisson("n", pm.Gamma("rate", 5, 1), shape=20, initval=y.max(1) + 1)
        pm.Binomial("y", n[:, None], pm.Beta("p", 4, 4), observed=y)

    def answer():
        rates, ps, n = midpoints(1, 22, 140), midpoints(0.05, 0.95, 90), np.arange(70)
        seen = stats.binom.pmf(y[..., None], n, ps[:, None, None, None]).prod(2)
        prior = stats.poisson.pmf(n, rates[:, None])
        mass, first, second = (np.einsum("rn,psn->rps", prior * n**k, seen).reshape(-1, 20) for k in range(3))
        rate, p = grid(rates, ps)
        log_weight = np.log(mass).sum(1) + stats.gamma.logpdf(rate, 5) + stats.beta.logpdf(p, 4, 4)
        return weighted(
            log_weight, rate=rate, p=p, n=Moments(first / mass, second / mass - (first / mass) ** 2)
        )

    return Case(model, answer, effort=4)


@case
def capture_recapture(Mh_data):
    """Each animal has its own chance of capture, and the data are padded with animals never seen."""
    y, visits = Mh_data.y, Mh_data.T
    with pm.Model() as model:
        real = pm.Bernoulli("real", pm.Uniform("omega"), shape=len(y), initval=np.ones(len(y), int))
        logit = pm.Normal("logit", pm.Normal("mu", 0, 1), pm.HalfNormal("sigma", 1), shape=len(y))
        pm.Binomial("y", visits, real * pm.math.sigmoid(logit), observed=y)
        pm.Deterministic("population", real.sum())

    def answer():
        omega, mu, sigma = grid(midpoints(0.1, 1, 90), midpoints(-4, 1, 60), midpoints(0, 4, 50))
        times, animals = np.arange(visits + 1), np.bincount(y, minlength=visits + 1)
        mass = np.zeros((len(mu), visits + 1))
        for node, log_weight in zip(*normal_nodes(), strict=True):
            p = special.expit(mu + sigma * node)[:, None]
            mass += np.exp(log_weight) * omega[:, None] * p**times * (1 - p) ** (visits - times)
        unseen = stats.binom(animals[0], mass[:, 0] / (mass[:, 0] + 1 - omega), loc=animals[1:].sum())
        mass[:, 0] += 1 - omega
        log_weight = np.log(mass) @ animals - (mu**2 + sigma**2) / 2
        return weighted(log_weight, omega=omega, mu=mu, sigma=sigma, population=moments_of(unseen))

    return Case(model, answer, effort=4)


@case
def tagged_fish():
    with pm.Model() as model:
        population = pm.DiscreteUniform("population", 150, 20_000, initval=600)
        pm.HyperGeometric("recaptured", N=population, k=100, n=80, observed=14)
    size = np.arange(166, 20_001)
    return Case(model, lambda: weighted(stats.hypergeom.logpmf(14, size, 100, 80), population=size))


@case
def eggs_and_chicks():
    """An unbounded count sets the support of another, which sets the support of the data."""
    with pm.Model() as model:
        eggs = pm.NegativeBinomial("eggs", mu=20, alpha=4)
        chicks = pm.Binomial("chicks", eggs, 0.6)
        pm.Binomial("ringed", chicks, 0.5, observed=[7, 9, 6])

    def answer():
        eggs, chicks = grid(np.arange(200), np.arange(200))
        prior = stats.nbinom.logpmf(eggs, 4, 4 / 24) + stats.binom.logpmf(chicks, eggs, 0.6)
        return weighted(
            prior + stats.binom.logpmf([[7], [9], [6]], chicks, 0.5).sum(0), eggs=eggs, chicks=chicks
        )

    return Case(model, answer)


@case
def large_count():
    with pm.Model() as model:
        pm.Binomial("detected", pm.Poisson("emitted", 2e6), 0.01, observed=20_250)
    return Case(model, lambda: {"emitted": moments_of(stats.poisson(2e6 * 0.99, loc=20_250))})


@case
def missing_labels():
    labels = np.ma.masked_equal([1, 0, -1, 1, 1, -1, 0, 0, -1, 1], -1)
    y = np.array([2.2, 0.1, 1.0, 1.7, 2.9, -0.3, 0.4, -0.8, 1.9, 1.1])
    with pm.Model() as model:
        label = pm.Bernoulli("label", pm.Beta("p", 2, 2), observed=labels)
        pm.Normal("y", pm.Normal("effect", 0, 3) * label, 1, observed=y)

    def answer():
        missing = states([0, 1], 3)
        full = np.tile(labels.data, (8, 1))
        full[:, labels.mask] = missing
        ones = full.sum(1)
        precision = ones + 1 / 9
        effect = Moments(full @ y / precision, 1 / precision)
        evidence = special.betaln(2 + ones, 12 - ones) + (effect.mean**2 * precision - np.log(precision)) / 2
        return weighted(
            evidence, label_unobserved=missing, effect=effect, p=moments_of(stats.beta(2 + ones, 12 - ones))
        )

    return Case(model, answer)


@case
def unknown_order():
    """A latent integer decides how many terms of a polynomial count."""
    x = np.linspace(-1, 1, 15)
    basis = np.polynomial.legendre.legvander(x, 3)
    y = np.random.default_rng(4).normal(basis @ [0.5, 1, 0.4, 0], 0.6)
    with pm.Model() as model:
        active = pt.arange(4) <= pm.Categorical("order", [0.25] * 4)
        pm.Normal("y", (basis * pt.where(active, pm.Normal("b", 0, 1, shape=4), 0)).sum(1), 0.6, observed=y)

    def answer():
        covariances = [basis[:, :k] @ basis[:, :k].T + 0.36 * np.eye(15) for k in range(1, 5)]
        return weighted(
            [stats.multivariate_normal.logpdf(y, cov=cov) for cov in covariances], order=np.arange(4)
        )

    return Case(model, answer, effort=2)
