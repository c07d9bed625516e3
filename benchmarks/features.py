"""Each feature beside what a user would otherwise run. Name comparisons to run only those.

A comparison makes its data and returns two calls, ours and theirs. Each is timed in a process of
its own, and what they return is compared.
"""

import functools
import io
import json
import os
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from pathlib import Path

import numpy as np

import xpfit
from xpfit._bench import measure, problem
from xpfit._bench.suite import machine

RESULTS = Path(__file__).parent / "results/features.json"
COMPARISONS = {}
LARGE, SMALL = (500_000, 50), (100, 5)


def comparison(title, peer, target, shapes=((),)):
    """``target`` is the least ratio of their time to ours that is aimed at."""

    def register(function):
        for shape in shapes:
            name = "-".join([function.__name__, *map(str, shape)])
            label = title + (" at {:,}×{:,}".format(*shape) if shape else "")
            COMPARISONS[name] = (functools.partial(function, *shape), label, peer, target)

    return register


def data(m, n):
    return problem.generate(problem.Case(m, n, "float64", 30))


def coef(X, y, **options):
    return lambda: xpfit.normal_equation(X, y, **options).coef


def linear_model(name, *args, **options):
    from sklearn import linear_model

    return getattr(linear_model, name)(*args, **options)


@comparison("One fit", "`LinearRegression`", 3, [SMALL])
def small(m, n):
    X, y = data(m, n)
    return coef(X, y), lambda: linear_model("LinearRegression").fit(X, y).coef_


@comparison("10,000 stacked fits of 100×5", "a loop over `numpy.linalg.lstsq`", 3)
def stacked():
    X, y = data(1_000_000, 5)
    X, y = X.reshape(-1, 100, 5), y.reshape(-1, 100)
    A = np.concatenate([np.ones((10_000, 100, 1)), X], axis=-1)
    return coef(X, y), lambda: [np.linalg.lstsq(*one)[0][1:] for one in zip(A, y, strict=True)]


@comparison("1,000 targets", "`Ridge`", 2, [(50_000, 200)])
def targets(m, n):
    X, rng = data(m, n)[0], np.random.default_rng(1)
    Y = X @ rng.standard_normal((n, 1000)) + rng.standard_normal((m, 1000))
    return coef(X, Y, ridge=1.0), lambda: linear_model("Ridge").fit(X, Y).coef_.T


NARROW_AND_NOT = [(2_000_000, 10), (1_000_000, 50), (200_000, 200)]


@comparison("Column-major X", "row-major", 1 / 1.5, NARROW_AND_NOT)
def column_major(m, n):
    X, y = data(m, n)
    return coef(np.asfortranarray(X), y), coef(X, y)


@comparison("Every other row", "contiguous", 1 / 1.5, NARROW_AND_NOT)
def strided(m, n):
    X, y = data(m, n)
    return coef(np.repeat(X, 2, axis=0)[::2], y), coef(X, y)


@comparison("int64 X", "float64", 1 / 1.5, NARROW_AND_NOT)
def integers(m, n):
    X, y = data(m, n)
    return coef((100 * X).astype(int), y), coef(np.trunc(100 * X), y)


@comparison("Weights", "none", 1 / 1.5, NARROW_AND_NOT)
def weighted(m, n):
    X, y = data(m, n)
    return coef(X, y, weights=np.full(m, 2.0)), coef(X, y)


@comparison("10,000,000×50", "1,000,000×50", 1 / 11)
def ten_times():
    X, y = data(10_000_000, 50)
    return (lambda: coef(X, y)()[:0]), lambda: coef(X[:1_000_000], y[:1_000_000])()[:0]


@comparison("1 GB of X", "`Ridge`", None, [(12_500_000, 10), (80_000, 1_600), (1_000, 125_000)])
def memory(m, n):
    X, y = data(m, n)
    return coef(X, y), lambda: linear_model("Ridge", 1e-9, solver="cholesky").fit(X, y).coef_


@comparison(
    "A stream of 100,000,000×20 in batches of 10,000", "100 fits of 1,000,000×20 in memory", 1 / 1.5
)
def stream():
    X, y = data(1_000_000, 20)

    def streamed():
        rows = xpfit.Accumulator()
        for start in list(range(0, len(X), 10_000)) * 100:
            rows.update(X[start : start + 10_000], y[start : start + 10_000])
        return rows.solve().coef

    return streamed, lambda: [coef(X, y)() for _ in range(100)][0]  # noqa: RUF015


@comparison("A memory map of 8 GB", "`X.T @ X` on it", None)
def memmap():
    X, y = data(1_000_000, 50)
    with tempfile.TemporaryFile() as rows, tempfile.TemporaryFile() as values:
        for _ in range(20):
            X.tofile(rows), y.tofile(values)
        X, y = np.memmap(rows, float, "r").reshape(-1, 50), np.memmap(values, float, "r")
    return (lambda: coef(X, y)()[:0]), lambda: (X.T @ X)[:0, 0]


@comparison("Dask", "`dask.array.linalg.lstsq`", 3, [(10_000_000, 50)])
def dask(m, n):
    import dask.array as da

    X, y = (da.from_array(x, (200_000, -1)[: x.ndim], name=False) for x in data(m, n))
    return coef(X, y, intercept=False), lambda: da.linalg.lstsq(X, y)[0].compute()


@comparison("Sparse, 10 entries a row,", "`LinearRegression`", 2, [(1_000_000, 1_000)])
def sparse(m, n):
    import scipy.sparse

    rng = np.random.default_rng(0)
    X = scipy.sparse.csr_array(
        (
            rng.standard_normal(10 * m),
            rng.integers(0, n, 10 * m, np.int32),
            np.arange(0, 10 * m + 1, 10, np.int32),
        )
    )
    X.sum_duplicates()
    y = X @ rng.standard_normal(n) + 3 + rng.standard_normal(m)
    return coef(X, y), lambda: linear_model("LinearRegression").fit(X, y).coef_


@comparison("Fit and `summary`", "statsmodels' `OLS`", 10, [LARGE, SMALL])
def summary(m, n):
    import statsmodels.api as sm

    X, y = data(m, n)
    A = sm.add_constant(X)
    return (
        lambda: xpfit.summary(xpfit.normal_equation(X, y), X, y).stderr,
        lambda: sm.OLS(y, A).fit().bse,
    )


@comparison("`ridge_cv`, 20 values,", "`RidgeCV`", 3, [LARGE, SMALL])
def ridge_cv(m, n):
    (X, y), ridges = data(m, n), np.geomspace(1e-2, 1e4, 20)
    return (
        lambda: xpfit.ridge_cv(X, y, ridges).coef,
        lambda: linear_model("RidgeCV", ridges).fit(X, y).coef_,
    )


@comparison("Ten-fold `cross_validate`", "`cross_val_score`", 30, [LARGE, SMALL])
def cross_validate(m, n):
    from sklearn.model_selection import cross_val_score

    X, y = data(m, n)
    return lambda: xpfit.cross_validate(X, y, 10).r2, lambda: cross_val_score(
        linear_model("LinearRegression"), X, y, cv=10
    )


@comparison("The estimator", "`normal_equation`", 1 / 1.3, [LARGE, SMALL])
def estimator(m, n):
    X, y = data(m, n)
    return lambda: xpfit.sklearn.LinearRegression().fit(X, y).coef_, coef(X, y)


@comparison("A pandas frame", "an array", 1 / 1.3, [LARGE, SMALL])
def pandas(m, n):
    import pandas as pd

    X, y = data(m, n)
    return coef(pd.DataFrame(X), y), coef(X, y)


@comparison("A Polars frame", "an array", 1 / 1.3, [LARGE, SMALL])
def polars(m, n):
    import polars as pl

    X, y = data(m, n)
    return coef(pl.DataFrame(X), y), coef(X, y)


@comparison("`predict`", "`X @ coef + intercept`", 1 / 1.2, [LARGE, SMALL])
def predict(m, n):
    X, y = data(m, n)
    fit = xpfit.normal_equation(X, y)
    return lambda: fit.predict(X), lambda: X @ fit.coef + fit.intercept


def python(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, text=True
    ).stdout


@comparison("`import xpfit`", "`import numpy`", None)
def imports():
    return lambda: [len(python("-c", "import xpfit"))], lambda: [len(python("-c", "import numpy"))]


@comparison(
    "`xpfit fit` on a CSV file",
    "`pandas.read_csv` and scikit-learn",
    2,
    [(5_200_000, 20), SMALL],
)
def csv(m, n):
    file = tempfile.NamedTemporaryFile(suffix=".csv")  # noqa: SIM115 (the calls keep it)
    X, y = data(min(m, 100_000), n)
    rows = io.BytesIO()
    np.savetxt(rows, np.column_stack([y, X]), "%.6f", ",")
    file.write(",".join(["y", *map("x{}".format, range(n))]).encode() + b"\n")
    file.writelines([rows.getvalue()] * (m // len(y)))
    file.flush()
    os.fsync(file.fileno())  # or the system would be writing it out during the timing
    script = (
        "import sys, pandas, sklearn.linear_model as L; X = pandas.read_csv(sys.argv[1]); "
        "y = X.pop('y'); print(L.LinearRegression().fit(X, y).coef_.tolist())"
    )
    return (
        lambda: list(
            json.loads(python("-m", "xpfit", "fit", file.name, "--target", "y", "--json"))[
                "coef"
            ].values()
        ),
        lambda: json.loads(python("-c", script, file.name)),
    )


def timed(name, side):
    import resource

    warnings.simplefilter("ignore")
    call = COMPARISONS[name][0]()[int(side)]
    found = measure.timings(call, 0.6)
    answer, found["memory"] = measure.host_peak(call)
    if name == "memmap":  # the file's own pages are resident, but are not allocated
        tracemalloc.start()
        call()
        found["memory"] = tracemalloc.get_traced_memory()[1]
    elif name.startswith("csv"):
        found["memory"] = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(json.dumps(found | {"answer": np.ravel(answer)[:10_000].tolist()}))


def main(wanted):
    rows = json.loads(RESULTS.read_text())["rows"] if wanted and RESULTS.exists() else {}
    for name, (_, title, peer, target) in COMPARISONS.items():
        if wanted and not name.startswith(tuple(wanted)):
            continue
        ours, theirs = (json.loads(python(__file__, "--timed", name, side)) for side in "01")
        a, b = np.array(ours.pop("answer")), np.array(theirs.pop("answer"))
        difference = float(np.linalg.norm(a - b) / np.linalg.norm(b)) if b.any() else None
        rows[name] = {
            "title": title,
            "peer": peer,
            "target": target,
            "ours": ours,
            "theirs": theirs,
            "difference": difference,
        }
        times = f"{1e3 * ours['median']:.4g} ms against {1e3 * theirs['median']:.4g} ms"
        print(f"{name}: {times}, {theirs['median'] / ours['median']:.2f}×", flush=True)
    RESULTS.write_text(json.dumps({"machine": machine(), "rows": rows}, indent=1) + "\n")


if __name__ == "__main__":
    timed(*sys.argv[2:]) if sys.argv[1:2] == ["--timed"] else main(sys.argv[1:])
