"""Checks on X, y and the sample weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import column_or_1d

from convexreg.arrays import Floats, Indices, Mask, Matrix
from convexreg.design.columns import Columns, as_floats, as_table
from convexreg.design.formula import FormulaColumns, response
from convexreg.design.order import in_memory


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


def read_data(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    offset: Any = None,
    read_y: Callable[[Any, int], tuple[Floats, Any]] = read_numbers,
    weigh_classes: Callable[[Floats, Any, Floats | None], Floats] | None = None,
    formula: Any = None,
) -> Data:
    """Check and convert the data. The values of X are checked later, as they are measured."""
    if formula is not None:
        y = response(formula, X, y)
    require_target(y)
    table = as_table(X)
    y, sample_weight = paired(X, y, "y"), paired(X, sample_weight, "sample_weight")
    (y, classes), weights = read_y(y, table.shape[0]), None
    if sample_weight is not None:
        weights = read_weights(sample_weight, len(y))
    if weigh_classes is not None:
        weights = weigh_classes(y, classes, weights)
        require_valid_weights(0, bool(weights.any()))
    kept = None if weights is None or weights.all() else weights > 0
    offset = None if offset is None else read_offset(X, offset, len(y), kept)
    learn = Columns.learn if formula is None else partial(FormulaColumns.of_formula, formula)
    columns = learn(table, kept, fit_intercept)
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


def read_offset(X: Any, offset: Any, rows: int, kept: Mask | None = None) -> Floats:
    """Of the `kept` rows: the log of an exposure of 0 does no harm where the weight is 0."""
    offset = as_row_values(paired(X, offset, "offset"), "offset", rows)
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
    require_finite_counts(count_bad(X), columns)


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
            raise ValueError(f"{name} should be a 1d array; its shape is {values.shape}.")
        values = column_or_1d(values, warn=True)
    if values.dtype != np.float64:
        values = as_floats(pd.Series(values), name)
    require_same_length(rows, len(values), name)
    return values


def as_row_values(values: Any, name: str, rows: int) -> Floats:
    """One number stands for every row."""
    return as_vector(np.full(rows, values) if np.isscalar(values) else values, name, rows)


def count_missing(values: Floats) -> int:
    return len(values) - int(np.count_nonzero(np.isfinite(values)))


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
    """A value for each row of an X in memory: computed if lazy, and checked against its index."""
    values = in_memory(values, name)
    require_same_index(X, values, name)
    tall = are_columns(values) and len(values) < len(values[0])
    return join_columns(values, name) if tall else values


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


def count_rows(count: Any) -> str:
    return f"{count} row" + "s" * (int(count) != 1)
