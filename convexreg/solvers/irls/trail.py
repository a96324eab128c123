"""The turns that each point of a batch has taken: how far off they are, and their best mixture.

`trail[point, turn]` holds the coefficients, the correlations, and the misses of unit columns.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.jit import njit
from convexreg.penalties.blocks import Blocks


@njit(cache=True, error_model="numpy", fastmath={"nsz"})
def miss(
    beta: Floats, correlations: Floats, blocks: Blocks, profile: Any, lam: float, out: Floats
) -> None:
    """The correlations less the nearest subgradient of the penalty."""
    starts, weights, l1, l2, grouped = blocks.starts, blocks.weights, blocks.l1, blocks.l2, 0
    for j in range(len(beta)):
        pull, kink = correlations[j] - lam * l2[j] * beta[j], lam * l1[j]
        side = pull if beta[j] == 0 else np.copysign(kink, beta[j])
        side = side if side < kink else kink
        out[j] = pull - (side if side > -kink else -kink)
    for block in range(len(weights)):
        grouped += weights[block] > 0
    for block in range(len(weights) if grouped else 0):
        first, end, level = starts[block], starts[block + 1], lam * weights[block]
        if level > 0:
            squares, pulls = 0.0, 0.0
            for j in range(first, end):
                squares, pulls = squares + beta[j] ** 2, pulls + out[j] ** 2
            slope = profile(1, np.sqrt(squares), level, blocks.a, blocks.b)
            radial = slope / np.sqrt(squares) if squares > 0 else 0.0
            kept = 1.0 if squares > 0 else 1 - slope / np.sqrt(pulls) if pulls > slope**2 else 0.0
            for j in range(first, end):
                out[j] = kept * out[j] - radial * beta[j]


@njit(cache=True, error_model="numpy", fastmath={"nnan", "nsz", "reassoc"})
def record(
    trail: Floats,
    turn: int,
    live: Indices,
    points: Floats,
    correlations: Floats,
    blocks: Blocks,
    profile: Any,
    lams: Floats,
    units: Floats,
    kinks: Floats,
    noise: float,
    floor: float,
) -> Floats:
    """Add a turn of the live points, which are finite, and return their KKT residuals.

    `units` are the factors to unit columns, and `kinks` the slopes' thresholds at λ = 1. An
    intercept is judged as the strictest slope is, since the certificate passes its miss on.
    """
    errors = np.empty(len(live))
    for index in range(len(live)):
        row, lam = trail[live[index], turn], lams[live[index]]
        for j in range(len(units)):
            row[0, j], row[1, j] = points[index, j], correlations[index, j]
        miss(row[0], row[1], blocks, profile, lam, row[2])
        worst, strictest = 0.0, 1e6 * floor
        for j in range(len(units)):
            row[2, j] *= units[j]
        for j in range(len(kinks)):
            pull, kink = abs(row[1, j]), lam * kinks[j]
            terms = (pull if pull > kink else kink) * units[j] + floor
            error = (abs(row[2, j]) - noise / 2) / terms
            worst = error if error > worst else worst
            strictest = terms if terms < strictest else strictest
        for j in range(len(kinks), len(units)):
            worst = max(worst, (abs(row[2, j]) - noise / 2) / strictest)
        errors[index] = worst
    return errors


@njit(cache=True, error_model="numpy", fastmath={"contract", "reassoc"})
def mix(trail: Floats, turn: int, depth: int, live: Indices, out: Floats) -> None:
    """The affine combination of each point's last turns that has the least miss (Anderson 1965).

    The turns are orthogonalized against each other from the newest back, until one adds nothing.
    """
    width = trail.shape[3]
    changes, mixed = np.empty((depth, 3 * width)), np.empty(3 * width)
    for index in range(len(live)):
        turns = trail[live[index]].reshape(trail.shape[1], 3 * width)
        for j in range(3 * width):
            mixed[j] = turns[turn, j]
        for back in range(min(depth, turn)):
            change, newest, older = changes[back], turns[turn], turns[turn - 1 - back]
            for j in range(3 * width):
                change[j] = newest[j] - older[j]
            size = _dot(change[2 * width :], change[2 * width :])
            for other in changes[:back]:
                _subtract(change, _dot(change[2 * width :], other[2 * width :]), other)
            left = _dot(change[2 * width :], change[2 * width :])
            if not left > 1e-14 * size:
                break
            scale = 1 / np.sqrt(left)
            for j in range(3 * width):
                change[j] *= scale
            _subtract(mixed, _dot(mixed[2 * width :], change[2 * width :]), change)
        for j in range(width):
            out[0, index, j], out[1, index, j] = mixed[j], mixed[width + j]


@njit(cache=True, fastmath={"contract", "reassoc"})
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


@njit(cache=True, fastmath={"contract"})
def _subtract(target: Floats, factor: float, source: Floats) -> None:
    for j in range(len(target)):
        target[j] -= factor * source[j]
