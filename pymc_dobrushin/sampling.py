"""`sample`: the step's chain, with the whole loop compiled."""

import logging
import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType
from rich.progress import Progress

from pymc_dobrushin import results
from pymc_dobrushin.batch import Batch
from pymc_dobrushin.chain import Position
from pymc_dobrushin.convergence import convergence_warnings
from pymc_dobrushin.dispersal import starting_states
from pymc_dobrushin.errors import UnsupportedModelError
from pymc_dobrushin.plan import Plan
from pymc_dobrushin.resuming import Earlier
from pymc_dobrushin.settings import generator, model_of, whole_number
from pymc_dobrushin.step import SystematicGibbs

_log = logging.getLogger("pymc")


def _plan_of(step: Any, model: Any, earlier: Earlier | None) -> Plan:
    if step is None and earlier:
        return earlier.plan(model_of(model))
    if step is None:
        step = SystematicGibbs(model=model)
    if not isinstance(step, SystematicGibbs):
        raise TypeError(f"`step` must be one SystematicGibbs, not {step!r}. For other steps, use pm.sample.")
    if model_of(model or pm.Model.get_context(error_if_none=False) or step.model).root is not step.model.root:
        raise ValueError("`step` was built for another model.")
    if left := [rv.name for rv in step.model.free_RVs if rv.name not in step.settings.names]:
        raise ValueError(f"`step` leaves out {', '.join(left)}. To mix it with other steps, use pm.sample.")
    return step.current_plan()


def _recorded(model: Any, var_names: Any) -> list[str]:
    """The names to record, in the order that `pm.sample` gives them."""
    if var_names is None:
        variables = sorted(model.free_RVs, key=lambda rv: model.rvs_to_transforms[rv] is not None)
        variables += model.deterministics
    else:
        known = [variable.name for variable in model.unobserved_RVs]
        listed = (
            var_names if isinstance(var_names, Collection) and not isinstance(var_names, str) else [var_names]
        )
        wanted = [getattr(name, "name", name) for name in listed]
        if not wanted or any(name not in known for name in wanted):
            raise ValueError(f"`var_names` must list some of {', '.join(known)}, not {wanted!r}.")
        variables = [model[name] for name in known if name in wanted]
    for variable in variables:
        if any(isinstance(x.type, RandomType) for x in ancestors([variable], model.basic_RVs)):
            raise UnsupportedModelError(
                f"The Deterministic {variable.name!r} is random. Leave it out of `var_names`, and draw it "
                "afterwards with pm.sample_posterior_predictive."
            )
    return [variable.name for variable in variables]


def _fresh_starts(plan: Plan, chains: int, initvals: Any, random_seed: Any) -> list[Position]:
    generators = generator("random_seed", random_seed).spawn(chains)
    # `pm.sample` and the step use a chain's generator just so, and the two drivers thus agree.
    states = starting_states(plan, initvals, [int(rng.integers(2**30)) for rng in generators])
    return [Position(int(rng.integers(2**63)), 0, s) for rng, s in zip(generators, states, strict=True)]


@contextmanager
def _progress(total: int, is_shown: bool) -> Iterator[Any]:
    if not is_shown:
        yield lambda _: None
        return
    with Progress() as bar:
        task = bar.add_task("Sampling", total=total)
        yield lambda done: bar.update(task, completed=done)


def sample(
    draws: int = 1000,
    *,
    tune: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    step: SystematicGibbs | None = None,
    var_names: Sequence[str] | None = None,
    initvals: Any = None,
    random_seed: Any = None,
    progressbar: bool = True,
    compute_convergence_checks: bool = True,
    resume: xr.DataTree | None = None,
    executor: Executor | None = None,
    model: Any = None,
) -> xr.DataTree:
    """Draw from the posterior with `SystematicGibbs`, running no Python between draws.

    Ctrl-C returns the draws made so far, and `resume` continues from them.

    Parameters
    ----------
    draws : int, default 1000
        Draws to keep from each chain. With `resume`, the number to add.
    tune : int, default 1000
        Draws to discard first. Nothing adapts during them.
    chains : int, default 4
        The number of chains.
    cores : int, optional
        Threads to use, by default the number of CPUs. Those that the chains leave over share the
        sweeps of a large model. The draws do not depend on it.
    step : SystematicGibbs, optional
        A step for all the free variables, to set `sweeps`, `order`, `blocks` or `exact`.
    var_names : list of str, optional
        The variables and Deterministics to record, all of them by default.
    initvals : dict or list of dicts, optional
        Starting values, for all chains or for each. Variables that have none start dispersed.
    random_seed : int, list of ints or Generator, optional
        Seeds the starts and the draws.
    progressbar : bool, default True
        Show a progress bar.
    compute_convergence_checks : bool, default True
        Log a warning if a quick estimate of R-hat or the effective sample size is poor.
    resume : DataTree, optional
        An earlier trace of this model, whose chains to continue with their own settings.
    executor : concurrent.futures.Executor, optional
        Run each chain as a task of this executor, such as Dask's ``client.get_executor()``.
    model : Model, optional
        The model, if not that of `step` or of the ``with`` block.

    Returns
    -------
    DataTree
        The groups that ``pm.sample`` returns, and `gibbs_state`, from which a run resumes.

    Examples
    --------
    >>> with model:
    ...     idata = pymc_dobrushin.sample(10_000, random_seed=1)
    ...     idata = pymc_dobrushin.sample(10_000, resume=idata)
    """
    draws = whole_number("draws", draws, 1)
    cores = whole_number("cores", (os.cpu_count() or 1) if cores is None else cores, 1)
    tune = None if tune is None else whole_number("tune", tune, 0)
    chains = None if chains is None else whole_number("chains", chains, 1)
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(f"`executor` must be a concurrent.futures.Executor, not {executor!r}.")
    earlier = None if resume is None else Earlier.read(resume)
    plan = _plan_of(step, model, earlier)
    model = plan.lowered.model
    if earlier:
        earlier.check(plan, None if var_names is None else _recorded(model, var_names), chains)
        if tune or initvals is not None or random_seed is not None:
            warnings.warn("`tune`, `initvals` and `random_seed` have no effect with `resume`.", stacklevel=2)
        starts, tune = earlier.positions(plan), 0
        batch = Batch(plan, earlier.names, len(starts), draws, earlier.posterior)
    else:
        tune, chains = 1000 if tune is None else tune, chains or 4
        batch = Batch(plan, _recorded(model, var_names), chains, draws)
        starts = _fresh_starts(plan, chains, initvals, random_seed)
    with _progress(len(starts) * (tune + draws), bool(progressbar)) as report:
        if executor is None:
            made = batch.run(starts, tune, cores, report)
        else:
            made = batch.run_on(executor, starts, tune, report)
    if compute_convergence_checks:
        free = {rv.name: made.values[rv.name] for rv in model.free_RVs if rv.name in made.values}
        for warning in convergence_warnings(free or made.values):
            _log.warning(warning)
    return results.to_tree(plan, made, tune, earlier)
