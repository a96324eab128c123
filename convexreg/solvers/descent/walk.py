"""From one λ to the next, on working sets that are checked against all the other columns."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, Indices
from convexreg.design import Design
from convexreg.design.checks import Checks
from convexreg.model import Problem, Solution
from convexreg.penalties.blocks import Blocks
from convexreg.solvers.descent.clusters import ClusterSet
from convexreg.solvers.descent.gram import Gram, merge
from convexreg.solvers.descent.quadratic import Quadratic
from convexreg.solvers.homotopy import Homotopy
from convexreg.threads import one_blas_thread

SPARE_COLUMNS = 150
#: λ falls by no more than this between solves, so that each starts near its answer.
LARGEST_FALL = 0.75


class Continuation:
    """Solves at one λ after another, each from the answer before."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.design, self.penalty = problem, problem.design, problem.penalty
        self.beta, self.correlations = (each.copy() for each in problem.null_fit)
        self.lam, self.sweeps = problem.lam_max or 0.0, 0
        self.working: Any = None

    def through(self, lams: Floats) -> Solution:
        betas, self.sweeps = np.zeros((len(lams), self.design.p)), 0
        self.checks = Checks(len(lams))
        if self.penalty.sticks_at_zero:
            for point, lam in enumerate(lams):
                self._restart(lam)
                self._walk(lams[[point]], np.array([point]), betas)
        else:
            # The null fit is set, not solved for, since rounding could let a column in at λ_max.
            null = int(np.count_nonzero(lams >= (self.problem.lam_max or 0.0)))
            betas[:null] = self.problem.null_fit[0]
            self._walk(*self._with_stepping_stones(lams, null), betas)
        if len(lams) > 1:
            self.design.checks = self.checks
        if self.penalty.null_space is not None:  # no λ gives their conditions any leeway
            betas += self.problem.free_step(self.design.evaluate(betas)[1])
        return Solution(betas, lams, iterations=self.sweeps)

    def _restart(self, lam: float) -> None:
        """From the first weighted lasso of the sequence, since no column can enter later."""
        problem: Any = self.problem
        first = problem.at("lam", lam).tangent(problem.start)
        self.beta, self.working = Homotopy().path(first, np.array([lam])).beta[0], None

    def _with_stepping_stones(self, lams: Floats, first: int) -> tuple[Floats, Indices]:
        """More λ where they fall steeply, and for each its row in the answer, or −1."""
        steps, rows = [], []
        for row, (high, low) in enumerate(pairwise([self.lam, *lams[first:].tolist()]), first):
            if low < LARGEST_FALL * high < np.inf:
                count = min(int(np.log(low / high) / np.log(LARGEST_FALL)), 40)
                steps += np.geomspace(high, low, count + 2)[1:-1].tolist()
                rows += [-1] * count
            steps.append(low)
            rows.append(row)
        return np.array(steps), np.array(rows)

    def _walk(self, lams: Floats, rows: Indices, out: Floats) -> None:
        design, done, batch = self.design, 0, 8
        # A sparse column costs little to carry, and a check of them all much.
        spare = usual = SPARE_COLUMNS + design.p // 100 * stays_sparse(design)
        everything = design.full_gram is not None or not self.penalty.separable
        everything |= len(lams) > 15 and design.p <= min(design.n, 1000)
        scores = (
            np.zeros(0) if everything else self.penalty.entry_levels(self.correlations[None])[0]
        )
        while done < len(lams):
            if self.working is None or not self.working.whole:
                given = self.problem, self._choose(scores, spare), self.beta
                ranked = self.penalty.ranked is not None
                self.working = ClusterSet(*given) if ranked else _WorkingSet(*given, self.working)
            working = self.working
            these = lams[done:] if working.whole else lams[done : done + batch]
            with one_blas_thread():  # factors of this size are quicker on one thread
                betas, valid = working.solve(these, self.lam), len(these)
            self.sweeps, working.sweeps = self.sweeps + working.sweeps, 0
            if not working.whole:
                valid, scores = self._check(working, betas, these)
                batch = 3 * batch // 2 + 1 if valid == len(these) else max(valid + 1, 2)
                spare = usual if valid else 3 * spare // 2
            wanted = np.flatnonzero(rows[done : done + valid] >= 0)
            if not working.whole:
                self.checks.keep(wanted, rows[done + wanted])
            if valid:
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
        chosen = np.flatnonzero((scores >= np.partition(scores, -size)[-size]) & (scores > 0))
        if self.penalty.elastic and stays_sparse(self.design):
            # In order of their entries, so that the processor foresees where each loop ends.
            entries = np.diff(self.design.centred.rows.tocsc().indptr)
            chosen = chosen[np.argsort(entries[chosen], kind="stable")]
        return chosen if len(chosen) else blocks.columns[: blocks.starts[1]]

    def _check(
        self, working: _WorkingSet | ClusterSet, betas: Floats, lams: Floats
    ) -> tuple[int, Floats]:
        """How many points meet the KKT conditions on all columns, and how near each is to entry."""
        correlations = self.checks.run(self.design, working.design, betas[:, working.undo])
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

    def __init__(
        self, problem: Problem, columns: Indices, beta: Floats, old: _WorkingSet | None = None
    ) -> None:
        self.whole = len(columns) == problem.design.p
        part = problem if self.whole else problem.restrict(columns)
        blocks, self.basis = part.penalty.blocks(), part.penalty.basis
        assert blocks is not None
        self.design, order, self.sweeps = part.design, blocks.columns, 0
        self.chosen, self.columns, self.undo = columns, columns[order], np.argsort(order)
        xty, start, self.products = self.design.xty, beta[columns], None
        if self.basis is None and stays_sparse(self.design):
            gram = Gram.of_sparse(self.design, order)
        else:
            self.products = matrix = self._products(old)
            if self.basis is not None:
                matrix = np.ascontiguousarray(self.basis.T @ matrix @ self.basis)
                xty, start = xty @ self.basis, part.penalty.root @ start
            if (np.diff(order) < 0).any():
                matrix = matrix.take(order, 0).take(order, 1)
            gram = Gram.of_matrix(matrix)
        profile, y_norm = part.penalty.profile, problem.response_norm
        self.model = Quadratic(gram, xty[order], start[order], blocks, profile, y_norm)
        if old is not None and old.products is not None and self.products is not None:
            self.model.inherit(old.model, _places(old.columns, self.columns, problem.design.p))

    def _products(self, old: _WorkingSet | None) -> Floats:
        """Z'Z, with what the last working set knows of it."""
        if old is not None and old.products is not None and self.design.full_gram is None:
            places = _places(self.chosen, old.chosen, max(self.chosen.max(), old.chosen.max()) + 1)
            if 2 * len(fresh := np.flatnonzero(places < 0)) < len(places):
                return merge(old.products, places, self.design.gram_rows(fresh))
        return self.design.gram()

    def solve(self, lams: Floats, previous: float) -> Floats:
        betas, self.sweeps = self.model.solve(lams, previous), self.sweeps + self.model.sweeps
        if self.basis is not None:
            betas = (betas[:, self.undo] @ self.basis.T)[:, self.model.blocks.columns]
        return betas


def stays_sparse(design: Design) -> bool:
    """Whether two passes over the columns take far less than one over their Gram matrix."""
    rows = design.centred.rows
    if not sparse.issparse(rows) or design.n_responses > 1:
        return False
    return design.p**2 > max(60 * (rows.nnz + design.n), 500**2)


def _places(columns: Indices, among: Indices, p: int) -> Indices:
    """Where each of the columns is among the others, or −1."""
    places = np.full(p, -1)
    places[among] = np.arange(len(among))
    return places[columns]
