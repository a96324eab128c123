"""The solver protocol, the registry, and the solvers that ship."""

from convexreg.solvers.base import Solver
from convexreg.solvers.cvxpy_solver import CvxpySolver
from convexreg.solvers.descent import Descent
from convexreg.solvers.factorization import Factorization
from convexreg.solvers.homotopy import Homotopy
from convexreg.solvers.registry import available_solvers, candidates, get_solver, register_solver
from convexreg.solvers.signal import Signal

register_solver(Factorization(), auto=10)
register_solver(Homotopy(), auto=20)
register_solver(Signal(), auto=25)
register_solver(Descent(), auto=30)
register_solver(CvxpySolver("CLARABEL"), auto=80)
register_solver(CvxpySolver("ECOS"), auto=90)

__all__ = [
    "CvxpySolver",
    "Solver",
    "available_solvers",
    "candidates",
    "get_solver",
    "register_solver",
]
