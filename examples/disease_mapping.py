"""Map the relative risk of sudden infant death with a Poisson likelihood on a Gaussian field."""

import numpy as np
import pymc as pm
import sids

import pymc_dobrushin as dob


def build():
    counties, deaths, births, borders = sids.load()
    expected = births * deaths.sum() / births.sum()
    with pm.Model(coords={"county": counties}) as model:
        log_risk = pm.CAR("log_risk", np.zeros(len(counties)), borders, alpha=0.5, tau=4, dims="county")
        risk = pm.Deterministic("risk", pm.math.exp(log_risk), dims="county")
        pm.Poisson("deaths", expected * risk, observed=deaths, dims="county")
    return model


def main():
    with build():
        idata = pm.sample(step=dob.SystematicGibbs(), chains=4, cores=1, tune=100, random_seed=1)
        highest = idata.posterior["risk"].mean(["chain", "draw"]).to_series().nlargest(5).index
        # log_risk is certified. exp has no Lipschitz constant on the whole line, so risk is estimated.
        table = dob.summary(idata, coords={"county": list(highest)})
    print(table.loc[:, ["mean", "sd", "mcse_mean", *table.columns[-6:]]])
    return table


if __name__ == "__main__":
    main()
