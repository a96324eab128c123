"""A wide problem's path in stretches, each on a working set of variables.

The others stay at 0. One matrix product finds their w along a whole stretch, which is kept as far
as they are within their bounds.
"""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Floats, Indices, Mask
from convexreg.jit import njit
from convexreg.solvers.pivoting import legs
from convexreg.solvers.pivoting.basis import (
    FIRST,
    FIXED,
    HIGH,
    LAST,
    LOW,
    PARKED,
    RATE,
    VECTORIZED,
    WATCHED,
    Basis,
    System,
)

#: The variables at 0 that a working set takes in.
SPARE = 200
#: How many may be foreseen to leave 0 in a stretch: few, since one that is missed undoes pivots.
ENTERING = 70
#: The levels in a stretch. Fewer would cost more than a pass over all the variables at each.
LENGTHS = 32, 22, 15, 10, 7, 5


def visit(system: System, basis: Basis, thetas: Floats, points: Floats) -> int:
    """As `legs.visit`, for as long as working sets pay. Returns how many points it did."""
    p, size = len(system.columns), len(basis.z)
    if len(system.gram) or len(thetas) <= LENGTHS[-1] or p < max(2 * (size - p), 4 * SPARE):
        return 0
    done, spare = legs.visit(system, basis, thetas[:2].copy(), points[:2])[0], SPARE
    missed = np.zeros(p, dtype=bool)
    while 2 <= done < len(thetas):
        needed = missed | basis.basic[:p] | (basis.at[:p] == PARKED)
        needed |= (basis.lines[FIXED, :p] != 0) | (basis.lines[FIXED + RATE, :p] != 0)
        for length in LENGTHS:
            levels = thetas[done - 1 : done + length].copy()
            gaps = _foresee(basis.lines, points[max(done - 4, 0)], points[done - 1], levels[-1])
            if quiet := np.count_nonzero((gaps < 0) & ~needed) <= ENTERING:
                break
        if not quiet or 2 * (count := int(np.count_nonzero(needed)) + spare) > p:
            break
        gaps[needed] = -np.inf
        chosen = np.ones(size, dtype=bool)
        chosen[np.argpartition(gaps, count)[count:]] = False
        if (found := _visit_part(system, basis, chosen, levels)) is None:
            break
        stretch = points[done : done + len(found) - 1]
        pushes = found[1:, count : count + len(system.softness)] @ system.columns.T
        valid = _complete(system, basis.lines, chosen, found[1:], pushes, stretch, missed)
        done, spare = done + valid, max(spare // 2, SPARE) if valid else 2 * spare
    if done:  # as a visit of the whole system leaves it
        basis.watch[:], basis.counts[WATCHED] = np.arange(size), size
        legs.settle(system, basis, thetas[done - 1], -1, 0.0, 1)
    return done


def _visit_part(system: System, basis: Basis, chosen: Mask, thetas: Floats) -> Floats | None:
    """The points of the system on these unknowns, unless it fails. The basis moves with them."""
    kept, position = np.flatnonzero(chosen), np.cumsum(chosen) - 1
    variables = kept[kept < len(system.columns)]
    starts, indices, entries = _sparse_part(system, chosen, kept, position)
    part = system._replace(
        columns=system.columns[variables],
        rows=system.rows.take(variables, axis=1),
        starts=starts,
        indices=indices,
        entries=entries,
        q=system.q[kept],
    )
    names = "basic", "at", "below", "above", "lines", "z", "w", "free"
    own = {name: getattr(basis, name).take(kept, axis=-1) for name in names}
    inner = basis._replace(members=position[basis.members], watch=np.arange(len(kept)), **own)
    points = np.empty((len(thetas), len(kept) + len(variables) + 1))
    ended = legs.visit(part, inner, thetas, points)[1]
    for name, values in own.items():
        getattr(basis, name)[..., kept] = values
    used = slice(basis.counts[FIRST], basis.counts[LAST])
    basis.members[used] = kept[inner.members[used]]
    return points if ended == legs.ARRIVED else None


@njit(cache=True)
def _sparse_part(
    system: System, chosen: Mask, kept: Indices, position: Indices
) -> tuple[Indices, Indices, Floats]:
    starts, count = np.zeros(len(kept) + 1, np.intp), 0
    indices, entries = np.empty_like(system.indices), np.empty_like(system.entries)
    for row, k in enumerate(kept):
        for entry in range(system.starts[k], system.starts[k + 1]):
            other = system.indices[entry]
            indices[count], entries[count] = position[other], system.entries[entry]
            count += chosen[other]
        starts[row + 1] = count
    return starts, indices[:count], entries[:count]


@njit(cache=True, inline="always")
def _gap(lines: Floats, k: int, w: float, theta: float) -> float:
    under = w - (lines[LOW, k] + theta * lines[LOW + RATE, k])
    over = lines[HIGH, k] + theta * lines[HIGH + RATE, k] - w
    return under if under < over else over


@njit(**VECTORIZED)
def _foresee(lines: Floats, earlier: Floats, last: Floats, theta: float) -> Floats:
    """How far within its bounds each w is at θ, if it goes on as it has between these points."""
    ahead = (theta - last[-1]) / (last[-1] - earlier[-1]) if last[-1] != earlier[-1] else 0.0
    before, now = earlier[lines.shape[1] :], last[lines.shape[1] :]
    gaps = np.empty(len(now) - 1)
    for k in range(len(gaps)):
        gaps[k] = _gap(lines, k, now[k] + ahead * (now[k] - before[k]), theta)
    return gaps


@njit(**VECTORIZED)
def _complete(
    system: System,
    lines: Floats,
    chosen: Mask,
    found: Floats,
    pushes: Floats,
    points: Floats,
    missed: Mask,
) -> int:
    """Write a part's points as the whole system's, and count those before the first wrong one.

    `pushes` are the dense rows' share of Kz. It marks each variable that was `missed`.
    """
    p, size, q, kept = len(missed), len(chosen), system.q, np.flatnonzero(chosen)
    starts, indices, entries, valid = system.starts, system.indices, system.entries, len(points)
    for point in range(len(points)):
        z, w, part, push = points[point, :size], points[point, size:], found[point], pushes[point]
        for k in range(size):
            z[k] = 0.0
        for k in range(p):
            w[k] = q[k] - push[k]
        for at in range(len(kept)):
            z[kept[at]] = part[at]
        for k in range(p, size):
            for entry in range(starts[k], starts[k + 1] if z[k] != 0 else starts[k]):
                if indices[entry] < p:
                    w[np.uintp(indices[entry])] -= z[k] * entries[entry]
        for at in range(len(kept) - (size - p)):
            w[kept[at]] = part[len(kept) + at]
        theta, count = part[-1], 0
        for k in range(p):
            outside = (not chosen[k]) & (not _gap(lines, k, w[k], theta) >= 0)
            missed[k], count = missed[k] | outside, count + outside
        w[p], valid = theta, min(valid, point) if count else valid
    return valid
