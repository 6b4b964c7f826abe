"""Keep a constant logit of 40 from rounding to a probability of one, which would rule out a state."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.rewriting import logprob_rewrites_db
from pytensor.graph.basic import Constant
from pytensor.graph.rewriting.basic import SequentialGraphRewriter, in2out, node_rewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.elemwise import DimShuffle


@node_rewriter([pt.sigmoid])
def _hide_constant_logit(fgraph: Any, node: Any) -> list[Any] | None:
    if not all(isinstance(x, Constant) for x in graph_inputs(node.inputs)):
        return None
    fgraph.add_input(zero := pytensor.shared(np.zeros(())))
    return [pt.sigmoid(node.inputs[0] + zero).astype(node.outputs[0].dtype)]


def rewriter() -> Any:
    """PyMC's rewrites for deriving a log density, but unable to fold a sigmoid."""
    default = logprob_rewrites_db.query(RewriteDatabaseQuery(include=["basic"]))
    return SequentialGraphRewriter(in2out(_hide_constant_logit), default)


def _scalar_op(variable: Any) -> str:
    return type(getattr(variable.owner and variable.owner.op, "scalar_op", None)).__name__


def _logit(p: Any) -> Any | None:
    """The argument of a sigmoid, negated if this is its complement."""
    if p.owner and isinstance(p.owner.op, DimShuffle):
        return None if (inner := _logit(p.owner.inputs[0])) is None else p.owner.op(inner)
    if _scalar_op(p) == "Cast" and "float" in p.dtype:
        return _logit(p.owner.inputs[0])
    if _scalar_op(p) == "Sub":
        one = pt.get_underlying_scalar_constant_value(p.owner.inputs[0], raise_not_constant=False)
        is_one = not isinstance(one, pt.TensorVariable) and one == 1 and all(p.owner.inputs[0].broadcastable)
        return None if not is_one or (inner := _logit(p.owner.inputs[1])) is None else -inner
    return p.owner.inputs[0] if _scalar_op(p) == "Sigmoid" else None


def log_sigmoid(node: Any) -> Any | None:
    """The log of a constant probability from its logit, since the probability itself may round to one."""
    name, p = _scalar_op(node.outputs[0]), node.inputs[0]
    if name == "Log1p" and _scalar_op(p) == "Neg":
        name, p = "Log", 1 - p.owner.inputs[0]
    return None if name != "Log" or (logit := _logit(p)) is None else -pt.softplus(-logit.astype("float64"))
