import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from libraries import assert_close, host
from oracles import problem

from xpfit._backends import NUMPY, blas
from xpfit._backends.numpy import lanes


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_child_that_is_forked_during_a_fit_can_fit():
    script = """
        import multiprocessing, threading, threadpoolctl, xpfit
        import numpy as np
        from xpfit._backends import blas

        def fit():
            X = np.random.default_rng(0).standard_normal((20_000, 100))
            np.testing.assert_allclose(xpfit.normal_equation(X, X.sum(1)).coef, 1)
            assert threadpoolctl.threadpool_info() == before

        def hold():
            with blas.held():
                holding.set()
                threading.Event().wait()

        threadpoolctl.threadpool_limits(2)
        before, holding = threadpoolctl.threadpool_info(), threading.Event()
        threading.Thread(target=hold, daemon=True).start()
        holding.wait()
        child = multiprocessing.get_context("fork").Process(target=fit, daemon=True)
        child.start()
        child.join(120)
        assert child.exitcode == 0
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)


def test_an_interruption_stops_the_other_lanes_at_their_next_block(monkeypatch):
    monkeypatch.setattr(blas, "threads", lambda: 2)
    blocks, busy, before = [], threading.Event(), threadpoolctl.threadpool_info()

    def kernel(block):
        if threading.current_thread() is caller:
            busy.wait()
            raise KeyboardInterrupt
        blocks.append(block)
        busy.set()
        assert lanes._STOP.get().wait(60)
        return 0

    caller = threading.current_thread()
    with pytest.raises(KeyboardInterrupt):
        NUMPY.blocks.fold(kernel, max, [np.zeros((1000, 1))], 10)
    assert len(blocks) == 1
    assert threadpoolctl.threadpool_info() == before


def test_lanes_keep_their_results_in_order():
    assert lanes.spread(lambda x: x * x, range(5000), 8) == [x * x for x in range(5000)]


def test_fits_from_several_threads(lib):
    problems = [problem(100_000, 10, seed=seed) for seed in range(8)]
    before = threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda data: lib.solve(*data), problems))
    assert threadpoolctl.threadpool_info()[: len(before)] == before
    for fit, (X, y) in zip(fits, problems, strict=True):
        assert_close(host(fit.coef), np.linalg.lstsq(X - X.mean(0), y - y.mean())[0])
