"""Folds: a design to train on, and a way to score the rows that it leaves out.

The rest of tuning sees the data only through `Fold`, so another source of rows needs only
another subclass.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, Indices
from convexreg.design import Centred, Data, Design, centre
from convexreg.design.stacked import design_of
from convexreg.fitting import Result
from convexreg.losses import Loss, Squared
from convexreg.model import Problem
from convexreg.tuning import moments
from convexreg.tuning.splits import Split

# With fewer entries than this, copying the training rows is quicker than factoring.
MIN_ENTRIES_TO_REDUCE = 30_000
#: The share of its weight that a held-out point of a signal keeps, on an interpolated value.
HELD_OUT_WEIGHT = 1e-7


class Fold(ABC):
    """Cheap to make and to send to a worker; the work is done in its methods."""

    #: The total weight of the held-out rows.
    weight: float
    #: Its rows, if they are in memory.
    split: Split

    @abstractmethod
    def design(self) -> Design:
        """The training rows, centred and standardized on their own."""

    @abstractmethod
    def errors(self, result: Result) -> Floats:
        """At each point, the held-out rows' weighted mean squared error, deviance or loss."""


def own_loss(problem: Problem) -> Loss | None:
    """The user's loss, which then scores the held-out rows. Squared error scores all others."""
    return None if isinstance(problem.loss, Squared) else problem.loss


def make_folds(splits: list[Split], whole: Design, needs_rows: bool) -> list[Fold]:
    """One fold for each split. Unless the model `needs_rows`, tall data is never copied."""
    assert whole.data is not None
    if whole.n_responses > 1:
        return [StackedFold(whole, split) for split in splits]
    if whole.is_identity:
        return _signal_folds(splits, whole)
    tall = whole.n >= 4 * whole.p and whole.n * whole.p >= MIN_ENTRIES_TO_REDUCE
    dense = not sparse.issparse(whole.data.X)
    if needs_rows or not (tall and dense) or any(split.train is not None for split in splits):
        return [RowFold(whole, split) for split in splits]

    counts = np.bincount(np.concatenate([split.test for split in splits]), minlength=whole.n)
    if (counts != 1).any() or len(splits) * whole.p > whole.n:
        total = moments.of_rows(whole.centred, slice(None))
        return [MomentFold(whole, split, total) for split in splits]
    # The held-out parts add up to the whole, so one pass serves every fold and the final fit.
    parts = [moments.of_rows(whole.centred, split.test) for split in splits]
    total = sum(parts[1:], parts[0])
    if whole.full_gram is None:
        whole.full_gram = moments.standardized_gram(total, whole)
    return [
        MomentFold(whole, split, total, part) for split, part in zip(splits, parts, strict=True)
    ]


def _signal_folds(splits: list[Split], whole: Design) -> list[Fold]:
    """The two ends stay in training, since a trend extrapolates wildly."""
    folds: list[Fold] = []
    for train, test in splits:
        inner = test[(test > 0) & (test < whole.n - 1)] if train is None else test
        folds += [SignalFold(whole, Split(train, inner))] if len(inner) else []
    if not folds:
        raise ValueError("Cross-validation of a signal needs a point between its two ends.")
    return folds


class RowFold(Fold):
    """Trains on a copy of its rows."""

    def __init__(self, whole: Design, split: Split) -> None:
        assert whole.data is not None
        self.data, self.split = whole.data, split
        self.fit_intercept, self.standardize = whole.fit_intercept, whole.standardize
        weights = self.data.weights
        self.weight = float(len(split.test) if weights is None else weights[split.test].sum())

    def design(self) -> Design:
        data = self.data.take(self._train())
        return self._standardized(centre(data, self.fit_intercept), data)

    def errors(self, result: Result) -> Floats:
        if (loss := own_loss(result.problem)) is not None:
            sides = self._train(), self.split.test
            return loss.held_out(self.data, *sides, partial(_predictor, result)) / self.weight
        held = self.data.take(self.split.test)
        moved, at_means = _moves(result, held)
        return self._mean((held.y - at_means - moved) ** 2, held)

    def _mean(self, terms: Floats, held: Data) -> Floats:
        return (terms.sum(axis=1) if held.weights is None else terms @ held.weights) / self.weight

    def _train(self) -> Indices:
        train, test = self.split
        return np.delete(np.arange(len(self.data.y)), test) if train is None else train

    def _standardized(self, centred: Centred, data: Data | None) -> Design:
        return Design(centred, self.data.columns, self.fit_intercept, self.standardize, data)


class MomentFold(RowFold):
    """Works from cross-products, the whole's less its own; from rows where that loses digits."""

    def __init__(
        self, whole: Design, split: Split, total: Floats, held: Floats | None = None
    ) -> None:
        super().__init__(whole, split)
        self.whole, self.total, self.held = whole.centred, total, held

    def design(self) -> Design:
        held = moments.of_rows(self.whole, self.split.test) if self.held is None else self.held
        n = self.whole.n - len(self.split.test)
        centred = moments.remainder(self.whole, self.total, held, n, self.fit_intercept)
        return super().design() if centred is None else self._standardized(centred, None)

    def errors(self, result: Result) -> Floats:
        if self.held is not None:
            used, coefs, at_means = used_fits(result)
            means = result.problem.design.centred.means
            squares = moments.squared_errors(self.whole, self.held, used, coefs, means, at_means)
            if squares is not None:
                return squares / self.weight
        return super().errors(result)


class SignalFold(RowFold):
    """Where X is the identity, the penalty fills in a held-out point from its neighbours.

    The point stays, all but weightless, with the value that its neighbours in order interpolate.
    So X is still the identity, and that value settles what the penalty leaves open, as at a jump.
    """

    def __init__(self, whole: Design, split: Split) -> None:
        super().__init__(whole, split)
        self.to_user = whole.to_user

    def design(self) -> Design:
        data, places = self.data, np.arange(len(self.data.y))
        counts = np.bincount(self._train(), minlength=len(places))
        y = np.interp(places, places[counts > 0], data.y[counts > 0])
        weights = np.maximum(counts, HELD_OUT_WEIGHT) * (
            1.0 if data.weights is None else data.weights
        )
        data = replace(data, y=y, weights=weights)
        return self._standardized(centre(data, self.fit_intercept), data).scaled_by(self.to_user)


class StackedFold(RowFold):
    """A row is held out with all its responses, and its error is the sum of theirs."""

    def design(self) -> Design:
        return design_of(self.data.take(self._train()), self.fit_intercept, self.standardize)

    def errors(self, result: Result) -> Floats:
        held, loss = self.data.take(self.split.test), result.problem.loss
        etas = _stacked_predictor(result, held)
        if loss.squared:
            return self._mean(((held.y - etas) ** 2).sum(axis=-1), held)
        return self._mean(2 * loss.value(held.y, etas), held)


def _stacked_predictor(result: Result, rows: Data) -> Floats:
    """η, with axes over the points, the rows and the responses."""
    (coefs, intercepts), means = result.coefficients(), result.problem.design.shared.centred.means
    used = np.flatnonzero(coefs.any(axis=(0, 1)))
    X, slopes = rows.X[:, used], coefs[:, :, used]
    if not sparse.issparse(X):  # centring keeps the digits of a column whose mean dwarfs its spread
        X, intercepts = X - means[used], intercepts + slopes @ means[used]
    moves = X @ slopes.reshape(intercepts.size, len(used)).T
    etas = (moves.reshape(-1, *intercepts.shape) + intercepts).swapaxes(0, 1)
    return etas if rows.offset is None else etas + rows.offset


def _predictor(result: Result, rows: Data) -> Floats:
    """η of any rows, at each point."""
    moved, at_means = _moves(result, rows)
    return moved + at_means + (0.0 if rows.offset is None else rows.offset)


def _moves(result: Result, rows: Data) -> tuple[Floats, Floats]:
    """How far each row's fit is from that at the training means; and that, as a column."""
    used, coefs, at_means = used_fits(result)
    X, means = rows.X[:, used], result.problem.design.centred.means[used]
    if sparse.issparse(X):
        return coefs @ X.T - (coefs @ means)[:, None], at_means[:, None]
    # Centring first keeps the digits of a column whose mean dwarfs its spread.
    return coefs @ (X - means).T, at_means[:, None]


def used_fits(result: Result) -> tuple[Indices, Floats, Floats]:
    """The columns in use, their slopes in the user's units, and the fit at the training means."""
    design, betas, at_means = result.problem.design, result.solution.beta, result.solution.intercept
    used = np.flatnonzero(betas.any(axis=0))
    if at_means is None:
        at_means = np.full(len(betas), design.centred.y_mean)
    return used, betas[:, used] * design.to_user[used], at_means
