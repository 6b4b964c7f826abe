"""Programs: sequences of kernel calls, and the machine that runs them on one chain's memory."""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pymc_dobrushin.backend import cache
from pymc_dobrushin.graph.nodes import Source

_PAGE = 512  # floats
_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def buffer(size: int, name: str = "buffer") -> Source:
    """Working memory of `size` floats, which each chain has to itself."""
    return Source(name=name, size=size, serial=-2)


class _Workspace(Source):
    pass


def workspace(size: int) -> Source:
    """Memory that a kernel needs only while it runs, which each thread has to itself."""
    return _Workspace(name="workspace", size=size, serial=-2)


# As integers: the chain's seed, the number of sweeps done, the instruction that failed, and the draw.
CLOCK = buffer(4, "clock")
# As an argument: a number that no other call in the program has, to key its random numbers.
SALT = object()


@dataclass(frozen=True, eq=False)
class Call:
    """A kernel with its arguments.

    `kernel` is Numba source, or a Python function of the `Machine`. An argument is an int, a float, a
    constant array, a `Source`, `SALT`, or another `Call`, whose address `invoke` takes.
    """

    kernel: str | Callable[["Machine"], None]
    args: tuple[Any, ...] = ()

    @property
    def runs_python(self) -> bool:
        return callable(self.kernel) or any(isinstance(arg, Call) and arg.runs_python for arg in self.args)

    @property
    def sources(self) -> list[Source]:
        nested = [source for arg in self.args if isinstance(arg, Call) for source in arg.sources]
        return [arg for arg in self.args if isinstance(arg, Source)] + nested


def library(name: str, *args: Any) -> Call:
    """A call of the hand-written kernel `module.function`, which finds `args` from index 1 on."""
    module, function = name.split(".")
    source = f"from pymc_dobrushin.kernels.{module} import {function}\n\n\n"
    return Call(source + f"def kernel(a, lo, hi):\n    return {function}(a, lo, hi)\n", args)


@dataclass(frozen=True, eq=False)
class Stage:
    """A call, and the range `lo[c]` to `hi[c]` that it is given for each class c of sites."""

    call: Call
    lo: np.ndarray
    hi: np.ndarray

    @classmethod
    def between(cls, call: Call, starts: Any) -> "Stage":
        return cls(call, np.asarray(starts[:-1]), np.asarray(starts[1:]))


class Run(NamedTuple):
    """Stages to run for each of some classes in turn. Each span in `together` may run on threads instead."""

    stages: Sequence[Stage]
    classes: slice = slice(None)
    together: Sequence[tuple[int, int]] = ()


@dataclass(frozen=True)
class Program:
    """Each row of `instructions` is the number of a call, and its `lo` and `hi`.

    Each of `phases` lists where some tasks start, and then where the last ends. They may run at once.
    """

    calls: tuple[Call, ...]
    instructions: np.ndarray
    phases: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, runs: Iterable[Run]) -> "Program":
        numbers: dict[Call, int] = {}
        blocks, phases, done, serial_from = [np.zeros((0, 3), np.int64)], [], 0, 0
        for run in (run for run in runs if run.stages):
            parts = (
                (numbers.setdefault(s.call, len(numbers)), s.lo[run.classes], s.hi[run.classes])
                for s in run.stages
            )
            block = np.stack([np.stack(np.broadcast_arrays(*part), -1) for part in parts], -2).astype(
                np.int64
            )
            is_needed = block[..., 1] < block[..., 2]
            blocks.append(block[is_needed])
            starts = done + np.append(0, is_needed.sum(axis=1).cumsum())
            done = starts[-1]
            for first, stop in run.together:
                phases += [np.array([serial_from, starts[first]]), starts[first : stop + 1]]
                serial_from = starts[stop]
        phases.append(np.array([serial_from, done]))
        return cls(tuple(numbers), np.concatenate(blocks), tuple(p for p in phases if p[0] < p[-1]))


class Machine:
    """One chain's memory, and the argument tables that point into it. A thread's shares that of `parent`."""

    def __init__(self, parent: "Machine | None" = None) -> None:
        self._parent = parent
        self._memory: dict[Source, np.ndarray] = {}
        self._spare = np.zeros(0)
        self._tables: dict[Call, np.ndarray] = {}
        self._alive: list[Any] = []
        self.exception: BaseException | None = None

    def __getitem__(self, source: Source) -> np.ndarray:
        if self._parent and not isinstance(source, _Workspace):
            return self._parent[source]
        if source not in self._memory:
            self._memory[source] = self._allocate(source.size)
        return self._memory[source]

    def _allocate(self, size: int) -> np.ndarray:
        """Aligned to a cache line, in pages that no other thread writes: prefetchers fight over those."""
        if len(self._spare) < size:
            block = np.zeros(max(size, 64 * _PAGE) + 3 * _PAGE)
            self._spare = block[_PAGE + -block.ctypes.data % 64 // 8 : -_PAGE]
        memory, self._spare = self._spare[:size], self._spare[size + -size % 8 :]
        return memory

    @property
    def clock(self) -> np.ndarray:
        return self[CLOCK].view(np.int64)

    def _python_kernel(self, function: Callable[["Machine"], None]) -> int:
        def kernel(*_: int) -> int:
            # An exception cannot cross compiled code, so it waits here until the kernels return.
            try:
                if self.exception is None:
                    function(self)
            except BaseException as exception:
                self.exception = exception
            return -(self.exception is not None)

        self._alive.append(_KERNEL(kernel))
        return ctypes.cast(self._alive[-1], ctypes.c_void_p).value or 0

    def _encode(self, arg: Any, salt: int) -> int:
        match arg:
            case Source():
                return self[arg].ctypes.data
            case Call():
                return self.table(arg, salt).ctypes.data
            case np.ndarray():
                self._alive.append(np.ascontiguousarray(arg))
                return self._alive[-1].ctypes.data
            case float():
                return int(np.float64(arg).view(np.int64))
        return salt if arg is SALT else int(arg)

    def table(self, call: Call, salt: int = 0) -> np.ndarray:
        if call not in self._tables:
            kernel = call.kernel
            address = cache.address_of(kernel) if isinstance(kernel, str) else self._python_kernel(kernel)
            self._tables[call] = np.array(
                [address, *(self._encode(arg, salt) for arg in call.args)], np.int64
            )
        return self._tables[call]

    def link(self, program: Program) -> np.ndarray:
        """The instructions, with the address of a table in place of each call's number."""
        addresses = np.array(
            [self.table(c, salt).ctypes.data for salt, c in enumerate(program.calls)], np.int64
        )
        return np.column_stack([addresses[program.instructions[:, 0]], program.instructions[:, 1:]])

    def runner(self, program: Program) -> Callable[[], int]:
        """A function that runs the program once, and returns its failure code."""
        linked = self.link(program)
        return partial(
            self.entry(library("driver.run_draws", CLOCK, linked, len(linked), 1, linked, 0)), 0, 1
        )

    def entry(self, call: Call) -> Callable[[int, int], int]:
        """The call as a Python function of `lo` and `hi`, which releases the GIL."""
        table = self.table(call)
        function, address = _KERNEL(int(table[0])), table.ctypes.data

        def run(lo: int, hi: int) -> int:
            code = function(address, lo, hi)
            if self.exception is not None:
                exception, self.exception = self.exception, None
                raise exception
            return code

        return run
