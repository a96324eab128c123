"""Products with a large dense X whose cost is reading it."""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.jit import njit
from convexreg.threads import READ, in_parts

#: OpenBLAS first copies the operands of a product that has more multiply-adds than this; or if
#: X is stored by columns, more entries than that.
UNPACKED, UNPACKED_ENTRIES = 1_000_000, 1200


def few_products(residuals: Floats, X: Floats) -> Floats:
    """residuals @ X, for so few residuals that copying X would take longer than multiplying."""
    products, step = np.empty((len(residuals), X.shape[1])), UNPACKED // residuals.size
    if X.flags.f_contiguous:
        step = min(step, UNPACKED_ENTRIES // len(residuals))
    if (step := step // 16 * 16) < 128:
        return np.matmul(residuals, X, out=products)

    def multiply(part: slice) -> None:
        for first in range(part.start, part.stop, step):
            block = slice(first, min(first + step, part.stop))
            np.matmul(residuals, X[:, block], out=products[:, block])

    in_parts(multiply, X.shape[1], READ * X.size)
    return products


def gather(X: Floats, columns: Indices) -> Floats:
    """X[:, columns], reading X by rows. `take` checks each index at every row."""
    X, part = read_only(X), np.empty((len(X), len(columns)))
    cost = READ * min(X.size, 8 * part.size)  # memory comes in lines of eight entries
    in_parts(lambda rows: _gather(X[rows], columns, part[rows]), len(X), cost)
    return part


def residual_products(X: Floats, coef: Floats, response: Floats) -> tuple[float, Floats]:
    """r'r and X'r for r = response − X·coef, in one pass over the rows."""
    X = read_only(X)
    parts = in_parts(lambda i: _residual_products(X[i], coef, response[i]), len(X), READ * X.size)
    return sum(part[0] for part in parts), np.sum([part[1] for part in parts], axis=0)


def read_only(X: Floats) -> Floats:
    """A view, so that one compiled version of a kernel serves every array."""
    view = X.view()
    view.flags.writeable = False
    return view


@njit(cache=True, nogil=True)
def _gather(X: Floats, columns: Indices, out: Floats) -> None:
    for i in range(len(X)):
        for k in range(len(columns)):
            out[i, k] = X[i, np.uintp(columns[k])]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _residual_products(X: Floats, coef: Floats, response: Floats) -> tuple[float, Floats]:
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
