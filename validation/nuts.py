"""Answers from a long NUTS run, kept in the user's cache directory."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import astuple
from functools import partial

import arviz as az
import numpy as np
import platformdirs
import pymc as pm
from pytensor.compile.mode import Mode

from validation.moments import Answer, Moments, estimate

SETTINGS = {"draws": 2500, "tune": 1000, "chains": 4, "target_accept": 0.9, "random_seed": 1}


def nuts(model: pm.Model, *names: str) -> Callable[[], Answer]:
    """The answer for the named variables of a continuous model; by default, for all its free ones."""
    return partial(_cached, model, list(names) or [variable.name for variable in model.free_RVs])


def _cached(model: pm.Model, names: list[str]) -> Answer:
    folder = platformdirs.user_cache_path("pymc-dobrushin-validation", ensure_exists=True)
    path = folder / f"{_fingerprint(model, names)}.json"
    if not path.exists():
        unfinished = path.with_suffix(".part")
        unfinished.write_text(json.dumps(_run(model, names), default=lambda array: array.tolist()))
        unfinished.replace(path)
    return {name: Moments(*map(np.array, fields)) for name, fields in json.loads(path.read_text()).items()}


def _fingerprint(model: pm.Model, names: list[str]) -> str:
    """Identify a model and its data by what they compute at one arbitrary point."""
    rng = np.random.default_rng(0)
    point = {name: v + rng.uniform(-0.1, 0.1, v.shape) for name, v in model.initial_point(0).items()}
    outputs = [model.logp(), *model.replace_rvs_by_values([model[name] for name in names])]
    evaluate = model.compile_fn(
        outputs, inputs=model.value_vars, mode=Mode("py", "fast_run"), on_unused_input="ignore"
    )
    figures = [f"{np.sum(np.square(value)):.9e}" for value in evaluate(point)]
    return hashlib.sha256(repr((SETTINGS, names, figures)).encode()).hexdigest()[:24]


def _run(model: pm.Model, names: list[str]) -> dict[str, tuple]:
    trace = pm.sample(
        model=model, var_names=names, cores=1, quiet=True, compute_convergence_checks=False, **SETTINGS
    )
    r_hat = max(float(values.max()) for values in az.rhat(trace.posterior.dataset).values())
    diverging = float(trace.sample_stats["diverging"].mean())
    if r_hat > 1.01 or diverging > 0.001:
        raise RuntimeError(f"NUTS gives no answer: R-hat {r_hat:.3f}, {diverging:.2%} of draws diverged")
    return {name: astuple(estimate(trace.posterior[name].values)) for name in names}
