"""Constants that are searched numerically, over a set of states."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_dobrushin.diagnostics.estimates.laws import Laws
from pymc_dobrushin.diagnostics.reader import Reader
from pymc_dobrushin.errors import UnsupportedModelError
from pymc_dobrushin.proofs import record
from pymc_dobrushin.proofs.metric import Metric
from pymc_dobrushin.proofs.scan import Scan

MAX_PAIRS = 50_000
_BLOCK_PAIRS = 100
_STATES = 48
_BATCH = 30_000  # conditionals held at once
_STEP = 0.1  # of the moving site's conditional standard deviation
_HEAVY = (
    "the conditional's tails are too heavy for a mean to concentrate. Use a lighter prior, or a log scale"
)


@dataclass(frozen=True)
class Findings:
    """What each state gave. `ratios` is (p, states, pairs), and `constants` (p, states, sites)."""

    states: np.ndarray
    ratios: np.ndarray
    constants: np.ndarray
    heavy: np.ndarray

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(
            np.vstack([self.states, other.states]),
            np.hstack([self.ratios, other.ratios]),
            np.hstack([self.constants, other.constants]),
            self.heavy | other.heavy,
        )


def searchable(scan: Scan) -> np.ndarray:
    """The sites whose constants an estimate can find."""
    return (scan.single | scan.normal) & ~scan.constrained


def interactions(scan: Scan) -> sparse.csr_array:
    """The pairs of sites to search. Raises `UnsupportedModelError` if there are too many."""
    pattern = scan.neighbours(np.ones(scan.size, bool))
    if pattern.nnz > 2 * MAX_PAIRS or scan.layout.size > MAX_PAIRS or pattern[scan.normal].nnz > _BLOCK_PAIRS:
        raise UnsupportedModelError(
            f"the limits are {MAX_PAIRS:,} sites or interacting pairs, and {_BLOCK_PAIRS} neighbours of "
            "blocks"
        )
    return pattern


class Search:
    """Move each site a little at each state, and measure how far its neighbours' conditionals go."""

    def __init__(self, scan: Scan, reader: Reader, metric: Metric, pattern: sparse.csr_array) -> None:
        self._scan, self._reader, self._metric, self._pattern = scan, reader, metric, pattern
        self._known = searchable(scan)
        self._target, self._mover = self._pattern.tocoo().coords
        self._colours = _separate(self._pattern)

    def probes(self, draws: np.ndarray) -> np.ndarray:
        """Choose draws to search: those where the best-connected sites are extreme, and some others."""
        coordinates = draws[:, self._scan.first]
        degree = np.diff(self._pattern.indptr) * ~self._scan.finite
        order = np.argsort(coordinates[:, np.argsort(-degree, kind="stable")[: _STATES // 3]], axis=0)
        edge = len(draws) // 1000
        extreme = np.unique(order[[edge, -1 - edge]])
        return draws[np.union1d(extreme, np.linspace(0, len(draws) - 1, _STATES - len(extreme)).astype(int))]

    def at(self, states: np.ndarray, track: Callable[[list], Iterator] = iter) -> Findings:
        batches = np.array_split(states, min(-(-len(states) * self._scan.size // _BATCH), len(states)))
        found = [self._at(batch, track) for batch in batches]
        return sum(found[1:], found[0])

    def _at(self, states: np.ndarray, track: Callable[[list], Iterator]) -> Findings:
        scan, layout = self._scan, self._scan.layout
        laws = Laws(scan, self._reader, self._metric, states, np.flatnonzero(self._known))
        here = states[:, scan.first]
        low, high = layout.lower[scan.first], layout.upper[scan.first]
        # Toward the conditional's mean, so that the move stays in the support.
        length = np.where(scan.continuous, _STEP * laws.spread, 1.0)
        small = np.clip(here + np.where(laws.mean < here, -length, length), low, high) - here
        values = np.where(scan.finite, high - low + 1, 2)
        ratios = np.zeros((2, len(states), len(self._target)))
        movable = self._known & scan.single & (np.diff(self._pattern.indptr) > 0)
        rounds = [
            (movers, shift)
            for movers in (
                movable & (self._colours == colour) for colour in np.unique(self._colours[movable])
            )
            for shift in range(1, int(values[movers].max()))
        ]
        for movers, shift in track(rounds):
            movers = movers & (shift < values)
            with np.errstate(invalid="ignore"):
                change = movers * np.where(scan.finite, low + (here - low + shift) % values - here, small)
            pairs = np.flatnonzero(movers[self._mover] & self._known[self._target])
            moved = states + change[:, scan.site]
            distance = np.where(scan.finite, 1.0, np.maximum(np.abs(change), 1e-300))[:, self._mover[pairs]]
            found = laws.distances(moved, self._target[pairs]) / distance
            ratios[:, :, pairs] = np.maximum(ratios[:, :, pairs], found)
        for site, block in self._metric.blocks.items():
            # The root sum of squares over the axes bounds the ratio in every direction.
            pairs = np.flatnonzero((self._mover == site) & self._known[self._target])
            for axis in track(list(block.root.T)) if len(pairs) else ():
                moved = states.copy()
                moved[:, block.scalars] += _STEP * axis
                ratios[:, :, pairs] = np.hypot(
                    ratios[:, :, pairs], laws.distances(moved, self._target[pairs]) / _STEP
                )
        return Findings(states, ratios, laws.constants, laws.heavy)

    def constants(self, findings: Findings, box: dict) -> record.Constants:
        scan, pattern = self._scan, self._pattern

        def on_pattern(data: np.ndarray) -> sparse.csr_array:
            return sparse.csr_array((data, pattern.indices, pattern.indptr), shape=pattern.shape)

        largest = findings.ratios.max(axis=1)
        # Noise aside, a discrete law's W_2 grows as the root of a continuous move: the ratio has no bound.
        largest[1, ~scan.continuous[self._target] & scan.continuous[self._mover] & (largest[0] > 1e-12)] = (
            np.inf
        )
        one, two = record.assemble(
            scan,
            "estimated",
            (on_pattern(largest[0]), on_pattern(largest[1])),
            findings.constants.max(axis=1),
            record.structural_causes(scan, ~self._known) | {_HEAVY: findings.heavy},
            states=[findings.states] * 2,
            attained=[on_pattern(ratios.argmax(axis=0)) for ratios in findings.ratios],
        )

        def steps(states: np.ndarray) -> np.ndarray:
            return Laws(scan, self._reader, self._metric, states, np.flatnonzero(self._known)).steps()

        return record.Constants(scan, self._metric, one, two, steps, box)


def _separate(pattern: sparse.csr_array) -> np.ndarray:
    """Colour the sites so that no site has two neighbours of one colour, which can then move at once."""
    colours = np.zeros(pattern.shape[0], int)
    seen: list[set[int]] = [set() for _ in colours]
    for site in np.argsort(-np.diff(pattern.indptr), kind="stable"):
        around = [seen[other] for other in pattern.indices[pattern.indptr[site] : pattern.indptr[site + 1]]]
        taken = set().union(*around)
        colours[site] = min(set(range(len(taken) + 1)) - taken)
        for used in around:
            used.add(int(colours[site]))
    return colours
