"""Kinks on single variables: merged into staircases, and read back from an optimum."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.jit import njit
from convexreg.solvers.pivoting.basis import PARKED, VECTORIZED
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


@njit(cache=True, **VECTORIZED)
def _extent(points: Floats, units: Floats) -> tuple[Floats, Floats, Floats]:
    """Each variable's least and greatest value, and each point's rounding in these units."""
    least, most, inverses = np.empty(len(units)), np.empty(len(units)), np.empty(len(units))
    noises = np.empty(len(points))
    for j in range(len(units)):
        least[j], most[j], inverses[j] = np.inf, -np.inf, 1 / units[j]
    for point in range(len(points)):
        x, size = points[point], 1e-2
        for j in range(len(x)):
            size += abs(x[j]) * inverses[j]
            least[j] = x[j] if x[j] < least[j] else least[j]
            most[j] = x[j] if x[j] > most[j] else most[j]
        noises[point] = size * ROUNDING / 4
    return least, most, noises


@njit(cache=True)
def snap(points: Floats, units: Floats, corners: Corners, left: Indices, right: Indices) -> None:
    """Meet exactly the knots, and the ties x[left] = x[right], that are met to rounding."""
    columns, knots = corners.columns, corners.knots
    leaders, held = np.empty(len(units), np.intp), np.empty(len(units), np.bool_)
    # Most variables of a wide path sit on one knot throughout, and come near no other.
    least, most, noises = _extent(points, units)
    loose, tried, loudest, count = (
        np.empty(len(units), np.bool_),
        np.empty(len(knots), np.intp),
        0.0,
        0,
    )
    for j in range(len(units)):
        loose[j] = len(left) > 0
    for point in range(len(points)):
        loudest = max(loudest, noises[point])
    for i in range(len(knots)):
        j = columns[i]
        near = least[j] - loudest * units[j] <= knots[i] <= most[j] + loudest * units[j]
        loose[j] |= near and not least[j] == knots[i] == most[j]
    for i in range(len(knots)):
        tried[count] = i
        count += loose[columns[i]]
    for point in range(len(points)):
        x, noise = points[point], noises[point]
        for j in range(len(x) if len(left) else 0):
            leaders[j], held[j] = j, False
        for at in range(count):
            i = tried[at]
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
                a, b = (
                    (b, a) if (units[a] > units[b] if held[a] == held[b] else held[b]) else (a, b)
                )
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
    least, most, _ = _extent(variables, units)
    moving, inverses = np.flatnonzero((least < most)[columns]), 1 / entries
    # The range of each corner's slope at the present x, and the slope in it that is nearest 0.
    lows, highs, bases = np.empty(len(knots)), np.empty(len(knots)), np.zeros(len(knots))
    # Each variable's sum of those slopes: the ones that are fixed, and the ones that are times θ.
    totals, rest = np.zeros((2, len(units))), np.empty(len(units))
    for point in range(len(points)):
        x, w, out = variables[point], points[point, -len(units) - 1 :], duals[point]
        theta, changed = max(w[-1], TINY), moving if point else np.arange(len(knots))
        for i in changed:
            totals[0, columns[i]] = totals[1, columns[i]] = 0.0
        for i in changed:
            j = columns[i]
            slope = upper[i] if x[j] > knots[i] else lower[i]
            met = x[j] == knots[i] or abs(slope) == np.inf
            lows[i], highs[i] = (lower[i], upper[i]) if met else (slope, slope)
            bases[i] = min(max(0.0, lows[i]), highs[i])
            totals[int(priced[i]), j] += bases[i]
        for j in range(len(units)):
            rest[j] = w[j] * units[j] - (totals[0, j] + theta * totals[1, j])
        for at in range(len(knots)):
            k, price = np.uintp(columns[at]), theta if priced[at] else 1.0
            slope = min(max(price * bases[at] + rest[k], price * lows[at]), price * highs[at])
            rest[k] -= slope - price * bases[at]
            if places[at] >= 0 and slope != 0:
                out[np.uintp(places[at])] = slope * inverses[at]
