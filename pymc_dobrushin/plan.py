"""The plan: which update moves each site, and in what order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pymc_dobrushin.backend.loops import refreshed
from pymc_dobrushin.backend.program import Program, Stage
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.model import LoweredModel
from pymc_dobrushin.graph.moves import single_sites
from pymc_dobrushin.graph.nodes import Source
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.graph.whitening import Whitening
from pymc_dobrushin.settings import Settings
from pymc_dobrushin.updates.choice import best_update
from pymc_dobrushin.updates.conditional import Conditional
from pymc_dobrushin.updates.locks import unlock
from pymc_dobrushin.updates.update import Update


@dataclass(frozen=True)
class Plan:
    """One sweep.

    Attributes
    ----------
    graph
        The factor graph in the sampler's own coordinates.
    whitenings
        How the model's variables that are not in `graph` follow from those that are.
    schedule
        Updates in scan order, each with the classes of it that run at that place.
    """

    lowered: LoweredModel
    settings: Settings
    graph: FactorGraph
    whitenings: tuple[Whitening, ...]
    schedule: tuple[tuple[Update, slice], ...]

    @property
    def updates(self) -> list[Update]:
        return list(dict.fromkeys(update for update, _ in self.schedule))

    @cached_property
    def program(self) -> Program:
        """Every sweep computes its caches afresh, so that the state alone decides what follows."""
        runs: list[tuple[Sequence[Stage], Any]] = []
        fresh: set[Source] = set()
        for update, classes in self.schedule:
            runs += [(list(refreshed(update.reads, fresh)), [0]), (update.stages, classes)]
            fresh = {s for s in fresh if s in update.maintains or not s.depends_on(update.variables)}
        return Program.of(runs)

    def encode(self, state: Mapping[Source, np.ndarray]) -> dict[Source, np.ndarray]:
        """A state of the model's variables, in the sampler's coordinates."""
        whitened = {
            w.sites: w.encode(np.concatenate([state[v] for v in w.originals])) for w in self.whitenings
        }
        return {v: whitened[v] if v in whitened else state[v] for v in self.graph.variables}

    def table(self) -> pd.DataFrame:
        found: dict[tuple[str, str], dict[str, Any]] = {}
        for update in self.updates:
            name = ", ".join(variable.name for variable in update.variables)
            row = {"sites": 0, "update": update.name, "exact": update.exact, "compiled": update.compiled}
            found.setdefault((name, update.name), {**row, "note": update.note})["sites"] += update.size
        columns = ["sites", "update", "exact", "compiled", "note"]
        return pd.DataFrame(list(found.values()), index=[name for name, _ in found], columns=columns)


def _site_updates(
    graph: FactorGraph, variable: Variable, settings: Settings, todo: np.ndarray
) -> list[Update]:
    """Single-site updates of the elements in the mask `todo`, first those that `order` lists."""
    listed = [element for element in settings.listed_elements(variable) if todo[element]]
    rest = np.setdiff1d(np.flatnonzero(todo), listed)
    return [
        best_update(Conditional(graph, single_sites(graph, variable, elements), in_order), settings.exact)
        for elements, in_order in ((np.array(listed, int), True), (rest, False))
        if len(elements)
    ]


def _scheduled(
    updates: list[Update], settings: Settings, owners: Mapping[Variable, Iterable[Variable]]
) -> Iterator[tuple[Update, slice]]:
    """What `order` lists comes first, and the rest follows in the model's order."""
    done = dict.fromkeys(updates, 0)
    for name, index in [*settings.order, *((name, None) for name in settings.names)]:
        for update in updates:
            names = [original.name for v in update.variables for original in owners.get(v, [v])]
            if name in names and done[update] < update.classes:
                stop = update.classes if index is None else done[update] + 1
                yield update, slice(done[update], stop)
                done[update] = stop
                if index is not None:
                    break


def make_plan(lowered: LoweredModel, settings: Settings) -> Plan:
    """The same model, data and settings give the same plan in every process."""
    graph = lowered.graph
    variables = [graph[name] for name in settings.names]
    unlocked = unlock(graph, variables, settings.exact)
    updates = list(unlocked.updates)
    for variable in variables:
        lower, upper = graph.bounds[variable]
        if (todo := (lower < upper) & ~unlocked.taken[variable]).any():
            updates += _site_updates(graph, variable, settings, todo)
    updates = [unlocked.noted(update) for update in updates]
    return Plan(lowered, settings, graph, (), tuple(_scheduled(updates, settings, {})))
