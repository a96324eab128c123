"""Where blocks of rows come from: Dask collections and memory maps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from convexreg.design.blocks import VECTORS, require_paired
from convexreg.design.inputs import as_row_values, require_same_length
from convexreg.design.order import in_fixed_order, in_memory, is_dask, is_frame, pieces_of, shuffles
from convexreg.threads import one_blas_thread

#: The most columns that one pass takes. Each block in hand needs their number squared.
MAX_COLUMNS = 3000
# A smaller memory map is an ordinary array. joblib makes those of what it sends to workers.
MIN_MAPPED_ENTRIES = 30_000_000
BLOCK_ENTRIES = 4_000_000
FAN_IN = 8

T = TypeVar("T")


def is_streamed(X: Any) -> bool:
    """Whether X is read a block of rows at a time."""
    if isinstance(X, np.memmap):
        return X.ndim == 2 and X.size > MIN_MAPPED_ENTRIES and X.shape[1] <= MAX_COLUMNS
    return not isinstance(X, np.ndarray) and is_dask(X)


def source_of(X: Any, y: Any, weights: Any, groups: Any = None, offset: Any = None) -> Source:
    return (DaskSource if is_dask(X) else MappedSource)(X, y, weights, groups, offset)


class Source(ABC):
    """X and the `VECTORS`, cut into blocks at the same rows."""

    #: X with no rows, and all the levels of its categorical columns.
    header: Any
    blocks: list[tuple[Any, ...]]
    #: The `VECTORS` by name, uncut.
    given: dict[str, Any]
    #: Whether the rows may come in another order in each pass.
    shuffled = False

    @abstractmethod
    def vectors(self) -> list[Any]:
        """y, the weights and the groups in memory, their rows paired."""

    def require_fixed_order(self, name: str) -> None:  # noqa: B027
        """Refuse rows that cannot be matched by position with `name`."""

    @abstractmethod
    def kept_rows(self) -> list[int]:
        """How many rows of positive weight each block has."""

    @abstractmethod
    def reduce(
        self,
        task: Callable[..., T],
        merge: Callable[..., T],
        labels: Any,
        starts: Iterable[int],
        with_X: bool = True,
    ) -> T:
        """One pass: `task(*block, labels, start)`, merged over the blocks."""

    def _jobs(self, task: Any, labels: Any, starts: Iterable[int], with_X: bool) -> list[Any]:
        return [
            task(X if with_X else None, *vectors, labels, start)
            for (X, *vectors), start in zip(self.blocks, starts, strict=False)
        ]


class MappedSource(Source):
    def __init__(self, X: Any, y: Any, weights: Any, groups: Any, offset: Any) -> None:
        self.header, lengths = X[:0], block_lengths(X)
        given = zip((y, weights, groups, offset), VECTORS, strict=True)
        self.given = {name: in_memory(values, name) for values, name in given}
        cuts = (_cut(values, name, lengths) for name, values in self.given.items())
        self.blocks = list(zip(_cut(X, "X", lengths), *cuts, strict=True))

    def vectors(self) -> list[Any]:
        return list(self.given.values())[:3]

    def kept_rows(self) -> list[int]:
        return [_count_kept(y, weights) for _, y, weights, *_ in self.blocks]

    def reduce(
        self,
        task: Callable[..., T],
        merge: Callable[..., T],
        labels: Any,
        starts: Iterable[int],
        with_X: bool = True,
    ) -> T:
        jobs = self._jobs(delayed(task), labels, starts, with_X)
        with one_blas_thread():
            return reduce(merge, Parallel(-1, backend="threading", return_as="generator")(jobs))


class DaskSource(Source):
    """Graphs are left unoptimized, so that X and y share the tasks that read them."""

    def __init__(self, X: Any, y: Any, weights: Any, groups: Any, offset: Any) -> None:
        self.X, self.weights = whole_rows(X), weights
        self.y = y if is_dask(y) and self._is_cut_alike(y) else None
        self.given = dict(zip(VECTORS, (y, weights, groups, offset), strict=True))
        self._pieces = pieces_of(self.X)
        self._shuffles = shuffles(self._pieces)
        self.shuffled = bool(self._shuffles)
        self._cuts = [self._paired(values, name) for name, values in self.given.items()]

    @property
    def blocks(self) -> list[tuple[Any, ...]]:  # type: ignore[override]
        return list(zip(self._pieces, *self._cuts, strict=True))

    def vectors(self) -> list[Any]:
        import dask

        if not self.shuffled:  # optimized, so that only these columns are read
            return list(dask.compute(*list(self.given.values())[:3], traverse=False))
        return [_whole(blocks) for blocks in dask.compute(*self._cuts[:3])]

    def collect(self) -> list[Any]:
        """X and the `VECTORS` in memory, from one computation."""
        import dask

        blocks = dask.compute(*self.blocks)
        for block in blocks:
            require_paired(*block)
        return [_whole(column) for column in zip(*blocks, strict=True)]

    def require_fixed_order(self, name: str) -> None:
        if self.shuffled:
            self._pieces, self.shuffled = in_fixed_order(self.X, self._pieces, name), False

    @cached_property
    def header(self) -> Any:  # type: ignore[override]
        import dask

        X = self.X
        if not is_frame(X):
            return np.empty((0, X.shape[1]))
        header = empty_frame(X)
        unknown = [
            label
            for label, dtype in X.dtypes.items()
            if isinstance(dtype, pd.CategoricalDtype) and not X[label].cat.known
        ]
        # Each partition of a file has levels of its own, and only reading these columns tells.
        found = dask.compute(*(X[label].map_partitions(_first_row) for label in unknown))
        for label, values in zip(unknown, found, strict=True):
            header[label] = pd.Categorical([], dtype=values.dtype)
        return header

    def kept_rows(self) -> list[int]:
        import dask

        if self.weights is None or np.isscalar(self.weights):
            return self._lengths
        count = dask.delayed(_count_kept)
        return list(dask.compute(*(count(weights, weights) for _, _, weights, *_ in self.blocks)))

    def reduce(
        self,
        task: Callable[..., T],
        merge: Callable[..., T],
        labels: Any,
        starts: Iterable[int],
        with_X: bool = True,
    ) -> T:
        import dask

        tallies = self._jobs(
            dask.delayed(task), dask.delayed(labels, traverse=False), starts, with_X
        )
        while len(tallies) > 1:
            groups = range(0, len(tallies), FAN_IN)
            tallies = [dask.delayed(merge)(*tallies[first : first + FAN_IN]) for first in groups]
        with one_blas_thread():  # Dask's own threads fill the cores
            return tallies[0].compute()

    @cached_property
    def _lengths(self) -> list[int]:
        return _known_lengths(self.X) or _lengths(self.X if self.y is None else self.y)

    def _is_cut_alike(self, values: Any) -> bool:
        """Lengths that are not known yet are compared block by block, as the blocks are read."""
        own, other = _known_lengths(self.X), _known_lengths(values)
        return own == other if own and other else self.X.npartitions == values.npartitions

    def _paired(self, values: Any, name: str) -> list[Any]:
        import dask

        if _is_for_all_rows(values, name):
            return [values] * self.X.npartitions
        if not is_dask(values):
            self.require_fixed_order(name)
            return _cut(values, name, self._lengths)
        if values.ndim != 1 and values.shape[1:] != (1,):
            raise ValueError(
                f"{name} should be a 1d array; its rows have shape {values.shape[1:]}."
                + " Several responses need the rows in memory." * (name == "y")
            )
        if shuffles(pieces := pieces_of(values)) != self._shuffles:
            self.require_fixed_order(name)
            pieces = in_fixed_order(values, pieces, name)
        if self._is_cut_alike(values):
            return pieces
        lengths = _lengths(values)
        require_same_length(sum(self._lengths), sum(lengths), name)
        firsts, blocks = np.cumsum([0, *lengths]), []
        for start, end in pairwise(np.cumsum([0, *self._lengths]).tolist()):
            first, last = np.searchsorted(firsts[1:], start), np.searchsorted(firsts, end, "right")
            rows = slice(start - int(firsts[first]), end - int(firsts[first]))
            blocks.append(dask.delayed(_join)(rows, *pieces[first:last]))
        return blocks


def whole_rows(X: Any) -> Any:
    """A Dask collection with all its columns in each block."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D X, with a column for each predictor; got {X.ndim}D.")
    return X if is_frame(X) or X.numblocks[1] == 1 else X.rechunk({1: -1})


def empty_frame(X: Any) -> pd.DataFrame:
    """The columns of a Dask DataFrame, with no rows."""
    empty = pd.DataFrame({j: pd.Series(dtype=dtype) for j, dtype in enumerate(X.dtypes)})
    return empty.set_axis(X.columns, axis=1)


def block_lengths(X: Any) -> list[int]:
    """Into how many rows at a time a memory map is cut."""
    step = max(BLOCK_ENTRIES // X.shape[1], 4 * X.shape[1])
    return np.diff([*range(0, len(X), step), len(X)]).tolist()


def _cut(values: Any, name: str, lengths: list[int]) -> list[Any]:
    """Views of something that is in memory or mapped."""
    if _is_for_all_rows(values, name):
        return [values] * len(lengths)
    if not isinstance(values, pd.Series | pd.DataFrame):
        values = np.atleast_1d(np.asanyarray(values))
    require_same_length(sum(lengths), len(values), name)
    rows = getattr(values, "iloc", values)
    return [rows[start:end] for start, end in pairwise(np.cumsum([0, *lengths]))]


def _is_for_all_rows(values: Any, name: str) -> bool:
    return values is None or (np.isscalar(values) and name in ("sample_weight", "offset"))


def _known_lengths(collection: Any) -> list[int] | None:
    unknown = is_frame(collection) or np.isnan(collection.shape[0])
    return None if unknown else list(collection.chunks[0])


def _lengths(collection: Any) -> list[int]:
    import dask

    if known := _known_lengths(collection):
        return known
    pieces = pieces_of(collection)
    if is_frame(collection) and not shuffles(pieces):
        # Optimized, only these columns are read. But a filter may then skip whole files.
        with dask.config.set({"optimization.tune.active": False}):
            narrow = collection.to_delayed()
        pieces = narrow if len(narrow) == len(pieces) else pieces
    return list(dask.compute(*map(dask.delayed(_length), pieces)))


def _join(rows: slice, *blocks: Any) -> Any:
    if isinstance(blocks[0], pd.Series | pd.DataFrame):
        return pd.concat(blocks).iloc[rows].copy()
    masked = any(np.ma.isMaskedArray(block) for block in blocks)
    return (np.ma.concatenate if masked else np.concatenate)(blocks)[rows].copy()


def _whole(blocks: Any) -> Any:
    return _join(slice(None), *blocks) if np.ndim(blocks[0]) else blocks[0]


def _length(block: Any) -> int:
    return block.shape[0]


def _count_kept(y: Any, weights: Any) -> int:
    if weights is None or not len(y):
        return len(y)
    return int(np.count_nonzero(as_row_values(weights, "sample_weight", len(y)) > 0))


def _first_row(values: pd.Series) -> pd.Series:
    return values.iloc[:1]
