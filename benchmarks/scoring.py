"""Run one contestant on one case, and reduce its chain to speed and posterior means."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from arviz_stats.base import array_stats
from scipy import stats

from benchmarks.case import Case, NoForm, Run
from benchmarks.harness import Failed, isolated, peak_megabytes

FALSE_ALARMS = 1e-3
NO_FORM = "has no form of this model"

Sampler = Callable[[Case, float], Run]


@dataclass(frozen=True)
class Score:
    setup: float
    sweep_seconds: float
    speed: float  # The least bulk ESS per second, or million site updates per second on a Markov field.
    ess: float
    ess_per_second: float
    megabytes: float
    means: np.ndarray
    errors: np.ndarray


def measure(sampler: Sampler, case: Case, seconds: float) -> Score | str:
    try:
        run = sampler(case, seconds)
    except NoForm:
        return NO_FORM
    megabytes = run.megabytes or peak_megabytes()
    field = case.markov_field and case.markov_field(case.build()[0])
    draws = field.statistics(run.draws["z"]) if field else run.draws
    series = (
        np.hstack([values.reshape(len(values), -1) for values in draws.values()]).T[:, None].astype(float)
    )
    # ArviZ gives a series that never moves the full ESS.
    ess = array_stats.ess(series, method="bulk").min() if np.ptp(series, axis=2).all() else 1
    work = len(field.unary) * run.sweeps / 1e6 if field else ess
    means, errors = series.mean(axis=(1, 2)), array_stats.mcse(series, method="mean")
    speeds = run.seconds / run.sweeps, work / run.seconds, ess, ess / run.seconds
    return Score(run.setup, *speeds, megabytes, means, errors)


def score(sampler: Sampler, case: Case, seconds: float, cap: float) -> Score | str:
    """The score from a fresh process, or why there is none."""
    try:
        return isolated(partial(measure, sampler, case, seconds), cap + 3 * seconds)
    except Failed as failure:
        return str(failure)


def disagreement(one: Score, other: Score) -> tuple[float, bool]:
    """The largest gap between the means in standard errors, and whether chance cannot explain it."""
    gaps = np.abs(one.means - other.means) / np.hypot(one.errors, other.errors)
    # An error estimated from few effective draws is itself uncertain, hence Student's t.
    limit = stats.t.isf(FALSE_ALARMS / (2 * gaps.size), max(5, min(one.ess, other.ess) - 1))
    return gaps.max(), not gaps.max() <= limit
