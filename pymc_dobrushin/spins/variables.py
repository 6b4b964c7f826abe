"""Ising, Potts, colouring and permutation variables: check the arguments, and find a possible start."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from pymc_dobrushin.errors import UnsupportedModelError
from pymc_dobrushin.graph.expr import call, read
from pymc_dobrushin.graph.factor_graph import FactorGraph
from pymc_dobrushin.graph.families import Family
from pymc_dobrushin.graph.nodes import Facts
from pymc_dobrushin.graph.sources import Variable
from pymc_dobrushin.settings import whole_number
from pymc_dobrushin.spins import distributions
from pymc_dobrushin.spins.graphs import Graph, as_graph, as_shape
from pymc_dobrushin.start import search

MAX_PERMUTED = 2000


@dataclass(frozen=True)
class _Sites:
    """A graph in a variable's shape, with flat bounds on its sites, which are equal where they are pinned."""

    name: str
    graph: Graph
    dims: tuple[str | None, ...] | None
    lower: np.ndarray
    upper: np.ndarray

    def label(self, site: int) -> str:
        return f"{self.name}{list(map(int, np.unravel_index(site, self.graph.shape)))}"

    def register(self, kind: Any, start: np.ndarray, beta: Any = 0.0, field: Any = 0.0, **kwargs: Any) -> Any:
        graph, model = self.graph, pm.modelcontext(None)
        dim = self.dims[0] if self.dims and len(self.dims) == 1 else None
        if dim and dim not in model.dim_lengths and graph.labels and not isinstance(graph.labels[0], tuple):
            model.add_coord(dim, graph.labels)
        arrays = (array.astype(np.int64).reshape(graph.shape) for array in (self.lower, self.upper, start))
        # A loop adds the same to every state's energy.
        kept = graph.edges[:, 0] != graph.edges[:, 1]
        parameters = graph.edges[kept], graph.weights[kept], beta, field, *arrays
        return kind(self.name, *parameters, dims=self.dims, shape=graph.shape, **kwargs)


def _shaped(graph: Any, weights: Any, shape: Any, dims: Sequence[str | None] | None) -> Graph:
    model = pm.modelcontext(None)
    lengths = [int(model.dim_lengths[d].eval()) if d in model.dim_lengths else None for d in dims or ()]
    shape = as_shape(shape) if shape is not None else tuple(lengths) if lengths and all(lengths) else None
    order = model.coords.get(dims[0]) if dims and len(dims) == 1 else None
    found = as_graph(graph, weights, shape and math.prod(shape), order)
    if not found.size:
        raise ValueError("`graph` has no nodes. If it has no edges, give their number as `shape`.")
    shape = shape or found.shape
    if math.prod(shape) != found.size:
        raise ValueError(f"`shape` or `dims` gives the shape {shape}, but the graph has {found.size} nodes.")
    if len(found.shape) == len(shape) and found.shape != shape:
        raise ValueError(f"`shape` or `dims` gives the shape {shape}, but the graph's is {found.shape}.")
    if dims and (
        len(dims) != len(shape) or any(n not in (None, k) for n, k in zip(lengths, shape, strict=True))
    ):
        raise ValueError(f"`dims` {tuple(dims)} does not fit the shape {shape}.")
    return replace(found, shape=shape, labels=found.labels or (list(order) if order else None))


def _node(every: np.ndarray, numbers: Mapping[Hashable, int], key: Any) -> int:
    if key in numbers:
        return numbers[key]
    try:
        return every[key].item()
    except (IndexError, ValueError):
        raise ValueError(f"`pinned` names {key!r}, which is not a node of the graph.") from None


def _pins(graph: Graph, pinned: Any) -> np.ndarray:
    """Each site's pinned value, or NaN."""
    if pinned is None or isinstance(pinned, Mapping):
        pins, numbers = np.full(graph.size, np.nan), {label: k for k, label in enumerate(graph.labels or ())}
        every = np.arange(graph.size).reshape(graph.shape)
        for key, value in (pinned or {}).items():
            pins[_node(every, numbers, key)] = value
        return pins
    if np.shape(pinned) != graph.shape:
        raise ValueError(
            f"`pinned` must be a dict, or an array of shape {graph.shape} with NaN at free sites."
        )
    return np.ma.asarray(pinned, float).filled(np.nan).ravel()


def _sites(name: str, graph: Any, values: range, pinned: Any, weights: Any, shape: Any, dims: Any) -> _Sites:
    dims = None if dims is None else (dims,) if isinstance(dims, str) else tuple(dims)
    graph = _shaped(graph, weights, shape, dims)
    pins = _pins(graph, pinned)
    is_free = np.isnan(pins)
    sites = _Sites(name, graph, dims, np.where(is_free, values[0], pins), np.where(is_free, values[-1], pins))
    if len(bad := np.flatnonzero(~is_free & ~np.isin(pins, values))):
        allowed = f"{values[0]} {'or' if len(values) == 2 else 'to'} {values[-1]}"
        raise ValueError(
            f"`pinned` sets {sites.label(bad[0])} to {pins[bad[0]]:g}, but its values are {allowed}."
        )
    return sites


def _fixed(name: str, argument: str, value: Any, shape: tuple[int, ...]) -> Any:
    """A parameter, broadcast to a shape. It may be pm.Data, but nothing random."""
    tensor = pt.as_tensor(value if isinstance(value, pt.Variable) else np.asarray(value, float))
    if any(isinstance(ancestor.type, RandomType) for ancestor in ancestors([tensor])):
        raise UnsupportedModelError(
            f"`{argument}` of {name!r} depends on a random variable. The normalising constant changes with "
            "it and is unknown, so the posterior would be wrong. Use a number or pm.Data."
        )
    now = np.asarray(tensor.eval(mode="FAST_COMPILE") if isinstance(value, pt.Variable) else tensor.data)
    if now.ndim > len(shape) or any(
        n not in (1, k) for n, k in zip(now.shape[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(
            f"`{argument}` of {name!r} has shape {now.shape}, which does not broadcast to {shape}."
        )
    if not np.isfinite(now).all():
        raise ValueError(f"`{argument}` of {name!r} must be finite. To fix a site's value, use `pinned`.")
    return pt.broadcast_to(pt.specify_shape(tensor, now.shape), shape) if now.shape != shape else tensor


def Ising(
    name: str,
    graph: Any,
    beta: Any,
    field: Any = 0,
    *,
    pinned: Any = None,
    weights: Any = None,
    shape: Any = None,
    dims: Any = None,
    initval: Any = None,
) -> Any:
    """Spins of -1 or +1 on a graph.

    Up to a constant, the log density is ``beta * sum(w_ij * s_i * s_j) + sum(field_i * s_i)``.

    Parameters
    ----------
    name : str
    graph : Graph, networkx graph, SciPy sparse matrix, or array of shape (m, 2)
        Undirected; an edge given both ways round counts once. A matrix's entries are its weights, and
        so is a networkx edge's attribute "weight".
    beta : float or pm.Data
        The inverse temperature. It cannot be random, because the normalising constant is unknown.
    field : float, array or pm.Data, default 0
        Broadcasts to the variable's shape. It is not multiplied by `beta`, and cannot be random.
    pinned : dict or array, optional
        Sites to hold fixed: values by node label or index, or an array with NaN at the free sites.
    weights : array of shape (m,), optional
        One for each edge, in the order of the graph's `edges`.
    shape, dims, initval : optional
        As for any PyMC variable. By default the shape is a lattice's, or else one axis of nodes.

    Examples
    --------
    >>> with pm.Model():
    ...     s = Ising("s", lattice(image.shape), beta=0.3)
    ...     pm.Normal("y", s, 1, observed=image)
    """
    sites = _sites(name, graph, range(-1, 2, 2), pinned, weights, shape, dims)
    beta, field = _fixed(name, "beta", beta, ()), _fixed(name, "field", field, sites.graph.shape)
    return sites.register(
        distributions.IsingDistribution,
        sites.upper,
        beta,
        field,
        initval=initval,
        default_transform=distributions.Up(),
    )


def Potts(
    name: str,
    graph: Any,
    q: int,
    beta: Any,
    field: Any = 0,
    *,
    pinned: Any = None,
    weights: Any = None,
    shape: Any = None,
    dims: Any = None,
    initval: Any = None,
) -> Any:
    """Colours 0 to q - 1 on a graph.

    Up to a constant, the log density is ``beta * sum(w_ij * (s_i == s_j)) + sum(field[i, s_i])``.

    Parameters
    ----------
    q : int
        The number of colours.
    field : float, array or pm.Data, default 0
        Broadcasts to the variable's shape followed by `q`.
    name, graph, beta, pinned, weights, shape, dims, initval
        As in `Ising`.
    """
    sites = _sites(name, graph, range(whole_number("q", q, 1)), pinned, weights, shape, dims)
    is_shared = (field.ndim if isinstance(field, pt.Variable) else np.ndim(field)) <= 1
    field = _fixed(name, "field", field, (q,) if is_shared else (*sites.graph.shape, q))
    beta = _fixed(name, "beta", beta, ())
    return sites.register(distributions.PottsDistribution, sites.lower, beta, field, initval=initval)


def _refuse_clashes(sites: _Sites) -> None:
    (first, second), pins = sites.graph.edges.T, np.where(sites.lower == sites.upper, sites.lower, np.nan)
    if len(loops := first[first == second]):
        raise ValueError(f"The graph has a self-loop at {sites.label(loops[0])}, so no colouring is proper.")
    if len(clash := sites.graph.edges[pins[first] == pins[second]]):
        a, b = map(sites.label, clash[0])
        raise ValueError(
            f"`pinned` gives both {a} and {b} the value {pins[clash[0, 0]]:g}, but they must differ."
        )


def Coloring(
    name: str,
    graph: Any,
    q: int,
    *,
    pinned: Any = None,
    shape: Any = None,
    dims: Any = None,
    initval: Any = None,
) -> Any:
    """A proper colouring with colours 0 to q - 1: neighbours differ, and all such states are equally likely.

    With fewer colours than the largest degree plus two, single sites may be frozen. `SystematicGibbs` then
    moves a small graph jointly. For a large one it proves that they are not, or warns, or refuses.

    Parameters
    ----------
    q : int
        The number of colours.
    name, graph, pinned, shape, dims, initval
        As in `Ising`. Weights play no part.
    """
    sites = _sites(name, graph, range(whole_number("q", q, 2)), pinned, None, shape, dims)
    _refuse_clashes(sites)
    edges, size = sites.graph.edges, sites.graph.size
    colours = Variable(name=name, size=size, serial=0, facts=Facts(0, q - 1, integer=True), shape=(size,))
    proper = Family(call("not", call("eq", *(read(colours, end) for end in edges.T))), len(edges), name, True)
    model = FactorGraph(
        (colours,), {colours: (sites.lower, sites.upper)}, (proper,) if len(edges) else (), {}
    )
    is_given = initval is not None and not isinstance(initval, str)
    start = np.broadcast_to(initval, sites.graph.shape).ravel() if is_given else sites.lower
    found = search(model, {colours: start}, [colours], np.random.default_rng(0))
    if not np.isfinite(model.log_density(found)):
        raise ValueError(
            f"No proper colouring of {name!r} with {q} colours was found. Allow more colours, pin fewer "
            "sites, or pass one as `initval`."
        )
    return sites.register(distributions.ColoringDistribution, found[colours], initval=initval)


def Permutation(name: str, n: int, *, pinned: Any = None, dims: Any = None, initval: Any = None) -> Any:
    """A uniform permutation of 0 to n - 1. Weight it with a likelihood or a pm.Potential.

    Parameters
    ----------
    n : int
        The number of items, at most 2,000.
    name, pinned, dims, initval
        As in `Ising`.
    """
    if whole_number("n", n, 1) > MAX_PERMUTED:
        raise ValueError(f"`n` is {n:,}, and the limit for a permutation is {MAX_PERMUTED:,}.")
    edges = np.column_stack(np.triu_indices(n, 1))
    sites = _sites(name, Graph(edges, np.ones(len(edges)), (n,)), range(n), pinned, None, None, dims)
    _refuse_clashes(sites)
    start, is_free = sites.lower.copy(), sites.lower < sites.upper
    start[is_free] = np.setdiff1d(np.arange(n), start[~is_free])
    return sites.register(distributions.PermutationDistribution, start, initval=initval)
