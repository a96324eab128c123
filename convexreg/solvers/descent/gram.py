"""Z'Z on a working set: as a dense matrix, or through the sparse columns themselves."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.design import Design
from convexreg.jit import inner, njit

FAST = {"contract", "reassoc"}
index = np.uintp  # an index that cannot be negative lets a loop be vectorized


class Gram(NamedTuple):
    """`dense`; or if that is empty, S'S − outer(shifts, shifts) for a compressed sparse S."""

    dense: Floats
    diagonal: Floats
    starts: Any
    rows: Any
    values: Floats
    shifts: Floats
    #: S·x and then shifts'x, for the x of the product in hand. It is 0 between products.
    fitted: Floats

    @classmethod
    def of_matrix(cls, dense: Floats) -> Gram:
        layout, none = (np.empty(0, index), np.empty(0, np.uint32)), np.empty(0)
        return cls(dense, dense.diagonal().copy(), *layout, none, none, none)

    @classmethod
    def of_sparse(cls, design: Design, order: Indices) -> Gram:
        centred, scales = design.centred, design.multiplier[order]
        matrix = centred.rows.tocsc()[:, order]
        layout = matrix.indptr.astype(index), matrix.indices.astype(np.uint32)
        values = matrix.data * np.repeat(scales, np.diff(matrix.indptr))
        offset = 0.0 if centred.offset is None else centred.offset[order]
        shifts, fitted = offset * scales * centred.total_weight**0.5, np.zeros(matrix.shape[0] + 1)
        return cls(np.empty((0, 0)), design.norms[order] ** 2, *layout, values, shifts, fitted)

    def block_bounds(self, starts: Indices) -> Floats:
        """For each diagonal block, a bound on its largest eigenvalue."""
        if len(self.dense):
            return _gershgorin(self.dense, starts)
        return np.add.reduceat(self.diagonal, starts[:-1])


@njit(cache=True, fastmath=FAST, _nrt=False)
def multiply(gram: Gram, columns: Indices, x: Floats, image: Floats) -> None:
    """Set `image` to Σ xₖ·(Z'Z)[columns[k]]."""
    dense, count = gram.dense, len(columns)
    if len(dense) == 0:
        multiply_sparse(gram, columns, x, np.bool_(True), image)
        return
    for i in range(len(image)):
        image[i] = 0.0
    # Four rows at a time, or storing the totals would take longer than reading the rows.
    for k in range(0, count - 3, 4):
        a, b, c, d = columns[k], columns[k + 1], columns[k + 2], columns[k + 3]
        p, q, r, s = x[k], x[k + 1], x[k + 2], x[k + 3]
        for i in range(len(image)):
            image[i] += p * dense[a, i] + q * dense[b, i] + r * dense[c, i] + s * dense[d, i]
    for k in range(count - count % 4, count):
        a, p = columns[k], x[k]
        for i in range(len(image)):
            image[i] += p * dense[a, i]


@inner(fastmath={"contract"})
def multiply_sparse(
    gram: Gram, columns: Indices, x: Floats, everywhere: Any, image: Floats
) -> None:
    """That product, `everywhere` or at the `columns`. `fitted` may hold a part already."""
    _, _, starts, rows, values, shifts, fitted = gram
    shift = fitted[-1]
    for k in range(len(columns)):
        j, size = index(columns[k]), x[k]
        shift += size * shifts[j]
        for entry in range(starts[j], starts[j + index(1)]):
            fitted[rows[entry]] += size * values[entry]
    for k in range(len(shifts) if everywhere else len(columns)):
        j = index(k if everywhere else columns[k])
        total = -shift * shifts[j]
        for entry in range(starts[j], starts[j + index(1)]):
            total += fitted[rows[entry]] * values[entry]
        image[k] = total
    for i in range(len(fitted)):
        fitted[i] = 0.0


@njit(cache=True)
def merge(old: Floats, places: Indices, rows: Floats) -> Floats:
    """The Gram matrix whose row j is from `places[j]` of the old one, or the next of `rows`."""
    size = len(places)
    gram, fresh, count = np.empty((size, size)), np.empty(len(rows), index), 0
    sources = np.empty(size, index)
    for j in range(size):
        sources[j] = max(places[j], 0)
        if places[j] < 0:
            fresh[count], count = j, count + 1
    for i in range(size):
        if places[i] >= 0:
            for j in range(size):
                gram[i, j] = old[sources[i], sources[j]]
            for k in range(count):
                gram[i, fresh[k]] = rows[k, i]
    for k in range(count):
        for j in range(size):
            gram[fresh[k], j] = rows[k, j]
    return gram


@njit(cache=True)
def _gershgorin(gram: Floats, starts: Indices) -> Floats:
    bounds = np.zeros(len(starts) - 1)
    for block in range(len(bounds)):
        for j in range(starts[block], starts[block + 1]):
            total = 0.0
            for i in range(starts[block], starts[block + 1]):
                total += abs(gram[j, i])
            bounds[block] = max(bounds[block], total)
    return bounds
