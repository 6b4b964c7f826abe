"""Bounds on the Monte Carlo error of posterior means, as a table or a dataset."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import arviz_stats
import numpy as np
import pymc as pm
import xarray as xr

from pymc_dobrushin.diagnostics import table
from pymc_dobrushin.diagnostics.assessment import KINDS, LOOSE, METHODS
from pymc_dobrushin.diagnostics.quantities import Observable
from pymc_dobrushin.diagnostics.request import Request
from pymc_dobrushin.diagnostics.sampled import Sampled
from pymc_dobrushin.graph.fingerprint import digest

GROUP = "mean_bounds"
_SELECTORS = ("filter_vars", "coords", "categories", "observables")


def summary(
    idata: xr.DataTree,
    var_names: str | Sequence[str] | None = None,
    *,
    confidence: float = 0.95,
    evidence: str = "auto",
    model: pm.Model | None = None,
    step: Any = None,
    **arviz_arguments: Any,
) -> Any:
    """ArviZ's summary, with a bound on how far each `mean` is from the true posterior mean.

    Parameters
    ----------
    idata : DataTree
        A trace from `SystematicGibbs`.
    var_names : str or list of str, optional
        As in `arviz.summary`.
    confidence : float, default 0.95
        The probability with which each row's bound holds. It has nothing to do with `ci_prob`.
    evidence : {"auto", "certified", "estimated"}
        "auto" gives a proved bound where there is one, and otherwise tries an estimate.
    model : Model, optional
        The model, if not that of the ``with`` block. Not needed after `add_bounds`.
    step : SystematicGibbs, optional
        The step that made the trace. It saves rebuilding its plan.
    **arviz_arguments
        `filter_vars`, `coords`, `kind`, `fmt`, `round_to` and the other arguments of `arviz.summary`;
        also `categories` and `observables`, as in `mean_bounds`.

    Returns
    -------
    DataFrame, or Dataset if ``fmt="xarray"``
        With the further columns `error_bound`, `mean_lb`, `mean_ub`, `theorem31`, `method` and `evidence`.
        A row with no bound has NaN, and ``attrs["notes"]`` says why.

    Examples
    --------
    >>> with model:
    ...     table = summary(pm.sample(step=SystematicGibbs()))
    >>> assert (table["evidence"] == "certified").all()
    """
    if arviz_arguments.pop("group", "posterior") != "posterior" or arviz_arguments.pop("sample_dims", None):
        raise ValueError(
            "Bounds are for the posterior's chains and draws: `group` and `sample_dims` cannot change."
        )
    if (fmt := arviz_arguments.get("fmt", "wide")) not in ("wide", "long", "xarray"):
        raise ValueError(f"`fmt` must be 'wide', 'long' or 'xarray', not {fmt!r}.")
    selection = {name: arviz_arguments.pop(name) for name in _SELECTORS if name in arviz_arguments}
    request = Request(Sampled(idata, model, step), confidence, evidence, var_names, **selection)
    statistics = arviz_stats.summary(request.draws, **arviz_arguments)
    bounds = _stored(request) or _computed(request)
    return table.extend(statistics, bounds, request.draws, fmt, arviz_arguments.get("round_to", "auto"))


def mean_bounds(
    idata: xr.DataTree,
    *,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    coords: Mapping | None = None,
    categories: str | Sequence[str] | None = None,
    observables: Mapping[str, Observable] | None = None,
    confidence: float = 0.95,
    evidence: str = "auto",
    model: pm.Model | None = None,
    step: Any = None,
) -> xr.Dataset:
    """The bounds of `summary`, unrounded, with each result's random part and bias apart.

    Parameters
    ----------
    idata, var_names, filter_vars, coords, confidence, evidence, model, step
        As in `summary`.
    categories : str or list of str, optional
        Discrete variables. Each gains rows ``P(name)[..., value]`` for the probability of each value.
    observables : dict, optional
        Names of further rows, each with an `Observable`.

    Returns
    -------
    Dataset
        Along `row`, which has the labels of `summary`: its columns, `mean`, and the `reason` for a missing
        bound. Along `kind`, `result` and `row`: `random` and `bias`, whose sum is that result's half-width.
    """
    sampled = Sampled(idata, model, step)
    request = Request(sampled, confidence, evidence, var_names, filter_vars, coords, categories, observables)
    return _stored(request) or _computed(request)


def add_bounds(
    idata: xr.DataTree,
    *,
    var_names: str | Sequence[str] | None = None,
    confidence: float = 0.95,
    evidence: str = "auto",
    model: pm.Model | None = None,
    step: Any = None,
    **selection: Any,
) -> xr.DataTree:
    """Store `mean_bounds` in the trace, in place, as its group ``mean_bounds``.

    The group survives netCDF. With the same `confidence` and `evidence`, `summary` reads it without a
    model for as long as the draws are unchanged.

    Parameters
    ----------
    idata, var_names, confidence, evidence, model, step, **selection
        As in `mean_bounds`.

    Returns
    -------
    DataTree
        `idata` itself.
    """
    request = Request(Sampled(idata, model, step), confidence, evidence, var_names, **selection)
    digests = {name: _digest(request, name) for name in request.draws if name in request.sampled.posterior}
    idata[GROUP] = xr.DataTree(_computed(request).assign_attrs(draws=json.dumps(digests)))
    return idata


def _digest(request: Request, name: Any) -> str:
    variable = request.sampled.posterior[name]
    return digest(variable.to_numpy(), *(str(variable[dim].to_numpy().tolist()) for dim in variable.dims))


def _stored(request: Request) -> xr.Dataset | None:
    if GROUP not in request.sampled.idata.children:
        return None
    stored = request.sampled.idata[GROUP].to_dataset()
    digests, index = json.loads(stored.attrs["draws"]), stored.indexes["row"]
    is_same = (stored.attrs["confidence"], stored.attrs["evidence"]) == (1 - request.level, request.evidence)
    if not (is_same and index.is_unique and ((places := index.get_indexer(request.labels)) >= 0).all()):
        return None
    if not all(name in digests and digests[name] == _digest(request, name) for name in request.draws):
        return None
    return _with_notes(stored.isel(row=places).load())


def _computed(request: Request) -> xr.Dataset:
    found = request.assess()
    mean, error, loose = found.mean, found.error_bound, np.zeros(len(found.mean), bool)
    loose[found.loose] = True
    columns = {
        "mean": mean,
        "error_bound": error,
        "mean_lb": np.maximum(mean - error, found.support[0]),
        "mean_ub": np.minimum(mean + error, found.support[1]),
        "theorem31": found.theorem31,
        "method": found.method,
        "evidence": found.evidence,
        "reason": found.reason,
        "loose": loose,
        "on_trust": np.isin(request.names, list(request.observables)),
    }
    parts = {name: (("kind", "result", "row"), getattr(found, name)) for name in ("random", "bias")}
    return _with_notes(
        xr.Dataset(
            {name: ("row", values) for name, values in columns.items()} | parts,
            {
                "row": request.labels,
                "variable": ("row", request.names),
                "kind": list(KINDS),
                "result": list(METHODS),
            },
            {"confidence": 1 - request.level, "evidence": request.evidence},
        )
    )


def _with_notes(bounds: xr.Dataset) -> xr.Dataset:
    """Say each thing once, naming the variables that it concerns."""
    names, labels, reasons = (bounds[name].to_numpy() for name in ("variable", "row", "reason"))

    def listed(rows: np.ndarray) -> str:
        found = [
            name if rows[names == name].all() else f"part of {name}"
            for name in dict.fromkeys(names[rows].tolist())
        ]
        return ", ".join(found[:8]) + (f" and {len(found) - 8} more" if len(found) > 8 else "")

    notes = [
        f"No bound for {listed(reasons == why)}: {why}" for why in dict.fromkeys(reasons.tolist()) if why
    ]
    if (estimated := bounds["evidence"].to_numpy() == "estimated").any():
        notes.append(
            f"Estimated for {listed(estimated)}: the constants were searched where the draws lie, not proved."
        )
    if len(loose := np.flatnonzero(bounds["loose"])):
        widths = (
            (bounds["random"] + bounds["bias"])
            .sel(kind="estimated")
            .isel(row=loose[:3])
            .min("result")
            .to_numpy()
        )
        shown = ", ".join(
            f"{width:.2g} for {label}" for width, label in zip(widths, labels[loose], strict=False)
        )
        notes.append(
            f"The certified bound exceeds {LOOSE} MCSE in {len(loose)} of {len(labels)} rows. "
            f"The estimated one is {shown}; evidence='estimated' gives it for every row."
        )
    if (on_trust := bounds["on_trust"].to_numpy()).any():
        notes.append(f"The Lipschitz constant of {listed(on_trust)} is your own word, and was not checked.")
    return bounds.assign_attrs(notes="\n".join(notes))
