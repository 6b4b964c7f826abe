"""Time the bounds and check their widths: python -m benchmarks.bounds_cost [--data POSTERIORDB] [parts].

Each timing is the second of two calls, so that the kernels are cached, except on the lattice.
"""

import argparse
import json
import time
import tracemalloc
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse
from scipy.sparse import linalg

import pymc_dobrushin as dob
from benchmarks import coverage_models, workloads


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start


def sampled(model, draws=1000, tune=1000, chains=4):
    quiet = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1, "cores": 1}
    return pm.sample(
        draws, tune=tune, chains=chains, step=dob.SystematicGibbs(model=model), model=model, **quiet
    )


def report(name, model):
    idata = sampled(model)
    dob.summary(idata, model=model)
    table, seconds = timed(dob.summary, idata, model=model)
    added, ratio = seconds - timed(az.summary, idata)[1], table["error_bound"] / (1.96 * table["mcse_mean"])
    print(
        f"{name}: {table['evidence'].value_counts().to_dict()}, {table['theorem31'].count()} with theorem31; "
        f"{ratio.median():.2f} (median) and {ratio.max():.2f} (largest) times 1.96 MCSE; adds {added:.1f} s"
    )
    for note in table.attrs["notes"] if ratio.isna().any() else ():
        print("   ", note)


def robust_field():
    y = np.random.default_rng(0).standard_t(4, 100)
    with pm.Model() as model:
        x = pm.CAR("x", np.zeros(100), coverage_models.ring(100), alpha=0.5, tau=1)
        pm.StudentT("y", 8, mu=x, sigma=1, observed=y)
    return model


def estimated(_):
    report("Normal(mu, sigma), n = 30", coverage_models.normal_30().model)
    report("Normal(mu, sigma), n = 100", coverage_models.normal_100().model)
    report("Student t on a field, 100 sites", robust_field())
    report("Varying intercepts, 100 sites", workloads.hierarchical(rows=5000, groups=96)[0])


def real(folder):
    if folder is None:
        return print("The real data sets need --data.")
    kids, wells = (json.loads((folder / name).read_text()) for name in ("kidiq.json", "wells_data.json"))
    with pm.Model() as model:
        mean = pm.Flat("a") + pm.Flat("b") * np.array(kids["mom_iq"])
        pm.Normal("score", mean, pm.HalfCauchy("sigma", 2.5), observed=kids["kid_score"])
    report("kidiq", model)
    with pm.Model() as model:
        design = np.column_stack(
            [np.ones(wells["N"]), *(wells[k] for k in ("dist", "arsenic", "assoc", "educ"))]
        )
        pm.Bernoulli(
            "switched", logit_p=design @ pm.Normal("beta", 0, 10, shape=5), observed=wells["switched"]
        )
    return report("wells", model)


def lattice(_, side=512, beta=0.2, draws=50):
    with pm.Model() as model:
        s = 2 * pm.Bernoulli("z", 0.5, shape=(side, side)) - 1
        pm.Potential("pairs", beta * (s * pt.roll(s, 1, 0) + s * pt.roll(s, 1, 1)).sum())
    idata = sampled(model, draws, tune=0, chains=1)
    bounds, seconds = timed(dob.mean_bounds, idata, model=model)
    sweeps, mixing = timed(dob.mixing_time, model=model)
    tracemalloc.start()
    dob.mean_bounds(idata, model=model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    cycle = sparse.diags_array([1.0] * 4, offsets=[1 - side, -1, 1, side - 1], shape=(side, side))
    system = sparse.eye_array(side**2) - np.tanh(2 * beta) / 2 * sparse.kronsum(cycle, cycle)
    sites = np.random.default_rng(0).choice(side**2, 100, replace=False)
    solves = (linalg.cg(system, 1.0 * (np.arange(side**2) == site), rtol=1e-10)[0] for site in sites)
    exact = np.array([np.sqrt(2 * np.log(40) * (v @ v / 4) / draws) for v in solves])
    ratio = bounds["random"].sel(kind="certified", result="resolvent").to_numpy()[sites] / exact
    print(
        f"Ising {side} x {side}, beta = {beta}: all bounds in {seconds:.1f} s and {peak / 1e9:.2f} GB; "
        f"{ratio.min():.4f} to {ratio.max():.4f} times an exact solve on 100 sites; "
        f"mixing time {sweeps} sweeps, found in {mixing:.1f} s"
    )


def main():
    parts = {part.__name__: part for part in (estimated, real, lattice)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(parts))
    parser.add_argument(
        "--data", type=Path, help="a folder with posteriordb's kidiq.json and wells_data.json"
    )
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.data)


if __name__ == "__main__":
    main()
