"""A smooth loss as a sequence of least squares: proximal Newton (Lee, Sun and Saunders 2014)."""

from __future__ import annotations

from convexreg.model import Problem
from convexreg.solvers.base import Solver


class Irls(Solver):
    """Iteratively reweighted least squares. `fitting.irls` hands each to the fastest solver."""

    name = "irls"
    exact = True

    def unsuited(self, problem: Problem) -> str | None:
        if not problem.risk.smooth:
            return "it needs a smooth loss, such as the logistic"
        if not (problem.by_tangent or problem.recognized):
            return "it needs penalties and constraints that are all recognized"
        return None
