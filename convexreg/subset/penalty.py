"""The size of a subset, as a penalty."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Mask
from convexreg.design import Design
from convexreg.penalties.base import Penalty


class SubsetSize(Penalty):
    """P(β) = the number of groups with a non-zero slope, the `kept` groups aside.

    `groups` numbers each column's group from 0. The term ridge·Σβⱼ² is no part of P: it stands
    beside the loss in both forms, and is held here for the degrees of freedom.
    """

    convex = False

    def __init__(self, groups: Indices, labels: list[Hashable], kept: Mask, ridge: float) -> None:
        self.groups, self.labels, self.kept, self.ridge = groups, labels, kept, ridge
        #: The groups that there is a choice about.
        self.optional = np.flatnonzero(~kept)
        #: For each column, its group's place among those; −1 if it is kept.
        self.codes = np.where(kept, -1, np.cumsum(~kept) - 1)[groups]

    def expression(self, beta: cp.Expression) -> cp.Expression:
        raise ValueError(
            "A subset's size is not convex, so it needs binary variables: use the estimator's "
            "declare(), or solver='scip'."
        )

    def value(self, betas: Floats) -> Floats:
        return self.size(self.support(betas))

    def support(self, betas: Floats) -> Mask:
        """Which groups are in the model at each point."""
        selected = np.tile(self.kept, (len(betas), 1))
        points, columns = np.nonzero(betas)
        selected[points, self.groups[columns]] = True
        return selected

    def named(self, selected: Mask) -> list[Hashable]:
        return [self.labels[group] for group in np.flatnonzero(selected)]

    def size(self, selected: Mask) -> Floats:
        return selected[..., self.optional].sum(axis=-1, dtype=float)

    def totals(self, by_column: Floats) -> Floats:
        """Over each optional group. The first response's columns may stand for all."""
        return np.bincount(self.groups[: len(by_column)], by_column)[self.optional].astype(float)

    def degrees_of_freedom(self, design: Design, betas: Floats, lams: Floats) -> Floats:
        """The trace of the hat matrix on the support: with no ridge term, its rank."""
        counts = np.count_nonzero(betas, axis=1).astype(float)
        if not self.ridge and len(self.optional) == design.p:
            return counts
        for point in np.flatnonzero(counts):
            part = design.restrict(np.flatnonzero(betas[point]))
            if self.ridge:
                squares = np.linalg.eigvalsh(part.gram()).clip(min=0)
                counts[point] = np.sum(squares / (squares + 2 * self.ridge))
            else:
                counts[point] = part.spectrum.rank
        return counts
