"""The loss f: the squared loss, or an elementwise one that the user writes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.design.standardized import require_room
from convexreg.penalties.custom import evaluate, require_convex

# CVXPY needs a few hundred bytes for each entry of a constant matrix.
MAX_CVXPY_ENTRIES = 30_000_000
NEEDS_ROWS = (
    "A custom loss needs every row in memory: only the squared loss reduces to a small factor. "
    "Pass NumPy arrays or a pandas DataFrame."
)


class Loss(ABC):
    """A loss on one design. Its intercept is the fitted value at the columns' means."""

    squared = False
    #: Whether it is piecewise linear, so that different fitted values can be equally good.
    flat = False
    #: Whether the intercept is a variable of the problem, since centring does not remove it.
    has_intercept = False
    #: The value with all slopes 0, and the intercept there.
    null_value: float
    null_intercept: float
    #: The norm of a change in the fitted values that matters.
    reach: float

    @abstractmethod
    def expression(
        self, beta: cp.Expression, intercept: cp.Expression, reduced: bool
    ) -> tuple[cp.Expression, float]:
        """f for CVXPY, as an expression and a constant. `reduced` permits fewer rows."""

    @abstractmethod
    def value(self, betas: Floats, intercepts: Floats | None) -> Floats:
        """f(β)."""


class SquaredLoss(Loss):
    """f(β) = ½ Σ wᵢ (yᵢ − β₀ − xᵢ'β)²."""

    squared = True

    def __init__(self, design: Design) -> None:
        self.design = design
        self.null_value, self.null_intercept = design.null_loss, design.centred.y_mean
        self.reach = design.y_norm

    def expression(
        self, beta: cp.Expression, intercept: cp.Expression, reduced: bool
    ) -> tuple[cp.Expression, float]:
        design = self.design
        rows = min(design.n, design.p) if reduced else len(design.response)
        require_room(rows, design.p, "The CVXPY problem", MAX_CVXPY_ENTRIES)
        matrix, response, constant = (
            design.reduced if reduced else (design.matrix(), design.response, 0.0)
        )
        return 0.5 * cp.sum_squares(matrix @ beta - response), constant

    def value(self, betas: Floats, intercepts: Floats | None) -> Floats:
        return self.design.evaluate(betas)[0]


class CustomLoss(Loss):
    """f(β) = Σ wᵢ·function(y, fitted)ᵢ."""

    def __init__(
        self, design: Design, function: Callable[[Floats, cp.Expression], cp.Expression]
    ) -> None:
        if design.data is None:
            raise ValueError(NEEDS_ROWS)
        require_room(design.n, design.p, "The CVXPY problem", MAX_CVXPY_ENTRIES)
        root_weights = design.centred.root_weights
        self.function, self.has_intercept = function, design.fit_intercept
        self.y, self.weights = design.data.y.copy(), root_weights**2
        self.matrix = design.matrix() / root_weights[:, None]

        self._fitted = cp.Variable(design.n, name="fitted")
        self._terms = function(self.y, self._fitted)
        require_convex(self._terms, self._fitted, "loss")
        if self._terms.shape != (design.n,):
            raise ValueError(
                f"The loss must be elementwise, of shape {(design.n,)}, but has shape "
                f"{self._terms.shape}. Leave out the sum: the library weights and sums it."
            )
        self.flat = self._terms.is_pwl()
        self._measure(design)

    def expression(
        self, beta: cp.Expression, intercept: cp.Expression, reduced: bool
    ) -> tuple[cp.Expression, float]:
        return self.weights @ self.function(self.y, self.matrix @ beta + intercept), 0.0

    def value(self, betas: Floats, intercepts: Floats | None) -> Floats:
        fitted = betas @ self.matrix.T + (0.0 if intercepts is None else intercepts[:, None])
        return np.array([self._total(row) for row in fitted])

    def _total(self, fitted: Floats | float) -> float:
        terms = evaluate(self._terms, self._fitted, np.broadcast_to(fitted, self.y.shape))
        return float(self.weights @ terms)

    def _measure(self, design: Design) -> None:
        """Find the best constant fit, and the units of the fitted values."""
        root_total = design.centred.total_weight**0.5
        start, step = design.centred.y_mean, design.y_norm / root_total or 1.0
        # A loss on a link scale, such as Poisson's, is hopeless one spread of y from its mean.
        if not self._total(start + step) - self._total(start) < 1e3 * abs(self._total(0.0)):
            start, step = 0.0, 1.0
        if self.has_intercept:
            with np.errstate(all="ignore"):
                start += step * minimize_scalar(lambda x: self._total(start + step * x)).x
        self.null_intercept, self.null_value = start, self._total(start)
        self.reach = step * root_total
        if not np.isfinite(self.null_value):
            raise ValueError("The loss is not finite for any constant fit.")
