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


def environment(name, extra, group=None):
    """The interpreter of an environment, made anew if the project's needs have changed."""
    folder, project = ROOT / ".venv" / name, (ROOT / "pyproject.toml").read_text("utf-8")
    python, stamp = folder / ("Scripts" if os.name == "nt" else "bin") / "python", folder / "stamp"
    if not stamp.exists() or stamp.read_text("utf-8") != f"{ROOT}\n{project}":
        print(f"Installing into {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True)
        if group:  # uv unpacks PyTorch's gigabytes in a quarter of pip's time
            install(python, ["pip"], "uv")
            install(python, ["uv", "pip"], "--editable", f".[{extra}]", "--group", group)
        else:
            install(python, ["pip"], "--editable", f".[{extra}]")
        stamp.write_text(f"{ROOT}\n{project}", "utf-8")
    return python


def install(python, installer, *arguments):
    command = [python, "-m", *installer, "install", "--quiet", *arguments]
    if subprocess.call(command, cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed.")


def main(task=None, *arguments):
    if sys.version_info < (3, 15):
        return "xpfit needs Python 3.15 or later."
    if task == "xpfit":
        return subprocess.call([environment("cli", "cli"), "-m", "xpfit", *arguments])
    if task == "test":
        python = environment("dev", "all", "dev")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process would compile anew
        return subprocess.call([python, "-m", "nox", *arguments], cwd=ROOT)
    return __doc__


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
