"""The choice of a solver for a best-subset problem."""

from __future__ import annotations

import time

from convexreg.arrays import Floats
from convexreg.errors import UnsuitedSolverError
from convexreg.fitting import pipeline
from convexreg.solvers import CvxpySolver, Solver, get_solver, register_solver
from convexreg.subset.branch_and_bound import BranchAndBound
from convexreg.subset.fitting import certify
from convexreg.subset.mixed_integer import MixedInteger
from convexreg.subset.problem import SubsetProblem

# Unranked, so that the convex problems never hear of it: `subset_solver` makes it "auto".
register_solver(BranchAndBound())


def subset_solver(solver: str | Solver, problem: SubsetProblem) -> Solver:
    """The named solver. For "auto", the search if it can do the problem, and otherwise SCIP."""
    usual = "scip" if BranchAndBound().unsuited(problem) else BranchAndBound.name
    chosen = get_solver(usual if isinstance(solver, str) and solver.lower() == "auto" else solver)
    if type(chosen) is CvxpySolver:
        chosen = MixedInteger(chosen.name)
    if reason := chosen.unsuited(problem):
        advice = "" if chosen.name == usual else " Try solver='auto'."
        raise UnsuitedSolverError(
            f"The solver {chosen.name!r} cannot do this problem: {reason}.{advice}"
        )
    return chosen


def solve_subsets(
    problem: SubsetProblem, levels: Floats, settings: pipeline.Settings
) -> pipeline.Result:
    started, solver = time.perf_counter(), subset_solver(settings.solver, problem)
    raw = pipeline.raw_solution(problem, levels, solver, settings.options)
    return certify(problem, levels, raw, solver, settings.tol, started)
