"""The choice of a solver for a subset problem, and the steps of its fit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from convexreg.errors import SolverError, UnsuitedSolverError
from convexreg.fitting import Procedure
from convexreg.solvers import CvxpySolver, Solver, get_solver, register_solver
from convexreg.subset.branch_and_bound import BranchAndBound, is_native
from convexreg.subset.fitting import assess, certify
from convexreg.subset.mixed_integer import MixedInteger

# Unranked, so that the convex problems never hear of it.
register_solver(BranchAndBound())


class SubsetProcedure(Procedure):
    assess = staticmethod(assess)  # type: ignore[assignment]
    finish = staticmethod(certify)  # type: ignore[assignment]

    @staticmethod
    def automatic_solvers(problem: Any, points: int = 1) -> Iterator[Solver]:
        """SCIP takes what it can of the problems that the compiled search cannot."""
        search, scip = get_solver(BranchAndBound.name), MixedInteger("scip")
        own = is_native(problem) or problem.n_best > 1 or scip.unsuited(problem)
        return iter([search, scip] if own else [scip, search])

    def solvers(self, problem: Any, solver: str | Solver, points: int) -> Iterator[Solver]:
        if isinstance(solver, str) and solver.lower() == "auto":
            solver = next(self.automatic_solvers(problem))
        if type(chosen := get_solver(solver)) is CvxpySolver:
            chosen = MixedInteger(chosen.name)
        reason = chosen.unsuited(problem)
        if problem.n_best > 1 and not isinstance(chosen, BranchAndBound):
            reason = reason or "it gives no runners-up for n_best"
        if reason:
            raise UnsuitedSolverError(
                f"The solver {chosen.name!r} cannot do this problem: {reason}. Try solver='auto'."
            )
        yield chosen

    @staticmethod
    def require_optimum(problem: Any) -> None:
        """Each fit on a subset asks this for itself."""

    @staticmethod
    def blame_the_input(problem: Any, levels: Any, error: SolverError) -> None:
        raise error  # a subset solver says for itself what went wrong


SUBSETS = SubsetProcedure()
