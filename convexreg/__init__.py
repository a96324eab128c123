"""Shrinkage and model selection in linear regression, declared in CVXPY and certified."""

from convexreg.certificate import Certificate
from convexreg.compare import compare_forms, plot_geometry
from convexreg.duality import Duality
from convexreg.errors import SolverError, UnsuitedSolverError
from convexreg.estimators.base import Shrinkage, estimator
from convexreg.estimators.concave import MCP, SCAD, Bridge
from convexreg.estimators.convex import ElasticNet, Lasso, Regression, Ridge, SmoothLasso
from convexreg.estimators.dantzig import Dantzig
from convexreg.estimators.ols import OLS
from convexreg.estimators.structured import FusedLasso, GeneralizedLasso, GroupLasso
from convexreg.estimators.two_stage import AdaptiveLasso, Garrote, RelaxedLasso
from convexreg.inference import bootstrap, standard_errors
from convexreg.path import Path
from convexreg.penalties import Penalty
from convexreg.problem import Declaration, Problem, Solution
from convexreg.solvers import Solver, available_solvers, register_solver
from convexreg.thresholding import plot_thresholding, threshold

__all__ = [
    "MCP",
    "OLS",
    "SCAD",
    "AdaptiveLasso",
    "Bridge",
    "Certificate",
    "Dantzig",
    "Declaration",
    "Duality",
    "ElasticNet",
    "FusedLasso",
    "Garrote",
    "GeneralizedLasso",
    "GroupLasso",
    "Lasso",
    "Path",
    "Penalty",
    "Problem",
    "Regression",
    "RelaxedLasso",
    "Ridge",
    "Shrinkage",
    "SmoothLasso",
    "Solution",
    "Solver",
    "SolverError",
    "UnsuitedSolverError",
    "available_solvers",
    "bootstrap",
    "compare_forms",
    "estimator",
    "plot_geometry",
    "plot_thresholding",
    "register_solver",
    "standard_errors",
    "threshold",
]
