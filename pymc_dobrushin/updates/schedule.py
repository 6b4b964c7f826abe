"""Make one program of the updates of a sweep."""

from collections.abc import Iterable

from pymc_dobrushin.backend.loops import refreshed
from pymc_dobrushin.backend.program import Program, Run
from pymc_dobrushin.graph.nodes import Source
from pymc_dobrushin.updates.update import Update


def sweep_program(schedule: Iterable[tuple[Update, slice]]) -> Program:
    """Every sweep computes its caches afresh, so that the state alone decides what follows."""
    runs: list[Run] = []
    fresh: set[Source] = set()
    for update, classes in schedule:
        together = update.together if classes.indices(update.classes)[:2] == (0, update.classes) else ()
        runs += [Run(list(refreshed(update.reads, fresh))), Run(update.stages, classes, together)]
        fresh = {s for s in fresh if s in update.maintains or not s.depends_on(update.variables)}
    return Program.of(runs)
