"""Restore a noisy silhouette with an Ising prior, with a proved error on each pixel's probability.

The horse (Andreas Preuss, CC0) ships with scikit-image. Pass a path to choose where the picture goes.
"""

import sys

import numpy as np
import pymc as pm
from matplotlib.figure import Figure
from skimage import data

import pymc_dobrushin as dob

COUPLING = 0.26  # on a square lattice, the bound holds for any data below 0.2746
NOISE = 0.7


def main(path="denoised.png"):
    truth = ~data.horse()[::5, ::5]
    noisy = np.random.default_rng(1).normal(2 * truth - 1, NOISE)

    with pm.Model():
        horse = pm.Bernoulli("horse", 0.5, shape=truth.shape)
        spin = 2 * horse - 1
        pm.Potential("smooth", COUPLING * ((spin[1:] * spin[:-1]).sum() + (spin[:, 1:] * spin[:, :-1]).sum()))
        pm.Normal("noisy", spin, NOISE, observed=noisy)

        idata = pm.sample(
            2000,
            step=dob.SystematicGibbs(),
            chains=2,
            cores=1,
            tune=100,
            random_seed=1,
            compute_convergence_checks=False,
        )
        print(dob.influence(idata, p=1))
        table = dob.summary(idata, kind="stats", coords={"horse_dim_0": [30], "horse_dim_1": range(8, 16)})
        bounds = dob.mean_bounds(idata)
    print(table)

    probability, error = (bounds[name].to_numpy().reshape(truth.shape) for name in ("mean", "error_bound"))
    print(f"Pixels wrong: {np.mean((noisy > 0) != truth):.1%} before, ", end="")
    print(f"{np.mean((probability > 0.5) != truth):.1%} after")
    panels = {
        "original": truth,
        "noisy": noisy,
        "probability of horse": probability,
        "its error bound": error,
    }
    figure = Figure(figsize=(13, 2.8), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        shown = axes.imshow(image, cmap="gray_r")
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(shown)
    figure.savefig(path, dpi=100)
    print(f"Picture written to {path}")
    return table


if __name__ == "__main__":
    main(*sys.argv[1:])
