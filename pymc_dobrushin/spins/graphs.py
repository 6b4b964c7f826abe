"""Graphs in the forms that users bring, reduced to one."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
from scipy import sparse

from pymc_dobrushin.settings import whole_number


@dataclass(frozen=True)
class Graph:
    """An undirected graph whose nodes are the elements of an array, in C order.

    Attributes
    ----------
    edges : ndarray of shape (m, 2)
        The flat numbers of each edge's ends. No edge occurs twice.
    weights : ndarray of shape (m,)
    shape : tuple of int
        The shape of a variable on this graph.
    labels : list, optional
        The nodes' names, in order.
    """

    edges: np.ndarray
    weights: np.ndarray
    shape: tuple[int, ...]
    labels: list[Any] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def as_shape(shape: Any) -> tuple[int, ...]:
    return tuple(whole_number("shape", n, 1) for n in (shape if np.ndim(shape) else [shape]))


def lattice(shape: int | Sequence[int], periodic: bool = False) -> Graph:
    """The square lattice, in any number of dimensions.

    Parameters
    ----------
    shape : int or tuple of int
        The number of sites along each axis. Variables on the lattice have this shape.
    periodic : bool, default False
        Join opposite faces. An axis shorter than 3 gains no edge by that.
    """
    shape = as_shape(shape)
    number, parts = np.arange(math.prod(shape)).reshape(shape), [np.zeros((0, 2), int)]
    for axis, length in enumerate(shape):
        here = np.arange(length if periodic and length > 2 else length - 1)
        parts.append(np.column_stack([number.take(k, axis).ravel() for k in (here, (here + 1) % length)]))
    edges = np.concatenate(parts)
    return Graph(edges, np.ones(len(edges)), shape)


def _weights(weights: Any, count: int) -> np.ndarray:
    try:
        found = np.broadcast_to(np.asarray(weights, float), count)
    except (TypeError, ValueError):
        raise ValueError(f"`weights` must be numbers, one for each of the {count} edges.") from None
    if not np.isfinite(found).all():
        raise ValueError("The edges' weights must be finite.")
    return found


def _from_edges(edges: Any, weights: Any, size: int | None) -> Graph:
    edges = np.asarray(edges)
    edges = edges if edges.size else np.zeros((0, 2), int)
    if edges.ndim != 2 or edges.shape[1] != 2 or edges.dtype.kind not in "iuf":
        raise ValueError(
            "`graph` must be a networkx graph, a SciPy sparse matrix, a lattice, or an array of shape (m, 2) "
            "that numbers each edge's ends. Wrap a dense adjacency matrix in scipy.sparse.csr_array."
        )
    if not (np.isfinite(edges) & (edges >= 0) & (edges == np.floor(edges))).all():
        raise ValueError("The ends of edges must be whole numbers from 0.")
    edges, weights = np.sort(edges.astype(np.int64), axis=1), _weights(weights, len(edges))
    least = int(edges.max(initial=-1)) + 1
    if size is not None and size < least:
        raise ValueError(f"An edge ends at node {least - 1}, but `shape` or `dims` gives {size} nodes.")
    # An edge listed both ways round is one edge.
    _, first, same = np.unique(edges @ [least, 1], return_index=True, return_inverse=True)
    if len(differs := np.flatnonzero(~np.isclose(weights, weights[first][same], atol=0))):
        raise ValueError(f"The edge {tuple(edges[differs[0]].tolist())} has two different weights.")
    kept = first[weights[first] != 0]
    return Graph(edges[kept], weights[kept], (least if size is None else size,))


def _from_matrix(matrix: Any) -> Graph:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"An adjacency matrix must be square, not of shape {matrix.shape}.")
    entries = sparse.coo_array(matrix, copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    return _from_edges(np.column_stack(entries.coords), entries.data, matrix.shape[0])


def as_graph(graph: Any, weights: Any, size: int | None, order: Sequence[Hashable] | None) -> Graph:
    """`size` is the number of nodes, and `order` their labels, where the model says so."""
    if isinstance(graph, nx.Graph):
        if graph.is_directed():
            raise ValueError("`graph` must be undirected: pass `graph.to_undirected()`.")
        orders: tuple[list[Any], ...] = (list(order or ()), list(range(len(graph))), list(graph))
        labels = next(o for o in orders if len(o) == len(graph) and set(o) == set(graph))
        number = {label: k for k, label in enumerate(labels)}
        listed = list(graph.edges(data="weight", default=1.0))
        ends = np.sort(np.reshape([(number[a], number[b]) for a, b, _ in listed], (-1, 2))).astype(int)
        values = _weights([weight for *_, weight in listed] if weights is None else weights, len(listed))
        found = _from_matrix(sparse.coo_array((values, tuple(ends.T)), (len(labels),) * 2))
        return Graph(found.edges, found.weights, found.shape, labels)
    if sparse.issparse(graph):
        if weights is not None:
            raise ValueError("A sparse matrix's entries are its weights, so leave out `weights`.")
        return _from_matrix(graph)
    if isinstance(graph, Graph):
        values = _weights(graph.weights if weights is None else weights, len(graph.edges))
        return Graph(graph.edges[values != 0], values[values != 0], graph.shape, graph.labels)
    return _from_edges(graph, 1.0 if weights is None else weights, size)
