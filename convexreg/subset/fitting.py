"""From a solver's subsets to a certified result: the refit and the proof."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from convexreg.arrays import Floats, Mask, ratio
from convexreg.certificate import Assessment
from convexreg.certificate.assessment import allowance_of, constraint_violation, prices_of
from convexreg.errors import SolverError, warn
from convexreg.fitting import Result
from convexreg.model import Solution
from convexreg.solvers import Solver
from convexreg.subset.problem import BROKEN, SubsetProblem
from convexreg.subset.search.incumbents import TIE
from convexreg.subset.solver_base import SubsetSolver


@dataclass(kw_only=True)
class SubsetAssessment(Assessment):
    """`unproved` is primal − dual, beyond rounding, as a share of the loss `left_to_remove`.

    Unlike the gap, it stays large when y or the price is.
    """

    unproved: Floats

    @property
    def error(self) -> Floats:
        return np.maximum(super().error, self.unproved)


class SubsetResult(Result):
    problem: SubsetProblem

    def degrees_of_freedom(self) -> Floats | None:
        """Those of the fit on each subset, as if the subset had been given."""
        problem = self.problem
        if len(problem.terms) == 1 and not problem.constraints:
            return super().degrees_of_freedom()
        counts = [problem.solve_on(row).degrees_of_freedom() for row in self.solution.selected > 0]
        return None if any(count is None for count in counts) else np.hstack(counts)  # type: ignore[arg-type]


def certify(
    problem: SubsetProblem, levels: Floats, raw: Solution, solver: Solver, tol: float
) -> Result:
    """Refit and judge an answer. One without a bound is taken for a heuristic's."""
    selected: Mask = problem.penalty.support(raw.beta) if raw.selected is None else raw.selected > 0
    bound = np.full(len(levels), -np.inf) if raw.bound is None else raw.bound
    solution = raw
    if not isinstance(solver, SubsetSolver):
        solution = replace(problem.solutions(selected), iterations=raw.iterations)
    fits = [] if problem.unrestricted else [problem.refit(row) for row in selected]
    if problem.rules is None and (fits or solution is not raw):
        selected = problem.penalty.support(
            solution.beta
        )  # nothing needs a group whose slopes are 0
    solution = replace(solution, bound=bound, selected=selected)
    found = assess(problem, levels, solution)
    if fits:
        found.kkt = np.array([fit.kkt for fit in fits if fit])
    if not found.violation.max() <= tol:
        raise SolverError(BROKEN)
    if found.status == "limit" and not found.error.max() <= tol:
        worst = np.argmax(found.error)
        warn(
            f"The search stopped at its limit: at {'k' if problem.form == 't' else 'lam'} = "
            f"{levels[worst]:.6g} the gap is {found.gap[worst]:.1e}, which is "
            f"{found.unproved[worst]:.1e} of the loss left to remove, against tol = {tol:g}.",
            ConvergenceWarning,
        )
    return SubsetResult(problem, levels, solution, found, raw, solver.name, tol)


def assess(problem: SubsetProblem, levels: Floats, solution: Solution) -> SubsetAssessment:
    """The objective from the data, against the search's bound.

    The KKT residual is that of least squares on the chosen groups: any other fit on them has a
    certificate of its own. A bound of −inf proves nothing.
    """
    design, penalty, betas = problem.design, problem.penalty, solution.beta
    selected = (solution.selected > 0) | penalty.support(betas)
    sizes, kkt = penalty.size(selected), np.zeros(len(levels))
    if problem.unrestricted:
        losses, correlations = problem.evaluate(betas)
        slopes = (correlations - 2 * penalty.ridge * betas) * selected[:, penalty.groups]
        terms = problem.response_norm + np.abs(betas) @ design.norms  # those of y − Zβ
        kkt = np.abs(slopes * design.inverse_norms).max(axis=1) / terms
    else:
        losses = problem.losses(solution)
    costs = problem.cost(betas, losses)
    primal = costs + levels * sizes if problem.form == "lam" else costs

    violation = problem.selection_violation(selected)
    if problem.form == "t":
        violation = np.maximum(violation, sizes - levels)
    if problem.constraints:
        violation = np.maximum(
            violation, constraint_violation(problem, solution, allowance_of(problem, solution))
        )

    heuristic = np.isinf(solution.bound).any()
    dual = np.maximum(solution.bound, 0.0) if problem.plain else solution.bound
    rounding = problem.rounding(betas, costs) + 2 * TIE * abs(costs) + 4 * np.spacing(abs(primal))
    if np.any((dual > primal + rounding) & (violation <= problem.tol)):
        worst = np.argmax(dual - primal - rounding)
        raise wrong_bound(dual[worst], primal[worst])
    dual = np.minimum(dual, primal)
    gap = ratio(primal - dual, np.maximum(abs(primal), problem.null_value), 0.0)
    gap = np.minimum(gap, 1.0) * (problem.null_value > 0)
    unproved = np.zeros(len(levels)) if heuristic else np.maximum(primal - dual - rounding, 0.0)
    if unproved.any():  # the measure may take a factorization
        unproved = ratio(unproved, problem.left_to_remove(solution) + rounding)

    values = np.column_stack([sizes, *(term.penalty.value(betas) for term in problem.terms[1:])])
    lams = prices_of(problem, levels, solution)[:, 1:]
    lams[:, 0] = levels if problem.form == "lam" else np.nan
    figures = losses, values, lams, primal, dual, gap, kkt, violation
    status = "heuristic" if heuristic else "limit"
    return SubsetAssessment("search", *figures, status, unproved=unproved)  # type: ignore[arg-type]


def wrong_bound(bound: float, reached: float) -> SolverError:
    return SolverError(
        f"The solver's lower bound, {bound:.17g}, is wrong: its own subset reaches {reached:.17g}."
    )
