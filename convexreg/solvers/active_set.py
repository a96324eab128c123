"""Least squares with an elastic penalty and linear constraints, from a fit that is nearly right.

The primal-dual active-set method (Hintermüller, Ito and Kunisch 2002) solves on a face, and then
changes every sign, bound and row that is wrong at once. From a near start that takes a step or
two. It promises nothing from a far one, so it may give up.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from convexreg.arrays import Floats, Indices
from convexreg.design import Design
from convexreg.errors import SolverError
from convexreg.model import Problem, Solution

NAME = "active_set"
MAX_STEPS, MAX_FREE = 15, 3000
#: A pivot below this share of its diagonal entry counts as singular.
LEAST_PIVOT = 1e-6
#: Shares of a value's scale: within which it is at a limit, and within which Newton has arrived.
TIE, ARRIVED = 1e-9, 1e-8
#: With fewer entries in X and no constraints, the homotopy is quicker from nothing.
MIN_ENTRIES = 100_000


def resume(problem: Problem, beta: Floats, lam: float) -> Solution | None:
    """The optimum, from a β and a budget's multiplier near it; or None.

    It answers only where β and the multipliers are unique, so any other solver gives the same.
    """
    design, elastic = problem.design, problem.penalty.elastic
    if not problem.closed_form or elastic is None or problem.t == 0 or design.n_responses > 1:
        return None
    if not problem.constraints and (elastic[0] is None or design.n * design.p < MIN_ENTRIES):
        return None
    with suppress(SolverError), np.errstate(all="ignore"):
        return _Face(problem, beta, lam).optimum()
    return None


class _Face:
    """Which coefficients are held at a bound or at 0, the others' signs, and the tight rows."""

    def __init__(self, problem: Problem, beta: Floats, lam: float) -> None:
        assert problem.penalty.elastic is not None
        design, zeros = problem.design, np.zeros(problem.design.p)
        self.problem, self.gram = problem, _GrowingGram(design)
        self.l1, self.l2 = (zeros if each is None else each for each in problem.penalty.elastic)
        self.lam = lam if problem.lam is None else problem.lam
        self.spends = problem.lam is None and lam > 0
        self.kinked = self.l1 * self.lam > 0
        self._read_rows()

        # A bound in the user's units has moved a little, since the columns were scaled anew.
        self.near = TIE * (np.abs(beta) * design.lengths).max() * design.inverse_norms
        beta = np.where(beta <= self.lower + self.near, self.lower, beta)
        self.beta = beta = np.where(beta >= self.upper - self.near, self.upper, beta)
        self.held = (beta == self.lower) | (beta == self.upper) | (self.kinked & (beta == 0))
        self.held |= design.norms + self.l2 * self.lam == 0
        self.signs, self.row_near = np.sign(beta), np.abs(self.rows) @ self.near
        self.tight = self.equality | (self.rows @ beta >= self.sides - self.row_near)
        self.duals = np.zeros(len(self.sides))

    def optimum(self) -> Solution | None:
        design, at = self.problem.design, self.beta * self.held
        correlations = design.evaluate(at[None])[1][0] if at.any() else design.xty
        for step in range(1, MAX_STEPS + 1):
            arrived, at = self._step(correlations, self.beta - at), self.beta.copy()
            correlations = design.evaluate(at[None])[1][0]
            if not self._revise(correlations) and arrived:
                return self._solution(correlations, step)
        return None

    def _read_rows(self) -> None:
        """Rows on one coefficient are its bounds. The others are kept as a dense matrix."""
        rows, p = self.problem.rows, self.problem.design.p
        self.lower, self.upper = np.full(p, -np.inf), np.full(p, np.inf)
        if rows is None:
            self.rows, self.sides, self.equality = np.zeros((0, p)), np.zeros(0), np.zeros(0, bool)
            return
        starts, columns, entries = rows.matrix.indptr, rows.matrix.indices, rows.matrix.data
        counts = starts[1:] - starts[:-1]
        single = (counts == 1) & ~rows.equality
        self.bounds, self.others = single.nonzero()[0], (~single).nonzero()[0]
        if len(self.others) > MAX_FREE:
            raise SolverError("it has too many rows")
        first = starts[self.bounds]
        self.columns, self.entries = columns[first], entries[first]
        self.limits, above = rows.bound[self.bounds] / self.entries + 0.0, self.entries > 0
        np.minimum.at(self.upper, self.columns[above], self.limits[above])
        np.maximum.at(self.lower, self.columns[~above], self.limits[~above])

        self.rows, kept = np.zeros((len(self.others), p)), (~single).repeat(counts)
        numbers = np.arange(len(self.others)).repeat(counts[self.others])
        self.rows[numbers, columns[kept]] = entries[kept]
        self.sides, self.equality = rows.bound[self.others], rows.equality[self.others]

    def _step(self, correlations: Floats, since: Floats) -> bool:
        """One Newton step on the face. Says whether that has reached the face's optimum.

        β has moved `since` the correlations were taken, on columns that were free.
        """
        free, beta = (~self.held).nonzero()[0], self.beta
        if not 0 < len(free) <= MAX_FREE:
            raise SolverError("its face is a point, or too large")
        rows, slope = self.gram.rows(free), self.l1 * self.signs + self.l2 * beta
        pull = (correlations - self.lam * slope)[free] - rows @ since[self.gram.columns]
        hessian = rows.take(self.gram.places[free], 1)
        hessian.flat[:: len(free) + 1] += self.lam * self.l2[free]
        normals = self.rows[self.tight]
        shortfalls = self.sides[self.tight] - normals @ beta
        if self.spends:
            spent = (slope - self.l2 * beta / 2) @ beta
            normals = np.vstack([normals, slope])
            shortfalls = np.append(shortfalls, self.problem.level - spent)
        normals = normals[:, free]
        solved = _solve(hessian, np.vstack([pull, normals]))
        move, change, self.duals = solved[0], 0.0, np.zeros(len(self.sides))
        if len(normals):
            prices, schur = np.zeros(len(normals)), solved[1:] @ normals.T
            for _ in range(2):  # the first leaves the rounding of two long moves that cancel
                more = _solve(schur, (normals @ move - shortfalls)[None])[0]
                move, prices = move - more @ solved[1:], prices + more
            self.duals[self.tight] = prices[: len(prices) - self.spends]
            change = prices[-1] if self.spends else 0.0
        beta[free] += move
        self.lam += change
        if self.spends and not self.lam > 0:
            raise SolverError("the budget has become slack")
        if not (self.spends and self.l2.any()):  # the conditions are linear
            return True
        return bool(
            abs(change) <= ARRIVED * self.lam
            and (TIE * abs(move) <= ARRIVED * self.near[free]).all()
        )

    def _pulls(self, correlations: Floats) -> tuple[Floats, Floats]:
        """How fast the Lagrangian falls as each coefficient rises, and as it falls."""
        pull = correlations - self.duals @ self.rows - self.lam * self.l2 * self.beta
        kink = self.lam * self.l1
        rising, falling = np.where(self.beta < 0, -kink, kink), np.where(self.beta > 0, -kink, kink)
        return pull - rising, -pull - falling

    def _revise(self, correlations: Floats) -> bool:
        """Hold what has crossed a limit, and release what pulls away from one. Says if any did."""
        beta, (rise, fall) = self.beta, self._pulls(correlations)
        rises = self.held & (rise > 0) & (beta < self.upper)
        falls = self.held & (fall > 0) & (beta > self.lower)
        inside = np.where(self.kinked & (beta * self.signs < 0), 0.0, beta)
        inside = np.minimum(np.maximum(inside, self.lower), self.upper)
        crossed = inside != beta
        tight = np.where(self.tight, self.duals > 0, self.rows @ beta > self.sides) | self.equality
        changed = crossed | rises | falls
        if not (changed.any() or (tight != self.tight).any()):
            return False
        self.beta = inside
        self.signs = np.where(inside == 0, 1.0 * rises - falls, np.sign(inside))
        self.held, self.tight = self.held ^ changed, tight
        return True

    def _solution(self, correlations: Floats, steps: int) -> Solution | None:
        """None where a limit is met at no price, since another optimum may then be near."""
        problem, beta, (rise, fall) = self.problem, self.beta, self._pulls(correlations)
        least = TIE * problem.response_norm * problem.design.norms
        ties = ((rise > -least) & (beta < self.upper)) | ((fall > -least) & (beta > self.lower))
        room = np.minimum(beta - self.lower, self.upper - beta)
        room = np.where(self.kinked, np.minimum(room, np.abs(beta)), room)
        if np.where(self.held, ties, room <= self.near).any():
            return None
        priced = np.abs(self.duals) * self.row_near > TIE * (least @ self.near)
        slack = self.sides - self.rows @ beta > self.row_near
        if not (self.equality | np.where(self.tight, priced, slack)).all():
            return None
        if problem.rows is None:
            return Solution(beta, self.lam, iterations=steps)
        duals, columns = np.zeros(len(problem.rows.bound)), self.columns
        push = np.where(self.entries > 0, rise[columns], fall[columns])
        binding = (self.held[columns] & (beta[columns] == self.limits) & (push > 0)).nonzero()[0]
        if np.bincount(columns[binding]).max(initial=0) > 1:  # two bounds could share the price
            return None
        duals[self.bounds[binding]] = push[binding] / np.abs(self.entries[binding])
        duals[self.others] = self.duals
        return Solution(beta, self.lam, duals=duals, iterations=steps)


class _GrowingGram:
    """Z'Z on the columns that have been asked for so far."""

    def __init__(self, design: Design) -> None:
        self.design, self.places = design, np.full(design.p, -1)
        self.gram = np.zeros((0, 0))
        self.columns = np.zeros(0, np.intp)
        if design.n * design.p**2 < 10_000_000 and 2 * design.p <= design.n:
            self.columns = self.places = np.arange(design.p)
            self.gram = design.gram()  # `evaluate` uses it too

    def rows(self, columns: Indices) -> Floats:
        if len(new := columns[self.places[columns] < 0]):
            old = len(self.columns)
            self.columns = np.append(self.columns, new)
            self.places[new] = np.arange(old, len(self.columns))
            part = self.design.restrict(self.columns)
            if old:
                rows = part.gram_rows(slice(old, None))
                self.gram = np.vstack([np.hstack([self.gram, rows[:, :old].T]), rows])
            else:
                self.gram = part.gram_rows()
        return self.gram.take(self.places[columns], 0)


def _solve(matrix: Floats, right_sides: Floats) -> Floats:
    """For each row, with a matrix that must be safely positive definite."""
    factor, failed = dpotrf(matrix.T, lower=True, clean=False)
    if failed or not (factor.diagonal() ** 2 > LEAST_PIVOT * matrix.diagonal()).all():
        raise SolverError("its face has many optima, or many multipliers")
    return dpotrs(factor, right_sides.T, lower=True)[0].T
