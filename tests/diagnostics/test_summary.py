"""summary, mean_bounds and add_bounds on certified models."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr

import pymc_dobrushin as dob
from tests.diagnostics.models import draw, gaussian, notes, path_precision, torus

ADDED = ["error_bound", "mean_lb", "mean_ub", "theorem31", "method", "evidence"]
ROOT_LOG = np.sqrt(2 * np.log(2 / 0.05))


@pytest.fixture(scope="module")
def field():
    with pm.Model(coords={"place": list("abcd")}) as model:
        x = pm.MvNormal("x", np.zeros(4), tau=path_precision(), dims="place")
        pm.Deterministic("contrast", x[0] - 2 * x[1])
        pm.Deterministic("chance", pm.math.sigmoid(x), dims="place")
        pm.Deterministic("positive", x[0] > 0)
    return model, draw(model, blocks=None)


def test_independent_normals_give_remark_35():
    with pm.Model() as model:
        pm.Normal("x", shape=3)
    random = dob.mean_bounds(draw(model, 400, chains=1, blocks=None), model=model)["random"].sel(
        kind="certified"
    )
    np.testing.assert_allclose(random.sel(result=["theorem31", "resolvent"]), ROOT_LOG / 20)
    np.testing.assert_allclose(random.sel(result="remark33"), np.sqrt(3) * ROOT_LOG / 20)
    np.testing.assert_allclose(random.sel(result="gaussian"), 1.959964 * np.sqrt(399) / 400, rtol=1e-6)


def test_theorem31_is_the_papers_formula(field):
    model, idata = field
    precision, start = path_precision(), idata.posterior["x"].values[:, 0]
    units = np.diag(precision) ** -0.5
    matrix = np.abs(precision * units * units[:, None] - np.eye(4))
    r = np.sqrt(0.25 / 0.75)
    steps = np.sqrt(1 + (start @ precision * units) ** 2)
    distance = np.linalg.norm(np.linalg.solve(np.eye(4) - matrix, steps.T), axis=0).mean()
    random = ROOT_LOG / np.sqrt(1000) / (1 - r) / (1 - np.linalg.norm(matrix, 2))
    expected = units * (random + (1 + r / (1 - r)) * distance / 500)
    np.testing.assert_allclose(dob.summary(idata, "x", model=model)["theorem31"], expected, rtol=1e-6)


def test_attractive_gaussian_bounds_are_close_to_the_exact_interval(field):
    model, idata = field
    covariance = np.linalg.inv(path_precision())
    exact = 1.959964 * np.sqrt(covariance**2 @ np.diag(path_precision()) / 1000)
    bounds = dob.mean_bounds(idata, var_names="x", model=model).sel(kind="certified")
    np.testing.assert_allclose(bounds["random"].sel(result="resolvent") / exact, 1.386, rtol=1e-3)
    assert (bounds["error_bound"] < 1.2 * exact).all()


def test_rescaling_a_variable_rescales_its_bound_and_nothing_else():
    found = []
    for scale in (1.0, 1000.0):
        with pm.Model() as model:
            pm.Normal("b", 0.4 * pm.Normal("a", 0, scale) / scale, 1)
        found.append(dob.mean_bounds(draw(model, blocks=None), model=model))
    for name in ("error_bound", "theorem31", "random", "bias"):
        np.testing.assert_allclose(found[1][name], found[0][name] * [1000, 1], rtol=1e-6)


def test_cold_ising_has_no_bound_and_names_its_sites():
    model = torus(0.46, 16)
    idata = draw(model, 20, blocks=None)
    table = dob.summary(idata, model=model, kind="stats")
    assert table[ADDED[:4]].isna().all(axis=None)
    assert (table["evidence"] == "none").all()
    assert len(table.attrs["notes"]) == 1
    assert "spectral radius is 1.45" in notes(table)
    assert "z[0, 0]" in repr(table).splitlines()[-2] + repr(table).splitlines()[-1]
    assert "No bound" in repr(dob.influence(idata, model=model))


def test_a_state_that_was_never_drawn_still_has_a_bound():
    with pm.Model() as model:
        pm.Bernoulli("z", 1e-5)
    row = dob.summary(draw(model), model=model).loc["z"]
    assert row["mean"] == row["mcse_mean"] == row["mean_lb"] == 0
    assert 1e-5 < row["mean_ub"] < 0.03
    assert np.isnan(row["theorem31"])


def test_correlated_gaussians_need_no_condition():
    model = gaussian(0.1 * np.eye(3) + 0.9)
    table = dob.summary(draw(model, blocks=None), model=model)
    assert (table["method"] == "gaussian").all()
    assert table["theorem31"].isna().all()


def test_deterministics_take_their_constants_from_the_graph(field):
    model, idata = field
    bounds = dob.mean_bounds(idata, model=model)
    resolvent = bounds["random"].sel(kind="certified", result="resolvent")
    assert resolvent.sel(row="chance[b]") == pytest.approx(resolvent.sel(row="x[b]") / 4)
    assert bounds["method"].sel(row="contrast") == "gaussian"
    assert bounds["evidence"].sel(row="positive") == "none"
    assert "Lipschitz" in notes(bounds)


def test_category_probabilities_include_those_never_drawn():
    with pm.Model() as model:
        pm.Categorical("z", [0.6, 0.4 - 1e-9, 1e-9])
    table = dob.summary(draw(model), categories="z", model=model)
    assert list(table.index) == ["z", "P(z)[0]", "P(z)[1]", "P(z)[2]"]
    np.testing.assert_allclose(
        table["error_bound"], np.array([2, 1, 1, 1]) * (ROOT_LOG / np.sqrt(4000) + 1 / 500)
    )


def test_an_observable_in_l2_can_favour_theorem31():
    with pm.Model() as model:
        pm.Normal("x", shape=50)
    idata = draw(model, blocks=None)
    largest = {"largest": dob.Observable(lambda point: point["x"].max(), 1)}
    bounds = dob.mean_bounds(idata, observables=largest, model=model).sel(row="largest")
    assert bounds["mean"] == pytest.approx(idata.posterior["x"].values.max(axis=2).mean())
    assert bounds["method"] == "theorem31"
    assert bounds["random"].sel(kind="certified", result="theorem31") == pytest.approx(
        ROOT_LOG / np.sqrt(1000)
    )
    assert "your own word" in notes(bounds)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"var_names": ["~x"], "kind": "stats", "ci_prob": 0.5},
        {"var_names": "^c", "filter_vars": "regex", "kind": "diagnostics"},
        {"coords": {"place": ["d", "b"]}, "round_to": "none"},
        {"coords": {"place": "c"}},
        {"coords": {"chain": [1], "draw": slice(100, None)}},
    ],
)
def test_the_table_is_arvizs_with_more_columns(field, arguments):
    model, idata = field
    idata = idata.copy()
    del idata["posterior"]["positive"]
    table, plain = dob.summary(idata, model=model, **arguments), az.summary(idata, **arguments)
    assert list(table.columns) == [*plain.columns, *ADDED]
    assert list(table.index) == list(plain.index)
    np.testing.assert_array_equal(table[plain.columns], plain)
    assert (table["evidence"] == "certified").all()


def test_a_selection_gets_the_bounds_of_its_own_elements(field):
    model, idata = field
    whole = dob.summary(idata, "x", model=model)["error_bound"]
    for table in (
        dob.summary(idata, "x", coords={"place": ["d", "b"]}, model=model),
        dob.summary(idata.sel(place=["d", "b"]), "x", model=model),
    ):
        np.testing.assert_allclose(table["error_bound"], whole[["x[d]", "x[b]"]])


def test_other_formats_and_outward_rounding(field):
    model, idata = field
    raw = dob.summary(idata, "x", model=model)
    rounded = dob.summary(idata, "x", model=model, round_to=1)
    assert (rounded[["error_bound", "mean_ub"]] >= raw[["error_bound", "mean_ub"]]).all(axis=None)
    assert (rounded["mean_lb"] <= raw["mean_lb"]).all()
    shown = np.array([line.split()[-6:-3] for line in repr(raw).splitlines()[1:5]], float)
    assert ((shown - raw[ADDED[:3]].to_numpy()) * [1, -1, 1] >= 0).all()
    dataset = dob.summary(idata, "x", model=model, fmt="xarray", round_to="none")
    np.testing.assert_allclose(dataset["x"].sel(summary="error_bound"), raw["error_bound"])
    assert (dataset["x_evidence"] == "certified").all()
    long = dob.summary(idata, "x", model=model, fmt="long")
    np.testing.assert_allclose(long.loc["error_bound", "x"].astype(float), raw["error_bound"])
    assert "certified" in repr(long)


def test_thinned_and_trimmed_traces(field):
    model, idata = field
    whole = dob.mean_bounds(idata, var_names="x", model=model)["random"].sel(kind="certified")
    for part, fraction in [(slice(None, None, 5), 0.2), (slice(250, None), 0.5)]:
        found = dob.mean_bounds(idata.isel(draw=part), var_names="x", model=model)["random"].sel(
            kind="certified"
        )
        np.testing.assert_allclose(
            found.sel(result="resolvent"), whole.sel(result="resolvent") / np.sqrt(fraction)
        )
        assert np.isfinite(found.sel(result="gaussian")).all()
    uneven = dob.summary(idata.isel(draw=[0, 1, 5, 9, 40, 41]), "x", model=model)
    assert (uneven["method"] == "resolvent").all()


def test_a_lost_start_is_replaced_only_on_a_bounded_space(field):
    model, _ = field
    idata = draw(model, var_names=["contrast"], blocks=None)
    assert dob.summary(idata, model=model).loc["contrast", "evidence"] == "certified"
    trimmed = dob.summary(idata.isel(draw=slice(10, None)), model=model)
    assert trimmed.loc["contrast", "evidence"] == "none"
    assert "first kept state" in notes(trimmed)
    with torus(0.1) as finite:
        pm.Deterministic("total", finite["z"].sum())
    trimmed = draw(finite, var_names=["total"], blocks=None).isel(draw=slice(10, None))
    assert dob.summary(trimmed, model=finite).loc["total", "evidence"] == "certified"


def test_stored_bounds_survive_netcdf_and_notice_changed_draws(field, tmp_path):
    model, idata = field
    expected = dob.summary(idata, model=model)
    dob.add_bounds(idata.copy(), model=model).to_netcdf(tmp_path / "trace.nc")
    loaded = xr.load_datatree(tmp_path / "trace.nc")
    table = dob.summary(loaded)
    assert table[ADDED].equals(expected[ADDED])
    assert table.attrs == expected.attrs
    assert dob.summary(loaded, "x", coords={"place": ["b"]}).loc["x[b]", "evidence"] == "certified"
    assert "not at hand" in notes(dob.summary(loaded.isel(draw=slice(5, None), missing_dims="ignore")))
    assert "not at hand" in notes(dob.summary(loaded, confidence=0.99))
    del loaded["mean_bounds"]
    assert dob.summary(loaded, model=model)[ADDED].equals(expected[ADDED])


def test_an_independent_part_keeps_its_bound():
    with torus(0.6) as model:
        pm.Dirichlet("w", np.ones(3))
        pm.Deterministic("both", pt.sum(model["z"]) + pm.Beta("p", 0.5, 0.5))
    table = dob.summary(draw(model, 100, blocks=None), model=model, kind="stats")
    assert set(table.index[table["evidence"] == "certified"]) == {"w[0]", "w[1]", "w[2]", "p"}
    assert table.loc["p", "error_bound"] == pytest.approx(ROOT_LOG / np.sqrt(800) + 1 / 100)


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ({"confidence": 95}, "confidence"),
        ({"evidence": "yes"}, "evidence"),
        ({"fmt": "tall"}, "fmt"),
        ({"group": "prior"}, "group"),
    ],
)
def test_a_wrong_argument_is_named(field, arguments, word):
    with pytest.raises(ValueError, match=word):
        dob.summary(field[1], model=field[0], **arguments)
