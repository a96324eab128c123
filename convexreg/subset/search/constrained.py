"""Least squares on one subset under linear inequalities.

In an orthonormal basis of the columns, it is the least ‖u‖² with a'u ≤ s for each row, where u is
the move from the unconstrained fit. The dual method of Goldfarb and Idnani (1983) solves that. It
needs no feasible start, takes redundant rows, and is at every step below the optimum.
"""

import numpy as np

from convexreg.subset.search.data import DEPENDENT, RESPONSE, SearchData, dot, kernel, residual_on
from convexreg.subset.search.restrictions import Restrictions, excess

# As shares of the terms that went into a number: what rounding leaves of one that is 0, and what
# it may leave after a solve.
NOISE, CANCELLED_OUT = 1e-15, 1e-12
# A direction that moves no fitted value counts as one that is this much cheaper than the others.
CHEAPER = 1e6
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
    terms, costly = np.zeros((count + 1, rows)), np.zeros(count + 1)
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
        costly[c] = length > 0
    for c in range(count):
        if not costly[c]:
            _cheapen(effects, terms, costly[:count], c)

    normals = np.zeros((rows, count))
    for row in range(rows):
        for c in range(count):
            normals[row, c] = effects[c, row]
    move = np.zeros(count)
    if not _least_distance(normals, effects[count], terms[count], move):
        return np.inf
    for c in range(count):  # less what the small cost of a free direction can have added
        length += (1.0 if costly[c] else -1e-3) * move[c] * move[c]
    return (length if length > 0 else 0.0) - given.offset


@kernel
def _add(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@kernel
def _scale(target: np.ndarray, factor: float) -> None:
    for i in range(len(target)):
        target[i] *= factor


@kernel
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


@kernel
def _cheapen(effects: np.ndarray, terms: np.ndarray, costly: np.ndarray, c: int) -> None:
    """Scale the free direction c, so that it moves its rows far more easily than the others do."""
    least, most = np.inf, 0.0
    for row in range(effects.shape[1]):
        if abs(effects[c, row]) <= CANCELLED_OUT * terms[c, row]:
            effects[c, row] = 0.0
            continue
        others = 0.0
        for b in range(len(costly)):
            others += costly[b] * abs(effects[b, row])
        if others > 0:
            share = others / abs(effects[c, row])
            least = share if share < least else least
            most = share if share > most else most
    _scale(effects[c], CHEAPER * np.sqrt(least * most) if most > 0 else 1.0)


@kernel
def _least_distance(
    normals: np.ndarray, slacks: np.ndarray, terms: np.ndarray, move: np.ndarray
) -> bool:
    """Make `move` the shortest u with normals @ u ≤ slacks. Return whether there is one."""
    rows, count = normals.shape
    for row in range(rows):
        length = dot(normals[row], normals[row])
        scale = 1 / np.sqrt(length) if length > 0 else 1.0
        _scale(normals[row], scale)
        slacks[row] *= scale
        terms[row] *= scale
    # The active rows, and last the entering one: their multipliers, an orthonormal basis of their
    # normals, and each basis vector as a combination of those normals.
    active, prices = np.zeros(count + 1, np.int64), np.zeros(count + 1)
    basis, weights = np.zeros((count + 2, count)), np.zeros((count + 2, count + 1))
    unused = np.zeros((count + 2, count + 1))
    size, built, entering = ZERO, ZERO, -1
    for _ in range(20 * (rows + count) + 1):
        if entering < 0:
            entering = _most_violated(normals, slacks, terms, move, active[:size])
            if entering < 0:
                break
            prices[size] = 0.0
        active[size], length = entering, 0.0
        for a in range(built, size + 1):
            _scale(weights[a], 0.0)
            _scale(basis[a], 0.0)
            _add(basis[a], 1.0, normals[active[a]])
            weights[a, a] = 1.0
            length = _orthonormalize(basis, weights, unused, a, DEPENDENT)
        # Along this step the entering row's price rises, and the active rows stay as they are.
        rates, violation = weights[size], dot(normals[entering], move) - slacks[entering]
        step = violation / np.sqrt(length) if length > 0 else np.inf
        leaving, rounding = -1, 0.0
        for a in range(size + 1):
            rounding += abs(rates[a]) * _terms(normals[active[a]], terms[active[a]], move)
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
        if leaving < 0:
            size, built, entering = size + 1, size + 1, -1
        else:
            for a in range(leaving, size):
                active[a], prices[a] = active[a + 1], prices[a + 1]
            size, built = size - 1, leaving
    return True


@kernel
def _most_violated(
    normals: np.ndarray, slacks: np.ndarray, terms: np.ndarray, move: np.ndarray, active: np.ndarray
) -> int:
    worst, found = 0.0, -1
    for row in range(len(normals)):
        violation = dot(normals[row], move) - slacks[row]
        if violation > worst and violation > NOISE * _terms(normals[row], terms[row], move):
            inactive = True
            for other in active:
                inactive &= other != row
            if inactive:
                worst, found = violation, row
    return found


@kernel
def _terms(normal: np.ndarray, fixed: float, move: np.ndarray) -> float:
    """The size of the terms in a row's violation."""
    for c in range(len(move)):
        fixed += abs(normal[c] * move[c])
    return fixed
