"""The group lasso, plain and sparse."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Mask, ratio, selection
from convexreg.atoms import AtomSum, Norms
from convexreg.design import Subspace
from convexreg.design.allowance import Allowance
from convexreg.jit import njit
from convexreg.penalties.base import Penalty
from convexreg.penalties.blocks import Blocks
from convexreg.penalties.elastic import absolute_values


class Group(Penalty):
    """P(β) = Σ weights[g]·‖β_g‖₂ + Σ l1ⱼ·|βⱼ|, where column j is in group labels[j].

    A group of weight 0 is free, and so must have no l1 either.
    """

    closed_form = sparse = separable = True

    def __init__(self, labels: Indices, weights: Floats, l1: Floats) -> None:
        self.labels, self.weights, self.l1 = labels, weights, l1
        order = np.argsort(labels, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(labels)))
        self._blocks = Blocks(order, starts, weights, l1[order], np.zeros(len(l1)))
        if (free := weights[labels] == 0).any():
            self.null_space = Subspace(len(l1), np.flatnonzero(free))

    def expression(self, beta: cp.Expression) -> cp.Expression:
        order, starts = self._blocks[:2]
        sizes, total = np.diff(starts), self.l1 @ cp.abs(beta) if self.l1.any() else cp.Constant(0)
        # One atom for all the groups of a size compiles far faster than one for each group.
        for size in np.unique(sizes[self.weights > 0]):
            groups = np.flatnonzero((sizes == size) & (self.weights > 0))
            members = beta[order[starts[groups, None] + np.arange(size)].ravel()]
            stacked = cp.reshape(members, (int(size), len(groups)), order="F")
            total += self.weights[groups] @ (
                cp.norm(stacked, axis=0) if size > 1 else cp.abs(members)
            )
        return total

    def value(self, betas: Floats) -> Floats:
        values = self._norms(betas) @ self.weights
        return values + np.abs(betas) @ self.l1 if self.l1.any() else values

    @cached_property
    def atoms(self) -> AtomSum:  # type: ignore[override]
        order, used = self._blocks.columns, self.weights > 0
        rows = selection(order[used[self.labels[order]]], len(order))
        norms = Norms(
            rows, np.zeros(rows.shape[0]), np.diff(self._blocks.starts)[used], self.weights[used]
        )
        return AtomSum(tuple(filter(len, (norms, absolute_values(self.l1)))))

    def kkt(
        self, betas: Floats, correlations: Floats, lams: Floats, allowance: Allowance
    ) -> Floats:
        return _kkt(betas, correlations, lams, allowance, self._blocks)

    def blocks(self) -> Blocks:
        return self._blocks

    def entry_levels(self, correlations: Floats) -> Floats:
        return _entry_levels(correlations, self._blocks).take(self.labels, axis=1)

    def restrict(self, columns: Indices) -> Group:
        groups, labels = np.unique(self.labels[columns], return_inverse=True)
        return Group(labels, self.weights[groups], self.l1[columns])

    def dual_norm(self, correlations: Floats) -> Floats:
        levels = _entry_levels(correlations, self._blocks)
        return levels.max(axis=1, where=levels < np.inf, initial=0.0)

    def kinks(self, beta: Floats, scale: Floats) -> Floats:
        norms = self._norms((beta / scale)[None])[0]
        return np.concatenate([norms[self.weights > 0], (beta / scale)[self.l1 > 0]])

    def face(self, held: Mask, p: int) -> Subspace:
        zero_groups, count = self.weights > 0, np.count_nonzero(self.weights)
        zero_groups[self.weights > 0] = held[:count]
        zero = zero_groups[self.labels]
        zero[self.l1 > 0] |= held[count:]
        return Subspace(p, np.flatnonzero(~zero))

    def gradient(self, betas: Floats) -> Floats:
        radial = ratio(self.weights, self._norms(betas))[:, self.labels]
        return radial * betas + self.l1 * np.sign(betas)

    def hessian(self, beta: Floats, columns: Indices) -> Floats:
        labels = self.labels[columns]
        norms = self._norms(beta[None])[0, labels]
        units = ratio(beta[columns], norms)
        across = np.eye(len(columns)) - np.outer(units, units) * (labels == labels[:, None])
        return across * ratio(self.weights[labels], norms)

    def _norms(self, betas: Floats) -> Floats:
        return _group_norms(betas, self._blocks)


@njit(cache=True)
def _group_norms(betas: Floats, blocks: Blocks) -> Floats:
    norms = np.empty((len(betas), len(blocks.weights)))
    for point in range(len(betas)):
        for group in range(len(blocks.weights)):
            total = 0.0
            for k in range(blocks.starts[group], blocks.starts[group + 1]):
                total += betas[point, blocks.columns[k]] ** 2
            norms[point, group] = np.sqrt(total)
    return norms


@njit(cache=True, error_model="numpy")
def _kkt(
    betas: Floats, correlations: Floats, lams: Floats, allowance: Allowance, blocks: Blocks
) -> Floats:
    worst, norms = np.zeros(len(betas)), _group_norms(betas, blocks)
    for point in range(len(betas)):
        lam, noise, floor = lams[point], allowance.noise[point], allowance.floor[point]
        for group in range(len(blocks.weights)):
            level, norm = lam * blocks.weights[group], norms[point, group]
            squares, floors = 0.0, 0.0
            for k in range(blocks.starts[group], blocks.starts[group + 1]):
                j, kink = blocks.columns[k], lam * blocks.l1[k]
                beta, g, length = betas[point, j], correlations[point, j], allowance.lengths[j]
                residual = abs(g) - kink
                if beta != 0:
                    residual = abs(g - level * beta / norm - np.copysign(kink, beta))
                squares += max(residual - noise * length, 0.0) ** 2
                floors = max(floors, kink + floor * length)
            excess = np.sqrt(squares) - (level if norm == 0 else 0.0)
            worst[point] = max(worst[point], excess / (level + floors))
    return worst


@njit(cache=True, error_model="numpy")
def _entry_levels(correlations: Floats, blocks: Blocks) -> Floats:
    """For each group, the λ at which ‖soft(g, λ·l1)‖ = λ·weight.

    The left side less the right is convex and falling, so Newton's method rises to it from 0.
    """
    levels = np.empty((len(correlations), len(blocks.weights)))
    for point in range(len(correlations)):
        for group in range(len(blocks.weights)):
            weight, lam = blocks.weights[group], 0.0
            for _ in range(100):
                squares, slope = 0.0, 0.0
                for k in range(blocks.starts[group], blocks.starts[group + 1]):
                    excess = abs(correlations[point, blocks.columns[k]]) - lam * blocks.l1[k]
                    squares += max(excess, 0.0) ** 2
                    slope += max(excess, 0.0) * blocks.l1[k]
                norm = np.sqrt(squares)
                step = (norm - lam * weight) / (weight + (slope / norm if slope > 0 else 0.0))
                lam += step
                if slope == 0 or step <= 1e-15 * lam:
                    break
            levels[point, group] = lam if weight > 0 else np.inf
    return levels
