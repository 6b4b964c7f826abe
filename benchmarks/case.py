"""What a benchmark case is, and what a sampler returns for one."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pymc as pm

from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Jags:
    """A model in the BUGS language. It reads the PyMC model's observed and `pm.Data` variables by name."""

    code: str
    data: Callable[[pm.Model], dict] = lambda model: {}
    glm: bool = False


@dataclass(frozen=True)
class MarkovField:
    """The law of `z`: log p = sum of unary[i, z_i], plus `coupling` for each edge whose ends are equal."""

    unary: np.ndarray
    edges: np.ndarray
    coupling: float

    def statistics(self, states: np.ndarray) -> dict[str, np.ndarray]:
        """Summaries of each draw. Single sites that seldom flip have no usable standard error."""
        sites, (left, right) = np.arange(len(self.unary)), self.edges.T
        rows = [
            (z.mean(), self.unary[sites, z].mean(), np.mean(z[left] == z[right]))
            for z in (state.ravel().astype(np.intp) for state in states)
        ]
        return {"field": np.array(rows)}


@dataclass(frozen=True)
class Case:
    """A model, its forms for the peers, and the speed to reach."""

    build: Callable[[], Workload]
    # The peers that run by default, each with its multiple of the time budget: slow mixers need more.
    peers: dict[str, float]
    target: float = 2
    target_peer: str | None = None  # None is whichever peer is best.
    marginal: Callable[[], Workload] | None = (
        None  # For NUTS, with discrete variables summed out or sparsity spelled out.
    )
    jags: Jags | None = None
    markov_field: Callable[[pm.Model], MarkovField] | None = None


@dataclass(frozen=True)
class Run:
    """One chain. `seconds` and `sweeps` leave the warm-up out; each array's first axis is the draw."""

    setup: float
    seconds: float
    sweeps: int
    draws: dict[str, np.ndarray] = field(repr=False)
    megabytes: float | None = None  # Given only by a sampler that runs in a process of its own.


class NoForm(Exception):
    """The peer cannot express the model, or the case has no form for it."""


def observed(model: pm.Model, name: str = "y") -> np.ndarray:
    return model.rvs_to_values[model[name]].data


def recorded(model: pm.Model, names: list[str]) -> list[str]:
    """The variables that a run keeps: those reported, or the state of a Markov field."""
    return names or ["z"]


def most_draws(model: pm.Model, names: list[str]) -> int:
    """A limit that keeps the trace small and its ESS quick to compute."""
    if not names:
        return max(20, 10_000_000 // model.initial_point()[model.rvs_to_values[model["z"]].name].size)
    return 100_000
