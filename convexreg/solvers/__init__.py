"""The solver protocol, the registry, and the solvers that ship."""

from convexreg.solvers.base import Solver
from convexreg.solvers.conic import CvxpySolver
from convexreg.solvers.registry import available_solvers, candidates, get_solver, register_solver

__all__ = [
    "CvxpySolver",
    "Solver",
    "available_solvers",
    "candidates",
    "get_solver",
    "register_solver",
]
