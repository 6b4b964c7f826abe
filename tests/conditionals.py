"""Compare each site's conditional, at every stage from algebra to draws, with PyMC's own log density."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from pymc_dobrushin.backend.loops import refreshed
from pymc_dobrushin.backend.program import Machine, Program, Run
from pymc_dobrushin.chain import Chain, Recorder
from pymc_dobrushin.errors import ConditionalError
from pymc_dobrushin.graph import algebra
from pymc_dobrushin.graph.compress import compress
from pymc_dobrushin.graph.coordinates import Coordinates
from pymc_dobrushin.graph.evaluate import Values, evaluate
from pymc_dobrushin.graph.expr import read
from pymc_dobrushin.graph.model import LoweredModel
from pymc_dobrushin.graph.moves import single_sites
from pymc_dobrushin.graph.tensors import Tensor
from pymc_dobrushin.plan import Plan
from pymc_dobrushin.settings import Settings
from pymc_dobrushin.updates import by_density, enumeration
from pymc_dobrushin.updates.choice import best_update
from pymc_dobrushin.updates.conditional import Conditional
from tests.harness import assert_follows_cdf, assert_follows_pmf
from tests.log_density import LogDensity

SITES_CHECKED = 3


def assert_close(found, expected, what, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=what)


def assert_same_log_density(model, count=3, seed=0):
    """The factor graph, evaluated by NumPy, differs from PyMC's logp by one constant."""
    lowered, density, rng = LoweredModel(model), LogDensity(model), np.random.default_rng(seed)
    logp = _in_sampler_coordinates(lowered, density)
    states = density.random_states(count, seed, tries=2)
    states += [density.nudge(states[-1], name, rng) for name in density.names]
    points = []
    for state in states:
        # PyMC has no point for a state whose latent index, out of range, decides a bound.
        with suppress(IndexError):
            points.append(density.to_point(state))
    states = list(map(lowered.state_of, points))
    states = [state for state in states if all(np.isfinite(value).all() for value in state.values())]
    ours, theirs = (np.array([f(state) for state in states]) for f in (lowered.graph.log_density, logp))
    assert np.isfinite(ours[0]), f"the log density is {ours[0]} at a possible state"
    assert_close(ours - ours[0], theirs - theirs[0], "the joint log density")
    return lowered, logp, states[count - 1]


def _in_sampler_coordinates(lowered, density):
    """PyMC's logp at a flat state, with the Jacobian of each variable that is held transformed."""
    model, variables = lowered.model, lowered.graph.variables
    kept = [v for v in variables if v.transformed]
    if kept:
        start, jacobian = density.to_point(density.start()), density.log_jacobian([v.name for v in kept])

    def logp(state):
        values = {v.name: state[v].reshape(v.shape).astype(model[v.name].dtype) for v in variables}
        correction = 0.0
        if kept:
            point = start | {model.rvs_to_values[model[v.name]].name: values[v.name] for v in kept}
            raw, correction = density.to_state(point), jacobian(point)
            values |= {v.name: raw[v.name] for v in kept}
        try:
            found = density(values) + correction
        except IndexError:  # A latent index has left its support.
            return -np.inf
        # Outside a variable's support, the terms that read it may be NaN.
        is_outside = any(
            ((state[v] < lo) | (state[v] > hi)).any() for v, (lo, hi) in lowered.graph.bounds.items()
        )
        return -np.inf if np.isnan(found) and is_outside else found

    return logp


class Site:
    """Site `number` of a `Conditional` at a state, evaluated by NumPy from the parts that updates use."""

    def __init__(self, conditional, number, state):
        self.conditional, self.number, self.values = conditional, number, Values(state)
        (assignment,) = conditional.move.assignments
        self.variable, self.element = assignment.variable, assignment.elements[number]
        self.current, self.label = state[self.variable][self.element], conditional.move.label(number)
        lower, upper = conditional.bounds
        move = conditional.move
        self.lower = max(move.lower[number], self._rows(lower.edges).max(initial=-np.inf))
        self.upper = min(move.upper[number], self._rows(upper.edges).min(initial=np.inf))

    def _rows(self, groups, x=(0.0,)):
        """The site's rows of some edges: one column each, with a row for each x."""
        x, columns = np.asarray(x, float)[:, None], [np.zeros((len(x), 0))]
        for edges in groups:
            owner = evaluate(self.conditional.focus.site_of(edges), self.values)
            if len(own := np.flatnonzero(np.broadcast_to(owner, edges.size) == self.number)):
                value = evaluate(edges.take(own).expr, self.values, x=x)
                columns.append(np.broadcast_to(value, (len(x), len(own))))
        return np.concatenate(columns, axis=1)

    def total(self, groups, x):
        with np.errstate(all="ignore"):
            return self._rows(groups, x).sum(1)

    def _restricted(self, x, heights):
        allowed = (self.lower <= x) & (x <= self.upper) & self._rows(self.conditional.vetoes, x).all(1)
        return np.where(allowed, heights, -np.inf)

    def from_terms(self, x):
        return self._restricted(x, self.total(self.conditional.terms, x))

    def from_statistics(self, x):
        heights = self.total(self.conditional.residual, x)
        with np.errstate(all="ignore"):
            for basis, groups in self.conditional.bases.items():
                if statistic := self.total(groups, [0.0])[0]:
                    heights = heights + statistic * evaluate(basis, self.values, x=x, current=self.current)
        return self._restricted(x, heights)

    def moved(self, x):
        value = self.values[self.variable].copy()
        value[self.element] = x
        return {v: self.values[v] for v in self.conditional.graph.variables} | {self.variable: value}


def conditionals_of(graph):
    for variable in graph.variables:
        lower, upper = graph.bounds[variable]
        if not variable.simplex and len(free := np.flatnonzero(lower < upper)):
            yield Conditional(graph, single_sites(graph, variable, free))


def _assert_classes_independent(conditional, state, rng):
    """Moving a whole class changes the joint density by the sum of its sites' own changes."""
    graph, first = conditional.graph, conditional.classes[1]
    sites = [Site(conditional, number, state) for number in range(min(first, 4))]
    variable, joint, expected = sites[0].variable, dict(state), graph.log_density(state)
    joint[variable] = state[variable].copy()
    for site in sites:
        x = site.current + np.r_[0, rng.choice([-1, 1]) if variable.discrete else rng.normal(0, 0.3)]
        if np.isfinite(change := np.diff(site.from_terms(x))[0]):
            joint[variable][site.element], expected = x[1], expected + change
    assert_close(graph.log_density(joint), expected, f"a class of {variable.name}")


def _assert_concave(x, heights, what):
    finite = np.flatnonzero(np.abs(heights) < 1e6)
    slopes = np.diff(heights[finite]) / np.diff(x[finite])
    assert (np.diff(slopes) < 1e-6 * (1 + np.abs(slopes[1:]))).all(), f"{what} is not concave, as was claimed"


def _assert_shape(site):
    """Claims of concavity are true, and derivatives agree with differences."""
    conditional = site.conditional
    if conditional.vetoes:
        return
    if site.variable.discrete:
        if by_density.is_concave_on_integers(conditional):
            x = site.current + np.arange(-20, 21)
            _assert_concave(x, site.from_terms(x), site.label)
        return
    for scale in by_density.scales(conditional):
        terms = [by_density.concave_form(conditional, edges, scale) for edges in conditional.terms]
        if all(terms):
            t = np.linspace(-5, 5, 41) + 0.0123
            x = evaluate(scale.value, site.values, x=t)
            t, x = (points[(site.lower < x - 1e-3) & (x + 1e-3 < site.upper)] for points in (t, x))
            _assert_concave(
                t, site.from_terms(x) + evaluate(scale.log_jacobian, site.values, x=t), site.label
            )
            try:
                slopes = [replace(e, expr=algebra.derivative(e.expr, kinks=True)) for e in terms]
            except algebra.NotSmooth:
                continue
            # A concave function's slope lies between those of the chords on either side.
            heights = site.total(terms, t)
            chords, tangents = np.diff(heights) / np.diff(t), site.total(slopes, t)
            slack, judged = 1e-6 * (1 + np.abs(chords)), np.abs(chords) < 1e6
            between = (tangents[1:] <= chords + slack) & (chords - slack <= tangents[:-1])
            assert between[judged].all(), f"the derivative for {site.label} is wrong"


def _assert_patches(site, x):
    moved = Values(site.moved(x))
    for source, patches in site.conditional.focus.patches.items():
        patched = site.values[source].copy()
        for patch in patches:
            value = np.broadcast_to(evaluate(patch.value, site.values, x=x), len(patch.site))
            patched[patch.element[patch.site == site.number]] = value[patch.site == site.number]
        assert_close(patched, moved[source], f"a cached {source} after a move of {site.label}")


def _after(stages, graph, state):
    """A machine that has run these stages on the first class."""
    machine = Machine()
    for variable in graph.variables:
        machine[variable][:] = state[variable]
    reads = [source for stage in stages for source in stage.call.sources]
    machine.runner(Program.of([Run(list(refreshed(reads, set()))), Run(stages, slice(1))]))()
    return machine


def _assert_compiled_density(conditional, state, rng):
    """The tables and density kernels hold what NumPy finds, for a site of the first class."""
    site, graph = Site(conditional, rng.integers(conditional.classes[1]), state), conditional.graph
    if conditional.x.hi - conditional.x.lo < enumeration.FEW_VALUES and site.variable.discrete:
        table, count, stages = enumeration.log_weights(conditional)
        found = _after(stages, graph, state)[table].reshape(count, -1)[:, site.number]
        expected = site.from_terms(conditional.x.lo + np.arange(count))
        assert_close(found - found.max(), expected - expected.max(), f"the log weights of {site.label}")
        return
    scale = by_density.scales(conditional)[0 if site.variable.discrete else -1]
    t = site.current + np.arange(-3.0, 4) if site.variable.discrete else rng.normal(0, 1, 7)
    x = evaluate(scale.value, site.values, x=t)
    expected = site.from_terms(x) + evaluate(scale.log_jacobian, site.values, x=t)
    density = by_density.density(conditional, scale, len(t))
    machine = _after(density.stages, graph, state)
    machine.runner(Program.of([Run(list(refreshed(density.kernel.sources, set())))]))()
    machine[density.points][: len(t)] = t
    machine.entry(density.kernel)(site.number, len(t))
    inside = (site.lower <= x) & (x <= site.upper)
    if np.isfinite(expected[inside]).any():
        found, expected = machine[density.results][: len(t)][inside], expected[inside]
        assert_close(found - found.max(), expected - expected.max(), f"the compiled density of {site.label}")


def assert_draws_follow(site, draws):
    """Judge independent draws by quadrature of the site's conditional."""
    if site.variable.discrete:
        x = np.arange(max(site.lower, draws.min() - 3000), min(site.upper, draws.max() + 3000) + 1)
        heights = site.from_terms(x)
        mass = np.exp(heights - heights.max())
        return assert_follows_pmf(draws, lambda k: mass[(k - x[0]).astype(int)] / mass.sum())
    reach = np.ptp(draws) * np.geomspace(1e-7, 1e4, 400)
    bulk = np.linspace(*np.quantile(draws, [0.001, 0.999]), 1000)
    knots = np.unique(
        np.r_[draws, bulk, draws.min() - reach, draws.max() + reach].clip(site.lower, site.upper)
    )
    heights = np.nan_to_num(site.from_terms((knots[1:] + knots[:-1]) / 2), nan=-np.inf, posinf=-np.inf)
    mass = np.r_[0, np.cumsum(np.diff(knots) * np.exp(heights - heights.max()))]
    return assert_follows_cdf(draws, lambda x: np.interp(x, knots, mass / mass[-1]))


def _has_heavy_tail(site):
    x = np.array([site.current, -1e6, 1e6])
    heights = site.from_terms(x)
    return bool((heights[1:] > heights[0] - 20).any())


def _assert_update(lowered, conditional, state, rng, draws=1500):
    """The update that the sampler would choose draws from the conditional, and keeps its caches."""
    update, graph = best_update(conditional, exact=True), conditional.graph
    if not update.compiled:
        return
    which = int(rng.integers(update.classes))
    site = Site(conditional, rng.integers(*conditional.classes[which : which + 2]), state)
    plan = Plan(
        lowered, Settings.parse(lowered.model), Coordinates(graph), ((update, slice(which, which + 1)),)
    )
    found = np.zeros(draws)
    chain = Chain(plan, Recorder(plan, [Tensor(read(site.variable, site.element), ())]), [found])
    chain.seed(int(rng.integers(2**62)))
    chain.load(state)
    machine = _after([], graph, state)
    try:
        chain.draw(0, draws)
    except ConditionalError as error:
        members = range(*conditional.classes[which : which + 2])
        if "improper" in str(error) and any(_has_heavy_tail(Site(conditional, s, state)) for s in members):
            return
        raise
    if not _has_heavy_tail(site):
        try:
            assert_draws_follow(site, found)
        except AssertionError as error:
            raise AssertionError(f"{update.name} of {site.label}: {error}") from None
    if not machine.runner(replace(plan, schedule=((update, slice(None)),)).program)():
        fresh = Values({variable: machine[variable] for variable in graph.variables})
        for source in update.maintains:
            assert_close(machine[source], fresh[source], f"a cached {source} after a sweep")


def assert_same_conditionals(model, seed=0, compiled=False):
    """Each site's log conditional changes as PyMC's logp does. `compiled` also runs the kernels."""
    lowered, logp, state = assert_same_log_density(model, seed=seed)
    rng, base = np.random.default_rng(seed), logp(state)
    for conditional in conditionals_of(compress(lowered.graph)):
        for number in rng.permutation(conditional.size)[:SITES_CHECKED]:
            site = Site(conditional, number, state)
            x = site.current + (
                np.array([0, -1, 1, 2]) if site.variable.discrete else [0, *rng.normal(0, 0.5, 2)]
            )
            expected = np.array([base, *(logp(site.moved(value)) for value in x[1:])]) - base
            for found in (site.from_terms(x), site.from_statistics(x)):
                assert_close(found - found[0], expected, f"the conditional of {site.label}")
            _assert_patches(site, x[np.isfinite(expected)][-1])
        _assert_shape(site)
        _assert_classes_independent(conditional, state, rng)
        if compiled:
            _assert_compiled_density(conditional, state, rng)
            _assert_update(lowered, conditional, state, rng)
    return lowered
