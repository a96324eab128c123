"""Best subset by any mixed-integer solver that CVXPY drives.

Such a solver resolves about seven digits of its objective, so it only proposes subsets and bounds
the rest. Each proposal is refitted exactly and cut off. The next round is scaled to the best fit so
far, until the bound, less the solver's error, leaves no room for a better one.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexreg.arrays import Floats, Mask
from convexreg.model import Problem, Solution
from convexreg.solvers import CvxpySolver
from convexreg.solvers.base import NOT_PLAIN
from convexreg.subset.box import MARGIN, Box, NoBoxError
from convexreg.subset.fitting import wrong_bound
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.program import Goal, ScaledProgram, check_options
from convexreg.subset.solver_base import Show, SubsetSolver, no_subset, progress_bar, read_options
from convexreg.subset.walk import Greedy

MIN_SECONDS = 1.0  # late points of a path still need some model
# Each time that a box holds no feasible point, the next reaches ten times as far.
WIDENINGS = 4
REFIT_ERROR = 1e-9  # of a convex solver's objective, as a share of what the constraints cost


class MixedInteger(SubsetSolver, CvxpySolver):
    """The mixed-integer solver of that name in CVXPY."""

    def unsuited(self, problem: Problem) -> str | None:
        if reason := SubsetSolver.unsuited(self, problem):
            return reason
        assert isinstance(problem, SubsetProblem)
        if not problem.plain:
            return NOT_PLAIN
        try:
            return ScaledProgram(problem, problem.box(), problem.loss_scale).refusal(self.name)
        except NoBoxError as error:
            return str(error)[0].lower() + str(error)[1:-1]

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        assert isinstance(problem, SubsetProblem)
        gap, progress, options = read_options(options)
        check_options(self.name, options)
        deadline = time.monotonic() + problem.time_limit
        with progress_bar(problem, progress) as show:
            rounds = _Rounds(problem, self.name, options, gap, deadline, show, levels.max())
            return Solution.join([rounds.solve(float(level)) for level in levels])


@dataclass(frozen=True)
class _Fit:
    """The exact fit on a subset."""

    solution: Solution
    size: float
    cost: float  # the loss and the ridge term
    rounding: float


class _Rounds:
    """The solves along one path, which share their refits."""

    def __init__(
        self,
        problem: SubsetProblem,
        solver: str,
        options: dict[str, Any],
        gap: float,
        deadline: float,
        show: Show,
        last: float,
    ) -> None:
        self.problem, self.solver, self.options = problem, solver, options
        self.gap, self.deadline, self.show = gap, deadline, show
        self.least = problem.full_fit.least
        #: The fit on all groups under the constraints, which no subset beats.
        self.whole = self._refit(np.ones(len(problem.penalty.kept), bool))
        #: The greedy subsets, which set the scale of the first round.
        largest = min(problem.design.max_rank, last if problem.form == "t" else np.inf)
        self.greedy = Greedy("forward", None).by_least_squares(problem, np.arange(largest + 1.0))

    def solve(self, level: float) -> Solution:
        problem = self.problem
        price, most = (level, np.inf) if problem.form == "lam" else (0.0, level)
        best, bound = self._minimize(price, min(most, len(problem.penalty.optional)))
        if best is None:
            within = " within big_m" if problem.box().ceiling == -np.inf else ""
            raise no_subset(problem, level, self.solver, True, within)
        return replace(best.solution, bound=bound)

    def _minimize(
        self, price: float, most: float, best: _Fit | None = None
    ) -> tuple[_Fit | None, float]:
        """The least cost + price·size with at most `most` groups, and a lower bound on it."""
        if self.whole is None:
            return None, np.inf
        problem, seen = self.problem, []

        def value(fit: _Fit | None) -> float:
            return np.inf if fit is None else fit.cost + price * fit.size

        def offer(selected: Mask) -> _Fit | None:
            nonlocal best
            if problem.penalty.size(selected) > most:
                return None
            seen.append(selected)
            if problem.selection_violation(selected[None])[0] > MARGIN:
                return None
            fit = self._refit(selected)
            if fit and (not best or fit.cost + price * (fit.size - best.size) < best.cost):
                best = fit
            return fit

        # Nothing beats the whole fit, so the groups that it uses may settle the matter.
        if not price:
            offer(problem.penalty.support(self.whole.solution.beta)[0])
        guess = self._guess(price, most, offer)
        error = REFIT_ERROR * (self.whole.cost - self.least) * bool(problem.full_fit.noise)
        lowest = self.whole.cost - error
        beyond, bound, proved = np.inf, lowest, True
        widenings = [None, *(4 * problem.loss_scale * 100.0**i for i in range(1, WIDENINGS + 1))]
        while True:
            if best and best.size <= most and price > max(best.cost - lowest, 0):
                # No larger subset can pay its price, which would drown the others' differences.
                best, bound_here = self._minimize(0.0, best.size, best)
                assert best is not None
                beyond, most = min(beyond, bound_here + price * best.size), best.size - 1
                if most < 0:
                    return best, beyond
            if best and value(best) - bound <= self._tolerance(best):
                break
            excess = value(best) - self.least + best.rounding if best else guess
            box = problem.box(excess)
            scale = excess or problem.loss_scale
            deadline = self.deadline if best else max(self.deadline, time.monotonic() + MIN_SECONDS)
            goal = Goal(deadline, value(best), self._tolerance(best) if best else 0.0, self.show)
            program = ScaledProgram(problem, box, scale, price, most, seen)
            found = program.solve(self.solver, self.options, goal)
            proved &= found.proved and box.ceiling > -np.inf
            ceiling = box.ceiling if box.ceiling > -np.inf else np.inf
            bound = max(bound, min(found.bound, ceiling))
            if found.selected is not None:
                reached = value(fit := offer(found.selected))
                if proved and fit and reached + fit.rounding < min(found.bound, ceiling):
                    raise wrong_bound(found.bound, reached)
            elif not best and not found.stopped:
                if not widenings or (excess is None and np.isinf(box.ceiling)):
                    return None, np.inf
                guess = widenings.pop(0)
            else:
                break
            late = time.monotonic() > self.deadline
            if (found.stopped or late) if best else (found.stopped and late):
                break
        if best is None:
            raise no_subset(problem, most, self.solver, False)
        # The bound is on the subsets that were not refitted, so it may well exceed the best.
        return best, min(bound, beyond, value(best)) if proved else -np.inf

    def _guess(self, price: float, most: float, offer: Callable[[Mask], object]) -> float | None:
        """Offer the best greedy subset. Return an excess that is likely to hold the optimum."""
        problem, greedy = self.problem, self.greedy
        assert self.whole is not None
        costs = problem.cost(greedy.beta, problem.evaluate(greedy.beta)[0])
        sizes = problem.penalty.size(greedy.selected > 0)
        values = np.where(sizes <= most, costs + price * sizes, np.inf)
        offer(greedy.selected[np.argmin(values)] > 0)
        return 4 * (max(values.min(), self.whole.cost) - self.least) + 4 * self.whole.rounding

    def _tolerance(self, fit: _Fit) -> float:
        """How far the bound may stay below this fit."""
        problem, excess = self.problem, max(fit.cost - self.least, 0.0)
        asked = self.gap * problem.design.null_loss
        if self.gap > problem.tol:
            return asked
        if self.gap:
            return min(asked, problem.tol * excess) + fit.rounding
        # A dominant column that the constraints keep out swells the excess, but not the noise.
        measure = np.clip(100 * problem.full_fit.noise, 1e-6 * excess, excess)
        return problem.tol * measure / 2 + fit.rounding

    def _refit(self, selected: Mask) -> _Fit | None:
        if (fit := self.problem.refit(selected)) is None:
            return None
        rounding = self.problem.rounding(fit.solution.beta, np.array([fit.cost]))[0]
        return _Fit(fit.solution, float(self.problem.penalty.size(selected)), fit.cost, rounding)


def relaxed_optima(problem: SubsetProblem, sizes: Floats) -> Floats:
    """The optimum at each size with the binaries let go between 0 and 1."""
    if not problem.plain:  # with no big-M, they can all be as small as they like
        return np.full(len(sizes), problem.whole.bound if problem.whole else np.inf)
    try:
        box = problem.box()
    except NoBoxError:
        box = Box(np.full(problem.design.p, -np.inf), np.full(problem.design.p, np.inf), np.inf)
    scale = problem.loss_scale
    programs = (ScaledProgram(problem, box, scale, most=size, relaxed=True) for size in sizes)
    values = np.array([each.program.solve("CLARABEL") for each in programs])
    return problem.full_fit.least + scale * values
