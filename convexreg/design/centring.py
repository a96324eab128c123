"""Weighting and centring, without a copy of X wherever that is accurate."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from convexreg.arrays import EPSILON, Floats, Matrix
from convexreg.design.dense_products import read_only
from convexreg.design.inputs import Data, require_finite
from convexreg.design.survival import Times
from convexreg.design.timeline import Timeline
from convexreg.jit import njit
from convexreg.threads import READ, in_parts

# Subtracting a mean after multiplying loses a factor 1 + (mean / spread)² of accuracy.
MAX_IMPLICIT_LOSS = 16.0
# Below this many entries a copy costs less than carrying the offset around.
SMALL = 50_000


@dataclass
class Centred:
    """The weighted, centred matrix `rows − outer(root_weights, offset)`, and its response.

    Any matrix and response with the same cross-products would do, so `rows` need not have
    `n` rows. `offset` is None where nothing is left to subtract.
    """

    rows: Matrix
    response: Floats
    offset: Floats | None
    root_weights: Floats
    squares: Floats  # of each centred column; exactly 0 for a constant one
    means: Floats
    y_mean: float
    n: int
    total_weight: float
    #: Of each centred column with the response, if known already. `replace` forgets them.
    products: Floats | None = field(default=None, init=False)
    #: For a stand-in, the `Passes` that read the rows themselves. `replace` forgets them too.
    passes: Any = field(default=None, init=False)


def centre(data: Data, fit_intercept: bool) -> Centred:
    if data.y.dtype.names:
        # Survival times see only differences of η, so no intercept has to undo the centring.
        times: Times = data.y
        centred = centre(replace(data, y=times["event"]), True)
        centred.squares[Timeline.of(times).uninformative(data.X)] = 0.0
        return replace(centred, means=0 * centred.means, y_mean=0.0)
    X, n = data.X, len(data.y)
    weights = np.ones(n) if data.weights is None else data.weights
    root_weights = weights if data.weights is None else np.sqrt(weights)
    total = float(n if data.weights is None else weights.sum())
    # Shares of 0 make every mean 0, which is centring for a model without an intercept.
    shares = weights * (fit_intercept / total)
    noise = rounding_noise(total)

    with np.errstate(invalid="ignore", over="ignore"):
        response, y_mean, y_squares = centre_response(data.y, shares, root_weights, noise)
        products, offset = None, None
        if sparse.issparse(X):
            rows, offset, means, squares = _centre_sparse(X, shares, total, data.weights)
        elif data.weights is None and (found := _measure_in_place(X, response, fit_intercept)):
            rows, (means, squares, products) = X, found
            offset = means
        else:
            rows, means = _subtract_mean(X, shares)
            if data.weights is not None:
                rows *= root_weights[:, None]
            squares = _column_squares(rows)
        if not squares.sum() + y_squares < np.inf:
            require_finite(X, data.columns)
            raise ValueError("The squares of X or y overflow float64. Rescale the data.")

    if squares.min() < 1e-280 and 0 < abs(X[:, squares < 1e-280]).max() < 1e-140:
        raise ValueError("The squares of X underflow float64. Rescale the data.")
    squares[squares <= noise * means**2] = 0.0
    centred = Centred(rows, response, offset, root_weights, squares, means, float(y_mean), n, total)
    centred.products = products
    return centred


def centre_response(
    y: Floats, shares: Floats, root_weights: Floats, noise: float
) -> tuple[Floats, Floats, Floats]:
    """y, centred and weighted; its mean; and its sum of squares."""
    response, mean = _subtract_mean(y, shares)
    response *= root_weights
    squares = response @ response
    if squares <= noise * mean**2 < np.inf:
        response[:] = 0.0
    return response, mean, squares


def rounding_noise(total_weight: float) -> float:
    """A sum of squares up to this multiple of the squared mean is noise, not information."""
    return total_weight * (4 * EPSILON) ** 2


def _measure_in_place(
    X: Floats, response: Floats, fit_intercept: bool
) -> tuple[Floats, Floats, Floats] | None:
    """The means, the centred squares and X'y in one pass, if X can be left uncentred."""
    if X.size <= SMALL or not X.flags.forc:
        return None
    by_rows = X.flags.c_contiguous
    table = read_only(X if by_rows else X.T)
    parts = in_parts(
        lambda part: _moments(table[part], response[part] if by_rows else response, by_rows),
        len(table),
        READ * X.size,
    )
    sums, raw, products = np.sum(parts, axis=0) if by_rows else np.hstack(parts)
    means = sums * (fit_intercept / len(X))
    squares = raw - sums * means
    return (means, squares, products) if (raw <= MAX_IMPLICIT_LOSS * squares).all() else None


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _moments(table: Floats, response: Floats, by_rows: bool) -> tuple[Floats, Floats, Floats]:
    """Σx, Σx² and Σxy of each column of X, reading `table` (X or its transpose) in order."""
    p = table.shape[1] if by_rows else table.shape[0]
    sums, squares, products = np.zeros(p), np.zeros(p), np.zeros(p)
    if by_rows:
        # Four rows at a time, or storing the running totals would take longer than reading X.
        # Each is the next of its own run through memory, which the processor can fetch ahead.
        quarter = len(response) // 4
        for i in range(quarter):
            k, m, o = i + quarter, i + 2 * quarter, i + 3 * quarter
            y0, y1, y2, y3 = response[i], response[k], response[m], response[o]
            for j in range(p):
                x0, x1, x2, x3 = table[i, j], table[k, j], table[m, j], table[o, j]
                sums[j] += x0 + x1 + x2 + x3
                squares[j] += x0 * x0 + x1 * x1 + x2 * x2 + x3 * x3
                products[j] += x0 * y0 + x1 * y1 + x2 * y2 + x3 * y3
        for i in range(4 * quarter, len(response)):
            for j in range(p):
                sums[j] += table[i, j]
                squares[j] += table[i, j] ** 2
                products[j] += table[i, j] * response[i]
        return sums, squares, products
    for j in range(p):
        total, square, product = 0.0, 0.0, 0.0
        for i in range(len(response)):
            x = table[j, i]
            total, square, product = total + x, square + x * x, product + x * response[i]
        sums[j], squares[j], products[j] = total, square, product
    return sums, squares, products


def _centre_sparse(
    X: Matrix, shares: Floats, total: float, weights: Floats | None
) -> tuple[Matrix, Floats | None, Floats, Floats]:
    if not X.has_canonical_format:
        X = X.copy()  # SciPy would otherwise sort the user's matrix in place
        X.sum_duplicates()

    def weighted(matrix: Matrix) -> Matrix:
        return matrix if weights is None else (matrix * np.sqrt(weights)[:, None]).tocsc()

    rows, means = weighted(X), shares @ X
    raw = rows.power(2).sum(axis=0)
    offset, squares = means.copy(), raw - total * means**2
    # A column whose mean dwarfs its spread is nearly full, so centring it costs little memory.
    full = raw > MAX_IMPLICIT_LOSS * squares
    if full.any():
        block, means[full] = _subtract_mean(X[:, full].toarray(), shares)
        block = weighted(sparse.csc_array(block))
        offset[full], squares[full] = 0.0, block.power(2).sum(axis=0)
        order = np.argsort(np.argsort(full, kind="stable"))
        rows = sparse.hstack([rows[:, ~full], block], format="csc")[:, order]
    return rows, offset if offset.any() else None, means, squares


def _column_squares(rows: Floats) -> Floats:
    # einsum reads a large matrix in order, but takes longer to start than a small one needs.
    return np.vecdot(rows.T, rows.T) if rows.size < 1000 else np.einsum("ij,ij->j", rows, rows)


def _subtract_mean(values: Floats, shares: Floats) -> tuple[Floats, Floats]:
    # Twice, because the first mean is itself rounded: by 1e-7 for values near 1e9.
    mean = shares @ values
    centred = values - mean
    rest = shares @ centred
    centred -= rest
    return centred, mean + rest
