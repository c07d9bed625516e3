"""Linear regression for any array: NumPy, JAX and PyTorch, on CPU and GPU."""

import importlib
from typing import Any

from xpfit import metrics
from xpfit._analysis.inference import summary
from xpfit._analysis.ridge import ridge_cv, ridge_path
from xpfit._analysis.summary import Summary
from xpfit._analysis.validation import CrossValidation, cross_validate, split
from xpfit._errors import ConvergenceWarning, DivergenceError, RankWarning, Status
from xpfit._model.features import ZScore, polynomial, standardize
from xpfit._model.fit import Fit, load
from xpfit._solvers.accumulator import Accumulator
from xpfit._solvers.gradient import GradientCheck, check_gradient, gradient, loss
from xpfit._solvers.gradient_descent import gradient_descent
from xpfit._solvers.normal_equation import normal_equation

__version__ = "0.1.0"

__all__ = [
    "Accumulator",
    "ConvergenceWarning",
    "CrossValidation",
    "DivergenceError",
    "Fit",
    "GradientCheck",
    "RankWarning",
    "Status",
    "Summary",
    "ZScore",
    "check_gradient",
    "cross_validate",
    "gradient",
    "gradient_descent",
    "load",
    "loss",
    "metrics",
    "normal_equation",
    "polynomial",
    "ridge_cv",
    "ridge_path",
    "split",
    "standardize",
    "summary",
]


def __getattr__(name: str) -> Any:
    """What needs an optional library, or much code, is imported on first use."""
    if name in ("plot", "sklearn"):
        return importlib.import_module(f"xpfit.{name}")
    if name == "bench":
        return importlib.import_module("xpfit._bench.suite").bench
    raise AttributeError(f"module 'xpfit' has no attribute {name!r}")
