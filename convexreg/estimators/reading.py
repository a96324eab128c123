"""How an estimator turns the user's data into a design."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from convexreg.design import Design, Stream, is_streamed, read_data
from convexreg.design.blocks import Reading
from convexreg.design.labels import class_weights
from convexreg.design.stacked import design_of
from convexreg.losses import RowLoss, get_loss
from convexreg.model.risk import NEEDS_ROWS
from convexreg.parameters import check_choice


@dataclass(kw_only=True, repr=False, eq=False)
class Reader:
    """The parameters that a design depends on. Models that agree in them can share one."""

    formula: Any = None
    loss: Any = "squared"
    fit_intercept: bool = True
    standardize: bool = True
    class_weight: Any = None

    def prepare(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Design:
        """Check the data, and standardize it as this estimator does."""
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        check_choice(self.standardize, "standardize", (True, False))
        loss, weigh = get_loss(self.loss), None
        scaling = bool(self.fit_intercept) or loss.relative, bool(self.standardize)
        if is_streamed(X):
            self.require_reducible()
            X = self.stream(X, y, sample_weight, None, offset)
        if isinstance(X, Stream):
            return Design.of(X, y, sample_weight, *scaling)
        if self.class_weight is not None:
            weigh = partial(class_weights, self.class_weight)
        reading = loss.read, weigh, self.formula, loss.responses, loss.classifies
        data = read_data(X, y, sample_weight, scaling[0], offset, *reading)
        return design_of(loss.prepare(data), *scaling)

    def stream(self, X: Any, y: Any, sample_weight: Any, groups: Any, offset: Any) -> Stream:
        """Data beyond memory, to be read as this estimator's loss takes it."""
        stream, loss = Stream(X, y, sample_weight, groups, offset), get_loss(self.loss)
        stream.reading, stream.is_read_again = Reading(prepare=loss.prepare), not loss.squared
        if loss.classifies:
            stream.read_classes(loss.read, self.class_weight)
        elif self.class_weight is not None:
            class_weights(self.class_weight, np.zeros(0), None, None)  # says that it needs classes
        return stream

    def require_reducible(self) -> None:
        """Refuse, before data beyond memory is read, a model that needs the rows themselves."""
        pilot: Any = getattr(self, "pilot", None)
        if not ((loss := get_loss(self.loss)).squared or isinstance(loss, RowLoss)):
            raise ValueError(NEEDS_ROWS)
        if self.formula is not None:
            raise ValueError(
                "A formula learns its knots and levels from rows in memory. Beyond memory, compute "
                "its columns with Dask, and give their terms as groups."
            )
        shared = attrgetter("fit_intercept", "class_weight")
        alike = isinstance(pilot, Reader) and get_loss(pilot.loss) == loss
        if alike and shared(pilot) == shared(self):
            pilot.require_reducible()
        elif hasattr(pilot, "fit"):
            raise ValueError(
                "This pilot needs every row in memory. Beyond memory, give its coefficients, or an "
                "untuned convexreg estimator with the same fit_intercept, loss and class_weight."
            )
