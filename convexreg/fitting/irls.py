"""Newton's method for a smooth loss, under any terms and constraints and in either form.

Each step solves the problem's quadratic model: the same terms and constraints, on least squares.
Its multipliers and dual vectors tend to the problem's own, and so does its choice among ties.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexreg.arrays import EPSILON, Floats
from convexreg.errors import SolverError
from convexreg.fitting.ends import PathSolver
from convexreg.model import Problem, Solution
from convexreg.model.existence import require_no_run_off, require_optimum
from convexreg.model.smooth import SmoothRisk
from convexreg.solvers.irls import Irls

MAX_STEPS = 200
#: After this many steps, the coefficients may be running off.
SUSPECT_STEPS = 15


def path(problem: Problem, levels: Floats, solver: Irls, least_squares: PathSolver) -> Solution:
    """What the solver's own walk leaves, each level from the answer before."""
    start, points, met, walks = None, [], {}, solver.walks(problem)
    if walks and problem.form == "t":
        met = solver.walk_budgets(problem, levels)
    elif walks and levels[0] > 0 and len((walked := solver.walk(problem, levels)).beta):
        # Every positive λ has an optimum if one has.
        require_no_run_off(problem.at("lam", levels[0]), walked)
        start, points, levels = walked.take([-1]), [walked], levels[len(walked.beta) :]
    for level in levels.tolist():
        at = problem.at(problem.form, level)
        # From the fit at a tiny λ, a run-off could pass for converged before it is suspected.
        start = met.get(level) or converge(at, None if at.is_relaxed else start, least_squares)
        points.append(start)
    return Solution.join(points)


def converge(problem: Problem, start: Solution | None, least_squares: PathSolver) -> Solution:
    """From the null fit, or from a point nearby."""
    risk, level = problem.risk, np.array([problem.level])
    assert isinstance(risk, SmoothRisk)
    if problem.lam and not problem.constraints and problem.lam >= (problem.lam_max or np.inf):
        # Set, not solved for, since rounding could let a column in at λ_max.
        constant = risk.null_intercept if risk.has_intercept else None
        return Solution(np.zeros(problem.design.p), level, constant, iterations=0)
    beta = np.zeros(problem.design.p) if start is None else start.beta[0]
    intercept = (
        risk.null_intercept if start is None or start.intercept is None else start.intercept[0]
    )
    eta, least = risk.predictor(beta[None], np.array([intercept]))[0], np.inf
    suspect = MAX_STEPS if risk.is_majorized else SUSPECT_STEPS
    if problem.is_relaxed and problem.design.n_live >= problem.design.n:
        suspect = 1  # so many free columns separate any rows
    for step in range(1, MAX_STEPS + 1):
        if step == suspect:
            require_optimum(problem)
        model, best_intercept = problem.quadratic_model(beta, intercept)
        try:
            found = least_squares(model, level)
        except SolverError:
            require_optimum(problem)
            raise
        new_intercept = best_intercept(found.beta[0])
        move = risk.predictor(found.beta, np.array([new_intercept]))[0] - eta
        if risk.is_small(eta[None], move[None])[0]:
            error = _model_error(risk, eta, move)
            if error <= 1 or least / 2 < error < 1e5:
                fitted = new_intercept if risk.has_intercept else None
                return replace(found, intercept=fitted, bound=None, residual=None, iterations=step)
            least = min(least, error)
        length = risk.step_length(eta, move)
        beta, eta = beta + length * (found.beta[0] - beta), eta + length * move
        intercept += length * (new_intercept - intercept)
    raise SolverError("its steps did not converge")


def _model_error(risk: SmoothRisk, eta: Floats, move: Floats) -> float:
    """How far the model's gradient is from the loss's after the move, over their rounding."""
    before, after = risk.likelihood.residuals(np.array([eta, eta + move]))
    terms = np.abs(after) + risk.likelihood.curvatures(eta[None])[0] * (1 + np.abs(eta))
    error = np.linalg.norm(after - before + risk.model_product(eta, move))
    return float(error / (64 * EPSILON * np.linalg.norm(terms) + 1e-300))
