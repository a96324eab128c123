"""What the library asks of a loss."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.atoms import AtomSum
from convexreg.expressions import has_asymptote, recognize, require_convex
from convexreg.storage import Stored


class Loss(Stored, ABC):
    """A convex function of each row's y and linear predictor η. The library weights and sums it.

    `expression` is enough: it is read as atoms where it can be, and goes to CVXPY otherwise.
    """

    #: Whether it is ½(y − η)², which needs only the cross-products of the data.
    squared = False
    #: If it is a multiple of that, the factor, which the problem's weights then carry.
    multiple = 1.0

    @abstractmethod
    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        """The loss of each row, for CVXPY."""

    def value(self, y: Floats, eta: Floats) -> Floats:
        """The loss of each row; infinite outside its domain."""
        with np.errstate(all="ignore"):
            values = np.asarray(self.expression(y, cp.Constant(eta)).value, dtype=float)
        return np.where(np.isnan(values), np.inf, values)

    def atoms(self, y: Floats, weights: Floats, scale: float) -> AtomSum:
        """The weighted sum as atoms of η, which has about this scale; or raise Unrecognized."""
        return recognize(*self.checked(y), scale, weights)

    def has_asymptote(self, y: Floats) -> bool:
        """Whether a row's loss may fall for ever as its η grows, as with separated classes."""
        return has_asymptote(self.checked(y)[0])

    def checked(self, y: Floats) -> tuple[cp.Expression, cp.Variable]:
        """The expression at a variable η, or an error if it is not a loss."""
        eta = cp.Variable(len(y), name="fitted")
        rows = self.expression(y, eta)
        require_convex(rows, eta, "loss")
        if rows.shape != y.shape:
            raise ValueError(
                f"The loss must be elementwise, of shape {y.shape}, but has shape {rows.shape}. "
                "Leave out the sum: the library weights and sums it."
            )
        return rows, eta


@dataclass(frozen=True)
class CustomLoss(Loss):
    """`function(y, fitted)`, written in CVXPY."""

    function: Callable[[Floats, cp.Expression], cp.Expression]
    #: Both are set once it is recognized as a multiple of the squared loss.
    squared: bool = False
    multiple: float = 1.0

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return self.function(y, eta)
