"""The two forms side by side, the dual, and the pictures that explain them."""

from convexreg.compare.duality import Duality
from convexreg.compare.forms import FormComparison, compare_forms
from convexreg.compare.geometry import plot_geometry
from convexreg.compare.thresholding import plot_thresholding, threshold

__all__ = [
    "Duality",
    "FormComparison",
    "compare_forms",
    "plot_geometry",
    "plot_thresholding",
    "threshold",
]
