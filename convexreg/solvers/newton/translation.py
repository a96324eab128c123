"""Between a recognized problem and the arrays of a method that works on atoms."""

from __future__ import annotations

import numpy as np

from convexreg.model import Part, Problem, Solution
from convexreg.model.terms import NO_BUDGET
from convexreg.solvers.newton.multipliers import Iterate, Scales
from convexreg.solvers.systems import MAX_DENSE_ORDER


def too_large(problem: Problem) -> str | None:
    design = problem.design
    if problem.risk.is_sparse:
        return None
    if min(design.n, design.p) > MAX_DENSE_ORDER or not design.can_factor:
        return "X is too large for it to factor"
    return None


def scales_of(problem: Problem, weakest: float = 1.0) -> Scales:
    """`weakest` is the least singular value of the design, with unit columns."""
    design, norm = problem.design, problem.response_norm
    size = problem.risk.points(np.zeros((1, design.p)), None).shape[1]
    lengths = np.append(design.lengths, design.centred.total_weight**0.5)[:size]
    curvature = 2 * problem.objective_scale / norm**2
    return Scales(lengths, norm, curvature, min(1e-10, 1e-3 * weakest**2))


def solved_parts(problem: Problem, level: float) -> list[Part]:
    parts = (part.as_solved() for part in problem.parts(level))
    return [Part(part.function, "lam", 0.0) if part.level == NO_BUDGET else part for part in parts]


def first_reported(problem: Problem) -> int:
    """A differentiable loss's dual vector is the residual, which the certificate finds itself."""
    return int(not problem.risk.has_dual)


def as_solution(problem: Problem, point: Iterate) -> Solution:
    p, count, constraints = problem.design.p, 1 + len(problem.terms), problem.constraints
    duals = [np.concatenate([*part, []]) for part in point.duals]
    return Solution(
        point.x[:p],
        lam=point.prices[problem.varied_part],
        intercept=problem.risk.intercepts(point.x),
        duals=constraints.multipliers(duals[count:], point.prices[count:]) if constraints else None,
        prices=point.prices[:count],
        subgradients=np.concatenate(duals[first_reported(problem) :]),
        iterations=point.steps,
    )
