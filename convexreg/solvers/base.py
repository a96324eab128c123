"""The solver protocol."""

from __future__ import annotations

from typing import Any, ClassVar

from convexreg.arrays import Floats
from convexreg.problem import Problem, Solution


class Solver:
    """Subclass this, give it a `name`, and write `solve` or `path`.

    Nothing that a solver returns is taken on trust: the library refines and certifies it.
    Where several β are optimal at λ = 0, a solver should return the one of least penalty.
    """

    name: str = "custom"
    #: Whether answers are exact to rounding, zeros included, so that they rarely need refining.
    exact: ClassVar[bool] = False

    def unsuited(self, problem: Problem) -> str | None:
        """Why this solver cannot do the problem, or None if it can."""
        return None

    def solve(self, problem: Problem, **options: Any) -> Solution:
        """Solve at `problem.lam` or `problem.t`, whichever is not None."""
        raise NotImplementedError(f"{type(self).__name__} must define solve or path.")

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        """Solve at each level of `problem.form`. The strongest shrinkage comes first."""
        points = [self.solve(problem.at(problem.form, float(level)), **options) for level in levels]
        return Solution.join(points)

    def __repr__(self) -> str:
        return f"<solver {self.name!r}>"
