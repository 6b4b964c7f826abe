"""Everything that can be said of a plan's sweep before any draw is averaged."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from pymc.exceptions import SamplingError
from pymc.model import modelcontext
from rich.console import Console
from rich.progress import track

from pymc_dobrushin.chain import Chain, Recorder
from pymc_dobrushin.diagnostics.estimates import pilot
from pymc_dobrushin.diagnostics.estimates.search import Findings, Search, interactions, searchable
from pymc_dobrushin.diagnostics.reader import Reader
from pymc_dobrushin.diagnostics.sites import sites_of
from pymc_dobrushin.errors import UnsupportedModelError
from pymc_dobrushin.graph.model import LoweredModel, initial_point
from pymc_dobrushin.graph.tensors import Tensor
from pymc_dobrushin.plan import Plan, make_plan
from pymc_dobrushin.proofs import record
from pymc_dobrushin.proofs.certify import certify
from pymc_dobrushin.proofs.energy import Energy
from pymc_dobrushin.proofs.metric import Metric
from pymc_dobrushin.proofs.record import Constants
from pymc_dobrushin.proofs.scan import Scalars
from pymc_dobrushin.settings import Settings
from pymc_dobrushin.start import feasible_state
from pymc_dobrushin.theory import gaussian


@dataclass(frozen=True)
class Estimate:
    """Searched constants, what `Pilot` says of other modes, and one of its draws."""

    constants: Constants
    split: np.ndarray
    doubt: np.ndarray
    relabelled: bool
    typical: np.ndarray


def plan_for(model: Any, step: Any, blocks: str | None = "auto") -> Plan:
    """The step's plan, or that of a default step."""
    if step is None:
        model = modelcontext(model)
        return make_plan(LoweredModel(model), Settings.parse(model, blocks=blocks))
    if not hasattr(step, "current_plan"):
        raise TypeError(f"`step` must be a SystematicGibbs, not {type(step).__name__}.")
    if model is not None and model is not step.model:
        raise ValueError("`step` belongs to another model than `model`.")
    return step.current_plan()


class Analysis:
    """A plan's constants, computed when first asked for. A text in their place says why there are none."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.layout = plan, Scalars(plan.graph)
        self.scan, self._updates, self._overlap = sites_of(plan, self.layout)
        self.reader = Reader(self.layout)
        self._chains: dict[int, tuple[Chain, dict]] = {}

    @cached_property
    def refusal(self) -> str:
        """Why the theory does not cover this sweep, if it does not."""
        plan = self.plan
        if others := [v.name for v in plan.lowered.graph.variables if v.name not in plan.settings.names]:
            return (
                f"another step method moves {', '.join(others)}. "
                "Let one SystematicGibbs sample every variable."
            )
        if self._overlap:
            return (
                f"the updates of {self._overlap} overlap or sum other sites out, so the sweep is not one "
                "exact draw of each site of a product space. Unless a constraint forces this, sample with "
                "blocks=None."
            )
        if inexact := [v.name for update in plan.updates if not update.exact for v in update.variables]:
            return (
                f"the update of {', '.join(dict.fromkeys(inexact))} is not an exact draw. "
                "Sample with exact=True."
            )
        return ""

    def start(self, initvals: Any = None) -> np.ndarray:
        """Where `pm.sample` would start a chain."""
        lowered = self.plan.lowered
        state = (
            lowered.start if initvals is None else lowered.state_of(initial_point(lowered.model, 0, initvals))
        )
        state = feasible_state(lowered.graph, state, lowered.graph.variables, np.random.default_rng(0))
        return self.layout.flat(self.plan.coordinates.encode(state))

    @cached_property
    def _energy(self) -> Energy:
        return Energy(self.scan)

    @cached_property
    def certified(self) -> Constants | str:
        try:
            return certify(
                self.scan,
                self._energy,
                Metric(self.scan, self.layout.flat(self.plan.coordinates.encode(self.plan.lowered.start))),
            )
        except UnsupportedModelError as error:
            return f"the model is too large to analyse: {error}"

    @cached_property
    def gaussian(self) -> gaussian.GaussianChain | None:
        if (
            self.layout.size > gaussian.MAX_SITES
            or isinstance(self.certified, str)
            or not self._energy.is_quadratic
        ):
            return None
        energy = self._energy
        try:
            return gaussian.GaussianChain(
                energy.base.low.toarray(),
                -energy.gradient(np.zeros(self.layout.size)),
                [np.flatnonzero(self._updates == turn) for turn in np.unique(self._updates)],
            )
        except np.linalg.LinAlgError:
            return None

    def simulate(self, start: np.ndarray, seed: int, draws: int) -> np.ndarray:
        """Run one chain, and return its states."""
        if draws not in self._chains:
            outputs = {variable: np.empty((draws, variable.size)) for variable in self.layout.places}
            recorder = Recorder(self.plan, [Tensor(v.elements, (v.size,)) for v in outputs])
            self._chains[draws] = Chain(self.plan, recorder, list(outputs.values())), outputs
        chain, outputs = self._chains[draws]
        chain.load(self.layout.split(start))
        chain.seed(seed)
        chain.draw(0, draws)
        return self.layout.flat(outputs)

    @cached_property
    def _survey(self) -> tuple[Search, pilot.Pilot, Findings, Estimate] | str:
        try:
            if hopeless := self._hopeless():
                is_symmetric = pilot.is_symmetric(self.layout, self.simulate(self.start(), 0, 40)[20:])
                return pilot.other_mode(True) if is_symmetric else hopeless
            found = pilot.explore(self.simulate, self.start())
            search, findings, constants = self._searched(found.draws)
            if constants.first.resolvent.usable.any():
                first, found = found.draws, pilot.survey(self.scan, self.simulate, found.draws, _progress)
                if found.draws is not first:
                    search, findings, constants = self._searched(found.draws)
        except SamplingError as error:
            return f"the pilot run for an estimate failed: {error}"
        estimate = Estimate(constants, found.split, found.doubt, found.relabelled, found.draws[-1])
        return search, found, findings, estimate

    def _searched(self, draws: np.ndarray) -> tuple[Search, Findings, Constants]:
        metric = Metric(self.scan, np.quantile(draws, 0.5, axis=0, method="lower"))
        search = Search(self.scan, self.reader, metric, interactions(self.scan))
        findings = search.at(search.probes(draws), _progress)
        return search, findings, search.constants(findings, self._box(draws))

    def _hopeless(self) -> str:
        """Why a search could not give any site a bound, if that is plain beforehand."""
        scan, unknown = self.scan, ~searchable(self.scan)
        try:
            if scan.connected(unknown[scan.site]).all():
                return record.explained(record.structural_causes(scan, unknown), scan.label)
            interactions(scan)
        except UnsupportedModelError as error:
            return f"nothing could be proved, and the model is too large for an estimate: {error}."
        return ""

    def estimated(self, states: np.ndarray | None) -> Estimate | str:
        """Search the pilot's region, and those of `states` that lie well outside it."""
        if isinstance(self._survey, str):
            return self._survey
        search, found, findings, estimate = self._survey
        if states is None or not estimate.constants.first.resolvent.usable.any():
            return estimate
        if not len(outliers := found.outliers(states, self.layout.discrete)):
            return estimate
        constants = search.constants(
            findings + search.at(outliers), self._box(np.vstack([found.draws, outliers]))
        )
        split = found.split | pilot.stranded(self.scan, self.simulate, found, outliers)
        return replace(estimate, constants=constants, split=split)

    def _box(self, states: np.ndarray) -> dict:
        layout = self.layout
        low = np.where(layout.finite, layout.lower, states.min(axis=0))
        box = layout.box(low, np.where(layout.finite, layout.upper, states.max(axis=0)))
        for variable, values in self.plan.coordinates.decode(layout.split(states)).items():
            box.setdefault(variable, (values.min(axis=0), values.max(axis=0)))
        return box


def _progress(rounds: list) -> Iterator:
    console = Console(stderr=True)
    quiet = not (console.is_terminal or console.is_jupyter)
    return iter(track(rounds, "Estimating influence", console=console, transient=True, disable=quiet))
