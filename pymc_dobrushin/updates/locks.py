"""Move together the sites that hard constraints lock, or refuse the model."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from pymc_dobrushin.errors import UnsupportedModelError
from pymc_dobrushin.graph import probes
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.hard import HardFactors
from pymc_dobrushin.graph.moves import single_sites
from pymc_dobrushin.graph.reach import Reach
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.updates import closed_forms, pairs
from pymc_dobrushin.updates.conditional import Conditional
from pymc_dobrushin.updates.joint import joint_update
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


_REWRITE = (
    "Write what the others decide as a pm.Deterministic, sum it out, or soften the constraint so that "
    "every state is possible."
)


class _Planner:
    """Settles the components of sites that hard factors link. `open` marks those still to settle."""

    def __init__(self, hard: HardFactors, ours: np.ndarray) -> None:
        self.hard, self.layout, self.ours = hard, hard.layout, ours
        self.reach = reach = Reach(hard)
        self.open = reach.spread(ours & reach.touched(reach.links)) & ~reach.proved()
        self.shared = reach.spread(~ours)
        self.taken = np.zeros(self.layout.size, bool)
        # Components whose states enumeration shows that single sites do not connect.
        self.split = np.zeros(self.layout.size, bool)
        self.updates: list[Update] = []

    def rows_of(self, sites: np.ndarray) -> np.ndarray:
        """The rows that link the sites, which are a mask or numbers, to others."""
        mask = np.zeros(self.layout.size, bool)
        mask[sites] = True
        return self.reach.links & (self.hard.scope @ mask)

    def refuse(self, chosen: np.ndarray, problem: str, advice: str = _REWRITE) -> None:
        """Raise if the mask has a row."""
        if not chosen.any():
            return
        chosen = np.arange(len(chosen)) == chosen.argmax()
        sites = np.flatnonzero(self.reach.touched(chosen))
        names = ", ".join(map(self.layout.label, sites[:4])) + (", ..." if len(sites) > 4 else "")
        if self.shared[sites].any() and self.layout.discrete[sites].all():
            problem, advice = (
                "and another step method moves some of them",
                "Put them all in this step's `vars`.",
            )
        raise UnsupportedModelError(
            f"The hard constraint in {self.hard.origins(chosen)} locks {names}: they cannot move one at a "
            f"time, {problem}. {advice}"
        )

    def _unit_sums(self, mask: np.ndarray) -> np.ndarray:
        """The equalities within a mask that are sums and differences, and share no site with another."""
        slopes = abs(self.reach.equalities)
        is_sum = (self.hard.arity > 1) & (slopes.sum(1) > 0)
        is_unit = np.isclose(
            slopes.sum(1), slopes.max(1).toarray() * np.diff(slopes.indptr), rtol=1e-12, atol=0
        )
        fits = mask & self.layout.discrete & ~self.taken & (self.hard.scope.T @ (is_sum * 1) == 1)
        return is_sum & is_unit & ~(self.hard.scope @ ~fits)

    def _keep_sums(self, chosen: np.ndarray) -> None:
        if chosen.any():
            entries = sparse.coo_array(self.reach.equalities[chosen])
            row, site = entries.coords
            self.updates += pairs.transfers(self.hard.without(chosen), site, row, np.sign(entries.data))
            self.taken[site] = True

    def _swap(self, sites: np.ndarray, group: np.ndarray, graph: FactorGraph | None = None) -> None:
        if len(sites):
            kept = self.rows_of(sites) & self.reach.is_distinct
            self.updates += pairs.swaps(graph or self.hard.without(kept), sites, group)
            self.taken[sites] = True

    def _enumerate(self) -> None:
        found: dict[tuple[int, ...], list[probes.Enumerated]] = {}
        for alike in probes.enumerated(self.reach, self.open):
            if alike.is_connected:
                self.open[alike.groups] = False
                continue
            groups = alike.groups[~self.shared[alike.groups[:, 0]]]
            for chosen, _ in self.layout.alike(groups) if len(groups) else ():
                owners = tuple(self.layout.owner(groups[chosen[0]]))
                found.setdefault(owners, []).append(replace(alike, groups=groups[chosen]))
            self.split[alike.groups] = True
        for parts in found.values():
            groups = np.concatenate([part.groups for part in parts])
            states = np.unique(np.concatenate([part.states for part in parts]), axis=0)
            with suppress(DoesNotFit):
                update = joint_update(self.hard.graph, groups, states)
                self.updates.append(replace(update, note="a constraint locks them together"))
                self.taken[groups], self.open[groups] = True, False

    def settle(self) -> None:
        reach, hard = self.reach, self.hard
        is_continuous = hard.scope @ ~self.layout.discrete
        self.refuse(
            self.rows_of(self.open) & reach.is_equality & is_continuous,
            "because it makes continuous values equal, which has probability zero",
            "Make one of them a pm.Deterministic of the others, or use pm.ZeroSumNormal or pm.Dirichlet.",
        )
        # Pairs reach every state of a lone sum, and of a permutation with no other constraint.
        movable = self.open & ~self.shared
        sums = self._unit_sums(movable)
        self._keep_sums(sums & ~(hard.scope @ (hard.scope.T @ np.ones(hard.size) > 1)))
        sites, group, is_free = probes.permutations(reach)
        is_busy = reach.touched(reach.links & ~reach.is_distinct) | ~movable
        is_busy[sites] |= ~is_free
        is_plain = ~reach.spread(is_busy)[sites]
        self._swap(sites[is_plain], group[is_plain])
        self.open &= ~self.taken
        self._enumerate()
        # What is left is too large to list. Pairs move it, though they may not reach every state.
        movable &= self.open
        self._keep_sums(self._unit_sums(movable))
        is_left = (np.bincount(group, ~movable[sites] | self.taken[sites]) == 0)[group]
        self._swap(sites[is_left], group[is_left])
        self._swap(*probes.apparent_permutations(reach, movable & ~reach.spread(self.taken)), hard.graph)
        self._refuse_locks(self.open & ~self.taken, sites[self.open[sites] & ~self.taken[sites]])

    def _refuse_locks(self, left: np.ndarray, unmoved: np.ndarray) -> None:
        reach, too_many = self.reach, "and too many sites are tied to them to move together"
        self.refuse(self.rows_of(left) & (reach.is_equality | reach.is_locked), too_many)
        self.refuse(self.rows_of(left & self.split), too_many)
        for clique in (unmoved, probes.full_clique(reach, left)):
            self.refuse(self.rows_of(clique) & reach.is_distinct, too_many, "Allow more colours.")
        self.refuse(
            self.rows_of(probes.decided(reach, left)), "because the continuous values decide the discrete one"
        )
        if (crowded := self.rows_of(left & reach.crowded) & reach.is_distinct).any():
            warnings.warn(
                f"The colouring in {self.hard.origins(crowded)} has so few colours that it can be frozen, in "
                "whole or in part, and then the draws miss some colourings. Two colours more than the "
                "largest degree always suffice.",
                stacklevel=2,
            )

    def notes(self) -> dict[Variable, str]:
        found = {}
        for variable, mask in self.layout.split(self.open & self.ours).items():
            if mask.any():
                origins = self.hard.origins(self.rows_of(np.flatnonzero(mask) + self.layout.offset[variable]))
                found[variable] = f"it is unproved that every state that {origins} allows can be reached"
        return found


def unlock(graph: FactorGraph, variables: Sequence[Variable], exact: bool) -> Unlocked:
    """The updates that these variables need because of hard constraints, a simplex's among them.

    Raises `UnsupportedModelError` where constraints lock sites that no update here can move.
    """
    updates = [u for v in variables if v.simplex and v.size for u in _simplex_updates(graph, v, exact)]
    taken = {v: np.full(v.size, v.simplex) for v in variables}
    hard = HardFactors(graph)
    if not hard.size:
        return Unlocked(updates, taken, {})
    planner = _Planner(hard, hard.layout.mask(variables))
    if planner.open.any():
        planner.settle()
    moved = hard.layout.split(planner.taken)
    return Unlocked(updates + planner.updates, {v: taken[v] | moved[v] for v in variables}, planner.notes())
