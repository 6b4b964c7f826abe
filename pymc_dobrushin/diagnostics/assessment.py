"""Decide each row's bound, on plain arrays: which results apply, which is narrowest, and why none."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from arviz_stats.base import array_stats

from pymc_dobrushin.diagnostics.analysis import Analysis
from pymc_dobrushin.diagnostics.estimates.pilot import other_mode
from pymc_dobrushin.diagnostics.quantities import Quantities
from pymc_dobrushin.proofs.record import Constants
from pymc_dobrushin.theory import inequalities
from pymc_dobrushin.theory.gaussian import normal_quantile

KINDS = ("certified", "estimated")
METHODS = ("gaussian", "resolvent", "theorem31", "remark33")
LOOSE = 10  # a certified bound of more MCSEs than this is worth an estimate too

NO_CONSTANT = (
    "it has no finite Lipschitz constant: it jumps, grows too fast or cannot be analysed. Bound a smooth "
    "function of the variables instead, or pass an Observable."
)
_NO_START = (
    "the trace has lost its first kept state, which the bias term needs. Keep all free variables, or do not "
    "trim the first draw."
)
FINITE = (
    "a model that is finite throughout is judged over its whole space, never estimated. Use evidence='auto'."
)
_APART = (
    "the chains lie further apart than the estimated bound allows. "
    "Look for several modes, or tune for longer."
)
_NOISY = (
    "its MCSE exceeds the estimated bound, so the estimate missed something. "
    "Look for slow mixing or heavy tails."
)


@dataclass(frozen=True)
class Run:
    """The shape of a run, and what it says of the state.

    Attributes
    ----------
    stride
        The sweeps between draws, if that is constant and `starts` are the first draws.
    starts, states
        Each chain's state at or before its first draw, and a source of further states, if they are known.
    margin
        How many conditional standard deviations worse the starts may be, for a run not yet made.
    """

    chains: int
    draws: int
    stride: int | None
    starts: np.ndarray | None
    states: Callable[[], np.ndarray] | None = None
    margin: float = 0.0

    def known_states(self) -> np.ndarray | None:
        return self.states() if self.states else self.starts


@dataclass
class Assessment:
    """`random` and `bias` are (kinds, methods, rows), and NaN where a result does not apply."""

    mean: np.ndarray
    random: np.ndarray
    bias: np.ndarray
    reason: np.ndarray
    loose: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    support: tuple[np.ndarray | float, np.ndarray | float] = (-np.inf, np.inf)

    @classmethod
    def empty(cls, mean: np.ndarray, reason: str = "") -> "Assessment":
        random, bias = np.full((2, len(KINDS), len(METHODS), len(mean)), np.nan)
        return cls(mean, random, bias, np.full(len(mean), reason, object))

    def withdraw(self, rows: np.ndarray, reason: np.ndarray) -> None:
        self.random[..., rows] = self.bias[..., rows] = np.nan
        self.reason[rows] = reason[rows]
        self.loose = self.loose[~rows[self.loose]]

    def narrowest(self, kind: int) -> np.ndarray:
        return np.fmin.reduce(self.random[kind] + self.bias[kind])

    @property
    def _widths(self) -> np.ndarray:
        return np.where(np.isfinite(self.narrowest(0)), *(self.random + self.bias))

    @property
    def error_bound(self) -> np.ndarray:
        return np.fmin.reduce(self._widths)

    @property
    def theorem31(self) -> np.ndarray:
        return self._widths[METHODS.index("theorem31")]

    @property
    def method(self) -> np.ndarray:
        # Where rounding alone parts two results, the earlier is named.
        best = (self._widths <= self.error_bound * (1 + 1e-9)).argmax(axis=0)
        return np.where(np.isnan(self.error_bound), "none", np.array(METHODS)[best])

    @property
    def evidence(self) -> np.ndarray:
        return np.select([np.isfinite(self.narrowest(kind)) for kind in (0, 1)], KINDS, "none")


def standard_errors(values: np.ndarray) -> np.ndarray:
    """ArviZ's MCSE of each mean, for values (chains, draws, rows)."""
    if values.shape[1] < 4:
        return np.full(values.shape[2], np.nan)
    return array_stats.mcse(values.astype(float), chain_axis=0, draw_axis=1, method="mean")


def half_widths(
    analysis: Analysis, constants: Constants, quantities: Quantities, run: Run, level: float
) -> Callable[[int, int], np.ndarray]:
    """Return a function of chains and draws that gives random parts and biases, (2, methods, rows)."""
    rows, first = quantities.under(constants), constants.first
    distance, second_distance = constants.distances(run.starts, run.margin)
    known = np.isfinite(distance[first.resolvent.usable]).all()
    bias = inequalities.resolvent_bias(first, rows.lipschitz, np.nan_to_num(distance, posinf=0))
    bias = np.where(known & rows.bounded, bias, np.nan)
    rates = {
        "resolvent": inequalities.Rate(rows.resolvent, bias),
        "remark33": inequalities.Rate(rows.remark33, bias),
    }
    if np.isfinite(constants.norm):
        alpha = np.where(rows.bounded, rows.alpha, np.nan)
        rates["theorem31"] = inequalities.theorem31(constants.second, alpha, second_distance, constants.norm)
    gaussian = analysis.gaussian if constants.evidence == "certified" else None

    def at(chains: int, draws: int) -> np.ndarray:
        parts = np.full((2, len(METHODS), quantities.size), np.nan)
        for method, rate in rates.items():
            parts[:, METHODS.index(method)] = rate.width(chains, draws, level)
        if gaussian and run.stride and run.starts is not None:
            starts = np.broadcast_to(run.starts.mean(axis=0), (chains, len(gaussian.mean)))
            sd, shift = gaussian.mean_error(rows.weights[rows.linear], starts, draws, run.stride, run.margin)
            parts[:, 0, rows.linear] = normal_quantile(level) * sd, shift
        return np.where(np.isfinite(parts.sum(axis=0)), parts, np.nan)

    return at


def reasons(analysis: Analysis, constants: Constants, quantities: Quantities, run: Run) -> np.ndarray:
    """Say for each row what would stand in the way of its bound."""
    rows, reason = quantities.under(constants), np.full(quantities.size, _NO_START, object)
    blocked = np.isnan(rows.resolvent) & ~(rows.linear & (run.starts is None) & bool(analysis.gaussian))
    if blocked.any():
        reason[blocked] = constants.obstacle
    reason[~rows.bounded] = NO_CONSTANT
    return reason


def assess(
    analysis: Analysis,
    quantities: Quantities,
    run: Run,
    chain_means: np.ndarray,
    errors: Callable[[], np.ndarray],
    level: float,
    evidence: str,
) -> Assessment:
    """Bound the rows whose means by chain are `chain_means`, and whose MCSEs `errors` computes."""
    result = Assessment.empty(chain_means.mean(axis=0), FINITE)
    if evidence != "estimated":
        if isinstance(proved := analysis.certified, str):
            result.reason[:] = proved
        else:
            result.random[0], result.bias[0] = half_widths(analysis, proved, quantities, run, level)(
                run.chains, run.draws
            )
            if np.isnan(result.narrowest(0)).any():
                result.reason = reasons(analysis, proved, quantities, run)
    inexact = np.isnan(result.random[0, 0])
    if evidence != "certified" and inexact.any() and not analysis.scan.finite.all():
        mcse = errors()
        loose = inexact & (result.narrowest(0) > LOOSE * mcse) & (mcse > 0)
        if (np.isnan(result.narrowest(0)) | loose).any():
            _estimate(result, analysis, quantities, run, chain_means, mcse, level)
            result.loose = np.flatnonzero(loose & np.isfinite(result.narrowest(1)))
    result.reason[np.isfinite(result.error_bound)] = ""
    return result


def _estimate(
    result: Assessment,
    analysis: Analysis,
    quantities: Quantities,
    run: Run,
    chain_means: np.ndarray,
    mcse: np.ndarray,
    level: float,
) -> None:
    estimate = analysis.estimated(run.known_states())
    if isinstance(estimate, str):
        result.reason[:] = estimate
        return
    searched, members = estimate.constants, analysis.scan.members
    random, bias = half_widths(analysis, searched, quantities, run, level)(run.chains, run.draws)
    lipschitz = quantities.under(searched).lipschitz
    doubt = members @ estimate.doubt
    moved = (members @ estimate.split) | (analysis.scan.normal & (doubt > 0))
    split, why = lipschitz @ moved > 0, other_mode(estimate.relabelled)
    bias, result.reason = (
        bias + lipschitz @ doubt,
        reasons(analysis, searched, quantities, run),
    )
    # One chain in a million may stray this far. Its bias is at most that of all the chains together.
    stray = np.fmin.reduce(random * np.sqrt(run.chains * np.log(2e6) / np.log(2 / level)) + run.chains * bias)
    apart = np.ptp(chain_means, axis=0) > 2 * stray
    for failed, reason in [(mcse > np.fmin.reduce(random + bias), _NOISY), (apart, _APART), (split, why)]:
        random[:, failed] = bias[:, failed] = np.nan
        result.reason[failed] = reason
    result.random[1], result.bias[1] = random, bias
