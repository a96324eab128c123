"""Rows beyond memory, read again for each sum that a loss other than the squared needs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, dense, ratio
from convexreg.design import blocks
from convexreg.design.centring import Centred
from convexreg.design.columns import Columns
from convexreg.design.inputs import Data

if TYPE_CHECKING:
    from convexreg.design.stream import Stream

T = TypeVar("T")


class Passes:
    """Some parts of a stream, or all of it, with the columns centred and scaled as in `frame`."""

    def __init__(
        self, stream: Stream, columns: Columns, frame: Centred, parts: list[int] | None
    ) -> None:
        self.stream, self.columns, self.parts = stream, columns, parts
        #: Each column's root mean square about its mean; 0 for a constant one.
        self.means, self.spreads = frame.means, np.sqrt(frame.squares / frame.total_weight)
        #: What earlier passes found, for every problem on these rows to share.
        self.known: dict[Any, Any] = {}

    def sum(self, task: Callable[[Data], T], width: int = 1) -> T:
        """One pass: the sum of the task over pieces of rows, which it widens to `width` entries."""
        units = ratio(1.0, self.spreads)
        cut = partial(_pieces, self.means, units, max(width, len(units)))
        whole = partial(_sum_block, task, cut, self.stream.reading, self.columns, self.parts)
        return self.stream.reduce(whole, _total)


def _sum_block(
    task: Any, cut: Any, reading: blocks.Reading, columns: Columns, parts: Any, *block: Any
) -> Any:
    _, data, labels = blocks.read_block(reading, columns, *block)
    if data is None:
        return None
    rows = np.arange(len(labels)) if parts is None else np.flatnonzero(np.isin(labels, parts))
    return reduce(_total, map(task, cut(data, rows)), None)


def _pieces(means: Floats, units: Floats, width: int, data: Data, rows: Any) -> Iterator[Data]:
    """Dense copies that fit in the cache, each with its weights."""
    X = data.X.tocsr() if sparse.issparse(data.X) else data.X
    data = replace(
        data, X=X, weights=np.ones(len(data.y)) if data.weights is None else data.weights
    )
    step = max(blocks.CACHED_ENTRIES // (8 * width), 2 * len(means), 64)
    for start in range(0, len(rows), step):
        piece = data.take(rows[start : start + step])
        X = dense(piece.X)
        X -= means
        X *= units
        yield replace(piece, X=X)


def _total(*terms: Any) -> Any:
    """A block with none of the rows gives None."""
    given = [term for term in terms if term is not None]
    return reduce(add, given) if given else None
