"""The generalized lasso ‖Dβ‖₁."""

from __future__ import annotations

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Matrix
from convexreg.atoms import AtomSum, Kinks
from convexreg.penalties.base import Penalty


class Generalized(Penalty):
    """P(β) = ‖Dβ‖₁, for a sparse D with no stored zeros."""

    def __init__(self, D: Matrix) -> None:
        counts = np.diff(D.indptr)
        self.D = D if counts.all() else D[np.flatnonzero(counts)]
        self.atoms = AtomSum((Kinks.of(self.D, 0.0, -1.0, 1.0),))

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return cp.norm1(self.D @ beta)

    def value(self, betas: Floats) -> Floats:
        return self.atoms.value(betas)
