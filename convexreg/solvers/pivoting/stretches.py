"""A wide problem's path in stretches, each on a working set of variables.

The others stay at 0. One matrix product finds their w along a whole stretch, which is kept if
they are within their bounds, and otherwise done again with those that were missed.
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
    aligned_zeros,
)

#: The variables at 0 that a working set takes in.
SPARE = 200
#: How many may be foreseen to leave 0 in a stretch: few, since one that is missed wastes it.
ENTERING = 70
#: The levels in a stretch. Fewer would cost more than a pass over all the variables at each.
LENGTHS = 32, 22, 15, 10, 7, 5
PER_UNKNOWN = "basic", "at", "below", "above", "lines", "z", "w", "free"


def visit(system: System, basis: Basis, thetas: Floats, points: Floats) -> int:
    """As `legs.visit`, for as long as working sets pay. Returns how many points it did."""
    p, size = len(system.columns), len(basis.z)
    if len(system.gram) or len(thetas) <= LENGTHS[-1] or p < max(2 * (size - p), 4 * SPARE):
        return 0
    done = legs.visit(system, basis, thetas[:2].copy(), points[:2])[0]
    missed, table = np.zeros(p, dtype=bool), aligned_zeros(*basis.table.shape)
    while 2 <= done < len(thetas):
        needed = missed | basis.basic[:p] | (basis.at[:p] == PARKED)
        needed |= (basis.lines[FIXED, :p] != 0) | (basis.lines[FIXED + RATE, :p] != 0)
        for length in LENGTHS:
            levels = thetas[done - 1 : done + length].copy()
            gaps = _foresee(basis.lines, points[max(done - 4, 0)], points[done - 1], levels[-1])
            if quiet := np.count_nonzero((gaps < 0) & ~needed) <= ENTERING:
                break
        if not quiet or 2 * (count := int(np.count_nonzero(needed)) + SPARE) > p:
            break
        gaps[needed] = -np.inf
        chosen = np.ones(size, dtype=bool)
        chosen[np.argpartition(gaps, count)[count:]] = False
        part, inner = _restricted(system, basis, chosen, table)
        found = np.empty((len(levels), len(inner.z) + count + 1))
        if legs.visit(part, inner, levels, found)[1] != legs.ARRIVED:
            break
        stretch = points[done : done + len(found) - 1]
        pushes = found[1:, count : count + len(system.softness)] @ system.columns.T
        if _complete(system, basis.lines, chosen, found[1:], pushes, stretch, missed):
            _adopt(basis, inner, chosen)
            done += len(stretch)
    if done > 2:  # as a visit of the whole system leaves it
        legs.settle(system, basis, thetas[done - 1], -1, 0.0, 1)
    return done


def _restricted(system: System, basis: Basis, chosen: Mask, table: Floats) -> tuple[System, Basis]:
    """Copies of both, on these unknowns alone. The basis takes this room for its table."""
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
    own = {name: getattr(basis, name).take(kept, axis=-1) for name in PER_UNKNOWN}
    used = slice(basis.counts[FIRST], basis.counts[LAST])
    table[used, used] = basis.table[used, used]
    return part, basis._replace(
        table=table,
        members=position[basis.members],
        watch=np.arange(len(kept)),
        counts=basis.counts.copy(),
        **own,
    )


def _adopt(basis: Basis, inner: Basis, chosen: Mask) -> None:
    """Move the basis to where its restricted copy has gone."""
    kept, used = np.flatnonzero(chosen), slice(inner.counts[FIRST], inner.counts[LAST])
    for name in PER_UNKNOWN:
        getattr(basis, name)[..., kept] = getattr(inner, name)
    basis.table[used, used], basis.members[used] = (
        inner.table[used, used],
        kept[inner.members[used]],
    )
    basis.counts[:] = inner.counts
    basis.counts[WATCHED] = len(chosen)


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


@njit(cache=True, **VECTORIZED)
def _foresee(lines: Floats, earlier: Floats, last: Floats, theta: float) -> Floats:
    """How far within its bounds each w is at θ, if it goes on as it has between these points."""
    ahead = (theta - last[-1]) / (last[-1] - earlier[-1]) if last[-1] != earlier[-1] else 0.0
    before, now = earlier[lines.shape[1] :], last[lines.shape[1] :]
    gaps = np.empty(len(now) - 1)
    for k in range(len(gaps)):
        gaps[k] = _gap(lines, k, now[k] + ahead * (now[k] - before[k]), theta)
    return gaps


@njit(cache=True, **VECTORIZED)
def _complete(
    system: System,
    lines: Floats,
    chosen: Mask,
    found: Floats,
    pushes: Floats,
    points: Floats,
    missed: Mask,
) -> bool:
    """Write a part's points as the whole system's, and tell whether they are optimal there.

    `pushes` are the dense rows' share of Kz. It marks each variable that was `missed`.
    """
    p, size, q, kept = len(missed), len(chosen), system.q, np.flatnonzero(chosen)
    starts, indices, entries, count = system.starts, system.indices, system.entries, 0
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
        theta = w[p] = part[-1]
        for k in range(p):
            outside = (not chosen[k]) & (not _gap(lines, k, w[k], theta) >= 0)
            missed[k], count = missed[k] | outside, count + outside
    return count == 0
