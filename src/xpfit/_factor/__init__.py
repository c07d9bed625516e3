"""From the rows to a triangular factor of their normal equation. Start at `ladder.factorize`.

In `_floats` and the layers that import it, every array keeps two matrix axes after any stacked
ones, so that all of them broadcast: a number is (..., 1, 1), a value per column is a row
(..., 1, n), and coefficients are (..., n, k).
"""
