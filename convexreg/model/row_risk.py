"""Any loss on the rows of one design, where no cross-products can stand in for them."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.optimize import minimize_scalar

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Matrix, selection
from convexreg.atoms import AtomSum, Kinks, Smooth
from convexreg.design import Design
from convexreg.errors import Unrecognized
from convexreg.losses import Loss
from convexreg.losses.base import Shifted
from convexreg.model.risk import NEEDS_ROWS, Centre, Risk, require_cvxpy_room
from convexreg.tolerances import ROUNDING

# A row is an outlier once it is this many typical residuals away.
OUTLYING = 1e3
# A predictor this many times its scale shows where each row's loss is heading.
DISTANT = 1e6


class RowRisk(Risk):
    """f(β) = Σ wᵢ·loss(yᵢ, ηᵢ), with η = Zβ + intercept."""

    def __init__(self, design: Design, loss: Loss) -> None:
        self._bind(design, loss)
        start = self._median(self.y) * self.has_intercept
        step = self._spread(self.y - start) or 1.0
        #: The loss as atoms of η, if it is recognized.
        self.of_predictor: AtomSum | None = None
        try:
            self.of_predictor = self.row_loss.atoms(self.y, self.weights, min(step, 1.0))
        except Unrecognized as reason:
            self.unrecognized = str(reason)
        # A loss on a link scale, such as Poisson's, has nothing to do with the units of y.
        self._linked = not self._follows_y(start, step)
        if self._linked and np.isfinite(self._rows(0.0)).all():
            start, step = 0.0, 1.0
        if self.has_intercept:
            start += step * self._best_shift(start, step)
        self.null_intercept, self.null_value = start, float(self.weights @ self._rows(start))
        self.response_norm = step * self._root_total
        if not np.isfinite(self.null_value):
            raise ValueError("The loss is not finite for any constant fit.")

    def _bind(self, design: Design, loss: Loss) -> None:
        if design.data is None:
            raise ValueError(NEEDS_ROWS)
        self.design, self.loss = design, loss
        self.has_intercept = design.fit_intercept and not loss.relative
        self.y, self.weights = design.data.y.copy(), design.centred.root_weights**2
        self.offset, self._root_total = design.data.offset, design.centred.total_weight**0.5
        #: The loss with the offset in it.
        self.row_loss = loss if self.offset is None else Shifted(loss, self.offset)

    @cached_property
    def flat(self) -> bool:  # type: ignore[override]
        if self.of_predictor is None:
            return bool(self.loss.checked(self.y)[0].is_pwl())
        return not any(isinstance(atom, Smooth) for atom in self.of_predictor.atoms)

    @cached_property
    def matrix(self) -> Floats:
        """Z, dense, and then a column for any intercept."""
        require_cvxpy_room(self.design.n, self.design.p)
        rows = self.design.matrix() / self.design.centred.root_weights[:, None]
        return np.column_stack([rows, np.ones(len(rows))]) if self.has_intercept else rows

    @cached_property
    def rows(self) -> Matrix:
        """η = rows @ points."""
        return self._sparse_rows(np.ones(self.design.n)) if self.is_sparse else self.matrix

    @cached_property
    def atoms(self) -> AtomSum | None:
        return None if self.of_predictor is None else self.of_predictor.after(self.rows)

    @property
    def outer(self) -> AtomSum | None:
        return self.of_predictor

    def inner_matrix(self) -> Floats:
        return self.matrix

    def outer_expression(self, eta: cp.Expression) -> cp.Expression:
        return self.weights @ self.row_loss.expression(self.y, eta)

    def recession(self) -> tuple[Matrix, Matrix] | None:
        """F and S: the loss falls for ever along a move d of η if Fd ≥ 0, Fd ≠ 0 and Sd = 0.

        None if there is no such move.
        """
        if not self.loss.has_asymptote(self.y):
            return None
        # The best constant may have run off, so it serves only where 0 is outside the domain.
        zero = 0.0 if self.offset is None else -self.offset
        middle = zero if np.isfinite(self._rows(zero)).all() else self.null_intercept
        step = DISTANT * self.response_norm / self._root_total
        down, at, up = (self._rows(middle + side * step) for side in (-1, 0, 1))
        sides, n = 1.0 * (up < at) - (down < at), len(self.y)
        falling, still = np.flatnonzero(sides), np.flatnonzero((up > at) & (down > at))
        return (
            (selection(falling, n, sides[falling]), selection(still, n)) if len(falling) else None
        )

    @cached_property
    def multiple_of_squared(self) -> float | None:  # type: ignore[override]
        found = None if self.smooth else self.of_predictor
        if found is None or found.constant or len(found.atoms) != 1:
            return None
        if not isinstance(rows := found.atoms[0], Kinks) or len(rows) != len(self.y):
            return None
        if not (np.isinf([rows.lower, rows.upper]).all() and (rows.simple_rows[1] < 0).all()):
            return None
        factors, residual = 1 / (rows.softness * self.weights), rows.argument(self.y)
        even = np.ptp(factors) <= ROUNDING * factors[0]
        return (
            float(factors[0])
            if even and (np.abs(residual) <= ROUNDING * np.abs(self.y)).all()
            else None
        )

    def expression(self, beta: cp.Expression, intercept: cp.Expression) -> cp.Expression:
        return self.outer_expression(self._predictor(beta, intercept))

    def reduced(
        self, beta: cp.Expression, intercept: cp.Expression, centre: Centre
    ) -> tuple[cp.Expression, float]:
        """Outliers on a straight stretch of the loss enter by their tangents, and not by size."""
        if self._linked or self.offset is not None:
            return self.expression(beta, intercept), 0.0
        fitted = self._fitted(centre.beta, centre.intercept)
        distances = np.abs(self.y - fitted)
        far = distances > OUTLYING * centre.norm / self._root_total
        if not far.any():
            return self.expression(beta, intercept), 0.0
        steps = np.where(far, distances / 10, 1.0)
        below, at, above = (self._rows(fitted + side * steps) for side in (-1, 0, 1))
        with np.errstate(invalid="ignore"):
            far &= np.abs(below - 2 * at + above) <= 1e-10 * np.abs(above - below)
            slopes = np.where(far, self.weights * (above - below) / (2 * steps), 0.0)
        eta = self._predictor(beta, intercept)
        near = (self.weights * ~far) @ self.row_loss.expression(np.where(far, fitted, self.y), eta)
        return near + slopes @ (eta - fitted), float(self.weights[far] @ at[far])

    def value(self, betas: Floats, intercepts: Floats | None) -> Floats:
        fitted = self.points(betas, intercepts) @ self.rows.T
        if self.of_predictor is not None:
            return self.of_predictor.value(fitted)
        return np.array([self.weights @ self._rows(row) for row in fitted])

    def change(self, norm: float, beta: Floats | None = None, intercept: float = 0.0) -> float:
        """From second differences, in which neither an outlier nor an added constant shows."""
        fitted = self.null_intercept if beta is None else self._fitted(beta, intercept)
        for step in norm / self._root_total / 4.0 ** np.arange(20):
            below, at, above = (self._rows(fitted + side * step) for side in (-1, 0, 1))
            if np.isfinite([below, at, above]).all():  # within the domain
                noise = 1e-14 * (np.abs(below) + np.abs(above))
                return float(self.weights @ np.maximum(below - 2 * at + above - noise, 0.0)) / 2
        return 0.0

    def residual_norm(self, beta: Floats, intercept: float) -> float:
        if self._linked:
            return self.response_norm
        sizes = np.abs(self.y - self._fitted(beta, intercept)) * self._root_total
        # Where most rows are fitted exactly, to a solver's noise, the others give the scale.
        others = sizes[sizes > 1e-6 * self.response_norm]
        return float(np.median(others if 5 * len(others) > len(sizes) else sizes))

    def _predictor(self, beta: cp.Expression, intercept: cp.Expression) -> cp.Expression:
        return self.matrix[:, : self.design.p] @ beta + intercept

    def _fitted(self, beta: Floats, intercept: float) -> Floats:
        return self.rows @ self.points(beta[None], np.array([intercept]))[0]

    def _rows(self, fitted: Floats | float) -> Floats:
        return self.row_loss.value(self.y, fitted + np.zeros(len(self.y)))

    def _median(self, values: Floats) -> float:
        return float(np.quantile(values, 0.5, weights=self.weights, method="inverted_cdf"))

    def _spread(self, residuals: Floats) -> float:
        """The median size of the residuals that are more than rounding."""
        sizes = np.abs(residuals)
        sizes = np.sort(sizes[sizes > 1e-13 * np.abs(self.y)])
        return float(sizes[(len(sizes) - 1) // 2]) if len(sizes) else 0.0

    def _follows_y(self, start: float, step: float) -> bool:
        """Whether the loss depends on y and η through the residual alone."""
        before = self._rows(start)
        after = self.row_loss.value(self.y + step, np.full(len(self.y), start + step))
        with np.errstate(invalid="ignore"):
            return bool(np.median(np.abs(after - before)) <= 1e-3 * np.abs(before).mean())

    def _best_shift(self, start: float, step: float) -> float:
        before = np.nan_to_num(self._rows(start), posinf=0.0)
        with np.errstate(all="ignore"):
            found = minimize_scalar(
                lambda x: self.weights @ (self._rows(start + step * x) - before)
            )
        return float(found.x) if np.isfinite(found.x) else 0.0
