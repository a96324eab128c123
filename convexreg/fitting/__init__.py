"""The one way from a problem to a certified result."""

from convexreg.fitting.ends import least_budget
from convexreg.fitting.levels import budget_range, even_budgets, lam_grid, resolve_shares
from convexreg.fitting.pipeline import Procedure, Settings, procedure_for, solve
from convexreg.fitting.result import Result

__all__ = [
    "Procedure",
    "Result",
    "Settings",
    "budget_range",
    "even_budgets",
    "lam_grid",
    "least_budget",
    "procedure_for",
    "resolve_shares",
    "solve",
]
