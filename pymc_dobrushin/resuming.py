"""Read where an earlier trace's chains stopped, and refuse one that this run cannot continue."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_dobrushin import trace
from pymc_dobrushin.chain import Position
from pymc_dobrushin.dispersal import starting_states
from pymc_dobrushin.graph.fingerprint import graph_digest
from pymc_dobrushin.graph.model import LoweredModel
from pymc_dobrushin.plan import Plan, make_plan

_OTHER_MODEL = "`resume` is a trace of another model, or of other data."


def definitions(model: Any, names: Any) -> list[str]:
    """A digest of each of these Deterministics, which the model's fingerprint does not cover."""
    return [graph_digest([variable]) for variable in model.deterministics if variable.name in names]


@dataclass(frozen=True)
class Earlier:
    """A trace to continue."""

    run: trace.Run
    posterior: xr.Dataset
    saved: xr.Dataset | None

    @classmethod
    def read(cls, idata: Any) -> "Earlier":
        if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
            raise TypeError(f"`resume` must be the DataTree of an earlier run, not a {type(idata).__name__}.")
        if (run := trace.read_run(idata)) is None:
            raise ValueError("`resume` must have the `sample_stats` of one run of SystematicGibbs.")
        saved = idata[trace.STATE].to_dataset() if trace.STATE in idata.children else None
        return cls(run, idata["posterior"].to_dataset().transpose("chain", "draw", ...), saved)

    @property
    def names(self) -> list[str]:
        return list(map(str, self.posterior))

    def plan(self, model: Any) -> Plan:
        """The plan that the trace's own settings give."""
        if (settings := self.run.settings) is None:
            raise ValueError("The settings of `resume` were too long to store. Pass the same `step` again.")
        lowered = LoweredModel(model)
        if lowered.fingerprint != self.run.model:
            raise ValueError(_OTHER_MODEL)
        if settings.names:
            raise ValueError("`resume` was made with other steps beside SystematicGibbs, so it cannot go on.")
        return make_plan(lowered, replace(settings, names=tuple(rv.name for rv in model.free_RVs)))

    def check(self, plan: Plan, names: list[str] | None, chains: int | None) -> None:
        if plan.lowered.fingerprint != self.run.model:
            raise ValueError(_OTHER_MODEL)
        if trace.plan_digest(plan) != self.run.plan:
            raise ValueError("`resume` was made by a `step` with other settings, or by another release.")
        if unknown := set(self.names) - {variable.name for variable in plan.lowered.model.unobserved_RVs}:
            raise ValueError(f"`resume` has draws of {', '.join(sorted(unknown))}, which the model lacks.")
        if names is not None and set(names) != set(self.names):
            raise ValueError(f"`var_names` must be those in `resume`: {', '.join(self.names)}.")
        if chains not in (None, len(self.run.seeds)):
            raise ValueError(f"`chains` is {chains}, but `resume` has {len(self.run.seeds)}.")
        if (np.diff(self.run.sweeps) != plan.settings.sweeps).any():
            raise ValueError("`resume` has gaps between its draws. Thin a trace after its last run.")
        if self.saved is not None:
            known = self.saved.attrs["deterministics"].split()
            if not set(definitions(plan.lowered.model, self.names)) <= set(known):
                raise ValueError("`resume` has a Deterministic whose definition or data has changed since.")

    def positions(self, plan: Plan) -> list[Position]:
        seeds, sweeps = self.run.seeds[:, -1].tolist(), self.run.sweeps[:, -1].tolist()
        states = self._saved_states(seeds, sweeps) or self._last_draws(plan, seeds)
        return [Position(*parts) for parts in zip(seeds, sweeps, states, strict=True)]

    def _saved_states(self, seeds: list[int], sweeps: list[int]) -> list[np.ndarray]:
        if self.saved is None:
            return []
        keys = zip(self.saved["seed"].values.tolist(), self.saved["sweep"].values.tolist(), strict=True)
        saved = dict(zip(keys, self.saved["state"].values, strict=True))
        wanted = list(zip(seeds, sweeps, strict=True))
        return [saved[key] for key in wanted] if saved.keys() >= set(wanted) else []

    def _last_draws(self, plan: Plan, seeds: list[int]) -> list[np.ndarray]:
        """`pm.sample` saves no last state, and a trace cut short has lost it."""
        names = plan.settings.names
        if missing := [name for name in names if name not in self.posterior]:
            raise ValueError(f"`resume` has no value of {', '.join(missing)} at its last draw to go on from.")
        last = [{name: self.posterior[name].values[c, -1] for name in names} for c in range(len(seeds))]
        return starting_states(plan, last, seeds)
