"""Ridge and least squares, in both forms, from one singular value decomposition.

One large ridge fit at a given λ takes a Cholesky factor instead.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from convexreg.arrays import Floats
from convexreg.certificate import assess
from convexreg.design import Design
from convexreg.design.iterative import Scaled
from convexreg.model import Problem, Solution
from convexreg.penalties.elastic import ridge_spectrum
from convexreg.solvers.base import NOT_PLAIN, Solver
from convexreg.threads import one_blas_thread

#: With fewer rows or columns than this, the spectrum costs too little to avoid.
MIN_ORDER = 300
#: The most that the trace of a Gram matrix may be, over λ, for its Cholesky factor to serve.
MAX_CONDITION = 1e10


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

        if len(levels) == 1 and takes_cholesky(problem):
            found = _by_cholesky(design, l2, levels[0])
            if found is not None and assess(problem, levels, found).exact[0]:
                return found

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


def spectrum_is_cheap(design: Design) -> bool:
    known = design.last_ridge is not None or "spectrum" in design.__dict__
    return known or min(len(design.response), design.p) < MIN_ORDER


def takes_cholesky(problem: Problem) -> bool:
    """Whether one ridge fit does without the spectrum."""
    design = problem.design
    if problem.form == "t" or problem.penalty.null_space is not None or spectrum_is_cheap(design):
        return False
    return design.n_responses == 1 and design.factor_fits


def ridge_cholesky(design: Design, l2: Floats, lam: float) -> tuple[Any, Floats] | None:
    """A = Z/√l2, and the lower factor of the smaller of A'A + λI and AA' + λI, if that is safe."""
    scales = l2**-0.5
    if not np.square(design.norms * scales).sum() < MAX_CONDITION * lam:
        return None
    if design.p > len(design.response):
        matrix, gram = design.with_row_gram(scales)
    else:
        matrix, gram = Scaled(design, scales), design.gram()
        gram *= scales
        gram *= scales[:, None]
    gram.flat[:: len(gram) + 1] += lam
    with one_blas_thread():  # SciPy's pool would compete with NumPy's
        factor, failed = dpotrf(gram.T, lower=True, clean=False, overwrite_a=True)
    return None if failed else (matrix, factor)


def _by_cholesky(design: Design, l2: Floats, lam: float) -> Solution | None:
    """With one step of refinement."""
    if (found := ridge_cholesky(design, l2, lam)) is None:
        return None
    (matrix, factor), scales = found, l2**-0.5

    def solve(right_side: Floats) -> Floats:
        return dpotrs(factor, right_side, lower=True)[0]

    if len(factor) < design.p:
        dual = solve(design.response)
        dual += solve(design.response - matrix @ (dual @ matrix) - lam * dual)
        return Solution(dual @ matrix * scales, lam)
    beta = solve(design.xty * scales) * scales
    excess = design.evaluate(beta[None])[1][0] - lam * l2 * beta
    return Solution(beta + solve(excess * scales) * scales, lam)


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
