"""The examples run, and give the bounds that they promise."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import pymc_dobrushin as dob
from benchmarks import coverage, coverage_models
from tests.diagnostics.models import draw


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return import_module


def test_sids_smoother(example):
    table = example("sids_smoother").main()
    assert (table["evidence"] == "certified").all()
    assert np.isfinite(table["theorem31"]).all()
    assert (table["error_bound"] / (1.96 * table["mcse_mean"])).max() < 1.5


def test_image_denoising(example, tmp_path):
    assert (example("image_denoising").main(tmp_path / "horse.png")["evidence"] == "certified").all()
    assert (tmp_path / "horse.png").stat().st_size > 10_000


def test_disease_mapping(example):
    module = example("disease_mapping")
    assert list(module.main()["evidence"]) == ["certified"] * 5 + ["estimated"] * 5
    model = module.build()
    table = dob.summary(draw(model, 1000), "log_risk", model=model)
    assert (table["error_bound"] / (1.96 * table["mcse_mean"])).median() < 4
    assert np.isfinite(table["theorem31"]).all()


def test_plan_a_run(example):
    module = example("plan_a_run")
    assert module.main()["error_bound"].max() <= module.TOLERANCE


@pytest.mark.parametrize("case", [coverage_models.poisson_field, coverage_models.normal_100])
def test_a_short_coverage_study(case):
    for result in coverage.study(case(), replicates=40, lengths=[50]):
        assert result.bounded > 0.9
        assert result.coverage >= 0.95
