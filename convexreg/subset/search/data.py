"""The data of a search, and the accurate arithmetic that has the last word on every subset.

Gram matrices only ever rule subsets out. A subset's value comes from here, by orthogonalizing the
columns themselves, which does not square the condition number.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import orth

from convexreg.jit import inner, njit

# Sums may be reordered, so that they vectorize. Infinities keep their meaning.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "reassoc"}}
kernel = njit(cache=True, nogil=True, _nrt=True, **_OPTIONS)
# Counting references to the arrays in each call would take the tree longer than its arithmetic.
uncounted_kernel = njit(cache=True, nogil=True, _nrt=False, **_OPTIONS)
part = inner(**_OPTIONS)
# Each function that is not inlined has all that it calls optimized once more when it is compiled.
inlined = njit(inline="always")

# A column left with this share of its squared length lies in the span of the others.
DEPENDENT = 1e-22
# A Gram entry that has shrunk to this share of itself is computed again from the data.
CANCELLED = 1e-7

# If no column explains this share of y, the subsets differ only in the last digits of their RSS.
FAINT = 1e-6

# The response's row. A plain 0 would make Numba compile its callee a second time.
RESPONSE: Any = np.int64(0)


class SearchData(NamedTuple):
    """The objective ‖y − Xβ‖² + ridge·‖β‖², called the RSS throughout this package."""

    vectors: np.ndarray  # row 0 is y; the other rows are the columns of X, group after group
    lengths: np.ndarray  # each row's, squared
    starts: np.ndarray  # group g is the rows starts[g]:starts[g + 1]
    group_of: np.ndarray  # each row's group; −1 for y and the forced-in columns, which come first
    ridge: float
    exact: float = DEPENDENT  # a fit that leaves this share of y's squared length is exact

    @classmethod
    def of(
        cls, vectors: Any, lengths: np.ndarray, groups: np.ndarray, ridge: float
    ) -> "SearchData":
        """`groups` are those of the columns, in ascending order."""
        group_of = np.concatenate(([-1], groups))
        starts = np.searchsorted(group_of, np.arange(group_of[-1] + 2))
        return cls(vectors, lengths, starts, group_of, float(ridge))


def arrange(
    columns: Callable[[np.ndarray], np.ndarray], y: np.ndarray, groups: np.ndarray, ridge: float = 0
) -> SearchData:
    """Lay out X by `groups`: a code from 0 up for each column, or −1 to force it in.

    `columns(indices)` is X[:, indices]. It is asked for strips that stay in the cache.
    """
    order = np.argsort(groups, kind="stable")
    vectors = np.empty((len(groups) + 1, len(y)))
    vectors[0] = y
    for first in range(0, len(groups), 128):
        vectors[1 + first : 1 + first + 128] = columns(order[first : first + 128]).T
    return SearchData.of(vectors, np.vecdot(vectors, vectors), groups[order], ridge)


def without_noise(data: SearchData, usable: Any = True) -> tuple[SearchData, float]:
    """The data with y projected on the span of the `usable` columns, and the RSS taken away."""
    columns = data.vectors[1:][usable & (data.lengths[1:] > 0)]
    basis = orth((columns / np.linalg.norm(columns, axis=1, keepdims=True)).T, DEPENDENT**0.5)
    vectors = np.vstack([basis @ (data.vectors[0] @ basis), data.vectors[1:]])
    noise = data.vectors[0] - vectors[0]
    return data._replace(vectors=vectors, lengths=np.vecdot(vectors, vectors)), noise @ noise


def rows_of(data: SearchData, groups: Iterable[int]) -> np.ndarray:
    """The rows of the forced-in columns and of `groups`."""
    spans = [np.arange(data.starts[g], data.starts[g + 1]) for g in groups]
    return np.concatenate([np.arange(1, data.starts[0]), *spans])


def copies(data: SearchData) -> np.ndarray:
    """Which rows are a group of their own and a multiple of an earlier such row."""
    alone = data.starts[:-1][np.diff(data.starts) == 1]
    alone = alone[data.lengths[alone] > 0]
    # Multiples make the same angle with any direction, so sorting by one brings them together.
    direction = np.sin(np.arange(data.vectors.shape[1]) ** 2 + 1.0)
    angles = np.abs(data.vectors @ direction)[alone] / np.sqrt(data.lengths[alone])
    order = np.argsort(angles)
    rows, found = alone[order], np.zeros(len(data.vectors), bool)
    for i in np.flatnonzero(np.diff(angles[order]) < 1e-10):
        if residual_on(data, rows[i : i + 1], rows[i + 1])[1] == 0:
            found[max(rows[i], rows[i + 1])] = True
            rows[i + 1] = min(rows[i], rows[i + 1])
    return found


def gram_of(data: SearchData, rows: np.ndarray) -> np.ndarray:
    """The Gram matrix of `rows`, the first of them the response, with the ridge term."""
    vectors = data.vectors[rows]
    gram = vectors @ vectors.T
    gram.flat[len(rows) + 1 :: len(rows) + 1] += data.ridge
    return gram


@part
def dot(left: np.ndarray, right: np.ndarray) -> float:
    """The inner product, over the length of `left`."""
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@kernel
def residualize(vector: np.ndarray, basis: np.ndarray, rank: int, noise: float) -> float:
    """Project `basis[:rank]` out. Return the squared length left; 0 up to the share `noise`."""
    before = after = dot(vector, vector)
    for _ in range(2):  # a second pass restores orthogonality where the first cancelled
        for b in range(rank):
            overlap = dot(vector, basis[b])
            for i in range(len(vector)):
                vector[i] -= overlap * basis[b, i]
        after = dot(vector, vector)
        if after > 0.01 * before:
            break
    return after if after > noise * before else 0.0


@kernel
def residual_on(data: SearchData, columns: np.ndarray, target: int) -> tuple[np.ndarray, float]:
    """What `columns` leave of the vector `target`, and its squared length.

    The ridge term is one more coordinate for each of `columns`.
    """
    n, count = data.vectors.shape[1], len(columns)
    basis = np.zeros((count + 1, n + count))
    rank = 0
    for c in range(count + 1):
        vector = basis[rank]
        source = data.vectors[columns[c] if c < count else target]
        for i in range(n):
            vector[i] = source[i]
        for i in range(count):
            vector[n + i] = np.sqrt(data.ridge) if i == c else 0.0
        noise = data.exact if c == count and target == 0 else DEPENDENT
        length = residualize(vector, basis, rank, noise)
        if c < count and length > 0:
            for i in range(n + count):
                vector[i] *= 1 / np.sqrt(length)
            rank += 1
    return vector, length
