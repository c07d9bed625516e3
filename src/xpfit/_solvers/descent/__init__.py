"""The steps of `gradient_descent`."""
