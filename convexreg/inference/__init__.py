"""Intervals and p-values that allow for selection, and the spread of an estimate."""

from convexreg.inference.formulas import standard_errors
from convexreg.inference.methods import infer
from convexreg.inference.resampling import Bootstrap, bootstrap
from convexreg.inference.result import Inference

__all__ = ["Bootstrap", "Inference", "bootstrap", "infer", "standard_errors"]
