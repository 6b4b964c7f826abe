"""Sum out latent Poisson counts that are seen through thinning, so that they do not pin their rate."""

from dataclasses import replace

import numpy as np

from pymc_dobrushin.graph import algebra, families, rows, tensors
from pymc_dobrushin.graph.evaluate import Values, evaluate
from pymc_dobrushin.graph.expr import ONE, Expr, call, coefficient_of, product, terms_of, total
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.focus import focus
from pymc_dobrushin.graph.moves import single_sites
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.graph.tensors import Tensor
from pymc_dobrushin.updates.update import DoesNotFit

_NOT_POISSON = "given the rest, the counts are not independent and Poisson above a known number"


def _exponential(expr: Expr) -> Expr:
    """`exp`, with the logarithms in its argument undone, so that conjugacy stays visible."""
    offset, terms = terms_of(expr)
    logs = [(c, e) for c, e in terms if e.op in ("log", "log1p") and not c.shape]
    powers = [(e.args[0] + ONE if e.op == "log1p" else e.args[0], float(c.data)) for c, e in logs]
    return product(powers) * call("exp", offset + total(c * e for c, e in terms if (c, e) not in logs))


def summed_out(graph: FactorGraph, counts: Variable) -> FactorGraph:
    """The graph of the other variables' marginal law. It still lists `counts`, but nothing reads them."""
    lower, upper = graph.bounds[counts]
    if not (counts.discrete and np.isfinite(lower).all() and np.isinf(upper).all()):
        raise DoesNotFit(_NOT_POISSON)
    found = focus(graph, single_sites(graph, counts))
    factorials, slopes, marginal = [], [], []
    for edges in found.edges:
        weight, term = coefficient_of(edges.expr)
        line = algebra.line(term.args[0] if term.op == "gammaln" else edges.expr)
        if line is None or edges.is_constraint or edges.owner is not None or counts in edges.expr.upstream:
            raise DoesNotFit(_NOT_POISSON)
        if term.op != "gammaln":
            slopes.append(tensors.sum_rows(line[0], edges.site, counts.size))
            marginal.append(Tensor(line[1], (edges.size,)))
        elif line[0].equals(1) and not line[1].sources:
            shift = np.broadcast_to(evaluate(line[1], Values()), edges.size)
            factorials.append((edges.site, shift, rows.column(weight, edges.size)))
        else:
            raise DoesNotFit(_NOT_POISSON)
    # All the factorials must cancel but one, 1 / (count - lower)!, which this extra term takes away.
    factorials.append((np.arange(counts.size), 1 - lower, np.ones(counts.size)))
    site, shift, weight_of_row = map(np.concatenate, zip(*factorials, strict=True))
    log_rate = total(slopes)
    if np.bincount(rows.group_rows([site, shift], len(site))[0], weight_of_row).any() or not log_rate.sources:
        raise DoesNotFit(_NOT_POISSON)
    marginal.append(Tensor(log_rate * lower + _exponential(log_rate), (counts.size,)))
    kept = [family for family in graph.families if counts not in family.expr.upstream]
    return replace(
        graph, families=(*kept, *(f for part in marginal for f in families.split(part, counts.name)))
    )
