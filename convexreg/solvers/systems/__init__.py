"""The linear system of a Newton step, solved in the way that the pattern of its rows allows."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, Mask, Matrix, dense, stack
from convexreg.errors import UnsuitedSolverError
from convexreg.solvers.systems.banded import WIDTHS, Banded, spans
from convexreg.solvers.systems.base import System
from convexreg.solvers.systems.borders import LastColumn, LowRank, SingleEntries
from convexreg.solvers.systems.general import Dense, Graph, Sparse, Wide

__all__ = ["MAX_DENSE_ORDER", "System", "long_rows", "system_for"]

#: The largest dense system.
MAX_DENSE_ORDER = 4000
#: The most rows of a wide sparse X that are factored densely.
MAX_WIDE_ORDER = 6000
#: A sparse factor fills in good part once its columns meet this many others, and wholly at this.
MANY, MOST = 10, 300
#: Up to this many variables, a dense system is as quick as a sparse one, and more accurate.
SMALL = 100
#: This many rows outside a band cost less than giving up the band.
FEW_ROWS = 20


def system_for(
    thin: Matrix, full: Floats, intercept: bool = False, general: type[Sparse] = Sparse
) -> System:
    """For the rows of a CSR matrix and then those of a dense one. An intercept comes last."""
    size, counts = thin.shape[1], np.diff(thin.indptr)
    long = long_rows(thin)
    crowded = size <= MAX_DENSE_ORDER and 4 * np.square(counts[~long], dtype=float).sum() > size**2
    is_dense = 2 * (len(full) + long.sum()) > size
    is_dense |= size <= SMALL and bool(len(full))
    if intercept and not is_dense:
        column = np.concatenate([dense(thin[:, [-1]])[:, 0], full[:, -1]])
        return LastColumn(system_for(thin[:, :-1], full[:, :-1], general=general), column)

    several = np.flatnonzero(counts > 1)
    rows, long = thin[several], long[several]
    outside = spans(rows) > WIDTHS[-1]
    if not is_dense and outside.sum() <= (long.sum() + FEW_ROWS) * (size > SMALL):
        inner = _with_low_rank(Banded, rows, full, outside)
    elif is_dense or crowded or size <= SMALL or (size <= general.densest and _meet(rows) > MANY):
        inner = Dense(rows, full)
    elif 2 * (order := len(several) + len(full)) < size and _meet(rows.T) > min(order / 4, MOST):
        if order > MAX_WIDE_ORDER:
            raise UnsuitedSolverError(
                f"This fit needs a dense factor of order {order:,}; the limit is "
                f"{MAX_WIDE_ORDER:,}. Use a sparse penalty that keeps fewer columns, or fewer rows."
            )
        inner = Wide(stack([rows, full]))
    else:
        is_graph = general is Sparse and (counts[several][~long] == 2).all()
        inner = _with_low_rank(Graph if is_graph else general, rows, full, long)
    return SingleEntries(inner, np.append(several, len(counts) + np.arange(len(full))), thin)


def _meet(matrix: Matrix) -> float:
    """How many others a column meets in the rows, on average; 0 unless those are twice as many.

    A column that is in many of the rows fills only its own part of a factor, and does not count.
    """
    rows = sparse.csr_array(matrix)
    if rows.shape[0] < 2 * rows.shape[1]:
        return 0.0
    thin = 10 * np.bincount(rows.indices, minlength=rows.shape[1]) < rows.shape[0]
    counts = np.diff(np.append(0.0, np.cumsum(thin[rows.indices]))[rows.indptr])
    return float(counts @ (counts - 1)) / rows.shape[1]


def long_rows(matrix: Matrix) -> Mask:
    """Which rows would fill a sparse factor."""
    if not sparse.issparse(matrix):
        return np.ones(len(matrix), dtype=bool)
    return np.diff(matrix.indptr) > max(50, matrix.shape[1] // 10)


def _with_low_rank(
    kind: type[Banded | Sparse], thin: Matrix, full: Floats, outside: Mask
) -> System:
    if not (len(full) or outside.any()):
        return kind(thin)
    order = np.argsort(np.append(outside, np.ones(len(full), dtype=bool)), kind="stable")
    return LowRank(kind(thin[~outside]), np.vstack([dense(thin[outside]), full]), order)
