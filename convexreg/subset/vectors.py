"""A sparse design as the data of a stepwise walk, which needs only products and a few columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.design import Design
from convexreg.subset.search import SearchData


def by_products(design: Design, groups: Indices) -> SearchData:
    """As `search.arrange` lays it out."""
    order = np.argsort(groups, kind="stable")
    lengths = np.append(2 * design.null_loss, design.norms[order] ** 2)
    return SearchData.of(_Vectors(design, order), lengths, groups[order], 0.0)


@dataclass(frozen=True)
class _Vectors:
    """The matrix whose rows are y, and then the columns in this order."""

    design: Design
    order: Indices

    @property
    def shape(self) -> tuple[int, int]:
        return 1 + self.design.p, len(self.design.response)

    def __getitem__(self, rows: Any) -> Floats:
        """Row 0, or some of the others."""
        if np.ndim(rows) == 0:
            return self.design.response
        columns = self.order[np.subtract(rows, 1)]
        return np.ascontiguousarray(self.design.restrict(columns).matrix().T)

    def __matmul__(self, centred: Floats) -> Floats:
        products = self.design.correlate(centred.T).T[self.order]
        return np.concatenate([(self.design.response @ centred)[None], products])
