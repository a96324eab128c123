"""Least squares or a smooth loss, with one penalty: the dual point follows from the residual."""

from __future__ import annotations

from typing import Any

import numpy as np

from convexreg.arrays import Floats, ratio
from convexreg.certificate import tangent
from convexreg.design import iterative
from convexreg.design.allowance import Allowance
from convexreg.model import Problem, Solution
from convexreg.tolerances import CANCELLING, EXACT_GAP, ROUNDING


def multipliers(problem: Problem, solution: Solution) -> Floats:
    """The budget's multiplier: the solver's, or else r'Zβ / β'∇P, which holds at an optimum."""
    if solution.lam is not None:
        return np.maximum(solution.lam, 0.0)
    betas, duals = solution.beta, feasible_duals(problem, solution)
    if problem.by_tangent:
        correlations = tangent.plane(problem, solution, duals).correlations
    else:
        correlations = lagrangian(problem, betas, duals)[2]
    slopes = np.vecdot(betas, problem.penalty.gradient(betas))
    return np.maximum(ratio(np.vecdot(betas, correlations), slopes), 0.0)


def prove(
    problem: Problem,
    levels: Floats,
    solution: Solution,
    lams: Floats,
    values: Floats,
    allowance: Allowance,
) -> tuple[Floats, Floats, Floats]:
    """The loss, a lower bound on the optimum, and the KKT residual."""
    # λ is infinite where the budget leaves a single value of P, and there is nothing to trade.
    forced = None if lams.max() < np.inf else np.isinf(lams)
    lams = lams if forced is None else np.where(forced, 0.0, lams)
    betas, duals = solution.beta, feasible_duals(problem, solution)
    if problem.by_tangent:
        plane = tangent.plane(problem, solution, duals)
        losses, dual = plane.losses, tangent.bound(problem, betas, lams, values, plane)
        kkt = problem.penalty.kkt(betas, plane.correlations, lams, allowance)
        kkt = np.maximum(kkt, plane.intercept_residual(problem, allowance))
        above_least = losses - plane.least
    else:
        losses, slack, correlations = lagrangian(problem, betas, duals)
        kkt, above_least = problem.penalty.kkt(betas, correlations, lams, allowance), losses
        dual = _bound(problem, betas, duals, lams, values, (losses, slack, correlations))
    if duals is not None:
        kkt = np.maximum(kkt, complementarity(problem, betas, duals, allowance))
    if problem.form == "t":
        dual -= lams * levels
        # What is left of the budget is worth λ times as much, and counts against the residuals.
        if np.count_nonzero((left := np.abs(values - levels) - ROUNDING * levels) > 0):
            kkt = np.maximum(kkt, ratio(lams * left, 2 * above_least + CANCELLING * lams * levels))
    if forced is not None:
        # The optimum is then the null fit, or the one point that is feasible.
        if problem.lam_max is None:
            dual[forced] = losses[forced]
        else:
            dual[forced] = problem.risk.value(problem.null_fit[0][None], None)
        kkt[forced] = 0.0
    return losses, dual, kkt


def complementarity(problem: Problem, betas: Floats, duals: Floats, allowance: Allowance) -> Floats:
    """How far the linear constraints are from being met, and tight wherever they have a price."""
    assert problem.rows is not None
    if not len(used := problem.rows.unsettled(betas, duals)):
        return np.zeros(len(betas))
    excess, terms, unit_terms, fitted = problem.rows.measure(used, betas, allowance.lengths)
    terms += np.outer(fitted + CANCELLING * allowance.gross, unit_terms)  # at `allowance.sizes`
    return problem.rows.mismatch(used, excess, duals, terms)


def _bound(
    problem: Problem,
    betas: Floats,
    duals: Floats | None,
    lams: Floats,
    values: Floats,
    at_betas: tuple[Floats, Any, Floats],
) -> Floats:
    """A lower bound on the penalized optimum, whatever β is.

    The dual point is the residual r and the multipliers μ, both shrunk by the least amount
    that puts g = Z'r − A'μ into the domain of the conjugate of λP.
    """
    penalty, (loss, slack, correlations) = problem.penalty, at_betas
    primal, usable = loss + lams * values, lams
    # The conjugate is infinite unless g vanishes along the free directions: move until it does.
    if penalty.null_space is not None and _free_part(problem, correlations).max() > 1e-13:
        betas = betas + problem.free_step(correlations)
        loss, slack, correlations = lagrangian(problem, betas, duals)
        usable = lams * (_free_part(problem, correlations) < EXACT_GAP)
    shrink = usable / np.maximum(penalty.required_level(correlations, lams), 1e-300)
    linear = shrink * np.vecdot(betas, correlations)
    linear -= penalty.conjugate(correlations, shrink, lams)
    kept = shrink * (2 - shrink)
    dual = kept * loss + linear - shrink * slack

    # Where λ is as small as the rounding in g, shrinking all of r gives away too much. The bound
    # min over β of f(β) + μ'(Aβ − b) + u'β, less the conjugate at u, corrects g alone.
    noise = EXACT_GAP * problem.response_norm**2
    if np.count_nonzero(loose := primal - dual > 0.1 * noise):
        loose &= ((1 - kept) * loss > 0.01 * noise) | (lams * values < 1e3 * noise)
        for point in np.flatnonzero(loose & (lams * values < noise) & (duals is None)):
            dual[point] = max(dual[point], iterative.least_loss(problem.design, betas[point]))
            loose[point] = primal[point] - dual[point] > 0.1 * noise
        if loose.any() and problem.design.can_factor:
            slopes = penalty.into_domain(correlations, shrink, lams)
            conjugate = penalty.conjugate(slopes, np.ones(len(lams)), lams)
            dual = np.maximum(dual, _least_lagrangian(problem, duals, slopes) - conjugate)
            dual = np.maximum(dual, _least_lagrangian(problem, duals, 0 * slopes))
    return dual


def _free_part(problem: Problem, correlations: Floats) -> Floats:
    """The relative size of g along the directions that the penalty ignores."""
    free = problem.penalty.null_space
    assert free is not None
    return (
        np.abs(free.project(correlations) / free.lengths(problem.design)).max(axis=1)
        / problem.response_norm
    )


def feasible_duals(problem: Problem, solution: Solution) -> Floats | None:
    if problem.rows is None or solution.duals is None:
        return None
    return np.maximum(solution.duals, problem.rows.atom.lower)


def lagrangian(problem: Problem, betas: Floats, duals: Floats | None) -> tuple[Floats, Any, Floats]:
    """The loss, the slack μ'(b − Aβ), and g = Z'r − A'μ."""
    losses, correlations = problem.design.evaluate(betas)
    if problem.rows is None or duals is None:
        return losses, 0.0, correlations
    return losses, problem.rows.charge(betas, duals, correlations), correlations


def _least_lagrangian(problem: Problem, duals: Floats | None, slopes: Floats) -> Floats:
    """min over β of f(β) + μ'(Aβ − b) + u'β, which is −∞ if A'μ + u leaves the row space of Z."""
    spectrum, constant = problem.design.spectrum, np.zeros(len(slopes))
    if problem.rows is not None and duals is not None:
        slopes, constant = slopes + duals @ problem.rows.matrix, duals @ problem.rows.bound
    inside, outside = spectrum.split(slopes * problem.design.inverse_norms)
    shift, outside = inside / spectrum.values, np.abs(outside).max(axis=1)
    least = spectrum.least_loss + shift @ spectrum.projection - 0.5 * np.vecdot(shift, shift)
    return np.where(outside <= 0.01 * EXACT_GAP * problem.response_norm, least - constant, -np.inf)
