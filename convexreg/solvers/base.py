"""The solver protocol."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import Any, ClassVar

import numpy as np

from convexreg.arrays import Floats
from convexreg.atoms.groups import Grouped
from convexreg.model import Problem, Solution

NOT_PLAIN = "it needs the squared loss and no further terms"
#: The most coefficients in one norm or maximum, unless X has more rows than that.
MAX_GROUP = 400
#: The KKT residual that a path aims at, as a share of `tol`. The gap may be twice the residual.
PATH_SHARE = 0.4
#: The least that is aimed at, beyond what rounding explains.
EXACT_TARGET = 1e-13


def too_wide(problem: Problem) -> str | None:
    """A group makes a dense block in a native solver's factor, and none in a conic solver's."""
    if problem.design.p > (widest := max(MAX_GROUP, problem.design.n)):
        functions: list[Any] = [term.penalty.atoms for term in problem.terms]
        if problem.constraints and problem.rows is None:
            functions += [part.function for part in problem.constraints.parts or []]
        atoms = (atom for function in functions for atom in function.atoms)
        if any(isinstance(atom, Grouped) and atom.width > widest for atom in atoms):
            return f"it takes a norm or a maximum of at most {widest:,} coefficients"
    return None


class Solver:
    """Subclass this, give it a `name`, and write `solve` or `path`.

    Nothing that a solver returns is taken on trust: the library refines and certifies it.
    Where several β are optimal at λ = 0, a solver should return the one of least penalty.
    """

    name: str = "custom"
    #: Whether answers are exact to rounding, zeros included, so that they rarely need refining.
    exact: ClassVar[bool] = False
    #: Whether, along a path, it stops once a point's KKT residual is below `path_target`.
    stops_at_tol: ClassVar[bool] = False
    path_target = PATH_SHARE * 1e-6
    #: Whether it takes a non-convex penalty whole. Any other gets a sequence of weighted lassos.
    finds_stationary_points: ClassVar[bool] = False
    #: Whether it takes λ = 0 even where it `needs_search`.
    reaches_zero: ClassVar[bool] = False
    #: Whether it leaves two choices to the library: among the optima at λ = 0, and among the
    #: multipliers at t = 0.
    leaves_ties: ClassVar[bool] = False
    #: Whether it is one of the loops in `fitting` that solve a sequence of least squares.
    is_outer_loop: ClassVar[bool] = False
    #: Whether it takes a likelihood whose rows are beyond memory.
    streams: ClassVar[bool] = False
    #: Whether it finds out for itself that there is no optimum, which spares a check beforehand.
    detects_divergence: ClassVar[bool] = False

    def within(self, tol: float) -> Solver:
        """The same solver, with a `path_target` that meets this tolerance."""
        solver = copy(self)
        solver.path_target = max(PATH_SHARE * min(tol, 1e-4), EXACT_TARGET)
        return solver

    def unsuited(self, problem: Problem) -> str | None:
        """Why this solver cannot do the problem, or None if it can."""
        return None

    def slow(self, problem: Problem, points: int) -> bool:
        """Whether "auto" should first try the other native solvers on this many levels."""
        return False

    def for_auto(self) -> Solver:
        """The version that "auto" tries, which may give up early since others will follow."""
        return self

    def needs_search(self, problem: Problem) -> bool:
        """Whether it does positive λ only. The library then finds the λ for a budget t."""
        return False

    def solve(self, problem: Problem, **options: Any) -> Solution:
        """Solve at `problem.lam` or `problem.t`, whichever is not None."""
        raise NotImplementedError(f"{type(self).__name__} must define solve or path.")

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        """Solve at each level of `problem.form`. The strongest shrinkage comes first."""
        points = [self.solve(problem.at(problem.form, float(level)), **options) for level in levels]
        return points[0] if len(points) == 1 else Solution.join(points)

    def follower(self, problem: Problem, **options: Any) -> Callable[[float], Solution]:
        """Solves at any λ, again and again. Override it to start each from the one before."""
        return lambda lam: self.path(problem.at("lam", lam), np.array([lam]), **options)

    def refuse_options(self, options: dict[str, Any]) -> None:
        if options:
            raise ValueError(
                f"The solver {self.name!r} takes no options; got {list(options)}. Name the solver "
                "that they are for, as in solver='clarabel'."
            )

    def __repr__(self) -> str:
        return f"<solver {self.name!r}>"
