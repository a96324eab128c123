"""Newton's method on the residual, for a smooth penalty on wide data.

With u = r/λ, the optimum has Zβ + λu = y and φ′(β) = Z'u. Each step solves with λI + Z·W·Z', where
W is the inverse of φ″, so it takes time linear in p. A proximal term keeps W finite where φ is
straight, which makes this the semismooth Newton augmented Lagrangian of Li, Sun and Toh (2018).
On a thin X conjugate gradients take the place of the factor.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from convexreg.arrays import EPSILON, Floats
from convexreg.atoms.profile import pointer, shrink
from convexreg.design import iterative
from convexreg.errors import SolverError
from convexreg.jit import njit
from convexreg.model import Problem, Solution
from convexreg.solvers.base import NOT_PLAIN, Solver
from convexreg.solvers.krylov import least_squares
from convexreg.threads import one_blas_thread, product
from convexreg.tolerances import CANCELLING, EXACT_KKT

MAX_STEPS = 500
#: The change in a correlation, relative to a typical one, that counts as none.
TOLERANCE = 1e-11
#: The proximal term is weaker than the loss by these factors: at a cold start, a warm one, the end.
COLD, WARM, WEAKEST = 1.0, 1e4, 1e7


class Woodbury(Solver):
    name = "woodbury"
    exact = reaches_zero = True

    def unsuited(self, problem: Problem) -> str | None:
        if not problem.plain:
            return NOT_PLAIN
        penalty, design = problem.penalty, problem.design
        if penalty.separable or penalty.elastic is not None or penalty.blocks() is None:
            return "it needs a smooth penalty on each coefficient"
        if design.p <= len(design.response):
            return "it needs more columns than rows"
        if not (design.factor_fits or iterative.is_thin(design)):
            return "it needs a dense copy of X"
        return "it takes no constraints" if problem.constraints else None

    def needs_search(self, problem: Problem) -> bool:
        return True

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        return Solution.join(list(map(self.follower(problem, **options), levels.tolist())))

    def follower(self, problem: Problem, **options: Any) -> Callable[[float], Solution]:
        self.refuse_options(options)
        design, thin = problem.design, iterative.is_thin(problem.design)
        whole = iterative.Scaled(design, np.ones(design.p)) if thin else design.matrix()
        newton = _Newton(problem, whole, design.response)

        def solve_at(lam: float) -> Solution:
            method = newton
            if lam == 0 and thin:
                method = _Newton(problem, whole, design.fitted(least_squares(design)))
            elif lam == 0:  # orthonormal rows that span Z's, so that the equations can be met
                found = design.spectrum
                rows, fitted = found.vectors * design.lengths, found.projection / found.values
                method = _Newton(problem, rows, fitted)
            with one_blas_thread(but_for_large_products=True), np.errstate(all="ignore"):
                betas = method.solve(lam)[None]
            if problem.penalty.null_space is not None:  # no λ gives their conditions any leeway
                betas = betas + problem.free_step(design.evaluate(betas)[1])
            return Solution(betas, lam, iterations=method.steps)

        return solve_at


class _Point(NamedTuple):
    dual: Floats  # u
    slopes: Floats  # Z'u
    beta: Floats  # at which φ plus the proximal term has those slopes
    leeway: Floats  # W


class _Newton:
    """Solves at one λ after another, each from the answer before."""

    def __init__(self, problem: Problem, rows: Any, response: Floats) -> None:
        blocks = problem.penalty.blocks()
        assert blocks is not None
        self.rows, self.response, dense = rows, response, isinstance(rows, np.ndarray)
        self.scaled = np.empty_like(rows) if dense else None
        self.penalty = pointer(problem.penalty.profile), blocks.weights, blocks.a, blocks.b
        self.lengths = (
            np.sqrt(np.einsum("ij,ij->j", rows, rows)) if dense else rows.design.norms + 0
        )
        self.lengths[self.lengths == 0] = self.lengths.max() or 1.0
        self.y_norm = float(np.linalg.norm(response))
        self.usual_lam = problem.loss_scale / problem.penalty_scale
        self.usual_lam *= (self.y_norm / problem.response_norm) ** 2
        self.beta, self.steps = np.zeros(rows.shape[1]), 0
        #: The last two λ, and u at each.
        self.history: list[tuple[float, Floats]] = []

    def solve(self, lam: float) -> Floats:
        self.steps, centre = 0, self.beta
        if self.y_norm == 0:
            return centre
        dual, weakness = self._start(lam)
        stiffness = self._stiffness(lam, dual, weakness)
        point = self._point(dual, dual @ self.rows, centre, stiffness, centre)
        previous, factor, leeway, polishes = np.inf, None, point.leeway, 0
        while self.steps < MAX_STEPS:
            self.steps += 1
            excess = self.rows @ point.beta + lam * point.dual - self.response
            if factor is None:
                factor, leeway = self._factor(lam, point.leeway), point.leeway
            step = -factor(excess)
            change = step @ self.rows
            changes = np.abs(change) / self.lengths
            drifts = np.abs(point.beta - centre) * stiffness / self.lengths
            size, drift, own = changes.max(), drifts.max(), np.abs(point.slopes) / self.lengths
            typical = float(np.sqrt(own @ own / len(own)))
            if not max(size, drift) > TOLERANCE * typical:
                # Where φ is flat at 0, some slopes are far below the others and need more digits.
                polishes += 1
                if (
                    polishes > 8
                    or (changes + drifts <= EXACT_KKT * (own / 3 + CANCELLING * typical)).all()
                ):
                    break
            point, whole = self._search(
                lam, point, float(excess @ step), step, change, centre, stiffness
            )
            if not whole or size > 0.2 * previous:
                factor = None
            previous = size
            if whole and size < max(drift, TOLERANCE * typical):
                centre, weakness = point.beta, min(10 * weakness, WEAKEST)
                stiffness, previous = self._stiffness(lam, point.dual, weakness), np.inf
                point = self._point(point.dual, point.slopes, centre, stiffness, centre)
                factor = None if (point.leeway > 2 * leeway).any() else factor
        # A linear last step meets the equations to rounding, which a proximal one would amplify.
        self.beta = point.beta + leeway * change
        if not np.isfinite(self.beta.sum()):
            raise SolverError("its steps diverged")
        self.history = [*self.history[-1:], (lam, point.dual + step)]
        return self.beta

    def _start(self, lam: float) -> tuple[Floats, float]:
        if not self.history or not 0.01 < lam / self.history[-1][0] < 100:
            self.beta = np.zeros_like(self.beta)
            return self.response / (lam + self.usual_lam), COLD
        (before, earlier), (last, dual) = self.history[0], self.history[-1]
        if before != last and abs(trend := np.log(lam / last) / np.log(last / before)) < 2:
            return dual + trend * (dual - earlier), WARM
        return dual * min(last / lam, 1.0), WARM if 0.5 < lam / last < 2 else WARM**0.5

    def _stiffness(self, lam: float, dual: Floats, weakness: float) -> Floats:
        """The proximal term's curvature. ‖y‖/‖u‖ is λ where that is large, but never falls to 0."""
        level = self.y_norm / (float(np.linalg.norm(dual)) or self.y_norm / self.usual_lam)
        return self.lengths**2 / (weakness * min(level, 1e3 * (lam + self.usual_lam)))

    def _point(
        self, dual: Floats, slopes: Floats, centre: Floats, stiffness: Floats, near: Floats
    ) -> _Point:
        return _Point(dual, slopes, *_proximal(*self.penalty, slopes, centre, stiffness, near))

    def _factor(self, lam: float, leeway: Floats) -> Callable[[Floats], Floats]:
        """Solves with λI + Z·W·Z'."""
        if self.scaled is None:
            return iterative.Scaled(self.rows.design, np.sqrt(leeway)).row_solver(lam)
        scaled = np.multiply(self.rows, np.sqrt(leeway), out=self.scaled)
        matrix = product(scaled, scaled.T, True)
        for ridge in (10 * EPSILON, 1e-12, 1e-8):
            shift = lam + ridge * matrix.diagonal().max() or 1.0
            factor, failed = dpotrf(matrix + shift * np.eye(len(matrix)), lower=True, clean=False)
            if not failed:
                break
        else:
            raise SolverError("its steps diverged")
        return lambda right: dpotrs(factor, right, lower=True)[0]

    def _search(
        self,
        lam: float,
        start: _Point,
        first: float,
        step: Floats,
        change: Floats,
        centre: Floats,
        stiffness: Floats,
    ) -> tuple[_Point, bool]:
        """Shorten the step until the dual objective, of slope `first` at the start, levels out.

        Says whether the whole step would do.
        """
        rounding = np.abs(start.beta) + start.leeway * np.abs(start.slopes)
        noise, length = 100 * EPSILON * float(rounding @ np.abs(change)), 1.0
        for _ in range(60):
            moved = start.dual + length * step, start.slopes + length * change
            point = self._point(*moved, centre, stiffness, start.beta)
            # By differences, since y's own rounding would drown the last steps.
            last = first + float(lam * length * step @ step + (point.beta - start.beta) @ change)
            if last <= noise - 0.5 * first:
                break
            length *= max(first / (first - last), 0.3) if last < np.inf else 0.1
        return point, length == 1


@njit(cache=True, error_model="numpy")
def _proximal(
    profile: Any,
    weights: Floats,
    a: float,
    b: float,
    slopes: Floats,
    centre: Floats,
    stiffness: Floats,
    near: Floats,
) -> tuple[Floats, Floats]:
    """The β with φ′(β) + stiffness·(β − centre) = slopes, and its derivative in the slopes."""
    beta, leeway = np.empty(len(slopes)), np.empty(len(slopes))
    for j in range(len(slopes)):
        free, curvature = centre[j] + slopes[j] / stiffness[j], stiffness[j]
        size = abs(free)
        if weights[j] > 0:
            size = shrink(profile, size, curvature, weights[j], a, b, abs(near[j]))
            curvature += profile(2, size, weights[j], a, b)
        beta[j], leeway[j] = np.copysign(size, free), 1 / curvature
    return beta, leeway
