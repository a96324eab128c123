"""From one optimum to the next, by principal pivots along a straight line of problems.

A leg may start from any point within the basis's steps, since that is the optimum of a problem
with another q, and it ends at the true problem. So the same legs find a first optimum, break
ties, and take in unknowns that were not watched (the self-dual method of Dantzig 1963).
"""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Floats, Mask
from convexreg.jit import inner, njit
from convexreg.solvers.pivoting.basis import (
    BEFORE,
    COLUMNS,
    CONVERGED,
    EDGES,
    FEW,
    FIRST,
    FIXED,
    GAPS,
    HIGH,
    INVERSE,
    LAST,
    LOW,
    MOVES,
    PAIR,
    PARKED,
    PIVOTS,
    RATE,
    USED,
    VECTORIZED,
    WATCHED,
    Basis,
    Q,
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
REACH = 2.0
#: Of iterative refinement, at most.
ROUNDS = 5
#: So many pivots may follow an accurate point before another is refined.
TRUSTED_PIVOTS = 16


@njit(cache=True, error_model="numpy", _nrt=False)
def settle(
    system: System, basis: Basis, theta: float, driven: int, distance: float, rounds: int
) -> float:
    """The point of this basis at θ, with one fixed value moved. Returns the error that it found.

    With no rounds, the free values are taken as they are.
    """
    z, w, free, q, p = basis.z, basis.w, basis.free, basis.scratch[Q], len(system.columns)
    lines, basic, given = basis.lines, basis.basic, system.q
    used, count = basis.lists[USED], 0
    for k in range(len(z)):
        fixed = lines[FIXED, k] + theta * lines[FIXED + RATE, k] + distance * (k == driven)
        z[k], w[k] = z[k] if basic[k] else fixed, fixed if basic[k] else 0.0
        q[k] = given[k] - w[k]
    for k in range(len(z)):
        used[np.uintp(count)] = k
        count += basic[k] | (z[k] != 0)
    error = solve(system, basis, q, z, used[:count], free, rounds) if rounds else 0.0
    primal = dual = 0.0
    for k in used[:count]:
        primal = max(primal, abs(z[k]) if k < p else 0.0)
        dual = max(dual, abs(w[k] if k < p else z[k]))
    for k in range(p):
        w[k] = w[k] if basic[k] else free[k]
    basis.noise[0] = 1e-12 * dual + 2e-14 * (1 + primal)
    basis.noise[1] = 1e-12 * primal + 2e-15
    return error


@inner(error_model="numpy")
def _blocker(
    system: System, basis: Basis, theta: float, pace: float, moves: Floats, left: float, skip: int
) -> tuple[int, int, float]:
    """The first free value to reach a bound that it would pass within `left`; which; and when.

    Among ties the fastest wins, which makes the largest pivot.
    """
    lines, free, basic, p = basis.lines, basis.free, basis.basic, len(system.columns)
    watch, least = basis.watch[: basis.counts[WATCHED]], 0.0
    dual, primal = basis.noise[0], basis.noise[1]
    for at in range(len(watch) if skip >= 0 else 0):
        least = max(least, NEGLIGIBLE * abs(moves[watch[at]]))
    found, found_side, when, best, seed = -1, 0, left, np.inf, 7919 * basis.counts[PIVOTS]
    for at in range(len(watch)):
        k = np.uintp(watch[at])
        noise = primal if basic[k] == (watch[at] < p) else dual
        for edge in range(LOW, HIGH + 1):
            side, rate = 1 if edge == HIGH else -1, lines[edge + RATE, k]
            speed = side * (moves[k] - pace * rate)
            gap = side * (lines[edge, k] + theta * rate - free[k])
            if (speed * left - gap > noise) & (speed > least) & (gap < best * speed):
                gap = max(gap, 0.0)
                key = (gap + 0.01 * noise * _jitter(watch[at] + seed)) / speed
                if key < best and watch[at] != skip:
                    found, found_side, when, best = watch[at], side, min(gap / speed, left), key
    return found, found_side, when


@inner()
def _jitter(seed: int) -> float:
    """Between 1 and 2, with no pattern that a problem would share."""
    mixed = (seed * 2654435761 + 12345) & 0x7FFFFFFF
    return 1 + ((mixed ^ (mixed >> 13)) * 1274126177 & 0x7FFFFFFF) / 0x7FFFFFFF


@inner()
def _place(system: System, basis: Basis, k: int, step: int, basic: bool) -> None:
    rising = 1 if basic or k < len(system.columns) else -1
    basis.at[k], basis.basic[k] = step, basic
    basis.below[k], basis.above[k] = step - rising, step + rising
    for line, at in enumerate((step, step - rising, step + rising)):
        basis.lines[line, k], basis.lines[line + RATE, k] = system.steps[at], system.rates[at]


@inner(error_model="numpy")
def _spending(basis: Basis, moves: Floats, total: float) -> float:
    """How fast the function that θ prices rises along these moves; 0 if that is rounding."""
    weights = largest = 0.0
    for k in basis.watch[: basis.counts[WATCHED]]:
        weight = basis.lines[FIXED + RATE, k] * (1 if basis.basic[k] else -1)
        total, weights = total + weight * moves[k], weights + abs(weight)
        largest = max(largest, abs(moves[k]))
    return total if total > 1e-13 * weights * largest else 0.0


@njit(cache=True, error_model="numpy", _nrt=False)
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
    moves, columns = basis.scratch[MOVES], basis.scratch[COLUMNS:INVERSE]
    pair, edges, inverse = basis.lists[PAIR], basis.lists[EDGES], basis.scratch[INVERSE:BEFORE]
    for k in watch:
        low = basis.lines[LOW, k] + start * basis.lines[LOW + RATE, k]
        high = basis.lines[HIGH, k] + start * basis.lines[HIGH + RATE, k]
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
        room -= length * _spending(basis, moves, 0.0) if room < np.inf else 0.0
        if room < 0:
            stop[NEAR], stop[FAR], stop[DRIVEN] = theta, end - (left - length) * pace, -1
            return SPENT
        for k in watch:
            free[np.uintp(k)] += length * moves[np.uintp(k)]
        if j < 0:
            for k in watch:
                basis.z[k] = free[k] if basic[k] else basis.z[k]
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
                primal, edge_rate = basic[j] == (j < p), pace * rates[edges[0]]
                if abs(moves[j] - edge_rate) * left > 1e4 * basis.noise[np.intp(primal)]:
                    return INFEASIBLE if primal else UNBOUNDED
                moves[j] = edge_rate  # only rounding moved it, as it may a redundant row
                continue
            own = -sign * rates[edges[0]]
            room -= length * _spending(basis, drift, own) if room < np.inf else 0.0
            if room < 0:
                stop[NEAR], stop[FAR], stop[DRIVEN], stop[DISTANCE] = theta, theta, j, turn * length
                return SPENT
            for k in watch:
                free[k] += length * drift[k]
            if r < 0:  # it crossed the whole step, and the basis stays
                change = sign * turn * pace * (rates[beyond] - rates[at[j]])
                for k in watch:
                    moves[k] += change * column[k]
                _place(system, basis, j, beyond, basic[j])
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
        largest = 0.0
        for a in range(count):
            change = inverse[a, 0] * lags[0] + inverse[a, 1] * lags[1]
            for k in watch:
                update = change * columns[a, np.uintp(k)]
                moves[np.uintp(k)] += update
                largest = abs(update) if abs(update) > largest else largest
        for kind in range(2):  # the rounding of a large update stays in the moves
            basis.noise[kind] = max(basis.noise[kind], 1e-13 * largest * left)
        for a in range(count):
            k, change = pair[a], inverse[a, 0] * lags[0] + inverse[a, 1] * lags[1]
            free[k] = steps[at[k]] + theta * rates[at[k]] if a else driven
            moves[k] = pace * rates[at[k]] + (change if basic[k] else -change)
            _place(system, basis, k, edges[a], not basic[k])
    return ENDLESS


@njit(cache=True, _nrt=False, **VECTORIZED)
def measure(basis: Basis, p: int, theta: float, gaps: Floats, worst: Floats) -> bool:
    """How far inside its bounds each free value is at θ; and whether all are, but for rounding.

    `worst` gets the largest violation of a dual value and of a primal one.
    """
    lines, free, basic, violated = basis.lines, basis.free, basis.basic, 0
    dual, primal = 2 * basis.noise[0], 2 * basis.noise[1]
    for k in range(len(gaps)):
        under = free[k] - (lines[LOW, k] + theta * lines[LOW + RATE, k])
        over = lines[HIGH, k] + theta * lines[HIGH + RATE, k] - free[k]
        gaps[k] = under if under < over else over
        violated += not gaps[k] >= -(primal if basic[k] == (k < p) else dual)
    worst[0] = worst[1] = MARGIN
    for k in range(len(gaps) if violated else 0):
        kind = np.intp(basic[k] == (k < p))
        worst[kind] = max(worst[kind], MARGIN - gaps[k])
    return violated == 0


@inner()
def _watch_near(basis: Basis, p: int, gaps: Floats, reach: Floats) -> None:
    watch, basic, at, count, variables, rows = (
        basis.watch,
        basis.basic,
        basis.at,
        0,
        reach[0],
        reach[1],
    )
    for k in range(len(gaps)):
        watch[np.uintp(count)] = k
        count += basic[k] | (gaps[k] <= (variables if k < p else rows)) | (at[k] == PARKED)
    basis.counts[WATCHED] = count


@inner(**VECTORIZED)
def _mean_move(free: Floats, basic: Mask, before: Floats) -> tuple[float, int]:
    """Of the free values that are not basic, since they were noted in `before`; and how many."""
    total, count = 0.0, 0
    for k in range(len(free)):
        counted = (before[k] < np.inf) & (not basic[k])
        total += abs(free[k] - before[k]) if counted else 0.0
        count, before[k] = count + counted, np.inf if basic[k] else free[k]
    return total / max(count, 1), count


@njit(cache=True, error_model="numpy", _nrt=False)
def visit(system: System, basis: Basis, thetas: Floats, points: Floats) -> tuple[int, int]:
    """Record z, the variables' w and θ, at each θ. Returns how many it did, and how it ended."""
    free, basic, watch, z, w = basis.free, basis.basic, basis.watch, basis.z, basis.w
    p, before, gaps = len(system.columns), basis.scratch[BEFORE], basis.scratch[GAPS, : len(free)]
    few = basis.scratch[FEW]
    reach, typical, margins, stop = few[:2], few[2:4], few[4:6], few[6:10]
    reach[0], reach[1], typical[0], typical[1] = np.inf, np.inf, 0.0, 0.0
    for k in range(len(free)):
        before[k] = np.inf
    trusted_until = 0
    for point in range(len(thetas)):
        theta, start, ended = thetas[point], thetas[max(point - 1, 0)], ARRIVED
        measure(basis, p, theta, gaps, margins)
        margins[0] = margins[1] = MARGIN
        for attempt in range(100):
            if point or attempt:
                _watch_near(basis, p, gaps, reach)
                ended = follow(system, basis, start, theta, margins, np.inf, stop)
            if INFEASIBLE <= ended <= UNBOUNDED and basis.counts[WATCHED] < len(free):
                reach[0] = reach[1] = np.inf
            elif ended != ARRIVED:
                return point, ended
            # Where a leg has watched everything, and legs have been accurate, its end will do.
            trusted = basis.counts[WATCHED] == len(free) and basis.counts[PIVOTS] < trusted_until
            rounds = np.intp(0 if trusted and not attempt and 2 * theta > start else 1)
            for k in range(len(free)):
                watch[k] = k
            basis.counts[WATCHED] = len(free)
            error = settle(system, basis, theta, np.intp(-1), 0.0, rounds)
            if rounds:
                # The error is relative to y, so it says little of an x that constraints keep tiny.
                accurate = point > 0 and 10 * error <= 0.2 * CONVERGED <= basis.noise[1]
                trusted_until = basis.counts[PIVOTS] + TRUSTED_PIVOTS if accurate else 0
            if not error <= CONVERGED:
                error = settle(system, basis, theta, np.intp(-1), 0.0, np.intp(ROUNDS))
            if not error <= CONVERGED:
                return point, INACCURATE
            if measure(basis, p, theta, gaps, margins):
                break
            start, reach[0], reach[1] = theta, 2 * reach[0], 2 * reach[1]
        else:
            return point, ENDLESS

        for side in range(2):
            first, last = p * side, len(free) if side else p
            move, count = _mean_move(free[first:last], basic[first:last], before[first:last])
            # A linear programme may stand still for a level, so the past is forgotten slowly.
            typical[side] = max(move, 0.8 * typical[side])
            hardly_any = count < basis.counts[LAST] - basis.counts[FIRST] + 64
            reach[side] = np.inf if hardly_any or typical[side] < MARGIN else REACH * typical[side]
        record, pulls = points[point], points[point, len(z) :]
        for k in range(len(z)):
            record[k] = z[k]
        for k in range(p):
            pulls[k] = w[k]
        pulls[p] = theta
    return len(thetas), ARRIVED
