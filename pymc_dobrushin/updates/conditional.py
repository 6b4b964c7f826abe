"""A move's conditionals, sorted into the parts from which updates are built."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from pymc_dobrushin.backend.loops import Store, row_loop
from pymc_dobrushin.backend.program import CLOCK, SALT, Machine, Stage, buffer, library
from pymc_dobrushin.graph import algebra, supports
from pymc_dobrushin.graph.curvature import Curvature
from pymc_dobrushin.graph.expr import (
    ONE,
    ZERO,
    Expr,
    at,
    call,
    const,
    positions,
    read,
    terms_of,
    total,
    where,
)
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.focus import Edges, Focus, focus
from pymc_dobrushin.graph.moves import Move
from pymc_dobrushin.graph.nodes import SITE, Source
from pymc_dobrushin.updates.tables import Column, hoisted, tabulate
from pymc_dobrushin.updates.update import Sites, Update

PART_ROWS = 32_768


def colour(sites: int, links: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """A colour for each site, such that no two of one colour share a factor."""
    site, factor = links
    colours = np.zeros(sites, np.int64)
    is_shared = np.bincount(factor)[factor] > 1
    if is_shared.any():
        matrix = sparse.csr_array(
            (is_shared[is_shared], (site[is_shared], factor[is_shared])), (sites, factor.max() + 1)
        )
        pattern = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
        machine = Machine()
        machine.entry(library("colouring.colour_sites", *pattern, np.zeros(2 * matrix.shape[1]), colours))(
            0, sites
        )
    return colours


def _cuts(found: Focus, colours: np.ndarray) -> np.ndarray:
    """Where to cut large colours into parts that fit a processor's cache, and that threads can share out."""
    size, (variable, *_) = found.move.size, found.move.variables
    # A guarded term is run whole for each class.
    if variable.simplex or any(edges.owner is not None for edges in found.edges):
        return colours
    work = np.cumsum(sum((np.bincount(e.site, minlength=size) for e in found.edges), np.ones(size, int)))
    spans = np.flatnonzero((np.diff(np.append(0, work)[colours]) > 2 * PART_ROWS) & (np.diff(colours) > 1))
    marks = (np.arange(work[colours[c]], work[colours[c + 1] - 1] - PART_ROWS // 2, PART_ROWS) for c in spans)
    return np.searchsorted(work, np.concatenate([np.zeros(0, int), *marks]))


def _limits(test: Expr, is_integer: bool) -> tuple[Expr, Expr] | None:
    """The least and greatest coordinate that pass a test, if those between pass too."""
    if test.op == "or" and (free := [arg for arg in test.args if not arg.has_x]):
        inner = _limits(next(arg for arg in test.args if arg.has_x), is_integer)
        return inner and (where(free[0], -np.inf, inner[0]), where(free[0], np.inf, inner[1]))
    if test.op == "where" and not test.args[0].has_x and test.args[2] is ONE:
        return _limits(call("or", call("not", test.args[0]), test.args[1]), is_integer)
    margins, strict = supports.margins(test)
    lower, upper = const(-np.inf), const(np.inf)
    for margin in margins:
        if (line := algebra.line(margin)) is None:
            return None
        slope, least = line[0], -line[1] / call("abs", line[0])
        if is_integer:
            least = call("floor", least + 1e-9) + 1 if strict else call("ceil", least - 1e-9)
        lower = call("max", lower, where(call("lt", 0, slope), least, -np.inf))
        upper = call("min", upper, where(call("lt", slope, 0), -least, np.inf))
    return (lower, upper) if margins else None


class Conditional:
    """The conditionals of a move's sites, which are renumbered in scan order.

    Sites of one class are independent given the rest; class c is sites `classes[c]` up to
    `classes[c + 1]`. `colours` are the same before the large ones were cut.
    With `in_order`, the sites keep their order and each is a class.
    """

    def __init__(self, graph: FactorGraph, move: Move, in_order: bool = False) -> None:
        found = focus(graph, move)
        colours = np.arange(move.size) if in_order else colour(move.size, found.links)
        self.graph = graph
        self.focus = found.reordered(np.argsort(colours, kind="stable"))
        self.move, self.x, self.size = self.focus.move, move.x, move.size
        self.colours = np.concatenate([[0], np.cumsum(np.bincount(colours))])
        self.classes = np.union1d(self.colours, _cuts(self.focus, self.colours))
        self.terms = [e for e in self.focus.edges if not e.is_constraint]
        self.constraints = [e for e in self.focus.edges if e.is_constraint]
        self.curvature = Curvature(dict(graph.bounds))
        self.draws = buffer(move.size, "draws")
        # Where the new value of each of the move's symbols is left.
        self.drawn = {SITE: self.draws}

    @cached_property
    def _separated(self) -> tuple[dict[Expr, list[Edges]], list[Edges]]:
        bases: dict[Expr, list[Edges]] = {}
        residual = []
        for edges in self.terms:
            cases = algebra.by_cases(edges.expr, lambda expr: algebra.separate(expr) is not None)
            expansion = None if cases is None else algebra.separate(cases)
            if expansion is None:
                residual.append(self.focus.unguarded(replace(edges, expr=algebra.varying_part(edges.expr))))
                continue
            for basis, coefficient in expansion.items():
                if algebra.CURRENT.symbols <= coefficient.symbols:
                    coefficient = at(coefficient, self.focus.current(edges), algebra.CURRENT.data[0])
                if basis is not ONE:
                    bases.setdefault(basis, []).append(replace(edges, expr=coefficient))
        return bases, residual

    @property
    def bases(self) -> dict[Expr, list[Edges]]:
        """For each basis function of `x`, the edges whose sum is its coefficient."""
        return self._separated[0]

    @property
    def residual(self) -> list[Edges]:
        """The terms that do not reduce to sufficient statistics."""
        return self._separated[1]

    @cached_property
    def _solved(self) -> tuple[Column, Column, list[Edges]]:
        lower, upper, vetoes = [], [], []
        for edges in self.constraints:
            if (limits := _limits(edges.expr, self.x.facts.integer)) is None:
                vetoes.append(self.focus.unguarded(edges))
                continue
            lower += (
                [] if limits[0].equals(-np.inf) else [replace(edges, expr=limits[0], is_constraint=False)]
            )
            upper += [] if limits[1].equals(np.inf) else [replace(edges, expr=limits[1], is_constraint=False)]
        return (
            Column(lower, const(self.move.lower), "max"),
            Column(upper, const(self.move.upper), "min"),
            vetoes,
        )

    @property
    def bounds(self) -> tuple[Column, Column]:
        return self._solved[:2]

    @property
    def vetoes(self) -> list[Edges]:
        """The constraints that are not bounds."""
        return self._solved[2]

    def spans(self, lower: float, upper: float) -> bool:
        """Whether every site's support is exactly this interval, whatever the state."""
        return not self.constraints and bool(
            (self.move.lower == lower).all() and (self.move.upper == upper).all()
        )

    def has_only(self, *bases: Expr) -> bool:
        return not self.residual and not self.vetoes and self.bases.keys() <= set(bases)

    def is_never_positive(self, parts: Sequence[Edges]) -> bool:
        """Whether each site's total of these edges is at most zero, whatever the state."""
        split = [hoisted(edges, self.size) if edges.owner is None else (ZERO, edges.expr) for edges in parts]
        sums = [total(pair[0] for pair in split), *(pair[1] for pair in split)]
        return all(self.curvature.sign(-expr) == 1 for expr in sums)

    def coefficient(self, basis: Expr) -> Column:
        return Column(self.bases.get(basis, ()))

    def table(self, count: int) -> Source:
        return buffer(count * (self.size + 1), "table")

    def draw(self, kernel: str, table: Source, *extra: Any) -> Stage:
        """The stage of one of the kernels that `kernels/common.py` describes."""
        return Stage.between(
            library(kernel, CLOCK, SALT, table, self.size + 1, self.draws, *extra), self.classes
        )

    def from_statistics(self, name: str, columns: Sequence[Column], kernel: str, *extra: Any) -> Update:
        table = self.table(len(columns))
        return self.update(
            name, [*tabulate(self.focus, self.classes, table, columns), self.draw(kernel, table, *extra)]
        )

    def _store(self, source: Source, value: Expr, element: np.ndarray, site: np.ndarray) -> Stage:
        for name, held in self.drawn.items():
            value = at(value, read(held, site), name)
        old = read(source, element)
        is_increment = (ONE, old) in terms_of(value)[1]
        store = Store(source, 0, value - old, "sum") if is_increment else Store(source, 0, value, "set")
        return row_loop([store], positions(element), site, self.classes)

    def update(self, name: str, stages: Sequence[Stage], exact: bool = True) -> Update:
        """Complete the stages that fill `draws` with those that move the state there."""
        sites, assignments = np.arange(self.size), self.move.assignments
        moves = [
            self._store(source, patch.value, patch.element, patch.site)
            for source, patches in self.focus.patches.items()
            for patch in patches
        ]
        values = [a.value for a in assignments]
        if len(assignments) > 1:
            # One element's new value may depend on another's old one.
            staged = [buffer(self.size) for _ in assignments]
            moves += [
                self._store(held, value, sites, sites) for held, value in zip(staged, values, strict=True)
            ]
            values = [read(held, sites) for held in staged]
        moves += [
            self._store(a.variable, value, a.elements, sites)
            for a, value in zip(assignments, values, strict=True)
        ]
        return Update(
            name=name,
            exact=exact,
            members=tuple(Sites(a.variable, a.elements, sites) for a in assignments),
            stages=(*stages, *moves),
            classes=len(self.classes) - 1,
            label=self.move.label,
            maintains=frozenset(self.focus.patches),
            together=tuple(
                (a, b) for a, b in pairwise(np.searchsorted(self.classes, self.colours).tolist()) if b > a + 1
            ),
        )


def rows_of(edges: Sequence[Edges]) -> int:
    return sum(e.size for e in edges)
