"""From a solver's subsets to a certified result: the refit and the proof."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Mask, ratio
from convexreg.certificate import Assessment
from convexreg.certificate.assessment import allowance_of, constraint_violation, objective
from convexreg.design import Design
from convexreg.errors import InfeasibleError, SolverError
from convexreg.fitting import Result, pipeline
from convexreg.model import Constraints, Problem, Solution, Term
from convexreg.penalties import Elastic
from convexreg.solvers import Solver
from convexreg.subset.problem import ROUNDING, SubsetProblem
from convexreg.subset.search.incumbents import TIE
from convexreg.subset.solver_base import SubsetSolver

DOMINANT = 1e3  # a column's part in the fit, as a multiple of the residual


@dataclass(kw_only=True)
class SubsetAssessment(Assessment):
    """`unproved` is primal − dual, beyond rounding, as a share of `SubsetProblem.excess`.

    Unlike the gap, it stays large when y or the price is.
    """

    unproved: Floats

    @property
    def error(self) -> Floats:
        return np.maximum(super().error, self.unproved)


def certify(
    problem: SubsetProblem,
    levels: Floats,
    raw: Solution,
    solver: Solver,
    tol: float,
) -> Result:
    """Refit and judge an answer. One without a bound is taken for a heuristic's."""
    selected = problem.penalty.support(raw.beta) if raw.selected is None else raw.selected > 0
    bound = np.full(len(levels), -np.inf) if raw.bound is None else raw.bound
    broken = f"The solver {solver.name!r} chose a subset that is too large or breaks a constraint."
    beta = raw.beta
    if foreign := not isinstance(solver, SubsetSolver):
        fits = [refit(problem, row) for row in selected]
        if any(fit is None for fit in fits):
            raise SolverError(broken)
        beta = np.array(fits)
    if problem.selection_constraints is None and (problem.constraints or foreign):
        selected = problem.penalty.support(beta)  # nothing needs a group whose slopes are 0
    solution = replace(raw, beta=beta, bound=bound, selected=selected)
    found = assess(problem, levels, solution)
    if not found.violation.max() <= tol:
        raise SolverError(broken)
    if found.status == "limit" and not found.error.max() <= tol:
        worst = np.argmax(found.error)
        warnings.warn(
            f"The search stopped at its limit: at {'k' if problem.form == 't' else 'lam'} = "
            f"{levels[worst]:.6g} the gap is {found.gap[worst]:.1e}, which is "
            f"{found.unproved[worst]:.1e} of the loss left to remove, against tol = {tol:g}.",
            ConvergenceWarning,
            2,
        )
    return Result(problem, levels, solution, found, raw, solver.name, tol)


def refit(problem: SubsetProblem, selected: Mask) -> Floats | None:
    """The best β on these groups, or None if no β on them meets the constraints."""
    if problem.allows(unconstrained := problem.least_squares(selected[None])[0]):
        return unconstrained
    # The cost is a constant plus ½‖M(β − unconstrained)‖². The constant is left at the noise.
    full, origin = problem.full_fit, np.zeros(problem.design.p)
    matrix = np.vstack([full.stacked[:, :-1], origin])
    noise = (2 * full.noise) ** 0.5 or np.linalg.norm(full.stacked @ np.append(unconstrained, -1))
    response = np.append(matrix[:-1] @ unconstrained, noise)
    # A convex solver's accuracy is relative to y. So it solves again without y's dominant part.
    while (step := _best_step(problem, selected, matrix, response, origin)) is not None:
        residual = np.linalg.norm(response - matrix @ (origin + step))
        parts = np.abs(step) * problem.design.norms
        dominant = (parts > DOMINANT * residual) & (parts > parts.max() / DOMINANT)
        if not dominant.any() or residual <= ROUNDING * problem.design.y_norm:
            return origin + step
        origin = origin + step * dominant
    return None


def _best_step(
    problem: SubsetProblem, selected: Mask, matrix: Floats, response: Floats, origin: Floats
) -> Floats | None:
    """From `origin` to the constrained least squares on these groups; None if there is none."""
    constraints = problem.constraints
    assert constraints is not None
    design = Design.of(matrix, response - matrix @ origin, None, False, False)
    design = design.without(~selected[problem.penalty.groups] | ~problem.ranges.any(axis=0))

    def moved(step: cp.Expression) -> list[cp.Constraint]:
        return constraints.declare(constraints.coefficients(origin + step))

    convex = Problem(
        design, (Term(Elastic.ridge(np.ones(design.p))),), constraints=Constraints(moved, design)
    )
    try:
        found = pipeline.solve(convex, np.zeros(1), pipeline.Settings(tol=problem.tol))
    except InfeasibleError:
        return None
    return found.coefficients()[0][0]


def assess(problem: SubsetProblem, levels: Floats, solution: Solution) -> SubsetAssessment:
    """The objective from the data, against the search's bound.

    The KKT residual is that of the fit on the chosen groups. A bound of −inf proves nothing.
    """
    design, penalty, betas = problem.design, problem.penalty, solution.beta
    selected = (solution.selected > 0) | penalty.support(betas)
    losses, correlations = problem.evaluate(betas)
    costs, sizes = problem.cost(betas, losses), penalty.size(selected)
    primal = objective(problem, levels, np.column_stack([costs, sizes]))

    violation, kkt = problem.selection_violation(selected), np.zeros(len(levels))
    if problem.form == "t":
        violation = np.maximum(violation, sizes - levels)
    if problem.constraints:  # the refit under them had a certificate of its own
        violation = np.maximum(
            violation, constraint_violation(problem, solution, allowance_of(problem, solution))
        )
    else:
        slopes = (correlations - 2 * penalty.ridge * betas) * selected[:, penalty.groups]
        kkt = np.abs(slopes * design.inverse_norms).max(axis=1)
        kkt /= (
            problem.response_norm + np.abs(betas) @ design.norms
        )  # the size of the terms in y − Zβ

    heuristic, dual = np.isinf(solution.bound).any(), np.maximum(solution.bound, 0.0)
    rounding = problem.rounding(betas, costs) + 2 * TIE * costs + 4 * np.spacing(primal)
    if np.any((dual > primal + rounding) & (violation <= problem.tol)):
        worst = np.argmax(dual - primal - rounding)
        raise wrong_bound(dual[worst], primal[worst])
    dual = np.minimum(dual, primal)
    gap = ratio(primal - dual, np.maximum(primal, design.null_loss)) * (design.null_loss > 0)
    unproved = np.maximum(primal - dual - rounding, 0.0)
    if unproved.any() and not heuristic:  # the excess may take a factorization
        unproved = ratio(unproved, problem.excess(costs) + rounding)
    lams = levels if problem.form == "lam" else np.full(len(levels), np.nan)
    figures = losses, sizes[:, None], lams[:, None], primal, dual, gap, kkt, violation
    if heuristic:
        return SubsetAssessment("search", *figures, "heuristic", unproved=0 * gap)
    return SubsetAssessment("search", *figures, "limit", unproved=unproved)


def wrong_bound(bound: float, reached: float) -> SolverError:
    return SolverError(
        f"The solver's lower bound, {bound:.17g}, is wrong: its own subset reaches {reached:.17g}."
    )
