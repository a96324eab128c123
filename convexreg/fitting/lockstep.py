"""Newton's method for rows beyond memory, where one pass serves many points of a path.

A few leading points, spread along the path, get their own Hessian in every pass. The others start
from the nearest of those. They borrow a Hessian from both sides, and correct it by the changes in
their own gradients (Broyden, Fletcher, Goldfarb and Shanno).
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from convexreg.arrays import Floats
from convexreg.errors import NoOptimumError, SolverError
from convexreg.fitting.ends import PathSolver
from convexreg.losses import SQUARED
from convexreg.model import Problem, Solution
from convexreg.model.existence import is_coercive
from convexreg.model.streamed import LONGEST_STEP, StreamRisk

#: In a row, in which no point finishes.
MAX_PASSES = 100
#: After this many passes, the slowest points get Hessians of their own too.
BORROWING_PASSES = 6
#: The error in a model's gradient, over its terms, that is exact; and that may be only rounding.
EXACT, ROUNDED = 4e-15, 1e-9
#: A slope that a penalty or a constraint balances needs no more than this share of itself.
BALANCED = 1e-9
#: A step along which the loss has lost all but this share of its curvature is running off.
VANISHED = 1e-9


def path(problem: Problem, levels: Floats, least_squares: PathSolver) -> Solution:
    risk = problem.risk
    assert isinstance(risk, StreamRisk)
    points = [_Point(problem.at(problem.form, level), risk) for level in levels.tolist()]
    count = min(risk.likelihood.most_hessians, len(points))
    leads = np.linspace(0, len(points) - 1, count).round().astype(int).tolist()
    for lead in leads:
        points[lead].hessian = risk.likelihood.hessian(risk.null_eta)
    passes = _converge([points[lead] for lead in leads], least_squares)

    def borrowed(index: int) -> Floats:
        shares = (np.interp(index, leads, row) for row in np.eye(count))
        return np.sum([s * points[k].hessian for s, k in zip(shares, leads, strict=True) if s], 0)

    others = [index for index in range(len(points)) if index not in leads]
    for index in others:
        nearest = points[min(leads, key=lambda lead: abs(lead - index))]
        points[index] = nearest.fork(points[index].problem, partial(borrowed, index))
    passes += _converge([points[index] for index in others], least_squares)
    return replace(Solution.join([point.found for point in points]), iterations=passes)


def _converge(pending: list[_Point], least_squares: PathSolver) -> int:
    """The number of passes that it took."""
    done = idle = 0
    while pending:
        if idle == MAX_PASSES:
            raise SolverError(f"its steps did not converge in {MAX_PASSES} passes")
        likelihood = pending[0].risk.likelihood
        most, etas = likelihood.most_hessians, np.array([p.trial(least_squares) for p in pending])
        wanted = min(most, len(pending)) * (len(pending) <= most or done >= BORROWING_PASSES)
        sums = likelihood.read(etas, range(wanted))
        hessians = [*sums.hessians, *[None] * (len(pending) - wanted)]
        found = zip(pending, etas, sums.values, sums.pulls, hessians, strict=True)
        unfinished = [not _Point.take(*figures) for figures in found]
        pending = [point for point, more in zip(pending, unfinished, strict=True) if more]
        likelihood.forget(etas[unfinished])
        done, idle = done + 1, (idle + 1) * all(unfinished)
    return done


class _Point:
    """One level: where it stands, and the step that it tries. x is β and then the intercept."""

    found: Solution
    borrow: Callable[[], Floats]

    def __init__(self, problem: Problem, risk: StreamRisk) -> None:
        self.problem, self.risk, self.units = problem, risk, np.append(risk.units, 1.0)
        self.x = np.append(np.zeros(problem.design.p), risk.null_intercept)
        self.value, self.pull = risk.null_value, risk.likelihood.pulls(risk.null_eta[None])[0]
        self.hessian: Floats | None = None
        self.secants: deque[tuple[Floats, Floats]] = deque(maxlen=5)
        #: The share of the step that is tried; 0 if a new step is due.
        self.length, self.last_error = 0.0, np.inf

    def fork(self, problem: Problem, borrow: Callable[[], Floats]) -> _Point:
        """Another level, starting here."""
        other = copy(self)
        other.problem, other.borrow, other.hessian = problem, borrow, None
        other.secants, other.last_error = deque(maxlen=self.secants.maxlen), np.inf
        return other

    def trial(self, least_squares: PathSolver) -> Floats:
        """The η to evaluate next."""
        if not self.length:
            self._step(least_squares)
        whole = self.length == 1
        self.tried = self.target if whole else self.x + self.length * (self.target - self.x)
        return self.risk.predictor(self.tried[None, :-1], self.tried[-1:])[0]

    def take(self, eta: Floats, value: float, pull: Floats, hessian: Floats | None) -> bool:
        """Move to the trial, or shorten it. True if it is the optimum."""
        risk, length, step = self.risk, self.length, (self.tried - self.x) * self.units
        change, bend = self.pull - pull, length * float(step @ self.expected)
        error, exact = self._error(change - length * self.expected, pull)
        rise = value - self.value + float(step @ self.pull)  # above the tangent
        if abs(rise) < 1e-8 * self.problem.null_value:  # the gradients keep more digits
            rise = float(step @ change) / 2
        # As in `SmoothRisk.step_length`, this lowers the objective whatever the penalty is.
        if not (rise <= 0.75 * bend / length or error <= ROUNDED):
            self.length *= float(np.clip(bend / length / (2 * rise), 0.1, 0.5))
            return False
        before = risk.predictor(self.x[None, :-1], self.x[-1:])
        small = length == 1 and bool(risk.is_small(before, eta - before)[0])
        if not small:
            self._require_curvature(float(step @ change), self._spread(self.tried - self.x))
        self.x, self.value, self.pull, self.length = self.tried, value, pull, 0.0
        # A borrowed Hessian converges slowly anyway, so there a stall need not be rounding.
        floor = 25 * EXACT if self.hessian is None else ROUNDED
        if hessian is not None:
            self.hessian = hessian
            self.secants.clear()
        elif error > 25 * EXACT:
            self.secants.append((step, change))
        stalled = self.last_error / 2 < error < floor
        self.last_error = error if small else np.inf
        return small and (exact or stalled)

    def _error(self, misses: Floats, pull: Floats) -> tuple[float, bool]:
        """Of the model's gradient at the trial; and whether the certificate can ignore it."""
        terms = 2 * self.problem.loss_scale * (1 + np.linalg.norm(self.tried * self.units))
        misses = np.abs(misses) * np.append(self.risk.units > 0, self.risk.has_intercept)
        # A slope of 0 is judged against λ, and the tangent's proof corrects the intercept itself.
        held = np.append(self.tried[:-1] == 0, self.problem.by_tangent)
        sizes = np.where(held, np.abs(pull[self.units > 0]).max(), np.abs(pull))
        return misses.max() / terms, bool((misses <= BALANCED * sizes + EXACT * terms).all())

    def _step(self, least_squares: PathSolver) -> None:
        hessian = self.borrow() if self.hessian is None else self.hessian
        for step, change in self.secants:
            expected = hessian @ step
            if (bend := step @ expected) > 0 and 0.01 < step @ change / bend < 100:
                hessian = hessian + np.outer(change, change / (step @ change))
                hessian -= np.outer(expected, expected / bend)
        design, best_intercept = self.risk.model(hessian, self.pull, self.x[:-1], self.x[-1])
        model = replace(self.problem, design=design, loss=SQUARED)
        found = least_squares(model, np.array([model.level]))
        self.target = np.append(found.beta[0], best_intercept(found.beta[0]))
        fitted = self.target[-1] if self.risk.has_intercept else None
        self.found = replace(found, intercept=fitted, bound=None, residual=None)
        #: The change in the gradient that the model expects of the whole step.
        self.expected = hessian @ ((self.target - self.x) * self.units)
        self.length = LONGEST_STEP / max(self._spread(self.target - self.x), LONGEST_STEP)

    def _spread(self, move: Floats) -> float:
        """The root mean square of the rows' moves."""
        fitted = self.problem.design.fitted(move[:-1])
        return float(np.hypot(np.linalg.norm(fitted) / self.risk.response_norm, move[-1]))

    def _require_curvature(self, bend: float, spread: float) -> None:
        flat = spread > 1e-5 and bend < VANISHED * 2 * self.problem.loss_scale * spread**2
        if flat and not any(map(is_coercive, self.problem.terms)):
            raise NoOptimumError(
                "There is no finite optimum: the loss falls for ever as some coefficients grow, as "
                "it does where classes are separated or counts are 0. Penalize or bound them."
            )
