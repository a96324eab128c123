"""A smooth loss of single rows, fitted on many subsets at once by Newton's method.

Each fit has the lower bound of `certificate.tangent`: the value less the Newton decrement, once
the step is small.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices, Mask
from convexreg.jit import njit
from convexreg.model.smooth import SMALL_MOVE, SmoothRisk
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.search.incumbents import TIE

MAX_STEPS = 100
MAX_DENSE_ENTRIES = 50_000_000
#: The entries in the arrays of one batch, which then stay in the cache.
BATCH_ENTRIES = 400_000
#: A column is dependent if this share of its square is all that the others leave of it.
DEPENDENT = 1e-13


def can_batch(problem: SubsetProblem) -> bool:
    risk, design = problem.risk, problem.design
    alone = len(problem.terms) == 1 and not (problem.constraints or problem.redeclared)
    by_rows = isinstance(risk, SmoothRisk) and risk.likelihood.diagonal and design.data is not None
    return alone and by_rows and design.n * design.p <= MAX_DENSE_ENTRIES


class Fits(NamedTuple):
    """A row for each subset. Its variables are at `places` among the intercept and the slopes."""

    places: Indices
    x: Floats
    #: The cost at x, and a lower bound on the subset's least.
    costs: Floats
    bounds: Floats
    converged: Mask
    ranks: Floats
    #: Of the Hessian.
    inverses: Floats


class LikelihoodFits:
    def __init__(self, problem: SubsetProblem) -> None:
        risk, design = problem.risk, problem.design
        assert isinstance(risk, SmoothRisk)
        self.risk, self.likelihood, constants = risk, risk.likelihood, len(risk.constant_moves)
        slopes = design.matrix().T / design.centred.root_weights
        self.columns = np.ascontiguousarray(np.vstack([risk.constant_moves, slopes]))
        #: Each variable's group; −1 for the intercept.
        self.groups = np.append(np.full(constants, -1), problem.penalty.groups)
        self.ridge = np.where(self.groups >= 0, 2 * problem.penalty.ridge, 0.0)
        #: Costs that differ by less are equal.
        self.noise = 1e-3 * TIE * problem.null_value

    def batch_size(self, variables: int) -> int:
        return max(BATCH_ENTRIES // (self.columns.shape[1] + variables**2), 1)

    def fit(
        self,
        selected: Mask,
        starts: Floats | None = None,
        will_do: Callable[[Indices, Floats, Floats], Mask] | None = None,
    ) -> Fits:
        """On each row's groups, from the null fit plus a start with an entry for each variable.

        `will_do(rows, costs, bounds)` says which fits need go no further.
        """
        used = selected[:, self.groups] | (self.groups < 0)
        counts, count, least = used.sum(axis=1), len(used), self.likelihood.least
        places = np.argsort(~used, axis=1, kind="stable")[:, : counts.max()].copy()
        x, steps = np.zeros((2, *places.shape))
        if starts is not None:
            steps = np.take_along_axis(starts * used, places, axis=1)
        etas = np.tile(self.risk.null_eta, (count, 1))
        moves = _combine(self.columns, places, counts, steps)
        costs, bounds, ranks = (
            np.full(count, self.risk.null_value),
            np.full(count, least),
            0.0 * counts,
        )
        inverses, converged = np.zeros((*places.shape, places.shape[1])), np.zeros(count, bool)
        rows = np.arange(count)
        for _ in range(MAX_STEPS):
            ridge = self.ridge[places[rows]]
            x[rows], etas, costs[rows] = self._descend(
                x[rows], steps, etas, moves, costs[rows], ridge
            )
            derivatives = self.likelihood.residuals(etas), self.likelihood.curvatures(etas)
            steps, decrements, ranks[rows], inverses[rows] = _newton_steps(
                self.columns, places[rows], counts[rows], x[rows], ridge, *derivatives
            )
            moves = _combine(self.columns, places[rows], counts[rows], steps)
            found = np.where(self.risk.is_small(etas, moves), costs[rows] - decrements, least)
            bounds[rows] = np.minimum(np.maximum(bounds[rows], found), costs[rows])
            done = converged[rows] = costs[rows] - bounds[rows] <= self.noise
            going = ~done if will_do is None else ~(done | will_do(rows, costs[rows], bounds[rows]))
            if not going.any():
                break
            rows, steps, etas, moves = rows[going], steps[going], etas[going], moves[going]
        return Fits(places, x, costs, bounds, converged, ranks - (self.groups < 0).sum(), inverses)

    def _descend(
        self, x: Floats, steps: Floats, etas: Floats, moves: Floats, costs: Floats, ridge: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Take each step, or a share of it that is small or lowers the cost, in place."""
        rows, length, sizes = np.arange(len(x)), 1.0, np.abs(moves).max(axis=1)
        while len(rows) and length > 1e-30:
            new_x, new_etas = x[rows] + length * steps[rows], etas[rows] + length * moves[rows]
            new = self.likelihood.values(new_etas) + np.vecdot(new_x, ridge[rows] * new_x) / 2
            lower = (new <= costs[rows]) | (length * sizes[rows] <= SMALL_MOVE)
            taken, rows, length = rows[lower], rows[~lower], length / 3
            x[taken], etas[taken], costs[taken] = new_x[lower], new_etas[lower], new[lower]
        return x, etas, costs


@njit(cache=True, fastmath={"contract"})
def _combine(columns: Floats, places: Indices, counts: Indices, x: Floats) -> Floats:
    moves = np.zeros((len(x), columns.shape[1]))
    for row in range(len(x)):
        for j in range(counts[row]):
            move, column, share = moves[row], columns[places[row, j]], x[row, j]
            for i in range(len(move)):
                move[i] += share * column[i]
    return moves


@njit(cache=True, error_model="numpy", fastmath={"contract", "reassoc"})
def _newton_steps(
    columns: Floats,
    places: Indices,
    counts: Indices,
    x: Floats,
    ridge: Floats,
    residuals: Floats,
    curvatures: Floats,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Each step, its decrement, the Hessian's rank and its inverse.

    The decrement is infinite if the gradient does not vanish along a dependent column.
    """
    (count, width), n = x.shape, columns.shape[1]
    steps, decrements, ranks = np.zeros((count, width)), np.zeros(count), np.zeros(count)
    inverses, room = np.zeros((count, width, width)), np.empty((width, n))
    roots, pull, terms = np.empty(n), np.empty(width), np.empty(width)
    for row in range(count):
        size, residual = counts[row], residuals[row]
        for i in range(n):
            roots[i] = np.sqrt(curvatures[row, i])
        for j in range(size):
            column, scaled, total, gross = columns[places[row, j]], room[j], 0.0, 0.0
            for i in range(n):
                scaled[i] = column[i] * roots[i]
                total += column[i] * residual[i]
                gross += abs(column[i] * residual[i])
            pull[j], terms[j] = total - ridge[row, j] * x[row, j], gross
        hessian, inverse = np.dot(room[:size], room[:size].T), inverses[row]
        # Bordering: the inverse takes in one column after another.
        for j in range(size):
            own, step, solved = hessian[j, j] + ridge[row, j], steps[row], inverse[j]
            pivot, left = own, pull[j]
            for k in range(j):
                total = 0.0
                for m in range(j):
                    total += inverse[k, m] * hessian[j, m]
                solved[k] = total
                pivot -= total * hessian[j, k]
                left -= total * pull[k]
            if not pivot > DEPENDENT * own:
                decrements[row] += np.inf if abs(left) > 100 * DEPENDENT * terms[j] else 0.0
                solved[:j] = 0.0
                continue
            for k in range(j):
                share = solved[k] / pivot
                for m in range(j):
                    inverse[k, m] += share * solved[m]
                step[k] -= share * left
                inverse[k, j] = -share
            for k in range(j):
                solved[k] = inverse[k, j]
            solved[j], step[j] = 1 / pivot, left / pivot
            decrements[row] += left * left / pivot
            ranks[row] += 1
    return steps, decrements, ranks, inverses
