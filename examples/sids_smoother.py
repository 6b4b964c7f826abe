"""Smooth county rates with a Gaussian field, and bound the Monte Carlo error by Theorem 3.1."""

import numpy as np
import pymc as pm
import sids

import pymc_dobrushin as dob


def main():
    counties, deaths, births, borders = sids.load()
    # The root of a Poisson rate is close to normal, with a variance that the births alone fix.
    observed = np.sqrt(1000 * (deaths + 3 / 8) / births)
    noise = np.sqrt(250 / births)

    with pm.Model(coords={"county": counties}):
        level = np.full(len(counties), np.average(observed, weights=births))
        root_rate = pm.CAR("root_rate", level, borders, alpha=0.5, tau=4, dims="county")
        pm.Normal("observed", root_rate, noise, observed=observed, dims="county")

        idata = pm.sample(step=dob.SystematicGibbs(), chains=4, cores=1, tune=100, random_seed=1)
        print(dob.influence(idata))
        table = dob.summary(idata)

    print("\nRoot of the deaths per 1,000 births, in the ten counties where it is highest:")
    print(table.nlargest(10, "mean").loc[:, ["mean", "sd", "mcse_mean", *table.columns[-6:]]])
    return table


if __name__ == "__main__":
    main()
