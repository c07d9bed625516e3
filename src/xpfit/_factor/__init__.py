"""The mathematics, on the array API standard alone.

Every array here keeps two matrix axes after any stacked ones, so that all of them broadcast: a
number is (..., 1, 1), a value per column is a row (..., 1, n), and coefficients are (..., n, k).
"""
