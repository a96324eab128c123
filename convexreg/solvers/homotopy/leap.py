"""Straight to one lasso fit that has hundreds of well-conditioned columns.

A pivot for each, and their Gram matrix, cost more than over-relaxed coordinate descent on the
columns themselves. That runs in float32, for corrections from correlations that are exact.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.design import Design
from convexreg.design.dense_products import read_only
from convexreg.jit import njit
from convexreg.tolerances import ROUNDING

#: The KKT residual, relative to λ, that counts as none.
TOLERANCE = 3e-11
#: The share of the residual that a round leaves: while columns still come and go, and then as
#: little as float32 allows.
SEEKING, SETTLING = 2e-3, 1e-5
MAX_ROUNDS = 12


def leap(
    design: Design, weights: Floats, beta: Floats, lam: float, budget: float
) -> tuple[Floats, float] | None:
    """From any β to the optimum and its λ; None once pivoting would be quicker.

    A `budget` of 0 asks for the penalized form, and any other makes `lam` a first guess.
    """
    n, beta, sweeps = len(design.response), beta.copy(), 0
    rows = np.empty((design.p, n + -n % 64), np.float32)  # padded to whole vector registers
    rows[:, n:], copied = 0.0, np.zeros(design.p, dtype=bool)
    noise = ROUNDING * design.y_norm * design.lengths
    for rounds in range(MAX_ROUNDS):
        if not lam > 0:
            break
        correlations, limits = design.evaluate(beta[None])[1][0], lam * weights
        misses = np.abs(correlations - np.sign(beta) * limits) - limits * (beta == 0)
        error = float(((misses - noise) / limits).max())
        if rounds and error <= TOLERANCE:
            return beta, lam
        near = (beta != 0) | (misses > -min(0.25, 30 * error) * limits)
        if len(fresh := np.flatnonzero(near & ~copied)):
            _copy_columns(design, fresh, rows)
            copied[fresh] = True
        columns = np.flatnonzero(near)
        goal = max(error * (SETTLING if error < 0.05 else SEEKING), TOLERANCE / 4)
        sweeps = sweeps or 40 + len(columns) // 3  # which cost about as much as the pivots
        model = correlations, design.lengths, weights, design.y_norm
        lam, sweeps = _descend(rows, columns, beta, *model, lam, budget, goal, sweeps)
        if not sweeps:
            break
        if budget and beta.any():
            beta *= budget / (weights @ np.abs(beta))
    return None


def _copy_columns(design: Design, columns: Indices, rows: Any) -> None:
    """Each into its own row, at length 1."""
    centred = design.centred
    offset = np.zeros(design.p) if centred.offset is None else centred.offset
    scales = design.multiplier * design.inverse_norms
    _transpose(read_only(centred.rows), columns, offset, centred.root_weights, scales, rows)


@njit(cache=True, fastmath={"contract"})
def _transpose(
    X: Floats, columns: Indices, offset: Floats, roots: Floats, scales: Floats, rows: Any
) -> None:
    for top in range(0, len(X), 32):  # so many rows of X stay in the cache
        for j in columns:
            shift, scale, row = offset[j], scales[j], np.uintp(j)
            for i in range(np.uintp(top), np.uintp(min(top + 32, len(X)))):
                rows[row, i] = (X[i, row] - shift * roots[i]) * scale


@njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _descend(
    rows: Any,
    columns: Indices,
    beta: Floats,
    correlations: Floats,
    norms: Floats,
    weights: Floats,
    y_norm: float,
    lam: float,
    budget: float,
    goal: float,
    sweeps: int,
) -> tuple[float, int]:
    """Sweep until the residual is down to the goal. Returns λ and the sweeps that are left.

    Under a budget λ is the multiplier of an augmented Lagrangian, and follows what is overspent.
    """
    n, excess, stiffness, relaxation = rows.shape[1], -budget, 0.0, 1.0
    fitted, earlier = np.zeros(n, np.float32), np.inf  # the change, over ‖y‖
    inverses, last, change = 1 / (norms * norms), columns[0], np.float32(0)
    for j in columns:
        excess += weights[j] * abs(beta[j])
    for sweep in range(1, sweeps):
        error, active, slope = 0.0, 0, 0.0
        for j in columns:
            overlap, into, back = np.float32(0), norms[j] / y_norm, norms[j] * y_norm
            for i in range(n):  # the last column's change is added while this one is fetched
                fitted[i] = total = fitted[i] + change * rows[last, i]
                overlap += rows[j, i] * total
            step, limit = relaxation * inverses[j], max(lam + stiffness * excess, 0.0) * weights[j]
            pull = beta[j] + step * (correlations[j] - overlap * back)
            new = np.copysign(max(abs(pull) - step * limit, 0.0), pull)
            if new != 0:
                active, slope = active + 1, slope + weights[j] ** 2 * inverses[j]
            last, change = j, np.float32((new - beta[j]) * into)
            if new != beta[j]:
                error = max(error, abs(new - beta[j]) / (step * lam * weights[j]))
                excess, beta[j] = excess + weights[j] * (abs(new) - abs(beta[j])), new
        # The fewer rows are left over, the worse the columns' condition.
        relaxation = 1.05 + 0.35 * np.sqrt(min(active / n, 1.0))
        if budget > 0 and active:
            stiffness = 0.6 / slope
            error = max(error, abs(stiffness * excess) / lam)
            lam = max(lam + 0.6 * stiffness * excess, lam / 2)
        if error <= goal and sweep > 1:
            return lam + 0.4 * stiffness * excess, sweeps - sweep
        if sweep % 10 == 0:
            if not error * (error / earlier) ** ((sweeps - sweep) / 10) < TOLERANCE:
                break  # this rate will not do
            earlier = error
    return lam, 0
