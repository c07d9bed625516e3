"""A small table, and what the tests of the command line share."""

from pathlib import Path

import numpy as np
import pandas as pd
from libraries import assert_close
from oracles import exact, problem

X, Y = (np.round(x, 4) for x in problem(n=2))
TOWNS = np.array(["Ely", "Rye", "Wem"])[np.arange(60) % 3]
FRAME = pd.DataFrame({"a": X[:, 0], "town": TOWNS, "b": X[:, 1], "y": Y})
DESIGN = np.column_stack([X, TOWNS == "Rye", TOWNS == "Wem"])
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)


def written(content, name="data.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def assert_the_clean_fit(found, left_out=0):
    level, coef = exact(DESIGN, Y)
    assert (found["rows"], found["rows_left_out"]) == (60, left_out)
    assert_close([found["intercept"], *found["coef"].values()], [level, *coef], 1e-10)
