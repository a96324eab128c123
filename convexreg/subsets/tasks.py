"""Tasks: nodes in a form that is small, and that any thread can take up."""

import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convexreg.arrays import EPSILON
from convexreg.subsets.data import Data, gram_of
from convexreg.subsets.ledger import Ledger, offer
from convexreg.subsets.matrices import LANES
from convexreg.subsets.node import REFERENCE, ROW, SPARE, STATE, TAGS, Node, choose, open_room
from convexreg.subsets.perspective import spare_diagonal
from convexreg.subsets.tree import Scratch, can_invert, explore

STACK_BYTES = 2**27  # for each thread; a path too deep for it goes on as new tasks
MAX_BUDGET = 10**8  # of work, about 30 ms
MIN_SPARE = 0.012  # below this share of the diagonal, the inverse alone prunes faster
MIN_COUNT = 25  # with fewer columns, the search is over before a diagonal is found
MIN_RIDGE = 1e-6  # below this share, the relaxation's scores would be mostly rounding


class Task(NamedTuple):
    chosen: np.ndarray  # rows of the data
    free: np.ndarray
    size: int
    floors: np.ndarray
    spare: np.ndarray | None = None  # by row: a diagonal for the relaxation, valid from here down
    point: np.ndarray | None = None  # by free row: where the wide relaxation left off
    level: float = 0.0
    refusals: int = 0  # groups barred by wide steps since the last was chosen


class Outcome(NamedTuple):
    tasks: list[Task]  # what is left to do
    nodes: int
    work: int


def free_edges(data: Data, free: np.ndarray) -> np.ndarray:
    """Where each group starts in `free`, and then its length."""
    return np.flatnonzero(np.diff(data.group_of[free], prepend=-1, append=-1))


def enter_task(data: Data, ledger: Ledger, task: Task) -> Task | None:
    """Settle the task's own subset and the sizes out of its reach. None if nothing is left."""
    if task.floors[task.size] < ledger.limits[task.size]:
        offer(ledger, data, task.chosen)
    groups = max(len(free_edges(data, task.free)) - 1, 0)
    floors = task.floors.copy()
    floors[: task.size + 1] = floors[task.size + groups + 1 :] = np.inf
    room = open_room(floors, ledger.limits, task.size, groups)
    return task._replace(floors=floors) if room else None


class Explorer:
    """Runs tasks whose Gram matrix fits in memory."""

    def __init__(self, data: Data, price: float, whole_gram: bool, deadline: float) -> None:
        self.data, self.price, self.deadline = data, price, deadline
        self.gram = gram_of(data, np.arange(len(data.vectors))) if whole_gram else None
        self.memory = threading.local()  # fresh pages for every task would cost more than many do

    def run(self, ledger: Ledger, task: Task, budget: int) -> Outcome:
        """Search below `task` for about `budget` work."""
        data, count = self.data, 1 + len(task.free) + len(task.chosen)
        room = open_room(task.floors, ledger.limits, task.size, len(task.free))
        shift = 2 * EPSILON * (count + data.vectors.shape[1])
        stack = self._stack(count, room, len(task.floors))
        root = Node._make([*(part[0] for part in stack[:-1]), stack.chosen])
        self._load(root, task, shift)
        spare = task.spare
        if room > 2:
            if spare is None or budget > 30 * count**3 + MAX_BUDGET // 5:  # it grows with depth
                spare = self._find_spare(root, task.free)
            root.tags[SPARE, 1 : len(task.free) + 1] = spare[task.free]
            share = spare[task.free[0]] / root.gram[1, 1]
            if share > 0:
                root.state["level"] = np.sqrt(self.price or share * root.gram[0, 0] / (4 * room))

        length = max(stack.gram.shape[-1], len(task.floors) + 1)
        vectors, positions = np.empty((len(Scratch._fields), length)), np.empty(length, np.int64)
        # The budget must outweigh setting up. It is spent in slices, to notice the deadline.
        budget = max(budget, count**2 * (4 * count if can_invert(data, count) else 50))
        allowed, depth, nodes, work = min(budget, MAX_BUDGET), 0, 0, 0
        while True:
            depth, seen, spent = explore(
                data, ledger, stack, vectors, positions, self.price, shift, depth, allowed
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
        tags, floors = np.zeros((depth, len(TAGS), width)), np.empty((depth, sizes))
        return Node(np.zeros(depth, STATE), gram, inverse, tags, floors, np.empty(count, np.int64))

    def _load(self, root: Node, task: Task, shift: float) -> None:
        rows = np.concatenate(([0], task.free, task.chosen))
        count = len(rows)
        gram = gram_of(self.data, rows) if self.gram is None else self.gram[rows].take(rows, axis=1)
        root.gram[:count, :count] = gram
        np.fill_diagonal(root.gram[:count, :count], gram.diagonal() * (1 - shift))
        root.tags[ROW, :count], root.tags[REFERENCE, :count] = rows, gram.diagonal()
        root.floors[:] = task.floors
        root.state["count"], root.state["size"] = count, task.size
        choose(self.data, root, len(task.chosen), shift)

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


def _left_over(stack: Node, depth: int, spare: np.ndarray | None) -> Iterator[Task]:
    for level, (count, taken, size, _, _) in enumerate(stack.state[: depth + 1].tolist()):
        free = stack.tags[level, ROW, 1:count].astype(np.int32)
        yield Task(stack.chosen[:taken].copy(), free, size, stack.floors[level].copy(), spare)
