"""Fits that release 0.1.0 pickled look for their class here."""

from xpfit._model.fit import Fit

__all__ = ["Fit"]
