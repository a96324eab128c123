"""Variables as blocks of numbers, their products, and the matrix that they make side by side."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, Indices, Matrix

# More solvers take a dense matrix, so one is sparse only if it is large and nearly all zeros.
MIN_SPARSE_ENTRIES = 20_000_000
MAX_SPARSE_SHARE = 0.1


class Coded(NamedTuple):
    """`width` columns. Row i has `values[i]` in the columns `places[i]`, and 0 elsewhere."""

    values: Floats
    places: Indices
    width: int

    @classmethod
    def numbers(cls, values: Floats) -> Coded:
        values = values[:, None] if values.ndim == 1 else values
        width = values.shape[1]
        return cls(values, np.broadcast_to(np.arange(width), values.shape), width)

    @classmethod
    def dummies(cls, codes: Indices, count: int, first: int) -> Coded:
        """A 0/1 column for each of `count` levels, from the level `first` on."""
        places = codes[:, None] - first
        if count <= first:
            return cls.numbers(np.empty((len(codes), 0)))
        return cls((places >= 0).astype(float), places.clip(0), count - first)

    def times(self, other: Coded) -> Coded:
        """Each column of this times each of the other. This one's vary fastest."""
        shape = len(self.values), self.values.shape[1] * other.values.shape[1]
        values = other.values[:, :, None] * self.values[:, None, :]
        places = other.places[:, :, None] * self.width + self.places[:, None, :]
        return Coded(values.reshape(shape), places.reshape(shape), self.width * other.width)


def side_by_side(blocks: list[Coded], rows: int) -> Matrix:
    starts = np.cumsum([0, *(block.width for block in blocks)])
    width, filled = starts[-1], sum(block.values.shape[1] for block in blocks)
    if rows * width < MIN_SPARSE_ENTRIES or filled > MAX_SPARSE_SHARE * width:
        matrix = np.zeros((rows, width))
        for block, start in zip(blocks, starts, strict=False):
            np.put_along_axis(matrix[:, start : start + block.width], block.places, block.values, 1)
        return matrix
    values = np.hstack([block.values for block in blocks])
    places = np.hstack([block.places + start for block, start in zip(blocks, starts, strict=False)])
    layout = values.ravel(), places.ravel(), np.arange(rows + 1) * filled
    matrix = sparse.csr_array(layout, shape=(rows, width))
    matrix.eliminate_zeros()
    return matrix.tocsc()
