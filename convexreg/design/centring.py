"""Weighting and centring, without a copy of X wherever that is accurate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from convexreg.arrays import EPSILON, Floats, Matrix
from convexreg.design.inputs import Data, require_finite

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


def centre(data: Data, fit_intercept: bool) -> Centred:
    X, n = data.X, len(data.y)
    weights = np.ones(n) if data.weights is None else data.weights
    root_weights = weights if data.weights is None else np.sqrt(weights)
    total = float(n if data.weights is None else weights.sum())
    # Shares of 0 make every mean 0, which is centring for a model without an intercept.
    shares = weights * (fit_intercept / total)

    with np.errstate(invalid="ignore", over="ignore"):
        rows, offset, means, squares = _centre_columns(X, shares, total, data.weights)
        response, y_mean = _subtract_mean(data.y, shares)
        response *= root_weights
        y_squares = response @ response
        if not squares.sum() + y_squares < np.inf:
            require_finite(X, data.columns)
            raise ValueError("The squares of X or y overflow float64. Rescale the data.")

    # A spread within rounding of the mean is noise, not information.
    noise = total * (4 * EPSILON) ** 2
    squares[squares <= noise * means**2] = 0.0
    if y_squares <= noise * y_mean**2:
        response[:] = 0.0
    return Centred(rows, response, offset, root_weights, squares, means, float(y_mean), n, total)


def _centre_columns(
    X: Matrix, shares: Floats, total: float, weights: Floats | None
) -> tuple[Matrix, Floats | None, Floats, Floats]:
    """The rows, the offset still to subtract from them, the means and the centred squares."""
    if sparse.issparse(X):
        return _centre_sparse(X, shares, total, weights)
    if weights is None and X.size > SMALL and X.flags.forc:
        means, raw = shares @ X, np.einsum("ij,ij->j", X, X)
        squares = raw - total * means**2
        if (raw <= MAX_IMPLICIT_LOSS * squares).all():
            return X, means, means, squares
    rows, means = _subtract_mean(X, shares)
    if weights is not None:
        rows *= np.sqrt(weights)[:, None]
    return rows, None, means, np.einsum("ij,ij->j", rows, rows)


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


def _subtract_mean(values: Floats, shares: Floats) -> tuple[Floats, Floats]:
    # Twice, because the first mean is itself rounded: by 1e-7 for values near 1e9.
    mean = shares @ values
    centred = values - mean
    rest = shares @ centred
    centred -= rest
    return centred, mean + rest
