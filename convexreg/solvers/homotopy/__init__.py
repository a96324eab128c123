"""The exact lasso path, in both forms."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats
from convexreg.model import Problem, Solution
from convexreg.solvers.base import NOT_PLAIN, Solver
from convexreg.solvers.homotopy.walk import Walk

MAX_SPARSE_RANK = 2000


class Homotopy(Solver):
    name = "homotopy"
    exact = True

    def unsuited(self, problem: Problem) -> str | None:
        elastic = problem.penalty.elastic
        if not problem.plain:
            return NOT_PLAIN
        if elastic is None or not problem.penalty.sparse:
            return "it needs a lasso penalty"
        if problem.constraints and problem.signs is None:
            return "it takes no constraints other than signs on penalized coefficients"
        return None

    def needs_search(self, problem: Problem) -> bool:
        # With a squared term the path is curved: each λ is a lasso on its own Gram matrix.
        return problem.penalty.elastic is not None and problem.penalty.elastic[1] is not None

    def slow(self, problem: Problem, points: int) -> bool:
        design = problem.design
        # Thousands of pivots on a dense tableau lose to steps on the sparse columns themselves.
        large = design.max_rank > MAX_SPARSE_RANK and sparse.issparse(design.centred.rows)
        if large and not problem.constraints:
            return True
        return not problem.penalty.convex or (points > 1 and self.needs_search(problem))

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        self.refuse_options(options)
        if len(levels) > 1 and self.needs_search(problem):
            return Solution.join([self.path(problem, level) for level in levels[:, None]])
        betas, lams = np.zeros((len(levels), problem.design.p)), np.empty(len(levels))
        walk = Walk(problem, levels, knots=False)
        for columns, record in walk:
            wanted = (record.targets >= 0).nonzero()[0]
            rows, found = record.targets[wanted], record.betas.take(wanted, axis=0)
            lams[rows] = record.lams[wanted]
            # Columns are in their own order only when they are all there.
            betas[rows if len(columns) == problem.design.p else (rows[:, None], columns)] = found
        duals = None
        if problem.constraints:
            duals = problem.sign_multipliers(betas, problem.design.evaluate(betas)[1], lams)
        return Solution(betas, lams, duals=duals, iterations=walk.pivots)

    def knots(self, problem: Problem) -> Floats:
        """Each λ at which a column enters or leaves, from the largest down, and then 0."""
        walk = Walk(problem.at("lam"), np.zeros(1), knots=True)
        return np.unique(np.concatenate([record.lams for _, record in walk]))[::-1]
