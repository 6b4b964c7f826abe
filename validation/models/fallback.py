"""Models with a factor that is left to PyTensor."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.ops import wrap_py
from scipy import stats

from validation.case import Case, case
from validation.exact import grid, midpoints, weighted
from validation.nuts import nuts


@case
def lkj_covariance():
    y = np.random.default_rng(1).multivariate_normal([1, -1], [[1, 0.7], [0.7, 2]], 30)
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("packed", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("y", pm.Normal("mu", 0, 3, shape=2), chol=chol, observed=y)
    return Case(model, nuts(model))


@case
def gaussian_process():
    x = np.linspace(0, 6, 15)
    y = np.random.default_rng(2).normal(np.sin(x), 0.3)
    with pm.Model() as model:
        kernel = pm.gp.cov.ExpQuad(1, ls=pm.Gamma("length", 6, 4))
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x[:, None], y, pm.HalfNormal("sigma", 0.5))

    def answer():
        length, sigma = grid(midpoints(0, 5, 70), midpoints(0, 1.4, 70))
        covariances = np.exp(-((x - x[:, None]) ** 2) / (2 * length[:, None, None] ** 2))
        covariances += (sigma[:, None, None] ** 2 + 1e-6) * np.eye(len(x))
        likelihood = np.array([stats.multivariate_normal.logpdf(y, cov=cov) for cov in covariances])
        prior = stats.gamma.logpdf(length, 6, scale=0.25) - 2 * sigma**2
        return weighted(likelihood + prior, length=length, sigma=sigma)

    return Case(model, answer)


def _growth(rate, steps=12):
    sizes = [0.1 + 0 * rate]
    for _ in range(steps):
        sizes.append(sizes[-1] + rate * sizes[-1] * (1 - sizes[-1]))
    return np.stack(sizes[1:], axis=-1)


def _growth_case(trajectory):
    y = np.random.default_rng(3).normal(_growth(0.5), 0.08)
    with pm.Model() as model:
        pm.Normal("y", trajectory(pm.Beta("rate", 2, 2)), pm.HalfNormal("sigma", 0.2), observed=y)

    def answer():
        rate, sigma = grid(midpoints(0, 1, 400), midpoints(0, 0.6))
        likelihood = stats.norm.logpdf(y, _growth(rate), sigma[:, None]).sum(1)
        return weighted(likelihood + np.log(rate * (1 - rate)) - sigma**2 / 0.08, rate=rate, sigma=sigma)

    return Case(model, answer)


@case
def growth_by_scan():
    def trajectory(rate):
        return pytensor.scan(
            lambda size, rate: size + rate * size * (1 - size),
            outputs_info=pt.constant(0.1, dtype="float64"),
            non_sequences=rate,
            n_steps=12,
            return_updates=False,
        )

    return _growth_case(trajectory)


@case
def growth_by_python_op():
    return _growth_case(wrap_py(itypes=[pt.dscalar], otypes=[pt.dvector])(_growth))
