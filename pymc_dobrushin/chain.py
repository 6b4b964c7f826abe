"""One chain: a plan's compiled sweep on its own memory. Both `step.py` and `sampling.py` drive this."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_dobrushin.backend.loops import assign, refreshed
from pymc_dobrushin.backend.program import CLOCK, Machine, Program, Run, Stage, buffer, library
from pymc_dobrushin.backend.team import Team
from pymc_dobrushin.errors import ConditionalError
from pymc_dobrushin.graph.nodes import Source
from pymc_dobrushin.graph.tensors import Tensor
from pymc_dobrushin.kernels import common
from pymc_dobrushin.plan import Plan

_FAILURES = {
    common.UNDEFINED: "is NaN or infinite. Look for a logarithm, root or quotient that is undefined for some "
    "of its values, or an index out of range, and bound the prior so that this cannot happen",
    common.IMPOSSIBLE: "gives probability zero to every value. Look for a term that overflows, or pass "
    "`initvals` nearer the posterior",
    common.IMPROPER: "is improper: it has infinite mass. Give the variable a proper prior",
    common.UNRESOLVED: "is too irregular to be drawn exactly. Sample the variable with another step method",
}


@dataclass(frozen=True)
class Position:
    """All that decides a chain's later draws. `state` is `Chain.state`."""

    seed: int
    sweeps: int
    state: np.ndarray


class Recorder:
    """The stages that compute some tensors of the model's variables after a draw. Chains share it."""

    def __init__(self, plan: Plan, tensors: Sequence[Tensor]) -> None:
        self.stages: list[Stage] = []
        self.sources: list[Source] = []
        self._fresh: set[Source] = set()
        for variable, value in plan.coordinates.derived.items():
            self._add(assign(variable, value))
        for tensor in tensors:
            flat = tensor.flat
            is_whole = (
                flat.op == "read"
                and flat.data.size == tensor.size
                and flat is getattr(flat.data, "elements", None)
            )
            self.sources.append(flat.data if is_whole else buffer(tensor.size))
            if tensor.size and not is_whole:
                self._add(assign(self.sources[-1], flat))

    def _add(self, stage: Stage) -> None:
        self.stages += [*refreshed(stage.call.sources, self._fresh), stage]


class Chain:
    """Draw d of recorded tensor k goes to `outputs[k][d]`, a C-contiguous array of float64 or int64."""

    def __init__(self, plan: Plan, recorder: Recorder, outputs: Sequence[np.ndarray]) -> None:
        self.plan, self._machine = plan, Machine()
        copies = [
            Stage.between(
                library("driver.record", CLOCK, source, out, int(out.dtype.kind == "i")), [0, source.size]
            )
            for source, out in zip(recorder.sources, outputs, strict=True)
        ]
        sweep = self._machine.link(plan.program)
        recording = self._machine.link(Program.of([Run(recorder.stages + copies)]))
        sweeps, count = plan.settings.sweeps, len(recording)
        self._draw, self._warm_up, self._record = (
            self._machine.entry(library("driver.run_draws", CLOCK, sweep, len(sweep), k, recording, n))
            for k, n in ((sweeps, count), (sweeps, 0), (0, count))
        )
        self._clock = self._machine.clock

    @property
    def sweeps_done(self) -> int:
        return int(self._clock[1])

    def seed(self, seed: int, sweeps_done: int = 0) -> None:
        """These two integers and the state decide every later draw."""
        self._clock[:2] = seed, sweeps_done

    @property
    def state(self) -> np.ndarray:
        """The variables of `plan.graph`, flat and end to end."""
        return np.concatenate([self._machine[variable] for variable in self.plan.graph.variables])

    @property
    def position(self) -> Position:
        return Position(int(self._clock[0]), self.sweeps_done, self.state)

    @position.setter
    def position(self, position: Position) -> None:
        self.seed(position.seed, position.sweeps)
        variables = self.plan.graph.variables
        parts = np.split(position.state, np.cumsum([variable.size for variable in variables])[:-1])
        self.load(dict(zip(variables, parts, strict=True)))

    def load(self, state: Mapping[Source, np.ndarray]) -> None:
        """Start from a state of the variables of `plan.graph`, which must have positive probability."""
        for variable in self.plan.graph.variables:
            self._machine[variable][:] = state[variable]

    def draw(self, start: int, stop: int) -> None:
        """Make and record these draws, without the GIL."""
        if code := self._draw(start, stop):
            raise self._failure(code)

    def warm_up(self, draws: int) -> None:
        if code := self._warm_up(0, draws):
            raise self._failure(code)

    def share_work(self, pool: Executor, threads: int) -> None:
        """From now on, sweep on this many threads: the caller's, and others from the pool."""
        team = Team(self._machine, self.plan.program, threads)

        def run(start: int, stop: int, is_kept: bool) -> int:
            for draw in range(start, stop):
                for _ in range(self.plan.settings.sweeps):
                    if code := team.sweep(pool):
                        return code
                if is_kept:
                    self._record(draw, draw + 1)
            return 0

        self._draw, self._warm_up = partial(run, is_kept=True), partial(run, is_kept=False)

    def _failure(self, code: int) -> ConditionalError:
        program = self.plan.program
        call = program.calls[program.instructions[self._clock[2], 0]]
        update = next(u for u in self.plan.updates if any(stage.call is call for stage in u.stages))
        site, kind = divmod(code, common.FAILURE_KINDS)
        return ConditionalError(f"The conditional density of {update.label(site)} {_FAILURES[kind]}.")
