"""The singular value decomposition of a least-squares problem."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convexreg.arrays import EPSILON, Floats

# A Gram matrix is trusted while its eigenvalues span less than this, which leaves 11 digits.
MAX_GRAM_CONDITION = 1e5
# With fewer rows, a plain SVD is quicker than mending the small eigenvalues of AA'.
MIN_ROWS_TO_MEND = 50


@dataclass(frozen=True)
class Spectrum:
    """½‖y − Az‖² = ½‖projection − values·(vectors @ z)‖² + least_loss, at A's numerical rank."""

    values: Floats
    #: The last of the `vectors`: all of them, unless the others follow from `left` and `matrix`.
    explicit: Floats
    projection: Floats
    least_loss: float
    #: For a wide A: its left singular vectors as rows, and A itself, which may be an operator.
    left: Floats | None = None
    matrix: Any = None
    #: A is this multiple of `matrix`.
    stretch: float = 1.0

    @classmethod
    def of_matrix(cls, matrix: Floats, response: Floats, rows: int) -> Spectrum:
        """By orthogonal transformations alone. `rows` counts the data's rows, for the rank."""
        if matrix.shape[0] > matrix.shape[1] + 1:
            factor = np.asarray(np.linalg.qr(np.column_stack([matrix, response]), mode="r"))
            matrix, response = factor[:, :-1], factor[:, -1]
        left, values, vectors = np.linalg.svd(matrix, full_matrices=False)
        rank = np.count_nonzero(
            values > rank_threshold(max(rows, *matrix.shape), values.max(initial=0.0))
        )
        return cls(values[:rank], vectors[:rank], *_project(response, left[:, :rank].T))

    @classmethod
    def of_gram(cls, gram: Floats, xty: Floats, null_loss: float, rank: int) -> Spectrum | None:
        """From A'A, or None unless A has the given rank and is well conditioned."""
        values, vectors, trusted = _eigenpairs(gram)
        if not 0 < rank <= trusted:
            return None
        values, vectors = values[:rank], vectors[:rank]
        projection = vectors @ xty / values
        least_loss = null_loss - 0.5 * float(projection @ projection)
        # A small difference of two large sums has few correct digits.
        if least_loss < null_loss / MAX_GRAM_CONDITION:
            return None
        return cls(values, vectors, projection, least_loss)

    @classmethod
    def of_wide(cls, matrix: Any, gram: Floats, response: Floats, rank: int) -> Spectrum | None:
        """From AA', for an A of at most this rank; None where an SVD would do better."""
        values, left, trusted = _eigenpairs(gram)
        if 0 < rank <= trusted:
            explicit = np.zeros((0, matrix.shape[1]))
        elif len(gram) < MIN_ROWS_TO_MEND or 2 * trusted < len(gram):
            return None
        else:
            explicit = _mend(matrix, values, left, trusted)[: rank - trusted]
            rank = trusted + len(explicit)
        return cls(values[:rank], explicit, *_project(response, left[:rank]), left[:rank], matrix)

    @cached_property
    def vectors(self) -> Floats:
        """Orthonormal rows, one for each value."""
        if self.left is None:
            return self.explicit
        vectors = self._mixtures @ self.matrix
        return np.vstack([vectors, self.explicit]) if len(self.explicit) else vectors

    def split(self, rows: Floats) -> tuple[Floats, Floats]:
        """Each row's coordinates along the vectors, and what is left of it outside them."""
        if self.left is None or rows.size > self.rank**2:
            along = rows @ self.vectors.T
        else:
            along = np.hstack([rows @ self.matrix.T @ self._mixtures.T, rows @ self.explicit.T])
        return along, rows - self.combine(along)

    def combine(self, weights: Floats) -> Floats:
        """weights @ vectors. For a few rows of weights, that need not make the vectors."""
        if self.left is None or weights.size > self.rank**2:
            return weights @ self.vectors
        first = len(self._mixtures)
        combined = weights[..., :first] @ self._mixtures @ self.matrix
        return combined + weights[..., first:] @ self.explicit if len(self.explicit) else combined

    def times(self, factor: float) -> Spectrum:
        """Of that multiple of A."""
        return replace(self, values=self.values * factor, stretch=self.stretch * factor)

    @cached_property
    def _mixtures(self) -> Floats:
        """Each vector that is not explicit, as a combination of the rows of `matrix`."""
        assert self.left is not None
        first = self.rank - len(self.explicit)
        return self.left[:first] * (self.stretch / self.values[:first, None])

    @property
    def rank(self) -> int:
        return len(self.values)

    @property
    def solution(self) -> Floats:
        """The least-squares solution of least norm."""
        return self.combine(self.projection / self.values)

    def solve_normal(self, right_sides: Floats) -> Floats:
        """(A'A)⁺ applied to each row."""
        return (right_sides @ self.vectors.T / self.values**2) @ self.vectors


def rank_threshold(size: int, largest: float) -> float:
    """The noise in a singular value. Rounding errors add up like a random walk."""
    return 8 * EPSILON * np.sqrt(size) * largest


def _project(response: Floats, left: Floats) -> tuple[Floats, float]:
    projection = left @ response
    residual = response - projection @ left
    return projection, 0.5 * float(residual @ residual)


def _eigenpairs(gram: Floats) -> tuple[Floats, Floats, int]:
    """Singular values, the largest first; vectors as rows; and how many of them are trusted."""
    squares, vectors = np.linalg.eigh(gram)
    trusted = int(np.count_nonzero(squares * MAX_GRAM_CONDITION > squares.max(initial=0.0)))
    return np.sqrt(np.abs(squares[::-1])), np.ascontiguousarray(vectors.T[::-1]), trusted


def _mend(matrix: Any, values: Floats, left: Floats, trusted: int) -> Floats:
    """Correct the untrusted eigenpairs of AA' from A, and return their right vectors, to its rank.

    Their span is off by at most ε·MAX_GRAM_CONDITION, so a first-order rotation sets it right.
    What is left of A there has few rows, and takes a true SVD.
    """
    large, small, squares = left[:trusted], left[trusted:], values[:trusted] ** 2

    def outside(rows: Floats) -> tuple[Floats, Floats]:
        """The rows less their parts along the trusted right vectors; and those as rows of A."""
        angles = rows @ matrix.T @ large.T / squares
        return rows - angles @ large @ matrix, angles

    rest, angles = outside(small @ matrix)
    rotation, values[trusted:], right = np.linalg.svd(rest, full_matrices=False)
    right = right[values[trusted:] > rank_threshold(max(matrix.shape), values[0])]
    right = outside(right)[0]  # dividing by a small value has magnified the rounding
    left[:trusted], left[trusted:] = large + angles.T @ small, rotation.T @ (small - angles @ large)
    return right
