"""Linear constraints as a matrix."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexreg.arrays import Floats, Indices, Mask, Matrix
from convexreg.atoms import Kinks


@dataclass(frozen=True)
class LinearRows:
    """matrix @ β ≤ bound, with equality in the `equality` rows, in CVXPY's sign convention."""

    matrix: Matrix
    bound: Floats
    equality: Mask

    def excess(self, betas: Floats) -> Floats:
        return (self.matrix @ betas.T).T - self.bound

    @cached_property
    def atom(self) -> Kinks:
        return Kinks.constraints(self.matrix, self.bound, self.equality)

    @cached_property
    def sign_rows(self) -> tuple[Indices, Indices, Floats]:
        """The rows that say entry·βⱼ ≤ 0, their columns and their entries."""
        single = (np.diff(self.matrix.indptr) == 1) & (self.bound == 0) & ~self.equality
        rows = np.flatnonzero(single)
        first = self.matrix.indptr[rows]
        return rows, self.matrix.indices[first].astype(np.intp), self.matrix.data[first]

    @cached_property
    def signs(self) -> tuple[Mask, Mask] | None:
        """Which βⱼ may be positive and which negative, if the rows say nothing else."""
        rows, columns, entries = self.sign_rows
        met = np.where(self.equality, self.bound == 0, self.bound >= 0)
        vacuous = (np.diff(self.matrix.indptr) == 0) & met
        if len(rows) + np.count_nonzero(vacuous) < len(self.bound):
            return None
        may_rise, may_fall = np.ones((2, self.matrix.shape[1]), dtype=bool)
        may_rise[columns[entries > 0]] = False
        may_fall[columns[entries < 0]] = False
        return may_rise, may_fall

    def sign_multipliers(self, betas: Floats, correlations: Floats, thresholds: Floats) -> Floats:
        """The least multipliers on the sign rows that bring each |gⱼ| within its threshold."""
        rows, columns, entries = self.sign_rows
        # Where rows repeat one another, the first takes the whole multiplier.
        _, first = np.unique(2 * columns + (entries > 0), return_index=True)
        rows, columns, entries = rows[first], columns[first], entries[first]
        push = np.sign(entries) * correlations[:, columns] - thresholds[:, columns]
        multipliers = np.zeros((len(betas), len(self.bound)))
        multipliers[:, rows] = np.maximum(push, 0) * (betas[:, columns] == 0) / np.abs(entries)
        return multipliers
