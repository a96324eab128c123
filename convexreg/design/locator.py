"""From the names of columns to their positions."""

from __future__ import annotations

from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np

from convexreg.design.columns import Columns
from convexreg.design.responses import StackedColumns


@dataclass(frozen=True)
class Locator:
    """Takes a coded column, a column of X (all its dummies), or a list of those and positions.

    Any other key is returned as it is.
    """

    columns: Columns

    def __call__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self.find(key)
        ends = (key.start, key.stop) if isinstance(key, slice) else ()
        if isinstance(key, set | frozenset) or any(isinstance(end, str) for end in ends):
            raise TypeError(f"Give the columns in a list, in the order that you mean; got {key!r}.")
        if not np.iterable(key) or _is_numeric(key):
            return key
        if not any(isinstance(entry, str) for entry in key):
            return key
        return np.hstack([self.find(each) if isinstance(each, str) else each for each in key])

    def find(self, name: str) -> Any:
        name = name if name in self.places else self.columns.standard_name(name)
        if name not in self.places:
            raise KeyError(f"There is no column {name!r}. {self._advice(name)}")
        if len(found := self.places[name]) > 1:
            raise KeyError(f"{name!r} names more than one column. Rename one, or use positions.")
        return found[0]

    @cached_property
    def places(self) -> dict[str, list[Any]]:
        """What each name may mean: a position, or an array of them."""
        columns, places = self.columns, dict[str, list[Any]]()
        for position, name in enumerate(columns.names):
            places.setdefault(name, []).append(position)
        sources = columns.sources
        for source, label in enumerate(columns.labels or []):
            if columns.is_expanded(label):
                places.setdefault(str(label), []).append(np.flatnonzero(sources == source))
        return places

    def _advice(self, name: str) -> str:
        for label, levels in self.columns.levels.items():
            if name in (f"{label}[{level}]" for level in levels):
                return "It is the reference level, which has no coefficient."
        if self.columns.labels is None:
            return "X has no column names, so they are x0, x1, and so on."
        close = get_close_matches(name, self.places)
        return f"The nearest are {close}." if close else f"The first are {[*self.places][:10]}."


@dataclass(frozen=True)
class TableLocator(Locator):
    """For a table with a row for each response. Names alone mean those columns of every row."""

    responses: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.responses), len(self.columns.sources)

    def __call__(self, key: Any) -> Any:
        if isinstance(key, tuple) and len(key) == 2:
            rows, columns = self._rows(key[0]), super().__call__(key[1])
            by_name = rows is not key[0] or columns is not key[1]
            crossed = by_name and np.ndim(rows) == np.ndim(columns) == 1
            return np.ix_(rows, columns) if crossed else (rows, columns)
        return key if (columns := super().__call__(key)) is key else (slice(None), columns)

    def _rows(self, key: Any) -> Any:
        if isinstance(key, list) and any(isinstance(each, str) for each in key):
            return [self._rows(each) for each in key]
        if isinstance(key, str) and key not in self.responses:
            raise KeyError(
                f"There is no row {key!r}; the rows are {list(self.responses)}. For several "
                "columns, give a list."
            )
        return self.responses.index(key) if isinstance(key, str) else key

    def _advice(self, name: str) -> str:
        return (
            f"For that row, write [{name!r}, :]."
            if name in self.responses
            else super()._advice(name)
        )


def locator_of(columns: Columns) -> Locator:
    if isinstance(columns, StackedColumns):
        return TableLocator(columns.shared, tuple(map(str, columns.responses)))
    return Locator(columns)


def _is_numeric(key: Any) -> bool:
    return getattr(getattr(key, "dtype", None), "kind", "O") in "biuf"
