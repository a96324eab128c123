"""Weighted ℓ1 and squared ℓ2 penalties: the lasso, ridge and every mixture of them."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Mask, ratio, selection
from convexreg.atoms import AtomSum, Kinks
from convexreg.design import Design, Spectrum, Subspace
from convexreg.design.allowance import Allowance
from convexreg.jit import njit
from convexreg.penalties.base import Penalty
from convexreg.penalties.blocks import Blocks


class Elastic(Penalty):
    """P(β) = Σ l1ⱼ·|βⱼ| + ½ Σ l2ⱼ·βⱼ². A column with both weights 0 is free."""

    closed_form = True

    def __init__(self, l1: Floats, l2: Floats) -> None:
        self.l1, self.l2 = l1, l2
        self.kinked, self.curved = np.count_nonzero(l1), np.count_nonzero(l2)
        self.elastic = (l1 if self.kinked else None, l2 if self.curved else None)
        penalized = np.count_nonzero(l1 + l2)
        self.sparse = self.separable = self.kinked == penalized
        if penalized < len(l1):
            self.null_space = Subspace(len(l1), np.flatnonzero(l1 + l2 == 0))

    @classmethod
    def lasso(cls, weights: Floats) -> Elastic:
        """Σ weightsⱼ·|βⱼ|."""
        return cls(weights, np.zeros(len(weights)))

    @classmethod
    def ridge(cls, weights: Floats) -> Elastic:
        """Σ weightsⱼ·βⱼ²."""
        return cls(np.zeros(len(weights)), 2 * weights)

    @classmethod
    def none(cls, p: int) -> Elastic:
        return cls.lasso(np.zeros(p))

    @classmethod
    def mixing(cls, weights: Floats, l1_ratio: float) -> Elastic:
        return cls(l1_ratio * weights, (1 - l1_ratio) * weights)

    def expression(self, beta: cp.Expression) -> cp.Expression:
        terms = []
        if self.kinked:
            terms.append(_weighted(self.l1, cp.norm1, cp.abs, beta))
        if self.curved:
            terms.append(_weighted(self.l2 / 2, cp.sum_squares, cp.square, beta))
        return sum(terms[1:], terms[0]) if terms else cp.Constant(0.0)

    def value(self, betas: Floats) -> Floats:
        return _values(betas, self.l1, self.l2)

    @cached_property
    def atoms(self) -> AtomSum:  # type: ignore[override]
        curved = np.flatnonzero(self.l2)
        squares = Kinks.of(
            selection(curved, len(self.l2)), 0.0, -np.inf, np.inf, 1 / self.l2[curved]
        )
        return AtomSum(tuple(filter(len, (absolute_values(self.l1), squares))))

    def degrees_of_freedom(self, design: Design, betas: Floats, lams: Floats) -> Floats:
        """The number of non-zeros for a lasso; otherwise the trace of the hat matrix on them."""
        if self.kinked and not self.curved:
            return np.minimum(np.count_nonzero(betas, axis=1), design.max_rank).astype(float)
        if not self.kinked:
            return _hat_trace(design, self.l2, lams)
        traces = np.zeros(len(lams))
        for point in np.flatnonzero(betas.any(axis=1)):
            used = np.flatnonzero(betas[point])
            traces[point] = _hat_trace(design.restrict(used), self.l2[used], lams[[point]])[0]
        return traces

    def blocks(self) -> Blocks:
        return Blocks.singletons(np.zeros(len(self.l1)), self.l1, self.l2)

    def entry_levels(self, correlations: Floats) -> Floats:
        levels = np.abs(correlations)
        levels *= ratio(1.0, self.l1)
        levels[..., self.l1 == 0] = np.inf
        return levels

    def restrict(self, columns: Indices) -> Penalty:
        return Elastic(self.l1[columns], self.l2[columns])

    def dual_norm(self, correlations: Floats) -> Floats:
        # A squared term makes the conjugate finite everywhere.
        weights = np.where(self.l2 > 0, 0.0, self.l1) if self.curved else self.l1
        return _largest_ratios(correlations, weights)

    def conjugate(self, correlations: Floats, shrink: Floats, lams: Floats) -> Floats:
        if not self.curved:
            return np.zeros(len(lams))
        return _conjugates(correlations, shrink, lams, self.l1, ratio(0.5, self.l2))

    def into_domain(self, correlations: Floats, shrink: Floats, lams: Floats) -> Floats:
        limits = np.where(np.outer(lams, self.l2) > 0, np.inf, np.outer(lams, self.l1))
        return np.clip(correlations, -limits, limits)

    def lam_max(self, correlations: Floats) -> float:
        return float(_largest_ratios(correlations[None], self.l1)[0]) if self.sparse else np.inf

    def kkt(
        self, betas: Floats, correlations: Floats, lams: Floats, allowance: Allowance
    ) -> Floats:
        return _kkt(betas, correlations, lams, allowance, self.l1, self.l2)

    def kinks(self, beta: Floats, scale: Floats) -> Floats:
        return (beta / scale)[self.l1 > 0]

    def face(self, held: Mask, p: int) -> Subspace:
        moving = np.ones(p, dtype=bool)
        moving[self.l1 > 0] = ~held
        return Subspace(p, np.flatnonzero(moving))

    def gradient(self, betas: Floats) -> Floats:
        return self.l1 * np.sign(betas) + self.l2 * betas

    def hessian(self, beta: Floats, columns: Indices) -> Floats | None:
        return np.diag(self.l2[columns]) if self.curved else None


def absolute_values(weights: Floats) -> Kinks:
    """Σ weightsⱼ·|βⱼ|."""
    used = np.flatnonzero(weights)
    return Kinks.of(selection(used, len(weights)), 0.0, -weights[used], weights[used])


def _weighted(
    weights: Floats, total: cp.Atom, elementwise: cp.Atom, beta: cp.Expression
) -> cp.Expression:
    """The textbook atom where the weights are equal, so that the declaration prints as one."""
    if np.ptp(weights) == 0:
        return total(beta) if weights[0] == 1 else weights[0] * total(beta)
    used = np.flatnonzero(weights)
    return weights[used] @ elementwise(beta if weights.all() else beta[used])


def ridge_spectrum(design: Design, l2: Floats) -> tuple[Spectrum, Floats]:
    """The penalized columns as plain ridge in z = β / scales, free columns projected out."""
    scales = np.sqrt(ratio(1.0, l2))
    if design.last_ridge is None or not np.array_equal(design.last_ridge[0], l2):
        design.last_ridge = l2, _scaled_spectrum(design, scales)
    return design.last_ridge[1], scales


def _scaled_spectrum(design: Design, scales: Floats) -> Spectrum:
    stretch, all_penalized = (scales * design.norms)[design.norms > 0], scales.all()
    if not len(stretch):
        return design.spectrum
    if all_penalized and not np.count_nonzero(np.abs(stretch - stretch[0]) > 1e-14 * stretch[0]):
        return design.spectrum.times(stretch[0])
    if all_penalized and design.n <= design.p and design.n_responses == 1:
        # Where the columns' units hide none of the rank, they need no spectrum of their own.
        found = Spectrum.of_wide(*design.with_row_gram(scales), design.response, design.max_rank)
        if found and found.rank == design.max_rank and found.values[0] < 1e6 * found.values[-1]:
            found.explicit[:, design.norms == 0] = 0.0
            return found
    if (spectrum := design.spectrum).rank == 0:
        return spectrum
    unit, response, unpriced = (
        spectrum.values[:, None] * spectrum.vectors,
        spectrum.projection,
        scales == 0,
    )
    free = Spectrum.of_matrix(unit[:, unpriced].T, np.zeros(np.count_nonzero(unpriced)), design.n)
    outside = np.linalg.qr(free.vectors.T, mode="complete")[0][:, free.rank :].T
    # The rank is known already, so every singular value that is left counts, however small.
    left, values, vectors = np.linalg.svd(outside @ unit * (scales * design.norms), False)
    kept = values > 0
    return Spectrum(values[kept], vectors[kept], (outside @ response @ left)[kept], 0.0)


def _hat_trace(design: Design, l2: Floats, lams: Floats) -> Floats:
    squares = ridge_spectrum(design, l2)[0].values ** 2
    free = design.spectrum.rank - len(squares)
    return free + (squares / (squares + lams[:, None])).sum(axis=1)


# One pass each: on a wide path these arrays are as large as X. Assuming finite numbers lets a
# maximum be vectorized; a NaN still reaches the certificate, through the loss.
FINITE = {"nnan", "nsz"}


@njit(cache=True, fastmath={"reassoc"})
def _values(betas: Floats, l1: Floats, l2: Floats) -> Floats:
    values = np.empty(len(betas))
    for point in range(len(betas)):
        total = 0.0
        for j in range(len(l1)):
            size = abs(betas[point, j])
            total += size * (l1[j] + 0.5 * l2[j] * size)
        values[point] = total
    return values


@njit(cache=True, fastmath={"reassoc"})
def _conjugates(
    correlations: Floats, shrink: Floats, lams: Floats, l1: Floats, halves: Floats
) -> Floats:
    values = np.zeros(len(lams))
    for point in range(len(lams)):
        total, lam, factor = 0.0, lams[point], shrink[point]
        for j in range(len(l1)):
            excess = abs(correlations[point, j]) * factor - lam * l1[j]
            total += excess * excess * halves[j] if excess > 0 else 0.0
        if lam > 0:
            values[point] = total / lam
    return values


@njit(cache=True, fastmath=FINITE)
def _largest_ratios(correlations: Floats, weights: Floats) -> Floats:
    ratios, inverses = np.empty(len(correlations)), np.empty(len(weights))
    for j in range(len(weights)):
        inverses[j] = 1 / weights[j] if weights[j] > 0 else 0.0
    for point in range(len(correlations)):
        largest = 0.0
        for j in range(len(weights)):
            level = abs(correlations[point, j]) * inverses[j]
            largest = level if level > largest else largest
        ratios[point] = largest
    return ratios


@njit(cache=True, fastmath=FINITE, error_model="numpy")
def _kkt(
    betas: Floats, correlations: Floats, lams: Floats, allowance: Allowance, l1: Floats, l2: Floats
) -> Floats:
    residuals, lengths = np.empty(len(betas)), allowance.lengths
    for point in range(len(betas)):
        lam, noise, floor, largest = (
            lams[point],
            allowance.noise[point],
            allowance.floor[point],
            0.0,
        )
        for j in range(len(l1)):
            beta, correlation = betas[point, j], correlations[point, j]
            kink = lam * l1[j]
            if beta == 0 and abs(correlation) <= kink:  # nearly all of a wide path
                continue
            moving = abs(correlation - lam * l2[j] * beta - (kink if beta > 0 else -kink))
            excess = (abs(correlation) - kink if beta == 0 else moving) - noise * lengths[j]
            residual = excess / (max(abs(correlation), kink) + floor * lengths[j])
            largest = residual if residual > largest else largest
        residuals[point] = largest
    return residuals
