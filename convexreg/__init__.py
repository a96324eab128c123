"""Shrinkage and model selection in linear regression, declared in CVXPY and certified."""

from convexreg import criteria
from convexreg.certificate import Certificate
from convexreg.compare import compare_forms, plot_geometry
from convexreg.duality import Duality
from convexreg.errors import SolverError, UnsuitedSolverError
from convexreg.estimators.base import Shrinkage, estimator
from convexreg.estimators.best_subset import BestSubset
from convexreg.estimators.concave import MCP, SCAD, Bridge
from convexreg.estimators.convex import ElasticNet, Lasso, Regression, Ridge, SmoothLasso
from convexreg.estimators.dantzig import Dantzig
from convexreg.estimators.ols import OLS
from convexreg.estimators.stepwise import Stepwise
from convexreg.estimators.structured import FusedLasso, GeneralizedLasso, GroupLasso
from convexreg.estimators.two_stage import AdaptiveLasso, Garrote, RelaxedLasso
from convexreg.inference import bootstrap, standard_errors
from convexreg.path import Path
from convexreg.penalties import Penalty
from convexreg.problem import Declaration, Problem, Solution
from convexreg.simulation import Scenario, Simulation, scenarios, simulate, studies
from convexreg.solvers import Solver, available_solvers, register_solver
from convexreg.subset_forms import SubsetComparison
from convexreg.subset_path import SubsetPath
from convexreg.thresholding import plot_thresholding, threshold
from convexreg.tuning import Tuned

__all__ = [
    "MCP",
    "OLS",
    "SCAD",
    "AdaptiveLasso",
    "BestSubset",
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
    "Scenario",
    "Shrinkage",
    "Simulation",
    "SmoothLasso",
    "Solution",
    "Solver",
    "SolverError",
    "Stepwise",
    "SubsetComparison",
    "SubsetPath",
    "Tuned",
    "UnsuitedSolverError",
    "available_solvers",
    "bootstrap",
    "compare_forms",
    "criteria",
    "estimator",
    "plot_geometry",
    "plot_thresholding",
    "register_solver",
    "scenarios",
    "simulate",
    "standard_errors",
    "studies",
    "threshold",
]
