"""Array types, and the few array helpers that every layer uses."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = Any  # a dense array or a SciPy sparse array

EPSILON = float(np.finfo(float).eps)


def ratio(top: Any, bottom: Any, otherwise: float = 0.0) -> Floats:
    """top / bottom, and `otherwise` where bottom is not positive."""
    out = np.empty(np.broadcast(top, bottom).shape)
    out.fill(otherwise)
    return np.divide(top, bottom, out=out, where=bottom > 0)


def dense(matrix: Matrix) -> Floats:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def stack(matrices: Sequence[Matrix]) -> Matrix:
    """The rows of them all: sparse if any of them is."""
    if len(matrices) == 1:
        return matrices[0]
    if any(map(sparse.issparse, matrices)):
        return sparse.vstack([sparse.csr_array(each) for each in matrices], format="csr")
    return np.vstack(matrices)


def selection(columns: Indices, width: int, scales: Floats | None = None) -> Matrix:
    """The sparse matrix whose i-th row picks x[columns[i]], times scales[i]."""
    entries = np.ones(len(columns)) if scales is None else scales
    layout = entries, columns, np.arange(len(columns) + 1)
    return sparse.csr_array(layout, shape=(len(columns), width), copy=True)
