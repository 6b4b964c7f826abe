"""PyTensor's tensor Ops as operations on `Tensor`. A rule takes the node, then its lowered inputs."""

from collections.abc import Callable
from functools import partial, singledispatch
from typing import Any

import numpy as np
from pymc.distributions.dist_math import SplineWrapper
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.raise_op import CheckAndRaise
from pytensor.sparse.math import Dot as SparseDot
from pytensor.sparse.math import StructuredDot
from pytensor.tensor import basic, extra_ops, special, subtensor
from pytensor.tensor import math as ptm
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.xtensor.basic import TensorFromXTensor, XTensorFromTensor
from scipy import sparse

from pymc_dobrushin.graph import rows, tensors
from pymc_dobrushin.graph.expr import ZERO, Expr, call, const, lookup, positions, truth, where
from pymc_dobrushin.graph.scalar_ops import NoRule, lower_scalar
from pymc_dobrushin.graph.tensors import Tensor, constant, elementwise, rearrange


class Ragged(Exception):
    """An output's shape depends on a free variable."""


def _fixed(value: Any, variable: Any) -> Any:
    """The value of an input that decides a shape."""
    if not isinstance(value, Tensor):
        return value
    if not value.expr.is_const:
        raise Ragged
    return value.value.astype(variable.type.dtype)[()]


@singledispatch
def lower_op(op: Any, node: Any, *inputs: Any) -> Any:
    raise NoRule


def _rule(*classes: type) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        for cls in classes:
            lower_op.register(cls, function)
        return function

    return register


@_rule(Elemwise)
def _elemwise(op: Any, node: Any, *inputs: Tensor) -> Tensor:
    return elementwise(partial(lower_scalar, op.scalar_op, node.outputs[0].dtype), *inputs)


@_rule(
    ViewOp,
    DeepCopyOp,
    CheckAndRaise,
    SpecifyShape,
    basic.ScalarFromTensor,
    basic.TensorFromScalar,
    TensorFromXTensor,
    XTensorFromTensor,
)
def _identity(op: Any, node: Any, x: Any, *_: Any) -> Any:
    return x


@_rule(Shape, Shape_i)
def _shape(op: Any, node: Any, x: Any) -> Tensor:
    return constant(x.shape[op.i] if isinstance(op, Shape_i) else x.shape)


@_rule(basic.AllocEmpty)
def _empty(op: Any, node: Any, *sizes: Tensor) -> Tensor:
    return Tensor(ZERO, tuple(int(_fixed(*pair)) for pair in zip(sizes, node.inputs, strict=True)))


@_rule(basic.Alloc)
def _alloc(op: Any, node: Any, x: Tensor, *sizes: Tensor) -> Tensor:
    target = [_fixed(*pair) for pair in zip(sizes, node.inputs[1:], strict=True)]
    return rearrange(x, lambda array: np.broadcast_to(array, target))


@_rule(DimShuffle)
def _dimshuffle(op: Any, node: Any, x: Tensor) -> Tensor:
    sizes = [1 if axis == "x" else x.shape[axis] for axis in op.new_order]
    return rearrange(x, lambda array: array.transpose([*op.shuffle, *op.drop]).reshape(sizes))


@_rule(Reshape, basic.ExtractDiag, basic.Split, extra_ops.Repeat, JoinDims, SplitDims)
def _move(op: Any, node: Any, x: Tensor, *others: Any) -> list[Tensor]:
    fixed = [np.asarray(_fixed(*pair)) for pair in zip(others, node.inputs[1:], strict=True)]

    def perform(which: int, array: np.ndarray) -> np.ndarray:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        op.perform(node, [array, *fixed], storage)
        return storage[which][0]

    return [rearrange(x, partial(perform, which)) for which in range(len(node.outputs))]


def _indices(op: Any, variables: Any, values: Any) -> tuple[Any, ...]:
    """Slices and arrays, but a `Tensor` for each latent integer index."""
    flat = [
        value if not value.expr.is_const and variable.type.dtype != "bool" else _fixed(value, variable)
        for value, variable in zip(values, variables, strict=True)
    ]
    indices = subtensor.unflatten_index_variables(flat, op.idx_list)
    for index in indices:
        ends = (index.start, index.stop, index.step) if isinstance(index, slice) else ()
        if any(isinstance(end, Tensor) for end in ends):
            raise Ragged
    return indices


@_rule(subtensor.Subtensor, subtensor.AdvancedSubtensor)
def _subtensor(op: Any, node: Any, x: Tensor, *values: Tensor) -> Tensor:
    return _index(x, _indices(op, node.inputs[1:], values))


def _index(x: Tensor, indices: tuple[Any, ...]) -> Tensor:
    if not any(isinstance(index, Tensor) for index in indices):
        return rearrange(x, lambda array: array[indices])
    expanded: list[Any] = []
    for index in indices:
        if isinstance(index, slice | Tensor):
            expanded.append(index)
        else:
            expanded += map(constant, np.nonzero(index) if index.dtype == bool else [index])
    return tensors.gather(x, expanded)


@_rule(subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)
def _scatter(op: Any, node: Any, x: Tensor, y: Tensor, *values: Tensor) -> Tensor:
    indices = _indices(op, node.inputs[2:], values)
    overwrite = op.set_instead_of_inc or getattr(op, "ignore_duplicates", False)
    if any(isinstance(index, Tensor) for index in indices):
        return _scatter_to_latent(op, x, y, _index(Tensor(positions(x.places), x.shape), indices))
    target = np.asarray(x.places[indices])
    if not target.size:
        return x
    y = Tensor(y.expr, target.shape)
    if overwrite or len(np.unique(target)) == target.size:
        places = np.full(x.size, -1)
        places[target.ravel()] = np.arange(target.size)
        if op.set_instead_of_inc:
            return tensors.overlay(x, y, places.reshape(x.shape))
        added = tensors.overlay(Tensor(ZERO, x.shape), y, places.reshape(x.shape))
    else:
        added = tensors.reshape(Tensor(tensors.sum_rows(y.flat, target.ravel(), x.size), (x.size,)), x.shape)
    return elementwise(Expr.__add__, x, added)


def _scatter_to_latent(op: Any, x: Tensor, y: Tensor, target: Tensor) -> Tensor:
    if (op.set_instead_of_inc or getattr(op, "ignore_duplicates", False)) and target.size > 1:
        raise NoRule
    place, values = target.flat, Tensor(y.expr, target.shape).flat
    pairs, elements = rows.candidates(place, target.size, x.size)
    hit = call("eq", rows.take(place, pairs), elements)

    def spread(term: Expr) -> Expr:
        return tensors.reshape(Tensor(tensors.sum_rows(term, elements, x.size), (x.size,)), x.shape).expr

    added = spread(hit * rows.take(values, pairs))
    return Tensor(where(spread(hit), added, x.expr) if op.set_instead_of_inc else x.expr + added, x.shape)


@_rule(basic.Join)
def _join(op: Any, node: Any, *inputs: Tensor) -> Tensor:
    return tensors.concatenate(inputs, op.axis)


@_rule(basic.MakeVector)
def _make_vector(op: Any, node: Any, *inputs: Tensor) -> Tensor:
    return tensors.concatenate([Tensor(x.expr, (1,)) for x in inputs], 0) if inputs else constant([])


@_rule(CAReduce)
def _reduce(op: Any, node: Any, x: Tensor) -> Tensor:
    kinds = {"Add": "sum", "Mul": "prod", "Maximum": "max", "Minimum": "min", "AND": "min", "OR": "max"}
    name = type(op.scalar_op).__name__
    if name not in kinds:
        raise NoRule
    if name in ("AND", "OR"):
        if not isinstance(op, ptm.All | ptm.Any) and not x.expr.is_boolean:
            raise NoRule
        x = elementwise(truth, x)
    result = tensors.reduce(kinds[name], x, op.axis)
    return (
        result if x.size or name not in ("AND", "OR") else Tensor(constant(name == "AND").expr, result.shape)
    )


@_rule(ptm.Argmax)
def _argmax(op: Any, node: Any, x: Tensor) -> Tensor:
    axes = tuple(range(len(x.shape))) if op.axis is None else op.axis
    sizes = [n if axis in axes else 1 for axis, n in enumerate(x.shape)]
    top, number = tensors.reduce("max", x, axes, keepdims=True), np.arange(np.prod(sizes)).reshape(sizes)
    first = where(call("lt", x.expr, top.expr), number.max(), number)
    return tensors.reduce("min", Tensor(first, x.shape), axes)


@_rule(extra_ops.CumOp)
def _cumulate(op: Any, node: Any, x: Tensor) -> Tensor:
    return tensors.cumulate("sum" if op.mode == "add" else "prod", x, op.axis)


@_rule(special.LogSumExp)
def _logsumexp(op: Any, node: Any, x: Tensor) -> Tensor:
    return tensors.reduce("logaddexp", x, op.axis)


@_rule(special.LogAddExp)
def _logaddexp(op: Any, node: Any, first: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        first = elementwise(partial(call, "logaddexp"), first, other)
    return first


@_rule(special.Softmax, special.LogSoftmax)
def _softmax(op: Any, node: Any, x: Tensor) -> Tensor:
    logs = elementwise(Expr.__sub__, x, tensors.reduce("logaddexp", x, op.axis, keepdims=True))
    return elementwise(partial(call, "exp"), logs) if isinstance(op, special.Softmax) else logs


@_rule(ptm.Dot)
def _dot(op: Any, node: Any, left: Tensor, right: Tensor) -> Tensor:
    return tensors.matmul(left, right)


@_rule(Blockwise)
def _blockwise(op: Any, node: Any, *inputs: Tensor) -> Tensor:
    if not isinstance(op.core_op, ptm.Dot):
        raise NoRule
    return tensors.matmul(*inputs)


@_rule(SparseDot, StructuredDot)
def _sparse_dot(op: Any, node: Any, left: Any, right: Any) -> Tensor:
    if sparse.issparse(left) and isinstance(right, Tensor):
        return tensors.sparse_matmul(left, right)
    if sparse.issparse(right) and isinstance(left, Tensor):
        return rearrange(tensors.sparse_matmul(right.T, rearrange(left, np.transpose)), np.transpose)
    raise NoRule


@_rule(extra_ops.SearchsortedOp)
def _searchsorted(op: Any, node: Any, table: Tensor, x: Tensor, *sorter: Tensor) -> Tensor:
    if sorter or not table.expr.is_const or not table.size or x.expr.is_const:
        raise NoRule
    return Tensor(tensors.count_below(table.value, x.expr, "lt" if op.side == "left" else "le"), x.shape)


@_rule(SplineWrapper)
def _spline(op: Any, node: Any, x: Tensor) -> Tensor:
    """The broken line of `pm.Interpolated`, which is zero beyond its ends."""
    knots, heights = op.spline.get_knots(), op.spline.get_coeffs()
    if len(knots) != len(heights) or op.spline.ext != 1:
        raise NoRule
    piece = tensors.count_below(knots[:-1], x.expr) - 1
    left, height, slope = (
        lookup(const(table), positions(0), piece, len(knots) - 1)
        for table in (knots[:-1], heights[:-1], np.diff(heights) / np.diff(knots))
    )
    inside = call("and", call("le", knots[0], x.expr), call("le", x.expr, knots[-1]))
    return Tensor(where(inside, call("max", height + slope * (x.expr - left), 0), 0), x.shape)


@_rule(basic.ARange, basic.Nonzero, basic.Eye, extra_ops.Unique)
def _data_dependent_shape(op: Any, node: Any, *inputs: Any) -> Any:
    raise Ragged
