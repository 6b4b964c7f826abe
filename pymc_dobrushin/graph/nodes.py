"""Expression nodes: immutable, interned, and carrying what is known of their values.

An expression is a scalar formula whose constant leaves are arrays. It stands for one scalar per
element of their broadcast shape. Build expressions with `expr.py`, which keeps them canonical.

| op | args | data |
|---|---|---|
| const | | the array |
| symbol | | (name, lo, hi, integer) |
| read | index | the `Source` |
| lookup | base, k | (table, span): `table[base + k]` with k in [0, span) |
| add | offset, c1, e1, c2, e2, ... | offset and coefficients are constants |
| mul | factors | their exponents |
| fold | start, stop, body, skipped... | (kind of reduction, name of the counter in the body) |
| call | element, value, element, value, ... | (`Callback`, the variable of each pair) |
| a name in `FUNCTIONS` | operands | |
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from pymc_dobrushin.graph import functions
from pymc_dobrushin.graph.functions import FUNCTIONS, INF

SITE = "x"


@dataclass(frozen=True)
class Facts:
    """What holds for every element. `atomless` and `nonzero` hold with probability one."""

    lo: float = -INF
    hi: float = INF
    integer: bool = False
    atomless: bool = False
    nonzero: bool = False


@dataclass(eq=False, repr=False, kw_only=True)
class Source:
    """A flat array that expressions read. `serial` orders sources the same way in every process."""

    name: str
    size: int
    serial: int
    facts: Facts = Facts()
    upstream: frozenset[Source] = field(default_factory=frozenset)

    def depends_on(self, sources: Iterable[Source]) -> bool:
        return any(source is self or source in self.upstream for source in sources)

    def __repr__(self) -> str:
        return self.name


class Node:
    """Equal nodes are one object. `key` hashes the formula alone, leaving out the constants."""

    __slots__ = ("__weakref__", "args", "data", "facts", "key", "op", "shape", "sources", "symbols")

    op: str
    args: tuple[Any, ...]
    data: Any
    shape: tuple[int, ...]
    facts: Facts
    key: int
    sources: frozenset[Source]
    symbols: frozenset[str]

    @property
    def lo(self) -> float:
        return self.facts.lo

    @property
    def hi(self) -> float:
        return self.facts.hi

    @property
    def is_const(self) -> bool:
        return self.op == "const"

    @property
    def is_boolean(self) -> bool:
        return self.facts.integer and self.lo >= 0 and self.hi <= 1

    @property
    def has_x(self) -> bool:
        return SITE in self.symbols

    @property
    def upstream(self) -> frozenset[Source]:
        """Every source on which the value depends, directly or through others."""
        return self.sources.union(*(source.upstream for source in self.sources))

    def equals(self, number: float) -> bool:
        return self.is_const and not self.shape and bool(self.data == number)

    def __repr__(self) -> str:
        if self.is_const:
            return f"c{list(self.shape)}" if self.shape else f"{self.data:g}"
        if self.op == "symbol":
            return self.data[0]
        if self.op == "read":
            return f"{self.data}[{self.args[0]}]"
        if self.op == "add":
            terms = [f"{c}*{e}" for c, e in zip(self.args[1::2], self.args[2::2], strict=True)]
            return f"({' + '.join([repr(self.args[0]), *terms])})"
        if self.op == "mul":
            return "*".join(f"{e}^{power:g}" for e, power in zip(self.args, self.data, strict=True))
        return f"{self.op}({', '.join(map(repr, self.args))})"


_interned: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


def intern[N: Node](cls: type[N], op: str, args: tuple[N, ...], data: Any = None) -> N:
    identity = (op, tuple(map(id, args)), data)
    if (node := _interned.get(identity)) is not None:
        return node
    node = cls()
    node.op, node.args, node.data = op, args, data
    node.shape = np.broadcast_shapes(*(arg.shape for arg in args))
    node.sources = frozenset().union(*(arg.sources for arg in args))
    node.symbols = frozenset().union(*(arg.symbols for arg in args))
    detail: Any = 0
    match op:
        case "read":
            node.sources |= {data}
            detail = data.serial
        case "call":
            node.sources |= data[0].upstream
        case "symbol":
            node.symbols = frozenset([data[0]])
            detail = zlib.crc32(data[0].encode())
        case "fold":
            node.symbols -= {data[1]}
        case "mul":
            # hash(-1.0) equals hash(-2.0)
            detail = tuple(power + 0.1 for power in data)
    node.key = hash((zlib.crc32(op.encode()), detail, *(arg.key for arg in args)))
    node.facts = _infer_facts(op, args, data)
    return _interned.setdefault(identity, node)


def _squeezed(array: np.ndarray) -> np.ndarray:
    """The smallest array that broadcasts to this one."""
    for axis in range(array.ndim):
        if array.shape[axis] > 1:
            first, last = (array[(slice(None),) * axis + (end,)] for end in (slice(1), slice(-1, None)))
            if array.strides[axis] == 0 or ((first == last).all() and (array == first).all()):
                array = first
    while array.ndim and array.shape[0] == 1:
        array = array.reshape(array.shape[1:])
    return array


def intern_array[N: Node](cls: type[N], value: Any, dtype: Any) -> N:
    array = np.asarray(_squeezed(np.asarray(value)), dtype=dtype, order="C")
    if array.size <= 60:
        # Adding zero turns -0.0 into 0.0, so that equal formulas are one node.
        array = np.asarray(array + 0)
    sample = array.ravel()[:: array.size // 61 + 1].tobytes()
    identity: tuple[Any, ...] = ("const", array.dtype.char, array.shape, sample)
    if array.size > 60:
        identity += (zlib.crc32(array.data),)
    while (node := _interned.get(identity)) is not None:
        if array.size <= 60 or np.array_equal(node.data.view(np.int64), array.view(np.int64)):
            return node
        identity += (0,)
    node = cls()
    # A caller's array may change later, and a view would keep its base alive.
    node.data = array.copy() if array is value or array.base is not None else array
    node.data.flags.writeable = False
    node.op, node.args, node.shape, node.key = "const", (), array.shape, 0
    node.sources, node.symbols = frozenset(), frozenset()
    lo, hi = (float(end.reduce(array, axis=None)) if array.size else np.nan for end in (np.fmin, np.fmax))
    if not lo <= hi:
        lo, hi = -INF, INF
    integer = dtype is np.int64 or (lo % 1 == 0 == hi % 1 and bool((array == np.rint(array)).all()))
    node.facts = Facts(lo, hi, integer, nonzero=lo > 0 or hi < 0 or bool(array.all()))
    return _interned.setdefault(identity, node)


def _is_independent(node: Node, others: Iterable[Node]) -> bool:
    return all(not (node.upstream & other.upstream or node.symbols & other.symbols) for other in others)


def _has_lone_atomless(nodes: tuple[Node, ...], eligible: Iterable[bool]) -> bool:
    return len(nodes) < 32 and any(
        ok and node.facts.atomless and _is_independent(node, nodes[:i] + nodes[i + 1 :])
        for i, (node, ok) in enumerate(zip(nodes, eligible, strict=True))
    )


def _infer_facts(op: str, args: tuple[Node, ...], data: Any) -> Facts:
    match op:
        case "read":
            return data.facts
        case "lookup":
            return data[0].facts
        case "symbol":
            return Facts(data[1], data[2], data[3], atomless=not data[3], nonzero=not data[3] or data[1] > 0)
        case "call":
            return Facts()
        case "fold":
            return reduced_facts(data[0], args[2].facts, 0, INF)
    lo, hi = map(float, functions.interval(op, data, [(arg.lo, arg.hi) for arg in args]))
    facts = [arg.facts for arg in args]
    integer, atomless, nonzero = all(f.integer for f in facts), False, False
    if op == "add":
        atomless = _has_lone_atomless(args[2::2], (c.nonzero for c in facts[1::2]))
        pairs = list(zip(facts[1::2], facts[2::2], strict=True))
        nonzero = all(f.lo >= 0 for f in facts) and any(c.nonzero and e.nonzero for c, e in pairs)
    elif op == "mul":
        integer &= all(power > 0 and power % 1 == 0 for power in data)
        nonzero = all(f.nonzero for f in facts)
        atomless = nonzero and _has_lone_atomless(args, [True] * len(args))
    elif op in ("where", "max", "min", "abs"):
        values = facts[1:] if op == "where" else facts
        integer = all(f.integer for f in values)
        atomless, nonzero = all(f.atomless for f in values), all(f.nonzero for f in values)
    else:
        integer = FUNCTIONS[op].integer or (integer and op == "mod")
        if integer and op == "mod" and hi > 0:
            hi -= 1
        atomless = bool(FUNCTIONS[op].slope) and facts[0].atomless
        is_finite = facts[0].atomless or all(node.op != "log" for node in walk(args[:1]))
        nonzero = op in ("exp", "sigmoid", "softplus", "erfc") and is_finite and not _holds_infinity(args[0])
    return Facts(lo, hi, integer, atomless, nonzero or atomless or lo > 0 or hi < 0)


def _holds_infinity(node: Node) -> bool:
    constants = [n.data[0] if n.op == "lookup" else n for n in walk([node]) if n.op in ("const", "lookup")]
    return any(np.isinf([c.lo, c.hi]).any() for c in constants)


def reduced_facts(kind: str, term: Facts, fewest: float, most: float) -> Facts:
    """Facts about a reduction over between `fewest` and `most` terms."""
    lo, hi = term.lo, term.hi
    if kind == "sum":
        lo, hi = map(float, functions.interval("mul", (1, 1), [(lo, hi), (fewest, most)]))
    elif kind == "prod":
        hi = 1.0 if max(-lo, hi) <= 1 else INF
        lo = 0.0 if lo >= 0 else -hi
    else:
        if kind == "logaddexp":
            hi += float(np.log(max(most, 1)))
        if not fewest:
            lo, hi = (lo, INF) if kind == "min" else (-INF, hi)
    nonzero = term.nonzero and (kind == "prod" or (fewest > 0 and term.lo >= 0))
    return Facts(lo, hi, term.integer and kind != "logaddexp", nonzero=nonzero)


def walk[N: Node](roots: Iterable[N]) -> Iterator[N]:
    """Every distinct node under the roots, operands first."""
    seen: set[N] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
