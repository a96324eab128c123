"""A penalty as a sum over blocks of columns, in the shape that compiled code can use."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.jit import cfunc

#: profile(order, size, level, a, b) is φ(size), or its first or second derivative, for size ≥ 0.
#: `level` is λ times the block's weight; a and b are the penalty's own constants.
Profile = Callable[[int, float, float, float, float], float]


class Blocks(NamedTuple):
    """Σ over blocks of φ(‖β_block‖; λ·weight), plus λ·Σ (l1ⱼ|βⱼ| + ½·l2ⱼ·βⱼ²).

    Block g is `columns[starts[g]:starts[g + 1]]`, and l1 and l2 are in the order of `columns`.
    """

    columns: Indices
    starts: Indices
    weights: Floats
    l1: Floats
    l2: Floats
    a: float = 0.0
    b: float = 0.0

    @classmethod
    def singletons(cls, weights: Floats, l1: Floats, l2: Floats, *constants: float) -> Blocks:
        return cls(np.arange(len(l1)), np.arange(len(l1) + 1), weights, l1, l2, *constants)


def linear(order: int, size: float, level: float, a: float, b: float) -> float:
    return level * size if order == 0 else level if order == 1 else 0.0


def pointer(profile: Profile) -> Any:
    """The profile as a C function, so that one compiled kernel serves every penalty."""
    return _compiled(profile).ctypes


@cache
def _compiled(profile: Profile) -> Any:
    # A profile from a notebook has no file for Numba to cache it by.
    ours = profile.__module__.startswith("convexreg.")
    return cfunc("f8(intp, f8, f8, f8, f8)", cache=ours, error_model="numpy")(profile)
