"""Turn PyMC's parameter checks into conditions, without those that hold by construction."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.math import All

from pymc_dobrushin.graph import tensors
from pymc_dobrushin.graph.evaluate import Values, evaluate
from pymc_dobrushin.graph.expr import ONE, Expr, call, truth
from pymc_dobrushin.graph.nodes import Source, walk
from pymc_dobrushin.graph.sources import Reduction, Variable
from pymc_dobrushin.graph.tensors import Tensor


def conjuncts(condition: Any) -> Iterator[Any]:
    """The elementwise conditions that a check joins with `all`."""
    op = condition.owner and condition.owner.op
    if isinstance(op, MakeVector | ScalarFromTensor | All):
        for part in condition.owner.inputs:
            yield from conjuncts(part)
    else:
        yield condition


def _random_value(variable: Variable, rng: np.random.Generator) -> np.ndarray:
    lo, hi = variable.facts.lo, variable.facts.hi
    if np.isinf(lo):
        lo = min(hi, 1) - 2
    if np.isinf(hi):
        hi = max(lo, 0) + (20 if variable.discrete else 2)
    value = (
        np.floor(rng.uniform(lo, hi + 1, variable.size))
        if variable.discrete
        else rng.uniform(lo, hi, variable.size)
    )
    if variable.simplex:
        by_row = value.reshape(-1, variable.shape[-1])
        by_row /= by_row.sum(-1, keepdims=True)
    return value


def random_states(sources: Iterable[Source]) -> Iterator[Values]:
    """Moderate values of the variables among these sources, the same ones at every call."""
    variables = sorted((s for s in sources if isinstance(s, Variable)), key=lambda v: v.serial)
    rng = np.random.default_rng(0)
    while True:
        yield Values({variable: _random_value(variable, rng) for variable in variables})


def _is_identity(condition: Tensor) -> bool:
    """Whether a check such as `isclose(sum(p), 1)` holds at random states, hence by construction."""
    tests = [
        node
        for node in walk([condition.expr])
        if node.op == "le" and node.args[1].is_const and 0 < node.args[1].hi < 1e-4
    ]
    if not tests:
        return False
    sources = condition.expr.upstream
    is_discrete = any(isinstance(source, Variable) and source.discrete for source in sources)
    for values in islice(random_states(sources), max(2, 64 // condition.size) if is_discrete else 2):
        if any(np.any(evaluate(gap, values) > limit.data) for gap, limit in (test.args for test in tests)):
            return False
    return True


def _intervals_rise(expr: Expr, shape: tuple[int, ...]) -> Iterator[Tensor]:
    """Where an ordered probit's weights are numbers. They can sum to one only there."""
    for node in walk([expr]):
        if node.op == "log_ndtr_difference":
            yield Tensor(call("le", 0, node.args[0] - node.args[1]), shape)
        elif node.op == "read" and isinstance(node.data, Reduction):
            yield from _intervals_rise(node.data.term, node.data.target.shape)


def all_hold(conditions: list[Tensor]) -> Expr:
    remaining = [c for c in conditions if c.size and not c.expr.equals(1)]
    identities = [c for c in remaining if _is_identity(c)]
    remaining += [test for c in identities for test in _intervals_rise(c.expr, c.shape)]
    result = ONE
    for condition in remaining:
        # Weights that are not negative and sum to one need no check against one.
        if condition in identities or (
            identities and condition.expr.op == "le" and condition.expr.args[1] is ONE
        ):
            continue
        result = call(
            "and", result, tensors.reduce("min", Tensor(truth(condition.expr), condition.shape), None).expr
        )
    return result
