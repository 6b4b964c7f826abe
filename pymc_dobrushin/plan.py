"""The plan: which update moves each site, and in what order."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pymc_dobrushin.backend.program import Program
from pymc_dobrushin.blocks.scan import Scan
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.model import LoweredModel
from pymc_dobrushin.graph.nodes import Source
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.graph.whitening import Whitening
from pymc_dobrushin.settings import Settings
from pymc_dobrushin.updates.schedule import sweep_program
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
    labels
        The variables of `graph` that the model lacks. A sweep draws them before it reads them.
    """

    lowered: LoweredModel
    settings: Settings
    graph: FactorGraph
    whitenings: tuple[Whitening, ...]
    schedule: tuple[tuple[Update, slice], ...]
    labels: tuple[Variable, ...] = ()

    @property
    def updates(self) -> list[Update]:
        return list(dict.fromkeys(update for update, _ in self.schedule))

    @cached_property
    def program(self) -> Program:
        return sweep_program(self.schedule)

    def encode(self, state: Mapping[Source, np.ndarray]) -> dict[Source, np.ndarray]:
        """A state of the model's variables, in the sampler's coordinates."""
        own = {w.sites: w.encode(np.concatenate([state[v] for v in w.originals])) for w in self.whitenings}
        own |= {label: np.zeros(label.size) for label in self.labels}
        return {v: own[v] if v in own else state[v] for v in self.graph.variables}

    def table(self) -> pd.DataFrame:
        found: dict[tuple[str, str], dict[str, Any]] = {}
        places = {
            variable.name: variable.serial for variable in (*self.lowered.graph.variables, *self.labels)
        }
        for update in sorted(self.updates, key=lambda update: places[_names(update, self.whitenings)[0]]):
            label, kind = ", ".join(_names(update, self.whitenings)), update.name
            if any(
                w.sites is m.variable and m.elements.min() < w.cuts[1]
                for w in self.whitenings
                for m in update.members
            ):
                kind += ", whitened"
            row = {"sites": 0, "update": kind, "exact": update.exact, "compiled": update.compiled}
            found.setdefault((label, kind), {**row, "note": update.note})["sites"] += update.size
        columns = ["sites", "update", "exact", "compiled", "note"]
        return pd.DataFrame(list(found.values()), index=[label for label, _ in found], columns=columns)


def _names(update: Update, whitenings: Sequence[Whitening]) -> list[str]:
    """The model's variables that an update stands for."""
    by_sites = {whitening.sites: whitening for whitening in whitenings}
    found = (
        by_sites[m.variable].names(m.elements) if m.variable in by_sites else [m.variable.name]
        for m in update.members
    )
    return list(dict.fromkeys(name for names in found for name in names))


def _is_one_by_one(update: Update) -> bool:
    return update.classes == update.size == len(update.members[0].site)


def _scheduled(lowered: LoweredModel, scan: Scan, settings: Settings) -> Iterator[tuple[Update, slice]]:
    """What `order` lists comes first, and the rest follows."""
    done = dict.fromkeys(scan.updates(), 0)
    by_name: dict[str, list[Update]] = defaultdict(list)
    for update in done:
        for name in _names(update, scan.whitenings):
            by_name[name].append(update)
    graph = lowered.graph
    rest = sorted(settings.names, key=lambda name: scan.place(graph[name]))
    for name, index in [
        *((label.name, None) for label in scan.labels),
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
    scan = Scan(lowered, settings)
    schedule = tuple(_scheduled(lowered, scan, settings))
    return Plan(lowered, settings, scan.graph, tuple(scan.whitenings), schedule, tuple(scan.labels))
