"""Lay draws out as `pm.sample` does."""

import warnings
from collections.abc import Sequence

import numpy as np
import pymc as pm
import xarray as xr

from pymc_dobrushin import trace
from pymc_dobrushin.batch import Draws
from pymc_dobrushin.chain import Position
from pymc_dobrushin.plan import Plan
from pymc_dobrushin.resuming import Earlier, definitions


def _stats(
    plan: Plan, starts: Sequence[np.ndarray | None], ends: Sequence[Position], draws: int
) -> dict[str, np.ndarray]:
    stats = {name: np.empty((len(ends), draws), dtype) for name, (dtype, _) in trace.STATS.items()}
    stats[trace.RUN][:], stats[trace.START][:] = trace.describe(plan), ""
    for c, (start, end) in enumerate(zip(starts, ends, strict=True)):
        pieces = [] if start is None else trace.start_pieces(start, draws)
        stats[trace.START][c, : len(pieces)] = pieces
        stats[trace.SEED][c] = end.seed
        stats[trace.SWEEP][c] = end.sweeps - plan.settings.sweeps * np.arange(draws)[::-1]
    return stats


def to_tree(plan: Plan, made: Draws, tune: int, earlier: Earlier | None) -> xr.DataTree:
    model = plan.lowered.model
    # This is PyMC's public way to label arrays by chain and draw, and to gather a model's data.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found chain dimension to be longer")
        tree = pm.to_inference_data(posterior_predictive=made.values, model=model)
    groups = {name: group.to_dataset() for name, group in tree.children.items()}
    posterior, seconds = groups.pop("posterior_predictive"), made.seconds
    if earlier:
        old = earlier.posterior
        posterior = posterior.assign_coords(
            chain=old["chain"], draw=posterior["draw"] + old["draw"].values[0]
        )
        seconds, tune = seconds + old.attrs.get("sampling_time", 0), old.attrs.get("tuning_steps", 0)
    posterior.attrs |= {"sampling_time": seconds, "tuning_steps": tune}
    labels = {dim: posterior[dim] for dim in ("chain", "draw")}
    stats = _stats(plan, earlier.run.starts if earlier else made.first, made.last, len(labels["draw"]))
    state = {
        "state": (("chain", "gibbs_element"), np.stack([last.state for last in made.last])),
        "seed": ("chain", [last.seed for last in made.last]),
        "sweep": ("chain", [last.sweeps for last in made.last]),
    }
    digests = {"deterministics": " ".join(definitions(model, made.values))}
    return xr.DataTree.from_dict(
        {
            "posterior": posterior,
            "sample_stats": xr.Dataset(
                {k: (list(labels), v) for k, v in stats.items()}, labels, posterior.attrs
            ),
            **groups,
            trace.STATE: xr.Dataset(state, {"chain": labels["chain"]}, digests),
        }
    )
