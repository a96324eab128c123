"""Least squares on one subset under linear inequalities.

In an orthonormal basis of the columns, it is the least ‖u‖² with a'u ≤ s for each row, where u is
the move from the unconstrained fit. The dual method of Goldfarb and Idnani (1983) solves that. It
needs no feasible start, takes redundant rows, and is at every step below the optimum.

A dependent column gives a *free* direction, which moves the rows but no fitted value. Those are
eliminated from the active rows, and then set so that these rows hold.
"""

from typing import NamedTuple

import numpy as np

from convexreg.subset.search.data import (
    DEPENDENT,
    RESPONSE,
    SearchData,
    dot,
    inlined,
    kernel,
    part,
    residual_on,
)
from convexreg.subset.search.restrictions import Restrictions, excess

# As shares of the terms that went into a number: what rounding leaves of one that is 0, and what
# it may leave after a solve.
NOISE, CANCELLED_OUT = 1e-15, 1e-12
ZERO = RESPONSE  # an integer that Numba does not take for a literal


@kernel
def rss_of(data: SearchData, given: Restrictions | None, columns: np.ndarray) -> float:
    """The value of a subset; inf if it is not feasible."""
    if given is not None:  # Numba compiles this only for a search that has some
        for rule in range(len(given.allowed)):
            if excess(given, rule, columns) > 0:
                return np.inf
        if len(given.bounds):
            return constrained_rss(data, given, columns)
    return residual_on(data, columns, RESPONSE)[1]


@kernel
def constrained_rss(data: SearchData, given: Restrictions, columns: np.ndarray) -> float:
    """The least RSS on these columns, less the offset; inf if nothing is feasible."""
    count, n = len(columns), len(given.response)
    places, rows = np.full(len(given.bounds), -1), 0  # of the rows that these columns appear in
    for column in columns:
        for entry in range(given.pointers[column], given.pointers[column + 1]):
            if places[given.indices[entry]] < 0:
                places[given.indices[entry]] = rows
                rows += 1
    # Each column's effects on the rows follow it through Gram-Schmidt, and y's end as the slacks.
    basis, effects = np.zeros((count + 1, n + count)), np.zeros((count + 1, rows))
    terms, free = np.zeros((count + 1, rows)), np.zeros(count + 1, np.bool_)
    for row in range(len(places)):
        if places[row] >= 0:
            effects[count, places[row]] = given.bounds[row]
        elif given.bounds[row] < 0:
            return np.inf
    length = 0.0
    for c in range(count + 1):
        source = data.vectors[columns[c]] if c < count else given.response
        for i in range(n):
            basis[c, i] = source[i]
        if c < count:
            basis[c, n + c] = np.sqrt(data.ridge)
            for entry in range(given.pointers[columns[c]], given.pointers[columns[c] + 1]):
                effects[c, places[given.indices[entry]]] = given.entries[entry]
        length = _orthonormalize(basis, effects, terms, c, DEPENDENT if c < count else data.exact)
        free[c] = length == 0

    normals, move = np.zeros((rows, count)), np.zeros(count)
    for c in range(count):
        for row in range(rows):
            if not free[c] or abs(effects[c, row]) > CANCELLED_OUT * terms[c, row]:
                normals[row, c] = effects[c, row]
    _balance(normals, effects[count], terms[count], free)
    if not _least_distance(normals, effects[count], terms[count], free, move):
        return np.inf
    return length + _costly_squares(move, free) - given.offset


@part
def _add(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@part
def _scale(target: np.ndarray, factor: float) -> None:
    for i in range(len(target)):
        target[i] *= factor


@part
def _orthonormalize(
    basis: np.ndarray, effects: np.ndarray, terms: np.ndarray, c: int, noise: float
) -> float:
    """Take the earlier rows out of row c of `basis`, and the same multiples out of its `effects`.

    Return the squared length left; 0 up to the share `noise`. All but the last row are then scaled
    to length 1. `terms` gets the sizes of what was summed in `effects`.
    """
    vector, before = basis[c], dot(basis[c], basis[c])
    for row in range(effects.shape[1]):
        terms[c, row] = abs(effects[c, row])
    for _ in range(2):
        for b in range(c):
            overlap = dot(vector, basis[b])
            _add(vector, -overlap, basis[b])
            _add(effects[c], -overlap, effects[b])
    for b in range(c):
        if dot(basis[b], basis[b]) > 0:  # each overlap is rounded as the whole vector is
            for row in range(effects.shape[1]):
                terms[c, row] += np.sqrt(before) * abs(effects[b, row])
    length = dot(vector, vector)
    if length <= noise * before:
        length = 0.0
        _scale(vector, 0.0)
    elif c + 1 < len(basis):
        _scale(vector, 1 / np.sqrt(length))
        _scale(effects[c], 1 / np.sqrt(length))
    return length


@part
def _costly_squares(vector: np.ndarray, free: np.ndarray) -> float:
    total = 0.0
    for c in range(len(vector)):
        total += 0.0 if free[c] else vector[c] * vector[c]
    return total


@part
def _balance(normals: np.ndarray, slacks: np.ndarray, terms: np.ndarray, free: np.ndarray) -> None:
    """Give the free directions, whose units are arbitrary, the others' size; and rows length 1."""
    rows, count = normals.shape
    for c in range(count):
        if free[c]:
            most = 0.0
            for row in range(rows):
                others = np.sqrt(_costly_squares(normals[row], free))
                if others > 0 and abs(normals[row, c]) > most * others:
                    most = abs(normals[row, c]) / others
            for row in range(rows if most > 0 else 0):
                normals[row, c] /= most
    for row in range(rows):
        length = dot(normals[row], normals[row])
        scale = 1 / np.sqrt(length) if length > 0 else 1.0
        _scale(normals[row], scale)
        slacks[row] *= scale
        terms[row] *= scale


class _Active(NamedTuple):
    """The active rows, and after them the entering one, each reduced by those before it."""

    rows: np.ndarray
    prices: np.ndarray  # their multipliers
    pivots: np.ndarray  # the free direction that a row determines, or −1
    echelon: np.ndarray  # the reduced rows that determine one
    basis: np.ndarray  # the others, orthonormal
    weights: np.ndarray  # each reduced row as a combination of the active ones
    terms: np.ndarray  # working space


@inlined
def _least_distance(
    normals: np.ndarray, slacks: np.ndarray, terms: np.ndarray, free: np.ndarray, move: np.ndarray
) -> bool:
    """Make `move` the cheapest u with normals @ u ≤ slacks. Return whether there is one."""
    room, count = len(move) + 2, len(move)
    rows, prices, pivots = np.full(room, -1), np.zeros(room), np.full(room, -1)
    echelon, basis = np.zeros((room, count)), np.zeros((room, count))
    weights = np.zeros((room, room))
    active = _Active(rows, prices, pivots, echelon, basis, weights, np.zeros((room, room)))
    size, built, entering = ZERO, ZERO, -1
    for _ in range(20 * (len(normals) + count) + 1):
        if entering < 0:
            entering = _most_violated(normals, slacks, terms, move, rows[:size])
            if entering < 0:
                break
            prices[size] = 0.0
        rows[size], length = entering, 0.0
        for a in range(built, size + 1):
            length = _reduce(active, a, normals[rows[a]], free)
        step, leaving = 0.0, -1
        if pivots[size] < 0:
            # Along this step the entering row's price rises, and the active rows stay as they are.
            rates, violation = weights[size], dot(normals[entering], move) - slacks[entering]
            step, rounding = np.inf, 0.0
            if length > 0:
                step = violation / np.sqrt(length)
            for a in range(size + 1):
                rounding += abs(rates[a]) * (terms[rows[a]] + np.sqrt(dot(move, move)))
                if rates[a] < -CANCELLED_OUT * rates[size] and prices[a] < -rates[a] * step:
                    step, leaving = prices[a] / -rates[a], a
            if length == 0 and prices[size] == 0 and violation <= CANCELLED_OUT * rounding:
                slacks[entering] += 2 * violation  # the active rows imply it, but for rounding
                entering, built = -1, size
                continue
            if step == np.inf:
                return False
            _add(move, -step, basis[size])
            _add(prices, step, rates)
        for a in range(size, -1, -1):
            if pivots[a] >= 0:
                missing = -dot(echelon[a], move)
                for b in range(a + 1):
                    missing += weights[a, b] * slacks[rows[b]]
                move[pivots[a]] += missing / echelon[a, pivots[a]]
        if leaving < 0:
            size, built, entering = size + 1, size + 1, -1
        else:
            for a in range(leaving, size):
                rows[a], prices[a] = rows[a + 1], prices[a + 1]
            size, built = size - 1, leaving
    return True


@part
def _reduce(active: _Active, a: int, normal: np.ndarray, free: np.ndarray) -> float:
    """Put this row in place a. Return the squared length of what it adds to the basis."""
    vector, weights, sizes = active.basis[a], active.weights[a], active.terms[a, : len(normal)]
    _scale(weights, 0.0)
    weights[a] = 1.0
    for c in range(len(normal)):
        vector[c], sizes[c] = normal[c], abs(normal[c])
    for b in range(a):
        if active.pivots[b] >= 0:
            factor = vector[active.pivots[b]] / active.echelon[b, active.pivots[b]]
            _add(weights, -factor, active.weights[b])
            for c in range(len(normal)):
                vector[c] -= factor * active.echelon[b, c]
                sizes[c] += abs(factor * active.echelon[b, c])
    active.pivots[a], largest = -1, 0.0
    for c in range(len(normal)):
        if free[c] and abs(vector[c]) <= 10 * CANCELLED_OUT * sizes[c]:
            vector[c] = 0.0
        if free[c] and abs(vector[c]) > largest:
            active.pivots[a], largest = c, abs(vector[c])
        active.echelon[a, c] = vector[c]
    if largest > 0:
        _scale(vector, 0.0)
        return 0.0
    noise = DEPENDENT * _costly_squares(sizes, free) / (dot(vector, vector) + 1e-200)
    return _orthonormalize(active.basis, active.weights, active.terms, a, noise)


@part
def _most_violated(
    normals: np.ndarray, slacks: np.ndarray, terms: np.ndarray, move: np.ndarray, active: np.ndarray
) -> int:
    worst, found, distance = 0.0, -1, np.sqrt(dot(move, move))
    for row in range(len(normals)):
        violation = dot(normals[row], move) - slacks[row]
        if violation > worst and violation > NOISE * (terms[row] + distance):
            inactive = True
            for other in active:
                inactive &= other != row
            if inactive:
                worst, found = violation, row
    return found
