"""Proofs that single-site updates reach every state that hard factors allow, or that they cannot."""

import math
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_dobrushin.graph import rows, supports
from pymc_dobrushin.graph.dependence import pattern
from pymc_dobrushin.graph.evaluate import Values, evaluate
from pymc_dobrushin.graph.expr import Expr, substitute, symbol, terms_of
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.hard import HardFactors, is_discrete, linear, variables_of
from pymc_dobrushin.graph.nodes import walk
from pymc_dobrushin.graph.sources import Variable

MAX_ROW_STATES = 256
# No analysis evaluates many more values than this.
BUDGET = 30_000_000
_MAX_PEELS = 5000
DOWN, UP = 0, 1


def is_connected(states: np.ndarray) -> bool:
    """Whether changes of one column at a time lead from each row of a table to every other."""
    count, width = states.shape
    if count < 2 or width < 2:
        return True
    found = [rows.group_rows(list(np.delete(states, k, 1).T), count) for k in range(width)]
    neighbour = np.concatenate([first[group] for group, first in found])
    links = pattern(np.tile(np.arange(count), width), neighbour, (count, count))
    return connected_components(links, directed=False)[0] == 1


def distinct_columns(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`group_rows` for the columns of a boolean table."""
    packed = np.ascontiguousarray(np.packbits(table, axis=0).T)
    _, first, group = np.unique(
        packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True
    )
    return group, first


def _is_site(expr: Expr) -> bool:
    return expr.op == "read" and isinstance(expr.data, Variable) and expr.args[0].is_const


class Reach:
    """What each row of some hard factors is, and what follows for the sites that rows link.

    Attributes
    ----------
    equalities
        The coefficients of the rows that are linear equalities, and `totals` their right-hand sides.
    is_equality
        Rows that say two things are equal, linear or not.
    is_distinct
        Rows that say two integer sites differ.
    is_locked
        Rows whose own possible states no single-site updates connect.
    is_void
        Rows that hold by construction.
    """

    def __init__(self, hard: HardFactors) -> None:
        self.hard, self.layout = hard, hard.layout
        self.is_equality, self.is_distinct, self.is_locked, self.is_void, self._is_convex = np.zeros(
            (5, hard.size), bool
        )
        # For each direction: rows that the lesser (greater) of two possible states passes too, and
        # the sites that can break a row by moving that way.
        self._is_closed = np.zeros((2, hard.size), bool)
        self._is_known = np.zeros(hard.size, bool)
        self._blockers: list[list[tuple[np.ndarray, np.ndarray]]] = [[], []]
        self._margins: list[tuple[np.ndarray, sparse.csr_array, np.ndarray]] = []
        self.equalities, self.totals = sparse.csr_array(hard.scope.shape), np.zeros(hard.size)
        rng = np.random.default_rng(0)
        # Two scales, so that one at which a probability rounds to zero does not decide.
        self.typical = np.concatenate([self.layout.typical(1, rng, spread) for spread in (1.0, 1e-3)])
        for numbers, family in hard.each(hard.arity > 0):
            if not (family.is_constraint and self._read_constraint(numbers, family)):
                self._read_tables(numbers, family)
        self._read_opposites()

    def _affine(self, expr: Expr, size: int) -> tuple[sparse.csr_array, np.ndarray] | None:
        if (found := linear(self.layout, expr, size)) is None:
            return None
        matrix = found[0] @ sparse.diags_array(self.hard.free * 1.0)
        matrix.eliminate_zeros()
        return matrix, found[1] + found[0] @ np.where(self.hard.free, 0, self.layout.lower)

    def _read_constraint(self, numbers: np.ndarray, family: Family) -> bool:
        test, size = family.expr, family.size
        if test.op == "not" and test.args[0].op == "eq":
            self.is_distinct[numbers] = all(map(_is_site, test.args[0].args)) and is_discrete(test)
        if test.op in ("le", "lt") and test.args[0].op == "abs" and not test.args[0].facts.integer:
            offset = terms_of(test.args[1])[0]
            if offset.lo >= 1e-8 and offset.hi < 1e-4:  # isclose
                self.is_void[numbers] = self.layout.batch(self.typical).holds(family).all(0)
                self.is_equality[numbers] = ~self.is_void[numbers]
                return True
            self._is_convex[numbers] = all(self._affine(e, size) for e in (*test.args[0].args, test.args[1]))
        margins = supports.margins(test)[0]
        found = self._affine(margins[0], size) if margins else None
        if test.op == "eq":
            # A maximum can stay the same while every site moves.
            has_extreme = any(getattr(source, "kind", "") in ("max", "min") for source in test.upstream)
            is_exact = is_discrete(test) or any(arg.facts.atomless for arg in test.args)
            self.is_equality[numbers] = found is not None or (is_exact and not has_extreme)
        if found is None:
            return False
        entries = sparse.coo_array(found[0])
        row, site = numbers[entries.coords[0]], entries.coords[1]
        if test.op == "eq":
            self.equalities = self.equalities + sparse.csr_array(
                (entries.data, (row, site)), self.equalities.shape
            )
            self.totals[numbers] = -found[1]
            return True
        self._margins.append((numbers, *found))
        self._is_convex[numbers] = self._is_known[numbers] = self._is_closed[:, numbers] = True
        for direction, blocks in ((DOWN, entries.data > 0), (UP, entries.data < 0)):
            self._blockers[direction].append((row[blocks], site[blocks]))
        return True

    def _read_opposites(self) -> None:
        """Two inequalities on continuous sites that leave no room between them are an equality."""
        if not self._margins:
            return
        numbers, offsets = (np.concatenate([margin[k] for margin in self._margins]) for k in (0, 2))
        matrix = sparse.vstack([margin[1] for margin in self._margins], format="csr")
        norm = np.maximum(abs(matrix).sum(1), 1e-300)
        trace = matrix @ np.random.default_rng(0).uniform(1, 2, self.layout.size) / norm
        level = np.sign(trace) * offsets / norm
        group, _ = rows.group_rows([np.abs(trace).round(12), level + 0.0], len(numbers))
        has_both = (np.bincount(group, trace > 0) > 0) & (np.bincount(group, trace < 0) > 0)
        self.is_equality[numbers] |= has_both[group] & (abs(matrix) @ ~self.layout.discrete > 0)

    def _read_tables(self, numbers: np.ndarray, family: Family) -> None:
        """Enumerate the rows that read a few finite sites."""
        nodes = [n for n in walk([family.expr]) if n.op == "read"]
        leaves = [n for n in nodes if _is_site(n) and n.data.discrete]
        shape = [leaf.hi - leaf.lo + 1 for leaf in leaves]
        is_hidden = any(
            n.data.depends_on(filter(lambda v: v.discrete, variables_of(n))) for n in nodes if n not in leaves
        )
        if is_hidden or len(leaves) < 2 or math.prod(shape) > min(MAX_ROW_STATES, BUDGET / family.size):
            return
        steps = np.indices(tuple(map(int, shape))).reshape(len(shape), -1).T
        sites = np.array([rows.column(n.args[0], family.size) + self.layout.offset[n.data] for n in leaves])
        names = {leaf: symbol(f"leaf{k}", leaf.lo, leaf.hi, True) for k, leaf in enumerate(leaves)}
        values = {name.data[0]: steps[:, [k]] + name.lo for k, name in enumerate(names.values())}
        expr, table = substitute(family.expr, names), np.zeros((len(steps), family.size), bool)
        for state in self.typical[: 1 if is_discrete(family.expr) else 2]:
            found = evaluate(expr, Values(self.layout.split(state)), **values)
            table |= found > (0 if family.is_constraint else -np.inf)
        for site, value in zip(sites, values.values(), strict=True):
            table &= (self.layout.lower[site] <= value) & (value <= self.layout.upper[site])
        # This leaves out rows that read one site twice, or that a continuous site decides.
        arity = self.hard.arity[numbers]
        is_plain = (arity == self.hard.free[sites].sum(0)) & (arity > 1)
        is_plain &= (np.diff(np.sort(sites, 0), axis=0) > 0).all(0)
        kind, examples = distinct_columns(table)
        if len(examples) > 1000:
            return
        for number, example in enumerate(examples):
            chosen = is_plain & (kind == number)
            self._read_table(numbers[chosen], sites[:, chosen], table[:, example].reshape(steps[-1] + 1))

    def _read_table(self, numbers: np.ndarray, sites: np.ndarray, table: np.ndarray) -> None:
        states = np.argwhere(table)
        self._is_known[numbers], self.is_locked[numbers] = True, not is_connected(states)
        self.is_equality[numbers] = False
        for direction, meet in ((DOWN, np.minimum), (UP, np.maximum)):
            self._is_closed[direction, numbers] = table[tuple(meet(states[:, None], states).T)].all()
            for k, site in enumerate(sites):
                if (np.diff(table.astype(int), axis=k) == (1 if direction == DOWN else -1)).any():
                    free = self.hard.free[site]
                    self._blockers[direction].append((numbers[free], site[free]))

    @cached_property
    def links(self) -> np.ndarray:
        """The rows that can keep a chain from a state. The draw of an integer jumps its own holes."""
        return ~self.is_void & ((self.hard.arity > 1) | (self.hard.scope @ ~self.layout.discrete))

    @cached_property
    def component(self) -> np.ndarray:
        return self.hard.components(self.links)

    def spread(self, sites: np.ndarray) -> np.ndarray:
        """A mask of sites, grown to whole components."""
        return (np.bincount(self.component, sites) > 0)[self.component]

    def touched(self, chosen: np.ndarray) -> np.ndarray:
        """The sites that the rows in a mask read."""
        return self.hard.scope.T @ chosen

    def _all_links(self, chosen: np.ndarray) -> np.ndarray:
        return ~self.spread(self.touched(self.links & ~chosen))

    def _blocking(self, direction: int) -> sparse.csr_array:
        row, site = (
            np.concatenate([np.zeros(0, int), *(p[k] for p in self._blockers[direction])]) for k in (0, 1)
        )
        kept = self.links[row]
        return pattern(row[kept], site[kept], self.hard.scope.shape)

    def _by_order(self, direction: int) -> np.ndarray:
        """Two states reach their minimum (maximum) if each row has a last site to move, with no cycle."""
        last = self._blocking(direction)
        is_simple = self._is_closed[direction] & (np.diff(last.indptr) <= 1)
        waits = sparse.csr_array(self.hard.scope > last).T @ (sparse.diags_array(is_simple * 1.0) @ last)
        cycle = connected_components(waits, connection="strong")[1]
        return self._all_links(is_simple) & ~self.spread(np.bincount(cycle)[cycle] > 1)

    @cached_property
    def neighbours(self) -> sparse.csr_array:
        """The graph of the sites that must differ."""
        ends = self.hard.scope[self.is_distinct & (self.hard.arity == 2)].indices.reshape(-1, 2)
        return pattern(ends.ravel(), ends[:, ::-1].ravel(), (self.layout.size,) * 2)

    @cached_property
    def crowded(self) -> np.ndarray:
        """What is left after peeling off each site that has two colours more than it has neighbours left.

        Such a site can always make way for a neighbour (Dyer, Flaxman, Frieze and Vigoda, 2006).
        """
        hard, degree = self.hard, np.diff(self.neighbours.indptr)
        lost = np.where(self.is_distinct, 1.0, np.inf)
        spare = self.layout.upper - self.layout.lower - 1 - degree
        spare = np.nan_to_num(spare) - hard.scope[hard.arity == 1].T @ lost[hard.arity == 1]
        left = degree > 0
        peeled = np.flatnonzero(left & (spare >= 0))
        for _ in range(_MAX_PEELS):
            if not len(peeled):
                break
            left[peeled] = False
            near, count = np.unique(self.neighbours[peeled].indices, return_counts=True)
            spare[near] += count
            peeled = near[left[near] & (spare[near] >= 0)]
        return left

    def proved(self) -> np.ndarray:
        """The sites of the components on which single-site updates are proved to reach every state."""
        convex = self._all_links(self._is_convex) & ~self.spread(self.layout.discrete)
        torn = (self._blocking(DOWN).sum(0) > 0) & (self._blocking(UP).sum(0) > 0)
        # If each site has a direction that breaks no row, two states both reach a third.
        safe = self._all_links(self._is_known) & ~self.spread(torn)
        colouring = self._all_links(self.is_distinct) & ~self.spread(self.crowded)
        found = convex | safe | colouring | self._by_order(DOWN) | self._by_order(UP)
        return found & self._all_links(~self.is_equality)
