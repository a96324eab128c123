"""Checks on X, y and the sample weights."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing, column_or_1d  # both are public

from convexreg.arrays import Floats, Indices, Mask, Matrix, dense
from convexreg.design.columns import Columns
from convexreg.design.formula import FormulaColumns, response
from convexreg.design.order import in_memory
from convexreg.design.responses import StackedColumns
from convexreg.design.tables import as_floats, as_table, count_rows


@dataclass(frozen=True)
class Data:
    """The rows with positive weight, as float64. X may be the user's own array: never write."""

    X: Matrix
    y: Floats
    weights: Floats | None
    columns: Columns
    #: A known part of each row's linear predictor.
    offset: Floats | None = None
    #: The labels that y holds the positions of, for a classifier.
    classes: Any = None

    def take(self, rows: Indices | Mask) -> Data:
        weights, offset = (
            None if each is None else each[rows] for each in (self.weights, self.offset)
        )
        return replace(self, X=self.X[rows], y=self.y[rows], weights=weights, offset=offset)


def read_numbers(y: Any, rows: int) -> tuple[Floats, None]:
    y = as_vector(y, "y", rows)
    require_none_missing("y", count_missing(y))
    return y, None


def read_table(values: Any, name: str, rows: int) -> Floats:
    """A column for each response."""
    if not isinstance(values, pd.DataFrame | np.ndarray):
        values = np.asarray(dense(values))
    columns = (each for _, each in values.items()) if isinstance(values, pd.DataFrame) else values.T
    return np.array([as_vector(column, name, rows) for column in columns]).T


def response_names(y: Any) -> list[Hashable] | None:
    """If y is a table of several responses."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    if len(shape) != 2 or shape[1] < 2:
        return None
    return list(y.columns) if isinstance(y, pd.DataFrame) else [f"y{k}" for k in range(shape[1])]


def read_responses(y: Any, rows: int) -> tuple[Floats, None]:
    """One response, or several."""
    if response_names(y) is None:
        return read_numbers(y, rows)
    y = read_table(y, "y", rows)
    require_none_missing("y", count_missing(y))
    return y, None


def read_data(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    offset: Any = None,
    read_y: Callable[[Any, int], tuple[Floats, Any]] = read_numbers,
    weigh_classes: Callable[[Floats, Any, Floats | None], Floats] | None = None,
    formula: Any = None,
    name_responses: Callable[[Any, Any], list[Hashable] | None] = lambda y, classes: None,
    classifies: bool = False,
) -> Data:
    """Check and convert the data. The values of X are checked later, as they are measured."""
    if formula is not None:
        y = response(formula, X, y)
    require_target(y)
    table = as_table(X)
    y, sample_weight = paired(X, y, "y"), paired(X, sample_weight, "sample_weight")
    weights = None if sample_weight is None else read_weights(sample_weight, table.shape[0])
    if classifies and weights is not None and not weights.all():
        # Rows of weight 0 borrow a label, so that they add no class.
        require_same_length(len(weights), len(y), "y")
        y = _safe_indexing(y, np.where(weights > 0, np.arange(len(y)), weights.argmax()))
    given, (y, classes) = y, read_y(y, table.shape[0])
    if weigh_classes is not None:
        weights = weigh_classes(y, classes, weights)
        require_valid_weights(0, bool(weights.any()))
    kept = None if weights is None or weights.all() else weights > 0
    learn = Columns.learn if formula is None else partial(FormulaColumns.of_formula, formula)
    columns = learn(table, kept, fit_intercept)
    if (responses := name_responses(given, classes)) is not None:
        columns = StackedColumns.of(columns, responses, "response" if classes is None else "class")
    offset = None if offset is None else read_offset(X, offset, len(y), columns, kept)
    if kept is not None and weights is not None:
        table, y, weights = table[kept], y[kept], weights[kept]
    matrix = columns.encode(table)
    require_columns(matrix.shape[1])
    return Data(matrix, y, weights, columns, offset, classes)


def read_weights(sample_weight: Any, rows: int) -> Floats:
    weights = as_row_values(sample_weight, "sample_weight", rows)
    require_none_missing("sample_weight", count_missing(weights))
    require_valid_weights(int(np.count_nonzero(weights < 0)), bool(weights.any()))
    return weights


def read_offset(
    X: Any, offset: Any, rows: int, columns: Columns, kept: Mask | None = None
) -> Floats:
    """Of the `kept` rows: the log of an exposure of 0 does no harm where the weight is 0."""
    offset = paired(X, offset, "offset")
    if not isinstance(columns, StackedColumns):
        offset = as_row_values(offset, "offset", rows)
    elif np.shape(offset)[1:] == (count := len(columns.responses),):
        offset = read_table(columns.aligned(offset), "offset", rows)
    else:
        raise ValueError(
            f"offset needs a column for each {columns.kind}, and so the shape {(rows, count)}; "
            f"it has {np.shape(offset)}."
        )
    offset = offset if kept is None else offset[kept]
    require_none_missing("offset", count_missing(offset))
    return offset


def read_new_rows(X: Any, columns: Columns, owner: str) -> Matrix:
    """Rows to predict for, coded as the training rows were."""
    matrix = columns.encode(as_table(X), owner)
    if not np.isfinite(matrix.sum()):
        require_finite(matrix, columns)
    return matrix


def require_target(y: Any) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def require_columns(count: int) -> None:
    if count == 0:
        raise ValueError("X has nothing to fit on: each of its columns has a single level.")


def require_finite(X: Matrix, columns: Columns) -> None:
    require_finite_counts(count_bad(X), columns.shared)


def count_bad(X: Matrix) -> Indices:
    """How many entries of each column are NaN or infinite."""
    if sparse.issparse(X):
        entries = X.tocoo()
        return np.bincount(entries.col[~np.isfinite(entries.data)], minlength=X.shape[1])
    return (~np.isfinite(X)).sum(axis=0)


def require_finite_counts(counts: Indices, columns: Columns) -> None:
    if counts.any():
        names, bad = columns.names, np.flatnonzero(counts)
        most = 5 if columns.labels is None else len(bad)
        listed = ", ".join(f"column {names[j]!r} ({count_rows(counts[j])})" for j in bad[:most])
        more = f" and {len(bad) - most} more columns" if len(bad) > most else ""
        raise ValueError(f"X has NaN or infinity in {listed}{more}. Drop or fill them.")


def as_vector(values: Any, name: str, rows: int) -> Floats:
    if isinstance(values, pd.Series):
        values = as_floats(values, name)
    elif np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(float), np.nan)
    values = np.asarray(values)
    if values.ndim != 1:
        if values.shape[1:] != (1,):
            advice = " Several responses need loss='squared', and rows in memory." * (name == "y")
            raise ValueError(f"{name} should be a 1d array; its shape is {values.shape}.{advice}")
        values = column_or_1d(values, warn=True)
    if values.dtype != np.float64:
        values = as_floats(pd.Series(values), name)
    require_same_length(rows, len(values), name)
    return values


def as_row_values(values: Any, name: str, rows: int) -> Floats:
    """One number stands for every row."""
    return as_vector(np.full(rows, values) if np.isscalar(values) else values, name, rows)


def for_each_row(values: Any, name: str, rows: int) -> Any:
    """As `as_row_values`, but a table with a column for each response stays as it is."""
    if name != "offset" or np.shape(values)[1:] <= (1,):
        return as_row_values(values, name, rows)
    require_same_length(rows, len(values), name)
    return values if isinstance(values, pd.DataFrame) else np.asarray(values)


def count_missing(values: Floats) -> int:
    finite = np.isfinite(values)
    return len(values) - int(np.count_nonzero(finite if values.ndim == 1 else finite.all(axis=1)))


def require_none_missing(name: str, bad: int) -> None:
    if bad:
        raise ValueError(
            f"{name} has NaN or infinity in {count_rows(bad)}. Drop or fill those rows."
        )


def require_valid_weights(negative: int, any_positive: bool) -> None:
    if negative:
        raise ValueError(f"sample_weight is negative in {count_rows(negative)}.")
    if not any_positive:
        raise ValueError("Every sample_weight is zero; at least one must be positive.")


def require_same_length(rows: int, length: int, name: str) -> None:
    if length != rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {rows} rows, {name} has {length}."
        )


def paired(X: Any, values: Any, name: str) -> Any:
    """A value for each row of an X in memory: computed if lazy, and checked against its index.

    A tuple of columns, or a frame of another library, becomes a pandas frame.
    """
    values = in_memory(values, name)
    require_same_index(X, values, name)
    if values is None or isinstance(values, (np.ndarray, pd.Series, pd.DataFrame)):
        return values
    if are_columns(values) and len(values) < len(values[0]):
        table = join_columns(values, name)
    elif nw.dependencies.is_into_dataframe(values):
        table = as_table(values)
    else:
        return values
    labelled = isinstance(X, pd.DataFrame) and len(X) == len(table)
    return table.set_axis(X.index) if labelled else table


def are_columns(values: Any) -> bool:
    return isinstance(values, tuple) and {np.ndim(each) for each in values} == {1}


def join_columns(columns: tuple[Any, ...], name: str) -> pd.DataFrame:
    """A table, which can be cut by rows. It keeps any names."""
    if len(lengths := {len(column) for column in columns}) > 1:
        raise ValueError(f"The columns of {name} have inconsistent lengths: {sorted(lengths)}.")
    parts = [pd.Series(column).reset_index(drop=True) for column in columns]
    return pd.concat(parts, axis=1)


def require_same_index(X: Any, other: Any, name: str) -> None:
    if isinstance(other, tuple):
        for column in other:
            require_same_index(X, column, name)
    if not isinstance(X, pd.DataFrame) or not isinstance(other, pd.Series | pd.DataFrame):
        return
    if len(other) == len(X) and not X.index.equals(other.index):
        row = int(np.argmax(X.index.to_numpy(object) != other.index.to_numpy(object)))
        raise ValueError(
            f"X and {name} have different indexes: a row is {X.index.tolist()[row]!r} in X "
            f"and {other.index.tolist()[row]!r} in {name}. Align them, or pass "
            f"{name}.to_numpy() to pair the rows by position."
        )
