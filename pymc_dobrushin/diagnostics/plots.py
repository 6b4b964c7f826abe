"""Plots of the influence matrix, the bounds and the conditionals, on arviz-plots."""

from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import rcParams
from arviz_plots import PlotCollection
from scipy import sparse

from pymc_dobrushin.diagnostics.assessment import standard_errors
from pymc_dobrushin.diagnostics.conditionals import conditional
from pymc_dobrushin.diagnostics.planning import influence
from pymc_dobrushin.diagnostics.request import Request
from pymc_dobrushin.diagnostics.sampled import Sampled
from pymc_dobrushin.theory.coefficients import Influence
from pymc_dobrushin.theory.gaussian import normal_quantile

_CELLS = 40
_NAMED_SITES = 12


def plot_influence(
    idata: xr.DataTree | Influence | None = None,
    *,
    p: int = 2,
    model: pm.Model | None = None,
    step: Any = None,
    backend: str | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the standardized influence matrix, and the sites that drive its spectral radius.

    A dot's area is proportional to the entry, and a cross marks an infinite one. Above 40
    sites, a dot shows the largest entry among a range of sites.

    Parameters
    ----------
    idata : DataTree or Influence, optional
        A trace, or a result of `influence`.
    p, model, step
        As in `influence`.
    backend, **pc_kwargs
        As in `arviz_plots.PlotCollection.wrap`.

    Returns
    -------
    PlotCollection
    """
    found = idata if isinstance(idata, Influence) else influence(idata, p=p, model=model, step=step)
    collection, draw, (left, right) = _panels(2, backend, pc_kwargs, height=4.8)
    size = len(found.constants)
    cells = min(size, _CELLS)
    entries, largest = sparse.coo_array(found.standardized().matrix), np.zeros((cells, cells))
    np.maximum.at(
        largest, tuple(index.astype(np.int64) * cells // size for index in entries.coords), entries.data
    )
    top = largest[np.isfinite(largest)].max()
    row, column = np.nonzero(np.isfinite(largest) & (largest > 0))
    area = min(200 / cells, 40) ** 2 * largest[row, column] / top
    draw.scatter(column, -row, left, size=area, color="C0")
    row, column = np.nonzero(np.isinf(largest))
    draw.scatter(column, -row, left, marker="C1", color="C1")
    ticks = np.arange(0, cells, -(-cells // _NAMED_SITES))
    names = [found.label(int(-(-tick * size // cells))) for tick in ticks]
    draw.xticks(ticks, names, left, rotation=90)
    draw.yticks(-ticks, names, left)
    draw.xlim((-0.7, cells - 0.3), left)
    draw.ylim((0.3 - cells, 0.7), left)
    draw.xlabel("site that moves", left)
    draw.ylabel("site influenced", left)
    draw.title(f"C^({found.p}), {found.evidence}: largest entry {top:.2g}", left)

    leading = np.argsort(-found.drive, kind="stable")[:_NAMED_SITES]
    for place, site in enumerate(leading):
        draw.line(
            np.array([0, 100 * found.drive[site]]), np.array([-place, -place]), right, color="C0", width=6
        )
    draw.yticks(-np.arange(len(leading)), [found.label(int(site)) for site in leading], right)
    draw.xlabel("share (%)", right)
    draw.title(f"What drives the spectral radius, {found.spectral_radius:.2g}", right)
    return collection


def plot_bounds(
    idata: xr.DataTree,
    *,
    var_names: str | list[str] | None = None,
    filter_vars: str | None = None,
    coords: dict | None = None,
    confidence: float = 0.95,
    evidence: str = "auto",
    model: pm.Model | None = None,
    step: Any = None,
    backend: str | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each running mean within its bound (shaded), beside the MCSE band (dashed).

    The band holds at each run length on its own, not at all of them at once.

    Parameters
    ----------
    idata, var_names, filter_vars, coords, confidence, evidence, model, step
        As in `summary`.
    backend, **pc_kwargs
        As in `arviz_plots.PlotCollection.wrap`.

    Returns
    -------
    PlotCollection
    """
    request = Request(Sampled(idata, model, step), confidence, evidence, var_names, filter_vars, coords)
    collection, draw, targets = _panels(len(request.labels), backend, pc_kwargs)
    values, total = request.values(), request.draws.sizes["draw"]
    lengths = np.unique(np.linspace(max(total / 40, 1), total, 40).astype(int))
    results = [request.assess(int(length)) for length in lengths]
    means = np.array([result.mean for result in results])
    bounds = np.array([result.error_bound for result in results])
    bands = normal_quantile(1 - confidence) * np.array([standard_errors(values[:, :n]) for n in lengths])
    for row, (label, target) in enumerate(zip(request.labels, targets, strict=True)):
        mean, kind = means[:, row], results[-1].evidence[row]
        draw.fill_between_y(
            lengths, mean - bounds[:, row], mean + bounds[:, row], target, color="C0", alpha=0.3
        )
        draw.line(lengths, mean, target, color="C0")
        for edge in (mean - bands[:, row], mean + bands[:, row]):
            draw.line(lengths, edge, target, color="C1", linestyle="C1")
        draw.title(f"{label}\n{'no' if kind == 'none' else kind} bound shaded, MCSE dashed", target)
        draw.xlabel("draws per chain", target)
    return collection


def plot_conditional(
    var: Any,
    index: int | tuple[int, ...] | None = None,
    *,
    point: dict | list[dict] | None = None,
    model: pm.Model | None = None,
    backend: str | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot one site's conditional law, at one state or at each of a list of states.

    Parameters
    ----------
    var, index, point, model
        As in `conditional`.
    backend, **pc_kwargs
        As in `arviz_plots.PlotCollection.wrap`.

    Returns
    -------
    PlotCollection
    """
    points = point if isinstance(point, list) else [point]
    laws = [conditional(var, index, point=each, model=model) for each in points]
    collection, draw, (target,) = _panels(1, backend, pc_kwargs)
    for number, law in enumerate(laws):
        low, high = law.ppf([0.0005, 0.9995])
        colour = f"C{number % 8}"
        if law.discrete:
            values = np.arange(low, high + 1)
            draw.scatter(values, law.pmf(values), target, color=colour)
            draw.ciliney(values, 0 * values, law.pmf(values), target, color=colour)
        else:
            values = np.linspace(low, high, 400)
            draw.line(values, law.pdf(values), target, color=colour)
    draw.title(f"{laws[0].site} given the rest: {laws[0].family}", target)
    draw.xlabel(laws[0].site, target)
    draw.ylabel("probability" if laws[0].discrete else "density", target)
    return collection


def _panels(
    count: int, backend: str | None, pc_kwargs: dict[str, Any], height: float = 3.2
) -> tuple[PlotCollection, ModuleType, list[Any]]:
    backend = backend or rcParams["plot.backend"]
    columns = min(count, pc_kwargs.pop("col_wrap", 3))
    figure = {"figsize": (5.4 * columns, height * -(-count // columns)), "figsize_units": "inches"}
    if backend == "matplotlib":
        figure["layout"] = "constrained"
    figure |= pc_kwargs.pop("figure_kwargs", {})
    panels = xr.Dataset({"panels": ("panel", np.arange(count))}, {"panel": np.arange(count)})
    collection = PlotCollection.wrap(panels, ["panel"], columns, backend, figure, **pc_kwargs)
    targets = [collection.get_target("panels", {"panel": panel}) for panel in range(count)]
    return collection, import_module(f"arviz_plots.backend.{backend}"), targets
