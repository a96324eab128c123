"""The proximal map of the sorted ℓ1 norm, by pooling adjacent violators (Bogdan et al. 2015)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.jit import njit
from convexreg.tolerances import TINY


class Clusters(NamedTuple):
    """A vector's non-zero entries by size. Cluster k is `members[starts[k]:starts[k + 1]]`."""

    members: Indices
    signs: Floats
    starts: Indices
    sizes: Floats


#: The same. If Ctrl-C comes while a kernel runs that returns a named tuple, Numba crashes.
Fields = tuple[Indices, Floats, Indices, Floats]


@njit(cache=True, error_model="numpy")
def pool(
    v: Floats, nudge: Floats, sequence: Floats, level: float, order: Indices
) -> tuple[Fields, Floats]:
    """The proximal point of level·Σ sequenceᵢ·|·|₍ᵢ₎ at v + nudge, and what it takes off that.

    Entries are only compared by their differences, so a tiny nudge or level keeps its digits.
    `order` is any order of the entries. It is left sorted, which speeds up a call on a like vector.
    """
    removed, high, low = np.empty(len(v)), np.empty(len(v)), np.empty(len(v))
    members, count = np.empty(len(v), np.intp), 0
    for place in range(len(v)):
        j = order[place]
        removed[j] = total = v[j] + nudge[j]
        if abs(total) > level * sequence[-1]:  # any other ends at 0
            taken = total - v[j]
            lost = (v[j] - (total - taken)) + (nudge[j] - taken)  # Knuth's two-sum
            members[count], high[j], low[j] = j, abs(total), lost if total > 0 else -lost
            count += 1
        else:
            members[len(v) - 1 - (place - count)] = j
    _sort(members[:count], high, low)
    for place in range(len(v)):
        order[place] = members[place]

    # For each block: the sums of the sequence, and of the sizes less that of its first member.
    starts, blocks = np.empty(count + 1, np.intp), 0
    prices, spreads = np.empty(count), np.empty(count)
    for rank in range(count):
        start, price, spread = rank, sequence[rank], 0.0
        while blocks:
            before = starts[blocks - 1]
            ours, theirs, i, j = rank + 1 - start, start - before, members[before], members[start]
            lead = (high[i] - high[j]) + (low[i] - low[j])
            gap = lead + (spreads[blocks - 1] / theirs - spread / ours)
            if gap >= level * (prices[blocks - 1] / theirs - price / ours):
                break
            blocks -= 1
            start, price = before, price + prices[blocks]
            spread += spreads[blocks] - ours * lead
        starts[blocks], prices[blocks], spreads[blocks] = start, price, spread
        blocks += 1
    starts[blocks] = count

    signs, sizes = np.empty(count), np.empty(blocks)
    for block in range(blocks):
        start, end = starts[block], starts[block + 1]
        i, spread = members[start], spreads[block] / (end - start)
        price = level * prices[block] / (end - start)
        sizes[block] = high[i] + (low[i] + spread - price)
        if not sizes[block] > 0:
            blocks, count = block, start
            break
        for rank in range(start, end):
            j = members[rank]
            signs[rank] = 1.0 if removed[j] > 0 else -1.0
            removed[j] = signs[rank] * ((high[j] - high[i]) + (low[j] - low[i]) - spread + price)
    return (members[:count], signs[:count], starts[: blocks + 1], sizes[:blocks]), removed


@njit(cache=True, error_model="numpy")
def split(
    beta: Floats, correlations: Floats, sequence: Floats, lam: float, noise: Floats, floor: Floats
) -> tuple[Fields, float]:
    """The clusters after a vanishing step of steepest descent, and the KKT residual at β.

    That is the steepest slope of any cluster, beyond its `noise` and over its price and `floor`.
    """
    nudge, order = np.empty(len(beta)), np.empty(len(beta), np.intp)
    for j in range(len(beta)):
        nudge[j], order[j] = TINY * correlations[j], j
    fields, removed = pool(beta, nudge, sequence, TINY * lam, order)
    clusters, worst = Clusters(*fields), 0.0
    for cluster in range(len(clusters.sizes)):
        slope, forgiven, terms = 0.0, 0.0, 0.0
        for rank in range(clusters.starts[cluster], clusters.starts[cluster + 1]):
            j = clusters.members[rank]
            slope += clusters.signs[rank] * (correlations[j] - removed[j] / TINY)
            forgiven += noise[j]
            terms += lam * sequence[rank] + floor[j]
        worst = max(worst, (abs(slope) - forgiven) / terms)
    return fields, worst


@njit(cache=True)
def expand(clusters: Clusters, beta: Floats) -> None:
    """Write the vector into β."""
    for j in range(len(beta)):
        beta[j] = 0.0
    for cluster in range(len(clusters.sizes)):
        for rank in range(clusters.starts[cluster], clusters.starts[cluster + 1]):
            beta[clusters.members[rank]] = clusters.signs[rank] * clusters.sizes[cluster]


@njit(cache=True)
def _sort(members: Indices, high: Floats, low: Floats) -> None:
    """By falling high + low: by insertion if they are nearly in order, or else by merging."""
    count, moves = len(members), 0
    for end in range(1, count):
        j, place = members[end], end
        while place and _exceeds(j, members[place - 1], high, low):
            members[place] = members[place - 1]
            place -= 1
        members[place], moves = j, moves + end - place
        if moves > 16 * count:
            break
    width, merged = 1, np.empty(count, np.intp)
    while moves > 16 * count and width < count:
        for start in range(0, count, 2 * width):
            middle, end = min(start + width, count), min(start + 2 * width, count)
            left, right = start, middle
            for place in range(start, end):
                later = left == middle
                if right < end and not later:
                    later = _exceeds(members[right], members[left], high, low)
                merged[place] = members[right if later else left]
                left, right = left + (not later), right + later
        for place in range(count):
            members[place] = merged[place]
        width *= 2


@njit(cache=True, inline="always")
def _exceeds(i: int, j: int, high: Floats, low: Floats) -> bool:
    return (high[i] - high[j]) + (low[i] - low[j]) > 0
