"""Price against area, by both solvers, with the statistics of the fit."""

import xpfit

areas, prices = [123, 150, 87, 102], [250, 320, 160, 220]

exact = xpfit.normal_equation(areas, prices)
descended = xpfit.gradient_descent(areas, prices)

print(xpfit.summary(exact, areas, prices))
print(f"\nDescent reached {descended.coef[0]:.6f} per square metre.")
print(f"A house of 110 square metres: {exact.predict(110):.1f}")
