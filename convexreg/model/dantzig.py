"""The Dantzig selector, whose two forms swap the objective and the constraint."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Matrix
from convexreg.atoms import AtomSum, Maxima
from convexreg.design import Design
from convexreg.losses import Loss, Squared
from convexreg.model.problem import Problem
from convexreg.model.risk import Centre, Risk, require_cvxpy_room
from convexreg.model.terms import Form

# As atoms, its rows are those of Z'Z, twice.
MAX_ATOM_COLUMNS = 3000


class Correlations(Squared):
    """The residuals of least squares, judged by their correlations and not by their squares."""

    squared = False


CORRELATIONS = Correlations()


class LargestCorrelation(Risk):
    """f(β) = ‖Z'r‖∞."""

    flat, is_sparse = True, False
    symbols = "Z'Z", "Z'y"

    def __init__(self, design: Design, loss: Loss, alone: bool = True) -> None:
        """`alone` says that there are no constraints or further terms."""
        self.design, self.loss, self.response_norm = design, loss, design.y_norm
        self.null_intercept = design.centred.y_mean
        # The floor keeps rounding noise from setting the scale, where y is orthogonal to X.
        self.null_value = max(np.abs(design.xty).max(), 1e-6 * design.y_norm * design.norms.max())
        if design.p > MAX_ATOM_COLUMNS:
            self.unformed = f"beyond {MAX_ATOM_COLUMNS:,} columns, X'X is not formed"
            self.unrecognized = None if alone else self.unformed

    def expression(self, beta: cp.Expression, intercept: cp.Expression) -> cp.Expression:
        require_cvxpy_room(self.design.p, self.design.p)
        return cp.norm_inf(self.design.xty - self.design.gram() @ beta)

    def reduced(
        self, beta: cp.Expression, intercept: cp.Expression, centre: Centre
    ) -> tuple[cp.Expression, float]:
        """Naming the residual keeps CVXPY from forming Z'Z, which is large and ill-conditioned."""
        require_cvxpy_room(min(self.design.n, self.design.p), self.design.p)
        (matrix, response, _), size = self.design.reduced, self.change(centre.norm) or 1.0
        residual = cp.Variable(len(response))
        rule = residual == (response - matrix @ beta) / centre.norm
        largest = cp.norm_inf(matrix.T * (centre.norm / size) @ residual)
        return size * (largest + cp.transforms.indicator([rule], 1e-6)), 0.0

    def value(self, betas: Floats, intercepts: Floats | None) -> Floats:
        return np.abs(self.design.evaluate(betas)[1]).max(axis=1)

    def change(self, norm: float, beta: Floats | None = None, intercept: float = 0.0) -> float:
        return float(self.null_value * norm / (self.response_norm or np.inf))

    @cached_property
    def atoms(self) -> AtomSum | None:
        if not self.unformed:
            return self.outer.after(self.inner_matrix())
        rows = replace(self.outer.atoms[0], matrix=_SignedGram(self.design))
        return None if self.unrecognized else AtomSum((rows,))

    @property
    def outer(self) -> AtomSum:
        identity, xty = sparse.eye_array(self.design.p), self.design.xty
        rows = sparse.vstack([identity, -identity], format="csr"), np.concatenate([xty, -xty])
        return AtomSum((Maxima(*rows, np.array([2 * len(xty)]), np.ones(1), symmetric=True),))

    def inner_matrix(self) -> Floats:
        return self.design.gram()


class _SignedGram(LinearOperator):
    """Z'Z over its negative, by products alone: enough for the certificate."""

    def __init__(self, design: Design) -> None:
        super().__init__(float, (2 * design.p, design.p))
        self.design = design

    def _matmat(self, x: Floats) -> Floats:
        products = self.design.correlate(self.design.fitted(x.T)).T
        return np.vstack([products, -products])

    def _rmatmat(self, u: Floats) -> Floats:
        return self._matmat(u[: self.design.p] - u[self.design.p :])[: self.design.p]

    def __getitem__(self, rows: Indices) -> Floats:
        p = self.design.p
        return self.design.gram_rows(rows % p) * np.where(rows < p, 1.0, -1.0)[:, None]

    def __abs__(self) -> Matrix:
        """Of the diagonal alone, which allows less for rounding and so proves no less."""
        return sparse.vstack([sparse.diags_array(self.design.norms**2)] * 2, format="csr")


class DantzigProblem(Problem):
    """min P(β) subject to f(β) ≤ λ, or min f(β) subject to P(β) ≤ t."""

    def roles(self, levels: list[Any]) -> list[tuple[Form, Any]]:
        roles = super().roles(levels)
        return [("t", levels[0]), ("lam", 1.0), *roles[2:]] if self._swapped else roles

    @property
    def varied_part(self) -> int:
        return 0 if self._swapped and self.varied == 0 else super().varied_part

    @property
    def budgeted(self) -> bool:
        return self.roles(self.levels())[self.varied_part][0] == "t"

    def term_lams(self, prices: Floats, losses: Floats) -> Floats:
        own = np.where(losses > 1e-9 * self.loss_scale, losses, 0.0)
        return np.column_stack([own, prices[:, 2:]])

    @property
    def objective_scale(self) -> float:
        return self.part_scales[self._swapped]

    @property
    def null_value(self) -> float:
        return self.objective_scale

    def lagrangian(self) -> Problem:
        if self.varied:
            return super().lagrangian()
        kind = _PricedCorrelation if self._swapped else Problem
        parts = self.design, self.terms, self.loss, self.constraints, self.names
        return kind(*parts, risk=self.risk).at("lam")

    def unpenalized(self) -> Problem:
        if self.constraints or self.names:
            return self.relaxed()
        return Problem.of(self.design, self.penalty)  # the minimizers are those of least squares

    @property
    def _swapped(self) -> bool:
        return self.terms[0].form == "lam"

    def _bind_loss(self) -> Risk:
        self.__dict__["loss"] = CORRELATIONS
        return LargestCorrelation(self.design, CORRELATIONS, not (self.constraints or self.names))


class _PricedCorrelation(DantzigProblem):
    """min P(β) + μ·f(β), with μ as its level."""

    def roles(self, levels: list[Any]) -> list[tuple[Form, Any]]:
        return [("lam", levels[0]), *super().roles(levels)[1:]]

    def unpenalized(self) -> Problem:
        return self.relaxed()
