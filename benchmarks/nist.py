"""Correct digits on NIST's regression sets, which XPFIT_REFERENCE_DATA must point to."""

import json
import os
import warnings
from pathlib import Path

import jax
import numpy as np
import statsmodels.api as sm
import torch
from sklearn.linear_model import LinearRegression

import xpfit

jax.config.update("jax_enable_x64", True)
DATA = Path(os.environ["XPFIT_REFERENCE_DATA"]) / "strd"


def ours(X, y, intercept):
    """The results on each backend. The worst of them is reported."""
    fits = [
        xpfit.normal_equation(to(X), to(y), intercept=intercept)
        for to in (np.asarray, torch.asarray, jax.numpy.asarray)
    ]
    return [np.r_[float(fit.intercept), np.asarray(fit.coef)][not intercept :] for fit in fits]


def scikit_learn(X, y, intercept):
    model = LinearRegression(fit_intercept=intercept).fit(X, y)
    return np.r_[model.intercept_, model.coef_][not intercept :]


def with_ones(solve):
    return lambda X, y, intercept: np.asarray(solve(sm.add_constant(X) if intercept else X, y))


SOLVERS = {
    "xpfit": ours,
    "scikit-learn": scikit_learn,
    "statsmodels": with_ones(lambda A, y: sm.OLS(y, A).fit().params),
    "NumPy": with_ones(lambda A, y: np.linalg.lstsq(A, y)[0]),
    "PyTorch": with_ones(lambda A, y: torch.linalg.lstsq(torch.asarray(A), torch.asarray(y))[0]),
    "PyTorch, gels": with_ones(
        lambda A, y: torch.linalg.lstsq(torch.asarray(A), torch.asarray(y), driver="gels")[0]
    ),
    "JAX": with_ones(lambda A, y: jax.numpy.linalg.lstsq(A, y)[0]),
}


def digits(name, certified):
    table = np.loadtxt(DATA / f"{name}.csv", delimiter=",", skiprows=1)
    X, y, truth = table[:, 1:].copy(), table[:, 0].copy(), np.array(certified["coef"], float)
    X = X ** np.arange(1, certified["degree"] + 1) if certified["degree"] else X
    errors = {
        label: np.abs(solve(X, y, certified["intercept"]) / truth - 1).max()
        for label, solve in SOLVERS.items()
    }
    return {
        label: round(float(-np.log10(np.clip(error, 1e-15, 1))), 1) + 0.0
        for label, error in errors.items()
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sets = json.loads((DATA / "certified.json").read_bytes())
    found = {name: digits(name, certified) for name, certified in sets.items()}
    (Path(__file__).parent / "results/nist.json").write_text(json.dumps(found, indent=1) + "\n")
