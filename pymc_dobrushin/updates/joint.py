"""Draw small groups of finite sites jointly. Sites are numbered as in `Layout`."""

import math

import numpy as np

from pymc_dobrushin.graph.expr import call, const, lookup, positions, read, symbol, total
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.focus import Edges
from pymc_dobrushin.graph.layout import Layout
from pymc_dobrushin.graph.moves import Assignment, Move
from pymc_dobrushin.graph.nodes import SITE
from pymc_dobrushin.updates.conditional import Conditional
from pymc_dobrushin.updates.enumeration import by_weights
from pymc_dobrushin.updates.update import DoesNotFit, Update

MAX_JOINT_STATES = 4096
_MAX_CODES = 2**22


class Bounded(Conditional):
    """Also keeps each element within its own bounds, which those of the coordinate cannot always say."""

    def __init__(self, graph: FactorGraph, move: Move) -> None:
        super().__init__(graph, move)
        sites = np.arange(self.size)
        for a in self.move.assignments:
            lower, upper = (bound[a.elements] for bound in graph.bounds[a.variable])
            tests = [] if np.isneginf(lower).all() else [call("le", lower, a.value)]
            if not (upper >= (1 if a.variable.simplex else np.inf)).all():
                tests.append(call("le", a.value, upper))
            if a.value is not self.x:
                self.constraints += [Edges(t, self.size, sites, True) for t in tests if not t.equals(1)]


def joint_move(graph: FactorGraph, groups: np.ndarray, states: np.ndarray | None = None) -> Move:
    """A move with one site for each row of `groups`, whose coordinate numbers the joint states.

    Each column of `groups` lies in one variable. The rows of `states`, as steps above each element's
    lower bound, must include every possible state; by default they are the whole product.
    """
    layout, groups = Layout(graph), np.asarray(groups)
    lower = layout.lower[groups]
    counts = (layout.upper[groups] - lower if states is None else states).max(0) + 1
    if not layout.discrete[groups].all() or not np.isfinite(counts).all():
        raise DoesNotFit("only sites with finitely many values can be enumerated together")
    shape = tuple(map(int, counts))
    if (
        math.prod(shape) > _MAX_CODES
        or (math.prod(shape) if states is None else len(states)) > MAX_JOINT_STATES
    ):
        raise DoesNotFit(f"more than {MAX_JOINT_STATES:,} joint states")
    states = np.indices(shape).reshape(len(shape), -1).T if states is None else states
    ((_, columns),) = layout.alike(groups)
    x, start = symbol(SITE, 0, len(states) - 1, integer=True), positions(0)
    assignments = tuple(
        Assignment(variable, elements, lookup(const(steps), start, x, len(states)) + least)
        for (variable, elements), steps, least in zip(columns, states.T, lower.T, strict=True)
    )
    number = np.zeros(shape)
    number[tuple(states.T)] = np.arange(len(states))
    code = total(
        (read(*column) - least) * math.prod(shape[k + 1 :])
        for k, (column, least) in enumerate(zip(columns, lower.T, strict=True))
    )
    current = lookup(const(number.ravel()), start, code, number.size)
    return Move(x, assignments, np.zeros(len(groups)), np.full(len(groups), len(states) - 1.0), current)


def joint_update(graph: FactorGraph, groups: np.ndarray, states: np.ndarray | None = None) -> Update:
    """Weigh every state of `joint_move`. Raises `DoesNotFit` if there are too many."""
    return by_weights(Bounded(graph, joint_move(graph, groups, states)), "joint enumeration")
