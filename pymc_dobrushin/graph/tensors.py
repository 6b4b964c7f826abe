"""Array operations on tensors whose elements are one scalar expression."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from scipy import sparse

from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.expr import (
    IMPOSSIBLE,
    ONE,
    ZERO,
    Expr,
    call,
    clip,
    coefficient_of,
    const,
    factors_of,
    like,
    lookup,
    positions,
    product,
    read,
    terms_of,
    total,
    transform,
    where,
)
from pymc_dobrushin.graph.functions import REDUCTIONS
from pymc_dobrushin.graph.nodes import Source, reduced_facts, walk
from pymc_dobrushin.graph.sources import Reduction

MAX_UNROLLED = 8

_reductions: WeakValueDictionary[tuple[Any, ...], Reduction] = WeakValueDictionary()


@dataclass(frozen=True)
class Tensor:
    """The constants in `expr` broadcast to `shape`."""

    expr: Expr
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def value(self) -> np.ndarray:
        return np.broadcast_to(self.expr.data, self.shape)

    @property
    def flat(self) -> Expr:
        return rows.flatten(self.expr, self.shape)

    @property
    def places(self) -> np.ndarray:
        return np.arange(self.size).reshape(self.shape)


def constant(value: Any) -> Tensor:
    return Tensor(const(value) if np.size(value) else ZERO, np.shape(value))


def elementwise(function: Callable[..., Expr], *tensors: Tensor) -> Tensor:
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    return Tensor(function(*(tensor.expr for tensor in tensors)) if prod(shape) else ZERO, shape)


def rearrange(tensor: Tensor, move: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    """Apply an operation that only moves elements."""
    shape = np.shape(move(np.broadcast_to(np.int8(0), tensor.shape)))
    if not prod(shape):
        return Tensor(ZERO, shape)
    return Tensor(rows.map_constants(tensor.expr, lambda a: move(np.broadcast_to(a, tensor.shape))), shape)


def overlay(base: Tensor, patch: Tensor, places: np.ndarray) -> Tensor:
    """`base`, but with `patch`'s flat element `places[i]` wherever that is not negative."""
    if not patch.size or not base.size:
        return base
    moved = rearrange(patch, lambda array: array.ravel()[np.maximum(places, 0)])
    return Tensor(where(places >= 0, moved.expr, base.expr), base.shape)


def concatenate(tensors: Sequence[Tensor], axis: int) -> Tensor:
    starts = np.cumsum([0] + [tensor.size for tensor in tensors])
    places = np.concatenate([t.places + start for t, start in zip(tensors, starts, strict=False)], axis)
    result = None
    for tensor, start in zip(tensors, starts, strict=False):
        own = np.where(places < start + tensor.size, places - start, -1)
        if result is not None:
            result = overlay(result, tensor, own)
        elif tensor.size:
            result = rearrange(tensor, lambda array, own=own: array.ravel()[np.maximum(own, 0)])  # type: ignore[misc]
    return result or Tensor(ZERO, places.shape)


def reduce_rows(kind: str, term: Expr, target: np.ndarray, size: int) -> Expr:
    """Reduce the rows of `term` into a flat array, row i going to element `target[i]`."""
    ufunc, identity = REDUCTIONS[kind]
    if term.is_const or not len(target):
        result = np.full(size, identity)
        if len(target):
            ufunc.at(result, target, term.data)
        return const(result)
    if (np.diff(target) < 0).any():
        order = np.argsort(target, kind="stable")
        term, target = rows.take(term, order), target[order]
    counts = np.bincount(target, minlength=size)
    if counts.min() == counts.max() == 1 and size > 1:
        return term
    identity_key = (kind, term, positions(target), len(target), size)
    if (reduction := _reductions.get(identity_key)) is None:
        reduction = _reductions[identity_key] = Reduction(
            name=kind,
            size=size,
            serial=term.key,
            facts=reduced_facts(kind, term.facts, int(counts.min()), int(counts.max())),
            upstream=term.upstream,
            kind=kind,
            term=term,
            target=target,
        )
    return read(reduction, np.arange(size))


def sum_rows(expr: Expr, target: np.ndarray, size: int) -> Expr:
    """As `reduce_rows`, but term by term, with the factors common to all rows taken outside."""
    offset, terms = terms_of(expr)
    parts = [reduce_rows("sum", offset, target, size)]
    for coefficient, term in terms:
        outside = product(pair for pair in factors_of(term) if not pair[0].shape)
        inside = product(pair for pair in factors_of(term) if pair[0].shape)
        parts.append(outside * _sum_nonzero(rows.column(coefficient, len(target)), inside, target, size))
    return total(parts)


def _sum_nonzero(weights: np.ndarray, term: Expr, target: np.ndarray, size: int) -> Expr:
    if term.op == "read" and term.args[0].is_const:
        # One term for each element read, however often it occurs.
        where_from = rows.column(term.args[0], len(target))
        matrix = sparse.csr_array((weights, (target, where_from)), shape=(size, term.data.size))
        return matrix_times(matrix, term.data)
    kept = np.flatnonzero(weights)
    if not len(kept):
        return ZERO
    return reduce_rows("sum", const(weights[kept]) * rows.take(term, kept), target[kept], size)


def matrix_times(matrix: Any, source: Any) -> Expr:
    """A sparse constant matrix times a source."""
    matrix = sparse.csr_array(matrix)
    # A few zeros cost less than the gaps that they would leave in a vector loop.
    if np.count_nonzero(matrix.data) < 0.9 * matrix.nnz:
        matrix.eliminate_zeros()
    if not matrix.data.any():
        return ZERO
    target = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return reduce_rows("sum", const(matrix.data) * read(source, matrix.indices), target, matrix.shape[0])


def with_values(expr: Expr, values: Mapping[Source, Expr]) -> Expr:
    """The expression with each of these sources replaced by a flat expression, in reductions too."""

    def visit(node: Expr) -> Expr | None:
        if node.upstream.isdisjoint(values):
            return node
        if node.op != "read" or not node.data.depends_on(values):
            return None
        source, index = node.data, transform(node.args[0], visit)
        if source in values:
            flat = values[source]
        else:
            fold = sum_rows if source.kind == "sum" else partial(reduce_rows, source.kind)
            flat = fold(transform(source.term, visit), source.target, source.size)
        return rows.take(flat, index.data) if index.is_const else rows.row_at(flat, index, source.size)

    return transform(expr, visit)


def _varies_along(expr: Expr, ndim: int, axes: Sequence[int]) -> bool:
    shape = (1,) * (ndim - len(expr.shape)) + expr.shape
    return any(shape[axis] > 1 for axis in axes)


def _reduce_dense(kind: str, weights: Expr, term: Expr, shape: tuple[int, ...], axes: Sequence[int]) -> Expr:
    """Reduce `weights * term`, keeping the reduced axes and never expanding along the others."""
    own = np.broadcast_shapes(
        weights.shape, term.shape, tuple(n if i in axes else 1 for i, n in enumerate(shape))
    )
    kept = tuple(1 if i in axes else n for i, n in enumerate(own))
    if term is ONE:
        return const(np.broadcast_to(weights.data, own).sum(tuple(axes), keepdims=True))
    targets = np.broadcast_to(np.arange(prod(kept)).reshape(kept), own)
    dense = np.broadcast_to(weights.data, own)
    nonzero = np.count_nonzero(weights.data) / weights.data.size
    rows.check_size(int(nonzero * prod(own)))
    select: Any = np.nonzero(dense) if nonzero < 0.9 else ...
    flat = rows.map_constants(term, lambda array: np.broadcast_to(array, own)[select].ravel())
    target = targets[select].ravel()
    if kind == "sum":
        reduced = _sum_nonzero(dense[select].ravel(), flat, target, prod(kept))
    else:
        reduced = reduce_rows(kind, flat, target, prod(kept))
    return rows.map_constants(reduced, lambda array: array.reshape(kept))


def reduce(kind: str, tensor: Tensor, axes: Sequence[int] | None, keepdims: bool = False) -> Tensor:
    ndim = len(tensor.shape)
    axes = tuple(range(ndim)) if axes is None else tuple(axis % ndim for axis in axes)
    kept = tuple(1 if i in axes else n for i, n in enumerate(tensor.shape))
    length = prod(tensor.shape[axis] for axis in axes)
    if not tensor.size:
        expr = const(REDUCTIONS[kind][1])
    elif not axes or (kind in ("max", "min") and not _varies_along(tensor.expr, ndim, axes)):
        expr = tensor.expr
    elif kind == "logaddexp" and len(axes) == 1 and length <= MAX_UNROLLED:
        # Written out, the rows of a mixture or a softmax make one vector loop.
        expr = IMPOSSIBLE
        for k in range(length):
            expr = call(kind, expr, rearrange(tensor, partial(np.take, indices=[k], axis=axes[0])).expr)
    elif kind != "sum":
        expr = _reduce_dense(kind, ONE, tensor.expr, tensor.shape, axes) if length > 1 else tensor.expr
    else:
        offset, terms = terms_of(tensor.expr)
        parts = []
        for coefficient, term in [(offset, ONE), *terms]:
            inside = [pair for pair in factors_of(term) if _varies_along(pair[0], ndim, axes)]
            outside = product(pair for pair in factors_of(term) if pair not in inside)
            parts.append(outside * _reduce_dense(kind, coefficient, product(inside), tensor.shape, axes))
        expr = total(parts)
    result = Tensor(expr, kept)
    return result if keepdims else rearrange(result, lambda array: array.squeeze(axes))


def cumulate(kind: str, tensor: Tensor, axis: int) -> Tensor:
    if not tensor.size:
        return tensor
    stride = prod(tensor.shape[axis:][1:])
    depth = np.arange(tensor.size) // stride % tensor.shape[axis]
    target, step = rows.ranges(-depth, depth + 1)
    term = rows.take(tensor.flat, target + step * stride)
    flat = (
        sum_rows(term, target, tensor.size) if kind == "sum" else reduce_rows(kind, term, target, tensor.size)
    )
    return reshape(Tensor(flat, (tensor.size,)), tensor.shape)


def reshape(tensor: Tensor, shape: Any) -> Tensor:
    return rearrange(tensor, lambda array: array.reshape(shape))


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """The product over the last two axes."""
    (a, x), (b, y) = coefficient_of(left.expr), coefficient_of(right.expr)
    if not x.shape and not y.shape:
        scale = constant(Tensor(a, left.shape).value @ Tensor(b, right.shape).value)
        return Tensor(scale.expr * x * y, scale.shape)
    left = rearrange(left, lambda array: array[..., :, None, :])
    right = rearrange(right, lambda array: np.swapaxes(array, -1, -2)[..., None, :, :])
    return reduce("sum", elementwise(Expr.__mul__, left, right), [-1])


def sparse_matmul(matrix: Any, right: Tensor) -> Tensor:
    entries = sparse.coo_array(matrix)
    shape = (entries.shape[0], *right.shape[1:])
    width = prod(right.shape[1:])
    if not entries.nnz or not right.size:
        return Tensor(ZERO, shape)
    target, source = (
        (index.astype(int)[:, None] * width + np.arange(width)).ravel() for index in entries.coords
    )
    term = const(np.repeat(entries.data, width)) * rows.take(right.flat, source)
    return reshape(Tensor(sum_rows(term, target, prod(shape)), (prod(shape),)), shape)


def _in_range(index: Expr, length: int) -> tuple[Expr, Expr]:
    """An index that is safe to follow, and whether the given one was valid."""
    valid = call("and", call("le", -length, index), call("lt", index, length))
    return clip(where(call("lt", index, 0), index + length, index), 0, length - 1), valid


def gather(tensor: Tensor, indices: Sequence[slice | Tensor]) -> Tensor:
    """NumPy's indexing, with some indices latent. An index out of range gives NaN."""
    arrays = {axis: index for axis, index in enumerate(indices) if isinstance(index, Tensor)}
    latent = [axis for axis, index in arrays.items() if not index.expr.is_const]
    picks = np.broadcast_shapes(*(index.shape for index in arrays.values()))
    static = tuple(
        index
        if isinstance(index, slice)
        else np.zeros(picks, int)
        if axis in latent
        else index.value.astype(int)
        for axis, index in enumerate(indices)
    )
    shape = np.broadcast_to(np.int8(0), tensor.shape)[static].shape
    if not prod(shape):
        return Tensor(ZERO, shape)
    adjacent = max(arrays) - min(arrays) + 1 == len(arrays)
    trailing = len(shape) - len(picks) - (min(arrays) if adjacent else 0)
    safe, valid = {}, ONE
    for axis in latent:
        index = rows.map_constants(
            arrays[axis].expr, lambda array: array.reshape(array.shape + (1,) * trailing)
        )
        safe[axis], in_range = _in_range(index, tensor.shape[axis])
        valid = call("and", valid, in_range)

    def follow(node: Expr) -> Expr | None:
        if not node.shape:
            return node
        if not node.is_const:
            return None
        array = node.data.reshape((1,) * (len(tensor.shape) - len(node.shape)) + node.shape)
        moving = [axis for axis in latent if array.shape[axis] > 1]
        if not moving:
            return like(node, np.broadcast_to(array, tensor.shape)[static])
        k, span = ZERO, 1
        for axis in moving:
            k, span = k * array.shape[axis] + safe[axis], span * array.shape[axis]
        table = np.moveaxis(array, moving, range(-len(moving), 0)).ravel()
        fixed = tuple(1 if axis in moving else n for axis, n in enumerate(array.shape))
        base = np.broadcast_to(np.arange(prod(fixed)).reshape(fixed) * span, tensor.shape)[static]
        return lookup(like(node, table), positions(base), k, span)

    return Tensor(where(valid, transform(tensor.expr, follow), np.nan), shape)


def count_below(table: np.ndarray, value: Expr, test: str = "le") -> Expr:
    """How many entries of a sorted table pass `entry <= value`, or `<`, found by bisection."""
    steps = 2 ** np.arange(len(table).bit_length())[::-1]
    padded = const(np.concatenate([table, np.full(2 * steps[0], np.inf)]))
    count = ZERO
    for step in steps:
        count += call(test, lookup(padded, positions(step - 1), count, 2 * int(steps[0])), value) * step
    return call("min", count, len(table))


def is_polynomial(expr: Expr) -> bool:
    """Whether sums of this can be updated by difference without losing their small terms."""
    return all(
        node.op in ("const", "read", "lookup", "add", "symbol")
        or np.isfinite([node.lo, node.hi]).all()
        or (node.op == "mul" and min(node.data) >= 1)
        for node in walk([expr])
    )
