"""A batch of small fits as arrays, and the linear algebra of their steps."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices, Mask
from convexreg.jit import inner, njit

#: A column is dependent if this share of its square is all that the others leave of it.
DEPENDENT = 1e-13
FAST: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "reassoc"}}


class Batch(NamedTuple):
    """Fit i has the variables `columns[places[i, :counts[i]]]`, each a move of η.

    Its cost is the loss, plus ½·ridge·x², less tilt·x.
    """

    columns: Floats
    places: Indices
    counts: Indices
    ridge: Floats
    tilt: Floats

    def take(self, fits: Mask) -> Batch:
        return Batch._make([self.columns, *(each[fits] for each in self[1:])])


class Goals(NamedTuple):
    """A fit stops at the bound `closing`; or at the bound `own`, with a cost below `opening`."""

    closing: Floats
    opening: Floats
    own: Floats

    @classmethod
    def below(cls, limits: Floats) -> Goals:
        """To converge, unless the cost cannot get below the limit."""
        return cls(limits, np.full(len(limits), -np.inf), limits)


class Fits(NamedTuple):
    """A row for each fit."""

    x: Floats
    #: The cost at x, and a lower bound on the least.
    costs: Floats
    bounds: Floats
    converged: Mask
    ranks: Floats
    #: Of the Hessian, or for a piecewise loss of what stands for it.
    inverses: Floats
    #: Minus a slope of the loss in each entry of η.
    residuals: Floats

    @classmethod
    def start(cls, batch: Batch, x: Floats) -> Fits:
        (count, width), n = x.shape, batch.columns.shape[1]
        figures = np.zeros(count), np.full(count, -np.inf), np.zeros(count, bool), np.zeros(count)
        return cls(x.copy(), *figures, np.zeros((count, width, width)), np.empty((count, n)))


@njit(cache=True, **FAST)
def combine(columns: Floats, places: Indices, counts: Indices, x: Floats) -> Floats:
    """How far each x moves η."""
    moves = np.zeros((len(x), columns.shape[1]))
    for fit in range(len(x)):
        for j in range(counts[fit]):
            move, column, share = moves[fit], columns[places[fit, j]], x[fit, j]
            for i in range(len(move)):
                move[i] += share * column[i]
    return moves


@njit(cache=True, **FAST)
def hessians(
    columns: Floats, places: Indices, counts: Indices, curvatures: Floats, classes: int
) -> Floats:
    """With several classes, the curvatures are each row's weight times its probabilities."""
    (count, width), n = places.shape, columns.shape[1] // classes
    found, room = np.zeros((count, width, width)), np.empty((width, n * classes))
    roots, totals, means = np.empty(n * classes), np.empty(n), np.zeros(n)
    for fit in range(count):
        size, weights = counts[fit], curvatures[fit]
        for i in range(len(roots)):
            roots[i] = np.sqrt(weights[i])
        for j in range(size):
            column, scaled = columns[places[fit, j]], room[j]
            for k in range(classes if classes > 1 else 0):
                own, part = weights[k * n :], column[k * n :]
                for i in range(n):
                    totals[i] = own[i] + (totals[i] if k else 1e-300)
                    means[i] = own[i] * part[i] + (means[i] if k else 0.0)
            for i in range(n if classes > 1 else 0):
                means[i] /= totals[i]
            for k in range(classes):
                out, part, own = scaled[k * n :], column[k * n :], roots[k * n :]
                for i in range(n):
                    out[i] = (part[i] - means[i]) * own[i]
        gram = np.dot(room[:size], room[:size].T)
        for j in range(size):
            for k in range(size):
                found[fit, j, k] = gram[j, k]
    return found


@njit(cache=True, **FAST)
def newton_steps(
    batch: Batch, x: Floats, residuals: Floats, grams: Floats, squares: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Each step, its decrement, the Hessian's rank and its inverse.

    The decrement is infinite if the gradient does not vanish along a dependent column.
    """
    count, width = x.shape
    steps, decrements, ranks = np.zeros((count, width)), np.zeros(count), np.zeros(count)
    inverses, pull, terms = np.zeros((count, width, width)), np.empty(width), np.empty(width)
    for fit in range(count):
        size, gram, inverse, step = batch.counts[fit], grams[fit], inverses[fit], steps[fit]
        set_pull(batch, fit, x[fit], residuals[fit], pull, terms)
        ranks[fit] = invert(gram, batch.ridge[fit], squares[fit], size, inverse)
        decrements[fit] = multiply(inverse, pull, size, step)
        for j in range(size):
            left = pull[j]
            for k in range(j):
                left -= gram[j, k] * step[k]
            for k in range(j + 1, size):
                left -= gram[j, k] * step[k]
            if inverse[j, j] == 0 and abs(left) > 100 * DEPENDENT * terms[j]:
                decrements[fit] = np.inf
    return steps, decrements, ranks, inverses


@inner(**FAST)
def set_pull(
    batch: Batch, fit: int, x: Floats, residuals: Floats, pull: Floats, terms: Floats
) -> None:
    """Minus the gradient of one fit's cost, and the size of the terms in it."""
    for j in range(batch.counts[fit]):
        column, total, gross = batch.columns[batch.places[fit, j]], 0.0, 0.0
        for i in range(len(column)):
            total += column[i] * residuals[i]
            gross += abs(column[i] * residuals[i])
        pull[j], terms[j] = total + batch.tilt[fit, j] - batch.ridge[fit, j] * x[j], gross


@inner(**FAST)
def invert(gram: Floats, ridge: Floats, squares: Floats, size: int, inverse: Floats) -> int:
    """By bordering, from the lower triangle. Return the rank. A dependent column's row is 0."""
    rank = 0
    for j in range(size):
        pivot, solved = gram[j, j] + ridge[j], inverse[j]
        for k in range(j):
            total = 0.0
            for m in range(j):
                total += inverse[k, m] * gram[j, m]
            solved[k] = total
            pivot -= total * gram[j, k]
        scale = 1 / pivot if pivot > DEPENDENT * (squares[j] + ridge[j]) else 0.0
        for k in range(j):
            share = solved[k] * scale
            for m in range(j):
                inverse[k, m] += share * solved[m]
            inverse[k, j] = -share
        for k in range(j):
            solved[k] = inverse[k, j]
        solved[j], rank = scale, rank + (scale > 0)
    return rank


@inner(**FAST)
def multiply(inverse: Floats, pull: Floats, size: int, step: Floats) -> float:
    """Set the step, and return its product with the pull."""
    decrement = 0.0
    for j in range(size):
        total = 0.0
        for k in range(size):
            total += inverse[j, k] * pull[k]
        step[j], decrement = total, decrement + total * pull[j]
    return decrement
