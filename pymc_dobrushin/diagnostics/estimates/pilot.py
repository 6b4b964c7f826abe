"""A seeded pilot run, which finds the region that the posterior covers and looks for other modes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from pymc_dobrushin.errors import ConditionalError
from pymc_dobrushin.proofs.scan import Scalars, Scan
from pymc_dobrushin.theory.grids import Grid

type Runner = Callable[[np.ndarray, int, int], np.ndarray]  # start, seed, sweeps -> (sweeps, scalars)

_DRAWS = 2000
_BURN_IN = 60
_SCOUTING = 100
_NEGLIGIBLE = 20.0  # a mode with a log mass this far below the best cannot move a mean
_MAX_LABELS = 20
_MAX_RIVALS = 4


@dataclass(frozen=True)
class Pilot:
    """Draws from the heaviest mode found.

    Attributes
    ----------
    draws : array (draws, scalars)
    split : bool array (scalars,)
        Whose mean differs in another mode.
    doubt : array (scalars,)
        For the others, the most by which it might differ unnoticed.
    relabelled : bool
        Whether another mode is this one with its labels permuted.
    """

    draws: np.ndarray
    split: np.ndarray
    doubt: np.ndarray
    relabelled: bool

    def outliers(self, states: np.ndarray, discrete: np.ndarray, most: int = 8) -> np.ndarray:
        """The states that lie furthest beyond the pilot's range, if by over a quarter of it."""
        low, high = self.draws.min(axis=0), self.draws.max(axis=0)
        excess = (np.maximum(low - states, states - high) / (high - low + 4 * discrete + 1e-300)).max(axis=1)
        furthest = np.argsort(-excess, kind="stable")[:most]
        return states[furthest[excess[furthest] > 0.25]]


def explore(run: Runner, start: np.ndarray) -> Pilot:
    """Draws from wherever the start leads, with no look for other modes yet."""
    draws = run(run(start, 0, 5 * _BURN_IN)[-1], 1000, _DRAWS)
    return Pilot(draws, np.zeros(len(start), bool), np.zeros(len(start)), False)


def survey(scan: Scan, run: Runner, first: np.ndarray, track: Callable[[list], Iterator]) -> Pilot:
    """Run chains from starts dispersed around the `first` draws, and compare the modes that they reach."""
    layout, scouts = scan.layout, [first[-_SCOUTING:]]
    origins = list(_dispersed(layout, first, np.random.default_rng(0)))
    for seed, origin in enumerate(track(origins), start=1):
        if np.isfinite(_log_density(layout, origin)):
            with suppress(ConditionalError):
                scouts.append(run(origin, seed, _BURN_IN + _SCOUTING)[_BURN_IN:])

    masses, noise = np.transpose([_log_mass(layout, draws) for draws in scouts])
    heavy = np.flatnonzero(masses >= masses.max() - _NEGLIGIBLE - 2 * noise[masses.argmax()])
    modes: list[np.ndarray] = []
    for number in heavy:
        if len(modes) <= _MAX_RIVALS and all(_apart(scouts[number], mode).any() for mode in modes):
            longer = run(scouts[number][-1], 1000 + int(number), _DRAWS) if number else first
            modes += [longer] if all(_apart(longer, mode).any() for mode in modes) else []

    main = modes[0]
    split, doubt = np.zeros(layout.size, bool), np.zeros(layout.size)
    for rival in modes[1:]:
        involved = scan.connected(_apart(main, rival))
        gap = np.abs(main.mean(axis=0) - rival.mean(axis=0))
        error = np.hypot(_standard_error(main), _standard_error(rival))
        split |= _apart(main, rival) | (involved & (gap > 4 * error))
        doubt = np.maximum(doubt, involved * (gap + 2 * error))
    return Pilot(main, split, doubt, is_symmetric(layout, main))


def is_symmetric(layout: Scalars, draws: np.ndarray) -> bool:
    """Whether permuting labels carries the last draw far away, to a state that is just as likely."""
    here = _log_density(layout, draws[-1])
    moved = (
        x for x in _relabelled(layout, draws[-1]) if (np.abs(x - draws[-1]) > 6 * draws.std(axis=0)).any()
    )
    return any(np.isclose(_log_density(layout, x), here, 1e-9, 1e-6) for x in moved)


def other_mode(relabelled: bool) -> str:
    if relabelled:
        return (
            "the model is unchanged when its labels are permuted, and chains do not visit every labelling. "
            "Tell the components apart by their priors, or summarise what does not depend on the labels."
        )
    return "there is another mode, which these chains may have missed. Sample from several initvals."


def stranded(scan: Scan, run: Runner, pilot: Pilot, states: np.ndarray) -> np.ndarray:
    """The scalars that may be in another mode, because a chain from one of these states stays away."""
    apart = np.zeros(scan.layout.size, bool)
    for seed, state in enumerate(states):
        apart |= _apart(run(state, 2000 + seed, _BURN_IN + _SCOUTING)[_BURN_IN:], pilot.draws)
    return scan.connected(apart)


def _apart(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.abs(first.mean(axis=0) - second.mean(axis=0)) > np.maximum(
        first.std(axis=0), second.std(axis=0)
    )


def _standard_error(draws: np.ndarray, batches: int = 40) -> np.ndarray:
    return draws.reshape(batches, -1, draws.shape[1]).mean(axis=1).std(axis=0, ddof=1) / np.sqrt(batches)


def _log_density(layout: Scalars, state: np.ndarray) -> float:
    return layout.graph.log_density(layout.split(state))


def _log_mass(layout: Scalars, draws: np.ndarray) -> tuple[float, float]:
    """Roughly the log mass of the mode that a chain is in (energy plus entropy), and the energy's spread."""
    levels = [_log_density(layout, state) for state in draws[::10]]
    with np.errstate(all="ignore"):
        entropy = np.log(layout.discrete + 2 * np.pi * np.exp(1) * draws.var(axis=0) + 1e-300).sum() / 2
        mass = float(np.mean(levels) + entropy)
        return (mass, float(np.std(levels))) if np.isfinite(mass) else (-np.inf, 0.0)


def _relabelled(layout: Scalars, state: np.ndarray) -> Iterator[np.ndarray]:
    """The state with every short axis of one length rolled, and labels with that many values shifted."""
    for length in sorted({n for v in layout.places for n in v.shape if 2 <= n <= _MAX_LABELS}):
        rolled = {
            v: np.roll(
                state[at].reshape(v.shape or 1), 1, [k for k, n in enumerate(v.shape) if n == length]
            ).ravel()
            for v, at in layout.places.items()
        }
        moved = layout.flat(rolled)
        labels = layout.finite & (layout.upper - layout.lower + 1 == length)
        moved[labels] = np.where(moved == layout.upper, layout.lower, moved + 1)[labels]
        yield moved


def _dispersed(layout: Scalars, draws: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Starts that are permuted, mirrored, and scattered at several scales."""
    state, line = draws[-1], Grid(draws.T, layout.lower[:, None], layout.upper[:, None])
    free = np.clip(line.to_free(draws.T), -1e300, 1e300)
    centre = np.where(layout.discrete, 0.0, free[:, -1])
    spread = np.where(layout.discrete[:, None], 0.0, free).std(axis=1)

    def placed(position: np.ndarray) -> np.ndarray:
        return np.where(layout.discrete, state, line.from_free(position[:, None])[:, 0])

    yield from _relabelled(layout, state)
    unbounded = np.isinf(layout.lower) == np.isinf(layout.upper)
    yield placed(np.where(unbounded, -centre, centre))
    for places in [places for places in layout.places.values() if unbounded[places].any()][:6]:
        yield placed(np.where(np.isin(np.arange(layout.size), places) & unbounded, -centre, centre))
    widest = np.where(np.isinf(layout.lower) & np.isinf(layout.upper), np.inf, 4.0)
    for scale in (10 * spread, 30 * spread, 300 * spread, 2.0, 10.0, 1 + np.abs(centre)):
        shift, together = np.minimum(scale, widest) * rng.normal(size=layout.size), np.minimum(scale, widest)
        for offset in (shift, -shift, together, -together):
            scattered = placed(centre + offset)
            scattered[layout.finite] = rng.integers(
                layout.lower[layout.finite], layout.upper[layout.finite] + 1
            )
            counts = layout.discrete & ~layout.finite
            moved = np.rint(
                state + np.sign(offset + shift + rng.normal()) * (2 + np.abs(state)) * 2 * rng.random()
            )
            yield np.where(counts, np.clip(moved, layout.lower, layout.upper), scattered)
