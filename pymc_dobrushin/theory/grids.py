"""Place grids where laws on the line have their mass, knowing only their log densities."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_dobrushin.theory import transport

type LogDensity = Callable[[np.ndarray], np.ndarray]  # (laws, points) -> (laws, points)

_NEGLIGIBLE = 36.0  # a fall in log density past which nothing is kept
_FAR = 1e12


@dataclass(frozen=True)
class Grid:
    """One row of points for each continuous law, laid out on a scale on which it has no bounds."""

    free: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def continuous(
        cls, log_density: LogDensity, near: np.ndarray, low: np.ndarray, high: np.ndarray, points: int
    ) -> "Grid":
        """Find the grids of laws on (low, high), searching outward from `near`."""
        low, high = low[:, None], high[:, None]

        def on_free_scale(free: np.ndarray) -> np.ndarray:
            grid = cls(free, low, high)
            return grid.adjusted(log_density(grid.values))

        reach = np.where(np.isfinite(low) | np.isfinite(high), 700.0, _FAR)
        centre = np.clip(cls(near, low, high).to_free(near[:, None]), -0.9 * reach, 0.9 * reach)
        wide = _zoom(on_free_scale, centre, -reach, reach, points // 2)
        # Half the points follow the mass; the others keep watch on the tails and any valleys.
        scores = transport.normal_scores(wide, on_free_scale(wide))
        dense = transport.interpolate(np.linspace(-4.5, 4.5, points - points // 2), scores, wide)
        return cls(np.sort(np.hstack([wide, dense]), axis=1), low, high)

    @property
    def values(self) -> np.ndarray:
        return self.from_free(self.free)

    def from_free(self, free: np.ndarray) -> np.ndarray:
        low, high = self.low, self.high
        if not (np.isfinite(low) | np.isfinite(high)).any():
            return free
        with np.errstate(all="ignore"):
            above = np.where(np.isfinite(high), (high - low) * special.expit(free), np.exp(free))
            return np.where(
                np.isfinite(low), low + above, np.where(np.isfinite(high), high - np.exp(-free), free)
            )

    def to_free(self, values: np.ndarray) -> np.ndarray:
        below, above = self._log_gaps(np.clip(values, self.low, self.high))
        return np.where(np.isfinite(self.low) | np.isfinite(self.high), below - above, values)

    def adjusted(self, log_density: np.ndarray) -> np.ndarray:
        """Turn log densities at `values` into log densities on the free scale."""
        with np.errstate(invalid="ignore"):
            span = np.where(np.isfinite(self.high - self.low), self.high - self.low, 1.0)
            total = log_density + sum(self._log_gaps(self.values)) - np.log(span)
        return np.where(np.isfinite(total), total, -1e300)

    def quantiles(self, log_density: np.ndarray) -> np.ndarray:
        """Return the quantiles at `transport.SCORES`, given log densities at `values`."""
        return self.from_free(transport.quantiles(self.free, self.adjusted(log_density)))

    def is_cut_off(self, adjusted: np.ndarray) -> np.ndarray:
        """Whether each law still has a density worth counting at an end of its grid."""
        return adjusted[:, [0, -1]].max(axis=1) > adjusted.max(axis=1) - 8

    def take(self, rows: np.ndarray) -> "Grid":
        return Grid(self.free[rows], self.low[rows], self.high[rows])

    def _log_gaps(self, values: np.ndarray) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            return [
                np.log(np.where(np.isfinite(end), np.abs(values - end), 1.0)) for end in (self.low, self.high)
            ]


def integer_grid(
    log_mass: LogDensity, near: np.ndarray, low: np.ndarray, high: np.ndarray, most: int
) -> np.ndarray:
    """Return evenly spaced integers that cover each law, consecutive unless that takes over `most`.

    Rows are padded to one length, so they may run past `high`.
    """
    if (high - low).max() >= most:
        ends = np.maximum(low, -_FAR)[:, None], np.minimum(high, _FAR)[:, None]
        found = _zoom(lambda x: np.fmax(log_mass(np.rint(x)), -1e300), near[:, None], *ends, 65)
        low, high = np.maximum(np.floor(found[:, 0]) - 1, low), np.minimum(np.ceil(found[:, -1]) + 1, high)
    spacing = np.ceil((high - low + 1) / most)
    return low[:, None] + spacing[:, None] * np.arange(int(((high - low) / spacing).max()) + 1)


def _zoom(
    log_density: LogDensity, centre: np.ndarray, low: np.ndarray, high: np.ndarray, points: int
) -> np.ndarray:
    """Close in on the peak with grids that are even near it and geometric far from it."""
    scale = np.full(centre.shape, 1e-3)
    for attempt in range(20):
        grid = _spread(centre, scale, low, high, points)
        level = log_density(grid)
        level = level - level.max(axis=1, keepdims=True)
        centre = np.take_along_axis(grid, level.argmax(axis=1)[:, None], axis=1)
        low, high = _bracket(grid, level > -_NEGLIGIBLE)
        left, right = _bracket(grid, level > -1)
        scale = np.maximum(right - left, 1e-300)
        if attempt and (level > -1).sum(axis=1).min() >= 4:
            break
    return _spread(centre, scale, low, high, points)


def _spread(
    centre: np.ndarray, scale: np.ndarray, low: np.ndarray, high: np.ndarray, points: int
) -> np.ndarray:
    ends = np.arcsinh((low - centre) / scale), np.arcsinh((high - centre) / scale)
    return centre + scale * np.sinh(ends[0] + (ends[1] - ends[0]) * np.linspace(0, 1, points))


def _bracket(grid: np.ndarray, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the points just outside the first and the last of those marked."""
    last = grid.shape[1] - 1
    before = np.maximum(inside.argmax(axis=1) - 1, 0)
    after = np.minimum(last - inside[:, ::-1].argmax(axis=1) + 1, last)
    rows = np.arange(len(grid))
    return grid[rows, before, None], grid[rows, after, None]
