"""The square-root loss on one design."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.atoms import AtomSum, Norms
from convexreg.design import Design
from convexreg.losses import Loss
from convexreg.model.risk import Centre
from convexreg.model.row_risk import RowRisk


class RootRisk(RowRisk):
    """f(β) = √Σ wᵢ (yᵢ − β₀ − xᵢ'β)²."""

    flat = _linked = False

    def __init__(self, design: Design, loss: Loss) -> None:
        self._bind(design, loss)
        self.null_intercept = design.centred.y_mean
        self.null_value = self.response_norm = design.y_norm
        roots = design.centred.root_weights
        rows = sparse.diags_array(roots, format="csr")
        self.norm = Norms(rows, roots * self.y, np.array([design.n]), np.ones(1))
        self.of_predictor = AtomSum((self.norm,))

    def outer_expression(self, eta: cp.Expression) -> cp.Expression:
        return cp.norm2(cp.multiply(self.design.centred.root_weights, self.y - eta))

    def reduced(
        self, beta: cp.Expression, intercept: cp.Expression, centre: Centre
    ) -> tuple[cp.Expression, float]:
        matrix, response, constant = self.design.reduced
        level = self._root_total * (intercept - self.null_intercept)
        return cp.norm2(cp.hstack([matrix @ beta - response, level, (2 * constant) ** 0.5])), 0.0

    def change(self, norm: float, beta: Floats | None = None, intercept: float = 0.0) -> float:
        return norm

    def residual_norm(self, beta: Floats, intercept: float) -> float:
        return float(self.value(beta[None], np.array([intercept]))[0])

    def recession(self) -> None:
        return None
