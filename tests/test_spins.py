"""Spin variables, against exact solutions and enumeration."""

import itertools

import cloudpickle
import networkx as nx
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import sparse, special

import pymc_dobrushin as dob
from pymc_dobrushin import spins
from pymc_dobrushin.finite import FiniteLaw
from tests import harness
from tests.harness import assert_joint_law, assert_means


def draw(draws, tune=200):
    return dob.sample(draws, tune=tune, cores=1, random_seed=1, progressbar=False).posterior


def onsager_bond(beta):
    """The mean product of neighbouring spins on the infinite square lattice."""
    k = 2 * np.sinh(2 * beta) / np.cosh(2 * beta) ** 2
    return (1 + 2 / np.pi * (2 * np.tanh(2 * beta) ** 2 - 1) * special.ellipk(k**2)) / np.tanh(2 * beta) / 2


@pytest.mark.parametrize("beta", [0.3, 0.55])
@pytest.mark.parametrize("kind", ["Ising", "Potts"])
def test_onsagers_energy_and_yangs_magnetisation(kind, beta):
    graph, up = spins.lattice((32, 32), periodic=True), np.ones((32, 32), int)
    with pm.Model():
        if kind == "Ising":
            spins.Ising("s", graph, beta, initval=up)
        else:
            spins.Potts("s", graph, 2, 2 * beta, initval=up)
        s = np.where(draw(1500)["s"] == 1, 1, -1)
    assert_means(sum((s * np.roll(s, 1, axis)).mean((2, 3)) for axis in (2, 3)) / 2, onsager_bond(beta))
    assert_means(s.mean((2, 3)), max(1 - np.sinh(2 * beta) ** -4, 0) ** (1 / 8))


def _by_formula(values, size, energy):
    states = np.array(list(itertools.product(values, repeat=size)))
    level = np.array([energy(state) for state in states])
    possible, sites = level > -np.inf, [f"s[{k}]" for k in range(size)]
    return harness.FiniteLaw(["s"], sites, states[possible], special.softmax(level[possible]))


EDGES, WEIGHTS = np.array([[0, 1], [1, 2], [0, 2], [2, 3]]), np.array([1.0, -0.5, 2.0, 0.7])
FIELD = np.random.default_rng(0).normal(size=(4, 4))


def _ising_energy(s):
    return 0.4 * WEIGHTS @ s[EDGES].prod(1) + FIELD[0] @ s - (s[3] - 0.3) ** 2 / 2 if s[1] == -1 else -np.inf


def test_ising_with_weights_a_field_a_pin_and_data():
    with pm.Model():
        s = spins.Ising("s", EDGES, 0.4, FIELD[0], weights=WEIGHTS, pinned={1: -1})
        pm.Normal("y", s[3], 1, observed=0.3)
        idata = pm.sample(1500, tune=10, chains=2, cores=1, step=dob.SystematicGibbs(), random_seed=1)
        assert (dob.summary(idata)["evidence"] == "certified").all()
    assert list(idata.posterior) == ["s"]
    assert_joint_law(idata.posterior, _by_formula([-1, 1], 4, _ising_energy))


def test_potts_with_weights_and_a_field():
    def energy(s):
        return 0.8 * WEIGHTS @ (s[EDGES[:, 0]] == s[EDGES[:, 1]]) + FIELD[range(4), s].sum()

    with pm.Model():
        spins.Potts("s", EDGES, 4, 0.8, FIELD, weights=WEIGHTS)
        assert_joint_law(draw(5000), _by_formula(range(4), 4, energy))


@pytest.mark.parametrize("weight", [0, 1])
def test_permutations(weight):
    def energy(s):
        return weight * FIELD[range(4), s].sum() if len(set(s)) == 4 else -np.inf

    with pm.Model():
        s = spins.Permutation("s", 4)
        pm.Potential("match", weight * pt.as_tensor(FIELD)[np.arange(4), s])
        assert list(dob.SystematicGibbs().plan["update"]) == ["pair swap"]
        assert_joint_law(draw(5000), _by_formula(range(4), 4, energy))


def test_a_long_permutation_is_uniform():
    with pm.Model():
        spins.Permutation("s", 40, pinned={39: 39})
        s, prior = draw(1000)["s"].values, pm.sample_prior_predictive(1000, random_seed=1).prior["s"].values
    for draws in (s, prior):
        assert (np.sort(draws) == np.arange(40)).all()
        assert_means(draws[..., :39], 19)
        assert_means((draws == np.arange(40)).sum(-1), 2)
        assert_means(np.triu(draws[..., None] > draws[..., None, :]).sum((2, 3)) % 2, 0.5)


@pytest.mark.parametrize(
    ("graph", "q", "count"),
    [(nx.cycle_graph(5), 3, 2**5 - 2), (nx.petersen_graph(), 3, 120), (nx.wheel_graph(5), 5, 5 * (3**4 + 3))],
)
def test_chromatic_polynomials(graph, q, count):
    """Adding an edge keeps the share of colourings in which its ends differ."""
    with pm.Model():
        spins.Coloring("s", graph, q)
        assert len(FiniteLaw().states) == count
    a, b = edge = next(iter(graph.edges))
    with pm.Model():
        spins.Coloring("s", nx.restricted_view(graph, [], [edge]), q)
        fewer, s = len(FiniteLaw().states), draw(3000)["s"].values
    assert_means(s[..., a] != s[..., b], count / fewer)


def test_the_colourings_of_a_long_cycle():
    with pm.Model():
        spins.Coloring("s", spins.lattice(30), 3)
        s = draw(4000)["s"].values
    # Closing a path of n sites into a cycle keeps (2^n + 2 (-1)^n) of its 3 * 2^(n - 1) colourings.
    n = np.arange(3, 31)
    assert_means(s[..., :1] != s[..., 2:], (2.0**n + 2 * (-1) ** n) / (3 * 2.0 ** (n - 1)))


def _law(graph, **kwargs):
    with pm.Model():
        spins.Ising("s", graph, 0.4, FIELD[0], **kwargs)
        return FiniteLaw().stationary


def test_every_form_of_a_graph_gives_one_law():
    upper = sparse.coo_array((WEIGHTS, EDGES.T), (4, 4))
    labelled = nx.Graph([(*edge, {"weight": w}) for edge, w in zip(EDGES[::-1], WEIGHTS[::-1], strict=True)])
    expected = _law(EDGES, weights=WEIGHTS)
    for graph in (upper, sparse.csr_matrix(upper + upper.T + sparse.eye_array(4)), labelled):
        np.testing.assert_allclose(_law(graph), expected)
    both_ways = np.concatenate([EDGES, EDGES[:, ::-1]]).astype(float).tolist()
    np.testing.assert_allclose(_law(both_ways, weights=np.tile(WEIGHTS, 2)), expected)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("shape", [(4, 3), (2, 5), (3, 2, 4)])
def test_lattices_are_networkxs(shape, periodic):
    grid = nx.grid_graph(shape[::-1], periodic=periodic)
    expected = sorted(sorted(np.ravel_multi_index(node, shape) for node in edge) for edge in grid.edges)
    assert sorted(np.sort(spins.lattice(shape, periodic).edges).tolist()) == expected


def test_labels_follow_the_models_coordinates():
    path = nx.path_graph(["a", "b", "c"])
    with pm.Model(coords={"town": ["c", "a", "b"]}) as model:
        spins.Coloring("s", path, 2, dims="town", pinned={"b": 1})
        spins.Potts("t", path, 1, 0.1, dims="village")
        spins.Ising("u", spins.lattice((1, 2)), 0.1, dims=("row", "column"), pinned=np.array([[np.nan, -1]]))
        law = FiniteLaw()
    assert law["s"].tolist() == [[0, 0, 1]] * 2
    assert law["u"].tolist() == [[[-1, -1]], [[1, -1]]]
    assert model.coords["village"] == ("a", "b", "c")


def test_beta_can_be_data_and_the_model_survives_a_copy():
    with pm.Model() as model:
        s = spins.Ising("s", [[0, 1]], pm.Data("beta", 0.1))
        pm.set_data({"beta": 0.7})
    assert pm.logp(s, [0, 1]).eval() == -np.inf
    for copy in (model, model.copy(), cloudpickle.loads(cloudpickle.dumps(model))):
        law = FiniteLaw(copy)
        assert law.expectation(np.prod) == pytest.approx(np.tanh(0.7))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: spins.Ising("s", EDGES, 2 * pm.HalfNormal("b")), "`beta` of 's'.*normalising constant"),
        (lambda: spins.Potts("s", EDGES, 3, 1, pm.Normal("h", shape=3)), "`field` of 's'.*random"),
        (lambda: spins.Ising("s", EDGES, np.nan), "must be finite"),
        (lambda: spins.Ising("s", EDGES, 1, np.ones(3)), r"does not broadcast to \(4,\)"),
        (lambda: spins.Ising("s", EDGES, 1, pinned={2: 0}), r"s\[2\] to 0.*-1 or 1"),
        (lambda: spins.Ising("s", EDGES, 1, pinned={9: 1}), "9, which is not a node"),
        (lambda: spins.Ising("s", EDGES, 1, shape=3), "ends at node 3"),
        (lambda: spins.Ising("s", spins.lattice((2, 3)), 1, shape=(3, 2)), r"the graph's is \(2, 3\)"),
        (lambda: spins.Ising("s", np.eye(4), 1), "dense adjacency"),
        (lambda: spins.Ising("s", nx.DiGraph([(0, 1)]), 1), "undirected"),
        (lambda: spins.Ising("s", sparse.csr_array([[0, 1], [2, 0]]), 1), "two different weights"),
        (lambda: spins.Coloring("s", EDGES, 2), "No proper colouring of 's' with 2 colours"),
        (lambda: spins.Coloring("s", [[0, 1], [1, 1]], 3), r"self-loop at s\[1\]"),
        (lambda: spins.Coloring("s", EDGES, 3, pinned={2: 1, 3: 1}), r"both s\[2\] and s\[3\]"),
        (lambda: spins.Permutation("s", 3, pinned={0: 1, 2: 1}), "must differ"),
        (lambda: spins.Permutation("s", 10**6), "limit"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        build()
