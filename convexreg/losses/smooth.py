"""Losses with two derivatives, which Newton's method turns into a sequence of least squares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Matrix
from convexreg.design.inputs import Data
from convexreg.losses.base import Loss

#: The temporaries of so many entries of η stay in the cache.
PIECE_ENTRIES = 16_000


class Likelihood(ABC):
    """f(η): a smooth loss on one sample, weighted and summed.

    `etas` has a row for each point of a path; `eta` is one point. The certificate relies on f
    being self-concordant: a move of η by d changes the Hessian by a factor of about exp(max |d|).
    """

    #: Whether the Hessian is diagonal.
    diagonal = False
    #: The infimum of f over all η: its value for the saturated model.
    least = 0.0
    #: Whether the variance of y has an unknown factor.
    dispersed = False
    #: f in symbols, with a remark for each line, if atoms cannot give that.
    definitions: tuple[tuple[str, str], ...] = ()

    @abstractmethod
    def values(self, etas: Floats) -> Floats:
        """f."""

    @abstractmethod
    def residuals(self, etas: Floats) -> Floats:
        """−∇f."""

    @abstractmethod
    def curvatures(self, etas: Floats) -> Floats:
        """The diagonal of the Hessian, or of a diagonal matrix a little above it."""

    def hessian_at(self, eta: Floats) -> Callable[[Floats], Floats]:
        """∇²f at one point, as its product with each row of some moves."""
        return partial(np.multiply, self.curvatures(eta[None]))

    def hessian_product(self, eta: Floats, moves: Floats) -> Floats:
        return self.hessian_at(eta)(moves)

    def rough_hessian(self, eta: Floats, columns: Floats) -> Floats:
        """Z'·∇²f·Z at one point, to the precision of these float32 columns."""
        return self.hessian_product(eta, columns.T.astype(float)) @ columns

    def information(self, eta: Floats) -> Floats:
        """The expectation of a diagonal Hessian, if the model holds at this point."""
        return self.curvatures(eta[None])[0]

    def scores(self, eta: Floats, moves: Floats) -> Floats:
        """For each row of `moves`, each observation's part of minus the slope of f along it."""
        return moves * self.residuals(eta[None])

    def working_residuals(self, eta: Floats) -> tuple[Floats, Floats]:
        """Fisher scoring's response less η, and its weights."""
        weights = self.information(eta)
        weights = np.maximum(weights, 1e-100 * (weights.max() or 1.0))
        return self.residuals(eta[None])[0] / weights, weights

    def expression(self, eta: cp.Expression) -> cp.Expression:
        """f for CVXPY, if it is no sum over rows."""
        raise NotImplementedError

    def recession(self) -> tuple[Matrix, Matrix] | None:
        """As `RowRisk.recession`, if it is no sum over rows. Columns beyond η's are free."""
        raise NotImplementedError


class SmoothLoss(Loss):
    """A negative log-likelihood, or half a deviance."""

    #: What exp(coefficient) is called, if that is a ratio.
    ratio_name: str | None = None

    @abstractmethod
    def likelihood(self, y: Floats, weights: Floats) -> Likelihood:
        """The loss on this sample."""

    def start(self, y: Floats, weights: Floats, offset: Floats | None) -> float:
        """A constant near the best one."""
        return 0.0

    def sample_size(self, y: Floats) -> int:
        """The n of an information criterion."""
        return len(y)

    def deviance(self, data: Data, predictor: Callable[[Data], Floats]) -> Floats:
        """Twice the loss above the saturated model's, at each point."""
        weights = np.ones(len(data.y)) if data.weights is None else data.weights
        likelihood = self.likelihood(data.y, weights)
        return 2 * (likelihood.values(predictor(data)) - likelihood.least)

    def held_out(
        self, data: Data, train: Indices, test: Indices, predictor: Callable[[Data], Floats]
    ) -> Floats:
        """What the rows add to the deviance (Verweij and van Houwelingen 1993)."""
        both, alone = data.take(np.concatenate([train, test])), data.take(train)
        return self.deviance(both, predictor) - self.deviance(alone, predictor)


class RowLoss(SmoothLoss):
    """A smooth loss that is a sum over rows. Its methods broadcast y against η."""

    @property
    def dispersed(self) -> bool:
        """Whether the variance of y has an unknown factor."""
        return False

    @abstractmethod
    def residual(self, y: Floats, eta: Floats) -> Floats:
        """Minus the derivative of each row's loss."""

    @abstractmethod
    def curvature(self, y: Floats, eta: Floats) -> Floats:
        """Its second derivative."""

    def saturated(self, y: Floats) -> Floats:
        """The infimum of each row's loss."""
        return np.zeros(len(y))

    def likelihood(self, y: Floats, weights: Floats) -> Likelihood:
        return RowLikelihood(self, y, weights)

    def held_out(
        self, data: Data, train: Indices, test: Indices, predictor: Callable[[Data], Floats]
    ) -> Floats:
        return self.deviance(data.take(test), predictor)


class RowLikelihood(Likelihood):
    """Σ weightsᵢ·loss(yᵢ, ηᵢ) + constant."""

    diagonal = True

    def __init__(self, loss: RowLoss, y: Floats, weights: Floats, constant: float = 0.0) -> None:
        self.loss, self.y, self.weights, self.constant = loss, y, weights, constant
        self.least = constant + float(weights @ loss.saturated(y))
        self.dispersed = loss.dispersed
        self._weighted = bool((weights != 1).any())

    def values(self, etas: Floats) -> Floats:
        values = [self.loss.value(self.y, etas[piece]) @ self.weights for piece in pieces(etas)]
        return np.concatenate(values) + self.constant

    def residuals(self, etas: Floats) -> Floats:
        return self._by_pieces(self.loss.residual, etas)

    def curvatures(self, etas: Floats) -> Floats:
        return self._by_pieces(self.loss.curvature, etas)

    def information(self, eta: Floats) -> Floats:
        # The curvature is linear in y.
        return self._weigh(self.loss.curvature(self.loss.inverse_link(eta), eta))

    def _by_pieces(self, function: Callable[[Floats, Floats], Floats], etas: Floats) -> Floats:
        if etas.size <= PIECE_ENTRIES:
            return self._weigh(function(self.y, etas))
        rows = np.empty(etas.shape)
        for piece in pieces(etas):
            rows[piece] = self._weigh(function(self.y, etas[piece]))
        return rows

    def _weigh(self, rows: Any) -> Floats:
        return np.multiply(rows, self.weights, out=rows) if self._weighted else rows


def pieces(etas: Floats) -> list[slice]:
    """The points, a few at a time."""
    step = max(PIECE_ENTRIES // etas.shape[1], 1)
    return [slice(first, first + step) for first in range(0, len(etas) or 1, step)]
