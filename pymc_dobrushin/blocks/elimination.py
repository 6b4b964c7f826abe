"""An order in which to factorise a sparse symmetric matrix, found within a budget of operations."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Elimination:
    """Row k of the permuted matrix is row `order[k]`. `lower` has the pattern of its Cholesky factor."""

    order: np.ndarray
    lower: sparse.csc_array


def _is_local_minimum(graph: sparse.csr_array, priority: np.ndarray) -> np.ndarray:
    return np.minimum.reduceat(priority[graph.indices], graph.indptr[:-1]) == priority


def eliminate(matrix: sparse.csr_array, max_operations: float, max_entries: float) -> Elimination | None:
    """Minimum degree, taking in each round many nodes that are not neighbours. None if over budget."""
    size = matrix.shape[0]
    graph = sparse.csr_array(matrix.astype(bool) + sparse.eye_array(size, dtype=bool))
    left, tiebreak = np.arange(size), np.random.default_rng(0).permutation(size)
    order, below, above = [], [], []
    operations = entries = 0.0
    while len(left):
        degree = np.diff(graph.indptr).astype(np.int64)
        count = len(left)
        is_dense = graph.nnz > 0.5 * count**2
        if is_dense:
            chosen = np.arange(count)
            operations, entries = operations + count**3 / 6, entries + count**2 / 2
        else:
            is_low = degree <= max(1.5 * degree.min() + 1, np.quantile(degree, 0.25))
            chosen = np.flatnonzero(is_low & _is_local_minimum(graph, degree * size + tiebreak[left]))
            operations, entries = operations + (degree[chosen] ** 2).sum() / 2, entries + degree[chosen].sum()
        if operations > max_operations or entries + (0 if is_dense else graph.nnz / 4) > max_entries:
            return None
        column, row = np.triu_indices(count) if is_dense else graph[chosen].nonzero()
        order.append(left[chosen])
        above.append(left[chosen][column])
        below.append(left[row])
        rest = np.setdiff1d(np.arange(count), chosen, assume_unique=True)
        border = graph[chosen][:, rest]
        graph, left = sparse.csr_array(graph[rest][:, rest] + border.T @ border), left[rest]
    rank = np.argsort(np.concatenate(order))
    places = rank[np.concatenate(below)], rank[np.concatenate(above)]
    lower = sparse.csc_array((np.ones(len(places[0])), places), shape=(size, size))
    lower.sort_indices()
    return Elimination(np.concatenate(order), lower)
