"""Fitted values for new rows, wherever they are kept."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from convexreg.arrays import Floats
from convexreg.design import sources
from convexreg.design.columns import Columns
from convexreg.design.inputs import paired, read_new_rows, read_offset
from convexreg.design.order import is_dask, is_frame


class LinearMap(NamedTuple):
    """X @ coefs + intercepts. Errors name the `owner`.

    After its first axis, `coefs` may have one over a path's points, and then one over responses.
    """

    columns: Columns
    owner: str
    coefs: Floats
    intercepts: Any

    def apply(self, link: Callable[[Floats], Any], X: Any, offset: Any) -> Any:
        """link(η + offset). Dask input gives Dask output, not yet computed."""
        if not sources.is_streamed(X):
            return self._on_rows(link, X, offset)
        task = partial(self._on_block, link)
        if not is_dask(X):
            blocks = sources.source_of(X, None, None, None, offset).blocks
            return np.concatenate([task(block[0], block[-1]) for block in blocks])
        X = sources.whole_rows(X)
        if is_frame(X):
            header = sources.empty_frame(X)
            self.columns.encode(header, self.owner)  # wrong columns are reported at once
            task, empty = partial(_with_index, task), _with_index(task, header)
            if offset is None:
                return X.map_partitions(task, meta=empty)
            import dask.dataframe as dd

            return dd.from_delayed(
                _with_offsets(task, X, offset), empty, X.divisions if X.known_divisions else None
            )
        self.columns.encode(np.empty((0, X.shape[1])), self.owner)
        empty = task(np.empty((0, X.shape[1])))
        if offset is not None:
            import dask.array as da

            parts = zip(_with_offsets(task, X, offset), X.chunks[0], strict=True)
            return da.concatenate(
                [da.from_delayed(p, (n, *empty.shape[1:]), meta=empty) for p, n in parts]
            )
        if empty.ndim == 1:
            return X.map_blocks(task, drop_axis=1, meta=empty)
        chunks, more = (X.chunks[0], *((size,) for size in empty.shape[1:])), range(2, empty.ndim)
        return X.map_blocks(task, chunks=chunks, new_axis=list(more) or None, meta=empty)

    def _on_block(self, link: Any, X: Any, offset: Any = None) -> Any:
        if not X.shape[0]:
            return link(np.empty((0, *self.coefs.shape[1:])))
        return self._on_rows(link, X, offset)

    def _on_rows(self, link: Any, X: Any, offset: Any) -> Any:
        etas = _times(read_new_rows(X, self.columns, self.owner), self.coefs) + self.intercepts
        if offset is not None:
            offset = read_offset(X, offset, len(etas), self.columns)
            etas += offset if offset.ndim == etas.ndim else offset[:, None]
        return link(etas)


def rows_to_score(
    X: Any,
    columns: Columns,
    predictor: Callable[[Any, Any], Any],
    y: Any,
    sample_weight: Any,
    offset: Any,
) -> tuple[Any, Floats, Any]:
    """y, the linear predictor and the weights: in memory, with their rows paired."""
    if not is_dask(X):
        etas = predictor(X, offset)
        return paired(X, y, "y"), etas, paired(X, sample_weight, "sample_weight")
    lazy = predictor(X, None)
    table = lazy if lazy.ndim > 1 else lazy.to_frame() if is_frame(lazy) else lazy[:, None]
    etas, y, weights, _, offset = sources.DaskSource(
        table, y, sample_weight, None, offset
    ).collect()
    etas = np.asarray(etas) if lazy.ndim > 1 else np.ravel(etas)
    if offset is not None:
        etas = etas + read_offset(None, offset, len(etas), columns)
    return y, etas, weights


def _with_offsets(task: Any, X: Any, offset: Any) -> list[Any]:
    """The task on each block of X and its offsets, which are paired as in a fit."""
    import dask

    blocks = sources.DaskSource(X, None, None, None, offset).blocks
    return [dask.delayed(task)(block[0], block[-1]) for block in blocks]


def _times(rows: Any, coefs: Floats) -> Floats:
    if coefs.ndim < 3:
        return rows @ coefs
    return (rows @ coefs.reshape(len(coefs), -1)).reshape(-1, *coefs.shape[1:])


def _with_index(task: Any, frame: pd.DataFrame, offset: Any = None) -> pd.Series | pd.DataFrame:
    if (values := task(frame, offset)).ndim > 2:
        raise ValueError("These predictions have three axes. Pass X as a Dask array, or in memory.")
    kind = object if values.dtype.kind in "OU" else None  # the same for a partition with no rows
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, frame.index, dtype=kind)
