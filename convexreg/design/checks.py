"""A solver's checks of a path against all the columns, kept so that the certificate can use them.

On wide data those products are most of the work. They come from the data and β alone, and are
given back only for the very same β.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from convexreg.arrays import Floats, Indices

if TYPE_CHECKING:
    from convexreg.design.standardized import Design


class Checks:
    """The loss and the correlations at some of a path's points."""

    def __init__(self, points: int) -> None:
        self.losses, self.correlations = np.empty(points), np.empty((0, 0))
        self._kept: list[tuple[Indices, Indices, Floats]] = []

    def run(self, design: Design, part: Design, betas: Floats) -> Floats:
        """Z'r on all the design's columns, for slopes on those that `part` is restricted to."""
        residuals = part.response - part.fitted(betas)
        losses, correlations = 0.5 * np.vecdot(residuals, residuals), design.correlate(residuals)
        self._last = part.chosen, betas, losses, correlations
        return correlations

    def keep(self, which: Indices, points: Indices) -> None:
        """These rows of the last run are these points of the path."""
        columns, betas, losses, correlations = self._last
        del self._last
        if len(self.losses) == 1:
            return
        if not self._kept:
            self.correlations = np.empty((len(self.losses), correlations.shape[1]))
        for row, point in zip(which.tolist(), points.tolist(), strict=True):
            self.losses[point], self.correlations[point] = losses[row], correlations[row]
        self._kept.append((points, columns, betas[which]))

    def complete(
        self, betas: Floats, evaluate: Callable[[Floats], tuple[Floats, Floats]]
    ) -> tuple[Floats, Floats]:
        """The figures at every β: those that were kept, and the rest by `evaluate`."""
        missing = np.ones(len(betas), dtype=bool)
        if len(betas) == len(self.losses) and self._kept:
            sizes = np.array([np.count_nonzero(beta) for beta in betas != 0])
            for points, columns, kept in self._kept:
                same = (betas[points[:, None], columns] == kept).all(axis=1)
                missing[points] = ~same | (sizes[points] != np.count_nonzero(kept, axis=1))
        if missing.all():
            return evaluate(betas)
        if missing.any():
            self.losses[missing], self.correlations[missing] = evaluate(betas[missing])
        return self.losses, self.correlations
