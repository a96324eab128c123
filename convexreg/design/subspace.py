"""A linear subspace of coefficient vectors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.design.standardized import Design


@dataclass(frozen=True)
class Subspace:
    """The β that are 0 outside `columns`, and there a combination of the rows of `basis`.

    The rows are orthonormal. Without a basis, each of the columns is free on its own.
    """

    p: int
    columns: Indices
    basis: Floats | None = None

    @property
    def dimension(self) -> int:
        return len(self.columns if self.basis is None else self.basis)

    def project(self, vectors: Floats) -> Floats:
        """The coordinates of each vector's projection on the subspace."""
        inside = vectors[..., self.columns]
        return inside if self.basis is None else inside @ self.basis.T

    def expand(self, coordinates: Floats) -> Floats:
        vectors = np.zeros((*coordinates.shape[:-1], self.p))
        vectors[..., self.columns] = coordinates if self.basis is None else coordinates @ self.basis
        return vectors

    def matrix(self, design: Design) -> Floats:
        """The design in these coordinates."""
        part = design.restrict(self.columns)
        return part.matrix() if self.basis is None else part.fitted(self.basis).T

    def compress(self, square: Floats) -> Floats:
        """A quadratic form on `columns`, in these coordinates."""
        return square if self.basis is None else self.basis @ square @ self.basis.T
