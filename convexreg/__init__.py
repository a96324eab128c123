"""Shrinkage and model selection in linear regression, declared in CVXPY and certified."""

from convexreg.certificate import Certificate
from convexreg.compare import compare_forms, plot_geometry
from convexreg.duality import Duality
from convexreg.errors import SolverError, UnsuitedSolverError
from convexreg.estimators.base import Shrinkage, estimator
from convexreg.estimators.convex import Lasso, Regression, Ridge
from convexreg.estimators.ols import OLS
from convexreg.path import Path
from convexreg.penalties import Penalty
from convexreg.problem import Declaration, Problem, Solution
from convexreg.solvers import Solver, available_solvers, register_solver

__all__ = [
    "OLS",
    "Certificate",
    "Declaration",
    "Duality",
    "Lasso",
    "Path",
    "Penalty",
    "Problem",
    "Regression",
    "Ridge",
    "Shrinkage",
    "Solution",
    "Solver",
    "SolverError",
    "UnsuitedSolverError",
    "available_solvers",
    "compare_forms",
    "estimator",
    "plot_geometry",
    "register_solver",
]
