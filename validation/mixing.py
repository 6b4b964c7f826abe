"""Measure how well the default settings mix, through pm.sample."""

import argparse
import logging
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from rich.console import Console
from rich.markup import escape
from rich.table import Table

import validation.models  # noqa: F401
from benchmarks.workloads import Workload, hmm
from validation.case import build
from validation.moments import effective_size

LEAST_ESS_PER_DRAW = {
    "kidiq": 0.5,
    "sblrc": 0.5,
    "wells": 0.5,
    "calendar_year": 0.5,
    "schools_non_centred": 0.3,
    "radon": 0.1,
    "rats": 0.1,
    "schools_centred": 0.02,
}


def sticky_hmm(steps: int = 2000, seed: int = 9) -> Workload:
    """Self-transition 0.99, and emissions that overlap."""
    rng = np.random.default_rng(seed)
    centres = np.array([-0.5, 0.5])
    states = np.cumsum(rng.random(steps) < 0.01) % 2
    y = rng.normal(centres[states], 1)
    with pm.Model() as model:
        move = pm.Dirichlet("move", 1 + 49 * np.eye(2))
        mu = pm.Normal("mu", centres, 0.5)
        z = pm.Categorical("z", [0.5, 0.5], shape=steps, initval=states)
        pm.Potential("chain", pt.log(move[z[:-1], z[1:]]).sum())
        pm.Normal("y", mu[z], tau=pm.Gamma("tau", 2, 1), observed=y)
    return model, ["move", "mu", "tau"]


def ess_per_draw(model: pm.Model, names: list[str] | None, seed: int, **step_arguments) -> float:
    """The least bulk ESS of the named variables, or of all, over the number of draws."""
    from pymc_dobrushin import SystematicGibbs

    with model:
        step = SystematicGibbs(**step_arguments)
        posterior = pm.sample(
            step=step, chains=4, cores=1, var_names=names, random_seed=seed, quiet=True
        ).posterior
    least = min(effective_size(draws.values, "bulk").min() for draws in posterior.data_vars.values())
    return least / (posterior.sizes["chain"] * posterior.sizes["draw"])


def on_data(name: str, folder: Path, seed: int) -> float:
    return ess_per_draw(build(name, folder).model, None, seed)


def gain_over_single_sites(workload: Callable[[], Workload], seed: int) -> float:
    return ess_per_draw(*workload(), seed) / ess_per_draw(*workload(), seed, blocks=None)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m validation.mixing", description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, metavar="PATH", help="a folder of posteriordb's JSON data sets"
    )
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"--data: {options.data} is not a folder")
    logging.getLogger("pymc").setLevel(logging.ERROR)
    lines = [
        (name, "least bulk ESS per draw", least, partial(on_data, name, options.data))
        for name, least in LEAST_ESS_PER_DRAW.items()
    ] + [
        (workload.__name__, "the same, over single sites'", least, partial(gain_over_single_sites, workload))
        for workload, least in [(hmm, 1), (sticky_hmm, 5)]
    ]
    table, failed = Table("model", "measure", "value", "threshold", "verdict"), False
    for name, measure, least, run in lines:
        try:
            value = run(options.seed)
            verdict = "ok" if value >= least else "too low"
        except Exception as error:
            value, verdict = np.nan, escape(f"{type(error).__name__}: {error}"[:200])
        failed |= verdict != "ok"
        table.add_row(
            name, measure, f"{value:.3f}", str(least), verdict, style=None if verdict == "ok" else "red"
        )
    Console().print(table)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
