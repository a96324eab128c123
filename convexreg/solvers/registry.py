"""Solvers by name, and the order in which "auto" tries them."""

from __future__ import annotations

from collections.abc import Iterator

from convexreg.errors import UnsuitedSolverError
from convexreg.problem import Problem
from convexreg.solvers.base import Solver
from convexreg.solvers.cvxpy_solver import CvxpySolver, installed

_solvers: dict[str, Solver] = {}
_auto_ranks: dict[str, float] = {}


def register_solver(solver: Solver, auto: float | None = None) -> None:
    """Make `solver=solver.name` work, in this process.

    With `auto`, "auto" considers it too. Lower ranks go first: the native solvers have 10 to 50,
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


def candidates(solver: str | Solver, problem: Problem, points: int = 1) -> Iterator[Solver]:
    """The one named solver, or for "auto" each that can do the problem, fastest first."""

    def rank(name: str) -> float:
        return max(_auto_ranks[name], 60 * _solvers[name].slow(problem, points))

    automatic = isinstance(solver, str) and solver.lower() == "auto"
    names = sorted(_auto_ranks, key=rank) if automatic else [solver]
    refusals = []
    for each in map(get_solver, names):
        if (reason := each.unsuited(problem.as_seen(each.finds_stationary_points))) is None:
            yield each
        else:
            refusals.append(f"The solver {each.name!r} cannot do this problem: {reason}.")
    if len(refusals) == len(names):
        raise UnsuitedSolverError(" ".join(refusals) + ("" if automatic else " Try solver='auto'."))
