"""The sorted ℓ1 norm of SLOPE (Bogdan, van den Berg, Sabatti, Su and Candès 2015)."""

from __future__ import annotations

from copy import copy

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Mask, selection
from convexreg.atoms import AtomSum, SortedNorm
from convexreg.atoms.pooling import split
from convexreg.atoms.sorted_norm import descending
from convexreg.design import Design, Subspace
from convexreg.design.allowance import Allowance
from convexreg.penalties.base import ON_FACE, Penalty, coef_scale
from convexreg.penalties.elastic import Elastic
from convexreg.tolerances import ROUNDING


def sorted_l1(sequence: Floats, weights: Floats) -> Penalty:
    """`SortedL1`, or the lasso if the sequence is flat as far as there are penalized columns."""
    count = np.count_nonzero(weights)
    if count and sequence[0] > sequence[count - 1]:
        return SortedL1(sequence[:count], weights)
    return Elastic.lasso(weights * sequence[0] if count else weights)


class SortedL1(Penalty):
    """P(β) = Σ sequenceᵢ·|weights·β|₍ᵢ₎, the largest first. A weight of 0 takes no rank."""

    closed_form = sparse = separable = True
    unrecognized = None
    #: The columns from the largest to the smallest, and their signs, as `near` sets them.
    order: Indices
    signs: Floats

    def __init__(self, sequence: Floats, weights: Floats) -> None:
        self.sequence, self.weights = np.array(sequence, dtype=float), weights
        self.used = used = np.flatnonzero(weights)
        rows = selection(used, len(weights), weights[used])
        self.norm = SortedNorm(rows, np.zeros(len(used)), self.sequence)
        self.atoms, self.ranked = AtomSum((self.norm,)), (self.sequence, weights)
        if len(used) < len(weights):
            self.null_space = Subspace(len(weights), np.flatnonzero(weights == 0))

    def expression(self, beta: cp.Expression) -> cp.Expression:
        sizes = cp.abs(cp.multiply(self.weights[self.used], beta[self.used]))
        return cp.dotsort(sizes, self.sequence)

    def value(self, betas: Floats) -> Floats:
        used = np.flatnonzero(betas.any(axis=0) & (self.weights > 0))
        return descending(betas[:, used] * self.weights[used]) @ self.sequence[: len(used)]

    def dual_norm(self, correlations: Floats) -> Floats:
        return self.norm.levels(descending(self._unweighted(correlations))).max(axis=1)

    def entry_levels(self, correlations: Floats) -> Floats:
        """A column enters once any set of the largest correlations that holds it is too large."""
        sizes, levels = np.abs(self._unweighted(correlations)), np.full(correlations.shape, np.inf)
        for row, size in zip(levels, sizes, strict=True):
            order = size.argsort()
            row[self.used[order]] = np.maximum.accumulate(self.norm.levels(size[order[::-1]])[::-1])
        return levels

    def restrict(self, columns: Indices) -> Penalty:
        return sorted_l1(self.sequence, self.weights[columns])

    def kkt(
        self, betas: Floats, correlations: Floats, lams: Floats, allowance: Allowance
    ) -> Floats:
        free, lengths = self.weights == 0, self._unweighted(allowance.lengths)
        worst = allowance.worst(correlations[:, free], np.abs(correlations[:, free]), free)
        tied = self._tied(betas, ROUNDING * allowance.sizes(betas))
        slopes = self._unweighted(correlations)
        for point, lam in enumerate(lams.tolist()):
            margins = allowance.noise[point] * lengths, allowance.floor[point] * lengths
            error = split(tied[point], slopes[point], self.sequence, lam, *margins)[1]
            worst[point] = max(worst[point], error)
        return worst

    def degrees_of_freedom(self, design: Design, betas: Floats, lams: Floats) -> Floats:
        """The number of clusters and free columns (Minami 2020), up to the rank."""
        scale, counts = coef_scale(design), []
        for beta, lam in zip(betas, lams, strict=True):
            near = self.near(beta)
            face = near.face((np.abs(near.kinks(beta, scale)) < ON_FACE) & (lam > 0), design.p)
            gram, lengths = face.compress(design.gram(face.columns)), face.lengths(design)
            values = np.linalg.eigvalsh(gram / lengths / lengths[:, None])
            counts.append(np.count_nonzero(values > 1e-12 * values.max(initial=1.0)))
        return np.array(counts, dtype=float)

    def near(self, beta: Floats) -> SortedL1:
        near = copy(self)
        near.order = self.used[np.argsort(-np.abs(beta * self.weights)[self.used])]
        near.signs = np.where(beta[near.order] < 0, -1.0, 1.0)
        return near

    def kinks(self, beta: Floats, scale: Floats) -> Floats:
        """The gap from each size to the next, and from the last to 0."""
        weights = self.weights[self.order]
        sizes, scales = self.signs * weights * beta[self.order], weights * scale[self.order]
        return -np.diff(sizes, append=0.0) / np.minimum(scales, np.append(scales[1:], np.inf))

    def face(self, held: Mask, p: int) -> Subspace:
        """Each cluster moves as one, and so does each free column."""
        count = len(np.trim_zeros(~held, "b"))
        members, free = self.order[:count], np.flatnonzero(self.weights == 0)
        ends = np.append(~held[:count], np.ones(len(free), dtype=bool))
        entries = np.append(self.signs[:count] / self.weights[members], np.ones(len(free)))
        basis = selection(np.append(0, ends.cumsum())[:-1], ends.sum(), entries).T.toarray()
        basis /= np.linalg.norm(basis, axis=1, keepdims=True)
        return Subspace(p, np.append(members, free), basis)

    def gradient(self, betas: Floats) -> Floats:
        tied, gradients = self._tied(betas, ROUNDING * np.abs(betas)), np.zeros(betas.shape)
        slopes = self.norm.respond(0 * tied, tied, np.full(len(self.used), 1e50), 1.0).slopes
        gradients[:, self.used] = slopes * self.weights[self.used]
        return gradients

    def _unweighted(self, correlations: Floats) -> Floats:
        return correlations.take(self.used, axis=-1) / self.weights[self.used]

    def _tied(self, betas: Floats, noise: Floats) -> Floats:
        """weights·β on the penalized columns, with sizes that differ by the noise made equal."""
        weights = self.weights[self.used]
        return self.norm.tied(*(each.take(self.used, axis=1) * weights for each in (betas, noise)))
