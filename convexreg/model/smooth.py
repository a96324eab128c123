"""A smooth loss on one design: its derivatives in the coefficients, and its quadratic model."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import EPSILON, Floats, Matrix, ratio
from convexreg.atoms import AtomSum
from convexreg.design import Centred, Data, Design, centre
from convexreg.errors import NoOptimumError, Unrecognized
from convexreg.losses import Likelihood, Loss, SmoothLoss
from convexreg.losses.recognition import as_likelihood
from convexreg.losses.smooth import RowLikelihood, pieces
from convexreg.model.risk import MAX_DENSITY, Risk
from convexreg.model.row_risk import RowRisk

#: A move of η this small changes the Hessian by under a third, so a whole Newton step is safe.
SMALL_MOVE = 0.25
#: The furthest that a quadratic model asks one row's η to move.
LONGEST_MOVE = 100.0
#: With more columns, a Hessian that fills a sparse X costs more than the steps that it saves.
MAX_FACTORED_SPARSE_COLUMNS = 500


class Expansion(NamedTuple):
    """A loss to second order, as least squares with the intercept at its best."""

    design: Design
    #: From β.
    intercept: Callable[[Floats], float]


class SmoothRisk(RowRisk):
    """f(β) = likelihood(η), with η = Zβ + intercept + offset. Z is known by its products."""

    flat = has_dual = False
    smooth = _linked = True

    def __init__(
        self, design: Design, loss: Loss, written: tuple[Likelihood, Floats] | None = None
    ) -> None:
        """`written` is what a loss in CVXPY was recognized as: a likelihood and its offset."""
        self._bind(design, loss)
        if written is None:
            assert isinstance(loss, SmoothLoss)
            self.likelihood = loss.likelihood(self.y, self.weights)
        else:
            self.likelihood, self.offset = written[0], written[1] if written[1].any() else None
        self.response_norm, self.least = self._root_total, self.likelihood.least
        self.null_intercept = self._best_constant() if self.has_intercept else 0.0
        self.null_eta = np.full(design.n, self.null_intercept)
        self.null_eta += 0.0 if self.offset is None else self.offset
        self.null_value = float(self.likelihood.values(self.null_eta[None])[0])

    @cached_property
    def of_predictor(self) -> AtomSum | None:  # type: ignore[override]
        """Only the dual problem and the solvers on atoms need it, and it takes CVXPY."""
        if not self.likelihood.diagonal:
            return None
        try:
            return self.row_loss.atoms(self.y, self.weights, 1.0)
        except Unrecognized:
            return None

    @property
    def definitions(self) -> tuple[tuple[str, str], ...]:  # type: ignore[override]
        return self.likelihood.definitions

    def outer_expression(self, eta: cp.Expression) -> cp.Expression:
        if self.likelihood.diagonal:
            return super().outer_expression(eta)
        return self.likelihood.expression(eta if self.offset is None else eta + self.offset)

    def recession(self) -> tuple[Matrix, Matrix] | None:
        return super().recession() if self.likelihood.diagonal else self.likelihood.recession()

    def moves(self, betas: Floats) -> Floats:
        """Zβ, without the weights."""
        design, used = self.design, np.flatnonzero(betas.any(axis=0))
        few = len(used) * (8 if len(betas) < 8 else 2) < design.p
        fitted = design.restrict(used).fitted(betas[:, used]) if few else design.fitted(betas)
        return self._unweighted(fitted)

    def predictor(self, betas: Floats, intercepts: Floats | None) -> Floats:
        """η."""
        etas = self.moves(betas)
        if self.has_intercept:
            etas += self.null_intercept if intercepts is None else intercepts[:, None]
        if self.offset is not None:
            etas += self.offset
        return etas

    def correlate(self, residuals: Floats) -> Floats:
        """Z'θ."""
        design, left = self.design, self.design.centred.offset
        products = design.correlate(self._unweighted(residuals))
        if left is not None:
            totals, rows = np.atleast_1d(residuals.sum(axis=-1)), np.atleast_2d(products)
            for piece in pieces(rows):
                rows[piece] -= totals[piece, None] * (left * design.multiplier)
        return products

    def value(self, betas: Floats, intercepts: Floats | None) -> Floats:
        return self.likelihood.values(self.predictor(betas, intercepts))

    def change(self, norm: float, beta: Floats | None = None, intercept: float = 0.0) -> float:
        etas = self.null_eta[None]
        if beta is not None:
            etas = self.predictor(beta[None], np.array([intercept]))
        sizes = self.likelihood.curvatures(etas).sum()
        if beta is None and not self.has_intercept:  # the null fit may be nowhere near the counts
            sizes = max(sizes, np.abs(self.likelihood.residuals(etas)).sum())
        return 0.5 * float(sizes) * (norm / self._root_total) ** 2

    @cached_property
    def null_correlations(self) -> Floats:
        return self.correlate(self.likelihood.residuals(self.null_eta[None]))[0]

    @property
    def sample_size(self) -> int:
        return self.loss.sample_size(self.y) if isinstance(self.loss, SmoothLoss) else len(self.y)

    def pearson(self, beta: Floats, intercept: float) -> float:
        """Pearson's χ² at a fit."""
        etas = self.predictor(beta[None], np.array([intercept]))
        squares = self.likelihood.residuals(etas)[0] ** 2
        return float(ratio(squares, self.likelihood.information(etas[0])).sum())

    @property
    def constant_moves(self) -> Floats:
        """How η moves with the intercept: one row, or none."""
        return np.ones((int(self.has_intercept), self.design.n))

    @property
    def n_intercepts(self) -> int:
        """Those that the data determine."""
        return int(self.has_intercept)

    def is_small(self, etas: Floats, moves: Floats) -> Floats:
        """Whether each move stays where the Hessian at its η holds. A row with none is exempt."""
        small = np.abs(moves).max(axis=-1) <= SMALL_MOVE
        if small.all():
            return small
        return (np.abs(moves) * (self.likelihood.curvatures(etas) > 0)).max(axis=-1) <= SMALL_MOVE

    def step_length(self, eta: Floats, move: Floats) -> float:
        """A share of a Newton step that lowers the objective, whatever the penalty is.

        The step gains at least its curvature to first order, so f may rise by ¾ of that above its
        tangent.
        """
        if np.abs(move).max() <= SMALL_MOVE:
            return 1.0
        likelihood, length = self.likelihood, 1.0
        value, slope = likelihood.values(eta[None])[0], likelihood.residuals(eta[None])[0] @ move
        bend = float(self.model_product(eta, move) @ move)
        while length * np.abs(move).max() > SMALL_MOVE:
            rise = likelihood.values((eta + length * move)[None])[0] - value + length * slope
            if rise <= 0.75 * length * bend + 8 * EPSILON * abs(value):
                break
            length /= 2
        return length

    def best_shift(self, eta: Floats) -> float:
        """The constant whose addition to η lowers a sum over rows the most."""
        shift, ones = 0.0, np.ones(len(eta))
        for _ in range(100):
            weights, residuals = self.working_weights(eta + shift)
            step = residuals.sum() / weights.sum()
            shift += step * self.step_length(eta + shift, step * ones)
            if not abs(step) > 1e-9:
                break
        return float(shift)

    def hessian_in_fitted(self, eta: Floats) -> tuple[Callable[[Floats], Floats], float]:
        """At the best intercept, as its product with a change in the design's weighted Zβ.

        And its usual eigenvalue.
        """
        hessian, curvatures = self.likelihood.hessian_at(eta), self.working_weights(eta)[0]
        shares = curvatures / curvatures.sum()

        def times(change: Floats) -> Floats:
            move = self._unweighted(change)
            move = move - move @ shares if self.has_intercept else move
            return self._unweighted(hessian(move[None])[0])

        return times, curvatures.sum() / (self.design.n_responses * self._root_total**2)

    def model_product(self, eta: Floats, move: Floats) -> Floats:
        """The Hessian times a move of η; for a sum over rows, with the `working_weights`."""
        if self.likelihood.diagonal:
            return self.working_weights(eta)[0] * move
        return self.likelihood.hessian_product(eta, move[None])[0]

    def expansion(self, beta: Floats, intercept: float) -> Expansion:
        eta = self.predictor(beta[None], np.array([intercept]))[0]
        if self.likelihood.diagonal or self.is_majorized:
            return self._reweighted(eta, beta)
        return self._least_squares(*self._root(eta), beta, intercept)

    @property
    def is_majorized(self) -> bool:
        """Whether a bound stands in for a Hessian that would fill X. That takes more steps."""
        shared = self.design.shared
        if self.likelihood.diagonal or not sparse.issparse(rows := shared.centred.rows):
            return False
        thin = rows.nnz < MAX_DENSITY * shared.n * shared.p
        return thin and shared.p > MAX_FACTORED_SPARSE_COLUMNS

    def working_weights(self, eta: Floats) -> tuple[Floats, Floats]:
        """And the residuals. A row that is far on its wrong side gets more than its curvature."""
        residuals, weights = (
            self.likelihood.residuals(eta[None])[0],
            self.likelihood.curvatures(eta[None])[0],
        )
        weights = np.maximum(weights, np.abs(residuals) / LONGEST_MOVE)
        return np.maximum(weights, 1e-100 * (weights.max() or 1.0)), residuals

    def _reweighted(self, eta: Floats, beta: Floats) -> Expansion:
        """The same rows, with the working weights and the working response."""
        design, (weights, residuals) = self.design, self.working_weights(eta)
        target = eta + residuals / weights - (0.0 if self.offset is None else self.offset)
        # These rows are centred once already, which keeps the digits.
        rows: Matrix = self._unweighted(design.centred.rows.T).T
        rows = rows.tocsc() if sparse.issparse(rows) else rows
        centred = centre(Data(rows, target, weights, design.columns), design.fit_intercept)
        centred.squares *= design.norms > 0
        left = design.centred.offset
        shift = ((0.0 if left is None else left) - centred.means) * design.multiplier
        model = Design(centred, design.columns, design.fit_intercept, False, None, design.to_user)
        return Expansion(model, lambda beta: centred.y_mean + float(beta @ shift))

    def _root(self, eta: Floats) -> tuple[Floats, Floats]:
        """The `square_root` of the Hessian in β, with minus the gradient. There is no intercept."""
        design, residuals = self.design, self.likelihood.residuals(eta[None])[0]
        if design.n < design.p:  # the Hessian in η is then the smaller
            hessian = self.likelihood.hessian_product(eta, np.eye(design.n))
            root, pull = square_root(hessian, residuals)
            return self.correlate(root), pull
        columns = self._unweighted(design.matrix().T)
        hessian = self.likelihood.hessian_product(eta, columns) @ columns.T
        return square_root(hessian, columns @ residuals)

    def _least_squares(
        self, root: Floats, pull: Floats, beta: Floats, intercept: float
    ) -> Expansion:
        """From the `square_root` of a Hessian in β and then any intercept."""
        design, p = self.design, self.design.p
        slopes, constants = root[:, :p], root[:, p:]
        inverse = np.linalg.pinv(constants)
        by_slopes, shift = inverse @ slopes, inverse @ pull
        if constants.size:
            slopes, pull = slopes - constants @ by_slopes, pull - constants @ shift
        rows, count = slopes * ratio(1.0, design.multiplier), len(pull)
        squares, zeros = np.einsum("ij,ij->j", rows, rows), np.zeros(p)
        centred = Centred(
            rows, pull + slopes @ beta, None, np.ones(count), squares, zeros, 0.0, count, count
        )
        model = Design(centred, design.columns, False, False, None, design.to_user)
        return Expansion(model, lambda new: intercept + (by_slopes @ (beta - new) + shift).sum())

    def _unweighted(self, rows: Matrix) -> Matrix:
        assert self.design.data is not None
        return (
            rows
            if self.design.data.weights is None
            else rows * (1 / self.design.centred.root_weights)
        )

    def _best_constant(self) -> float:
        own = self.likelihood if isinstance(self.likelihood, RowLikelihood) else self
        constant = own.loss.start(own.y, own.weights, self.offset)  # type: ignore[attr-defined]
        eta = np.full(self.design.n, require_finite(constant))
        return constant + self.best_shift(eta if self.offset is None else eta + self.offset)


def require_finite(constant: float) -> float:
    """A start for the intercept."""
    if not np.isfinite(constant):
        raise NoOptimumError(
            "There is no finite optimum: the loss falls for ever as the intercept grows, since "
            "the rows with positive weight are all of one class, or their counts are all 0."
        )
    return constant


def square_root(hessian: Floats, gradient: Floats) -> tuple[Floats, Floats]:
    """R and q with R'R = hessian and R'q = gradient, but for directions that are only rounding."""
    lengths = np.sqrt(np.maximum(hessian.diagonal(), 0.0))
    unit = ratio(1.0, lengths)
    values, vectors = np.linalg.eigh(hessian * unit * unit[:, None])
    kept = values > len(values) * EPSILON * values[-1]
    if not kept.any():
        return np.zeros((1, len(values))), np.zeros(1)
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept].T
    return roots[:, None] * vectors * lengths, vectors @ (gradient * unit) / roots


def row_risk(design: Design, loss: Loss) -> Risk:
    """The risk of a loss that is not the squared."""
    if isinstance(loss, SmoothLoss):
        return SmoothRisk(design, loss)
    risk = RowRisk(design, loss)
    written = risk.of_predictor and as_likelihood(risk.of_predictor, design.n)
    return SmoothRisk(design, loss, written) if written else risk
