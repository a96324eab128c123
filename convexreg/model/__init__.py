"""A model is a design, a loss, terms and constraints; and what a solver returns for one."""

from convexreg.model.constraints import Constraints
from convexreg.model.declaration import Declaration, Frame
from convexreg.model.problem import Problem
from convexreg.model.solution import Solution
from convexreg.model.terms import Form, Part, Term

__all__ = ["Constraints", "Declaration", "Form", "Frame", "Part", "Problem", "Solution", "Term"]
