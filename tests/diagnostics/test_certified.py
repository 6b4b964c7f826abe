"""Proved constants against closed forms, and against brute force on PyMC's own log density."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor import function
from pytensor.graph.replace import vectorize_graph
from scipy import special

import pymc_dobrushin as dob
from pymc_dobrushin.proofs import enumeration
from pymc_dobrushin.theory import transport
from tests.diagnostics.models import gaussian, path_precision, torus


def certified(model, p=1):
    return dob.influence(model=model, p=p, evidence="certified")


def log_density_of(model):
    """PyMC's log density of the model's one vector variable, as a function of a batch of states."""
    (value,) = model.value_vars
    batch = pt.matrix(dtype=value.dtype)

    return function([batch], vectorize_graph(model.logp(jacobian=False), {value: batch}), mode="FAST_COMPILE")


@pytest.mark.parametrize("p", [1, 2])
def test_gaussian_influence_is_the_ratio_of_precisions(p):
    precision = path_precision() * [1, -1, 1, 1] * [[1], [-1], [1], [1]]
    found = certified(gaussian(precision), p)
    expected = np.abs(precision) / np.diag(precision)[:, None] - np.eye(4)
    np.testing.assert_allclose(found.matrix.toarray(), expected, atol=1e-12)
    np.testing.assert_allclose(found.constants, 1 / np.diag(precision))
    np.testing.assert_allclose(found.standardized().matrix.data, 0.25)
    assert found.sites == ["x[0]", "x[1]", "x[2]", "x[3]"]
    assert (found.r_inf, found.r_1) == pytest.approx((expected.sum(1).max(), expected.sum(0).max()))
    assert found.norm == pytest.approx(np.linalg.norm(expected, 2))
    assert "theorem31" in found.methods


def test_a_regression_keeps_the_cancellation_between_its_rows():
    x = np.random.default_rng(0).normal(size=(50, 3))
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("beta", shape=3), 2, observed=np.zeros(50))
    precision = x.T @ x / 4 + np.eye(3)
    expected = np.abs(precision) / np.diag(precision)[:, None] - np.eye(3)
    np.testing.assert_allclose(certified(model).matrix.toarray(), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("beta", "methods"), [(0.1, ("resolvent", "remark33")), (-0.27, ("resolvent",)), (0.28, ())]
)
def test_ising_torus(beta, methods):
    found = certified(torus(beta))
    assert found.matrix.nnz == 64
    np.testing.assert_allclose(found.matrix.data, np.tanh(2 * abs(beta)) / 2)
    np.testing.assert_allclose(certified(torus(beta), 2).matrix.data, np.sqrt(np.tanh(2 * abs(beta)) / 2))
    assert found.methods == methods


def finite_model(seed):
    rng = np.random.default_rng(seed)
    values = int(rng.integers(2, 4))
    table, weights = rng.normal(0, 0.4, (values, values)), rng.normal(0, 0.5, 4)
    with pm.Model() as model:
        z = pm.Categorical("z", rng.dirichlet(np.full(values, 5)), shape=4)
        terms = [
            pt.as_tensor(table)[z[:-1], z[1:]].sum(),
            0.5 * pt.eq(z, pt.roll(z, 1)).sum(),
            -0.3 * (weights @ z - 0.5) ** 2,
            pt.log1p(z.max()) + 0.2 * z.prod(),
            pt.switch(z[0] > z[2], 0.4 * z[1], pt.sin(z[3])),
            -pt.softplus(weights @ z),
            0.3 * z[z[0]],
        ]
        for k in rng.choice(len(terms), 2, replace=False):
            pm.Potential(f"term{k}", terms[k])
    return model, values


def total_variations(model, values):
    weights = log_density_of(model)(np.array(list(product(range(values), repeat=4)))).reshape((values,) * 4)
    matrix = np.zeros((4, 4))
    for i, j in product(range(4), repeat=2):
        if i != j:
            laws = np.moveaxis(special.softmax(weights, axis=i), (i, j), (0, 1))
            matrix[i, j] = np.abs(laws[:, :, None] - laws[:, None]).sum(axis=0).max() / 2
    return matrix


@pytest.mark.parametrize("seed", range(16))
def test_finite_influences_are_exact_when_listed_and_upper_bounds_otherwise(seed, monkeypatch):
    model, values = finite_model(seed)
    exact, found = total_variations(model, values), certified(model).matrix.toarray()
    assert (found >= exact - 1e-12).all()
    if "term6" not in model.named_vars:
        np.testing.assert_allclose(found, exact, atol=1e-12)
    monkeypatch.setattr(enumeration, "_MAX_WORK", 0)
    bounded = certified(model).matrix.toarray()
    assert (bounded >= exact - 1e-12).all()
    assert (bounded <= 1).all()


def test_a_wide_blanket_gets_the_oscillation_bound():
    with pm.Model() as model:
        s = 2 * pm.Bernoulli("z", 0.5, shape=40) - 1
        pm.Potential("pairs", s @ (0.01 * np.triu(np.ones((40, 40)), 1)) @ s)
    np.testing.assert_allclose(certified(model).matrix.toarray(), np.tanh(0.01) * (1 - np.eye(40)))


def smooth_model(seed):
    rng = np.random.default_rng(seed)
    design = rng.normal(0, 0.7, (5, 3)) * (rng.random((5, 3)) < 0.7)
    with pm.Model() as model:
        x = pm.MvNormal("x", np.zeros(3), tau=path_precision(3) + np.eye(3))
        match seed % 5:
            case 0:
                pm.Poisson("y", pt.exp(design @ x), observed=rng.poisson(2, 5))
            case 1:
                pm.Bernoulli("y", logit_p=2 * design @ x, observed=rng.integers(2, size=5))
            case 2:
                pm.Binomial("y", 6, pm.math.sigmoid(x[0] + x[1:]), observed=[1, 4])
            case 3:
                pm.Potential("wave", 0.3 * pt.sin(x[0] - 2 * x[1]) + 0.2 * pt.cos(x[2]) * pt.sin(x[1]))
            case 4:
                pm.Poisson("y", pt.exp(x[0]) * pt.exp(x[1:]), observed=[1, 4])
    return model


@pytest.mark.parametrize("seed", range(10))
def test_log_concave_constants_are_finite_and_above_what_quadrature_finds(seed):
    model, rng = smooth_model(seed), np.random.default_rng(seed)
    found, log_density, grid = certified(model, 2), log_density_of(model), np.linspace(-16, 16, 1601)
    assert np.isfinite(found.r_inf)

    def quantiles(state, site):
        states = np.where(np.arange(3) == site, grid[:, None], state)
        return transport.quantiles(grid[None], log_density(states)[None])

    for state, (i, j) in product(rng.normal(0, 1.5, (4, 3)), [(0, 1), (1, 0), (1, 2), (2, 0)]):
        law, moved = quantiles(state, i), quantiles(state + 0.2 * (np.arange(3) == j), i)
        assert transport.wasserstein(law, moved, 2)[0] / 0.2 <= found.matrix[i, j] * 1.001 + 1e-6
        assert transport.t2_constant(law)[0] <= found.constants[i] * 1.001


def test_a_binary_site_and_its_gaussian_child():
    with pm.Model() as model:
        pm.Normal("x", 0.8 * pm.Bernoulli("z", 0.3), 2)
    np.testing.assert_allclose(certified(model).matrix.toarray(), [[0, 0.8 / 4 / 4], [0.8, 0]])
    second = certified(model, 2)
    assert second.matrix[0, 1] == np.inf
    assert second.constants[0] == np.inf
    assert "theorem31" not in second.methods


@pytest.mark.parametrize(
    "coupling",
    [
        lambda x: -5 * abs(x[0] - x[1]),
        lambda x: -5 * pt.maximum(x[0], x[1]),
        lambda x: pt.switch(abs(x[0] - x[1]) < 0.5, 0, -np.inf),
        lambda x: pt.switch(x[0] > x[1], 3.0, 0.0),
        lambda x: pt.floor(x[0]) * x[1] / 10,
        lambda x: -5 * pt.sqrt((x[0] - x[1]) ** 2),
        lambda x: -5 * x.max(),
    ],
)
def test_kinks_switches_and_constraints_are_never_certified(coupling):
    with pm.Model() as model:
        pm.Potential("coupling", coupling(pm.Normal("x", shape=2, initval=np.array([0.1, 0.2]))))
    assert certified(model).methods == ()


def test_infeasible_states_count_in_the_supremum():
    with pm.Model() as model:
        x = pm.DiscreteUniform("x", 0, 9, shape=2)
        pm.Potential("band", pt.switch((x[0] - x[1] >= 0) & (x[0] - x[1] <= 1), 0, -np.inf))
    assert certified(model).methods == ()


def test_colourings_with_many_colours_are_certified():
    with pm.Model() as model:
        z = pm.DiscreteUniform("z", 0, 5, shape=6, initval=np.arange(6))
        pm.Potential("proper", pt.switch(pt.eq(z, pt.roll(z, 1)), -np.inf, 0).sum())
    np.testing.assert_allclose(certified(model).matrix.data, 1 / 4)


def test_tails_heavier_than_gaussian_are_never_certified():
    with pm.Model() as model:
        pm.Gamma("rate", 3, 1)
        pm.Poisson("count", 3)
    assert np.isinf(certified(model).constants).all()
