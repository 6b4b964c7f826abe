"""conditional() against SciPy's distributions, and the plots."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_dobrushin as dob
from tests.diagnostics.models import draw, gaussian, path_precision, torus

Y = np.array([0.5, 1.5, 2.5, -1.0])


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1), tau=pm.Gamma("tau", 2, 1), observed=Y)
        pm.Uniform("x", 0, pm.Uniform("b", 1, 5))
        pm.Binomial("seen", pm.Poisson("n", 5, initval=4), pm.Beta("p", 2, 3), observed=3)
        pm.Categorical("z", pm.Dirichlet("w", np.ones(3)), shape=2)
        pm.StudentT("t", 5, mu=1e4, sigma=0.01)
    return model


POINT = {"mu": 1.0, "tau": 2.0, "b": 3.0, "x": 0.5, "n": 7, "p": 0.4, "w": [0.2, 0.3, 0.5], "z": [0, 2]}


@pytest.mark.parametrize(
    ("name", "family", "blanket", "exact"),
    [
        ("mu", "normal", ["tau"], stats.norm(2 * Y.sum() / 9, 1 / 3)),
        ("tau", "gamma", ["mu"], stats.gamma(4, scale=1 / (1 + ((Y - 1) ** 2).sum() / 2))),
        ("p", "beta", ["n"], stats.beta(5, 7)),
        ("x", None, ["b"], stats.uniform(0, 3)),
        ("t", "continuous", [], stats.t(5, 1e4, 0.01)),
    ],
)
def test_continuous_conditionals(model, name, family, blanket, exact):
    law = dob.conditional(name, point=POINT, model=model)
    levels = np.array([0.001, 0.3, 0.9])
    assert law.blanket == blanket
    assert family in (None, law.family)
    np.testing.assert_allclose(law.cdf(exact.ppf(levels)), levels, rtol=1e-4)
    np.testing.assert_allclose(exact.cdf(law.ppf(levels)), levels, rtol=1e-4)
    np.testing.assert_allclose(law.pdf(exact.ppf(levels)), exact.pdf(exact.ppf(levels)), rtol=1e-4)
    np.testing.assert_allclose([law.mean(), law.var()], exact.stats(), rtol=1e-3)
    assert stats.kstest(law.rvs(2000, random_state=0), exact.cdf).pvalue > 0.001


def test_discrete_and_simplex_conditionals(model):
    count, exact = dob.conditional(model["n"], point=POINT, model=model), stats.poisson(3, loc=3)
    np.testing.assert_allclose(count.pmf(np.arange(15)), exact.pmf(np.arange(15)), atol=1e-12)
    assert (count.mean(), count.ppf(0.9)) == pytest.approx((6, exact.ppf(0.9)))
    label = dob.conditional("z", 1, point=POINT, model=model)
    np.testing.assert_allclose(label.pmf([0, 1, 2]), POINT["w"])
    np.testing.assert_allclose(dob.conditional("w", point=POINT, model=model).alpha, [2, 1, 2])


def test_a_lattice_site_and_wrong_arguments():
    with torus(0.3):
        law = dob.conditional("z", (1, 2), point={"z": np.ones((4, 4), int)})
        assert law.pmf(1) == pytest.approx(special.expit(2.4))
        assert (law.family, law.blanket) == ("bernoulli", ["z[0, 2]", "z[1, 1]", "z[1, 3]", "z[2, 2]"])
        with pytest.raises(IndexError, match="index"):
            dob.conditional("z", 3)
        with pytest.raises(ValueError, match="var"):
            dob.conditional("pairs")
        with pytest.raises(ValueError, match="point"):
            dob.conditional("z", (0, 0), point={"zz": 0})


def test_the_plots_draw_the_figures_that_the_functions_return():
    model = gaussian(path_precision())
    idata = draw(model, blocks=None)

    def axes(collection):
        figure = collection.viz["figure"].item()
        plt.close(figure)
        return figure.axes

    matrix, _ = axes(dob.plot_influence(idata, model=model, backend="matplotlib"))
    assert len(matrix.collections[0].get_offsets()) == 6
    first = axes(dob.plot_bounds(idata, model=model, backend="matplotlib"))[0]
    corners = first.collections[0].get_paths()[0].vertices
    ends = dob.summary(idata, model=model).loc["x[0]", ["mean_lb", "mean_ub"]]
    np.testing.assert_allclose(np.unique(corners[corners[:, 0] == 500, 1]), ends.astype(float))
    point = idata.posterior.isel(chain=0, draw=0)
    (density,) = axes(dob.plot_conditional("x", 0, point=point, model=model, backend="matplotlib"))
    assert np.trapezoid(*density.lines[0].get_data()[::-1]) == pytest.approx(0.999, abs=1e-3)
