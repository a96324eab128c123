"""Subtrees: nodes in a form that is small, and that any thread can take up."""

import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convexreg.arrays import EPSILON
from convexreg.subset.search.data import SearchData, gram_of
from convexreg.subset.search.incumbents import Incumbents, offer
from convexreg.subset.search.matrices import LANES
from convexreg.subset.search.node import REFERENCE, ROW, SPARE, STATE, TAGS, Node, choose, open_room
from convexreg.subset.search.perspective import MIN_SPARE, spare_diagonal
from convexreg.subset.search.tree import Scratch, can_invert, explore

STACK_BYTES = 2**27  # for each thread; a path too deep for it goes on as new subtrees
MAX_BUDGET = 10**8  # of work, about 30 ms
MIN_COUNT = 25  # with fewer columns, the search is over before a diagonal is found
MIN_RIDGE = 1e-6  # below this share, the relaxation's scores would be mostly rounding


class Subtree(NamedTuple):
    chosen: np.ndarray  # rows of the data
    free: np.ndarray
    size: int
    lower_bounds: np.ndarray
    spare: np.ndarray | None = None  # by row: a diagonal for the relaxation, valid from here down
    point: np.ndarray | None = None  # by free row: where the wide relaxation left off
    level: float = 0.0
    refusals: int = 0  # groups barred by wide steps since the last was chosen


class Outcome(NamedTuple):
    subtrees: list[Subtree]  # what is left to do
    nodes: int
    work: int


def free_edges(data: SearchData, free: np.ndarray) -> np.ndarray:
    """Where each group starts in `free`, and then its length."""
    return np.flatnonzero(np.diff(data.group_of[free], prepend=-1, append=-1))


def enter_subtree(data: SearchData, incumbents: Incumbents, subtree: Subtree) -> Subtree | None:
    """Settle the subtree's own subset and the sizes out of its reach. None if nothing is left."""
    if subtree.lower_bounds[subtree.size] < incumbents.limits[subtree.size]:
        offer(incumbents, data, subtree.chosen)
    groups = max(len(free_edges(data, subtree.free)) - 1, 0)
    lower_bounds = subtree.lower_bounds.copy()
    lower_bounds[: subtree.size + 1] = lower_bounds[subtree.size + groups + 1 :] = np.inf
    room = open_room(lower_bounds, incumbents.limits, subtree.size, groups)
    return subtree._replace(lower_bounds=lower_bounds) if room else None


class Explorer:
    """Runs subtrees whose Gram matrix fits in memory."""

    def __init__(self, data: SearchData, price: float, whole_gram: bool, deadline: float) -> None:
        self.data, self.price, self.deadline = data, price, deadline
        self.gram = gram_of(data, np.arange(len(data.vectors))) if whole_gram else None
        self.memory = (
            threading.local()
        )  # fresh pages for every subtree would cost more than many do

    def run(self, incumbents: Incumbents, subtree: Subtree, budget: int) -> Outcome:
        """Search below `subtree` for about `budget` work."""
        data, count = self.data, 1 + len(subtree.free) + len(subtree.chosen)
        room = open_room(subtree.lower_bounds, incumbents.limits, subtree.size, len(subtree.free))
        shift = 2 * EPSILON * (count + data.vectors.shape[1])
        stack = self._stack(count, room, len(subtree.lower_bounds))
        root = Node._make([*(part[0] for part in stack[:-1]), stack.chosen])
        self._load(root, subtree, shift)
        spare = subtree.spare
        if room > 2:
            if spare is None or budget > 30 * count**3 + MAX_BUDGET // 5:  # it grows with depth
                spare = self._find_spare(root, subtree.free)
            root.tags[SPARE, 1 : len(subtree.free) + 1] = spare[subtree.free]
            share = spare[subtree.free[0]] / root.gram[1, 1]
            if share > 0:
                root.state["level"] = np.sqrt(self.price or share * root.gram[0, 0] / (4 * room))

        length = max(stack.gram.shape[-1], len(subtree.lower_bounds) + 1)
        vectors, positions = np.empty((len(Scratch._fields), length)), np.empty(length, np.int64)
        # The budget must outweigh setting up. It is spent in slices, to notice the deadline.
        budget = max(budget, count**2 * (4 * count if can_invert(data, count) else 50))
        allowed, depth, nodes, work = min(budget, MAX_BUDGET), 0, 0, 0
        while True:
            depth, seen, spent = explore(
                data, incumbents, stack, vectors, positions, self.price, shift, depth, allowed
            )
            nodes, work = nodes + seen, work + spent
            if depth < 0 or spent < allowed or work >= budget or time.monotonic() > self.deadline:
                return Outcome(list(_left_over(stack, depth, spare)), nodes, work)

    def _stack(self, count: int, room: int, sizes: int) -> Node:
        width = -(-count // LANES) * LANES
        depth = max(2, min(room, STACK_BYTES // (16 * width**2)))
        needed = 2 * depth * width**2
        if len(getattr(self.memory, "matrices", ())) < needed:
            self.memory.matrices = np.zeros(needed)
        gram, inverse = self.memory.matrices[:needed].reshape(2, depth, width, width)
        tags, lower_bounds = np.zeros((depth, len(TAGS), width)), np.empty((depth, sizes))
        return Node(
            np.zeros(depth, STATE), gram, inverse, tags, lower_bounds, np.empty(count, np.int64)
        )

    def _load(self, root: Node, subtree: Subtree, shift: float) -> None:
        rows = np.concatenate(([0], subtree.free, subtree.chosen))
        count = len(rows)
        gram = gram_of(self.data, rows) if self.gram is None else self.gram[rows].take(rows, axis=1)
        root.gram[:count, :count] = gram
        np.fill_diagonal(root.gram[:count, :count], gram.diagonal() * (1 - shift))
        root.tags[ROW, :count], root.tags[REFERENCE, :count] = rows, gram.diagonal()
        root.lower_bounds[:] = subtree.lower_bounds
        root.state["count"], root.state["size"] = count, subtree.size
        choose(self.data, root, len(subtree.chosen), shift)

    def _find_spare(self, root: Node, free: np.ndarray) -> np.ndarray:
        """A diagonal for the relaxation, by row; zeros where the relaxation would not pay."""
        data, count = self.data, root.state["count"]
        gram, least = root.gram[1:count, 1:count], MIN_RIDGE * root.tags[REFERENCE, 1:count]
        tall = can_invert(data, count + root.state["taken"])
        diagonal = np.full(len(free), 0.999 * data.ridge)  # the rest is for the shift
        if tall and count > MIN_COUNT:
            edges = free_edges(data, free)
            found = np.minimum.reduceat(spare_diagonal(gram), edges[:-1])  # one value a group
            if found.mean() > diagonal[0]:
                diagonal = np.repeat(found, np.diff(edges))
        worthwhile = not tall or 2 * np.sum(diagonal > MIN_SPARE * gram.diagonal()) > len(free)
        spare = np.zeros(len(data.vectors))
        spare[free] = diagonal if worthwhile and np.all(diagonal > least) else 0
        return spare


def _left_over(stack: Node, depth: int, spare: np.ndarray | None) -> Iterator[Subtree]:
    for level, (count, taken, size, _, _) in enumerate(stack.state[: depth + 1].tolist()):
        free = stack.tags[level, ROW, 1:count].astype(np.int32)
        yield Subtree(
            stack.chosen[:taken].copy(), free, size, stack.lower_bounds[level].copy(), spare
        )
