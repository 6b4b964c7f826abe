"""Slices with latent ends, such as `y[:tau]`, as whole tensors with a mask."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.tensor import subtensor
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.shape import Shape, Shape_i

from pymc_dobrushin.graph import tensors
from pymc_dobrushin.graph.expr import ONE, Expr, call, const, where
from pymc_dobrushin.graph.tensor_ops import Ragged, lower_op
from pymc_dobrushin.graph.tensors import Tensor

_IDENTITIES = {"Add": 0.0, "Mul": 1.0, "Maximum": -np.inf, "Minimum": np.inf, "AND": 1.0, "OR": 0.0}


@dataclass(frozen=True)
class Masked:
    """The rows of `whole`, along its first axis, for which `kept` holds."""

    whole: Tensor
    kept: Expr

    def filled(self, value: Any) -> Tensor:
        kept = tensors.reshape(Tensor(self.kept, self.whole.shape[:1]), (-1,) + (1,) * (self.ndim - 1))
        return Tensor(where(kept.expr, self.whole.expr, value), self.whole.shape)

    @property
    def ndim(self) -> int:
        return len(self.whole.shape)

    @property
    def shape(self) -> Tensor:
        length = tensors.reduce("sum", Tensor(self.kept, self.whole.shape[:1]), None, keepdims=True)
        return tensors.concatenate([length, tensors.constant(self.whole.shape[1:])], 0)


def _sliced(op: Any, x: Any, ends: list[Any]) -> Masked:
    indices = subtensor.unflatten_index_variables(ends, op.idx_list)
    if len(indices) != 1 or not isinstance(indices[0], slice) or indices[0].step is not None or not x.size:
        raise Ragged
    kept, row = ONE, const(np.arange(x.shape[0]))
    for end, is_start in ((indices[0].start, True), (indices[0].stop, False)):
        if end is not None:
            place = where(call("lt", end.expr, 0), end.expr + x.shape[0], end.expr)
            kept = call("and", kept, call("le", place, row) if is_start else call("lt", row, place))
    return Masked(x, kept)


def lower_ragged(node: Any, inputs: list[Any]) -> Any:
    """The output of an Op that takes a latent slice, or makes one. Raises `Ragged` if there is no rule."""
    op, first = node.op, inputs[0]
    if not all(isinstance(x, Tensor | Masked) for x in inputs):
        raise Ragged
    if not (masked := [x for x in inputs if isinstance(x, Masked)]):
        if isinstance(op, subtensor.Subtensor):
            return _sliced(op, first, inputs[1:])
        if isinstance(op, subtensor.IncSubtensor) and inputs[1].size == 1:
            new = inputs[1].expr if op.set_instead_of_inc else first.expr + inputs[1].expr
            return _sliced(op, Tensor(new, first.shape), inputs[2:]).filled(first.expr)
    elif isinstance(op, Elemwise):
        # Other operands must be the same in every row, or the slices would not line up.
        if all(x.kept is masked[0].kept if isinstance(x, Masked) else x.shape[0] == 1 for x in inputs):
            wholes = [x.whole if isinstance(x, Masked) else x for x in inputs]
            return Masked(lower_op(op, node, *wholes), masked[0].kept)
    elif isinstance(op, CAReduce) and (identity := _IDENTITIES.get(type(op.scalar_op).__name__)) is not None:
        if op.axis is None or 0 in op.axis:
            return lower_op(op, node, first.filled(identity))
        return Masked(lower_op(op, node, first.whole), first.kept)
    elif isinstance(op, Shape | Shape_i):
        return first.shape if isinstance(op, Shape) else tensors.rearrange(first.shape, lambda a: a[op.i])
    raise Ragged
