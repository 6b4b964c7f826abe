"""Fields, time series, multivariate priors and constrained supports."""

import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
from scipy import sparse, special, stats

from validation.case import Case, case
from validation.exact import gaussian, grid, linear_model, midpoints, moments_of, part, ridge_model, weighted
from validation.moments import Moments
from validation.nuts import nuts


def _map(side=4):
    """A square grid of districts: adjacency, expected cases and cases."""
    row, column = np.divmod(np.arange(side**2), side)
    adjacency = (abs(row - row[:, None]) + abs(column - column[:, None]) == 1).astype(int)
    rng = np.random.default_rng(1)
    expected = rng.uniform(5, 30, side**2)
    return adjacency, expected, rng.poisson(expected * np.exp(0.3 * (row - column)))


@case
def disease_map_car():
    adjacency, expected, cases = _map()

    def build(neighbours):
        with pm.Model() as model:
            field = pm.CAR("field", np.zeros(16), neighbours, alpha=0.8, tau=pm.Gamma("tau", 3, 1))
            pm.Poisson("cases", expected * pt.exp(pm.Normal("base", 0, 1) + field), observed=cases)
        return model

    return Case(build(sparse.csr_matrix(adjacency)), nuts(build(adjacency)), effort=2)


@case
def disease_map_icar():
    adjacency, expected, cases = _map()
    with pm.Model() as model:
        field = pm.ICAR("field", W=adjacency, zero_sum_stdev=0.01)
        log_risk = pm.Normal("base", 0, 1) + pm.Gamma("scale", 4, 8) * field
        pm.Poisson("cases", pt.exp(np.log(expected) + log_risk), observed=cases)
    return Case(model, nuts(model), effort=4)


@case
def multivariate_normals():
    """A chain of three vectors, by covariance, precision and Cholesky factor."""
    cov = 0.6 ** abs(np.arange(3) - np.arange(3)[:, None])
    tau, chol = (
        np.array([[2, -0.5, 0], [-0.5, 2, 0.8], [0, 0.8, 1]]),
        np.linalg.cholesky(cov[::-1, ::-1] + 0.5),
    )
    y = np.random.default_rng(2).normal(1, 1, (5, 3))
    with pm.Model() as model:
        inner = pm.MvNormal("inner", pm.MvNormal("outer", np.zeros(3), cov=cov), tau=tau)
        pm.MvNormal("y", inner, chol=chol, observed=y)

    def answer():
        noise = np.linalg.inv(chol @ chol.T)
        precision = np.block([[np.linalg.inv(cov) + tau, -tau], [-tau, tau + 5 * noise]])
        both = gaussian(precision, np.r_[np.zeros(3), noise @ y.sum(0)])
        return {"outer": part(both, slice(3)), "inner": part(both, slice(3, None))}

    return Case(model, answer)


@case
def local_level():
    rng = np.random.default_rng(3)
    y = rng.normal(rng.normal(0, 0.5, 40).cumsum(), 0.6)
    with pm.Model() as model:
        drift = pm.Gamma("drift", 4, 8)
        level = pm.GaussianRandomWalk("level", sigma=drift, init_dist=pm.Normal.dist(0, 2), shape=40)
        pm.Normal("y", level, 0.6, observed=y)

    def answer():
        drift, steps, first = midpoints(0, 2), np.diff(np.eye(40), axis=0), np.diag(np.arange(40) == 0) / 4
        precisions = (first + steps.T @ steps / sd**2 for sd in drift)
        evidence, level = linear_model(np.eye(40), y, np.full_like(drift, 0.6), precisions)
        return weighted(evidence + (3 - 39) * np.log(drift) - 8 * drift, drift=drift, level=level)

    return Case(model, answer, effort=2)


@case
def autoregression(arK):
    y, lags = arK.y, arK.K
    with pm.Model() as model:
        rho, sigma = pm.Normal("rho", 0, 10, shape=lags + 1), pm.HalfCauchy("sigma", 2.5)
        pm.AR("y", rho, sigma, constant=True, init_dist=pm.Normal.dist(0, 10, shape=lags), observed=y)

    def answer():
        design = np.column_stack([np.ones(len(y) - lags), *(y[lags - k : -k] for k in range(1, lags + 1))])
        sigma = midpoints(0.1, 0.22)
        evidence, rho = ridge_model(design, y[lags:], sigma, 10.0)
        return weighted(evidence + stats.cauchy.logpdf(sigma, 0, 2.5), rho=rho, sigma=sigma)

    return Case(model, answer)


@case
def stochastic_volatility():
    returns = np.random.default_rng(4).normal(0, np.exp(np.sin(np.arange(30) / 5)))
    with pm.Model() as model:
        log_variance = pm.AR("log_variance", [0.8], 0.6, init_dist=pm.Normal.dist(0, 1), shape=30)
        pm.Normal("returns", 0, pt.exp(log_variance / 2), observed=returns)
    return Case(model, nuts(model))


@case
def sparse_and_scattered():
    """Totals over groups by a scatter with repeated indices, and blurs by a sparse product."""
    rng = np.random.default_rng(5)
    blur = sparse.csr_matrix(rng.random((10, 8)) * (rng.random((10, 8)) < 0.3))
    group, y = np.array([0, 2, 1, 0, 0, 2, 1, 2]), rng.normal(1, 1, 13)
    with pm.Model() as model:
        x = pm.Normal("x", 0, 1, shape=8)
        pm.Normal("blurred", pytensor.sparse.structured_dot(blur, x[:, None])[:, 0], 0.5, observed=y[:10])
        pm.Normal("totals", pt.inc_subtensor(pt.zeros(3)[group], x), 0.5, observed=y[10:])
    design = np.vstack([blur.toarray(), np.eye(3)[group].T])
    return Case(model, lambda: {"x": gaussian(np.eye(8) + 4 * design.T @ design, 4 * design.T @ y)})


@case
def dirichlet_counts():
    prior, counts = np.array([0.5, 1, 2, 0.3]), np.array([[3, 0, 6, 0], [1, 2, 6, 0]])
    with pm.Model() as model:
        pm.Multinomial("counts", 9, pm.Dirichlet("p", prior), observed=counts)
    a = prior + counts.sum(0)
    return Case(model, lambda: {"p": moments_of(stats.beta(a, a.sum() - a))})


@case
def order_statistics():
    """With no data, the ordered transform alone makes these the order statistics of four Normals."""
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        x = pm.Normal("x", 0, 1, shape=4, transform=ordered, initval=np.linspace(-1, 1, 4))
        pm.Deterministic("u", pm.math.invprobit(x))
    rank = np.arange(1, 5)
    return Case(model, lambda: {"u": moments_of(stats.beta(rank, 5 - rank))})


@case
def moving_bound():
    y = np.array([0.4, 1.9, 1.2])
    with pm.Model() as model:
        bound = pm.Gamma("bound", 3, 1)
        pm.Normal("y", pm.Uniform("x", 0, bound, shape=3), 0.7, observed=y)

    def answer():
        bound = midpoints(0, 25, 1000)
        upper = (bound[:, None] - y) / 0.7
        mass = (special.ndtr(upper) - special.ndtr(-y / 0.7)) / bound[:, None]
        x = moments_of(stats.truncnorm(-y / 0.7, upper, y, 0.7))
        return weighted(np.log(mass).sum(1) + stats.gamma.logpdf(bound, 3), bound=bound, x=x)

    return Case(model, answer)


@case
def interval_transform():
    """Only the transform says that the variable lies between 0 and 2."""
    with pm.Model() as model:
        interval = pm.distributions.transforms.Interval(0, 2)
        pm.Normal("y", pm.Normal("x", 0, 1, transform=interval, initval=1.0), 1, observed=-0.6)
    sd = np.sqrt(0.5)
    return Case(model, lambda: {"x": moments_of(stats.truncnorm(0.3 / sd, 2.3 / sd, -0.3, sd))})


@case
def extreme_scales():
    """Vague priors, scales of 1e-8 and 1e8, and logits of 40."""
    z = np.random.default_rng(6).normal(size=12)
    with pm.Model() as model:
        for name, scale in {"tiny": 1e-8, "huge": 1e8}.items():
            pm.Normal(f"{name}_y", pm.Normal(name, 0, scale), scale, observed=scale * z)
        pm.Normal("y", 0, tau=pm.Gamma("tau", 0.001, 0.001), observed=z)
        pm.Bernoulli("surprise", logit_p=40 + pm.Normal("shift", 0, 1), observed=0)
    answer = {name: Moments(s * z.sum() / 13, s**2 / 13) for name, s in {"tiny": 1e-8, "huge": 1e8}.items()}
    answer["tau"] = moments_of(stats.gamma(6.001, scale=1 / (0.001 + z @ z / 2)))
    answer["shift"] = Moments(-1.0, 1.0)
    return Case(model, lambda: answer)


@case
def banana():
    """A variable that occurs twice in one factor."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, 1, shape=2)
        pm.Normal("y", x[0] + x[1] * x[1], 1 + 0.2 * x[0] ** 2, observed=[1.5, 0.8])

    def answer():
        a, b = grid(midpoints(-7, 7), midpoints(-7, 7))
        likelihood = stats.norm.logpdf([[1.5], [0.8]], a + b**2, 1 + 0.2 * a**2).sum(0)
        return weighted(likelihood - (a**2 + b**2) / 2, x=np.c_[a, b])

    return Case(model, answer)
