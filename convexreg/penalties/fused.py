"""The fused lasso: the generalized lasso on a chain, where everything takes linear time."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, Matrix
from convexreg.design import Design, Subspace
from convexreg.jit import njit
from convexreg.penalties.generalized import Generalized


class Fused(Generalized):
    """P(β) = Σ l1ⱼ·|βⱼ| + jump·Σ |βⱼ − βⱼ₋₁|, with jump > 0."""

    def __init__(self, l1: Floats, jump: float) -> None:
        self.l1, self.jump = l1, jump
        self.chain, p = (l1, jump), len(l1)
        if not l1.any():
            self.null_space = Subspace(p, np.arange(p), np.full((1, p), p**-0.5))

    @cached_property
    def D(self) -> Matrix:  # type: ignore[override]
        identity = sparse.eye_array(len(self.l1), format="csr")
        sizes = sparse.diags_array(self.l1, format="csr")[np.flatnonzero(self.l1)]
        jumps = self.jump * (identity[1:] - identity[:-1])
        rows = sparse.vstack([sizes, jumps], format="csr")
        return rows if rows.shape[0] else 0 * identity

    def value(self, betas: Floats) -> Floats:
        return np.array([_value(beta, self.l1, self.jump) for beta in betas])

    def degrees_of_freedom(self, design: Design, betas: Floats, lams: Floats) -> Floats:
        """The number of runs of equal coefficients, not counting runs held at 0."""
        starts = np.diff(betas, prepend=np.nan) != 0
        runs = (starts & ((betas != 0) | (self.null_space is not None))).sum(axis=1)
        if self.null_space is not None:  # an intercept may already account for the common level
            runs -= not self.null_space.unit_matrix(design)[1].any()
        return np.minimum(runs, design.max_rank).astype(float)

    def dual_norm(self, correlations: Floats) -> Floats:
        return self.required_level(correlations, np.zeros(len(correlations)))

    def required_level(self, correlations: Floats, lams: Floats) -> Floats:
        if self.null_space is None:
            pairs = zip(correlations, lams, strict=True)
            return np.array([_best_interval(row, self.l1, self.jump, lam) for row, lam in pairs])
        sums = np.cumsum(correlations[:, :-1], axis=1)
        largest = np.maximum(sums.max(axis=1, initial=0.0), -sums.min(axis=1, initial=0.0))
        return np.maximum(largest / self.jump, lams)


@njit(cache=True, fastmath={"reassoc"})
def _value(beta: Floats, l1: Floats, jump: float) -> float:
    total = l1[0] * abs(beta[0])
    for j in range(1, len(beta)):
        total += l1[j] * abs(beta[j]) + jump * abs(beta[j] - beta[j - 1])
    return total


@njit(cache=True, error_model="numpy")
def _best_interval(correlations: Floats, l1: Floats, jump: float, best: float) -> float:
    """The largest |g'β| / P(β) if that beats `best`. It is reached at an interval's indicator.

    Dinkelbach's method: the interval that gains most at the present ratio gives the next ratio.
    """
    last = len(l1) - 1
    for sign in (1.0, -1.0):
        while True:
            # The sum and the cost of the best interval that ends at j, and of the best of all.
            total, cost, top_gain, top_ratio = 0.0, 0.0, 0.0, 0.0
            for j in range(last + 1):
                if j > 0 and total - best * cost < -best * jump:
                    total, cost = 0.0, jump
                total, cost = total + sign * correlations[j], cost + l1[j]
                closed = cost + (jump if j < last else 0.0)
                if total - best * closed > top_gain:
                    top_gain, top_ratio = total - best * closed, total / closed
            settled, best = top_ratio <= best * (1 + 1e-12), max(best, top_ratio)
            if settled:
                break
    return best
