"""For which y, along a test's direction, the lasso selects the columns that it did.

This follows the exact path along the line (Le Duy and Takeuchi 2021), but of the lasso on the
selected columns alone. The whole lasso selects just those where all of them are active in the
small one, and no other column's correlation passes its threshold. The line lies in their span, so
those correlations depend only on the signs.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convexreg.arrays import Floats, ratio
from convexreg.errors import SolverError
from convexreg.inference.submodel import Submodel

# Shares of a rate, and of a threshold, that are rounding.
ZERO_RATE, TIED = 1e-11, 1e-9


class LassoEvent:
    """`thresholds` are λ times the penalty weights, and `beta` the fit, for all the columns."""

    def __init__(self, submodel: Submodel, beta: Floats, thresholds: Floats) -> None:
        self.submodel, chosen = submodel, submodel.columns
        thresholds = thresholds * submodel.design.inverse_norms
        self.signs, self.thresholds = np.sign(beta[chosen]), thresholds[chosen]
        self.links = submodel.inverse @ submodel.gram_rows
        self.correlations = submodel.correlations - submodel.estimate @ submodel.gram_rows
        self.limits = thresholds * (1 + TIED) + ZERO_RATE * submodel.design.y_norm
        self.limits[chosen] = np.inf

    def region(self, index: int, given_signs: bool) -> Floats:
        """The intervals of δ for which y + δ·(unit direction of this estimate) has the event."""
        inverse, pieces = self.submodel.inverse, []
        for side in (-1, 1):
            for start, end, signs in self._path(
                side * inverse[index] / inverse[index, index] ** 0.5
            ):
                if signs.all() and self._keeps_others_out(signs):
                    pieces.append(sorted([side * start, side * end]))
                if given_signs:
                    break
        return np.array(pieces)

    def _keeps_others_out(self, signs: Floats) -> bool:
        correlations = self.correlations + (signs * self.thresholds) @ self.links
        return bool((np.abs(correlations) <= self.limits).all())

    def _path(self, velocity: Floats) -> Iterator[tuple[float, float, Floats]]:
        """The pieces for δ ≥ 0 and their signs, as least squares moves at this velocity.

        β is least squares less G⁻¹u, where uⱼ is the signed threshold if βⱼ is active, and
        otherwise whatever makes βⱼ zero.
        """
        inverse, thresholds, signs = self.submodel.inverse, self.thresholds, self.signs.copy()
        start, zero_rate = 0.0, ZERO_RATE * np.abs(velocity).max()
        for _ in range(1000 + 100 * len(signs)):
            line = np.array([self.submodel.estimate - inverse @ (signs * thresholds), velocity])
            if len(idle := np.flatnonzero(signs == 0)):
                multipliers = np.linalg.solve(inverse[np.ix_(idle, idle)], line[:, idle].T).T
                line -= multipliers @ inverse[idle]
                line[:, idle] = multipliers
            value, rate = line
            heading = np.sign(rate)
            distances = np.where(signs == 0, thresholds, 0.0) - heading * value
            crosses = (heading != signs) & (np.abs(rate) > zero_rate) & (thresholds > 0)
            knots = np.maximum(ratio(distances, np.abs(rate) * crosses, np.inf), start)
            column = int(knots.argmin())
            yield start, knots[column], signs
            if (start := knots[column]) == np.inf:
                return
            signs[column] = 0.0 if signs[column] else heading[column]
        raise SolverError("the path does not end; the selected columns are too nearly collinear")
