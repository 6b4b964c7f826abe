"""Every PyMC distribution, in each parameterisation, ready to be a prior or a likelihood.

    for case in CASES:
        case.as_prior()
        for parameter in case.parameters:
            case.as_likelihood(parameter)

Each model's initial state has a finite log density. The variable under test is named "x".
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse


@dataclass(frozen=True)
class Parameter:
    """A valid value, and a way to make it latent: a function from a name to a variable that starts there."""

    value: object
    latent: Callable


def _varying(value, prior, *arguments, **keywords):
    value = np.asarray(value)
    return Parameter(
        value, lambda name: prior(name, *arguments, shape=value.shape, initval=value, **keywords)
    )


def real(value):
    return _varying(np.float64(value), pm.Normal, value, 1)


def positive(value):
    return _varying(np.float64(value), pm.Gamma, 4, 4 / np.asarray(value))


def unit(value):
    return _varying(value, pm.Beta, 2, 2)


def between(lower, upper):
    return _varying((lower + upper) / 2, pm.Uniform, lower, upper)


def count(value):
    return _varying(value, pm.Poisson, value)


def integer(lower, upper):
    return _varying((lower + upper) // 2, pm.DiscreteUniform, lower, upper)


def simplex(value):
    return _varying(value, pm.Dirichlet, np.full(np.shape(value), 2.0))


def ordered(value):
    return _varying(value, pm.Normal, 0, 2, transform=pm.distributions.transforms.ordered)


def scaled(matrix):
    return Parameter(matrix, lambda name: positive(1.0).latent(name) * matrix)


@dataclass(frozen=True)
class DistributionCase:
    distribution: str
    label: str
    values: np.ndarray
    parameters: dict[str, Parameter]
    make: Callable

    def __str__(self):
        return f"{self.distribution}({', '.join(filter(None, [self.label, *self.parameters]))})"

    def as_prior(self, *latent):
        """A model in which "x" is free and seen through noise. The named parameters are free too."""
        with pm.Model() as model:
            x = self.make("x", **self._arguments(latent), shape=self.values.shape, initval=self.values)
            pm.Normal("noisy", x, 2, observed=self.values + 0.5)
        return model

    def as_likelihood(self, *latent):
        """A model in which "x" is observed and the named parameters, by default all, are free."""
        with pm.Model() as model:
            self.make("x", **self._arguments(latent or self.parameters), observed=self.values)
        return model

    def _arguments(self, latent):
        return {name: p.latent(name) if name in latent else p.value for name, p in self.parameters.items()}


def case(distribution, values, make=None, label="", **arguments):
    """`make(name, ...)` defaults to the PyMC class. Arguments that are no `Parameter` stay constant."""
    parameters = {name: value for name, value in arguments.items() if isinstance(value, Parameter)}
    constants = {name: value for name, value in arguments.items() if name not in parameters}
    make = make or getattr(pm, distribution)
    return DistributionCase(
        distribution,
        label,
        np.array(values),
        parameters,
        lambda name, **rest: make(name, **constants, **rest),
    )


def wrapped(wrapper, inner, values, lower=None, upper=None, **parameters):
    def make(name, lower=None, upper=None, **rest):
        base = getattr(pm, inner).dist(**{key: rest.pop(key) for key in parameters})
        return getattr(pm, wrapper)(name, base, lower=lower, upper=upper, **rest)

    label = f"{inner}, {'left' if upper is None else 'right' if lower is None else 'both'}"
    return case(wrapper, values, make, label, lower=lower, upper=upper, **parameters)


def spelled(distribution, values, shared, **alternatives):
    """One case for each of the alternative parameters."""
    return [case(distribution, values, **shared, **{name: value}) for name, value in alternatives.items()]


REALS, POSITIVES, UNITS = [-0.7, 0.4, 1.6], [0.3, 1.1, 2.4], [0.15, 0.5, 0.8]
COUNTS, NONZERO, WITH_ZERO = [0, 2, 5], [1, 2, 5], [0.0, 1.1, 2.4]
LOCATION, SCALE, SHAPE, CHANCE = real(0.3), positive(1.3), positive(2.5), unit(0.4)
WEIGHTS, VECTOR, CUTS = simplex([0.2, 0.5, 0.3]), real([0.2, -0.4, 0.9]), ordered([-0.5, 0.8])
BELOW, ABOVE = between(-3.0, -1.0), between(2.5, 4.5)
ROWS = [REALS, [1.0, -0.2, 0.3]]
SERIES = [0.2, -0.3, 0.5, 1.1, 0.6]
COVARIANCE = np.array([[1.5, 0.4, 0.0], [0.4, 1.0, -0.3], [0.0, -0.3, 2.0]])
SMALL_COVARIANCE = COVARIANCE[:2, :2]
MATRIX, FACTOR = scaled(COVARIANCE), scaled(np.linalg.cholesky(COVARIANCE))
PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])

CONTINUOUS = [
    *spelled("AsymmetricLaplace", REALS, {"mu": LOCATION, "b": SCALE}, kappa=SHAPE, q=CHANCE),
    case("Beta", UNITS, alpha=SHAPE, beta=SCALE),
    *spelled("Beta", UNITS, {"mu": between(0.2, 0.7)}, sigma=between(0.05, 0.35), nu=SHAPE),
    case("Cauchy", REALS, alpha=LOCATION, beta=SCALE),
    case("ChiSquared", POSITIVES, nu=SHAPE),
    case("ExGaussian", REALS, mu=LOCATION, sigma=SCALE, nu=SHAPE),
    *spelled("Exponential", POSITIVES, {}, lam=SCALE, scale=SCALE),
    case("Flat", REALS),
    case("Gamma", POSITIVES, alpha=SHAPE, beta=SCALE),
    case("Gamma", POSITIVES, mu=SHAPE, sigma=SCALE),
    case("Gumbel", REALS, mu=LOCATION, beta=SCALE),
    case("HalfCauchy", POSITIVES, beta=SCALE),
    case("HalfFlat", POSITIVES),
    *spelled("HalfNormal", POSITIVES, {}, sigma=SCALE, tau=SCALE),
    *spelled("HalfStudentT", POSITIVES, {"nu": SHAPE}, sigma=SCALE, lam=SCALE),
    case("Interpolated", REALS, x_points=np.array([-2.0, 0, 1, 3]), pdf_points=np.array([0.1, 1, 0.4, 0.2])),
    case("InverseGamma", POSITIVES, alpha=SHAPE, beta=SCALE),
    case("InverseGamma", POSITIVES, mu=SHAPE, sigma=SCALE),
    case("Kumaraswamy", UNITS, a=SHAPE, b=SCALE),
    case("Laplace", REALS, mu=LOCATION, b=SCALE),
    case("Logistic", REALS, mu=LOCATION, s=SCALE),
    *spelled("LogitNormal", UNITS, {"mu": LOCATION}, sigma=SCALE, tau=SCALE),
    *spelled("LogNormal", POSITIVES, {"mu": LOCATION}, sigma=SCALE, tau=SCALE),
    case("Moyal", REALS, mu=LOCATION, sigma=SCALE),
    *spelled("Normal", REALS, {"mu": LOCATION}, sigma=SCALE, tau=SCALE),
    case("Pareto", POSITIVES, alpha=SHAPE, m=between(0.05, 0.45)),
    case("PolyaGamma", POSITIVES, h=SHAPE, z=LOCATION),
    *spelled("Rice", POSITIVES, {"sigma": SCALE}, nu=SHAPE, b=SHAPE),
    *spelled("SkewNormal", REALS, {"alpha": real(1.5), "mu": LOCATION}, sigma=SCALE, tau=SCALE),
    *spelled("SkewStudentT", REALS, {"a": SHAPE, "b": positive(4), "mu": LOCATION}, sigma=SCALE, lam=SCALE),
    *spelled("StudentT", REALS, {"nu": SHAPE, "mu": LOCATION}, sigma=SCALE, lam=SCALE),
    case("Triangular", REALS, lower=BELOW, upper=ABOVE, c=between(-0.9, 2.0)),
    *spelled(
        "TruncatedNormal", REALS, {"mu": LOCATION, "lower": BELOW, "upper": ABOVE}, sigma=SCALE, tau=SCALE
    ),
    *spelled("TruncatedNormal", REALS, {"mu": LOCATION, "sigma": SCALE}, lower=BELOW, upper=ABOVE),
    case("Uniform", REALS, lower=BELOW, upper=ABOVE),
    case("VonMises", REALS, mu=LOCATION, kappa=SCALE),
    *spelled("Wald", POSITIVES, {"mu": SCALE}, lam=SHAPE, phi=SHAPE, alpha=between(0.0, 0.25)),
    case("Wald", POSITIVES, lam=SHAPE, phi=SCALE),
    case("Weibull", POSITIVES, alpha=SHAPE, beta=SCALE),
]

DISCRETE = [
    *spelled("Bernoulli", [0, 1, 1], {}, p=CHANCE, logit_p=LOCATION),
    case("BetaBinomial", COUNTS, alpha=SHAPE, beta=SCALE, n=count(7)),
    *spelled("Binomial", COUNTS, {"n": count(7)}, p=CHANCE, logit_p=LOCATION),
    *spelled("Categorical", [0, 2, 1, 2], {}, p=WEIGHTS, logit_p=VECTOR),
    case("DiracDelta", [2, 2], c=integer(1, 3)),
    case("DiscreteUniform", COUNTS, lower=integer(-3, 1), upper=integer(4, 9)),
    case("DiscreteWeibull", COUNTS, q=unit(0.8), beta=SCALE),
    case("Geometric", NONZERO, p=CHANCE),
    case("HyperGeometric", COUNTS, N=integer(18, 30), k=integer(5, 11), n=integer(5, 9)),
    case("NegativeBinomial", COUNTS, mu=SHAPE, alpha=SCALE),
    case("NegativeBinomial", COUNTS, p=CHANCE, n=SHAPE),
    case("OrderedLogistic", [0, 2, 1, 2], eta=LOCATION, cutpoints=CUTS),
    case("OrderedProbit", [0, 2, 1, 2], eta=LOCATION, cutpoints=CUTS, sigma=SCALE),
    case("Poisson", COUNTS, mu=SHAPE),
]


def _two_families(name, w, mu, b, **rest):
    return pm.Mixture(name, w, [pm.Normal.dist(mu, 1), pm.Laplace.dist(0, b)], **rest)


def _poissons(name, w, mu, **rest):
    return pm.Mixture(name, w, pm.Poisson.dist(mu), **rest)


def _by_logp(name, mu, s, **rest):
    return pm.CustomDist(
        name, mu, s, logp=lambda x, mu, s: -pt.log(np.pi * s * pt.cosh((x - mu) / s)), **rest
    )


def _by_graph(name, mu, s, **rest):
    return pm.CustomDist(name, mu, s, dist=lambda mu, s, size: mu + s * pm.Logistic.dist(size=size), **rest)


COMPOSITE = [
    wrapped("Truncated", "Normal", REALS, BELOW, ABOVE, mu=LOCATION, sigma=SCALE),
    wrapped("Truncated", "Gamma", POSITIVES, None, ABOVE, alpha=SHAPE, beta=SCALE),
    wrapped("Truncated", "Exponential", POSITIVES, between(0.0, 0.4), lam=SCALE),
    wrapped("Truncated", "StudentT", REALS, -1.0, 3.0, nu=SHAPE, mu=LOCATION, sigma=SCALE),
    wrapped("Truncated", "Beta", UNITS, 0.1, 0.9, alpha=SHAPE, beta=SCALE),
    wrapped("Truncated", "Poisson", NONZERO, 1, integer(5, 9), mu=SHAPE),
    wrapped("Truncated", "Geometric", NONZERO, None, 8, p=CHANCE),
    wrapped("Truncated", "NegativeBinomial", NONZERO, 1, mu=SHAPE, alpha=SCALE),
    wrapped("Censored", "Normal", REALS, -0.7, 1.6, mu=LOCATION, sigma=SCALE),
    wrapped("Censored", "Weibull", POSITIVES, None, 2.4, alpha=SHAPE, beta=SCALE),
    wrapped("Censored", "LogNormal", POSITIVES, 0.3, mu=LOCATION, sigma=SCALE),
    wrapped("Censored", "Poisson", NONZERO, 1, 5, mu=SHAPE),
    wrapped("Censored", "Binomial", COUNTS, None, 5, n=count(7), p=CHANCE),
    case("Mixture", REALS, _two_families, w=simplex([0.4, 0.6]), mu=LOCATION, b=SCALE),
    case("Mixture", COUNTS, _poissons, w=WEIGHTS, mu=positive([0.5, 2, 6])),
    *spelled("NormalMixture", SERIES, {"w": WEIGHTS, "mu": VECTOR}, sigma=positive(POSITIVES), tau=SCALE),
    case("ZeroInflatedBinomial", COUNTS, psi=CHANCE, n=count(7), p=CHANCE),
    case("ZeroInflatedNegativeBinomial", COUNTS, psi=CHANCE, mu=SHAPE, alpha=SCALE),
    case("ZeroInflatedNegativeBinomial", COUNTS, psi=CHANCE, p=CHANCE, n=SHAPE),
    case("ZeroInflatedPoisson", COUNTS, psi=CHANCE, mu=SHAPE),
    case("HurdleGamma", WITH_ZERO, psi=CHANCE, alpha=SHAPE, beta=SCALE),
    case("HurdleGamma", WITH_ZERO, psi=CHANCE, mu=SHAPE, sigma=SCALE),
    *spelled("HurdleLogNormal", WITH_ZERO, {"psi": CHANCE, "mu": LOCATION}, sigma=SCALE, tau=SCALE),
    case("HurdleNegativeBinomial", COUNTS, psi=CHANCE, mu=SHAPE, alpha=SCALE),
    case("HurdleNegativeBinomial", COUNTS, psi=CHANCE, p=CHANCE, n=SHAPE),
    case("HurdlePoisson", COUNTS, psi=CHANCE, mu=SHAPE),
    case("CustomDist", REALS, _by_logp, "logp", mu=LOCATION, s=SCALE),
    case("CustomDist", REALS, _by_graph, "dist", mu=LOCATION, s=SCALE),
]


def _lkj_factor(name, eta, shape=None, **rest):
    return pm.LKJCholeskyCov(name, eta, 2, pm.Exponential.dist(1), compute_corr=False, **rest)


def _kronecker(name, cov, **rest):
    return pm.KroneckerNormal(name, covs=[SMALL_COVARIANCE, cov], **rest)


MULTIVARIATE = [
    case("CAR", REALS, label="dense", mu=VECTOR, W=PATH, alpha=CHANCE, tau=SCALE),
    case("CAR", REALS, label="sparse", mu=VECTOR, W=sparse.csr_matrix(PATH), alpha=CHANCE, tau=SCALE),
    case("ICAR", [-0.7, 0.4, 0.31], W=PATH, sigma=SCALE, zero_sum_stdev=0.1),
    case("Dirichlet", [[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]], a=positive(POSITIVES)),
    case("DirichletMultinomial", [COUNTS, [3, 3, 1]], n=7, a=positive(POSITIVES)),
    case("KroneckerNormal", REALS + UNITS, _kronecker, mu=real(np.zeros(6)), cov=MATRIX, sigma=SCALE),
    case("LKJCholeskyCov", [1.2, 0.3, 0.8], _lkj_factor, eta=2.0),
    case("LKJCorr", [[1, 0], [0.6, 0.8]], n=2, eta=2.0),
    *spelled(
        "MatrixNormal",
        ROWS,
        {"mu": real(np.zeros((2, 3))), "rowcov": scaled(SMALL_COVARIANCE)},
        colcov=MATRIX,
        colchol=FACTOR,
    ),
    case("Multinomial", [COUNTS, [3, 3, 1]], n=7, p=WEIGHTS),
    *spelled("MvNormal", ROWS, {"mu": VECTOR}, cov=MATRIX, tau=MATRIX, chol=FACTOR),
    *spelled("MvStudentT", ROWS, {"nu": SHAPE, "mu": VECTOR}, scale=MATRIX, tau=MATRIX, chol=FACTOR),
    case("OrderedMultinomial", [COUNTS, [3, 3, 1]], n=7, eta=LOCATION, cutpoints=CUTS),
    case("StickBreakingWeights", [0.2, 0.5, 0.3], alpha=SHAPE, K=2),
    *spelled("Wishart", COVARIANCE, {"nu": between(3.0, 8.0)}, V=MATRIX, scale_chol=FACTOR),
    case("ZeroSumNormal", [-0.7, 0.4, 0.3], sigma=SCALE),
    case(
        "ZeroSumNormal",
        [[-0.7, 0.4, 0.3], [0.7, -0.4, -0.3]],
        label="two axes",
        sigma=SCALE,
        n_zerosum_axes=2,
    ),
]


def _laplace_walk(name, b, **rest):
    return pm.RandomWalk(name, innovation_dist=pm.Laplace.dist(0, b), **rest)


def _diffusion(name, pull, sigma, **rest):
    return pm.EulerMaruyama(name, 0.1, lambda x, pull, sigma: (-pull * x, sigma), (pull, sigma), **rest)


def _markov_chain(name, **rest):
    from pymc_extras.distributions import DiscreteMarkovChain

    x = DiscreteMarkovChain(name, init_dist=pm.Categorical.dist([0.3, 0.7]), **rest)
    # Its own log density would read a negative state as one from the end.
    pm.Potential("states", pt.switch(x < 0, -np.inf, 0))
    return x


FIRST, FIRST_VECTOR = (
    {"init_dist": pm.Normal.dist(0, 2)},
    {"init_dist": pm.MvNormal.dist(np.zeros(3), np.eye(3))},
)
TIME_SERIES = [
    *spelled("AR", SERIES, {"rho": real([0.5]), **FIRST}, sigma=SCALE, tau=SCALE),
    case("AR", SERIES, label="constant, two lags", rho=VECTOR, sigma=SCALE, constant=True, **FIRST),
    case("EulerMaruyama", SERIES, _diffusion, pull=SHAPE, sigma=SCALE, **FIRST),
    case(
        "GARCH11", SERIES, omega=SCALE, alpha_1=between(0.0, 0.4), beta_1=between(0.1, 0.5), initial_vol=SCALE
    ),
    case("GaussianRandomWalk", SERIES, mu=LOCATION, sigma=SCALE, **FIRST),
    *spelled(
        "MvGaussianRandomWalk", ROWS, {"mu": VECTOR, **FIRST_VECTOR}, cov=MATRIX, tau=MATRIX, chol=FACTOR
    ),
    case("MvStudentTRandomWalk", ROWS, nu=SHAPE, mu=VECTOR, scale=MATRIX, **FIRST_VECTOR),
    case("RandomWalk", SERIES, _laplace_walk, b=SCALE, **FIRST),
    case("DiscreteMarkovChain", [0, 1, 1, 0, 0], _markov_chain, P=simplex([[0.8, 0.2], [0.4, 0.6]])),
    case("DiscreteMarkovChain", [0, 1, 1, 0, 0], _markov_chain, logit_P=real([[0.5, 0], [-0.3, 1]])),
]

CASES = CONTINUOUS + DISCRETE + COMPOSITE + MULTIVARIATE + TIME_SERIES

NEEDS_NO_CASE = {
    "Continuous": "a base class",
    "Discrete": "a base class",
    "Distribution": "a base class",
    "SymbolicRandomVariable": "a base class",
    "DensityDist": "another name for CustomDist",
    "Lognormal": "another name for LogNormal",
    "WishartBartlett": "a deprecated way to write Wishart",
    "Simulator": "its logp is random, so it has no conditionals",
}
