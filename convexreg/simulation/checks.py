"""Checks on a simulation's arguments."""

from __future__ import annotations

from numbers import Integral
from typing import Any


def check_count(value: Any, name: str) -> int:
    if not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a positive integer; got {value!r}.")
    return int(value)
