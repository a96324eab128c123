"""Harrell's concordance, in n log n."""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.design.survival import Times
from convexreg.design.timeline import Timeline
from convexreg.jit import njit


def concordance(y: Times, etas: Floats, weights: Floats) -> float:
    """Of the pairs of an event and a row that outlives it, the share whose η is in that order.

    Equal predictors count half, and a pair's weight is the product of its rows'.
    """
    line = Timeline.of(y)
    end = line.end - y["event"].astype(np.intp)
    rows, when = np.flatnonzero(line.first < end), line.when
    if not len(rows):
        raise ValueError("The concordance needs a row that outlives an event, and y has none.")
    # At each time some rows leave and some enter, and then its events are compared with them.
    order = np.argsort(np.concatenate([end[rows], line.first[rows], when]), kind="stable")
    actions = np.repeat([-1, 1, 0], [len(rows), len(rows), len(when)])[order]
    actors = np.concatenate([rows, rows, line.events])[order]
    ranks = np.unique(etas, return_inverse=True)[1]
    return float(_sweep(actions, ranks[actors], weights[actors], len(y)))


@njit(cache=True)
def _sweep(actions: Indices, ranks: Indices, weights: Floats, size: int) -> float:
    """The weight at risk is kept by rank, in a Fenwick tree."""
    tree, agreeing, pairs = np.zeros(size + 1), 0.0, 0.0
    for step in range(len(actions)):
        rank, weight = ranks[step], weights[step]
        if actions[step]:
            node = rank + 1
            while node <= size:
                tree[node] += actions[step] * weight
                node += node & -node
        else:
            agreeing += weight * (_below(tree, rank) + _below(tree, rank + 1)) / 2
            pairs += weight * _below(tree, size)
    return agreeing / pairs


@njit(cache=True)
def _below(tree: Floats, rank: int) -> float:
    total = 0.0
    while rank:
        total += tree[rank]
        rank -= rank & -rank
    return total
