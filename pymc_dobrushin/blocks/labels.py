"""Give each observation of a mixture likelihood the label that PyMC sums out.

Given the labels the components separate, so their parameters get closed forms or are log-concave.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_dobrushin.graph import families, rows
from pymc_dobrushin.graph.expr import (
    Expr,
    call,
    coefficient_of,
    like,
    lookup,
    positions,
    summands,
    total,
    unify,
    where,
)
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.nodes import Facts
from pymc_dobrushin.graph.sources import Callback, Reduction, Variable
from pymc_dobrushin.graph.tensors import Tensor
from pymc_dobrushin.updates.update import DoesNotFit

MIN_ROWS, MAX_COMPONENTS = 64, 64
# A mixture prior has about as many unknowns as rows, and there a label would hold its site in place.
ROWS_PER_UNKNOWN = 4
NOTE = "each observation's component, which makes the other updates cheaper"


def _components(term: Expr) -> list[Expr]:
    """The terms that this is the log of a sum of exponentials of."""
    source = term.data if term.op == "read" and term.args[0].is_const else None
    if isinstance(source, Reduction) and source.kind == "logaddexp":
        counts = np.diff(source.starts)
        if counts.min() == counts.max() <= MAX_COMPONENTS:
            return [rows.take(source.term, source.starts[term.args[0].data] + k) for k in range(counts[0])]
    return summands(term)


def _chosen(components: Sequence[Expr], label: Variable) -> Expr:
    """Each row's own component: by a lookup if they share a formula, which costs no more for many."""
    count = len(components)

    def table(constants: Sequence[Expr]) -> Expr:
        if all(constant is constants[0] for constant in constants):
            return constants[0]
        stacked = np.column_stack(np.broadcast_arrays(*(constant.data for constant in constants)))
        starts = positions(np.arange(len(stacked)) * count)
        return lookup(like(constants[0], stacked.ravel()), starts, label.elements, count)

    cases = (where(call("eq", label.elements, k), part, 0) for k, part in enumerate(components))
    return unify(components, table) or total(cases)


def labelled(graph: FactorGraph, family: Family) -> FactorGraph:
    """The graph with one more variable, which is last. Summed over it, the density is as before."""
    weight, term = coefficient_of(family.expr)
    if family.is_constraint or family.size < MIN_ROWS or len(components := _components(term)) < 2:
        raise DoesNotFit("it is no large mixture")
    repeats, upstream = rows.column(weight, family.size), term.upstream
    if not (weight.facts.integer and weight.lo > 0 and repeats.mean() < 20):
        raise DoesNotFit("its rows are not single observations")
    size, unknowns = int(repeats.sum()), sum(s.size for s in upstream if isinstance(s, Variable))
    if size < ROWS_PER_UNKNOWN * unknowns or any(isinstance(source, Callback) for source in upstream):
        raise DoesNotFit("labels would not help")
    facts = Facts(0, len(components) - 1, integer=True)
    name = f"component of {family.origin}"
    name += "'" * sum(variable.name.startswith(name) for variable in graph.variables)
    serial = max(variable.serial for variable in graph.variables) + 1
    label = Variable(name=name, size=size, serial=serial, shape=(size,), facts=facts)
    each = np.repeat(np.arange(family.size), repeats.astype(int))
    chosen = _chosen([rows.take(part, each) for part in components], label)
    parts = families.split(Tensor(chosen, (size,)), family.origin)
    if any(part.is_constraint for part in parts):
        raise DoesNotFit("its components have supports of their own")
    return replace(
        graph,
        variables=(*graph.variables, label),
        bounds={**graph.bounds, label: (np.zeros(size), np.full(size, facts.hi))},
        families=(*(other for other in graph.families if other is not family), *parts),
    )
