"""Run several chains into arrays: on threads here, or on an executor anywhere."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import cloudpickle
import numpy as np
import xarray as xr

from pymc_dobrushin import memory, trace
from pymc_dobrushin.chain import Chain, Position, Recorder
from pymc_dobrushin.graph.model import LoweredModel
from pymc_dobrushin.plan import Plan, make_plan

# The chains meet this often, so that an interrupt is answered soon and finds them all at one draw.
_ROUND_SECONDS = 0.2
# Threads share one chain's work only if its phases take this long on average.
_SHARED_SECONDS = 4e-4
_pytensor_in_use = threading.RLock()


@dataclass(frozen=True)
class Draws:
    """Each variable's values by chain and draw, each chain's first new state, and where it stopped."""

    values: dict[str, np.ndarray]
    first: list[np.ndarray]
    last: list[Position]
    seconds: float


class Batch:
    """The memory for some chains' draws of the named variables, which follow any `earlier` ones."""

    def __init__(
        self, plan: Plan, names: Sequence[str], chains: int, draws: int, earlier: xr.Dataset | None = None
    ) -> None:
        self.plan, self.draws = plan, draws
        self._kept = 0 if earlier is None else earlier.sizes["draw"]
        self._dtypes = {name: np.dtype(plan.lowered.model[name].dtype) for name in names}
        self._tensors = {name: plan.lowered.lower(plan.lowered.model[name]) for name in names}
        arrays = memory.allocate(chains, self._kept + draws, {k: t.shape for k, t in self._tensors.items()})
        self._outputs = {
            name: array if self._dtypes[name].kind == "f" else array.view(np.int64)
            for name, array in arrays.items()
        }
        if earlier is not None:
            for name, out in self._outputs.items():
                out[:, : self._kept] = earlier[name].values

    def _rows(self, chain: int) -> list[np.ndarray]:
        return [out[chain, self._kept :] for out in self._outputs.values()]

    def _result(self, count: int, first: list[np.ndarray], last: list[Position], seconds: float) -> Draws:
        values = {
            name: out[:, : self._kept + count].astype(self._dtypes[name], copy=False)
            for name, out in self._outputs.items()
        }
        return Draws(values, first, last, seconds)

    def run(self, starts: Sequence[Position], tune: int, cores: int, report: Callable[[int], Any]) -> Draws:
        """Sample on threads. `report` gets the iterations done by all chains. Ctrl-C ends it early."""
        recorder = Recorder(self.plan, list(self._tensors.values()))
        chains = [Chain(self.plan, recorder, self._rows(c)) for c in range(len(starts))]
        for chain, start in zip(chains, starts, strict=True):
            chain.position = start
        # A PyTensor function keeps its inputs in itself, so no two threads may call it.
        calls = [*self.plan.program.calls, *(stage.call for stage in recorder.stages)]
        runs_python = any(call.runs_python for call in calls)
        stop = threading.Event()
        with (
            _pytensor_in_use if runs_python else nullcontext(),
            ThreadPoolExecutor(1) as conductor,
        ):
            rounds = None
            try:
                rounds = conductor.submit(
                    self._rounds, chains, tune, 1 if runs_python else cores, stop, report
                )
                # On Windows a wait with no timeout cannot be interrupted.
                while not wait([rounds], _ROUND_SECONDS).done:
                    pass
            except KeyboardInterrupt:
                stop.set()
                if rounds is None or not rounds.result()[0]:
                    raise
            finally:
                stop.set()
        return self._result(*rounds.result())

    def _rounds(
        self, chains: list[Chain], tune: int, cores: int, stop: threading.Event, report: Callable[[int], Any]
    ) -> tuple[int, list[np.ndarray], list[Position], float]:
        """Runs off the main thread, where no interrupt can cut a round short. Warm-up draws are negative."""

        def advance(chain: Chain) -> None:
            chain.warm_up(end - done) if done < 0 else chain.draw(done, end)

        done, size, first, began = -tune, 1, [], perf_counter()
        with ThreadPoolExecutor(cores) as pool:
            while done < self.draws and not stop.is_set():
                end = min(done + size, 0 if done < 0 else 1 if done == 0 else self.draws)
                tick = perf_counter()
                list((pool.map if min(cores, len(chains)) > 1 else map)(advance, chains))
                if done == -tune and self._is_worth_sharing(perf_counter() - tick, cores // len(chains)):
                    for chain in chains:
                        chain.share_work(pool, cores // len(chains))
                if end - done == size:
                    size = max(1, min(16 * size, int(size * _ROUND_SECONDS / (perf_counter() - tick + 1e-6))))
                if (done := end) == 1:
                    first = [chain.state for chain in chains]
                report((tune + done) * len(chains))
        seconds = perf_counter() - began
        return max(done, 0), first, [chain.position for chain in chains], seconds

    def _is_worth_sharing(self, draw_seconds: float, threads: int) -> bool:
        """The clock may decide this, since the draws do not depend on it."""
        phases = self.plan.program.phases
        is_divisible = threads > 1 and any(len(starts) > 2 for starts in phases)
        return is_divisible and draw_seconds > _SHARED_SECONDS * len(phases) * self.plan.settings.sweeps

    def run_on(
        self, executor: Executor, starts: Sequence[Position], tune: int, report: Callable[[int], Any]
    ) -> Draws:
        """Sample with one task a chain."""
        job = cloudpickle.dumps((self.plan.lowered.model, self.plan.settings, list(self._dtypes)))
        digest, began = trace.plan_digest(self.plan), perf_counter()
        tasks = [executor.submit(_one_chain, job, digest, start, tune, self.draws) for start in starts]
        first, last = [], []
        try:
            for c, task in enumerate(tasks):
                chain = task.result()
                first += chain.first
                last += chain.last
                for name, rows in zip(self._dtypes, self._rows(c), strict=True):
                    rows[:] = chain.values.pop(name)[0]
                report((c + 1) * (tune + self.draws))
        finally:
            for task in tasks:
                task.cancel()
        return self._result(self.draws, first, last, perf_counter() - began)


def _one_chain(job: bytes, digest: str, start: Position, tune: int, draws: int) -> Draws:
    with _pytensor_in_use:
        model, settings, names = cloudpickle.loads(job)
        plan = make_plan(LoweredModel(model), settings)
        batch = Batch(plan, names, 1, draws)
    if trace.plan_digest(plan) != digest:
        raise RuntimeError("A worker of `executor` made another plan. Install the same packages on it.")
    return batch.run([start], tune, 1, lambda _: None)
