"""A smooth loss as a sequence of least squares: proximal Newton (Lee, Sun and Saunders 2014)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from convexreg.arrays import Floats
from convexreg.errors import SolverError
from convexreg.model import Problem, Solution
from convexreg.solvers.base import EXACT_TARGET, Solver
from convexreg.solvers.irls.budgets import at_budgets
from convexreg.solvers.irls.concave import ConcaveWalk
from convexreg.solvers.irls.ridge import is_wide_ridge, rotated
from convexreg.solvers.irls.walk import Walk

#: Fewer budgets are quicker one by one.
LEAST_BUDGETS = 10


class Irls(Solver):
    """Iteratively reweighted least squares.

    It walks a path of one blockwise penalty itself. For any other problem, and wherever the walk
    stops short, `fitting.irls` hands each least-squares problem to the fastest solver.
    """

    name = "irls"
    exact = stops_at_tol = is_outer_loop = streams = detects_divergence = True

    def unsuited(self, problem: Problem) -> str | None:
        if not problem.risk.smooth:
            return "it needs a smooth loss, such as the logistic"
        if not (problem.by_tangent or problem.recognized):
            return "it needs penalties and constraints that are all recognized"
        return None

    def walks(self, problem: Problem) -> bool:
        """Whether `walk` applies to the penalized form."""
        penalty = problem.penalty
        if not problem.by_tangent or problem.constraints or penalty.blocks() is None:
            return False
        return not penalty.sticks_at_zero

    def walk_budgets(self, problem: Problem, budgets: Floats) -> dict[float, Solution]:
        """The fits at those budgets that a few walks can meet, if there are enough to pay."""
        penalized = problem.at("lam")
        if len(budgets) < LEAST_BUDGETS or not 0 < (penalized.lam_max or 0) < np.inf:
            return {}
        return at_budgets(penalized, budgets)

    def follower(self, problem: Problem, **options: Any) -> Callable[[float], Solution]:
        """If it `walks`, under a convex penalty."""
        walk = Walk(problem)

        def solve_at(lam: float) -> Solution:
            if not len((found := walk.through(np.array([lam]), EXACT_TARGET)).beta):
                raise SolverError("its steps did not converge")
            return found

        return solve_at

    def walk(self, problem: Problem, lams: Floats) -> Solution:
        """The fits at the first of these falling λ, as far as they are positive and converge."""
        lams, target = lams[lams > 0], self.path_target if len(lams) > 1 else EXACT_TARGET
        if not problem.penalty.convex:  # whose flat parts leave columns free, with no leeway
            return ConcaveWalk(problem).through(lams, EXACT_TARGET)
        if not is_wide_ridge(problem):
            return Walk(problem).through(lams, target)
        # Each column's condition is relative to its own coefficient, which may be tiny.
        small, basis = rotated(problem)
        found = Walk(small).through(lams, EXACT_TARGET)
        return replace(found, beta=found.beta @ basis)
