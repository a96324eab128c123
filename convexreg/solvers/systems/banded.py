"""Rows within a band, by Givens rotations without square roots (Gentleman 1973).

Differences of order k over a run of L points have the condition number Lᵏ. A Cholesky factor
would square that, and so fail on a cubic trend of a few hundred points. Rotations do not.
"""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Floats, Indices, Matrix
from convexreg.jit import njit
from convexreg.solvers.systems.base import System

#: The widths of the band for which kernels are compiled, each with its loops unrolled.
WIDTHS = (2, 3, 4, 5, 8, 16)
#: Only its length matters, which Numba knows when it compiles.
Lanes = tuple[int, ...]


def spans(matrix: Matrix) -> Indices:
    """How many columns each row reaches across. The rows are sorted, and none is empty."""
    return matrix.indices[matrix.indptr[1:] - 1] - matrix.indices[matrix.indptr[:-1]] + 1


class Banded(System):
    def __init__(self, matrix: Matrix) -> None:
        (count, self.size), widest = matrix.shape, spans(matrix).max(initial=0)
        width = next(width for width in WIDTHS if width >= widest)
        firsts = matrix.indices[matrix.indptr[:-1]]
        rows = np.repeat(np.arange(count), np.diff(matrix.indptr))
        self.entries = np.zeros((count, width))
        self.entries[rows, matrix.indices - firsts[rows]] = matrix.data
        order = np.argsort(firsts, kind="stable")
        self.layout = (0,) * width, order.astype(np.uint32), firsts[order].astype(np.uint32)
        #: The factor R'DR, with D in place of R's unit diagonal.
        self.triangle = np.empty((self.size + width, width))
        self.rotations, self.leftovers = np.empty((count, width, 3)), np.empty(count)

    def factor(self, weights: Floats, diagonal: Floats) -> None:
        self.diagonal, parts = diagonal, (self.triangle, self.rotations, self.leftovers)
        _factor(*self.layout, self.entries, weights, diagonal, *parts)

    def solve(self, forces: Floats, targets: Floats) -> tuple[Floats, Floats]:
        parts = self.triangle, self.rotations, self.leftovers
        return _solve(*self.layout, forces / self.diagonal, targets, *parts)

    def inverse_form(self, columns: Floats) -> Floats:
        halves = _half_solve(self.triangle, columns)
        return halves.T @ halves


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def _factor(
    lanes: Lanes,
    order: Indices,
    firsts: Indices,
    entries: Floats,
    weights: Floats,
    diagonal: Floats,
    triangle: Floats,
    rotations: Floats,
    leftovers: Floats,
) -> None:
    """Rotates each row in turn into the triangle, until only a weight is left over."""
    width, row = len(lanes), np.empty(len(lanes))
    for j in range(len(triangle)):
        triangle[j, 0] = diagonal[j] if j < len(diagonal) else 1.0
        for k in range(1, width):
            triangle[j, k] = 0.0
    for i in range(len(order)):
        weight = weights[order[i]]
        for k in range(width):
            row[k] = entries[order[i], k]
        for lane in range(width):
            j, entry = firsts[i] + lane, row[lane]
            pivot = triangle[j, 0]
            triangle[j, 0] = total = pivot + weight * (entry * entry)
            cosine, sine = pivot / total, weight * entry / total
            weight *= cosine
            for k in range(1, width - lane):
                above, own = triangle[j, k], row[lane + k]
                triangle[j, k], row[lane + k] = cosine * above + sine * own, own - entry * above
            rotations[i, lane, 0], rotations[i, lane, 1] = cosine, sine
            rotations[i, lane, 2] = entry
        leftovers[i] = weight


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def _solve(
    lanes: Lanes,
    order: Indices,
    firsts: Indices,
    anchors: Floats,
    targets: Floats,
    triangle: Floats,
    rotations: Floats,
    leftovers: Floats,
) -> tuple[Floats, Floats]:
    """Least squares. Undoing the rotations gives u, in which weights·(Ax − targets) cancels."""
    width, size = len(lanes), len(anchors)
    x, pulls, u = np.zeros(size + width), np.zeros(size + width), np.empty(len(order))
    for j in range(size):
        x[j] = anchors[j]
    for i in range(len(order)):
        own = targets[order[i]]
        for lane in range(width):
            j = firsts[i] + lane
            above = x[j]
            x[j] = rotations[i, lane, 0] * above + rotations[i, lane, 1] * own
            own -= rotations[i, lane, 2] * above
        u[order[i]] = -leftovers[i] * own
    # Each pass waits on its own last result, so a processor runs two in the time of one.
    for i in range(max(size, len(order)) - 1, -1, -1):
        if i < size:
            total = x[i]
            for k in range(width - 1, 0, -1):
                total -= triangle[i, k] * x[i + k]
            x[i] = total
        if i < len(order):
            own = u[order[i]]
            for lane in range(width - 1, -1, -1):
                j = firsts[i] + lane
                above = pulls[j]
                pulls[j] = rotations[i, lane, 0] * above - rotations[i, lane, 2] * own
                own += rotations[i, lane, 1] * above
            u[order[i]] = own
    return x[:size], u


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def _half_solve(triangle: Floats, columns: Floats) -> Floats:
    """(R'√D)⁻¹ times the columns."""
    found = columns.copy()
    for j in range(len(found)):
        row, scale = found[j], triangle[j, 0] ** -0.5
        for k in range(1, min(triangle.shape[1], len(found) - j)):
            later, entry = found[j + k], triangle[j, k]
            for column in range(len(row)):
                later[column] -= entry * row[column]
        for column in range(len(row)):
            row[column] *= scale
    return found
