"""Newton's method for a smooth loss, under any terms and constraints and in either form.

Each step solves the problem's quadratic model: the same terms and constraints, on least squares.
Its multipliers and dual vectors tend to the problem's own, and so does its choice among ties.
"""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from convexreg.arrays import EPSILON, Floats
from convexreg.certificate import assess
from convexreg.certificate.assessment import allowance_of
from convexreg.errors import NoOptimumError, SolverError
from convexreg.fitting.ends import PathSolver
from convexreg.fitting.face import solve_on_face
from convexreg.fitting.search import search_budgets
from convexreg.model import Problem, Solution
from convexreg.model.existence import require_no_run_off, require_optimum
from convexreg.model.smooth import SmoothRisk
from convexreg.penalties.base import ON_FACE
from convexreg.solvers import active_set
from convexreg.solvers.irls import Irls, trail
from convexreg.solvers.irls.matrix_free import is_large_and_sparse

MAX_STEPS = 200
#: With several classes, the entries of a quadratic model's factor that make it costly.
LARGE_MODEL = 200_000
#: After this many steps, the coefficients may be running off.
SUSPECT_STEPS = 15
#: How many earlier steps are mixed in, where the model's Hessian is only a bound.
DEPTH = 8
#: The most coefficients, or constraints, of a face that is worth a factor of its own.
MAX_RESUMED = 500


def path(problem: Problem, levels: Floats, solver: Irls, least_squares: PathSolver) -> Solution:
    """What the solver's own walk leaves, each level from the answers before."""
    points, met, walks = [], {}, solver.walks(problem)
    known: list[tuple[float, Solution]] = []
    if walks and problem.form == "t":
        met = solver.walk_budgets(problem, levels)
    elif walks and levels[0] > 0 and len((walked := solver.walk(problem, levels)).beta):
        # Every positive λ has an optimum if one has.
        require_no_run_off(problem.at("lam", levels[0]), walked)
        points, known = [walked], [(walked.lam[-1], walked.take([-1]))]
        levels = levels[len(walked.beta) :]
    for level in levels.tolist():
        at = problem.at(problem.form, level)
        # From the fit at a tiny λ, a run-off could pass for converged before it is suspected.
        start = _guess(known, level) if known and not at.is_relaxed else None
        found = met.get(level) or (walks and _by_search(at, solver, least_squares))
        points.append(found or converge(at, start, least_squares))
        known.append((level, points[-1]))
    return Solution.join(points)


def _by_search(problem: Problem, solver: Irls, least_squares: PathSolver) -> Solution | None:
    """The walk's fit that spends a budget, where each quadratic model would be costly."""
    design, (l1, l2) = problem.design, problem.penalty.elastic or (None, None)
    if design.n_responses > 1:
        costly = design.p * min(design.n, design.p) > LARGE_MODEL
    else:  # ridge needs no search of its own for each model
        costly = is_large_and_sparse(design) and not (l1 is None and l2 is not None)
    if not (costly and problem.t):
        return None
    penalized, budget = problem.at("lam"), np.array([problem.t])
    unpenalized = cache(lambda: converge(penalized, None, least_squares))
    with suppress(SolverError, NoOptimumError):
        found = search_budgets(penalized, budget, solver.follower(penalized), unpenalized, 1.1)
        require_no_run_off(problem, found)
        return found
    return None


def _guess(known: list[tuple[float, Solution]], level: float) -> Solution:
    """Along the line through the last two fits, unless the level is far beyond them."""
    (before, older), (last, newer) = known[-2:][0], known[-1]
    if not 0 < (ahead := (level - last) / ((last - before) or np.inf)) < 1.5:
        return newer
    beta = newer.beta + ahead * (newer.beta - older.beta)
    intercept = newer.intercepts + ahead * (newer.intercepts - older.intercepts)
    return replace(newer, beta=beta * (beta * newer.beta > 0), intercept=intercept)


def converge(problem: Problem, start: Solution | None, least_squares: PathSolver) -> Solution:
    """From the null fit, or from a point nearby. x is β and then the intercept."""
    risk, level = problem.risk, np.array([problem.level])
    assert isinstance(risk, SmoothRisk)
    if problem.lam and not problem.constraints and problem.lam >= (problem.lam_max or np.inf):
        # Set, not solved for, since rounding could let a column in at λ_max.
        constant = risk.null_intercept if risk.has_intercept else None
        return Solution(np.zeros(problem.design.p), level, constant, iterations=0)
    x = np.append(np.zeros(problem.design.p) if start is None else start.beta, risk.null_intercept)
    if start is not None and start.intercept is not None:
        x[-1] = start.intercept[0]
    suspect = SUSPECT_STEPS * (1 + risk.is_majorized)
    if problem.is_relaxed and problem.design.n_live >= problem.design.n:
        suspect = 1  # so many free columns separate any rows
    eta, found, least = risk.predictor(x[None, :-1], x[-1:])[0], start, np.inf
    turns: deque[Floats] = deque(maxlen=DEPTH + 1)
    for step in range(1, MAX_STEPS + 1):
        if step == suspect:
            require_optimum(problem)
        model, best_intercept = problem.quadratic_model(x[:-1], x[-1])
        try:
            found = (found and _resumed(model, found)) or least_squares(model, level)
        except SolverError:
            require_optimum(problem)
            raise
        target = np.append(found.beta, best_intercept(found.beta[0]))
        move = risk.predictor(found.beta, target[-1:])[0] - eta
        if small := risk.is_small(eta[None], move[None])[0]:
            fitted = target[-1] if risk.has_intercept else None
            fit = replace(found, intercept=fitted, bound=None, residual=None, iterations=step)
            if risk.is_majorized:
                error, stalled = _bound_error(problem, model, fit, eta + move), 1e3
            else:
                error, stalled = _model_error(risk, eta, move), 1e5
            if error <= 1 or least / 2 < error < stalled:
                return fit
            least = min(least, error)
        if small and risk.is_majorized:
            misses = (target - x) * np.append(problem.design.lengths, 0.0)
            turns.append(np.array([target, target, misses]))
            x = _mixed(turns)
            eta = risk.predictor(x[None, :-1], x[-1:])[0]
        else:
            turns.clear()
            length = risk.step_length(eta, move)
            x, eta = x + length * (target - x), eta + length * move
    raise SolverError("its steps did not converge")


def _resumed(model: Problem, last: Solution) -> Solution | None:
    """The model's optimum, if a few steps from the face of the last model's reach it."""
    found = _on_face(model, last)
    return found if found and assess(model, np.array([model.level]), found).exact[0] else None


def _on_face(model: Problem, last: Solution) -> Solution | None:
    lam = model.lam or (0.0 if last.lam is None else last.lam[0])
    if not (model.closed_form and model.level > 0 and 0 < lam < np.inf):
        return None  # which also leaves every tie at the ends of a path to the usual solvers
    width, penalty = np.count_nonzero(last.beta), model.penalty
    if penalty.elastic is not None:
        narrow = width <= max(MAX_RESUMED, model.design.n)
        return active_set.resume(model, last.beta[0], lam) if narrow else None
    few_rows = model.rows is None or (last.duals is not None and last.duals.size <= MAX_RESUMED)
    # Descent resumes a sorted norm by itself.
    if penalty.ranked is None and width <= MAX_RESUMED and few_rows:
        return solve_on_face(model, replace(last, lam=lam), ON_FACE)
    return None


def _mixed(turns: deque[Floats]) -> Floats:
    """Anderson's mixture of the last targets, which makes up for a model that is too stiff."""
    mixed = np.empty((2, 1, turns[0].shape[1]))
    trail.mix(np.array([turns]), len(turns) - 1, DEPTH, np.arange(1), mixed)
    return mixed[0, 0]


def _model_error(risk: SmoothRisk, eta: Floats, move: Floats) -> float:
    """How far the model's gradient is from the loss's after the move, over their rounding."""
    before, after = risk.likelihood.residuals(np.array([eta, eta + move]))
    terms = np.abs(after) + risk.likelihood.curvatures(eta[None])[0] * (1 + np.abs(eta))
    error = np.linalg.norm(after - before + risk.model_product(eta, move))
    return float(error / (64 * EPSILON * np.linalg.norm(terms) + 1e-300))


def _bound_error(problem: Problem, model: Problem, fit: Solution, eta: Floats) -> float:
    """The same for a model whose Hessian is a bound, by the columns' correlations at its fit."""
    risk, design = problem.risk, problem.design
    assert isinstance(risk, SmoothRisk)
    errors = risk.correlate(risk.likelihood.residuals(eta[None]))
    errors -= model.design.evaluate(fit.beta)[1]
    errors *= design.inverse_norms * (model.design.norms > 0)
    return float(np.abs(errors).max() / allowance_of(problem, fit).noise[0])
