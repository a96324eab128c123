"""The exact search: a pool of subtrees, worked off on all cores.

Results are taken up in the order in which the subtrees were handed out, and each stops on a count
of work, never on the clock. So a search that finishes takes the same steps on every run.
"""

import heapq
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from itertools import count

import numba
import numpy as np

from convexreg.subset.search import wide
from convexreg.subset.search.constrained import constrained_rss, rss_of
from convexreg.subset.search.data import SearchData, arrange, copies, rows_of
from convexreg.subset.search.factor import SubsetQR
from convexreg.subset.search.greedy import backward, forward, swaps
from convexreg.subset.search.incumbents import Incumbents, fork, merge, no_incumbents, offer
from convexreg.subset.search.restrictions import NOTHING_YET, Restrictions, with_rules
from convexreg.subset.search.subtrees import (
    MAX_BUDGET,
    MIN_RIDGE,
    Explorer,
    Outcome,
    Subtree,
    enter_subtree,
)
from convexreg.threads import one_blas_thread

MAX_DENSE = 4096  # the most columns whose Gram matrix is formed
MAX_DENSE_RIDGE = 1024  # for p > n with a ridge term, where screening soon gets below it
POOL_BYTES = 2**27  # beyond this the pool is worked depth first, and so stops growing
THREADS_BYTES = 2**32  # for the matrices of all threads together
ALWAYS_POLISH = 200  # with more columns than this, a warm start costs less than the first subtree
WINDOW = 12  # subtrees handed out at a time, unless there are cores for more
# In units of work, of which a core does about three million in a millisecond:
FIRST_BUDGET = 2 * 10**6  # of a subtree; later ones get more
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

    @property
    def shortfall(self) -> float:
        """The most that an objective is above its bound."""
        found = np.isfinite(self.objectives).all()
        return float(np.max(self.objectives - self.bounds)) if found else np.inf


def selection_of(
    incumbents: Incumbents, lower_bounds: np.ndarray, nodes: int, finished: bool
) -> Selection:
    """`lower_bounds` holds, by size, for the subsets that the incumbents do not rule out."""
    objectives = objectives_of(incumbents)
    bounds = [
        np.min(lower_bounds[: cap + 1] + price * np.arange(cap + 1))
        for cap, price in zip(incumbents.caps, incumbents.prices, strict=True)
    ]
    return Selection(
        subsets=[incumbents.members[size, 0, :size].copy() for size in incumbents.winners],
        objectives=objectives,
        bounds=np.minimum(bounds, objectives - incumbents.slack),
        ranking=[
            (incumbents.members[size, place, :size].copy(), incumbents.rss[size, place])
            for size, place in np.argwhere(incumbents.rss < np.inf)
        ],
        nodes=nodes,
        finished=finished,
    )


def objectives_of(incumbents: Incumbents) -> np.ndarray:
    return incumbents.rss[incumbents.winners, 0] + incumbents.prices * incumbents.winners


def search(
    data: SearchData,
    caps: np.ndarray,
    prices: np.ndarray,
    *,
    slack: float = 0.0,
    n_best: int = 1,
    time_limit: float = np.inf,
    restrictions: Restrictions | None = None,
    unbeaten: Iterable[int] | None = None,
    report: Callable[[Selection], None] | None = None,
) -> Selection:
    """For each i, minimize RSS + prices[i] × size over the subsets of at most caps[i] groups.

    Objectives are proved to within `slack`. With `n_best` > 1, it also lists that many subsets of
    each size. `report` is called about twice a second with the state of the search.
    `unbeaten` are the groups that the constrained fit on all groups uses, if they are known.
    A goal that nothing feasible serves has the objective inf.
    """
    _compile(restrictions is not None)
    work = _Search(data, caps, prices, slack, n_best, time_limit, restrictions, unbeaten)
    return work.run(report)


@cache
def _compile(restricted: bool) -> None:
    """Run a tiny search, so that compiling never counts against a time limit."""
    data = arrange(lambda columns: np.eye(4)[:, columns], np.ones(4), np.arange(4))
    restrictions = (
        with_rules(NOTHING_YET, data, np.ones((1, 4)), np.array([3])) if restricted else None
    )
    _Search(data, np.array([3]), np.zeros(1), 0.0, 1, np.inf, restrictions).run(None)


class _Search:
    def __init__(
        self,
        data: SearchData,
        caps: np.ndarray,
        prices: np.ndarray,
        slack: float,
        n_best: int,
        time_limit: float,
        restrictions: Restrictions | None = None,
        unbeaten: Iterable[int] | None = None,
    ) -> None:
        self.data, self.deadline = data, time.monotonic() + time_limit
        (rows, n), prices = data.vectors.shape, np.array(prices, float)
        caps = np.minimum(caps, len(data.starts) - 1)
        self.restricted = restrictions is not None
        self.unbeaten = None if unbeaten is None else tuple(sorted(unbeaten))
        if n_best == 1:  # no best subset costs more than a known one, or has a needless group
            known: dict[tuple[int, ...], float] = {(): data.lengths[0]}
            if self.restricted:
                tried = {(), self.unbeaten or ()} if prices.any() else set()
                known = {
                    groups: rss_of(data, restrictions, rows_of(data, groups)) for groups in tried
                }
            with np.errstate(divide="ignore", invalid="ignore"):
                for groups, rss in known.items():
                    caps = np.fmin(caps, len(groups) + abs(rss) / prices)
            caps = caps if data.ridge or self.restricted else np.minimum(caps, n)
        caps = caps.astype(np.int64)
        self.incumbents = no_incumbents(caps, prices, float(slack), n_best, restrictions)
        self.price = float(prices[0]) if len(prices) == 1 else 0.0
        self.relax = data.ridge > MIN_RIDGE * data.lengths[1:].max(initial=0)
        self.narrow = MAX_DENSE_RIDGE if self.relax and rows > n + 1 else MAX_DENSE
        self.explorer = Explorer(data, self.price, rows - 1 <= self.narrow, self.deadline)
        self.pool: list[tuple[float, int, Subtree]] = []
        self.running: deque[tuple[Subtree, Future]] = deque()
        self.serial = count()
        self.nodes = self.work = 0
        self.polished: set[tuple[int, ...]] = set()

    def run(self, report: Callable[[Selection], None] | None) -> Selection:
        data, forced = self.data, rows_of(self.data, ())
        offer(self.incumbents, data, forced)
        free = np.arange(data.starts[0], len(data.vectors), dtype=np.int32)
        if self.incumbents.rss.shape[1] == 1 and not data.ridge and not self.restricted:
            free = free[~copies(data)[free]]
        root = Subtree(forced, free, 0, np.zeros(len(self.incumbents.limits)))
        given = self.incumbents.restrictions
        if given and self.unbeaten is not None and len(self.unbeaten) < len(root.lower_bounds):
            # Every subset that holds these ties with them, and no other bound would show that.
            columns = rows_of(data, self.unbeaten)
            offer(self.incumbents, data, columns)
            least = constrained_rss(data, given, columns)
            root.lower_bounds[:] = least if least < np.inf else 0.0
        if len(free) > ALWAYS_POLISH:
            self._polish()
        with one_blas_thread():  # the subtrees fill the cores
            self._take(*self._work_on(root, self.incumbents, FIRST_BUDGET))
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
                    subtree = heapq.heappop(self.pool)[-1]
                    budget = min(MAX_BUDGET, FIRST_BUDGET + self.work // 8)
                    future = executor.submit(self._work_on, subtree, fork(self.incumbents), budget)
                    self.running.append((subtree, future))
                self._take(*self.running.popleft()[1].result())
                if self.work > next_polish:
                    self._polish()
                    next_polish = 4 * self.work
                if self.work > PATIENCE and not objectives_of(self.incumbents).any():
                    break
                if report and time.monotonic() > next_report:
                    report(self._selection())
                    next_report = time.monotonic() + 0.5
        finally:
            self.explorer.deadline = 0  # also after Ctrl-C
            executor.shutdown(cancel_futures=True)

    def _work_on(
        self, subtree: Subtree, incumbents: Incumbents, budget: int
    ) -> tuple[Incumbents, Outcome]:
        entered = enter_subtree(self.data, incumbents, subtree)
        if entered is None:
            return incumbents, Outcome([], 1, 0)
        if len(subtree.free) <= self.narrow:
            return incumbents, self.explorer.run(incumbents, entered, budget)
        return incumbents, wide.split(
            self.data, incumbents, entered, self.price, self.relax, self.narrow
        )

    def _take(self, incumbents: Incumbents, outcome: Outcome) -> None:
        """Take up a subtree's finds, and queue what it left, the lowest bound first."""
        if incumbents is not self.incumbents:
            merge(self.incumbents, incumbents)
        self.nodes += outcome.nodes
        self.work += outcome.work
        for subtree in outcome.subtrees:
            unsettled = subtree.lower_bounds < self.incumbents.limits
            if unsettled.any():
                crowded = len(self.pool) * (1000 + 12 * len(self.data.vectors)) > POOL_BYTES
                promise = np.min(
                    subtree.lower_bounds[unsettled] - self.incumbents.limits[unsettled]
                )
                entry = (-np.inf if crowded else promise, -next(self.serial), subtree)
                heapq.heappush(self.pool, entry)

    def _polish(self) -> None:
        """Offer what forward selection finds, once, and what swaps make of each new best subset."""
        incumbents, start = self.incumbents, SubsetQR.start(self.data)
        if not self.polished:
            for groups, rss in reversed(list(self._forward(start))):
                self._offer(groups, rss)
        for size in np.unique(incumbents.winners):
            groups = tuple(incumbents.members[size, 0, :size].tolist())
            if groups in self.polished or time.monotonic() > self.deadline:
                continue
            model = start.add(*groups)
            for swapped in swaps(model, self.deadline):
                model = swapped
            for each in (model, next(backward(model, 0), model)):
                self._offer(each.groups, each.rss)
            self.polished |= {groups, tuple(sorted(model.groups))}

    def _forward(self, start: SubsetQR) -> Iterator[tuple[tuple[int, ...], float]]:
        """Forward selection, until three groups in a row have not been worth their price."""
        previous, misses = start.rss, 0
        for model in forward(start, len(self.incumbents.limits) - 1):
            yield model.groups, model.rss
            misses = misses + 1 if previous - model.rss < self.incumbents.prices.min() else 0
            previous = model.rss
            if misses == 3 or time.monotonic() > self.deadline:
                return

    def _offer(self, groups: tuple[int, ...], rss: float) -> None:
        if rss < self.incumbents.limits[len(groups)]:  # a ridge term could only add to it
            offer(self.incumbents, self.data, rows_of(self.data, groups))

    def _selection(self) -> Selection:
        incumbents = self.incumbents
        lower_bounds = np.full(len(incumbents.limits), np.inf)
        for subtree in [entry[-1] for entry in self.pool] + [
            subtree for subtree, _ in self.running
        ]:
            np.minimum(
                lower_bounds[subtree.size :],
                subtree.lower_bounds[subtree.size :],
                out=lower_bounds[subtree.size :],
            )
        lower_bounds[lower_bounds >= incumbents.limits] = np.inf
        finished = bool(np.all(lower_bounds == np.inf) or not objectives_of(incumbents).any())
        found = selection_of(incumbents, lower_bounds, self.nodes, finished)
        return replace(found, bounds=np.maximum(found.bounds, np.minimum(found.objectives, 0)))
