"""Turn a user's selection from a trace into rows, and have them assessed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import extract

from pymc_dobrushin.diagnostics import assessment
from pymc_dobrushin.diagnostics.analysis import Analysis
from pymc_dobrushin.diagnostics.assessment import Assessment
from pymc_dobrushin.diagnostics.quantities import Observable, Part, Quantities
from pymc_dobrushin.diagnostics.sampled import SAMPLE_DIMS, Sampled
from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.expr import ZERO, call

_FOREIGN = (
    "it is not a variable of the model. Make it a pm.Deterministic, or pass it to mean_bounds as an "
    "Observable."
)
_EDITED = (
    "its draws are not what the model computes: they, or its formula, changed since sampling. Sample again."
)


def failure_level(confidence: Any) -> float:
    if not isinstance(confidence, Real) or not 0 < float(confidence) < 1:
        raise ValueError(f"`confidence` must be a number between 0 and 1, such as 0.95, not {confidence!r}.")
    return 1 - float(confidence)


def check_evidence(evidence: Any) -> str:
    if evidence not in ("auto", *assessment.KINDS):
        raise ValueError(f"`evidence` must be 'auto', 'certified' or 'estimated', not {evidence!r}.")
    return evidence


def as_names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


class Request:
    """`draws` holds the selected variables, category indicators and observables; each scalar is a row."""

    def __init__(
        self,
        sampled: Sampled,
        confidence: float,
        evidence: str,
        var_names: Any = None,
        filter_vars: Any = None,
        coords: Mapping | None = None,
        categories: str | Sequence[str] | None = None,
        observables: Mapping[str, Observable] | None = None,
    ) -> None:
        self.sampled, self.level, self.evidence = sampled, failure_level(confidence), check_evidence(evidence)
        self.observables, self._coords = dict(observables or {}), dict(coords or {})
        chosen = extract(
            sampled.idata, var_names=var_names, filter_vars=filter_vars, combined=False, keep_dataset=True
        )
        self.draws = self._selected(chosen).transpose(*SAMPLE_DIMS, ...)
        # ArviZ cannot take quantiles of booleans.
        self.draws.update({name: x.astype(np.int8) for name, x in self.draws.items() if x.dtype == bool})
        if not self._coords.keys().isdisjoint(SAMPLE_DIMS):
            subset = {dim: np.atleast_1d(self.draws[dim]) for dim in SAMPLE_DIMS}
            self.sampled = sampled.restricted(subset)
        self._categories = {f"P({name})": name for name in as_names(categories)}
        for name, source in self._categories.items():
            self.draws[name] = self._indicators(source)
        for name, observable in self.observables.items():
            if not isinstance(observable, Observable) or name in sampled.posterior:
                raise ValueError(
                    f"`observables` must map new names to Observable objects; {name!r} does not."
                )
            self.draws[name] = self._observed(observable)
        if not self.draws.data_vars:
            raise ValueError("`var_names` selects nothing.")

    def _selected(self, data: Any) -> Any:
        if unknown := self._coords.keys() - self.sampled.posterior.coords.keys():
            raise KeyError(f"`coords` names {sorted(unknown)}, which the posterior does not have.")
        return data.sel({dim: labels for dim, labels in self._coords.items() if dim in data.coords})

    def _indicators(self, name: str) -> xr.DataArray:
        if name not in self.sampled.posterior or self.sampled.posterior[name].dtype.kind == "f":
            raise ValueError(f"`categories` names {name!r}, which is not a discrete variable of the trace.")
        drawn = self._selected(self.sampled.posterior[name]).transpose(*SAMPLE_DIMS, ...)
        low, high = int(drawn.min()), int(drawn.max())
        if isinstance(analysis := self.sampled.analysis, Analysis) and name in self.sampled.model.named_vars:
            expr = analysis.plan.lowered.lower(self.sampled.model[name]).expr
            low, high = (int(expr.lo), int(expr.hi)) if expr.hi - expr.lo < 100 else (low, high)
        return (drawn == xr.DataArray(values := np.arange(low, high + 1), {f"{name}_value": values})).astype(
            np.int8
        )

    def _inputs(self, observable: Observable) -> list[str]:
        model, posterior = self.sampled.model, self.sampled.posterior
        names = as_names(observable.var_names) or (
            [rv.name for rv in model.free_RVs] if model else list(map(str, posterior))
        )
        if missing := [name for name in names if name not in posterior]:
            raise ValueError(f"An observable reads {missing}, which the trace lacks. Give it `var_names`.")
        return names

    def _observed(self, observable: Observable) -> xr.DataArray:
        posterior = self.sampled.posterior.transpose(*SAMPLE_DIMS, ...)
        arrays = {name: posterior[name].to_numpy() for name in self._inputs(observable)}
        values = np.empty([posterior.sizes[dim] for dim in SAMPLE_DIMS])
        for index in np.ndindex(values.shape):
            if np.ndim(value := observable.f({name: array[index] for name, array in arrays.items()})):
                raise ValueError(
                    f"An observable must return one number, not an array of shape {np.shape(value)}."
                )
            values[index] = value
        return xr.DataArray(values, dims=SAMPLE_DIMS)

    @cached_property
    def labels(self) -> list[str]:
        """As in the index of `az.summary`."""
        found = []
        for name, variable in self.draws.items():
            axes = [list(map(str, variable[dim].to_numpy())) for dim in variable.dims[2:]]
            found += [f"{name}[{', '.join(index)}]" for index in product(*axes)] if axes else [str(name)]
        return found

    @cached_property
    def names(self) -> np.ndarray:
        """Each row's variable."""
        return np.repeat(np.array(list(self.draws), object), [x[0, 0].size for x in self.draws.values()])

    def _flat(self, draws: int | None) -> list[np.ndarray]:
        arrays = [variable.to_numpy()[:, :draws] for variable in self.draws.values()]
        return [array.reshape(*array.shape[:2], -1) for array in arrays]

    def values(self, draws: int | None = None) -> np.ndarray:
        """An array (chains, draws, rows)."""
        return np.concatenate(self._flat(draws), axis=2)

    def _part(self, analysis: Analysis, name: str) -> Part | None:
        model, lowered = self.sampled.model, analysis.plan.lowered
        source = self._categories.get(name, name)
        inputs = self._inputs(self.observables[name]) if name in self.observables else [source]
        if not all(each in model.named_vars for each in inputs):
            return None
        tensors = [lowered.lower(model[each]) for each in inputs]
        if name in self.observables:
            return Part([(tensor.flat, tensor.size) for tensor in tensors], self.observables[name])
        elements = self._selected(self.sampled.elements(source, tensors[0].shape)).to_numpy().ravel()
        if (elements < 0).any():
            return None
        if source == name:
            return Part([(rows.take(tensors[0].flat, elements), len(elements))])
        values = self.draws[f"{source}_value"].to_numpy()
        repeated = rows.take(tensors[0].flat, np.repeat(elements, len(values)))
        return Part([(call("eq", repeated, np.tile(values, len(elements))), len(elements) * len(values))])

    @cached_property
    def quantities(self) -> tuple[Quantities, np.ndarray]:
        """The rows as functions of the state, and the reason for each that is not one."""
        analysis, parts, reason = self.sampled.analysis, [], np.full(len(self.names), "", object)
        assert isinstance(analysis, Analysis)
        for name, variable in self.draws.items():
            if size := variable[0, 0].size:
                if (part := self._part(analysis, str(name))) is None:
                    part, reason[self.names == name] = Part([(ZERO, size)]), _FOREIGN
                parts.append(part)
        quantities, starts = Quantities(analysis.scan, parts), self.sampled.run.starts
        if starts is not None:
            computed = np.array([quantities.at(self.sampled.values_at(start)) for start in starts])
            recorded = self.values(2).astype(float)
            slack = 1e-5 * (np.abs(recorded).max(axis=(0, 1)) + 1e-6)
            reason[(np.abs(computed - recorded[:, 0]) > slack).any(axis=0) & (reason == "")] = _EDITED
        return quantities, reason

    def assess(self, draws: int | None = None) -> Assessment:
        """Bound the means of each chain's first `draws` draws."""
        means = np.concatenate([array.mean(axis=1, dtype=float) for array in self._flat(draws)], axis=1)
        if self.sampled.refusal or isinstance(self.sampled.analysis, str):
            return Assessment.empty(means.mean(axis=0), self.sampled.refusal)
        quantities, reason = self.quantities
        run = replace(self.sampled.run, draws=draws or self.sampled.run.draws)

        def errors() -> np.ndarray:
            return assessment.standard_errors(self.values(draws))

        result = assessment.assess(
            self.sampled.analysis, quantities, run, means, errors, self.level, self.evidence
        )
        reason = np.where(np.isfinite(result.mean), reason, "some of its draws are not finite.")
        result.withdraw(reason != "", reason)
        result.support = quantities.low, quantities.high
        return result
