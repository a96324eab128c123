"""From a subset problem to a certified result: the choice of solver, the refit and the proof."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from convexreg.arrays import Floats, ratio
from convexreg.certificate import Assessment, assess
from convexreg.errors import SolverError
from convexreg.fitting import pipeline
from convexreg.fitting.refinement import refine
from convexreg.problem import Solution
from convexreg.solvers import CvxpySolver, Solver, candidates, get_solver, register_solver
from convexreg.subset.branch_and_bound import BranchAndBound
from convexreg.subset.mixed_integer import MixedInteger
from convexreg.subset.problem import SubsetProblem

# Unranked, so that the convex problems never hear of it: `subset_solver` makes it "auto".
register_solver(BranchAndBound())


def subset_solver(solver: str | Solver, problem: SubsetProblem) -> Solver:
    """The named solver. For "auto", the search if it can do the problem, and otherwise SCIP."""
    if isinstance(solver, str) and solver.lower() == "auto":
        solver = "scip" if BranchAndBound().unsuited(problem) else BranchAndBound.name
    chosen = get_solver(solver)
    if type(chosen) is CvxpySolver:
        chosen = MixedInteger(chosen.name)
    return next(candidates(chosen, problem))


def solve_subsets(
    problem: SubsetProblem, levels: Floats, settings: pipeline.Settings
) -> pipeline.Result:
    started, solver = time.perf_counter(), subset_solver(settings.solver, problem)
    raw = pipeline.raw_solution(problem, levels, solver, settings.options)
    return certify(problem, levels, raw, solver, settings.tol, started)


def certify(
    problem: SubsetProblem,
    levels: Floats,
    raw: Solution,
    solver: Solver,
    tol: float,
    started: float,
) -> pipeline.Result:
    """Refit and judge an answer. One without a bound is taken for a heuristic's."""
    if raw.selected is None:
        raw = replace(raw, selected=problem.penalty.support(raw.beta))
    if raw.bound is None:
        raw = replace(raw, bound=np.full(len(levels), -np.inf))
    result = pipeline.finish(problem, levels, raw, solver, tol)
    if not result.assessment.violation.max() <= tol:
        raise SolverError(
            f"The solver {solver.name!r} chose a subset that is too large or breaks a constraint."
        )
    result.seconds = time.perf_counter() - started
    return result


@refine.register
def _refit(problem: SubsetProblem, solution: Solution, tol: float) -> Solution:
    """The exact coefficients on the chosen groups."""
    selected = solution.selected > 0
    if problem.constraints:
        convex = problem.on_support(selected[0])
        refit = pipeline.solve(convex, np.array([convex.level]), pipeline.Settings(tol=tol))
        beta = refit.solution.beta * (convex.design.to_user > 0)
    else:
        beta = problem.least_squares(selected)
    if problem.selection_constraints is None:  # then nothing needs a group whose slopes are 0
        selected = problem.penalty.support(beta)
    return replace(solution, beta=beta, selected=selected)


@assess.register
def _assess(problem: SubsetProblem, levels: Floats, solution: Solution) -> Assessment:
    """The objective from the data, against the search's bound.

    The KKT residual is that of the fit on the chosen groups. A bound of −inf proves nothing.
    """
    design, penalty, betas = problem.design, problem.penalty, solution.beta
    selected = (solution.selected > 0) | penalty.support(betas)
    losses, correlations = design.evaluate(betas)
    sizes = penalty.size(selected)
    primal = problem.combine(losses + penalty.ridge * np.vecdot(betas, betas), sizes, levels)[0]
    dual = np.clip(solution.bound, 0.0, primal)
    gap = ratio(primal - dual, np.maximum(primal, design.null_loss)) * (design.null_loss > 0)

    violation, kkt = problem.selection_violation(selected), np.zeros(len(levels))
    if problem.form == "t":
        violation = np.maximum(violation, sizes - levels)
    if problem.constraints:  # the refit under them had a certificate of its own
        violation = np.maximum(violation, problem.constraints.violation(betas))
    else:
        pull = (correlations - 2 * penalty.ridge * betas) * selected[:, penalty.groups]
        kkt = np.abs(pull * design.inverse_norms).max(axis=1)
        kkt /= problem.reach + np.abs(betas) @ design.norms  # the size of the terms in y − Zβ
    lams = levels if problem.form == "lam" else np.full(len(levels), np.nan)
    found = Assessment("search", losses, sizes, lams, primal, dual, gap, kkt, violation, "limit")
    return replace(found, status="heuristic") if np.isinf(solution.bound).any() else found
