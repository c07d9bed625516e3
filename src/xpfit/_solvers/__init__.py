"""The solvers and their steps. Start at `normal_equation` or `gradient_descent`."""
