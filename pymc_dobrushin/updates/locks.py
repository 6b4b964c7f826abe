"""Move together the sites that hard constraints lock, or refuse the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.moves import single_sites
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.updates import closed_forms, pairs
from pymc_dobrushin.updates.conditional import Conditional
from pymc_dobrushin.updates.update import DoesNotFit, Update


@dataclass(frozen=True)
class Unlocked:
    """What hard constraints ask of a plan.

    Attributes
    ----------
    updates
        Updates of several elements at once.
    taken
        For each variable, a mask of the elements that need no other update.
    notes
        For a variable whose every state is not proved to be reachable, a note that says so.
    """

    updates: list[Update]
    taken: dict[Variable, np.ndarray]
    notes: dict[Variable, str]

    def noted(self, update: Update) -> Update:
        notes = [update.note, *(self.notes.get(variable, "") for variable in update.variables)]
        return replace(update, note="; ".join(filter(None, dict.fromkeys(notes))))


def _simplex_updates(graph: FactorGraph, variable: Variable, exact: bool) -> list[Update]:
    try:
        return [closed_forms.dirichlet(Conditional(graph, single_sites(graph, variable)))]
    except DoesNotFit as reason:
        return pairs.shares(graph, variable, exact, str(reason))


def unlock(graph: FactorGraph, variables: Sequence[Variable], exact: bool) -> Unlocked:
    """The updates that these variables need because of hard constraints, a simplex's among them."""
    updates = [u for v in variables if v.simplex and v.size for u in _simplex_updates(graph, v, exact)]
    return Unlocked(updates, {v: np.full(v.size, v.simplex) for v in variables}, {})
