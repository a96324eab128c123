"""Branch and bound for any convex loss, terms and constraints.

A node has chosen some groups and barred others. None of its subsets beats the certified convex fit
on all the groups that are not barred, which is therefore its bound (Furnival and Wilson 1974).
"""

from __future__ import annotations

import heapq
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import count

import numpy as np

from convexreg.arrays import Floats
from convexreg.errors import NoOptimumError, SolverError
from convexreg.losses import SmoothLoss
from convexreg.losses.residual import OfResidual
from convexreg.model.smooth import SmoothRisk
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.search import Selection
from convexreg.subset.search.driver import selection_of
from convexreg.subset.search.incumbents import enter, no_incumbents

Groups = tuple[int, ...]
# Past the deadline, it looks this much longer for a first feasible subset.
GRACE_SECONDS = 5.0


class Search(ABC):
    """The goals and the result are those of `search.search`, whose RSS is here twice the cost."""

    def __init__(
        self, problem: SubsetProblem, caps: Floats, prices: Floats, slack: float, n_best: int
    ) -> None:
        self.problem = problem
        caps = np.minimum(caps, len(problem.penalty.optional)).astype(np.int64)
        self.incumbents = no_incumbents(caps, np.array(prices, float), float(slack), n_best)
        #: By size, the least bound on the subsets that are settled.
        self.settled = np.full(len(self.incumbents.limits), np.inf)

    @abstractmethod
    def run(self, time_limit: float, report: Callable[[Selection], None]) -> Selection: ...

    @abstractmethod
    def _open_bounds(self) -> list[Floats]:
        """By size, for each part of what is left to search."""

    def _closes(self, sizes: slice, bound: float, noise: float = 0.0) -> bool:
        if (bound + noise < self.incumbents.limits[sizes]).any():
            return False
        self.settled[sizes] = np.minimum(self.settled[sizes], bound)
        return True

    def _offer(self, groups: Groups, known: tuple[float, float] | None = None) -> None:
        """Enter a subset, with its cost and a bound on that if they are `known`."""
        problem, selected = self.problem, self.problem.selection([groups])
        # Two fits of one subset differ in their last digits, and would be listed twice.
        size, ordered = len(groups), np.array(sorted(groups), np.int32)
        listed = self.incumbents.members[size, self.incumbents.rss[size] < np.inf, :size]
        if (listed == ordered).all(axis=1).any():
            return
        if problem.selection_violation(selected)[0] > problem.tol:
            return
        if known is None and (fit := problem.refit(selected[0])):
            known = fit.cost, fit.bound
        if known is not None:
            self.settled[size] = min(self.settled[size], 2 * known[1])
            enter(self.incumbents, ordered, 2 * known[0])

    def _selection(self, nodes: int) -> Selection:
        left = self._open_bounds()
        return selection_of(self.incumbents, np.min([self.settled, *left], axis=0), nodes, not left)


class RefitSearch(Search):
    def __init__(
        self, problem: SubsetProblem, caps: Floats, prices: Floats, slack: float, n_best: int
    ) -> None:
        super().__init__(problem, caps, prices, slack, n_best)
        self.serial = count()
        risk, design = problem.risk, problem.design
        # A loss or a term that is written in CVXPY may be negative.
        named = isinstance(problem.loss, OfResidual | SmoothLoss)
        floor = 2 * risk.least if named and not any(t.lam for t in problem.terms[1:]) else -np.inf
        pulls = risk.null_correlations if isinstance(risk, SmoothRisk) else design.xty
        #: Each group's strength, where no fit gives one.
        self.marginal = problem.penalty.totals((pulls * design.inverse_norms) ** 2)
        self.pool = [(floor, 0, Groups(), Groups(range(len(problem.penalty.optional))))]

    def run(self, time_limit: float, report: Callable[[Selection], None]) -> Selection:
        deadline, nodes = time.monotonic() + time_limit, 0
        while self.pool:
            found = self._selection(nodes)
            if time.monotonic() > deadline + GRACE_SECONDS * np.isinf(found.objectives).any():
                break
            report(found)
            bound, _, chosen, free = heapq.heappop(self.pool)
            self._visit(bound, chosen, free)
            nodes += 1
        return self._selection(nodes)

    def _visit(self, bound: float, chosen: Groups, free: Groups) -> None:
        problem, size = self.problem, len(chosen)
        larger = slice(size + 1, size + len(free) + 1)
        if not self._closes(slice(size, size + 1), bound):
            self._offer(chosen)
        if self._closes(larger, bound):
            return
        strengths = self.marginal
        try:
            if (fit := problem.refit(problem.selection([chosen + free])[0])) is None:
                return
        except (NoOptimumError, SolverError):
            pass  # no bound, though smaller subsets may well have one
        else:
            strengths = problem.penalty.totals((fit.solution.beta[0] * problem.design.lengths) ** 2)
            bound, used = max(bound, 2 * fit.bound), tuple(np.flatnonzero(strengths).tolist())
            if len(used) < len(self.settled) and bound < self.incumbents.limits[len(used)]:
                self._offer(used)
            # A subset that only ties with the best, to the accuracy of this fit, is not looked for.
            if self._closes(larger, bound, 4 * (fit.cost - fit.bound)):
                return
        strongest = max(free, key=strengths.__getitem__)
        rest = tuple(group for group in free if group != strongest)
        for child in (chosen, (*chosen, strongest)):  # among equal bounds, the last goes first
            heapq.heappush(self.pool, (bound, -next(self.serial), child, rest))

    def _open_bounds(self) -> list[Floats]:
        bounds = np.full(len(self.settled), np.inf)
        for bound, _, chosen, free in self.pool:
            sizes = slice(len(chosen), len(chosen) + len(free) + 1)
            bounds[sizes] = np.minimum(bounds[sizes], bound)
        return [bounds] * bool(self.pool)
