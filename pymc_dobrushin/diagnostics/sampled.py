"""Match a trace with the model and the sweep that made it."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_dobrushin import trace
from pymc_dobrushin.diagnostics.analysis import Analysis, plan_for
from pymc_dobrushin.diagnostics.assessment import Run
from pymc_dobrushin.graph.evaluate import Values
from pymc_dobrushin.graph.model import LoweredModel
from pymc_dobrushin.plan import make_plan

SAMPLE_DIMS = ("chain", "draw")
_STATES = 400


class Sampled:
    """A trace, and the model or step that the user says it came from."""

    def __init__(self, idata: Any, model: pm.Model | None, step: Any) -> None:
        if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
            raise TypeError("`idata` must be a DataTree with a posterior group, as pm.sample returns.")
        self.idata, self.posterior, self._step = idata, idata["posterior"].to_dataset(), step
        if not all(self.posterior.sizes.get(dim) for dim in SAMPLE_DIMS):
            raise ValueError("The posterior of `idata` needs chain and draw dimensions that are not empty.")
        self._given = model
        self.model = model or getattr(step, "model", None) or pm.Model.get_context(error_if_none=False)

    def restricted(self, labels: dict) -> "Sampled":
        """The same, with only some chains and draws."""
        idata = self.idata.copy()
        idata["posterior"] = xr.DataTree(self.posterior.sel(labels))
        return Sampled(idata, self._given, self._step)

    @cached_property
    def _record(self) -> trace.Run | None:
        return trace.read_run(self.idata)

    @cached_property
    def analysis(self) -> Analysis | str:
        """The analysis of the sweep that made the draws, or why it cannot be recovered."""
        if (record := self._record) is None:
            return (
                "the draws do not come from one SystematicGibbs step, or the trace has lost its "
                "sample_stats. Sample with step=SystematicGibbs()."
            )
        if self.model is None:
            return "the model is not at hand. Pass model=, or call add_bounds while you have it."
        plan = None if self._step is None else plan_for(self._given, self._step)
        lowered = plan.lowered if plan else LoweredModel(self.model)
        if lowered.fingerprint != record.model:
            return "the model or its data changed since sampling. Restore them, or sample again."
        if plan is None:
            if record.settings is None:
                return "the step's settings were too long to store in the trace. Pass step=."
            names = record.settings.names or tuple(v.name for v in lowered.graph.variables)
            plan = make_plan(lowered, replace(record.settings, names=names))
        if trace.plan_digest(plan) != record.plan:
            return (
                "the draws come from another step or release than this one. "
                "Pass their own step, or sample again."
            )
        return Analysis(plan)

    @cached_property
    def refusal(self) -> str:
        """Why no result covers these draws, if none does."""
        if isinstance(self.analysis, str) or self._record is None:
            return str(self.analysis)
        seeds, sweeps = self._record.seeds, self._record.sweeps
        if (np.diff(sweeps) <= 0).any() or (seeds != seeds[:, :1]).any():
            return (
                "the draws have been reordered, repeated or joined from separate runs. "
                "Use the trace as it was sampled."
            )
        if len(set(seeds[:, 0])) < len(seeds):
            return "two chains have the same seed, so they are not independent. Keep one of them."
        return self.analysis.refusal

    @cached_property
    def run(self) -> Run:
        assert self._record is not None
        chains, draws = self._record.sweeps.shape
        strides = np.unique(np.diff(self._record.sweeps))
        stride = int(strides.max(initial=1)) if len(strides) <= 1 else None
        is_whole = self._is_whole
        starts: np.ndarray | None
        if all(start is not None for start in self._record.starts):
            starts = np.array(self._record.starts)
        else:
            starts = self._states([0]) if is_whole else None
        spaced = np.unique(np.linspace(0, draws - 1, _STATES // chains + 1).astype(int))
        return Run(chains, draws, stride, starts, (lambda: self._states(spaced)) if is_whole else None)

    @property
    def _known(self) -> Analysis:
        assert isinstance(self.analysis, Analysis)
        return self.analysis

    @property
    def _is_whole(self) -> bool:
        """Whether the posterior holds every site."""
        for v in self._known.plan.lowered.graph.variables:
            if v.transformed or v.name not in self.posterior:
                return False
            if not np.array_equal(self.elements(v.name, v.shape), np.arange(v.size).reshape(v.shape)):
                return False
        return not self._known.plan.coordinates.labels

    def _states(self, draws: Any) -> np.ndarray:
        plan, chosen = self._known.plan, self.posterior.isel(draw=draws).transpose(*SAMPLE_DIMS, ...)
        count = chosen.sizes["chain"] * chosen.sizes["draw"]
        flat = {
            v: chosen[v.name].to_numpy().reshape(count, v.size).astype(float)
            for v in plan.lowered.graph.variables
        }
        return np.array(
            [
                self._known.layout.flat(plan.coordinates.encode({v: x[k] for v, x in flat.items()}))
                for k in range(count)
            ]
        )

    def values_at(self, state: np.ndarray) -> Values:
        """The model's variables at a state of the sampler."""
        return Values(self._known.plan.coordinates.decode(self._known.layout.split(state)))

    def elements(self, name: str, shape: tuple[int, ...]) -> xr.DataArray:
        """For each entry in the posterior, its flat element of the model's variable, or -1 if unclear."""
        found = self.posterior[name].isel(chain=0, draw=0, drop=True)
        named = self.model.named_vars_to_dims.get(name) or ()
        dims = [named[k] if k < len(named) and named[k] else f"{name}_dim_{k}" for k in range(len(shape))]
        if found.ndim == len(shape) and not set(found.dims) <= set(dims):
            dims = list(found.dims)
        result = xr.DataArray(np.arange(int(np.prod(shape))).reshape(shape), dims=dims)
        for dim, size in zip(dims, shape, strict=True):
            labels = pd.Index(self.model.coords.get(dim) or range(size))
            wanted = np.atleast_1d(self.posterior[dim]) if dim in self.posterior.coords else np.zeros(0)
            if labels.is_unique and len(wanted) and ((places := labels.get_indexer(wanted)) >= 0).all():
                result = result.isel({dim: places if dim in found.dims else places[0]})
        if dict(result.sizes) != dict(found.sizes):
            return xr.full_like(found, -1, int)
        return found.copy(data=result.transpose(*found.dims).to_numpy())
