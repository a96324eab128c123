"""A smooth loss with one penalty: the loss lies above its tangent, and above its least value.

A mixture of the two is a plane whose slope the penalty's conjugate can take, so the loss's own
conjugate is never needed. The slope must vanish along whatever no penalty holds. A Newton step
along those directions tilts it so, and if that step is small, the tilted plane lies below the
loss once it is lowered by the step's curvature. That also proves that an optimum exists.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from convexreg.arrays import Floats
from convexreg.design import Spectrum
from convexreg.design.allowance import Allowance
from convexreg.losses.smooth import pieces
from convexreg.model import Problem, Solution
from convexreg.model.smooth import SMALL_MOVE, SmoothRisk
from convexreg.tolerances import CANCELLING, EXACT_GAP, EXACT_KKT, TINY

#: A tall path is taken so many entries of η at a time, but enough points to be worth reading X.
BATCH_ENTRIES, LEAST_BATCH = 500_000, 20


class Plane(NamedTuple):
    """At each point β: f(β′) + μ'(Aβ′ − b) ≥ heights − correlations·(β′ − β), at any intercept."""

    betas: Floats
    intercepts: Floats
    losses: Floats
    heights: Floats
    correlations: Floats
    #: The sum of the residuals, and the intercept's Newton step.
    totals: Floats
    steps: Floats
    #: The loss's infimum.
    least: Floats

    def intercept_residual(self, problem: Problem, allowance: Allowance) -> Floats:
        """The step, unless rounding explains it."""
        return np.abs(self.steps) * (np.abs(self.totals) > allowance.noise * problem.response_norm)


def plane(problem: Problem, solution: Solution, duals: Floats | None) -> Plane:
    risk = problem.risk
    assert isinstance(risk, SmoothRisk)
    betas, count = solution.beta, len(solution.beta)
    intercepts = solution.intercept
    intercepts = np.full(count, risk.null_intercept) if intercepts is None else intercepts
    (losses, totals, steps), parts = np.zeros((3, count)), []
    size = max(BATCH_ENTRIES // problem.design.n, LEAST_BATCH)
    for first in range(0, count, size):
        batch = slice(first, first + size)
        rows = risk.predictor(betas[batch], intercepts[batch])
        _to_residuals(risk, rows, losses[batch], totals[batch], steps[batch])
        parts.append(risk.correlate(rows))
    correlations = parts[0] if len(parts) == 1 else np.concatenate(parts)
    heights = np.where(np.abs(steps) <= SMALL_MOVE, losses - steps * totals, -np.inf)
    if problem.rows is not None and duals is not None:
        heights -= problem.rows.charge(solution.beta, duals, correlations)
    least = np.full(count, risk.likelihood.least)
    return Plane(betas, intercepts, losses, heights, correlations, totals, steps, least)


def _to_residuals(
    risk: SmoothRisk, rows: Floats, losses: Floats, totals: Floats, steps: Floats
) -> None:
    """Turn rows of η into residuals after the intercept's step, and fill in the plane's figures."""
    likelihood = risk.likelihood
    for piece in pieces(rows):
        etas = rows[piece]
        losses[piece], residuals = likelihood.values(etas), likelihood.residuals(etas)
        if risk.has_intercept:
            curvatures, totals[piece] = likelihood.curvatures(etas), residuals.sum(axis=1)
            steps[piece] = step = totals[piece] / np.maximum(curvatures.sum(axis=1), TINY)
            curvatures *= np.where(np.abs(step) <= SMALL_MOVE, step, 0.0)[:, None]
            residuals -= curvatures
        rows[piece] = residuals


def bound(problem: Problem, betas: Floats, lams: Floats, values: Floats, at: Plane) -> Floats:
    """A lower bound on the penalized optimum, whatever β is."""
    penalty, design, tilted = problem.penalty, problem.design, at
    if (free := penalty.null_space) is not None:
        spectrum, scales = problem.free_spectrum
        excess = free.expand(free.project(at.correlations))
        tilted = _tilted(
            problem, at, free.expand(_orthonormal(spectrum) * scales), excess, free.project
        )
    correlations = tilted.correlations
    shrink = lams / np.maximum(penalty.required_level(correlations, lams), 1e-300)
    shrink *= tilted.heights > -np.inf
    heights = np.where(shrink > 0, tilted.heights, 0.0) + np.vecdot(betas, correlations)
    dual = (
        shrink * heights + (1 - shrink) * at.least - penalty.conjugate(correlations, shrink, lams)
    )

    # Where λ is as small as the rounding in the slope, a mixture gives away too much.
    scale, priced = max(problem.null_value, problem.loss_scale), lams * values
    loose = (at.losses + priced - dual > EXACT_GAP * scale) & (priced <= 1e3 * EXACT_KKT * scale)
    if (loose := loose & (shrink < 1)).any() and design.can_factor:
        at, lams = Plane(*(each[loose] for each in at)), lams[loose]
        slopes = penalty.into_domain(at.correlations, shrink[loose], lams)
        if free is not None:
            slopes = slopes - free.expand(free.project(slopes))
        basis = _orthonormal(design.spectrum) * design.inverse_norms
        heights = _tilted(problem, at, basis, at.correlations - slopes, np.asarray).heights
        heights += np.vecdot(betas[loose], slopes) - penalty.conjugate(slopes, 0 * lams + 1, lams)
        dual[loose] = np.maximum(dual[loose], heights)
    return dual


def _orthonormal(spectrum: Spectrum) -> Floats:
    """Combinations of the unit columns that are orthonormal."""
    return spectrum.vectors / spectrum.values[:, None]


def _tilted(problem: Problem, at: Plane, basis: Floats, excess: Floats, part: Any) -> Plane:
    """The plane with `excess` taken off this `part` of its slope, by a step along the basis."""
    risk, design = problem.risk, problem.design
    assert isinstance(risk, SmoothRisk)
    moves = np.vstack([risk.moves(basis), risk.constant_moves / risk.response_norm])
    heights, changes = at.heights.copy(), risk.predictor(at.betas, at.intercepts)
    for point in range(len(changes)):
        eta = changes[point].copy()
        products, pull = risk.likelihood.hessian_product(eta, moves), np.zeros(len(moves))
        pull[: len(basis)] = basis @ excess[point]
        step = np.linalg.lstsq(products @ moves.T, pull, 1e-15)[0]
        changes[point] = step @ products
        small = risk.is_small(eta[None], (step @ moves)[None])[0]
        # Twice, since this tilt adds to the intercept's.
        heights[point] -= 2 * step @ pull if small else np.inf
    removed = risk.correlate(changes)
    left = np.abs(part((removed - excess) * design.inverse_norms)).max(axis=1, initial=0.0)
    unit = problem.loss_scale / problem.response_norm
    heights[left > 1e-3 * CANCELLING * unit] = -np.inf
    return at._replace(heights=heights, correlations=at.correlations - removed)
