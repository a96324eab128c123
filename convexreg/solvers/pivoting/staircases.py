"""Kinks on single variables: merged into staircases, and read back from an optimum."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.jit import njit
from convexreg.solvers.pivoting.basis import PARKED
from convexreg.tolerances import ROUNDING, TINY


class Corners(NamedTuple):
    """At x[column] = knot, a slope rises from lower to upper; both are times θ if `priced`."""

    columns: Indices
    knots: Floats
    lower: Floats
    upper: Floats
    priced: Floats


@njit(cache=True)
def merge(
    corners: Corners, order: Indices, steps: Floats, rates: Floats, at: Indices, below: Indices
) -> bool:
    """Write each variable's staircase, and its step at or nearest 0. False if its bounds cross.

    `order` sorts by column and then by knot. `below` is set only where `at` is PARKED.
    """
    columns, knots, lower, upper, priced = corners
    end, size = 0, PARKED + 1
    for j in range(len(at)):
        first, least, most, slope, rate = end, -np.inf, np.inf, 0.0, 0.0
        while end < len(order) and columns[order[end]] == j:
            i = order[end]
            end += 1
            least = knots[i] if lower[i] == -np.inf else least
            most = min(most, knots[i]) if upper[i] == np.inf else most
            left = lower[i] if lower[i] > -np.inf else upper[i] if upper[i] < np.inf else 0.0
            slope, rate = slope + left * (1 - priced[i]), rate + left * priced[i]
        if least - most > ROUNDING * abs(most):
            return False
        most, steps[size], size = max(least, most), -np.inf, size + 1
        at[j], below[j] = PARKED, size
        if least == -np.inf:
            steps[size], rates[size], size = slope, rate, size + 1
        for position in range(first, end):
            row = order[position]
            knot, jump = knots[row], upper[row] - lower[row]
            if jump < np.inf:
                slope, rate = slope + jump * (1 - priced[row]), rate + jump * priced[row]
            repeated = position + 1 < end and knots[order[position + 1]] == knot
            if repeated or not least <= knot <= most:
                continue
            if knot == min(max(0.0, least), most):
                at[j] = size
            elif knot < 0:
                below[j] = size + 1
            steps[size], size = knot, size + 2
            steps[size - 1], rates[size - 1] = (slope, rate) if knot < most else (np.inf, 0.0)
        if most == np.inf:
            steps[size], size = np.inf, size + 1
    return True


@njit(cache=True)
def snap(points: Floats, units: Floats, corners: Corners, left: Indices, right: Indices) -> None:
    """Meet exactly the knots, and the ties x[left] = x[right], that are met to rounding."""
    columns, knots = corners.columns, corners.knots
    leaders, held = np.empty(len(units), np.intp), np.empty(len(units), np.bool_)
    for point in range(len(points)):
        x, noise = points[point], 1e-2
        for j in range(len(x)):
            leaders[j], held[j], noise = j, False, noise + abs(x[j]) / units[j]
        noise *= ROUNDING / 4
        for i in range(len(knots)):
            if abs(x[columns[i]] - knots[i]) <= noise * units[columns[i]]:
                x[columns[i]], held[columns[i]] = knots[i], True
        for i in range(len(left)):
            a, b = left[i], right[i]
            if abs(x[a] - x[b]) <= noise * (units[a] + units[b]):
                while leaders[a] != a:
                    a = leaders[a]
                while leaders[b] != b:
                    b = leaders[b]
                # The best known value leads.
                a, b = (b, a) if (held[b], units[a]) > (held[a], units[b]) else (a, b)
                leaders[b] = a
        for j in range(len(x) if len(left) else 0):
            a = j
            while leaders[a] != a:
                a = leaders[a]
            x[j] = x[a]


@njit(cache=True)
def share_out(
    variables: Floats,
    points: Floats,
    units: Floats,
    corners: Corners,
    entries: Floats,
    places: Indices,
    duals: Floats,
) -> None:
    """Split each variable's w, in these units, among its corners: the earlier ones first."""
    columns, knots, lower, upper, priced = corners
    slopes, rest = np.empty(len(knots)), np.empty(len(units))
    met, inverses = np.empty(len(knots), np.intp), np.empty(len(knots))
    for i in range(len(knots)):
        inverses[i] = 1 / entries[i]
    for point in range(len(points)):
        x, w, theta = (
            variables[point],
            points[point, -len(units) - 1 :],
            max(points[point, -1], TINY),
        )
        out, count = duals[point], 0
        for j in range(len(units)):
            rest[j] = w[j] * units[j]
        for i in range(len(knots)):
            j = columns[i]
            slope = upper[i] if x[j] > knots[i] else lower[i]
            if x[j] == knots[i] or abs(slope) == np.inf:
                slope, met[count], count = min(max(0.0, lower[i]), upper[i]), i, count + 1
            slopes[i] = slope * (theta if priced[i] else 1.0)
            rest[j] -= slopes[i]
        for at in range(count):
            i = met[at]
            j, price = columns[i], theta if priced[i] else 1.0
            slope = min(max(slopes[i] + rest[j], price * lower[i]), price * upper[i])
            rest[j], slopes[i] = rest[j] - (slope - slopes[i]), slope
        for i in range(len(knots)):
            if slopes[i] != 0 and places[i] >= 0:
                out[places[i]] = slopes[i] * inverses[i]
