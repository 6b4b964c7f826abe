"""The factors that can give a state probability zero, and the sites that each of them reads."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.dependence import Dependence, pattern
from pymc_dobrushin.graph.evaluate import enclose
from pymc_dobrushin.graph.expr import Expr, terms_of
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.layout import Layout
from pymc_dobrushin.graph.nodes import Source, walk
from pymc_dobrushin.graph.sources import Callback, Reduction, Variable

_SWITCHES = ("lt", "le", "eq", "max", "min", "floor", "ceil", "trunc", "rint", "sign", "mod")


def variables_of(expr: Expr) -> list[Variable]:
    return [source for source in expr.upstream if isinstance(source, Variable)]


def is_discrete(expr: Expr) -> bool:
    return all(variable.discrete for variable in variables_of(expr))


def _switches_on_continuous(expr: Expr) -> bool:
    sums = [source.term for source in expr.upstream if isinstance(source, Reduction)]
    return any(node.op in _SWITCHES and not is_discrete(node) for node in walk([expr, *sums]))


def _can_vanish(expr: Expr, box: dict[Source, Any]) -> Any:
    """A smooth function of continuous sites is zero with probability zero."""
    jumps = any(variable.discrete for variable in variables_of(expr)) or _switches_on_continuous(expr)
    return jumps and not expr.facts.nonzero and enclose(expr, box)[0] <= 0


def _can_diverge(expr: Expr, box: dict[Source, Any]) -> tuple[Any, Any]:
    """In which rows the expression can be minus infinity, and in which plus infinity."""
    done: dict[Expr, Any] = {}
    low: Any
    high: Any
    for node in walk([expr]):
        args, low, high = [done[arg] for arg in node.args], np.False_, np.False_
        if node.is_const:
            low, high = np.isneginf(node.data), np.isposinf(node.data)
        elif node.op == "lookup":
            low, high = np.isneginf(node.lo), np.isposinf(node.hi)
        elif node.op == "add":
            low, high = args[0]
            for c, (falls, rises) in zip(node.args[1::2], args[2::2], strict=True):
                falls, rises = falls | np.isinf(c.data), rises | np.isinf(c.data)
                low, high = (
                    low | np.where(c.data > 0, falls, rises),
                    high | np.where(c.data > 0, rises, falls),
                )
        elif node.op == "mul":
            for falls, rises in args:
                low = high = low | falls | rises
        elif node.op in ("where", "min"):
            low, high = (args[-2][k] | args[-1][k] for k in (0, 1))
        elif node.op in ("max", "logaddexp"):
            low = args[0][0] & args[1][0]
        elif node.op in ("log", "log1p", "log1mexp"):
            low = _can_vanish(
                -node.args[0] if node.op == "log1mexp" else node.args[0] + (node.op == "log1p"), box
            )
        elif node.op == "read" and isinstance(node.data, Reduction):
            low, high = map(np.any, _can_diverge(node.data.term, box))
        elif node.op == "read" and isinstance(node.data, Callback):
            low = np.bool_(is_discrete(node))
        done[node] = low, high
    return done[expr]


def _hard_rows(graph: FactorGraph) -> Iterator[tuple[int, np.ndarray]]:
    box: dict[Source, Any] = {}
    for variable, (lower, upper) in graph.bounds.items():
        if not variable.facts.integer:
            lower, upper = np.fmax(lower, np.fmin(upper, 0) - 10), np.fmin(upper, np.fmax(lower, 0) + 10)
            lower, upper = lower + 1e-6 * (upper - lower), upper - 1e-6 * (upper - lower)
        box[variable] = lower, upper
    for number, family in enumerate(graph.families):
        is_hard = family.is_constraint or _can_diverge(family.expr, box)[0]
        if np.any(is_hard):
            yield number, np.flatnonzero(np.broadcast_to(is_hard, family.size))


def reads(layout: Layout, family: Family, sites: np.ndarray) -> sparse.csr_array:
    """A boolean matrix, the family's rows by all sites, of what each row reads among the mask `sites`."""
    owners = {}
    for variable, mask in layout.split(sites).items():
        if variable in family.expr.upstream and len(elements := np.flatnonzero(mask)):
            owners[variable] = pattern(
                elements, elements + layout.offset[variable], (variable.size, layout.size)
            )
    return Dependence(owners, layout.size).of(family.expr, family.size)


def linear(layout: Layout, expr: Expr, size: int) -> tuple[sparse.csr_array, np.ndarray] | None:
    """The matrix and the offsets, if the expression is affine in the flat state."""
    offset, terms = terms_of(expr)
    matrix, shift = sparse.csr_array((size, layout.size)), rows.column(offset, size)
    for coefficient, term in terms:
        if term.op != "read" or not term.args[0].is_const:
            return None
        source, slopes = term.data, rows.column(coefficient, size)
        elements = rows.column(term.args[0], size) + layout.offset.get(source, 0)
        width = layout.size if isinstance(source, Variable) else source.size
        picked = sparse.csr_array((slopes, (np.arange(size), elements)), (size, width))
        if isinstance(source, Variable):
            matrix = matrix + picked
        elif getattr(source, "kind", "") == "sum" and (
            inner := linear(layout, source.term, len(source.target))
        ):
            picked = picked @ pattern(source.target, np.arange(len(inner[1])), (source.size, len(inner[1])))
            matrix, shift = matrix + picked @ inner[0], shift + picked @ inner[1]
        else:
            return None
    return matrix, shift


class HardFactors:
    """Constraints, and the terms that can be minus infinity, with their rows numbered end to end.

    Attributes
    ----------
    families
        The hard rows of the graph's families.
    places
        For each of those, the number of the graph's family, and which of its rows they are.
    scope
        A boolean matrix, rows by sites, of the sites that decide whether a row holds. Sites whose
        bounds leave them one value are left out.
    """

    def __init__(self, graph: FactorGraph) -> None:
        self.graph, self.layout = graph, Layout(graph)
        self.places = list(_hard_rows(graph))
        self.families = [graph.families[number].take(chosen) for number, chosen in self.places]
        self.starts = np.cumsum([0, *(family.size for family in self.families)])
        self.size = int(self.starts[-1])
        self.free = self.layout.lower < self.layout.upper

    @cached_property
    def scope(self) -> sparse.csr_array:
        # In log(p * z), the value of a continuous p makes no difference to whether z is possible.
        soft = self.free & self.layout.discrete
        parts = [
            reads(self.layout, f, self.free if f.is_constraint or _switches_on_continuous(f.expr) else soft)
            for f in self.families
        ]
        return sparse.vstack(parts, format="csr")

    @cached_property
    def arity(self) -> np.ndarray:
        return np.diff(self.scope.indptr)

    def components(self, chosen: np.ndarray) -> np.ndarray:
        """A number for each site, shared by the sites that the rows in the mask `chosen` link."""
        row, site = self.scope[chosen].nonzero()
        first = np.arange(len(row)) - rows.occurrence(row)
        return connected_components(pattern(site[first], site, (self.layout.size,) * 2), directed=False)[1]

    def each(self, chosen: np.ndarray) -> Iterator[tuple[np.ndarray, Family]]:
        """The rows in the mask `chosen`, family by family, with their numbers."""
        for family, start in zip(self.families, self.starts, strict=False):
            if len(own := np.flatnonzero(chosen[start : start + family.size])):
                yield start + own, family if len(own) == family.size else family.take(own)

    def origins(self, chosen: np.ndarray) -> str:
        return ", ".join(dict.fromkeys(repr(family.origin) for _, family in self.each(chosen)))

    def without(self, chosen: np.ndarray) -> FactorGraph:
        """The graph without the constraints in the mask `chosen`, for moves that cannot break them."""
        families = list(self.graph.families)
        for (number, own), start in zip(self.places, self.starts, strict=False):
            if (dropped := chosen[start : start + len(own)]).any():
                families[number] = families[number].take(own[~dropped])
        kept = tuple(family for family in families if family.size)
        return replace(self.graph, families=kept)
