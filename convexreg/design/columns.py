"""The user's columns: their names, their coding as numbers, and their alignment at `predict`."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from convexreg.arrays import Floats, Indices, Mask, Matrix
from convexreg.storage import Stored

NUMERIC_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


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
                values = _as_categories(table[label])
                values = values if kept is None else values[kept]
                present[label] = values.value_counts(sort=False) > 0
        return cls.of_levels(labels, present, fit_intercept)

    @classmethod
    def of_levels(
        cls, labels: list[Hashable], present: dict[Hashable, pd.Series], fit_intercept: bool
    ) -> Columns:
        """`present` says, for each declared level of each category, whether it has rows."""
        fully_coded, levels, absent = None if fit_intercept else next(iter(present), None), {}, []
        for label, seen in present.items():
            levels[label] = own = seen.index.tolist()
            absent += [f"{label}[{own[index]}]" for index in np.flatnonzero(~seen)]
            if label != fully_coded and seen.any():
                own.insert(0, own.pop(seen.argmax()))
        return cls(len(labels), labels, levels, fully_coded, tuple(absent))

    def warn_of_absent_levels(self) -> None:
        """For a fit without a penalty, in which nothing says that such a coefficient is 0."""
        if self.absent:
            more = f" and {len(self.absent) - 5} more" if len(self.absent) > 5 else ""
            warnings.warn(
                f"No training row has the level {', '.join(self.absent[:5])}{more}, so the data "
                "do not determine its coefficient, which is set to 0. To drop such levels, use "
                "cat.remove_unused_categories().",
                stacklevel=2,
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
            values = values.tolist()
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
            return np.unique(self.sources, return_inverse=True)[1] if self.levels else self.sources
        codes, _ = pd.factorize(pd.Series(self.spread(labels, "groups"), dtype=object))
        if (codes < 0).any():
            raise ValueError(f"groups has no label for {self.names[int(codes.argmin())]!r}.")
        return codes

    def _spread_by_name(self, values: dict[Any, Any], name: str, default: Any) -> list[Any]:
        labels: list[Any] = self.labels or list(range(self.count))
        keys = [(own, labels[source]) for own, source in zip(self.names, self.sources, strict=True)]
        if unknown := set(values) - set(labels) - {own for own, _ in keys}:
            raise ValueError(f"{name} names columns that X lacks: {sorted(map(str, unknown))}.")
        spread = [values.get(own, values.get(label, default)) for own, label in keys]
        if missing := [own for (own, _), v in zip(keys, spread, strict=True) if v is None]:
            raise ValueError(f"{name} has no value for the columns {missing}.")
        return spread

    def _coded_levels(self, label: Hashable) -> list[Any]:
        return self.levels[label][0 if label == self.fully_coded else 1 :]

    def _encode_frame(self, frame: pd.DataFrame) -> Floats:
        assert self.labels is not None
        if frame.columns.tolist() != self.labels:
            if missing := [label for label in self.labels if label not in frame.columns]:
                new = frame.columns.difference(self.labels, sort=False).tolist()
                raise ValueError(
                    f"X lacks the columns {missing} that the model was fitted on"
                    + (f"; it has {new} instead." if new else ".")
                )
            frame = frame[self.labels]
        if not self.levels:
            return frame_as_floats(frame)
        return np.column_stack(
            [
                self._dummies(frame[label]) if label in self.levels else as_floats(frame[label])
                for label in self.labels
            ]
        )

    def _dummies(self, values: pd.Series) -> Floats:
        levels, values = self.levels[values.name], _as_categories(values)
        if missing := int(values.isna().sum()):
            raise missing_levels(values.name, missing)
        codes = pd.Index(levels).get_indexer(values)
        if (codes < 0).any():
            raise ValueError(
                f"Column {values.name!r} has the level {values[codes < 0].tolist()[0]!r}, which "
                f"the model was not fitted on. It knows {levels}."
            )
        first = len(levels) - len(self._coded_levels(values.name))
        return (codes[:, None] == np.arange(first, len(levels))).astype(float)


def as_table(X: Any) -> Any:
    """X as a pandas DataFrame if it has named columns, otherwise as a float64 matrix."""
    if type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size:
        return X
    if not isinstance(X, pd.DataFrame) and nw.dependencies.is_into_dataframe(X):
        X = pd.DataFrame({s.name: _as_pandas(s) for s in nw.from_native(X).iter_columns()})
    if isinstance(X, pd.DataFrame):
        require_unique_names(X)
        if 0 in X.shape:
            raise ValueError(f"X is empty: its shape is {X.shape}.")
        return X
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float), np.nan)
    X = check_array(X, accept_sparse="csc", dtype=None, ensure_all_finite=False, input_name="X")
    if sparse.issparse(X):
        return sparse.csc_array(X, dtype=np.float64)
    if X.dtype.kind in "biuf":
        return X.astype(np.float64, copy=False)
    return frame_as_floats(pd.DataFrame(X))


def require_unique_names(frame: pd.DataFrame) -> None:
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()].tolist()
        raise ValueError(f"X repeats the column names {repeated}.")


def missing_levels(label: Hashable, rows: int) -> ValueError:
    return ValueError(f"Column {label!r} is missing (NaN) in {rows} rows.")


def frame_as_floats(frame: pd.DataFrame) -> Floats:
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(frame.dtypes)):
        return frame.to_numpy(np.float64)
    return np.column_stack([as_floats(values) for _, values in frame.items()])


def as_floats(values: pd.Series, what: str | None = None) -> Floats:
    """A numeric column as float64, with NaN where it is missing. Text is never guessed at."""
    what = what or f"Column {values.name!r}"
    if values.dtype.kind in "biuf":
        return values.to_numpy(np.float64, na_value=np.nan)
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.type is Decimal:
        values = values.astype(object)
    if values.dtype == object and pd.api.types.infer_dtype(values) in NUMERIC_KINDS:
        return values.where(values.notna(), np.nan).to_numpy(np.float64)
    present = values.dropna()
    if present.empty:
        return np.full(len(values), np.nan)
    unparsed = present[pd.to_numeric(present.astype(str), errors="coerce").isna()]
    example = (present if unparsed.empty else unparsed).tolist()[0]
    if not pd.api.types.is_scalar(example):
        raise TypeError(
            f"{what} holds {example!r}, but an argument must be neither a string nor a "
            "container: only a number."
        )
    raise ValueError(
        f"{what} is not numeric: it holds {example!r} ({values.dtype}). Convert it to numbers; "
        "a predictor that names categories needs astype('category') when the model is fitted."
    )


def _as_categories(values: pd.Series) -> pd.Series:
    """An Arrow dictionary column as pandas' own categories, and any other as it is."""
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.type is pd.CategoricalDtype.type:
        return pd.Series(_from_dictionary(values), values.index, name=values.name)
    return values


def _as_pandas(values: Any) -> Any:
    if values.dtype == nw.Enum:
        return pd.Categorical(values.to_list(), categories=values.dtype.categories)
    if values.dtype != nw.Categorical:
        return values.to_numpy()
    if values.implementation.is_pyarrow():
        return _from_dictionary(values.to_native())
    return pd.Categorical(values.to_list())


def _from_dictionary(values: Any) -> pd.Categorical:
    """An unordered dictionary lists its values as it met them, so those are sorted."""
    import pyarrow  # whoever made the column has it

    column = values if isinstance(values, pyarrow.ChunkedArray) else pyarrow.array(values)
    coded = column.to_pandas().array
    return coded if coded.ordered else coded.reorder_categories(coded.categories.sort_values())
