"""Sites that hard constraints lock are moved together, refused or noted, and never silently stuck."""

import warnings

import networkx as nx
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_dobrushin as dob
from pymc_dobrushin import spins
from pymc_dobrushin.finite import FiniteChain
from pymc_dobrushin.graph.model import LoweredModel
from pymc_dobrushin.plan import make_plan
from pymc_dobrushin.settings import Settings
from tests.harness import assert_joint_law, assert_means, enumerate_law

SEEDS = 40


def require(name, test):
    pm.Potential(name, pt.switch(test, 0, -np.inf))


def draw(model, draws=5000, **kwargs):
    step = dob.SystematicGibbs(model=model, **kwargs)
    return dob.sample(draws, tune=100, step=step, cores=1, random_seed=1, progressbar=False).posterior


def plan_of(build, **kwargs):
    with pm.Model() as model:
        build()
    return make_plan(LoweredModel(model), Settings.parse(model, **{"blocks": None, **kwargs})).table()


def two_bits():
    require("one", pt.eq(pm.Bernoulli("x", 0.3) + pm.Bernoulli("y", 0.6), 1))
    return {"x": range(2), "y": range(2)}


def copies():
    z = pm.Bernoulli("z", [0.3, 0.8])
    pm.Normal("y", pm.Bernoulli("w", z).sum(), 1, observed=0.4)
    return {"z": range(2), "w": range(2)}


def table_with_zeros():
    z = pm.Categorical("z", [0.2, 0.3, 0.5])
    pm.Categorical("w", pt.as_tensor([[1.0, 0, 0], [0, 0.5, 0.5], [0, 0.2, 0.8]])[z])
    return {"z": range(3), "w": range(3)}


def multinomial_with_a_latent_total():
    x = pm.Multinomial("x", pm.Binomial("n", 6, 0.5), [0.2, 0.3, 0.5])
    pm.Binomial("y", x, 0.5, observed=[1, 0, 1])
    return {"n": range(7), "x": range(7)}


def multinomial_with_an_empty_cell():
    pm.Multinomial("x", 4, [0.3, 0, 0.7])
    return {"x": range(5)}


def table_with_margins():
    x = pm.Poisson("x", [[1, 2, 3], [3, 1, 1]])
    require("rows", pt.eq(x.sum(1), [2, 3]))
    require("columns", pt.eq(x.sum(0), [2, 2, 1]))
    return {"x": range(3)}


def permutation_by_hand():
    z, (i, j) = pm.DiscreteUniform("z", 1, 4, shape=4), np.triu_indices(4, 1)
    require("distinct", ~pt.eq(z[i], z[j]).any())
    pm.Normal("y", pt.dot(np.array([[1.0, 0, 0.5, -1], [0, 1, -0.3, 0.2]]), z), 2, observed=[1.0, 2.0])
    return {"z": range(1, 5)}


@pytest.mark.parametrize(
    "build",
    [
        two_bits,
        copies,
        table_with_zeros,
        multinomial_with_a_latent_total,
        multinomial_with_an_empty_cell,
        table_with_margins,
        permutation_by_hand,
    ],
)
def test_locked_sites_follow_their_law(build):
    with pm.Model() as model:
        supports = build()
    assert_joint_law(draw(model, blocks=None), enumerate_law(model, supports))
    assert not plan_of(build)["note"].str.contains("unproved").any()


def test_wide_multinomials_keep_their_totals():
    p, n = np.random.default_rng(0).dirichlet(np.ones(20)), np.array([7, 100_000])
    with pm.Model() as model:
        pm.Multinomial("x", n, p)
    x = draw(model, 500)["x"].values
    assert (x.sum(-1) == n).all()
    variance = n[:, None] * p * (1 - p)
    assert_means(x, n[:, None] * p, sd=np.sqrt(variance))
    assert_means((x[:, :, 1] - n[1] * p) ** 2, variance[1])


def test_a_simplex_that_is_not_conjugate_agrees_with_importance_sampling():
    alpha, slopes = np.array([0.4, 1.0, 3.0]), np.array([0.0, 1.0, 2.5])
    with pm.Model() as model:
        w = pm.Dirichlet("w", alpha, shape=(2, 3))
        pm.Normal("y", pt.dot(w, slopes), 0.3, observed=[0.6, 2.0])
    prior = np.random.default_rng(0).dirichlet(alpha, 2_000_000)
    weights = stats.norm.pdf([[0.6], [2.0]], prior @ slopes, 0.3)
    w = draw(model, 2000)["w"].values
    np.testing.assert_allclose(w.sum(-1), 1, rtol=1e-12)
    assert_means(w, weights @ prior / weights.sum(1, keepdims=True), error=3e-4)


def test_stick_breaking_weights_have_their_known_means():
    with pm.Model() as model:
        pm.StickBreakingWeights("w", alpha=2.0, K=3)
    assert_means(draw(model, 1500)["w"], [1 / 3, 2 / 9, 4 / 27, 8 / 27])


def hard_core():
    z = pm.Bernoulli("z", 0.5, shape=(20, 20))
    require("apart", pt.neq(z[1:] * z[:-1], 1))
    require("beside", z[:, 1:] + z[:, :-1] <= 1)


def thinned_counts():
    n = pm.Poisson("n", 3, shape=5)
    pm.Binomial("j", n - pm.Binomial("k", n, 0.4), 0.5)


def survival():
    alive = pm.Bernoulli("alive", 0.5, shape=40)
    pm.Potential("stays dead", pt.log(1 - alive[1:] * (1 - 0.8 * alive[:-1])))


def convex():
    x = pm.Normal("x", shape=4, transform=pm.distributions.transforms.ordered, initval=np.arange(4.0))
    require("near", abs(x.sum()) < 8)


def occupancy():
    z = pm.Bernoulli("z", pm.Beta("psi", 1, 1), shape=(30, 1))
    pm.Bernoulli("seen", z * pm.Beta("p", 1, 1), shape=(30, 25))


def uniform_mixture():
    z = pm.Bernoulli("z", 0.5, shape=40)
    pm.Uniform("y", 0, pm.HalfNormal("top", 20, shape=2)[z], observed=np.linspace(0.1, 30, 40))


@pytest.mark.parametrize(
    "build",
    [
        hard_core,
        thinned_counts,
        survival,
        convex,
        occupancy,
        lambda: spins.Coloring("c", spins.lattice((30, 30)), 4),
        lambda: spins.Coloring("c", spins.lattice((8, 8), periodic=True), 6),
    ],
)
def test_single_sites_are_proved_to_suffice(build):
    plan = plan_of(build)
    assert not plan["note"].str.contains("unproved").any()
    assert not plan["update"].str.contains("pair|joint").any()


def derangement():
    require("moved", pt.neq(spins.Permutation("z", 12), np.arange(12)))


def permutation_by_counts():
    z = pm.DiscreteUniform("z", 0, 9, shape=10)
    require("once", pt.eq(pt.eq(z[:, None], np.arange(10)).sum(0), 1))


@pytest.mark.parametrize(
    ("build", "update"),
    [
        (derangement, "pair swap"),
        (permutation_by_counts, "pair swap"),
        (lambda: require("same sign", pm.Normal("x") * pm.Normal("y") > 1), None),
        (uniform_mixture, None),
    ],
)
def test_what_is_unproved_is_noted(build, update):
    plan = plan_of(build)
    assert plan["note"].str.contains("unproved that every state").all()
    assert update is None or list(plan["update"]) == [update]


def both_margins():
    x = pm.Poisson("x", 1, shape=(5, 5))
    require("rows", pt.eq(x.sum(1), 9))
    require("columns", pt.eq(x.sum(0), 9))


def squeezed():
    x, y = pm.Normal("x"), pm.Normal("y")
    require("both", (x <= y) & (y <= x))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pm.Bernoulli("w", pm.Bernoulli("z", 0.5), shape=50), r"'w' locks z, w\[0\].*Deterministic"),
        (
            lambda: require("c", pt.eq(pm.Normal("x"), pm.Normal("y"))),
            "'c' locks x, y.*continuous values equal",
        ),
        (lambda: require("c", pt.isclose(pm.Normal("x") + pm.Normal("y"), 1)), "continuous values equal"),
        (squeezed, "continuous values equal"),
        (lambda: pm.Bernoulli("z", 1.0 * (pm.Normal("x") > 0)), "locks x, z.*decide the discrete one"),
        (lambda: pm.Uniform("x", z := pm.Bernoulli("z", 0.5), z + 1), "decide the discrete one"),
        (both_margins, r"'rows' locks x\[0, 0\]"),
        (lambda: spins.Coloring("c", spins.lattice((9, 9)), 2), r"locks c\[0, 0\]"),
        (lambda: spins.Coloring("c", nx.sudoku_graph(2), 4), "Allow more colours"),
    ],
)
def test_what_cannot_move_is_refused(build, message):
    with pytest.raises(dob.UnsupportedModelError, match=message):
        plan_of(build)


def test_a_lock_shared_with_another_step_is_refused():
    with pytest.raises(dob.UnsupportedModelError, match=r"locks x, y.*`vars`"):
        plan_of(two_bits, vars=["x"])


def test_a_colouring_that_can_freeze_warns():
    with pytest.warns(UserWarning, match="'c' has so few colours that it can be frozen"):
        plan_of(lambda: spins.Coloring("c", spins.lattice((6, 6), periodic=True), 3))


def _random_constraints(rng, size):
    z = pm.DiscreteUniform("z", 0, top := rng.integers(1, 3), shape=size)
    for number in range(rng.integers(1, 4)):
        i = rng.permutation(size)[: (count := rng.integers(1, 5))]
        j, k = ((i + shift) % size for shift in rng.choice(np.arange(1, size), 2, replace=False))
        a, b = rng.choice([-1, 1, 1, 2], 2)
        table = pt.as_tensor(1.0 * (rng.random((top + 1, top + 1)) < 0.7))
        match rng.integers(5):
            case 0:
                require(f"c{number}", a * z[i] + b * z[j] - z[k] <= rng.integers(0, 3, count))
            case 1:
                require(f"c{number}", pt.eq(z[i].sum() + a * z[j[0]], rng.integers(1, 4)))
            case 2:
                require(f"c{number}", pt.neq(z[i], z[j]))
            case 3:
                require(f"c{number}", z[i] <= z[j])
            case _:
                pm.Potential(f"c{number}", pt.log(table[z[i], z[j]]))


@pytest.mark.parametrize("limit", [1, 2**16])
def test_a_chain_with_no_note_is_ergodic(limit, monkeypatch):
    """With a limit of 1 nothing is enumerated, so that the proofs for large models are what is tested."""
    monkeypatch.setattr("pymc_dobrushin.graph.probes.MAX_ENUMERATED", limit)
    checked = 0
    for seed in range(SEEDS):
        with pm.Model() as model, warnings.catch_warnings(action="ignore"):
            _random_constraints(np.random.default_rng(seed), 5)
            try:
                chain, plan = FiniteChain(), make_plan(LoweredModel(model), Settings.parse(model)).table()
            except dob.UnsupportedModelError as refusal:
                assert "probability zero" in str(refusal) or limit == 1
                continue
        if not plan["note"].str.contains("unproved").any():
            assert chain.is_ergodic, seed
            checked += 1
    assert checked > SEEDS / (4 if limit == 1 else 2)
