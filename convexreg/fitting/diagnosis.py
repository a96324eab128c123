"""Saying why there is no certified fit."""

from __future__ import annotations

from typing import Any

import numpy as np

from convexreg.arrays import Floats
from convexreg.certificate import Assessment
from convexreg.errors import (
    InfeasibleError,
    NoOptimumError,
    OutOfDigits,
    ReportedUnbounded,
    SolverError,
)
from convexreg.fitting.ends import least_budget
from convexreg.fitting.precision import only_rounding_is_left
from convexreg.model import Problem, Solution
from convexreg.solvers.conic import AUXILIARY_SOLVER

# Squared, this condition number leaves a proof four digits.
COLLINEAR = 1e6


def blame_the_input(problem: Problem, levels: Floats, error: SolverError) -> None:
    """Raise ValueError where nothing is feasible, or nothing is optimal."""
    problem = problem.at(problem.form, levels.min()).convex_surrogate()
    try:
        if isinstance(error, ReportedUnbounded) and not _is_bounded_below(problem):
            AUXILIARY_SOLVER.program(problem, {}).solve(problem.level)
        least = least_budget(problem)
        if problem.form == "lam" and problem.budgeted:
            closest = AUXILIARY_SOLVER.program(problem.relaxed(), {}).least(0)
            least = problem.risk.value(closest.beta, closest.intercept)[0]
    except ReportedUnbounded:
        raise NoOptimumError(
            "There is no finite optimum: the objective is unbounded below. Check the signs in the "
            "loss and the penalty, or bound the coefficients."
        ) from None
    except SolverError:
        return
    noise = 1e-7 * problem.part_scales[problem.varied_part] * (problem.form == "lam")
    if not problem.budgeted or problem.level >= least - 1e-7 * abs(least) - noise:
        return
    if problem.form == "lam":
        raise InfeasibleError(
            f"lam = {problem.level:.7g} is infeasible: under the constraints it must be at "
            f"least {least:.7g}."
        ) from None
    raise InfeasibleError(
        f"t = {problem.level:.7g} is infeasible: the penalty cannot fall below t_min = "
        f"{least:.7g} under the constraints. Raise t, or give s between 0 and 1."
    ) from None


def _is_bounded_below(problem: Problem) -> bool:
    if problem.closed_form or problem.by_tangent:
        return True
    parts = problem.parts(without_loss=problem.risk.smooth) if problem.recognized else None
    if parts and all(part.function.zero_set for part in parts):
        return True
    return bool(problem.declare().problem.objective.expr.is_nonneg())


def require_certified(
    problem: Problem, levels: Floats, solution: Solution, found: Assessment, tol: float
) -> None:
    if not (failed := ~(found.error <= tol)).any():
        return
    figures = _figures(problem, levels, found, tol)
    if only_rounding_is_left(problem, solution, found)[failed].all():
        raise OutOfDigits(
            f"The fit could not be certified: {figures}. That is the rounding of the "
            "coefficients to float64, times so large a λ. Shrink less, or raise tol."
        )
    raise SolverError(f"its answer could not be certified: {figures}")


def _figures(problem: Problem, levels: Floats, found: Assessment, tol: float) -> str:
    worst = int(np.argmax(found.error))
    where = f"at {problem.form} = {levels[worst]:.6g}"
    if found.dual[worst] > found.primal[worst]:
        return f"{where} the lower bound lies above the objective, so it is not valid"
    return (
        f"{where} the gap is {found.gap[worst]:.1e}, the KKT residual {found.kkt[worst]:.1e} and "
        f"the violation {found.violation[worst]:.1e}, against tol = {tol:g}"
    )


def failure(
    problem: Problem, errors: dict[str, SolverError], options: dict[str, Any]
) -> SolverError:
    """What each solver made of the problem, and the likely causes that are in fact present."""
    design, said = problem.design, [f"The solver {n!r} failed: {e}." for n, e in errors.items()]
    if options:
        said.append(f"The solver_options {list(options)} may be too loose.")
    if min(design.n, design.p) <= 2000 and design.can_factor and design.spectrum.rank:
        values = design.spectrum.values
        if values[0] > COLLINEAR * values[-1]:
            said.append(
                "The columns are nearly collinear, with a condition number of "
                f"{values[0] / values[-1]:.0e}: drop some, or shrink more."
            )
    if len(errors) == 1:
        said.append("Another solver may do better; solver='auto' tries each that applies.")
    elif not problem.recognized:
        said.append("A recognized model is solved more accurately: see explain().")
    return SolverError(" ".join(said))
