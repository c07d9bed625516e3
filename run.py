"""Runs xpfit from a clone with nothing but Python, in an environment that it makes under .venv.

python run.py xpfit ARGUMENTS    the command line
python run.py test [ARGUMENTS]   every check; the arguments go to nox
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent


def environment(name, extra, groups=()):
    """The interpreter of an environment, made anew if the project's needs have changed."""
    import tomllib

    folder, project = ROOT / ".venv" / name, (ROOT / "pyproject.toml").read_text("utf-8")
    python, stamp = folder / ("Scripts" if os.name == "nt" else "bin") / "python", folder / "stamp"
    if not stamp.exists() or stamp.read_text("utf-8") != f"{ROOT}\n{project}":
        print(f"Installing into {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True)
        tools = [
            tool for group in groups for tool in tomllib.loads(project)["dependency-groups"][group]
        ]
        install = [
            python,
            "-m",
            "pip",
            "install",
            "--quiet",
            *(["--no-compile"] if groups else []),  # most of PyTorch and JAX is never imported
            "--editable",
            f"{ROOT}[{extra}]",
            *tools,
        ]
        if subprocess.call(install, stdout=sys.stderr):
            sys.exit("The installation failed.")
        stamp.write_text(f"{ROOT}\n{project}", "utf-8")
    return python


def main(task=None, *arguments):
    if sys.version_info < (3, 15):
        return "xpfit needs Python 3.15 or later."
    if task == "xpfit":
        return subprocess.call([environment("cli", "cli"), "-m", "xpfit", *arguments])
    if task == "test":
        python = environment("dev", "all", ["dev"])
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process would compile anew
        return subprocess.call([python, "-m", "nox", *arguments], cwd=ROOT)
    return __doc__


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
