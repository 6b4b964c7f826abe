"""This package, through `pm.sample` and through its own `sample`."""

from collections.abc import Callable
from time import perf_counter

import pymc as pm
import xarray as xr

import pymc_dobrushin
from benchmarks.case import Case, Run, most_draws, recorded
from benchmarks.harness import fill

DRIVERS = ("pm.sample", "sample")
TUNE = 300
FIELD_THINNING = 100


def sample_with(driver: str, draws: int, **arguments) -> xr.DataTree:
    """One quiet chain without warm-up, unless `arguments` say otherwise."""
    sample = pm.sample if driver == "pm.sample" else pymc_dobrushin.sample
    defaults = {"tune": 0, "chains": 1, "cores": 1, "random_seed": 1, "progressbar": False}
    return sample(draws, compute_convergence_checks=False, **defaults | arguments)


def timed_draws(driver: str, tune: int = 0, **arguments) -> Callable[[int], tuple[float, xr.DataTree]]:
    """A run for `fill`. A Gibbs sweep costs the same during warm-up, so the time is shared out by count."""

    def run(draws: int) -> tuple[float, xr.DataTree]:
        posterior = sample_with(driver, draws, tune=tune, **arguments).posterior
        return posterior.attrs["sampling_time"] * draws / (draws + tune), posterior

    return run


def run_gibbs(
    case: Case, seconds: float, driver: str, blocks: str | None = "auto", thin_fields: bool = True
) -> Run:
    model, names = case.build()
    kept = recorded(model, names)
    sweeps = FIELD_THINNING if case.markov_field and thin_fields else 1
    most = most_draws(model, names)
    with model:
        start = perf_counter()
        step = pymc_dobrushin.SystematicGibbs(sweeps=sweeps, blocks=blocks)
        sample_with(driver, 1, step=step, var_names=kept)
        setup = perf_counter() - start
        run = timed_draws(driver, TUNE // sweeps, step=step, var_names=kept)
        draws, elapsed, posterior = fill(run, seconds, max(10, TUNE // sweeps), most)
    return Run(setup, elapsed, draws * sweeps, {name: posterior[name].values[0] for name in kept})
