"""Vectors whose entries can be taken by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats

#: From whatever stands between the brackets to the positions that it means.
Locator = Callable[[Any], Any]


class _TakesNames:
    # Copies of an expression are made without one, and are never indexed by name.
    locate: Locator | None = None

    def __getitem__(self, key: Any) -> cp.Expression:
        return super().__getitem__(key if self.locate is None else self.locate(key))  # type: ignore[misc]


@cache
def _with_names(kind: type) -> type:
    return type(kind.__name__, (_TakesNames, kind), {"__module__": __name__})


def named_variable(size: Any, locate: Locator, **attributes: Any) -> cp.Variable:
    variable = _with_names(cp.Variable)(size, **attributes)
    variable.locate = locate if getattr(locate, "shape", variable.shape) == variable.shape else None
    return variable


def named(vector: cp.Expression, scales: Floats, locate: Locator) -> cp.Expression:
    """scales·vector, entry by entry. It is a table, row by row, if `locate` has a `shape`."""
    if shape := getattr(locate, "shape", None):
        vector, scales = cp.reshape(vector, shape, order="C"), scales.reshape(shape)
    if getattr(vector, "locate", None) == locate and (scales == 1).all():
        return vector
    product = _with_names(cp.multiply)(scales, vector)
    product.locate = locate
    return product


def __getattr__(name: str) -> type:
    """The classes by name, as pickle asks for them. They are made late, as CVXPY is imported."""
    if name not in ("Variable", "multiply"):
        raise AttributeError(name)
    return _with_names(getattr(cp, name))
