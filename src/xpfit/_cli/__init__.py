"""The command line. It needs the extra ``cli``."""

import importlib.util
import sys

_NEEDED = ("duckdb", "matplotlib", "pyarrow", "python_calamine", "rich", "typer")


def main() -> None:
    if not all(map(importlib.util.find_spec, _NEEDED)):
        sys.exit('xpfit: the command line needs the extra "cli". In a clone: pip install ".[cli]"')
    from xpfit._cli.app import run

    sys.exit(run(sys.argv[1:]))
