"""Add the bounds to ArviZ's summary, in each of its formats, rounding them outward."""

import html
import textwrap
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import rcParams
from arviz_stats.summary import SummaryDataFrame

WORDS = ("method", "evidence")
FIGURES = ("error_bound", "mean_lb", "mean_ub", "theorem31")


class BoundsTable(SummaryDataFrame):
    """ArviZ's summary table, shown with `attrs["notes"]` beneath it."""

    @property
    def _constructor(self) -> type:
        return BoundsTable

    def __repr__(self) -> str:
        notes = [
            textwrap.fill(note, 100, initial_indent="* ", subsequent_indent="  ")
            for note in self.attrs.get("notes", [])
        ]
        return "\n".join([super().__repr__(), *notes])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.attrs.get("notes", []))
        return super()._repr_html_() + notes


def extend(table: Any, bounds: xr.Dataset, draws: xr.Dataset, fmt: str, round_to: Any) -> Any:
    """Return ArviZ's `table` of `draws` with the columns of `bounds`, whose rows are in the same order."""
    shown_only = round_to == "auto" and fmt != "xarray"
    precision = rcParams["stats.round_to"] if round_to in ("auto", None) else round_to
    raw = {name: bounds[name].to_numpy() for name in FIGURES + WORDS}
    rounded, decimals = _round_outward(raw, precision)
    columns = raw if shown_only else raw | rounded
    # The one private name of ArviZ in use: how its table remembers the digits to show.
    formats = table._fmt_map if shown_only else None
    if fmt == "xarray":
        result = xr.concat([table, _unflatten(columns, FIGURES, draws)], "summary")
        for word in WORDS:
            for name, values in _unflatten(columns, (word,), draws).squeeze("summary", drop=True).items():
                result.coords[f"{name}_{word}"] = values
    elif fmt == "long":
        extra = [_unflatten(columns, names, draws).to_dataframe().reset_index() for names in (FIGURES, WORDS)]
        joined = pd.concat([table, *(part.set_index("summary") for part in extra)])
        result = BoundsTable(joined.rename_axis(None), fmt_map=formats)
    else:
        if formats is not None:
            formats = formats | {name: _text(table.index, rounded[name], decimals[name]) for name in FIGURES}
        result = BoundsTable(table.assign(**columns), fmt_map=formats)
    result.attrs["notes"] = bounds.attrs["notes"].splitlines()
    return result


def _round_outward(raw: dict[str, np.ndarray], precision: int | str) -> tuple[dict, dict]:
    """Round so that every interval grows. The ends of an interval take the decimals of its half-width."""
    rounded, decimals = {}, {}
    for name in FIGURES:
        width = raw["theorem31" if name == "theorem31" else "error_bound"]
        magnitude = np.floor(np.log10(np.where(width > 0, width, 1.0)))
        if precision in ("None", "none"):
            rounded[name], decimals[name] = raw[name], 15 - magnitude
            continue
        is_digits = isinstance(precision, str)
        decimals[name] = (
            int(str(precision)[:-1]) - 1 - magnitude if is_digits else np.full(len(width), precision)
        )
        scale = 10.0 ** decimals[name]
        rounded[name] = (np.floor if name == "mean_lb" else np.ceil)(raw[name] * scale) / scale + 0.0
    return rounded, decimals


def _text(index: pd.Index, values: np.ndarray, decimals: np.ndarray) -> dict[str, str]:
    places = np.maximum(decimals, 0).astype(int).tolist()
    return {row: f"{value:.{n}f}" for row, value, n in zip(index, values.tolist(), places, strict=True)}


def _unflatten(columns: dict[str, np.ndarray], names: tuple[str, ...], draws: xr.Dataset) -> xr.Dataset:
    stacked, start, result = np.stack([columns[name] for name in names]), 0, {}
    for name, variable in draws.isel(chain=0, draw=0, drop=True).items():
        values = stacked[:, start : start + variable.size].reshape(len(names), *variable.shape)
        result[name] = xr.DataArray(values, variable.coords, ("summary", *variable.dims))
        start += variable.size
    return xr.Dataset(result, {"summary": list(names)})
