"""Log densities, up to a constant, for the distributions whose PyMC graphs hide their sparsity."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
from pytensor.sparse.basic import DenseFromSparse
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from scipy import linalg, sparse

from pymc_dobrushin.errors import UnsupportedModelError
from pymc_dobrushin.graph.expr import IMPOSSIBLE, ONE, ZERO, Expr, call, coefficient_of, const, where
from pymc_dobrushin.graph.lowering import Lowering
from pymc_dobrushin.graph.tensors import Tensor, elementwise, rearrange

MAX_EIGENVALUES = 10_000


def _unwrapped(matrix: Any) -> Any:
    """A matrix parameter without the padding and densifying that PyMC adds."""
    while matrix.owner and (
        isinstance(matrix.owner.op, DenseFromSparse)
        or (isinstance(matrix.owner.op, DimShuffle) and matrix.owner.op.is_left_expand_dims)
    ):
        matrix = matrix.owner.inputs[0]
    return matrix


def _scaled_constant(lowering: Lowering, matrix: Any) -> tuple[Expr, Any] | None:
    """A scalar expression and a constant matrix whose product this is."""
    value = lowering.value(matrix)
    if sparse.issparse(value):
        return ONE, value
    if not isinstance(value, Tensor) or np.prod(value.shape[:-2]) != 1:
        return None
    array, scale = coefficient_of(value.expr)
    return (
        None if scale.shape else (scale, np.broadcast_to(array.data, value.shape).reshape(value.shape[-2:]))
    )


def _quadratic(scale: Expr, precision: Any, delta: Tensor) -> list[Tensor]:
    """The terms of `-scale * delta' precision delta / 2`, one for each entry that is not zero."""
    diagonal = sparse.csr_array(precision).diagonal()
    terms = [Tensor(scale * const(-0.5 * diagonal) * delta.expr**2, delta.shape)]
    upper = sparse.coo_array(sparse.triu(sparse.coo_array(precision), 1))
    upper.eliminate_zeros()
    if upper.nnz:
        left, right = (rearrange(delta, lambda array, i=i: array[..., i]) for i in upper.coords)  # type: ignore[misc]
        terms.append(Tensor(scale * const(-upper.data) * left.expr * right.expr, left.shape))
    return [*terms, Tensor(0.5 * call("log", scale), delta.shape), _require(call("lt", ZERO, scale))]


def _require(condition: Expr) -> Tensor:
    return Tensor(where(condition, ZERO, IMPOSSIBLE), ())


def _mvnormal(lowering: Lowering, value: Tensor, mu: Any, cov: Any) -> list[Tensor] | None:
    cov = _unwrapped(cov)
    op = cov.owner and (cov.owner.op.core_op if isinstance(cov.owner.op, Blockwise) else cov.owner.op)
    is_precision = type(op).__name__ == "MatrixInverse"
    found = _scaled_constant(lowering, _unwrapped(cov.owner.inputs[0]) if is_precision else cov)
    if found is None:
        return None
    scale, matrix = found
    if not sparse.issparse(matrix):
        try:
            factor = linalg.cho_factor(matrix, lower=True)
        except linalg.LinAlgError:
            return None
        if not is_precision:
            matrix = linalg.cho_solve(factor, np.eye(len(matrix)))
    elif not is_precision:
        return None
    delta = elementwise(Expr.__sub__, value, lowering(mu))
    return _quadratic(scale if is_precision else scale**-1, matrix, delta)


def _car(lowering: Lowering, value: Tensor, mu: Any, w: Any, *scalars: Any) -> list[Tensor] | None:
    found = _scaled_constant(lowering, _unwrapped(w))
    alpha, tau, is_valid = (lowering(x).expr for x in scalars)
    if found is None or found[0] is not ONE or alpha.shape or tau.shape:
        return None
    weights = sparse.csr_array(found[1], dtype=float)
    degree = weights.sum(axis=0)
    delta = elementwise(Expr.__sub__, value, lowering(mu))
    terms = [_require(test) for test in (is_valid, call("lt", -1, alpha), call("lt", alpha, 1))]
    if degree.min() <= 0:
        raise UnsupportedModelError(
            "A CAR prior needs every node to have a neighbour, and W has an empty row."
        )
    if alpha.is_const:
        return terms + _quadratic(tau, sparse.diags_array(degree) - float(alpha.data) * weights, delta)
    if len(degree) > MAX_EIGENVALUES:
        raise UnsupportedModelError(
            f"A CAR prior with a random alpha needs all eigenvalues of its graph, which is limited to "
            f"{MAX_EIGENVALUES:,} nodes. Fix alpha, or use ICAR."
        )
    spectrum = linalg.eigvalsh(weights.toarray() / np.sqrt(np.outer(degree, degree))).clip(-1, 1)
    terms.append(Tensor(0.5 * call("log1p", -alpha * spectrum), delta.shape))
    pairs = _quadratic(tau * alpha, -weights, delta)[:-2]
    return terms + _quadratic(tau, sparse.diags_array(degree), delta) + pairs


DENSITIES: dict[type, Callable[..., list[Tensor] | None]] = {
    pm.MvNormal.rv_type: _mvnormal,
    pm.CAR.rv_type: _car,
}
