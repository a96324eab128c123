"""The singular value decomposition of a least-squares problem."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convexreg.arrays import EPSILON, Floats

# A Gram matrix is trusted while its eigenvalues span less than this, which leaves 11 digits.
MAX_GRAM_CONDITION = 1e5


@dataclass(frozen=True)
class Spectrum:
    """½‖y − Az‖² = ½‖projection − values·(vectors @ z)‖² + least_loss, at A's numerical rank."""

    values: Floats
    vectors: Floats  # rank × columns, orthonormal rows
    projection: Floats
    least_loss: float

    @classmethod
    def of_matrix(cls, matrix: Floats, response: Floats, rows: int) -> Spectrum:
        """By orthogonal transformations alone. `rows` counts the data's rows, for the rank."""
        if matrix.shape[0] > matrix.shape[1] + 1:
            factor = np.asarray(np.linalg.qr(np.column_stack([matrix, response]), mode="r"))
            matrix, response = factor[:, :-1], factor[:, -1]
        left, values, vectors = np.linalg.svd(matrix, full_matrices=False)
        # Rounding errors add up like a random walk, not all in one direction.
        cutoff = 8 * EPSILON * np.sqrt(max(rows, *matrix.shape)) * values.max(initial=0.0)
        rank = np.count_nonzero(values > cutoff)
        return cls._from_left_vectors(left[:, :rank], values[:rank], vectors[:rank], response)

    @classmethod
    def of_gram(cls, gram: Floats, xty: Floats, null_loss: float, rank: int) -> Spectrum | None:
        """From A'A, or None unless A has the given rank and is well conditioned."""
        if (found := _leading_eigenpairs(gram, rank)) is None:
            return None
        values, vectors = found
        projection = xty @ vectors / values
        least_loss = null_loss - 0.5 * float(projection @ projection)
        # A small difference of two large sums has few correct digits.
        if least_loss < null_loss / MAX_GRAM_CONDITION:
            return None
        return cls(values, vectors.T, projection, least_loss)

    @classmethod
    def of_wide(cls, matrix: Floats, response: Floats, rank: int) -> Spectrum | None:
        """From AA', or None unless A has the given rank and is well conditioned."""
        if (found := _leading_eigenpairs(matrix @ matrix.T, rank)) is None:
            return None
        values, left = found
        return cls._from_left_vectors(left, values, (left / values).T @ matrix, response)

    @classmethod
    def _from_left_vectors(
        cls, left: Floats, values: Floats, vectors: Floats, response: Floats
    ) -> Spectrum:
        projection = response @ left
        residual = response - left @ projection
        return cls(values, vectors, projection, 0.5 * float(residual @ residual))

    @property
    def rank(self) -> int:
        return len(self.values)

    @property
    def solution(self) -> Floats:
        """The least-squares solution of least norm."""
        return (self.projection / self.values) @ self.vectors

    def solve_normal(self, right_sides: Floats) -> Floats:
        """(A'A)⁺ applied to each row."""
        return (right_sides @ self.vectors.T / self.values**2) @ self.vectors


def _leading_eigenpairs(gram: Floats, rank: int) -> tuple[Floats, Floats] | None:
    if rank == 0:
        return None
    squares, vectors = np.linalg.eigh(gram)
    if squares[-rank] * MAX_GRAM_CONDITION < squares[-1]:
        return None
    return np.sqrt(squares[::-1][:rank]), np.ascontiguousarray(vectors[:, ::-1][:, :rank])
