"""The sampling examples run, and agree with answers found by summing and quadrature."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

from examples import change_point, variable_selection
from tests.harness import assert_means

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def log_evidence(X, y, prior_variance, noise_variances):
    """Of y ~ Normal(X b, noise) with b ~ Normal(0, prior_variance), up to a constant, for each noise."""
    U, singular, _ = np.linalg.svd(X, full_matrices=False)
    along, variances = (U.T @ y) ** 2, noise_variances[:, None] + prior_variance * singular**2
    across = (y @ y - along.sum()) / noise_variances + (len(y) - len(singular)) * np.log(noise_variances)
    return -(across + (along / variances + np.log(variances)).sum(1)) / 2


def test_change_point():
    years, volume = change_point.load()
    sigma = np.linspace(70, 260, 200)
    designs = [np.column_stack([years < year, years >= year]).astype(float) for year in years[1:]]
    logs = np.array([log_evidence(X, volume - 1000, 300**2, sigma**2) for X in designs])
    mass = special.softmax(logs + stats.halfnorm.logpdf(sigma, scale=200))
    posterior, likely = change_point.main().posterior, np.arange(1897, 1901)
    assert_means(posterior["change"].values[..., None] == likely, mass.sum(1)[likely - years[1]])
    assert_means(posterior["sigma"], mass.sum(0) @ sigma)


def test_variable_selection():
    X, y = (part.to_numpy() for part in variable_selection.load())
    subsets, precision = np.array(list(itertools.product([False, True], repeat=10))), np.linspace(0.7, 3, 200)
    logs = np.array([log_evidence(X[:, subset], y, 0.25, 1 / precision) for subset in subsets])
    chance = special.softmax(logs + stats.gamma.logpdf(precision, 2)).sum(1) @ subsets
    spread = np.sqrt(chance * (1 - chance).clip(1e-12))
    assert_means(variable_selection.main().posterior["included"], chance, sd=spread)


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
def test_the_manual_s_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_of(page), names := {})
    assert all(np.isfinite(draws).all() for draws in names["idata"].posterior.data_vars.values())


def test_the_readme_shows_real_output(capsys):
    """Another processor may give other draws, so the figures need only be close."""
    exec(code_of(ROOT / "README.md"), {})
    outputs = capsys.readouterr().out, (ROOT / "README.md").read_text("utf-8")
    found, shown = (
        np.array([row.split() for row in re.findall(r"^(?:mu|sigma) .*", o, re.M)]) for o in outputs
    )
    np.testing.assert_array_equal(found[:, -2:], shown[:, -2:])
    np.testing.assert_allclose(found[:, 1:-2].astype(float), shown[:, 1:-2].astype(float), rtol=0.2)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
