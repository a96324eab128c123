"""Each kind of loss on its rows, which the fits of a batch share or have to themselves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from convexreg.arrays import Floats, Indices, Mask
from convexreg.losses import Likelihood
from convexreg.losses.residual import Piecewise
from convexreg.losses.smooth import RowLikelihood
from convexreg.losses.softmax import Softmax
from convexreg.model.smooth import SMALL_MOVE
from convexreg.subset.batches import interior
from convexreg.subset.batches.kernels import Batch, Fits, Goals, combine, hessians, newton_steps

MAX_STEPS = 100


@dataclass(frozen=True)
class Sample(ABC):
    """The arrays have one row, or one for each fit. η holds each class's entries in turn."""

    y: Floats
    weights: Floats
    #: η at x = 0.
    origin: Floats
    #: Costs that differ by less are equal.
    noise: float

    #: Whether the loss is a sum over the rows.
    by_rows = True
    #: Whether it may fall for ever along a column.
    can_run_off = False

    @property
    def classes(self) -> int:
        return self.origin.shape[1] // self.weights.shape[1]

    @property
    def least(self) -> Floats:
        """The loss of the saturated model."""
        return np.zeros(len(self.y))

    @abstractmethod
    def values(self, etas: Floats) -> Floats: ...

    @abstractmethod
    def stiffness(self, etas: Floats) -> Floats:
        """How firmly each row holds its η in place."""

    @abstractmethod
    def fit(
        self, batch: Batch, starts: Floats, goals: Goals, max_steps: int = MAX_STEPS
    ) -> Fits: ...

    def on(self, rows: Indices, counted: Mask) -> Self:
        """With these rows for each fit."""
        own = {"y": self.y[0, rows], "weights": self.weights[0, rows] * counted}
        return replace(self, **own, origin=self.entries(self.origin, rows))  # type: ignore[arg-type]

    def relieved(self, columns: Floats, residuals: Floats) -> Self:
        """A loss that is nowhere above this one, without what seems to fall for ever along each
        fit's column. That is then at its `least`."""
        return self

    def entries(self, eta: Floats, rows: Indices) -> Floats:
        """Those of each fit's rows."""
        return np.hstack(list(eta.reshape(self.classes, -1)[:, rows]))

    def take(self, fits: Any) -> Self:
        if len(self.y) == 1:
            return self
        return replace(self, y=self.y[fits], weights=self.weights[fits], origin=self.origin[fits])


@dataclass(frozen=True)
class PiecewiseSample(Sample):
    loss: Piecewise

    def values(self, etas: Floats) -> Floats:
        return np.vecdot(self.loss.value(self.y, etas), self.weights)

    def stiffness(self, etas: Floats) -> Floats:
        distances = np.abs(self.y - etas)
        return self.weights / (distances + 0.1 * np.median(distances) + 1e-100)

    def fit(self, batch: Batch, starts: Floats, goals: Goals, max_steps: int = MAX_STEPS) -> Fits:
        fits, shape = Fits.start(batch, starts), tuple(map(float, self.loss.shape))
        fits.bounds[:] = -np.inf if batch.tilt.any() else 0.0
        targets = self.y - self.origin
        interior.fit_all(batch, targets, self.weights, shape, self.noise, goals, max_steps, fits)
        # Exact fits are equal, so that the smallest subset wins.
        exact = (fits.costs <= self.noise) & ~batch.tilt.any(axis=1)
        fits.costs[exact] = fits.bounds[exact] = 0.0
        return fits


@dataclass(frozen=True)
class SmoothSample(Sample):
    """Newton's method. The residuals that a step predicts are orthogonal to the columns, and by
    self-concordance they are a dual point if the step's `reach` is at most 1."""

    #: On all the rows.
    likelihood: Likelihood

    @abstractmethod
    def derivatives(self, etas: Floats) -> tuple[Floats, Floats]:
        """The residuals and the curvatures."""

    @abstractmethod
    def reach(self, moves: Floats, curvatures: Floats) -> Floats:
        """The largest share of a row's curvature that each move takes away, to first order."""

    def stiffness(self, etas: Floats) -> Floats:
        return self.derivatives(etas)[1].reshape(len(etas), self.classes, -1).min(axis=1)

    def hessians(self, batch: Batch, etas: Floats, curvatures: Floats) -> tuple[Floats, Floats]:
        """And the size of the terms in their diagonals."""
        grams = hessians(*batch[:3], curvatures, self.classes)
        return grams, grams.diagonal(0, 1, 2).copy()

    def most_gain(self, decrements: Floats, moves: Floats, curvatures: Floats) -> Floats:
        """How far the cost can fall, from a point with these Newton steps."""
        reach = self.reach(moves, curvatures)
        return np.where(reach <= 1, decrements * (1 + np.minimum(reach, 1)) / 2, np.inf)

    def fit(self, batch: Batch, starts: Floats, goals: Goals, max_steps: int = MAX_STEPS) -> Fits:
        fits, rows = Fits.start(batch, 0 * starts), np.arange(len(starts))
        least = np.where(batch.tilt.any(axis=1), -np.inf, self.least)
        fits.costs[:], fits.bounds[:] = self.values(self.origin), least
        etas = self.origin + np.zeros((len(rows), 1))
        sample, steps, moves = self, starts, combine(*batch[:3], starts)
        for _ in range(max_steps):
            x, costs = fits.x[rows], fits.costs[rows]
            sample._descend(batch, x, steps, etas, moves, costs)
            residuals, curvatures = sample.derivatives(etas)
            steps, decrements, fits.ranks[rows], fits.inverses[rows] = newton_steps(
                batch, x, residuals, *sample.hessians(batch, etas, curvatures)
            )
            moves = combine(*batch[:3], steps)
            found = costs - sample.most_gain(decrements, moves, curvatures)
            bounds = np.minimum(np.fmax(fits.bounds[rows], found), costs)
            fits.x[rows], fits.costs[rows], fits.bounds[rows] = x, costs, bounds
            fits.residuals[rows], fits.converged[rows] = residuals, costs - bounds <= self.noise
            closing, opening, own = (each[rows] for each in goals)
            going = ~(
                fits.converged[rows] | (bounds >= closing) | (costs < opening) & (bounds >= own)
            )
            if not going.any():
                break
            if not going.all():
                rows, steps, etas, moves = rows[going], steps[going], etas[going], moves[going]
                batch, sample = batch.take(going), sample.take(going)
        return fits

    def _descend(
        self, batch: Batch, x: Floats, steps: Floats, etas: Floats, moves: Floats, costs: Floats
    ) -> None:
        """Take each step, or a share of it that is small or lowers the cost, in place."""
        rows, length, sizes = np.arange(len(x)), 1.0, np.abs(moves).max(axis=1)
        while len(rows) and length > 1e-30:
            new_x, new_etas = x[rows] + length * steps[rows], etas[rows] + length * moves[rows]
            new = self.take(rows).values(new_etas)
            new += np.vecdot(new_x, batch.ridge[rows] * new_x / 2 - batch.tilt[rows])
            lower = (new <= costs[rows]) | (length * sizes[rows] <= SMALL_MOVE)
            taken, rows, length = rows[lower], rows[~lower], length / 3
            x[taken], etas[taken], costs[taken] = new_x[lower], new_etas[lower], new[lower]


@dataclass(frozen=True)
class RowSample(SmoothSample):
    """Logistic, Poisson and the like."""

    likelihood: RowLikelihood

    can_run_off = True

    def relieved(self, columns: Floats, residuals: Floats) -> Self:
        pulls = columns * residuals
        agree = pulls.min(axis=1) * pulls.max(axis=1) >= 0
        return replace(self, weights=self.weights * ~(agree[:, None] & (columns != 0)))

    @property
    def least(self) -> Floats:
        rows = self.likelihood.loss.saturated(self.y.ravel()).reshape(self.y.shape)
        return np.vecdot(rows, self.weights) + self.likelihood.constant

    def values(self, etas: Floats) -> Floats:
        rows = self.likelihood.loss.value(self.y, etas)
        return np.vecdot(rows, self.weights) + self.likelihood.constant

    def derivatives(self, etas: Floats) -> tuple[Floats, Floats]:
        loss, y, weights = self.likelihood.loss, self.y, self.weights
        return loss.residual(y, etas) * weights, loss.curvature(y, etas) * weights

    def reach(self, moves: Floats, curvatures: Floats) -> Floats:
        return np.abs(moves if curvatures.all() else moves * (curvatures > 0)).max(axis=1)


@dataclass(frozen=True)
class SoftmaxSample(SmoothSample):
    """The multinomial loss. Its curvatures are the probabilities times the weights."""

    likelihood: Softmax

    can_run_off = True

    def relieved(self, columns: Floats, residuals: Floats) -> Self:
        """The classes that a column's rows lack get the probability 0 there."""
        own = (columns != 0)[:, None]
        lacking = own & ~(own & self._indicators).any(axis=2, keepdims=True)
        return replace(self, origin=self.origin - 1e4 * lacking.reshape(self.origin.shape))

    def values(self, etas: Floats) -> Floats:
        tables = self._tables(etas)
        own = (tables * self._indicators).sum(axis=1)
        return np.vecdot(np.log(np.exp(tables).sum(axis=1)) - own, self.weights)

    def derivatives(self, etas: Floats) -> tuple[Floats, Floats]:
        shares, weights = np.exp(self._tables(etas)), self.weights[:, None]
        shares *= weights / shares.sum(axis=1, keepdims=True)
        return (self._indicators * weights - shares).reshape(etas.shape), shares.reshape(etas.shape)

    def reach(self, moves: Floats, curvatures: Floats) -> Floats:
        moves, shares = (e.reshape(len(e), self.classes, -1) for e in (moves, curvatures))
        means = (moves * shares).sum(axis=1) / (self.weights + 1e-300)
        return ((means[:, None] - moves) * (shares > 0)).max(axis=(1, 2))

    @property
    def _indicators(self) -> Mask:
        return self.y[:, None] == np.arange(self.classes)[:, None]

    def _tables(self, etas: Floats) -> Floats:
        tables = etas.reshape(len(etas), self.classes, -1)
        return tables - tables.max(axis=1, keepdims=True)


@dataclass(frozen=True)
class CoupledSample(SmoothSample):
    """A likelihood that is no sum over rows, as Cox's."""

    by_rows = False

    @property
    def least(self) -> Floats:
        return np.array([self.likelihood.least])

    def values(self, etas: Floats) -> Floats:
        return self.likelihood.values(etas)

    def derivatives(self, etas: Floats) -> tuple[Floats, Floats]:
        return self.likelihood.residuals(etas), self.likelihood.curvatures(etas)

    def hessians(self, batch: Batch, etas: Floats, curvatures: Floats) -> tuple[Floats, Floats]:
        grams = np.zeros((*batch.places.shape, batch.places.shape[1]))
        squares = np.zeros(batch.places.shape)
        for fit, (eta, size) in enumerate(zip(etas, batch.counts, strict=True)):
            own = batch.columns[batch.places[fit, :size]]
            grams[fit, :size, :size] = self.likelihood.hessian_product(eta, own) @ own.T
            squares[fit, :size] = own**2 @ curvatures[fit]
        return grams, squares

    def reach(self, moves: Floats, curvatures: Floats) -> Floats:
        return np.ptp(moves, axis=1)
