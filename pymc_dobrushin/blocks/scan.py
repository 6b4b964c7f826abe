"""Divide a step's variables into sites and blocks, and give each an update."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import pairwise

import networkx as nx
import numpy as np
from pymc.exceptions import SamplingError

from pymc_dobrushin.blocks import counts, directions, indicators, labels, linear, pilot, stretches
from pymc_dobrushin.blocks.forest import forest_draw
from pymc_dobrushin.blocks.gaussian import joint_draw
from pymc_dobrushin.blocks.geometry import State
from pymc_dobrushin.errors import UnsupportedModelError
from pymc_dobrushin.graph.affine import Group, NotLinear
from pymc_dobrushin.graph.algebra import NotSmooth
from pymc_dobrushin.graph.compress import compress
from pymc_dobrushin.graph.coordinates import Coordinates
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.hessian import Hessian
from pymc_dobrushin.graph.layout import Layout
from pymc_dobrushin.graph.model import LoweredModel
from pymc_dobrushin.graph.moves import single_sites
from pymc_dobrushin.graph.recentring import Recentring
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.graph.whitening import Whitening
from pymc_dobrushin.proofs.certify import has_bound_by_single_sites
from pymc_dobrushin.settings import Settings
from pymc_dobrushin.start import feasible_state
from pymc_dobrushin.updates.choice import best_update
from pymc_dobrushin.updates.conditional import Conditional
from pymc_dobrushin.updates.joint import joint_update
from pymc_dobrushin.updates.locks import unlock
from pymc_dobrushin.updates.update import DoesNotFit, Update

type Builder = Callable[[FactorGraph], Update]


def _neighbours(
    graph: FactorGraph, variables: Sequence[Variable], constraints_only: bool = False
) -> set[Variable]:
    found = [f.expr.upstream for f in graph.families if f.is_constraint or not constraints_only]
    shared = set().union(*(sources for sources in found if not sources.isdisjoint(variables)))
    return {variable for variable in graph.variables if variable in shared and variable not in variables}


class Scan:
    """The updates of one sweep.

    Attributes
    ----------
    graph
        The model's factor graph in the sampler's coordinates.
    recentrings, whitenings
        The changes of variable that lead to it.
    labels
        Variables of `graph` that the model lacks. They must be drawn first, since points do not hold them.
    summed
        Latent counts that the other updates sum out. They must be drawn last.
    """

    def __init__(self, lowered: LoweredModel, settings: Settings) -> None:
        self._lowered, self._settings = lowered, settings
        self._variables = [lowered.graph[name] for name in settings.names]
        self._free = [v for v in self._variables if v.size and not settings.listed_elements(v)]
        self.graph = self._marginal = compress(lowered.graph)
        self.whitenings: list[Whitening] = []
        self.recentrings: list[Recentring] = []
        self.labels: list[Variable] = []
        self.summed: list[Variable] = []
        # Changing variables changes the graph, so updates are kept as functions of it.
        self._blocks: list[tuple[Sequence[Variable], Builder]] = []
        self._extras: list[Builder] = []
        self._notes: dict[Variable, str] = {}
        self._built: dict[object, list[Update]] = {}
        if settings.blocks == "auto":
            self._choose_blocks()
        else:
            self._follow([[lowered.graph[name] for name in group] for group in settings.blocks or ()])

    @property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.graph, tuple(self.labels), tuple(self.recentrings), tuple(self.whitenings))

    def _claim(self, variables: Sequence[Variable], build: Builder) -> None:
        """Raises `DoesNotFit` if the builder does."""
        build = cache(build)
        build(self._marginal)
        self._blocks.append((variables, build))
        self._free = [variable for variable in self._free if variable not in variables]

    def _sum_out(self, variable: Variable) -> None:
        if any(name == variable.name for name, _ in self._settings.order):
            raise DoesNotFit("summed counts are drawn last, and `order` places them")
        neighbours = _neighbours(self._marginal, [variable])
        if any(other.discrete for other in neighbours) or neighbours.isdisjoint(self._variables):
            raise DoesNotFit("the counts have no continuous rate to be drawn with")
        self._marginal = compress(counts.summed_out(self._marginal, variable))
        self.summed.append(variable)
        self._free.remove(variable)

    def _claim_forest(self, variables: Sequence[Variable]) -> None:
        # Among other finite variables, single sites are what locks are found in and bounds are proved for.
        graph, build = self._marginal, cache(partial(forest_draw, variables=variables))
        neighbours = _neighbours(graph, variables)
        if any(v.discrete for v in neighbours) or _neighbours(graph, variables, True):
            raise DoesNotFit("its sites are tied to others")
        build(graph)
        # With no neighbours each tree is drawn afresh, which has a certified bound of its own.
        if neighbours and has_bound_by_single_sites(graph, variables):
            self._notes |= dict.fromkeys(variables, linear.CERTIFIED)
        else:
            self._claim(variables, build)

    def _label(self, family: Family) -> None:
        graph = labels.labelled(self.graph, family)
        served = [v for v in self._free if v in family.expr.upstream and not v.discrete]
        if served and not has_bound_by_single_sites(self.graph, served):
            self.graph = self._marginal = graph
            self.labels.append(graph.variables[-1])
            self._notes[graph.variables[-1]] = labels.NOTE

    def _choose_blocks(self) -> None:
        for family in self.graph.families:
            with suppress(DoesNotFit):
                self._label(family)
        for variable in [v for v in self._free if v.discrete and np.isinf(v.facts.hi)]:
            with suppress(DoesNotFit):
                self._sum_out(variable)
        for switch, value in indicators.partners(self._marginal, self._free):
            if switch in self._free and value in self._free:
                with suppress(DoesNotFit):
                    self._claim(
                        [switch, value], partial(indicators.indicator_draw, switch=switch, value=value)
                    )
        for variables in _connected(self._marginal, [v for v in self._free if v.discrete]):
            with suppress(DoesNotFit):
                self._claim_forest(variables)
        groups = linear.find_groups(self._marginal, self._free)
        states = self._pilot(groups)
        for stretch in stretches.find(self._marginal, self._free):
            if stretch.way < 0 and stretch.effect in self._free and stretch.pays(states()):
                self._recentre(Recentring(stretch.effect, stretch.scale, stretch.owner))
        if self.recentrings:
            groups = linear.find_groups(self._marginal, self._free)
            states = self._pilot(groups)
        for stretch in stretches.find(self._marginal, self._free):
            if stretch.way > 0 and stretch.pays(states()):
                self._extras.append(
                    partial(stretch.update, whitenings=self.whitenings, exact=self._settings.exact)
                )
        self._choose_linear(groups, states, is_forced=False)

    def _change(self, change: Whitening | Recentring) -> None:
        is_whole = self._marginal is self.graph
        self.graph = compress(change.applied_to(self.graph))
        self._marginal = self.graph if is_whole else compress(change.applied_to(self._marginal))

    def _recentre(self, recentring: Recentring) -> None:
        """Unlike an extra move, new coordinates keep the effects' directions fixed as their scale varies."""
        old, new = recentring.original, recentring.sites
        self._change(recentring)
        self.recentrings.append(recentring)
        self._free, self._variables = (
            [new if v is old else v for v in each] for each in (self._free, self._variables)
        )

    def _follow(self, groups: Sequence[Sequence[Variable]]) -> None:
        """The user's own blocks."""
        real = []
        for group in groups:
            try:
                if not all(variable in self._free for variable in group):
                    raise DoesNotFit("one of them is empty, or has sites that `order` lists")
                if any(variable.discrete for variable in group):
                    self._follow_discrete(group)
                elif all(linear.is_unconstrained(self._marginal, variable) for variable in group):
                    real.append(Hessian(self._marginal, sorted(group, key=lambda variable: variable.serial)))
                else:
                    raise DoesNotFit("continuous variables in a block must have no bounds or constraints")
            except (DoesNotFit, NotLinear, NotSmooth) as reason:
                cause = reason if isinstance(reason, DoesNotFit) else "their density has no Hessian here"
                raise UnsupportedModelError(
                    f"`blocks` groups {[variable.name for variable in group]}, which cannot be drawn "
                    f'together: {cause}. Leave them out, or use blocks="auto".'
                ) from None
        self._choose_linear(real, self._pilot(real), is_forced=True)

    def _follow_discrete(self, group: Sequence[Variable]) -> None:
        discrete, real = ([v for v in group if v.discrete == kind] for kind in (True, False))
        if not real:
            try:
                self._claim(group, partial(forest_draw, variables=group))
            except DoesNotFit:
                self._claim(group, partial(_enumerated, variables=group))
        elif len(discrete) == 1 and np.isinf(discrete[0].facts.hi):
            self._sum_out(discrete[0])
        elif len(group) == 2:
            self._claim(group, partial(indicators.indicator_draw, switch=discrete[0], value=real[0]))
        else:
            raise DoesNotFit("a mixed block is indicators with coefficients, or counts with rates")

    @cached_property
    def _feasible(self) -> State:
        graph, state = self._lowered.graph, self._lowered.start
        # Where the search fails, the user's `initvals` may yet give a start.
        with suppress(SamplingError):
            state = feasible_state(graph, state, graph.variables, np.random.default_rng(0))
        return state

    @property
    def _start(self) -> State:
        return self.coordinates.encode(self._feasible)

    def _pilot(self, groups: Sequence[Hessian]) -> Callable[[], list[State]]:
        """Typical states, from a run that is made only if they are asked for."""

        @cache
        def states() -> list[State]:
            updates = sorted(self.updates(), key=lambda update: self.place(update.variables[0]))
            return pilot.typical_states(updates, groups, self._start)

        return states

    def _choose_linear(
        self, groups: Sequence[Hessian], states: Callable[[], list[State]], is_forced: bool
    ) -> None:
        choices = [linear.choose(hessian, states, self._start, is_forced) for hessian in groups]
        for choice in choices:
            group, whitening = choice.hessian.group, choice.whitening
            self._notes |= dict.fromkeys([whitening.sites] if whitening else group.variables, choice.note)
            if choice.joint:
                self._blocks.append((group.variables, partial(_joint, choice)))
            if whitening:
                self._change(whitening)
                self.whitenings.append(whitening)
                group = Group([whitening.sites])
            for shift in choice.shifts:
                direction = whitening.on_own_axes(shift) if whitening else shift
                self._extras.append(
                    partial(
                        directions.shift_update, group=group, direction=direction, exact=self._settings.exact
                    )
                )

    def _single_sites(self, graph: FactorGraph, variable: Variable, elements: np.ndarray) -> list[Update]:
        """First the elements that `order` lists, one by one."""
        listed = np.array(self._settings.listed_elements(variable), int)
        parts = (
            (listed[np.isin(listed, elements)], True),
            (np.setdiff1d(elements, listed, assume_unique=True), False),
        )
        key = graph, variable, elements.tobytes()
        if key not in self._built:
            self._built[key] = [
                best_update(
                    Conditional(graph, single_sites(graph, variable, part), in_order), self._settings.exact
                )
                for part, in_order in parts
                if len(part)
            ]
        return self._built[key]

    def place(self, variable: Variable) -> tuple[int, int]:
        """The default order: real variables, then bounded ones, each children first; then discrete ones.

        PyMC starts every effect at its mean, where its scale's conditional is improper, so effects must
        move first. Discrete variables come late so that their `initval` informs the others.
        """
        if variable in self.labels:
            return -1, variable.serial
        if variable.discrete:
            return 2 + (variable in self.summed), variable.serial
        return int(np.isfinite([variable.facts.lo, variable.facts.hi]).any()), -variable.serial

    def _explained(self, update: Update) -> Update:
        notes = [self._notes.get(update.variables[0], ""), update.note]
        summed = [v for v in self.summed if not _neighbours(self.graph, [v]).isdisjoint(update.variables)]
        notes += [f"{variable.name} is summed out" for variable in summed]
        names = [name for m in update.members for name in self.coordinates.names(m.variable, m.elements)]
        notes += [
            f"drawn as {r.scale.name} * {r.sites.name}" for r in self.recentrings if r.sites.name in names
        ]
        return replace(update, note="; ".join(filter(None, notes)), collapsed=bool(summed))

    def updates(self) -> list[Update]:
        graph = self._marginal
        claimed = [variable for variables, _ in self._blocks for variable in variables]
        rest = [
            v
            for v in self.labels + self._variables
            if v in graph.variables and v not in claimed + self.summed
        ]
        unlocked = unlock(graph, rest + claimed + [w.sites for w in self.whitenings], self._settings.exact)
        found = list(unlocked.updates)
        for variable in rest:
            lower, upper = graph.bounds[variable]
            found += self._single_sites(
                graph, variable, np.flatnonzero((lower < upper) & ~unlocked.taken[variable])
            )
        found += [build(graph) for _, build in self._blocks]
        for whitening in self.whitenings:
            for start, stop in pairwise(whitening.cuts):
                found += self._single_sites(graph, whitening.sites, np.arange(start, stop))
        found += [build(graph) for build in self._extras]
        for variable in self.summed:
            found += self._single_sites(self.graph, variable, np.arange(variable.size))
        return [self._explained(unlocked.noted(update)) for update in found]


def _joint(choice: linear.Choice, graph: FactorGraph) -> Update:
    if choice.joint and graph is choice.hessian.graph:
        return choice.joint
    return joint_draw(Hessian(graph, choice.hessian.group.variables), np.inf)


def _enumerated(graph: FactorGraph, variables: Sequence[Variable]) -> Update:
    offset = Layout(graph).offset
    return joint_update(graph, np.concatenate([offset[v] + np.arange(v.size) for v in variables])[None])


def _connected(graph: FactorGraph, variables: Sequence[Variable]) -> list[list[Variable]]:
    links = nx.empty_graph(variables)
    for family in graph.families:
        nx.add_path(links, [v for v in family.expr.upstream if v in links])
    return [sorted(part, key=lambda variable: variable.serial) for part in nx.connected_components(links)]
