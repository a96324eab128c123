"""The Dantzig selector on many columns, by the parametric simplex method (Asif and Romberg 2009).

As λ falls, β moves until a correlation reaches its bound or a coefficient reaches 0. The bounds'
multipliers u then move until a column enters or a bound is released. Each stretch of the path runs
on a working set, and is kept once no other column breaks its bound or wants to enter.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices, Mask, ratio
from convexreg.design import Design
from convexreg.errors import SolverError
from convexreg.model import Problem, Solution
from convexreg.model.dantzig import MAX_ATOM_COLUMNS, LargestCorrelation
from convexreg.solvers.base import Solver
from convexreg.threads import one_blas_thread
from convexreg.tolerances import EXACT_KKT

#: The fewest columns in a working set.
FEW_COLUMNS = 400
#: Down to each share of the first λ, the most that λ falls in a stretch. All the bounds may meet
#: at 0, so the last stretch must be too short for its rounding to part them.
FALLS = (1e-3, 0.8), (1e-8, 1e-2), (0.0, 0.0)
#: Shares of their scales: by which a bound may be passed, and below which a rate is rounding.
NOISE, LEAST_RATE = 1e-13, 1e-10
#: The updates of the inverse that are applied together.
BATCH = 32
COLLINEAR = "the columns are too nearly collinear"


class Sifting(Solver):
    name = "sifting"
    exact = True

    def unsuited(self, problem: Problem) -> str | None:
        if not isinstance(problem.risk, LargestCorrelation):
            return "it does the Dantzig selector only"
        if problem.constraints or problem.names or not problem.recognized:
            return "it takes no constraints or further terms"
        if problem.design.p <= min(max(problem.design.n, FEW_COLUMNS), MAX_ATOM_COLUMNS):
            return f"it needs more columns than rows, and more than {FEW_COLUMNS}"
        return None

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        self.refuse_options(options)
        walk, by_budget = _Walk(problem), problem.form == "t"
        betas, duals, pulls = np.zeros((3, len(levels), problem.design.p))
        with one_blas_thread(but_for_large_products=True):
            for point, level in enumerate(levels.tolist()):
                walk.go(*((0.0, level) if by_budget else (level, np.inf)))
                if walk.vertex.lam > 0 or not by_budget:
                    duals[point], pulls[point] = walk.vertex.duals, walk.pulls
                betas[point] = walk.vertex.beta
        prices = np.column_stack([np.abs(duals).sum(axis=1), np.ones(len(levels))])
        rows = [np.maximum(-duals, 0.0), np.maximum(duals, 0.0)]
        rows += [pulls @ atom.matrix.T for atom in problem.penalty.atoms.atoms]
        subgradients = np.hstack(rows)
        if by_budget:  # the loss has the price 1. With a slack budget, its two sides cancel
            slack = prices[:, 0] == 0
            subgradients[np.ix_(slack, [0, problem.design.p])], prices[slack] = 0.5, (1.0, 0.0)
            subgradients, prices = subgradients / prices[:, :1], prices / prices[:, :1]
        evidence: Any = {"prices": prices, "subgradients": subgradients}
        return Solution(betas, prices[:, int(by_budget)], iterations=walk.pivots, **evidence)


class _Vertex(NamedTuple):
    lam: float
    beta: Floats
    duals: Floats
    #: The columns in the fit, and those whose correlations are at ±λ; and the sign of each.
    support: Indices
    tight: Indices
    signs: Floats
    sides: Floats
    #: Of Z'Z, with the `tight` rows and the `support`'s columns.
    inverse: Floats


class _Walk:
    """An optimal vertex, with Z'r and Z'Zu on all the columns."""

    def __init__(self, problem: Problem) -> None:
        assert problem.penalty.elastic is not None
        self.design = design = problem.design
        zeros, none, weights = np.zeros(design.p), np.zeros(0, np.intp), problem.penalty.elastic[0]
        self.weights = zeros if weights is None else weights
        self.correlations, self.pulls, self.top = design.xty, zeros, np.abs(design.xty).max()
        self.vertex = _Vertex(self.top, zeros, zeros, none, none, zeros[:0], zeros[:0], np.eye(0))
        self.pivots, self.spare = 0, FEW_COLUMNS

    def go(self, lam: float, budget: float) -> None:
        """Down to this λ, or until the budget is spent."""
        while (now := self.vertex.lam) > lam:
            stop = max(lam, now * next(fall for end, fall in FALLS if now >= end * self.top))
            self._stretch(stop, budget)
            if self.vertex.lam > stop:
                return

    def _stretch(self, lam: float, budget: float) -> None:
        design, start = self.design, self.vertex
        working = self._nearest(self.correlations, self.pulls, start)
        working[start.support] = working[start.tight] = True
        while True:
            simplex = _Simplex(self, np.flatnonzero(working))
            vertex = simplex.down_to(lam, budget)
            fitted = design.fitted(np.array([vertex.beta, vertex.duals]))
            correlations, pulls = design.correlate(
                np.array([design.response - fitted[0], fitted[1]])
            )
            noise, self.pivots = NOISE * design.norms, self.pivots + simplex.pivots
            missed = np.abs(correlations) > vertex.lam + noise * design.y_norm
            allowed = noise * np.linalg.norm(vertex.duals * design.lengths)
            missed |= np.abs(pulls) > self.weights + allowed
            if not (missed & ~working).any():
                # The certificate of a slack budget would not see a penalty that is not the least.
                costs = self.weights * np.abs(vertex.beta)
                gap = costs.sum() - pulls @ vertex.beta > EXACT_KKT * costs.sum() + allowed @ abs(
                    vertex.beta
                )
                if gap or (np.abs(pulls) > self.weights + 1e4 * allowed).any():
                    raise SolverError(COLLINEAR)
                self.vertex, self.correlations, self.pulls = vertex, correlations, pulls
                return
            self.spare += self.spare // 4
            working |= self._nearest(correlations, pulls, vertex) | missed & (vertex.lam == 0)

    def _nearest(self, correlations: Floats, pulls: Floats, at: _Vertex) -> Mask:
        """The columns that are nearest to their bounds or to entering."""
        scores = np.maximum(
            ratio(abs(correlations), at.lam), ratio(abs(pulls), self.weights, np.inf)
        )
        size = min(self.spare + 2 * len(at.support), len(scores))
        return scores >= np.partition(scores, -size)[-size]


class _Simplex:
    """On some of the columns. The basis is held in slots, and an empty one has the sign 0."""

    def __init__(self, walk: _Walk, columns: Indices) -> None:
        start, self.columns, self.p = walk.vertex, columns, walk.design.p
        self.design: Design = walk.design.restrict(columns)
        self.weights, self.lam, self.pivots = walk.weights[columns], start.lam, 0
        self.correlations, self.pulls = walk.correlations[columns], walk.pulls[columns]
        self.support, self.tight = (columns.searchsorted(e) for e in (start.support, start.tight))
        self.signs, self.sides, self.inverse = start.signs, start.sides, _Inverse(start.inverse)
        self.beta, self.duals = start.beta[start.support], start.duals[start.tight]
        #: How fast β moves as λ falls.
        self.speed = start.inverse @ start.sides
        self._add_slots()

    def down_to(self, lam: float, budget: float) -> _Vertex:
        while (event := self._lower(lam, budget)) is not None:
            self._pivot(event)
            if self.pivots > 100 * len(self.columns):
                raise SolverError("its pivots do not end")
        used, held = self.signs != 0, self.sides != 0
        support, tight, signs = self.support[used], self.tight[held], self.signs[used]
        part, sides, beta, duals = self.design, self.sides[held], self.beta[used], self.duals[held]
        inverse, costs = self.inverse.whole()[np.ix_(used, held)], self.weights[support] * signs
        for _ in range(2):  # the steps' rounding goes
            misses = (part.xty - self._gram(support, beta))[tight] - self.lam * sides
            beta += inverse @ misses
            duals += (costs - self._gram(tight, duals)[support]) @ inverse
        if np.abs(self._gram(support, inverse @ sides)[tight] - sides).max(initial=0.0) > 1e-7:
            inverse = np.linalg.pinv(part.gram_rows(tight)[:, support], 0.0)
        beta *= np.abs(beta) * part.lengths[support] > 10 * NOISE * part.y_norm
        support, tight = self.columns[support], self.columns[tight]
        vectors = np.zeros((2, self.p))
        vectors[0, support], vectors[1, tight] = beta, duals
        return _Vertex(self.lam, vectors[0], vectors[1], support, tight, signs, sides, inverse)

    def _lower(self, lam: float, budget: float) -> int | None:
        """Lower λ to the next event: a column at its bound, or a slot at 0; None at the end."""
        part, weights = self.design, self.weights[self.support] * self.signs
        change, size = self._gram(self.support, self.speed), self._size(self.support, self.speed)
        sides = np.sign(self.correlations - self.lam * change)
        rates = (1 - sides * change) * part.inverse_norms
        rates[self.tight[self.sides != 0]] = 0.0
        lengths = part.lengths[self.support] * np.sign(weights)
        rooms = (self.lam - sides * self.correlations) * part.inverse_norms, lengths * self.beta
        event, step, most = _first(rooms, (rates, -lengths * self.speed), part.y_norm, size)
        spending, end = float(weights @ self.speed), self.lam - lam
        if spending > LEAST_RATE * (np.abs(weights) @ np.abs(self.speed)):
            end = min(end, max(budget - float(weights @ self.beta), 0.0) / spending)
        step = end if end <= most else step
        self.lam = lam if step == self.lam - lam else self.lam - step
        self.beta += step * self.speed
        self.correlations -= step * change
        return None if end <= most else event

    def _pivot(self, event: int) -> None:
        """Move u along a row of the inverse to the next event, and change the basis."""
        part, count, inverse = self.design, len(self.columns), self.inverse
        self.pivots, free = self.pivots + 1, np.abs(self.signs).argmin()
        if event < count:
            slot, sign = np.abs(self.sides).argmin(), np.sign(self.correlations[event])
            row = inverse.from_left(self._gram_column(event)[self.support])
            row[slot], self.tight[slot], self.sides[slot] = -1.0, event, sign
        else:
            row, sign = inverse.row(event - count), self.signs[event - count]
            self.signs[event - count] = 0.0
        change, size = self._gram(self.tight, move := -sign * row), self._size(self.tight, move)
        rates = np.abs(change) * part.inverse_norms * (np.count_nonzero(self.signs) < part.max_rank)
        rates[self.support[self.signs != 0]] = 0.0
        lengths = part.lengths[self.tight] * self.sides
        rooms = (self.weights - np.sign(change) * self.pulls) * part.inverse_norms
        scale, effects = self._size(self.tight, self.duals), lengths * self.duals
        answer, step, most = _first((rooms, effects), (rates, -lengths * move), scale, size)
        if most == np.inf:
            raise SolverError(COLLINEAR)
        self.duals += step * move
        self.pulls += step * change
        if answer < count:
            column = inverse.from_right(self._gram_column(answer)[self.tight])
            column[free], pivot = -1.0, -sign * change[answer]
            self.support[free], self.signs[free] = answer, np.sign(change[answer])
        else:
            column, pivot = inverse.column(answer - count), row[answer - count]
        self.speed -= column * (row @ self.sides / pivot)
        inverse.subtract(column, row / pivot)
        if event >= count:
            self.beta[event - count] = self.speed[event - count] = 0.0
            inverse.clear_row(event - count)
        if answer >= count:
            self.duals[answer - count] = self.sides[answer - count] = 0.0
            inverse.clear_column(answer - count)
        if self.signs.all():
            self._add_slots()

    def _add_slots(self) -> None:
        for name in ("support", "tight", "signs", "sides", "beta", "duals", "speed"):
            setattr(self, name, np.pad(getattr(self, name), (0, BATCH)))
        self.inverse = _Inverse(np.pad(self.inverse.whole(), (0, BATCH)))

    def _gram(self, columns: Indices, values: Floats) -> Floats:
        """Z'Zx, for the x with these entries."""
        x: Any = np.bincount(columns, values, len(self.columns))
        return self.design.correlate(self.design.fitted(x))

    def _size(self, columns: Indices, values: Floats) -> float:
        """Of the terms in Zx, before they cancel."""
        terms = self.design.lengths[columns] * values
        return float(terms @ terms) ** 0.5

    def _gram_column(self, column: int) -> Floats:
        return self._gram(np.array([column]), np.ones(1))


def _first(
    rooms: tuple[Floats, Floats], rates: tuple[Floats, Floats], scale: float, speed: float
) -> tuple[int, float, float]:
    """Which room is used up first, the step to there, and the step that rounding would excuse.

    Among near ties that is the one with the largest rate, which is the safest pivot (Harris 1973).
    """
    room, rate = np.maximum(np.concatenate(rooms), 0.0), np.concatenate(rates)
    haste = (rate - LEAST_RATE * speed) / (room + (NOISE * scale + 1e-200))
    if not haste[first := int(haste.argmax())] > 0:
        return first, np.inf, np.inf
    return first, room[first] / rate[first], 1 / haste[first]


class _Inverse:
    """A matrix less some outer products, which wait so that one pass takes them all off."""

    def __init__(self, matrix: Floats) -> None:
        self.matrix, self.count = matrix.copy(), 0
        self.left, self.right = np.zeros((2, BATCH, len(matrix)))

    def whole(self) -> Floats:
        self.matrix -= self.left.T @ self.right
        self.left[:], self.count = 0.0, 0
        return self.matrix

    def subtract(self, column: Floats, row: Floats) -> None:
        if self.count == BATCH:
            self.whole()
        self.left[self.count], self.right[self.count] = column, row
        self.count += 1

    def from_left(self, vector: Floats) -> Floats:
        return vector @ self.matrix - self.left @ vector @ self.right

    def from_right(self, vector: Floats) -> Floats:
        return self.matrix @ vector - self.right @ vector @ self.left

    def row(self, slot: int) -> Floats:
        return self.matrix[slot] - self.left[:, slot] @ self.right

    def column(self, slot: int) -> Floats:
        return self.matrix[:, slot] - self.right[:, slot] @ self.left

    def clear_row(self, slot: int) -> None:
        self.matrix[slot] = self.left[:, slot] = 0.0

    def clear_column(self, slot: int) -> None:
        self.matrix[:, slot] = self.right[:, slot] = 0.0
