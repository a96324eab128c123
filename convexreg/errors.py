"""What can go wrong beyond bad input, which raises ValueError or TypeError."""

import sys
import warnings
from typing import Any


class SolverError(RuntimeError):
    """The solver failed, or its answer could not be certified."""


class ReportedInfeasible(SolverError):
    """The solver says that no point is feasible."""


class ReportedUnbounded(SolverError):
    """The solver says that the objective has no least value."""


class OutOfDigits(SolverError):
    """The answer is as good as float64 allows, and that is not enough for the tolerance."""


class UnsuitedSolverError(ValueError):
    """The solver is absent, or cannot express the problem."""


class InfeasibleError(ValueError):
    """No coefficients meet all the constraints and budgets."""


class NoOptimumError(ValueError):
    """The objective falls for ever along some direction."""

    #: The λ or the subset's size at which it was met, if a stricter level may have an optimum.
    level = 0.0

    def spares(self, form: str, levels: Any) -> Any:
        """Which of these levels are stricter."""
        return levels > self.level if form == "lam" else levels < self.level


class SeparationWarning(UserWarning):
    """A path ended early, because its coefficients were running off."""


class Unrecognized(Exception):
    """Why an expression is not made of the library's own atoms. It then goes through CVXPY."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """At the line that called the library, however deep in it this is."""
    frame, level = sys._getframe(1), 2
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "convexreg":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, level)
