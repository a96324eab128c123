"""A linear subspace of coefficient vectors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convexreg.arrays import Floats, Indices, ratio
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

    def lengths(self, design: Design) -> Floats:
        """For each coordinate, the norm of its column of the design if nothing cancels."""
        norms = design.lengths[self.columns]
        return norms if self.basis is None else np.sqrt(self.basis**2 @ norms**2)

    def unit_matrix(self, design: Design) -> tuple[Floats, Floats]:
        """The design in these coordinates with unit columns, and what each was multiplied by."""
        if self.basis is None:
            matrix = design.restrict(self.columns).matrix()
        else:
            matrix = design.fitted(self.expand(np.eye(self.dimension))).T
        lengths = np.linalg.norm(matrix, axis=0)
        scales = ratio(lengths > 1e-10 * self.lengths(design), lengths)
        return matrix * scales, scales

    def compress(self, square: Floats) -> Floats:
        """A quadratic form on `columns`, in these coordinates."""
        return square if self.basis is None else self.basis @ square @ self.basis.T
