"""Bound how much an expression changes when one scalar does, by interval arithmetic.

For a continuous or unbounded integer scalar the bound is on the difference quotient. For a
finite one it is on the difference itself, as the scalar rises from any value to any other.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.algebra import NotSmooth, derivative
from pymc_dobrushin.graph.evaluate import enclose
from pymc_dobrushin.graph.expr import Expr, call, factors_of, product, rebuild, symbol, terms_of, transform
from pymc_dobrushin.graph.functions import FUNCTIONS, REALS, UNIT, Interval, times
from pymc_dobrushin.graph.nodes import Source, walk
from pymc_dobrushin.graph.sources import Reduction, Variable
from pymc_dobrushin.proofs.scan import Scan


@dataclass(frozen=True)
class Slopes:
    """A sparse matrix of intervals, held as low + i high so that both ends share one pattern."""

    packed: sparse.csr_array

    @classmethod
    def of(cls, row: np.ndarray, column: np.ndarray, ends: Interval, shape: tuple[int, int]) -> "Slopes":
        """Entries at the same place are added."""
        data = np.empty(len(row), complex)
        data.real, data.imag = ends
        packed = sparse.csr_array((data, (row, column)), shape=shape)
        packed.eliminate_zeros()
        return cls(packed)

    @classmethod
    def between(cls, low: sparse.csr_array, high: sparse.csr_array) -> "Slopes":
        first, second = low.tocoo(), high.tocoo()
        lower = cls.of(first.row, first.col, (first.data, 0), low.shape)
        return lower + cls.of(second.row, second.col, (0, second.data), low.shape)

    @classmethod
    def zeros(cls, shape: tuple[int, int]) -> "Slopes":
        return cls(sparse.csr_array(shape, dtype=complex))

    @property
    def entries(self) -> tuple[np.ndarray, np.ndarray, Interval]:
        found = self.packed.tocoo()
        return found.row, found.col, (found.data.real, found.data.imag)

    @property
    def low(self) -> sparse.csr_array:
        return self._with(self.packed.data.real)

    @property
    def high(self) -> sparse.csr_array:
        return self._with(self.packed.data.imag)

    @property
    def magnitude(self) -> sparse.csr_array:
        return self._with(np.maximum(-self.packed.data.real, self.packed.data.imag))

    @property
    def is_exact(self) -> np.ndarray:
        """Whether each row's intervals are all points."""
        return self._with(self.packed.data.real != self.packed.data.imag).sum(axis=1) == 0

    def __add__(self, other: "Slopes") -> "Slopes":
        return Slopes(self.packed + other.packed)

    def take(self, chosen: np.ndarray) -> "Slopes":
        rows.check_size(4 * int(np.diff(self.packed.indptr)[chosen].sum()))
        return Slopes(self.packed[chosen])

    def spread(self, size: int) -> "Slopes":
        return self if self.packed.shape[0] == size else self.take(np.zeros(size, int))

    def only(self, columns: np.ndarray) -> "Slopes":
        kept = self._with(np.where(columns[self.packed.indices], self.packed.data, 0))
        kept.eliminate_zeros()
        return Slopes(kept)

    def scaled(self, factor: Interval) -> "Slopes":
        """Multiply each row by an interval."""
        row, column, ends = self.entries
        low, high = (np.broadcast_to(end, self.packed.shape[:1])[row] for end in factor)
        with np.errstate(all="ignore"):
            return Slopes.of(row, column, times(ends, (low, high)), self.packed.shape)

    def collect(self, target: np.ndarray, size: int) -> "Slopes":
        """Add row r into row `target[r]`."""
        row, column, ends = self.entries
        return Slopes.of(target[row], column, ends, (size, self.packed.shape[1]))

    def premultiplied(self, matrix: sparse.csr_array) -> "Slopes":
        if self.is_exact.all():
            exact = matrix @ self.low
            return Slopes.between(exact, exact)
        plus, minus = matrix.maximum(0), matrix.minimum(0)
        return Slopes.between(plus @ self.low + minus @ self.high, plus @ self.high + minus @ self.low)

    def _with(self, data: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array(
            (data, self.packed.indices, self.packed.indptr), shape=self.packed.shape, copy=True
        )


def tight(expr: Expr) -> Expr:
    """Rewrite sigmoid(u) sigmoid(-u) so that intervals see its maximum of 1/4."""

    def merge(node: Expr) -> Expr | None:
        for base, power in factors_of(node):
            if base.op == "sigmoid" and (mirror := (call("sigmoid", -base.args[0]), power)) in factors_of(
                node
            ):
                rest = [pair for pair in factors_of(node) if pair not in (mirror, (base, power))]
                return product([*rest, (call("cosh", base.args[0] * 0.5) * 2, -2 * power)])
        return None

    return transform(expr, merge)


class Differences:
    """The `Slopes` of expressions in a scan's scalars, while the state stays in `box`."""

    def __init__(self, scan: Scan, box: dict) -> None:
        self.box, self._layout, self._aliases = dict(box), scan.layout, scan.aliases
        every = np.arange(scan.layout.size)
        span = np.where(self._layout.finite, self._layout.upper - self._layout.lower, 1.0)
        self._scalars = Slopes.of(every, every, (np.minimum(span, 1), span), (len(every), len(every)))
        self._sources: dict[Source, Slopes] = {}

    def of(self, expr: Expr, size: int, **symbols: Interval) -> Slopes:
        """One row for each of the expression's; `symbols` stay fixed, anywhere in their intervals."""
        done: dict[Expr, Slopes] = {}
        for node in walk([expr]):
            if node.sources and node.symbols <= symbols.keys():
                count = size if node.shape or any(np.ndim(symbols[name][0]) for name in node.symbols) else 1
                moving = {arg: done[arg].spread(count) for arg in node.args if arg in done}
                done[node] = self._capped(self._of_node(node, count, moving, symbols), node, symbols)
        return done[expr].spread(size) if expr in done else self._zeros(size)

    def _zeros(self, size: int) -> Slopes:
        return Slopes.zeros((size, self._layout.size))

    def _capped(self, slopes: Slopes, node: Expr, symbols: dict) -> Slopes:
        """A discrete scalar cannot change a value by more than its range."""
        row, column, (low, high) = slopes.entries
        discrete = self._layout.discrete[column]
        if not discrete.any():
            return slopes
        least, most = enclose(node, self.box, **symbols)
        with np.errstate(invalid="ignore"):
            cap = np.where(discrete, np.broadcast_to(most - least, slopes.packed.shape[:1])[row], np.inf)
        return Slopes.of(row, column, (np.fmax(low, -cap), np.fmin(high, cap)), slopes.packed.shape)

    def _opaque(self, upstream: Any, size: int) -> Slopes:
        inputs = [self._of_source(source) for source in upstream if isinstance(source, Variable)]
        merged = (slopes.scaled(REALS).collect(np.zeros(slopes.packed.shape[0], int), 1) for slopes in inputs)
        return sum(merged, self._zeros(1)).spread(size)

    def _of_source(self, source: Source) -> Slopes:
        if source not in self._sources:
            if isinstance(source, Variable) and source in self._aliases:
                found = self.of(self._aliases[source], source.size)
            elif isinstance(source, Variable):
                found = self._scalars.take(self._layout.places[source])
            elif isinstance(source, Reduction):
                found = self.of(source.term, len(source.target))
                if source.kind == "prod":
                    found = found.scaled((-1.0, 1.0) if max(-source.term.lo, source.term.hi) <= 1 else REALS)
                elif source.kind != "sum":
                    found = found.scaled(UNIT)
                found = found.collect(source.target, source.size)
            else:
                found = self._opaque(source.upstream, source.size)
            self._sources[source] = found
        return self._sources[source]

    def _of_node(self, node: Expr, size: int, moving: dict[Expr, Slopes], symbols: dict) -> Slopes:
        if node.op in ("fold", "call"):
            return self._opaque(node.upstream, size)
        result = self._zeros(size)
        if node.op == "read":
            row, element = rows.candidates(node.args[0], size, node.data.size)
            result = self._of_source(node.data).take(element)
            if not node.args[0].is_const:
                result = result.scaled(UNIT).collect(row, size)
        if node.op == "add":
            factors = [(term, (c.data, c.data)) for c, term in terms_of(node)[1]]
        else:
            factors = self._partials(node, symbols) if moving else []
        return sum((moving[arg].scaled(factor) for arg, factor in factors if arg in moving), result)

    def _partials(self, node: Expr, symbols: dict) -> list[tuple[Expr, Interval]]:
        """Bound the operation's difference quotient in each operand."""
        if node.op in ("read", "lookup", "mod") or (node.op != "mul" and FUNCTIONS[node.op].integer):
            return [(arg, REALS) for arg in node.args]
        ranges = [enclose(arg, self.box, **symbols) for arg in node.args]
        if node.op == "where":
            test, yes, no = node.args
            low, high = enclose(yes - no, self.box, **symbols)
            return [(test, (low, high)), (yes, ranges[0]), (no, (1 - ranges[0][1], 1 - ranges[0][0]))]
        names = [f"operand{k}" for k in range(len(node.args))]
        found = []
        for name, arg in zip(names, node.args, strict=True):
            try:
                slope = tight(derivative(rebuild(node, list(map(symbol, names))), name, kinks=True))
                found.append((arg, enclose(slope, {}, **dict(zip(names, ranges, strict=True)))))
            except NotSmooth:
                found.append((arg, REALS))
        return found
