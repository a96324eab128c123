"""Sparse matrices D for the generalized lasso: differences on a line, a grid or a graph."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from convexreg.arrays import selection
from convexreg.parameters import check_count


def differences(positions: Any, order: int = 1) -> sparse.csr_array:
    """The differences of this order along a line, which are 0 for a polynomial of lower degree.

    As `D`, order 1 gives steps, 2 a broken line, and 3 a quadratic spline (Tibshirani 2014).

    Parameters:
        positions: The number of evenly spaced points, or their increasing positions. A row is
            then the change in a derivative of order `order` − 1, in the units of the positions.
        order: How many times to take differences.
    """
    order = check_count(order, "order")
    if np.ndim(positions) == 0:
        positions = np.arange(check_count(positions, "positions"))
    at = np.asarray(positions)
    if at.ndim != 1 or at.dtype.kind not in "iuf" or not np.isfinite(at).all():
        raise ValueError("positions must be a count, or a vector of finite numbers.")
    at = at.astype(np.result_type(at, np.int64))  # a narrow integer's differences would overflow
    if (at[1:] <= at[:-1]).any():
        raise ValueError(
            "positions must increase strictly. Sort them, and replace repeated ones by their "
            "mean y, with their count as the sample_weight."
        )
    matrix = sparse.eye_array(len(at), format="csr")
    for done in range(min(order, len(at))):
        if done:
            matrix = sparse.diags_array(done / (at[done:] - at[:-done]), format="csr") @ matrix
        matrix = matrix[1:] - matrix[:-1]
    return _with_exact_zero_sums(matrix.sorted_indices())


def _with_exact_zero_sums(matrix: sparse.csr_array) -> sparse.csr_array:
    """Rounded rows would put a price on the level of β, and a large λ would magnify that."""
    if matrix.shape[0]:
        rows = matrix.data.reshape(matrix.shape[0], -1)
        units = np.spacing(np.abs(rows).sum(axis=1, keepdims=True))
        rows[:] = np.round(rows / units) * units
        rows[np.arange(len(rows)), np.abs(rows).argmax(axis=1)] -= rows.sum(axis=1)
    return matrix


def grid_differences(shape: Sequence[int], order: int = 1) -> sparse.csr_array:
    """The differences along each axis of an array of this shape, as flattened by `ravel()`.

    As `D`, order 1 gives the total variation of an image.
    """
    if np.ndim(shape) != 1 or not len(shape):
        raise ValueError(f"shape must give the length of each axis; got {shape!r}.")
    shape, blocks = [check_count(length, "shape") for length in shape], []
    for axis, length in enumerate(shape):
        before, after = (sparse.eye_array(prod(part)) for part in (shape[:axis], shape[axis + 1 :]))
        along = sparse.kron(before, differences(length, order), format="csr")
        blocks.append(sparse.kron(along, after, format="csr"))
    return sparse.vstack(blocks, format="csr")


def graph_differences(edges: Any, n_nodes: int, weights: Any = None) -> sparse.csr_array:
    """The difference β[j] − β[i] along each edge (i, j) of a graph, times the edge's weight.

    Parameters:
        edges: Pairs of nodes, which are numbered from 0.
        n_nodes: The number of coefficients, with those that have no edge.
        weights: One for each edge; by default 1.
    """
    n_nodes, pairs = check_count(n_nodes, "n_nodes"), np.array(list(edges) or np.zeros((0, 2), int))
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise ValueError("edges must be pairs of integers.")
    if ((pairs < 0) | (pairs >= n_nodes)).any():
        raise ValueError(f"edges must join nodes from 0 to {n_nodes - 1}.")
    weights = np.ones(len(pairs)) if weights is None else np.asarray(weights, dtype=float)
    if weights.shape != (len(pairs),) or not ((weights >= 0) & (weights < np.inf)).all():
        raise ValueError(f"weights must be {len(pairs)} finite numbers, none of them negative.")
    return selection(pairs[:, 1], n_nodes, weights) - selection(pairs[:, 0], n_nodes, weights)
