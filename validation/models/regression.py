"""Linear, generalised linear and nonlinear regressions."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
from scipy import special, stats

from validation.case import Case, case
from validation.exact import grid, linear_model, midpoints, part, ridge_model, weighted
from validation.moments import Moments
from validation.nuts import nuts


@case
def kidiq(kidiq):
    with pm.Model() as model:
        mean = pm.Flat("a") + pm.Flat("b") * kidiq.mom_iq
        pm.Normal("kid_score", mean, pm.HalfCauchy("sigma", 2.5), observed=kidiq.kid_score)

    def answer():
        sigma, design = midpoints(14, 24), np.c_[np.ones(kidiq.N), kidiq.mom_iq]
        evidence, b = linear_model(design, kidiq.kid_score, sigma, np.zeros((len(sigma), 2, 2)))
        return weighted(
            evidence + stats.cauchy.logpdf(sigma, 0, 2.5), a=part(b, 0), b=part(b, 1), sigma=sigma
        )

    return Case(model, answer)


@case
def sblrc(sblrc):
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 10, shape=sblrc.D)
        pm.Normal("y", pm.Data("X", sblrc.X) @ beta, pm.HalfNormal("sigma", 10), observed=sblrc.y)

    def answer():
        sigma = midpoints(0.6, 1.8)
        evidence, beta = ridge_model(sblrc.X, sblrc.y, sigma, 10.0)
        return weighted(evidence + stats.norm.logpdf(sigma, 0, 10), beta=beta, sigma=sigma)

    return Case(model, answer)


@case
def calendar_year(kilpisjarvi_mod):
    """Intercept and slope have correlation -0.99999."""
    data = kilpisjarvi_mod
    with pm.Model() as model:
        alpha = pm.Normal("alpha", data.pmualpha, data.psalpha)
        beta = pm.Normal("beta", 0, data.psbeta)
        pm.Normal("y", alpha + beta * data.x, pm.HalfFlat("sigma"), observed=data.y)

    def answer():
        sigma, design = midpoints(0.6, 2.2), np.c_[np.ones(data.N), data.x]
        evidence, b = ridge_model(design, data.y - data.pmualpha, sigma, [data.psalpha, data.psbeta])
        b.mean[:, 0] += data.pmualpha
        return weighted(evidence, alpha=part(b, 0), beta=part(b, 1), sigma=sigma)

    return Case(model, answer)


@case
def earnings(earnings):
    design = np.c_[np.ones(earnings.N), earnings.height, earnings.male]
    with pm.Model() as model:
        b = pm.Normal("b", 0, 10, shape=3)
        variance = pm.InverseGamma("variance", 2, 1)
        mean = b[0] + b[1] * earnings.height + b[2] * earnings.male
        pm.LogNormal("earn", mean, pm.math.sqrt(variance), observed=earnings.earn)

    def answer():
        variance = midpoints(0.55, 1.1)
        evidence, b = ridge_model(design, np.log(earnings.earn), np.sqrt(variance), 10.0)
        return weighted(evidence + stats.invgamma.logpdf(variance, 2), b=b, variance=variance)

    return Case(model, answer)


@case
def named_dimensions():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(30, 3))
    y = rng.normal(x @ [1, 0, -0.5], 0.8)
    with pm.Model(coords={"row": range(30), "feature": ["age", "dose", "weight"]}) as model:
        beta = pmd.Normal("beta", 0, 2, dims="feature")
        mean = (pmd.Data("x", x, dims=("row", "feature")) * beta).sum("feature")
        pmd.Normal("y", mean, pmd.Exponential("sigma", 1), observed=pmd.Data("seen", y, dims="row"))

    def answer():
        sigma = midpoints(0.2, 2.5)
        evidence, beta = ridge_model(x, y, sigma, 2.0)
        return weighted(evidence - sigma, beta=beta, sigma=sigma)

    return Case(model, answer)


@case
def wells(wells_data):
    data = wells_data
    design = np.c_[data.dist, data.arsenic, data.assoc, data.educ]
    with pm.Model() as model:
        eta = pm.Normal("alpha", 0, 10) + pm.math.dot(design, pm.Normal("beta", 0, 10, shape=4))
        pm.Bernoulli("switched", logit_p=eta, observed=data.switched)
    return Case(model, nuts(model))


@case
def bioassay():
    dose, deaths = np.array([-0.86, -0.3, -0.05, 0.73]), np.array([0, 1, 3, 5])
    with pm.Model() as model:
        p = pm.Deterministic("p", pm.math.invlogit(pm.Normal("a", 0, 5) + pm.Normal("b", 0, 10) * dose))
        pm.Binomial("deaths", n=5, p=p, observed=deaths)

    def answer():
        a, b = grid(midpoints(-6, 10), midpoints(-5, 50))
        p = special.expit(a[:, None] + b[:, None] * dose)
        return weighted(stats.binom.logpmf(deaths, 5, p).sum(1) - a**2 / 50 - b**2 / 200, a=a, b=b, p=p)

    return Case(model, answer)


@case
def probit():
    rng = np.random.default_rng(2)
    x = rng.normal(1, 1, 60)
    y = rng.normal(0.8 * x - 0.5) > 0
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 2), pm.Laplace("b", 0, 1)
        pm.Bernoulli("y", pm.math.invprobit(a + b * x), observed=y)

    def answer():
        a, b = grid(midpoints(-3, 2), midpoints(-1, 3))
        likelihood = special.log_ndtr((2 * y - 1) * (a[:, None] + b[:, None] * x)).sum(1)
        return weighted(likelihood - a**2 / 8 - abs(b), a=a, b=b)

    return Case(model, answer)


@case
def dugongs(dugongs_data):
    age, length = dugongs_data.x, dugongs_data.Y
    with pm.Model() as model:
        alpha, beta = pm.Normal("alpha", 0, 1000), pm.Normal("beta", 0, 1000)
        gamma = pm.Uniform("gamma", 0.5, 0.98)
        pm.Normal("length", alpha - beta * gamma**age, tau=pm.Gamma("tau", 0.001, 0.001), observed=length)

    def answer():
        gammas, taus = midpoints(0.5, 0.98), midpoints(0, 400, 100)
        fits = [ridge_model(np.c_[np.ones(len(age)), -(g**age)], length, taus**-0.5, 1000.0) for g in gammas]
        gamma, tau = grid(gammas, taus)
        b = Moments(np.vstack([b.mean for _, b in fits]), np.vstack([b.variance for _, b in fits]))
        evidence = np.hstack([evidence for evidence, _ in fits]) + stats.gamma.logpdf(tau, 0.001, scale=1000)
        return weighted(evidence, alpha=part(b, 0), beta=part(b, 1), gamma=gamma, tau=tau)

    return Case(model, answer, effort=4)


@case
def softmax_regression():
    rng = np.random.default_rng(3)
    x = np.c_[np.ones(80), rng.normal(size=80)]
    y = (x @ [[0, 0.5, -0.5], [0, 1, -1]] + rng.gumbel(size=(80, 3))).argmax(1)
    with pm.Model() as model:
        weights = pt.concatenate([pt.zeros((2, 1)), pm.Normal("weights", 0, 2, shape=(2, 2))], axis=1)
        pm.Categorical("y", p=pm.math.softmax(x @ weights, axis=-1), observed=y)
    return Case(model, nuts(model))


@case
def monotonic_effect():
    rng = np.random.default_rng(4)
    level = rng.integers(4, size=60)
    y = rng.normal(np.array([0, 0.3, 1.4, 2])[level], 0.7)
    with pm.Model() as model:
        steps = pt.concatenate([[0.0], pm.Dirichlet("shares", [2.0, 2, 2]).cumsum()])
        pm.Normal("y", pm.Normal("total", 0, 3) * steps[level], pm.HalfStudentT("sigma", 4, 1), observed=y)
    return Case(model, nuts(model))


@case
def missing_covariate():
    rng = np.random.default_rng(5)
    x = rng.normal(1, 1, 30)
    y = rng.normal(0.5 + x, 0.7)
    x[[2, 11, 17, 25]] = y[[5, 20]] = np.nan
    with pm.Model() as model:
        filled = pm.Normal("x", pm.Normal("x_mean", 0, 3), 1, observed=x)
        mean = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * filled
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y)
    return Case(model, nuts(model))


@case
def scale_mixture():
    """Student's t, spelled with one latent precision for each point."""
    rng = np.random.default_rng(6)
    x = rng.normal(size=25)
    y = 1 + 2 * x + rng.standard_t(2, 25)
    with pm.Model() as model:
        precision = pm.Gamma("precision", 2, 2, shape=25)
        pm.Normal("y", pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * x, tau=precision, observed=y)

    def answer():
        a, b = grid(midpoints(-2, 4), midpoints(-1, 5))
        likelihood = stats.t.logpdf(y, 4, a[:, None] + b[:, None] * x).sum(1)
        return weighted(likelihood - (a**2 + b**2) / 50, a=a, b=b)

    return Case(model, answer)
