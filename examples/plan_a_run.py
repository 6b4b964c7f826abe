"""Decide the burn-in and the run length before sampling, then check that the promise was kept."""

import disease_mapping
import pymc as pm

import pymc_dobrushin as dob

TOLERANCE = 0.01


def main():
    with disease_mapping.build():
        step = dob.SystematicGibbs()
        tune = dob.mixing_time(0.001, step=step)
        draws = dob.draws_needed(TOLERANCE, var_names=["log_risk"], chains=4, step=step)
        print(f"{tune} sweeps of burn-in, then 4 chains of {draws:,} draws, for an error under {TOLERANCE}")

        idata = pm.sample(
            draws, tune=tune, step=step, chains=4, cores=1, var_names=["log_risk"], random_seed=1
        )
        bounds = dob.mean_bounds(idata, evidence="certified")
    print(f"Largest certified error over the 100 counties: {bounds['error_bound'].max().item():.5f}")
    return bounds


if __name__ == "__main__":
    main()
