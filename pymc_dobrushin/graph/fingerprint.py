"""Digests that say whether a model or its data changed."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import graph_inputs, toposort
from scipy import sparse


def digest(*parts: Any) -> str:
    """A short hash of strings, numbers and arrays. Equal numbers of different types hash alike."""
    state = hashlib.sha256()
    for part in parts:
        if sparse.issparse(part):
            entries = part.tocoo()
            part = digest(entries.shape, entries.row, entries.col, entries.data)
        if isinstance(part, np.ndarray | np.generic) and part.dtype.kind in "biuf":
            state.update(repr(part.shape).encode())
            state.update(np.ascontiguousarray(part, dtype=float).data)
        elif isinstance(part, str | int | float | tuple | slice | None):
            state.update(repr(part).encode())
    return state.hexdigest()[:16]


def shared_inputs(outputs: Iterable[Any]) -> list[Any]:
    return [variable for variable in graph_inputs(outputs) if isinstance(variable, SharedVariable)]


def data_digest(shared: Iterable[Any]) -> str:
    return digest(*(variable.get_value(borrow=True) for variable in shared))


def graph_digest(outputs: list[Any]) -> str:
    """A digest of a PyTensor graph's operations, constants, data and input names."""
    known = {}
    for leaf in graph_inputs(outputs):
        if isinstance(leaf, SharedVariable):
            known[leaf] = data_digest([leaf])
        else:
            known[leaf] = digest(leaf.data if isinstance(leaf, Constant) else leaf.name)
    for node in toposort(outputs):
        inner = graph_digest(list(node.op.inner_outputs)) if isinstance(node.op, HasInnerGraph) else ""
        name = str(node.op) if hasattr(node.op, "__props__") else type(node.op).__name__
        whole = digest(name, inner, *(known[x] for x in node.inputs))
        known.update({output: f"{whole}{which}" for which, output in enumerate(node.outputs)})
    return digest(*(known[output] for output in outputs))
