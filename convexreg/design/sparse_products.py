"""The product that checks a whole path against every column of a sparse X."""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Floats, Indices, Matrix
from convexreg.jit import njit

# So many residuals fill one cache line for each row of X.
LANES = 8


def scaled_products(residuals: Floats, X: Matrix, scales: Floats) -> Floats:
    """(residuals @ X) * scales, with a row for each point.

    SciPy would fetch every point's residual for each entry, from far beyond the cache, and
    return the transpose.
    """
    X = X.tocsc()
    count, starts, rows = len(residuals), X.indptr, X.indices.view(f"u{X.indices.itemsize}")
    products, lanes = np.empty((count, X.shape[1])), _aligned_zeros(X.shape[0])
    for first in range(0, count, LANES):
        batch = slice(first, first + LANES)
        lanes[:, : len(products[batch])] = residuals[batch].T
        _multiply(lanes, starts, rows, X.data, scales, products[batch])
    return products


def _aligned_zeros(rows: int) -> Floats:
    """Rows that each start a cache line."""
    room = np.zeros((rows + 1) * LANES)
    skip = -room.ctypes.data // room.itemsize % LANES
    return room[skip : skip + rows * LANES].reshape(rows, LANES)


@njit(cache=True, nogil=True, fastmath={"contract"})
def _multiply(
    lanes: Floats, starts: Indices, rows: Indices, values: Floats, scales: Floats, out: Floats
) -> None:
    for j in range(len(scales)):
        # Eight names, not an array, so that the sums stay in registers.
        a = b = c = d = e = f = g = h = 0.0
        for entry in range(np.uintp(starts[j]), np.uintp(starts[j + 1])):
            r, x = lanes[rows[entry]], values[entry]
            a, b, c, d = a + x * r[0], b + x * r[1], c + x * r[2], d + x * r[3]
            e, f, g, h = e + x * r[4], f + x * r[5], g + x * r[6], h + x * r[7]
        sums = (a, b, c, d, e, f, g, h)
        for point in range(len(out)):
            out[point, j] = sums[point] * scales[j]
