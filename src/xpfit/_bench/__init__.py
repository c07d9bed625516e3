"""The suite with which users compare backends, solvers and peers on their own machine."""
