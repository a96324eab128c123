"""The square-root loss as least squares at scaled prices (Sun and Zhang 2012)."""

from __future__ import annotations

from convexreg.model import Problem
from convexreg.model.root import RootRisk
from convexreg.solvers.base import Solver


class Scaled(Solver):
    """`fitting.scaled` finds the scale, and hands each least squares to the fastest solver."""

    name = "scaled"
    exact = is_outer_loop = True

    def unsuited(self, problem: Problem) -> str | None:
        if not isinstance(problem.risk, RootRisk):
            return "it needs the square-root loss"
        return (
            None
            if problem.recognized
            else "it needs penalties and constraints that are all recognized"
        )
