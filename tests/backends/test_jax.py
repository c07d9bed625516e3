import os
import re
import subprocess
import sys
import textwrap

import jax
import numpy as np
from libraries import JAX, assert_close
from oracles import exact, problem, textbook

import xpfit


def test_sharded_rows_are_not_gathered():
    script = """
        import re, jax, numpy as np, xpfit
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        from oracles import exact, problem
        for kind, condition in ((AxisType.Auto, 1e9), (AxisType.Explicit, 1e3)):
            X, y = problem(4000, 3, condition)
            mesh = jax.make_mesh((4,), ("rows",), (kind,), devices=jax.devices("cpu"))
            Xs, ys = (jax.device_put(x, NamedSharding(mesh, P("rows"))) for x in (X, y))
            compiled = jax.jit(xpfit.normal_equation).lower(Xs, ys).compile()
            assert not re.search(r"\\[4000[],]|\\[4,1000[],]", compiled.as_text())
            for fit in (compiled(Xs, ys), xpfit.normal_equation(Xs, ys)):
                np.testing.assert_allclose(fit.coef, exact(X, y)[1], rtol=1e-10)
            assert fit.predict(Xs).sharding.is_equivalent_to(ys.sharding, 1)
        np.testing.assert_allclose(xpfit.gradient_descent(Xs, ys).coef, fit.coef, rtol=1e-7)
    """
    environment = os.environ | {
        "XLA_FLAGS": "--xla_force_host_platform_device_count=4 " + os.environ.get("XLA_FLAGS", ""),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], env=environment, check=True)


def outcome(X, y, w, ridge, intercept=True):
    fit = xpfit.normal_equation(X, y, weights=w, ridge=ridge, intercept=intercept)
    return (fit.coef**2).sum() + fit.coef[0].sum() + 3 * fit.intercept.sum() + 5 * fit.loss.sum()


def case(kind):
    """A point, and a direction from it along which the rank stays the same."""
    rng = np.random.default_rng(0)
    X, y = problem(*((5, 8) if "wide" in kind else (12, 3)))
    point = [
        X,
        np.column_stack([y, np.cos(y)]),
        rng.uniform(1, 2, len(X)),
        np.array(0.7 * ("ridge" in kind)),
    ]
    direction = [rng.standard_normal(x.shape) for x in point[:3]] + [point[3] / 2]
    if kind == "dependent":  # column 2 stays a multiple of column 0, but not the same multiple
        X[:, 2], direction[0][:, 0] = 2 * X[:, 0], 0
        direction[0][:, 2] = X[:, 0]
    return point, direction


def test_vmap_with_members_of_every_kind():
    X, y = map(np.stack, zip(*(problem(condition=c) for c in (1, 1e8, 1, 1, 1, 1)), strict=True))
    w, ridge = np.ones((6, 60)), np.zeros(6)
    X[2, :, 1], X[3, 0, 0], w[4, 7], ridge[5] = X[2, :, 0], np.inf, -1, -1
    solve = jax.vmap(lambda X, y, w, r: xpfit.normal_equation(X, y, weights=w, ridge=r))
    fit = jax.jit(solve)(X, y, w, ridge)
    names = ["OK", "OK", "RANK_DEFICIENT", "NOT_FINITE", "BAD_WEIGHTS", "BAD_RIDGE"]
    assert [xpfit.Status(int(status)).name for status in fit.status] == names
    assert_close(fit.coef[:3], [exact(X[i], y[i])[1] for i in range(3)])
    assert np.isnan(fit.coef[3:]).all()
    assert np.isnan(fit.loss[3:]).all()
    assert fit.predict(JAX(X)).shape == (6, 60)


def test_a_fit_is_a_pytree():
    X, y = map(JAX, problem())
    for fit in (xpfit.normal_equation(X, y), xpfit.gradient_descent(X, y)):
        assert_close(jax.jit(lambda fit, X: fit.predict(X))(fit, X), fit.predict(X))


def test_descent_under_jit():
    X, y = problem(offset=0)

    @jax.jit
    def descend(X, rate):
        return xpfit.gradient_descent(X, JAX(y), learning_rate=rate, epochs=300, standardize=False)

    fit = descend(X, 0.5)
    assert fit.status == xpfit.Status.OK
    assert fit.history.shape == (300,)
    assert_close(fit.history[: fit.epochs], textbook(X, y, 0.5, int(fit.epochs))[0], 1e-11)
    assert np.isnan(fit.history[fit.epochs :]).all()
    assert descend(X, 1e-3).status == xpfit.Status.NOT_CONVERGED
    for fit, status in ((descend(X, 5.0), "DIVERGED"), (descend(X * np.nan, 0.5), "NOT_FINITE")):
        assert fit.status == xpfit.Status[status]
        assert np.isnan(fit.coef).all()


def test_jax_compiles_once_for_a_shape(caplog):
    def run(seed, ridge, epochs):
        X, y = map(JAX, problem(61, 5, condition=1e3, seed=seed))
        xpfit.normal_equation(X, y, ridge=ridge)
        xpfit.gradient_descent(X, y, ridge=ridge, epochs=epochs)

    with jax.log_compiles():
        run(0, 0.0, 1000)
        assert "Compiling" in caplog.text
        caplog.clear()
        run(1, 1e-9, 2000)
    assert "Compiling" not in caplog.text


def test_jax_products_have_full_precision():
    point = [np.float32(x) for x in case("ridge")[0]]
    with jax.enable_x64(False), jax.default_matmul_precision("bfloat16"):
        text = jax.jit(jax.value_and_grad(outcome)).lower(*point).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all("HIGHEST" in product for product in products)
