"""Run this package beside its peers: one chain on one core, each in a fresh process.

Speed is the least bulk ESS per second after warm-up or, on a Markov field, million site updates per
second. The exit status is 1 if two posteriors disagree or a run fails.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from statistics import geometric_mean

from benchmarks.case import Case
from benchmarks.harness import figure, print_table, verdict
from benchmarks.held_out import HELD_OUT
from benchmarks.peer_forms import WORKLOADS
from benchmarks.samplers.fields import run_dwave, run_thrml
from benchmarks.samplers.gibbs import DRIVERS, run_gibbs
from benchmarks.samplers.jags import run_jags
from benchmarks.samplers.nuts import run_nutpie
from benchmarks.samplers.pymc_steps import run_pymc
from benchmarks.scoring import NO_FORM, Score, disagreement, score
from benchmarks.varied import VARIED

SETS = {"workloads": WORKLOADS, "varied": VARIED, "held-out": HELD_OUT}
CASES = WORKLOADS | VARIED | HELD_OUT
PEERS = {
    "pymc": run_pymc,
    "jags": run_jags,
    "nutpie": run_nutpie,
    "nutpie-low-rank": partial(run_nutpie, adaptation="low_rank"),
    "thrml": run_thrml,
    "dwave": run_dwave,
}
CONTESTANTS = PEERS | {driver: partial(run_gibbs, driver=driver) for driver in DRIVERS}
HEADER = [
    *("Model", "Sampler", "Set-up (s)", "Sweep (us)", "Speed", "Unit", "Least ESS", "Peak (MB)"),
    *("Gap to best peer (SE)", "x best peer", "x target's peer", "Target"),
]


class Comparison:
    """Makes the table's rows, and keeps what the lines beneath it need."""

    def __init__(self, contestants: list[str] | None, seconds: float, cap: float) -> None:
        self.contestants, self.seconds, self.cap = contestants, seconds, cap
        self.ratios: dict[str, list[float]] = defaultdict(list)
        self.faults: list[str] = []

    def scores(self, case: Case) -> dict[str, Score | str]:
        scores = {}
        for who in self.contestants or [*case.peers, *DRIVERS]:
            budget = self.seconds * case.peers.get(who, 1)
            scores[who] = score(CONTESTANTS[who], case, budget, self.cap)
        return scores

    def rows(self, name: str) -> Iterator[list]:
        case = CASES[name]
        scores = self.scores(case)
        peers = {who: each for who, each in scores.items() if who in PEERS and isinstance(each, Score)}
        best = max(peers.values(), key=lambda each: each.speed, default=None)
        rival = peers.get(case.target_peer) if case.target_peer else best
        unit = "M updates/s" if case.markov_field else "ESS/s"
        for who, result in scores.items():
            if isinstance(result, str):
                if result != NO_FORM:
                    self.faults.append(f"{name}: {who} {result}.")
                yield [name, who, result]
                continue
            row = [name, who, result.setup, 1e6 * result.sweep_seconds, result.speed, unit]
            row += [result.ess, result.megabytes]
            if best and result is not best:
                gap, differs = disagreement(result, best)
                row += [f"{gap:.1f}" + " **differs**" * differs, result.speed / best.speed]
                if differs:
                    self.faults.append(f"{name}: {who} and the best peer disagree.")
            if best and who in DRIVERS:
                self.ratios[who].append(result.speed / best.speed)
            if rival and who in DRIVERS:
                ratio = result.speed / rival.speed
                row += [
                    ratio,
                    f"{case.target:g}x {case.target_peer or 'best'}: {verdict(ratio >= case.target)}",
                ]
            yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", choices=[*SETS, *CASES], help="models or sets; default: all")
    parser.add_argument(
        "--contestants",
        nargs="+",
        choices=CONTESTANTS,
        help="default: this package and the likely best peers",
    )
    parser.add_argument(
        "--seconds", type=float, default=1.5, help="sampling time; slow mixers get a multiple"
    )
    parser.add_argument("--cap", type=float, default=120, help="seconds allowed for set-up and warm-up")
    options = parser.parse_args()
    if options.seconds <= 0:
        parser.error("--seconds must be positive")
    names = [name for given in options.models or SETS for name in SETS.get(given, [given])]

    comparison = Comparison(options.contestants, options.seconds, options.cap)
    print(", ".join(f"{each} {version(each)}" for each in ("pymc", "nutpie", "thrml", "dwave-samplers")))
    print_table(HEADER, (row for name in names for row in comparison.rows(name)))
    for driver, ratios in comparison.ratios.items():
        mean = figure(geometric_mean(ratios))
        print(f"\nGeometric mean through `{driver}`: {mean}x the best peer, over {len(ratios)} models.")
    sys.exit("\n".join(comparison.faults) or None)


if __name__ == "__main__":
    main()
