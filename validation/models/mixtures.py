"""Mixtures, topic models, variable selection and hidden Markov models."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from validation.case import Case, case
from validation.exact import grid, midpoints, moments_of, ridge_model, states, weighted
from validation.nuts import nuts


@case
def normal_mixture(low_dim_gauss_mix):
    y = low_dim_gauss_mix.y

    def parameters():
        mu = pm.Normal("mu", 0, 2, shape=2, transform=pm.distributions.transforms.ordered, initval=[-2.0, 2])
        return pm.Beta("theta", 5, 5), mu, pm.HalfNormal("sigma", 2, shape=2, initval=[1.0, 1])

    with pm.Model() as model:
        theta, mu, sigma = parameters()
        z = pm.Bernoulli("z", theta, shape=len(y), initval=(y > 0).astype(int))
        pm.Normal("y", mu[z], sigma[z], observed=y)
    with pm.Model() as marginal:
        theta, mu, sigma = parameters()
        pm.NormalMixture("y", [1 - theta, theta], mu, sigma, observed=y)
    return Case(model, nuts(marginal))


@case
def empty_components():
    """Seven counts among three components, so one is often empty."""
    y, shape = np.array([0, 1, 1, 3, 6, 7, 9]), np.array([1.0, 2, 4])
    with pm.Model() as model:
        z = pm.Categorical("z", pm.Dirichlet("w", np.full(3, 0.7)), shape=7)
        pm.Poisson("y", pm.Gamma("rate", shape, 0.6)[z], observed=y)

    def answer():
        z = states(range(3), 7)
        member = z[..., None] == np.arange(3)
        size, a, b = 0.7 + member.sum(1), shape + y @ member, 0.6 + member.sum(1)
        evidence = (special.gammaln(size) + special.gammaln(a) - a * np.log(b)).sum(1)
        w, rate = stats.beta(size, 9.1 - size), stats.gamma(a, scale=1 / b)
        return weighted(evidence, z=z, w=moments_of(w), rate=moments_of(rate))

    return Case(model, answer, effort=4)


@case
def outlier_mixture():
    y = np.r_[np.random.default_rng(1).normal(1, 1, 20), 7, -6, 9]
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 3)
        parts = [pm.Normal.dist(mu, 1), pm.StudentT.dist(3, mu=0, sigma=5)]
        pm.Mixture("y", pm.Dirichlet("w", [4.0, 1]), parts, observed=y)

    def answer():
        mu, w = grid(midpoints(-2, 4), midpoints(0, 1))
        density = w[:, None] * stats.norm.pdf(y, mu[:, None]) + (1 - w[:, None]) * stats.t.pdf(y, 3, 0, 5)
        return weighted(np.log(density).sum(1) + 3 * np.log(w) - mu**2 / 18, mu=mu, w=np.c_[w, 1 - w])

    return Case(model, answer)


@case
def lda():
    document, word = np.repeat(np.arange(3), 4), np.array([0, 0, 1, 0, 2, 3, 3, 2, 0, 1, 3, 2])
    alpha, eta = np.full((3, 2), 0.8), np.array([[1.0, 1, 0.5, 0.5], [0.5, 0.5, 1, 1]])
    with pm.Model() as model:
        theta, phi = pm.Dirichlet("theta", alpha), pm.Dirichlet("phi", eta)
        topic = pm.Categorical("topic", theta[document])
        pm.Categorical("word", phi[topic], observed=word)

    def answer():
        topic = states([0, 1], 12)
        member = np.eye(2)[topic]
        evidence, laws = 0, {}
        by_document = alpha + np.einsum("snk,nd->sdk", member, np.eye(3)[document])
        by_topic = eta + np.einsum("snk,nv->skv", member, np.eye(4)[word])
        for name, counts in {"theta": by_document, "phi": by_topic}.items():
            total = counts.sum(2, keepdims=True)
            evidence += special.gammaln(counts).sum((1, 2)) - special.gammaln(total).sum((1, 2))
            laws[name] = moments_of(stats.beta(counts, total - counts))
        return weighted(evidence, topic=topic, **laws)

    return Case(model, answer, effort=2)


@case
def latent_class():
    """Four imperfect tests and no gold standard."""
    rng = np.random.default_rng(2)
    y = rng.binomial(1, np.where(rng.random((100, 1)) < 0.35, 0.85, 0.1), (100, 4))

    def parameters():
        return pm.Beta("share", 2, 2), pm.Beta("hit", 12, 2, shape=4), pm.Beta("false_alarm", 2, 12, shape=4)

    with pm.Model() as model:
        share, hit, false_alarm = parameters()
        ill = pm.Bernoulli("ill", share, shape=(100, 1))
        pm.Bernoulli("y", ill * hit + (1 - ill) * false_alarm, observed=y)
    with pm.Model() as marginal:
        share, *rates = parameters()
        ill, well = (pm.logp(pm.Bernoulli.dist(rate), y).sum(1) for rate in rates)
        pm.Potential("y", pt.logaddexp(pt.log(share) + ill, pt.log1p(-share) + well))
    return Case(model, nuts(marginal))


def _sparse_data():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(40, 6)) + 0.6 * rng.normal(size=(40, 1))
    return x, rng.normal(x @ [1, 0, -0.4, 0, 0.25, 0])


@case
def spike_and_slab():
    x, y = _sparse_data()
    with pm.Model() as model:
        included = pm.Bernoulli("included", pm.Beta("share", 1, 1), shape=6)
        effect = pm.Deterministic("effect", included * pm.Normal("beta", 0, 1, shape=6))
        pm.Normal("y", x @ effect, tau=pm.Gamma("tau", 1, 1), observed=y)

    def answer():
        row, tau = grid(np.arange(64), midpoints(0, 4, 80))
        included = states([0, 1], 6)[row]
        evidence, effect = ridge_model(x, y, tau**-0.5, np.where(included, 1, 1e-9))
        a, b = 1 + included.sum(1), 7 - included.sum(1)
        share = moments_of(stats.beta(a, b))
        return weighted(
            evidence + special.betaln(a, b) - tau, included=included, effect=effect, tau=tau, share=share
        )

    return Case(model, answer, effort=2)


@case
def narrow_spike():
    """The indicator sets its coefficient's prior scale, and never meets the data."""
    x, y = _sparse_data()
    with pm.Model() as model:
        included = pm.Bernoulli("included", 0.4, shape=6)
        beta = pm.Normal("beta", 0, pm.math.switch(included, 1.0, 0.1))
        pm.Normal("y", pt.dot(x, beta), 1, observed=y)

    def answer():
        included = states([0, 1], 6)
        evidence, beta = ridge_model(x, y, np.ones(64), np.where(included, 1, 0.1))
        return weighted(evidence + included.sum(1) * special.logit(0.4), included=included, beta=beta)

    return Case(model, answer, effort=2)


@case
def hidden_markov(hmm_example):
    y = hmm_example.y
    with pm.Model() as model:
        move = pm.Dirichlet("move", np.ones((2, 2)))
        mu = pm.Normal("mu", [3, 10], 1)
        z = pm.Categorical("z", [0.5, 0.5], shape=len(y), initval=(y > 6).astype(int))
        pm.Potential("chain", pt.log(move[z[:-1], z[1:]]))
        pm.Normal("y", mu[z], 1, observed=y)

    def answer():
        a, b, *mu = grid(
            midpoints(0, 1, 25), midpoints(0.7, 1, 40), midpoints(1.6, 4.4, 14), midpoints(8.1, 9.5, 14)
        )
        move, mu = np.stack([np.c_[a, 1 - a], np.c_[1 - b, b]], axis=1), np.stack(mu, axis=1)
        forward = np.ones_like(mu)
        for value in y:
            forward = np.einsum("ni,nij->nj", forward * np.exp(-((value - mu) ** 2) / 2), move)
        return weighted(np.log(forward.sum(1)) - ((mu - [3, 10]) ** 2).sum(1) / 2, move=move, mu=mu)

    return Case(model, answer)


@case
def mixture_by_logsumexp():
    y = np.random.default_rng(4).normal(np.repeat([0, 2.5], [18, 12]))
    with pm.Model() as model:
        centres = pt.stack([0, pm.Normal("shift", 2, 1)])
        terms = np.log([0.6, 0.4]) + pm.logp(pm.Normal.dist(centres, 1), y[:, None])
        pm.Potential("y", pm.math.logsumexp(terms, axis=1).sum())

    def answer():
        shift = midpoints(-4, 7, 1000)
        density = 0.6 * stats.norm.pdf(y) + 0.4 * stats.norm.pdf(y, shift[:, None])
        return weighted(np.log(density).sum(1) - (shift - 2) ** 2 / 2, shift=shift)

    return Case(model, answer)
