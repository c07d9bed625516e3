"""The checks. Run them with ``python run.py test``, which provides the environment."""

import shutil
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import nox

ROOT = Path(__file__).parent
IN_PARALLEL = ["-q", "-n", "auto", "--maxprocesses", "4", "--dist", "loadgroup"]
# Idle threads of one worker would otherwise spin on the cores that the others need.
NO_SPINNING = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "10"}
ACCURACY = "tests/solvers/test_normal_equation_accuracy.py"
nox.options.default_venv_backend = "none"


def tool(session, *arguments):
    session.run(sys.executable, "-m", *arguments)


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
    session.run(sys.executable, "-m", "build", "--outdir", folder, external=True, silent=True)
    session.install(*folder.glob("*.whl"))
    with session.chdir(folder):
        session.run("python", "-I", shutil.copy(ROOT / "examples/houses.py", folder))


@nox.session
def accuracy(session):
    """The promised digits, from the very machine code that XLA makes for users."""
    session.env.update(NO_SPINNING)
    tool(session, "pytest", *IN_PARALLEL, ACCURACY, *session.posargs)


@nox.session
def tests(session):
    """All the rest. Most of their time would be XLA's, so it is told to compile in haste."""
    flags = ["--xla_backend_optimization_level=0"]
    if metadata.version("jaxlib").startswith("0.10."):  # XLA aborts at a flag that it does not know
        flags += ["--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"]
    session.env.update(NO_SPINNING, XLA_FLAGS=" ".join(flags))
    tool(session, "pytest", *IN_PARALLEL, "--ignore", ACCURACY, *session.posargs)


@nox.session(default=False)
def numpy(session):
    """The library's tests on NumPy alone: the quick check while one works."""
    session.env.update(NO_SPINNING)
    others = "jax or torch or strict or test_derivative or test_guards"
    slow = "cli or test_docs or test_types or test_search"
    tool(session, "pytest", *IN_PARALLEL, "-k", f"not ({others} or {slow})", *session.posargs)


@nox.session(venv_backend="venv", default=False)
def lowest(session):
    """The tests, with each dependency at the lowest version that the project declares."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    project = settings["project"]
    extras = [need for needs in project["optional-dependencies"].values() for need in needs]
    floors = [need.replace(">=", "==") for need in project["dependencies"] + extras if ">=" in need]
    tools = [tool for tool in settings["dependency-groups"]["dev"] if not tool.startswith("torch")]
    session.install("--editable", ".", *floors, *tools)
    # Old releases use what their own, newer dependencies have since deprecated.
    quiet = ["-W", "ignore::DeprecationWarning"]
    session.run("pytest", *IN_PARALLEL, *quiet, *session.posargs, env=NO_SPINNING)
