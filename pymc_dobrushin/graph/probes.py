"""What evaluating hard factors at chosen states shows, for all components of sites at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.dependence import pattern
from pymc_dobrushin.graph.hard import is_discrete
from pymc_dobrushin.graph.reach import BUDGET, Reach, distinct_columns, is_connected

MAX_ENUMERATED = 2**16
_SAMPLES = 64


def _possible(
    reach: Reach,
    chosen: np.ndarray,
    sites: np.ndarray,
    values: np.ndarray,
    group: np.ndarray,
    sure: bool = False,
) -> np.ndarray:
    """Whether each group of `sites` passes its rows in the mask `chosen`, at each row of `values`.

    `sure` counts only the rows that no continuous site enters.
    """
    hard, count = reach.hard, int(group.max()) + 1
    member = pattern(sites, group, (reach.layout.size, count))
    passes = np.ones((len(values), count), bool)
    for numbers, family in hard.each(chosen & (hard.scope @ member.sum(1) > 0)):
        bases = reach.typical[:1] if is_discrete(family.expr) else reach.typical[: 0 if sure else 2]
        owner = (hard.scope[numbers] @ member).T
        step = max(1, BUDGET // 16 // (reach.layout.size + family.size))
        for start in range(0, len(values) if len(bases) else 0, step):
            holds = False
            for base in bases:
                states = np.tile(base, (len(values[start : start + step]), 1))
                states[:, sites] = values[start : start + step]
                holds |= reach.layout.batch(states).holds(family)
            passes[start : start + step] &= ~(owner @ ~np.transpose(holds)).T
    return passes


def _grouped(label: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sites in a mask, sorted by label, and their labels renumbered from zero."""
    sites = np.flatnonzero(mask)
    sites = sites[np.argsort(label[sites], kind="stable")]
    return sites, np.unique(label[sites], return_inverse=True)[1]


def value_counts(reach: Reach) -> np.ndarray:
    """How many values each site has, given that an equality such as a multinomial's caps its terms."""
    lower, counts = reach.layout.lower, reach.layout.upper - reach.layout.lower + 1
    entries = sparse.coo_array(reach.equalities)
    (row, site), slope = entries.coords, entries.data
    is_capped = abs(np.bincount(row, np.sign(slope)))[row] == np.bincount(row)[row]
    room = (reach.totals - reach.equalities @ lower)[row] / slope
    np.fmin.at(counts, site[is_capped], np.floor(room[is_capped] + 1e-9).clip(0) + 1)
    return np.where(reach.layout.discrete & np.isfinite(lower), counts, np.inf)


@dataclass(frozen=True)
class Enumerated:
    """Components alike, one a row of `groups`. `states` includes all possible ones, as steps above bounds."""

    groups: np.ndarray
    states: np.ndarray
    is_connected: bool


def enumerated(reach: Reach, mask: np.ndarray) -> Iterator[Enumerated]:
    """The components within a mask of sites that are small enough to list."""
    counts, every = value_counts(reach), np.ones(reach.hard.size, bool)
    limit = np.clip(BUDGET / (reach.layout.size + reach.hard.size), 16, MAX_ENUMERATED)
    is_small = np.bincount(reach.component, np.log(counts))[reach.component] <= np.log(limit) + 1e-9
    sites, group = _grouped(reach.component, mask & is_small)
    widths = np.bincount(group)[group]
    for width in np.unique(widths):
        groups = sites[widths == width].reshape(-1, width)
        shapes = counts[groups].astype(int)
        strides = np.cumprod(shapes, axis=1) // shapes
        steps = np.arange(shapes.prod(1).max())[:, None, None] // strides % shapes
        values = (steps + reach.layout.lower[groups]).reshape(len(steps), -1)
        member = np.arange(groups.size) // width
        likely, sure = (_possible(reach, every, groups.ravel(), values, member, s) for s in (False, True))
        tables = distinct_columns(np.concatenate([likely, sure]))[0]
        kind, examples = rows.group_rows([tables, *shapes.T], len(groups))
        for number, k in enumerate(examples):
            own = slice(shapes[k].prod())
            states = steps[own, k]
            yield Enumerated(
                groups[kind == number], states[sure[own, k]], is_connected(states[likely[own, k]])
            )


def permutations(reach: Reach) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Groups of m sites that must all differ and have m values between them.

    Returns the sites, their groups, and whether each site may take all of its group's values.
    """
    layout, degree = reach.layout, np.diff(reach.neighbours.indptr)
    label = reach.hard.components(reach.is_distinct)
    least, most = np.full(layout.size, np.inf), np.full(layout.size, -np.inf)
    np.minimum.at(least, label, layout.lower)
    np.maximum.at(most, label, layout.upper)
    span = (most - least + 1)[label]
    misfit = (degree != np.bincount(label)[label] - 1) | (degree == 0) | (span > 4096)
    sites, group = _grouped(label, np.bincount(label, misfit)[label] == 0)
    if not len(sites):
        return sites, group, sites > 0
    values = least[label[sites]] + np.arange(span[sites].max())[:, None]
    allowed = (layout.lower[sites] <= values) & (values <= layout.upper[sites])
    allowed &= _possible(reach, reach.hard.arity == 1, sites, values, np.arange(len(sites)))
    used = np.logical_or.reduceat(allowed, np.flatnonzero(rows.occurrence(group) == 0), axis=1).sum(0)
    is_full = (used == np.bincount(group))[group]
    return sites[is_full], group[is_full], (allowed.sum(0) == used[group])[is_full]


def apparent_permutations(reach: Reach, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Components, however written, that pass at random permutations and fail once a value repeats."""
    layout = reach.layout
    fits = layout.discrete & (
        layout.upper - layout.lower + 1 == np.bincount(reach.component)[reach.component]
    )
    sites, group = _grouped(reach.component, mask & ~reach.spread(~fits))
    if not len(sites):
        return sites, group
    place, rng, every = rows.occurrence(group), np.random.default_rng(0), np.ones(reach.hard.size, bool)
    values = place[np.argsort(group + rng.random((_SAMPLES, len(sites))), axis=1)]
    repeated = np.where(values == 0, 1, values)
    whole, broken = (
        _possible(reach, every, sites, v + layout.lower[sites], group) for v in (values, repeated)
    )
    found = (whole.any(0) & ~broken.any(0))[group]
    return sites[found], group[found]


def full_clique(reach: Reach, mask: np.ndarray) -> np.ndarray:
    """Sites that must all differ and use up their colours, if a greedy search of the mask finds some."""
    counts = reach.layout.upper - reach.layout.lower + 1
    crowded = np.flatnonzero(mask & reach.crowded)
    for site in crowded[np.argsort(-np.diff(reach.neighbours.indptr)[crowded], kind="stable")[:16]]:
        clique, near = [site], reach.neighbours[[site]].indices
        while len(near):
            clique.append(near[0])
            near = np.intersect1d(near, reach.neighbours[[near[0]]].indices)
        if len(clique) == counts[clique].max() and np.ptp(reach.layout.lower[clique]) == 0:
            return np.array(clique)
    return np.zeros(0, int)


def decided(reach: Reach, mask: np.ndarray) -> np.ndarray:
    """Integer sites in a mask that continuous ones leave one value, as in z = (x > 0). Neither can cross."""
    layout, hard = reach.layout, reach.hard
    chosen = (hard.scope @ (layout.discrete * 1) == 1) & (hard.arity > 1)
    sites = np.flatnonzero(mask & layout.discrete & reach.touched(chosen))
    count = int(min((layout.upper - layout.lower)[sites].max(initial=0) + 1, 16))
    if not len(sites) or _SAMPLES * count * (layout.size + hard.size) > 10 * BUDGET:
        return sites[:0]
    rng, lower = np.random.default_rng(0), np.fmax(layout.lower[sites], np.fmin(layout.upper[sites], 8) - 16)
    owner, families = hard.scope[:, sites].T, list(hard.each(chosen))
    seen, once, twice = np.zeros((count, len(sites)), bool), np.zeros(len(sites)), np.zeros(len(sites), bool)
    for spread in np.geomspace(0.3, 30, _SAMPLES):
        states = np.repeat(layout.typical(1, rng, spread), count, axis=0)
        states[:, sites] = lower + np.arange(count)[:, None]
        fails, batch = np.zeros((hard.size, count), bool), layout.batch(states)
        for numbers, family in families:
            fails[numbers] = ~batch.holds(family).T
        passes = ~(owner @ fails).T & (states[:, sites] <= layout.upper[sites])
        seen, once, twice = seen | passes, once + passes.any(0), twice | (passes.sum(0) > 1)
    return sites[(seen.sum(0) > 1) & ~twice & (once >= _SAMPLES // 4)]
