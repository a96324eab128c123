"""Folds for several responses, and for classes."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats
from convexreg.design import Data, Design
from convexreg.design.stacked import design_of
from convexreg.fitting import Result
from convexreg.tuning.folds import RowFold


class StackedFold(RowFold):
    """A row is held out with all its responses, and its error is the sum of theirs."""

    def design(self) -> Design:
        return design_of(self.data.take(self._train()), self.fit_intercept, self.standardize)

    def errors(self, result: Result) -> Floats:
        held, loss = self.data.take(self.split.test), result.problem.loss
        etas = _predictor(result, held)
        terms = (
            ((held.y - etas) ** 2).sum(axis=-1) if loss.squared else 2 * loss.value(held.y, etas)
        )
        return (terms.sum(axis=1) if held.weights is None else terms @ held.weights) / self.weight


def _predictor(result: Result, rows: Data) -> Floats:
    """η, with axes over the points, the rows and the responses."""
    (coefs, intercepts), means = result.coefficients(), result.problem.design.shared.centred.means
    used = np.flatnonzero(coefs.any(axis=(0, 1)))
    X, slopes = rows.X[:, used], coefs[:, :, used]
    if not sparse.issparse(X):  # centring keeps the digits of a column whose mean dwarfs its spread
        X, intercepts = X - means[used], intercepts + slopes @ means[used]
    moves = X @ slopes.reshape(intercepts.size, len(used)).T
    etas = (moves.reshape(-1, *intercepts.shape) + intercepts).swapaxes(0, 1)
    return etas if rows.offset is None else etas + rows.offset
