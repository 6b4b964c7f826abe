"""Which of ten measurements predict the progress of diabetes? A regression with a spike and a slab.

The data are 442 patients (Efron, Hastie, Johnstone and Tibshirani, Annals of Statistics, 2004), as
scikit-learn ships them.
"""

import pymc as pm
from sklearn.datasets import load_diabetes

import pymc_dobrushin as dob


def load():
    return [(part - part.mean()) / part.std() for part in load_diabetes(return_X_y=True, as_frame=True)]


def main():
    X, y = load()
    with pm.Model(coords={"predictor": X.columns}):
        included = pm.Bernoulli("included", 0.5, dims="predictor")
        slab = pm.Normal("slab", 0, 0.5, dims="predictor")
        effect = pm.Deterministic("effect", included * slab, dims="predictor")
        precision = pm.Gamma("precision", 2, 1)
        pm.Normal("progress", pm.math.dot(X.to_numpy(), effect), tau=precision, observed=y)

        # The serum measurements s1 to s5 are nearly collinear, and take many sweeps to swap places.
        step = dob.SystematicGibbs(sweeps=20)
        print(step.plan)
        idata = dob.sample(5000, step=step, var_names=["included", "effect"], random_seed=1)

    print("\nThe probability that each predictor is in the model, and its mean effect:")
    print(idata.posterior.to_dataset().mean(["chain", "draw"]).to_dataframe().round(2))
    return idata


if __name__ == "__main__":
    main()
