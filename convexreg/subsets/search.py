"""The exact search: a pool of tasks, worked off on all cores.

Results are taken up in the order in which their tasks were handed out, and a task stops on a count
of work, never on the clock. So a search that finishes takes the same steps on every run.
"""

import heapq
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import count

import numba
import numpy as np

from convexreg.subsets import wide
from convexreg.subsets.data import Data, arrange, copies, rows_of
from convexreg.subsets.factor import Factor
from convexreg.subsets.ledger import Ledger, fork, merge, offer, open_ledger
from convexreg.subsets.stepwise import backward, forward, swaps
from convexreg.subsets.tasks import MAX_BUDGET, MIN_RIDGE, Explorer, Outcome, Task, enter_task
from convexreg.threads import one_blas_thread

MAX_DENSE = 4096  # the most columns whose Gram matrix is formed
MAX_DENSE_RIDGE = 1024  # for p > n with a ridge term, where screening soon gets below it
POOL_BYTES = 2**27  # beyond this the pool is worked depth first, and so stops growing
THREADS_BYTES = 2**32  # for the matrices of all threads together
ALWAYS_POLISH = 200  # with more columns than this, a warm start costs less than the first task
WINDOW = 12  # tasks handed out at a time, unless there are cores for more
# In units of work, of which a core does about three million in a millisecond:
FIRST_BUDGET = 2 * 10**6  # of a task; later ones get more
FIRST_POLISH = 3 * 10**7  # a search shorter than this is not worth a warm start
PATIENCE = 10**10  # in looking for a smaller exact fit, which cannot lower the objective


@dataclass(frozen=True)
class Selection:
    """For each goal its best subset, that subset's objective, and a bound on every other's."""

    subsets: list[np.ndarray]
    objectives: np.ndarray
    bounds: np.ndarray
    ranking: list[tuple[np.ndarray, float]]  # the listed subsets and their RSS, size after size
    nodes: int
    finished: bool


def search(
    data: Data,
    caps: np.ndarray,
    prices: np.ndarray,
    *,
    slack: float = 0.0,
    n_best: int = 1,
    time_limit: float = np.inf,
    report: Callable[[Selection], None] | None = None,
) -> Selection:
    """For each i, minimize RSS + prices[i] × size over the subsets of at most caps[i] groups.

    Objectives are proved to within `slack`. With `n_best` > 1, it also lists that many subsets of
    each size. `report` is called about twice a second with the state of the search.
    """
    _compile()
    return _Search(data, caps, prices, slack, n_best, time_limit).run(report)


@cache
def _compile() -> None:
    """Run a tiny search, so that compiling never counts against a time limit."""
    data = arrange(lambda columns: np.eye(4)[:, columns], np.ones(4), np.arange(4))
    _Search(data, np.array([3]), np.zeros(1), 0.0, 1, np.inf).run(None)


class _Search:
    def __init__(
        self,
        data: Data,
        caps: np.ndarray,
        prices: np.ndarray,
        slack: float,
        n_best: int,
        time_limit: float,
    ) -> None:
        self.data, self.deadline = data, time.monotonic() + time_limit
        (rows, n), prices = data.vectors.shape, np.array(prices, float)
        caps = np.minimum(caps, len(data.starts) - 1)
        if n_best == 1:  # no best subset costs more than the empty one, or has a needless group
            with np.errstate(divide="ignore", invalid="ignore"):
                caps = np.fmin(caps, data.lengths[0] / prices)
            caps = caps if data.ridge else np.minimum(caps, n)
        self.ledger = open_ledger(caps.astype(np.int64), prices, float(slack), n_best)
        self.price = float(prices[0]) if len(prices) == 1 else 0.0
        self.relax = data.ridge > MIN_RIDGE * data.lengths[1:].max(initial=0)
        self.narrow = MAX_DENSE_RIDGE if self.relax and rows > n + 1 else MAX_DENSE
        self.explorer = Explorer(data, self.price, rows - 1 <= self.narrow, self.deadline)
        self.pool: list[tuple[float, int, Task]] = []
        self.running: deque[tuple[Task, Future]] = deque()
        self.serial = count()
        self.nodes = self.work = 0
        self.polished: set[tuple[int, ...]] = set()

    def run(self, report: Callable[[Selection], None] | None) -> Selection:
        data, forced = self.data, rows_of(self.data, ())
        offer(self.ledger, data, forced)
        free = np.arange(data.starts[0], len(data.vectors), dtype=np.int32)
        if self.ledger.rss.shape[1] == 1 and not data.ridge:
            free = free[~copies(data)[free]]
        root = Task(forced, free, 0, np.zeros(len(self.ledger.limits)))
        if len(free) > ALWAYS_POLISH:
            self._polish()
        with one_blas_thread():  # the tasks fill the cores
            self._take(*self._work_on(root, self.ledger, FIRST_BUDGET))
            if self.pool:
                self._work_off_pool(report)
        return self._selection()

    def _work_off_pool(self, report: Callable[[Selection], None] | None) -> None:
        threads = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        columns = min(len(self.data.vectors), self.narrow)
        threads = min(threads, THREADS_BYTES // (48 * columns**2))
        executor = ThreadPoolExecutor(threads)
        next_polish, next_report = FIRST_POLISH, time.monotonic() + 0.5
        try:
            while (self.pool or self.running) and time.monotonic() < self.deadline:
                while self.pool and len(self.running) < max(WINDOW, 2 * threads):
                    task = heapq.heappop(self.pool)[-1]
                    budget = min(MAX_BUDGET, FIRST_BUDGET + self.work // 8)
                    future = executor.submit(self._work_on, task, fork(self.ledger), budget)
                    self.running.append((task, future))
                self._take(*self.running.popleft()[1].result())
                if self.work > next_polish:
                    self._polish()
                    next_polish = 4 * self.work
                if self.work > PATIENCE and not self._objectives().any():
                    break
                if report and time.monotonic() > next_report:
                    report(self._selection())
                    next_report = time.monotonic() + 0.5
        finally:
            self.explorer.deadline = 0  # also after Ctrl-C
            executor.shutdown(cancel_futures=True)

    def _work_on(self, task: Task, ledger: Ledger, budget: int) -> tuple[Ledger, Outcome]:
        entered = enter_task(self.data, ledger, task)
        if entered is None:
            return ledger, Outcome([], 1, 0)
        if len(task.free) <= self.narrow:
            return ledger, self.explorer.run(ledger, entered, budget)
        return ledger, wide.split(self.data, ledger, entered, self.price, self.relax, self.narrow)

    def _take(self, ledger: Ledger, outcome: Outcome) -> None:
        """Take up a task's finds, and queue what it left, the lowest bound first."""
        if ledger is not self.ledger:
            merge(self.ledger, ledger)
        self.nodes += outcome.nodes
        self.work += outcome.work
        for task in outcome.tasks:
            unsettled = task.floors < self.ledger.limits
            if unsettled.any():
                crowded = len(self.pool) * (1000 + 12 * len(self.data.vectors)) > POOL_BYTES
                promise = np.min(task.floors[unsettled] - self.ledger.limits[unsettled])
                entry = (-np.inf if crowded else promise, -next(self.serial), task)
                heapq.heappush(self.pool, entry)

    def _polish(self) -> None:
        """Offer what forward selection finds, once, and what swaps make of each new best subset."""
        ledger, start = self.ledger, Factor.start(self.data)
        if not self.polished:
            for groups, rss in reversed(list(self._forward(start))):
                self._offer(groups, rss)
        for size in np.unique(ledger.winners):
            groups = tuple(ledger.members[size, 0, :size].tolist())
            if groups in self.polished or time.monotonic() > self.deadline:
                continue
            model = start.add(*groups)
            for swapped in swaps(model, self.deadline):
                model = swapped
            for each in (model, next(backward(model, 0), model)):
                self._offer(each.groups, each.rss)
            self.polished |= {groups, tuple(sorted(model.groups))}

    def _forward(self, start: Factor) -> Iterator[tuple[tuple[int, ...], float]]:
        """Forward selection, until three groups in a row have not been worth their price."""
        previous, misses = start.rss, 0
        for model in forward(start, len(self.ledger.limits) - 1):
            yield model.groups, model.rss
            misses = misses + 1 if previous - model.rss < self.ledger.prices.min() else 0
            previous = model.rss
            if misses == 3 or time.monotonic() > self.deadline:
                return

    def _offer(self, groups: tuple[int, ...], rss: float) -> None:
        if rss < self.ledger.limits[len(groups)]:  # a ridge term could only add to it
            offer(self.ledger, self.data, rows_of(self.data, groups))

    def _objectives(self) -> np.ndarray:
        return self.ledger.rss[self.ledger.winners, 0] + self.ledger.prices * self.ledger.winners

    def _selection(self) -> Selection:
        ledger, objectives = self.ledger, self._objectives()
        floors = np.full(len(ledger.limits), np.inf)
        for task in [entry[-1] for entry in self.pool] + [task for task, _ in self.running]:
            np.minimum(floors[task.size :], task.floors[task.size :], out=floors[task.size :])
        floors[floors >= ledger.limits] = np.inf
        bounds = [
            np.min(floors[: cap + 1] + price * np.arange(cap + 1))
            for cap, price in zip(ledger.caps, ledger.prices, strict=True)
        ]
        return Selection(
            subsets=[ledger.members[size, 0, :size].copy() for size in ledger.winners],
            objectives=objectives,
            bounds=np.clip(bounds, 0, np.maximum(objectives - ledger.slack, 0)),
            ranking=[
                (ledger.members[size, place, :size].copy(), ledger.rss[size, place])
                for size, place in np.argwhere(ledger.rss < np.inf)
            ],
            nodes=self.nodes,
            finished=bool(np.all(floors == np.inf) or not objectives.any()),
        )
