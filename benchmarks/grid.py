"""The solvers beside their peers on the reference grid. Name parts to run only those."""

import sys
from pathlib import Path

import xpfit
from xpfit._bench.problem import Case
from xpfit._bench.suite import run

HERE = Path(__file__).parent
SHAPES = [(2_000_000, 10), (1_000_000, 50), (200_000, 200), (20_000, 1_500)]
BACKENDS = ["numpy", "torch", "jax"]
PEERS = ["lstsq", "sklearn", "sklearn_ridge", "intelex", "gram"]
LOOPS = ["gradient_descent_epochs", "textbook_epochs"]


def grid(dtypes, condition):
    return [Case(m, n, dtype, condition) for dtype in dtypes for m, n in SHAPES]


PARTS = {
    "plain": (grid(["float64", "float32"], 1), ["normal_equation", "gradient_descent", *PEERS], 1),
    "correlated": (
        grid(["float64", "float32"], 1e3) + grid(["float64"], 1e7),
        ["normal_equation", "lstsq"],
        1,
    ),
    "epochs-500": ([Case(1_000_000, 50, "float64", 1)], LOOPS, 500),
    "epochs-5": ([Case(1_000_000, 50, "float64", 1), Case(20_000, 1_500, "float64", 1)], LOOPS, 5),
    "epochs-wide": ([Case(1_000, 20_000, "float64", 1)], LOOPS, 100),
}


GPU_SHAPES = [(1_000, 10), (20_000_000, 10), (2_000_000, 100), (200_000, 1_000)]


def on_gpu():
    """The part "gpu", which runs only if it is named."""
    cases = [Case(m, n, dtype, 30) for dtype in ("float64", "float32") for m, n in GPU_SHAPES]
    solvers = ["normal_equation", "lstsq", "gram"]
    return run(cases, ["torch", "jax", "cupy"], ["cuda"], solvers, 1, 0.3, True)


def on_cpu(part):
    cases, solvers, epochs = PARTS[part]
    return run(cases, BACKENDS, ["cpu"], solvers, epochs, 0.7, True)


def main(parts):
    for part in parts or [*PARTS, "sweep"]:
        if part == "sweep":
            sizes = [1_000, 10_000, 100_000, 300_000], [10, 30, 100, 300]
            solvers = ["normal_equation", "lstsq", "sklearn", "intelex"]
            xpfit.bench(*sizes, devices=["cpu"], solvers=solvers).plot(
                HERE.parent / "docs/images/sweep.png"
            )
            continue
        results = on_gpu() if part == "gpu" else on_cpu(part)
        results.save(HERE / f"results/{part}.json")
        print(results)


if __name__ == "__main__":
    main(sys.argv[1:])
