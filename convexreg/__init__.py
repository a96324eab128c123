"""Penalized and constrained regression, declared in CVXPY, solved natively and certified."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from convexreg.collector import collector_paused

with collector_paused():
    # First, so that it sees every other module imported.
    import convexreg.storage  # noqa: F401
    from convexreg import criteria, losses
    from convexreg.certificate import Certificate
    from convexreg.compare import (
        Duality,
        compare_forms,
        plot_geometry,
        plot_thresholding,
        threshold,
    )
    from convexreg.errors import SeparationWarning, SolverError, UnsuitedSolverError
    from convexreg.estimators.base import estimator
    from convexreg.estimators.concave import MCP, SCAD, Bridge
    from convexreg.estimators.convex import ElasticNet, Lasso, Regression, Ridge, SmoothLasso
    from convexreg.estimators.dantzig import Dantzig
    from convexreg.estimators.ols import OLS
    from convexreg.estimators.shrinkage import Shrinkage
    from convexreg.estimators.structured import SLOPE, FusedLasso, GeneralizedLasso, GroupLasso
    from convexreg.estimators.two_stage import AdaptiveLasso, Garrote, RelaxedLasso
    from convexreg.model import Declaration, Problem, Solution, Term
    from convexreg.path import Path
    from convexreg.penalties import Penalty
    from convexreg.penalties.differences import differences, graph_differences, grid_differences
    from convexreg.solvers import Solver, available_solvers, register_solver
    from convexreg.subset.best_subset import BestSubset
    from convexreg.subset.comparison import SubsetComparison
    from convexreg.subset.path import SubsetPath
    from convexreg.subset.stepwise import Stepwise

if TYPE_CHECKING:
    from convexreg.benchmark import Benchmark, benchmark_solvers
    from convexreg.inference import Inference, bootstrap, infer, standard_errors
    from convexreg.simulation import (
        Scenario,
        Simulation,
        james_stein,
        nested_gic,
        scenarios,
        simulate,
        studies,
    )
    from convexreg.tuning import Tuned

# The top layers are imported on first use, so that a plain fit starts quickly.
_ON_DEMAND = {
    "benchmark": ["Benchmark", "benchmark_solvers"],
    "inference": ["Inference", "bootstrap", "infer", "standard_errors"],
    "simulation": [
        "Scenario",
        "Simulation",
        "james_stein",
        "nested_gic",
        "scenarios",
        "simulate",
        "studies",
    ],
    "tuning": ["Tuned"],
}


def __getattr__(name: str) -> Any:
    for module, names in _ON_DEMAND.items():
        if name in names:
            return getattr(import_module(f"convexreg.{module}"), name)
    raise AttributeError(f"module 'convexreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "MCP",
    "OLS",
    "SCAD",
    "SLOPE",
    "AdaptiveLasso",
    "Benchmark",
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
    "Inference",
    "Lasso",
    "Path",
    "Penalty",
    "Problem",
    "Regression",
    "RelaxedLasso",
    "Ridge",
    "Scenario",
    "SeparationWarning",
    "Shrinkage",
    "Simulation",
    "SmoothLasso",
    "Solution",
    "Solver",
    "SolverError",
    "Stepwise",
    "SubsetComparison",
    "SubsetPath",
    "Term",
    "Tuned",
    "UnsuitedSolverError",
    "available_solvers",
    "benchmark_solvers",
    "bootstrap",
    "compare_forms",
    "criteria",
    "differences",
    "estimator",
    "graph_differences",
    "grid_differences",
    "infer",
    "james_stein",
    "losses",
    "nested_gic",
    "plot_geometry",
    "plot_thresholding",
    "register_solver",
    "scenarios",
    "simulate",
    "standard_errors",
    "studies",
    "threshold",
]
