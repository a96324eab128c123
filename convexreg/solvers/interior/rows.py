"""The rows of all the atoms as one matrix, with the products that the method needs."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.extending import intrinsic
from scipy import sparse

from convexreg.arrays import Floats, Indices, Matrix
from convexreg.jit import njit
from convexreg.solvers.systems import Borders, system_for


class Rows:
    """v = Ax − offsets. The sparse matrices come first, and any may lack trailing columns."""

    def __init__(
        self,
        matrices: list[Matrix],
        offsets: Floats,
        lengths: Floats,
        borders: Borders,
        data_rows: int,
    ) -> None:
        self.offsets, self.lengths, size = offsets, lengths, len(lengths)
        thin = _joined([each.tocsr() for each in matrices if sparse.issparse(each)], size)
        blocks = [each for each in matrices if not sparse.issparse(each)] or [np.zeros((0, size))]
        blocks = [b if b.shape[1] == size else np.pad(b[:, :size], _pad(b, size)) for b in blocks]
        self.full = np.ascontiguousarray(blocks[0]) if len(blocks) == 1 else np.vstack(blocks)
        self.thin = thin.indptr.astype(np.uint32), thin.indices.astype(np.uint32), thin.data
        self.count = thin.shape[0]
        self.system = system_for(thin, self.full, borders, data_rows=data_rows)
        self.magnitudes = np.abs(self.full)
        #: The size of each row's terms, where every variable moves the fitted values by 1.
        self.sizes = self._terms(1 / lengths)
        self.single = np.append(np.diff(thin.indptr) <= 1, np.zeros(len(self.full), dtype=bool))
        #: Exact products through 0, which rounding cannot set against each other.
        self.consistent = ~self.single & (offsets == 0) & (np.arange(len(offsets)) < self.count)

    def arguments(self, x: Floats) -> Floats:
        """v, exactly for sparse rows, since long runs of differences magnify its errors."""
        v = _exact_products(*self.thin, self.offsets, x)
        if len(self.full):
            v[self.count :] = self.full @ x - self.offsets[self.count :]
        return v

    def pull(self, u: Floats, exactly: bool = False) -> Floats:
        """A'u."""
        found = (_exact_pull if exactly else _pull)(*self.thin, u, len(self.lengths))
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
        thin = _gross_products(*self.thin, sizes)
        return np.append(thin, self.magnitudes @ sizes) if len(self.full) else thin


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


@intrinsic
def _fused_multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once."""
    return a(a, b, c), lambda context, builder, signature, values: builder.fma(*values)


@njit(cache=True)
def _add_product(total: float, a: float, b: float) -> tuple[float, float]:
    """total + a·b, and what rounding took from it (Ogita, Rump and Oishi 2005)."""
    term = a * b
    after = total + term
    taken = after - total
    lost: float = _fused_multiply_add(a, b, -term)  # type: ignore[call-arg]
    return after, lost + ((total - (after - taken)) + (term - taken))


@njit(cache=True)
def _exact_products(
    starts: Indices, columns: Indices, entries: Floats, offsets: Floats, x: Floats
) -> Floats:
    v = np.empty(len(offsets))
    for i in range(len(starts) - 1):
        total, lost = -offsets[i], 0.0
        for k in range(starts[i], starts[i + 1]):
            total, error = _add_product(total, entries[k], x[columns[k]])
            lost += error
        v[i] = total + lost
    return v


@njit(cache=True)
def _exact_pull(starts: Indices, columns: Indices, entries: Floats, u: Floats, size: int) -> Floats:
    found, lost = np.zeros(size), np.zeros(size)
    for i in range(len(starts) - 1):
        for k in range(starts[i], starts[i + 1]):
            found[columns[k]], error = _add_product(found[columns[k]], entries[k], u[i])
            lost[columns[k]] += error
    return found + lost


@njit(cache=True, fastmath={"contract"})
def _gross_products(starts: Indices, columns: Indices, entries: Floats, sizes: Floats) -> Floats:
    found = np.zeros(len(starts) - 1)
    for i in range(len(found)):
        for k in range(starts[i], starts[i + 1]):
            found[i] += abs(entries[k]) * sizes[columns[k]]
    return found


@njit(cache=True, fastmath={"contract"})
def _pull(starts: Indices, columns: Indices, entries: Floats, u: Floats, size: int) -> Floats:
    found = np.zeros(size)
    for i in range(len(starts) - 1):
        own = u[i]
        for k in range(starts[i], starts[i + 1]):
            found[columns[k]] += entries[k] * own
    return found
