"""Which levels to solve at: the budget for a share s, and the automatic grid of λ."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from convexreg.arrays import Floats
from convexreg.errors import SolverError
from convexreg.fitting.pipeline import Settings, least_budget, solve
from convexreg.penalties import Elastic
from convexreg.penalties.elastic import ridge_spectrum
from convexreg.problem import Problem

# These are properties of the problem, so the fastest solver finds them for all the others.
FASTEST = Settings()


def budget_range(problem: Problem) -> tuple[float, float]:
    """t_min and t₀: the least penalty that is feasible, and the least that minimizes the loss."""
    free = problem.unpenalized()
    most = float(solve(free, np.array([free.level]), FASTEST).assessment.penalty[0])
    return min(least_budget(problem), most), most


def resolve_shares(problem: Problem, shares: Floats) -> Floats:
    """The budgets t_min + s·(t₀ − t_min)."""
    least, most = budget_range(problem)
    if least == -np.inf:
        raise ValueError("s has no meaning for a penalty with no least value. Give t or lam.")
    return least + shares * (most - least)


def lam_grid(problem: Problem, count: int, min_ratio: float | None = None) -> Floats:
    """Log-spaced λ, from the null fit or nearly, down to a nearly unpenalized one."""
    design, top = problem.design, problem.lam_max
    if top is None and not problem.penalty.convex:  # it starts as the lasso does
        lasso = Elastic.lasso(np.ones(design.p))
        return lam_grid(Problem(design, lasso, None, problem.constraints), count, min_ratio)
    span = min_ratio or (1e-2 if design.n_live > design.n else 1e-3)
    if top is None or top == np.inf:
        top, weakest = _multipliers_near_the_ends(problem)
        if min_ratio is None and weakest > 0:
            span = float(np.clip(weakest / top, 1e-12, span))
    elif min_ratio is None and top > 0 and problem.penalty.elastic is not None:
        # One lightly penalized column sets λ_max, and must not keep the grid from the rest.
        weights = problem.penalty.elastic[0]
        if weights is not None and weights.min() < weights.max():
            usual = np.abs(problem.null_fit[1]).max() / np.median(weights[weights > 0])
            span *= min(usual / top, 1.0)
    return (top or 1.0) * span ** (np.arange(count) / max(count - 1, 1))


def _multipliers_near_the_ends(problem: Problem) -> tuple[float, float]:
    elastic = problem.penalty.elastic
    if problem.lam_max is not None and elastic and elastic[0] is None and elastic[1] is not None:
        # Ridge shrinks each direction by σ² / (σ² + λ).
        squares = ridge_spectrum(problem.design, elastic[1])[0].values ** 2
        if len(squares):
            return 100 * squares[0], squares[-1] / 200
    usual = problem.loss_size / problem.typical_penalty
    try:
        least, most = budget_range(problem)
    except SolverError:  # collinear columns can put the weak end out of reach, but not the rest
        least, most = least_budget(problem), np.inf
    if not (least > -np.inf and most > least):
        return 100 * usual, 0.0

    def multiplier(budget: float) -> float:
        return float(solve(problem.at("t"), np.array([budget]), FASTEST).assessment.lam[0])

    # Collinear columns also make t₀ huge, so a small share of it need not be a small budget.
    top = multiplier(least + 1e-4 * min(most - least, problem.typical_penalty))
    with suppress(SolverError):
        if most < np.inf:
            return top, multiplier(least + 0.99 * (most - least))
    return top, 1e-7 * top
