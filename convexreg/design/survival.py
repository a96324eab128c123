"""Survival times as y: one record for each row, so that they follow it into any fold."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from convexreg.arrays import Indices
from convexreg.design.inputs import (
    are_columns,
    as_vector,
    count_missing,
    join_columns,
    require_none_missing,
    require_same_length,
)
from convexreg.design.tables import count_rows

#: A structured array with the fields "stop" and "event", and perhaps "start" and `STRATUM`.
Times: TypeAlias = Any
STRATUM = "(stratum)"
FORMS = (
    "Cox's model takes y as (time, event) or (start, stop, event), and then any column that "
    "losses.Cox(strata=...) names: an array, a DataFrame, a tuple of columns or a structured array"
)


def read_times(y: Any, rows: int, strata: Sequence[Hashable]) -> Times:
    """The event is the one boolean column, or else the last. What this gives, it reads again."""
    columns = _columns(y)
    for column in columns.values():
        require_same_length(rows, len(column), "y")
    names = [STRATUM] if STRATUM in columns else [_find(name, columns) for name in strata]
    labels, values = [columns.pop(name) for name in names], list(columns.values())
    if len(values) not in (2, 3):
        raise ValueError(f"{FORMS}. This y has {len(values)} columns{' besides' * bool(names)}.")
    flags = [k for k, each in enumerate(values) if pd.api.types.infer_dtype(each) == "boolean"]
    values.append(values.pop(flags[0] if len(flags) == 1 else -1))
    fields: dict[str, Any] = {}
    for field, column in zip(("start", "stop", "event")[-len(values) :], values, strict=True):
        name = f"y's {'time' if field == 'stop' and len(values) == 2 else field} column"
        fields[field] = as_vector(column, name, rows)
        require_none_missing(name, count_missing(fields[field]))
    if labels:
        fields[STRATUM] = join_labels(labels)
    times = np.empty(rows, [(field, column.dtype) for field, column in fields.items()])
    for field, column in fields.items():
        times[field] = column
    return times


def check_times(y: Times) -> None:
    stop, event = y["stop"], y["event"]
    start = y["start"] if has_field(y, "start") else None
    if (bad := (event != 0) & (event != 1)).any():
        raise ValueError(
            f"y's event column must be 1 or True for an event and 0 or False for a censored row, "
            f"but is neither in {count_rows(bad.sum())}, such as {event[bad][0]:g}. {FORMS}."
        )
    least = stop if start is None else np.minimum(start, stop)
    if (bad := least < 0).any():
        raise ValueError(
            f"y has a negative time in {count_rows(bad.sum())}, such as {least[bad][0]:g}."
        )
    if start is not None and (bad := start >= stop).any():
        raise ValueError(
            f"y's start must be before its stop, but is not in {count_rows(bad.sum())}, such as "
            f"({start[bad][0]:g}, {stop[bad][0]:g}]. {FORMS}."
        )
    if not event.any():
        raise ValueError("y has no events: every row with positive weight is censored.")


def has_field(y: Times, field: str) -> bool:
    return field in (y.dtype.names or ())


def strata_of(y: Times) -> tuple[Indices, list[Hashable]]:
    """Each row's position among the strata, and their labels. Without strata, the one is None."""
    if not has_field(y, STRATUM):
        return np.zeros(len(y), np.intp), [None]
    strata = pd.Categorical(y[STRATUM])  # sorted, if they can be
    return strata.codes.astype(np.intp), strata.categories.tolist()


def join_labels(columns: list[pd.Series]) -> np.ndarray:
    """One label for each row: a tuple, if several columns make up the strata."""
    for column in columns:
        require_none_missing("The column of strata", int(column.isna().sum()))
    if len(columns) == 1:
        return columns[0].to_numpy()
    return pd.MultiIndex.from_arrays(columns).to_numpy()


def _columns(y: Any) -> dict[Hashable, pd.Series]:
    if are_columns(y):
        y = join_columns(y, "y")
    if isinstance(y, np.ndarray) and y.dtype.names and y.ndim == 1:
        return {name: pd.Series(y[name]) for name in y.dtype.names}
    if not isinstance(y, pd.DataFrame) and len(shape := np.shape(y)) != 2:
        raise ValueError(f"{FORMS}. This y has the shape {shape}.")
    table = pd.DataFrame(y).infer_objects()
    return dict(
        table.items() if table.columns.is_unique else enumerate(c for _, c in table.items())
    )


def _find(name: Hashable, columns: dict[Hashable, pd.Series]) -> Hashable:
    """An integer is a position."""
    if isinstance(name, str) and name in columns:
        return name
    if isinstance(name, int | np.integer) and -len(columns) <= name < len(columns):
        return list(columns)[name]
    raise ValueError(
        f"strata names the column {name!r} of y, but y has the columns {list(columns)}. The "
        "strata go in y, and not in X."
    )
