"""The one way from a problem to a certified result."""

from convexreg.fitting import reweighting  # noqa: F401 (registers the non-convex steps)
from convexreg.fitting.levels import budget_range, lam_grid, resolve_shares
from convexreg.fitting.pipeline import Result, Settings, finish, raw_solution, solve
from convexreg.fitting.refinement import refine

__all__ = [
    "Result",
    "Settings",
    "budget_range",
    "finish",
    "lam_grid",
    "raw_solution",
    "refine",
    "resolve_shares",
    "solve",
]
