"""Each kind of update draws from the right law, in ordinary and in extreme cases."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from pymc_dobrushin import SystematicGibbs, sample
from pymc_dobrushin.updates import by_density, closed_forms
from pymc_dobrushin.updates.update import DoesNotFit
from tests.harness import assert_follows_cdf, assert_follows_pmf, assert_means

SITES = 20_000


def run(model, draws, tune=0, chains=1, **options):
    """The posterior group and the plan, with each scalar its own site unless `blocks` says otherwise."""
    step = SystematicGibbs(model=model, **{"blocks": None, **options})
    settings = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1, "cores": 1}
    return sample(draws, tune=tune, chains=chains, step=step, model=model, **settings).posterior, step.plan


def draws_by(update, law, *arguments, potential=None, tune=0, **keywords):
    """One sweep over independent copies of a site. An exact update needs no more, whatever the start."""
    with pm.Model() as model:
        x = law("x", *arguments, shape=SITES, **keywords)
        if potential:
            pm.Potential("tilt", potential(x))
    posterior, table = run(model, 1, tune=tune, exact=True)
    assert list(table["update"]) == [update]
    assert table["compiled"].all()
    return posterior["x"].values.ravel()


def by_quadrature(log_density, lower, upper):
    knots = np.linspace(lower, upper, 400_001)
    heights = log_density((knots[1:] + knots[:-1]) / 2)
    mass = np.r_[0, np.cumsum(np.exp(heights - heights.max()))]
    return lambda x: np.interp(x, knots, mass / mass[-1])


def normalised(log_weight, lower, upper):
    constant = special.logsumexp(log_weight(np.arange(lower, upper + 1.0)))
    return lambda k: np.exp(log_weight(k * 1.0) - constant) * ((lower <= k) & (k <= upper))


def cases(*rows):
    return pytest.mark.parametrize(
        ("update", "law", "arguments", "keywords", "expected"),
        [pytest.param(*row, id=f"{row[0]}-{row[1].__name__}{row[2]}") for row in rows],
    )


def truncated(lower, upper, mu=0.0, sd=1.0):
    expected = stats.truncnorm((lower - mu) / sd, (upper - mu) / sd, mu, sd)
    return "truncated normal", pm.TruncatedNormal, (mu, sd), {"lower": lower, "upper": upper}, expected


ARS = "adaptive rejection"


@cases(
    *(("normal", pm.Normal, p, {}, stats.norm(*p)) for p in [(1, 2), (0, 1e-8), (3, 1e8), (1e6, 1e-4)]),
    *(
        truncated(*p)
        for p in [(-1, 3), (1, np.inf), (-np.inf, -6), (40, 41), (-0.1, 0.2), (0.1, 2.7), (-2, 0.4)]
    ),
    truncated(0, 1e-7, 1e-8, 1e-8),
    truncated(-1, 1, 5, 1e8),
    ("truncated normal", pm.Uniform, (-2, 5), {}, stats.uniform(-2, 7)),
    *(
        ("gamma", pm.Gamma, (a, b), {}, stats.gamma(a, scale=1 / b))
        for a, b in [(2.5, 3), (1, 1e-8), (0.05, 1e8), (1e4, 1), (1e12, 1e12)]
    ),
    ("inverse gamma", pm.InverseGamma, (0.7, 2), {}, stats.invgamma(0.7, scale=2)),
    ("generalised gamma", pm.Weibull, (2, 3), {}, stats.weibull_min(2, scale=3)),
    *(("beta", pm.Beta, p, {}, stats.beta(*p)) for p in [(2, 5), (0.05, 0.6), (1e7, 3)]),
    *(
        (ARS, pm.Logistic, (m, s), {"initval": np.full(SITES, start)}, stats.logistic(m, s))
        for m, s, start in [(1, 2, 1.0), (0, 1e-8, 1.0), (0, 1e8, 0.0), (1e6, 1, 0.0)]
    ),
    (ARS, pm.Laplace, (0.3, 2), {}, stats.laplace(0.3, 2)),
    (ARS, pm.Gumbel, (0, 0.01), {"initval": np.full(SITES, 30.0)}, stats.gumbel_r(0, 0.01)),
    (ARS, pm.LogNormal, (2, 6), {}, stats.lognorm(6, scale=np.exp(2))),
    *((ARS, pm.HalfCauchy, (s,), {}, stats.halfcauchy(0, s)) for s in (1e-8, 1, 1e8)),
    (ARS, pm.Pareto, (0.5, 2), {}, stats.pareto(0.5, scale=2)),
    *(
        ("inversion", pm.Cauchy, (m, s), {"initval": np.full(SITES, start)}, stats.cauchy(m, s))
        for m, s, start in [(1, 2, 0.0), (0, 1e-8, 1.0), (0, 1e8, 0.0), (1e5, 1, 0.0)]
    ),
    ("inversion", pm.StudentT, (0.4,), {}, stats.t(0.4)),
    ("inversion", pm.VonMises, (3, 50), {}, by_quadrature(lambda x: 50 * np.cos(x - 3), -np.pi, np.pi)),
    ("inversion", pm.Triangular, (0, 4, 1), {}, stats.triang(0.25, 0, 4)),
)
def test_continuous_law(update, law, arguments, keywords, expected):
    assert_follows_cdf(draws_by(update, law, *arguments, **keywords), getattr(expected, "cdf", expected))


@cases(
    ("enumeration", pm.Bernoulli, (0.2,), {}, stats.bernoulli(0.2)),
    (
        "enumeration",
        pm.Categorical,
        ([0.1, 0, 0.6, 0.3],),
        {},
        stats.rv_discrete(values=(range(4), [0.1, 0, 0.6, 0.3])),
    ),
    ("enumeration", pm.BetaBinomial, (0.4, 0.6, 100), {}, stats.betabinom(100, 0.4, 0.6)),
    (
        "enumeration",
        pm.BetaBinomial,
        (0.4, 0.6, 5000),
        {"initval": np.zeros(SITES, int)},
        stats.betabinom(5000, 0.4, 0.6),
    ),
    *(
        (ARS, pm.Poisson, (mu,), {"initval": np.full(SITES, 3)}, stats.poisson(mu))
        for mu in (0.01, 4, 11, 14.9, 300, 1e6, 1e10)
    ),
    (ARS, pm.Binomial, (10**6, 0.999), {}, stats.binom(10**6, 0.999)),
    (ARS, pm.Binomial, (40, 0.3), {}, stats.binom(40, 0.3)),
    (ARS, pm.Geometric, (0.1,), {}, stats.geom(0.1)),
    (ARS, pm.Geometric, (0.001,), {}, stats.geom(0.001)),
    (ARS, pm.DiscreteUniform, (-5000, 5000), {}, stats.randint(-5000, 5001)),
    (ARS, pm.NegativeBinomial, (20, 3), {}, stats.nbinom(3, 3 / 23)),
    ("inversion", pm.NegativeBinomial, (200, 0.3), {}, stats.nbinom(0.3, 0.3 / 200.3)),
)
def test_integer_law(update, law, arguments, keywords, expected):
    assert_follows_pmf(draws_by(update, law, *arguments, **keywords), expected.pmf)


SHAPES = {
    "two far peaks": (lambda x, m: m.logaddexp(-2 * (x + 30) ** 2, -0.5 * (x - 20) ** 2), -40, 30),
    "a squared site, seen closely": (lambda x, m: -0.5 * ((x**2 - 25) / 0.01) ** 2, -5.1, 5.1),
    "unequal narrow peaks": (lambda x, m: -0.5 * (((x - 1.3) * (x + 11)) / 0.05) ** 2 + 0.1 * x, -11.1, 1.4),
    "a spike on a slab": (lambda x, m: m.logaddexp(6 - (x - 0.77) ** 2 * 1e5, -(x**2) / 2), -7, 7),
    "a step": (lambda x, m: m.where(x > 0.37, 0.0, -2.0) - x**2 / 2, -9, 9),
    "a gap": (lambda x, m: m.where((x - 1) ** 2 > 0.3, 0.0, -np.inf) - x**2 / 2, -9, 9),
    "outliers": (lambda x, m: -m.log1p((x - 300) ** 2) * 3 - m.log1p(x**2) * 3, -300, 600),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_inversion_of_awkward_shapes(shape):
    density, lower, upper = SHAPES[shape]
    draws = draws_by("inversion", pm.Flat, potential=lambda x: density(x, pt))
    assert_follows_cdf(draws, by_quadrature(lambda x: density(x, np), lower, upper))


def test_inversion_keeps_a_law_whose_peaks_it_misses():
    def ripples(x, m=np):
        return 2 * m.sin(9 * x) - x**2 / 18

    draws = draws_by("inversion", pm.Flat, potential=lambda x: ripples(x, pt), tune=8)
    assert_follows_cdf(draws, by_quadrature(ripples, -25, 25))


@pytest.mark.parametrize(
    ("law", "arguments", "expected"),
    [
        (pm.Cauchy, (1, 1e-3), stats.cauchy(1, 1e-3)),
        (pm.Laplace, (1, 1e6), stats.laplace(1, 1e6)),
        (pm.Gamma, (0.3, 2), stats.gamma(0.3, scale=0.5)),
        (pm.Triangular, (0, 4, 1), stats.triang(0.25, 0, 4)),
    ],
)
def test_slice(monkeypatch, law, arguments, expected):
    def refuse(site, **options):
        raise DoesNotFit("")

    for module, kind in [
        (closed_forms, "gamma"),
        (by_density, "adaptive_rejection"),
        (by_density, "inversion"),
    ]:
        monkeypatch.setattr(module, kind, refuse)
    assert_follows_cdf(draws_by("slice", law, *arguments, tune=60), expected.cdf)


@pytest.mark.parametrize("exact", [False, True])
def test_a_normalising_constant_that_cancels_far_out(exact):
    """At a scale of 1e17 the two ends of a truncation have the same CDF, and the density seems infinite."""
    y = np.array([500.0, -3000, 7000])
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", 5000, shape=(SITES // 4, 1))
        pm.TruncatedNormal("y", 0, sigma, lower=-8000, upper=9000, observed=np.tile(y, (SITES // 4, 1)))

    def log_density(s):
        terms = stats.truncnorm.logpdf(y[:, None], -8000 / s, 9000 / s, scale=s)
        return terms.sum(0) - (s / 5000) ** 2 / 2

    draws = run(model, 1, tune=20, exact=exact)[0]["sigma"].values
    assert_follows_cdf(draws, by_quadrature(log_density, 0, 40_000))


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(("prior", "law"), [(pm.Cauchy, stats.cauchy), (pm.LogNormal, stats.lognorm(1))])
def test_separated_logistic_data_under_a_heavy_tail(prior, law, exact):
    x, sites = np.array([-1.7, -0.3, 0.4, 2.1]), SITES // 4
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=prior("b", 0, 1, shape=(sites, 1)) * x, observed=np.tile(x > 0, (sites, 1)))
    draws = run(model, 1, tune=100, exact=exact)[0]["b"].values
    cdf = by_quadrature(lambda u: special.log_expit(law.ppf(u)[:, None] * abs(x)).sum(1), 0, 1)
    assert_follows_cdf(law.cdf(draws), cdf)


def test_a_heavy_tail_that_reaches_where_an_exponential_overflows():
    def tilt(x, m):
        return -m.exp(x) * m.log1p(m.exp(-x))

    draws = draws_by("inversion", pm.StudentT, 6, potential=lambda x: tilt(x, pt))
    assert_follows_cdf(draws, by_quadrature(lambda x: tilt(x, np) + stats.t.logpdf(x, 6), -200, 200))


def test_integers_with_two_peaks():
    def weight(k, m=np):
        return m.logaddexp(-((k - 3) ** 2) / 4, -((k - 9000) ** 2) / 50)

    draws = draws_by("inversion", pm.Geometric, 1e-4, potential=lambda k: weight(k, pt))
    assert_follows_pmf(draws, normalised(lambda k: weight(k) + k * np.log1p(-1e-4), 1, 10_000))


def test_a_convex_quadratic_between_bounds_is_no_normal():
    draws = draws_by("inversion", pm.Uniform, -1, 2, potential=lambda x: x**2)
    assert_follows_cdf(draws, by_quadrature(np.square, -1, 2))


@pytest.mark.parametrize("a", [[2, 5, 1], [0.05, 0.05, 3]])
def test_dirichlet(a):
    with pm.Model() as model:
        pm.Dirichlet("w", a, shape=(SITES, 3))
    posterior, table = run(model, 1)
    w = posterior["w"].values[0, 0]
    assert table.loc["w", "update"] == "dirichlet"
    np.testing.assert_allclose(w.sum(1), 1)
    assert_follows_cdf(w[:, 0], stats.beta(a[0], a[1] + a[2]).cdf)
    assert_follows_cdf(w[:, 1] / w[:, 1:].sum(1), stats.beta(a[1], a[2]).cdf)


def test_vague_gamma_is_right_above_the_smallest_draw():
    draws, law = draws_by("gamma", pm.Gamma, 0.001, 0.001), stats.gamma(0.001, scale=1000)
    clamped = law.cdf(1e-300)
    assert draws.min() > 0
    assert_means((draws <= 1e-300)[None], clamped)
    assert_follows_cdf(draws[draws > 1e-300], lambda x: (law.cdf(x) - clamped) / (1 - clamped))


@pytest.mark.parametrize("logit", [-40, 40])
def test_huge_logits_cancel(logit):
    with pm.Model() as model:
        z = pm.Bernoulli("z", logit_p=logit + 0.5, shape=SITES)
        pm.Bernoulli("y", logit_p=logit * (2 * z - 1), observed=np.zeros(SITES, int))
    assert_follows_pmf(run(model, 1)[0]["z"].values, stats.bernoulli(special.expit(0.5)).pmf)


@pytest.mark.parametrize(
    ("tilt", "lower", "upper"),
    [
        (lambda x, m: 40 * x - 30 * m.exp(x), -2, 2),
        (lambda x, m: 6 * x - 4 * m.exp(x), -6, 3),
        (lambda x, m: 9 * x - 60 * m.logaddexp(0, x) - 5 * m.logaddexp(0, -2 * x), -6, 2),
        (lambda x, m: 20 * x - 70 * m.logaddexp(m.logaddexp(0, 1 - x), 2 * x), -3, 3),
    ],
)
def test_envelopes_from_a_point_near_the_mode(tilt, lower, upper):
    draws = draws_by(ARS, pm.Normal, 0, 2, potential=lambda x: tilt(x, pt), tune=3)
    assert_follows_cdf(draws, by_quadrature(lambda x: tilt(x, np) - x**2 / 8, lower, upper))
