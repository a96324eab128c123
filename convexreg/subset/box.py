"""Big-M: bounds on the coefficients that are proved to hold at the best subset."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Mask
from convexreg.problem.regression import Problem

MARGIN = 1 + 1e-6  # so that a bound that is attained is not lost to rounding


@dataclass(frozen=True)
class Box:
    """lower ≤ β ≤ upper, for the standardized coefficients of a chosen group.

    It holds every optimum whose objective is at most `ceiling`. That is inf if it always does,
    and −inf for a user's bound that nothing proves.
    """

    lower: Floats
    upper: Floats
    ceiling: float


class NoBoxError(ValueError):
    """Nothing bounds the coefficients."""


def coefficient_box(
    problem: Problem, ridge: float, big_m: Floats | None, free: Mask, ceiling: float
) -> Box:
    """The proved box, cut down to the user's `big_m` if there is one. `free` columns need none."""
    design = problem.design
    lower, upper, ceiling = _from_the_loss(problem, ridge, ceiling)
    if problem.rows is not None and (ceiling < np.inf or np.isinf(upper).any()):
        least, most = _from_the_constraints(problem)
        if np.isfinite(most - least)[~free].all():
            lower, upper, ceiling = least, most, np.inf
    if big_m is not None:
        given = big_m / design.to_user
        if np.any((given < np.maximum(-lower, upper)) & ~free):
            ceiling = -np.inf
        lower, upper = np.maximum(lower, -given), np.minimum(upper, given)
    if np.isinf(upper - lower)[~free].any():
        raise NoBoxError(
            f"The columns have rank {design.spectrum.rank} of {design.p}, so no bound on the "
            "coefficients can be derived for the mixed-integer problem. Add a ridge term, bound "
            "them by linear constraints, or give big_m."
        )
    return Box(np.where(free, -np.inf, lower), np.where(free, np.inf, upper), ceiling)


def _from_the_loss(problem: Problem, ridge: float, ceiling: float) -> tuple[Floats, Floats, float]:
    """The box around an ellipsoid in the norm of A = Z'Z + 2·ridge·I, with β̂ = A⁻¹Z'y.

    On any support, the optimum is the projection of β̂ on a convex set. If that set holds 0, the
    projection lies in the ball with diameter from 0 to β̂. If not, only its objective bounds it.
    """
    design = problem.design
    live, spectrum = design.norms > 0, design.spectrum
    if not ridge and not design.full_rank:
        return np.where(live, -np.inf, 0), np.where(live, np.inf, 0), np.inf
    if ridge:
        factor = spectrum.values[:, None] * spectrum.vectors * design.norms
        _, values, vectors = np.linalg.svd(factor, full_matrices=False)
        root = vectors / np.sqrt(values**2 + 2 * ridge)[:, None]
        outside = (1 - (vectors**2).sum(axis=0)).clip(min=0) / (2 * ridge)
    else:
        root, outside = spectrum.vectors / spectrum.values[:, None] * design.inverse_norms, 0.0
    reach = np.sqrt((root**2).sum(axis=0) + outside)  # √(A⁻¹)ⱼⱼ
    coordinates = root @ design.xty if ridge else spectrum.projection
    best, explained = coordinates @ root, coordinates @ coordinates
    if holds_zero(problem):
        centre, radius, ceiling = best / 2, explained**0.5 / 2, np.inf
    else:
        ceiling = max(ceiling, 4 * problem.loss_size)
        centre, radius = best, (2 * (ceiling - design.null_loss) + explained) ** 0.5
    return centre - MARGIN * radius * reach, centre + MARGIN * radius * reach, ceiling


def holds_zero(problem: Problem) -> bool:
    """Whether β = 0 is known to meet the user's constraints."""
    if not problem.constraints:
        return True
    declared = problem.constraints.declare(cp.Constant(np.zeros(problem.design.p)))
    with np.errstate(all="ignore"):
        return all(not each.variables() and np.max(each.violation()) == 0 for each in declared)


def _from_the_constraints(problem: Problem) -> tuple[Floats, Floats]:
    """The range of each coefficient under the linear constraints, by linear programs."""
    from scipy.optimize import linprog

    rows, p = problem.rows, problem.design.p
    assert rows is not None
    matrix = (rows.matrix * (1 / problem.design.to_user)).tocsr()  # in the user's units
    sides = [(matrix[part], rows.bound[part]) for part in (~rows.equality, rows.equality)]
    ends = np.array([[-np.inf], [np.inf]]).repeat(p, axis=1)
    for column in range(p):
        for end, sign in enumerate((1, -1)):
            cost = sign * np.eye(1, p, column)[0]
            found = linprog(cost, *sides[0], *sides[1], bounds=(None, None))
            if found.status == 0:
                ends[end, column] = found.x[column] / problem.design.to_user[column]
    return ends[0], ends[1]
