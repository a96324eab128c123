"""Block coordinate descent on a Gram matrix, with Newton steps on the support.

`correlations` is always Z'r at `beta`. The Newton steps use a Cholesky factor that may be
from an earlier support or λ; it is renewed only when that costs less than descending on.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.atoms.profile import shrink
from convexreg.jit import njit
from convexreg.penalties.blocks import Blocks

#: The fitted values' largest change in a sweep, as a share of ‖y‖, that counts as none.
TOLERANCE = 2e-12


class State(NamedTuple):
    """In the order of the blocks' columns."""

    gram: Floats
    beta: Floats
    correlations: Floats
    curvatures: Floats  # for each block, a bound on its largest eigenvalue
    step: Floats  # scratch, like `image`
    image: Floats


def start(gram: Floats, xty: Floats, beta: Floats, blocks: Blocks) -> State:
    curvatures = _curvatures(gram, blocks.starts)
    return State(
        gram, beta, xty - gram @ beta, curvatures, np.zeros_like(beta), np.zeros_like(beta)
    )


@njit(cache=True, error_model="numpy")
def descend(
    state: State,
    blocks: Blocks,
    profile: Any,
    lam: float,
    y_norm: float,
    factor: Floats,
    support: Indices,
    max_sweeps: int,
    patience: int,
) -> tuple[bool, int]:
    """Sweep until converged, or until a new factor would pay. Returns which, and the sweeps.

    `patience` counts the new factors that did not pay, and delays the next.
    """
    previous, target = np.inf, TOLERANCE * y_norm
    for sweeps in range(1, max_sweeps + 1):
        change, active = sweep(state, blocks, profile, lam)
        if change <= target:
            return True, sweeps
        if sweeps > 2:
            remaining = np.log(target / change) / np.log(min(change / previous, 0.9999))
            # In multiply-adds of a sweep: a factorization runs faster but has a fixed cost.
            each = active * len(state.beta) + 2 * len(support) ** 2 + 30 * len(state.beta)
            worth = (active**3 / 40 + 12 * active**2 + 2e5) / each
            if remaining + sweeps / 2 - 4 > worth and sweeps > min(patience / 3, 2) * worth:
                return False, sweeps
        previous = change
        if len(support):
            _newton_direction(state, blocks, profile, lam, factor, support)
            try_step(state, blocks, profile, lam)
    return False, max_sweeps


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def sweep(state: State, blocks: Blocks, profile: Any, lam: float) -> tuple[float, int]:
    """One proximal step for each block. Returns the largest change and the non-zeros' count."""
    beta, correlations, targets, gram = state.beta, state.correlations, state.step, state.gram
    starts, l1, l2 = blocks.starts, blocks.l1, blocks.l2
    largest, active = 0.0, 0
    for block in range(len(blocks.weights)):
        first, end, curvature = starts[block], starts[block + 1], state.curvatures[block]
        stiffness, squares = curvature + lam * l2[first], 0.0
        for j in range(first, end):
            pull = curvature * beta[j] + correlations[j]
            targets[j] = np.copysign(max(abs(pull) - lam * l1[j], 0.0), pull)
            squares += targets[j] ** 2
        factor, level = 1 / stiffness if stiffness > 0 else 0.0, lam * blocks.weights[block]
        if level > 0 and squares > 0:
            norm, at_zero = np.sqrt(squares), profile(1, 0.0, level, blocks.a, blocks.b)
            # An infinite slope at 0 holds a coefficient that is there, but no other.
            if norm <= at_zero and (at_zero < np.inf or beta[first] == 0):
                factor = 0.0
            else:
                factor = shrink(profile, norm * factor, stiffness, level, blocks.a, blocks.b) / norm
        for j in range(first, end):
            change = targets[j] * factor - beta[j]
            if change != 0:
                beta[j] = targets[j] * factor
                for i in range(len(beta)):
                    correlations[i] -= change * gram[j, i]
                largest = max(largest, change * change * curvature)
            active += beta[j] != 0
    return np.sqrt(largest), active


@njit(cache=True, error_model="numpy", fastmath={"contract", "reassoc"})
def _newton_direction(
    state: State, blocks: Blocks, profile: Any, lam: float, factor: Floats, support: Indices
) -> None:
    """Set `step` to the factor's solve of the negative gradient, on what is still non-zero."""
    beta, step, solved = state.beta, state.step, state.image
    for block in range(len(blocks.weights)):
        first, end = blocks.starts[block], blocks.starts[block + 1]
        norm, level = _norm(beta, first, end), lam * blocks.weights[block]
        radial = profile(1, norm, level, blocks.a, blocks.b) / norm if norm * level > 0 else 0.0
        for j in range(first, end):
            slope = (radial + lam * blocks.l2[j]) * beta[j] + lam * np.copysign(
                blocks.l1[j], beta[j]
            )
            step[j] = state.correlations[j] - slope if beta[j] != 0 else 0.0
    # The Hessian is factor' @ factor, with `factor` upper triangular.
    size = len(support)
    for row in range(size):
        solved[row] = step[support[row]]
    for row in range(size):
        solved[row] /= factor[row, row]
        value, entries, rest = solved[row], factor[row, row + 1 :], solved[row + 1 :]
        for k in range(len(entries)):
            rest[k] -= entries[k] * value
    for j in range(len(step)):
        step[j] = 0.0
    for row in range(size - 1, -1, -1):
        total, entries, rest = solved[row], factor[row, row + 1 :], solved[row + 1 :]
        for k in range(len(entries)):
            total -= entries[k] * rest[k]
        solved[row] = total / factor[row, row]
        if beta[support[row]] != 0:
            step[support[row]] = solved[row]


@njit(cache=True, error_model="numpy", fastmath={"contract", "reassoc"})
def try_step(state: State, blocks: Blocks, profile: Any, lam: float) -> None:
    """Move along `step` if that lowers the objective. Whatever would pass through 0 stops there."""
    beta, step, image, gram = state.beta, state.step, state.image, state.gram
    moved, length = np.empty(len(beta)), 1.0
    for _ in range(5):
        cost, scale, first_stop = 0.0, 0.0, length / 4
        for block in range(len(blocks.weights)):
            first, end = blocks.starts[block], blocks.starts[block + 1]
            level, norm, along = lam * blocks.weights[block], _norm(beta, first, end), 0.0
            for j in range(first, end):
                along += beta[j] * step[j]
            for j in range(first, end):
                stop = -norm * norm / along if level > 0 and along < 0 else np.inf
                if blocks.l1[j] > 0 and beta[j] * step[j] < 0:
                    stop = min(stop, -beta[j] / step[j])
                first_stop = min(first_stop, stop)
                moved[j] = beta[j] + length * step[j] if length < stop else 0.0
                cost += lam * blocks.l1[j] * (abs(moved[j]) - abs(beta[j]))
                cost += lam * blocks.l2[j] * (moved[j] - beta[j]) * (moved[j] + beta[j]) / 2
            if norm * level > 0:
                before = profile(0, norm, level, blocks.a, blocks.b)
                cost += profile(0, _norm(moved, first, end), level, blocks.a, blocks.b) - before
                scale += before
        for i in range(len(beta)):
            image[i] = 0.0
        for j in range(len(beta)):
            change = moved[j] - beta[j]
            if change != 0:
                for i in range(len(beta)):
                    image[i] += change * gram[j, i]
        for j in range(len(beta)):
            cost += (moved[j] - beta[j]) * (image[j] / 2 - state.correlations[j])
        if cost <= 1e-15 * scale:
            for j in range(len(beta)):
                beta[j] = moved[j]
                state.correlations[j] -= image[j]
            return
        length = first_stop


@njit(cache=True, error_model="numpy")
def hessian(
    state: State, blocks: Blocks, profile: Any, lam: float, support: Indices, floor: float
) -> Floats:
    """The upper triangle of the objective's Hessian on the support, with φ'' at least `floor`."""
    beta, matrix, block = state.beta, np.empty((len(support), len(support))), 0
    for row in range(len(support)):
        j = support[row]
        source, target = state.gram[j], matrix[row]
        for k in range(row, len(support)):
            target[k] = source[support[k]]
        while blocks.starts[block + 1] <= j:
            block += 1
        first, level = blocks.starts[block], lam * blocks.weights[block]
        # A trace of ridge keeps the factor finite where the columns are dependent.
        matrix[row, row] += lam * blocks.l2[j] + 1e-12 * state.gram[j, j]
        if level > 0:
            norm = _norm(beta, first, blocks.starts[block + 1])
            along = max(profile(2, norm, level, blocks.a, blocks.b), floor)
            across = profile(1, norm, level, blocks.a, blocks.b) / norm
            matrix[row, row] += across * (1 - (beta[j] / norm) ** 2) + along * (beta[j] / norm) ** 2
            for k in range(row + 1, len(support)):
                if support[k] >= blocks.starts[block + 1]:
                    break
                matrix[row, k] += (along - across) * beta[j] * beta[support[k]] / norm**2
    return matrix


@njit(cache=True, inline="always")
def _norm(vector: Floats, first: int, end: int) -> float:
    squares = 0.0
    for j in range(first, end):
        squares += vector[j] ** 2
    return np.sqrt(squares)


@njit(cache=True)
def _curvatures(gram: Floats, starts: Indices) -> Floats:
    """Gershgorin's bound for each diagonal block."""
    bounds = np.zeros(len(starts) - 1)
    for block in range(len(bounds)):
        for j in range(starts[block], starts[block + 1]):
            total = 0.0
            for i in range(starts[block], starts[block + 1]):
                total += abs(gram[j, i])
            bounds[block] = max(bounds[block], total)
    return bounds
