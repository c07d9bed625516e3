"""The annotations must be strict enough to catch a slip."""

import re
from pathlib import Path

from mypy import api

SLIPS = """
from xpfit._backends import Array
from xpfit._data.rows import Rows, add
from xpfit._data.source import Source


def kernel(rows: Rows, scale: float) -> Array:
    return rows.X * scale


def slips(source: Source, inverse: Array) -> None:
    source.reduce(kernel, add, 2.0) @ inverse
    inverse @ "oops"  # wrong
    source.reduce(add, kernel, 2.0)  # wrong
    source.fold(kernel, add, "two")  # wrong
    inverse.sum()  # wrong
"""


def test_mypy_rejects_just_the_slips(tmp_path, monkeypatch):
    (tmp_path / "slips.py").write_text(SLIPS)
    monkeypatch.chdir(Path(__file__).parents[1])  # for its settings and its cache
    monkeypatch.setenv("MYPYPATH", "src")
    report, _, _ = api.run([str(tmp_path / "slips.py")])
    wrong = {number for number, line in enumerate(SLIPS.split("\n"), 1) if "# wrong" in line}
    assert {*map(int, re.findall(r"slips.py:(\d+): error", report))} == wrong, report
