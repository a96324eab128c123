"""Big-M: bounds on the coefficients that are proved to hold at the best subset."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from convexreg.arrays import Floats
from convexreg.design import Design, Spectrum

if TYPE_CHECKING:
    from convexreg.subset.problem import SubsetProblem

MARGIN = 1e-6  # so that a bound that is attained is not lost to rounding
IDENTIFIED = 1e-12  # the most of an axis, squared, that rounding puts outside the row space


@dataclass(frozen=True)
class Box:
    """lower ≤ β ≤ upper, for the standardized coefficients of a chosen group.

    It holds every optimum whose loss and ridge term are at most `ceiling`. That is inf if it
    always does, and −inf for a user's bound that nothing proves.
    """

    lower: Floats
    upper: Floats
    ceiling: float


class NoBoxError(ValueError):
    """Nothing bounds the coefficients."""


class FullFit:
    """The unconstrained fit β̂ on all columns, and the level sets of the objective around it.

    The loss and the ridge term are `least` + ½‖β − β̂‖² in the norm of A = Z'Z + 2·ridge·I.
    """

    def __init__(self, design: Design, ridge: float) -> None:
        #: [R, q] with loss = ½‖q − Rβ‖². QR keeps the digits that a Gram matrix would lose.
        self.factor = factor = design.factor()
        #: The loss that is left with no ridge term; 0 for wide data.
        self.noise = 0.5 * float(np.sum(factor[design.p :, -1] ** 2))
        self.lengths = np.sqrt(design.inverse_norms**-2 + 2 * ridge)
        if ridge:
            factor = np.vstack([factor, (2 * ridge) ** 0.5 * np.eye(design.p, design.p + 1)])
        #: The same with the ridge term.
        self.stacked = factor
        spectrum = Spectrum.of_matrix(factor[:, :-1] / self.lengths, factor[:, -1], design.n)
        self.beta, self.least = spectrum.solution / self.lengths, spectrum.least_loss
        self.explained = 0.5 * float(spectrum.projection @ spectrum.projection)
        #: √(A⁺)ⱼⱼ. It bounds βⱼ only if the data identify βⱼ.
        self.spread = np.linalg.norm(spectrum.vectors.T / spectrum.values, axis=1) / self.lengths
        self.identified = (spectrum.vectors**2).sum(axis=0) > 1 - IDENTIFIED

    def half_widths(self, excess: float) -> Floats:
        """How far each βⱼ can be from β̂ⱼ at an objective of `least` + `excess`."""
        return (1 + MARGIN) * (2 * excess) ** 0.5 * self.spread


def coefficient_box(problem: SubsetProblem, excess: float | None) -> Box:
    """Where all that is known meets: the objective's level set, the constraints and `big_m`.

    `excess` is how far the objective may be above the full fit's; None for any optimum.
    """
    free, (lower, upper), ceiling = problem.free, problem.ranges, np.inf
    if problem.loss.squared:
        lower, upper, ceiling = _level_set(problem, excess)
    if problem.big_m is not None:
        given = problem.big_m / problem.design.to_user
        if np.any((given < np.maximum(-lower, upper)) & ~free):
            ceiling = -np.inf
        lower, upper = np.maximum(lower, -given), np.minimum(upper, given)
    if np.isinf(upper - lower)[~free].any():
        reason, remedy = "The loss is not the squared one", "Bound"
        if problem.loss.squared:
            reason = f"The columns have rank {problem.design.spectrum.rank} of {len(free)}"
            remedy = "Add a ridge term, bound"
        raise NoBoxError(
            f"{reason}, so no bound on the coefficients can be derived for the mixed-integer "
            f"problem. {remedy} them by linear constraints, or give big_m."
        )
    return Box(np.where(free, -np.inf, lower), np.where(free, np.inf, upper), ceiling)


def _level_set(problem: SubsetProblem, excess: float | None) -> tuple[Floats, Floats, float]:
    """The ranges, narrowed by the squared loss; and the `ceiling` up to which they hold."""
    full, ceiling = problem.full_fit, np.inf
    lower, upper = least, most = problem.ranges

    def meet(centre: Floats, excess: float) -> tuple[Floats, Floats]:
        widths = np.where(full.identified, full.half_widths(excess), np.inf)
        return np.maximum(lower, centre - widths), np.minimum(upper, centre + widths)

    if problem.holds_zero and problem.plain:
        # On any support, the optimum is the projection of β̂ on a convex set. As that set holds
        # 0, the projection lies in the ball with diameter from 0 to β̂.
        lower, upper = meet(full.beta / 2, full.explained / 4)
    elif excess is None:
        excess = 4 * problem.loss_scale
    if excess is not None:
        (lower, upper), ceiling = meet(full.beta, excess), full.least + excess
    untouched = np.all((lower == least) & (upper == most) | problem.free)
    return lower, upper, np.inf if untouched else ceiling


def coefficient_ranges(problem: SubsetProblem) -> Floats:
    """The least and the greatest βⱼ that the linear constraints allow, by linear programs.

    A constant column that they leave unbounded stays at 0.
    """
    from scipy.optimize import linprog

    design, rows = problem.design, problem.rows
    ends = np.array([[-np.inf], [np.inf]]).repeat(design.p, axis=1)
    if rows is not None:
        matrix = (rows.matrix * (1 / design.to_user)).tocsr()  # in the user's units
        parts = ~rows.equality & np.isfinite(rows.bound), rows.equality
        below, equal = ((matrix[part], rows.bound[part]) for part in parts)
        for column in range(design.p):
            for end, sign in enumerate((1, -1)):
                cost = sign * np.eye(1, design.p, column)[0]
                found = linprog(cost, *below, *equal, bounds=(None, None))
                if found.status == 0:  # its tolerances are absolute, and so is the margin
                    ends[end, column] = (found.x[column] - sign * MARGIN) / design.to_user[column]
    if not problem.penalty.ridge:
        ends[:, (design.norms == 0) & np.isinf(ends).any(axis=0)] = 0.0
    return ends
