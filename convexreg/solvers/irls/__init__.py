"""A smooth loss as a sequence of least squares: proximal Newton (Lee, Sun and Saunders 2014)."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexreg.arrays import Floats
from convexreg.model import Problem, Solution
from convexreg.solvers.base import EXACT_TARGET, Solver
from convexreg.solvers.irls.budgets import at_budgets
from convexreg.solvers.irls.concave import ConcaveWalk
from convexreg.solvers.irls.matrix_free import is_large_and_sparse
from convexreg.solvers.irls.ridge import is_wide_ridge, rotated
from convexreg.solvers.irls.walk import Walk

#: Fewer budgets are quicker one by one, unless the factor of a quadratic model has more entries.
LEAST_BUDGETS, LARGE_MODEL = 10, 200_000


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
        penalized, design = problem.at("lam"), problem.design
        large = design.n_responses > 1 and design.p * min(design.n, design.p) > LARGE_MODEL
        pays = len(budgets) >= LEAST_BUDGETS or large or is_large_and_sparse(design)
        if not (pays and 0 < (penalized.lam_max or 0) < np.inf):
            return {}
        return at_budgets(penalized, budgets)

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
