"""The fused lasso: a chain of columns, where everything takes linear time."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Mask
from convexreg.atoms import AtomSum, Kinks
from convexreg.design import Design, Subspace
from convexreg.design.allowance import Allowance
from convexreg.design.standardized import require_room
from convexreg.jit import njit
from convexreg.penalties.base import Penalty
from convexreg.penalties.elastic import Elastic, absolute_values


class Fused(Penalty):
    """P(β) = Σ l1ⱼ·|βⱼ| + jump·Σ |βⱼ − βⱼ₋₁|, with jump > 0."""

    closed_form = sparse = True

    def __init__(self, l1: Floats, jump: float) -> None:
        self.l1, self.jump = l1, jump
        self.chain, p = (l1, jump), len(l1)
        if not l1.any():
            self.null_space = Subspace(p, np.arange(p), np.full((1, p), p**-0.5))

    def expression(self, beta: cp.Expression) -> cp.Expression:
        jumps = self.jump * cp.tv(beta) if len(self.l1) > 1 else cp.Constant(0.0)
        return Elastic.lasso(self.l1).expression(beta) + jumps if self.l1.any() else jumps

    @cached_property
    def atoms(self) -> AtomSum:  # type: ignore[override]
        identity = sparse.eye_array(len(self.l1), format="csr")
        jumps = Kinks.of(identity[1:] - identity[:-1], 0.0, -self.jump, self.jump)
        return AtomSum(tuple(filter(len, (absolute_values(self.l1), jumps))))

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

    def kkt(
        self, betas: Floats, correlations: Floats, lams: Floats, allowance: Allowance
    ) -> Floats:
        return _kkt(betas, correlations, lams, allowance, self.l1, self.jump)

    def kinks(self, beta: Floats, scale: Floats) -> Floats:
        return np.concatenate(
            [(beta / scale)[self.l1 > 0], np.diff(beta) / (scale[1:] + scale[:-1])]
        )

    def face(self, held: Mask, p: int) -> Subspace:
        """Runs of equal coefficients, but for those that are held at 0."""
        sized = np.flatnonzero(self.l1)
        runs = np.cumsum(np.append(0, ~held[len(sized) :]))
        columns = np.flatnonzero(~np.isin(runs, runs[sized[held[: len(sized)]]]))
        kept, sizes = np.unique(runs[columns], return_counts=True)
        require_room(len(kept), len(columns), "The basis of the fused columns")
        return Subspace(p, columns, (runs[columns] == kept[:, None]) / np.sqrt(sizes)[:, None])

    def gradient(self, betas: Floats) -> Floats:
        jumps = np.diff(np.sign(np.diff(betas)), prepend=0, append=0)
        return self.l1 * np.sign(betas) - self.jump * jumps


@njit(cache=True, error_model="numpy")
def _kkt(
    betas: Floats, correlations: Floats, lams: Floats, allowance: Allowance, l1: Floats, jump: float
) -> Floats:
    """Carries along the chain the interval in which the next jump's multiplier can lie."""
    worst, last = np.zeros(len(betas)), len(l1) - 1
    for point in range(len(betas)):
        beta, lam, low, high = betas[point], lams[point], 0.0, 0.0
        for j in range(last + 1):
            kink, g, length = lam * l1[j], correlations[point, j], allowance.lengths[j]
            noise = allowance.noise[point] * length
            low += (kink if beta[j] > 0 else -kink) - g - noise
            high += (-kink if beta[j] < 0 else kink) - g + noise
            step, limit = beta[min(j + 1, last)] - beta[j], lam * jump * (j < last)
            least = limit if step > 0 else -limit
            most = -limit if step < 0 else limit
            terms = kink + abs(g) + allowance.floor[point] * length
            worst[point] = max(worst[point], max(low - most, least - high) / terms)
            low, high = min(max(low, least), most), max(min(high, most), least)
    return worst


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
