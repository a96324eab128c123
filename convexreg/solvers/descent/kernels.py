"""Block coordinate descent, with Newton steps on the non-zero coefficients.

Sweeps let blocks in and out. A Newton step is solved by conjugate gradients, only as far as the
support can be trusted. `correlations` is always Z'r at `beta`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.atoms.profile import shrink
from convexreg.jit import inner, njit
from convexreg.penalties.blocks import Blocks
from convexreg.solvers.descent.face import Face, curve, extend, load, precondition, remove
from convexreg.solvers.descent.gram import FAST, Gram, index, multiply

MAX_SWEEPS = 2000
#: The share of the gradient that a Newton step may leave, where its model is not exact.
LOOSE = 1e-3
#: While Newton steps succeed, a sweep leaves them the blocks that would change by less than this.
LAZY = 0.2
# The entries of State.counts: the λ in hand; the sweeps at that λ, and at all; and the steps of
# conjugate gradients that a fresh factor would have saved, or −1 for one that is yet to be used.
POINT, SWEEPS, ALL_SWEEPS, WASTED = 0, 1, 2, 3


class State(NamedTuple):
    """In the order of the blocks' columns."""

    gram: Gram
    beta: Floats
    correlations: Floats
    curvatures: Floats  # for each block, a bound on its largest eigenvalue
    block_of: Indices
    counts: Indices
    # The rest is scratch.
    step: Floats
    image: Floats
    columns: Indices


def start(gram: Gram, xty: Floats, blocks: Blocks) -> State:
    """The state at β = 0. It takes over `xty`."""
    size, sizes = len(xty), np.diff(blocks.starts)
    curvatures = gram.diagonal if len(sizes) == size else gram.block_bounds(blocks.starts)
    block_of, counts = np.arange(len(sizes)).repeat(sizes), np.zeros(4, np.intp)
    beta, step, image = np.zeros((3, size))
    scratch = step, image, np.empty(size, np.intp)
    return State(gram, beta, xty, curvatures, block_of, counts, *scratch)


@njit(cache=True, error_model="numpy", _nrt=False)
def descend(
    state: State,
    face: Face,
    blocks: Blocks,
    profile: Any,
    lams: Floats,
    targets: Floats,
    betas: Floats,
    scratch: Floats,
    work: Any,
) -> bool:
    """Fill `betas` at each λ after the first, whose β is given. False asks for a new factor.

    A point has converged once no block would change the fitted values by more than its target.
    `scratch` has four rows and `work` is float32, each with room for the columns and the slots.
    """
    beta, counts, curved = state.beta, state.counts, False
    for weight in blocks.weights:
        curved |= weight > 0
    for point in range(counts[POINT], len(lams)):
        lam = lams[point]
        if counts[SWEEPS] == 0 and _extrapolate(state, lams, betas, point):
            _try_step(state, blocks, profile, lam, scratch)
        previous, lazy, bold = np.inf, point > 1 or counts[SWEEPS] > 0, counts[SWEEPS] < 30
        while counts[SWEEPS] < MAX_SWEEPS:
            change, relative, crossed, active = sweep(state, blocks, profile, lam, LAZY * lazy)
            counts[SWEEPS], counts[ALL_SWEEPS] = counts[SWEEPS] + 1, counts[ALL_SWEEPS] + 1
            # The blocks' errors add up in the gap.
            target = targets[point] / max(np.sqrt(active) / 4, 1.0)
            if not change > target:
                break
            rate, previous = change / previous, change
            if counts[WASTED] >= 0 and counts[SWEEPS] < 30:
                # Sweeps are the cheaper way to a support that is far off, and some need no more.
                swift = not lazy and rate ** (4 + active / 100) * change < target
                if swift or crossed > 8 + active / 10:
                    lazy = False
                    continue
            if len(state.gram.dense) == 0:
                reset_face(state, face, blocks, profile, lam)
            elif not _follow_support(state, face, blocks, profile, lam, work):
                return False
            share = LOOSE if crossed else min(LOOSE, relative) if curved else 0.0
            _newton_step(state, face, blocks, profile, lam, share, target, bold, scratch, work)
            whole = _try_step(state, blocks, profile, lam, scratch)
            lazy, bold = whole and rate < 0.5, bold and whole
        for j in range(len(beta)):
            betas[point, j] = beta[j]
        counts[POINT], counts[SWEEPS] = point + 1, 0
    return True


@inner(error_model="numpy")
def _extrapolate(state: State, lams: Floats, betas: Floats, point: int) -> bool:
    """Set `step` by a line through the last two points, or a curve through more of one support."""
    beta, step, first = state.beta, state.step, point - 1
    while first > max(point - 5, 0) and 0 < abs(lams[first - 1] - lams[first]) < np.inf:
        differs = False
        for j in range(len(beta)):
            differs |= (betas[first - 1, j] == 0) != (beta[j] == 0)
        if differs and first < point - 1:
            break
        first -= 1
        if differs:
            break
    for j in range(len(beta)):
        step[j] = 0.0
    for known in range(first, point - 1):
        weight = 1.0  # Lagrange's
        for other in range(first, point):
            if other != known:
                weight *= (lams[point] - lams[other]) / (lams[known] - lams[other])
        for j in range(len(beta)):
            step[j] += weight * (betas[known, j] - beta[j]) if beta[j] != 0 else 0.0
    return first < point - 1


@inner(error_model="numpy", fastmath={"contract"})
def sweep(
    state: State, blocks: Blocks, profile: Any, lam: float, lazy: float
) -> tuple[float, float, int, int]:
    """One proximal step for each block, unless that changes it by less than a `lazy` share.

    Returns the largest change in the fitted values, and as a share of its block; how many blocks
    crossed to or from 0; and how many are not 0.
    """
    beta, correlations, targets = state.beta, state.correlations, state.step
    dense, _, entries, rows, values, shifts, fitted = state.gram
    starts, l1, l2 = blocks.starts, blocks.l1, blocks.l2
    largest, relative, crossed, active = 0.0, 0.0, 0, 0
    for block in range(len(blocks.weights)):
        first, end = index(starts[block]), index(starts[block + 1])
        curvature, squares, before = state.curvatures[block], 0.0, 0.0
        for j in range(first, end):
            pull = curvature * beta[j] + correlations[j]
            if len(dense) == 0:  # `correlations` is brought up to date after the sweep
                pull += shifts[j] * fitted[-1]
                for entry in range(entries[j], entries[j + index(1)]):
                    pull -= values[entry] * fitted[rows[entry]]
            targets[j] = np.copysign(max(abs(pull) - lam * l1[j], 0.0), pull)
            squares, before = squares + targets[j] ** 2, max(before, abs(beta[j]))
        if squares == 0 and before == 0:
            continue
        stiffness, level = curvature + lam * l2[first], lam * blocks.weights[block]
        factor = 1 / stiffness if stiffness > 0 else 0.0
        if level > 0 and squares > 0:
            norm, at_zero = np.sqrt(squares), profile(1, 0.0, level, blocks.a, blocks.b)
            # An infinite slope at 0 holds a coefficient that is there, but no other.
            if norm <= at_zero and (at_zero < np.inf or before == 0):
                factor = 0.0
            else:
                size = shrink(profile, norm * factor, stiffness, level, blocks.a, blocks.b, 0.0)
                factor = size / norm
        most, crosses = 0.0, False
        for j in range(first, end):
            targets[j] *= factor
            most = max(most, abs(targets[j] - beta[j]))
            crosses |= (targets[j] == 0) != (beta[j] == 0)
        crossed, active = crossed + crosses, active + (factor * squares > 0)
        if most > relative * before:
            relative = most / before
        if not crosses and most < lazy * before and factor * stiffness > 0.01:
            largest = max(largest, (most / factor) ** 2 / curvature)
            continue
        largest = max(largest, most * most * curvature)
        for j in range(first, end):
            change, beta[j] = targets[j] - beta[j], targets[j]
            if change != 0 and len(dense):
                for i in range(len(beta)):
                    correlations[i] -= change * dense[j, i]
            elif change != 0:
                fitted[-1] += change * shifts[j]
                for entry in range(entries[j], entries[j + index(1)]):
                    fitted[rows[entry]] += change * values[entry]
    if len(dense) == 0:
        multiply(state.gram, state.columns[:0], targets, state.image)
        for j in range(len(beta)):
            correlations[j] -= state.image[j]
    return np.sqrt(largest), relative, crossed, active


@inner(error_model="numpy")
def _follow_support(
    state: State, face: Face, blocks: Blocks, profile: Any, lam: float, work: Any
) -> bool:
    """Give the face the non-zero columns. False if a new factor would cost less than this one."""
    beta, held, size = state.beta, state.image, face.size[0]
    changes, entering = 0, 0
    for j in range(len(beta)):
        held[j] = 0.0
    for slot in range(size):
        if face.scales[slot] != 0:
            held[face.columns[slot]] = 1.0
            changes += beta[face.columns[slot]] == 0
    for j in range(len(beta)):
        if beta[j] != 0 and not held[j]:
            state.columns[entering], entering = j, entering + 1
    cost = 4 + size / 45  # of a factor, in steps of conjugate gradients
    if size + entering > len(face.columns) or changes + entering / 3 > 1.5 * cost:
        return False
    if state.counts[WASTED] > 2 * cost:
        return False
    for slot in range(size):
        if face.scales[slot] != 0 and beta[face.columns[slot]] == 0:
            remove(face, slot, work)
    for k in range(entering):
        face.columns[size + k], face.scales[size + k] = state.columns[k], 1.0
    face.size[0] = size + entering
    load(face, state.gram.dense, size)
    _linearize(state, face, blocks, profile, lam)
    for slot in range(size, size + entering):
        extend(face, slot, work)
    return True


@njit(cache=True, error_model="numpy", _nrt=False)
def reset_face(state: State, face: Face, blocks: Blocks, profile: Any, lam: float) -> None:
    """The non-zero columns in order, with no factor but their diagonal."""
    size = 0
    for j in range(len(state.beta)):
        if state.beta[j] != 0:
            face.columns[size], face.scales[size], size = j, 1.0, size + 1
    face.size[0] = size
    load(face, state.gram.dense, size - size)
    _linearize(state, face, blocks, profile, lam)
    for slot in range(size):
        own = max(face.diagonal[slot] + face.bend[slot] * face.unit[slot] ** 2, 0.0)
        face.scales[slot] = 1 / np.sqrt(state.gram.diagonal[face.columns[slot]] + own)


@njit(error_model="numpy", _nrt=False)
def _linearize(state: State, face: Face, blocks: Blocks, profile: Any, lam: float) -> None:
    """Give the face the penalty's Hessian, and the negative gradient."""
    beta, starts, known = state.beta, blocks.starts, -1
    norm = along = across = 0.0
    for slot in range(face.size[0]):
        face.diagonal[slot] = face.bend[slot] = face.unit[slot] = face.residual[slot] = 0.0
        j = face.columns[slot]
        face.blocks[slot] = block = state.block_of[j]
        if face.scales[slot] == 0:
            continue
        face.give[slot] = 1.0
        diagonal, level = lam * blocks.l2[j], lam * blocks.weights[block]
        slope = diagonal * beta[j] + lam * np.copysign(blocks.l1[j], beta[j])
        if level > 0:
            if block != known:
                norm, known = block_norm(beta, starts[block], starts[block + 1]), block
                across = profile(1, norm, level, blocks.a, blocks.b) / norm
                along = profile(2, norm, level, blocks.a, blocks.b)
            slope += across * beta[j]
            own = along
            if starts[block + 1] - starts[block] > 1:
                own, face.bend[slot], face.unit[slot] = across, along - across, beta[j] / norm
            diagonal += own
            if own > 0:
                face.give[slot] = 1 / np.sqrt(1 + min(own / state.curvatures[block], 1e100))
        face.diagonal[slot], face.residual[slot] = diagonal, state.correlations[j] - slope


@inner(error_model="numpy", fastmath=FAST)
def _newton_step(
    state: State,
    face: Face,
    blocks: Blocks,
    profile: Any,
    lam: float,
    share: float,
    target: float,
    bold: bool,
    scratch: Floats,
    work: Any,
) -> None:
    """Set `step`, leaving this share of the gradient. If `bold`, what crosses 0 is held there."""
    size, residual, scales, step = face.size[0], face.residual, face.scales, state.step
    x, direction, other, along = scratch[0], scratch[1], scratch[2], scratch[3]
    sums = along[: len(blocks.weights) * (len(blocks.weights) < len(step))]
    for j in range(len(step)):
        step[j] = 0.0
    turning = np.bool_(False)  # a literal would compile `precondition` a second time
    for i in range(size):
        x[i] = direction[i] = 0.0
        turning |= face.give[i] < 1
    goal = check = previous = 0.0
    factored, steps, holds = len(face.factor) > 0, 0, 8 * bold
    while steps < (30 + size // 20 if factored else 2000):
        squares = 0.0
        for i in range(size):
            squares += (residual[i] * scales[i]) ** 2
        if steps == 0:
            goal = max(share**2 * squares, min(target**2 * (1 + size / 10) / 4, squares / 100))
            check = squares / 1000
        if holds and squares <= max(check, goal):
            check = squares / 1e4
            if _hold_crossings(state, face, blocks, profile, lam, x, other, along, work):
                curve(face, state.gram, other, sums, direction)
                for i in range(size):
                    residual[i] -= direction[i]
                previous, holds, check = 0.0, holds - 1, 0.0
                continue
        if not goal < squares < np.inf:
            break
        check = check or squares / 1000
        precondition(face, residual, np.sqrt(squares), turning, work, other)
        product = 0.0
        for i in range(size):
            product += other[i] * residual[i]
        carried = product / previous if previous else 0.0
        for i in range(size):
            direction[i] = other[i] + carried * direction[i]
        curvature, previous, steps = (
            curve(face, state.gram, direction, sums, other),
            product,
            steps + 1,
        )
        length = product / curvature if curvature > 0 else 1.0
        if not abs(length * product) < np.inf:
            steps += 100  # the factor is spoilt
            break
        for i in range(size):
            x[i] += length * direction[i]
            residual[i] -= length * other[i]
        if curvature <= 0:
            break
    for i in range(size):
        if scales[i] != 0:
            step[face.columns[i]] = x[i]
    needed = 1 + (share < LOOSE) + 8 * bold - holds
    state.counts[WASTED] = max(state.counts[WASTED], 0) + max(steps - needed, 0)


@inner(error_model="numpy")
def _hold_crossings(
    state: State,
    face: Face,
    blocks: Blocks,
    profile: Any,
    lam: float,
    x: Floats,
    change: Floats,
    along: Floats,
    work: Any,
) -> bool:
    """Take off the face what x carries through a kink. `change` brings that back to 0."""
    beta, columns, found = state.beta, face.columns, False
    for block in range(len(blocks.weights)):
        along[block] = 0.0
    for i in range(face.size[0]):
        if face.scales[i] != 0:
            along[face.blocks[i]] += beta[columns[i]] * (beta[columns[i]] + x[i])
    for i in range(face.size[0]):
        change[i], j = 0.0, columns[i]
        if face.scales[i] == 0:
            continue
        level = lam * blocks.weights[face.blocks[i]]
        crosses = blocks.l1[j] > 0 and beta[j] * (beta[j] + x[i]) < 0
        if level > 0 and along[face.blocks[i]] < 0:
            crosses |= profile(1, 0.0, level, blocks.a, blocks.b) > 0
        if crosses:
            change[i], state.step[j], x[i], found = -beta[j] - x[i], -beta[j], 0.0, True
            remove(face, i, work)
    return found


@inner(error_model="numpy", fastmath=FAST)
def _try_step(state: State, blocks: Blocks, profile: Any, lam: float, scratch: Floats) -> bool:
    """Move along `step` if that lowers the objective. Whatever would pass through 0 stops there.

    Returns whether it took the whole step.
    """
    beta, step, image, columns = state.beta, state.step, state.image, state.columns
    moved, changes, length = scratch[0], scratch[1], 1.0
    for _ in range(5):
        cost, scale, first_stop, count = 0.0, 0.0, length / 4, 0
        for block in range(len(blocks.weights)):
            first, end = index(blocks.starts[block]), index(blocks.starts[block + 1])
            level, before, after, along = lam * blocks.weights[block], 0.0, 0.0, 0.0
            for j in range(first, end):
                before, along = before + beta[j] ** 2, along + beta[j] * step[j]
            if before == 0:
                continue
            for j in range(first, end):
                stop = -before / along if level > 0 and along < 0 else np.inf
                if blocks.l1[j] > 0 and beta[j] * step[j] < 0:
                    stop = min(stop, -beta[j] / step[j])
                first_stop = min(first_stop, stop)
                new = beta[j] + length * step[j] if length < stop else 0.0
                cost += lam * blocks.l1[j] * (abs(new) - abs(beta[j]))
                cost += lam * blocks.l2[j] * (new - beta[j]) * (new + beta[j]) / 2
                columns[count], moved[count], changes[count] = j, new, new - beta[j]
                after, count = after + new * new, count + (new != beta[j])
            if level > 0:
                value = profile(0, np.sqrt(before), level, blocks.a, blocks.b)
                cost += profile(0, np.sqrt(after), level, blocks.a, blocks.b) - value
                scale += value
        multiply(state.gram, columns[:count], changes, image)
        for k in range(count):
            cost += changes[k] * (image[columns[k]] / 2 - state.correlations[columns[k]])
        if cost <= 1e-15 * scale:
            for k in range(count):
                beta[columns[k]] = moved[k]
            for j in range(len(beta)):
                state.correlations[j] -= image[j]
            return length == 1
        length = first_stop
    return False


@njit(cache=True, inline="always")
def block_norm(vector: Floats, first: int, end: int) -> float:
    squares = 0.0
    for j in range(first, end):
        squares += vector[j] ** 2
    return np.sqrt(squares)
