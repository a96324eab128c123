"""The products of a working set's columns, which are all that Newton's method needs of X.

A point is the set's coefficients and then the intercepts. Points are rows.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, Indices, Matrix
from convexreg.jit import njit
from convexreg.model.smooth import SmoothRisk

#: So many entries of X are weighted at a time, and stay in the cache until they are multiplied.
PIECE_ENTRIES = 200_000
#: The share of its diagonal that is added to a Hessian, to outweigh its rounding.
ROUGH_DAMPING, DAMPING = 5e-7, 1e-11
#: A Hessian of fewer multiplications gains nothing from float32.
LEAST_ROUGH_WORK = 2e6
#: Nor does a gradient from fewer entries or columns.
LEAST_ROUGH_ENTRIES, LEAST_ROUGH_WIDTH = 50_000, 50


class Columns(ABC):
    """Some columns of Z, times a basis if there is one, and those of the intercepts."""

    def __init__(self, risk: SmoothRisk) -> None:
        self.risk = risk

    @staticmethod
    def of(risk: SmoothRisk, columns: Indices, basis: Matrix | None) -> Columns:
        kind = Sparse if sparse.issparse(risk.design.centred.rows) else Dense
        return kind(risk, columns, basis)

    @abstractmethod
    def moves(self, points: Floats) -> Floats:
        """η without the offset."""

    @abstractmethod
    def correlate(self, residuals: Floats) -> Floats:
        """Each column's product with each row of residuals."""

    @abstractmethod
    def weighted_gram(self, weights: Floats, rough: bool) -> Floats:
        """Damped. `rough` allows float32."""

    def predictor(self, points: Floats) -> Floats:
        etas = self.moves(points)
        if self.risk.offset is not None:
            etas += self.risk.offset
        return etas

    def rough_correlations(self, points: Floats) -> Floats | None:
        """At these points, by products in float32. None if that would be no quicker."""
        return None

    def hessian(self, eta: Floats, width: int, rough: bool) -> Floats:
        """Of the loss, in the `width` coordinates of a point."""
        likelihood = self.risk.likelihood
        if likelihood.diagonal:
            return self.weighted_gram(self.risk.working_weights(eta)[0], rough)
        hessian, step = np.empty((width, width)), max(PIECE_ENTRIES // len(eta), 16)
        times = likelihood.hessian_at(eta)
        for first in range(0, width, step):
            moves = self.moves(np.eye(min(step, width - first), width, first))
            hessian[first : first + step] = self.correlate(times(moves))
        return _damped(hessian, DAMPING)


class Dense(Columns):
    def __init__(self, risk: SmoothRisk, columns: Indices, basis: Matrix | None) -> None:
        super().__init__(risk)
        centred, constants = risk.design.centred, risk.constant_moves
        self.rows = np.empty((len(columns) + len(constants), len(centred.rows)))
        own, self.rows[len(columns) :] = self.rows[: len(columns)], constants
        entries = centred.rows.ravel("K")
        entries.flags.writeable = False  # so that one compiled version serves every array
        n, p = centred.rows.shape
        starts, stride = (columns, p) if centred.rows.flags.c_contiguous else (columns * n, 1)
        means = np.zeros(len(columns)) if centred.offset is None else centred.offset[columns]
        scales = risk.design.multiplier[columns]
        _gather(entries, starts, stride, 1 / centred.root_weights, means, scales, own)
        if basis is not None:
            own[:] = basis.T @ own

    def moves(self, points: Floats) -> Floats:
        return points @ self.rows

    def correlate(self, residuals: Floats) -> Floats:
        return residuals @ self.rows.T

    def hessian(self, eta: Floats, width: int, rough: bool) -> Floats:
        likelihood = self.risk.likelihood
        if likelihood.diagonal or not (rough and len(eta) * width**2 > LEAST_ROUGH_WORK):
            return super().hessian(eta, width, rough)
        gram, lengths = likelihood.rough_hessian(eta, self.unit_columns), self.unit_rows[1]
        return _damped(gram * lengths * lengths[:, None], ROUGH_DAMPING)

    @cached_property
    def unit_columns(self) -> Floats:
        return np.ascontiguousarray(self.unit_rows[0].T)

    def weighted_gram(self, weights: Floats, rough: bool) -> Floats:
        width, n = self.rows.shape
        if not (rough and n * width**2 > LEAST_ROUGH_WORK):
            return _damped(_gram(self.rows, np.sqrt(weights)), DAMPING)
        # Every factor is brought near 1, and none so far below that a product is subnormal.
        (rows, lengths), heaviest = self.unit_rows, weights.max()
        gram = _gram(rows, np.sqrt(np.maximum(weights / heaviest, 1e-16)).astype(np.float32))
        gram *= heaviest * lengths
        gram *= lengths[:, None]
        return _damped(gram, ROUGH_DAMPING)

    @cached_property
    def unit_rows(self) -> tuple[Floats, Floats]:
        """In float32, and their lengths."""
        rows = np.empty(self.rows.shape, "f4")
        return rows, _to_unit_rows(self.rows, rows)

    def rough_correlations(self, points: Floats) -> Floats | None:
        if self.rows.size < LEAST_ROUGH_ENTRIES or len(self.rows) < LEAST_ROUGH_WIDTH:
            return None
        (rows, lengths), offset = self.unit_rows, self.risk.offset
        moves = (points * lengths).astype("f4") @ rows
        etas = moves.astype(float) if offset is None else moves + offset
        residuals = self.risk.likelihood.residuals(etas).astype("f4")
        return np.multiply((rows @ residuals.T).T, lengths, order="C")


class Sparse(Columns):
    """The columns stay uncentred, beside a column of ones. A point is mapped to theirs."""

    def __init__(self, risk: SmoothRisk, columns: Indices, basis: Matrix | None) -> None:
        super().__init__(risk)
        centred, count = risk.design.centred, len(columns)
        own = centred.rows[:, columns].T * (1 / centred.root_weights)
        self.rows = sparse.vstack([sparse.csr_array(own), np.ones((1, own.shape[1]))], "csr")
        scales = sparse.diags_array(risk.design.multiplier[columns], shape=(count, count))
        scales = scales if basis is None else scales @ basis
        means = np.zeros(count) if centred.offset is None else centred.offset[columns] @ scales
        last = np.append(-means, [1.0] * risk.has_intercept)[None]
        scales = sparse.csr_array(scales)
        scales.resize(count, last.size)
        self.map = sparse.vstack([scales, last], "csr")

    def moves(self, points: Floats) -> Floats:
        return np.ascontiguousarray((self.rows.T @ (self.map @ points.T)).T)

    def correlate(self, residuals: Floats) -> Floats:
        return np.ascontiguousarray((self.map.T @ (self.rows @ residuals.T)).T)

    def weighted_gram(self, weights: Floats, rough: bool) -> Floats:
        rows = self.rows.copy()
        rows.data *= weights[rows.indices]
        half = self.map.T @ (rows @ self.rows.T).toarray()
        return _damped(np.ascontiguousarray(self.map.T @ half.T), DAMPING)


def _gram(rows: Floats, roots: Floats) -> Floats:
    gram, step = np.zeros((len(rows), len(rows))), max(PIECE_ENTRIES // len(rows), 2 * len(rows))
    for first in range(0, len(roots), step):
        piece = rows[:, first : first + step] * roots[first : first + step]
        gram += piece @ piece.T
    return gram


def _damped(gram: Floats, share: float) -> Floats:
    gram.reshape(-1)[:: len(gram) + 1] *= 1 + share
    return gram


@njit(cache=True, fastmath={"contract"})
def _gather(
    entries: Floats,
    starts: Indices,
    stride: int,
    factors: Floats,
    means: Floats,
    scales: Floats,
    out: Floats,
) -> None:
    """Columns of X as rows: without the weights, centred and scaled."""
    step = 32 if stride > 1 else len(factors)  # rows of X that stay in the cache
    for first in range(0, len(factors), step):
        for j in range(len(starts)):
            start, mean, scale = starts[j], means[j], scales[j]
            for i in range(first, min(first + step, len(factors))):
                entry = entries[np.uintp(start + i * stride)] * factors[np.uintp(i)]
                out[j, np.uintp(i)] = (entry - mean) * scale


@njit(cache=True, fastmath={"contract", "reassoc"})
def _to_unit_rows(rows: Floats, out: Floats) -> Floats:
    lengths = np.empty(len(rows))
    for j in range(len(rows)):
        squares = 0.0
        for i in range(rows.shape[1]):
            squares += rows[j, i] ** 2
        lengths[j], unit = np.sqrt(squares), 1 / np.sqrt(squares) if squares > 0 else 0.0
        for i in range(rows.shape[1]):
            out[j, i] = rows[j, i] * unit
    return lengths
