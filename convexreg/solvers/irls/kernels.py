"""The steps of a batch of points. Each has its own λ, and all share one quadratic model."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices, Mask
from convexreg.jit import njit
from convexreg.penalties.blocks import Blocks
from convexreg.solvers.descent.kernels import State, block_norm, sweep

#: The sweeps end once their change is this share of the first: the model is no better than that.
SWEEP_SHARE = 1e-3
MAX_SWEEPS = 1000
#: A block is smooth while it keeps this share of its largest size in the batch: if it has a kink
#: at 0, and if the penalty also curves around that.
KINK_MARGIN, CURVE_MARGIN = 0.3, 0.5


class Elimination(NamedTuple):
    """A Hessian with the smooth coordinates eliminated by Cholesky's method."""

    #: The smooth coordinates, and then the others.
    order: Indices
    #: The factor's rows for the smooth coordinates, in that order.
    factor: Floats
    #: The descent on what is left of the Hessian, and the penalty's part in it.
    state: State
    blocks: Blocks


@njit(cache=True, error_model="numpy")
def smooth_blocks(points: Floats, blocks: Blocks, gram: Floats) -> Mask:
    """The blocks that stay well away from the penalty's kinks at all these points."""
    smooth = np.ones(len(blocks.weights), np.bool_)
    for block in range(len(smooth)):
        first, end, kinked = blocks.starts[block], blocks.starts[block + 1], blocks.weights[block]
        for j in range(first, end):
            least, most = np.inf, 0.0
            for point in range(len(points)):
                size = points[point, j] if points[0, j] > 0 else -points[point, j]
                least, most = min(least, size), max(most, size)
            if blocks.l1[j] > 0 or (kinked > 0 and end == first + 1):
                smooth[block] &= least > KINK_MARGIN * most
            smooth[block] &= gram[j, j] > 0
        if kinked > 0 and end > first + 1:
            least, most = np.inf, 0.0
            for point in range(len(points)):
                along = 0.0
                for j in range(first, end):
                    along += points[point, j] * points[0, j]
                least, most = min(least, along), max(most, along)
            smooth[block] &= least > CURVE_MARGIN * most
    return smooth


@njit(cache=True, error_model="numpy")
def _miss(
    beta: Floats, correlations: Floats, blocks: Blocks, profile: Any, lam: float, out: Floats
) -> None:
    """The correlations less the nearest subgradient of the penalty."""
    starts, l1, l2 = blocks.starts, blocks.l1, blocks.l2
    for block in range(len(blocks.weights)):
        first, end, squares, pulls = starts[block], starts[block + 1], 0.0, 0.0
        for j in range(first, end):
            pull = correlations[j] - lam * l2[j] * beta[j]
            if beta[j] == 0:
                out[j] = np.copysign(max(abs(pull) - lam * l1[j], 0.0), pull)
            else:
                out[j] = pull - np.copysign(lam * l1[j], beta[j])
            squares, pulls = squares + beta[j] ** 2, pulls + out[j] ** 2
        level = lam * blocks.weights[block]
        if level > 0:
            norm = np.sqrt(squares)
            slope = profile(1, norm, level, blocks.a, blocks.b)
            for j in range(first, end):
                if norm > 0:
                    out[j] -= slope * beta[j] / norm
                else:
                    out[j] *= 1 - slope / np.sqrt(pulls) if pulls > slope**2 else 0.0


@njit(cache=True, error_model="numpy")
def judge(
    trail: Floats,
    turn: int,
    live: Indices,
    blocks: Blocks,
    profile: Any,
    lams: Floats,
    lengths: Floats,
    intercepts: int,
    noise: float,
    floor: float,
) -> Floats:
    """Add their misses to the trail of the live points, and return their KKT residuals.

    `trail[point, turn]` holds the coefficients, the correlations and the misses. An intercept is
    judged as the strictest column is, since the certificate passes its miss on to them.
    """
    errors, slopes = np.empty(len(live)), len(lengths) - intercepts
    for index in range(len(live)):
        point = live[index]
        correlations, misses, lam = trail[point, turn, 1], trail[point, turn, 2], lams[point]
        _miss(trail[point, turn, 0], correlations, blocks, profile, lam, misses)
        worst, strictest = 0.0, 1e6 * floor
        for block in range(len(blocks.weights)):
            squares, terms = 0.0, 0.0
            for j in range(blocks.starts[block], blocks.starts[block + 1]):
                misses[j] /= lengths[j]
                squares += max(abs(misses[j]) - noise / 2, 0.0) ** 2
                kink = lam * (blocks.l1[j] + blocks.weights[block])
                terms = max(terms, max(abs(correlations[j]), kink) / lengths[j] + floor)
            if blocks.starts[block] < slopes:
                strictest = min(strictest, terms)
            else:
                terms = strictest
            error = np.sqrt(squares) / terms
            worst = max(worst, error) if error < np.inf else np.inf
        errors[index] = worst
    return errors


@njit(cache=True, error_model="numpy", fastmath={"contract", "reassoc"})
def mix(trail: Floats, turn: int, depth: int, live: Indices, out: Floats) -> None:
    """The affine combination of each point's last turns that has the least miss (Anderson 1965).

    The turns are orthogonalized against each other from the newest back. One at which other
    coefficients were 0 belongs to another linear system, and ends the list.
    """
    width = trail.shape[3]
    changes, mixed = np.empty((depth, 3 * width)), np.empty(3 * width)
    for index in range(len(live)):
        turns = trail[live[index]].reshape(trail.shape[1], 3 * width)
        for j in range(3 * width):
            mixed[j] = turns[turn, j]
        for back in range(min(depth, turn)):
            change, newest, older, flips = changes[back], turns[turn], turns[turn - 1 - back], 0
            for j in range(width):
                flips += (older[j] == 0) != (newest[j] == 0)
            for j in range(3 * width):
                change[j] = newest[j] - older[j]
            size = _dot(change[2 * width :], change[2 * width :])
            for other in changes[:back]:
                _subtract(change, _dot(change[2 * width :], other[2 * width :]), other)
            left = _dot(change[2 * width :], change[2 * width :])
            if flips or not left > 1e-14 * size:
                break
            scale = 1 / np.sqrt(left)
            for j in range(3 * width):
                change[j] *= scale
            _subtract(mixed, _dot(mixed[2 * width :], change[2 * width :]), change)
        for j in range(width):
            out[0, index, j], out[1, index, j] = mixed[j], mixed[width + j]


@njit(cache=True, error_model="numpy", fastmath={"contract", "reassoc"})
def step(
    model: Elimination, blocks: Blocks, profile: Any, lams: Floats, starts: Floats, out: Floats
) -> Mask:
    """Minimize the model from each start, which is coefficients and their correlations.

    Returns the blocks that were taken for smooth and passed through a kink.
    """
    order, factor, state = model.order, model.factor, model.state
    smooth, width = len(factor), len(order)
    misses, work, crossed = (
        np.empty(width),
        np.empty(width),
        np.zeros(len(blocks.weights), np.bool_),
    )
    eliminated = np.zeros(width, np.bool_)
    for point in range(len(lams)):
        beta, correlations, lam = starts[0, point], starts[1, point], lams[point]
        _miss(beta, correlations, blocks, profile, lam, misses)
        for row in range(width):
            work[row] = misses[order[row]] if row < smooth else correlations[order[row]]
            eliminated[order[row]] = row < smooth
        for row in range(smooth):
            work[row] /= factor[row, row]
            _subtract(work[row + 1 :], work[row], factor[row, row + 1 :])
        for row in range(smooth, width):
            state.beta[row - smooth], state.correlations[row - smooth] = beta[order[row]], work[row]
        first = sweep(state, model.blocks, profile, lam, 0.0)[0]
        for _ in range(MAX_SWEEPS):
            if not sweep(state, model.blocks, profile, lam, 0.0)[0] > SWEEP_SHARE * first:
                break
        for row in range(smooth, width):
            out[point, order[row]] = state.beta[row - smooth]
            work[row] = state.beta[row - smooth] - beta[order[row]]
        for row in range(smooth - 1, -1, -1):
            work[row] -= _dot(factor[row, row + 1 :], work[row + 1 :])
            work[row] /= factor[row, row]
            out[point, order[row]] = beta[order[row]] + work[row]
        for block in range(len(crossed)):
            if eliminated[blocks.starts[block]]:
                along = 0.0
                for j in range(blocks.starts[block], blocks.starts[block + 1]):
                    along += beta[j] * out[point, j]
                    crossed[block] |= blocks.l1[j] > 0 and beta[j] * out[point, j] <= 0
                crossed[block] |= blocks.weights[block] > 0 and along <= 0
    return crossed


@njit(cache=True, error_model="numpy")
def hessian(
    gram: Floats, beta: Floats, blocks: Blocks, profile: Any, lam: float, support: Indices
) -> Floats:
    """The upper triangle of the objective's Hessian on the support, without its concave part."""
    matrix, block = np.empty((len(support), len(support))), 0
    for row in range(len(support)):
        j = support[row]
        source, target = gram[j], matrix[row]
        for k in range(row, len(support)):
            target[k] = source[support[k]]
        while blocks.starts[block + 1] <= j:
            block += 1
        first, level = blocks.starts[block], lam * blocks.weights[block]
        # A trace of ridge keeps the factor finite where the columns are dependent.
        matrix[row, row] += lam * blocks.l2[j] + 1e-12 * gram[j, j]
        if level > 0:
            norm = block_norm(beta, first, blocks.starts[block + 1])
            along = max(profile(2, norm, level, blocks.a, blocks.b), 0.0)
            across = profile(1, norm, level, blocks.a, blocks.b) / norm
            matrix[row, row] += across * (1 - (beta[j] / norm) ** 2) + along * (beta[j] / norm) ** 2
            for k in range(row + 1, len(support)):
                if support[k] >= blocks.starts[block + 1]:
                    break
                matrix[row, k] += (along - across) * beta[j] * beta[support[k]] / norm**2
    return matrix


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
