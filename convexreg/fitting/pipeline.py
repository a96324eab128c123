"""Pick a solver, solve, refine, certify."""

from __future__ import annotations

import time
import warnings
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from convexreg.arrays import Floats, Indices
from convexreg.certificate import ROUNDING, Assessment, Certificate, assess
from convexreg.errors import SolverError, UnsuitedSolverError
from convexreg.fitting.refinement import refine
from convexreg.fitting.search import search
from convexreg.problem import Problem, Solution
from convexreg.solvers import Solver, candidates
from convexreg.solvers.cvxpy_solver import REFEREE


@dataclass(frozen=True)
class Settings:
    solver: str | Solver = "auto"
    options: dict[str, Any] = field(default_factory=dict)
    tol: float = 1e-6


@dataclass
class Result:
    """Certified points of one problem, in the order of `levels`."""

    problem: Problem
    levels: Floats
    solution: Solution
    assessment: Assessment
    #: The answer as the solver gave it.
    raw: Solution
    solver: str
    tol: float
    seconds: float = 0.0

    def coefficients(self) -> tuple[Floats, Floats]:
        """The slopes and intercepts in the user's units."""
        return self.problem.design.user_units(self.solution.beta, self.solution.intercept)

    def degrees_of_freedom(self) -> Floats | None:
        """Of the slopes at each point, or None where no formula is known."""
        problem = self.problem
        if not problem.loss.squared or (problem.constraints and problem.signs is None):
            return None
        lams = self.assessment.lam
        return problem.penalty.degrees_of_freedom(problem.design, self.solution.beta, lams)

    def certificate(self, point: int = 0) -> Certificate:
        found, problem, duals = self.assessment, self.problem, {}
        if (problem.form == "t" or not problem.adds_penalty) and self.raw.lam is not None:
            duals["budget"] = float(self.raw.lam[point])
        if problem.constraints and self.raw.duals is not None:
            parts = problem.constraints.split(self.raw.duals[point])
            duals |= {f"constraint_{index}": part for index, part in enumerate(parts)}
        figures = (found.primal, found.dual, found.gap, found.kkt, found.violation)
        primal, dual, gap, kkt, violation = (float(figure[point]) for figure in figures)
        status = found.status
        if status == "limit" and gap <= self.tol:
            status = "optimal"
        return Certificate(
            status, found.basis, self.solver, primal, dual, gap, kkt, violation, duals, self.seconds
        )


def solve(problem: Problem, levels: Floats, settings: Settings) -> Result:
    """Certified solutions at these levels of `problem.form`, or an error that says why not."""
    started, failures = time.perf_counter(), []
    for solver in candidates(settings.solver, problem, len(levels)):
        try:
            raw = raw_solution(problem, levels, solver, settings.options)
            result = finish(problem, levels, raw, solver, settings.tol)
        except SolverError as error:
            failures.append(f"The solver {solver.name!r} failed: {error}.")
            if len(failures) == 1:
                _require_feasible(problem, levels)
        except (UnsuitedSolverError, MemoryError):
            if not failures:
                raise
        else:
            result.seconds = time.perf_counter() - started
            return result
        if settings.options:  # they were meant for this solver
            break
    raise SolverError(
        " ".join(failures) + " Nearly collinear columns, extreme scales or loose solver_options "
        "can cause this. Try another solver, more shrinkage, or a larger tol."
    )


@singledispatch
def raw_solution(
    problem: Problem, levels: Floats, solver: Solver, options: dict[str, Any]
) -> Solution:
    """What the solver itself makes of each level."""
    strength = levels if problem.form == "lam" else -levels
    if len(levels) > 1 and (strength[1:] >= strength[:-1]).any():
        _, first, position = np.unique(-strength, return_index=True, return_inverse=True)
        return raw_solution(problem, levels[first], solver, options).take(position)
    if problem.closed_form and not problem.constraints and problem.design.null_loss == 0:
        return Solution(np.zeros((len(levels), problem.design.p)), 0 * levels)  # a constant y
    if problem.form == "t" and levels[0] == 0 and problem.lam_max is not None:
        parts = [_null_solution(problem)]
        if len(levels) > 1:
            parts.append(raw_solution(problem, levels[1:], solver, options))
        return Solution.join(parts)
    if solver.needs_search(problem):
        return search(problem, levels, solver, options)
    solution = solver.path(problem.at(problem.form, float(levels[0])), levels, **options)
    if not isinstance(solution, Solution) or solution.beta.shape != (len(levels), problem.design.p):
        raise TypeError(
            f"The solver {solver.name!r} must return a Solution with {problem.design.p} "
            "coefficients for each level."
        )
    return solution


def finish(problem: Problem, levels: Floats, raw: Solution, solver: Solver, tol: float) -> Result:
    """Refine the points that need it, and certify them all."""
    solution = _completed(problem, levels, raw, solver)
    found = assess(problem, levels, solution) if solver.exact else None
    if found is None or not found.error.max() <= ROUNDING:
        rough = np.ones(len(levels), bool) if found is None else ~(found.error <= ROUNDING)
        points = [solution.take([point]) for point in range(len(levels))]
        for point in np.flatnonzero(rough):
            points[point] = refine(problem.at(problem.form, levels[point]), points[point], tol)
        solution = Solution.join(points)
        found = assess(problem, levels, solution)
    if len(hidden := _hidden_penalties(problem, levels, found)):
        solution = _from_least_penalty(problem, levels, solution, found, hidden)
        found = assess(problem, levels, solution)
    if not (error := found.error).max() <= tol and found.status != "heuristic":
        worst = int(np.argmax(error))
        figures = (
            f"at {problem.form} = {levels[worst]:.6g} the gap is {found.gap[worst]:.1e}, the KKT "
            f"residual {found.kkt[worst]:.1e} and the violation {found.violation[worst]:.1e}, "
            f"against tol = {tol:g}"
        )
        if found.status != "limit":
            raise SolverError(f"its answer could not be certified: {figures}")
        warnings.warn(f"The search stopped at its limit: {figures}.", ConvergenceWarning, 2)
    return Result(problem, levels, solution, found, raw, solver.name, tol)


def _hidden_penalties(problem: Problem, levels: Floats, found: Assessment) -> Indices:
    """Where λ is so small that any interpolant would pass, whatever its penalty."""
    wide = problem.design.max_rank < problem.design.p
    if not (wide and problem.form == "lam" and problem.closed_form and problem.penalty.convex):
        return np.zeros(0, np.intp)
    priced = levels * found.penalty
    tiny = (priced > 0) & (priced < 1e-6 * problem.loss_size) & (found.loss < priced)
    return np.flatnonzero(tiny & (found.primal - found.dual > 1e-3 * priced))


def _from_least_penalty(
    problem: Problem, levels: Floats, solution: Solution, found: Assessment, hidden: Indices
) -> Solution:
    """Refine from the interpolant of least penalty instead, wherever that does better."""
    if not problem.design.can_factor:
        return solution
    start = solve(problem.unpenalized(), np.zeros(1), Settings()).solution
    points = [solution.take([point]) for point in range(len(levels))]
    for point in hidden:
        other = refine(problem.at("lam", levels[point]), start.take([0]), 0.0)
        if assess(problem, levels[[point]], other).primal[0] < found.primal[point]:
            points[point] = other
    return Solution.join(points)


def least_budget(problem: Problem) -> float:
    """t_min: the least penalty that the constraints allow."""
    if problem.lam_max is not None or (problem.penalty.closed_form and not problem.constraints):
        return 0.0
    program = REFEREE.program(problem)
    try:
        least = float(problem.penalty.value(program.least_penalty().beta)[0])
    except SolverError as error:
        if "infeasible" in str(error):
            raise ValueError(
                "The constraints are infeasible: no coefficients satisfy them all. Relax them."
            ) from None
        if "unbounded" in str(error):
            return -np.inf
        raise
    return 0.0 if abs(least) < 1e-9 * problem.typical_penalty else least


def _require_feasible(problem: Problem, levels: Floats) -> None:
    """Blame the input, not the solver, where nothing is feasible."""
    least = least_budget(problem if problem.penalty.convex else problem.as_seen(whole=False))
    if problem.form == "lam" and not problem.adds_penalty and problem.constraints:
        closest = REFEREE.program(problem).least_loss()
        if levels.min() < (loss := problem.loss.value(closest.beta, closest.intercept)[0]):
            raise ValueError(
                f"lam = {levels.min():.7g} is infeasible: under the constraints it must be at "
                f"least {loss:.7g}."
            ) from None
    if problem.form == "t" and levels.min() < least * (1 - 1e-7):
        raise ValueError(
            f"t = {levels.min():.7g} is infeasible: the penalty cannot fall below t_min = "
            f"{least:.7g} under the constraints. Raise t, or give s between 0 and 1."
        ) from None


def _null_solution(problem: Problem) -> Solution:
    """At t = 0 every large multiplier is valid, so the smallest comes from its formula."""
    beta, correlations = problem.null_fit
    solution = Solution(beta.copy(), problem.lam_max)
    if problem.constraints:
        lams = np.where(np.isinf(solution.lam), 0.0, solution.lam)
        solution.duals = problem.sign_multipliers(solution.beta, correlations[None], lams)
    return solution


def _completed(problem: Problem, levels: Floats, raw: Solution, solver: Solver) -> Solution:
    """The answer with a bound, where it needs one and its solver has no conic pair to show."""
    if not np.isfinite(raw.beta.sum()):
        raise SolverError("it returned coefficients that are not finite")
    if problem.closed_form or raw.bound is not None:
        return raw
    witness = raw_solution(problem, levels, REFEREE, {})
    witness.beta = raw.beta
    if raw.intercept is not None:
        witness.intercept = raw.intercept
    return witness
