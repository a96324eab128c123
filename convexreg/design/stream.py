"""Data beyond memory, reduced in one pass to the moments of its parts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import repeat
from operator import add
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from convexreg.arrays import Floats, Indices, ratio
from convexreg.design.blocks import Reading, count_labels, merge, merge_counts, tally_block
from convexreg.design.centring import Centred
from convexreg.design.columns import Columns
from convexreg.design.inputs import require_columns, require_none_missing, require_target
from convexreg.design.labels import class_weights
from convexreg.design.moments import GramMoments, Moments, QRMoments
from convexreg.design.passes import Passes
from convexreg.design.sources import MAX_COLUMNS, source_of
from convexreg.design.tables import require_unique_names

#: The most that the number of parts times the square of the number of columns may be.
MAX_PART_ENTRIES = 50_000_000

T = TypeVar("T")


class Stream:
    """Rows that are read when first needed, and for least squares again only if ill-conditioned.

    Every level of a category gets a column in the pass, which alone shows the ones in use.
    """

    def __init__(
        self, X: Any, y: Any, sample_weight: Any, groups: Any = None, offset: Any = None
    ) -> None:
        require_target(y)
        _require_room(X.shape[-1] if X.ndim == 2 else 0, 1)
        self.source = source_of(X, y, sample_weight, groups, offset)
        header = self.source.header
        self.coding = Columns(header.shape[1])
        if isinstance(header, pd.DataFrame):
            require_unique_names(header)
            levels = {
                label: [None, *dtype.categories]  # None stands in as the level that is dropped
                for label, dtype in header.dtypes.items()
                if isinstance(dtype, pd.CategoricalDtype)
            }
            self.coding = Columns(header.shape[1], header.columns.tolist(), levels)
        self.width = len(self.coding.sources)
        require_columns(header.shape[1])
        _require_room(self.width, 1)
        self.labels: Any = np.zeros(1, np.uint8)
        self.kind: type[Moments] = GramMoments
        self.reading = Reading()
        #: Whether the loss needs more of the rows than their moments.
        self.is_read_again = False
        self._parts: dict[int, Moments] | None = None

    def read_classes(
        self, read_y: Callable[[Any, int], tuple[Floats, Any]], class_weight: Any
    ) -> None:
        """Learn the classes and their weights, in a pass that leaves X out."""
        totals, missing = self.source.reduce(count_labels, merge_counts, None, repeat(0), False)
        require_none_missing("y", missing)
        if not totals:
            return  # the pass over X says that it is empty
        totals = {label: total for label, total in totals.items() if total} or totals
        codes, classes = read_y(list(totals), len(totals))
        by_class = None
        if class_weight is not None:
            weights = np.bincount(codes.astype(np.intp), list(totals.values())).astype(float)
            by_class = ratio(class_weights(class_weight, np.sort(codes), classes, weights), weights)
        self.reading = replace(self.reading, classes=classes, class_weights=by_class)

    def reduce(self, task: Callable[..., T], merge: Callable[..., T]) -> T:
        """One pass, in which each block knows the parts of its rows."""
        starts = np.cumsum([0, *self.kept_rows]).tolist() if self.labels.any() else repeat(0)
        return self.source.reduce(task, merge, self.labels, starts)

    @cached_property
    def kept_rows(self) -> list[int]:
        """The rows of positive weight in each block. Counting them never multiplies X."""
        return self.source.kept_rows()

    def require_room(self, parts: int) -> None:
        _require_room(self.width, parts)

    def divide(self, labels: Indices | pd.Series) -> None:
        """Keep apart the rows of positive weight by these labels, repeated as far as needed.

        A Series gives the label of each group, and so holds in any order of the rows.
        """
        self.require_room(int(labels.max()) + 1)
        self.labels, self._parts = labels.astype(np.min_scalar_type(labels.max())), None

    def columns(self, fit_intercept: bool) -> Columns:
        return self._chosen(fit_intercept)[0]

    def moments(self, fit_intercept: bool, parts: Iterable[int] | None = None) -> Moments:
        """Of the model's columns and the response, on these parts or on all."""
        found = self._read()
        total = reduce(add, (found[part] for part in (sorted(found) if parts is None else parts)))
        return total.take(self._chosen(fit_intercept)[1]) if self.coding.levels else total

    def centred(self, fit_intercept: bool, parts: list[int] | None = None) -> Centred:
        """A stand-in for the rows of these parts, or of all."""
        with np.errstate(over="ignore", invalid="ignore"):
            while (centred := self.moments(fit_intercept, parts).centred(fit_intercept)) is None:
                self.kind, self._parts = QRMoments, None
        if self.is_read_again:
            centred.passes = Passes(self, self.columns(fit_intercept), centred, parts)
        return centred

    def _read(self) -> dict[int, Moments]:
        if self._parts is None:
            tally = self.reduce(partial(tally_block, self.kind, self.reading, self.coding), merge)
            tally.raise_faults(self.coding)
            self._parts = tally.parts
        return self._parts

    def _chosen(self, fit_intercept: bool) -> tuple[Columns, Indices]:
        """The model's columns, and the places of those and of the response among the moments."""
        coding, chosen = self.coding, np.ones(self.width + 1, dtype=bool)
        seen = np.any([(m.origin != 0) | (m.shift != 0) for m in self._read().values()], axis=0)
        sources, present, places = coding.sources, {}, {}
        for source, label in enumerate(coding.labels or []):
            if label in coding.levels:
                places[label] = np.flatnonzero(sources == source)
                levels = pd.Index(coding.levels[label][1:], dtype=object)
                present[label] = pd.Series(seen[places[label]], levels)
        if not present:
            return coding, np.flatnonzero(chosen)
        columns = Columns.of_levels(coding.labels or [], present, fit_intercept)
        for label, found in present.items():
            if label != columns.fully_coded:
                chosen[places[label][found.argmax()]] = False  # the baseline
        require_columns(int(chosen.sum()) - 1)
        return columns, np.flatnonzero(chosen)


def _require_room(columns: int, parts: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(
            f"X has {columns:,} columns, counting each level of a category; for data beyond memory "
            f"the limit is {MAX_COLUMNS:,}. Use fewer, or pass X in memory, dense or sparse."
        )
    if parts > (most := MAX_PART_ENTRIES // max(columns, 200) ** 2):
        raise ValueError(
            f"These splits cut the rows into {parts:,} parts or more; for {columns:,} columns "
            f"beyond memory the limit is {most:,}. "
            "Use fewer folds."
        )
