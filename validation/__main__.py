"""Sample whole models and compare their moments with independent answers."""

import argparse
import logging
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pymc as pm
from rich.console import Console
from rich.markup import escape
from rich.table import Column, Table

import validation.models  # noqa: F401
from validation.case import CASES, Case, build, data_sets
from validation.moments import effective_size, worst_z

CHAINS = 4
# A full run makes about 1,400 comparisons, and those of second moments are skewed.
Z_LIMIT = 5.0
# With fewer effective draws a standard error is too loose, and too large, for agreement to mean much.
LEAST_ESS = 100


@dataclass(frozen=True)
class Result:
    mean_z: float
    variance_z: float
    worst: str
    ess: float
    draws: int
    compiled: bool | None
    exact: bool | None

    @property
    def verdict(self) -> str:
        if self.ess < LEAST_ESS:
            return "mixes too slowly"
        return "ok" if self.mean_z < Z_LIMIT and self.variance_z < Z_LIMIT else "disagrees"

    def cells(self) -> list[str]:
        plan = [{True: "yes", False: "no", None: "-"}[flag] for flag in (self.compiled, self.exact)]
        return [
            f"{self.mean_z:.1f}",
            f"{self.variance_z:.1f}",
            self.worst,
            f"{self.ess / self.draws:.3f}",
            *plan,
        ]


def check(case: Case, options: argparse.Namespace) -> Result:
    answer = case.answer()
    draws = options.draws * case.effort
    settings = {"tune": max(1000, draws // 5), "chains": CHAINS, "cores": 1, "random_seed": options.seed}
    settings |= {"var_names": list(answer), "progressbar": False, "model": case.model}
    if options.sampler == "pymc":
        trace, compiled, exact = pm.sample(draws, compute_convergence_checks=False, **settings), None, None
    else:
        from pymc_dobrushin import SystematicGibbs, sample

        blocks = None if options.single_sites else "auto"
        step = SystematicGibbs(blocks=blocks, exact=options.exact, model=case.model)
        trace = sample(draws, step=step, **settings)
        compiled, exact = bool(step.plan["compiled"].all()), bool(step.plan["exact"].all())
    values = {name: trace.posterior[name].values.astype(float) for name in answer}
    z = np.array([worst_z(values[name], answer[name]) for name in answer])
    ess = min(effective_size(value, "bulk").min() for value in values.values())
    return Result(*z.max(0), list(answer)[z.max(1).argmax()], ess, CHAINS * draws, compiled, exact)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m validation", description=__doc__, epilog="Models: " + ", ".join(CASES)
    )
    parser.add_argument("names", nargs="*", metavar="MODEL", help="the models to run (default: all)")
    parser.add_argument("--data", type=Path, metavar="PATH", help="a folder of posteriordb's JSON data sets")
    parser.add_argument("--draws", type=int, default=5000, help=f"draws in each of {CHAINS} chains")
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--single-sites", action="store_true", help="pass blocks=None")
    parser.add_argument("--exact", action="store_true", help="pass exact=True")
    parser.add_argument(
        "--sampler", choices=["gibbs", "pymc"], default="gibbs", help="pymc tests the answers themselves"
    )
    parser.add_argument("--answers-only", action="store_true", help="fill the cache of answers, and stop")
    parser.add_argument("--traceback", action="store_true", help="show where each exception came from")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in CASES]:
        parser.error(f"no model is named {', '.join(unknown)}; --help lists them")
    if options.data and not options.data.is_dir():
        parser.error(f"--data: {options.data} is not a folder")
    if not options.data and (needy := [name for name in options.names if data_sets(name)]):
        parser.error(f"--data is needed for {', '.join(needy)}")
    return options


def main() -> int:
    options = parse()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    console, progress = Console(), Console(stderr=True, soft_wrap=True)
    names = [name for name in options.names or CASES if options.data or not data_sets(name)]
    table = Table(
        Column("model", no_wrap=True),
        *("z mean", "z var", "worst", "ESS/draw", "compiled", "exact"),
        Column("verdict", overflow="fold"),
        box=None,
        padding=(0, 1, 0, 0),
    )
    agreeing: list[Result] = []
    failures = 0
    for name in names:
        start, cells, verdict = time.perf_counter(), [""] * 6, "ok"
        try:
            case = build(name, options.data)
            if options.answers_only:
                case.answer()
            else:
                result = check(case, options)
                cells, verdict = result.cells(), result.verdict
                agreeing += [result] * (verdict == "ok")
        except Exception as error:
            verdict = f"{type(error).__name__}: {error}"[:200]
            if options.traceback:
                progress.print_exception()
        failures += verdict != "ok"
        table.add_row(name, *cells, escape(verdict), style=None if verdict == "ok" else "red")
        progress.print(name, *cells, escape(verdict), f"({time.perf_counter() - start:.0f} s)")
    if options.answers_only:
        return int(failures > 0)
    console.print(table)
    compiled, exact = sum(r.compiled is True for r in agreeing), sum(r.exact is True for r in agreeing)
    console.print(
        f"{len(agreeing)} of {len(names)} models agree; of those, {compiled} are fully compiled "
        f"and {exact} fully exact. {failures} failed."
    )
    if not options.data and not options.names:
        console.print(f"{len(CASES) - len(names)} more models run with --data.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
