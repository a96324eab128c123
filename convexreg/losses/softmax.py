"""The multinomial loss on one sample, and the best intercepts for any η."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from convexreg.arrays import EPSILON, Floats, Matrix
from convexreg.jit import njit
from convexreg.losses.smooth import Likelihood

MAX_STEPS = 100
#: Odds are exponentiated afresh once the intercepts have moved this far, or some might underflow.
FAR = 100.0


class Fit(NamedTuple):
    """The axes are over the points, the classes and then the rows."""

    intercepts: Floats
    probabilities: Floats
    #: Each indicator less its probability, times the row's weight.
    residuals: Floats


class Softmax(Likelihood):
    """Σ weightsᵢ·(ln Σₖ exp(ηᵢₖ) − η of the row's own class). η holds each class's in turn.

    If it is `profiled`, it is the least over an intercept for each class. That is again smooth and
    convex, so no solver or certificate needs to know that there are several.
    """

    def __init__(self, y: Floats, weights: Floats, count: int, profiled: bool) -> None:
        self.weights, self.profiled, self.shape = np.array(weights), profiled, (count, len(y))
        self.indicators = 1.0 * (y == np.arange(count)[:, None])
        #: Where each row's own class is in η.
        self.own = y.astype(np.intp) * len(y) + np.arange(len(y))
        #: The weight of each class.
        self.totals = self.indicators @ weights

    def values(self, etas: Floats) -> Floats:
        fit = self.fit(etas)
        own = fit.probabilities.reshape(etas.shape).take(self.own, axis=1)
        if own.min(initial=1.0) > 1e-100:
            return -np.log(own) @ self.weights
        tables = etas.reshape(-1, *self.shape) + fit.intercepts[:, :, None]
        ahead = tables - tables.reshape(etas.shape)[:, None, self.own]
        return logsumexp(ahead, axis=1) @ self.weights

    def residuals(self, etas: Floats) -> Floats:
        return self.fit(etas).residuals.reshape(etas.shape)

    def curvatures(self, etas: Floats) -> Floats:
        """Twice the diagonal, which bounds diag(p) − pp' by Gershgorin's theorem."""
        return 2 * self.hessian_diagonal(self.fit(etas)).reshape(etas.shape)

    def hessian_diagonal(self, fit: Fit) -> Floats:
        """w·p·(1 − p), at fixed intercepts."""
        rest = np.where(self.indicators, fit.residuals, self.weights + fit.residuals)
        return fit.probabilities * np.maximum(rest, 0.0)

    def hessian_at(self, eta: Floats) -> Callable[[Floats], Floats]:
        shares = self.fit(eta[None]).probabilities[0]

        def times(moves: Floats) -> Floats:
            products = self._product(shares, moves := moves.reshape(-1, *self.shape))
            if self.profiled:
                steps = products.sum(axis=-1)
                _newton_steps(shares, self.weights, steps)
                products = self._product(shares, moves - steps[:, :, None])
            return products.reshape(len(moves), len(eta))

        return times

    def square_root(self, eta: Floats, longest_move: float) -> tuple[Matrix, Floats]:
        """A sparse R and a q with R'R the Hessian at fixed intercepts, and R'q the residuals.

        A row's Hessian is a variance over the classes. Halving them again and again splits it into
        squared differences of means. One is made heavier if it would ask for too long a move.
        """
        fit, (count, n) = self.fit(eta[None]), self.shape
        shares, residuals = fit.probabilities[0] + 1e-100, fit.residuals[0]
        blocks, pulls, waiting = [], [], [np.arange(count)]
        while waiting:
            left, right = np.array_split(waiting.pop(), 2)
            waiting += [half for half in (left, right) if len(half) > 1]
            a, b = shares[left].sum(axis=0), shares[right].sum(axis=0)
            pull = (b * residuals[left].sum(axis=0) - a * residuals[right].sum(axis=0)) / (a + b)
            scale = np.sqrt(np.maximum(self.weights * a * b / (a + b), np.abs(pull) / longest_move))
            entries = scale * np.vstack([shares[left] / a, -shares[right] / b])
            blocks.append(
                sparse.diags_array(
                    entries, offsets=n * np.append(left, right), shape=(n, count * n)
                )
            )
            pulls.append(pull / scale)
        return sparse.vstack(blocks, format="csr"), np.concatenate(pulls)

    def fit(self, etas: Floats) -> Fit:
        tables = np.ascontiguousarray(etas).reshape(-1, *self.shape)
        fit = Fit(np.zeros(tables.shape[:2]), np.empty(tables.shape), np.empty(tables.shape))
        for attempt in range(MAX_STEPS):
            _below_the_largest(tables, fit.intercepts, fit.probabilities)
            np.exp(fit.probabilities, out=fit.probabilities)  # NumPy's is vectorized
            if _settle(fit, self.indicators, self.weights, self.profiled):
                return fit
            if attempt == 0 and np.ptp(means := tables.mean(axis=2), axis=1).min() > FAR:
                fit.intercepts[:] = -means
        # The values are then too high, which a line search can bear. Nothing else may rest on it.
        fit.residuals[:] = np.nan
        return fit

    def _product(self, shares: Floats, moves: Floats) -> Floats:
        """With the Hessian at fixed intercepts."""
        moves = moves - moves.reshape(len(moves), shares.size)[:, None, self.own]
        moves -= (moves * shares).sum(axis=1, keepdims=True)
        return moves * (shares * self.weights)


@njit(cache=True, fastmath={"nnan", "nsz"})
def _below_the_largest(tables: Floats, intercepts: Floats, out: Floats) -> None:
    points, count, n = tables.shape
    largest = np.empty(n)
    for point in range(points):
        for k in range(count):
            row, shift = tables[point, k], intercepts[point, k]
            for i in range(n):
                value = row[i] + shift
                largest[i] = value if k == 0 or value > largest[i] else largest[i]
        for k in range(count):
            row, shift, below = tables[point, k], intercepts[point, k], out[point, k]
            for i in range(n):
                below[i] = (row[i] + shift) - largest[i]


@njit(cache=True, error_model="numpy")
def _settle(fit: Fit, indicators: Floats, weights: Floats, profiled: bool) -> bool:
    """Turn odds into probabilities, at the best intercepts. False if those are not reached.

    Newton's steps are damped so that each descends (Sun and Tran-Dinh 2019). Along a path, one
    point's intercepts are a good start for the next one's.
    """
    count, settled = len(indicators), True
    step, moved = np.zeros((1, count)), np.zeros(count)
    for point in range(len(fit.intercepts)):
        shares, residuals, span = fit.probabilities[point], fit.residuals[point], 1.0
        for k in range(count):
            step[0, k] = moved[k]
        for turn in range(MAX_STEPS + 1):
            balanced = _normalize(shares, step[0], indicators, weights, residuals)
            if balanced or not (profiled and span > 1e-8 and _span(moved) < FAR):
                break
            if turn == MAX_STEPS:
                settled = False
                break
            _newton_steps(shares, weights, step)
            span = _span(step[0])
            for k in range(count):
                step[0, k] *= np.log1p(span) / span if span > 0.5 else 1.0
                moved[k] += step[0, k]
        far = _span(moved) >= FAR / 10
        settled &= not _span(moved) >= FAR
        for k in range(count):
            fit.intercepts[point, k] += moved[k]
            moved[k] *= not far
    return settled


@njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _normalize(
    odds: Floats, step: Floats, indicators: Floats, weights: Floats, residuals: Floats
) -> bool:
    """After this step of the intercepts, which is replaced by each class's total residual.

    Returns whether those are only rounding. A nearly certain row keeps the digits of its doubt.
    """
    count, n = odds.shape
    sums, others, balanced = np.zeros(n), np.zeros(n), True
    for k in range(count):
        row, own, factor = odds[k], indicators[k], np.exp(step[k])
        for i in range(n):
            sums[i] += row[i] * factor
            others[i] += 0.0 if own[i] else row[i] * factor
    for i in range(n):
        sums[i] = 1 / sums[i]
    for k in range(count):
        row, own, out, factor = odds[k], indicators[k], residuals[k], np.exp(step[k])
        total, size = 0.0, 0.0
        for i in range(n):
            share, doubt = row[i] * factor * sums[i], others[i] * sums[i]
            residual = (doubt if own[i] else -share) * weights[i]
            row[i], out[i], total, size = share, residual, total + residual, size + abs(residual)
        step[k], balanced = total, balanced and abs(total) <= 16 * EPSILON * size
    return balanced


@njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _newton_steps(shares: Floats, weights: Floats, pulls: Floats) -> None:
    """Solve for each row, in place. The Hessian is the Laplacian of a graph on the classes.

    So elimination needs no subtraction (Grassmann, Taksar and Heyman 1985). The last class stays.
    """
    count, n = shares.shape
    links, degrees = np.empty((count, count)), np.zeros(count)
    for k in range(count):
        for other in range(k + 1, count):
            first, second, total = shares[k], shares[other], 0.0
            for i in range(n):
                total += weights[i] * first[i] * (second[i] + 1e-100)
            links[k, other] = total + 1e-200
    for k in range(count - 1):
        for other in range(k + 1, count):
            degrees[k] += links[k, other]
        for other in range(k + 1, count):
            share = links[k, other] / degrees[k]
            for third in range(other + 1, count):
                links[other, third] += share * links[k, third]
            for row in range(len(pulls)):
                pulls[row, other] += share * pulls[row, k]
    for pull in pulls:
        pull[count - 1] = 0.0
        for k in range(count - 2, -1, -1):
            for other in range(k + 1, count):
                pull[k] += links[k, other] * pull[other]
            pull[k] /= degrees[k]


@njit(cache=True)
def _span(values: Floats) -> float:
    least = most = values[0]
    for value in values:
        least, most = min(least, value), max(most, value)
    return most - least
