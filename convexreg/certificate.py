"""The proof that an answer is optimal, computed from the data and outside every solver."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any, Literal

import numpy as np

from convexreg.arrays import Floats, ratio
from convexreg.problem import Problem, Solution
from convexreg.storage import Stored

Status = Literal["optimal", "stationary", "heuristic", "limit"]
Basis = Literal["closed form", "conic residuals", "search"]

#: A relative error that rounding alone explains.
ROUNDING = 1e-10


@dataclass(frozen=True)
class Certificate(Stored):
    """What is proved about a fit.

    Attributes:
        status: "optimal" (proved global), "stationary" (a local solution of a non-convex
            problem), "heuristic", or "limit" (stopped early, with the gap that is proved).
        basis: What the bound rests on: "closed form", "conic residuals" or "search".
        solver: The solver that found the answer.
        primal: The objective's value.
        dual: A lower bound on the optimum.
        gap: primal − dual, over the loss with all slopes 0 (or the primal value, if the
            constraints make that larger).
        kkt: The relative residual of the optimality conditions.
        violation: The worst relative violation of the budget and the constraints.
        duals: The multipliers as the solver returned them: "budget", "constraint_0", ...
        seconds: The time to solve, refine and certify.
    """

    status: Status
    basis: Basis
    solver: str
    primal: float
    dual: float
    gap: float
    kkt: float
    violation: float
    duals: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0


@dataclass
class Assessment:
    """The certificate's figures at each point of a path, with the parts of the objective."""

    basis: Basis
    loss: Floats
    penalty: Floats
    lam: Floats
    primal: Floats
    dual: Floats
    gap: Floats
    kkt: Floats
    violation: Floats
    #: What a point has earned if its error is within the tolerance.
    status: Status = "optimal"

    @property
    def error(self) -> Floats:
        """The worst of the three measures; NaN if any of them is."""
        return np.maximum(np.maximum(self.gap, self.kkt), self.violation)


@singledispatch
def assess(problem: Problem, levels: Floats, solution: Solution) -> Assessment:
    """Judge any answer, good or bad. A kind of problem with another dual registers its own."""
    betas, penalty = solution.beta, problem.penalty
    values = penalty.value(betas)
    lams = levels if problem.form == "lam" else multipliers(problem, solution)
    # λ is infinite where the budget leaves a single value of P, and there is nothing to trade.
    forced = None if lams.max() < np.inf else np.isinf(lams)
    finite = lams if forced is None else np.where(forced, 0.0, lams)

    basis: Basis = "closed form" if problem.closed_form else "conic residuals"
    if problem.closed_form:
        losses, dual, kkt = _closed_form(problem, solution, finite, values)
        if problem.form == "t":
            dual -= finite * levels
    else:
        losses = problem.loss.value(betas, solution.intercept)
        dual, kkt = solution.bound, solution.residual
    if forced is not None:
        dual[forced], kkt[forced] = _forced(problem, losses[forced]), 0.0

    primal = problem.combine(losses, values, levels)[0]
    scale = np.maximum(np.abs(primal), abs(problem.loss.null_value) or np.inf)
    violation = np.zeros(len(levels))
    if problem.constraints:
        violation = problem.constraints.violation(betas)
    if problem.form == "t" and (values > levels * (1 + 1e-13)).any():
        # An overspent budget counts by its size and by the loss that it bought.
        weight = np.maximum(1 / (levels + 1e-3 * problem.typical_penalty), finite / scale)
        violation = np.maximum(violation, (values - levels) * weight)
    dual = np.minimum(dual, primal)
    gap = (primal - dual) / scale
    return Assessment(basis, losses, values, lams, primal, dual, gap, kkt, violation)


def multipliers(problem: Problem, solution: Solution) -> Floats:
    """The budget's multiplier: the solver's, or else r'Zβ / β'∇P, which holds at an optimum."""
    if solution.lam is not None:
        return np.maximum(solution.lam, 0.0)
    betas = solution.beta
    correlations = lagrangian(problem, betas, feasible_duals(problem, solution))[2]
    slopes = np.vecdot(betas, problem.penalty.gradient(betas))
    return np.maximum(ratio(np.vecdot(betas, correlations), slopes), 0.0)


def _forced(problem: Problem, losses: Floats) -> Floats:
    """The optimum at the least budget: the null fit, or the one point that is feasible."""
    if problem.lam_max is None:
        return losses
    return problem.design.evaluate(problem.null_fit[0][None])[0]


def _closed_form(
    problem: Problem, solution: Solution, lams: Floats, values: Floats
) -> tuple[Floats, Floats, Floats]:
    """The loss, a lower bound on the penalized optimum, and the KKT residual.

    The dual point is the residual r and the multipliers μ, both shrunk by the least amount
    that puts g = Z'r − A'μ into the domain of the conjugate of λP.
    """
    penalty, design, betas = problem.penalty, problem.design, solution.beta
    duals = feasible_duals(problem, solution)
    losses, slack, correlations = lagrangian(problem, betas, duals)
    scales, at_beta = design.inverse_norms, correlations
    kkt = penalty.stationarity(betas, correlations, lams, scales)

    loss, usable = losses, lams > 0
    drift: Any = 0.0
    if penalty.null_space is not None:
        # The conjugate is infinite unless g vanishes along the free directions: move until it does.
        drift = _free_part(problem, correlations)
        if drift.max() > 1e-3 * ROUNDING:
            betas = betas + problem.free_step(correlations)
            loss, slack, correlations = lagrangian(problem, betas, duals)
            usable &= _free_part(problem, correlations) < ROUNDING
    shrink = usable * lams / np.maximum(penalty.required_level(correlations, lams), 1e-300)
    linear = shrink * np.vecdot(betas, correlations)
    linear -= penalty.conjugate(correlations, shrink, lams)
    kept = shrink * (2 - shrink)
    dual = kept * loss + linear - shrink * slack
    if kkt is None:
        outside = (1 - shrink) * np.abs(at_beta * scales).max(axis=1)
        unspent = np.abs(lams * values - np.vecdot(solution.beta, at_beta)) / problem.reach
        kkt = np.maximum(np.maximum(outside, unspent), drift * problem.reach)
    kkt /= problem.reach

    # Where λ is as small as the rounding in g, shrinking all of r gives away too much. The bound
    # min over β of f(β) + μ'(Aβ − b) + u'β, less the conjugate at u, corrects g alone.
    noise = ROUNDING * problem.reach**2
    if (loose := losses + lams * values - dual > 0.1 * noise).any():
        loose &= ((1 - kept) * loss > 0.01 * noise) | (lams * values < 1e3 * noise)
        if loose.any() and design.can_factor:
            slopes = penalty.into_domain(correlations, shrink, lams)
            conjugate = penalty.conjugate(slopes, np.ones(len(lams)), lams)
            dual = np.maximum(dual, _least_lagrangian(problem, duals, slopes) - conjugate)
            dual = np.maximum(dual, _least_lagrangian(problem, duals, 0 * slopes))
    return losses, dual, kkt


def _free_part(problem: Problem, correlations: Floats) -> Floats:
    """The relative size of g along the directions that the penalty ignores."""
    free = problem.penalty.null_space
    assert free is not None
    return (
        np.abs(free.project(correlations) / free.lengths(problem.design)).max(axis=1)
        / problem.reach
    )


def feasible_duals(problem: Problem, solution: Solution) -> Floats | None:
    if problem.rows is None or solution.duals is None:
        return None
    return np.where(problem.rows.equality, solution.duals, np.maximum(solution.duals, 0.0))


def lagrangian(problem: Problem, betas: Floats, duals: Floats | None) -> tuple[Floats, Any, Floats]:
    """The loss, the slack μ'(b − Aβ), and g = Z'r − A'μ."""
    losses, correlations = problem.design.evaluate(betas)
    if problem.rows is None or duals is None:
        return losses, 0.0, correlations
    correlations -= duals @ problem.rows.matrix
    return losses, -np.vecdot(duals, problem.rows.excess(betas)), correlations


def _least_lagrangian(problem: Problem, duals: Floats | None, slopes: Floats) -> Floats:
    """min over β of f(β) + μ'(Aβ − b) + u'β, which is −∞ if A'μ + u leaves the row space of Z."""
    spectrum, constant = problem.design.spectrum, np.zeros(len(slopes))
    if problem.rows is not None and duals is not None:
        slopes, constant = slopes + duals @ problem.rows.matrix, duals @ problem.rows.bound
    push = slopes * problem.design.inverse_norms
    inside = push @ spectrum.vectors.T
    outside = np.abs(push - inside @ spectrum.vectors).max(axis=1)
    shift = inside / spectrum.values
    least = spectrum.least_loss + shift @ spectrum.projection - 0.5 * np.vecdot(shift, shift)
    return np.where(outside <= 0.01 * ROUNDING * problem.reach, least - constant, -np.inf)
