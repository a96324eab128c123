"""One quadratic model of the loss, minimized with the penalty at every λ of a batch at once.

Coefficients that stay away from the penalty's kinks are eliminated by Cholesky's method, with the
penalty's own curvature. That leaves a small problem for coordinate descent, and a better
conditioned one. Each point of the batch is a lane, so that all take the time of one or two.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from convexreg.arrays import Floats, Indices, Mask
from convexreg.atoms.profile import shrink
from convexreg.errors import SolverError
from convexreg.jit import njit
from convexreg.penalties.blocks import Blocks
from convexreg.solvers.irls.lanes import (
    LANES,
    less_products,
    load,
    minus,
    over,
    plus,
    root,
    scaled,
    soft,
    store,
    tables,
    times,
)
from convexreg.solvers.irls.trail import miss

#: The sweeps end once their change is this share of the step: the model is no better than that.
SWEEP_SHARE = 2.5e-2
MAX_SWEEPS = 1000
#: The most smooth blocks that are left to coordinate descent, once it takes more than a few sweeps.
MAX_LEFT_SMOOTH, FEW_SWEEPS = 16, 20
#: A block's overshoot rises from 20% towards 100%, and is half-way after so many sweeps.
RAMP = 60
#: A block is smooth while it keeps this share of its largest size in the batch: if it has a kink
#: at 0, and if the penalty also curves around that.
KINK_MARGIN, CURVE_MARGIN = 0.3, 0.5


class Model:
    """`profile` is a pointer, and `linear` says that it is that of a norm."""

    def __init__(
        self, gram: Floats, blocks: Blocks, profile: Any, linear: bool, lams: Floats, points: Floats
    ) -> None:
        self.gram, self.blocks, self.profile, self.linear = gram, blocks, profile, linear
        self.lam, self.beta = lams[len(lams) // 2], points[len(lams) // 2].copy()
        self.smooth: Mask = _smooth_blocks(points, blocks, gram)
        self.factor, self.tables = np.empty_like(gram), tables(4, len(gram) + 4)
        self._eliminate()

    def step(self, lams: Floats, starts: Floats) -> Floats:
        """The minimum at each λ, from a start that is coefficients and their correlations."""
        points, penalty = np.empty(starts.shape[1:]), (self.blocks, self.profile, self.linear)
        while True:
            known = self.factor, self.order, self.count, self.smooth
            held, self.sweeps = _step(*known, *penalty, lams, starts, self.tables, points)
            if held:
                return points
            self._eliminate()

    def review(self, points: Floats) -> None:
        """Eliminate again if many blocks have left their kinks, and descent on them is slow."""
        if self.sweeps <= FEW_SWEEPS:
            return
        smooth = _smooth_blocks(points, self.blocks, self.gram)
        if np.count_nonzero(smooth & ~self.smooth) > MAX_LEFT_SMOOTH:
            self.smooth, self.beta = smooth, points[len(points) // 2].copy()
            self._eliminate()

    def _eliminate(self) -> None:
        smooth = np.repeat(self.smooth, np.diff(self.blocks.starts))
        self.order, self.count = np.argsort(~smooth, kind="stable"), np.count_nonzero(smooth)
        at = self.blocks, self.profile, self.lam, self.beta
        _arrange(self.gram, self.order, self.smooth, *at, self.factor)
        if not _factorize(self.factor, self.count, self.tables[0]):
            raise SolverError("its Hessian is singular")


@njit(cache=True, error_model="numpy")
def _smooth_blocks(points: Floats, blocks: Blocks, gram: Floats) -> Mask:
    """The blocks that stay well away from the penalty's kinks at all these points."""
    smooth = np.empty(len(blocks.weights), np.bool_)
    for block in range(len(smooth)):
        first, end, weight = blocks.starts[block], blocks.starts[block + 1], blocks.weights[block]
        smooth[block] = weight == 0 or _keeps_size(points, first, end, CURVE_MARGIN)
        for j in range(first, end):
            smooth[block] &= blocks.l1[j] == 0 or _keeps_size(points, j, j + 1, KINK_MARGIN)
            smooth[block] &= gram[j, j] > 0
    return smooth


@njit(cache=True)
def _keeps_size(points: Floats, first: int, end: int, share: float) -> bool:
    least, most = np.inf, 0.0
    for point in range(len(points)):
        along = 0.0
        for j in range(first, end):
            along += points[point, j] * points[0, j]
        least, most = min(least, along), max(most, along)
    return least > share * most


@njit(cache=True, error_model="numpy")
def _arrange(
    gram: Floats,
    order: Indices,
    smooth: Mask,
    blocks: Blocks,
    profile: Any,
    lam: float,
    beta: Floats,
    out: Floats,
) -> None:
    """The lower triangle of the Hessian in this order, with the smooth blocks' convex curvature."""
    for i in range(len(order)):
        for j in range(i + 1):
            out[i, j] = gram[np.uintp(order[i]), np.uintp(order[j])]
    place = 0
    for block in range(len(smooth)):
        if not smooth[block]:
            continue
        first, end = blocks.starts[block], blocks.starts[block + 1]
        level, squares, across, bend = lam * blocks.weights[block], 0.0, 0.0, 0.0
        if level > 0:
            for j in range(first, end):
                squares += beta[j] ** 2
            norm = np.sqrt(squares)
            across = profile(1, norm, level, blocks.a, blocks.b) / norm
            bend = (max(profile(2, norm, level, blocks.a, blocks.b), 0.0) - across) / squares
        for i in range(end - first):
            out[place + i, place + i] += lam * blocks.l2[first + i] + across
            for j in range(i + 1):
                out[place + i, place + j] += bend * beta[first + i] * beta[first + j]
        place += end - first


@njit(cache=True, error_model="numpy")
def _factorize(matrix: Floats, count: int, table: Floats) -> bool:
    """Cholesky's method on the first `count` coordinates, which leaves the Schur complement.

    It reads the lower triangle, a lane for each of some rows, and fills both triangles.
    """
    every = np.arange(len(matrix)).astype(np.uintp)
    for first in range(0, len(matrix), LANES):
        end = min(first + LANES, len(matrix))
        for lane in range(LANES):
            for i in range(end):
                table[i, lane] = matrix[first + lane, i] if i <= first + lane < end else 0.0
        for i in range(end):
            done = min(i, count)
            if i >= first:
                for j in range(done):
                    matrix[i, j] = table[j, i - first]
            store(table, i, less_products(load(table, i), matrix, i, table, every, 0, done))
            if i < count:
                if i >= first and not table[i, i - first] > 0:
                    return False
                pivot = matrix[i, i] if i < first else np.sqrt(table[i, i - first])
                store(table, i, scaled(1 / pivot, load(table, i)))
            for j in range(max(i, first), end):
                matrix[i, j] = table[i, j - first]
                if i >= count:
                    matrix[j, i] = table[i, j - first]
    return True


@njit(cache=True, error_model="numpy")
def _step(
    factor: Floats,
    order: Indices,
    count: int,
    smooth: Mask,
    blocks: Blocks,
    profile: Any,
    linear: bool,
    lams: Floats,
    starts: Floats,
    tables: Floats,
    out: Floats,
) -> tuple[bool, int]:
    """Whether no smooth block passed through a kink, and the sweeps. One that did is unmarked."""
    pulls, betas, changes, width = tables[0], tables[1], tables[2], len(order)
    every, misses = np.arange(width).astype(np.uintp), np.empty(width)
    for i in range(width + 4):
        for lane in range(LANES):
            pulls[i, lane] = betas[i, lane] = changes[i, lane] = 0.0
    for lane in range(len(lams)):
        beta, correlations = starts[0, lane], starts[1, lane]
        miss(beta, correlations, blocks, profile, lams[lane], misses)
        for i in range(width):
            own = np.uintp(order[i])
            pulls[i, lane] = misses[own] if i < count else correlations[own]
            betas[i, lane] = beta[own]
        betas[width, lane] = lams[lane]
    for lane in range(LANES):
        betas[width + 1, lane] = 1.0
    for i in range(width):
        pull = less_products(load(pulls, i), factor, i, pulls, every, 0, min(i, count))
        store(pulls, i, scaled(1 / factor[i, i] if i < count else 1.0, pull))
    moving, sweeps = _descend(factor, count, smooth, blocks, profile, linear, tables)
    for i in range(count - 1, -1, -1):
        pull = less_products(load(pulls, i), factor, i, changes, moving, 0, len(moving))
        pull = less_products(pull, factor, i, changes, every, i + 1, count)
        store(changes, i, scaled(1 / factor[i, i], pull))
    held = True
    for lane in range(len(lams)):
        for i in range(width):
            out[lane, np.uintp(order[i])] = betas[i, lane] + changes[i, lane]
        for block in range(len(smooth)):
            if smooth[block]:
                along = 0.0
                for j in range(blocks.starts[block], blocks.starts[block + 1]):
                    product = starts[0, lane, j] * out[lane, j]
                    along += product
                    if product <= 0 and blocks.l1[j] > 0:
                        smooth[block] = held = False
                if along <= 0 and blocks.weights[block] > 0:
                    smooth[block] = held = False
    return held, sweeps


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def _descend(
    factor: Floats,
    count: int,
    smooth: Mask,
    blocks: Blocks,
    profile: Any,
    linear: bool,
    tables: Floats,
) -> tuple[Any, int]:
    """Block coordinate descent on the Schur complement. Returns what has moved, and the sweeps.

    The tables hold the correlations at the start, the start and then λ, the changes, and scratch.
    """
    pulls, betas, changes, targets, width = tables[0], tables[1], tables[2], tables[3], len(factor)
    moving, moved = np.empty(width, np.uintp), 0
    kinked, used = np.empty(len(smooth), np.intp), np.empty(len(smooth), np.bool_)
    places, curvatures, end, left = np.empty_like(kinked), np.empty(len(smooth)), count, 0
    for block in range(len(smooth)):
        if not smooth[block]:
            first, end = end, end + blocks.starts[block + 1] - blocks.starts[block]
            kinked[left], left, places[block], used[block] = block, left + 1, first, False
            curvatures[block] = _largest_eigenvalue(factor, first, end)
    # Rows of `targets` that no coordinate has: squared lengths in the Hessian's norm, and scratch.
    step, swept, factors = width, width + 1, width + 2
    lams, ones, zeros = load(betas, width), load(betas, width + 1), load(changes, width)
    squares, whole = zeros, True
    for i in range(count):
        squares = plus(squares, times(load(pulls, i), load(pulls, i)))
    store(targets, step, squares)
    for sweep in range(MAX_SWEEPS):
        # Each block goes past its minimum: the further, the more sweeps have been needed.
        squares, overshoot = zeros, 2 - 0.8 / (1 + sweep / RAMP)
        for index in range(left):
            block = kinked[index]
            first, curvature, weight = (
                places[block],
                curvatures[block] / overshoot,
                blocks.weights[block],
            )
            shift = blocks.starts[block] - first
            end, l2 = blocks.starts[block + 1] - shift, blocks.l2[first + shift]
            if not (whole or used[block]):
                continue
            size = zeros
            for i in range(first, end):
                pull = less_products(load(pulls, i), factor, i, changes, moving, 0, moved)
                pull = plus(pull, scaled(curvature, plus(load(betas, i), load(changes, i))))
                pull = soft(pull, scaled(blocks.l1[i + shift], lams))
                store(targets, i, pull)
                size = plus(size, times(pull, pull))
            stiffness = plus(scaled(curvature, ones), scaled(l2, lams))
            kept = over(ones, stiffness) if l2 > 0 else scaled(1 / curvature, ones)
            if weight > 0 and linear:
                size = plus(root(size), scaled(1e-150, ones))
                kept = times(kept, over(soft(size, scaled(weight, lams)), size))
            elif weight > 0:
                store(targets, factors, root(size))
                for lane in range(LANES):
                    lam, norm = betas[width, lane], targets[factors, lane]
                    targets[factors, lane] = _kept(
                        profile, blocks, norm, curvature + lam * l2, lam * weight
                    )
                kept = load(targets, factors)
            for i in range(first, end):
                change = minus(times(load(targets, i), kept), load(betas, i))
                further = minus(change, load(changes, i))
                squares = plus(squares, scaled(curvature, times(further, further)))
                store(changes, i, change)
            if not used[block]:
                for i in range(first, end):
                    for lane in range(LANES):
                        used[block] |= changes[i, lane] != 0
                for i in range(first, end * used[block]):
                    moving[moved], moved = i, moved + 1
        store(targets, swept, squares)
        if sweep == 0:
            store(targets, step, plus(load(targets, step), squares))
        settled = True
        for lane in range(LANES):
            settled &= not targets[swept, lane] > SWEEP_SHARE**2 * targets[step, lane]
        if settled and whole:
            break
        whole = settled or sweep % 8 == 2
    return moving[:moved], sweep + 1


@njit(cache=True, error_model="numpy")
def _kept(profile: Any, blocks: Blocks, norm: float, stiffness: float, level: float) -> float:
    """The factor from a block's target to its proximal point."""
    if level == 0 or norm <= profile(1, 0.0, level, blocks.a, blocks.b):
        return 0.0
    return shrink(profile, norm / stiffness, stiffness, level, blocks.a, blocks.b, 0.0) / norm


@njit(cache=True, error_model="numpy")
def _largest_eigenvalue(matrix: Floats, first: int, end: int) -> float:
    """A positive bound on that of a diagonal block: Gershgorin's, or the Frobenius norm."""
    largest, squares = 1e-150, 0.0
    for i in range(first, end):
        total = 0.0
        for j in range(first, end):
            total, squares = total + abs(matrix[i, j]), squares + matrix[i, j] ** 2
        largest = max(largest, total)
    return min(largest, np.sqrt(squares)) if 0 < squares < np.inf else largest
