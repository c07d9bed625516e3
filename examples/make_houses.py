"""Prints houses.csv: invented houses, with prices from a known rule and some noise."""

import numpy as np

rng = np.random.default_rng(0)
premiums = {"centre": 60, "outskirts": 0, "village": -25}
print("area,age,district,price")
for district in rng.choice(list(premiums), 80):
    area, age = rng.integers(45, 190), rng.integers(0, 70)
    price = 30 + 2.1 * area - 0.8 * age + premiums[district] + rng.normal(0, 18)
    print(f"{area},{age},{district},{price:.0f}")
