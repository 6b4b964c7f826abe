"""Kernels that loop over the rows of expressions, laid out so that the loops vectorise."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_dobrushin.backend.emit import COMBINE, Code, Emitter, Scope, Writer
from pymc_dobrushin.backend.program import Call, Machine, Stage, library
from pymc_dobrushin.graph import rows
from pymc_dobrushin.graph.expr import Expr, const, positions
from pymc_dobrushin.graph.functions import REDUCTIONS
from pymc_dobrushin.graph.nodes import SITE, Source
from pymc_dobrushin.graph.sources import Callback, Reduction

# With this many rows to a site on average, each site gets an inner loop of its own.
LONG_SEGMENT = 8
# The steps that an index may take and still be computed rather than read. Two is a checkerboard's.
_STRIDES = (0, 1, 2)


@dataclass(frozen=True)
class Store:
    """Combine each row's value into `source[offset + target]`. `how` is a key of `COMBINE`."""

    source: Source
    offset: int
    value: Expr
    how: str = "sum"


@dataclass(frozen=True)
class Alternatives:
    """Repeat the loop with `x` at `count` integers from `first`, storing `stride` further each time."""

    first: float
    count: int
    stride: int


def flat_column(writer: Writer, row: Code, values: np.ndarray) -> Code:
    if values.dtype.kind == "i" and (np.diff(values) == 1).all():
        return writer.let(f"{writer.argument(int(values[0])):i} + {row:i}", row, kind=int)
    return writer.load(values, row)


class Segments:
    """The inner loop over one segment's rows. Columns that step evenly in it are not read."""

    def __init__(self, writer: Writer, parent: Scope, segment: Code, starts: np.ndarray) -> None:
        self._writer, self._segment, self._starts = writer, segment, starts
        self._first = writer.load(starts[:-1], segment)
        self._length = writer.load(np.diff(starts), segment)
        self.step = writer.loop(parent, "0", f"{self._length:i}")
        self._row = writer.let(f"{self._first:i} + {self.step:i}", self.step, kind=int)
        self._is_inside = np.ones(starts[-1] + 1, bool)
        self._is_inside[starts] = False

    def skip_unless(self, test: str) -> None:
        self.step.scope.header = f"for {self.step:i} in range({self._length:i} if {test} else 0):"

    def column(self, values: np.ndarray) -> Code:
        with np.errstate(invalid="ignore"):
            steps = np.diff(values)[self._is_inside[1:-1]]
        stride = steps[0] if len(steps) else 0
        if stride not in (_STRIDES if values.dtype.kind == "i" else [0]) or (steps != stride).any():
            return self._writer.load(values, self._row)
        first = self._writer.load(values[np.minimum(self._starts[:-1], len(values) - 1)], self._segment)
        return (
            self._writer.let(f"{first:i} + {stride} * {self.step:i}", self.step, kind=int)
            if stride
            else first
        )


def _segment_starts(exprs: list[Expr], site: np.ndarray, classes: np.ndarray) -> np.ndarray | None:
    """Each site's rows if those are many; else runs in which every index steps evenly, as on a lattice."""
    is_start = np.diff(site, prepend=-1, append=-1) != 0
    if len(site) >= LONG_SEGMENT * (is_start.sum() - 1):
        return np.flatnonzero(is_start)
    is_start[1:-1] = False
    is_start[np.searchsorted(site, classes)] = True
    indices = {column for expr in exprs for column in rows.columns_of(expr) if column.data.dtype.kind == "i"}
    steps = [step for column in indices if ((step := np.diff(column.data)) != 1).any()]
    for step in steps:
        is_start[1:-1] |= step != max(_STRIDES, key=lambda stride: np.count_nonzero(step[:1000] == stride))
    return np.flatnonzero(is_start) if steps and len(site) >= 2 * is_start.sum() else None


def _alternate_copy(store: Store, target: Expr, site: np.ndarray, classes: np.ndarray) -> Stage | None:
    """A copy to every second element, as to one colour of a lattice. LLVM would store them one by one."""
    value = store.value
    if store.how != "set" or value.op != "read" or value.data is store.source:
        return None
    if not (target.is_const and value.args[0].is_const and len(site)):
        return None
    to, origin = (rows.column(index, len(site)).astype(np.int64) for index in (target, value.args[0]))
    is_start = np.concatenate([[True], (np.diff(to) != 2) | (np.diff(origin) != 1), [True]])
    is_start[np.searchsorted(site, classes)] = True
    starts = np.flatnonzero(is_start)
    first = starts[:-1]
    if len(site) < 2 * len(starts):
        return None
    runs = np.column_stack([store.offset + to[first], origin[first], np.diff(starts)])
    call = library("driver.copy_to_alternate", store.source, value.data, runs)
    return Stage.between(call, np.searchsorted(site[first], classes))


def row_loop(
    stores: Sequence[Store],
    target: Expr,
    site: np.ndarray,
    classes: np.ndarray,
    alternatives: Alternatives | None = None,
) -> Stage:
    """A loop over rows. Class c takes those whose `site` is from `classes[c]` up to `classes[c + 1]`."""
    if (np.diff(site) < 0).any():
        order = np.argsort(site, kind="stable")
        stores = [Store(s.source, s.offset, rows.take(s.value, order), s.how) for s in stores]
        target, site = rows.take(target, order), site[order]
    if len(stores) == 1 and not alternatives and (copy := _alternate_copy(stores[0], target, site, classes)):
        return copy
    writer = Writer()
    scope, symbols = writer.top, {}
    offsets = [writer.argument(int(store.offset)) for store in stores]
    if alternatives:
        k = writer.loop(scope, "0", f"{writer.argument(int(alternatives.count)):i}")
        scope, stride = k.scope, writer.argument(int(alternatives.stride))
        symbols[SITE] = writer.let(f"{writer.argument(int(alternatives.first)):i} + {k:i}", k, kind=int)
        offsets = [writer.let(f"{offset:i} + {k:i} * {stride:i}", k, kind=int) for offset in offsets]
    outer = writer.loop(scope, "lo", "hi")
    starts = _segment_starts([target, *(store.value for store in stores)], site, classes)
    if starts is not None:
        segments = Segments(writer, outer.scope, outer, starts)
        inner, emit = segments.step.scope, Emitter(writer, segments.column, symbols)
        limits = np.searchsorted(site[starts[:-1]], classes)
    else:
        inner, emit = outer.scope, Emitter(writer, partial(flat_column, writer, outer), symbols)
        limits = np.searchsorted(site, classes)
    place, values = emit(target), [emit.linear(store.value) for store in stores]
    after = []
    for store, offset, value in zip(stores, offsets, values, strict=True):
        pointer = writer.let(f"shifted({writer.argument(store.source).text}, {offset:i})", offset)
        cell = f"{pointer.text}[{place:i}]"
        if inner is not outer.scope and place.scope is not inner:
            running = writer.let(cell, outer).text
            after.append(f"{cell} = {running}")
            cell = running
        inner.lines.append(f"{cell} = {COMBINE[store.how].format(cell, f'{value}')}")
    if inner is not outer.scope:
        # A site that did not change, or whose coefficient is switched off, adds nothing.
        weights = (
            emit.multipliers.get(stores[0].value) if len(stores) == 1 and stores[0].how == "sum" else None
        )
        if weights and all(weight.scope is not inner for weight in weights):
            segments.skip_unless(" or ".join(f"{weight} != 0.0" for weight in weights))
        inner.close()
    outer.scope.lines += after
    outer.scope.close()
    if alternatives:
        scope.close()
    return Stage.between(writer.finish(), limits)


def assign(source: Source, value: Expr, offset: int = 0, size: int | None = None) -> Stage:
    """Set a run of a source's elements, all of them by default, in one class."""
    every = np.arange(source.size if size is None else size)
    return row_loop([Store(source, offset, value, "set")], positions(every), every, np.array([0, len(every)]))


def _call_back(callback: Callback, machine: Machine) -> None:
    machine[callback][:] = callback([machine[variable] for variable in callback.inputs])


def _recompute(source: Source) -> list[Stage]:
    """Bring a derived source up to date, given those that it reads."""
    if isinstance(source, Callback):
        return [Stage.between(Call(partial(_call_back, source)), [0, 1])]
    assert isinstance(source, Reduction)
    stores = [Store(source, 0, source.term, source.kind)]
    return [
        assign(source, const(REDUCTIONS[source.kind][1])),
        row_loop(stores, positions(source.target), source.target, np.array([0, source.size])),
    ]


def refreshed(needed: Iterable[Source], fresh: set[Source]) -> Iterator[Stage]:
    """The stages that bring derived sources up to date, which are then added to `fresh`."""
    for source in needed:
        if isinstance(source, Reduction | Callback) and source not in fresh:
            stages = _recompute(source)
            fresh.add(source)
            yield from refreshed((inner for stage in stages for inner in stage.call.sources), fresh)
            yield from stages
