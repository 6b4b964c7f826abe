"""Evaluate expressions with NumPy, at a state or over a box of states."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from pymc_dobrushin.graph import functions
from pymc_dobrushin.graph.expr import Expr
from pymc_dobrushin.graph.functions import REDUCTIONS, Interval
from pymc_dobrushin.graph.nodes import Source, walk
from pymc_dobrushin.graph.sources import Callback, Reduction


def reduce_terms(reduction: Reduction, terms: Any) -> np.ndarray:
    ufunc, identity = REDUCTIONS[reduction.kind]
    result = np.full(reduction.size, identity)
    filled = np.flatnonzero(np.diff(reduction.starts))
    with np.errstate(all="ignore"):
        terms = np.broadcast_to(terms, reduction.target.shape)
        result[filled] = ufunc.reduceat(terms, reduction.starts[filled])
    return result


class Values(dict[Source, np.ndarray]):
    """The flat value of each variable. Derived sources are computed when first asked for."""

    def __missing__(self, source: Source) -> np.ndarray:
        if isinstance(source, Reduction):
            self[source] = reduce_terms(source, evaluate(source.term, self))
        elif isinstance(source, Callback):
            self[source] = source([self[variable] for variable in source.inputs])
        else:
            raise KeyError(source)
        return self[source]


def _index(value: Any, limit: int) -> np.ndarray:
    value = np.asarray(value)
    if value.dtype.kind == "i":
        return value
    return np.clip(np.nan_to_num(value), 0, limit - 1).astype(np.int64)


def _fold(node: Expr, values: Values, symbols: Mapping[str, Any]) -> Any:
    (kind, counter), (start, stop, body, *skipped) = node.data, node.args
    ufunc, identity = REDUCTIONS[kind]
    first, end, *skips = (evaluate(arg, values, **symbols) for arg in (start, stop, *skipped))
    result = np.asarray(identity)
    for step in range(int(np.max(end - first))):
        row = first + step
        counts = row < end
        for skip in skips:
            counts = counts & (row != skip)
        term = evaluate(body, values, **{**symbols, counter: np.where(row < end, row, 0)})
        with np.errstate(all="ignore"):
            result = ufunc(result, np.where(counts, term, identity))
    return result


def call_with_changes(node: Expr, values: Mapping[Any, np.ndarray], changes: Any) -> Any:
    """A `call` node's value, given its operands: each variable's element, then that element's value."""
    callback, variables = node.data
    inputs = {variable: values[variable].copy() for variable in callback.inputs}
    for variable, element, value in zip(variables, changes[::2], changes[1::2], strict=True):
        inputs[variable][int(element)] = value
    return float(callback(list(inputs.values())).sum())


def evaluate(expr: Expr, values: Values, **symbols: Any) -> Any:
    """The expression's value in each row. Symbols broadcast against the rows, which are the last axis."""
    done: dict[Expr, Any] = {}
    for node in walk([expr]):
        if not node.symbols <= symbols.keys():
            continue
        if node.op == "fold":
            done[node] = _fold(node, values, symbols)
            continue
        args = [done[arg] for arg in node.args]
        match node.op:
            case "const":
                done[node] = node.data
            case "symbol":
                done[node] = np.asarray(symbols[node.data[0]])
            case "read":
                done[node] = values[node.data][_index(args[0], node.data.size)]
            case "lookup":
                table, span = node.data
                done[node] = table.data[_index(args[0], len(table.data)) + _index(args[1], span)]
            case "call":
                changes = np.stack(np.broadcast_arrays(*args), axis=-1)
                done[node] = np.apply_along_axis(partial(call_with_changes, node, values), -1, changes)
            case _:
                done[node] = functions.apply(node.op, node.data, args)
    return done[expr]


def enclose(expr: Expr, box: dict[Source, Interval], **symbols: Interval) -> Interval:
    """Bounds on the expression in each row, given flat lower and upper bounds on variables.

    Whatever is left out of `box` or `symbols` ranges over its whole support. Bounds on sums are
    added to `box`. Rounding is to nearest, not outward.
    """
    done: dict[Expr, Interval] = {}
    for node in walk([expr]):
        low, high = node.lo, node.hi
        if node.is_const:
            low = high = node.data
        elif node.op == "symbol":
            low, high = symbols.get(node.data[0], (low, high))
        elif node.op == "read":
            source, index = node.data, node.args[0]
            if source not in box and isinstance(source, Reduction) and source.kind != "prod":
                least, most = enclose(source.term, box)
                box[source] = reduce_terms(source, least), reduce_terms(source, most)
            if source in box:
                low, high = box[source]
                low, high = (low[index.data], high[index.data]) if index.is_const else (low.min(), high.max())
        elif node.op not in ("lookup", "fold", "call"):
            low, high = functions.interval(node.op, node.data, [done[arg] for arg in node.args])
        done[node] = np.fmax(low, node.lo), np.fmin(high, node.hi)
    return done[expr]
