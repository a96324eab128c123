"""Arrays in, figure out. Matplotlib is imported when the first figure is made."""

from convexreg.plots.forms import dual_function, form_comparison, geometry
from convexreg.plots.paths import coefficient_paths, thresholding

__all__ = ["coefficient_paths", "dual_function", "form_comparison", "geometry", "thresholding"]
