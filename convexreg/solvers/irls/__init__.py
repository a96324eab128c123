"""A smooth loss as a sequence of least squares: proximal Newton (Lee, Sun and Saunders 2014)."""

from __future__ import annotations

from copy import copy

from convexreg.arrays import Floats
from convexreg.model import Problem, Solution
from convexreg.solvers.base import Solver
from convexreg.solvers.irls.walk import Walk

#: The most columns of a penalty that keeps them all, unless X has more rows than that.
MAX_DENSE_COLUMNS = 1000
#: The KKT residual of a single fit, beyond what rounding explains.
EXACT_TARGET = 1e-13
#: That of a path, as a share of `tol`. The gap may be twice the residual.
PATH_SHARE = 0.4


class Irls(Solver):
    """Iteratively reweighted least squares.

    It walks a path of one blockwise penalty itself. For any other problem, and wherever the walk
    stops short, `fitting.irls` hands each least-squares problem to the fastest solver.
    """

    name = "irls"
    exact = True

    def __init__(self, tol: float = 1e-6) -> None:
        self.tol = tol

    def within(self, tol: float) -> Irls:
        solver = copy(self)
        solver.tol = tol
        return solver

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
        target = PATH_SHARE * min(self.tol, 1e-4) * (len(lams) > 1)
        return Walk(problem).through(lams[lams > 0], max(target, EXACT_TARGET))
