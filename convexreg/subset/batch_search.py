"""Branch and bound for a likelihood or a piecewise loss, on a batch of nodes at a time.

A node stands for the subsets between its chosen and its allowed groups, and its bound is the fit
on the allowed ones. With the free groups in order of strength, its j-th child bars the j-th and
chooses those before (Furnival and Wilson 1974). The last group is found by `Additions`.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices, Mask, ratio
from convexreg.errors import NoOptimumError
from convexreg.subset.batches.additions import Additions
from convexreg.subset.batches.fits import BATCH_ENTRIES, MAX_VARIABLES, SubsetFits
from convexreg.subset.batches.kernels import Fits, Goals
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.relaxations import GRACE_SECONDS, Search
from convexreg.subset.search import Selection
from convexreg.threads import one_blas_thread

#: Fewer entries in the free columns do not pay for setting up their additions.
MIN_ADDED_ENTRIES = 40_000
REPORT_SECONDS = 0.5


class Nodes(NamedTuple):
    """The masks are over the optional groups. Bounds are on twice the cost."""

    chosen: Mask
    allowed: Mask
    bounds: Floats
    starts: Floats

    def take(self, rows: Any) -> Nodes:
        return Nodes._make(each[rows] for each in self)


class BatchSearch(Search):
    def __init__(
        self, problem: SubsetProblem, caps: Floats, prices: Floats, slack: float, n_best: int
    ) -> None:
        self.fits = fits = SubsetFits(problem)
        if n_best == 1 and problem.rules is None:  # no best subset costs more than the null fit
            caps = np.minimum(caps, ratio(problem.risk.null_deviance, prices, np.inf))
            caps = caps if problem.penalty.ridge else np.minimum(caps, problem.design.n)
        super().__init__(problem, caps, prices, slack, n_best)
        self.largest, self.sizes = len(self.settled) - 1, np.arange(len(self.settled))
        self.widths, self.deadline, self.nodes = np.diff(fits.starts), np.inf, 0
        #: A fit on more variables takes longer than its bound saves, or else fits any y.
        self.most = min(MAX_VARIABLES, np.inf if problem.penalty.ridge else problem.design.n - 1)
        every, starts = np.ones((1, len(self.widths)), bool), np.zeros((1, len(fits.codes)))
        self.marginal = Additions(fits, ~every[0]).promise()
        self.stack = [Nodes(~every, every, np.array([2 * fits.least]), starts)]

    def run(self, time_limit: float, report: Callable[[Selection], None]) -> Selection:
        self.deadline, reported = time.monotonic() + time_limit, 0.0
        with one_blas_thread():
            self._start_greedily(time.monotonic() + time_limit / 2)
            while self.stack and not self._is_late(self.deadline):
                if (now := time.monotonic()) > reported + REPORT_SECONDS:
                    report(self._selection(self.nodes))
                    reported = now
                self._visit(self._pop())
        return self._selection(self.nodes)

    def _is_late(self, deadline: float) -> bool:
        return time.monotonic() > deadline + GRACE_SECONDS * np.isinf(self.incumbents.rss).all()

    def _start_greedily(self, deadline: float) -> None:
        """Once it is late, each step still fits its first batch."""
        inside = np.zeros(len(self.widths), bool)
        for size in range(1, self.largest + 1):
            self._offer_additions(inside, ~inside, deadline)
            if np.isinf(self.incumbents.rss[size, 0]) or self._is_late(self.deadline):
                break
            inside = np.isin(np.arange(len(inside)), self.incumbents.members[size, 0, :size])

    def _pop(self) -> Nodes:
        """One node, if it is too large to fit: the stack then stays short."""
        variables = self._variables(self.stack[-1].allowed[-1])
        wanted = min(self.fits.batch_size(variables), BATCH_ENTRIES // len(self.fits.codes) + 1)
        wanted, parts = wanted if variables <= self.most or len(self.widths) <= 64 else 1, []
        while self.stack and wanted:
            top = self.stack.pop()
            if len(top.bounds) > wanted:
                self.stack.append(top.take(slice(-wanted)))
            parts.append(top.take(slice(-wanted, None)))
            wanted -= len(parts[-1].bounds)
        return Nodes(*map(np.concatenate, zip(*parts, strict=True)))

    def _variables(self, allowed: Mask) -> Any:
        return allowed @ self.widths + self.fits.starts[0]

    def _visit(self, nodes: Nodes) -> None:
        self.nodes += len(nodes.bounds)
        nodes = self._still_open(nodes)
        large = self._variables(nodes.allowed) > self.most
        large &= nodes.allowed.sum(axis=1) > self.largest
        if large.any():
            self._branch(nodes.take(large), np.tile(self.marginal, (large.sum(), 1)), None)
        if large.all():
            return
        nodes = nodes.take(~large)
        limits = np.where(self._covered(nodes), self.incumbents.limits, np.nan) / 2
        sizes = np.minimum(nodes.allowed.sum(axis=1), self.largest + 1)
        own = np.append(self.incumbents.limits / 2, -np.inf)[sizes]
        # A node that stays open for some sizes alone is worth a bound for the others.
        goals = Goals(np.nanmax(limits, axis=1), np.nanmin(limits, axis=1), own)
        places, counts = self.fits.places(nodes.allowed)
        starts = np.take_along_axis(nodes.starts, places, axis=1)
        starts *= np.arange(places.shape[1]) < counts[:, None]
        fits = self.fits.fit(places, counts, starts, goals)
        self._offer_fits(fits, sizes, lambda row: nodes.allowed[row])
        wald = np.zeros(nodes.starts.shape)
        np.put_along_axis(wald, places, ratio(fits.x**2, fits.inverses.diagonal(0, 1, 2)), 1)
        bounded = nodes._replace(bounds=np.maximum(nodes.bounds, 2 * fits.bounds))
        if len(self.widths):
            strengths = np.add.reduceat(wald, self.fits.starts[:-1], axis=1)
            self._branch(bounded, strengths, (places, fits))

    def _offer_additions(self, inside: Mask, free: Mask, deadline: float) -> bool:
        """These groups, and with each of the free ones. Return whether there was time for all."""
        additions, size = Additions(self.fits, inside), inside.sum() + 1
        self._offer_fits(additions.base, np.array([size - 1]), lambda _: inside)
        batches = additions.below(np.flatnonzero(free), lambda: self.incumbents.limits[size] / 2)
        for groups, fits in batches:
            self._offer_fits(
                fits,
                np.full(len(groups), size),
                lambda row, groups=groups: inside | (np.arange(len(inside)) == groups[row]),  # type: ignore[misc]
            )
            if self._is_late(deadline):
                return False
        return True

    def _offer_fits(self, fits: Fits, sizes: Indices, subset: Callable[[int], Mask]) -> None:
        rows = np.flatnonzero(sizes <= self.largest)
        hopeful = 2 * fits.bounds[rows] < self.incumbents.limits[sizes[rows]]
        for row in sorted(rows[hopeful], key=fits.costs.__getitem__):
            if self._closes(slice(sizes[row], sizes[row] + 1), 2 * fits.bounds[row]):
                continue
            groups, cost = tuple(np.flatnonzero(subset(row)).tolist()), fits.costs[row]
            try:
                self._offer(groups, (cost, fits.bounds[row]) if fits.converged[row] else None)
            except NoOptimumError:  # it is all but at its infimum, and matters only if it wins
                self._offer(groups, (cost, cost))
        np.minimum.at(self.settled, sizes[rows[~hopeful]], 2 * fits.bounds[rows[~hopeful]])

    def _branch(self, nodes: Nodes, strengths: Floats, fitted: tuple[Indices, Fits] | None) -> None:
        free, room = nodes.allowed & ~nodes.chosen, self.largest - nodes.chosen.sum(axis=1)
        many = free.sum(axis=1) * self.problem.design.n >= MIN_ADDED_ENTRIES
        last = (room == 1) & (many | (free.sum(axis=1) > 64))
        for row in np.flatnonzero(last):
            if (nodes.bounds[row] >= self.incumbents.limits[-2:]).all():
                continue
            late = self._is_late(self.deadline)
            if late or not self._offer_additions(nodes.chosen[row], free[row], self.deadline):
                self.stack.append(nodes.take([row]))
        order = np.argsort(np.where(free, -strengths, np.inf), axis=1)
        ranks, counts = np.argsort(order, axis=1), np.minimum(free.sum(axis=1), room + 1) * ~last
        # The child that has chosen most is the last, so it is taken first.
        turns, parents = np.nonzero(np.arange(counts.max())[:, None] < counts)
        chosen = nodes.chosen[parents] | (ranks[parents] < turns[:, None])
        allowed = nodes.allowed[parents] & (ranks[parents] != turns[:, None])
        full = turns == room[parents]
        allowed[full] = chosen[full]
        starts = np.zeros((len(parents), len(self.fits.codes)))
        if fitted is not None and len(parents):  # the Newton step under the constraint that bars it
            places, fits = fitted
            rows, x = np.arange(len(parents)), fits.x[parents]
            barred = (places[parents] == self.fits.starts[order[parents, turns], None]).argmax(1)
            along = fits.inverses[parents, barred]
            x = x - along * ratio(x[rows, barred], along[rows, barred])[:, None]
            np.put_along_axis(starts, places[parents], x * ~full[:, None], axis=1)
        children = self._still_open(Nodes(chosen, allowed, nodes.bounds[parents], starts))
        if len(children.bounds):
            self.stack.append(children)

    def _covered(self, nodes: Nodes) -> Mask:
        """The sizes of each node's subsets."""
        smallest, largest = (each.sum(axis=1)[:, None] for each in nodes[:2])
        return (smallest <= self.sizes) & (self.sizes <= largest)

    def _least_by_size(self, nodes: Nodes) -> Floats:
        return np.where(self._covered(nodes), nodes.bounds[:, None], np.inf).min(0, initial=np.inf)

    def _still_open(self, nodes: Nodes) -> Nodes:
        hopeful = self._covered(nodes) & (nodes.bounds[:, None] < self.incumbents.limits)
        is_open = hopeful.any(axis=1)
        np.minimum(self.settled, self._least_by_size(nodes.take(~is_open)), out=self.settled)
        return nodes.take(is_open)

    def _open_bounds(self) -> list[Floats]:
        return [self._least_by_size(nodes) for nodes in self.stack]
