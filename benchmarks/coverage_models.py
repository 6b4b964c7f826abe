"""Models whose posterior means are known by closed form, enumeration or quadrature."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from benchmarks import workloads


@dataclass
class Case:
    """`means` are the true ones, `far` is a start far from the posterior, `blocks` goes to the step."""

    model: pm.Model
    means: dict
    far: dict = field(default_factory=dict)
    blocks: str | None = "auto"


def grid_means(log_density, *ranges, points=301):
    """The mean of each coordinate, by the midpoint rule."""
    axes = [low + (high - low) * (np.arange(points) + 0.5) / points for low, high in ranges]
    mesh = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(ranges))
    return special.softmax(log_density(*mesh.T[:, :, None]).ravel()) @ mesh


def enumerated_means(log_weight, values, sites):
    states = np.array(list(product(range(values), repeat=sites)))
    return special.softmax(log_weight(states)) @ states


def row_sums(terms):
    return terms.sum(axis=1, keepdims=True)


def ring(size):
    return np.roll(np.eye(size), 1, 0) + np.roll(np.eye(size), -1, 0)


def _gaussian(precision, blocks):
    mean = np.arange(len(precision), dtype=float)
    with pm.Model() as model:
        pm.MvNormal("x", mean, tau=precision)
    return Case(model, {"x": mean}, {"x": mean + 30}, blocks)


def independent_normals():
    return _gaussian(np.diag([1.0, 4, 0.01]), "auto")


def gaussian_ring():
    return _gaussian(np.eye(12) - 0.25 * ring(12), "auto")


def correlated_gaussian():
    return _gaussian(np.linalg.inv([[1, 0.97], [0.97, 1]]), None)


def _ising(beta, strength):
    field = strength * np.random.default_rng(0).normal(size=(4, 4))

    def energy(s):
        pairs = (s[..., 1:, :] * s[..., :-1, :]).sum((-1, -2)) + (s[..., 1:] * s[..., :-1]).sum((-1, -2))
        return beta * pairs + (field * s).sum((-1, -2))

    with pm.Model() as model:
        pm.Potential("energy", energy(2 * pm.Bernoulli("z", 0.5, shape=(4, 4)) - 1))
    means = enumerated_means(lambda z: energy(2 * z.reshape(-1, 4, 4) - 1), 2, 16)
    return Case(model, {"z": means}, {"z": (field < 0).astype(int)}, None)


def warm_ising():
    return _ising(0.2, 0.4)


def cold_ising():
    return _ising(0.9, 0.0)


def potts_ring():
    y = np.random.default_rng(1).normal(1, 1, 8)
    with pm.Model() as model:
        z = pm.Categorical("z", np.ones(3) / 3, shape=8)
        pm.Potential("pairs", 0.6 * pt.eq(z, pt.roll(z, 1)).sum())
        pm.Normal("y", z, 1, observed=y)
    means = enumerated_means(lambda z: (0.6 * (z == np.roll(z, 1, 1)) - (y - z) ** 2 / 2).sum(1), 3, 8)
    return Case(model, {"z": means}, {"z": 2 * (y < 1)}, None)


def hidden_markov():
    y, move = np.random.default_rng(2).normal(0.5, 1, 10), np.log([[0.8, 0.2], [0.3, 0.7]])
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=10)
        pm.Potential("chain", pt.as_tensor(move)[z[:-1], z[1:]].sum())
        pm.Normal("y", z, 1, observed=y)
    means = enumerated_means(lambda z: move[z[:, :-1], z[:, 1:]].sum(1) - ((y - z) ** 2).sum(1) / 2, 2, 10)
    return Case(model, {"z": means}, {"z": (y < 0.5).astype(int)})


def rare_binary():
    with pm.Model() as model:
        pm.Bernoulli("z", 0.0002)
    return Case(model, {"z": 0.0002}, {"z": 1})


def beta_binomial():
    with pm.Model() as model:
        pm.Binomial("y", 20, pm.Beta("p", 2, 2), observed=3)
    return Case(model, {"p": 5 / 24}, {"p": 0.999})


def shifted_normal():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.3)
        pm.Normal("x", 0.8 * z, 1)
    return Case(model, {"z": 0.3, "x": 0.24}, {"z": 1, "x": 30.0}, None)


def poisson_field():
    y, precision = np.array([0, 3, 9]), 4 * np.eye(3) - ring(3)
    with pm.Model() as model:
        pm.Poisson("y", 2 * pt.exp(pm.MvNormal("x", np.zeros(3), tau=precision)), observed=y)

    def log_density(*columns):
        x = np.hstack(columns)
        return row_sums(y * x - 2 * np.exp(x) - x @ precision * x / 2)

    return Case(model, {"x": grid_means(log_density, *[(-4, 4)] * 3, points=81)}, {"x": np.full(3, 8.0)})


def _location_scale(size, likelihood, log_likelihood):
    y = np.random.default_rng(size).normal(1, 2, size)
    with pm.Model() as model:
        likelihood(pm.Normal("mu", 0, 10), pm.HalfNormal("sigma", 5), y)
    mu, sigma = grid_means(
        lambda m, s: row_sums(log_likelihood((y - m) / s) - np.log(s)) - m**2 / 200 - s**2 / 50,
        (-3, 5),
        (0, 8),
    )
    return Case(model, {"mu": mu, "sigma": sigma}, {"mu": 20.0, "sigma": 0.1})


def normal_30(size=30):
    return _location_scale(size, lambda m, s, y: pm.Normal("y", m, s, observed=y), stats.norm.logpdf)


def normal_100():
    return normal_30(100)


def student_t():
    return _location_scale(
        80, lambda m, s, y: pm.StudentT("y", 5, mu=m, sigma=s, observed=y), stats.t(5).logpdf
    )


def skewed_rate():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 0.5, 0.5), observed=[0, 1, 0])
    return Case(model, {"rate": 1.5 / 3.5}, {"rate": 50.0})


def uncentred_regression():
    rng = np.random.default_rng(3)
    x = np.column_stack([np.ones(100), rng.normal(10, 1, 100)])
    y = rng.normal(x @ [1, 0.5])
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Flat("beta", shape=2), pm.HalfNormal("sigma", 5), observed=y)
    beta, (squares,) = np.linalg.lstsq(x, y)[:2]
    (sigma,) = grid_means(lambda s: -98 * np.log(s) - squares / (2 * s**2) - s**2 / 50, (0, 3))
    return Case(model, {"beta": beta, "sigma": sigma}, {"beta": np.array([30.0, 5]), "sigma": 0.1})


def logistic_regression():
    rng = np.random.default_rng(4)
    x = rng.normal(1, 1, 300)
    y = (rng.logistic(size=300) < 0.8 * x - 0.5).astype(int)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * x, observed=y)
    a, b = grid_means(
        lambda a, b: row_sums(special.log_expit((2 * y - 1) * (a + b * x))) - (a**2 + b**2) / 50,
        (-2.5, 1.5),
        (-0.5, 2.5),
        points=151,
    )
    return Case(model, {"a": a, "b": b}, {"a": 6.0, "b": -5.0})


def _groups(y, error, prior, log_prior, reach, blocks):
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), prior(), shape=len(y))
        pm.Normal("y", theta, error, observed=y)
    mu, tau = grid_means(
        lambda m, t: row_sums(stats.norm.logpdf(y, m, np.hypot(t, error))) - m**2 / 50 + log_prior(t),
        (-reach, reach),
        (0, 4 * reach),
        points=401,
    )
    return Case(model, {"mu": mu, "tau": tau}, {"theta": np.linspace(5, 15, len(y))}, blocks)


def varying_intercepts():
    y = np.random.default_rng(5).normal(size=40)
    return _groups(y, 0.1, lambda: pm.HalfNormal("tau", 2), lambda t: -(t**2) / 8, 1.5, "auto")


def eight_schools():
    """Rubin (1981), one site at a time."""
    y, error = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    return _groups(y, error, lambda: pm.HalfCauchy("tau", 5), stats.cauchy(0, 5).logpdf, 22, None)


def anchored_mixture():
    """The priors tell the components apart, so the labels cannot switch."""
    y = np.random.default_rng(6).normal(np.repeat([-3, 3], 30))
    with pm.Model() as model:
        mu = pm.Normal("mu", [-3, 3], 0.5)
        pm.Normal("y", mu[pm.Bernoulli("z", 0.5, shape=60)], 1, observed=y)
    means = grid_means(
        lambda a, b: (
            row_sums(np.logaddexp(-((y - a) ** 2) / 2, -((y - b) ** 2) / 2))
            - 2 * (a + 3) ** 2
            - 2 * (b - 3) ** 2
        ),
        (-5, 5),
        (-5, 5),
    )
    return Case(model, {"mu": means}, {"mu": np.array([-8.0, 8])})


def mixture_workload():
    """By symmetry each weight has mean 1/3, which no chain that keeps its labels approaches."""
    return Case(workloads.mixture()[0], {"w": np.full(3, 1 / 3)})


def bimodal():
    """Two modes of equal mass, near (3, 3) and (-3, -3), that no single update connects."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, 10, shape=2)
        near, far = (-((x - centre) ** 2).sum() / 0.5 for centre in (3, -3))
        pm.Potential("modes", pt.logaddexp(near, far))
    return Case(model, {"x": np.zeros(2)}, {"x": np.full(2, 20.0)})


CASES = [
    independent_normals,
    gaussian_ring,
    correlated_gaussian,
    warm_ising,
    potts_ring,
    hidden_markov,
    rare_binary,
    beta_binomial,
    shifted_normal,
    poisson_field,
    normal_30,
    normal_100,
    student_t,
    skewed_rate,
    uncentred_regression,
    logistic_regression,
    varying_intercepts,
    anchored_mixture,
    mixture_workload,
    bimodal,
    eight_schools,
    cold_ising,
]
