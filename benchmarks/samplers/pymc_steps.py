"""The step methods that PyMC assigns by itself."""

from time import perf_counter

from benchmarks.case import Case, Run, most_draws, recorded
from benchmarks.samplers.gibbs import sample_with

LEAST_DRAWS = 5


def run_pymc(case: Case, seconds: float, tune: int | None = None) -> Run:
    model, names = case.build()
    kept, most = recorded(model, names), most_draws(model, names)
    if tune is None:
        tune = 20 if case.markov_field else 500
    times: list[float] = []

    def stop_on_time(trace, draw) -> None:
        times.append(perf_counter())
        if len(times) > tune + LEAST_DRAWS and times[-1] - times[tune] > seconds:
            raise KeyboardInterrupt  # PyMC's documented way to end a run early.

    with model:
        start = perf_counter()
        trace = sample_with(
            "pm.sample", most, tune=tune, var_names=kept, nuts_sampler="pymc", callback=stop_on_time
        )
    # The clock starts when the first kept draw ends, so that draw is left out.
    draws = {name: trace.posterior[name].values[0, 1:] for name in kept}
    return Run(times[0] - start, times[-1] - times[tune], len(times) - tune - 1, draws)
