"""Choosing a level from the data, for any estimator."""

from convexreg.tuning.tuned import Tuned

__all__ = ["Tuned"]
