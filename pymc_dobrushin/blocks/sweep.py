"""A sweep while its blocks are being chosen, and the updates that follow from the choices."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import pairwise

import numpy as np
from pymc.exceptions import SamplingError

from pymc_dobrushin.blocks import counts, directions, linear
from pymc_dobrushin.blocks.gaussian import joint_draw
from pymc_dobrushin.blocks.geometry import State
from pymc_dobrushin.blocks.pilot import typical_states
from pymc_dobrushin.graph.affine import Group
from pymc_dobrushin.graph.compress import compress
from pymc_dobrushin.graph.coordinates import Coordinates
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.hessian import Hessian
from pymc_dobrushin.graph.model import LoweredModel
from pymc_dobrushin.graph.moves import single_sites
from pymc_dobrushin.graph.recentring import Recentring
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.graph.whitening import Whitening
from pymc_dobrushin.settings import Settings
from pymc_dobrushin.start import feasible_state
from pymc_dobrushin.updates.choice import best_update
from pymc_dobrushin.updates.conditional import Conditional
from pymc_dobrushin.updates.locks import unlock
from pymc_dobrushin.updates.update import DoesNotFit, Update

type Builder = Callable[[FactorGraph], Update]


class Sweep:
    """Every scalar is its own site until a block claims it.

    Attributes
    ----------
    graph
        The model's factor graph in the sampler's coordinates.
    marginal
        The same without the `summed` counts.
    free
        The variables that a block may still claim.
    extras
        Moves in addition to one update of each site.
    recentrings, whitenings
        The changes of variable that lead to `graph`.
    labels
        Variables of `graph` that the model lacks. They must be drawn first, since points do not hold them.
    summed
        Latent counts that the other updates sum out. They must be drawn last.
    """

    def __init__(self, lowered: LoweredModel, settings: Settings) -> None:
        self._lowered, self._settings, self.exact = lowered, settings, settings.exact
        self._variables = [lowered.graph[name] for name in settings.names]
        self.free = [v for v in self._variables if v.size and not settings.listed_elements(v)]
        self.graph = self.marginal = compress(lowered.graph)
        self.whitenings: list[Whitening] = []
        self.recentrings: list[Recentring] = []
        self.labels: list[Variable] = []
        self.summed: list[Variable] = []
        # Changing variables changes the graph, so updates are kept as functions of it.
        self._blocks: list[tuple[Sequence[Variable], Builder]] = []
        self.extras: list[Builder] = []
        self.notes: dict[Variable, str] = {}
        self._built: dict[object, list[Update]] = {}

    @property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.graph, tuple(self.labels), tuple(self.recentrings), tuple(self.whitenings))

    def claim(self, variables: Sequence[Variable], build: Builder) -> None:
        """Raises `DoesNotFit` if the builder does."""
        build = cache(build)
        build(self.marginal)
        self._blocks.append((variables, build))
        self.free = [variable for variable in self.free if variable not in variables]

    def sum_out(self, variable: Variable) -> None:
        if any(name == variable.name for name, _ in self._settings.order):
            raise DoesNotFit("summed counts are drawn last, and `order` places them")
        neighbours = self.marginal.neighbours([variable])
        if any(other.discrete for other in neighbours) or neighbours.isdisjoint(self._variables):
            raise DoesNotFit("the counts have no continuous rate to be drawn with")
        self.marginal = compress(counts.summed_out(self.marginal, variable))
        self.summed.append(variable)
        self.free.remove(variable)

    def _change(self, change: Whitening | Recentring) -> None:
        is_whole = self.marginal is self.graph
        self.graph = compress(change.applied_to(self.graph))
        self.marginal = self.graph if is_whole else compress(change.applied_to(self.marginal))

    def recentre(self, recentring: Recentring) -> None:
        old, new = recentring.original, recentring.sites
        self._change(recentring)
        self.recentrings.append(recentring)
        self.free, self._variables = (
            [new if v is old else v for v in each] for each in (self.free, self._variables)
        )

    @cached_property
    def _feasible(self) -> State:
        graph, state = self._lowered.graph, self._lowered.start
        # Where the search fails, the user's `initvals` may yet give a start.
        with suppress(SamplingError):
            state = feasible_state(graph, state, graph.variables, np.random.default_rng(0))
        return state

    @property
    def start(self) -> State:
        return self.coordinates.encode(self._feasible)

    def pilot(self, groups: Sequence[Hessian]) -> Callable[[], list[State]]:
        """Typical states, from a run that is made only if they are asked for."""

        @cache
        def states() -> list[State]:
            updates = sorted(self.updates(), key=lambda update: self.place(update.variables[0]))
            return typical_states(updates, groups, self.start)

        return states

    def adopt(self, choice: linear.Choice) -> None:
        group, whitening = choice.hessian.group, choice.whitening
        self.notes |= dict.fromkeys([whitening.sites] if whitening else group.variables, choice.note)
        if choice.joint:
            self._blocks.append((group.variables, partial(_joint, choice)))
        if whitening:
            self._change(whitening)
            self.whitenings.append(whitening)
            group = Group([whitening.sites])
        for shift in choice.shifts:
            direction = whitening.on_own_axes(shift) if whitening else shift
            self.extras.append(
                partial(directions.shift_update, group=group, direction=direction, exact=self.exact)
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
                best_update(Conditional(graph, single_sites(graph, variable, part), in_order), self.exact)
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
        notes = [self.notes.get(update.variables[0], ""), update.note]
        summed = [v for v in self.summed if not self.graph.neighbours([v]).isdisjoint(update.variables)]
        notes += [f"{variable.name} is summed out" for variable in summed]
        names = [name for m in update.members for name in self.coordinates.names(m.variable, m.elements)]
        notes += [
            f"drawn as {r.scale.name} * {r.sites.name}" for r in self.recentrings if r.sites.name in names
        ]
        return replace(update, note="; ".join(filter(None, notes)), collapsed=bool(summed))

    def updates(self) -> list[Update]:
        graph = self.marginal
        claimed = [variable for variables, _ in self._blocks for variable in variables]
        rest = [
            v
            for v in self.labels + self._variables
            if v in graph.variables and v not in claimed + self.summed
        ]
        unlocked = unlock(graph, rest + claimed + [w.sites for w in self.whitenings], self.exact)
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
        found += [build(graph) for build in self.extras]
        for variable in self.summed:
            found += self._single_sites(self.graph, variable, np.arange(variable.size))
        return [self._explained(unlocked.noted(update)) for update in found]


def _joint(choice: linear.Choice, graph: FactorGraph) -> Update:
    if choice.joint and graph is choice.hessian.graph:
        return choice.joint
    return joint_draw(Hessian(graph, choice.hessian.group.variables), np.inf)
