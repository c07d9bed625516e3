"""Draws the pictures of the manual into the current folder."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import xpfit
from xpfit import plot

houses = pd.read_csv(Path(__file__).with_name("houses.csv"))
area, both, price = houses[["area"]], houses[["area", "age"]], houses.price
x, y = [0, 1, 3, 5, 6], [0, 1.1, 3.1, 4.95, 6.05]
t = np.linspace(0, 6, 40)
wave = np.sin(t) + t / 2 + np.random.default_rng(0).normal(0, 0.25, 40)


def figure(name, *projections):
    whole = plt.figure(name, figsize=(5 * len(projections), 3.8), layout="constrained")
    return [
        whole.add_subplot(1, len(projections), i + 1, projection=p)
        for i, p in enumerate(projections)
    ]


left, right = figure("fit", None, "3d")
plot.fit(xpfit.normal_equation(area, price), area, price, ax=left)
plot.fit(xpfit.normal_equation(both, price), both, price, ax=right)

left, right = figure("descent", None, None)
plot.descent(x, y, 0.1, epochs=100, ax=left)
plot.learning_rates(x, y, [0.001, 0.01, 0.1, 0.14], standardize=False, ax=right)

left, right = figure("curve", None, None)
plot.residuals(xpfit.normal_equation(t, wave), t, wave, ax=left)
plot.fit(xpfit.normal_equation(xpfit.polynomial(t, 4), wave), t, wave, ax=right)

(ax,) = figure("ridge", None)
plot.ridge_path(xpfit.ridge_path(both, price, np.geomspace(1e2, 1e8, 50)), ax=ax)

for name in plt.get_figlabels():
    plt.figure(name).savefig(f"{name}.png", dpi=90)
    print(f"{name}.png")
