"""The solvers beside their peers on the reference grid. Name parts to run only those."""

import sys
from pathlib import Path
from typing import NamedTuple

import xpfit
from xpfit._bench.problem import Case
from xpfit._bench.suite import run

HERE = Path(__file__).parent
SHAPES = [(2_000_000, 10), (1_000_000, 50), (200_000, 200), (20_000, 1_500)]
GPU_SHAPES = [(1_000, 10), (20_000_000, 10), (2_000_000, 100), (200_000, 1_000)]
TABLES = {"wine": 13, "diabetes": 10, "breast_cancer": 30}  # scikit-learn's, and their columns
DTYPES = ["float64", "float32"]
PEERS = ["lstsq", "sklearn", "sklearn_ridge", "intelex"]
FASTEST = ["normal_equation", "lstsq", "sklearn_ridge", "intelex"]
LOOPS = ["gradient_descent_epochs", "textbook_epochs"]


class Part(NamedTuple):
    cases: list
    solvers: list
    epochs: int = 1
    backends: tuple = ("numpy", "torch", "jax")
    device: str = "cpu"


def cases(shapes, dtypes=("float64",), conditions=(30,)):
    return [Case(m, n, dtype, c) for c in conditions for dtype in dtypes for m, n in shapes]


PARTS = {
    "grid": Part(cases(SHAPES, DTYPES), ["normal_equation", "gradient_descent", *PEERS, "gram"]),
    "conditions": Part(cases(SHAPES, conditions=(1, 500, 1e7)), FASTEST, 1, ("numpy", "torch")),
    "tables": Part(
        [Case(1_000_000, n, "float64", 1, table=name) for name, n in TABLES.items()],
        FASTEST,
        backends=("numpy", "torch"),
    ),
    "epochs-500": Part(cases([(1_000_000, 50)]), LOOPS, 500),
    "epochs-5": Part(cases([(1_000_000, 50), (20_000, 1_500)]), LOOPS, 5),
    "epochs-wide": Part(cases([(1_000, 20_000)]), LOOPS, 100),
}
ON_REQUEST = {
    "gpu": Part(
        cases(GPU_SHAPES, DTYPES),
        ["normal_equation", "lstsq", "gram"],
        backends=("torch", "jax", "cupy"),
        device="cuda",
    )
}


def sweep():
    sizes = [1_000, 10_000, 100_000, 300_000], [10, 30, 100, 300]
    solvers = ["normal_equation", "lstsq", "sklearn", "intelex"]
    results = xpfit.bench(*sizes, devices=["cpu"], solvers=solvers)
    results.plot(HERE.parent / "docs/images/sweep.png")


def main(names):
    for name in names or [*PARTS, "sweep"]:
        if name == "sweep":
            sweep()
            continue
        part = (PARTS | ON_REQUEST)[name]
        results = run(
            part.cases, part.backends, [part.device], part.solvers, part.epochs, 0.7, True
        )
        results.save(HERE / f"results/{name}.json")
        print(results)


if __name__ == "__main__":
    main(sys.argv[1:])
