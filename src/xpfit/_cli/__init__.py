"""The command line. It needs the extra ``cli``."""

import gc
import importlib.util
import sys

_NEEDED = ("matplotlib", "pyarrow", "python_calamine", "rich", "typer")


def main() -> None:
    if not all(map(importlib.util.find_spec, _NEEDED)):
        sys.exit('xpfit: the command line needs the extra "cli". In a clone: pip install ".[cli]"')
    _spare_arrow_pandas()
    from xpfit._cli.app import run

    status = run(sys.argv[1:])
    gc.freeze()  # or Python would search every module for garbage as it exits
    sys.exit(status)


def _spare_arrow_pandas() -> None:
    """Arrow looks for pandas once, and importing that would take as long as a small fit."""
    import pyarrow

    class Absent:
        def find_spec(self, name: str, *_: object) -> None:
            if name == "pandas":
                raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, Absent())
    pyarrow.array([])
    del sys.meta_path[0]
