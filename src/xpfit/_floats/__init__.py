"""Arithmetic near the limits of floats. It knows nothing of regression."""
