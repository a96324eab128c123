"""From a point near the optimum to the optimum itself, by solving on the face that it suggests.

A row is either held at its kink, with its multiplier free, or pressed to one side of it, with its
multiplier at that bound. Rows that turn out to be wrong change over (a primal-dual active set).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convexreg.arrays import EPSILON, Floats, Mask, ratio
from convexreg.solvers.interior.program import JITTER, Point, Program, Step
from convexreg.tolerances import ROUNDING, TINY

MAX_ROUNDS, MAX_REFINEMENTS = 12, 12
#: A last move of this share of x leaves nothing to correct.
STRAIGHT = 1e-11


class Face(NamedTuple):
    #: For each row: 1 or −1 if its multiplier is at the upper or the lower bound, and else 0.
    sides: Floats
    #: For each budget, whether it is spent.
    binding: Mask


def finish(program: Program, step: Step, start: Point, face: Face) -> tuple[Point, float]:
    """The best point that was found, and its error, which is at most 1 for an optimum."""
    fewest, point, best = np.inf, start, (start, np.inf)
    for _ in range(MAX_ROUNDS):
        point, error = _solve_on(program, step, point, face, start)
        if error > 1 and step.stiffen():
            point, error = _solve_on(program, step, start, face, start)
        changed = _corrected(program, point, face)
        wrong = int((changed.sides != face.sides).sum() + (changed.binding != face.binding).sum())
        if not wrong and error < best[1]:
            gained, best = error < best[1] / 10, (point, error)
            if error <= 1 or not gained:
                break
            start = point  # whose multipliers tell how stiff its equalities must be
        elif wrong >= fewest or error > 1e6:
            break
        fewest, face = wrong or fewest, changed
    return best


def _solve_on(
    program: Program, step: Step, point: Point, face: Face, inner: Point
) -> tuple[Point, float]:
    """Also the error, over what rounding explains. `inner` has room around its multipliers."""
    rows, softness, (x, v, u, prices) = program.rows, program.softness, point
    prices, priced = prices * face.binding, np.append(face.binding, True)[program.owners]
    held = (face.sides == 0) & (program.lower < program.upper) & priced
    lower, upper = program.bounds(prices)
    u = np.where(held, u, np.where(face.sides > 0, upper, lower))
    u[np.isinf(u)] = 0.0

    give = np.where(held, program.give(inner) + step.least, 1.0)
    rates, slack, moved = 0 * u, prices, x
    step.factor(held / give)
    if len(prices):
        rates = np.where(face.sides > 0, program.upper, program.lower)
        rates[held | ~priced] = 0.0
        slack = program.totals(np.abs(rates) * program.row_noise(x))
        slack += EPSILON * np.abs(program.budgets) + TINY
        step.add_budgets(rates, slack / (JITTER * inner.prices + TINY))

    best, least, imbalance, miss = point, np.inf, np.inf, np.inf
    for refinement in range(MAX_REFINEMENTS):
        forces, targets, rooms = -rows.pull(u, exactly=True), (softness * u - v) * held, prices
        if len(prices):
            rooms = program.budgets * face.binding - program.totals(rates * v)
        if refinement:
            imbalance = (np.abs(forces) / program.pull_noise(x, u)).max()
            miss = np.append(np.abs(targets) / program.row_noise(x), np.abs(rooms) / slack).max()
            error, before = max(imbalance, miss) * EPSILON / ROUNDING, least
            # A long run can bend, though no row of it is off by more than rounding.
            straight = np.abs(moved).max() <= STRAIGHT * np.abs(x * rows.lengths).max()
            if error < max(least, 1):
                best, least = Point(x, v, u, prices), error
            if (error <= 0.1 and straight) or (before > 1 and not error < before / 2):
                break
        if miss <= 3 and imbalance > 3:  # rounding errors would shake redundant rows' multipliers
            targets, rooms = 0 * targets, 0 * rooms
        dx, du, dprices = step.solve(forces, targets, rooms)
        x, u, prices = x + dx, u + du, prices + dprices
        v, moved = rows.arguments(x), dx * rows.lengths
    return best, least


def _corrected(program: Program, point: Point, face: Face) -> Face:
    """With the rows and the budgets changed over that are on the wrong side."""
    (lower, upper), (x, v, u, prices) = program.bounds(point.prices), point
    noise = 8 * program.row_noise(x)
    crossed = face.sides * (v - program.softness * u) < -noise
    margin = ROUNDING * np.abs(u) + ratio(EPSILON * program.usual_pull(x), program.rows.sizes)
    beyond = 1.0 * (u > upper + margin) - (u < lower - margin)
    sides = np.where(face.sides == 0, beyond, face.sides * ~crossed)
    if not len(prices):
        return Face(sides, face.binding)
    slopes = np.nan_to_num(np.where(v > 0, program.upper, program.lower), posinf=0, neginf=0)
    overspent = program.totals(slopes * v - np.abs(slopes) * noise) > program.budgets
    sides = np.where(np.append(face.binding, True)[program.owners], sides, face.sides)
    return Face(sides, np.where(face.binding, prices > 0, overspent))
