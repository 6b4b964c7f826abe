"""The conditional laws of many sites at many states, held numerically."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

from pymc_dobrushin.diagnostics.reader import Reader
from pymc_dobrushin.proofs.metric import Metric, NormalBlock
from pymc_dobrushin.proofs.scan import MAX_VALUES, Scan
from pymc_dobrushin.theory import transport
from pymc_dobrushin.theory.grids import Grid, LogDensity, integer_grid

_POINTS = 65


class Laws:
    """The conditionals of the given sites, at each of `states`.

    Attributes
    ----------
    constants : array (2, states, sites)
        T_1 and T_2 constants.
    mean, spread : arrays (states, sites)
        The centre and standard deviation of each law.
    heavy : bool array (sites,)
    """

    def __init__(
        self, scan: Scan, reader: Reader, metric: Metric, states: np.ndarray, sites: np.ndarray
    ) -> None:
        self._scan, count = scan, len(states)
        self._here = states[:, scan.first]
        self.constants, self.heavy = np.full((2, count, scan.size), np.inf), np.zeros(scan.size, bool)
        self.mean, self.spread = self._here.copy(), np.zeros((count, scan.size))
        self._kinds: list[tuple[np.ndarray, Any]] = []
        for kind, marked in [
            (_Continuous, scan.continuous & scan.single),
            (_Finite, scan.finite),
            (_Integer, ~scan.continuous & ~scan.finite),
        ]:
            if len(chosen := sites[marked[sites]]):
                low, high = (
                    np.tile(end[scan.first[chosen]], count) for end in (scan.layout.lower, scan.layout.upper)
                )
                log_density = partial(self._log_density, reader, states, chosen)
                laws: Any = kind(log_density, self._here[:, chosen].ravel(), low, high)
                self.constants[:, :, chosen] = np.reshape(laws.constants(), (2, count, -1))
                self.mean[:, chosen], self.spread[:, chosen] = np.reshape(laws.location(), (2, count, -1))
                self.heavy[chosen] = laws.heavy().reshape(count, -1).any(axis=0)
                self._kinds.append((chosen, laws))
        self._reader = reader
        self._blocks = {site: _Normal(scan, block, states) for site, block in metric.blocks.items()}
        for site, law in self._blocks.items():
            self.constants[:, :, site], self.spread[:, site] = law.constant, law.reach

    def _log_density(
        self, reader: Reader, states: np.ndarray, sites: np.ndarray, grid: np.ndarray
    ) -> np.ndarray:
        points = grid.reshape(len(states), len(sites), -1)
        return reader.log_density(states, self._scan.first[sites], points).reshape(grid.shape)

    def distances(self, moved: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """W_1 and W_2 to the same sites' conditionals at other states, as an array (2, states, sites)."""
        result = np.zeros((2, len(moved), len(sites)))
        for chosen, laws in self._kinds:
            if (wanted := np.isin(sites, chosen)).any():
                rows = (
                    len(chosen) * np.arange(len(moved))[:, None] + np.searchsorted(chosen, sites[wanted])
                ).ravel()
                found = laws.distances(rows, partial(self._log_density, self._reader, moved, sites[wanted]))
                result[:, :, wanted] = np.reshape(found, (2, len(moved), -1))
        for site, law in self._blocks.items():
            if site in sites:
                result[:, :, sites == site] = law.distance(moved)[:, None]
        return result

    def steps(self) -> np.ndarray:
        """The root mean square distance that an update would move each site, as (sites, states)."""
        return np.where(self._scan.switching, 1.0, np.hypot(self._here - self.mean, self.spread)).T


class _Normal:
    """A Gaussian block's laws, in the units of its metric."""

    def __init__(self, scan: Scan, block: NormalBlock, states: np.ndarray) -> None:
        self._layout, self._block = scan.layout, block
        self._pulls, self._roots = self._moments(states)
        self.constant = np.linalg.eigvalsh(self._roots)[:, -1] ** 2
        self.reach = np.hypot(np.linalg.norm(self._pulls, axis=1), np.linalg.norm(self._roots, axis=(1, 2)))

    def _moments(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean less the present value, and the root of the covariance."""
        hessian, root, pulls, roots = self._block.hessian, self._block.root, [], []
        for values in map(self._layout.values, states):
            precisions, axes = np.linalg.eigh(root.T @ (hessian.precision(values) @ root))
            roots.append(axes / np.sqrt(np.maximum(precisions, 1e-100)) @ axes.T)
            pulls.append(roots[-1] @ (roots[-1] @ (hessian.gradient(values) @ root)))
        return np.array(pulls), np.array(roots)

    def distance(self, moved: np.ndarray) -> np.ndarray:
        """Bound W_2 by driving both laws with the same noise. The block itself must not have moved."""
        pulls, roots = self._moments(moved)
        return np.hypot(
            np.linalg.norm(pulls - self._pulls, axis=1), np.linalg.norm(roots - self._roots, axis=(1, 2))
        )


class _Continuous:
    def __init__(self, log_density: LogDensity, near: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        self._grid = Grid.continuous(log_density, near, low, high, _POINTS)
        self._quantiles = self._grid.quantiles(log_density(self._grid.values))

    def constants(self) -> list[np.ndarray]:
        return [transport.t1_constant(self._quantiles), transport.t2_constant(self._quantiles)]

    def location(self) -> list[np.ndarray]:
        return [self._quantiles @ transport.WEIGHTS, np.sqrt(transport.variance(self._quantiles))]

    def heavy(self) -> np.ndarray:
        return transport.heavy_tailed(self._quantiles) | ~np.isfinite(transport.variance(self._quantiles))

    def distances(self, rows: np.ndarray, log_density: LogDensity) -> list[np.ndarray]:
        grid = self._grid.take(rows)
        level = log_density(grid.values)
        moved = grid.quantiles(level)
        # A law that has run off its grid needs a new one.
        if grid.is_cut_off(grid.adjusted(level)).any():
            moved = _Continuous(
                log_density, moved @ transport.WEIGHTS, grid.low[:, 0], grid.high[:, 0]
            )._quantiles
        return [transport.wasserstein(self._quantiles[rows], moved, p) for p in (1, 2)]


class _Integer:
    """Laws on the integers, under absolute difference."""

    def __init__(self, log_density: LogDensity, near: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        self._values, self._high = integer_grid(log_density, near, low, high, MAX_VALUES), high[:, None]
        self._masses = self._masses_of(log_density, slice(None))

    def _masses_of(self, log_density: LogDensity, rows: np.ndarray | slice) -> np.ndarray:
        values, high = self._values[rows], self._high[rows]
        level = np.fmax(log_density(np.minimum(values, high)), -1e300)
        return special.softmax(np.where(values <= high, level, -np.inf), axis=1)

    def constants(self) -> list[np.ndarray]:
        below = np.cumsum(self._masses, axis=1)
        tail = special.ndtr(-transport.CUT)
        body = self._masses * (below > tail) * (below - self._masses < 1 - tail)
        cut = transport.symmetrised_constant(self._values, body / body.sum(axis=1, keepdims=True))
        # However lopsided the law, the next integer is a whole step away.
        floor = np.maximum(
            2 * self.location()[1] ** 2, transport.binary_constant(special.logit(self._masses.max(axis=1)))
        )
        return [np.maximum(cut, floor), np.full(len(cut), np.inf)]

    def location(self) -> list[np.ndarray]:
        mean = np.sum(self._values * self._masses, axis=1)
        return [mean, np.sqrt(np.sum((self._values - mean[:, None]) ** 2 * self._masses, axis=1))]

    def heavy(self) -> np.ndarray:
        return np.ptp(self._values, axis=1) > 1000 * (1 + self.location()[1])

    def distances(self, rows: np.ndarray, log_density: LogDensity) -> list[np.ndarray]:
        moved = self._masses_of(log_density, rows)
        return [
            transport.atomic_wasserstein(self._values[rows], self._masses[rows], moved, p) for p in (1, 2)
        ]


class _Finite(_Integer):
    """Laws on a few values, under the 0/1 metric."""

    def constants(self) -> list[np.ndarray]:
        two_valued = self._high[:, 0] - self._values[:, 0] == 1
        best = transport.binary_constant(
            special.logit(self._masses.min(axis=1, where=self._values <= self._high, initial=1))
        )
        return [np.where(two_valued, best, 0.25), np.full(len(best), np.inf)]

    def heavy(self) -> np.ndarray:
        return np.zeros(len(self._masses), bool)

    def distances(self, rows: np.ndarray, log_density: LogDensity) -> list[np.ndarray]:
        variation = np.abs(self._masses[rows] - self._masses_of(log_density, rows)).sum(axis=1) / 2
        return [variation, np.sqrt(variation)]
