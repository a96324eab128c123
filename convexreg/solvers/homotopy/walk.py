"""The lasso path in stretches, each on a working set of columns.

A stretch is checked against all the other columns in one matrix product, and kept as far as it
is right.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.design import Design
from convexreg.design.checks import Checks
from convexreg.errors import SolverError
from convexreg.jit import njit
from convexreg.model import Problem
from convexreg.solvers.homotopy import tableau as tb
from convexreg.solvers.homotopy.leap import leap

NEVER = 2**62
#: With this many columns yet to enter, one fit first tries to do without pivots.
LEAP_COLUMNS = 150


class Walk:
    """Yields the path's verified stretches: the columns of each, and its points on them."""

    def __init__(self, problem: Problem, targets: Floats, knots: bool) -> None:
        assert problem.penalty.elastic is not None
        self.design, self.y_norm = problem.design, problem.design.y_norm
        self.targets, self.by_budget, self.knots = targets, problem.form == "t", knots
        weights, l2 = problem.penalty.elastic
        self.ridge = None if l2 is None else targets[0] * l2
        self.max_active = self.design.max_rank if l2 is None else self.design.p
        self.weights = np.zeros(self.design.p) if weights is None else weights
        self.forbidden = np.zeros(self.design.p)
        if problem.constraints and problem.signs is not None:
            may_rise, may_fall = problem.signs
            self.forbidden = np.where(may_rise, may_fall - 1.0, 2.0 - may_fall)
        self.start_correlations = problem.null_fit[1]
        self.free = problem.penalty.null_space
        self.pivots, self.columns = 0, np.zeros(0, np.intp)
        # A check costs n·p and a pivot the working set's size squared; this balances the two.
        self.usual_spare = min(max(int(0.16 * self.design.centred.rows.size**0.5), 100), 600)
        #: The pivots to make between checks, for each spare column. It follows what succeeds.
        self.stride = 0.35
        #: On tall data a pivot is cheap beside a pass over X, so a fit aims straight at its λ.
        self.direct = len(targets) == 1 and not knots and self.design.n >= self.design.p
        self.may_leap = l2 is None and self.free is None and not problem.constraints
        self.tableau: tb.Tableau | None = None

    def __iter__(self) -> Iterator[tuple[Indices, tb.Record]]:
        design = self.design
        lam, reached, signs = np.inf, 0, np.zeros(design.p)
        if self.free is not None:
            signs[self.free.columns] = 1.0
        (spare, scores), checks = self._first_scores(), Checks(len(self.targets))
        while reached < len(self.targets):
            if self.pivots > 1000 + 100 * (self.max_active + len(self.targets)):
                raise SolverError("the path does not end; the columns are too nearly collinear")
            part, tableau = self._next_working_set(signs, scores, spare)
            record, stalled = self._stretch(tableau, part is design, lam, reached), False
            if part is not design:
                if self.direct and len(record.lams) == 1:
                    valid, scores, leapt = self._check_or_leap(record)
                    if leapt is not None:
                        yield np.arange(design.p), leapt
                        return
                else:
                    correlations = checks.run(design, part, record.betas)
                    valid, scores = self._check(correlations, record.lams, self.columns)
                    wanted = np.flatnonzero(record.targets[:valid] >= 0)
                    checks.keep(wanted, record.targets[wanted])
                    del correlations
                self.stride *= (
                    1.3 if valid == len(record.lams) else max(valid / len(record.lams), 0.8)
                )
                record = record.head(valid)
                stalled = valid == 0 or record.lams[-1] >= lam
            del part, tableau  # or they would stay in memory beside the next ones
            if len(record.lams):
                yield self.columns, record
                lam, reached = record.lams[-1], max(reached, record.targets.max() + 1)
            if len(record.lams) and reached < len(self.targets):
                free = self.weights[self.columns] == 0
                signs[self.columns] = np.where(free, 1.0, np.sign(record.betas[-1]))
            if stalled and self.direct and scores is not None:  # room for all that belong there
                spare = max(int(np.count_nonzero(scores > 0.8)), int(1.1 * spare)) + 4
            else:
                spare = 2 * spare if stalled else max(min(self.usual_spare, 3 * spare), spare // 2)
        if len(self.targets) > 1:
            design.checks = checks

    def _first_scores(self) -> tuple[int, Floats | None]:
        """The number of spare columns to start with, and their merits; None to take them all."""
        design, last = self.design, self.targets[-1]
        long_path = len(self.targets) > 1 or (last == 0 and not self.by_budget)
        small = design.p <= 64 or (design.p <= 500 and design.n * design.p**2 <= 1e7)
        if design.full_gram is not None or small:
            return design.p, None
        if long_path and design.p <= min(1.6 * design.n, 2000):
            return design.p, None
        scores = self._check(self.start_correlations[None], np.ones(1), np.zeros(0, np.intp))[1]
        return (self.usual_spare if long_path else 32), scores

    def _next_working_set(
        self, signs: Floats, scores: Floats | None, spare: int
    ) -> tuple[Design, tb.Tableau]:
        """The active columns and the best of the others, with their tableau at these signs."""
        design, old, kept = self.design, self.tableau, np.zeros(0, np.intp)
        size = int(np.count_nonzero(signs)) + spare
        # On tall data a column costs so much to gather that the whole Gram matrix soon pays.
        if scores is None or size > design.p * (0.6 if design.n >= 2 * design.p else 0.8):
            columns, part, old = np.arange(design.p), design, None
        else:
            scores[signs != 0] = np.inf
            chosen = np.zeros(design.p, dtype=bool)
            chosen[np.argpartition(-scores, size)[:size]] = True
            if 2 * np.count_nonzero(chosen[self.columns]) < size and not signs.any():
                old = None  # a new Gram matrix has symmetry on its side
            if old is not None:
                tb.move_to(old, signs[self.columns])
                kept = np.flatnonzero(chosen[self.columns])
                chosen[self.columns] = False
            columns = np.concatenate([self.columns[kept], np.flatnonzero(chosen)])
            part = design.restrict(columns)
        rows = part.gram() if old is None else part.gram_rows(slice(len(kept), None))
        if self.ridge is not None:
            new = np.arange(len(rows))
            rows[new, len(kept) + new] += self.ridge[columns[len(kept) :]]
        vectors = part.xty, self.weights[columns], self.forbidden[columns]
        tableau = (
            tb.start(rows, *vectors) if old is None else tb.exchange(old, kept, rows, *vectors)
        )
        if size > spare:
            tb.move_to(tableau, signs[columns])
        self.columns, self.tableau = columns, tableau
        return part, tableau

    def _stretch(self, tableau: tb.Tableau, whole: bool, lam: float, reached: int) -> tb.Record:
        """Follow the path on the working set, until its spare columns are likely used up."""
        size = len(tableau.signs)
        max_pivots, record_every = 20 * size + 100, NEVER
        if not whole and not self.direct:
            max_pivots = int(
                np.clip((size - np.count_nonzero(tableau.signs)) * self.stride, 24, 2000)
            )
            if len(self.targets) - reached < 10:
                record_every = max_pivots // 4
        if self.knots:
            max_pivots, record_every = min(max_pivots, 2000), 1

        rows = len(self.targets) - reached + max_pivots // record_every + 3
        record = tb.Record(np.empty((rows, size)), np.empty(rows), np.empty(rows, np.intp))
        tableau.counts[tb.PIVOTS :] = 0, 0, reached
        limits = (self.y_norm, self.max_active, max_pivots, record_every)
        while True:
            stop, lam = tb.follow(tableau, record, lam, self.targets, self.by_budget, *limits)
            if stop != tb.BATCH_FULL:
                break
            tb.apply_pending(tableau)
        if stop == tb.NEEDS_REFACTORING:
            self.tableau = None
        self.pivots += int(tableau.counts[tb.PIVOTS])
        return record.head(tableau.counts[tb.RECORDED])

    def _check_or_leap(self, record: tb.Record) -> tuple[int, Floats, tb.Record | None]:
        """`_check` for the one point that is wanted, and the optimum if a leap reaches it."""
        design, weights, beta = self.design, self.weights, np.zeros(self.design.p)
        beta[self.columns], lam = record.betas[0], float(record.lams[0])
        correlations = design.evaluate(beta[None])[1]
        valid, scores = self._check(correlations, record.lams, self.columns)
        if valid or not self.may_leap:
            return valid, scores, None
        if budget := float(self.targets[0] * self.by_budget):
            # So few columns spend the budget at far too low a λ.
            pulls = np.abs(correlations[0]) + design.norms**2 * np.abs(beta)
            if (guess := _spending(pulls, weights, design.lengths**2, budget)) > lam:
                lam, scores = guess, pulls / (weights * guess)
        dense = isinstance(design.centred.rows, np.ndarray) and design.n_responses == 1
        if dense and np.count_nonzero(scores > 1) > LEAP_COLUMNS:
            self.may_leap = False
            if found := leap(design, weights, beta, lam, budget):
                return (
                    1,
                    scores,
                    tb.Record(found[0][None], np.array([found[1]]), np.zeros(1, np.intp)),
                )
        return valid, scores, None

    def _check(self, correlations: Floats, lams: Floats, inside: Indices) -> tuple[int, Floats]:
        """How many points meet the KKT conditions on all columns, and how near each is to entry."""
        if self.forbidden.any():
            barred = (np.sign(correlations) == self.forbidden) | (self.forbidden == 2)
            correlations = np.where(barred, 0.0, correlations)
        noise = self.design.norms * (100 * tb.NOISE * self.y_norm)
        noise[inside] = np.inf
        valid = _count_valid(correlations, lams, self.weights, noise)
        levels = np.maximum(lams, 1e-3 * lams[max(valid - 1, 0)]) + 1e-100
        return valid, _closeness(correlations[: valid + 3], levels, valid, self.weights)


def _spending(pulls: Floats, weights: Floats, curvatures: Floats, budget: float) -> float:
    """The λ at which orthogonal columns with these correlations at β = 0 would spend the budget."""
    order = np.argsort(-pulls / weights)
    shares = (weights / curvatures)[order]
    lams = (np.cumsum(shares * pulls[order]) - budget) / np.cumsum(shares * weights[order])
    return float(lams.max())


@njit(cache=True, error_model="numpy", fastmath={"nnan", "nsz"})
def _closeness(correlations: Floats, lams: Floats, first: int, weights: Floats) -> Floats:
    """Where each correlation is heading, over its limit; more if it passed that at a bad point.

    The neighbours of active columns stay close without entering, so the trend says more.
    """
    scores, last = np.empty(len(weights)), len(correlations) - 1
    now, before = 1.5 / lams[last], 0.5 / lams[0]
    for j in range(len(weights)):
        scores[j] = abs(now * correlations[last, j] - before * correlations[0, j])
    for point in range(first, last + 1 if last else 0):
        inverse, urgency = 1 / lams[point], 10.0 ** (last + 1 - point)
        for j in range(len(weights)):
            level = abs(correlations[point, j]) * inverse
            score = level * urgency if level > weights[j] else 0.0
            scores[j] = score if score > scores[j] else scores[j]
    for j in range(len(weights)):
        scores[j] /= weights[j] + 1e-100
    return scores


@njit(cache=True)
def _count_valid(correlations: Floats, lams: Floats, weights: Floats, noise: Floats) -> int:
    for point in range(len(lams)):
        violations = 0
        for j in range(len(weights)):
            violations += abs(correlations[point, j]) > lams[point] * weights[j] + noise[j]
        if violations:
            return point
    return len(lams)
