"""Who is at risk at each event, as a graph of partial sums that never subtracts.

A running total from which late entrants are taken again would lose its digits to any large one.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.design.timeline import Timeline


class RiskSets(NamedTuple):
    """Nodes 0 to n − 1 hold exp(η). Each later one is a weighted sum of earlier ones, by edges."""

    #: The edges into node n + k are those from `starts[k]` up to `starts[k + 1]`.
    starts: Indices
    sources: Indices
    factors: Floats
    #: For each event: its row and weight, the node of its risk set, and the weight of that's log.
    events: Indices
    event_weights: Floats
    denominators: Indices
    powers: Floats

    @classmethod
    def of(cls, line: Timeline, weights: Floats, efron: bool) -> RiskSets:
        graph, events, when, end = _Graph(len(weights)), line.events, line.when, line.end.copy()
        counts = np.bincount(when)
        tied = efron & (counts[when] > 1)
        end[events[tied]] -= 1  # at their own time, these count only in part
        at_risk = graph.sum_over_intervals(line, end, weights)
        denominators, powers = at_risk[when], weights[events]

        # Each of some tied events sees the rows that outlive them, and a share of their own sum.
        rows, times = events[tied], when[tied]
        failing = graph.add(len(counts))[times]
        graph.link(rows, failing, weights[rows])
        denominators[tied] = graph.add(len(rows))
        graph.link(at_risk[times], denominators[tied])
        graph.link(failing, denominators[tied], line.remaining[tied])
        powers[tied] = np.bincount(times, weights[rows])[times] / counts[times]

        starts, sources, factors, numbers = graph.compressed()
        return cls(starts, sources, factors, events, weights[events], numbers[denominators], powers)

    def targets(self) -> Indices:
        """Of each edge, counted from the first sum."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


class _Graph:
    """Nodes are added after their sources. Those that no row reaches are left out."""

    def __init__(self, rows: int) -> None:
        self.rows, self.reached = rows, np.ones(rows, dtype=bool)
        self.edges: list[list[np.ndarray]] = []

    def add(self, count: int) -> Indices:
        self.reached = np.append(self.reached, np.zeros(count, dtype=bool))
        return np.arange(len(self.reached) - count, len(self.reached))

    def link(self, sources: Indices, targets: Indices, factors: Floats | float = 1.0) -> None:
        kept = self.reached[sources]
        self.edges.append([each[kept] for each in np.broadcast_arrays(sources, targets, factors)])
        self.reached[targets[kept]] = True

    def sum_over_intervals(self, line: Timeline, end: Indices, weights: Floats) -> Indices:
        """For each time, a node that sums the rows whose interval holds it."""
        count, rows = len(line.times), np.flatnonzero(line.first < end)
        opening = np.searchsorted(line.strata, line.strata)
        early = line.first[rows] == opening[line.first[rows]]
        rows, late = rows[early], rows[~early]

        # Rows that are there from their stratum's first event join one sum, running back in time.
        chain, latest = self.add(count)[::-1], np.full(count, -1)
        self.link(rows, chain[end[rows] - 1], weights[rows])
        np.maximum.at(latest, line.first[rows], end[rows] - 1)
        self.reached[chain] = np.arange(count) <= latest[opening]
        inner = np.flatnonzero(np.arange(count) > opening)
        self.link(chain[inner], chain[inner - 1])
        if not len(late):
            return chain

        # The others join the O(log n) blocks of a segment tree that make up their interval.
        levels = [self.add(((count - 1) >> h) + 1) for h in range(count.bit_length())[::-1]]
        low, high = line.first[late], end[late]
        for blocks in levels[::-1]:
            left, right = low & 1 == 1, high & 1 == 1
            self.link(late[left], blocks[low[left]], weights[late[left]])
            self.link(late[right], blocks[high[right] - 1], weights[late[right]])
            low, high = (low + 1) >> 1, high >> 1
            late, low, high = late[low < high], low[low < high], high[low < high]
        for parents, blocks in pairwise(levels):
            self.link(parents[np.arange(len(blocks)) >> 1], blocks)
        self.link(chain, levels[-1])
        return levels[-1]

    def compressed(self) -> tuple[Indices, Indices, Floats, Indices]:
        """The starts, sources and factors of the edges by target, and each node's new number."""
        sources, targets, factors = map(np.concatenate, zip(*self.edges, strict=True))
        numbers, order = np.cumsum(self.reached) - 1, np.argsort(targets, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(numbers[targets] - self.rows)))
        return starts, numbers[sources[order]], factors[order], numbers
