"""The dual vectors of kinks that hold coefficients at 0 or tie neighbours: a flow along a chain.

A column's gradient may drain through its own kinks, or pass to a neighbour that it is tied to.
Where it cannot, a minimum cut gives the runs of columns that gain by moving together, as in cut
pursuit (Landrieu and Obozinski 2017).
"""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Floats
from convexreg.atoms import Kinks
from convexreg.jit import njit


def drain(gradient: Floats, x: Floats, priced: list[tuple[Kinks, Floats, float]]) -> Floats:
    """Give the kinks that x is at the duals that leave least of the gradient, both in place.

    `priced` has each atom with its dual vector and price. Returns the way that each column wants
    to move: 1, 0 or −1.
    """
    size, found = len(x), []
    at_kink, bounds = np.array([x == 0, np.append(x[1:] == x[:-1], False)]), np.zeros((2, 2, size))
    # Of the columns' own kinks, and of the links.
    flows = np.zeros((2, size))
    for atom, dual, price in priced:
        for kind, channels in enumerate((atom.own_rows, atom.links)):
            rows, columns, entries = channels.where(at_kink[kind, channels.columns])
            ends = atom.lower[rows] * (price * entries), atom.upper[rows] * (price * entries)
            low, high = np.minimum(*ends), np.maximum(*ends)
            # As changes from the flow in each that is nearest 0.
            base = np.clip(0.0, low, high)
            flows[kind, columns] += base - dual[rows] * entries
            bounds[kind, 0, columns] += low - base
            bounds[kind, 1, columns] += high - base
            found.append((kind, dual, rows, columns, entries, base, low, high))
    gradient += flows[0] - np.diff(flows[1], prepend=0.0)
    ways = _flow(gradient, bounds[0], bounds[1], flows)
    gradient += flows[0] - np.diff(flows[1], prepend=0.0)
    for kind, dual, rows, columns, entries, base, low, high in found:
        taken = np.clip(base + flows[kind, columns], low, high)
        flows[kind, columns] -= taken - base
        dual[rows] = taken / entries
    return ways


@njit(cache=True)
def _flow(gradient: Floats, own: Floats, links: Floats, flows: Floats) -> Floats:
    """Carries forward the range that the flow in each link can have, and then picks one in it."""
    size = len(gradient)
    lows, highs, ways = np.empty(size + 1), np.empty(size + 1), np.empty(size)
    lows[0] = highs[0] = 0.0
    for j in range(size):
        lows[j + 1] = min(max(lows[j] + gradient[j] + own[0, j], links[0, j]), links[1, j])
        highs[j + 1] = min(max(highs[j] + gradient[j] + own[1, j], links[0, j]), links[1, j])
    flow, falls, rises = 0.0, False, False
    for j in range(size - 1, -1, -1):
        low, high = lows[j] + gradient[j] + own[0, j], highs[j] + gradient[j] + own[1, j]
        falls = low > links[1, j] or (falls and low > links[0, j])
        rises = high < links[0, j] or (rises and high < links[1, j])
        before = min(max(flow - gradient[j], lows[j]), highs[j])
        flows[0, j] = min(max(flow - before - gradient[j], own[0, j]), own[1, j])
        flows[1, j], ways[j], flow = flow, 1.0 * rises - 1.0 * falls, before
    return ways
