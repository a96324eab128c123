"""What the library asks of a loss."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices
from convexreg.atoms import AtomSum
from convexreg.design.inputs import Data, read_numbers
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
    #: The loss, and so a fair price, grows as this power of the total weight.
    growth = 1.0
    #: Whether y holds class labels.
    classifies = False
    #: Whether it sees only differences of η between rows, so that there is no intercept.
    relative = False
    #: When it has no optimum, for the error that says so.
    asymptote = "where classes are separated or counts are 0"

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

    def read(self, y: Any, rows: int) -> tuple[Floats, Any]:
        """The user's y as the floats that the loss takes, and its classes if it has any."""
        return read_numbers(y, rows)

    def responses(self, y: Any, classes: Any) -> list[Hashable] | None:
        """The names of the rows of `coef_` for the user's y, if it has several."""
        return None

    def prepare(self, data: Data) -> Data:
        """The rows with positive weight, checked against the domain and as the loss takes them."""
        return data

    def fold_labels(self, y: Floats) -> Floats | None:
        """The kind of each row, if every fold is to get its share of each kind."""
        return y if self.classifies else None

    def held_out(
        self, data: Data, train: Indices, test: Indices, predictor: Callable[[Data], Floats]
    ) -> Floats:
        """The total error of the `test` rows at each point of a path fitted to the `train` rows."""
        held = data.take(test)
        terms = np.array([self.value(held.y, eta) for eta in predictor(held)])
        return terms.sum(axis=1) if held.weights is None else terms @ held.weights

    def inverse_link(self, eta: Floats) -> Floats:
        """The mean of y."""
        return eta

    def probabilities(self, eta: Floats) -> Floats:
        """If it `classifies`: with a last axis over the classes."""
        raise NotImplementedError

    def decision(self, eta: Floats) -> Floats:
        """If it `classifies`: η as scikit-learn's `decision_function` gives it."""
        return eta

    def predict(self, eta: Floats, classes: Any) -> Any:
        """On the scale of y."""
        return self.inverse_link(eta)

    def score(self, y: Any, predicted: Any, weights: Any) -> float:
        """What `score` reports, where more is better."""
        return (accuracy_score if self.classifies else r2_score)(
            y, predicted, sample_weight=weights
        )


@dataclass(frozen=True, eq=False)
class Shifted(Loss):
    """A loss at η + offset."""

    loss: Loss
    offset: Floats

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return self.loss.expression(y, eta + self.offset)

    def value(self, y: Floats, eta: Floats) -> Floats:
        return self.loss.value(y, eta + self.offset)

    def has_asymptote(self, y: Floats) -> bool:
        return self.loss.has_asymptote(y)


@dataclass(frozen=True)
class CustomLoss(Loss):
    """`function(y, fitted)`, written in CVXPY."""

    function: Callable[[Floats, cp.Expression], cp.Expression]
    #: Both are set once it is recognized as a multiple of the squared loss.
    squared: bool = False
    multiple: float = 1.0

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return self.function(y, eta)
