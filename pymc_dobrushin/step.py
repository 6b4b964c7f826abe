"""The PyMC step method."""

import logging
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.step_methods.state import dataclass_state

from pymc_dobrushin import memory, trace
from pymc_dobrushin.chain import Chain, Position, Recorder
from pymc_dobrushin.graph.model import LoweredModel
from pymc_dobrushin.plan import Plan, make_plan
from pymc_dobrushin.settings import Settings, generator, model_of
from pymc_dobrushin.start import feasible_state

_log = logging.getLogger("pymc")

type Point = dict[str, np.ndarray]

# A value on its bound transforms to infinity, where other steps fail. This stands for it, to rounding.
_EDGE = 36.0


@dataclass_state
class SystematicGibbsState(StepMethodState):
    tune: bool
    seed: int
    iteration: int
    first_kept: int
    draws: int
    start_pieces: list[str]
    latest: tuple[str, Point, np.ndarray] | None


class _PointChain:
    """A chain that takes and returns PyMC's points."""

    def __init__(self, plan: Plan) -> None:
        lowered = plan.lowered
        self.movable = [lowered.graph[name] for name in plan.settings.names]
        # Another step's variable is written too if its transformed value depends on ours, as a bound can.
        tensors = {v: lowered.to_point(v) for v in lowered.graph.variables}
        written = {
            v: t
            for v, t in tensors.items()
            if v in self.movable or not t.expr.upstream.isdisjoint(self.movable)
        }
        values = [lowered.model.rvs_to_values[lowered.model[v.name]] for v in written]
        outputs = [np.zeros(t.shape, np.int64 if v.discrete else np.float64) for v, t in written.items()]
        self._outputs = [(value.name, out, value.dtype) for value, out in zip(values, outputs, strict=True)]
        is_alone = len(self.movable) == len(lowered.graph.variables)
        self._shared = [] if is_alone else [out for out in outputs if out.dtype.kind == "f"]
        self.chain = Chain(plan, Recorder(plan, list(written.values())), outputs)
        self.description = trace.describe(plan)
        self.last: Point | None = None

    def _holds(self, point: Point) -> bool:
        """Whether this is the point that the chain returned last, so that no other step has moved."""
        for name, value in (self.last or {}).items():
            if point[name] is not value and not np.array_equal(point[name], value):
                return False
        return True

    def advance(self, point: Point, rng: np.random.Generator) -> Point:
        plan = self.chain.plan
        # Loading rounds the state, so it is skipped when it can be.
        if self.last is None or not self._holds(point):
            state = plan.lowered.state_of(point)
            if self.last is None:
                state = feasible_state(plan.lowered.graph, state, self.movable, rng)
            self.chain.load(plan.coordinates.encode(state))
        self.last = None
        self.chain.draw(0, 1)
        for out in self._shared:
            np.copyto(out, np.copysign(_EDGE, out), where=np.isinf(out))
        # A copy of the dict keeps its order, on which PyMC relies.
        moved = dict(point)
        for name, out, dtype in self._outputs:
            moved[name] = out.astype(dtype)
        self.last = dict(moved)
        return moved


class SystematicGibbs(BlockedStep):
    """A compiled Gibbs sampler that updates each site in turn from its conditional law.

    Parameters
    ----------
    vars : list of variables or names, optional
        The free variables to sample, all of them by default. PyMC assigns steps to the others.
    sweeps : int, default 1
        Sweeps in one draw. More thins the chain in compiled code.
    order : list, optional
        Variables, or sites such as ``"x[3]"`` or ``(x, 3)``, in the order of the scan. What is not
        listed follows in an order that the step chooses.
    blocks : "auto", None or list of lists of variables, default "auto"
        "auto" chooses sites that mix well. None keeps each scalar its own site. A list of lists
        moves each group together.
    exact : bool, default False
        Replace slice updates by numerical inversion. It is slower, but the error bounds need it.
    model : Model, optional
        The model, if not that of the ``with`` block.
    rng : seed or Generator, optional
        Used when the step is driven by hand. ``pm.sample`` seeds each chain from `random_seed`.

    Examples
    --------
    >>> with model:
    ...     idata = pm.sample(step=SystematicGibbs())
    """

    name = "systematic_gibbs"
    stats_dtypes_shapes = trace.STATS
    _state_class = SystematicGibbsState

    def __new__(cls, *args: Any, **kwargs: Any) -> "SystematicGibbs":
        # The base class would split `blocked=False` into a step a variable, and misread `vars=None`.
        model = model_of(kwargs.get("model"))
        return super().__new__(cls, model.value_vars, model=model)

    def __init__(
        self,
        vars: Any = None,
        *,
        sweeps: int = 1,
        order: Any = None,
        blocks: Any = "auto",
        exact: bool = False,
        model: Any = None,
        rng: Any = None,
        initial_point: Any = None,
        compile_kwargs: Any = None,
        blocked: bool = True,
    ) -> None:
        self.model = model_of(model)
        self.settings = Settings.parse(self.model, vars, sweeps, order, blocks, exact)
        self.vars = [self.model.rvs_to_values[self.model[name]] for name in self.settings.names]
        self.var_names = [value.name for value in self.vars]
        self._plan: Plan | None = None
        self._model_size = 0
        self._points: _PointChain | None = None
        self._restart(rng, 0, 0)
        # Compiled here, so that forked workers inherit the code and spawned ones find it cached.
        self._point_chain()
        if slow := [
            v.name for update in self.current_plan().updates if not update.compiled for v in update.variables
        ]:
            _log.info(
                f"SystematicGibbs calls PyTensor for each update of {', '.join(dict.fromkeys(slow))}. "
                "If they are continuous, NUTS will likely serve them better: leave them out of `vars`."
            )

    def current_plan(self) -> Plan:
        """The plan for the model's present data."""
        size = len(self.model.named_vars)
        if self._plan is None or size != self._model_size or self._plan.lowered.is_stale:
            memory.check_sites(self.model)
            self._plan, self._points = make_plan(LoweredModel(self.model), self.settings), None
            self._model_size = size
        return self._plan

    @property
    def plan(self) -> pd.DataFrame:
        """One row for each variable or block: `sites`, `update`, `exact`, `compiled` and `note`."""
        return self.current_plan().table()

    def _point_chain(self) -> _PointChain:
        plan = self.current_plan()
        self._points = self._points or _PointChain(plan)
        return self._points

    def _restart(self, rng: Any, tune: int, draws: int) -> None:
        self.rng = generator("rng", rng)
        self.seed = int(self.rng.integers(2**63))
        self.tune, self.iteration, self.first_kept, self.draws = tune > 0, 0, tune, draws
        self.start_pieces: list[str] = []

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        self._restart(rng, tune, draws)
        self._point_chain().last = None

    @property
    def latest(self) -> tuple[str, Point, np.ndarray] | None:
        """The run, its last point and the state that this rounds: with them `sampling_state` is exact."""
        points = self._points
        return (points.description, points.last, points.chain.state) if points and points.last else None

    @latest.setter
    def latest(self, latest: tuple[str, Point, np.ndarray] | None) -> None:
        points = self._point_chain()
        points.last = None
        if latest and latest[0] == points.description:
            points.last, points.chain.position = latest[1], Position(self.seed, 0, latest[2])

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        # Driven by hand, the data or the last point's arrays may have changed since the last step.
        by_hand = self.iteration >= self.first_kept + self.draws
        points = self._point_chain() if by_hand or not self._points else self._points
        sweeps, kept = self.settings.sweeps, self.iteration - self.first_kept
        points.chain.seed(self.seed, self.iteration * sweeps)
        point = points.advance(point, self.rng)
        if by_hand:
            points.last = deepcopy(point)
        self.iteration += 1
        if kept == 0:
            self.start_pieces = trace.start_pieces(points.chain.state, self.draws)
        stats = {
            trace.RUN: points.description,
            trace.SEED: self.seed,
            trace.SWEEP: self.iteration * sweeps,
            trace.START: self.start_pieces[kept] if 0 <= kept < len(self.start_pieces) else "",
        }
        return point, [stats]

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        return Competence.COMPATIBLE

    def __getstate__(self) -> dict[str, Any]:
        # Machine addresses mean nothing to another process, which plans again and finds the code cached.
        return {**self.__dict__, "_plan": None, "_points": None}
