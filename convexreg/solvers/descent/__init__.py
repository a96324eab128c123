"""Descent on working sets, for every penalty that is a sum over columns, groups or ranks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from convexreg.arrays import Floats
from convexreg.model import Problem, Solution
from convexreg.penalties import Penalty
from convexreg.solvers.base import NOT_PLAIN, Solver
from convexreg.solvers.descent.walk import Continuation, stays_sparse

#: Beyond this, the Gram matrix of all the columns would be far larger than a wide X.
MAX_WIDE_COLUMNS = 2000


class Descent(Solver):
    name = "descent"
    exact = finds_stationary_points = True

    def unsuited(self, problem: Problem) -> str | None:
        if not problem.plain:
            return NOT_PLAIN
        if problem.penalty.blocks() is None and problem.penalty.ranked is None:
            return "it needs a penalty that is a sum over columns or groups, or a sorted ℓ1 norm"
        design = problem.design
        wide = design.p > max(MAX_WIDE_COLUMNS, design.n)
        if wide and not (_leaves_zeros(problem.penalty) or stays_sparse(design)):
            return f"on wide data it takes at most {MAX_WIDE_COLUMNS:,} columns where none is at 0"
        return "it takes no constraints" if problem.constraints else None

    def slow(self, problem: Problem, points: int) -> bool:
        """Where more ranks are free than X has rows, its clusters change one at a time."""
        ranked = problem.penalty.ranked
        return ranked is not None and int((ranked[0] == 0).sum()) > max(problem.design.n, 100)

    def needs_search(self, problem: Problem) -> bool:
        return True

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        self.refuse_options(options)
        walk, near = Continuation(problem), problem.known.get("near")
        if problem.penalty.ranked is not None and near is not None and near.any():
            walk.beta, walk.lam = near * (problem.design.norms > 0), levels[0]
            walk.correlations = problem.design.evaluate(walk.beta[None])[1][0]
        return walk.through(levels)

    def follower(self, problem: Problem, **options: Any) -> Callable[[float], Solution]:
        self.refuse_options(options)
        walk = Continuation(problem)
        return lambda lam: walk.through(np.array([lam]))


def _leaves_zeros(penalty: Penalty) -> bool:
    """One vast group does not, nor a sorted norm whose last ranks are free."""
    if (blocks := penalty.blocks()) is not None:
        return penalty.separable and np.diff(blocks.starts).max() <= MAX_WIDE_COLUMNS
    assert penalty.ranked is not None
    return int(np.count_nonzero(penalty.ranked[0] == 0)) <= MAX_WIDE_COLUMNS
