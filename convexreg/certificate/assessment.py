"""Judging any answer, good or bad, by whichever evidence it has."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from convexreg.arrays import Floats, Mask, ratio
from convexreg.certificate import atomic, closed_form
from convexreg.design.allowance import Allowance
from convexreg.model import Problem, Solution
from convexreg.tolerances import CANCELLING, EXACT_GAP, EXACT_KKT, ROUNDING, SAME_BUDGET

# The share of the fitted values below which a conic solver cannot tell a residual from 0.
CONIC_DIGITS = 1e-10
# A constant y has no gap, unless it is an infinite one.
HUGE = float(np.finfo(float).max)

Status = Literal["optimal", "stationary", "heuristic", "limit"]
Basis = Literal["closed form", "conic residuals", "search"]


@dataclass
class Assessment:
    """The certificate's figures at each point of a path, with the parts of the objective."""

    basis: Basis
    loss: Floats
    #: P and λ of each term, with a row for each point.
    values: Floats
    lams: Floats
    primal: Floats
    dual: Floats
    gap: Floats
    kkt: Floats
    violation: Floats
    #: The status to report if error ≤ tol.
    status: Status = "optimal"
    #: The term that `penalty` and `lam` are of.
    varied: int = 0

    @property
    def penalty(self) -> Floats:
        return self.values[:, self.varied]

    @property
    def lam(self) -> Floats:
        return self.lams[:, self.varied]

    @property
    def error(self) -> Floats:
        """The worst of the three measures; NaN if any of them is."""
        return np.maximum(np.maximum(self.gap, self.kkt), self.violation)

    @property
    def exact(self) -> Mask:
        """Where nothing but rounding is left to refine."""
        return (self.gap <= EXACT_GAP) & (np.maximum(self.kkt, self.violation) <= EXACT_KKT)


def assess(problem: Problem, levels: Floats, solution: Solution) -> Assessment:
    """The figures of a convex problem. Only the gap is relative to anything as large as y."""
    allowance = allowance_of(problem, solution)
    if problem.closed_form or problem.by_tangent:
        found = _by_coefficients(problem, levels, solution, allowance)
    else:
        found = _by_evidence(problem, levels, solution)
    if problem.constraints:
        violation = constraint_violation(problem, solution, allowance)
        found.violation = np.maximum(found.violation, violation)
    primal, dual, kkt = found.primal, found.dual, found.kkt
    found.gap = (primal - dual) / np.maximum(np.abs(primal), problem.null_value or HUGE)
    if np.count_nonzero(found.gap < 0):
        # Only rounding, or a point that is not quite feasible, can get below a true bound.
        if np.count_nonzero(found.gap < -EXACT_GAP):
            noise = EXACT_GAP + ROUNDING * allowance.gross / problem.response_norm
            kkt[-found.gap > 10 * noise + 100 * np.maximum(kkt, found.violation)] = np.inf
        np.minimum(dual, primal, out=dual, where=kkt < np.inf)
        np.maximum(found.gap, 0.0, out=found.gap)
    return found


def _by_coefficients(
    problem: Problem, levels: Floats, solution: Solution, allowance: Allowance
) -> Assessment:
    values, priced = problem.penalty.value(solution.beta), problem.form == "lam"
    lams = levels if priced else closed_form.multipliers(problem, solution)
    losses, dual, kkt = closed_form.prove(problem, levels, solution, lams, values, allowance)
    primal, zeros = losses + levels * values if priced else losses, np.zeros(len(levels))
    parts = losses, values[:, None], lams[:, None]
    found = Assessment("closed form", *parts, primal, dual, zeros, kkt, zeros)
    if not priced and np.count_nonzero(values > levels * (1 + 4 * ROUNDING)):
        floor = CANCELLING * problem.penalty_scale * (levels == 0)
        found.violation, strict = _overspent(values, levels, leeway(problem, solution), floor)
        found.kkt = np.maximum(kkt, strict)
    return found


def _by_evidence(problem: Problem, levels: Floats, solution: Solution) -> Assessment:
    """Each point by its dual vectors if it has them, and otherwise by its conic bound."""
    values = np.column_stack([term.penalty.value(solution.beta) for term in problem.terms])
    losses = problem.risk.value(solution.beta, solution.intercept)
    functions, prices = np.column_stack([losses, values]), prices_of(problem, levels, solution)
    primal, lams = objective(problem, levels, functions), problem.term_lams(prices, losses)
    if problem.form == "lam":
        lams[:, problem.varied] = levels
    dual, gap, kkt, violation = np.zeros((4, len(levels)))
    proved = np.zeros(len(levels), dtype=bool)
    if solution.subgradients is not None:
        proved = ~np.isnan(solution.subgradients).any(axis=1)
    for points in map(np.flatnonzero, (proved & (levels == 0), proved & (levels > 0))):
        if len(points):
            part = solution.take(points)
            arguments = levels[points], part, prices[points], allowance_of(problem, part)
            unspent = problem.budgeted and not prices[points, problem.varied_part].all()
            shares = SAME_BUDGET * leeway(problem, part) if unspent else 0.0
            dual[points], kkt[points] = atomic.prove(problem, *arguments, shares)
    for point in np.flatnonzero(~proved):
        at = problem.at(problem.form, levels[point]), solution.take([point])
        dual[point], kkt[point], violation[point] = _by_bound(*at, functions[point], primal[point])
    basis: Basis = "closed form" if proved.all() else "conic residuals"
    figures = primal, dual, gap, kkt, violation
    return Assessment(basis, losses, values, lams, *figures, varied=problem.varied)


def allowance_of(problem: Problem, solution: Solution) -> Allowance:
    norm, design = problem.response_norm, problem.design
    if problem.plain:
        return Allowance.of(design, solution.beta, norm)
    level = 0.0 if solution.intercept is None else np.abs(solution.intercept)
    others = norm + level * design.centred.total_weight**0.5
    return Allowance.of(design, solution.beta, others, 2 * problem.objective_scale / norm**2)


def prices_of(problem: Problem, levels: Floats, solution: Solution) -> Floats:
    """For the loss and each term at each point: its price, or the multiplier of its budget."""
    prices = np.zeros((len(levels), 1 + len(problem.terms)))
    for part, (form, level) in enumerate(problem.roles(problem.levels(levels))):
        if form == "lam":
            prices[:, part] = level
        elif part == problem.varied_part and solution.lam is not None:
            prices[:, part] = solution.lam
        elif solution.prices is not None:
            prices[:, part] = solution.prices[:, part]
    return np.maximum(prices, 0.0)


def objective(problem: Problem, levels: Floats, functions: Floats) -> Floats:
    """From the values of the loss and of each term, at each point."""
    roles = zip(problem.roles(problem.levels(levels)), functions.T, strict=True)
    priced = (level * np.where(level > 0, f, 0.0) for (form, level), f in roles if form == "lam")
    return sum(priced, np.zeros(len(levels)))


def objective_at(problem: Problem, point: Solution) -> float:
    values = [term.penalty.value(point.beta) for term in problem.terms]
    functions = np.column_stack([problem.risk.value(point.beta, point.intercept), *values])
    return float(objective(problem, np.array([problem.level]), functions)[0])


def resolution(problem: Problem, beta: Floats, intercept: float) -> tuple[float, float]:
    """The changes in the fitted values and in the objective that matter near this fit.

    They come from its residuals, so neither an outlier nor a dominant column inflates them.
    """
    design, risk, sizes = problem.design, problem.risk, np.abs(beta) * problem.design.lengths
    gross = float(np.linalg.norm(sizes)) + problem.response_norm
    norm = risk.residual_norm(beta, intercept)
    exact = norm <= CONIC_DIGITS * gross
    if 2 * design.max_rank >= design.n:  # the residuals may be small by construction
        norm = max(norm, 0.1 * np.sort(sizes)[-design.max_rank :][(design.max_rank - 1) // 2])
    norm = max(norm, CANCELLING * gross * (exact or problem.loss.squared), ROUNDING * gross)
    change = risk.change(norm, beta, intercept)
    if exact:  # such a fit has no scale but that of the solver's own error
        change = max(change, 1e6 * risk.change(CONIC_DIGITS * gross, beta, intercept))
    share = change / problem.loss_scale or (norm / problem.response_norm) ** 2
    return norm, problem.objective_scale * share


def leeway(problem: Problem, solution: Solution) -> Floats:
    """The share of a budget that matters at each point: little, if a large slope spends it."""
    points = zip(solution.beta, solution.intercepts, strict=True)
    norms = np.array([resolution(problem, *point)[0] for point in points])
    fitted = np.linalg.norm(solution.beta * problem.design.lengths, axis=1)
    return np.minimum(ratio(norms, fitted, 1.0), 1.0)


def is_slack(problem: Problem, unpenalized: Solution, budget: float) -> bool:
    """Whether the unpenalized fit is within the budget, or as near as two solvers come."""
    if (excess := problem.penalty.value(unpenalized.beta)[0] - budget) <= 4 * ROUNDING * budget:
        return True
    return bool(excess <= SAME_BUDGET * budget * leeway(problem, unpenalized)[0])


def constraint_violation(problem: Problem, solution: Solution, allowance: Allowance) -> Floats:
    assert problem.constraints is not None
    norms = 10 * CANCELLING * allowance.gross
    if solution.bound is not None or problem.rows is None:
        pairs = zip(solution.beta, solution.intercepts, strict=True)
        norms = norms + [problem.risk.residual_norm(*pair) for pair in pairs]
    return problem.constraints.violation(solution.beta, norms)


def _by_bound(
    problem: Problem, solution: Solution, functions: Floats, primal: float
) -> tuple[float, float, float]:
    """The bound of a conic pair, its gap over the resolution, and what budgets are overspent."""
    if solution.bound is None or np.isnan(bound := solution.bound[0]):
        return -np.inf, np.inf, 0.0
    beta, allowance = solution.beta[0], allowance_of(problem, solution)
    norm, size = resolution(problem, beta, solution.intercepts[0])
    rounding = ROUNDING * (abs(primal) + size * allowance.gross[0] / norm)
    kkt = np.maximum(solution.residual[0], (abs(primal - bound) - rounding) / size)
    share, over = leeway(problem, solution)[0], [(0.0, kkt)]
    parts = zip(problem.roles(problem.levels()), functions, problem.part_scales, strict=True)
    for part, ((form, t), value, scale) in enumerate(parts):
        if form == "t":
            floor = 1e-2 * np.clip(norm / problem.response_norm, 1e-2 * (t == 0), 1.0) * scale
            floor *= _flatness(problem, part) if t == 0 and part else 1.0
            over.append(_overspent(value, t, share, floor))
    violation, kkt = np.max(over, axis=0)
    return bound, kkt, violation


def _flatness(problem: Problem, part: int) -> float:
    """Below 1 for a penalty that is flatter at 0 than a square, and so hides larger slopes."""
    sizes = np.outer([1e-4, 1.0], problem.coef_scale * np.linspace(0.1, 1, problem.design.p))
    small, large = np.abs(problem.terms[part - 1].penalty.value(sizes))
    return float(np.clip(ratio(1e8 * small, large, 1.0), 1e-100, 1.0)) if small < np.inf else 1.0


def _overspent(values: Floats, budgets: Floats, share: Floats, floor: Floats) -> tuple[Any, Any]:
    """Relative to the whole budget, and to the share of it that matters."""
    excess = np.maximum(values - budgets * (1 + 4 * ROUNDING), 0.0)
    return ratio(excess, budgets + floor), ratio(excess, budgets * share + floor)
