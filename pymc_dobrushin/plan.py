"""The plan: which update moves each site, and in what order."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from pymc_dobrushin.backend.program import Program
from pymc_dobrushin.blocks import automatic, requested
from pymc_dobrushin.blocks.sweep import Sweep
from pymc_dobrushin.graph.coordinates import Coordinates
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.model import LoweredModel
from pymc_dobrushin.settings import Settings
from pymc_dobrushin.updates.schedule import sweep_program
from pymc_dobrushin.updates.update import Update


@dataclass(frozen=True)
class Plan:
    """One sweep.

    Attributes
    ----------
    schedule
        Updates in scan order, each with the classes of it that run at that place.
    """

    lowered: LoweredModel
    settings: Settings
    coordinates: Coordinates
    schedule: tuple[tuple[Update, slice], ...]

    @property
    def graph(self) -> FactorGraph:
        """The factor graph in the sampler's own coordinates."""
        return self.coordinates.graph

    @property
    def updates(self) -> list[Update]:
        return list(dict.fromkeys(update for update, _ in self.schedule))

    @cached_property
    def program(self) -> Program:
        return sweep_program(self.schedule)

    def table(self) -> pd.DataFrame:
        found: dict[tuple[str, str], dict[str, Any]] = {}
        coordinates = self.coordinates
        places = {v.name: v.serial for v in (*self.lowered.graph.variables, *coordinates.labels)}
        directions = {w.sites: w.cuts[1] for w in coordinates.whitenings}
        for update in sorted(self.updates, key=lambda update: places[_names(update, coordinates)[0]]):
            label, kind = ", ".join(_names(update, coordinates)), update.name
            if len(update.members) == 1 and update.members[0].elements.min() < directions.get(
                update.variables[0], 0
            ):
                kind += ", whitened"
            row = {"sites": 0, "update": kind, "exact": update.exact, "compiled": update.compiled}
            found.setdefault((label, kind), {**row, "note": update.note})["sites"] += update.size
        columns = ["sites", "update", "exact", "compiled", "note"]
        return pd.DataFrame(list(found.values()), index=[label for label, _ in found], columns=columns)


def _names(update: Update, coordinates: Coordinates) -> list[str]:
    """The model's variables that an update stands for."""
    return list(
        dict.fromkeys(name for m in update.members for name in coordinates.names(m.variable, m.elements))
    )


def _is_one_by_one(update: Update) -> bool:
    return update.classes == update.size == len(update.members[0].site)


def _scheduled(lowered: LoweredModel, sweep: Sweep, settings: Settings) -> Iterator[tuple[Update, slice]]:
    """What `order` lists comes first, and the rest follows."""
    done = dict.fromkeys(sweep.updates(), 0)
    by_name: dict[str, list[Update]] = defaultdict(list)
    for update in done:
        for name in _names(update, sweep.coordinates):
            by_name[name].append(update)
    graph = lowered.graph
    rest = sorted(settings.names, key=lambda name: sweep.place(graph[name]))
    for name, index in [
        *((label.name, None) for label in sweep.labels),
        *settings.order,
        *((name, None) for name in rest),
    ]:
        pending = [update for update in by_name[name] if done[update] < update.classes]
        if index is not None and not (pending and _is_one_by_one(pending[0])):
            raise ValueError(f"`order` names {name}{list(index)}, which is fixed or moves with other sites.")
        for update in pending if index is None else pending[:1]:
            stop = update.classes if index is None else done[update] + 1
            yield update, slice(done[update], stop)
            done[update] = stop


def make_plan(lowered: LoweredModel, settings: Settings) -> Plan:
    """The same model, data and settings give the same plan in every process."""
    sweep = Sweep(lowered, settings)
    if settings.blocks == "auto":
        automatic.choose(sweep)
    else:
        requested.follow(sweep, [[lowered.graph[name] for name in group] for group in settings.blocks or ()])
    return Plan(lowered, settings, sweep.coordinates, tuple(_scheduled(lowered, sweep, settings)))
