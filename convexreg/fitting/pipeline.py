"""Pick a solver, solve, refine, certify."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from convexreg.arrays import Floats, Indices, ratio
from convexreg.certificate import Assessment, assess
from convexreg.certificate.assessment import allowance_of, constraint_violation
from convexreg.errors import OutOfDigits, SolverError, UnsuitedSolverError
from convexreg.fitting import diagnosis, irls, lockstep, scaled
from convexreg.fitting.ends import with_ends
from convexreg.fitting.refinement import refine
from convexreg.fitting.responses import comes_apart, identify, solve_apart
from convexreg.fitting.result import Result
from convexreg.fitting.search import search
from convexreg.model import Problem, Solution
from convexreg.model.existence import hides_run_off, require_optimum
from convexreg.solvers import CvxpySolver, Solver, active_set, candidates
from convexreg.solvers.conic import AUXILIARY_SOLVER
from convexreg.solvers.registry import automatic_solvers
from convexreg.tolerances import EXACT_KKT


@dataclass(frozen=True)
class Settings:
    solver: str | Solver = "auto"
    options: dict[str, Any] = field(default_factory=dict)
    tol: float = 1e-6
    #: An earlier fit's slopes, in the user's units, and its λ.
    start: tuple[Floats, float] | None = None


def solve(problem: Problem, levels: Floats, settings: Settings) -> Result:
    """Certified solutions at these levels of `problem.form`, or an error that says why not."""
    if problem.design.n_responses > 1 and comes_apart(problem):
        return solve_apart(problem, lambda part: solve(part, levels, settings))
    started, procedure, failures = time.perf_counter(), procedure_for(problem), {}
    if settings.start and (resumed := _resumed(problem, levels, settings)):
        resumed.seconds = time.perf_counter() - started
        return resumed
    exists = problem.loss.squared
    for solver in procedure.solvers(problem, settings.solver, len(levels)):
        if solver.stops_at_tol:
            solver = solver.within(settings.tol)
        if not exists and (not solver.detects_divergence or hides_run_off(problem)):
            weakest = levels.min() if problem.form == "lam" else levels.max()
            procedure.require_optimum(problem.at(problem.form, weakest).convex_surrogate())
            exists = True
        try:
            raw = procedure.raw_solution(problem, levels, solver, settings.options)
            result = procedure.finish(problem, levels, raw, solver, settings.tol)
        except OutOfDigits:
            raise
        except SolverError as error:
            failures[solver.name] = error
            if len(failures) == 1:
                procedure.blame_the_input(problem, levels, error)
        except (UnsuitedSolverError, MemoryError):
            if not failures:
                raise
        else:
            result.seconds = time.perf_counter() - started
            if problem.design.n_responses > 1:
                identify(result)
            return result
        if settings.options:  # they were meant for this solver
            break
    if (found := _without_slack_constraints(problem, levels, settings)) is not None:
        return replace(found, seconds=time.perf_counter() - started)
    raise diagnosis.failure(problem, failures, settings.options)


class Procedure:
    """The steps of a fit, for a convex problem. Another kind of problem overrides some."""

    automatic_solvers = staticmethod(automatic_solvers)
    assess = staticmethod(assess)
    require_optimum = staticmethod(require_optimum)
    blame_the_input = staticmethod(diagnosis.blame_the_input)

    @staticmethod
    def refine(problem: Problem, solution: Solution, tol: float) -> Solution:
        return refine(problem, solution, tol, by_the_fastest)

    def solvers(self, problem: Problem, solver: str | Solver, points: int) -> Iterator[Solver]:
        """Those to try, in order."""
        return candidates(solver, problem, points)

    def raw_solution(
        self, problem: Problem, levels: Floats, solver: Solver, options: dict[str, Any]
    ) -> Solution:
        """What the solver itself makes of each level."""
        strength = levels if problem.form == "lam" else -levels
        if len(levels) > 1 and (strength[1:] >= strength[:-1]).any():
            _, first, position = np.unique(-strength, return_index=True, return_inverse=True)
            return self.raw_solution(problem, levels[first], solver, options).take(position)
        if problem.closed_form and not problem.constraints and problem.design.null_loss == 0:
            return Solution(np.zeros((len(levels), problem.design.p)), 0 * levels)  # a constant y
        if solver.is_outer_loop:
            solver.refuse_options(options)
            return _by_least_squares(problem, levels, solver)
        if problem.form == "t" and levels[0] == 0 and problem.plain and problem.lam_max is not None:
            parts = [_null_solution(problem)]
            if len(levels) > 1:
                parts.append(self.raw_solution(problem, levels[1:], solver, options))
            return Solution.join(parts)
        if solver.needs_search(problem):
            return search(problem, levels, solver, options, by_the_fastest)

        def path(problem: Problem, levels: Floats) -> Solution:
            found = solver.path(problem.at(problem.form, float(levels[0])), levels, **options)
            shape = len(levels), problem.design.p
            if not isinstance(found, Solution) or found.beta.shape != shape:
                raise TypeError(
                    f"The solver {solver.name!r} must return a Solution with {problem.design.p} "
                    "coefficients for each level."
                )
            return found

        if solver.leaves_ties:
            return with_ends(problem, levels, path, by_the_fastest)
        return path(problem, levels)

    def finish(
        self, problem: Problem, levels: Floats, raw: Solution, solver: Solver, tol: float
    ) -> Result:
        """Refine the points that need it, and certify them all."""
        if not np.vdot(raw.beta, raw.beta) < np.inf:
            raise SolverError("it returned coefficients that are not finite")
        solution = self.with_evidence(problem, levels, raw, solver)
        found = self.assess(problem, levels, solution) if solver.exact else None
        proved = tol >= EXACT_KKT  # as long as every point is exact
        exact = np.zeros(len(levels), bool) if found is None else found.exact
        if found and solver.stops_at_tol and len(levels) > 1:
            exact |= found.error <= tol
        if found is None or np.count_nonzero(exact) < len(levels):
            solution = self._refined(problem, levels, solution, np.flatnonzero(~exact), tol)
            found, proved = self.assess(problem, levels, solution), False
        if len(hidden := _hidden_penalties(problem, levels, found)):
            solution = _from_least_penalty(problem, levels, solution, found, hidden)
            found, proved = self.assess(problem, levels, solution), False
        if not proved:
            diagnosis.require_certified(problem, levels, solution, found, tol)
        return Result(problem, levels, solution, found, raw, solver.name, tol)

    def _refined(
        self, problem: Problem, levels: Floats, solution: Solution, inexact: Indices, tol: float
    ) -> Solution:
        """The least shrunk point goes first. It is the likeliest to fail, and spares the rest."""
        points = [solution.take([point]) for point in range(len(levels))]
        order = inexact[np.argsort(levels[inexact] * (1 if problem.form == "lam" else -1))]
        for point in order:
            at, level = problem.at(problem.form, levels[point]), levels[point, None]
            points[point] = self.refine(at, points[point], tol)
            if point == order[0] and len(order) > 1:
                found = self.assess(at, level, points[point])
                if not len(_hidden_penalties(at, level, found)):
                    diagnosis.require_certified(at, level, points[point], found, tol)
        return Solution.join(points)

    def with_evidence(
        self, problem: Problem, levels: Floats, raw: Solution, solver: Solver
    ) -> Solution:
        """The answer with a bound that we have checked, where refinement cannot prove it."""
        if problem.closed_form or problem.by_tangent:
            return raw
        if raw.bound is not None and isinstance(solver, CvxpySolver):
            return raw
        if problem.recognized:
            return raw if solver.leaves_ties else replace(raw, bound=None)
        proof = self.raw_solution(problem, levels, AUXILIARY_SOLVER, {})
        intercept = proof.intercept if raw.intercept is None else raw.intercept
        return replace(proof, beta=raw.beta, intercept=intercept)


CONVEX = Procedure()


def procedure_for(problem: Problem) -> Procedure:
    return problem.procedure or CONVEX


def by_the_fastest(problem: Problem, levels: Floats) -> Solution:
    return solve(problem, levels, Settings()).solution


def _by_least_squares(problem: Problem, levels: Floats, solver: Any) -> Solution:
    """The loop that reduces this kind of loss to least squares."""
    if problem.risk.streamed:
        return lockstep.path(problem, levels, by_the_fastest)
    if problem.risk.smooth:
        return irls.path(problem, levels, solver, by_the_fastest)
    return scaled.path(problem, levels, by_the_fastest)


def _resumed(problem: Problem, levels: Floats, settings: Settings) -> Result | None:
    """One fit from an earlier one, if "auto" may choose and that leads to an exact answer."""
    if settings.solver != "auto" or settings.options or problem.procedure or len(levels) > 1:
        return None
    assert settings.start is not None
    (coef, lam), posed = settings.start, problem.at(problem.form, float(levels[0]))
    if coef.shape != (problem.design.p,):
        return None
    if (solution := active_set.resume(posed, ratio(coef, problem.design.to_user), lam)) is None:
        return None
    found = assess(problem, levels, solution)
    if not (found.exact[0] and found.error[0] <= settings.tol):
        return None
    return Result(problem, levels, solution, found, solution, active_set.NAME, settings.tol)


def _without_slack_constraints(
    problem: Problem, levels: Floats, settings: Settings
) -> Result | None:
    """An optimum without the unrecognized constraints is one with them, if it meets them."""
    if problem.procedure or not problem.constraints or problem.constraints.parts is not None:
        return None
    others, theirs = problem.constraints.recognized()
    try:
        result = solve(replace(problem, constraints=others), levels, settings)
    except (SolverError, ValueError):
        return None
    found, allowance = result.assessment, allowance_of(problem, result.solution)
    violation = constraint_violation(problem, result.solution, allowance)
    found.violation = np.maximum(found.violation, violation)

    def padded(solution: Solution) -> Solution:
        duals = np.zeros((len(levels), len(theirs)))
        duals[:, theirs] = np.nan if solution.duals is None else solution.duals
        return replace(solution, duals=duals)

    fitted = replace(result, problem=problem, solution=padded(result.solution))
    return replace(fitted, raw=padded(result.raw)) if violation.max() <= settings.tol else None


def _hidden_penalties(problem: Problem, levels: Floats, found: Assessment) -> Indices:
    """Where λ is so small that any interpolant would pass, whatever its penalty."""
    design = problem.design
    wide = design.max_rank < design.p and problem.procedure is None and problem.loss.squared
    if not (wide and problem.form == "lam" and found.basis == "closed form"):
        return np.zeros(0, np.intp)
    priced = levels * found.penalty
    tiny = (priced > 0) & (priced < 1e-6 * problem.loss_scale) & (found.loss < priced)
    return np.flatnonzero(tiny & (found.primal - found.dual > 1e-3 * priced))


def _from_least_penalty(
    problem: Problem, levels: Floats, solution: Solution, found: Assessment, hidden: Indices
) -> Solution:
    """Refine from the interpolant of least penalty instead, wherever that does better."""
    if not problem.design.can_factor:
        return solution
    start = by_the_fastest(problem.unpenalized(), np.zeros(1))
    points = [solution.take([point]) for point in range(len(levels))]
    for point in hidden:
        other = CONVEX.refine(problem.at("lam", levels[point]), start.take([0]), 0.0)
        if assess(problem, levels[[point]], other).primal[0] < found.primal[point]:
            points[point] = other
    return Solution.join(points)


def _null_solution(problem: Problem) -> Solution:
    """At t = 0 every large multiplier is valid, so the smallest comes from its formula."""
    beta, correlations = problem.null_fit
    solution = Solution(beta.copy(), problem.lam_max)
    if problem.constraints:
        lams = np.where(np.isinf(solution.lam), 0.0, solution.lam)
        solution.duals = problem.sign_multipliers(solution.beta, correlations[None], lams)
    return solution
