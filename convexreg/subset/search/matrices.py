"""Updates of the two symmetric matrices that a node keeps. Position 0 of each is the response.

`gram` holds the inner products of y and the free columns, once the chosen columns are projected
out: gram[0, 0] is the RSS with no free column. `inverse` inverts its free block, and is bordered
by the coefficients and minus the RSS with every free column. They mirror each other: choosing a
column eliminates it from `gram` and merely deletes it from `inverse`, and barring it does the
reverse. Only lower triangles are kept.

Rounding. Elimination is backward stable: its results are exact for a matrix that is off by a few
ulps of the diagonal. So the diagonal of `gram` starts lower, and that of `inverse` higher, by more
than this. Every RSS read from either is then at most the true one, however ill-conditioned the
columns are, and a pivot that is not positive says "unknown".
"""

import numpy as np

from convexreg.arrays import EPSILON
from convexreg.subset.search.data import kernel, part

MAX_INFLATION = 1e11  # the largest variance inflation at which an inverse is still of use
LANES = 8  # rows are padded to whole vectors, which spares the inner loops a scalar remainder


@part
def padded(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


@part
def eliminate(matrix: np.ndarray, last: int) -> None:
    """Replace the block before position `last` by its Schur complement."""
    scale = 1 / matrix[last, last]
    for i in range(last):
        factor = matrix[last, i] * scale
        for j in range(padded(i + 1)):
            matrix[i, j] -= factor * matrix[last, j]


@part
def copy_triangle(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for i in range(count):
        for j in range(padded(i + 1)):
            target[i, j] = source[i, j]


@part
def mirror(matrix: np.ndarray, count: int) -> None:
    """Fill in the upper triangle, for code that reads whole rows."""
    for i in range(count):
        for j in range(i):
            matrix[j, i] = matrix[i, j]


@part
def swap(matrix: np.ndarray, count: int, a: int, b: int) -> None:
    """Exchange the positions a < b."""
    matrix[a, a], matrix[b, b] = matrix[b, b], matrix[a, a]
    for j in range(a):
        matrix[a, j], matrix[b, j] = matrix[b, j], matrix[a, j]
    for j in range(a + 1, b):
        matrix[j, a], matrix[b, j] = matrix[b, j], matrix[j, a]
    for i in range(b + 1, count):
        matrix[i, a], matrix[i, b] = matrix[i, b], matrix[i, a]


@part
def group_effects(matrix: np.ndarray, edges: np.ndarray, groups: int, effects: np.ndarray) -> None:
    """How far eliminating each group would lower matrix[0, 0]; inf where that is unknown.

    In `gram` this is the gain from choosing the group, in `inverse` the cost of barring it.
    """
    for g in range(groups):
        first, width = edges[g], edges[g + 1] - edges[g]
        if width > 1:
            effects[g] = block_effect(matrix, first, width)
        elif matrix[first, first] > 0:
            effects[g] = matrix[first, 0] * matrix[first, 0] / matrix[first, first]
        else:
            effects[g] = np.inf


@kernel
def block_effect(matrix: np.ndarray, first: int, width: int) -> float:
    block = np.zeros((width + 1, padded(width + 1)))
    for i in range(width):
        block[i + 1, 0] = matrix[first + i, 0]
        for j in range(i + 1):
            block[i + 1, j + 1] = matrix[first + i, first + j]
    for last in range(width, 0, -1):
        if not block[last, last] > 0:
            return np.inf
        eliminate(block, last)
    return -block[0, 0]


@kernel
def invert(gram: np.ndarray, inverse: np.ndarray, count: int, shift: float) -> int:
    """Fill `inverse` and return 0, or return the position of a nearly dependent column."""
    # With L the free block's Cholesky factor, `lower` ends as L⁻¹, and L⁻¹X'y in column 0. Until
    # then, its entries right of the diagonal hold the part of L' that later rows still need.
    lower, row = np.zeros((count, padded(count))), np.zeros(padded(count))
    for j in range(1, count):
        for i in range(count):
            row[i] = gram[i, j] if i >= j else 0.0
        row[0] = gram[j, 0]
        for b in range(1, j):
            factor = lower[b, j]
            for i in range(len(row)):
                row[i] -= factor * lower[b, i]
        if not row[j] * MAX_INFLATION > gram[j, j]:
            return j
        scale = 1 / np.sqrt(row[j])
        row[j] = 1.0
        for b in range(1, j):
            lower[b, j] = 0.0
        for i in range(count):
            lower[j, i] = row[i] * scale
    worst, inflation = 0, 1.0
    for j in range(count):
        for i in range(len(row)):
            inverse[j, i] = 0.0
        for b in range(j if j > 0 else 1, count):
            factor = lower[b, j]
            for i in range(padded(j + 1)):
                inverse[j, i] += factor * lower[b, i]
        if j > 0 and inverse[j, j] * gram[j, j] > inflation:
            worst, inflation = j, inverse[j, j] * gram[j, j]
        inverse[j, j] *= 1 + shift
    # Inverting L, unlike eliminating, errs in proportion to its condition number.
    inverse[0, 0] -= gram[0, 0] * (1 - count * EPSILON * np.sqrt(inflation))
    return worst if inflation > MAX_INFLATION else 0
