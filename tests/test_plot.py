import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from libraries import assert_close
from oracles import exact, problem, textbook

import xpfit
from xpfit import plot

X, Y = problem()
x = X[:, 0]


@pytest.fixture(autouse=True)
def _drawn_and_closed():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@pytest.mark.parametrize("degree", [1, 3])
def test_a_line_or_curve_with_its_band(lib, degree):
    powers = xpfit.polynomial(lib(x), degree)
    for given in (lib(x), powers):
        ax = plot.fit(xpfit.normal_equation(powers, lib(Y)), given, lib(Y))
        points, curve = ax.lines
        assert_close(points.get_ydata(), Y)
        assert_close(
            curve.get_ydata(), np.polyval(np.polyfit(x, Y, degree), curve.get_xdata()), 1e-9
        )
        assert len(ax.collections) == 1


def test_more_features(lib):
    assert plot.fit(lib.solve(X[:, :2], Y), lib(X[:, :2]), lib(Y)).name == "3d"
    (level, coef), (_, (left, right)) = exact(X, Y), plt.subplots(1, 2)
    assert plot.fit(lib.solve(X, Y), lib(X), lib(Y), ax=left) is left
    assert_close(left.lines[0].get_ydata(), X @ coef + level)
    plot.residuals(lib.solve(X, Y), lib(X), lib(Y), ax=right)
    assert_close(right.lines[0].get_ydata(), Y - X @ coef - level, atol=1e-12)


def test_descent(lib):
    fit = xpfit.gradient_descent(lib(X), lib(Y))
    assert_close(plot.loss(fit).lines[0].get_ydata(), fit.history)
    labels = [line.get_label() for line in plot.learning_rates(lib(X), lib(Y)).lines]
    assert ["diverges" in label for label in labels] == [False, False, False, True]
    path = plot.descent(lib(x), lib(Y), 0.05, epochs=9).lines[0].get_xydata()
    assert_close(path[-1], np.r_[textbook(x, Y, 0.05, 9)[1:]])
    with pytest.raises(ValueError, match="no history"):
        plot.loss(lib.solve(X, Y))


def test_names_are_not_read_as_mathematics():
    frame = pd.DataFrame(X[:, :2], columns=[r"$\oops$", "_b"])
    path = xpfit.ridge_path(frame, Y, [0, 1, 100])
    ax = plot.ridge_path(path)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(frame)
    assert_close(ax.lines[1].get_ydata(), path.coef[:, 1])
    assert plot.fit(xpfit.normal_equation(frame, Y), frame, Y).get_xlabel() == r"$\oops$"
