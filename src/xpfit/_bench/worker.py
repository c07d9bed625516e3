"""The process in which one contender runs. It reads a job and prints a line of JSON per case."""

import importlib
import json
import math
import sys
import warnings
from typing import Any

import numpy as np

from xpfit._backends import Backend, backend_named
from xpfit._bench import measure, problem
from xpfit._bench.contenders import CONTENDERS, Call, Contender, Setup
from xpfit._bench.reference import Reference, error

MARK = "xpfit-result "  # libraries print things too
_TOLERANCE = {"float64": 1e-6, "float32": 1e-3}


def main() -> None:
    job = json.load(sys.stdin)
    warnings.simplefilter("ignore")
    for case, reference in job["cases"]:
        try:
            be = backend_named(job["backend"], job["device"])
            row = _run(
                be,
                CONTENDERS[job["solver"]],
                problem.Case(*case),
                Reference(*reference),
                job,
            )
        except Exception as failure:  # whatever a peer raises is its result
            row = {"skipped": (str(failure).strip() or type(failure).__name__).splitlines()[0]}
        print(MARK + json.dumps(row), flush=True)


def _run(
    be: Backend, contender: Contender, case: problem.Case, reference: Reference, job: Any
) -> dict[str, Any]:
    if (needed := (contender.copies + 1) * case.bytes) > 0.8 * be.free_memory():
        return {"skipped": f"needs about {needed / 1e9:.1f} GB of memory"}
    X, y = problem.generate(case)
    setup = Setup(be, be.from_numpy(X), be.from_numpy(y), case.ridge, reference.rate, job["epochs"])
    if setup.X.dtype.itemsize != X.itemsize:
        return {"skipped": f"the device has no {case.dtype}"}
    call = _synchronised(be, contender.prepare(setup))
    row = measure.timings(call, job["budget"])
    (intercept, coef), row["memory"] = _peak(be, call)
    if contender.task != "yardstick":
        theta = np.vstack([be.to_numpy(x).reshape(-1, case.targets) for x in (intercept, coef)])
        off_by = error(theta, getattr(reference, contender.task), X)
        row |= {
            "error": off_by if math.isfinite(off_by) else None,
            "wrong": not off_by <= _TOLERANCE[case.dtype],
        }
    return row


def _synchronised(be: Backend, call: Call) -> Call:
    def waited() -> Any:
        result = call()
        if be.library == "jax":
            importlib.import_module("jax").block_until_ready(result)
        elif be.on_gpu:
            float(result[1].reshape(-1)[0])  # a read waits for all that was queued before it
        return result

    return waited


def _peak(be: Backend, call: Call) -> tuple[Any, int | None]:
    if not be.on_gpu:
        return measure.host_peak(call)
    if be.library != "torch" or be.device.type != "cuda":  # the others cannot reset their peak
        return call(), None
    cuda = importlib.import_module("torch.cuda")
    cuda.reset_peak_memory_stats(be.device)
    before = cuda.memory_allocated(be.device)
    return call(), cuda.max_memory_allocated(be.device) - before


if __name__ == "__main__":
    main()
