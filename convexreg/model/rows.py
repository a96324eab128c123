"""Linear constraints as a matrix."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices, Mask, Matrix
from convexreg.atoms import Kinks
from convexreg.jit import njit


class Measures(NamedTuple):
    """Of some constraints' rows, at each point of a path."""

    #: Aβ − b, and the size of its terms.
    excess: Floats
    terms: Floats
    #: What the terms of each row gain if each |βⱼ| grows by 1 over its column's length.
    unit_terms: Floats
    #: The largest |βⱼ| times its length.
    largest_effect: Floats


@dataclass(frozen=True)
class LinearRows:
    """matrix @ β ≤ bound, with equality in the `equality` rows, in CVXPY's sign convention."""

    matrix: Matrix
    bound: Floats
    equality: Mask

    def excess(self, betas: Floats) -> Floats:
        return (self.matrix @ betas.T).T - self.bound

    def charge(self, betas: Floats, duals: Floats, correlations: Floats) -> Floats:
        """Take A'μ off the correlations, and return the slack μ'(b − Aβ)."""
        duals = duals.reshape(len(betas), len(self.bound))  # kernels check no index
        return _charge(*self._arrays, betas, duals, correlations)

    def unsettled(self, betas: Floats, duals: Floats | None = None) -> Indices:
        """The rows that at some point are violated, or have both room and a multiplier.

        A path leaves most bounds either met exactly or unpriced, and those need no tolerance.
        """
        duals = np.zeros((0, 0)) if duals is None else duals.reshape(len(betas), len(self.bound))
        return np.flatnonzero(_unsettled(*self._arrays, betas, duals, self.equality))

    def measure(self, rows: Indices, betas: Floats, lengths: Floats) -> Measures:
        """It passes over the columns that no point uses, which are most of a wide path's."""
        return Measures(*_measure(*self._arrays, rows, betas, lengths))

    def mismatch(self, rows: Indices, excess: Floats, duals: Floats, terms: Floats) -> Floats:
        """That of these rows' atom. It needs none of the matrix, which SciPy is slow to slice."""
        atom = Kinks.constraints(np.zeros((len(rows), 0)), self.bound[rows], self.equality[rows])
        return atom.mismatch(excess, duals[:, rows], 1.0, terms)

    def lengths(self, scales: Floats) -> Floats:
        """The norm of each row, with its columns times these."""
        matrix, count = self.matrix, len(self.bound)
        rows = np.arange(count).repeat(np.diff(matrix.indptr))
        return np.sqrt(np.bincount(rows, (matrix.data * scales[matrix.indices]) ** 2, count))

    @cached_property
    def _arrays(self) -> tuple[Any, Any, Floats, Floats]:
        layout = self.matrix.indptr.astype(np.uintp), self.matrix.indices.astype(np.uintp)
        return *layout, self.matrix.data, self.bound

    @cached_property
    def atom(self) -> Kinks:
        return Kinks.constraints(self.matrix, self.bound, self.equality)

    @property
    def allows_zero(self) -> bool:
        return bool(self._met_at_zero.all())

    @property
    def _met_at_zero(self) -> Mask:
        return np.where(self.equality, self.bound == 0, self.bound >= 0)

    @cached_property
    def sign_rows(self) -> tuple[Indices, Indices, Floats]:
        """The rows that say entry·βⱼ ≤ 0, their columns and their entries."""
        single = (np.diff(self.matrix.indptr) == 1) & (self.bound == 0) & ~self.equality
        rows = np.flatnonzero(single)
        first = self.matrix.indptr[rows]
        return rows, self.matrix.indices[first].astype(np.intp), self.matrix.data[first]

    @cached_property
    def signs(self) -> tuple[Mask, Mask] | None:
        """Which βⱼ may be positive and which negative, if the rows say nothing else."""
        rows, columns, entries = self.sign_rows
        vacuous = (np.diff(self.matrix.indptr) == 0) & self._met_at_zero
        if len(rows) + np.count_nonzero(vacuous) < len(self.bound):
            return None
        may_rise, may_fall = np.ones((2, self.matrix.shape[1]), dtype=bool)
        may_rise[columns[entries > 0]] = False
        may_fall[columns[entries < 0]] = False
        return may_rise, may_fall

    def sign_multipliers(self, betas: Floats, correlations: Floats, thresholds: Floats) -> Floats:
        """The least multipliers on the sign rows that bring each |gⱼ| within its threshold."""
        rows, columns, entries = self.sign_rows
        # Where rows repeat one another, the first takes the whole multiplier.
        _, first = np.unique(2 * columns + (entries > 0), return_index=True)
        rows, columns, entries = rows[first], columns[first], entries[first]
        push = np.sign(entries) * correlations[:, columns] - thresholds[:, columns]
        multipliers = np.zeros((len(betas), len(self.bound)))
        multipliers[:, rows] = np.maximum(push, 0) * (betas[:, columns] == 0) / np.abs(entries)
        return multipliers


@njit(cache=True)
def _charge(
    starts: Any,
    columns: Any,
    entries: Floats,
    bound: Floats,
    betas: Floats,
    duals: Floats,
    correlations: Floats,
) -> Floats:
    slacks = np.zeros(len(betas))
    for point in range(len(betas)):
        for row in range(len(bound)):
            dual, total = duals[point, row], 0.0
            if dual != 0:
                for entry in range(starts[row], starts[row + 1]):
                    total += entries[entry] * betas[point, columns[entry]]
                    correlations[point, columns[entry]] -= dual * entries[entry]
                slacks[point] += dual * (bound[row] - total)
    return slacks


@njit(cache=True)
def _unsettled(
    starts: Any,
    columns: Any,
    entries: Floats,
    bound: Floats,
    betas: Floats,
    duals: Floats,
    equality: Mask,
) -> Mask:
    found, least, most = equality.copy(), betas[0].copy(), betas[0].copy()
    priced, mispriced = np.zeros(len(bound), np.bool_), np.zeros(len(bound), np.bool_)
    for point in range(len(betas)):
        for j in range(len(least)):
            beta = betas[point, j]
            least[j] = beta if beta < least[j] else least[j]
            most[j] = beta if beta > most[j] else most[j]
        for row in range(len(bound) if len(duals) else 0):
            dual = duals[point, row]
            priced[row] |= dual != 0
            mispriced[row] |= not ((dual >= 0) & (dual < np.inf))
    for row in range(len(bound)):
        lowest = highest = 0.0  # over the box that holds the path
        for entry in range(starts[row], starts[row + 1]):
            ends = entries[entry] * least[columns[entry]], entries[entry] * most[columns[entry]]
            lowest, highest = lowest + min(ends), highest + max(ends)
        found[row] |= mispriced[row]
        if found[row] or (highest <= bound[row] and (lowest == bound[row] or not priced[row])):
            continue
        for point in range(len(betas)):
            total, dual = 0.0, duals[point, row] if len(duals) else 0.0
            for entry in range(starts[row], starts[row + 1]):
                total += entries[entry] * betas[point, columns[entry]]
            found[row] |= not ((total == bound[row]) | ((total < bound[row]) & (dual == 0)))
    return found


@njit(cache=True)
def _measure(
    starts: Any,
    columns: Any,
    entries: Floats,
    bound: Floats,
    rows: Indices,
    betas: Floats,
    lengths: Floats,
) -> tuple[Floats, Floats, Floats, Floats]:
    used = np.zeros(len(lengths), np.bool_)
    for point in range(len(betas)):
        for j in range(len(used)):
            used[j] |= betas[point, j] != 0
    largest, unit_terms = np.zeros(len(betas)), np.zeros(len(rows))
    for j in range(len(used)):
        for point in range(len(betas) if used[j] else 0):
            largest[point] = max(largest[point], abs(betas[point, j]) * lengths[j])
    excess, terms = np.zeros((len(rows), len(betas))), np.zeros((len(rows), len(betas)))
    for at, row in enumerate(rows):
        for entry in range(starts[row], starts[row + 1]):
            j = columns[entry]
            unit_terms[at] += abs(entries[entry]) / lengths[j]
            for point in range(len(betas) if used[j] else 0):
                excess[at, point] += entries[entry] * betas[point, j]
                terms[at, point] += abs(entries[entry] * betas[point, j])
        for point in range(len(betas)):
            excess[at, point] -= bound[row]
            terms[at, point] += abs(bound[row])
    return excess.T, terms.T, unit_terms, largest
