"""What a run leaves in `sample_stats`, and how to read it back. docs/traces.md defines the format."""

import base64
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_dobrushin.graph.fingerprint import digest
from pymc_dobrushin.plan import Plan
from pymc_dobrushin.settings import Settings

FORMAT = 1
RUN, SEED, SWEEP, START = "gibbs_run", "gibbs_seed", "gibbs_sweep", "gibbs_start"
STATS: dict[str, Any] = {RUN: (object, []), SEED: (np.int64, []), SWEEP: (np.int64, []), START: (object, [])}
# The group in which `sample` leaves each chain's last state.
STATE = "gibbs_state"
# Longer settings are left out, since every draw repeats them; the diagnostics then need `step=`.
_MAX_SETTINGS = 400
# A small state thus ends early in the trace, and survives an interrupt.
_NARROWEST_PIECE = 16


def plan_digest(plan: Plan) -> str:
    """Changes with the sites, their order and their updates."""
    parts: list[Any] = [plan.settings.sweeps]
    for update, classes in plan.schedule:
        parts += [update.name, classes]
        parts += [part for m in update.members for part in (m.variable.name, m.elements, m.site)]
    # A stored state means nothing along other directions.
    parts += [whitening.signature for whitening in plan.coordinates.whitenings]
    return digest(*parts)


def describe(plan: Plan) -> str:
    settings = plan.settings
    is_whole = len(settings.names) == len(plan.lowered.graph.variables)
    text = (replace(settings, names=()) if is_whole else settings).to_json()
    stored = text if len(text) <= _MAX_SETTINGS else "?"
    return f"{FORMAT} {plan.lowered.fingerprint} {plan_digest(plan)} {stored}"


def start_pieces(state: np.ndarray, draws: int) -> list[str]:
    """A chain's first kept state, cut into at most one piece of text for each draw.

    A step can write only one scalar a draw for each statistic, and this is the one way to keep a
    state of any size without repeating it.
    """
    text = base64.b64encode(zlib.compress(state.astype("<f8").tobytes(), 1)).decode()
    width = max(_NARROWEST_PIECE, -(-len(text) // max(draws, 1)))
    return [text[k * width : (k + 1) * width] for k in range(-(-len(text) // width))]


def _joined(pieces: np.ndarray) -> np.ndarray | None:
    try:
        return np.frombuffer(zlib.decompress(base64.b64decode("".join(pieces))), "<f8")
    except (zlib.error, ValueError):
        return None


@dataclass(frozen=True)
class Run:
    """What a trace says of the run that made it.

    Attributes
    ----------
    model, plan
        `LoweredModel.fingerprint` and `plan_digest`.
    settings
        None if they were too long to store. Empty `names` mean every free variable.
    seeds, sweeps
        By chain and draw: the chain's seed, and the number of sweeps made up to that draw.
    starts
        For each chain, `Chain.state` at the trace's first draw, or None if draws have been dropped.
    """

    model: str
    plan: str
    settings: Settings | None
    seeds: np.ndarray
    sweeps: np.ndarray
    starts: list[np.ndarray | None]


def read_run(idata: Any) -> Run | None:
    """None unless one `SystematicGibbs` step, with one plan, made every draw of the posterior."""
    if "sample_stats" not in idata.children or not STATS.keys() <= set(idata["sample_stats"].data_vars):
        return None
    stats, posterior = idata["sample_stats"].dataset[list(STATS)], idata["posterior"]
    # PyMC gives a statistic of Python objects an axis for the steps that report it.
    stats = stats.squeeze([dim for dim, n in stats.sizes.items() if n == 1 and dim not in ("chain", "draw")])
    labels = {dim: posterior[dim].values for dim in ("chain", "draw") if dim in posterior.dims}
    if set(stats.dims) != labels.keys() or not all(np.isin(v, stats[dim]).all() for dim, v in labels.items()):
        return None
    whole = stats.transpose("chain", "draw").sel(chain=labels["chain"])
    kept = whole.sel(draw=labels["draw"])
    if len(descriptions := set(kept[RUN].values.ravel())) != 1:
        return None
    version, _, fields = descriptions.pop().partition(" ")
    if version != str(FORMAT):
        raise ValueError(f"This trace has format {version}, from a later release. Upgrade pymc_dobrushin.")
    model, plan, settings = fields.split(" ", 2)
    starts_together = labels["draw"][0] == whole["draw"].values[0]
    return Run(
        model=model,
        plan=plan,
        settings=None if settings == "?" else Settings.from_json(settings),
        seeds=kept[SEED].values,
        sweeps=kept[SWEEP].values,
        starts=[_joined(pieces) if starts_together else None for pieces in whole[START].values],
    )
