"""Measure how often the bounds cover the true mean: python -m benchmarks.coverage [models].

Each replicate is two chains with no tuning, all from one start: the model's own or a far one. It is
judged by `assess`, the function behind `summary`, on plain arrays so that the study takes minutes.
"""

import argparse
import sys
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from benchmarks.coverage_models import CASES
from pymc_dobrushin import SystematicGibbs
from pymc_dobrushin.diagnostics.analysis import Analysis
from pymc_dobrushin.diagnostics.assessment import Run, assess, standard_errors
from pymc_dobrushin.diagnostics.quantities import Part, Quantities

CHAINS = 2
LEVEL = 0.05


@dataclass(frozen=True)
class Result:
    """Coverages are those of the worst row, among the replicates that gave it a bound. Widths are medians."""

    start: str
    draws: int
    evidence: str
    bounded: float
    coverage: float
    theorem31: float
    mcse: float
    width: float
    theorem31_width: float
    is_short: bool


def _worst(errors, widths):
    """The least coverage of any row, and whether it is below the level by over three standard errors."""
    counts = np.isfinite(widths).sum(axis=0)
    if not counts.any():
        return np.nan, False
    covered, counts = (errors <= widths).sum(axis=0)[counts > 0], counts[counts > 0]
    is_short = covered / counts < 1 - LEVEL - 3 * np.sqrt(LEVEL * (1 - LEVEL) / counts)
    return (covered / counts).min(), is_short.any()


def _median(ratios):
    return np.median(ratios[np.isfinite(ratios)]) if np.isfinite(ratios).any() else np.nan


def _user_values(analysis, names, states):
    """The named variables' values, from states (chains, draws, scalars) of the sampler."""
    plan = analysis.plan
    found = plan.coordinates.decode(analysis.layout.split(states))
    return np.concatenate([found[plan.lowered.graph[name]] for name in names], -1)


def study(case, replicates, lengths):
    analysis = Analysis(SystematicGibbs(model=case.model, blocks=case.blocks).current_plan())
    tensors = [analysis.plan.lowered.lower(case.model[name]) for name in case.means]
    quantities = Quantities(analysis.scan, [Part([(tensor.flat, tensor.size)]) for tensor in tensors])
    truth = np.concatenate([np.ravel(mean) for mean in case.means.values()])
    seeds = iter(range(10_000, sys.maxsize))
    for label, initvals in [("own", None), ("far", case.far)][: 1 + bool(case.far)]:
        start = analysis.start(initvals)
        for draws in lengths:
            records, kinds = [], set()
            for _ in range(replicates):
                states = np.array([analysis.simulate(start, next(seeds), draws) for _ in range(CHAINS)])
                values = _user_values(analysis, case.means, states)
                spaced = states[:, :: -(-draws // 200)].reshape(-1, len(start))
                run = Run(CHAINS, draws, 1, states[:, 0], spaced.copy)
                errors = cache(partial(standard_errors, values))
                found = assess(analysis, quantities, run, values.mean(axis=1), errors, LEVEL, "auto")
                bounds = np.where(analysis.refusal == "", [found.error_bound, found.theorem31], np.nan)
                records.append([np.abs(found.mean - truth), *bounds, 1.96 * errors()])
                kinds |= set(found.evidence[np.isfinite(bounds[0])])
            error, bound, theorem, mcse = np.swapaxes(records, 0, 1)
            (coverage, is_short), (by_theorem, theorem_short) = _worst(error, bound), _worst(error, theorem)
            with np.errstate(all="ignore"):
                widths = _median(bound / mcse), _median(theorem / mcse)
            evidence, bounded = ", ".join(sorted(kinds)) or "none", np.isfinite(bound).mean()
            by_mcse = _worst(error, mcse)[0]
            yield Result(
                label,
                draws,
                evidence,
                bounded,
                coverage,
                by_theorem,
                by_mcse,
                *widths,
                is_short or theorem_short,
            )


def main():
    cases = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", choices=list(cases))
    parser.add_argument("--replicates", type=int, default=500)
    parser.add_argument("--draws", type=int, nargs="+", default=[30, 1000])
    arguments = parser.parse_args()
    columns = ["Model", "Start", "Draws", "Evidence", "Bounded", "Coverage", "Width"]
    columns += ["`theorem31` coverage", "`theorem31` width", "MCSE coverage"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    failed = False
    for name in arguments.models or cases:
        for r in study(cases[name](), arguments.replicates, arguments.draws):
            cells = [
                name,
                r.start,
                str(r.draws),
                r.evidence,
                f"{r.bounded:.0%}",
                f"{r.coverage:.1%}",
                f"{r.width:.1f}",
            ]
            cells += [f"{r.theorem31:.1%}", f"{r.theorem31_width:.1f}", f"{r.mcse:.1%}"]
            print(f"| {' | '.join('-' if cell.startswith('nan') else cell for cell in cells)} |", flush=True)
            failed |= r.is_short
    if failed:
        sys.exit("Some row's coverage is below 95% by more than three standard errors.")


if __name__ == "__main__":
    main()
