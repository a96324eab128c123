"""How large an error in the optimality conditions float64 itself explains."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convexreg.arrays import Floats
from convexreg.design.standardized import Design
from convexreg.tolerances import CANCELLING, ROUNDING


def rounding_sizes(x: Floats, lengths: Floats, gross: Floats | float) -> Floats:
    """The size of each variable, for the purpose of its rounding error.

    It shares in the largest one's, but hardly in y's: a constraint holds however large y is.
    """
    sizes = np.abs(x) * lengths
    sizes += sizes.max(axis=-1, keepdims=True) + CANCELLING * gross
    sizes /= lengths
    return sizes


class Allowance(NamedTuple):
    """At each point of a path. A large y or coefficient enters only through its rounding."""

    #: The length of each column; a zero one has a typical length.
    lengths: Floats
    #: The norm of the terms in y − Zβ, before they cancel.
    gross: Floats
    #: What rounding explains in the correlation of a column of length 1.
    noise: Floats
    #: The least that such a correlation is judged against, where its own terms vanish.
    floor: Floats

    @classmethod
    def of(
        cls, design: Design, betas: Floats, norm: Floats | float, curvature: float = 1.0
    ) -> Allowance:
        """`norm` is that of the other terms, and `curvature` the loss's along a unit column."""
        lengths, parts = design.lengths, betas if design.standardize else betas * design.lengths
        unit = design.centred.total_weight**0.5 if design.standardize else 1.0
        gross = norm + unit * np.sqrt(np.vecdot(parts, parts))
        # The errors of many correlated columns add up.
        noise = curvature * ROUNDING * min(1 + design.max_rank**0.5 / 4, 8.0)
        return cls(lengths, gross, noise * gross, curvature * CANCELLING * gross)

    def sizes(self, x: Floats) -> Floats:
        return rounding_sizes(x, self.lengths, self.gross[:, None])

    def worst(
        self, residuals: Floats, terms: Floats, columns: slice | np.ndarray = slice(None)
    ) -> Floats:
        """The largest residual of a coordinate's condition, beyond rounding and over its terms."""
        lengths = self.lengths[columns]
        excess = np.abs(residuals) - np.outer(self.noise, lengths)
        return (excess / (terms + np.outer(self.floor, lengths))).max(axis=1, initial=0.0)

    def ignoring(self, columns: np.ndarray) -> Allowance:
        """Under which these columns' conditions always hold."""
        lengths = self.lengths.copy()
        lengths[columns] = 1e150
        return self._replace(lengths=lengths)
