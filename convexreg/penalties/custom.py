"""A penalty that the user writes in CVXPY."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.penalties.base import Penalty


class CustomPenalty(Penalty):
    """P(β) = function(weights·β), for any function that CVXPY can prove convex."""

    def __init__(self, function: Callable[[cp.Expression], cp.Expression], weights: Floats) -> None:
        self.function, self.weights = function, weights
        self._beta = cp.Variable(len(weights), name="beta")
        self._expression = self.expression(self._beta)
        require_convex(self._expression, self._beta, "penalty")
        if self._expression.size != 1:
            raise ValueError(
                f"The penalty must be a scalar, but has shape {self._expression.shape}. "
                "Wrap it in cp.sum."
            )

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return self.function(beta if (self.weights == 1).all() else cp.multiply(self.weights, beta))

    def value(self, betas: Floats) -> Floats:
        return np.array([evaluate(self._expression, self._beta, beta).item() for beta in betas])


def evaluate(expression: cp.Expression, variable: cp.Variable, value: Floats) -> Floats:
    """The expression at a value of its one variable; infinite outside its domain."""
    variable.value = value
    with np.errstate(all="ignore"):
        result = np.asarray(expression.value, dtype=float)
    return np.where(np.isnan(result), np.inf, result)


def require_convex(expression: cp.Expression, variable: cp.Variable, name: str) -> None:
    if not isinstance(expression, cp.Expression):
        raise TypeError(
            f"The {name} must return a CVXPY expression, not {type(expression).__name__}. "
            "Write it with cvxpy's functions, not NumPy's."
        )
    if not expression.is_convex():
        raise ValueError(
            f"The {name} is not convex by CVXPY's rules (DCP): its curvature is "
            f"{expression.curvature.lower()}. Rewrite it with convex atoms."
        )
    if any(other is not variable for other in expression.variables()):
        raise ValueError(f"The {name} may depend on its arguments alone, not on other variables.")
