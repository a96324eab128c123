"""From one batch of λ to the next, on working sets that are checked against all the columns."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from convexreg.arrays import Floats, Indices, Mask
from convexreg.certificate.assessment import allowance_of
from convexreg.errors import SolverError
from convexreg.model import Problem, Solution
from convexreg.model.responses import MultinomialRisk
from convexreg.model.smooth import SmoothRisk
from convexreg.solvers.irls.working import MAX_TURNS, WorkingSet

#: The KKT residuals that are aimed at: on a path, where the gap may be twice that; and alone.
PATH_TARGET, EXACT_TARGET = 4e-7, 1e-13
#: The most λ in a batch, and the most entries in their residuals.
MAX_BATCH, MAX_BATCH_ENTRIES = 16, 4_000_000
#: The widest batch, in ln λ.
MAX_SPAN = 0.6
#: λ falls by no more than this between damped Newton steps.
LARGEST_FALL = 0.5
MAX_NEWTON_STEPS = 100
#: After so many batches in a row without an answer, the walk gives up.
MAX_FAILURES = 12
#: Columns join the working set if they should be at least this near to entry.
NEAR_ENTRY = 0.85
#: A working set is kept until it has this many more columns than it needs, and a third more.
SPARE_COLUMNS = 24


class Walk:
    """Solves at falling λ. Its knots are the last fits: ln λ, coefficients and correlations."""

    def __init__(self, problem: Problem) -> None:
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
                found = self._advance(lams[done:], target, failures > 1)
                points[done : done + len(found)] = found
                done, failures = done + len(found), 0 if len(found) else failures + 1
        return self._solution(points[:done], lams[:done])

    def _solution(self, points: Floats, lams: Floats) -> Solution:
        intercepts = points[:, self.p] if self.risk.has_intercept else None
        return Solution(points[:, : self.p], lams, intercepts, iterations=self.steps)

    def _advance(self, lams: Floats, target: float, careful: bool) -> Floats:
        """Try the next batch, and return the fits that are done."""
        most = int(np.clip(MAX_BATCH_ENTRIES // len(self.risk.null_eta), 1, MAX_BATCH))
        logs, self.rough = np.log(lams[:most]), self.rough and not careful
        if careful or not self.knots or abs(self.knots[-1][0] - logs[0]) > self.span:
            self._approach(lams[0])
        lams = lams[: 1 if careful else max(np.count_nonzero(logs >= logs[0] - self.span), 1)]
        logs, (weights, knots) = logs[: len(lams)], self._extrapolation(logs[: len(lams)])
        last = np.tensordot(weights[-1], knots, 1)
        working = self._choose(knots[:, 0].any(axis=0), last[1], lams[-1])
        guesses = working.gather(weights @ knots.take(working.places, 2).transpose(1, 0, 2))
        allowance = allowance_of(self.problem, self._solution(last[:1], lams[-1:]))
        targets = np.full(len(lams), target)
        points, residuals, errors, turns = working.converge(
            lams, guesses, targets, allowance, self.rough
        )
        self.steps += turns
        near = _leading(errors <= max(target, 1e-3))
        self.span = min(self.span * (1.25 if turns < MAX_TURNS - 4 else 0.7), MAX_SPAN)
        pairs = self._pairs(working, points[:near], residuals[:near])
        self._remember(logs[:near], pairs)
        done = _leading(errors <= target)
        if done and working.slopes < self.p:
            levels = self.penalty.entry_levels(pairs[:done, 1, : self.p])
            levels[:, working.columns] = 0.0
            done = _leading(levels.max(axis=1) <= lams[:done] * (1 + target))
        return pairs[:done, 0]

    def _approach(self, lam: float) -> None:
        """Come near the fit at λ by damped Newton steps, while λ falls to it by stages."""
        earlier = [knot for knot in self.knots if knot[0] >= np.log(lam)] or self.knots[:1]
        pair = earlier[-1][1] if earlier else self.null
        level = np.exp(earlier[-1][0]) if earlier else np.inf
        for _ in range(MAX_NEWTON_STEPS):
            # With free columns, the null fit comes first, and shows where the path starts.
            levels = self.penalty.entry_levels(pair[1:, : self.p])[0]
            entry = levels.max(where=levels < np.inf, initial=0.0)
            level = max(lam, LARGEST_FALL * min(level, entry))
            working = self._choose(pair[0] != 0, pair[1], level)
            own, products = working.gather(pair[:, None, working.places]), working.products
            eta = products.predictor(own[0])[0]
            change = working.newton_step(level, own, eta, self.rough) - own[0]
            move = products.moves(change)[0]
            if not np.isfinite(move.sum()):
                break
            length, self.steps = self.risk.step_length(eta, move), self.steps + 1
            residuals = self.risk.likelihood.residuals((eta + length * move)[None])
            pair = self._pairs(working, own[0] + length * change, residuals)[0]
            if level == lam and length == 1 and self.risk.is_small(eta[None], move[None] / 4)[0]:
                self.knots = [(np.log(lam), pair)]
                return
        raise SolverError("its steps did not converge")

    def _pairs(self, working: WorkingSet, points: Floats, residuals: Floats) -> Floats:
        """For each point, the coefficients and the correlations of all columns."""
        pairs = np.empty((len(points), *self.null.shape))
        pairs[:, 0] = working.scatter(points, pairs.shape[2])
        pairs[:, 1, : self.p] = self.risk.correlate(residuals)
        pairs[:, 1, self.p :] = residuals @ self.risk.constant_moves.T
        return pairs

    def _remember(self, logs: Floats, pairs: Floats) -> None:
        if len(logs):
            earlier = [knot for knot in self.knots if knot[0] > logs[0]]
            self.knots = [*earlier, *zip(logs.tolist(), pairs, strict=True)][-MAX_BATCH - 8 :]

    def _extrapolation(self, logs: Floats) -> tuple[Floats, Floats]:
        """Lagrange's weights at these ln λ, and the knots that they are for.

        Those are at most three, far enough apart that the path's kinks are not magnified.
        """
        chosen = [self.knots[-1]]
        spacing = max(abs(logs[-1] - chosen[0][0]), logs[0] - logs[-1]) / 2.5 + 1e-3
        for knot in reversed(self.knots):
            if len(chosen) < 3 and knot[0] - chosen[-1][0] >= spacing:
                chosen.append(knot)
        nodes, weights = [log for log, _ in chosen], np.ones((len(logs), len(chosen)))
        for index, node in enumerate(nodes):
            for other in nodes[:index] + nodes[index + 1 :]:
                weights[:, index] *= (logs - other) / (node - other)
        return weights, np.array([pair for _, pair in chosen])

    def _choose(self, used: Any, correlations: Floats, lam: float) -> WorkingSet:
        """The blocks in use, and those that these correlations bring near to entry at λ."""
        blocks, working, used = self.blocks, self.working, used[: self.p]
        if len(blocks.weights) < self.p:
            by_block = np.logical_or.reduceat(used[blocks.columns], blocks.starts[:-1])
            used[blocks.columns] = np.repeat(by_block, np.diff(blocks.starts))
        levels = self.penalty.entry_levels(correlations[None, : self.p])[0]
        levels[used] = np.inf
        # The columns of a block share their level, so a cut keeps blocks whole.
        most = 2 * np.count_nonzero(levels == np.inf) + 4 * SPARE_COLUMNS
        chosen: Indices = np.flatnonzero(levels >= min(NEAR_ENTRY * lam, levels.max()))
        if len(chosen) > most:
            chosen = chosen[levels[chosen] >= np.partition(levels[chosen], -most)[-most]]
        roomy = 4 * len(chosen) // 3 + SPARE_COLUMNS
        if roomy >= self.p or not self.penalty.separable:
            chosen, roomy = np.arange(self.p), self.p
        if working is None or working.slopes > roomy or not np.isin(chosen, working.columns).all():
            self.working = working = WorkingSet(self.problem, chosen)
        return working


def _leading(mask: Mask) -> int:
    """How many are true before the first that is not."""
    return int(np.append(mask, False).argmin())
