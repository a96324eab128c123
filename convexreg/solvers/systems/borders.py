"""Rows and columns that are eliminated, so that they do not spoil another system's pattern."""

from __future__ import annotations

import numpy as np

from convexreg.arrays import EPSILON, Floats, Indices, Matrix, ratio
from convexreg.jit import njit
from convexreg.solvers.systems.base import Breakdown, Cholesky, System


class SingleEntries(System):
    """Rows of one entry, or of none, join the diagonal. `others` are the inner system's rows."""

    def __init__(self, inner: System, others: Indices, matrix: Matrix) -> None:
        self.inner, self.others, self.stiffest = inner, others.astype(np.uint32), inner.stiffest
        self.gentle, self.needs_damping = inner.gentle, inner.needs_damping
        counts = np.diff(matrix.indptr)
        rows = np.flatnonzero(counts <= 1)
        places = np.where(counts[rows], matrix.indptr[rows], -1)
        columns, entries = np.append(matrix.indices, 0)[places], np.append(matrix.data, 0.0)[places]
        self.layout = rows.astype(np.uint32), columns.astype(np.uint32), entries, self.others

    def factor(self, weights: Floats, diagonal: Floats) -> None:
        self.weights = weights
        self.inner.factor(*_fold_weights(*self.layout, weights, diagonal))

    def solve(self, forces: Floats, targets: Floats) -> tuple[Floats, Floats]:
        x, u = self.inner.solve(*_fold_targets(*self.layout, self.weights, forces, targets))
        return x, _unfold(*self.layout, self.weights, targets, x, u)


class LowRank(System):
    """A few more rows, by the Woodbury identity. `order` lists the inner rows and then those."""

    def __init__(self, inner: System, rows: Floats, order: Indices) -> None:
        self.inner, self.columns = inner, np.ascontiguousarray(rows.T)
        self.inside, self.outside = np.split(order, [len(order) - len(rows)])
        self.stiffest = inner.stiffest

    def factor(self, weights: Floats, diagonal: Floats) -> None:
        self.inner.factor(weights[self.inside], diagonal)
        self.roots = np.sqrt(weights[self.outside])
        schur = self.inner.inverse_form(self.columns) * self.roots * self.roots[:, None]
        self.cholesky = Cholesky(schur + np.eye(len(schur)), 1e-14)
        if not self.cholesky.kept > 0:
            raise Breakdown

    def solve(self, forces: Floats, targets: Floats) -> tuple[Floats, Floats]:
        inner, u = targets[self.inside], np.empty(len(targets))
        misses = self.inner.solve(forces, inner)[0] @ self.columns - targets[self.outside]
        u[self.outside] = pulls = self.roots * self.cholesky.solve(self.roots * misses)
        x, u[self.inside] = self.inner.solve(forces - self.columns @ pulls, inner)
        return x, u


class LastColumn(System):
    """One more variable, which any row may hold: an intercept."""

    def __init__(self, inner: System, column: Floats) -> None:
        self.inner, self.column = inner, column
        self.stiffest, self.gentle = inner.stiffest, inner.gentle

    def factor(self, weights: Floats, diagonal: Floats) -> None:
        self.inner.factor(weights, diagonal[:-1])
        self.x, self.u = self.inner.solve(np.zeros(len(diagonal) - 1), -self.column)
        self.curvature = diagonal[-1] + max(self.column @ self.u, 0.0)

    def solve(self, forces: Floats, targets: Floats) -> tuple[Floats, Floats]:
        x, u = self.inner.solve(forces[:-1], targets)
        last = (forces[-1] - self.column @ u) / self.curvature
        return np.append(x + last * self.x, last), u + last * self.u


class FreeColumn(LastColumn):
    """One that stiff rows hold, and whose curvature is what little they leave."""

    def factor(self, weights: Floats, diagonal: Floats) -> None:
        super().factor(weights, diagonal)
        # As a sum of squares it does not cancel.
        self.curvature = diagonal[:-1] @ self.x**2 + ratio(self.u**2, weights).sum()


class Level(System):
    """One more variable, to which stiff rows tie the others one by one: a maximum.

    Each of those moves along with it, so that no stiff row is stretched and then has to cancel.
    """

    def __init__(self, inner: System, column: Floats, thin: Matrix, full: Floats) -> None:
        self.inner, self.column, self.thin, self.full = inner, column, thin, full
        self.stiffest, self.gentle = min(inner.stiffest, 1e11), inner.gentle
        rows = np.flatnonzero(np.diff(thin.indptr) == 1)
        self.singles = rows, thin.indices[thin.indptr[rows]], thin.data[thin.indptr[rows]]

    def factor(self, weights: Floats, diagonal: Floats) -> None:
        (rows, columns, entries), (most, along) = self.singles, np.zeros((2, len(diagonal) - 1))
        np.maximum.at(most, columns, stiffness := weights[rows] * entries**2)
        leads = (stiffness == most[columns]) & (stiffness > 0)
        along[columns[leads]] = -self.column[rows[leads]] / entries[leads]
        #: How the rows and the diagonal are stretched by that move.
        self.stretch = self.column + np.append(self.thin @ along, self.full @ along)
        self.stretch[np.abs(self.stretch) <= 2 * EPSILON * np.abs(self.column)] = 0.0
        self.along, self.drag = along, diagonal[:-1] * along
        self.inner.factor(weights, diagonal[:-1])
        lag, self.u = self.inner.solve(-self.drag, -self.stretch)
        self.x = along + lag
        self.curvature = diagonal[-1] + max(self.stretch @ self.u + self.drag @ self.x, 0.0)

    def solve(self, forces: Floats, targets: Floats) -> tuple[Floats, Floats]:
        x, u = self.inner.solve(forces[:-1], targets)
        left = forces[-1] + self.along @ forces[:-1] - self.stretch @ u - self.drag @ x
        last = left / self.curvature
        return np.append(x + last * self.x, last), u + last * self.u


@njit(cache=True)
def _fold_weights(
    rows: Indices,
    columns: Indices,
    entries: Floats,
    others: Indices,
    weights: Floats,
    diagonal: Floats,
) -> tuple[Floats, Floats]:
    diagonal = diagonal.copy()
    for i in range(len(rows)):
        diagonal[columns[i]] += weights[rows[i]] * entries[i] * entries[i]
    return _take(weights, others), diagonal


@njit(cache=True)
def _fold_targets(
    rows: Indices,
    columns: Indices,
    entries: Floats,
    others: Indices,
    weights: Floats,
    forces: Floats,
    targets: Floats,
) -> tuple[Floats, Floats]:
    forces = forces.copy()
    for i in range(len(rows)):
        forces[columns[i]] += weights[rows[i]] * entries[i] * targets[rows[i]]
    return forces, _take(targets, others)


@njit(cache=True)
def _unfold(
    rows: Indices,
    columns: Indices,
    entries: Floats,
    others: Indices,
    weights: Floats,
    targets: Floats,
    x: Floats,
    inner: Floats,
) -> Floats:
    u = np.empty(len(weights))
    for i in range(len(rows)):
        u[rows[i]] = weights[rows[i]] * (entries[i] * x[columns[i]] - targets[rows[i]])
    for i in range(len(others)):
        u[others[i]] = inner[i]
    return u


@njit(cache=True)
def _take(values: Floats, places: Indices) -> Floats:
    taken = np.empty(len(places))
    for i in range(len(places)):
        taken[i] = values[places[i]]
    return taken
