"""Sweeps the sizes, with each contender in a process of its own."""

import importlib.metadata
import importlib.util
import itertools
import json
import math
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from xpfit._backends import LIBRARIES, NUMPY, blas
from xpfit._bench import problem
from xpfit._bench.contenders import CONTENDERS
from xpfit._bench.problem import Case
from xpfit._bench.reference import reference
from xpfit._bench.results import Results
from xpfit._bench.worker import MARK


def bench(
    m: int | Sequence[int] = (1_000, 100_000),
    n: int | Sequence[int] = (10, 100),
    *,
    dtypes: Sequence[str] = "float64",
    backends: Sequence[str] | None = None,
    devices: Sequence[str] | None = None,
    solvers: Sequence[str] | None = None,
    condition: float = 30.0,
    targets: int = 1,
    ridge: float = 0.0,
    epochs: int = 20,
    budget: float = 0.1,
    progress: bool = True,
) -> Results:
    """Time solvers on every combination of the sizes, dtypes, backends and devices.

    Each of those, and ``solvers``, is one value or a sequence of them.

    Parameters
    ----------
    m, n : int
        Rows and columns.
    backends : of "numpy", "torch", "jax" and "cupy"
        By default the first three, and CuPy if it is installed.
    devices : such as "cpu" or "cuda"
        By default the CPU, and CUDA if there is an NVIDIA driver.
    solvers : str
        By default all: "normal_equation", "gradient_descent", "lstsq", "sklearn", "sklearn_ridge",
        "intelex", "gradient_descent_epochs", "textbook_epochs" and "gram".
    condition : float
        Of the columns: 1 for independent ones. Real tables have from about 10 to 400.
    targets : int
        The columns of y.
    ridge : float
        With one, scikit-learn's contenders are its ``Ridge``.
    epochs : int
        For the two solvers that run a fixed number.
    budget : float
        The seconds for which to repeat each timing.
    """
    sizes = itertools.product(_listed(m), _listed(n), _listed(dtypes))
    cases = [Case(int(m), int(n), dtype, condition, targets, ridge) for m, n, dtype in sizes]
    return run(
        cases, _listed(backends), _listed(devices), _listed(solvers), epochs, budget, progress
    )


def _listed(given: Any) -> list[Any]:
    return [] if given is None else np.atleast_1d(given).tolist()


def run(
    cases: Sequence[Case],
    backends: Sequence[str] | None,
    devices: Sequence[str] | None,
    solvers: Sequence[str] | None,
    epochs: int,
    budget: float,
    progress: bool,
) -> Results:
    entries = list(_entries(backends, devices, solvers))
    sizes = [size for case in cases for size in (case.m, case.n, case.condition, case.targets)]
    if not cases or not all(1 <= size < math.inf for size in [*sizes, epochs]):
        raise ValueError("m, n, condition, targets and epochs must all be finite and at least 1")
    if not all(0 <= case.ridge < math.inf for case in cases):
        raise ValueError("ridge must be finite and not negative")
    _check("dtype", [case.dtype for case in cases], ("float32", "float64"))
    references, rows = {}, []
    for case in dict.fromkeys(cases):
        if 2 * case.bytes + 40 * min(case.m, case.n) * case.n > 0.8 * NUMPY.free_memory():
            rows.append(
                case._asdict() | {"skipped": f"{case.bytes / 1e9:,.1f} GB will not fit in memory"}
            )
            continue
        _show(progress, f"reference for {case.m:,}×{case.n:,} {case.dtype}")
        references[case] = reference(*problem.generate(case), case.ridge, epochs)
    for done, entry in enumerate(entries if references else []):
        _show(progress, f"[{done + 1}/{len(entries)}] " + " ".join(entry.values()))
        job = entry | {"epochs": epochs, "budget": budget}
        for case, row in zip(references, _outcomes(job, list(references.items())), strict=True):
            rows.append(case._asdict() | entry | {"task": CONTENDERS[entry["solver"]].task} | row)
    return Results(machine(), epochs, rows)


def _entries(
    backends: Sequence[str] | None, devices: Sequence[str] | None, solvers: Sequence[str] | None
) -> Iterator[dict[str, str]]:
    backends = backends or [name for name in LIBRARIES if name != "cupy" or _installed(name)]
    devices = devices or ["cpu", *(["cuda"] if shutil.which("nvidia-smi") else [])]
    _check("backend", backends, LIBRARIES)
    _check("solver", solvers or [], list(CONTENDERS))
    for backend, device, solver in itertools.product(backends, devices, solvers or CONTENDERS):
        impossible = device != "cpu" if backend == "numpy" else (backend, device) == ("cupy", "cpu")
        if backend in CONTENDERS[solver].libraries and not (impossible and len(devices) > 1):
            yield {"backend": backend, "device": device, "solver": solver}


def _check(what: str, given: Sequence[str], known: Sequence[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        raise ValueError(f"there is no {what} {unknown[0]!r}; choose from {', '.join(known)}")


def _installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def _outcomes(job: dict[str, Any], cases: list[Any]) -> list[dict[str, Any]]:
    """One for each case. If the process dies, the next case gets a new one."""
    for package in (job["backend"], CONTENDERS[job["solver"]].needs):
        if package and not _installed(package):
            return [{"skipped": f"{package} is not installed"}] * len(cases)
    outcomes: list[dict[str, Any]] = []
    while len(outcomes) < len(cases):
        finished = subprocess.run(
            [sys.executable, "-P", "-m", "xpfit._bench.worker"],
            input=json.dumps(job | {"cases": cases[len(outcomes) :]}),
            capture_output=True,
            text=True,
            check=False,
        )
        lines = finished.stdout.splitlines()
        outcomes += [json.loads(line.removeprefix(MARK)) for line in lines if line.startswith(MARK)]
        if len(outcomes) < len(cases):
            outcomes.append({"skipped": f"its process ended with status {finished.returncode}"})
    return outcomes


def _show(progress: bool, text: str) -> None:
    if progress:
        print(text, file=sys.stderr, flush=True)


def machine() -> dict[str, Any]:
    """The hardware and the versions that a result belongs to."""
    cpuinfo, gpus = Path("/proc/cpuinfo"), []
    models = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        gpus = subprocess.run(
            query, capture_output=True, text=True, check=False
        ).stdout.splitlines()
    wanted = {"xpfit", "scipy", "scikit-learn", "scikit-learn-intelex", *LIBRARIES}
    packages = {found.name: found.version for found in importlib.metadata.distributions()}
    details = ("internal_api", "version", "architecture", "num_threads")
    return {
        "cpu": models[0] if models else platform.processor(),
        "cores": os.cpu_count(),
        "memory": psutil.virtual_memory().total,
        "gpus": gpus,
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "versions": {
            name: packages[name]
            for name in sorted(packages)
            if name in wanted or name.startswith("cupy")
        },
        "blas": [{key: info.get(key) for key in details} for info in blas.libraries().info()],
    }
