"""The joint draw of sites that are Gaussian given the rest."""

import numpy as np
from scipy import sparse

from pymc_dobrushin.backend.loops import assign
from pymc_dobrushin.backend.program import CLOCK, SALT, Machine, Stage, buffer, library
from pymc_dobrushin.blocks.elimination import Elimination, eliminate
from pymc_dobrushin.graph import rows, tensors
from pymc_dobrushin.graph.expr import Expr, coefficient_of, const, read, total
from pymc_dobrushin.graph.hessian import Hessian, weighted_product
from pymc_dobrushin.updates.update import DoesNotFit, Sites, Update

MAX_SETUP_OPERATIONS = 3e9

type Entries = tuple[np.ndarray, np.ndarray, Expr]


def _precision_entries(hessian: Hessian, budget: float) -> list[Entries]:
    """Rows, columns and values whose sum is the precision. A weight common to all rows is taken out."""
    found = []
    for size, expr, left, right in hessian.bends:
        weight, state = coefficient_of(expr)
        if not state.shape:
            gram = sparse.coo_array(weighted_product(left, rows.column(weight, size), right))
            found.append((gram.row, gram.col, const(gram.data) * state))
            continue
        first, second = sparse.coo_array(left), sparse.coo_array(right)
        if np.diff(left.indptr).astype(float) @ np.diff(right.indptr) > budget:
            raise DoesNotFit("its precision costs too much to assemble")
        i, j = rows.join(first.row, second.row, size)
        if len(i):
            found.append(
                (
                    first.col[i],
                    second.col[j],
                    const(first.data[i] * second.data[j]) * rows.take(expr, first.row[i]),
                )
            )
    return [entries for entries in found if len(entries[0])]


def _in_pattern(entries: list[Entries], plan: Elimination) -> Expr:
    rank, size = np.argsort(plan.order), len(plan.order)
    keys = np.repeat(np.arange(size), np.diff(plan.lower.indptr)) * size + plan.lower.indices
    parts = []
    for row, column, value in entries:
        kept = np.flatnonzero(rank[row] >= rank[column])
        if len(kept):
            slots = np.searchsorted(keys, rank[column[kept]] * size + rank[row[kept]])
            parts.append(tensors.sum_rows(rows.take(value, kept), slots, len(keys)))
    return total(parts)


def _gradient(hessian: Hessian, members: np.ndarray) -> Expr:
    parts = []
    for _, expr, matrix in hessian.slopes:
        entries = sparse.coo_array(matrix[:, members])
        if entries.nnz:
            term = const(entries.data) * rows.take(expr, entries.row)
            parts.append(tensors.reduce_rows("sum", term, entries.col.astype(int), len(members)))
    return total(parts)


def _by_row(lower: sparse.csc_array) -> list[np.ndarray]:
    column = np.repeat(np.arange(lower.shape[0]), np.diff(lower.indptr))
    places = np.flatnonzero(lower.indices != column)
    places = places[np.argsort(lower.indices[places], kind="stable")]
    starts = np.searchsorted(lower.indices[places], np.arange(lower.shape[0] + 1))
    return [array.astype(np.int32) for array in (starts, places, lower.indptr[column[places] + 1])]


def joint_draw(hessian: Hessian, budget: float) -> Update:
    """Draw the group together, in at most `budget` operations a sweep."""
    size, entries = hessian.group.size, _precision_entries(hessian, budget)
    is_constant = all(value.is_const for _, _, value in entries)
    row, column = (np.concatenate([np.zeros(0, int), *(part[k] for part in entries)]) for k in (0, 1))
    pattern = sparse.csr_array((np.ones(len(row), bool), (row, column)), shape=(size, size))
    plan = eliminate(pattern + pattern.T, MAX_SETUP_OPERATIONS if is_constant else budget, budget / 2)
    if plan is None:
        raise DoesNotFit("its factorisation would cost more than it saves")
    members, vector = plan.order, buffer(size)
    precision = _in_pattern(entries, plan)
    layout = plan.lower.indptr.astype(np.int32), plan.lower.indices.astype(np.int32), vector
    factor = np.array(rows.column(precision, plan.lower.nnz)) if is_constant else buffer(plan.lower.nnz)
    factorise = library("cholesky.factorise", 0, 0, factor, *layout, *_by_row(plan.lower))
    stages = []
    if not isinstance(factor, np.ndarray):
        stages += [assign(factor, precision), Stage.between(factorise, [0, size])]
    elif Machine().entry(factorise)(0, size):
        raise DoesNotFit("its precision is singular")
    stages.append(assign(vector, _gradient(hessian, members)))
    stages.append(Stage.between(library("cholesky.draw_step", CLOCK, SALT, factor, *layout), [0, size]))
    rank, group = np.argsort(members), hessian.group
    stages += [assign(v, v.elements + read(vector, rank[span])) for v, span in group.spans.items()]
    sites = tuple(Sites(v, np.arange(v.size), np.zeros(v.size, int)) for v in group.variables)
    return Update("joint normal", True, sites, tuple(stages), 1, lambda k: group.label(members[k]))
