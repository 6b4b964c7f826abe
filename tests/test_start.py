"""The search for a possible starting state, judged by PyMC's own logp."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.exceptions import SamplingError

from pymc_dobrushin.graph.model import LoweredModel
from pymc_dobrushin.start import feasible_state
from tests.log_density import LogDensity


def require(name, test):
    pm.Potential(name, pt.switch(test, 0, -np.inf))


def counts_below_the_data():
    n = pm.Poisson("n", 2, shape=3)
    pm.Binomial("y", n[:, None], 0.5, observed=[[900, 3], [0, 1], [40, 41]])


def uniform_with_unknown_ends():
    centre, width = pm.Normal("centre"), pm.HalfNormal("width")
    pm.Uniform("y", centre - width, centre + width, observed=[-300.0, 2500.0])


def narrow_window():
    x, y = pm.Normal("x"), pm.Normal("y")
    require("near", abs(x - y - 7) < 0.01)


def outside_a_disc():
    require("far", (pm.Normal("x", shape=2) ** 2).sum() > 400)


def occupied_where_seen():
    z = pm.Bernoulli("z", 0.2, shape=50)
    pm.Bernoulli("y", z * pm.Beta("p", 1, 1), observed=np.arange(50) % 2)


def all_causes_needed():
    pm.Bernoulli("y", 0.9 * pt.prod(pm.Bernoulli("z", 0.1, shape=30)), observed=1)


def forbidden_transitions():
    z = pm.Categorical("z", np.ones(3) / 3, shape=40)
    table = np.array([[0, 0.5, 0.5], [0.5, 0, 0.5], [1.0, 0, 0]])
    pm.Potential("chain", pt.log(pt.as_tensor(table)[z[:-1], z[1:]]).sum())


def ordered_from_equal_values():
    pm.Normal(
        "x",
        shape=(2, 30),
        transform=pm.distributions.transforms.ordered,
        initval=np.arange(60.0).reshape(2, 30),
    )
    y = pm.Beta("y", 1, 1, shape=(3, 20))
    require("falling", y[:, 1:] < y[:, :-1])


def simplex_with_a_floor():
    w = pm.Dirichlet("w", np.ones((2, 4)))
    require("large", w[:, 0] > 0.95)
    require("order", w[:, 1] < 0.1 * w[:, 2])


def latent_total():
    x = pm.Multinomial("x", pm.Poisson("n", 3), [0.2, 0.3, 0.5])
    pm.Binomial("y", x, 0.5, observed=[70, 0, 12])


def table_with_margins():
    x = pm.Poisson("x", 1, shape=(3, 4))
    require("rows", pt.eq(x.sum(1), [10, 20, 30]))
    require("columns", pt.eq(x.sum(0), [1, 9, 20, 30]))


def random_graph_colouring():
    i, j = np.random.default_rng(1).integers(200, size=(2, 600))
    z = pm.DiscreteUniform("z", 0, 3, shape=200)
    require("proper", pt.neq(z[i[i != j]], z[j[i != j]]))


def derangement():
    z, (i, j) = pm.DiscreteUniform("z", 0, 29, shape=30), np.triu_indices(30, 1)
    require("distinct", pt.neq(z[i], z[j]))
    require("moved", pt.neq(z, np.arange(30)))


def _start(model, seed=0, movable=None):
    lowered = LoweredModel(model)
    movable = lowered.graph.variables if movable is None else [lowered.graph[name] for name in movable]
    found = feasible_state(lowered.graph, lowered.start, movable, np.random.default_rng(seed))
    return {v.name: values.reshape(v.shape) for v, values in found.items()}


@pytest.mark.parametrize(
    "build",
    [
        counts_below_the_data,
        uniform_with_unknown_ends,
        narrow_window,
        outside_a_disc,
        occupied_where_seen,
        all_causes_needed,
        forbidden_transitions,
        ordered_from_equal_values,
        simplex_with_a_floor,
        latent_total,
        table_with_margins,
        random_graph_colouring,
        derangement,
    ],
)
def test_the_search_finds_a_state_that_pymc_allows(build):
    with pm.Model() as model:
        build()
    density = LogDensity(model)
    assert not np.isfinite(density(density.start()))
    for seed in range(3):
        assert np.isfinite(density(_start(model, seed)))
    np.testing.assert_equal(_start(model), _start(model))


def test_what_is_possible_already_stays():
    with pm.Model() as model:
        pm.Normal("free", initval=0.25)
        n = pm.Poisson("n", 2, shape=2, initval=[7, 1])
        pm.Binomial("y", n, 0.5, observed=[3, 3])
    found = _start(model)
    assert found["free"] == 0.25
    assert found["n"].tolist() == [7, 3]


def test_another_steps_variable_stays():
    with pm.Model() as model:
        require("gap", pm.Normal("a") > pm.Normal("b") + 5)
    found = _start(model, movable=["b"])
    assert found["a"] == 0
    assert found["b"] < -5


def test_a_refusal_names_the_factor_and_the_way_out():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=3)
        require("odd cycle", pt.neq(z, z[[1, 2, 0]]))
    with pytest.raises(SamplingError, match=r"2,000 rounds.*'odd cycle' \(at z\[\d\], z\[\d\]\).*`initvals`"):
        _start(model)


def test_impossible_data_are_named():
    with pm.Model() as model:
        pm.Exponential("wait", pm.HalfNormal("rate"), observed=[1.0, -1.0])
    with pytest.raises(SamplingError, match="probability zero under 'wait'"):
        _start(model)


def test_nan_names_the_factor_and_the_site():
    with pm.Model() as model:
        x = pm.Normal("x", shape=2, initval=[1.0, -1.0])
        pm.Potential("root", pt.sqrt(x))
    with pytest.raises(SamplingError, match=r"'[^']*root[^']*' \(at x\[1\]\) is NaN"):
        _start(model)


def test_a_start_outside_a_transform_names_the_site():
    with pm.Model() as model:
        pm.HalfNormal("scale", shape=2, initval=[1.0, -1.0])
    with pytest.raises(SamplingError, match=r"scale\[1\] is nan.*`initvals`"):
        _start(model)
