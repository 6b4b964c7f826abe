"""Exact analysis: the facts of Caputo's lecture, and the sampler's and the bounds' agreement with it."""

import contextlib
import runpy
from pathlib import Path

import networkx as nx
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import pymc_dobrushin as dob
from pymc_dobrushin import spins
from pymc_dobrushin.finite import FiniteChain, relative_entropy, total_variation
from tests.harness import assert_follows_pmf, enumerate_law

SEEDS = 16


def random_model(seed):
    rng = np.random.default_rng(seed)
    graph, strength = nx.gnp_random_graph(4, 0.7, seed), rng.uniform(0.1, 0.9)
    weights = rng.normal(size=len(graph.edges))
    with pm.Model() as model:
        if seed % 4 == 0:
            spins.Ising("s", graph, strength / 2, rng.normal(size=4), weights=weights)
        elif seed % 4 == 1:
            spins.Potts("s", graph, 3, strength, rng.normal(size=(4, 3)), weights=weights)
        elif seed % 4 == 2:
            spins.Coloring("s", nx.path_graph(3), int(rng.integers(4, 8)))
        else:
            a, b = pm.Categorical("a", rng.dirichlet(np.ones(3))), pm.Bernoulli("b", rng.random(2))
            c = pm.Binomial("c", 3, pm.math.sigmoid(strength * (a - b.sum())))
            pm.Normal("y", strength * (c + b[0]), 2, observed=rng.normal())
    return model, rng


@pytest.fixture(scope="module", params=range(8))
def case(request):
    model, rng = random_model(request.param)
    return FiniteChain(model, single_site=True), rng


def _laws(chain, rng, count=50):
    return rng.dirichlet(np.full(len(chain.states), 10 ** rng.uniform(-1.5, 1)), count)


def test_relative_entropy(case):
    chain, rng = case
    mu, nu, mix = chain.stationary, _laws(chain, rng), rng.dirichlet(np.ones(50))
    entropy = relative_entropy(nu, mu)
    assert (total_variation(nu, mu) ** 2 <= entropy / 2).all()
    assert 0 < relative_entropy(mix @ nu, mu) <= mix @ entropy
    best = np.log(np.fmax(nu, 1e-300) / mu)
    for g, compare in ((best, np.isclose), (best + rng.normal(size=nu.shape), np.less)):
        assert compare((nu * g).sum(1) - special.logsumexp(g, 1, mu), entropy).all()


def test_functionals_given_a_pinning(case):
    chain, rng = case
    f, g = rng.exponential(size=(2, len(chain.states)))
    mu, many = chain.stationary, list(rng.permutation(chain.sites)[:2])
    inner = chain.expectation(f, many)
    np.testing.assert_allclose(chain.expectation(inner, many[:1]), chain.expectation(f, many[:1]))  # 1.5
    assert mu @ chain.entropy(f, many) == pytest.approx(mu @ (f * np.log(f / inner)))  # 1.6
    assert chain.entropy(f) == pytest.approx(relative_entropy(f * mu / (mu @ f), mu) * (mu @ f))  # 1.7
    assert chain.variance(f) == pytest.approx(mu @ chain.variance(f, many) + chain.variance(inner))
    kept = chain.states[:, 1] == chain.states[-1, 1]
    expected = np.cov(f[kept], g[kept], aweights=mu[kept], bias=True)[0, 1]
    assert chain.covariance(f, g, {chain.sites[1]: chain.states[-1, 1]}) == pytest.approx(expected)


@pytest.mark.parametrize("is_random", [False, True])
def test_the_chain_against_powers_of_its_matrix(case, is_random):
    chain = case[0].random_scan() if is_random else case[0]
    p, mu = chain.transition_matrix, chain.stationary
    np.testing.assert_allclose(mu @ p, mu)
    np.testing.assert_allclose(chain.adjoint, p.T * mu / mu[:, None], atol=1e-12)
    powers = np.array([np.linalg.matrix_power(p, k) for k in range(40)])
    worst = total_variation(powers, mu).max(1)
    np.testing.assert_allclose(chain.total_variation(39), worst, atol=1e-12)
    np.testing.assert_allclose(chain.relative_entropy(39), relative_entropy(powers, mu).max(1), atol=1e-12)
    np.testing.assert_allclose(
        chain.total_variation(39, powers[0, 0]), total_variation(powers[:, 0], mu), atol=1e-12
    )
    for eps in (0.9999, 0.25, 1e-2, 1e-4):
        assert chain.mixing_time(eps) == np.flatnonzero(worst <= eps)[0] <= chain.entropy_mixing_time(eps)
        assert chain.mixing_time(eps) <= chain.mixing_time() * np.ceil(np.log2(1 / eps))
    assert (worst <= 2.0 ** -(np.arange(40) // chain.mixing_time()) + 1e-13).all()  # 1.8
    assert chain.spectral_gap == pytest.approx(1 - np.sort(abs(np.linalg.eigvals(p)))[-2], abs=1e-4)
    singular = np.linalg.svd(np.sqrt(mu[:, None] / mu) * p, compute_uv=False)
    assert chain.entropy_decay_rate == pytest.approx(
        (1 - total_variation(p[:, None], p).max(), 1 - singular[1] ** 2)
    )


def test_entropy_decay(case):
    chain, rng = case
    mu, p, (lower, upper) = chain.stationary, chain.transition_matrix, chain.entropy_decay_rate
    for nu in _laws(chain, rng, 10):
        after = relative_entropy(nu @ p, mu)
        assert after == pytest.approx(chain.entropy(chain.adjoint @ (nu / mu)), abs=1e-12)  # 1.9
        assert after <= (1 - lower) * relative_entropy(nu, mu) + 1e-14
    # Near stationarity, the slowest direction attains the upper end.
    slowest = np.linalg.svd(np.sqrt(mu[:, None] / mu) * (p - mu))[0][:, 0] * np.sqrt(mu)
    near = mu + 1e-3 * slowest / abs(slowest / mu).max()
    assert 1 - relative_entropy(near @ p, mu) / relative_entropy(near, mu) == pytest.approx(upper, abs=1e-3)


def test_no_proved_mixing_time_is_below_the_exact_one():
    proved = 0
    for seed in range(SEEDS):
        model, rng = random_model(seed)
        order = rng.permutation(FiniteChain(model).sites).tolist() if seed % 3 == 0 else None
        step = dob.SystematicGibbs(model=model, order=order, blocks="auto" if seed % 3 == 1 else None)
        chain = FiniteChain(step=step)
        with contextlib.suppress(dob.NoBoundError):
            for eps in (0.25, 1e-6):
                assert dob.mixing_time(eps, model=model, step=step) >= chain.mixing_time(eps), seed
            proved += 1
    assert proved >= SEEDS / 2


def lattice():
    spins.Ising("s", spins.lattice((2, 3)), 0.6, 0.1)


def permutation():
    pm.Potential("near", -0.7 * abs(spins.Permutation("s", 4) - np.array([2, 0, 3, 1])))


def mixed():
    z = pm.Bernoulli("z", 0.4)
    x = pm.Multinomial("x", 2, [0.2, 0.3, 0.5])
    pm.Normal("y", 2 * pm.Bernoulli("copy", z) + x[0] - x[2], 1, observed=0.5)


def hidden_chain():
    z = pm.Categorical("z", np.ones(3) / 3, shape=3)
    pm.Potential("sticky", 1.5 * pt.eq(z[1:], z[:-1]))


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (lattice, {"blocks": None}),
        (lattice, {"order": ["s[1, 1]", "s[0, 1]", "s[0, 0]"]}),
        (permutation, {}),
        (mixed, {"order": ["x"]}),
        (hidden_chain, {}),
    ],
)
def test_the_samplers_sweeps_follow_the_matrix(build, options):
    with pm.Model() as model:
        build()
        step = dob.SystematicGibbs(**options)
        chain = FiniteChain(step=step)
        trace = dob.sample(600_000, tune=0, chains=1, step=step, random_seed=1, progressbar=False).posterior
    flat = np.hstack([trace[rv.name].values.reshape(600_000, -1) for rv in model.free_RVs])
    row_of = {tuple(state): row for row, state in enumerate(chain.states.tolist())}
    path = np.array([row_of[tuple(state)] for state in flat.tolist()])
    # By the Markov property, the successors of one state are independent draws. The rarest occurs 40 times.
    for row in np.argsort(-chain.stationary)[:12]:
        assert_follows_pmf(path[1:][path[:-1] == row], chain.transition_matrix[row].__getitem__)


def test_the_law_is_pymcs():
    model, _ = random_model(3)
    chain, law = FiniteChain(model), enumerate_law(model, {"a": range(3), "b": range(2), "c": range(4)})
    np.testing.assert_array_equal(chain.states, law.states)
    np.testing.assert_allclose(chain.stationary, law.probabilities)


def test_a_slow_chain_has_its_closed_form():
    """After a sweep of two spins, the second one's mean is tanh(beta)^2 times what it was."""
    with pm.Model():
        spins.Ising("s", [[0, 1]], 6.0)
        chain = FiniteChain(single_site=True)
    assert chain.mixing_time(0.01) == np.ceil((np.log(0.02) / np.log(np.tanh(6.0)) + 1) / 2)


def test_frozen_colourings_are_named():
    with pm.Model():
        spins.Coloring("s", nx.cycle_graph(6), 3)
        textbook, sampler = FiniteChain(single_site=True), FiniteChain()
    assert sorted(map(len, textbook.closed_classes)) == [1] * 6 + [60]
    assert (textbook.is_ergodic, textbook.spectral_gap, sampler.is_ergodic) == (False, 0, True)
    with pytest.raises(ValueError, match=r"7 `closed_classes`.*1 with \[0, 1, 2, 0, 1, 2\]"):
        textbook.mixing_time()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: spins.Ising("s", spins.lattice((100, 100)), 0.1), "10,000 free sites.*limited to 8,192"),
        (lambda: pm.Bernoulli("z", 0.5, shape=14), "16,384 combinations"),
        (lambda: pm.Poisson("n", 1), "n has infinitely many"),
        (lambda: pm.Normal("x"), "x is continuous"),
    ],
)
def test_what_cannot_be_listed_is_refused(build, message):
    with pm.Model(), pytest.raises(dob.UnsupportedModelError, match=message):
        build()
        FiniteChain()


def test_the_example(tmp_path):
    main = runpy.run_path(Path(__file__).parents[1] / "examples" / "mixing_times.py")["main"]
    times = main(tmp_path / "plot.png", betas=[0.1, 0.6])
    assert (times["Exact"] <= times[["Entropy decay (Lemma 1.2)", "Dobrushin"]].min(axis=1)).all()
    assert times["Dobrushin"].isna().tolist() == [False, True]
    assert (tmp_path / "plot.png").stat().st_size > 10_000
