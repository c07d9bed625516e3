"""The checks. Run them with ``python run.py test``, which provides the environment."""

import shutil
import sys
from pathlib import Path

import nox

ROOT = Path(__file__).parent
IN_PARALLEL = ["-q", "-n", "auto", "--maxprocesses", "4", "--dist", "loadgroup"]
# Idle threads of one worker would otherwise spin on the cores that the others need.
NO_SPINNING = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "10"}
ACCURACY = "tests/solvers/test_normal_equation_accuracy.py"
MOSTLY_COMPILING = "many_shapes and jax"
IN_HASTE = [
    "--xla_backend_optimization_level=0",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_backend_extra_options=xla_cpu_disable_tiled_emitter,xla_cpu_disable_loop_unrolling",
]
nox.options.default_venv_backend = "none"


def tool(session, *arguments):
    session.run(sys.executable, "-m", *arguments)


def pytest(session, selection, *arguments):
    session.env.update(NO_SPINNING)
    tool(session, "pytest", *IN_PARALLEL, "-k", selection, *arguments, *session.posargs)


@nox.session
def lint(session):
    tool(session, "ruff", "check")
    tool(session, "ruff", "format", "--check")
    tool(session, "mypy")
    session.run(Path(sys.executable).with_name("lint-imports"))


@nox.session
def docs(session):
    tool(session, "mkdocs", "build", "--strict", "--quiet")


@nox.session(venv_backend="venv")
def wheel(session):
    """Fit from the built wheel, with only the required dependencies, outside the checkout."""
    folder = Path(session.create_tmp()).resolve()
    shutil.rmtree(folder)
    build = [sys.executable, "-m", "build", "--installer", "uv", "--outdir", folder]
    session.run(*build, external=True, silent=True)
    session.install(*folder.glob("*.whl"))
    with session.chdir(folder):
        session.run("python", "-I", shutil.copy(ROOT / "examples/houses.py", folder))


@nox.session
def accuracy(session):
    """The promised digits, from the very machine code that XLA makes for users."""
    pytest(session, f"not ({MOSTLY_COMPILING})", ACCURACY)


@nox.session
def tests(session):
    """All the rest. Most of their time would be XLA's, so it is told to compile in haste."""
    session.env.update(XLA_FLAGS=" ".join(IN_HASTE))
    pytest(session, f"not ({MOSTLY_COMPILING})", "--ignore", ACCURACY)


@nox.session(default=False)
def shapes(session):
    """On JAX, the tests whose many shapes would add minutes of compiling to the default run."""
    pytest(session, MOSTLY_COMPILING)


@nox.session(default=False)
def numpy(session):
    """The library's tests on NumPy alone: the quick check while one works."""
    others = "jax or torch or strict or test_derivative or test_guards"
    slow = ["cli", "test_bench.py", "test_docs.py", "test_search.py", "test_types.py"]
    long = "a_million_rows or a_long_stream or on_a_cluster or memory_map"
    pytest(session, f"not ({others} or {long})", *(f"--ignore=tests/{name}" for name in slow))
