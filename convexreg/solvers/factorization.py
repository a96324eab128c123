"""Ridge and least squares, in both forms, from one singular value decomposition."""

from __future__ import annotations

from typing import Any

import numpy as np

from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.model import Problem, Solution
from convexreg.penalties.elastic import ridge_spectrum
from convexreg.solvers.base import NOT_PLAIN, Solver


class Factorization(Solver):
    name = "factorization"
    exact = True

    def unsuited(self, problem: Problem) -> str | None:
        if not problem.plain:
            return NOT_PLAIN
        if problem.penalty.elastic is None or problem.penalty.elastic[0] is not None:
            return "it needs a ridge penalty, or none"
        return "it takes no constraints" if problem.constraints else None

    def slow(self, problem: Problem, points: int) -> bool:
        return not problem.terms[0].penalty.convex

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        self.refuse_options(options)
        assert problem.penalty.elastic is not None
        design, l2 = problem.design, problem.penalty.elastic[1]
        if l2 is None:
            lams = levels * (problem.form == "lam")
            return Solution(_least_squares(design)[None].repeat(len(levels), axis=0), lams)

        spectrum, scales = ridge_spectrum(design, l2)
        squares, pulls = spectrum.values**2, spectrum.values * spectrum.projection
        lams = levels if problem.form == "lam" else budget_multipliers(squares, pulls, levels)
        betas = spectrum.combine(pulls / (squares + lams[:, None]))
        betas *= scales
        if problem.penalty.null_space is not None:
            betas += problem.free_step(design.evaluate(betas)[1])
        if not lams.all() and design.full_rank:
            betas[lams == 0] = _least_squares(design)  # the same, but accurate in any units
        return Solution(betas, lams)


def _least_squares(design: Design) -> Floats:
    return design.spectrum.solution * design.inverse_norms


def budget_multipliers(squares: Floats, pulls: Floats, budgets: Floats) -> Floats:
    """The λ ≥ 0 at which ½‖z(λ)‖² = t, where z(λ) = pulls / (squares + λ).

    1/‖z(λ)‖ is concave and nearly linear, so Newton's method on it rises to the root from 0.
    """
    radii, lams = np.sqrt(2 * budgets), np.zeros(len(budgets))
    if not pulls.any():
        return lams
    for _ in range(100):
        shifted = squares + lams[:, None]
        z = pulls / shifted
        total = np.vecdot(z, z)
        excess = np.sqrt(total) / radii - 1
        if not np.count_nonzero(short := excess >= 1e-14):
            break
        lams += short * excess * total / np.vecdot(z, z / shifted)
    return lams
