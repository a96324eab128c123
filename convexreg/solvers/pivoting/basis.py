"""The optimality conditions as one symmetric system, and the inverse of its basic part.

The unknowns z are the variables x and then the multipliers u of the rows A. With
K = [[H, A'], [A, −softness]] and w = q − Kz, each pair (zₖ, wₖ) must lie on a staircase. On a
tread wₖ is fixed and zₖ is free, and k is *basic*. On a riser it is the other way round.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices, Mask
from convexreg.jit import inner, njit

# The entries of Basis.counts.
FIRST, LAST, WATCHED, PIVOTS = 0, 1, 2, 3
# The rows of Basis.lines; a rate is in the row RATE further on.
FIXED, LOW, HIGH, RATE = 0, 1, 2, 3
#: The step that holds an unknown at z = 0 in the middle of a tread, until it has cause to move.
PARKED = 0
#: Entries in a cache line. Passes over `table` take whole lines, which is a third quicker.
LINE = 8
#: After a round of refinement that finds this relative error, only rounding is left.
CONVERGED = 1e-13
# The rows of Basis.scratch, which no caller shares with what it calls. Some take two.
OUT, ERRORS, CHANGE, Q, Z, MOVES, COLUMNS, INVERSE, BEFORE, GAPS, FEW = (
    0,
    1,
    2,
    3,
    4,
    5,
    6,
    8,
    10,
    11,
    12,
)
# The rows of Basis.lists, after the four of `_residuals`.
PICKS, USED, PAIR, EDGES = 4, 5, 6, 7
VECTORIZED: Any = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}


class System(NamedTuple):
    """In units that make its entries about 1. The dense rows come right after the variables."""

    gram: Floats  # H, on all the variables or on none
    columns: Floats  # of the dense rows
    rows: Floats  # the same, transposed. Soft rows all move at once, and do without
    softness: Floats  # of the dense rows. A soft one is solved for, and takes no room in `table`
    starts: Indices  # the rest of K, in compressed rows
    indices: Indices
    entries: Floats
    q: Floats
    #: The staircases, as the fixed values of treads and risers in turn: steps + θ·rates.
    #: A step's two neighbours bound its free value. The w of a row falls along its staircase.
    steps: Floats
    rates: Floats


class Basis(NamedTuple):
    #: −K⁻¹ on the `members`. Variables fill it from the middle down, and rows from the middle up,
    #: so that the zero blocks of a linear programme can be skipped.
    table: Floats
    members: Indices
    basic: Mask
    #: The steps that hold each unknown's fixed value, and the bounds of its free one.
    at: Indices
    below: Indices
    above: Indices
    #: Those three steps' values at θ = 0, and then their rates, where a scan finds them in order.
    lines: Floats
    z: Floats
    w: Floats
    free: Floats
    #: The basic unknowns, and the others that may soon be. Only their `free` is kept up to date.
    watch: Indices
    counts: Indices
    #: What rounding explains in a dual value, and in a primal one.
    noise: Floats
    #: Room to work in. Kernels that allocate nothing compile in half the time.
    scratch: Floats
    lists: Indices


@inner(**VECTORIZED)
def _subtract_rows(matrix: Floats, rows: Indices, factors: Floats, first: int, out: Floats) -> None:
    """out −= Σ factors[i]·matrix[i, first:] over these rows, four in each pass over `out`."""
    for at in range(0, len(rows), 4):
        left, stop = len(rows) - at - 1, first + len(out)
        i, j, k, m = (
            rows[at],
            rows[at + min(left, 1)],
            rows[at + min(left, 2)],
            rows[at + min(left, 3)],
        )
        a, b, c, d = (
            factors[i],
            factors[j] * (left > 0),
            factors[k] * (left > 1),
            factors[m] * (left > 2),
        )
        one, two = matrix[i, first:stop], matrix[j, first:stop]
        three, four = matrix[k, first:stop], matrix[m, first:stop]
        for column in range(len(out)):
            out[column] -= a * one[column] + b * two[column] + c * three[column] + d * four[column]


@inner(**VECTORIZED)
def _subtract_product(
    matrix: Floats, transposed: Floats, vector: Floats, used: Indices, wanted: Indices, out: Floats
) -> None:
    """out −= matrix @ vector, at least where wanted. The vector is 0 but where it is used."""
    height, width = matrix.shape
    if len(transposed) and len(wanted) * width >= len(used) * height:
        _subtract_rows(transposed, used, vector, np.intp(0), out[:height])
        return
    for at in range(0, len(wanted), 2):
        i, j, one, two = wanted[at], wanted[min(at + 1, len(wanted) - 1)], 0.0, 0.0
        for column in range(width):
            one += matrix[i, column] * vector[column]
            two += matrix[j, column] * vector[column]
        out[i], out[j] = out[i] - one, out[j] - two


@inner(**VECTORIZED)
def _residuals(
    system: System,
    basis: Basis,
    q: Floats,
    z: Floats,
    used: Indices,
    wanted: Indices,
    out: Floats,
) -> None:
    """q − Kz, at least where wanted. It also sets the multipliers of the basic soft rows."""
    (p, count), softness = system.columns.shape, system.softness
    starts, indices, entries = system.starts, system.indices, system.entries
    # Of the unknowns that are used, and of those wanted: the variables, and the dense rows.
    lists, xs, us, wanted_xs, wanted_us = basis.lists, 0, 0, 0, 0
    for k in range(len(z)):
        out[k] = q[k]
    for at in range(len(used)):
        k = used[at]
        factor, lists[0, xs] = z[k], k
        xs += (factor != 0) & (k < p)
        for entry in range(starts[k], starts[k + 1] if factor != 0 else starts[k]):
            out[indices[entry]] -= factor * entries[entry]
    for at in range(len(wanted)):
        k = wanted[at]
        lists[2, np.uintp(wanted_xs)], lists[3, np.uintp(wanted_us)] = k, k - p
        wanted_xs, wanted_us = wanted_xs + (k < p), wanted_us + ((p <= k) & (k < p + count))
    if len(system.gram):
        _subtract_product(system.gram, system.gram, z, lists[0, :xs], lists[2, :wanted_xs], out)
    soft, u, slack, rows_basic = False, z[p : p + count], out[p:], basis.basic[p:]
    for i in range(count):
        soft |= softness[i] > 0
    if soft:
        _subtract_rows(system.columns, lists[0, :xs], z, np.intp(0), slack[:count])
        for i in range(count):
            u[i] = -slack[i] / softness[i] if (softness[i] > 0) & rows_basic[i] else u[i]
            slack[i] += softness[i] * u[i]
    elif count:
        _subtract_product(
            system.rows, system.columns, z, lists[0, :xs], lists[3, :wanted_us], slack
        )
    for i in range(count):
        lists[1, us] = i
        us += u[i] != 0
    _subtract_product(system.columns, system.rows, u, lists[1, :us], lists[2, :wanted_xs], out)


@njit(_nrt=False, **VECTORIZED)  # as `inner`, it would be compiled for each caller
def solve(
    system: System, basis: Basis, q: Floats, z: Floats, used: Indices, free: Floats, rounds: int
) -> float:
    """Correct the basic z until their w is 0, and set the watched free values.

    The other z are 0 but where `used`, which includes the members. Returns the relative error
    that the last round found.
    """
    first, last, basic = basis.counts[FIRST], basis.counts[LAST], basis.basic
    members, out, error = basis.members[first:last], basis.scratch[OUT], 0.0
    errors, picks, lead = basis.scratch[ERRORS], basis.lists[PICKS], first % LINE
    change = basis.scratch[CHANGE, : last + -last % LINE - (first - lead)]
    for _ in range(rounds):
        _residuals(system, basis, q, z, used, members, out)
        error, size, count = 0.0, 1.0, 0
        for i in range(len(change)):
            change[i] = 0.0
        for i in range(len(members)):
            residual = out[np.uintp(members[i])]
            errors[np.uintp(first + i)], picks[np.uintp(count)] = residual, first + i
            error, count = max(error, abs(residual)), count + (residual != 0)
        _subtract_rows(basis.table, picks[:count], errors, first - lead, change)
        for i in range(len(members)):
            k = np.uintp(members[i])
            z[k] += change[np.uintp(lead + i)]
            size = max(size, abs(z[k]), abs(q[k]))
        error /= size
        if error <= CONVERGED:
            break
    watch, count = basis.watch[: basis.counts[WATCHED]], 0
    for at in range(len(watch)):
        picks[np.uintp(count)] = watch[at]
        count += not basic[np.uintp(watch[at])]
    _residuals(system, basis, q, z, used, picks[:count], out)
    for at in range(len(watch)):
        k = np.uintp(watch[at])
        free[k] = z[k] if basic[k] else out[k]
    return error


@inner(**VECTORIZED)
def tableau_column(system: System, basis: Basis, j: int, column: Floats) -> float:
    """How the free values move as a basic wⱼ rises, or a fixed zⱼ falls. Returns ‖dz‖²."""
    q, z, size = basis.scratch[Q], basis.scratch[Z, : len(basis.z)], 0.0
    for k in range(len(z)):
        q[k] = z[k] = 0.0
    (q if basis.basic[j] else z)[j] = -1.0
    # The slot past the last member is spare.
    basis.members[basis.counts[LAST]] = j
    used = basis.members[basis.counts[FIRST] : basis.counts[LAST] + (not basis.basic[j])]
    for rounds in (1, 3):  # a small pivot is refined, since it must be told from 0
        solve(system, basis, q, z, used, column, rounds)
        size = 0.0
        for k in range(len(z)):
            size += z[k] * z[k]
        if not 1e-14 * size < abs(column[j]) < 1e-5 * size:
            break
    return size


@inner(**VECTORIZED)
def sweep(system: System, basis: Basis, pair: Indices, columns: Floats, inverse: Floats) -> None:
    """Bring `table` to the basis in which one or two unknowns have changed sides.

    `columns` are theirs in the tableau, and `inverse` is that of the block where those cross.
    """
    table, members, counts, p = basis.table, basis.members, basis.counts, len(system.columns)
    factors, row = basis.scratch[OUT:CHANGE], basis.scratch[CHANGE, : len(table)]
    first, last = counts[FIRST], counts[LAST]
    for a in range(len(pair)):
        low, high = last, first
        for i in range(len(row)):
            row[i] = 0.0
        for i in range(first, last):
            row[i], factors[a, i] = columns[a, members[i]], 0.0
            for b in range(len(pair)):
                factors[a, i] += inverse[a, b] * columns[b, members[i]]
            if row[i] != 0:
                low, high = min(low, i), i + 1
        low, high = low - low % LINE, high + -high % LINE
        source = row[low:high]
        for i in range(first, last):
            factor = factors[a, i]
            if factor != 0:
                target = table[i, low:high]
                for j in range(len(source)):
                    target[j] -= factor * source[j]

    for a in range(len(pair)):
        k = pair[a]
        if basis.basic[k] or (0 <= k - p < len(system.softness) and system.softness[k - p] > 0):
            continue
        slot = first - 1 if k < p else last
        first, last, members[slot] = min(first, slot), max(last, slot + 1), k
        factors[0, slot], factors[1, slot] = -inverse[0, a], -inverse[1, a]
        for i in range(first, last):
            table[slot, i] = table[i, slot] = factors[a, i]
    for k in pair:
        for slot in range(first, last if basis.basic[k] else first):
            if members[slot] == k:  # the outermost member takes its place
                end = first if k < p else last - 1
                for i in range(first, last):
                    table[slot, i] = table[end, i]
                for i in range(first, last):
                    table[i, slot] = table[i, end]
                members[slot], first, last = members[end], first + (k < p), last - (k >= p)
                break
    counts[FIRST], counts[LAST] = first, last
    counts[PIVOTS] += 1


def aligned_zeros(height: int, width: int) -> Floats:
    room = np.zeros(height * width + LINE)
    first = -room.ctypes.data // room.itemsize % LINE
    return room[first : first + height * width].reshape(height, width)
