"""From one optimum to the next, by principal pivots along a straight line of problems.

A leg may start from any point within the basis's steps, since that is the optimum of a problem
with another q, and it ends at the true problem. So the same legs find a first optimum, break
ties, and take in unknowns that were not watched (the self-dual method of Dantzig 1963).
"""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Floats
from convexreg.jit import njit
from convexreg.solvers.pivoting.basis import (
    FIRST,
    LAST,
    PARKED,
    PIVOTS,
    WATCHED,
    Basis,
    System,
    solve,
    sweep,
    tableau_column,
)

# How a leg ended.
ARRIVED, SPENT, INFEASIBLE, UNBOUNDED, INACCURATE, ENDLESS = 0, 1, 2, 3, 4, 5
# The entries of a leg's `stop`: θ at both ends of the stretch on which the budget runs out, and
# the unknown whose fixed value moves along it, with how far.
NEAR, FAR, DRIVEN, DISTANCE = 0, 1, 2, 3

# Shares of a tableau column: a curvature that is none, and an entry too small to pivot on.
FLAT, NEGLIGIBLE = 1e-12, 1e-9
#: How far inside their bounds the free values start, so that no two reach them together.
MARGIN = 1e-9
#: An unknown is watched if it is within this many typical moves of a bound.
REACH = 2.5
#: Of iterative refinement, at most.
ROUNDS = 5


@njit(cache=True, error_model="numpy")
def settle(
    system: System, basis: Basis, theta: float, driven: int, distance: float, rounds: int
) -> bool:
    """The point of this basis at θ, with one fixed value moved. Returns whether it converged."""
    z, w, q, p = basis.z, basis.w, np.empty(len(basis.z)), len(system.columns)
    steps, rates, at, basic, given = system.steps, system.rates, basis.at, basis.basic, system.q
    used, count = np.empty(len(z) + 1, np.intp), 0
    for k in range(len(z)):
        fixed = steps[at[k]] + theta * rates[at[k]] + (distance if k == driven else 0.0)
        z[k], w[k] = z[k] if basic[k] else fixed, fixed if basic[k] else 0.0
        q[k], used[count] = given[k] - w[k], k
        count += basic[k] | (fixed != 0)
    accurate = solve(system, basis, q, z, used[:count], basis.free, rounds)
    primal = dual = 0.0
    for k in basis.watch[: basis.counts[WATCHED]]:
        if k < p:
            primal = max(primal, abs(z[k]))
        dual = max(dual, abs(w[k] if k < p else z[k]))
        w[k] = w[k] if basic[k] else basis.free[k]
    basis.noise[0] = 1e-12 * dual + 2e-14 * (1 + primal)
    basis.noise[1] = 1e-12 * primal + 2e-15
    return accurate


@njit(cache=True, error_model="numpy")
def _blocker(
    system: System, basis: Basis, theta: float, pace: float, moves: Floats, left: float, skip: int
) -> tuple[int, int, float]:
    """The first free value to reach a bound that it would pass within `left`; which; and when.

    Among ties the fastest wins, which makes the largest pivot.
    """
    steps, rates, free, p = system.steps, system.rates, basis.free, len(system.columns)
    watch, least = basis.watch[: basis.counts[WATCHED]], 0.0
    below, above, basic, noises = basis.below, basis.above, basis.basic, basis.noise
    if skip >= 0:
        for k in watch:
            least = max(least, NEGLIGIBLE * abs(moves[k]))
    found, found_side, when, best = -1, 0, left, np.inf
    for k in watch:
        noise = noises[np.intp(basic[k] == (k < p))]
        for side in (-1, 1):
            edge = above[k] if side > 0 else below[k]
            speed = side * (moves[k] - pace * rates[edge])
            gap = side * (steps[edge] + theta * rates[edge] - free[k])
            if (speed * left - gap > noise) & (speed > least) & (k != skip):
                gap = max(gap, 0.0)
                key = (gap + 0.01 * noise * _jitter(k + 7919 * basis.counts[PIVOTS])) / speed
                if key < best:
                    found, found_side, when, best = k, side, min(gap / speed, left), key
    return found, found_side, when


@njit(cache=True)
def _jitter(seed: int) -> float:
    """Between 1 and 2, with no pattern that a problem would share."""
    mixed = (seed * 2654435761 + 12345) & 0x7FFFFFFF
    return 1 + ((mixed ^ (mixed >> 13)) * 1274126177 & 0x7FFFFFFF) / 0x7FFFFFFF


@njit(cache=True)
def _place(basis: Basis, k: int, step: int, basic: bool, p: int) -> None:
    rising = 1 if basic or k < p else -1
    basis.at[k], basis.basic[k] = step, basic
    basis.below[k], basis.above[k] = step - rising, step + rising


@njit(cache=True, error_model="numpy")
def _spending(system: System, basis: Basis, moves: Floats, total: float) -> float:
    """How fast the function that θ prices rises along these moves; 0 if that is rounding."""
    weights = largest = 0.0
    for k in basis.watch[: basis.counts[WATCHED]]:
        weight = system.rates[basis.at[k]] * (1 if basis.basic[k] else -1)
        total, weights = total + weight * moves[k], weights + abs(weight)
        largest = max(largest, abs(moves[k]))
    return total if total > 1e-13 * weights * largest else 0.0


@njit(cache=True, error_model="numpy")
def follow(
    system: System,
    basis: Basis,
    start: float,
    end: float,
    margins: Floats,
    room: float,
    stop: Floats,
) -> int:
    """One leg in θ. It stops before the stretch on which the priced function rises by `room`."""
    steps, rates, free, basic, at = system.steps, system.rates, basis.free, basis.basic, basis.at
    p, watch, pace = len(system.columns), basis.watch[: basis.counts[WATCHED]], end - start
    moves, columns = np.empty(len(free)), np.empty((2, len(free)))
    pair, edges, inverse = np.empty(2, np.intp), np.empty(2, np.intp), np.empty((2, 2))
    for k in watch:
        low = steps[basis.below[k]] + start * rates[basis.below[k]]
        high = steps[basis.above[k]] + start * rates[basis.above[k]]
        margin = margins[np.intp(basic[k] == (k < p))]
        margin = min(margin, MARGIN) if low - MARGIN <= free[k] <= high + MARGIN else margin
        inset = min(margin, (high - low) / 4) * _jitter(k)
        moves[k] = min(max(free[k], low + inset), high - inset)
    settle(system, basis, end, np.intp(-1), 0.0, np.intp(1 if margins[0] == MARGIN else ROUNDS))
    for kind in range(2):
        basis.noise[kind] += 1e-13 * max(margins[0], margins[1])
    for k in watch:
        free[k], moves[k] = moves[k], free[k] - moves[k]

    left, column = 1.0, columns[0]
    for _ in range(1000 + 50 * len(free)):
        theta = end - left * pace
        j, side, length = _blocker(system, basis, theta, pace, moves, left, np.intp(-1))
        room -= length * _spending(system, basis, moves, 0.0) if room < np.inf else 0.0
        if room < 0:
            stop[NEAR], stop[FAR], stop[DRIVEN] = theta, end - (left - length) * pace, -1
            return SPENT
        for k in watch:
            free[k] += length * moves[k]
            basis.z[k] = free[k] if basic[k] else basis.z[k]
        if j < 0:
            return ARRIVED
        if basis.counts[FIRST] < 2 or basis.counts[LAST] > len(basis.table) - 2:
            return ENDLESS
        left -= length
        theta, size = end - left * pace, tableau_column(system, basis, j, column)
        pair[0], edges[0], count = j, basis.above[j] if side > 0 else basis.below[j], 1
        # Along its next step, j's fixed value rises or falls, and the free values move with it.
        onward = side if basic[j] or j < p else -side
        turn = onward if j < p or not basic[j] else -onward
        sign, fixed = turn if basic[j] else -turn, steps[at[j]] + theta * rates[at[j]]
        driven = fixed
        inverse[0, 0], inverse[0, 1], inverse[1, 0] = 1 / column[j], 0.0, 0.0

        if -side * sign * column[j] <= FLAT * size:
            # Nothing resists it, so it goes on at this θ until another stops it: a paired pivot.
            beyond, drift = edges[0] + onward, columns[1]
            span = abs(steps[beyond] + theta * rates[beyond] - fixed)
            for k in watch:
                drift[k] = sign * column[k]
            r, side, length = _blocker(system, basis, theta, 0.0, drift, span, j)
            if length == np.inf:
                return INFEASIBLE if basic[j] == (j < p) else UNBOUNDED
            own = -sign * rates[edges[0]]
            room -= length * _spending(system, basis, drift, own) if room < np.inf else 0.0
            if room < 0:
                stop[NEAR], stop[FAR], stop[DRIVEN], stop[DISTANCE] = theta, theta, j, turn * length
                return SPENT
            for k in watch:
                free[k] += length * drift[k]
            if r < 0:  # it crossed the whole step, and the basis stays
                change = sign * turn * pace * (rates[beyond] - rates[at[j]])
                for k in watch:
                    moves[k] += change * column[k]
                _place(basis, j, beyond, basic[j], p)
                basis.counts[PIVOTS] += 1
                continue
            driven, count = fixed + turn * length, 2
            pair[1], edges[1] = r, basis.above[r] if side > 0 else basis.below[r]
            tableau_column(system, basis, r, columns[1])
            cross = (column[r] + columns[1, j]) / 2
            if abs(column[r] - cross) > 1e-4 * abs(cross):
                return INACCURATE
            determinant = column[j] * columns[1, r] - cross * cross
            inverse[0, 0], inverse[1, 1] = columns[1, r] / determinant, column[j] / determinant
            inverse[0, 1] = inverse[1, 0] = -cross / determinant

        sweep(system, basis, pair[:count], columns, inverse)
        other = count - 1
        lags = pace * rates[edges[0]] - moves[j], pace * rates[edges[other]] - moves[pair[other]]
        for a in range(count):
            change = inverse[a, 0] * lags[0] + inverse[a, 1] * lags[1]
            for k in watch:
                moves[k] += change * columns[a, k]
        for a in range(count):
            k, change = pair[a], inverse[a, 0] * lags[0] + inverse[a, 1] * lags[1]
            free[k] = steps[at[k]] + theta * rates[at[k]] if a else driven
            moves[k] = pace * rates[at[k]] + (change if basic[k] else -change)
            _place(basis, k, edges[a], not basic[k], p)
    return ENDLESS


@njit(cache=True, error_model="numpy")
def _watch_near(system: System, basis: Basis, theta: float, reach: Floats, worst: Floats) -> None:
    """Watch whatever is within reach of a bound at θ, and note the worst violation of each kind."""
    steps, rates, free, p = system.steps, system.rates, basis.free, len(system.columns)
    count, worst[0], worst[1] = 0, MARGIN, MARGIN
    for k in range(len(free)):
        low, high, basic = basis.below[k], basis.above[k], basis.basic[k]
        gap = min(
            free[k] - (steps[low] + theta * rates[low]), steps[high] + theta * rates[high] - free[k]
        )
        primal = np.intp(basic == (k < p))
        if -gap > 2 * basis.noise[primal]:
            worst[primal] = max(worst[primal], MARGIN - gap)
        basis.watch[count] = k
        count += basic | (gap <= reach[np.intp(k >= p)]) | (basis.at[k] == PARKED)
    basis.counts[WATCHED] = count


@njit(cache=True, error_model="numpy")
def visit(system: System, basis: Basis, thetas: Floats, points: Floats) -> tuple[int, int]:
    """Record z, the variables' w and θ, at each θ. Returns how many it did, and how it ended."""
    free, basic, p = basis.free, basis.basic, len(system.columns)
    reach, margins, before, stop = np.empty(2), np.empty(2), np.empty(len(free)), np.empty(4)
    typical = np.empty(2)
    reach[0], reach[1], typical[0], typical[1] = np.inf, np.inf, 0.0, 0.0
    for point in range(len(thetas)):
        theta, start, ended = thetas[point], thetas[max(point - 1, 0)], ARRIVED
        _watch_near(system, basis, theta, reach, margins)
        margins[0] = margins[1] = MARGIN
        for attempt in range(100):
            if point or attempt:
                ended = follow(system, basis, start, theta, margins, np.inf, stop)
            if INFEASIBLE <= ended <= UNBOUNDED and basis.counts[WATCHED] < len(free):
                reach[0] = reach[1] = np.inf
            elif ended != ARRIVED:
                return point, ended
            for k in range(len(free)):
                basis.watch[k] = k
            basis.counts[WATCHED] = len(free)
            if not settle(system, basis, theta, np.intp(-1), 0.0, np.intp(ROUNDS)):
                return point, INACCURATE
            _watch_near(system, basis, theta, reach, margins)
            if margins[0] == margins[1] == MARGIN:
                break
            start, reach[0], reach[1] = theta, 2 * reach[0], 2 * reach[1]
        else:
            return point, ENDLESS

        for side in range(2):
            total, count = 0.0, 0
            for k in range(p * side, len(free) if side else p):
                if point and not basic[k] and before[k] < np.inf:
                    total, count = total + abs(free[k] - before[k]), count + 1
                before[k] = np.inf if basic[k] else free[k]
                points[point, k] = basis.z[k]
            # A linear programme may stand still for a level, so the past is forgotten slowly.
            typical[side] = max(total / max(count, 1), 0.8 * typical[side])
            few = count < basis.counts[LAST] - basis.counts[FIRST] + 64
            reach[side] = np.inf if few or typical[side] < MARGIN else REACH * typical[side]
        for k in range(p):
            points[point, len(free) + k] = basis.w[k]
        points[point, -1] = theta
    return len(thetas), ARRIVED
