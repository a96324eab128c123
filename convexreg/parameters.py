"""Checks on an estimator's parameters."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

import numpy as np

from convexreg.arrays import Floats


def check_number(
    value: Any, name: str, least: float = 0.0, most: float = np.inf, open_below: bool = False
) -> float:
    """A finite number in [least, most], or in (least, most]."""
    if not isinstance(value, float | Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    value = float(value)
    if not least <= value <= most or abs(value) == np.inf or (open_below and value == least):
        lower = f"greater than {least:g}" if open_below else f"at least {least:g}"
        upper = f" and at most {most:g}" if most < np.inf else ""
        raise ValueError(f"{name} must be a finite number {lower}{upper}; got {value!r}.")
    return value


def check_count(value: Any, name: str) -> int:
    if not isinstance(value, int | Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a positive integer; got {value!r}.")
    return int(value)


def check_levels(values: Any, name: str) -> Floats:
    try:
        levels = np.array(values, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        levels = np.zeros(0)
    if levels.ndim != 1 or len(levels) == 0:
        raise ValueError(f"{name} must be a non-empty list of numbers; got {values!r}.")
    if not (levels.min() >= 0 and levels.max() < np.inf):
        raise ValueError(f"{name} must be finite and non-negative; got {values!r}.")
    return levels


def check_choice(value: Any, name: str, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}; got {value!r}.")
