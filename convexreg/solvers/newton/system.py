"""The Newton system: damping·I plus a sum of B' diag(w) B, for dense and sparse rows B."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, lu_factor, lu_solve
from scipy.sparse.linalg import splu

from convexreg.arrays import Floats, Matrix, dense, stack
from convexreg.solvers.newton.parts import Block

Rows = list[tuple[Any, Floats]]

#: Up to this many variables the system is always dense.
SMALL = 150
#: A smaller pivot of the unit-diagonal Cholesky factor has lost too many digits.
LEAST_PIVOT = 1e-5


class NewtonSystem:
    def __init__(self, blocks: list[Block], size: int) -> None:
        self.size = size
        full = sum(int(self._full(block.matrix).sum()) for block in blocks)
        self.is_sparse = size > SMALL and 2 * full < size

    def solve(self, rows: Rows, damping: float, right: Floats) -> Floats:
        if self.is_sparse:
            return self._solve_sparse(_matrices(rows), damping, right)
        found = self._by_cholesky(rows, damping, right)
        return self._by_qr(_matrices(rows), damping, right) if found is None else found

    def _by_cholesky(self, rows: Rows, damping: float, right: Floats) -> Floats | None:
        hessian = np.diag(np.full(self.size, damping))
        for matrix, weights in rows:
            if isinstance(matrix, Block) and weights.min() == weights.max():
                hessian += weights[0] * matrix.gram
            else:
                scaled = getattr(matrix, "matrix", matrix) * np.sqrt(weights)[:, None]
                hessian += dense(scaled.T @ scaled)
        units = hessian.diagonal() ** -0.5
        factor, failed = lapack.dpotrf(
            (hessian * units * units[:, None]).T, overwrite_a=True, clean=False
        )
        if failed or factor.diagonal().min() < LEAST_PIVOT:
            return None
        return units * lapack.dpotrs(factor, units * right)[0]

    def _by_qr(self, rows: Rows, damping: float, right: Floats) -> Floats:
        """It never squares the rows, so light ones survive beside heavy ones, which go first."""
        scaled = [dense(matrix) * np.sqrt(weights)[:, None] for matrix, weights in rows]
        table = np.vstack([*scaled, damping**0.5 * np.eye(self.size)])
        table = table[np.argsort(-np.abs(table).max(axis=1))]
        factor, order = lapack.dgeqp3(table, overwrite_a=True)[:2]
        found = np.empty(self.size)
        found[order - 1] = lapack.dpotrs(factor[: self.size], right[order - 1])[0]
        return found

    def _solve_sparse(self, rows: Rows, damping: float, right: Floats) -> Floats:
        """Sparse rows stay as rows of an augmented system; the few full ones form its border."""
        diagonal, thin, border = np.full(self.size, damping), [], []
        for matrix, weights in rows:
            full = self._full(matrix)
            if full.any():
                border.append(
                    dense(matrix if full.all() else matrix[full]) * np.sqrt(weights[full, None])
                )
            if not full.all():
                single = np.diff(matrix.indptr) == 1
                first = matrix.indptr[:-1][single]
                diagonal += np.bincount(
                    matrix.indices[first], weights[single] * matrix.data[first] ** 2, self.size
                )
                if (rest := ~full & ~single & (np.diff(matrix.indptr) > 0)).any():
                    thin.append((matrix[rest], weights[rest]))
        inner = _augmented(diagonal, thin) if thin else lambda sides: sides / diagonal[:, None]
        found = inner(right[:, None])[:, 0]
        if not border:
            return found
        edge = np.vstack(border)
        solved = inner(edge.T)
        schur = edge @ solved
        schur[np.diag_indices(len(edge))] += 1 + 1e-15 * schur.diagonal()
        return found - solved @ lu_solve(lu_factor(schur, check_finite=False), edge @ found)

    def _full(self, matrix: Matrix) -> Any:
        """Which rows would fill a sparse factor."""
        if not sparse.issparse(matrix):
            return np.ones(len(matrix), dtype=bool)
        return np.diff(matrix.indptr) > max(50, self.size // 10)


def _matrices(rows: Rows) -> Rows:
    return [(getattr(matrix, "matrix", matrix), weights) for matrix, weights in rows]


def _augmented(diagonal: Floats, rows: Rows) -> Any:
    """Solves with diag(diagonal) + B' diag(w) B, without forming that product."""
    matrix, weights = stack([each for each, _ in rows]), np.concatenate([w for _, w in rows])
    # Rows of the size of the diagonal make the pivoting choose as it should.
    scales = np.median(diagonal) / np.sqrt((matrix * matrix).sum(axis=1))
    matrix, corner = matrix * scales[:, None], sparse.diags_array(-(scales**2) / weights)
    blocks = [[sparse.diags_array(diagonal), matrix.T], [matrix, corner]]
    factor = splu(sparse.block_array(blocks, format="csc"))

    def solve(sides: Floats) -> Floats:
        padded = np.vstack([sides, np.zeros((len(weights), sides.shape[1]))])
        return factor.solve(padded)[: len(diagonal)]

    return solve
