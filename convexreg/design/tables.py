"""Any kind of X as a frame or a matrix, and its columns as numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from convexreg.arrays import Floats

NUMERIC_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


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


def in_order(frame: pd.DataFrame, wanted: list[Any]) -> pd.DataFrame:
    """Its columns by name if it has these, or else by position if no name says otherwise."""
    if set(labels := frame.columns.tolist()) == set(wanted):
        return frame[wanted]
    pairs = zip(labels, wanted, strict=False)
    moved = any(label != own and label in wanted for label, own in pairs)
    if moved and not isinstance(frame.columns, pd.RangeIndex):
        raise ValueError(f"The labels {labels} match {wanted} neither by name nor by position.")
    return frame


def attempt_all(convert: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Convert every item, and only then raise what was wrong with any."""
    converted, faults = [], list[Exception]()
    for item in items:
        try:
            converted.append(convert(item))
        except (TypeError, ValueError) as fault:
            faults.append(fault)
    if len(messages := list(dict.fromkeys(map(str, faults)))) > 1:
        kind = TypeError if all(isinstance(fault, TypeError) for fault in faults) else ValueError
        raise kind("\n- ".join([f"X has {len(messages)} bad columns:", *messages]))
    if faults:
        raise faults[0]
    return converted


def convert_columns(frame: pd.DataFrame, convert: Callable[[pd.Series], Any]) -> list[Any]:
    def strictly(values: pd.Series) -> None:
        convert(values)
        require_complete(values)

    try:
        return [convert(values) for _, values in frame.items()]
    except (TypeError, ValueError) as error:
        first = error
    # NaN alone is found later, among the rows that count. Beside other faults it is listed too.
    attempt_all(strictly, (values for _, values in frame.items()))
    raise first


def frame_as_floats(frame: pd.DataFrame) -> Floats:
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(frame.dtypes)):
        return frame.to_numpy(np.float64)
    return np.column_stack(convert_columns(frame, as_floats))


def require_complete(values: pd.Series) -> None:
    """Refuse a column of any type in which a value is missing or infinite."""
    bad = ~np.isfinite(as_floats(values)) if values.dtype.kind == "f" else values.isna()
    require_no_bad_rows(np.count_nonzero(bad), f"column {values.name!r}")


def require_no_bad_rows(rows: Any, what: str) -> None:
    if rows:
        raise ValueError(
            f"X has NaN or infinity in {what} ({count_rows(rows)}). Drop or fill them."
        )


def as_floats(values: pd.Series, what: str | None = None) -> Floats:
    """A numeric column as float64, with NaN where it is missing. Text is never guessed at."""
    if values.dtype.kind in "biuf":
        missing: Any = {} if isinstance(values.dtype, np.dtype) else {"na_value": np.nan}
        return values.to_numpy(np.float64, **missing)
    what = what or f"Column {values.name!r}"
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


def as_categories(values: pd.Series) -> pd.Series:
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


def count_rows(count: Any) -> str:
    return f"{count} row" + "s" * (int(count) != 1)
