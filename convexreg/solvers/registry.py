"""Solvers by name, and the order in which "auto" tries them."""

from __future__ import annotations

from bisect import insort_left
from collections.abc import Iterator
from operator import itemgetter

from convexreg.errors import UnsuitedSolverError
from convexreg.model import Problem
from convexreg.solvers.base import Solver
from convexreg.solvers.conic import CvxpySolver, installed
from convexreg.solvers.descent import Descent
from convexreg.solvers.factorization import Factorization
from convexreg.solvers.homotopy import Homotopy
from convexreg.solvers.interior import Interior
from convexreg.solvers.irls import Irls
from convexreg.solvers.kronecker import Kronecker
from convexreg.solvers.krylov import Krylov
from convexreg.solvers.newton import Newton
from convexreg.solvers.newton_cg import NewtonCg
from convexreg.solvers.pivoting import Pivoting
from convexreg.solvers.scaled import Scaled
from convexreg.solvers.sifting import Sifting
from convexreg.solvers.signal import Signal
from convexreg.solvers.woodbury import Woodbury

# The solvers that ship, with their ranks for "auto".
_SHIPPED = {
    Krylov(): 9.0,
    Factorization(): 10.0,
    Homotopy(): 20.0,
    Signal(): 25.0,
    Woodbury(): 27.0,
    NewtonCg(): 28.0,
    Kronecker(): 29.0,
    Descent(): 30.0,
    Irls(): 31.0,
    Scaled(): 31.5,
    Sifting(): 31.8,
    Pivoting(): 32.0,
    Interior(): 50.0,
    Newton(): 60.0,
    CvxpySolver("CLARABEL"): 80.0,
    CvxpySolver("ECOS"): 90.0,
}
_solvers: dict[str, Solver] = {solver.name: solver for solver in _SHIPPED}
_auto_ranks: dict[str, float] = {solver.name: rank for solver, rank in _SHIPPED.items()}


def register_solver(solver: Solver, auto: float | None = None) -> None:
    """Make `solver=solver.name` work, in this process.

    With `auto`, "auto" considers it too. Lower ranks go first: the native solvers have 9 to 60,
    and the CVXPY solvers 80 and more.
    """
    if not isinstance(solver, Solver):
        raise TypeError(f"register_solver needs an instance of a Solver subclass; got {solver!r}.")
    name = solver.name.lower()
    _solvers[name] = solver
    _auto_ranks.pop(name, None)
    if auto is not None:
        _auto_ranks[name] = auto


def available_solvers() -> list[str]:
    """The registered solvers, then every other that CVXPY finds installed."""
    own = [name for name, solver in _solvers.items() if not isinstance(solver, CvxpySolver)]
    return list(dict.fromkeys([*own, *(name.lower() for name in installed())]))


def get_solver(solver: str | Solver) -> Solver:
    if isinstance(solver, Solver):
        return solver
    if not isinstance(solver, str):
        raise TypeError(f"solver must be a name or a Solver instance; got {solver!r}.")
    if solver.lower() in _solvers:
        return _solvers[solver.lower()]
    if solver.upper() in installed():
        return CvxpySolver(solver)
    raise UnsuitedSolverError(
        f"The solver {solver!r} is not installed or not registered. Install it, or choose "
        f"'auto' or one of {available_solvers()}."
    )


def automatic_solvers(problem: Problem, points: int = 1) -> Iterator[Solver]:
    """Those that "auto" considers, in its order. One that would be slow goes down the queue."""
    queue = sorted(_auto_ranks.items(), key=itemgetter(1))
    if problem.risk.streamed:
        queue = [(name, rank) for name, rank in queue if _solvers[name].streams]
    while queue:
        name, rank = queue.pop(0)
        if rank == _auto_ranks[name] and _solvers[name].slow(problem, points):
            insort_left(queue, (name, max(rank + 25, 45)), key=itemgetter(1))
        else:
            yield _solvers[name].for_auto()


def refusal(solver: Solver, problem: Problem) -> str | None:
    """Why the solver cannot do the problem, or the convex steps of it; None if it can."""
    if problem.risk.streamed and not solver.streams:
        return "with this loss it needs every row in memory"
    return solver.unsuited(
        problem if solver.finds_stationary_points else problem.convex_surrogate()
    )


def candidates(solver: str | Solver, problem: Problem, points: int = 1) -> Iterator[Solver]:
    """The one named solver, or for "auto" each that can do the problem, fastest first."""
    automatic = isinstance(solver, str) and solver.lower() == "auto"
    suited, refusals = False, []
    for each in automatic_solvers(problem, points) if automatic else [get_solver(solver)]:
        if (reason := refusal(each, problem)) is None:
            suited = True
            yield each
        else:
            refusals.append(f"The solver {each.name!r} cannot do this problem: {reason}.")
    if not suited:
        raise UnsuitedSolverError(" ".join(refusals) + ("" if automatic else " Try solver='auto'."))
