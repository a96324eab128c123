"""A smooth loss as a sequence of least squares: proximal Newton (Lee, Sun and Saunders 2014)."""

from __future__ import annotations

from convexreg.arrays import Floats
from convexreg.model import Problem, Solution
from convexreg.solvers.base import EXACT_TARGET, Solver
from convexreg.solvers.irls.walk import Walk

#: The most columns of a penalty that keeps them all, unless X has more rows than that.
MAX_DENSE_COLUMNS = 1000


class Irls(Solver):
    """Iteratively reweighted least squares.

    It walks a path of one blockwise penalty itself. For any other problem, and wherever the walk
    stops short, `fitting.irls` hands each least-squares problem to the fastest solver.
    """

    name = "irls"
    exact = stops_at_tol = True

    def unsuited(self, problem: Problem) -> str | None:
        if not problem.risk.smooth:
            return "it needs a smooth loss, such as the logistic"
        if not (problem.by_tangent or problem.recognized):
            return "it needs penalties and constraints that are all recognized"
        return None

    def walks(self, problem: Problem) -> bool:
        """Whether `walk` applies to the penalized form."""
        penalty, design = problem.penalty, problem.design
        if not problem.by_tangent or problem.constraints or penalty.blocks() is None:
            return False
        return penalty.separable or design.p <= max(MAX_DENSE_COLUMNS, design.n)

    def walk(self, problem: Problem, lams: Floats) -> Solution:
        """The fits at the first of these falling λ, as far as they are positive and converge."""
        target = self.path_target if len(lams) > 1 else EXACT_TARGET
        return Walk(problem).through(lams[lams > 0], target)
