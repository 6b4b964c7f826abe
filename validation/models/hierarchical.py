"""Random effects, with the BUGS classics."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

from validation.case import Case, case
from validation.exact import (
    grid,
    linear_model,
    midpoints,
    moments_of,
    normal_nodes,
    part,
    ridge_model,
    weighted,
)
from validation.moments import Moments
from validation.nuts import nuts


def _centred(design, y, noise_sd, fixed_sd, groups):
    """Integrate out fixed effects and then groups of effects, each centred on one of the fixed ones.

    `groups` holds (size, the fixed effect at its centre, its sd at each point of the grid).
    """
    contrast, start = np.eye(design.shape[1]), len(fixed_sd)
    sd = [np.tile(fixed_sd, (len(noise_sd), 1))]
    for size, centre, group_sd in groups:
        contrast[start : start + size, centre] = -1
        sd.append(np.repeat(group_sd[:, None], size, axis=1))
        start += size
    sd = np.hstack(sd)
    evidence, b = linear_model(design, y, noise_sd, (contrast.T / row**2 @ contrast for row in sd))
    return evidence - np.log(sd).sum(1), b


def _schools(data, centred):
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, dims="school")
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("offset", dims="school"), dims="school")
        pm.Normal("y", theta, data.sigma, observed=data.y, dims="school")

    def answer():
        tau, design = midpoints(0, 150, 3000), np.c_[np.zeros(8), np.diag(1 / data.sigma)]
        evidence, b = _centred(design, data.y / data.sigma, np.ones_like(tau), [5.0], [(8, 0, tau)])
        log_weight = evidence + stats.cauchy.logpdf(tau, 0, 5)
        return weighted(log_weight, mu=part(b, 0), tau=tau, theta=part(b, slice(1, None)))

    return Case(model, answer, effort=4)


@case
def schools_centred(eight_schools):
    return _schools(eight_schools, centred=True)


@case
def schools_non_centred(eight_schools):
    return _schools(eight_schools, centred=False)


@case
def radon(radon_mn):
    county, floor, y = radon_mn.county_idx - 1, radon_mn.floor_measure, radon_mn.log_radon
    with pm.Model(coords={"county": range(85)}) as model:
        a = pm.Normal("a", pm.Normal("mu", 0, 10), pm.HalfNormal("sigma_a", 1), dims="county")
        mean = a[pm.Data("county_of", county)] + pm.Normal("b", 0, 10) * pm.Data("floor", floor)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=y)

    def answer():
        sigma_a, sigma = grid(midpoints(0.1, 0.65, 30), midpoints(0.62, 0.87, 20))
        design = np.c_[np.zeros(len(y)), floor, np.eye(85)[county]]
        evidence, b = _centred(design, y, sigma, [10.0, 10], [(85, 0, sigma_a)])
        effects = {"mu": part(b, 0), "b": part(b, 1), "a": part(b, slice(2, None))}
        return weighted(evidence - (sigma_a**2 + sigma**2) / 2, sigma_a=sigma_a, sigma=sigma, **effects)

    return Case(model, answer)


@case
def rats(rats_data):
    rat, age, y = rats_data.rat - 1, rats_data.x - rats_data.xbar, rats_data.y
    with pm.Model() as model:
        tau_alpha, tau_beta, tau = (pm.Gamma(name, 0.001, 0.001) for name in ("tau_alpha", "tau_beta", "tau"))
        alpha = pm.Normal("alpha", pm.Normal("alpha_c", 0, tau=1e-6), tau=tau_alpha, shape=30)
        beta = pm.Normal("beta", pm.Normal("beta_c", 0, tau=1e-6), tau=tau_beta, shape=30)
        pm.Normal("y", alpha[rat] + beta[rat] * age, tau=tau, observed=y)
        # The variance of tau_beta itself owes much to a tail that a chain meets once in a million draws.
        pm.Deterministic("sigma_beta", tau_beta**-0.5)

    def answer():
        taus = np.exp(grid(midpoints(-7.2, -3.8, 16), midpoints(-0.7, 9, 40), midpoints(-4.5, -2.8, 14)))
        sd, member = taus**-0.5, np.eye(30)[rat]
        design = np.c_[np.zeros((len(y), 2)), member, member * age[:, None]]
        evidence, b = _centred(design, y, sd[2], [1000.0, 1000], [(30, 0, sd[0]), (30, 1, sd[1])])
        where = {"alpha_c": 0, "beta_c": 1, "alpha": slice(2, 32), "beta": slice(32, None)}
        effects = {name: part(b, index) for name, index in where.items()}
        log_weight = evidence + 0.001 * (np.log(taus) - taus).sum(0)
        return weighted(log_weight, tau_alpha=taus[0], sigma_beta=sd[1], tau=taus[2], **effects)

    return Case(model, answer)


@case
def seeds(seeds_data):
    data = seeds_data
    design = np.c_[np.ones(data.I), data.x1, data.x2, data.x1 * data.x2]

    def build(plate_effects):
        with pm.Model() as model:
            eta = design @ pm.Normal("alpha", 0, 10, shape=4) + plate_effects(pm.HalfNormal("sigma", 1))
            pm.Binomial("germinated", data.N, logit_p=eta, observed=data.n)
        return model

    reference = build(lambda sigma: pm.Deterministic("b", sigma * pm.Normal("offset", shape=data.I)))
    model = build(lambda sigma: pm.Normal("b", 0, sigma, shape=data.I))
    return Case(model, nuts(reference, "alpha", "sigma", "b"), effort=4)


@case
def pumps():
    hours = np.array([94.3, 15.7, 62.9, 126, 5.24, 31.4, 1.05, 1.05, 2.1, 10.5])
    failures = np.array([5, 1, 5, 14, 3, 19, 1, 1, 4, 22])
    with pm.Model() as model:
        theta = pm.Gamma("theta", pm.Exponential("alpha", 1), pm.Gamma("beta", 0.1, 1), shape=10)
        pm.Poisson("failures", theta * hours, observed=failures)

    def answer():
        alpha, beta = np.exp(grid(midpoints(-5, 2), midpoints(-10, 3)))
        a, b = alpha[:, None], beta[:, None]
        log_weight = stats.nbinom.logpmf(failures, a, b / (b + hours)).sum(1)
        log_weight += np.log(alpha) - alpha + 0.1 * np.log(beta) - beta
        theta = Moments((a + failures) / (b + hours), (a + failures) / (b + hours) ** 2)
        return weighted(log_weight, alpha=alpha, beta=beta, theta=theta)

    return Case(model, answer)


@case
def batting_averages():
    hits = np.random.default_rng(1).binomial(45, np.linspace(0.15, 0.45, 12))
    with pm.Model() as model:
        mean, weight = pm.Uniform("mean", 0, 1), pm.Gamma("weight", 2, 0.1)
        pm.Binomial("hits", 45, pm.Beta("skill", mean * weight, (1 - mean) * weight, shape=12), observed=hits)

    def answer():
        mean, weight = grid(midpoints(0.05, 0.7, 80), midpoints(0, 200))
        a, b = (mean * weight)[:, None], ((1 - mean) * weight)[:, None]
        log_weight = stats.betabinom.logpmf(hits, 45, a, b).sum(1) + np.log(weight) - 0.1 * weight
        return weighted(
            log_weight, mean=mean, weight=weight, skill=moments_of(stats.beta(a + hits, b + 45 - hits))
        )

    return Case(model, answer)


@case
def item_response(lsat_data):
    patterns, people = lsat_data.response, np.diff(lsat_data.culm, prepend=0)

    def parameters():
        return pm.Normal("difficulty", 0, 10, shape=5), pm.HalfNormal("slope", 2)

    with pm.Model() as model:
        difficulty, slope = parameters()
        eta = slope * pm.Normal("ability", shape=lsat_data.N)[:, None] - difficulty
        pm.Bernoulli("correct", logit_p=eta, observed=np.repeat(patterns, people, axis=0))
    with pm.Model() as marginal:
        (difficulty, slope), (nodes, log_weights) = parameters(), normal_nodes(21)
        eta = slope * nodes - difficulty[:, None]
        terms = patterns @ eta - pt.softplus(eta).sum(0) + log_weights
        pm.Potential("correct", people * pt.logsumexp(terms, axis=1))
    return Case(model, nuts(marginal), effort=2)


@case
def crossed_effects():
    rng = np.random.default_rng(2)
    subject, item = rng.integers(10, size=90), rng.integers(7, size=90)
    y = rng.normal(2 + rng.normal(size=10)[subject] + rng.normal(0, 0.8, 7)[item], 0.5)
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.Exponential("sigma_u", 1), shape=10)
        v = pm.Normal("v", shape=7) * pm.Exponential("sigma_v", 1)
        pm.Normal("y", pm.Normal("mu", 0, 5) + u[subject] + v[item], 0.5, observed=y)

    def answer():
        sigma_u, sigma_v = grid(midpoints(0, 6, 80), midpoints(0, 6, 80))
        prior_sd = np.repeat(np.c_[np.full_like(sigma_u, 5), sigma_u, sigma_v], [1, 10, 7], axis=1)
        design = np.c_[np.ones(90), np.eye(10)[subject], np.eye(7)[item]]
        evidence, b = ridge_model(design, y, np.full_like(sigma_u, 0.5), prior_sd)
        log_weight = evidence - sigma_u - sigma_v
        return weighted(log_weight, mu=part(b, 0), u=part(b, slice(1, 11)), sigma_u=sigma_u, sigma_v=sigma_v)

    return Case(model, answer, effort=4)


@case
def football_league():
    rng = np.random.default_rng(3)
    home, away = np.nonzero(1 - np.eye(6))
    skill = np.linspace(-0.4, 0.4, 6)
    with pm.Model() as model:
        attack, defence = pm.ZeroSumNormal("attack", 0.5, shape=6), pm.ZeroSumNormal("defence", 0.5, shape=6)
        base = pm.Normal("base", 0, 1)
        for name, side, other, bonus in [
            ("home", home, away, pm.Normal("bonus", 0, 1)),
            ("away", away, home, 0),
        ]:
            goals = rng.poisson(np.exp(0.4 + skill[side] - skill[other]))
            pm.Poisson(name, pt.exp(base + bonus + attack[side] - defence[other]), observed=goals)
    return Case(model, nuts(model))
