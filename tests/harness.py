"""Oracles for samplers. Each `assert_` fails a right sampler about once in 50,000 seeds.

Draws are arrays shaped (chain, draw, ...), in a mapping by name such as `trace.posterior`.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import ancestors
from scipy import special, stats

from tests.log_density import LogDensity, simulator
from validation.moments import effective_size, mean_z

FALSE_ALARM = 2e-5
# Below this many effective draws, or expected hits, a standard error can't be trusted.
ENOUGH = 100


def _assert_small(z, labels):
    z = np.abs(np.ravel(z))
    limit, worst = stats.norm.isf(FALSE_ALARM / 2 / z.size), z.argmax()
    assert z[worst] < limit, f"{labels[worst]} is {z[worst]:.1f} standard errors off (limit {limit:.1f})"


def assert_means(draws, expected, error=0.0, sd=0.0, labels=None):
    """Check an array of draws against known means, which may have a standard `error` of their own.

    Give the true `sd` where a rare state may never be drawn.
    """
    draws = np.asarray(draws, dtype=float)
    assert np.isfinite(draws).all(), "some draws are not finite"
    labels = labels or [f"the mean of element {index}" for index in np.ndindex(draws.shape[2:])]
    _assert_small(mean_z(draws, expected, error, sd), labels)
    least = effective_size(draws).min()
    assert least >= ENOUGH, f"only {least:.0f} effective draws, too few to judge"


def assert_follows_cdf(draws, cdf):
    """Check independent draws of a continuous law, in the bulk and in each tail."""
    u = cdf(np.ravel(draws))
    assert np.isfinite(u).all(), "some draws are not finite"
    p_values = {"the bulk": stats.kstest(u, "uniform").pvalue}
    for mass in (1e-1, 1e-2, 1e-3, 1e-4):
        for side, hits in {"lower": u < mass, "upper": u > 1 - mass}.items():
            p_values[f"the {side} {mass:g} tail"] = stats.binomtest(hits.sum(), u.size, mass).pvalue
    worst = min(p_values, key=p_values.get)
    assert p_values[worst] > FALSE_ALARM / len(p_values), f"{worst} is off (p = {p_values[worst]:.1g})"


def assert_follows_pmf(draws, pmf):
    """Check independent integer draws. `pmf` is normalised, and takes arrays."""
    values, counts = np.unique(draws, return_counts=True)
    assert (pmf(values) > 0).all(), f"impossible values were drawn: {values[~(pmf(values) > 0)]}"
    span = np.arange(values[0], values[-1] + 1).astype(int)
    mass, total = pmf(span), counts.sum()
    outside = stats.binom.pmf(0, total, np.clip(1 - mass.sum(), 0, 1))
    assert outside > FALSE_ALARM / 100, f"mass {1 - mass.sum():.2g} outside the range of the draws is off"
    # Neighbouring values share a cell until it expects enough draws.
    cell = np.floor((mass.cumsum() - mass / 2) * min(total / ENOUGH, 100)).astype(int)
    expected = np.bincount(cell, mass / mass.sum())
    seen = np.bincount(cell[(values - values[0]).astype(int)], counts, len(expected))
    tails = np.minimum(
        stats.binom.cdf(seen, total, expected.clip(0, 1)),
        stats.binom.sf(seen - 1, total, expected.clip(0, 1)),
    )
    assert tails.min() > FALSE_ALARM / 2 / len(seen), (
        f"the mass near {span[cell == tails.argmin()][0]} is off"
    )


@dataclass(frozen=True)
class FiniteLaw:
    """The states of positive probability, one a row, with the variables flattened side by side."""

    names: list[str]
    sites: list[str]
    states: np.ndarray
    probabilities: np.ndarray


def enumerate_law(model, supports):
    """The joint law by PyMC's logp. `supports` gives, by variable name, the values of each element."""
    density = LogDensity(model)
    shapes = {name: value.shape for name, value in density.start().items()}
    sites = [(name, index) for name, shape in shapes.items() for index in np.ndindex(shape)]
    states = np.array(list(itertools.product(*(supports[name] for name, _ in sites))))
    columns = np.split(
        states, np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])[:-1], axis=1
    )
    logp = np.array(
        [
            density({name: value.reshape(shapes[name]) for name, value in zip(shapes, row, strict=True)})
            for row in zip(*columns, strict=True)
        ]
    )
    assert not np.isnan(logp).any(), "PyMC's logp is NaN at some state"
    possible, labels = logp > -np.inf, [f"{name}{list(index) or ''}" for name, index in sites]
    return FiniteLaw(list(shapes), labels, states[possible], special.softmax(logp[possible]))


def _events(law):
    """Sets of states that between them see the marginals, the pairs and the whole joint law."""
    single = {
        f"{site} = {value}": column == value
        for site, column in zip(law.sites, law.states.T, strict=True)
        for value in np.unique(column)
    }
    yield from single.items()
    for (a, in_a), (b, in_b) in itertools.combinations(single.items(), 2):
        yield f"{a}, {b}", in_a & in_b
    order = np.argsort(-law.probabilities)
    for row in order[:256]:
        yield f"state {law.states[row]}", np.arange(len(order)) == row
    tenth = (10 * (law.probabilities[order].cumsum() - law.probabilities[order])).astype(int)[order.argsort()]
    for k in range(10):
        yield f"tenth {k} of the states by probability", tenth == k


def assert_joint_law(draws, law):
    """Check autocorrelated draws against a `FiniteLaw`."""
    arrays = [np.asarray(draws[name]) for name in law.names]
    flat = np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=-1)
    row_of = {tuple(state): row for row, state in enumerate(law.states.tolist())}
    rows = np.array([[row_of.get(tuple(state), -1) for state in chain] for chain in flat.tolist()])
    assert (rows >= 0).all(), f"the impossible state {flat[rows < 0][0]} was drawn"
    events = {
        f"P({label})": event
        for label, event in _events(law)
        if ENOUGH <= rows.size * law.probabilities[event].sum() <= rows.size - ENOUGH
    }
    assert events, "too few draws to judge"
    member = np.array(list(events.values())).T
    mass = law.probabilities @ member
    assert_means(member[rows], mass, sd=np.sqrt(mass * (1 - mass)), labels=list(events))


def _data_container(model, rv):
    shared = [v for v in ancestors([model.rvs_to_values[rv]]) if isinstance(v, SharedVariable)]
    assert len(shared) == 1, f"{rv.name} must be observed through one pm.Data"
    return shared[0]


def _by_replicate(values):
    return np.hstack([np.reshape(value, (len(value), -1)) for value in values]).astype(float)


def assert_geweke(model, step, steps=4, seed=0):
    """Check that a step keeps the joint law of parameters and data (Geweke, JASA 2004), and moves every site.

    Parameters and data are drawn from the model, and the step starts from those parameters. The first axis
    of every variable counts independent replicates, so slow mixing can't cause a false alarm.
    Every observed variable reads a pm.Data. The model is generative: no Potential, no ordered transform.
    """
    assert not model.potentials, "a model with a Potential can't be simulated"
    density, drawn = LogDensity(model), simulator(model.free_RVs + model.observed_RVs, seed + 1)()
    first, data = dict(zip(density.names, drawn, strict=False)), drawn[len(model.free_RVs) :]
    for rv, value in zip(model.observed_RVs, data, strict=True):
        container = _data_container(model, rv)
        container.set_value(value.astype(container.dtype))
    point = density.to_point(first)
    step.setup_chain(np.random.default_rng(seed), 0, steps)
    for _ in range(steps):
        point, _ = step.step(point)
    pairs = np.stack([_by_replicate(state.values()) for state in (first, density.to_state(point))], axis=1)
    sites = [f"{name}{list(index) or ''}" for name in first for index in np.ndindex(first[name].shape[1:])]
    _assert_same_law(pairs, _by_replicate(data), sites)


def _assert_same_law(pairs, data, labels):
    """Compare the first and second moments of ranks, which no heavy tail can upset."""
    assert np.isfinite(pairs).all(), "a step gave a state that is not finite, or is impossible"
    stuck = np.isclose(pairs[:, 0], pairs[:, 1], rtol=1e-10, atol=0).all(0)
    assert not stuck.any(), f"{labels[stuck.argmax()]} never moved"
    ranks = (
        stats.rankdata(pairs.reshape(-1, len(labels)), axis=0).reshape(pairs.shape) / (2 * len(pairs)) - 0.5
    )
    data_ranks = stats.rankdata(data, axis=0) / len(data) - 0.5
    statistics = {label: ranks[..., i] for i, label in enumerate(labels)}
    for (i, a), (j, b) in itertools.combinations_with_replacement(enumerate(labels), 2):
        statistics[f"{a} x {b}"] = ranks[..., i] * ranks[..., j]
    for (i, a), j in itertools.product(enumerate(labels), range(data.shape[1])):
        statistics[f"{a} x datum {j}"] = ranks[..., i] * data_ranks[:, [j]]
    change = np.array([value[:, 1] - value[:, 0] for value in statistics.values()])
    _assert_small(change.sum(1) / np.sqrt(np.sum(change**2, axis=1) + 1e-300), list(statistics))
