"""nutpie, on the marginal form of a model that has discrete variables."""

from time import perf_counter

from benchmarks.case import Case, NoForm, Run, most_draws
from benchmarks.harness import fill


def run_nutpie(case: Case, seconds: float, adaptation: str = "diag") -> Run:
    import nutpie

    model, names = (case.marginal or case.build)()
    if model.discrete_value_vars:
        raise NoForm
    start = perf_counter()
    compiled = nutpie.compile_pymc_model(model, var_names=names)
    setup = perf_counter() - start

    def run(draws: int):
        start = perf_counter()
        trace = nutpie.sample(
            compiled,
            draws=draws,
            chains=1,
            cores=1,
            seed=1,
            adaptation=adaptation,
            progress_bar=False,
        )
        elapsed = perf_counter() - start
        # Warm-up draws are longer, so the time is shared out by gradient evaluations.
        kept, warmup = (
            int(trace[group]["n_steps"].sum()) for group in ("sample_stats", "warmup_sample_stats")
        )
        return elapsed * kept / (kept + warmup), trace.posterior

    draws, elapsed, posterior = fill(run, seconds, 300, most_draws(model, names))
    return Run(setup, elapsed, draws, {name: posterior[name].values[0] for name in names})
