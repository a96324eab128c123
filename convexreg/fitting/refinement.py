"""From a solver's approximate answer to the exact one on the support that it found.

Refinement may drop coefficients and make constraints tight, but it never adds a coefficient
that the solver left out: it polishes an answer, and does not stand in for the solver.
"""

from __future__ import annotations

from dataclasses import replace
from functools import singledispatch

import numpy as np

from convexreg.arrays import Floats
from convexreg.certificate import ROUNDING, assess, multipliers
from convexreg.fitting.face import solve_on_face
from convexreg.problem import Problem, Solution

# Relative sizes below which a coefficient or a slack is taken for 0, the likeliest first.
THRESHOLDS = (1e-7, 1e-5, 1e-9, 1e-3, 1e-12, 0.0)


@singledispatch
def refine(problem: Problem, solution: Solution, tol: float) -> Solution:
    """The best version of one point. A kind of problem with another dual registers its own."""
    if problem.form == "t":
        solution = replace(solution, lam=multipliers(problem, solution))
        if np.isinf(solution.lam[0]):
            return solution
    elif problem.adds_penalty:
        solution = replace(solution, lam=problem.level)
    if not problem.closed_form:
        return _snap_zeros(problem, solution, tol)
    if problem.rows is not None and solution.duals is None:
        solution.duals = np.zeros((1, len(problem.rows.bound)))

    best, least = solution, np.inf
    for threshold in THRESHOLDS:
        if (candidate := solve_on_face(problem, solution, threshold)) is None:
            continue
        if (error := _error(problem, candidate)) < least:
            best, least = candidate, error
        if least <= 0.1 * ROUNDING:
            return best
    # An answer with exact zeros is worth a little accuracy.
    return best if least <= max(10 * ROUNDING, _error(problem, solution)) else solution


def _snap_zeros(problem: Problem, solution: Solution, tol: float) -> Solution:
    """Round to 0 whatever can be, at no cost that the certificate can see."""
    allowed = min(max(2 * _error(problem, solution), 1e-8), tol)
    sizes: Floats = np.abs(solution.beta) / problem.typical
    for threshold in (1e-6, 1e-8, 1e-10):
        if not (tiny := (sizes < threshold) & (sizes > 0)).any():
            break
        candidate = replace(solution, beta=np.where(tiny, 0.0, solution.beta))
        if _error(problem, candidate) <= allowed:
            return candidate
    return solution


def _error(problem: Problem, solution: Solution) -> float:
    return float(assess(problem, np.array([problem.level]), solution).error[0])
