"""Find the parts of expressions that are linear in a group of variables, as sparse matrices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse

from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.expr import (
    ONE,
    ZERO,
    Expr,
    call,
    combine,
    factors_of,
    product,
    read,
    terms_of,
    total,
    transform,
)
from pymc_dobrushin.graph.sources import Reduction, Variable
from pymc_dobrushin.graph.tensors import MAX_UNROLLED


class NotLinear(Exception):
    """No matrix describes how the group is read: by a wide latent index, a long fold or PyTensor."""


@dataclass(frozen=True)
class Affine:
    """Row r is `rest[r]` plus, for each multiplier m and its matrix M, `m[r] * (M @ group)[r]`.

    Neither `rest` nor a multiplier depends on the group.
    """

    matrices: dict[Expr, sparse.csr_array]
    rest: Expr = ZERO


class Group:
    """Variables laid flat and end to end."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables = tuple(variables)
        starts = np.cumsum([0, *(variable.size for variable in variables)])
        self.spans = {
            v: slice(int(start), int(start) + v.size) for v, start in zip(variables, starts, strict=False)
        }
        self.size = int(starts[-1])
        self._known: dict[tuple[Expr, int], Affine | None] = {}

    def label(self, element: int) -> str:
        variable, span = next(pair for pair in self.spans.items() if element < pair[1].stop)
        return variable.label(element - span.start)

    def touches(self, expr: Expr) -> bool:
        return any(source.depends_on(self.variables) for source in expr.sources)

    def affine(self, expr: Expr, size: int) -> Affine | None:
        if not self.touches(expr):
            return Affine({}, expr)
        if (expr, size) not in self._known:
            self._known[expr, size] = self._affine(expr, size)
        return self._known[expr, size]

    def _affine(self, expr: Expr, size: int) -> Affine | None:
        if expr.op == "read" and expr.args[0].is_const:
            return self._read(expr, size)
        if expr.op == "read" and expr.args[0].op == "lookup":
            return self._by_label(expr, size)
        if expr.op == "mul":
            moving = [pair for pair in factors_of(expr) if self.touches(pair[0])]
            if len(moving) > 1 or moving[0][1] != 1 or (inner := self.affine(moving[0][0], size)) is None:
                return None
            scale = product(pair for pair in factors_of(expr) if pair not in moving)
            return Affine({scale * m: matrix for m, matrix in inner.matrices.items()}, scale * inner.rest)
        if expr.op != "add":
            return None
        offset, terms = terms_of(expr)
        matrices: dict[Expr, sparse.csr_array] = {}
        rest = [offset]
        for c, term in terms:
            if (inner := self.affine(term, size)) is None:
                return None
            rest.append(c * inner.rest)
            for m, matrix in inner.matrices.items():
                scaled = scale_rows(rows.column(c, size), matrix)
                matrices[m] = matrices[m] + scaled if m in matrices else scaled
        return Affine(matrices, total(rest))

    def _by_label(self, expr: Expr, size: int) -> Affine | None:
        """A read such as `slope[z]`, as a sum over the few values of z."""
        (table, span), (base, label) = expr.args[0].data, expr.args[0].args
        if (
            span > MAX_UNROLLED
            or not base.is_const
            or self.touches(label)
            or not 0 <= label.lo <= label.hi < span
        ):
            return None
        cases = (call("eq", label, k) * read(expr.data, table.data[base.data + k]) for k in range(span))
        return self.affine(total(cases), size)

    def _read(self, expr: Expr, size: int) -> Affine | None:
        source, elements = expr.data, rows.column(expr.args[0], size)
        if source in self.spans:
            entries = np.ones(size), elements + self.spans[source].start, np.arange(size + 1)
            return Affine({ONE: sparse.csr_array(entries, shape=(size, self.size))})
        if not isinstance(source, Reduction) or source.kind != "sum":
            return None
        count = len(source.target)
        inner = self.affine(source.term, count)
        if inner is None or not inner.rest.equals(0) or any(m.shape for m in inner.matrices):
            return None
        collect = sparse.csr_array(
            (np.ones(count), np.arange(count), source.starts), shape=(source.size, count)
        )
        return Affine({m: (collect @ matrix)[elements] for m, matrix in inner.matrices.items()})

    def rewrite(self, expr: Expr, size: int, change: Callable[[Expr, Affine], Expr]) -> Expr:
        """Replace each largest part that is linear in the group. Raises `NotLinear` if a read is in none."""

        def visit(node: Expr) -> Expr | None:
            if not self.touches(node):
                return node
            if (form := self.affine(node, size)) is not None:
                return change(node, form)
            return transform(_unrolled(node), visit) if node.op == "read" else None

        return transform(expr, visit)


def _unrolled(node: Expr) -> Expr:
    """A short reduction, such as a softmax's total, written out."""
    source, index = node.data, node.args[0]
    if not isinstance(source, Reduction) or not index.is_const:
        raise NotLinear
    counts = np.diff(source.starts)
    if not 0 < counts.min() == counts.max() <= MAX_UNROLLED:
        raise NotLinear
    terms = [rows.take(source.term, source.starts[index.data] + k) for k in range(counts.max())]
    return reduce(lambda a, b: combine(source.kind, a, b), terms)


def scale_rows(weights: np.ndarray, matrix: sparse.csr_array) -> sparse.csr_array:
    data = matrix.data * np.repeat(weights, np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)
