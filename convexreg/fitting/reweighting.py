"""A non-convex penalty on any lasso solver, and what its certificate can say."""

from __future__ import annotations

from typing import Any

import numpy as np

from convexreg.arrays import Floats, ratio
from convexreg.certificate import Assessment, assess, feasible_duals, lagrangian
from convexreg.fitting.levels import FASTEST, lam_grid
from convexreg.fitting.pipeline import finish, raw_solution, solve
from convexreg.fitting.refinement import refine
from convexreg.problem import Solution
from convexreg.problem.concave import ConcaveProblem
from convexreg.solvers import Solver

MAX_STEPS = 1000


@raw_solution.register
def _solve_sequence(
    problem: ConcaveProblem, levels: Floats, solver: Solver, options: dict[str, Any]
) -> Solution:
    """Which stationary point is found depends on the route, so a fit takes the same as a path."""
    if not solver.finds_stationary_points:
        return Solution.join([_reweight(problem, lam, solver, options) for lam in levels])
    route = levels[levels > 0]
    if 0 < len(route) < 50 and not problem.penalty.sticks_at_zero:
        grid = lam_grid(problem, 100)
        route = np.append(route, grid[grid > route.min() * (1 + 1e-12)])
    route = np.unique(route)[::-1].copy()
    parts = [solver.path(problem, route, **options)] if len(route) else []
    if np.array_equal(route, levels):
        return parts[0]
    if levels.min() == 0:
        parts.append(solve(problem.tangent(problem.start, 0.0), np.zeros(1), FASTEST).solution)
    return Solution.join(parts).take(np.searchsorted(-route, -levels))


def _reweight(
    problem: ConcaveProblem, lam: float, solver: Solver, options: dict[str, Any]
) -> Solution:
    """Solve the tangent's weighted lasso, move the tangent there, and repeat until it stays."""
    level, scales = np.array([lam]), problem.design.inverse_norms / problem.reach
    beta, settled = problem.start, 1e-11 if problem.closed_form else 1e-7
    for _ in range(MAX_STEPS):
        tangent = problem.tangent(beta, lam)
        step = finish(tangent, level, raw_solution(tangent, level, solver, options), solver, 1e-6)
        solution, before = step.solution, problem.thresholds(beta, lam)
        beta = solution.beta[0] * (tangent.design.to_user > 0)
        after, used = problem.thresholds(beta, lam), beta != 0
        drift = np.abs((after[used] - before[used]) * scales[used]).max(initial=0.0)
        if drift <= settled and (dropped := _worth_dropping(problem, beta, lam)) is None:
            break
        if drift <= settled:
            beta[dropped] = 0.0
    solution.beta, found = beta[None], step.assessment
    if not problem.closed_form:
        objective = found.loss + problem.penalty.terms(0, solution.beta, level).sum()
        solution.bound = objective - (found.primal - found.dual)
        solution.residual = np.maximum(found.kkt, drift)
    return solution


def _worth_dropping(problem: ConcaveProblem, beta: Floats, lam: float) -> int | None:
    """The coefficient, if any, whose penalty is more than the loss of setting it to 0."""
    if problem.constraints:
        return None
    correlations = problem.design.evaluate(beta[None])[1][0]
    rise = beta * (correlations + 0.5 * beta * problem.design.norms**2)
    gains = problem.penalty.terms(0, beta[None], np.array([lam]))[0] - rise
    return int(gains.argmax()) if gains.max() > 1e-10 * problem.loss_size else None


@assess.register
def _assess_stationary(problem: ConcaveProblem, levels: Floats, solution: Solution) -> Assessment:
    """Nothing global is proved. The gap is the first-order gain from moving each βⱼ by its size."""
    penalty, betas = problem.penalty, solution.beta
    losses, slack, correlations = lagrangian(problem, betas, feasible_duals(problem, solution))
    # Only the columns that are used somewhere need more than a comparison with their threshold.
    used, unused = np.flatnonzero(betas.any(axis=0)), ~betas.any(axis=0)
    part, sizes, inside = penalty.restrict(used), betas[:, used], correlations[:, used]
    costs = part.terms(0, np.ascontiguousarray(sizes), levels).sum(axis=1)
    primal, scales = losses + costs, problem.design.inverse_norms / problem.reach
    if problem.closed_form:
        slopes = part.thresholds(np.ascontiguousarray(sizes), levels)
        residuals = np.maximum(np.abs(inside) - slopes, 0.0)
        on = sizes != 0
        residuals[on] = np.abs(inside[on] - np.copysign(slopes[on], sizes[on]))
        kkt = (residuals * scales[used]).max(axis=1, initial=0.0)
        at_zero = penalty.thresholds(np.zeros((1, len(scales))), np.ones(1))[0]
        for point, lam in enumerate(levels):
            excess = np.abs(correlations[point]) - (lam * at_zero if lam > 0 else 0.0)
            kkt[point] = (excess * scales).max(where=unused, initial=kkt[point])
        dual = primal - np.vecdot(residuals, np.abs(sizes)) - np.abs(slack)
    else:
        dual, kkt = np.minimum(solution.bound, primal), solution.residual
    violation = problem.constraints.violation(betas) if problem.constraints else 0 * levels
    gap = (primal - dual) / np.maximum(primal, problem.loss.null_value or np.inf)
    basis: Any = "closed form" if problem.closed_form else "conic residuals"
    values = ratio(costs, levels)
    return Assessment(
        basis, losses, values, levels, primal, dual, gap, kkt, violation, "stationary"
    )


@refine.register
def _leave_as_it_is(problem: ConcaveProblem, solution: Solution, tol: float) -> Solution:
    return solution  # each weighted lasso of the sequence was refined already
