"""Cross-products of sets of rows, which add and subtract as the sets do.

A matrix of moments is A'A for A = [rows, response, root weights], taken from a `Centred`.
"""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.design import Centred, Design
from convexreg.design.moments import cholesky_factor, stand_in
from convexreg.threads import product

# The limits within which cross-products keep nine digits or more.
MAX_CONDITION = 1e7
MAX_CANCELLATION = 1e3
MAX_ERROR_CANCELLATION = 1e6


def of_rows(centred: Centred, rows: Indices | slice) -> Floats:
    block = centred.rows[rows]
    ends = np.vstack([centred.response[rows], centred.root_weights[rows]])
    mixed = ends @ block
    return np.block([[product(block.T, block, True), mixed.T], [mixed, ends @ ends.T]])


def standardized_gram(total: Floats, design: Design) -> Floats:
    """Z'Z, from the moments of all the design's rows."""
    products = _about_means(total, design.fit_intercept)[0][:-1, :-1]
    return products * design.multiplier * design.multiplier[:, None]


def remainder(
    whole: Centred, total: Floats, removed: Floats, n: int, fit_intercept: bool
) -> Centred | None:
    """The `n` rows that are left, as a triangular factor; None if that would be inaccurate."""
    rest = total - removed
    if not rest[-1, -1] * MAX_CANCELLATION > total[-1, -1]:
        return None
    products, shift = _about_means(rest, fit_intercept)
    live = np.append(whole.squares > 0, True)
    squares = products.diagonal() * live
    if not (squares * MAX_CANCELLATION > total.diagonal()[:-1])[live].all():
        return None
    if (upper := cholesky_factor(products, live, MAX_CONDITION)) is None:
        return None
    factor = np.zeros((len(upper), len(live)))
    factor[:, live] = upper
    means = np.append(_origin(whole), whole.y_mean) + shift
    return stand_in(factor, squares, means, n, float(rest[-1, -1]))


def squared_errors(
    whole: Centred, held: Floats, used: Indices, coefs: Floats, means: Floats, at_means: Floats
) -> Floats | None:
    """Σ w·(y − at_means − (x − means)'coef)² on the `held` rows; None if too much cancels."""
    constants = at_means - whole.y_mean - coefs @ (means - _origin(whole))[used]
    combinations = np.column_stack([coefs, -np.ones(len(coefs)), constants])
    columns = np.append(used, [-2, -1])
    block = held.take(columns, 0).take(columns, 1)
    squares = np.vecdot(combinations @ block, combinations)
    sizes = combinations**2 @ block.diagonal()
    return squares if (squares * MAX_ERROR_CANCELLATION > sizes).all() else None


def _about_means(moments: Floats, fit_intercept: bool) -> tuple[Floats, Floats]:
    """The cross-products of the columns and the response about their means, and those means."""
    shift = moments[-1, :-1] * (fit_intercept / moments[-1, -1])
    return moments[:-1, :-1] - moments[-1, -1] * np.outer(shift, shift), shift


def _origin(whole: Centred) -> Floats:
    """What has been subtracted from the user's columns to make `whole.rows`."""
    return whole.means if whole.offset is None else whole.means - whole.offset
