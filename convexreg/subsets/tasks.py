"""Tasks: nodes in a form that is small, and that any thread can take up."""

import threading
from typing import NamedTuple

import numpy as np

from .data import Data, gram_of
from .ledger import Ledger, offer
from .matrices import EPSILON, LANES
from .node import REFERENCE, ROW, SPARE, STATE, TAGS, Node, choose, open_room
from .perspective import spare_diagonal
from .tree import MAX_INVERTED, Scratch, explore

STACK_BYTES = 2**27  # for each thread; a path too deep for it goes on as new tasks
MIN_SPARE = 0.015  # below this share of the diagonal, the inverse alone prunes faster
MIN_RIDGE = 1e-6  # below this share, the relaxation's scores would be mostly rounding


class Task(NamedTuple):
    chosen: np.ndarray  # rows of the data
    free: np.ndarray
    size: int
    floors: np.ndarray
    point: np.ndarray | None = None  # by free row: where the wide relaxation left off
    level: float = 0.0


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

    def __init__(self, data: Data, price: float, whole_gram: bool) -> None:
        self.data, self.price = data, price
        self.gram = gram_of(data, np.arange(len(data.vectors))) if whole_gram else None
        self.memory = threading.local()  # fresh pages for every task would cost more than many do

    def run(self, ledger: Ledger, task: Task, budget: int) -> Outcome:
        """Search below `task` for about `budget` work."""
        rows = np.concatenate(([0], task.free, task.chosen))
        count = len(rows)
        room = open_room(task.floors, ledger.limits, task.size, len(task.free))
        stack = self._stack(count, room, len(task.floors))
        root = Node(*(part[0] for part in stack[:-1]), stack.chosen)
        gram = gram_of(self.data, rows) if self.gram is None else self.gram[rows][:, rows]
        shift = 2 * EPSILON * (count + self.data.vectors.shape[1])
        root.gram[:count, :count] = gram
        np.fill_diagonal(root.gram[:count, :count], gram.diagonal() * (1 - shift))
        root.tags[ROW, :count], root.tags[REFERENCE, :count] = rows, gram.diagonal()
        root.floors[:] = task.floors
        stack.state[0] = count, 0, task.size, False, 0.0
        choose(self.data, root, len(task.chosen), shift)
        if room > 2:
            self._set_up_relaxation(root, room, budget)

        length = max(stack.gram.shape[-1], len(task.floors) + 1)
        scratch = Scratch(*np.empty((7, length)), np.empty(len(task.floors)))
        budget = max(budget, 30 * count**2)  # or setting up would outweigh searching
        depth, nodes, work = explore(self.data, ledger, stack, scratch, self.price, shift, budget)
        left = [
            Task(stack.chosen[:taken].copy(), tags[ROW, 1:count].astype(np.int32), size, floors)
            for (count, taken, size, _, _), tags, floors in zip(
                stack.state[:depth].tolist(), stack.tags, stack.floors[:depth].copy(), strict=False
            )
        ]
        return Outcome(left, nodes, work)

    def _stack(self, count: int, room: int, sizes: int) -> Node:
        width = -(-count // LANES) * LANES
        depth = max(2, min(room, STACK_BYTES // (16 * width**2)))
        needed = 2 * depth * width**2
        if len(getattr(self.memory, "matrices", ())) < needed:
            self.memory.matrices = np.zeros(needed)
        gram, inverse = self.memory.matrices[:needed].reshape(2, depth, width, width)
        tags, floors = np.zeros((depth, len(TAGS), width)), np.empty((depth, sizes))
        return Node(np.zeros(depth, STATE), gram, inverse, tags, floors, np.empty(count, np.int64))

    def _set_up_relaxation(self, root: Node, room: int, budget: int) -> None:
        """Give `root` a diagonal and a level, if the relaxation is likely to pay."""
        count, data = root.state["count"], self.data
        gram = root.gram[1:count, 1:count]
        tall = count + root.state["taken"] <= min(data.vectors.shape[1] + 1, MAX_INVERTED)
        # What the ridge term leaves after the shift, which `MIN_RIDGE` keeps far below it.
        spare = np.full(count - 1, data.ridge * 0.999)
        if data.ridge < MIN_RIDGE * root.tags[REFERENCE, 1:count].max():
            spare[:] = 0
        if tall and (budget > 10**7 or count > 500):
            found = spare_diagonal(gram)
            if found.mean() > spare[0] and np.all(found > MIN_RIDGE * root.tags[REFERENCE, 1:count]):
                edges = free_edges(data, root.tags[ROW, 1:count].astype(np.int64))
                spare = np.repeat(np.minimum.reduceat(found, edges[:-1]), np.diff(edges))
        share = np.mean(spare / gram.diagonal())
        if share > (MIN_SPARE if tall else 0):
            root.tags[SPARE, 1:count] = spare
            root.state["level"] = np.sqrt(self.price or 0.25 * share * root.gram[0, 0] / room)
