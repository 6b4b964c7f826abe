"""An indicator drawn with its coefficient, which would otherwise hold it in place."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pymc_dobrushin.backend.program import buffer
from pymc_dobrushin.graph import algebra
from pymc_dobrushin.graph.expr import ONE, ZERO, Expr, at, symbol
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.focus import Edges
from pymc_dobrushin.graph.moves import Assignment, single_sites
from pymc_dobrushin.graph.nodes import walk
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.updates.conditional import Conditional
from pymc_dobrushin.updates.tables import Column
from pymc_dobrushin.updates.update import DoesNotFit, Update

_INDICATOR = "indicator"


def partners(graph: FactorGraph, variables: Sequence[Variable]) -> Iterator[tuple[Variable, Variable]]:
    """Each binary and real variable that are somewhere read element by element together."""
    indices: list[set[tuple[Variable, Expr]]] = [
        {(n.data, n.args[0]) for n in walk([expr]) if n.op == "read" and n.args[0].is_const}
        for expr in graph.expressions
    ]
    for switch in (v for v in variables if v.discrete and v.elements.is_boolean):
        for value in (v for v in variables if not v.discrete and v.size == switch.size):
            if any(
                (value, index) in reads for reads in indices for source, index in reads if source is switch
            ):
                yield switch, value


def indicator_draw(graph: FactorGraph, switch: Variable, value: Variable) -> Update:
    """Element by element: the indicator with a Gaussian coefficient integrated out, then the coefficient."""
    lower, upper = graph.bounds[switch]
    if (
        switch.size != value.size
        or value.discrete
        or not (switch.discrete and (lower == 0).all() and (upper == 1).all())
    ):
        raise DoesNotFit("it is not a binary and a real variable of one size")
    move = single_sites(graph, value)
    flip = Assignment(switch, np.arange(switch.size), symbol(_INDICATOR, 0, 1, integer=True))
    site = Conditional(graph, replace(move, assignments=(flip, *move.assignments)))
    x = site.x
    columns: list[list[Edges]] = [[] for _ in range(5)]
    sets_precision = False
    for edges in site.terms:
        off, on = (algebra.separate(at(edges.expr, k, _INDICATOR)) for k in (0, 1))
        if off is None or on is None or not off.keys() | on.keys() <= {ONE, x, x**2}:
            raise DoesNotFit("the coefficient is not Gaussian")
        parts = [case.get(basis, ZERO) for case in (off, on) for basis in (x, x**2)]
        sets_precision |= parts[1] is not parts[3]
        for column, part in zip(columns, [*parts, on.get(ONE, ZERO) - off.get(ONE, ZERO)], strict=True):
            column += [] if part.equals(0) else [replace(edges, expr=part)]
    if not site.spans(-np.inf, np.inf) or not sets_precision:
        raise DoesNotFit("the indicator does not switch an unconstrained coefficient")
    indicators = site.drawn[_INDICATOR] = buffer(site.size)
    kernel = "normal.draw_indicator_and_normal"
    update = site.from_statistics("indicator with normal", list(map(Column, columns)), kernel, indicators)
    return replace(update, note="each indicator is drawn with its coefficient integrated out")
