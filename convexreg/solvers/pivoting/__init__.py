"""A quadratic plus kinks, exactly: linear constraints, fusion, quantiles, Huber and Dantzig."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats
from convexreg.atoms import Kinks, Maxima
from convexreg.design.standardized import MAX_SPARSE_FACTOR_ENTRIES
from convexreg.model import Problem, Solution
from convexreg.model.row_risk import RowRisk
from convexreg.model.terms import NO_BUDGET
from convexreg.solvers.base import Solver, too_wide
from convexreg.solvers.pivoting.layout import (
    MAX_BASIC,
    Layout,
    explicit_parts,
    is_ceiling,
    is_curved,
)
from convexreg.solvers.pivoting.walk import Walk


class Pivoting(Solver):
    name = "pivoting"
    exact = True

    def unsuited(self, problem: Problem) -> str | None:
        design = problem.design
        if not problem.recognized:
            return "it needs a loss, penalties and constraints that are all recognized"
        if problem.risk.smooth:
            return "it needs a piecewise linear or quadratic loss"
        for index, part in explicit_parts(problem):
            if not all(isinstance(atom, Kinks | Maxima) for atom in part.function.atoms):
                return "it needs piecewise linear or quadratic functions of single rows"
            budgeted = part.form == "t" and part.level != NO_BUDGET
            if budgeted and index != problem.varied_part and not is_ceiling(part):
                return "it takes no second budget, except on a maximum"
        entries = min(len(design.response), 2 * design.p) * design.p
        if _most_basic(problem) > MAX_BASIC or entries > MAX_SPARSE_FACTOR_ENTRIES:
            return "X is too large for it"
        return problem.risk.unformed or too_wide(problem)

    def needs_search(self, problem: Problem) -> bool:
        return is_curved(problem)

    def slow(self, problem: Problem, points: int) -> bool:
        """A large basis makes pivots dear, and another loss takes about one for each row."""
        design, problem = problem.design, problem.convex_surrogate()
        if not problem.recognized or design.is_identity:  # a trend's kinks move a row at a pivot
            return True
        if points == 1 and problem.risk.is_sparse and design.n * design.p > 1e6:
            return True  # its dense copy of X would cost more than the fit
        if not problem.loss.squared and design.n * design.p > 20_000:
            many = design.n > 200 * points and isinstance(problem.risk, RowRisk)
            if points == 1 or many or problem.risk.is_sparse:
                return True
        return _most_basic(problem) > design.n + (100 if points == 1 else 600)

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        self.refuse_options(options)
        if is_curved(problem):
            solve_at = self.follower(problem)
            return Solution.join([solve_at(lam) for lam in levels.tolist()])
        layout = problem.known.pop(f"layout by {problem.form}", None) or Layout(problem)
        walk, points = Walk(layout), []
        if walk.layout.ceiling:
            return walk.solution(walk.visit(levels))
        if not layout.system.rates.any():  # there is no penalty
            return walk.solution(walk.visit(0 * levels if problem.budgeted else levels))
        if problem.budgeted:
            budgets = levels
        else:  # the limit of the path is the optimum of least penalty
            points += [walk.visit(levels[levels > 0])] if levels[0] > 0 else []
            budgets = np.full(np.count_nonzero(levels == 0), np.inf)
        if not points:
            walk.rise_until(budgets[0])
        points += [walk.spend(budget) for budget in budgets.tolist()]
        return walk.solution(np.vstack(points) if len(points) > 1 else points[0])

    def follower(self, problem: Problem, **options: Any) -> Callable[[float], Solution]:
        self.refuse_options(options)
        walks: list[Walk] = []

        def solve_at(lam: float) -> Solution:
            layout = Layout(problem.at("lam", lam))
            if walks:
                walks[0].reprice(layout)
            else:
                walks.append(Walk(layout))
            return walks[0].solution(walks[0].visit(np.array([lam])))

        return solve_at

    def reweigher(self, lasso: Problem) -> Callable[[Floats], Solution]:
        """Solves a lasso at its λ > 0 with other weights, each time from the last basis.

        The weights multiply its own. The answers come without multipliers.
        """
        layout, p = Layout(lasso), lasso.design.p
        walk, rates, (steps, owners) = Walk(layout), layout.system.rates, layout.priced_steps()
        basis, given = walk.basis, rates[steps]

        def solve_at(weights: Floats) -> Solution:
            rates[steps] = given * weights[owners]
            basis.lines[:] = layout.lines(basis.at, basis.below, basis.above)
            x = layout.variables(walk.visit(np.array([lasso.level])))
            return Solution(x[:, :p], intercept=lasso.risk.intercepts(x[:, : p + 1]))

        return solve_at

    def first_knot(self, problem: Problem) -> float:
        """The least λ at which the penalty is as small as the constraints allow."""
        # A path is about to follow, and takes the layout over. The copy keeps out a cycle.
        alone = problem.at("lam", 1.0)
        alone.__dict__["known"] = {}
        walk = Walk(Layout(alone))
        problem.known["layout by lam"] = walk.layout
        walk.rise_until(-np.inf)
        return float(walk.spend(-np.inf)[0, -1])


def _most_basic(problem: Problem) -> int:
    """It takes a row of the data, a square or a row on several variables to free each."""
    count, dense_fit = len(problem.design.response), not problem.penalty.sparse
    for index, part in explicit_parts(problem):
        for atom in part.function.atoms if index else ():
            if isinstance(atom, Kinks) and sparse.issparse(atom.matrix):
                several = np.diff(atom.matrix.tocsr().indptr) > 1
                count += int(np.count_nonzero(several | (atom.softness > 0) & dense_fit))
            else:
                count += len(atom)
    return min(count, problem.design.p)
