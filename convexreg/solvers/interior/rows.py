"""The rows of all the atoms as one matrix, with the products that the method needs."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from convexreg.arrays import EPSILON, Floats, Indices, Matrix, ratio
from convexreg.jit import njit
from convexreg.solvers.systems import System, system_for


class Rows:
    """v = Ax − offsets. The sparse matrices come first, and any may lack trailing columns."""

    def __init__(
        self, matrices: list[Matrix], offsets: Floats, lengths: Floats, intercept: bool
    ) -> None:
        self.offsets, self.lengths, size = offsets, lengths, len(lengths)
        thin = _joined([each.tocsr() for each in matrices if sparse.issparse(each)], size)
        blocks = [each for each in matrices if not sparse.issparse(each)] or [np.zeros((0, size))]
        blocks = [b if b.shape[1] == size else np.pad(b[:, :size], _pad(b, size)) for b in blocks]
        self.full = np.ascontiguousarray(blocks[0]) if len(blocks) == 1 else np.vstack(blocks)
        self.thin = thin.indptr.astype(np.uint32), thin.indices.astype(np.uint32), thin.data
        self.count, self.system = thin.shape[0], system_for(thin, self.full, intercept)
        self.magnitudes = np.abs(self.full)
        #: The size of each row's terms, where every variable moves the fitted values by 1.
        self.sizes = self._terms(1 / lengths)
        #: A row of one entry costs the system no digits, however stiff it is.
        single = np.append(np.diff(thin.indptr) <= 1, np.zeros(len(self.full), dtype=bool))
        stiffest = np.where(single, System.stiffest, self.system.stiffest)
        self.stiffest = ratio(stiffest, self.sizes**2, 1.0)

    def arguments(self, x: Floats, expected: Floats) -> Floats:
        """v, or what was expected of it where that is as good.

        Long runs of differences would magnify fresh rounding errors at every step.
        """
        v = _arguments(*self.thin, self.offsets, x, expected)
        if len(self.full):
            v[self.count :] = self.full @ x - self.offsets[self.count :]
        return v

    def pull(self, u: Floats) -> Floats:
        """A'u."""
        found = _pull(*self.thin, u, len(self.lengths))
        return found + u[self.count :] @ self.full if len(self.full) else found

    def gross_pull(self, u: Floats) -> Floats:
        """The size of the terms in A'u."""
        (starts, columns, entries), sizes = self.thin, np.abs(u)
        found = _pull(starts, columns, np.abs(entries), sizes, len(self.lengths))
        return found + sizes[self.count :] @ self.magnitudes

    def terms(self, sizes: Floats) -> Floats:
        """The size of the terms in v, at an x of these sizes."""
        return self._terms(sizes) + np.abs(self.offsets)

    def _terms(self, sizes: Floats) -> Floats:
        (starts, columns, entries), zeros = self.thin, np.zeros(len(self.offsets))
        found = _arguments(starts, columns, np.abs(entries), zeros, sizes, zeros)
        found[self.count :] = self.magnitudes @ sizes
        return found


def _pad(block: Floats, size: int) -> tuple[tuple[int, int], ...]:
    return (0, 0), (0, max(size - block.shape[1], 0))


def _joined(matrices: list[Matrix], size: int) -> Matrix:
    matrices = [each[:, :size] if each.shape[1] > size else each for each in matrices]
    counts = np.concatenate([[0], *(np.diff(each.indptr) for each in matrices)])
    columns = np.concatenate([np.zeros(0, np.int32), *(each.indices for each in matrices)])
    entries = np.concatenate([[], *(each.data for each in matrices)])
    joined = sparse.csr_array((entries, columns, counts.cumsum()), (len(counts) - 1, size))
    joined.sum_duplicates()
    return joined


@njit(cache=True, fastmath={"contract"})
def _arguments(
    starts: Indices, columns: Indices, entries: Floats, offsets: Floats, x: Floats, expected: Floats
) -> Floats:
    v = np.empty(len(offsets))
    for i in range(len(starts) - 1):
        total, terms = -offsets[i], 0.0
        for k in range(starts[i], starts[i + 1]):
            term = entries[k] * x[columns[k]]
            total, terms = total + term, terms + abs(term)
        v[i] = expected[i] if abs(total - expected[i]) <= 4 * EPSILON * terms else total
    return v


@njit(cache=True, fastmath={"contract"})
def _pull(starts: Indices, columns: Indices, entries: Floats, u: Floats, size: int) -> Floats:
    found = np.zeros(size)
    for i in range(len(starts) - 1):
        own = u[i]
        for k in range(starts[i], starts[i + 1]):
            found[columns[k]] += entries[k] * own
    return found
