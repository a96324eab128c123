"""The user's columns: their names, their coding as numbers, and their alignment at `predict`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from convexreg.arrays import Indices, Mask, Matrix
from convexreg.design.coding import Coded, side_by_side
from convexreg.design.tables import as_categories, as_floats, convert_columns, frame_as_floats
from convexreg.errors import warn
from convexreg.storage import Stored


@dataclass(frozen=True)
class Columns(Stored):
    """How the columns of X become the columns of the model.

    A numeric column is itself. A categorical one becomes a 0/1 column for each of its levels
    but the baseline, which the intercept stands for. That is the first level with training rows,
    and it comes first in `levels`.
    """

    count: int
    labels: list[Hashable] | None = None
    levels: dict[Hashable, list[Any]] = field(default_factory=dict)
    # Without an intercept, the first categorical column keeps all its levels.
    fully_coded: Hashable | None = None
    #: The names of the columns whose level has no training rows.
    absent: tuple[str, ...] = ()

    @classmethod
    def learn(cls, table: Any, kept: Mask | None, fit_intercept: bool) -> Columns:
        """Describe the result of `as_table`. Only the `kept` rows are training rows."""
        if not isinstance(table, pd.DataFrame):
            return cls(table.shape[1])
        labels, present = table.columns.tolist(), {}
        for label, dtype in zip(labels, table.dtypes.tolist(), strict=True):
            if dtype.type is pd.CategoricalDtype.type:  # also that of an Arrow dictionary
                values = as_categories(table[label])
                present[label] = levels_present(values if kept is None else values[kept])
        return cls.of_levels(labels, present, fit_intercept)

    @classmethod
    def of_levels(
        cls, labels: list[Hashable], present: dict[Hashable, pd.Series], fit_intercept: bool
    ) -> Columns:
        """`present` says, for each declared level of each category, whether it has rows."""
        fully_coded, levels, absent = None if fit_intercept else next(iter(present), None), {}, []
        for label, seen in present.items():
            levels[label] = seen.index.tolist() if label == fully_coded else baseline_first(seen)
            absent += absent_levels(label, seen)
        return cls(len(labels), labels, levels, fully_coded, tuple(absent))

    def warn_of_absent_levels(self) -> None:
        """For a fit without a penalty, in which nothing says that such a coefficient is 0."""
        if self.absent:
            more = f" and {len(self.absent) - 5} more" if len(self.absent) > 5 else ""
            warn(
                f"No training row has the level {', '.join(self.absent[:5])}{more}, so the data "
                "do not determine its coefficient, which is set to 0. To drop such levels, use "
                "cat.remove_unused_categories().",
            )

    @property
    def names(self) -> list[str]:
        """One name for each column of the model."""
        if self.labels is None:
            return [f"x{index}" for index in range(self.count)]
        names = []
        for label in self.labels:
            if label in self.levels:
                names += [f"{label}[{level}]" for level in self._coded_levels(label)]
            else:
                names.append(str(label))
        return names

    @property
    def shared(self) -> Columns:
        """Those of one response."""
        return self

    @property
    def inputs(self) -> list[Hashable] | None:
        """The labels of the columns of X that the model reads."""
        return self.labels

    def index(self, names: Any = None) -> pd.Index:
        """For a table with a row for each coefficient, or for each of these."""
        return pd.Index(self.names if names is None else names)

    def shaped(self, values: Any) -> Any:
        """A last axis over the coefficients, in the shape of `coef_`."""
        return values

    def standard_name(self, name: Any) -> Any:
        """The spelling of a name that `names` or `labels` has."""
        return name

    def is_expanded(self, label: Hashable) -> bool:
        """Whether its columns in the model have names of their own."""
        return label in self.levels

    @property
    def sources(self) -> Indices:
        """For each column of the model, the column of X that it came from."""
        if not self.levels or self.labels is None:
            return np.arange(self.count)
        widths = [len(self._coded_levels(c)) if c in self.levels else 1 for c in self.labels]
        return np.repeat(np.arange(self.count), widths)

    def encode(self, table: Any, owner: str = "the model") -> Matrix:
        """The float64 matrix for the result of `as_table`, its columns matched by name."""
        if isinstance(table, pd.DataFrame) and self.labels is not None:
            return self._encode_frame(table)
        if table.shape[1] != self.count:
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting {self.count} "
                "features as input."
            )
        if self.levels:
            raise ValueError(f"X must be a DataFrame: {list(self.levels)} are categorical.")
        return frame_as_floats(table) if isinstance(table, pd.DataFrame) else table

    def spread(self, values: Any, name: str, default: Any = None) -> list[Any]:
        """One value for each column of the model, from values given by name or by position."""
        sources = self.sources
        if isinstance(values, pd.Series) and self.labels is None:
            values = values if values.index.isin(self.names).all() else values.tolist()
        if isinstance(values, Mapping | pd.Series):
            return self._spread_by_name(dict(values.items()), name, default)
        if not np.iterable(values) or isinstance(values, str):
            raise ValueError(f"{name} needs one value for each column; got {values!r}.")
        values = list(values)
        if len(values) == self.count:
            return [values[source] for source in sources]
        if len(values) != len(sources):
            raise ValueError(f"{name} has {len(values)} values, but X has {self.count} columns.")
        return values

    def groups(self, labels: Any) -> Indices:
        """A code from 0 up for each column of the model. By default each column of X is a group."""
        if labels is None:
            sources = self.sources
            return np.unique(sources, return_inverse=True)[1] if self.levels else sources
        codes, _ = pd.factorize(pd.Series(self.spread(labels, "groups"), dtype=object))
        if (codes < 0).any():
            raise ValueError(f"groups has no label for {self.names[int(codes.argmin())]!r}.")
        return codes

    def named_groups(self, groups: Any) -> tuple[Indices, list[Hashable]]:
        """Each column's group, numbered in order of appearance, and each group's label."""
        codes, own = self.groups(groups), self.labels or self.names
        firsts = np.unique(codes, return_index=True)[1]
        if groups is None:
            return codes, [own[source] for source in self.sources[firsts].tolist()]
        given = self.spread(groups, "groups")
        labels = [given[first] for first in firsts]
        return codes, [label.item() if isinstance(label, np.generic) else label for label in labels]

    def _spread_by_name(self, values: dict[Any, Any], name: str, default: Any) -> list[Any]:
        labels: list[Any] = self.labels or list(range(self.count))
        values = {self.standard_name(key): value for key, value in values.items()}
        keys = [(own, labels[source]) for own, source in zip(self.names, self.sources, strict=True)]
        if unknown := set(values) - set(labels) - {own for own, _ in keys}:
            raise ValueError(f"{name} names columns that X lacks: {sorted(map(str, unknown))}.")
        spread = [values.get(own, values.get(label, default)) for own, label in keys]
        if missing := [own for (own, _), v in zip(keys, spread, strict=True) if v is None]:
            raise ValueError(f"{name} has no value for the columns {missing}.")
        return spread

    def _coded_levels(self, label: Hashable) -> list[Any]:
        return self.levels[label][0 if label == self.fully_coded else 1 :]

    def _encode_frame(self, frame: pd.DataFrame) -> Matrix:
        assert self.labels is not None
        if frame.columns.tolist() != self.labels:
            require_labels(frame, self.labels)
            frame = frame[self.labels]
        if not self.levels:
            return frame_as_floats(frame)
        return side_by_side(convert_columns(frame, self._coded), len(frame))

    def _coded(self, values: pd.Series) -> Coded:
        if (levels := self.levels.get(values.name)) is None:
            return Coded.numbers(as_floats(values))
        first = int(values.name != self.fully_coded)
        return Coded.dummies(level_codes(values, levels), len(levels), first)


def levels_present(values: pd.Series) -> pd.Series:
    """For each declared level of a categorical, whether it has rows."""
    return values.value_counts(sort=False) > 0


def baseline_first(present: pd.Series) -> list[Any]:
    levels = present.index.tolist()
    if present.any():
        levels.insert(0, levels.pop(present.argmax()))
    return levels


def absent_levels(label: Hashable, present: pd.Series) -> list[str]:
    return [f"{label}[{level}]" for level in present.index[~present.to_numpy()].tolist()]


def level_codes(values: pd.Series, levels: list[Any]) -> Indices:
    """The position of each row's level."""
    values = as_categories(values)
    if missing := int(values.isna().sum()):
        raise missing_levels(values.name, missing)
    codes = pd.Index(levels).get_indexer(values)
    if (codes < 0).any():
        more = f" and {len(levels) - 20:,} more" * (len(levels) > 20)
        raise ValueError(
            f"Column {values.name!r} has the level {values[codes < 0].tolist()[0]!r}, which "
            f"the model was not fitted on. It knows {levels[:20]}{more}."
        )
    return codes


def require_labels(frame: pd.DataFrame, labels: list[Hashable]) -> None:
    if missing := [label for label in labels if label not in frame.columns]:
        new = frame.columns.difference(labels, sort=False).tolist()
        raise ValueError(
            f"X lacks the columns {missing} that the model was fitted on"
            + (f"; it has {new} instead." if new else ".")
        )


def missing_levels(label: Hashable, rows: int) -> ValueError:
    return ValueError(f"Column {label!r} is missing (NaN) in {rows} rows.")
