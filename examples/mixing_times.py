"""The exact mixing time of a small Ising model beside two proved bounds, as the temperature falls."""

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure

import pymc_dobrushin as dob

EPS = 0.01
BETAS = np.arange(0.025, 0.71, 0.025)


def mixing_times(step):
    chain = dob.finite.FiniteChain(step=step)
    try:
        dobrushin = dob.mixing_time(EPS, model=step.model, step=step)
    except dob.NoBoundError:
        dobrushin = np.nan
    return {
        "Exact": chain.mixing_time(EPS),
        "Entropy decay (Lemma 1.2)": chain.entropy_mixing_time(EPS),
        "Dobrushin": dobrushin,
    }


def main(path="mixing_times.png", betas=BETAS):
    with pm.Model():
        dob.spins.Ising("s", dob.spins.lattice((3, 3), periodic=True), beta=pm.Data("beta", 0.0))
        step, rows = dob.SystematicGibbs(blocks=None), []
        for beta in betas:
            pm.set_data({"beta": beta})
            rows.append(mixing_times(step))
    times = pd.DataFrame(rows, index=pd.Index(betas, name="beta"))
    print(times.round(1))

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = times.plot(ax=figure.subplots(), logy=True, marker="o", markersize=4)
    limit = np.arctanh(0.5) / 2
    axes.axvline(limit, color="grey", linestyle=":")
    axes.text(
        limit + 0.007, 0.03, "Dobrushin's condition fails", color="grey", transform=axes.get_xaxis_transform()
    )
    axes.set(
        title="Ising model on a periodic 3 x 3 lattice",
        xlabel="Inverse temperature, beta",
        ylabel=f"Sweeps to total variation {EPS}",
    )
    figure.savefig(path, dpi=150)
    return times


if __name__ == "__main__":
    main()
