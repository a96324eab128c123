"""The group lasso with several responses or classes, at the cost of one.

The Hessian of least squares is I ⊗ G, and that of the multinomial loss is near one such. The
penalty's is a multiple of I for each group, less one rank. So by Woodbury's identity a Newton step
needs two factors of the size of G, where a general solver needs one that is K times as wide.

Steps are taken in w = c·β + λ·∂P(β), of which β is a continuous function (Robinson's normal map),
so groups enter and leave by themselves. Anderson's mixing makes up for an inexact Hessian.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs

from convexreg.arrays import Floats, Indices, Mask, ratio
from convexreg.design.stacked import StackedDesign
from convexreg.errors import SolverError
from convexreg.model import Problem, Solution
from convexreg.model.responses import MultinomialRisk
from convexreg.penalties.blocks import linear
from convexreg.solvers.base import Solver
from convexreg.solvers.irls.columns import Columns
from convexreg.solvers.irls.matrix_free import is_large_and_sparse
from convexreg.threads import one_blas_thread
from convexreg.tolerances import ROUNDING

EXACT_TARGET = 1e-11
MAX_TURNS, DEPTH = 150, 16
#: A row's curvature is above its mean in some directions, where a step would overshoot.
STIFFENING = 1.5
#: The share of G's diagonal that is added, or steps between twin columns would have no bound.
#: It grows with each failure.
LEAST_RIDGE, MOST_RIDGE = 1e-6, 1e-2
#: The longest step in ln λ, and the shortest before it gives up.
LONGEST_STEP, SHORTEST_STEP = 0.2, 1e-3
#: Groups join the working set if they should be at least this near to entry.
NEAR_ENTRY = 0.85


class Kronecker(Solver):
    name = "kronecker"
    exact = stops_at_tol = True

    def unsuited(self, problem: Problem) -> str | None:
        design, penalty = problem.design, problem.penalty
        if design.n_responses == 1:
            return "it needs several responses or classes"
        if problem.constraints or not (problem.closed_form or problem.by_tangent):
            return "it takes no further terms or constraints"
        if _labels(problem) is None or penalty.basis is not None or penalty.profile is not linear:
            return "it needs a plain group lasso, whose groups hold all the responses"
        return None if problem.plain or problem.form == "lam" else "it takes no budget for classes"

    def slow(self, problem: Problem, points: int) -> bool:
        """Where the whole Hessian is small enough, it takes fewer steps."""
        shared, count = problem.design.shared, problem.design.n_responses
        width = count * min(shared.n, shared.p)
        if count == 1 or (problem.form == "t" and not problem.plain):
            return False
        if is_large_and_sparse(shared):  # where products are quicker than any factor
            return True
        return width < 600 if problem.plain else width * (1 + width / shared.n) < 3000

    def needs_search(self, problem: Problem) -> bool:
        return problem.plain

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        self.refuse_options(options)
        if not levels.all():
            raise SolverError("it needs a positive λ")
        walk = Walk(problem, EXACT_TARGET if len(levels) == 1 else self.path_target)
        return Solution(np.array([walk.to(lam) for lam in levels]), levels, iterations=walk.turns)

    def follower(self, problem: Problem, **options: Any) -> Callable[[float], Solution]:
        self.refuse_options(options)
        walk = Walk(problem, EXACT_TARGET)
        return lambda lam: Solution(walk.to(lam), lam, iterations=walk.turns)


def _labels(problem: Problem) -> Indices | None:
    """Each shared column's group, if the penalty is a sum of norms of whole columns."""
    design, blocks = problem.design, problem.penalty.blocks()
    assert isinstance(design, StackedDesign)
    if blocks is None or blocks.l1.any() or blocks.l2.any() or not design.is_whole:
        return None
    labels = np.empty(design.p, np.intp)
    labels[blocks.columns] = np.arange(len(blocks.weights)).repeat(np.diff(blocks.starts))
    tables = np.reshape([labels, design.factors], (2, design.n_responses, -1))
    return None if np.ptp(tables, axis=1).any() else labels[: design.shared.p]


class Knot(NamedTuple):
    """A fit: its coefficients and their correlations, each with a row for each response."""

    log: float
    pair: Floats


class Walk:
    """From one λ to any other, each from a line through the two fits before."""

    def __init__(self, problem: Problem, target: float) -> None:
        labels, blocks = _labels(problem), problem.penalty.blocks()
        assert labels is not None
        assert blocks is not None
        self.problem, self.target, self.labels, self.weights = (
            problem,
            target,
            labels,
            blocks.weights,
        )
        assert isinstance(problem.design, StackedDesign)
        self.design = problem.design
        self.shape, self.turns = (self.design.n_responses, len(labels)), 0
        risk, self.order = problem.risk, np.argsort(labels, kind="stable")
        pull = risk.null_correlations if isinstance(risk, MultinomialRisk) else self.design.xty
        null = np.reshape([0 * pull, pull], (2, *self.shape))
        self.top = float(ratio(self._norms(pull.reshape(self.shape)), self.weights).max()) or 1.0
        self.knots, self.step = [Knot(np.log(self.top), null)], LONGEST_STEP
        self.working: WorkingSet | None = None
        self.ridge = LEAST_RIDGE
        if problem.plain and len(labels) <= min(self.design.shared.n // 2, 1000):
            self.design.shared.gram()

    def to(self, lam: float) -> Floats:
        if lam >= self.top and self.weights.all():
            return np.zeros(self.design.p)
        with one_blas_thread(), np.errstate(all="ignore"):
            while True:
                last = self.knots[-1].log
                log = float(np.clip(np.log(lam), last - self.step, last + self.step))
                pair = self._solve(lam if log == np.log(lam) else np.exp(log), log)
                if pair is None:
                    if (step := abs(log - last) / 3) < SHORTEST_STEP:
                        raise SolverError("its steps did not converge")
                    self.step, self.working, self.ridge = (
                        step,
                        None,
                        min(100 * self.ridge, MOST_RIDGE),
                    )
                    continue
                self.knots = [self.knots[-1], Knot(log, pair)]
                self.step = min(1.5 * self.step, LONGEST_STEP)
                if log == np.log(lam):
                    return pair[0].ravel()

    def _solve(self, lam: float, log: float) -> Floats | None:
        (before, earlier), (last, pair) = self.knots[0], self.knots[-1]
        if abs(last - before) > abs(log - last) / 4:
            pair = pair + (pair - earlier) * ((log - last) / (last - before))
            pair[0] *= np.vecdot(pair[0].T, self.knots[-1].pair[0].T) > 0
        while True:
            used = self._norms(pair[0]) > 0
            levels = np.where(used, np.inf, ratio(self._norms(pair[1]), self.weights, np.inf))
            working = self._choose(levels, lam, log)
            beta, turns = working.converge(
                lam, pair[:, :, working.columns], self.target, self.ridge
            )
            self.turns += turns
            if beta is None:
                return None
            pair = np.zeros_like(pair)
            pair[0][:, working.columns] = beta
            pair[1] = working.all_correlations(pair[0])
            outside = np.delete(self._norms(pair[1]) - lam * self.weights, working.groups)
            if not (outside > 0).any():
                return pair

    def _choose(self, levels: Floats, lam: float, log: float) -> WorkingSet:
        needed, working = np.flatnonzero(levels >= min(lam, levels.max())), self.working
        if working is None or not np.isin(needed, working.groups).all():
            chosen = levels >= min(NEAR_ENTRY * lam, levels.max())
            chosen |= np.count_nonzero(chosen) > 0.7 * len(chosen)
            columns = self.order[chosen[self.labels[self.order]]]
            self.working = working = WorkingSet(self.problem, columns, self.labels, self.weights)
        return working

    def _norms(self, table: Floats) -> Floats:
        return np.sqrt(np.bincount(self.labels, np.vecdot(table.T, table.T)))


class WorkingSet:
    """Some whole groups of the shared columns, in the order of their groups."""

    def __init__(
        self, problem: Problem, columns: Indices, labels: Indices, weights: Floats
    ) -> None:
        self.columns = columns
        self.risk: Any = problem.risk
        assert isinstance(problem.design, StackedDesign)
        self.design = problem.design
        self.groups, self.starts, self.sizes = np.unique(labels[columns], True, return_counts=True)
        self.weights, self.factors = weights[self.groups], self.design.factors[columns]
        self.lengths, self.response_norm = self.design.lengths[columns], problem.response_norm
        self.log = np.inf
        if isinstance(self.risk, MultinomialRisk):
            self.products = Columns.of(self.risk.one_class, columns, None)
        else:
            self.gram = self.design.shared.gram(columns) * self.factors * self.factors[:, None]
            self.xty = self.design.xty.reshape(self.design.n_responses, -1)[:, columns]

    def norms(self, table: Floats) -> Floats:
        return np.sqrt(np.add.reduceat(np.vecdot(table.T, table.T), self.starts))

    def correlations(self, beta: Floats) -> Floats:
        if not isinstance(self.risk, MultinomialRisk):
            return self.xty - beta @ self.gram
        self.residuals = self.risk.likelihood.residuals(self._predictor(beta))
        products = self.products.correlate(self.residuals.reshape(len(beta), -1))
        return products[:, : beta.shape[1]] * self.factors

    def all_correlations(self, beta: Floats) -> Floats:
        """At the fit that `converge` gave."""
        if isinstance(self.risk, MultinomialRisk):
            return self.risk.correlate(self.residuals).reshape(beta.shape)
        return self.design.evaluate(beta.reshape(1, -1))[1].reshape(beta.shape)

    def converge(
        self, lam: float, pair: Floats, target: float, ridge: float
    ) -> tuple[Floats | None, int]:
        """The fit near this guess, or None; and how many gradients that took."""
        if isinstance(self.risk, MultinomialRisk) and abs(self.log - np.log(lam)) > LONGEST_STEP:
            self.gram, self.log = self._mean_hessian(pair[0]), np.log(lam)
        scales = np.maximum.reduceat(self.gram.diagonal(), self.starts)
        scales = np.where(scales > 0, scales, 1.0).repeat(self.sizes)
        levels, sizes = lam * self.weights, self.norms(pair[0])
        slopes = pair[0] * ratio(levels, sizes).repeat(self.sizes)
        w = scales * pair[0] + np.where((sizes > 0).repeat(self.sizes), slopes, pair[1])
        trail, factor, least = np.empty((2, DEPTH, w.size)), None, np.inf
        unit = np.tile(scales**-0.5, len(w))
        gross = self.response_norm + np.linalg.norm(pair[0] * self.lengths)
        curvature = (scales / self.lengths**2).max()
        tolerances = target * levels + ROUNDING * gross * curvature * self.norms(self.lengths[None])
        for turn in range(MAX_TURNS):
            sizes = self.norms(w)
            active = (sizes > levels) | (levels == 0)
            kept = (active * (1 - ratio(levels, sizes))).repeat(self.sizes)
            beta = w * (kept / scales)
            miss = self.correlations(beta) - w * (1 - kept)
            error = (self.norms(miss) / tolerances).max()
            if error <= 1:
                return beta, turn + 1
            if not error < 1e3 * least:
                break
            least = min(least, error)
            if factor is None or (active != factor.active).any():
                factor = Factor(self, active, beta, levels, ridge)
            trail[:, turn % DEPTH] = w.ravel(), miss.ravel()
            mixed, miss = _mixed(trail[:, : turn + 1], turn % DEPTH, unit)
            step, miss = factor.solve(miss := miss.reshape(w.shape)), miss
            new = mixed.reshape(w.shape) + scales * step + miss - step @ self.gram
            # A group that would pass through 0 stops there.
            passed = np.add.reduceat(np.vecdot(new.T, w.T), self.starts) < 0
            passed = (passed & active & (levels > 0)).repeat(self.sizes)
            w = np.where(passed, 0.99 * w * (1 - kept), new)
        return None, turn + 1

    def _predictor(self, beta: Floats) -> Floats:
        points = np.zeros((len(beta), len(self.columns) + self.design.fit_intercept))
        points[:, : len(self.columns)] = beta * self.factors
        eta, offset = self.products.moves(points).reshape(1, -1), self.risk.offset
        return eta if offset is None else eta + offset

    def _mean_hessian(self, beta: Floats) -> Floats:
        """With each row's curvature averaged over the classes, and the intercept at its best."""
        likelihood, width = self.risk.likelihood, len(self.columns)
        diagonal = likelihood.hessian_diagonal(likelihood.fit(self._predictor(beta)))[0]
        gram = self.products.weighted_gram(
            STIFFENING * diagonal.sum(axis=0) / (len(beta) - 1) + 1e-100, False
        )
        if len(gram) > width:
            gram = gram[:width, :width] - np.outer(
                gram[-1, :width], gram[-1, :width] / gram[-1, -1]
            )
        return gram * self.factors * self.factors[:, None]


class Factor:
    """Of I ⊗ G + Σ d·(I − uu') on the active groups, where u is a group's direction."""

    def __init__(
        self, working: WorkingSet, active: Mask, beta: Floats, levels: Floats, ridge: float
    ) -> None:
        self.active, self.own = active, np.flatnonzero(active.repeat(working.sizes))
        self.sizes, norms = working.sizes[active], working.norms(beta)[active]
        self.starts, bends = np.cumsum(self.sizes) - self.sizes, ratio(levels[active], norms)
        if not len(self.own):
            return
        #: √d·u
        self.radial = beta[:, self.own] * ratio(np.sqrt(bends), norms).repeat(self.sizes)
        matrix = working.gram.take(self.own, 0).take(self.own, 1)
        added = ridge * matrix.diagonal() + (matrix.diagonal() == 0)
        matrix.reshape(-1)[:: len(matrix) + 1] += bends.repeat(self.sizes) + added
        half = dpotri(_cholesky(matrix), overwrite_c=True)[0]
        self.inverse = half + half.T
        self.inverse.reshape(-1, order="A")[:: len(matrix) + 1] /= 2
        inner = -(self.radial.T @ self.radial)
        inner *= self.inverse
        if len(self.starts) < len(inner):
            inner = np.add.reduceat(np.add.reduceat(inner, self.starts), self.starts, axis=1)
        inner.reshape(-1)[:: len(inner) + 1] += 1 + 1e-13
        self.inner = _cholesky(inner)

    def solve(self, pull: Floats) -> Floats:
        step = np.zeros_like(pull)
        if len(self.own):
            first = pull[:, self.own] @ self.inverse
            along = np.add.reduceat(np.vecdot(first.T, self.radial.T), self.starts)
            along = dpotrs(self.inner, along)[0].repeat(self.sizes)
            step[:, self.own] = first + (self.radial * along) @ self.inverse
        return step


def _cholesky(matrix: Floats) -> Floats:
    factor, failed = dpotrf(matrix.T, overwrite_a=True)
    if failed:
        raise SolverError("its Hessian is singular")
    return factor


def _mixed(trail: Floats, newest: int, unit: Floats) -> Floats:
    """The affine combination of points and their misses that has the least miss."""
    if trail.shape[1] == 1:
        return trail[:, 0]
    misses = trail[1] * unit
    products = misses @ misses.T
    lengths = np.sqrt(products.diagonal())
    products = products / lengths / lengths[:, None] + 1e-12 * np.eye(len(lengths))
    shares = np.linalg.solve(products, 1 / lengths) / lengths
    return trail[:, newest] + (shares / shares.sum()) @ (trail - trail[:, newest, None])
