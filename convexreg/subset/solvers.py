"""The choice of a solver for a best-subset problem."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from convexreg.arrays import Floats
from convexreg.errors import SolverError, UnsuitedSolverError
from convexreg.fitting import Procedure, Result
from convexreg.model import Problem, Solution
from convexreg.solvers import CvxpySolver, Solver, get_solver, register_solver
from convexreg.subset.branch_and_bound import BranchAndBound
from convexreg.subset.fitting import assess, certify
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


class SubsetProcedure(Procedure):
    assess = staticmethod(assess)  # type: ignore[assignment]

    def solvers(self, problem: Any, solver: str | Solver, points: int) -> Iterator[Solver]:
        yield subset_solver(solver, problem)

    def finish(
        self, problem: Any, levels: Floats, raw: Solution, solver: Solver, tol: float
    ) -> Result:
        return certify(problem, levels, raw, solver, tol)

    @staticmethod
    def blame_the_input(problem: Problem, levels: Floats, error: SolverError) -> None:
        raise error  # a subset solver says for itself what went wrong


SUBSETS = SubsetProcedure()
