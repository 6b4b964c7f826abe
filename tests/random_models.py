"""Small random PyMC models, for comparing compiled conditionals with PyMC's logp.

    model = random_model(seed)
    density = LogDensity(model)
    states = density.random_states(3, seed)

The initial state is always possible. The posterior need not be proper. `model.recipe` lists the parts.
"""

import warnings

import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
from pymc.distributions import transforms
from scipy import sparse

from tests.log_density import interpreted


def random_model(seed, without=()):
    """The model of that seed. `without` names parts to leave out, as `model.recipe` spells them."""
    with interpreted(), warnings.catch_warnings(), pm.Model() as model:
        warnings.simplefilter("ignore", pm.exceptions.ImputationWarning)
        builder = _Builder(np.random.default_rng(seed), without)
        for _ in range(builder.rng.integers(2, 5)):
            builder.add_variable()
        for _ in range(builder.rng.integers(1, 4)):
            builder.add_factor()
    model.recipe = builder.recipe
    return model


class _Builder:
    """Expressions are vectors of length n, or scalars where the caller says that those will do."""

    def __init__(self, rng, without):
        self.rng, self.without = rng, set(without)
        self.n = int(rng.integers(2, 5))
        self.recipe, self.names = [], 0
        self.reals, self.positives, self.units, self.simplices, self.indices, self.counts = (
            [],
            [],
            [],
            [],
            [],
            [],
        )

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def choose(self, **options):
        """Build one of the options. An option that is false can't be built yet."""
        key = str(self.rng.choice([k for k, option in options.items() if option and k not in self.without]))
        self.recipe.append(key)
        return options[key]()

    def pick(self, pool):
        return pool[self.rng.integers(len(pool))]

    def numbers(self, *shape):
        return self.rng.normal(size=shape).round(2)

    def positions(self, *shape):
        """Negative and repeated ones among them."""
        return self.rng.integers(-self.n, self.n, size=shape)

    def sparse_matrix(self):
        return self.numbers(self.n, self.n) * (self.rng.random((self.n, self.n)) < 0.5)

    def covariance(self):
        root = self.sparse_matrix()
        return root @ root.T + np.eye(self.n)

    def path(self):
        return np.eye(self.n, k=1, dtype=int) + np.eye(self.n, k=-1, dtype=int)

    def vector(self, x):
        return x if x.ndim else x + np.zeros(self.n)

    def leaf(self):
        pool = self.reals + self.positives + self.units + self.simplices + self.indices + self.counts
        if not pool:
            return pt.constant(self.numbers(self.n))
        x = self.pick(pool)
        if x.ndim < 2:
            return x
        return self.choose(
            row=lambda: x[int(self.rng.integers(-2, 2))],
            column_sums=lambda: x.sum(0),
            transposed=lambda: x.T @ self.numbers(2),
            paired_indices=lambda: x[self.rng.integers(2, size=self.n), self.positions(self.n)],
            raveled=lambda: x.ravel()[1::2],
            latent_column=self.indices and (lambda: x[1, self.pick(self.indices)]),
        )

    def real(self, depth=2):
        """A scalar or a vector, of moderate size."""
        if depth == 0 or self.rng.random() < 0.25:
            return self.leaf()
        n, rng = self.n, self.rng

        def a():
            return self.real(depth - 1)

        def v():
            return self.vector(a())

        return self.choose(
            affine=lambda: float(self.numbers()) * a() + self.numbers(n),
            add=lambda: a() + a(),
            subtract=lambda: a() - a(),
            multiply=lambda: 0.5 * a() * a(),
            divide=lambda: a() / self.positive(depth - 1),
            twice=lambda: (lambda x: 0.3 * x * x[::-1] + x)(v()),
            unary=lambda: self.pick([pt.tanh, pt.sin, pt.abs, pt.softplus, pt.erf, pt.neg])(a()),
            log=lambda: pt.log(self.positive(depth - 1)),
            clip=lambda: pt.clip(a(), -0.55, 1.05),
            maximum=lambda: pt.maximum(a(), a()),
            switch=lambda: pt.switch(a() > 0.123, a(), a()),
            data=lambda: pm.Data(self.name("data"), self.numbers(n)) * a(),
            deterministic=lambda: pm.Deterministic(self.name("derived"), a()),
            element=lambda: v()[int(self.positions())],
            reverse=lambda: v()[::-1],
            roll=lambda: pt.roll(v(), int(rng.integers(-2, 3))),
            constant_index=lambda: v()[self.positions(n)],
            data_index=lambda: v()[pm.Data(self.name("index"), self.positions(n))],
            latent_index=self.indices and (lambda: v()[self.pick(self.indices)]),
            negative_latent_index=self.indices and (lambda: v()[self.pick(self.indices) - 1]),
            nested_index=self.indices and (lambda: v()[self.vector_of_indices()[self.pick(self.indices)]]),
            table=self.indices
            and (lambda: pt.constant(self.numbers(n, n))[self.pick(self.indices), self.pick(self.indices)]),
            latent_slice=self.indices and (lambda: v()[: self.vector_of_indices()[0]].sum()),
            latent_fill=self.indices
            and (lambda: pt.set_subtensor((v() + np.zeros(n))[self.vector_of_indices()[0] :], v()[0])),
            mask=lambda: v()[np.arange(n) % 2 == 0].sum(),
            concatenate=lambda: pt.concatenate([v()[1:], v()[:1]]),
            stack=lambda: pt.stack([v(), v()]).mean(0),
            repeat=lambda: pt.repeat(v(), 2)[1 : n + 1],
            reshape=lambda: pt.tile(v(), 2).reshape((n, 2))[:, 1],
            outer=lambda: (v()[:, None] * v()[None, :]).mean(int(rng.integers(2))),
            matrix_product=lambda: self.numbers(n, n) @ v() / 2,
            data_product=lambda: pt.dot(v(), pm.Data(self.name("matrix"), self.sparse_matrix())),
            inner_product=lambda: pt.dot(v(), v()) / n,
            sparse_product=lambda: pytensor.sparse.structured_dot(
                sparse.csr_matrix(self.sparse_matrix()), v()[:, None].astype("float64")
            )[:, 0],
            sum=lambda: v().sum() / 2,
            cumsum=lambda: pt.cumsum(v()) / 2,
            prod=lambda: pt.prod(pt.tanh(v()) + 0.5),
            max=lambda: self.pick([pt.max, pt.min])(v()),
            softmax=lambda: self.pick([pt.special.softmax, pt.special.log_softmax])(v() * 1.0, axis=-1),
            logsumexp=lambda: pt.logsumexp(v() * 1.0),
            scatter_add=lambda: pt.inc_subtensor((v() + np.zeros(n))[self.positions(n)], v()),
            scatter_set=lambda: pt.set_subtensor((v() + np.zeros(n))[rng.permutation(n)[:2]], v()[:2]),
            slice_set=lambda: pt.set_subtensor((v() + np.zeros(n))[1:], v()[:-1]),
            latent_scatter=self.indices
            and (lambda: pt.inc_subtensor(pt.zeros(n)[self.vector_of_indices()], v())),
        ).astype("float64")

    def vector_of_indices(self):
        return self.pick(self.indices) + np.zeros(self.n, dtype=int)

    def location(self, depth=2):
        return self.real(depth).astype("float64")

    def bounded(self, depth=1):
        """Small enough that PyMC's unstabilised logp keeps its digits."""
        return 3 * pt.tanh(self.location(depth) / 3) if self.rng.random() < 0.3 else self.location(0) / 2

    def positive(self, depth=1):
        return self.choose(
            constant_scale=lambda: pt.constant(round(self.rng.uniform(0.5, 2), 2), dtype="float64"),
            positive_variable=self.positives and (lambda: self.pick(self.positives)),
            scaled_positive=self.positives
            and (lambda: self.pick(self.positives) * np.exp(self.numbers(self.n) / 2)),
            indexed_positive=self.positives
            and self.indices
            and (lambda: self.vector(self.pick(self.positives))[self.pick(self.indices)]),
            exp=lambda: pt.exp(self.bounded(depth)),
            hypot=lambda: pt.sqrt(1 + self.location(depth) ** 2),
        )

    def scalar_positive(self):
        x = self.positive()
        return x[0] if x.ndim else x

    def unit(self):
        return self.choose(
            constant_chance=lambda: pt.constant(round(self.rng.uniform(0.2, 0.8), 2), dtype="float64"),
            unit_variable=self.units and (lambda: self.pick(self.units)),
            complement=self.units and (lambda: 1 - 0.9 * self.pick(self.units)),
            sigmoid=lambda: pt.sigmoid(self.bounded()),
        )

    def weights(self):
        return self.choose(
            constant_weights=lambda: self.rng.dirichlet(np.full(self.n, 3.0)),
            simplex_variable=self.simplices and (lambda: self.pick(self.simplices)),
            softmax_weights=lambda: pt.special.softmax(self.vector(self.bounded()), axis=-1),
        )

    def add_variable(self):
        n, name, rng = self.n, self.name("v"), self.rng
        reals, positives, units, indices, counts = (
            self.reals,
            self.positives,
            self.units,
            self.indices,
            self.counts,
        )

        def free(pool, distribution, *parameters, **keywords):
            """A vector, or sometimes a scalar where the parameters are scalars."""
            is_scalar = all(np.ndim(p) == 0 for p in [*parameters, *keywords.values()]) and rng.random() < 0.6
            pool.append(distribution(name, *parameters, shape=() if is_scalar else (n,), **keywords))

        def whole(pool, distribution, *parameters, **keywords):
            pool.append(distribution(name, *parameters, **keywords))

        def mean():
            return self.vector(self.location(1))

        def spread():
            return {self.pick(["sigma", "tau"]): self.positive()}

        def matrix():
            key, covariance = self.pick(["cov", "tau", "chol"]), self.covariance()
            return {key: np.linalg.cholesky(covariance) if key == "chol" else covariance}

        first = pm.Normal.dist(0, 2)
        self.choose(
            Normal=lambda: free(reals, pm.Normal, self.location(), **spread()),
            plain_Normal=lambda: free(reals, pm.Normal, 0, 2),
            matrix_Normal=lambda: whole(reals, pm.Normal, self.location(1), self.positive(), shape=(2, n)),
            StudentT=lambda: free(reals, pm.StudentT, 4, self.location(), sigma=self.positive()),
            Laplace=lambda: free(reals, pm.Laplace, self.location(), self.positive()),
            Flat=lambda: free(reals, pm.Flat),
            TruncatedNormal=lambda: free(
                reals, pm.TruncatedNormal, self.bounded(), 1.5, lower=-self.positive()
            ),
            moving_bound=lambda: free(reals, pm.Uniform, -0.5, self.positive()),
            ordered=lambda: whole(
                reals,
                pm.Normal,
                self.location(1),
                2,
                shape=n,
                transform=transforms.ordered,
                initval=np.linspace(-1, 1, n),
            ),
            interval=lambda: whole(
                reals,
                pm.Normal,
                self.location(1),
                2,
                shape=n,
                transform=transforms.Interval(-1, 2),
                initval=np.full(n, 0.3),
            ),
            ZeroSumNormal=lambda: whole(reals, pm.ZeroSumNormal, self.scalar_positive(), shape=n),
            MvNormal=lambda: whole(reals, pm.MvNormal, mean(), **matrix()),
            CAR=lambda: whole(
                reals,
                pm.CAR,
                mean(),
                self.pick([np.array, sparse.csr_matrix])(self.path()),
                0.6,
                self.scalar_positive(),
            ),
            ICAR=lambda: whole(reals, pm.ICAR, self.path(), self.scalar_positive(), 0.3),
            GaussianRandomWalk=lambda: whole(
                reals, pm.GaussianRandomWalk, 0.1, self.scalar_positive(), init_dist=first, shape=n
            ),
            AR=lambda: whole(
                reals, pm.AR, mean()[:1], self.scalar_positive(), init_dist=first, ar_order=1, shape=n
            ),
            Gamma=lambda: free(positives, pm.Gamma, 1 + self.positive(), self.positive()),
            untransformed_Gamma=lambda: free(positives, pm.Gamma, 3, 2, default_transform=None),
            InverseGamma=lambda: free(positives, pm.InverseGamma, 3, self.positive()),
            HalfNormal=lambda: free(positives, pm.HalfNormal, **spread()),
            HalfCauchy=lambda: free(positives, pm.HalfCauchy, self.positive()),
            LogNormal=lambda: free(positives, pm.LogNormal, self.bounded(), 0.5),
            Beta=lambda: free(units, pm.Beta, self.positive(), 2),
            Uniform=lambda: free(units, pm.Uniform, 0, 1),
            Dirichlet=lambda: whole(self.simplices, pm.Dirichlet, self.vector(self.positive())),
            Bernoulli=lambda: free(indices, pm.Bernoulli, self.unit()),
            logit_Bernoulli=lambda: free(indices, pm.Bernoulli, logit_p=self.bounded()),
            Categorical=lambda: whole(indices, pm.Categorical, self.weights(), shape=n),
            scalar_Categorical=lambda: whole(indices, pm.Categorical, self.weights()),
            DiscreteUniform=lambda: free(indices, pm.DiscreteUniform, 0, n - 1),
            Poisson=lambda: free(counts, pm.Poisson, 1 + pt.tanh(self.positive())),
            Binomial=lambda: free(counts, pm.Binomial, self.trials(), self.unit()),
            Multinomial=lambda: whole(
                counts, pm.Multinomial, 4, self.weights(), initval=rng.multinomial(4, np.ones(n) / n)
            ),
        )

    def trials(self):
        return self.pick(self.counts) + 2 if self.counts else 4

    def add_factor(self):
        n, name, rng = self.n, self.name("y"), self.rng

        def seen(distribution, values, *parameters, **keywords):
            data = self.choose(
                observed_array=lambda: values,
                observed_rows=lambda: np.stack([values, values[::-1]]),
                observed_data=lambda: pm.Data(self.name("seen"), values),
                imputed=distribution in (pm.Normal, pm.Bernoulli, pm.Poisson, pm.Gamma)
                and (lambda: np.ma.masked_array(values, np.arange(n) == rng.integers(n))),
            )
            distribution(name, *parameters, observed=data, **keywords)

        def v():
            return self.vector(self.location())

        reals, bits, counts = self.numbers(n), rng.integers(2, size=n), rng.integers(3, size=n)
        self.choose(
            seen_Normal=lambda: seen(pm.Normal, reals, self.location(3), self.positive()),
            seen_precision=lambda: seen(pm.Normal, reals, self.location(), tau=self.positive()),
            seen_Cauchy=lambda: seen(pm.Cauchy, reals, self.location(3), self.positive()),
            seen_Gamma=lambda: seen(pm.Gamma, np.exp(reals), self.positive(), self.positive()),
            seen_Bernoulli=lambda: seen(pm.Bernoulli, bits, self.unit()),
            seen_Poisson=lambda: seen(pm.Poisson, counts, self.positive(2)),
            seen_Binomial=lambda: seen(pm.Binomial, counts, self.trials(), self.unit()),
            seen_NegativeBinomial=lambda: seen(pm.NegativeBinomial, counts, self.positive(), self.positive()),
            seen_Categorical=lambda: seen(pm.Categorical, rng.integers(n, size=n), self.weights()),
            seen_ZeroInflated=lambda: seen(pm.ZeroInflatedPoisson, counts, self.unit(), self.positive()),
            seen_Mixture=lambda: seen(pm.NormalMixture, reals, self.weights(), v(), 1.5),
            seen_Censored=lambda: seen(
                pm.Censored, reals.clip(-0.5, 0.5), pm.Normal.dist(self.bounded(), 2), -0.5, 0.5
            ),
            seen_Ordered=lambda: seen(
                self.pick([pm.OrderedLogistic, pm.OrderedProbit]),
                counts,
                self.vector(self.bounded()),
                pt.stack([-0.3, self.scalar_positive() / 4]),
                compute_p=False,
            ),
            seen_Truncated=lambda: seen(
                pm.TruncatedNormal,
                reals.clip(-1, 1),
                self.bounded(),
                1.5,
                lower=-1.5,
                upper=self.pick([None, 2.0]),
            ),
            seen_MvNormal=lambda: seen(pm.MvNormal, reals, v(), self.covariance()),
            potential=lambda: pm.Potential(name, -(self.location(3) ** 2) / 4),
            summed_potential=lambda: pm.Potential(name, 0.3 * (v().sum() - pt.abs(v()).sum())),
            neighbours=lambda: pm.Potential(name, (lambda x: 0.2 * (x[1:] * x[:-1]).sum())(v())),
            quadratic_form=lambda: pm.Potential(name, (lambda x: x @ self.sparse_matrix() @ x / 4)(v())),
            agreement=self.indices
            and (
                lambda: pm.Potential(
                    name, 0.7 * pt.eq(self.vector_of_indices(), pt.roll(self.vector_of_indices(), 1)).sum()
                )
            ),
            hard_constraint=self.indices and (lambda: self.forbid_a_total(name)),
        )

    def forbid_a_total(self, name):
        x = self.pick(self.indices)
        pm.modelcontext(None).set_initval(x, np.zeros((self.n,) * x.ndim, dtype=int))
        pm.Potential(name, pt.switch(pt.eq(x.sum(), 2), -np.inf, 0.0))
