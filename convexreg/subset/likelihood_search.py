"""Branch and bound for logistic, Poisson and like losses, on a batch of nodes at a time.

A node stands for the subsets between its chosen and its allowed groups, and its bound is the fit
on the allowed ones. With the free groups in order of strength, its j-th child bars the j-th and
chooses those before (Furnival and Wilson 1974).
"""

from __future__ import annotations

import time
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices, Mask, ratio
from convexreg.subset.greedy import Refitted
from convexreg.subset.likelihood_fits import Fits, LikelihoodFits
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.relaxations import GRACE_SECONDS, Search
from convexreg.subset.search import Selection, greedy
from convexreg.threads import one_blas_thread

#: A fit on more columns takes longer than its bound saves.
MAX_COLUMNS = 200
REPORT_SECONDS = 0.5


class Nodes(NamedTuple):
    """The masks are over the optional groups. Bounds are on twice the cost."""

    chosen: Mask
    allowed: Mask
    bounds: Floats
    starts: Floats

    def take(self, rows: Any) -> Nodes:
        return Nodes._make(each[rows] for each in self)


class LikelihoodSearch(Search):
    def __init__(
        self, problem: SubsetProblem, caps: Floats, prices: Floats, slack: float, n_best: int
    ) -> None:
        super().__init__(problem, caps, prices, slack, n_best)
        self.fits, penalty = LikelihoodFits(problem), problem.penalty
        self.largest, self.sizes = len(self.settled) - 1, np.arange(len(self.settled))
        #: Which optional group each variable is in, if any; and each one's first variable.
        self.codes = np.append(self.fits.groups[self.fits.groups < 0], penalty.codes)
        self.firsts = np.unique(self.codes, return_index=True)[1][int(self.codes.min() < 0) :]
        self.widths = np.bincount(self.codes + 1, minlength=len(self.firsts) + 1)
        pulls = np.abs(self.fits.risk.null_correlations) * problem.design.inverse_norms
        self.marginal = np.bincount(penalty.groups, pulls**2)[penalty.optional]
        every, least = np.ones((1, len(self.firsts)), bool), 2 * self.fits.likelihood.least
        self.stack = [Nodes(~every, every, np.array([least]), np.zeros((1, len(self.codes))))]

    def run(self, time_limit: float, report: Callable[[Selection], None]) -> Selection:
        deadline, reported, nodes = time.monotonic() + time_limit, 0.0, 0
        with one_blas_thread():
            self._start_greedily(time.monotonic() + time_limit / 2)
            while self.stack:
                grace = GRACE_SECONDS * np.isinf(self.incumbents.rss).all()
                if (now := time.monotonic()) > deadline + grace:
                    break
                if now > reported + REPORT_SECONDS:
                    report(self._selection(nodes))
                    reported = now
                batch = self._pop()
                self._visit(batch)
                nodes += len(batch.bounds)
        return self._selection(nodes)

    def _start_greedily(self, deadline: float) -> None:
        empty = Refitted.start(self.problem, False)
        for model in chain([empty], greedy.forward(empty, self.largest)):
            self._offer_fits(
                self._fit(mask := np.isin(np.arange(len(self.firsts)), model.groups)[None]), mask
            )
            priced_out = (
                2 * self.fits.likelihood.least >= self.incumbents.limits[len(model.groups) :].max()
            )
            if priced_out or time.monotonic() > deadline:
                break

    def _pop(self) -> Nodes:
        wanted = self.fits.batch_size(
            len(self.codes) if len(self.codes) <= MAX_COLUMNS else int(len(self.codes) ** 0.5) + 20
        )
        parts = []
        while self.stack and wanted:
            top = self.stack.pop()
            if len(top.bounds) > wanted:
                self.stack.append(top.take(slice(-wanted)))
            parts.append(top.take(slice(-wanted, None)))
            wanted -= len(parts[-1].bounds)
        return Nodes(*map(np.concatenate, zip(*parts, strict=True)))

    def _visit(self, nodes: Nodes) -> None:
        nodes = self._still_open(nodes)
        columns = nodes.allowed @ self.widths[1:] + self.widths[0]
        large = columns > min(
            MAX_COLUMNS, self.problem.design.n if not self.problem.penalty.ridge else np.inf
        )
        large &= nodes.allowed.sum(axis=1) > self.largest
        if large.any():
            self._branch(nodes.take(large), np.tile(self.marginal, (large.sum(), 1)), None)
        if large.all():
            return
        nodes = nodes.take(~large)
        limits = np.where(self._covered(nodes), self.incumbents.limits, np.nan) / 2
        lowest, highest = np.nanmin(limits, axis=1), np.nanmax(limits, axis=1)
        sizes, least = nodes.allowed.sum(axis=1), self.fits.likelihood.least
        own = np.append(self.incumbents.limits / 2, -np.inf)[np.minimum(sizes, self.largest + 1)]

        def will_do(rows: Indices, costs: Floats, bounds: Floats) -> Mask:
            """It closes the node, or else is no candidate and has as good a bound as helps."""
            stays_open = (costs < highest[rows]) & ((bounds > least) | (costs < lowest[rows]))
            return (bounds >= highest[rows]) | (stays_open & (bounds >= own[rows]))

        fits = self._fit(nodes.allowed, nodes.starts, will_do)
        self._offer_fits(fits, nodes.allowed)
        wald, strengths = np.zeros(nodes.starts.shape), np.zeros(nodes.allowed.shape)
        np.put_along_axis(wald, fits.places, ratio(fits.x**2, fits.inverses.diagonal(0, 1, 2)), 1)
        np.add.at(strengths.T, self.codes[self.codes >= 0], wald.T[self.codes >= 0])
        self._branch(
            nodes._replace(bounds=np.maximum(nodes.bounds, 2 * fits.bounds)), strengths, fits
        )

    def _fit(self, allowed: Mask, *guidance: Any) -> Fits:
        selected = np.tile(self.problem.penalty.kept, (len(allowed), 1))
        selected[:, self.problem.penalty.optional] = allowed
        return self.fits.fit(selected, *guidance)

    def _offer_fits(self, fits: Fits, allowed: Mask) -> None:
        sizes, limits = allowed.sum(axis=1), self.incumbents.limits
        rows = np.flatnonzero(sizes <= self.largest)
        hopeful = 2 * fits.bounds[rows] < limits[sizes[rows]]
        for row in sorted(rows[hopeful], key=fits.costs.__getitem__):
            groups = tuple(np.flatnonzero(allowed[row]).tolist())
            if not self._closes(slice(len(groups), len(groups) + 1), 2 * fits.bounds[row]):
                self._offer(
                    groups, (fits.costs[row], fits.bounds[row]) if fits.converged[row] else None
                )
        np.minimum.at(self.settled, sizes[rows[~hopeful]], 2 * fits.bounds[rows[~hopeful]])

    def _branch(self, nodes: Nodes, strengths: Floats, fits: Fits | None) -> None:
        free, room = nodes.allowed & ~nodes.chosen, self.largest - nodes.chosen.sum(axis=1)
        order = np.argsort(np.where(free, -strengths, np.inf), axis=1)
        ranks, counts = np.argsort(order, axis=1), np.minimum(free.sum(axis=1), room + 1)
        # The child that has chosen most is the last, so it is taken first.
        places, parents = np.nonzero(np.arange(counts.max())[:, None] < counts)
        chosen = nodes.chosen[parents] | (ranks[parents] < places[:, None])
        allowed = nodes.allowed[parents] & (ranks[parents] != places[:, None])
        full = places == room[parents]
        allowed[full] = chosen[full]
        starts = np.zeros((len(parents), len(self.codes)))
        if fits is not None and len(parents):  # the Newton step under the constraint that bars it
            rows, x = np.arange(len(parents)), fits.x[parents]
            barred = (fits.places[parents] == self.firsts[order[parents, places], None]).argmax(1)
            along = fits.inverses[parents, barred]
            x = x - along * ratio(x[rows, barred], along[rows, barred])[:, None]
            np.put_along_axis(starts, fits.places[parents], x * ~full[:, None], axis=1)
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
