"""Products with a large dense X whose cost is reading it."""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.jit import njit

#: BLAS first copies the operands of a product that has more multiply-adds than this.
UNPACKED = 1_000_000


def few_products(residuals: Floats, X: Floats) -> Floats:
    """residuals @ X, for so few residuals that copying X would take longer than multiplying."""
    products, step = np.empty((len(residuals), X.shape[1])), UNPACKED // residuals.size // 16 * 16
    if step < 128:
        return residuals @ X
    for first in range(0, X.shape[1], step):
        np.matmul(residuals, X[:, first : first + step], out=products[:, first : first + step])
    return products


def read_only(X: Floats) -> Floats:
    """A view, so that one compiled version of a kernel serves every array."""
    view = X.view()
    view.flags.writeable = False
    return view


@njit(cache=True)
def gather(X: Floats, columns: Indices, out: Floats) -> None:
    """Set `out` to X[:, columns], reading X by rows. `take` checks each index at every row."""
    for i in range(len(X)):
        for k in range(len(columns)):
            out[i, k] = X[i, np.uintp(columns[k])]


@njit(cache=True, fastmath={"reassoc", "contract"})
def residual_products(X: Floats, coef: Floats, response: Floats) -> tuple[float, Floats]:
    """r'r and X'r for r = response − X·coef, in one pass over the rows."""
    n, p = X.shape
    squares, products, quarter = 0.0, np.zeros(p), n // 4
    for i in range(quarter):  # four rows at a time, each the next of its own run through memory
        k, m, o = i + quarter, i + 2 * quarter, i + 3 * quarter
        a = b = c = d = 0.0
        for j in range(p):
            a, b = a + X[i, j] * coef[j], b + X[k, j] * coef[j]
            c, d = c + X[m, j] * coef[j], d + X[o, j] * coef[j]
        a, b, c, d = response[i] - a, response[k] - b, response[m] - c, response[o] - d
        squares += a * a + b * b + c * c + d * d
        for j in range(p):
            products[j] += a * X[i, j] + b * X[k, j] + c * X[m, j] + d * X[o, j]
    for i in range(n - n % 4, n):
        a = 0.0
        for j in range(p):
            a += X[i, j] * coef[j]
        a = response[i] - a
        squares += a * a
        for j in range(p):
            products[j] += a * X[i, j]
    return squares, products
