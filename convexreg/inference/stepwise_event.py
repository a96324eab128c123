"""For which y, along a test's direction, forward stepwise selects the columns that it did.

The line is cut into pieces on which a walk among the selected columns alone keeps its order and
signs. The whole walk agrees on the part of a piece where no other column wins a step. Whether a
criterion stops after the last step does not change along the line, which lies in their span.
"""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Floats, Mask
from convexreg.inference.submodel import Submodel
from convexreg.jit import njit

# Shares of ‖y‖: the step past the end of a piece, and the lead that is still a tie.
NUDGE, TIED = 1e-10, 1e-12
# Only rounding puts a knot this many times ‖y‖ away.
HORIZON = 1e8
# A column left with this share of its squared length lies in the span of the model.
DEPENDENT = 1e-12


class StepwiseEvent:
    """A step is taken if it lowers the RSS by more than `least_gain` + `least_share`·RSS."""

    def __init__(
        self, submodel: Submodel, kept: Mask, least_gain: float, least_share: float
    ) -> None:
        design, chosen = submodel.design, submodel.columns
        others = np.setdiff1d(np.flatnonzero(design.norms), chosen)
        order = np.concatenate([chosen[kept[chosen]], chosen[~kept[chosen]], others])
        rows = submodel.gram_rows.take(order, axis=1)
        self.scale, self.kept = design.y_norm, int(kept[chosen].sum())
        self.gram_rows = rows[np.argsort(~kept[chosen], kind="stable")]
        self.correlations = submodel.correlations[order] / self.scale
        self.velocities = submodel.inverse @ rows / np.sqrt(submodel.inverse.diagonal())[:, None]
        self.rule = submodel.rss / self.scale**2, least_gain / self.scale**2, least_share

    def region(self, index: int, given_signs: bool) -> Floats:
        """The intervals of δ for which y + δ·(unit direction of this estimate) has the event."""
        pieces = []
        for side in (-1, 1):
            start, velocity = 0.0, side * self.velocities[index]
            while start < HORIZON:
                end, low, high = _piece(
                    self.gram_rows, self.correlations, velocity, start, self.kept, *self.rule
                )
                if low < high:
                    pieces.append(sorted([side * low, side * (high if high < HORIZON else np.inf)]))
                start = np.inf if given_signs else end
        return np.reshape(pieces, (-1, 2)) * self.scale


@njit(cache=True, error_model="numpy")
def _piece(
    gram_rows: Floats,
    correlations: Floats,
    velocity: Floats,
    start: float,
    kept: int,
    rss: float,
    least_gain: float,
    least_share: float,
) -> tuple[float, float, float]:
    """Where the piece that begins at `start` ends, and the part of it that has the event.

    The selected columns come first. A column's score is its correlation with the residual, over
    its length outside the model, and is value + δ·rate.
    """
    size, width = gram_rows.shape
    at = start + NUDGE * (1 + start)
    value, rate, squares = correlations.copy(), velocity.copy(), np.ones(width)
    factor, winners = np.empty((size, width)), np.empty((size, 2))
    end, low, high = np.inf, start, np.inf
    for step in range(size):
        best, most = step, -1.0
        for j in range(size if step >= kept else 0):
            gain = (value[j] + at * rate[j]) ** 2 / squares[j] if squares[j] > 0 else -1.0
            if gain > most:
                best, most = j, gain
        scale = np.copysign(squares[best] ** -0.5, value[best] + at * rate[best])
        lead, lead_rate = value[best] * scale, rate[best] * scale
        winners[step, 0], winners[step, 1], squares[best] = lead, lead_rate, 0.0
        if step >= kept and lead_rate < 0:
            end = min(end, -lead / lead_rate)
        for j in range(width if step >= kept else 0):
            if squares[j] <= DEPENDENT:
                continue
            unit = squares[j] ** -0.5
            for sign in (-unit, unit):
                margin, closing = lead - sign * value[j] + TIED, sign * rate[j] - lead_rate
                if j < size:
                    end = min(end, margin / closing) if closing > TIED else end
                elif abs(closing) <= TIED:
                    high = high if margin >= 0 else -np.inf
                elif closing > 0:
                    high = min(high, margin / closing)
                else:
                    low = max(low, margin / closing)
        if low >= min(high, end):  # the other columns no longer matter
            width = size
        row = factor[step]
        for j in range(width):
            row[j] = gram_rows[best, j] * scale
        for earlier in range(step):
            link = factor[earlier, best] * scale
            for j in range(width):
                row[j] -= link * factor[earlier, j]
        for j in range(width):
            value[j] -= lead * row[j]
            rate[j] -= lead_rate * row[j]
            squares[j] -= row[j] ** 2

    # From the last step back, the RSS before a step is a·δ² + 2b·δ + c.
    a, b, c = 0.0, 0.0, rss
    for step in range(size - 1, kept - 1 if least_gain + least_share > 0 else size, -1):
        lead, lead_rate = winners[step, 0], winners[step, 1]
        a, b, c = a + lead_rate**2, b + lead * lead_rate, c + lead**2
        square, linear = lead_rate**2 - least_share * a, lead * lead_rate - least_share * b
        constant = lead**2 - least_share * c - least_gain
        if (square * at + 2 * linear) * at + constant < 0:
            high = -np.inf
        pivot = -linear - np.copysign(np.sqrt(linear**2 - square * constant), linear)
        for root in (pivot / square, constant / pivot):  # NaN if there is none
            end = root if at < root < end else end
    end = max(end, at)
    return end, low, min(high, end)
