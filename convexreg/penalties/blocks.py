"""A penalty as a sum over blocks of columns, in the shape that compiled code can use."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices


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
