"""Censored, truncated, inflated, ordered and user-defined likelihoods."""

import numpy as np
import pymc as pm
from scipy import stats

from validation.case import Case, case
from validation.exact import grid, midpoints, weighted
from validation.nuts import nuts


@case
def tobit():
    y = np.clip(np.random.default_rng(1).normal(0.5, 1.2, 40), 0, 2)
    with pm.Model() as model:
        latent = pm.Normal.dist(pm.Normal("mu", 0, 3), pm.HalfNormal("sigma", 2))
        pm.Censored("y", latent, lower=0, upper=2, observed=y)

    def answer():
        mu, sigma = grid(midpoints(-2, 3), midpoints(0.3, 5))
        law = stats.norm(mu[:, None], sigma[:, None])
        likelihood = np.select([y == 0, y == 2], [law.logcdf(y), law.logsf(y)], law.logpdf(y)).sum(1)
        return weighted(likelihood - mu**2 / 18 - sigma**2 / 8, mu=mu, sigma=sigma)

    return Case(model, answer)


@case
def weibull_survival():
    rng = np.random.default_rng(2)
    treated, end = np.arange(50) % 2, rng.uniform(1, 4, 50)
    time = np.minimum(rng.weibull(1.5, 50) * np.exp(0.3 + 0.6 * treated), end)
    with pm.Model() as model:
        scale = pm.math.exp(pm.Normal("a", 0, 2) + pm.Normal("effect", 0, 1) * treated)
        pm.Censored("time", pm.Weibull.dist(pm.Gamma("shape", 3, 2), scale), upper=end, observed=time)
    return Case(model, nuts(model))


@case
def truncated_counts():
    y = np.array([1, 1, 2, 1, 3, 2, 1, 4, 1, 2, 2, 1])
    with pm.Model() as model:
        rate = pm.TruncatedNormal("rate", 1, 2, lower=0.2)
        pm.Truncated("y", pm.Poisson.dist(rate), lower=1, observed=y)

    def answer():
        rate = midpoints(0.2, 6, 2000)
        likelihood = y.sum() * np.log(rate) - len(y) * np.log(np.expm1(rate))
        return weighted(likelihood - (rate - 1) ** 2 / 8, rate=rate)

    return Case(model, answer)


@case
def zero_inflated_poisson():
    rng = np.random.default_rng(3)
    y = rng.poisson(2.2, 50) * (rng.random(50) < 0.6)
    with pm.Model() as model:
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 2, 2), pm.Gamma("mu", mu=2, sigma=1), observed=y)

    def answer():
        psi, mu = grid(midpoints(0, 1), midpoints(0.3, 5))
        mass = psi[:, None] * stats.poisson.pmf(y, mu[:, None]) + (1 - psi[:, None]) * (y == 0)
        prior = stats.beta.logpdf(psi, 2, 2) + stats.gamma.logpdf(mu, 4, scale=0.5)
        return weighted(np.log(mass).sum(1) + prior, psi=psi, mu=mu)

    return Case(model, answer)


@case
def hurdle_gamma():
    rng = np.random.default_rng(4)
    y = rng.gamma(2, 1.5, 50) * (rng.random(50) < 0.7)
    with pm.Model() as model:
        shape, rate = pm.LogNormal("shape", 0.5, 1), pm.Exponential("rate", 1)
        pm.HurdleGamma("y", pm.Uniform("psi"), alpha=shape, beta=rate, observed=y)

    def answer():
        shape, rate = grid(midpoints(0.2, 9), midpoints(0.02, 4))
        likelihood = stats.gamma.logpdf(y[y > 0], shape[:, None], scale=1 / rate[:, None]).sum(1)
        prior = stats.lognorm.logpdf(shape, 1, scale=np.exp(0.5)) - rate
        psi = midpoints(0, 1)
        hurdle = weighted(stats.binom.logpmf(np.sum(y > 0), len(y), psi), psi=psi)
        return weighted(likelihood + prior, shape=shape, rate=rate) | hurdle

    return Case(model, answer, effort=2)


@case
def negative_binomial_rates():
    rng = np.random.default_rng(5)
    x, exposure = rng.normal(size=60), rng.uniform(1, 10, 60)
    y = rng.poisson(exposure * np.exp(0.2 + 0.5 * x) * rng.gamma(3, 1 / 3, 60))
    with pm.Model() as model:
        mean = exposure * pm.math.exp(pm.Normal("a", 0, 2) + pm.StudentT("b", 4, sigma=1) * x)
        pm.NegativeBinomial("y", mu=mean, alpha=pm.Exponential("alpha", 0.3), observed=y)
    return Case(model, nuts(model))


@case
def ordered_logistic():
    rng = np.random.default_rng(6)
    x = rng.normal(size=80)
    y = np.digitize(rng.logistic(x), [-1, 0.3, 1.5])
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", 0, 3, shape=3, transform=ordered, initval=np.array([-1.0, 0, 1]))
        pm.OrderedLogistic("y", pm.Normal("b", 0, 2) * x, cuts, observed=y, compute_p=False)
    return Case(model, nuts(model))


@case
def custom_distributions():
    """One CustomDist from a log density, and one from a generative graph, in nested models."""
    rng = np.random.default_rng(7)
    speeds, waits = rng.rayleigh(2, 15), 1 + rng.exponential(0.5, 12)

    def rayleigh(value, scale):
        return pm.math.log(value / scale**2) - value**2 / (2 * scale**2)

    def delayed(rate, size):
        return 1 + pm.Exponential.dist(rate, size=size)

    with pm.Model() as model:
        with pm.Model("wind"):
            pm.CustomDist("speed", pm.HalfCauchy("scale", 2), logp=rayleigh, observed=speeds)
        with pm.Model("queue"):
            pm.CustomDist("wait", pm.Gamma("rate", 2, 1), dist=delayed, observed=waits)

    def answer():
        x = midpoints(0, 12, 2000)
        wind = stats.rayleigh.logpdf(speeds[:, None], scale=x).sum(0) + stats.cauchy.logpdf(x, 0, 2)
        queue = stats.gamma.logpdf(x, 2 + len(waits), scale=1 / (1 + np.sum(waits - 1)))
        return weighted(wind, **{"wind::scale": x}) | weighted(queue, **{"queue::rate": x})

    return Case(model, answer)


@case
def wind_direction():
    """The posterior of the direction straddles the cut at pi."""
    y = np.random.default_rng(8).vonmises(3.0, 2, 12)
    with pm.Model() as model:
        direction = pm.VonMises("direction", 0, 0.1)
        pm.Deterministic("north", pm.math.cos(direction))
        pm.Deterministic("east", pm.math.sin(direction))
        pm.VonMises("y", direction, pm.Gamma("kappa", 2, 1), observed=y)

    def answer():
        angle, kappa = grid(midpoints(-np.pi, np.pi), midpoints(0, 14))
        likelihood = stats.vonmises.logpdf(y, kappa[:, None], angle[:, None]).sum(1)
        prior = 0.1 * np.cos(angle) + np.log(kappa) - kappa
        return weighted(likelihood + prior, north=np.cos(angle), east=np.sin(angle), kappa=kappa)

    return Case(model, answer)
