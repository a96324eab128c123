"""Rows with no band: dense ones, and sparse ones of any pattern."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import qdldl
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from convexreg.arrays import Floats, Matrix, dense
from convexreg.errors import UnsuitedSolverError
from convexreg.solvers.systems.base import Breakdown, Cholesky, System

#: A Cholesky factor that keeps less of a diagonal entry has lost too many digits.
LEAST_KEPT = 1e-10
#: The most rows of a wide sparse X that are factored densely.
MAX_WIDE_ORDER = 6000


class Dense(System):
    """Some sparse rows and then some dense ones: by the normal equations while those suffice."""

    gentle = 1e9

    def __init__(self, thin: Matrix, full: Floats) -> None:
        if 8 * thin.nnz > thin.shape[0] * thin.shape[1]:  # BLAS is quicker on so many entries
            thin, full = thin[:0], np.vstack([dense(thin), full])
        self.thin, self.transposed, self.full = thin, thin.T.tocsr(), full
        self.order = thin.shape[1]
        self.stiff: Orthogonal | None = None
        self.count, self.weights = thin.shape[0], np.full(thin.shape[0] + len(full), np.nan)

    def factor(self, weights: Floats, diagonal: Floats) -> None:
        count, before, self.weights = self.count, self.weights, weights
        # A squared loss keeps its weights from step to step.
        if not (len(self.full) and np.array_equal(weights[count:], before[count:])):
            used = np.flatnonzero(weights[count:])
            rows = self.full if len(used) == len(self.full) else self.full[used]
            scaled = rows * np.sqrt(weights[count:][used, None])
            self.gram = scaled.T @ scaled
        hessian = self.gram + np.diag(diagonal)
        if count:
            weighted = self.thin.copy()
            weighted.data *= np.repeat(weights[:count], np.diff(weighted.indptr))
            hessian += dense(self.transposed @ weighted)
        self.cholesky, self.stiff = Cholesky(hessian), None
        if not self.cholesky.kept > LEAST_KEPT:
            self.stiff = Orthogonal(np.vstack([dense(self.thin), self.full]), weights, diagonal)

    def solve(self, forces: Floats, targets: Floats) -> tuple[Floats, Floats]:
        if self.stiff is not None:
            return self.stiff.solve(forces, targets)
        thin, full = np.split(self.weights * targets, [self.count])
        x = self.cholesky.solve(forces + self.transposed @ thin + full @ self.full)
        return x, self.weights * (np.concatenate([self.thin @ x, self.full @ x]) - targets)


class Wide(System):
    """Fewer sparse rows than variables, all meeting: by a dense factor of their number."""

    needs_damping = True

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.order = matrix, matrix.shape[0]

    @cached_property
    def transposed(self) -> Matrix:
        return self.matrix.T.tocsr()

    def factor(self, weights: Floats, diagonal: Floats) -> None:
        if self.order > MAX_WIDE_ORDER:
            raise UnsuitedSolverError(
                f"This fit is too ill-conditioned to iterate on, and its dense factor would be of "
                f"order {self.order:,}; the limit is {MAX_WIDE_ORDER:,}. Shrink more, or use "
                "fewer rows."
            )
        self.roots, self.diagonal = np.sqrt(weights), diagonal
        scaled = self.matrix.copy()
        scaled.data /= diagonal[scaled.indices]
        schur = dense(scaled @ self.transposed)
        schur *= self.roots
        schur *= self.roots[:, None]
        np.fill_diagonal(schur, schur.diagonal() + 1)
        self.cholesky = Cholesky(schur, 1e-14)
        if not self.cholesky.kept > 0:
            raise Breakdown

    def solve(self, forces: Floats, targets: Floats) -> tuple[Floats, Floats]:
        misses = self.matrix @ (forces / self.diagonal) - targets
        u = self.roots * self.cholesky.solve(self.roots * misses)
        return (forces - self.transposed @ u) / self.diagonal, u


class Orthogonal:
    """QR never squares the rows, so light ones survive beside heavy ones, which go first."""

    def __init__(self, matrix: Floats, weights: Floats, diagonal: Floats) -> None:
        self.used = np.flatnonzero(weights)
        self.roots = np.sqrt(weights[self.used])
        table = np.vstack([matrix[self.used] * self.roots[:, None], np.diag(np.sqrt(diagonal))])
        self.rows = np.argsort(-np.abs(table).max(axis=1))
        self.factor, columns, self.scalars = lapack.dgeqp3(table[self.rows], 64 * table.shape[1])[
            :3
        ]
        self.columns, self.triangle = columns - 1, np.asfortranarray(self.factor[: len(diagonal)])

    def solve(self, forces: Floats, targets: Floats) -> tuple[Floats, Floats]:
        size, x, u = len(forces), np.empty(len(forces)), np.zeros(len(targets))
        table = np.append(self.roots * targets[self.used], np.zeros(size))
        rotated = self._rotate("T", table[self.rows])
        half = lapack.dtrtrs(self.triangle, forces[self.columns], trans=1)[0]
        x[self.columns] = lapack.dtrtrs(self.triangle, half + rotated[:size])[0]
        table[self.rows] = self._rotate("N", np.append(half, -rotated[size:]))
        u[self.used] = self.roots * table[:-size]
        return x, u

    def _rotate(self, way: str, vector: Floats) -> Floats:
        return lapack.dormqr("L", way, self.factor, self.scalars, vector[:, None], 1)[0][:, 0]


class Sparse(System):
    """The quasi-definite system in x and u, whose ordering and pattern are found once."""

    stiffest = 1e11
    #: Up to this many variables, a dense factor is quicker than one of these that fills in.
    densest = 1200

    def __init__(self, matrix: Matrix) -> None:
        (self.count, self.size), self.squares = matrix.shape, matrix.power(2).T
        self.upper = self._pattern(matrix)
        self.solver: Any = None

    def factor(self, weights: Floats, diagonal: Floats) -> None:
        # The diagonal is raised by what elimination would round away.
        upper = self._filled(weights, diagonal + 1e-15 * (self.squares @ weights))
        try:
            if self.solver is None:
                self.solver = qdldl.Solver(upper, upper=True)
            else:
                self.solver.update(upper, upper=True)
        except RuntimeError as error:  # a pivot of 0
            raise Breakdown from error

    def solve(self, forces: Floats, targets: Floats) -> tuple[Floats, Floats]:
        both = self.solver.solve(np.concatenate([forces, targets]))
        return both[: self.size], both[self.size :]

    def inverse_form(self, columns: Floats) -> Floats:
        zeros = np.zeros(self.count)
        return np.array([self.solve(column, zeros)[0] for column in columns.T]) @ columns

    def _pattern(self, matrix: Matrix) -> Matrix:
        """The upper triangle by sorted columns, each of which ends on the diagonal."""
        blocks = [[sparse.eye_array(self.size), matrix.T], [None, -sparse.eye_array(self.count)]]
        return sparse.block_array(blocks, format="csc").sorted_indices()

    def _filled(self, weights: Floats, diagonal: Floats) -> Matrix:
        corner = -1 / np.maximum(weights, 1e-200)
        self.upper.data[self.upper.indptr[1:] - 1] = np.concatenate([diagonal, corner])
        return self.upper


class Graph(Sparse):
    """Rows of two entries, the edges of a graph. Its Laplacian is a smaller system, in x alone."""

    def solve(self, forces: Floats, targets: Floats) -> tuple[Floats, Floats]:
        x = self.solver.solve(forces + (self.weights * targets) @ self.matrix)
        return x, self.weights * (self.matrix @ x - targets)

    def _pattern(self, matrix: Matrix) -> Matrix:
        size, (lows, highs) = self.size, matrix.indices.reshape(-1, 2).T.astype(np.intp)
        keys = np.append(highs * size + lows, np.arange(size) * (size + 1))
        keys, self.places = np.unique(keys, return_inverse=True)
        self.matrix, self.products = matrix, matrix.data[::2] * matrix.data[1::2]
        return sparse.csc_array((np.ones(len(keys)), np.divmod(keys, size)[::-1]), (size, size))

    def _filled(self, weights: Floats, diagonal: Floats) -> Matrix:
        entries = np.append(weights * self.products, diagonal + self.squares @ weights)
        self.weights, self.upper.data = weights, np.bincount(self.places, entries)
        return self.upper


class Pivoted(Sparse):
    """The same system by LU with pivoting, which is slower but takes rows of any stiffness."""

    stiffest, densest = System.stiffest, 3300

    def factor(self, weights: Floats, diagonal: Floats) -> None:
        # Rows of the size of the diagonal make the pivoting choose as it should.
        scales = np.median(diagonal) / np.sqrt(self.squares.sum(axis=0))
        self.scales = np.append(np.ones(self.size), scales)
        both = sparse.diags_array(self.scales)
        upper = both @ self._filled(weights, diagonal) @ both
        self.solver = splu((upper + sparse.triu(upper, 1).T).tocsc())

    def solve(self, forces: Floats, targets: Floats) -> tuple[Floats, Floats]:
        both = self.scales * self.solver.solve(self.scales * np.concatenate([forces, targets]))
        return both[: self.size], both[self.size :]
