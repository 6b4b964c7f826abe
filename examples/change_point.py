"""When did the Nile's flow drop? Gibbs draws the year, and NUTS the continuous parameters.

The data are the yearly volumes at Aswan, 1871 to 1970 (Cobb, Biometrika, 1978), as statsmodels ships them.
"""

import arviz as az
import pymc as pm
from statsmodels.datasets import nile

import pymc_dobrushin as dob


def load():
    table = nile.load_pandas().data
    return table["year"].to_numpy(int), table["volume"].to_numpy()


def main():
    years, volume = load()
    with pm.Model(coords={"era": ["before", "after"]}):
        change = pm.DiscreteUniform("change", years[1], years[-1])
        level = pm.Normal("level", 1000, 300, dims="era")
        sigma = pm.HalfNormal("sigma", 200)
        pm.Normal("volume", pm.math.where(years < change, level[0], level[1]), sigma, observed=volume)

        # PyMC gives the variables that the step leaves out to NUTS.
        step = dob.SystematicGibbs([change])
        print(step.plan)
        idata = pm.sample(step=step, tune=500, chains=4, cores=1, random_seed=1)

    print(az.summary(idata, var_names=["level", "sigma"]))
    print("\nThe first year of low flow:")
    print(idata.posterior["change"].to_series().value_counts(normalize=True).head(4).round(3))
    return idata


if __name__ == "__main__":
    main()
