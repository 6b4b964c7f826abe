"""Run one chain's sweep on several threads, which share out the tasks of each phase."""

from concurrent.futures import Executor

import numpy as np

from pymc_dobrushin.backend.program import CLOCK, Machine, Program, library


class Team:
    """The same instructions as on one thread, so the same draws. A phase costs some 50 us of Python."""

    def __init__(self, machine: Machine, program: Program, threads: int) -> None:
        self._clock = machine.clock
        self._runners = [
            each.entry(library("driver.run_range", CLOCK, each.link(program)))
            for each in (machine, *(Machine(machine) for _ in range(threads - 1)))
        ]
        self._phases = [
            np.unique(starts[np.linspace(0, len(starts) - 1, threads + 1).astype(int)]).tolist()
            for starts in program.phases
        ]

    def sweep(self, pool: Executor) -> int:
        """Returns a failure code, as `driver.run_draws` does."""
        for cuts in self._phases:
            parts = list(zip(self._runners, cuts, cuts[1:], strict=False))
            tasks = [pool.submit(*part) for part in parts[1:]]
            codes = [self._runners[0](*cuts[:2]), *(task.result() for task in tasks)]
            if any(codes):
                return next(filter(None, codes))
        self._clock[1] += 1
        return 0
