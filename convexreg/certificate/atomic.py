"""A recognized model: the solver's dual vectors, checked atom by atom against the data."""

from __future__ import annotations

from typing import Any

import numpy as np

from convexreg.arrays import Floats, ratio
from convexreg.atoms import Atom
from convexreg.design.allowance import Allowance
from convexreg.model import Part, Problem, Solution
from convexreg.model.risk import SquaredRisk
from convexreg.model.smooth import SmoothRisk
from convexreg.tolerances import CANCELLING, ROUNDING, TINY

#: Beyond this residual and this share of the objective, nothing says that the optimum is nearby.
NEAR = 1e-6


def prove(
    problem: Problem,
    levels: Floats,
    solution: Solution,
    prices: Floats,
    allowance: Allowance,
    leeway: Any,
) -> tuple[Floats, Floats]:
    """A lower bound on the optimum and the KKT residual. The levels are all 0, or none is.

    A budget with no multiplier may be overspent by the share `leeway`.
    """
    design, risk, count = problem.design, problem.risk, len(levels)
    implicit = not risk.has_dual
    parts = problem.parts(levels if levels.any() else 0.0, implicit)
    every_price: list[Any] = list(prices.T[implicit:])
    if problem.constraints:
        every_price += problem.constraints.prices(solution.duals)
    x = solution.beta
    if risk.has_intercept:
        x = risk.points(x, solution.intercept)
        allowance = allowance._replace(
            lengths=np.append(design.lengths, design.centred.total_weight**0.5)
        )
    lagrangian = _Lagrangian(x, allowance.sizes(x), solution.subgradients)
    if isinstance(risk, SmoothRisk):
        lagrangian.value, lagrangian.gradient = _tangent(risk, solution)
        lagrangian.net = np.abs(lagrangian.gradient)
    elif implicit:  # from the data itself, and not from its factor
        lagrangian.value, correlations = design.evaluate(x)
        lagrangian.gradient, lagrangian.net = -correlations, np.abs(correlations)
    for part, price in zip(parts, every_price, strict=True):
        solved = part if np.ndim(part.level) else part.as_solved()
        lagrangian.add(solved, np.broadcast_to(price if solved is part else 1.0, count), leeway)

    residuals = np.maximum(np.abs(lagrangian.gradient) - ROUNDING * lagrangian.gross, 0.0)
    kkt = allowance.worst(residuals, lagrangian.net + CANCELLING * lagrangian.gross)
    if risk.has_intercept:  # as if the columns were centred
        lagrangian.gradient[:, :-1] -= lagrangian.gradient[:, -1:] * risk.shift
    shrunk = (prices[:, 1:] > 0).any(axis=1)
    exact, nearby = _remaining_descent(problem, lagrangian.gradient, allowance, shrunk)
    far = (kkt > NEAR) & (nearby > NEAR * np.maximum(np.abs(lagrangian.value), problem.null_value))
    bound = np.where(far, -np.inf, lagrangian.value - exact - nearby)
    return bound, np.maximum(kkt, lagrangian.mismatch)


def _tangent(risk: SmoothRisk, solution: Solution) -> tuple[Floats, Floats]:
    """The loss and its gradient at the risk's `points`."""
    etas = risk.predictor(solution.beta, solution.intercept)
    residuals = risk.likelihood.residuals(etas)
    correlations = risk.correlate(residuals)
    if risk.has_intercept:
        totals = residuals.sum(axis=1, keepdims=True)
        correlations = np.hstack([correlations + totals * risk.shift, totals])
    return risk.likelihood.values(etas), -correlations


class _Lagrangian:
    """Its value and gradient in x, and the terms of that gradient, summed part by part."""

    def __init__(self, x: Floats, sizes: Floats, duals: Floats) -> None:
        self.x, self.sizes, self.duals = x, sizes, duals
        self.value, self.mismatch = np.zeros((2, len(x)))
        #: The gradient's terms: atom by atom, and row by row.
        self.gradient, self.net, self.gross = np.zeros((3, *x.shape))

    def add(self, part: Part, prices: Floats, leeway: Any) -> None:
        spent, terms = np.full(len(prices), part.function.constant), np.abs(part.level)
        for atom in part.function.atoms:
            v, sizes = atom.argument(self.x), atom.terms(self.sizes)
            slopes = self._add_atom(atom, v, sizes, prices)
            if part.form == "t":
                at_v = atom.respond(0 * v, atom.centred(v), np.full(len(atom), 1e50), 1.0).slopes
                terms = terms + np.vecdot(np.maximum(np.abs(slopes), np.abs(at_v)), sizes)
                spent += atom.value(v)
        self.value += prices * (part.function.constant - part.level * (part.form == "t"))
        if part.form == "t":
            room = part.level - spent
            excess = np.where(prices > 0, np.abs(room), -room - leeway * np.abs(part.level))
            error = ratio(excess - ROUNDING * terms, CANCELLING * terms)
            self.mismatch = np.maximum(self.mismatch, error)

    def _add_atom(self, atom: Atom, v: Floats, sizes: Floats, prices: Floats) -> Floats:
        given, self.duals = np.hsplit(self.duals, [len(atom)])
        lams, width = np.maximum(prices, TINY)[:, None], atom.matrix.shape[1]
        slopes = atom.into_domain(given / lams)
        u = lams * slopes
        pulled_back = u @ atom.matrix
        self.gradient[:, :width] += pulled_back
        self.net[:, :width] += np.abs(pulled_back)
        self.gross[:, :width] += np.abs(u) @ atom.magnitudes
        self.value += np.vecdot(u, v) - lams[:, 0] * atom.conjugate(slopes)
        self.mismatch = np.maximum(self.mismatch, atom.mismatch(v, u, lams, sizes) * (prices > 0))
        return slopes


def _remaining_descent(
    problem: Problem, gradient: Floats, allowance: Allowance, shrunk: Any
) -> tuple[Any, Floats]:
    """How far the Lagrangian may still fall, given its gradient, in two parts.

    The first is exact: the squared loss's, along every direction that moves the fitted values.
    The rest holds for an optimum within the size of y.
    """
    design, unit = problem.design, gradient / allowance.lengths
    slopes, radius = unit[:, : design.p], problem.response_norm
    squared, distant = isinstance(problem.risk, SquaredRisk), allowance.gross[:, None]
    if design.is_identity or not design.can_factor:
        along, values, outside = slopes, np.ones(design.p), slopes * (not design.is_identity)
    else:
        (along, outside), values = design.spectrum.split(slopes), design.spectrum.values
    unseen = radius * np.linalg.norm(outside, axis=1)
    if squared:
        return np.square(along / values).sum(axis=1) / 2, unseen
    # A penalty keeps β from running off along a nearly dependent direction.
    moves = np.where(shrunk[:, None], np.minimum(radius / values, 1e3 * distant), radius / values)
    by_intercept = radius * np.abs(unit[:, design.p :]).sum(axis=1)
    return 0.0, unseen + by_intercept + np.linalg.norm(along * moves, axis=1)
