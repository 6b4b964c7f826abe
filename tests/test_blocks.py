"""Blocks and whitened directions draw from the right law, mix well, and keep certified bounds."""

import networkx as nx
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg, special, stats

import pymc_dobrushin as dob
from pymc_dobrushin.graph.compress import compress
from pymc_dobrushin.graph.layout import Layout
from pymc_dobrushin.graph.model import LoweredModel
from tests.harness import assert_follows_cdf, assert_joint_law, assert_means, enumerate_law
from tests.random_models import random_model
from tests.small_models import DRIVERS, run
from validation.moments import effective_size

FOREST = "forward filtering, backward sampling"


def sampled(model, draws, **options):
    """The posterior group, and the kinds of update that made it."""
    step = dob.SystematicGibbs(model=model, **options)
    return run(dob.sample, model, draws, tune=200, step=step).posterior, set(step.plan["update"])


def side_by_side(posterior, *names):
    return np.concatenate([np.atleast_3d(posterior[name].values) for name in names], axis=2)


def assert_moments(draws, points, log_weights):
    """Compare means and second moments with those of weighted points, one a row."""
    weights = special.softmax(log_weights)
    mean = weights @ points
    assert_means(draws, mean)
    i, j = np.triu_indices(len(mean))
    draws, points = draws - mean, points - mean
    assert_means(draws[..., i] * draws[..., j], weights @ (points[:, i] * points[:, j]))


def grid_around(draws, knots=201):
    """A grid along the draws' principal axes, wide enough to hold all the mass."""
    flat, axis = draws.reshape(-1, 2), np.linspace(-12, 12, knots)
    steps = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    return flat.mean(0) + steps @ linalg.cholesky(np.cov(flat.T))


def test_a_smooth_field_is_drawn_whole():
    rng, side = np.random.default_rng(0), 12
    y, path = rng.normal(size=(side, side)), np.diff(np.eye(side), axis=0)
    with pm.Model() as model:
        x = pm.Flat("x", shape=y.shape)
        pm.Potential("smooth", -50 * ((pt.diff(x, axis=0) ** 2).sum() + (pt.diff(x, axis=1) ** 2).sum()))
        pm.Normal("y", x, 2, observed=y)
    posterior, updates = sampled(model, 500)
    assert updates == {"joint normal"}
    precision = 100 * (np.kron(path.T @ path, np.eye(side)) + np.kron(np.eye(side), path.T @ path))
    precision += np.eye(y.size) / 4
    errors = posterior["x"].values.reshape(2, 500, -1) - linalg.solve(precision, y.ravel() / 4)
    assert_follows_cdf(errors @ linalg.cholesky(precision).T, stats.norm.cdf)
    assert effective_size(errors.sum(2), "bulk") > 700


def test_a_regression_on_calendar_year():
    year = np.arange(2000.0, 2020)
    y, design = np.random.default_rng(0).normal(0.3 * (year - 2000)), np.column_stack([year**0, year])
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a") + pm.Flat("b") * year, tau=pm.Gamma("tau", 2, 1), observed=y)
    posterior, updates = sampled(model, 10_000)
    assert updates == {"normal, whitened", "gamma"}
    fit, (residual,), *_ = np.linalg.lstsq(design, y)
    shape, rate, draws = 2 + (len(y) - 2) / 2, 1 + residual / 2, side_by_side(posterior, "a", "b")
    standard = (draws - fit) @ np.linalg.qr(design, "r").T
    assert_means(standard, 0)
    assert_means(standard[..., :, None] * standard[..., None, :], np.eye(2) * rate / (shape - 1))
    assert_means(posterior["tau"], shape / rate)
    assert effective_size(draws, "bulk").min() > 10_000


@pytest.mark.parametrize("likelihood", ["logistic", "poisson", "probit"])
def test_whitened_directions_of_a_regression_that_is_not_gaussian(likelihood):
    rng = np.random.default_rng(1)
    x = rng.uniform(50, 60, 150)
    law, link, keyword = {
        "logistic": (stats.bernoulli, special.expit, lambda eta: pm.Bernoulli.dist(logit_p=eta)),
        "poisson": (stats.poisson, np.exp, lambda eta: pm.Poisson.dist(pt.exp(eta))),
        "probit": (stats.bernoulli, special.ndtr, lambda eta: pm.Bernoulli.dist(pm.math.invprobit(eta))),
    }[likelihood]
    y = law.rvs(link(0.2 * (x - 54)), random_state=rng)
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 20, shape=2)
        model.register_rv(keyword(beta[0] + beta[1] * x), "y", observed=y)
    posterior, updates = sampled(model, 20_000)
    assert updates == {"adaptive rejection, whitened"}
    points = grid_around(draws := posterior["beta"].values, 81)
    log_density = law.logpmf(y, link(points[:, :1] + points[:, 1:] * x)).sum(1) - (points**2).sum(1) / 800
    assert_moments(draws, points, log_density)
    assert effective_size(draws, "bulk").min() > 20_000


@pytest.mark.parametrize(
    ("raters", "items", "rows", "update"), [(40, 6, 200, "joint normal"), (300, 200, 6000, "normal shift")]
)
def test_crossed_effects_under_an_unknown_scale(raters, items, rows, update):
    rng = np.random.default_rng(2)
    rater, item = rng.integers(raters, size=rows), rng.integers(items, size=rows)
    y = rng.normal(1 + rng.normal(size=raters)[rater] + rng.normal(size=items)[item])
    with pm.Model() as model:
        fit = pm.Normal("a", 0, 3, shape=raters)[rater] + pm.Normal("b", 0, 3, shape=items)[item]
        pm.Normal("y", fit, tau=pm.Gamma("tau", 2, 1), observed=y)
    posterior, updates = sampled(model, 3000)
    assert update in updates

    design = np.hstack([np.eye(raters)[rater], np.eye(items)[item]])
    spectrum, axes = linalg.eigh(design.T @ design)
    tau, along = np.linspace(0.4, 2.2, 2000)[:, None], y @ design @ axes
    variance = 1 / (1 / 9 + tau * spectrum)
    evidence = ((tau * along) ** 2 * variance + np.log(variance)).sum(1) / 2
    weights = special.softmax(evidence + (1 + rows / 2) * np.log(tau[:, 0]) - tau[:, 0] * (1 + y @ y / 2))
    # The first axis is the shift that the data cannot see.
    draws = (side_by_side(posterior, "a", "b") @ axes)[..., :: len(axes) // 10]
    mean, square = tau * along * variance, (tau * along * variance) ** 2 + variance
    assert_means(draws, (weights @ mean)[:: len(axes) // 10])
    assert_means(draws**2, (weights @ square)[:: len(axes) // 10])
    assert_means(posterior["tau"], weights @ tau[:, 0])
    assert effective_size(draws, "bulk").min() > 1000


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("groups", [8, 60])
@pytest.mark.parametrize(("is_centred", "noise", "word"), [(True, 4.0, "rescales"), (False, 0.02, "tau * z")])
def test_effects_do_not_pin_their_scale(is_centred, noise, word, groups, driver):
    y = np.random.default_rng(groups).normal(1, np.hypot(1, noise), groups)
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 3), pm.Uniform("tau", 0, 2.5)
        z = pm.Normal("z", *((mu, tau) if is_centred else ()), shape=groups)
        pm.Normal("y", z if is_centred else mu + tau * z, noise, observed=y)
        step = dob.SystematicGibbs()
    assert any(word in note for note in step.plan["note"])
    posterior = run(driver, model, 5000, step=step).posterior
    m, t = (axis.reshape(-1, 1) for axis in np.meshgrid(np.linspace(-8, 8, 400), np.arange(0.5, 200) / 80))
    log_density = stats.norm.logpdf(y, m, np.hypot(t, noise)).sum(1) - m[:, 0] ** 2 / 18
    assert_moments(draws := side_by_side(posterior, "mu", "tau"), np.hstack([m, t]), log_density)
    offset = (y - m) * t / (t**2 + noise**2)
    assert_means(posterior["z"], special.softmax(log_density) @ (m + t * offset if is_centred else offset))
    assert effective_size(draws, "bulk").min() > 2000


def chain_by_slices():
    z = pm.Categorical("z", [0.2, 0.3, 0.5], shape=5)
    pm.Potential("pairs", pt.as_tensor(np.arange(9.0).reshape(3, 3) ** 0.5)[z[:-1], z[1:]].sum())
    pm.Normal("y", z, 0.8, observed=[0, 2, 1, 0.5, 2])


def star():
    z = pm.Categorical("z", [0.5, 0.2, 0.3], shape=6)
    pm.Potential("pairs", (pt.eq(z[[2, 2, 2, 2, 4]], z[[0, 1, 3, 4, 5]]) * [1, -1, 2, 0.5, 3]).sum())


def forbidden_moves():
    z = pm.Categorical("z", np.ones(3) / 3, shape=5)
    moves = pt.as_tensor(np.array([[0.5, 0.5, 0], [0, 0.7, 0.3], [0.2, 0, 0.8]]))
    pm.Potential("pairs", pt.log(moves[z[:-1], z[1:]]).sum())


def nearly_locked():
    z = pm.Categorical("z", [0.6, 0.3, 0.1], shape=4)
    pm.Potential("pairs", 900.0 * pt.eq(z[:-1], z[1:]).sum())


def one_variable_a_node():
    cloudy = pm.Bernoulli("cloudy", 0.4)
    rain = pm.Categorical("rain", pt.as_tensor(np.array([[0.8, 0.15, 0.05], [0.2, 0.3, 0.5]]))[cloudy])
    pm.Bernoulli("wet", 0.1 + 0.4 * rain, shape=2)


@pytest.mark.parametrize(
    "build", [chain_by_slices, star, forbidden_moves, nearly_locked, one_variable_a_node]
)
def test_chains_and_trees_are_drawn_whole(build):
    with pm.Model() as model:
        build()
    posterior, updates = sampled(model, 10_000)
    assert updates == {FOREST}
    supports = {rv.name: range(2 if "bernoulli" in str(rv.owner.op) else 3) for rv in model.free_RVs}
    assert_joint_law(posterior, enumerate_law(model, supports))
    first = np.atleast_3d(posterior[model.free_RVs[0].name].values)[..., 0]
    assert effective_size(first, "bulk") > 17_000


def test_counts_are_summed_out_of_their_rate():
    y = np.random.default_rng(3).poisson(2, 60)
    with pm.Model() as model:
        n = pm.Poisson("n", pm.Gamma("rate", 20, 0.5), shape=len(y))
        pm.Binomial("y", n, 0.05, observed=y)
        step = dob.SystematicGibbs()
    assert "n is summed out" in step.plan.loc["rate", "note"]
    posterior = run(dob.sample, model, 5000, step=step).posterior
    rate, law = posterior["rate"].values, stats.gamma(20 + y.sum(), scale=1 / (0.5 + 0.05 * len(y)))
    assert_follows_cdf(rate, law.cdf)
    missed = (posterior["n"].values - y).mean(2)
    assert_means(np.stack([missed, missed * rate], 2), [0.95 * law.mean(), 0.95 * law.moment(2)])


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_mixture_likelihood_gets_labels(driver):
    y = np.random.default_rng(4).standard_t(3, 200).round(2)
    with pm.Model() as model:
        components = [pm.Normal.dist(), pm.Laplace.dist(0, pm.Gamma("b", 20, 10))]
        pm.Mixture("y", [w := pm.Beta("w", 2, 2), 1 - w], components, observed=y)
        step = dob.SystematicGibbs(order=["w"])
    assert list(step.plan.index) == ["b", "w", "component of y"]
    assert step.plan.loc["w", "update"] == "beta"
    idata = run(driver, model, 10_000, step=step)
    assert set(idata.posterior) == {"b", "w"}
    b, w = (
        axis.reshape(-1, 1) for axis in np.meshgrid(np.linspace(0.5, 4.5, 150), np.arange(0.5, 150) / 150)
    )
    likelihood = np.log(w * stats.norm.pdf(y) + (1 - w) * stats.laplace.pdf(y, 0, b)).sum(1)
    prior = stats.gamma.logpdf(b, 20, scale=0.1) + stats.beta.logpdf(w, 2, 2)
    assert_moments(side_by_side(idata.posterior, "b", "w"), np.hstack([b, w]), likelihood + prior[:, 0])
    assert len(dob.summary(idata, model=model)) == 2


def test_skills_seen_through_their_differences_keep_moving():
    rng = np.random.default_rng(5)
    first = rng.integers(40, size=1500)
    second = (first + rng.integers(1, 40, 1500)) % 40
    with pm.Model() as model:
        skill = pm.Normal("skill", 1, 2, shape=40)
        pm.Bernoulli(
            "won", logit_p=skill[first] - skill[second], observed=first < second + rng.normal(0, 30, 1500)
        )
    level = sampled(model, 1000)[0]["skill"].values.mean(2)
    assert_follows_cdf(level, stats.norm(1, 2 / 40**0.5).cdf)
    assert effective_size(level, "bulk") > 1500


def test_a_soft_sum_constraint_does_not_hold_an_icar_field():
    borders = nx.to_numpy_array(nx.grid_2d_graph(7, 7), dtype=int)
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(1 + pm.ICAR("phi", borders) / 2), observed=np.arange(49) // 10)
    posterior, updates = sampled(model, 1000)
    assert updates == {"adaptive rejection, whitened"}
    assert effective_size(posterior["phi"].values, "bulk").min() > 1000


def test_an_indicator_is_not_held_by_its_coefficient():
    with pm.Model() as model:
        included = pm.Bernoulli("included", 0.5)
        pm.Normal("y", included * pm.Normal("beta", 0, 1000), observed=3.7)
    posterior, updates = sampled(model, 5000)
    assert updates == {"indicator with normal"}
    odds = stats.norm.pdf(3.7, 0, np.hypot(1000, 1)) / stats.norm.pdf(3.7)
    assert_means(posterior["included"], odds / (1 + odds))
    assert effective_size(posterior["included"].values, "bulk") > 8000


def test_the_user_s_own_groups():
    with pm.Model() as model:
        z, w = pm.Bernoulli("z", 0.4, shape=3), pm.DiscreteUniform("w", 0, 2)
        pm.Potential("loop", 2.0 * pt.eq(z, pt.roll(z, 1)).sum() - z.sum() * w / 2)
    posterior, updates = sampled(model, 10_000, blocks=[[z, "w"]])
    assert updates == {"joint enumeration"}
    assert_joint_law(posterior, enumerate_law(model, {"z": range(2), "w": range(3)}))

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") / 10, observed=1.0)
    assert sampled(model, 1)[1] == {"normal"}
    posterior, updates = sampled(model, 10_000, blocks=[["a", "b"]])
    assert updates == {"joint normal"}
    points = grid_around(draws := side_by_side(posterior, "a", "b"))
    assert_moments(draws, points, -((points**2).sum(1) + (points @ [1, 0.1] - 1) ** 2) / 2)


def test_a_group_that_cannot_be_drawn_together_is_refused():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=[1.0, 2.0])
        with pytest.raises(dob.UnsupportedModelError, match=r"\['mu', 'sigma'\].*no bounds"):
            dob.SystematicGibbs(blocks=[["mu", "sigma"]])


def correlated_model(seed):
    """Couplings of random strength, on either side of what single sites can certify."""
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(12, 3)) * rng.uniform(0.1, 0.6) + rng.uniform(0, 0.4)
    with pm.Model() as model:
        if seed % 5 == 0:
            z = pm.Bernoulli("z", 0.4, shape=6)
            pm.Potential("pairs", rng.uniform(0.2, 2) * pt.eq(z[1:], z[:-1]).sum())
            pm.Normal("y", z + (pm.Normal("level", 0, 0.3) if seed % 2 else 0), 2, observed=design[:6, 0])
            return model
        switch = pm.Bernoulli("z", 0.5, shape=3) if seed % 10 == 9 else 1
        eta = design @ (pm.Normal("x", shape=3) * switch)
        match seed % 5:
            case 1:
                pm.Bernoulli("y", logit_p=eta, observed=rng.integers(2, size=12))
            case 2:
                pm.Poisson("y", pt.exp(eta), observed=rng.integers(4, size=12))
            case 3:
                pm.Normal("y", eta + pm.Bernoulli("z", 0.5) / 4, observed=rng.normal(size=12))
            case 4:
                pm.Normal("y", eta, observed=rng.normal(size=12))
    return model


@pytest.mark.parametrize("seed", range(20))
def test_auto_loses_no_certified_bound(seed):
    model = correlated_model(seed)
    steps = (dob.SystematicGibbs(model=model, blocks=blocks) for blocks in (None, "auto"))
    single, auto = (set(dob.influence(step=step, evidence="certified").methods) for step in steps)
    assert auto or not single
    assert "theorem31" in auto or "theorem31" not in single


@pytest.mark.parametrize("seed", range(12))
def test_compressing_keeps_the_density(seed):
    rng = np.random.default_rng(seed)
    group, x, design = rng.integers(5, size=300), rng.integers(3, size=300), rng.normal(1e3, size=(300, 4))
    with pm.Model() as model:
        eta = pm.Normal("a", shape=5)[group] + pm.Normal("b", shape=5)[group if seed % 2 else 0] * x
        if seed % 3 == 0:
            pm.Bernoulli("y", logit_p=eta, observed=rng.integers(2, size=300))
        else:
            sigma = pm.HalfNormal("sigma", shape=5)[group if seed % 3 == 1 else 0]
            pm.Normal(
                "y", eta + (design @ pm.Normal("c", shape=4)) * int(seed > 5), sigma, observed=design[:, 0]
            )
    graph = LoweredModel(model).graph
    short, layout = compress(graph), Layout(graph)
    states = list(map(layout.split, layout.typical(6, rng, 1.0)))
    np.testing.assert_allclose(*(np.diff([g.log_density(s) for s in states]) for g in (graph, short)), 1e-9)
    if seed < 6:
        assert sum(f.size for f in short.families) < sum(f.size for f in graph.families) / 2


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", [4, 5, 6, 13, 19, 134, 139])
def test_auto_agrees_with_single_sites_on_random_models(seed):
    model = random_model(seed)
    (blocked, kinds), (single, plain) = (sampled(model, 4000, blocks=blocks) for blocks in ("auto", None))
    assert kinds != plain
    for rv in model.free_RVs:
        ranks = stats.rankdata(
            np.concatenate([blocked[rv.name], single[rv.name]]).reshape(16_000, -1), axis=0
        )
        first, second = ranks.reshape(2, 2, 4000, -1)
        error = second.std((0, 1)) / np.sqrt(effective_size(second))
        assert_means(first, second.mean((0, 1)), error)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_auto_follows_the_prior_of_an_explosive_autoregression():
    # Single sites do not mix here, so they are no reference. No data bear on v1 or v2, so forward draws are.
    model, size = random_model(22), 100_000
    posterior, _ = sampled(model, 100_000)
    for name in ("v1", "v2"):
        forward = np.sort(pm.draw(model[name], size, random_seed=0), axis=0)
        levels = [np.searchsorted(column, posterior[name][..., i]) for i, column in enumerate(forward.T)]
        assert_means(np.stack(levels, -1) / size, 0.5, np.sqrt(1 / (12 * size)))
