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


@njit(cache=True, error_model="numpy")
def pool(v: Floats, nudge: Floats, sequence: Floats, level: float) -> tuple[Clusters, Floats]:
    """The proximal point of level·Σ sequenceᵢ·|·|₍ᵢ₎ at v + nudge, and what it takes off that.

    Entries are only compared by their differences, so a tiny nudge or level keeps its digits.
    """
    removed, high, low = np.empty(len(v)), np.empty(len(v)), np.empty(len(v))
    members, count = np.empty(len(v), np.intp), 0
    for j in range(len(v)):
        removed[j] = total = v[j] + nudge[j]
        if abs(total) > level * sequence[-1]:  # any other ends at 0
            taken = total - v[j]
            lost = (v[j] - (total - taken)) + (nudge[j] - taken)  # Knuth's two-sum
            members[count], high[j], low[j] = j, abs(total), lost if total > 0 else -lost
            count += 1
    members = _descending(members[:count], high, low)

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
    return Clusters(members[:count], signs[:count], starts[: blocks + 1], sizes[:blocks]), removed


@njit(cache=True, error_model="numpy")
def split(
    beta: Floats, correlations: Floats, sequence: Floats, lam: float, noise: Floats, floor: Floats
) -> tuple[Clusters, float]:
    """The clusters after a vanishing step of steepest descent, and the KKT residual at β.

    That is the steepest slope of any cluster, beyond its `noise` and over its price and `floor`.
    """
    nudge = np.empty(len(beta))
    for j in range(len(beta)):
        nudge[j] = TINY * correlations[j]
    clusters, removed = pool(beta, nudge, sequence, TINY * lam)
    worst = 0.0
    for cluster in range(len(clusters.sizes)):
        slope, forgiven, terms = 0.0, 0.0, 0.0
        for rank in range(clusters.starts[cluster], clusters.starts[cluster + 1]):
            j = clusters.members[rank]
            slope += clusters.signs[rank] * (correlations[j] - removed[j] / TINY)
            forgiven += noise[j]
            terms += lam * sequence[rank] + floor[j]
        worst = max(worst, (abs(slope) - forgiven) / terms)
    return clusters, worst


@njit(cache=True)
def expand(clusters: Clusters, beta: Floats) -> None:
    """Write the vector into β."""
    for j in range(len(beta)):
        beta[j] = 0.0
    for cluster in range(len(clusters.sizes)):
        for rank in range(clusters.starts[cluster], clusters.starts[cluster + 1]):
            beta[clusters.members[rank]] = clusters.signs[rank] * clusters.sizes[cluster]


@njit(cache=True)
def _descending(members: Indices, high: Floats, low: Floats) -> Indices:
    """A merge sort on two keys, which Numba's own does not take."""
    count, width, merged = len(members), 1, np.empty(len(members), np.intp)
    while width < count:
        for start in range(0, count, 2 * width):
            middle, end = min(start + width, count), min(start + 2 * width, count)
            left, right = start, middle
            for place in range(start, end):
                first = right == end
                if left < middle and not first:
                    i, j = members[left], members[right]
                    first = (high[i] - high[j]) + (low[i] - low[j]) >= 0
                merged[place] = members[left if first else right]
                left, right = left + first, right + (not first)
        members, merged, width = merged, members, 2 * width
    return members
