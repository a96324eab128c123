"""Newton's method from products with X alone, for a penalty that is a sum over blocks.

Conjugate gradients solve for each step, on the coefficients that are off the penalty's kinks. The
step is searched along w = c·β + λ·∂P(β), of which β is the proximal point (Robinson's normal map).
So a coefficient stops at a kink, and does not swing across a sharp bend.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from convexreg.arrays import Floats, Indices, ratio
from convexreg.atoms.profile import pointer, shrink
from convexreg.certificate.assessment import allowance_of
from convexreg.design import Design
from convexreg.errors import SolverError
from convexreg.jit import njit
from convexreg.model import Problem, Solution
from convexreg.model.smooth import SmoothRisk
from convexreg.penalties.blocks import Blocks
from convexreg.solvers.irls.trail import miss
from convexreg.tolerances import CANCELLING, EXACT_KKT, ROUNDING

#: The most columns of a sparse or wide X whose Hessian is worth forming.
MAX_DENSE_COLUMNS = 1000
#: The most steps at one λ; and for one step, the most products and lengths.
MAX_STEPS, MAX_PRODUCTS, MAX_TRIALS = 200, 500, 6
#: λ falls by no more than this at a time, so that few columns enter at once.
LARGEST_FALL = 0.5
#: The KKT residual that makes a single fit exact, with a gap to match.
EXACT_TARGET = 1e-11
#: The relative size of the misses at which λ may fall further.
NEAR = 3e-2


def takes(problem: Problem) -> bool:
    penalty, simple = problem.penalty, problem.closed_form or problem.by_tangent
    if not simple or problem.constraints or penalty.blocks() is None:
        return False
    return penalty.convex and penalty.basis is None


def is_large_and_sparse(design: Design) -> bool:
    return sparse.issparse(design.centred.rows) and design.p > MAX_DENSE_COLUMNS


class Fit(NamedTuple):
    """At the best intercept."""

    beta: Floats
    intercept: float
    eta: Floats
    loss: float


class Continuation:
    """From the fit at one positive λ to that at any other."""

    def __init__(self, problem: Problem, start: Floats | None = None) -> None:
        blocks, design = problem.penalty.blocks(), problem.design
        assert blocks is not None
        self.problem, self.design, self.penalty = problem, design, problem.penalty
        self.risk = problem.risk if isinstance(problem.risk, SmoothRisk) else None
        self.blocks, self.profile = blocks, pointer(problem.penalty.profile)
        sizes, self.labels = np.diff(blocks.starts), np.empty(design.p, np.intp)
        self.labels[blocks.columns] = np.arange(len(sizes)).repeat(sizes)
        self.grouped = len(sizes) < design.p
        #: The squared length of each block's longest column.
        self.squares = np.maximum.reduceat(design.lengths[blocks.columns], blocks.starts[:-1]) ** 2
        self.fit = Fit(np.zeros(design.p), problem.risk.null_intercept, design.response, np.inf)
        self.fit = self._fit(self.fit.beta if start is None else start)
        self.correlations = self._correlations(self.fit)
        self.lam = self.penalty.dual_norm(self.correlations[None])[0]
        self.earlier: tuple[float, Floats] | None = None
        self.damping, self.steps, self.products = 1e-2, 0, 0

    def to(self, lam: float, target: float = EXACT_TARGET) -> Solution:
        self.steps, self.products, target = 0, 0, max(target, EXACT_TARGET)
        with np.errstate(all="ignore"):
            if lam < LARGEST_FALL * self.lam:
                stages = int(np.log(lam / self.lam) / np.log(LARGEST_FALL))
                for stage in np.geomspace(self.lam, lam, stages + 2)[1:-1]:
                    self._converge(stage, np.inf)
            self._converge(lam, target)
        return self._solution()

    def _solution(self) -> Solution:
        intercept = self.fit.intercept if self.problem.risk.has_intercept else None
        return Solution(self.fit.beta, self.lam, intercept, iterations=self.steps)

    def _converge(self, lam: float, target: float) -> None:
        """To this KKT residual; or if it is infinite, only near the fit."""
        self._extrapolate(lam)
        least = np.inf
        for _ in range(MAX_STEPS):
            system, kkt = System(self), self._kkt()
            # Where the penalty bends sharply, the KKT residual overlooks a miss that the gap sees.
            kkt = max(kkt, 1e-3 * system.error)
            if system.error <= NEAR if target == np.inf else kkt <= target:
                return
            if least / 2 < kkt <= EXACT_KKT:  # only rounding is left
                return
            least, enough = min(least, kkt), min(0.1 * target / kkt, 0.1)
            damping = self.damping * system.error
            self._search(system, *system.solve(damping, np.clip(system.error**0.5, enough, 0.1)))
        raise SolverError("its steps did not converge")

    def _extrapolate(self, lam: float) -> None:
        """Along the line through the last two fits, in ln λ, if that lowers the objective."""
        last, beta, earlier, self.lam = self.lam, self.fit.beta, self.earlier, lam
        self.earlier = (last, beta) if last else None
        if earlier is None or earlier[0] == last:
            return
        guess = beta + (beta - earlier[1]) * (np.log(lam / last) / np.log(last / earlier[0]))
        guess *= np.bincount(self.labels, guess * beta)[self.labels] > 0
        self._accept(self._fit(guess), 0.0)

    def _kkt(self) -> float:
        allowance, lams = allowance_of(self.problem, self._solution()), np.array([self.lam])
        return self.penalty.kkt(self.fit.beta[None], self.correlations[None], lams, allowance)[0]

    def _search(self, system: System, change: Floats, gain: float) -> None:
        """Shorten the change of w until the objective falls. A short step raises the damping."""
        length = 1.0
        for _ in range(MAX_TRIALS):
            if self._accept(self._fit(system.moved(length * change)[0]), 1e-4 * length * gain):
                break
            length /= 3
        self.damping = max(self.damping / 3 if length == 1 else self.damping / length, 1e-6)
        self.steps, self.products = self.steps + 1, self.products + system.products

    def _accept(self, trial: Fit, gain: float) -> bool:
        """Move there, if the objective falls by so much or by what rounding hides."""
        costs = self.lam * self.penalty.value(np.array([self.fit.beta, trial.beta]))
        before, after = self.fit.loss + costs[0], trial.loss + costs[1]
        if not after <= before - gain + 8 * ROUNDING * (abs(before) + self.problem.null_value):
            return False
        self.fit, self.correlations = trial, self._correlations(trial)
        return True

    # The loss. For least squares, η is the residual.

    def _fit(self, beta: Floats) -> Fit:
        if (risk := self.risk) is None:
            residual = self.design.response - self.design.fitted(beta)
            return Fit(beta, 0.0, residual, float(residual @ residual) / 2)
        intercept = self.fit.intercept
        eta = risk.predictor(beta[None], np.array([intercept]))[0]
        shift = risk.best_shift(eta) if risk.has_intercept else 0.0
        eta += shift
        return Fit(beta, intercept + shift, eta, float(risk.likelihood.values(eta[None])[0]))

    def _correlations(self, fit: Fit) -> Floats:
        if self.risk is None:
            return self.design.correlate(fit.eta)
        return self.risk.correlate(self.risk.likelihood.residuals(fit.eta[None]))[0]

    def hessian(self) -> tuple[Callable[[Floats], Floats], float]:
        """Its product with a change in the design's fitted values, and its usual eigenvalue."""
        if self.risk is None:
            return np.asarray, 1.0
        return self.risk.hessian_in_fitted(self.fit.eta)


class System:
    """Newton's equations at a fit. H is the loss's Hessian over c, and J is c·dβ/dw.

    Scaled so that c = 1, the step √J·y has (√J·H·√J + I − J)·y = √J·misses. Its diagonal is near 1.
    """

    def __init__(self, at: Continuation) -> None:
        self.grouped, self.products = at.grouped, 0
        self.design, self.beta, order = at.design, at.fit.beta, at.blocks.columns
        self.penalty = at.blocks, at.profile, at.lam
        ordered, self.misses = np.empty((2, len(order)))
        miss(self.beta[order], at.correlations[order], *self.penalty, ordered)
        self.misses[order] = ordered
        self.hessian, curvature = at.hessian()
        self.stiffness = curvature * at.squares
        self.w = self.stiffness[at.labels] * self.beta + (at.correlations - self.misses)

        #: The blocks that may move.
        self.live = np.flatnonzero(np.bincount(at.labels[(self.beta != 0) | (self.misses != 0)]))

        # A coefficient that is about to enter, or to grow, takes its J from further out.
        ahead, across, along = self.moved(self.misses * (self.misses * self.beta >= 0))
        self.active = active = np.flatnonzero(along)
        self.labels, self.ahead = at.labels[active], ahead[active]
        self.across, self.along = across[active], along[active]
        self._root = self._power(0.5)
        self.units = self.stiffness[self.labels] ** -0.5
        self.pull, terms = (
            self._root(self.units * v[active]) for v in (self.misses, at.correlations)
        )
        floor = CANCELLING * at.problem.loss_scale**0.5
        #: The misses beside the correlations.
        self.error = min(np.linalg.norm(self.pull) / (np.linalg.norm(terms) + floor), 1.0)

    def moved(self, change: Floats) -> tuple[Floats, Floats, Floats]:
        """β after this change of w, and J's eigenvalues there: across and along each block."""
        return _proximal(self.w + change, self.live, self.stiffness, self.beta, *self.penalty)

    def solve(self, damping: float, accuracy: float) -> tuple[Floats, float]:
        """The change of w, and the fall of the objective to first order."""
        design, active, units = self.design, self.active, self.units
        part = design if len(active) == design.p else design.restrict(active)

        def times(y: Floats) -> Floats:
            step, self.products = self._root(y), self.products + 1
            bent = units * part.correlate(self.hessian(part.fitted(units * step)))
            return y + self._root(bent + (damping - 1) * step)

        matrix = LinearOperator((len(active),) * 2, times, dtype=float)
        y = cg(matrix, self.pull, rtol=accuracy, maxiter=MAX_PRODUCTS)[0]
        change = np.zeros(design.p)
        change[active] = self._power(-0.5)(y) / units
        return change, float(y @ self.pull)

    def _power(self, exponent: float) -> Callable[[Floats], Floats]:
        """The product with this power of J."""
        ahead, labels, along = self.ahead, self.labels, self.along**exponent
        if not self.grouped:
            return partial(np.multiply, along)
        across = self.across**exponent
        radial = (along - across) * ratio(ahead, np.bincount(labels, ahead**2)[labels])
        return lambda v: across * v + radial * np.bincount(labels, ahead * v)[labels]


@njit(cache=True, error_model="numpy")
def _proximal(
    w: Floats,
    live: Indices,
    stiffness: Floats,
    near: Floats,
    blocks: Blocks,
    profile: Any,
    lam: float,
) -> tuple[Floats, Floats, Floats]:
    """The β with stiffness·β + λ·∂P(β) ∋ w, and the eigenvalues of stiffness·dβ/dw."""
    beta, across, along = np.zeros(len(w)), np.zeros(len(w)), np.zeros(len(w))
    for block in live:
        first, end, level = blocks.starts[block], blocks.starts[block + 1], blocks.weights[block]
        squares, before, level = 0.0, 0.0, lam * level
        for k in range(first, end):
            j = blocks.columns[k]
            beta[j] = np.copysign(max(abs(w[j]) - lam * blocks.l1[k], 0.0), w[j])
            squares, before = squares + beta[j] ** 2, before + near[j] ** 2
        curvature, norm = stiffness[block] + lam * blocks.l2[first], np.sqrt(squares)
        kept, bend = 1.0, 0.0
        if level > 0:
            size, free = 0.0, norm / curvature
            if norm > profile(1, 0.0, level, blocks.a, blocks.b):
                size = shrink(profile, free, curvature, level, blocks.a, blocks.b, np.sqrt(before))
            kept, bend = size / free if size else 0.0, profile(2, size, level, blocks.a, blocks.b)
        for k in range(first, end):
            j = blocks.columns[k]
            if kept > 0 and (beta[j] != 0 or blocks.l1[k] == 0):
                across[j] = stiffness[block] * kept / curvature
                along[j] = stiffness[block] / (curvature + bend)
            beta[j] = beta[j] * kept / curvature + 0.0
    return beta, across, along
