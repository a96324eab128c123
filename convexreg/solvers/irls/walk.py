"""From one batch of λ to the next, on working sets that are checked against all the columns."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from convexreg.arrays import Floats, Indices, Mask
from convexreg.certificate.assessment import allowance_of
from convexreg.errors import SolverError
from convexreg.model import Problem, Solution
from convexreg.model.responses import MultinomialRisk
from convexreg.model.smooth import SMALL_MOVE, SmoothRisk
from convexreg.solvers.irls import matrix_free
from convexreg.solvers.irls.lanes import LANES
from convexreg.solvers.irls.working import MAX_TURNS, WorkingSet

#: The most entries in the residuals of a batch.
MAX_BATCH_ENTRIES = 4_000_000
#: The widest batch, in ln λ.
MAX_SPAN = 1.1
#: λ falls by no more than this between damped Newton steps.
LARGEST_FALL = 0.5
MAX_NEWTON_STEPS = 100
#: After so many batches in a row without an answer, the walk gives up.
MAX_FAILURES = 12
#: A batch ends before more columns are expected to enter than this, and this share of the rest.
ENTERING, ENTERING_SHARE = 80, 0.2
#: A Hessian of 1,000 columns costs each λ as much as so many products.
HESSIAN_PRODUCTS = 300
#: A point with this KKT residual is worth starting from.
NEAR = 1e-2
#: A working set has this multiple of the columns that are expected to enter, and so many more.
SPARE_SHARE, SPARE_COLUMNS = 1.4, 24


class _TooWideError(Exception):
    pass


class Walk:
    """Solves at falling λ. Its knots are the last fits: λ, coefficients and correlations.

    Once a working set is too wide for its Hessian, it goes on from products alone, until it needs
    so many that the Hessian is cheaper after all.
    """

    def __init__(self, problem: Problem) -> None:
        self.given, self.widest = problem, _widest(problem)
        self.beyond: matrix_free.Continuation | None = None
        if isinstance(problem.risk, MultinomialRisk):
            problem = replace(problem, risk=problem.risk.with_free_intercepts())
        assert isinstance(problem.risk, SmoothRisk)
        self.problem, self.risk, self.penalty = problem, problem.risk, problem.penalty
        blocks, self.p = self.penalty.blocks(), problem.design.p
        assert blocks is not None
        self.blocks, self.intercepts = blocks, len(self.risk.constant_moves)
        self.null = np.zeros((2, self.p + self.intercepts))
        self.null[0, self.p :] = self.risk.null_intercept
        self.null[1, : self.p] = self.risk.null_correlations
        self.knots: list[tuple[float, Floats]] = []
        self.working: WorkingSet | None = None
        self.span, self.rough, self.steps = MAX_SPAN, True, 0

    def through(self, lams: Floats, target: float) -> Solution:
        """The fits at as many of these positive λ as it can reach, from the first on."""
        points, self.steps = np.zeros((len(lams), self.null.shape[1])), 0
        # The null fit is set, not solved for, since rounding could let a column in at λ_max.
        top = self.problem.lam_max
        done = 0 if top is None else np.count_nonzero(lams >= top)
        points[:done], failures = self.null[0], 0
        with suppress(SolverError), np.errstate(all="ignore"):
            while done < len(lams) and failures < MAX_FAILURES:
                found = self._next(lams[done:], target, failures > 1)
                points[done : done + len(found)] = found
                done, failures = done + len(found), 0 if len(found) else failures + 1
        return self._solution(points[:done], lams[:done])

    def _solution(self, points: Floats, lams: Floats) -> Solution:
        intercepts = points[:, self.p] if self.risk.has_intercept else None
        return Solution(points[:, : self.p], lams, intercepts, iterations=self.steps)

    def _next(self, lams: Floats, target: float, careful: bool) -> Floats:
        if self.beyond is None:
            with suppress(_TooWideError):
                return self._advance(lams, target, careful)
            start = self.knots[-1][1][0, : self.p] if self.knots else None
            self.beyond = matrix_free.Continuation(self.given, start)
        found = self.beyond.to(lams[0], target)
        self.steps, width = self.steps + self.beyond.steps, int(np.count_nonzero(found.beta))
        if self.beyond.products > HESSIAN_PRODUCTS * (width / 1000) ** 3 > 0:
            self.beyond, self.widest = None, 2 * max(self.widest, width)
        return np.append(found.beta, found.intercepts.repeat(self.intercepts))[None]

    def _advance(self, lams: Floats, target: float, careful: bool) -> Floats:
        """Try the next batch, and return the fits that are done."""
        most = min(max(MAX_BATCH_ENTRIES // len(self.risk.null_eta), 1), LANES)
        self.rough &= not careful
        if careful or not self.knots or abs(np.log(self.knots[-1][0] / lams[0])) > self.span:
            self._approach(lams[0])
        count = 1 if careful else np.count_nonzero(lams[:most] >= lams[0] * np.exp(-self.span))
        lams, (last, pair) = lams[:count], self.knots[-1]
        used, levels = pair[0] != 0, self._levels_ahead(lams[-1])
        room = ENTERING + np.count_nonzero(used) * ENTERING_SHARE
        while len(lams) > 2 and np.count_nonzero((levels > lams[-1]) > used[: self.p]) > room:
            lams = lams[: 3 * len(lams) // 4]
            levels = self._levels_ahead(lams[-1])
        for lam, other in self.knots:
            if last <= lam <= lams[0]:  # a fit that has to be done again
                used |= other[0] != 0
                np.maximum(levels, self._levels(other[1]) * (lams[-1] / lam), out=levels)
        working = self._choose(used, levels, lams[-1])
        guesses = working.gather(self._guesses(lams, working.places))
        allowance = allowance_of(self.problem, self._solution(pair[:1], lams[-1:]))
        batch = working.converge(lams, guesses, target, allowance, self.rough)
        self.steps += batch.turns
        self.span = min(self.span * (1.25 if batch.turns < MAX_TURNS - 4 else 0.7), MAX_SPAN)
        if not (near := _leading(batch.errors <= NEAR)):
            return pair[:0]
        pairs = working.expand(batch.pairs[:, :near], batch.residuals[:near])
        earlier = [knot for knot in self.knots if knot[0] > lams[0]]
        self.knots = [*earlier, *zip(lams.tolist(), pairs, strict=False)][-LANES - 8 :]
        done = _leading(batch.errors <= target)
        if done and not working.whole:
            levels = self.penalty.entry_levels(pairs[:done, 1, : self.p])
            levels[:, working.columns] = 0.0
            done = _leading(levels.max(axis=1) <= lams[:done] * (1 + target))
        return pairs[:done, 0]

    def _approach(self, lam: float) -> None:
        """Come near the fit at λ by damped Newton steps, while λ falls to it by stages."""
        earlier = [knot for knot in self.knots if knot[0] >= lam] or self.knots[:1]
        level, pair = earlier[-1] if earlier else (np.inf, self.null)
        for _ in range(MAX_NEWTON_STEPS):
            # With free columns, the null fit comes first, and shows where the path starts.
            levels = self._levels(pair[1])
            entry = levels.max(where=levels < np.inf, initial=0.0)
            level = max(lam, LARGEST_FALL * min(level, entry))
            working, lams = self._choose(pair[0] != 0, levels, level), np.array([level])
            own = working.gather(pair[:, None, working.places])
            eta = working.products.predictor(own[0])[0]
            change = working.model(eta, lams, own[0], self.rough).step(lams, own) - own[0]
            pair, near = self._move(working, own, eta, change, 4 * SMALL_MOVE)
            if level == lam and near:
                self.knots = [(lam, pair)]
                return
        raise SolverError("its steps did not converge")

    def _move(
        self, working: WorkingSet, own: Floats, eta: Floats, change: Floats, short: float
    ) -> tuple[Floats, bool]:
        """The pair after a damped Newton step, and whether that was whole and so `short` in η."""
        move, risk = working.products.moves(change)[0], self.risk
        if not np.isfinite(move.sum()):
            raise SolverError("its steps overflowed")
        length, self.steps = risk.step_length(eta, move), self.steps + 1
        residuals = risk.likelihood.residuals((eta + length * move)[None])
        own[0], own[1] = own[0] + length * change, working.products.correlate(residuals)
        near = length == 1 and risk.is_small(eta[None], move[None] * (SMALL_MOVE / short))[0]
        return working.expand(own, residuals)[0], bool(near)

    def _levels(self, correlations: Floats) -> Floats:
        return self.penalty.entry_levels(correlations[None, : self.p])[0]

    def _levels_ahead(self, lam: float) -> Floats:
        """The columns' entry levels at λ, if their correlations keep their last slope."""
        (before, older), (last, newer) = self.knots[-2:][0], self.knots[-1]
        ahead = (lam - last) / (last - before) if before > last else 0.0
        return self._levels(newer[1] + ahead * (newer[1] - older[1]))

    def _guesses(self, lams: Floats, places: Indices) -> Floats:
        """Pairs at these λ: a knot's own, or else along the line through the last two, in ln λ.

        A parabola does worse, since it magnifies the path's kinks.
        """
        (before, older), (last, newer) = self.knots[-2:][0], self.knots[-1]
        ahead = np.log(lams / last) / np.log(last / before) if before > last else 0 * lams
        older, newer = older.take(places, 1)[:, None], newer.take(places, 1)[:, None]
        guesses, known = newer + ahead[:, None] * (newer - older), dict(self.knots)
        for point, lam in enumerate(lams.tolist()):
            if lam in known:
                guesses[:, point] = known[lam].take(places, 1)
        return guesses

    def _choose(self, used: Mask, levels: Floats, lam: float) -> WorkingSet:
        """The blocks in use, those whose levels say that they enter at λ, and the next nearest."""
        blocks, working, used = self.blocks, self.working, used[: self.p]
        if len(blocks.weights) < self.p:
            by_block = np.logical_or.reduceat(used[blocks.columns], blocks.starts[:-1])
            used[blocks.columns] = np.repeat(by_block, np.diff(blocks.starts))
        levels[used] = np.inf
        kept = np.count_nonzero(levels == np.inf)
        entering = min(np.count_nonzero(levels > lam) - kept, kept + 2 * ENTERING)
        size = int(kept + SPARE_SHARE * entering) + SPARE_COLUMNS
        if (roomy := 9 * size // 8) >= self.p or not self.penalty.separable:
            return working if working and working.whole else self._work_on(np.arange(self.p))
        # The columns of a block share their level, so a cut keeps blocks whole.
        chosen = levels >= max(np.partition(levels, -size)[-size], min(lam / 4, levels.max()))
        if working and working.slopes <= roomy and chosen[working.columns].sum() == chosen.sum():
            return working
        return self._work_on(np.flatnonzero(chosen))

    def _work_on(self, columns: Indices) -> WorkingSet:
        if len(columns) > self.widest:
            raise _TooWideError
        self.working = WorkingSet(self.problem, columns)
        return self.working


def _widest(problem: Problem) -> float:
    """The most columns of a working set. A dense product is costly, unless classes share it."""
    design, most = problem.design, matrix_free.MAX_DENSE_COLUMNS
    if not matrix_free.takes(problem):
        return np.inf
    whole_columns = (
        design.n_responses > 1 and problem.penalty.separable and not problem.penalty.elastic
    )
    if whole_columns or matrix_free.is_large_and_sparse(design):
        return most
    return np.inf if problem.penalty.separable else max(most, design.n)


def _leading(mask: Mask) -> int:
    """How many are true before the first that is not."""
    return int(np.append(mask, False).argmin())
