import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from libraries import assert_close
from oracles import exact, problem

import xpfit

X, Y = problem(n=3)
COLUMNS = {"a": X[:, 0], "b": np.arange(60) % 7, "c": X[:, 2] > 2}
VALUES = np.column_stack(list(COLUMNS.values()))
pytestmark = pytest.mark.parametrize(
    "table", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]
)


def test_frames_go_in_as_they_are(table):
    frame, y = table(COLUMNS), table({"y": Y})["y"]
    for fit in (xpfit.normal_equation(frame, y), xpfit.gradient_descent(frame, y)):
        assert_close(fit.coef, exact(VALUES, Y)[1], 1e-8)
        assert fit.columns == ("a", "b", "c")
    assert xpfit.summary(fit, frame, y).names == ("intercept", "a", "b", "c")


def test_columns_are_matched_by_name(table):
    fit = xpfit.normal_equation(table(COLUMNS), Y)
    shuffled = table({"note": ["x"] * 60} | dict(reversed(COLUMNS.items())))
    assert_close(fit.predict(shuffled), fit.predict(VALUES))
    assert_close(fit.score(shuffled, Y), fit.score(VALUES, Y))
    acc = xpfit.Accumulator().update(table(COLUMNS), Y).update(shuffled, Y)
    assert_close(acc.solve().coef, fit.coef)
    with pytest.raises(ValueError, match=r"lacks the columns \['b', 'c'\]"):
        fit.predict(table({"a": Y}))


def test_errors_and_warnings_name_the_column(table):
    gaps = table(COLUMNS | {"b": [1, 2, None] + [3] * 57})
    fit = xpfit.normal_equation(table(COLUMNS), Y)
    for call in (lambda: xpfit.normal_equation(gaps, Y), lambda: fit.predict(gaps)):
        with pytest.raises(ValueError, match=r"missing value.*row 2, column 'b'"):
            call()
    with pytest.raises(TypeError, match="column 'town'"):
        xpfit.normal_equation(table(COLUMNS | {"town": ["1"] * 60}), Y)
    with pytest.warns(xpfit.RankWarning, match="columns 'a', 'twice'"):
        xpfit.normal_equation(table(COLUMNS | {"twice": 2 * X[:, 0]}), Y)


def test_a_large_frame(table):
    X, y = problem(400_000, 3)
    frame = table({name: column.copy() for name, column in zip("abc", X.T, strict=True)})
    fit = xpfit.normal_equation(frame, y)
    assert_close(fit.coef, np.linalg.lstsq(X - X.mean(0), y - y.mean())[0])
    assert_close(
        xpfit.gradient_descent(frame, y, epochs=1, tol=0).loss,
        xpfit.gradient_descent(X, y, epochs=1, tol=0).loss,
    )
    assert_close(xpfit.cross_validate(frame, y, seed=0).mse, xpfit.cross_validate(X, y, seed=0).mse)
    assert_close(xpfit.loss(frame, y, fit.coef, fit.intercept), fit.loss, 1e-10)


def test_features_and_split_keep_the_names(table):
    train, _, y, _ = xpfit.split(table({"a": X[:, 0], "b": X[:, 1]}), Y)
    curved = xpfit.polynomial(xpfit.standardize(train)[0], 2)
    assert xpfit.normal_equation(curved, y).columns == ("a", "b", "a^2", "a*b", "b^2")


def test_pandas_indexes_must_agree(table):
    frame, y = pd.DataFrame(COLUMNS).convert_dtypes(), pd.Series(Y)
    with pytest.raises(ValueError, match="indexes of X and y disagree"):
        xpfit.normal_equation(frame, y[::-1])
    assert_close(
        xpfit.normal_equation(frame[::-1], y[::-1]).coef,
        xpfit.normal_equation(table(COLUMNS), y).coef,
    )
