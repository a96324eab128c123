"""From one λ to the next, on working sets that are checked against all the other columns."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf

from convexreg.arrays import Floats, Indices
from convexreg.atoms.profile import pointer
from convexreg.errors import SolverError
from convexreg.model import Problem, Solution
from convexreg.penalties.blocks import Blocks
from convexreg.solvers.descent import kernels
from convexreg.solvers.descent.clusters import ClusterSet
from convexreg.solvers.homotopy import Homotopy
from convexreg.threads import one_blas_thread

MAX_SWEEPS = 20_000
SPARE_COLUMNS = 150
#: λ falls by no more than this between solves, so that each starts near its answer.
LARGEST_FALL = 0.75


class Continuation:
    """Solves at one λ after another, each from the answer before."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.design, self.penalty = problem, problem.design, problem.penalty
        self.beta, self.correlations = (each.copy() for each in problem.null_fit)
        self.lam, self.sweeps = problem.lam_max or 0.0, 0
        self.kind = _WorkingSet if self.penalty.ranked is None else ClusterSet
        self.working: _WorkingSet | ClusterSet | None = None

    def through(self, lams: Floats) -> Solution:
        betas, self.sweeps = np.zeros((len(lams), self.design.p)), 0
        if self.penalty.sticks_at_zero:
            for point, lam in enumerate(lams):
                self._restart(lam)
                self._walk(lams[[point]], np.array([point]), betas)
        else:
            # The null fit is set, not solved for, since rounding could let a column in at λ_max.
            null = np.count_nonzero(lams >= (self.problem.lam_max or 0.0))
            betas[:null] = self.problem.null_fit[0]
            self._walk(*self._with_stepping_stones(lams[null:]), betas[null:])
        if self.penalty.null_space is not None:  # no λ gives their conditions any leeway
            betas += self.problem.free_step(self.design.evaluate(betas)[1])
        return Solution(betas, lams, iterations=self.sweeps)

    def _restart(self, lam: float) -> None:
        """From the first weighted lasso of the sequence, since no column can enter later."""
        problem: Any = self.problem
        first = problem.at("lam", lam).tangent(problem.start)
        self.beta, self.working = Homotopy().path(first, np.array([lam])).beta[0], None

    def _with_stepping_stones(self, lams: Floats) -> tuple[Floats, Indices]:
        """More λ where they fall steeply, and for each its row in the answer, or −1."""
        steps, rows = [], []
        for row, (high, low) in enumerate(pairwise([self.lam, *lams.tolist()])):
            if low < LARGEST_FALL * high < np.inf:
                count = min(int(np.log(low / high) / np.log(LARGEST_FALL)), 40)
                steps += np.geomspace(high, low, count + 2)[1:-1].tolist()
                rows += [-1] * count
            steps.append(low)
            rows.append(row)
        return np.array(steps), np.array(rows)

    def _walk(self, lams: Floats, rows: Indices, out: Floats) -> None:
        design, done, batch, spare = self.design, 0, 8, SPARE_COLUMNS
        everything = design.full_gram is not None or not self.penalty.separable
        everything |= len(lams) > 15 and design.p <= min(design.n, 1000)
        scores = (
            np.zeros(0) if everything else self.penalty.entry_levels(self.correlations[None])[0]
        )
        while done < len(lams):
            if self.working is None or not self.working.whole:
                self.working = self.kind(self.problem, self._choose(scores, spare), self.beta)
            working = self.working
            these = lams[done:] if working.whole else lams[done : done + batch]
            with one_blas_thread():  # factors this small are three times as quick on one thread
                betas, valid = working.solve(these, self.lam), len(these)
            self.sweeps, working.sweeps = self.sweeps + working.sweeps, 0
            if not working.whole:
                valid, scores = self._check(working, betas, these)
                batch = 3 * batch // 2 + 1 if valid == len(these) else max(valid + 1, 2)
                spare = SPARE_COLUMNS if valid else 3 * spare // 2
            if valid:
                wanted = np.flatnonzero(rows[done : done + valid] >= 0)
                out[rows[done + wanted, None], working.columns] = betas[wanted]
                self.beta[working.columns], self.lam = betas[valid - 1], these[valid - 1]
                done += valid

    def _choose(self, scores: Floats, spare: int) -> Indices:
        size = int(np.count_nonzero(self.beta) * 1.3) + spare
        if 3 * size > 2 * len(scores):
            return np.arange(self.design.p)
        blocks = self.penalty.blocks() or Blocks.singletons(scores, scores, scores)
        used = np.add.reduceat(self.beta[blocks.columns] != 0, blocks.starts[:-1]) > 0
        scores[blocks.columns[np.repeat(used, np.diff(blocks.starts))]] = np.inf
        # The columns of a block share their score, so the cut keeps blocks whole.
        chosen = (scores >= np.partition(scores, -size)[-size]) & (scores > 0)
        return np.flatnonzero(chosen) if chosen.any() else blocks.columns[: blocks.starts[1]]

    def _check(
        self, working: _WorkingSet | ClusterSet, betas: Floats, lams: Floats
    ) -> tuple[int, Floats]:
        """How many points meet the KKT conditions on all columns, and how near each is to entry."""
        part = working.design
        correlations = self.design.correlate(part.response - part.fitted(betas[:, working.undo]))
        levels = self.penalty.entry_levels(correlations)
        inside = levels[:, working.columns]
        levels[:, working.columns] = 0.0
        valid = int(np.append(levels.max(axis=1) > lams * (1 + 1e-11), True).argmax())
        levels[:, working.columns] = inside
        if valid:
            self.correlations = correlations[valid - 1]
        near = slice(max(valid - 1, 0), valid + 3)
        return valid, (levels[near] / lams[near, None]).max(axis=0)


class _WorkingSet:
    """The descent's state on some of the columns, in the order of their blocks."""

    def __init__(self, problem: Problem, columns: Indices, beta: Floats) -> None:
        self.whole = len(columns) == problem.design.p
        part = problem if self.whole else problem.restrict(columns)
        blocks = part.penalty.blocks()
        assert blocks is not None
        self.design, self.y_norm = part.design, problem.response_norm
        self.columns, self.undo = columns[blocks.columns], np.argsort(blocks.columns)
        gram, xty, start = self.design.gram(), self.design.xty, beta[columns]
        self.basis = basis = part.penalty.basis
        if basis is not None:
            gram = np.ascontiguousarray(basis.T @ gram @ basis)
            xty, start = xty @ basis, part.penalty.root @ start
        self.longest = self.design.lengths.max() if basis is None else gram.max() ** 0.5 or 1.0
        if (np.diff(blocks.columns) < 0).any():
            gram = gram[np.ix_(blocks.columns, blocks.columns)]
        state = kernels.start(gram, xty[blocks.columns], start[blocks.columns], blocks)
        self.state, self.model = state, (state, blocks, pointer(part.penalty.profile))
        self.factor: Any = np.empty((0, 0))
        self.support, self.sweeps = np.empty(0, np.intp), 0

    def solve(self, lams: Floats, previous: float) -> Floats:
        state, betas = self.state, np.empty((len(lams) + 1, len(self.columns)))
        betas[0], falls = state.beta, np.diff(lams, prepend=previous)
        for point, lam in enumerate(lams.tolist()):
            if point > 0 and 0 < abs(falls[point - 1]) < np.inf:  # carry on in the same direction
                trend = (state.beta - betas[point - 1]) * (falls[point] / falls[point - 1])
                np.multiply(trend, state.beta != 0, out=state.step)
                kernels.try_step(*self.model, lam)
            self._converge(lam)
            betas[point + 1] = state.beta
        if self.basis is not None:
            betas = (betas[:, self.undo] @ self.basis.T)[:, self.model[1].columns]
        return betas[1:]

    def _converge(self, lam: float) -> None:
        # Beside a dominant column, λ and not y is the size of what is left to resolve.
        scale = min(max(1e4 * lam / self.longest, 1e-3 * self.y_norm), self.y_norm)
        limit = self.sweeps + MAX_SWEEPS
        for renewals in range(300):
            left = min(limit - self.sweeps, 1000)
            converged, sweeps = kernels.descend(
                *self.model, lam, scale, self.factor, self.support, left, max(renewals - 1, 0)
            )
            self.sweeps += sweeps
            if converged or self.sweeps >= limit:
                break
            self._factorize(lam)
        if not np.isfinite(self.state.beta.sum()):
            raise SolverError("the descent diverged")

    def _factorize(self, lam: float) -> None:
        support = np.flatnonzero(self.state.beta)
        self.factor, self.support = np.empty((0, 0)), support[:0]
        # The second try leaves out the concave part, with which there may be no minimum.
        for floor in (-np.inf, 0.0) if len(support) else ():
            hessian = kernels.hessian(*self.model, lam, support, floor)
            _, failed = dpotrf(hessian.T, lower=True, overwrite_a=True, clean=False)
            if not failed:
                self.factor, self.support = hessian, support
                return
