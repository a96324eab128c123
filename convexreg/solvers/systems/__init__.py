"""The linear system of a Newton step, solved in the way that the pattern of its rows allows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, Mask, Matrix, dense, stack
from convexreg.solvers.systems.banded import WIDTHS, Banded, spans
from convexreg.solvers.systems.base import System
from convexreg.solvers.systems.borders import LastColumn, Level, LowRank, SingleEntries
from convexreg.solvers.systems.general import Dense, Graph, Sparse, Wide
from convexreg.solvers.systems.iterative import Iterative

__all__ = ["MAX_DENSE_ORDER", "Borders", "System", "long_rows", "system_for"]

#: The largest dense system.
MAX_DENSE_ORDER = 4000
#: A sparse factor fills in good part once its columns meet this many others, and wholly at this.
MANY, MOST = 10, 300
#: About so many cycles among scattered entries fill one row of a factor.
CYCLES = 5
#: Up to this many variables, a dense system is as quick as a sparse one, and more accurate.
SMALL = 100
#: This many rows outside a band cost less than giving up the band.
FEW_ROWS = 20
#: Conjugate gradients seldom take fewer steps.
FEW_STEPS = 40


class Borders(NamedTuple):
    """The last variables, which any row may hold: an intercept, and then those of maxima."""

    intercept: bool = False
    levels: int = 0


NONE = Borders()


def system_for(
    thin: Matrix,
    full: Floats,
    borders: Borders = NONE,
    general: type[Sparse] = Sparse,
    data_rows: int = 0,
    accuracy: float = 1e-8,
) -> System:
    """For the rows of a CSR matrix and then those of a dense one.

    The first `data_rows` are those of a sparse X. Iterating on them aims at this `accuracy`.
    """
    size, counts = thin.shape[1], np.diff(thin.indptr)
    long = long_rows(thin)
    crowded = size <= MAX_DENSE_ORDER and 4 * np.square(counts[~long], dtype=float).sum() > size**2
    is_dense = 2 * (len(full) + long.sum()) > size
    is_dense |= size <= SMALL and bool(len(full))
    if any(borders) and not is_dense:
        column = np.concatenate([dense(thin[:, [-1]])[:, 0], full[:, -1]])
        fewer = borders._replace(levels=borders.levels - 1) if borders.levels else NONE
        thin, full = thin[:, :-1], full[:, :-1]
        inner = system_for(thin, full, fewer, general, data_rows, accuracy)
        return Level(inner, column, thin, full) if borders.levels else LastColumn(inner, column)

    # The pivoted factor stays, since Newton's singular systems would need a dense QR.
    if data_rows and general is Sparse and size <= MAX_DENSE_ORDER:
        crowded |= size <= 3 * _core(thin[:data_rows])
    several = np.flatnonzero(counts > 1)
    rows, long = thin[several], long[several]
    outside = spans(rows) > WIDTHS[-1]
    if not is_dense and outside.sum() <= (long.sum() + FEW_ROWS) * (size > SMALL):
        inner, data_rows = _with_low_rank(Banded, rows, full, outside), 0
    elif not is_dense and size > SMALL and _is_wide(rows, len(full)):
        inner = Wide(stack([rows, full]))
    elif is_dense or crowded or size <= SMALL or (size <= general.densest and _meet(rows) > MANY):
        inner = Dense(rows, full)
    else:
        is_graph = general is Sparse and (counts[several][~long] == 2).all()
        inner = _with_low_rank(Graph if is_graph else general, rows, full, long)
    direct = SingleEntries(inner, np.append(several, len(counts) + np.arange(len(full))), thin)
    if data_rows and (patience := _patience(data := thin[:data_rows], inner.order)) >= FEW_STEPS:
        others = thin[data_rows:]
        rest = system_for(others, full, general=general)
        return Iterative(data, others, rest, direct, patience, accuracy)
    return direct


def _is_wide(rows: Matrix, more: int) -> bool:
    """Whether they are few, with so many more, and would fill a factor of their number."""
    order = rows.shape[0] + more
    if 2 * order >= rows.shape[1]:
        return False
    return order <= min(3 * _core(rows), Sparse.densest) or _meet(rows.T) > min(order / 4, MOST)


def _core(matrix: Matrix) -> int:
    """The order of the full block in a factor of scattered rows, from their graph's cycles."""
    rows = np.count_nonzero(np.diff(matrix.indptr))
    columns = np.count_nonzero(np.bincount(matrix.indices))
    return int(np.clip((matrix.nnz - rows - columns) / CYCLES, 0, min(rows, columns)))


def _patience(data: Matrix, dense_order: int) -> int:
    """How many steps of conjugate gradients take as long as half a factor of these rows."""
    order = dense_order or _core(data)
    # In nanoseconds. BLAS is about thirty times as fast as a sparse factorization.
    factor = order**3 / (90 if dense_order else 3) + 10 * order**2
    step = 50_000 + 2 * data.nnz + 5 * data.shape[1]
    return int(min(factor / 2 / step, 10 * order))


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
