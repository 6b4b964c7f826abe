"""Make one program of the updates of a sweep."""

from collections.abc import Iterable, Sequence
from typing import Any

from pymc_dobrushin.backend.loops import refreshed
from pymc_dobrushin.backend.program import Program, Stage
from pymc_dobrushin.graph.nodes import Source
from pymc_dobrushin.updates.update import Update


def sweep_program(schedule: Iterable[tuple[Update, slice]]) -> Program:
    """Every sweep computes its caches afresh, so that the state alone decides what follows."""
    runs: list[tuple[Sequence[Stage], Any]] = []
    fresh: set[Source] = set()
    for update, classes in schedule:
        runs += [(list(refreshed(update.reads, fresh)), [0]), (update.stages, classes)]
        fresh = {s for s in fresh if s in update.maintains or not s.depends_on(update.variables)}
    return Program.of(runs)
