"""Measure one of the package's other speed and size targets. Each takes a few minutes at most."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep

import pymc_dobrushin
from benchmarks import varied, workloads
from benchmarks.case import most_draws, observed, recorded
from benchmarks.compare import CASES
from benchmarks.harness import Failed, fill, isolated, peak_megabytes, print_table, verdict
from benchmarks.peer_forms import WORKLOADS
from benchmarks.samplers.gibbs import DRIVERS, FIELD_THINNING, run_gibbs, sample_with, timed_draws
from benchmarks.samplers.pymc_steps import run_pymc
from benchmarks.scoring import measure
from benchmarks.workloads import Workload

CAP = 120
Build = Callable[[], Workload]


class DoNothing(BlockedStep):
    """A step that leaves only the cost of `pm.sample` itself."""

    def __init__(self) -> None:
        self.vars = pm.modelcontext(None).value_vars

    def step(self, point):
        return point, []


def gaussian_field(side: int = 317, seed: int = 21) -> Workload:
    """A smooth surface on a grid, seen with noise. The default has 100,489 sites."""
    row, column = np.indices((side, side))
    y = np.random.default_rng(seed).normal(np.sin(row / 9) + np.cos(column / 13))
    with pm.Model() as model:
        x = pm.Normal("x", 0, 3, shape=y.shape)
        pm.Potential("smooth", -2 * (((x[1:] - x[:-1]) ** 2).sum() + ((x[:, 1:] - x[:, :-1]) ** 2).sum()))
        pm.Normal("y", x, 1, observed=y)
    return model, ["x"]


LARGE = {
    "gaussian_field": (gaussian_field, 30),
    "crossed_100k": (partial(varied.crossed, 100_000), 30),
    "ising_million": (partial(workloads.ising, 1000), 20),
    "mixture_million": (partial(workloads.mixture, 1_000_000), 20),
}
LATTICES = ["ising", "ising512", "potts"]
GROWN = {"ising": (100, 316), "mixture": (10_000, 100_000)}


def first_draw_cost(build: Build, driver: str | None) -> tuple[float, float, float]:
    """Seconds to the first draw, peak MB, and MB above the imports. No driver means PyMC's own steps."""
    before = peak_megabytes()
    model, names = build()
    with model:
        start = perf_counter()
        steps = {"step": pymc_dobrushin.SystematicGibbs()} if driver else {"nuts_sampler": "pymc"}
        sample_with(driver or "pm.sample", 1, var_names=recorded(model, names), **steps)
    return perf_counter() - start, peak_megabytes(), peak_megabytes() - before


def draw_seconds(build: Build, driver: str, make_step: Callable[[], BlockedStep]) -> float:
    """The time of one draw: the least of three runs of about 0.4 s."""
    model, names = build()
    with model:
        run = timed_draws(driver, step=make_step(), var_names=recorded(model, names))
        run(2)
        draws, elapsed, _ = fill(run, 0.4, 20, most_draws(model, names))
        return min(elapsed, run(draws)[0], run(draws)[0]) / draws


def gibbs_draw_seconds(build: Build, driver: str = "pm.sample", sweeps: int = 1) -> float:
    return draw_seconds(build, driver, partial(pymc_dobrushin.SystematicGibbs, sweeps=sweeps))


def speedup(name: str) -> list:
    """Through pm.sample, 100x the sweeps per second of PyMC's own steps."""
    own = isolated(partial(run_pymc, CASES[name], 2, tune=0), CAP)
    theirs = own.sweeps / own.seconds
    ours = 1 / isolated(partial(gibbs_draw_seconds, CASES[name].build), CAP)
    return [theirs, ours, ours / theirs, verdict(ours >= 100 * theirs)]


def scaling(name: str) -> list:
    """Ten times the sites cost at most 15 times the time and memory, through pm.sample."""

    def costs(build: Build) -> list[float]:
        sweep = isolated(partial(gibbs_draw_seconds, build), CAP)  # This also fills the cache.
        setup, _, memory = isolated(partial(first_draw_cost, build, "pm.sample"), CAP)
        return [setup, 1e6 * sweep, memory]

    small, large = (np.array(costs(partial(getattr(workloads, name), size))) for size in GROWN[name])
    cells = [
        f"{one:.4g} to {other:.4g} ({other / one:.1f}x)" for one, other in zip(small, large, strict=True)
    ]
    return [*cells, verdict((large <= 15 * small).all())]


def large(name: str) -> list:
    """Large models set up within their time limit and 2 GB."""
    build, limit = LARGE[name]
    setup, peak, _ = isolated(partial(first_draw_cost, build, "sample"), 2 * limit)
    return [setup, limit, peak, verdict(setup < limit and peak < 2000)]


def blocks(name: str) -> list:
    """`blocks="auto"` is never more than 20% below `blocks=None`, in ESS per second through sample()."""

    def speeds() -> list[float]:
        # Unthinned, so that the ESS of a Markov field's summaries shows how well it mixes.
        samplers = [
            partial(run_gibbs, driver="sample", blocks=each, thin_fields=False) for each in ("auto", None)
        ]
        # The better of two runs, since the first also pays for fresh memory.
        runs = [[measure(sampler, CASES[name], 1.5).ess_per_second for sampler in samplers] for _ in range(2)]
        return np.max(runs, axis=0)

    auto, single = isolated(speeds, CAP)
    return [auto, single, auto / single, verdict(auto >= 0.8 * single)]


def overhead(name: str) -> list:
    """Through pm.sample, a draw costs at most 15 us more than the sweep and a step that does nothing."""
    build = CASES[name].build

    def times() -> list[float]:
        sweep = gibbs_draw_seconds(build, "sample", sweeps=20) / 20
        return [gibbs_draw_seconds(build), sweep, draw_seconds(build, "pm.sample", DoNothing)]

    draw, sweep, nothing = 1e6 * np.array(isolated(times, CAP))
    extra = draw - sweep - nothing
    return [draw, sweep, nothing, extra, verdict(extra <= 15)]


def first_draw(name: str) -> list:
    """The first draw comes no later than PyMC's own on a cold cache, and within 1.5 s on a warm one."""

    def cold_and_warm(driver: str | None) -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            env = {"PYMC_DOBRUSHIN_CACHE": f"{folder}/kernels", "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
            job = partial(first_draw_cost, CASES[name].build, driver)
            return [isolated(job, CAP, env=env)[0] for _ in ("cold", "warm")]

    own_cold, own_warm = cold_and_warm(None)
    cells = [own_cold, own_warm]
    for driver in DRIVERS:
        cold, warm = cold_and_warm(driver)
        cells += [cold, warm, verdict(cold <= own_cold and warm < 1.5)]
    return cells


def cores(name: str) -> list:
    """Two chains of sample() run 1.7x as fast on two cores as on one."""
    case = CASES[name]

    def times() -> list[float]:
        model, names = case.build()
        with model:
            step = pymc_dobrushin.SystematicGibbs(sweeps=FIELD_THINNING if case.markov_field else 1)
            one, two = (
                timed_draws("sample", step=step, var_names=recorded(model, names), chains=2, cores=count)
                for count in (1, 2)
            )
            two(2)
            draws, elapsed, _ = fill(one, 2, 20, most_draws(model, names))
            return [min(elapsed, one(draws)[0]), min(two(draws)[0], two(draws)[0])]

    one, two = isolated(times, CAP, cores=2)
    return [one, two, one / two, verdict(one >= 1.7 * two)]


def as_spin_variable(name: str) -> Workload:
    y, spins = observed(CASES[name].build()[0]), pymc_dobrushin.spins
    with pm.Model() as model:
        if name == "potts":
            pm.Normal("y", spins.Potts("z", spins.lattice(y.shape), 4, 0.6), 0.6, observed=y)
        else:
            pm.Normal("y", spins.Ising("z", spins.lattice(y.shape), 0.3), 1, observed=y)
    return model, []


def spin_variables(name: str) -> list:
    """spins.Ising and spins.Potts are as fast as the same models written by hand, to within 5%."""

    def times() -> list[float]:
        builds = CASES[name].build, partial(as_spin_variable, name)
        runs = [[gibbs_draw_seconds(build, "sample", FIELD_THINNING) for build in builds] for _ in range(3)]
        return np.min(runs, axis=0) * 1e6 / FIELD_THINNING

    by_hand, ours = isolated(times, CAP)
    return [by_hand, ours, by_hand / ours, verdict(ours <= 1.05 * by_hand)]


def exact_analysis(name: str) -> list:
    """FiniteChain analyses 4,096 states in under 30 s."""

    def seconds() -> float:
        start = perf_counter()
        with pm.Model():
            pymc_dobrushin.spins.Ising("s", pymc_dobrushin.spins.lattice((3, 4)), 0.4)
            chain = pymc_dobrushin.finite.FiniteChain()
        _ = chain.transition_matrix, chain.mixing_time(0.01), chain.spectral_gap, chain.entropy_decay_rate
        return perf_counter() - start

    return [elapsed := isolated(seconds, CAP), verdict(elapsed < 30)]


# Each target's measurement, its columns, its default models, and the models it accepts.
TARGETS = {
    "speedup": (speedup, "PyMC (sweeps/s), Gibbs (sweeps/s), Ratio, Target", ["ising", "mixture"], CASES),
    "scaling": (scaling, "Set-up (s), Draw (us), Memory above imports (MB), Target", GROWN, GROWN),
    "large": (large, "Set-up (s), Limit (s), Peak (MB), Target", LARGE, LARGE),
    "blocks": (blocks, "auto (ESS/s), None (ESS/s), Ratio, Target", WORKLOADS.keys() - {"ising512"}, CASES),
    "overhead": (
        overhead,
        "Draw (us), Sweep (us), Empty step (us), Extra (us), Target",
        ["failure_rates", "hierarchical", "spike_slab", "ising"],
        CASES,
    ),
    "first-draw": (
        first_draw,
        "PyMC cold (s), warm, pm.sample cold (s), warm, Target, sample cold (s), warm, Target",
        WORKLOADS.keys() - {"ising512"},
        CASES,
    ),
    "spins": (spin_variables, "By hand (us), spins (us), Ratio, Target", LATTICES, LATTICES),
    "finite": (exact_analysis, "Time (s), Target", ["ising"], ["ising"]),
    "cores": (cores, "One core (s), Two cores (s), Ratio, Target", ["ising", "mixture", "logistic"], CASES),
}


def rows(measurement: Callable[[str], list], names: list[str]) -> Iterator[list]:
    for name in names:
        try:
            yield [name, *measurement(name)]
        except Failed as failure:
            yield [name, f"{verdict(False)}: {failure}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="target", required=True)
    for target, (measurement, _, defaults, accepted) in TARGETS.items():
        command = commands.add_parser(target, help=measurement.__doc__.replace("%", "%%"))
        command.add_argument("--models", nargs="+", choices=accepted, default=sorted(defaults))
    options = parser.parse_args()
    measurement, columns, *_ = TARGETS[options.target]
    print(measurement.__doc__)
    print_table(["Model", *columns.split(", ")], rows(measurement, options.models))


if __name__ == "__main__":
    main()
