"""A short seeded run, which shows what scales are typical before any sites are chosen."""

from collections.abc import Sequence

from pymc_dobrushin.backend.program import Machine
from pymc_dobrushin.blocks import geometry
from pymc_dobrushin.graph.hessian import Hessian
from pymc_dobrushin.updates.schedule import sweep_program
from pymc_dobrushin.updates.update import Update

ROUNDS, SWEEPS = 4, 6


def typical_states(
    updates: Sequence[Update], groups: Sequence[Hessian], state: geometry.State
) -> list[geometry.State]:
    """Sweeps alternate with jumps to each group's mode, which single sites may be too slow to find."""
    machine, states = Machine(), [state]
    sweep = machine.runner(sweep_program((update, slice(None)) for update in updates))
    for _ in range(ROUNDS):
        for hessian in groups:
            state = geometry.conditional_mode(hessian, state)
        for variable, value in state.items():
            machine[variable][:] = value
        # A failure is left for the sampler to meet, which can name its cause.
        if any(sweep() for _ in range(SWEEPS)):
            break
        state = {variable: machine[variable].copy() for variable in state}
        states.append(state)
    return states[-2:]
