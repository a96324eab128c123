"""Attributes to plain data and back: numbers, text, arrays, and lists, tuples and dicts of them.

Anything else becomes a dict that names its kind. So a table does not depend on pandas' internals,
and a function is stored by value wherever it is.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from functools import partial
from io import BytesIO
from types import FunctionType, NoneType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from convexreg.storage.functions import PYTHON, load_functions

KIND = "convexreg_kind"
SCALARS = (NoneType, bool, int, float, str, bytes, range)
TABLES = (pd.DataFrame, pd.Series, pd.Index, pd.RangeIndex, pd.MultiIndex)


def pack(value: Any) -> Any:
    if type(value) in SCALARS or _packs_itself(value):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(pack, value))
    if type(value) is dict:
        return {key: pack(entry) for key, entry in value.items()}
    kind, *parts = _take_apart(value)
    return {KIND: kind, "parts": pack(parts)}


def unpack(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(unpack, value))
    if type(value) is not dict:
        return value
    if KIND in value:
        return BUILDERS[value[KIND]](*unpack(value["parts"]))
    return {key: unpack(entry) for key, entry in value.items()}


def _packs_itself(value: Any) -> bool:
    """Classes, arrays of numbers, and `Stored` objects are left to the caller's pickler."""
    if isinstance(value, np.ndarray | np.generic):
        return not value.dtype.hasobject
    return isinstance(value, type) or hasattr(type(value), "_not_stored")


def _take_apart(value: Any) -> tuple[Any, ...]:
    """The kind, then the arguments of its builder."""
    if type(value) is pd.DataFrame:
        columns = [_values(column) for _, column in value.items()]
        return "frame", columns, value.index, value.columns, value.attrs
    if type(value) is pd.Series:
        return "series", *_values(value), value.index, value.name
    if type(value) is pd.MultiIndex:
        return "levels", list(value.levels), list(value.codes), list(value.names)
    if type(value) is pd.RangeIndex:
        return "index", range(value.start, value.stop, value.step), None, value.name
    if type(value) is pd.Index:
        return "index", *_values(value), value.name
    if type(value) is np.ndarray and value.dtype == object:
        return "objects", value.ravel().tolist(), value.shape
    if callable(value) and not isinstance(value, partial):
        return "function", cloudpickle.dumps(value), PYTHON
    pickler = _ObjectPickler(stream := BytesIO())
    pickler.dump(value)
    return "object", stream.getvalue(), pickler.parts


def _values(column: pd.Series | pd.Index) -> tuple[Any, str | None]:
    """The entries, and the dtype if pandas would infer another from them."""
    if str(column.dtype) in ("object", "str"):
        return column.to_numpy(object), str(column.dtype)
    return (column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array), None


def _frame(columns: list[Any], index: pd.Index, labels: pd.Index, attrs: Any) -> pd.DataFrame:
    series = [pd.Series(values, dtype=dtype) for values, dtype in columns]
    frame = pd.DataFrame(dict(enumerate(series)), pd.RangeIndex(len(index)))
    frame.index, frame.columns, frame.attrs = index, labels, attrs
    return frame


class _ObjectPickler(cloudpickle.Pickler):
    """Pickles somebody else's object, but hands back the parts of it that need packing."""

    def __init__(self, stream: BytesIO) -> None:
        super().__init__(stream)
        self.parts: list[Any] = []

    def persistent_id(self, value: Any) -> int | None:
        if type(value) not in (FunctionType, *TABLES) and not _packs_itself(value):
            return None
        self.parts.append(value)
        return len(self.parts) - 1


class _ObjectUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes, parts: list[Any]) -> None:
        super().__init__(BytesIO(data))
        self.parts = parts

    def persistent_load(self, position: int) -> Any:
        return self.parts[position]


BUILDERS: dict[str, Callable[..., Any]] = {
    "frame": _frame,
    "series": lambda values, dtype, index, name: pd.Series(values, index, dtype, name),
    "levels": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "index": lambda values, dtype, name: pd.Index(values, dtype, name=name, tupleize_cols=False),
    "objects": lambda entries, shape: np.fromiter(entries, object).reshape(shape),
    "function": load_functions,
    "object": lambda data, parts: _ObjectUnpickler(data, parts).load(),
}
