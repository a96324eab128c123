"""A basis on its way through the levels of one problem."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from convexreg.arrays import Floats
from convexreg.errors import ReportedInfeasible, ReportedUnbounded, SolverError
from convexreg.model import Solution
from convexreg.solvers.pivoting import legs, stretches
from convexreg.solvers.pivoting.basis import FIRST, HIGH, LAST, LOW, PIVOTS, RATE, WATCHED
from convexreg.solvers.pivoting.layout import Layout

FAILURES: dict[int, Callable[[], SolverError]] = {
    legs.INFEASIBLE: partial(ReportedInfeasible, "it found the problem infeasible"),
    legs.UNBOUNDED: partial(ReportedUnbounded, "it found the problem unbounded"),
    legs.INACCURATE: partial(SolverError, "its basis is too nearly singular"),
    legs.ENDLESS: partial(SolverError, "its pivots do not end, or its basis grows too large"),
}
# A share of the penalty's scale that is rounding.
UNSPENT = 1e-12
STAGE = 30


class Walk:
    """A point is one row: z, then the variables' w, and then θ."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.basis, self.theta = self.layout.first_basis(), np.nan
        self.size = len(self.basis.z)

    @property
    def usual(self) -> float:
        """A price that is likely to hold the penalty at its least."""
        problem = self.layout.problem
        return problem.design.p * 2 * problem.objective_scale / problem.penalty_scale

    def reprice(self, layout: Layout) -> None:
        """Go on from this basis, in a problem with the same staircases and another K."""
        self.layout, basis = layout, self.basis
        basis.lines[:] = layout.lines(basis.at, basis.below, basis.above)
        self._refactor()

    def visit(self, thetas: Floats) -> Floats:
        """The points at these θ."""
        points, stalls = np.empty((len(thetas), self.size + len(self.layout.units) + 1)), 0
        done = stretches.visit(self.layout.system, self.basis, thetas, points)
        while True:
            rest = thetas[done:].copy(), points[done:]
            count, ended = legs.visit(self.layout.system, self.basis, *rest)
            if ended == legs.ARRIVED:
                self.theta = float(thetas[-1])
                return points
            done, stalls = done + count, 0 if count else stalls + 1
            self._recover(ended, stalls)

    def rise_until(self, budget: float) -> None:
        """Raise the price until the penalty is within the budget, or can fall no more."""
        problem, theta = self.layout.problem, self.usual
        for _ in range(8):
            spent = self._spent(self.visit(np.array([theta])))[0]
            if spent <= budget + UNSPENT * (abs(budget) + 1e-3 * problem.penalty_scale):
                return
            if self._is_last():
                break
            theta *= STAGE
        if spent > budget + UNSPENT * problem.penalty_scale > -np.inf:
            raise SolverError("it found no price that meets the budget")

    def spend(self, budget: float) -> Floats:
        """Lower the price along the true path, until the penalty is the budget or the price is 0.

        That gives the least multiplier of the budget, or the least penalty at the price 0.
        """
        layout, stop, stalls = self.layout, np.empty(4), 0
        point = start = self._point(self.theta)
        size = abs(budget) if np.isfinite(budget) else 0.0
        noise = UNSPENT * (layout.problem.penalty_scale + size)
        left = room = budget - self._spent(start)[0]
        while self.theta > 0:
            # In stages, since a leg's rounding is a share of the θ that it starts from.
            end = self.theta / STAGE if self.theta > 1e-6 * self.usual else 0.0
            leg = self.theta, end, np.zeros(2), (max(room, 0.0) + noise) / layout.scale
            ended = legs.follow(layout.system, self.basis, *leg, stop)
            if ended == legs.SPENT:
                point, optimal = self._within(stop, budget if left > 1e-3 * noise else -np.inf)
                if optimal or stalls > 1:
                    break
                # A small pivot has left its rounding behind. Come again from just above.
                ended, self.theta = legs.INACCURATE, 1.01 * self.theta
            if ended == legs.ARRIVED:
                self.theta = end
            else:
                self._recover(ended, stalls := stalls + 1)
                self.visit(np.array([self.theta]))
            point = self._point(self.theta)
            room = budget - self._spent(point)[0]
        if left <= 1e-3 * noise:  # the same fit, without the rounding of a point at a knot
            point[:, : len(layout.units)] = start[:, : len(layout.units)]
        return point

    def solution(self, points: Floats) -> Solution:
        return self.layout.solution(points, int(self.basis.counts[PIVOTS]))

    def _point(self, theta: float, driven: int = -1, distance: float = 0.0) -> Floats:
        """Of the present basis. Every unknown is watched from here on."""
        basis = self.basis
        basis.watch[:], basis.counts[WATCHED] = np.arange(self.size), self.size
        legs.settle(self.layout.system, basis, theta, driven, distance, legs.ROUNDS)
        return np.concatenate([basis.z, basis.w[: len(self.layout.units)], [theta]])[None]

    def _within(self, stop: Floats, budget: float) -> tuple[Floats, bool]:
        """The point on the stretch where a leg stopped, and whether both its ends are optimal."""
        basis, driven, self.theta = self.basis, int(stop[legs.DRIVEN]), float(stop[legs.NEAR])
        far = self._point(stop[legs.FAR], driven, stop[legs.DISTANCE])
        optimal = self._is_optimal(stop[legs.FAR])
        near = self._point(self.theta)
        if driven >= 0 and basis.basic[driven]:  # it is on a riser now, which fixes its z
            ends = basis.lines[[LOW, HIGH], driven]
            ends += self.theta * basis.lines[[LOW + RATE, HIGH + RATE], driven]
            near[0, driven] = far[0, driven] = ends[np.abs(ends - near[0, driven]).argmin()]
        least, most = self._spent(np.vstack([near, far]))
        share = np.clip((budget - least) / (most - least), 0.0, 1.0) if most > least else 0.0
        return near + share * (far - near), optimal and self._is_optimal(self.theta)

    def _is_optimal(self, theta: float) -> bool:
        scratch = np.empty(self.size), np.empty(2)
        return bool(legs.measure(self.basis, len(self.layout.units), theta, *scratch))

    def _is_last(self) -> bool:
        """Whether the fit would stay as it is at a price that is far higher."""
        layout, theta = self.layout, 1e4 * self.theta
        here, there = self._spent(np.vstack([self._point(self.theta), self._point(theta)]))
        optimal = self._is_optimal(theta)
        self._point(self.theta)
        return optimal and abs(here - there) <= 1e4 * UNSPENT * layout.problem.penalty_scale

    def _spent(self, points: Floats) -> Floats:
        problem = self.layout.problem
        return problem.penalty.value(self.layout.variables(points)[:, : problem.design.p].copy())

    def _recover(self, ended: int, stalls: int) -> None:
        if ended != legs.INACCURATE or stalls > 3:
            raise FAILURES[ended]()
        self._refactor()

    def _refactor(self) -> None:
        basis = self.basis
        used = slice(basis.counts[FIRST], basis.counts[LAST])
        try:
            inverse = np.linalg.inv(self.layout.submatrix(basis.members[used], basis.basic))
        except np.linalg.LinAlgError:
            raise FAILURES[legs.INACCURATE]() from None
        basis.table[used, used], basis.z[:] = -(inverse + inverse.T) / 2, 0.0
