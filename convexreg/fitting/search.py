"""The constrained form, and λ = 0, for a solver that only does positive λ."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import brentq

from convexreg.arrays import Floats
from convexreg.certificate.assessment import is_slack
from convexreg.design import iterative
from convexreg.errors import SolverError
from convexreg.fitting.ends import NEWTON, PathSolver, with_ends
from convexreg.fitting.refinement import refine
from convexreg.model import Problem, Solution
from convexreg.solvers import Solver, interpolation
from convexreg.solvers.conic import AUXILIARY_SOLVER
from convexreg.solvers.homotopy import Homotopy
from convexreg.solvers.krylov import least_squares
from convexreg.tolerances import ROUNDING

HOMOTOPY = Homotopy()


def search(
    problem: Problem, levels: Floats, solver: Solver, options: dict[str, Any], easiest: PathSolver
) -> Solution:
    """Solutions at these levels, the strongest shrinkage first."""
    penalized = problem.at("lam")
    unpenalized = cache(lambda: _unpenalized(penalized, solver, easiest))
    if problem.form == "t":
        return search_budgets(penalized, levels, solver.follower(penalized, **options), unpenalized)
    positive = levels if solver.reaches_zero else levels[levels > 0]
    parts = (
        [solver.path(problem.at("lam", levels[0]), positive, **options)] if len(positive) else []
    )
    if len(positive) < len(levels):
        parts.append(unpenalized())
    return parts[0] if len(parts) == 1 else Solution.join(parts)


def search_budgets(
    problem: Problem,
    budgets: Floats,
    solve_at: Callable[[float], Solution],
    unpenalized: Callable[[], Solution],
    first_fall: float = 4.0,
) -> Solution:
    """The penalty at the fit falls as λ rises: bracket the budget, then use Brent's method."""
    top, points = problem.lam_max or np.inf, []
    usual = lam = top if top < np.inf else problem.loss_scale / problem.penalty_scale
    # On a thin X, a λ far below the answer would let in thousands of columns.
    steepest = 1.4 if problem.penalty.sparse and iterative.is_thin(problem.design) else 4.0

    def spent(solution: Solution) -> float:
        return float(problem.penalty.value(solution.beta)[0])

    def find(budget: float, lam: float) -> Solution:
        if budget >= problem.known.get("t0", np.inf) and is_slack(problem, unpenalized(), budget):
            return unpenalized()
        excess = cache(lambda lam: spent(solve_at(lam)) - budget)
        low, high, fall = lam, lam, min(first_fall, steepest)
        while excess(high) > 0:
            low, high = high, 4 * high
            if high > 1e100 * usual:
                raise SolverError("no λ meets the budget")
        while excess(low) < 0:
            # Finding t₀ can be slow, so it is left until the budget looks slack.
            if low < 1e-3 * usual and is_slack(problem, unpenalized(), budget):
                return unpenalized()
            if low < 1e-16 * usual:
                raise SolverError("no λ spends the budget")
            low, high, fall = low / fall, low, min(fall**1.5, steepest)
        root = low if low == high else brentq(excess, low, high, xtol=1e-13 * low, rtol=1e-13)
        solution = solve_at(root)
        solution.lam = np.array([root])
        return solution

    for budget in budgets:
        points.append(find(budget, lam))
        lam = points[-1].lam[0] or lam
    return Solution.join(points)


def _unpenalized(problem: Problem, solver: Solver, easiest: PathSolver) -> Solution:
    """Least squares; where that is not unique, the solution of least penalty."""
    design = problem.design
    if solver.reaches_zero:
        return solver.path(problem, np.zeros(1))
    walks = not (HOMOTOPY.unsuited(problem) or HOMOTOPY.needs_search(problem))
    if walks and design.max_rank < design.n_live:
        return HOMOTOPY.path(problem, np.zeros(1))  # a wide lasso needs no factor of X
    if problem.plain and not problem.constraints and design.full_rank:
        beta = least_squares(design)
        return Solution(beta * (np.abs(beta) > 1e-14 * problem.coef_scale), 0.0)
    if not walks and (found := by_products(problem, ROUNDING * 10)):
        return Solution(found[0], 0.0)
    other = AUXILIARY_SOLVER if NEWTON.unsuited(problem) else NEWTON
    return refine(problem, with_ends(problem, np.zeros(1), other.path, easiest), 1e-6, easiest)


def by_products(problem: Problem, tol: float) -> tuple[Floats, float] | None:
    """The least-squares β of least penalty, and that penalty, where X is thin and has many."""
    design, key = problem.design, f"least penalty to {tol}"
    if not interpolation.suits(problem) or design.full_rank:
        return None
    if key not in problem.known:
        fitted = design.fitted(least_squares(design))
        problem.known[key] = interpolation.least_penalty(problem, fitted, tol)
    return problem.known[key]
