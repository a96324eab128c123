"""Least squares on a large sparse X, where the penalty leaves too many columns for a factor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from convexreg.arrays import Floats
from convexreg.errors import SolverError
from convexreg.model import Problem, Solution
from convexreg.solvers.base import NOT_PLAIN, Solver
from convexreg.solvers.irls import matrix_free


class NewtonCg(Solver):
    name = "newton_cg"
    exact = stops_at_tol = True
    reaches_zero = True  # to refuse it, and so leave it to the next solver

    def unsuited(self, problem: Problem) -> str | None:
        if not problem.plain:
            return NOT_PLAIN
        if not matrix_free.takes(problem):
            return (
                "it needs a convex penalty that is a sum over columns or groups, and nothing else"
            )
        return None

    def slow(self, problem: Problem, points: int) -> bool:
        """Descent keeps X sparse for one response, and is quicker while most slopes are 0."""
        few = problem.penalty.separable and problem.design.n_responses == 1
        return few or not matrix_free.is_large_and_sparse(problem.design)

    def needs_search(self, problem: Problem) -> bool:
        return True

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        self.refuse_options(options)
        if not levels.all():
            raise SolverError("it needs a positive λ")
        walk, target = matrix_free.Continuation(problem), self.path_target * (len(levels) > 1)
        return Solution.join([walk.to(lam, target) for lam in levels.tolist()])

    def follower(self, problem: Problem, **options: Any) -> Callable[[float], Solution]:
        self.refuse_options(options)
        return matrix_free.Continuation(problem).to
