"""From a solver's approximate answer to the exact one near it.

Refinement polishes an answer, and does not stand in for the solver: one that is far from the
optimum stays as it is, and is rejected.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexreg.certificate import Assessment, assess
from convexreg.certificate.assessment import resolution
from convexreg.certificate.closed_form import multipliers
from convexreg.errors import SolverError, UnsuitedSolverError
from convexreg.fitting import irls
from convexreg.fitting.ends import NEWTON, PathSolver
from convexreg.fitting.face import solve_on_face
from convexreg.fitting.precision import only_rounding_is_left
from convexreg.model import Problem, Solution
from convexreg.solvers.irls import Irls
from convexreg.tolerances import EXACT_GAP, EXACT_KKT

# Relative sizes below which a coefficient or a slack is taken for 0, the likeliest first.
THRESHOLDS = (1e-7, 1e-5, 1e-9, 1e-3, 1e-12, 0.0)
# An answer is near if its objective is within this share of the null loss of the optimum: as it
# came from the solver, or once it has been solved exactly on its face.
NEAR, NEAR_ON_FACE = 1e-3, 1e-6


def refine(problem: Problem, solution: Solution, tol: float, least_squares: PathSolver) -> Solution:
    """The best version of one point."""
    if problem.redeclared or problem.risk.streamed:  # whose steps went as far as they can
        return solution
    if not problem.closed_form:
        return _polished(problem, least_squares, NEAR, solution) or _snap_zeros(
            problem, solution, tol
        )
    lam = multipliers(problem, solution) if problem.form == "t" else problem.level
    solution = replace(solution, lam=lam)
    if np.isinf(solution.lam[0]):
        return solution
    if problem.rows is not None and solution.duals is None:
        solution.duals = np.zeros((1, len(problem.rows.bound)))

    best, least = solution, np.inf
    for threshold in THRESHOLDS:
        if (candidate := solve_on_face(problem, solution, threshold)) is None:
            continue
        if (error := _error(problem, candidate)) < least:
            best, least = candidate, error
        if least <= 0.1:
            return best
    # An answer with exact zeros is worth a little accuracy.
    if least > max(10, given := _error(problem, solution)):
        best, least = solution, given
    if least <= 1:
        return best
    polished = _polished(problem, least_squares, NEAR_ON_FACE, solution, best)
    return polished if polished is not None and _error(problem, polished) < least else best


def _polished(
    problem: Problem, least_squares: PathSolver, near: float, *versions: Solution
) -> Solution | None:
    """By Newton's method, if a version of the answer is near what that proves optimal."""
    if (Irls() if problem.risk.smooth else NEWTON).unsuited(problem) is not None:
        return None
    before = [_assess(problem, each) for each in versions]
    if only_rounding_is_left(problem, versions[0], before[0]).all():
        return None
    try:
        if problem.risk.smooth:
            polished = irls.converge(problem, versions[0], least_squares)
            polished.iterations, polished.compile_seconds = (
                versions[0].iterations,
                versions[0].compile_seconds,
            )
        else:
            polished = NEWTON.polish(problem, versions[0])
    except (SolverError, UnsuitedSolverError):  # a factor may prove too large
        return None
    after = _assess(problem, polished)
    scale = max(abs(after.primal[0]), problem.null_value, problem.objective_scale)
    if not any(abs(each.primal[0] - after.primal[0]) <= near * scale for each in before):
        return None
    return polished if after.error[0] <= max(before[0].error[0], EXACT_KKT) else None


def _snap_zeros(problem: Problem, solution: Solution, tol: float) -> Solution:
    """Round to 0 whatever can be, in an answer that is accepted with or without that."""
    if (
        not (error := _assess(problem, solution).error[0]) <= tol
        or solution.subgradients is not None
    ):
        return solution
    sizes = np.abs(solution.beta) * problem.design.lengths
    sizes /= resolution(problem, solution.beta[0], solution.intercepts[0])[0]
    for threshold in (3e-6, 1e-8, 1e-10):
        if not (tiny := (sizes < threshold) & (sizes > 0)).any():
            break
        candidate = replace(solution, beta=np.where(tiny, 0.0, solution.beta))
        if _assess(problem, candidate).error[0] <= min(max(2 * error, EXACT_KKT), tol):
            return candidate
    return solution


def _assess(problem: Problem, solution: Solution) -> Assessment:
    return assess(problem, np.array([problem.level]), solution)


def _error(problem: Problem, solution: Solution) -> float:
    """In units of what counts as exact."""
    found = _assess(problem, solution)
    return float(
        np.max([found.gap / EXACT_GAP, found.kkt / EXACT_KKT, found.violation / EXACT_KKT])
    )
