"""Shorten a factor graph without changing its density, so that a sweep need not revisit the data."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from pymc_dobrushin.graph import families, rows, tensors
from pymc_dobrushin.graph.expr import (
    Expr,
    call,
    coefficient_of,
    const,
    factors_of,
    product,
    terms_of,
    total,
)
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.nodes import Source, walk
from pymc_dobrushin.graph.sources import Reduction, Variable
from pymc_dobrushin.graph.tensors import Tensor

MAX_DENSE, MAX_FLOPS = 40_000_000, 2e10


def _distinct(exprs: list[Expr], size: int) -> tuple[np.ndarray, np.ndarray]:
    columns = dict.fromkeys(column for expr in exprs for column in rows.columns_of(expr))
    return rows.group_rows([column.data for column in columns], size)


def _is_polynomial(expr: Expr) -> bool:
    terms = [source.term for source in expr.upstream if isinstance(source, Reduction)]
    return all(
        node.op in ("const", "read", "add") or (node.op == "mul" and min(node.data) >= 1)
        for node in walk([expr, *terms])
    )


def _with_gaussian_tails(graph: FactorGraph) -> set[Source]:
    terms = (coefficient_of(family.expr) for family in graph.families if not family.is_constraint)
    squares = (
        base for weight, term in terms if weight.hi < 0 for base, power in factors_of(term) if power == 2
    )
    return set().union(*(base.upstream for base in squares if _is_polynomial(base)))


def _one_signed(family: Family, tame: set[Source]) -> list[Family]:
    """As softplus(u) = softplus(-u) + u, both outcomes of a logistic likelihood can share one term.

    The two parts cancel where u is huge, so u must be a polynomial in variables that never get there.
    """
    weight, term = coefficient_of(family.expr)
    if term.op != "softplus":
        return [family]
    (argument,) = term.args
    leading, variables = (
        terms_of(argument)[1][0][0],
        {s for s in argument.upstream if isinstance(s, Variable)},
    )
    if leading.lo >= 0 or any(v.discrete or v not in tame for v in variables) or not _is_polynomial(argument):
        return [family]
    is_flipped = leading.data < 0
    expr = weight * (call("softplus", argument * np.where(is_flipped, -1, 1)) + argument * is_flipped)
    return families.split(Tensor(expr, (family.size,)), family.origin)


def _without_repeats(family: Family) -> Family:
    weight, term = coefficient_of(family.expr)
    group, first = _distinct([term], family.size)
    if len(first) > 0.75 * family.size and not _is_unsorted_sum(term):
        return family
    summed = const(np.bincount(group, rows.column(weight, family.size)))
    return replace(family, expr=summed * rows.take(term, first), size=len(first))


def _is_unsorted_sum(term: Expr) -> bool:
    """In the order of the sums that they read, rows make vector loops."""
    columns = rows.columns_of(term)
    return len(columns) == 1 and any(isinstance(source, Reduction) for source in term.sources)


def _features(term: Expr, size: int) -> tuple[sparse.csr_array, Expr] | None:
    """A term as a constant matrix times a few functions of the state that all rows share."""
    if not term.shape:
        return sparse.csr_array(np.ones((size, 1))), term
    source = term.data if term.op == "read" and term.args[0].is_const else None
    if not isinstance(source, Reduction) or source.kind != "sum":
        return None
    count, (weight, inner) = len(source.target), coefficient_of(source.term)
    group, first = _distinct([inner], count)
    matrix = sparse.csr_array((rows.column(weight, count), (source.target, group)), (source.size, len(first)))
    return matrix[term.args[0].data], rows.take(inner, first)


def _times_features(matrix: np.ndarray, shared: list[tuple[int, Expr]]) -> Expr:
    """The last column is a constant, and the others multiply the features."""
    parts, start = [const(matrix[:, -1])], 0
    for width, feature in shared:
        row, k = np.nonzero(matrix[:, start : start + width])
        if len(row):
            parts.append(
                tensors.sum_rows(const(matrix[row, start + k]) * rows.take(feature, k), row, len(matrix))
            )
        start += width
    return total(parts)


def _least_squares(family: Family) -> list[Family] | None:
    """Replace the rows of a sum of squares by the R of their QR decomposition.

    Unlike expanded sums of products, this loses no precision when the fit is good. Terms that are the
    same within groups of rows are eliminated group by group; the rest is one dense matrix.
    """
    weight, term = coefficient_of(family.expr)
    squares = [base for base, power in factors_of(term) if power == 2 and base.shape]
    if len(squares) != 1 or weight.hi >= 0:
        return None
    size, scale = family.size, product(pair for pair in factors_of(term) if pair[0] is not squares[0])
    offset, terms = terms_of(squares[0])
    found = {e: None if scale.shape else _features(e, size) for _, e in terms}
    local = [(c, e) for c, e in terms if found[e] is None]
    blocks = [(c, pair) for c, e in terms if (pair := found[e]) is not None]
    shared = [(matrix.shape[1], feature) for _, (matrix, feature) in blocks]
    group, first = _distinct([scale, *(e for _, e in local)], size)
    width = len(local) + sum(count for count, _ in shared) + 1
    before = size * (len(local) + 1) + sum(matrix.nnz for _, (matrix, _) in blocks)
    if len(first) * (len(local) + 1) > 0.6 * size or size * width > MAX_DENSE or size * width**2 > MAX_FLOPS:
        return None
    table = np.column_stack(
        [rows.column(c, size) for c, _ in local]
        + [rows.column(c, size)[:, None] * matrix.toarray() for c, (matrix, _) in blocks]
        + [rows.column(offset, size)]
    )
    table = np.asfortranarray(table * np.sqrt(-rows.column(weight, size))[:, None])
    if not np.isfinite(table).all():
        return None
    noise = 1e-13 * np.linalg.norm(table, axis=0)
    noise[-1] = 0
    collect = sparse.csr_array((np.ones(size), (group, np.arange(size))))
    scale, parts, after = rows.take(scale, first), [], 0
    original = np.sqrt(collect @ table[:, : len(local)] ** 2)
    for k in range(len(local)):
        length = np.sqrt(collect @ table[:, k] ** 2)
        unit = table[:, k] / np.where(length > 1e-13 * original[:, k], length, np.inf)[group]
        factor = collect @ (unit[:, None] * table[:, k:])
        table[:, k:] -= unit[:, None] * factor[group]
        own = total(const(factor[:, j]) * rows.take(e, first) for j, (_, e) in enumerate(local[k:]))
        parts.append(
            Tensor(-scale * (own + _times_features(factor[:, len(local) - k :], shared)) ** 2, (len(first),))
        )
        after += int(np.count_nonzero(factor))
    rest = table[:, len(local) :]
    if shared:
        factor = linalg.qr(rest, mode="r")[0][: rest.shape[1]]
        factor[np.abs(factor) < noise[len(local) :]] = 0
        factor *= np.where(np.diagonal(factor) < 0, -1, 1)[:, None]
        is_fit = factor[:, :-1].any(axis=1)
        parts.append(Tensor(-scale * _times_features(factor[is_fit], shared) ** 2, (int(is_fit.sum()),)))
        parts.append(Tensor(scale * -(factor[~is_fit, -1] ** 2).sum(), ()))
        after += int(np.count_nonzero(factor))
    else:
        parts.append(Tensor(scale * -(collect @ rest[:, 0] ** 2), (len(first),)))
    if after > 0.6 * before:
        return None
    return [piece for part in parts for piece in families.split(part, family.origin)]


def _shortened(family: Family) -> Iterator[Family]:
    if family.size > 1:
        yield from map(_without_repeats, _least_squares(family) or [family])
    else:
        yield family


def compress(graph: FactorGraph) -> FactorGraph:
    """The same density, in as few rows as exact algebra allows."""
    kept = [f for f in graph.families if f.is_constraint or f.origin in graph.fallbacks]
    tame = _with_gaussian_tails(graph)
    terms = families.merge(part for f in graph.families if f not in kept for part in _one_signed(f, tame))
    return replace(graph, families=(*kept, *(short for family in terms for short in _shortened(family))))
