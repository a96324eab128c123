"""Fitted values for new rows, wherever they are kept."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from convexreg.arrays import Floats
from convexreg.design import sources
from convexreg.design.columns import Columns
from convexreg.design.inputs import paired, read_new_rows, read_offset
from convexreg.design.order import is_dask, is_frame


def predict(
    X: Any,
    columns: Columns,
    owner: str,
    coefs: Floats,
    intercepts: Any,
    offset: Any = None,
    link: Callable[[Floats], Any] = np.asarray,
) -> Any:
    """link(X @ coefs + intercepts + offset). Dask input gives Dask output, not yet computed.

    After its first axis, `coefs` may have one over a path's points, and then one over responses.
    """
    if not sources.is_streamed(X):
        etas = _times(read_new_rows(X, columns, owner), coefs) + intercepts
        if offset is not None:
            offset = read_offset(X, offset, len(etas), columns)
            etas += offset if offset.ndim == etas.ndim else offset[:, None]
        return link(etas)
    if offset is not None:
        raise ValueError("An offset needs every row in memory.")
    task = partial(_predict_block, columns, owner, coefs, intercepts, link)
    if not is_dask(X):
        blocks = np.split(X, np.cumsum(sources.block_lengths(X))[:-1])
        return np.concatenate([task(block) for block in blocks])
    X = sources.whole_rows(X)
    if is_frame(X):
        header = sources.empty_frame(X)
        columns.encode(header, owner)  # wrong columns are reported at once
        return X.map_partitions(partial(_with_index, task), meta=_with_index(task, header))
    columns.encode(np.empty((0, X.shape[1])), owner)
    empty = task(np.empty((0, X.shape[1])))
    if empty.ndim == 1:
        return X.map_blocks(task, drop_axis=1, meta=empty)
    chunks, more = (X.chunks[0], *((size,) for size in empty.shape[1:])), range(2, empty.ndim)
    return X.map_blocks(task, chunks=chunks, new_axis=list(more) or None, meta=empty)


def rows_to_score(X: Any, fitted: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """y, the values fitted for X, and the weights: in memory, with their rows paired."""
    if not is_dask(fitted):
        return paired(X, y, "y"), fitted, paired(X, sample_weight, "sample_weight")
    if fitted.ndim == 1:
        fitted = fitted.to_frame() if is_frame(fitted) else fitted[:, None]
    fitted, y, weights = sources.DaskSource(fitted, y, sample_weight, None).collect()
    return y, fitted, weights


def _predict_block(
    columns: Columns, owner: str, coefs: Floats, intercepts: Any, link: Any, X: Any
) -> Any:
    if not X.shape[0]:
        return link(np.empty((0, *coefs.shape[1:])))
    return link(_times(read_new_rows(X, columns, owner), coefs) + intercepts)


def _times(rows: Any, coefs: Floats) -> Floats:
    if coefs.ndim < 3:
        return rows @ coefs
    return (rows @ coefs.reshape(len(coefs), -1)).reshape(-1, *coefs.shape[1:])


def _with_index(task: Any, frame: pd.DataFrame) -> pd.Series | pd.DataFrame:
    if (values := task(frame)).ndim > 2:
        raise ValueError("These predictions have three axes. Pass X as a Dask array, or in memory.")
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index=frame.index)
