"""Treat an expression as a table with one row per element: select, join and stack its rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pymc_dobrushin.errors import UnsupportedModelError
from pymc_dobrushin.graph.expr import Expr, const, like, lookup, positions, substitute, transform, unify
from pymc_dobrushin.graph.nodes import intern_array, walk

MAX_ROWS = 60_000_000


def check_size(rows: int) -> None:
    if rows > MAX_ROWS:
        raise UnsupportedModelError(
            f"One term of the model links {rows:,} pairs of values, and the limit is {MAX_ROWS:,}. "
            "Use a sparse matrix or a smaller model, or sample it with NUTS."
        )


def map_constants(expr: Expr, function: Callable[[np.ndarray], Any]) -> Expr:
    """Apply a function to each constant that is not a scalar."""
    return transform(expr, lambda e: e if not e.shape else like(e, function(e.data)) if e.is_const else None)


def take(expr: Expr, rows: np.ndarray) -> Expr:
    return map_constants(expr, lambda column: column[rows])


def flatten(expr: Expr, shape: tuple[int, ...]) -> Expr:
    check_size(int(np.prod(shape)))
    return map_constants(expr, lambda array: np.broadcast_to(array, shape).ravel())


def row_at(expr: Expr, row: Expr, size: int) -> Expr:
    """The row whose number is known only at run time."""
    start = positions(0)
    return transform(
        expr, lambda e: e if not e.shape else lookup(e, start, row, size) if e.is_const else None
    )


def column(constant: Expr, size: int) -> np.ndarray:
    return np.broadcast_to(constant.data, (size,))


def stack(exprs: Sequence[Expr], sizes: Sequence[int]) -> Expr | None:
    """The rows of several expressions, one after another, if they share a formula."""

    def concatenate(constants: Sequence[Expr]) -> Expr:
        if not constants[0].shape and all(constant is constants[0] for constant in constants):
            return constants[0]
        joined = np.concatenate(list(map(column, constants, sizes)))
        return intern_array(Expr, joined, joined.dtype.type)

    return unify(exprs, concatenate)


def partition(expr: Expr, size: int) -> Iterator[tuple[np.ndarray, Expr]]:
    """Split the rows until no `where` has a constant test, so that each part reads only what it uses."""
    pending = [(np.arange(size), expr)] if size else []
    while pending:
        rows, part = pending.pop()
        masks = [node.args[0] for node in walk([part]) if node.op == "where" and node.args[0].is_const]
        if not masks:
            yield rows, part
            continue
        for outcome in (0, 1):
            chosen = np.flatnonzero(masks[-1].data == outcome)
            pending.append((rows[chosen], take(part, chosen)))


def ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate `arange(start, start + count)`; also say which range each entry came from."""
    check_size(int(counts.sum()))
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (starts - (np.cumsum(counts) - counts))[owner]


def join(left: np.ndarray, right: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """All pairs (i, j) with `left[i] == right[j]`, for values in [0, size)."""
    counts = np.bincount(right, minlength=size)
    i, place = ranges((np.cumsum(counts) - counts)[left], counts[left])
    return i, np.argsort(right, kind="stable")[place]


def group_rows(columns: Sequence[np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of a table. Returns each row's group and each group's first row."""
    code, span = np.zeros(size, np.int64), 1
    for values in columns:
        if values.dtype.kind != "i" or np.ptp(values) > 2**30:
            values = np.unique(values, return_inverse=True)[1]
        width = int(np.ptp(values)) + 1
        if span * width > 2**62:
            code, span = np.unique(code, return_inverse=True)[1], size
        code, span = code * width + (values - values.min()), span * width
    _, first, group = np.unique(code, return_index=True, return_inverse=True)
    return group, first


def occurrence(sorted_keys: np.ndarray) -> np.ndarray:
    """For each entry, how many equal ones precede it."""
    place = np.arange(len(sorted_keys))
    is_first = np.ones(len(sorted_keys), bool)
    is_first[1:] = sorted_keys[1:] != sorted_keys[:-1]
    return place - np.maximum.accumulate(np.where(is_first, place, 0))


def columns_of(expr: Expr) -> list[Expr]:
    return [node for node in walk([expr]) if node.is_const and node.shape]


def candidates(index: Expr, size: int, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Each (row, element) that an index into `limit` elements might take."""
    if index.is_const:
        return np.arange(size), column(index, size)
    if index.op == "lookup" and index.args[0].is_const:
        (table, span), k = index.data, index.args[1]
        low, high = int(max(k.lo, 0)), int(min(k.hi, span - 1))
        rows, places = ranges(column(index.args[0], size) + low, np.full(size, high - low + 1))
        elements = table.data[places]
        if len(np.unique(table.data)) == len(table.data):
            return rows, elements
        return np.divmod(np.unique(rows * limit + elements), limit)
    values = np.unique(index.data[0].data) if index.op == "lookup" else np.arange(limit)
    rows, places = ranges(np.zeros(size, int), np.full(size, len(values)))
    return rows, values[places]


def fix(expr: Expr, test: Expr, outcome: bool) -> Expr:
    """The expression, given the outcome of one of its boolean parts."""
    return substitute(expr, {test: const(outcome)})
