"""Finite models, small enough to enumerate."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from validation.case import Case, case
from validation.exact import states, weighted


@case
def sprinkler():
    wet = np.array([[0.01, 0.9], [0.9, 0.99]])
    with pm.Model() as model:
        cloudy = pm.Bernoulli("cloudy", 0.5)
        sprinkler = pm.Bernoulli("sprinkler", pm.math.switch(cloudy, 0.1, 0.5))
        rain = pm.Bernoulli("rain", 0.2 + 0.6 * cloudy)
        pm.Bernoulli("wet", pt.constant(wet)[sprinkler, rain], observed=1)

    def answer():
        c, s, r = states([0, 1], 3).T
        mass = stats.bernoulli.pmf(s, 0.5 - 0.4 * c) * stats.bernoulli.pmf(r, 0.2 + 0.6 * c) * wet[s, r]
        return weighted(np.log(mass), cloudy=c, sprinkler=s, rain=r)

    return Case(model, answer)


@case
def noisy_or():
    rng = np.random.default_rng(1)
    strength = rng.uniform(0.3, 0.9, (14, 10)) * (rng.random((14, 10)) < 0.3)
    prevalence, findings = rng.uniform(0.05, 0.3, 10), rng.integers(2, size=14)
    with pm.Model() as model:
        disease = pm.Bernoulli("disease", prevalence)
        pm.Bernoulli("findings", 1 - 0.95 * pt.prod(1 - strength * disease, axis=1), observed=findings)

    def answer():
        d = states([0, 1], 10)
        likelihood = stats.bernoulli.logpmf(findings, 1 - 0.95 * np.exp(d @ np.log1p(-strength).T)).sum(1)
        return weighted(likelihood + d @ special.logit(prevalence), disease=d)

    return Case(model, answer)


@case
def ising_torus():
    y = np.random.default_rng(2).normal(0.3, 1.5, (3, 4))
    with pm.Model() as model:
        s = 2 * pm.Bernoulli("z", 0.5, shape=(3, 4)) - 1
        agreement = pm.Deterministic("agreement", (s * (pt.roll(s, 1, 0) + pt.roll(s, -1, 1))).sum())
        pm.Potential("coupling", 0.25 * agreement)
        pm.Normal("y", s, 1.5, observed=y)

    def answer():
        s = states([-1, 1], 12).reshape(-1, 3, 4)
        agreement = (s * (np.roll(s, 1, 1) + np.roll(s, 1, 2))).sum((1, 2))
        return weighted(0.25 * agreement + (s * y).sum((1, 2)) / 1.5**2, z=(s + 1) / 2, agreement=agreement)

    return Case(model, answer)


@case
def boltzmann_machine():
    rng = np.random.default_rng(3)
    coupling = rng.normal(0, 0.6, (10, 10)) * (rng.random((10, 10)) < 0.4)
    bias = rng.normal(size=10)
    with pm.Model() as model:
        s = pm.Bernoulli("s", logit_p=bias)
        pm.Deterministic("quadratic", pm.Potential("energy", s @ coupling @ s))

    def answer():
        s = states([0, 1], 10)
        quadratic = np.einsum("ni,ij,nj->n", s, coupling, s)
        return weighted(quadratic + s @ bias, s=s, quadratic=quadratic)

    return Case(model, answer)


@case
def graph_colouring():
    """Hard constraints. Four colours on a path or a ring leave every colouring reachable."""
    left, right = np.arange(6), (np.arange(6) + 1) % 6
    taste = np.random.default_rng(4).dirichlet(np.full(4, 3), 6)
    with pm.Model() as model:
        colour = pm.Categorical("colour", taste, initval=left % 2)
        pm.Potential("proper", pt.switch(pt.eq(colour[left], colour[right]), -np.inf, 0))

    def answer():
        colour = states(range(4), 6)
        colour = colour[(colour[:, left] != colour[:, right]).all(1)]
        return weighted(np.log(taste[left, colour]).sum(1), colour=colour)

    return Case(model, answer)


@case
def locked_bits():
    """Neither bit can move alone."""
    with pm.Model() as model:
        x, y = pm.Bernoulli("x", 0.3, initval=1), pm.Bernoulli("y", 0.6, initval=0)
        pm.Potential("exactly_one", pm.math.log(pm.math.eq(x + y, 1)))
    return Case(
        model, lambda: weighted(np.log([0.3 * 0.4, 0.7 * 0.6]), x=np.array([1, 0]), y=np.array([0, 1]))
    )


@case
def hidden_dice():
    with pm.Model() as model:
        dice = pm.DiscreteUniform("dice", 1, 6, shape=4)
        pm.Normal("total", dice.sum(), 2, observed=17)
        pm.Poisson("highest", dice.max(), observed=[3, 5])
        pm.Laplace("running", pt.cumsum(dice)[1:3], 2, observed=[5, 11])

    def answer():
        dice = states(range(1, 7), 4)
        log_weight = stats.norm.logpdf(17, dice.sum(1), 2) + stats.poisson.logpmf(
            [[3], [5]], dice.max(1)
        ).sum(0)
        return weighted(log_weight - abs(dice.cumsum(1)[:, 1:3] - [5, 11]).sum(1) / 2, dice=dice)

    return Case(model, answer)


@case
def latent_multinomial():
    p, seen = np.array([0.1, 0.2, 0.3, 0.4]), np.array([2, 0, 3, 1])
    with pm.Model() as model:
        pm.Binomial("seen", pm.Multinomial("counts", 12, p, initval=[3, 3, 3, 3]), 0.5, observed=seen)

    def answer():
        counts = states(range(13), 4)
        counts = counts[counts.sum(1) == 12]
        log_weight = stats.multinomial.logpmf(counts, 12, p) + stats.binom.logpmf(seen, counts, 0.5).sum(1)
        return weighted(log_weight, counts=counts)

    return Case(model, answer)


@case
def markov_chain():
    from pymc_extras.distributions import DiscreteMarkovChain

    move = np.array([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.25, 0.05, 0.7]])
    first, y = np.array([0.5, 0.3, 0.2]), np.array([0.2, -0.4, 1.1, 1.6, 0.7, 2.4, 1.9, 0.1])
    with pm.Model() as model:
        z = DiscreteMarkovChain("z", P=move, init_dist=pm.Categorical.dist(first), shape=8)
        pm.Normal("y", z, 0.8, observed=y)

    def answer():
        z = states(range(3), 8)
        prior = np.log(first[z[:, 0]]) + np.log(move[z[:, :-1], z[:, 1:]]).sum(1)
        return weighted(prior + stats.norm.logpdf(y, z, 0.8).sum(1), z=z)

    return Case(model, answer)
