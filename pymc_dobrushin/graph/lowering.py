"""Walk a PyTensor graph and lower it, leaving to PyTensor whatever has no rule."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import compile as compile_function
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.scalar import ScalarType
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.xtensor.type import XTensorType

from pymc_dobrushin.graph import checks, logits, tensors
from pymc_dobrushin.graph.expr import IMPOSSIBLE, ZERO, const, read, where
from pymc_dobrushin.graph.nodes import Facts
from pymc_dobrushin.graph.ragged import Masked, lower_ragged
from pymc_dobrushin.graph.scalar_ops import NoRule
from pymc_dobrushin.graph.sources import Callback, Variable
from pymc_dobrushin.graph.tensor_ops import Ragged, lower_op
from pymc_dobrushin.graph.tensors import Tensor

# Stands for a latent value that is no array of fixed shape. Its consumers fall back too.
OPAQUE = object()


def _is_array(variable: Any) -> bool:
    return type(variable.type) in (pt.TensorType, ScalarType, XTensorType)


def _is_known(value: Any) -> bool:
    return (
        value.expr.is_const
        if isinstance(value, Tensor)
        else not (value is OPAQUE or isinstance(value, Masked))
    )


def _wrap(variable: Any, value: Any) -> Any:
    return tensors.constant(value) if _is_array(variable) else value


def _as_tensor(variable: Any) -> Any:
    return variable.values if isinstance(variable.type, XTensorType) else pt.as_tensor(variable)


def _compile(inputs: list[Any], shapes: list[tuple[int, ...]], output: Any, mode: Any) -> Callable[..., Any]:
    function = compile_function(inputs, _as_tensor(output), mode=mode, on_unused_input="ignore")
    forms = [(shape, variable.type.dtype) for shape, variable in zip(shapes, inputs, strict=True)]
    return lambda *flat: function(*(x.reshape(s).astype(t) for x, (s, t) in zip(flat, forms, strict=True)))


def _solve_by_inverse(node: Any) -> Any | None:
    """A solve as a product, so that the right-hand side is compiled even if the matrix is not."""
    op = node.op.core_op if isinstance(node.op, Blockwise) else node.op
    if type(op).__name__ not in ("Solve", "SolveTriangular", "CholeskySolve"):
        return None
    matrix, right = node.inputs
    inverse = Blockwise(type(op)(**{**op._props_dict(), "b_ndim": 2}))(matrix, pt.eye(matrix.shape[-1]))
    return pt.matmul(inverse, right) if op.b_ndim == 2 else pt.matmul(inverse, right[..., None])[..., 0]


def _checked(value: Any, conditions: list[Tensor]) -> Any:
    if isinstance(value, Masked):
        return Masked(_checked(value.whole, conditions), value.kept)
    return Tensor(where(checks.all_hold(conditions), value.expr, IMPOSSIBLE), value.shape)


class Lowering:
    """Lowers graphs whose inputs were given to `bind`, sharing the work between them."""

    def __init__(self) -> None:
        self._lowered: dict[Any, Any] = {}
        self._inputs: dict[Any, Variable] = {}
        self._examples: dict[Any, np.ndarray] = {}

    def bind(self, graph_input: Any, variable: Variable, example: np.ndarray) -> None:
        """Let an input stand for a variable. `example` is a valid value, from which shapes are found."""
        if (old := self._inputs.get(graph_input)) is not None:
            self._lowered = {
                key: value
                for key, value in self._lowered.items()
                if not (
                    isinstance(value, Masked) or (isinstance(value, Tensor) and old in value.expr.upstream)
                )
            }
        self._inputs[graph_input], self._examples[graph_input] = variable, example
        flat = Tensor(variable.elements if variable.size else ZERO, (variable.size,))
        self._lowered[graph_input] = tensors.reshape(flat, variable.shape)

    def __call__(self, output: Any) -> Tensor:
        result = self.value(output)
        if isinstance(result, Masked):
            return result.filled(0)
        return self._fall_back(output) if result is OPAQUE else result

    def value(self, output: Any) -> Any:
        """A `Tensor`, a constant of another type such as a sparse matrix, `Masked`, or `OPAQUE`."""
        stack = [output]
        while stack:
            variable = stack[-1]
            if variable in self._lowered:
                stack.pop()
            elif isinstance(variable, Constant):
                self._lowered[variable] = _wrap(variable, variable.data)
            elif isinstance(variable, SharedVariable):
                self._lowered[variable] = _wrap(variable, variable.get_value())
            elif missing := [x for x in self._operands(variable.owner) if x not in self._lowered]:
                stack += missing
            else:
                self._lowered.update(
                    zip(variable.owner.outputs, self._lower_node(variable.owner), strict=True)
                )
        return self._lowered[output]

    @staticmethod
    def _operands(node: Any) -> list[Any]:
        if isinstance(node.op, CheckParameterValue):
            return [node.inputs[0], *(part for test in node.inputs[1:] for part in checks.conjuncts(test))]
        return node.inputs

    def _lower_node(self, node: Any) -> list[Any]:
        inputs = [self._lowered[x] for x in self._operands(node)]
        try:
            if any(x is OPAQUE for x in inputs):
                raise Ragged
            result = self._by_rule(node, inputs)
        except (NoRule, Ragged) as failure:
            if all(map(_is_known, inputs)):
                return self._perform(node, inputs)
            is_ragged = isinstance(failure, Ragged) or any(isinstance(x, Masked) for x in inputs)
            return [
                self._fall_back(out) if _is_array(out) and not (is_ragged and None in _shape(out)) else OPAQUE
                for out in node.outputs
            ]
        return result if isinstance(result, list) else [result]

    def _by_rule(self, node: Any, inputs: list[Any]) -> Any:
        op = node.op
        if isinstance(op, CheckParameterValue):
            return _checked(inputs[0], [x.filled(1) if isinstance(x, Masked) else x for x in inputs[1:]])
        if isinstance(op, RNGConsumerOp):
            # A log density may ask for the shape of a random variable, but never for its value.
            return [Tensor(const(np.nan), self._shape_of(x)) if _is_array(x) else None for x in node.outputs]
        if any(isinstance(x, Masked) for x in inputs):
            return lower_ragged(node, inputs)
        if len(inputs) == 1 and _is_known(inputs[0]) and (stable := logits.log_sigmoid(node)) is not None:
            return self.value(stable)
        if len(inputs) == 2 and not _is_known(inputs[1]) and (product := _solve_by_inverse(node)) is not None:
            return self.value(product)
        if not all(isinstance(x, Tensor) for x in inputs) and all(map(_is_known, inputs)):
            raise NoRule
        try:
            return lower_op(op, node, *inputs)
        except Ragged:
            return lower_ragged(node, inputs)
        except NoRule:
            if isinstance(op, OpFromGraph):
                return [self.value(output) for output in op.fgraph.bind(node.inputs)]
            raise

    @staticmethod
    def _perform(node: Any, inputs: list[Any]) -> list[Any]:
        values = [
            np.array(x.value, dtype=variable.type.dtype) if isinstance(x, Tensor) else x
            for x, variable in zip(inputs, node.inputs, strict=True)
        ]
        storage = {x: [value] for x, value in zip(node.inputs, values, strict=True)}
        storage |= {output: [None] for output in node.outputs}
        computed = {variable: [variable.owner is not node] for variable in storage}
        node.op.make_thunk(node, storage, computed, [], impl="py")()
        return [_wrap(output, storage[output][0]) for output in node.outputs]

    def _free_inputs(self, output: Any) -> list[Any]:
        used = set(ancestors([output]))
        return [x for x in self._inputs if x in used]

    def _shape_of(self, output: Any) -> tuple[int, ...]:
        if None not in _shape(output):
            return _shape(output)
        inputs = self._free_inputs(output)
        mode = pytensor.compile.mode.get_mode("FAST_COMPILE").including("ShapeOpt")
        probe = _compile(inputs, [self._inputs[x].shape for x in inputs], _as_tensor(output).shape, mode)
        return tuple(map(int, probe(*(self._examples[x] for x in inputs))))

    def callback(self, output: Any, size: int = 1) -> Callback:
        inputs = self._free_inputs(output)
        variables = tuple(self._inputs[x] for x in inputs)
        is_boolean = output.type.dtype == "bool"
        return Callback(
            name=str(output.owner.op),
            size=size,
            serial=-1,
            facts=Facts(0, 1, True) if is_boolean else Facts(integer="int" in output.type.dtype),
            upstream=frozenset(variables),
            inputs=variables,
            compile=partial(_compile, inputs, [variable.shape for variable in variables], output, None),
        )

    def _fall_back(self, output: Any) -> Tensor:
        shape = self._shape_of(output)
        size = int(np.prod(shape))
        return Tensor(
            read(self.callback(output, size), np.arange(size).reshape(shape)) if size else ZERO, shape
        )


def _shape(variable: Any) -> tuple[Any, ...]:
    return getattr(variable.type, "shape", ())
