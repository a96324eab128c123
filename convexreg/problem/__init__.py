"""Design + loss + penalty + constraints + form, and what a solver returns for one."""

from convexreg.problem.constraints import Constraints
from convexreg.problem.losses import CustomLoss, Loss, SquaredLoss
from convexreg.problem.regression import Declaration, Form, Problem
from convexreg.problem.solution import Solution

__all__ = [
    "Constraints",
    "CustomLoss",
    "Declaration",
    "Form",
    "Loss",
    "Problem",
    "Solution",
    "SquaredLoss",
]
