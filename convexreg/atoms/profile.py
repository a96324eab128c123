"""A function of one size, in the shape that compiled code can use."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from convexreg.arrays import Floats
from convexreg.jit import cfunc, njit

#: profile(order, size, level, a, b) is φ(size), or its first or second derivative, for size ≥ 0.
#: `level` is λ times the block's weight; a and b are the penalty's own constants.
Profile = Callable[[int, float, float, float, float], float]


def pointer(profile: Profile) -> Any:
    """The profile as a C function, so that one compiled kernel serves every penalty."""
    return _compiled(profile).ctypes


@cache
def _compiled(profile: Profile) -> Any:
    # A profile from a notebook has no file for Numba to cache it by.
    ours = profile.__module__.startswith("convexreg.")
    return cfunc("f8(intp, f8, f8, f8, f8)", cache=ours, error_model="numpy")(profile)


@njit(cache=True)
def evaluate(
    profile: Any, order: int, betas: Floats, lams: Floats, weights: Floats, a: float, b: float
) -> Floats:
    """φ or its derivative at each |βⱼ|, for each point's λ."""
    terms = np.zeros(betas.shape)
    for point in range(len(betas)):
        for j in range(len(weights)):
            level, size = lams[point] * weights[j], abs(betas[point, j])
            if level > 0 and (size > 0 or order > 0):
                terms[point, j] = profile(order, size, level, a, b)
    return terms


@njit(cache=True, error_model="numpy")
def shrink(
    profile: Any, size: float, curvature: float, level: float, a: float, b: float, near: float
) -> float:
    """The x ≥ 0 that minimizes ½·curvature·(x − size)² + φ(x), by a bracketed Newton's method.

    It starts from `near`, if that is between 0 and `size`.
    """
    low, high, x = 0.0, size, near if 1e-18 * size < near < size else size
    for _ in range(100):
        slope = curvature * (x - size) + profile(1, x, level, a, b)
        if abs(slope) <= 1e-15 * curvature * size or x < 1e-18 * size:
            break
        low, high = (low, x) if slope > 0 else (x, high)
        step = slope / (curvature + profile(2, x, level, a, b))
        x -= step
        if abs(step) <= 1e-14 * x:
            break
        if not low < x < high:
            x = (low + high) / 2 if low > 0 else high / 8
    gain = curvature * x * (size - x / 2) - profile(0, x, level, a, b)
    return x if gain > 0 else 0.0


@njit(cache=True)
def proximal_points(
    profile: Any, sizes: Floats, curvatures: Floats, levels: Floats, a: float, b: float
) -> Floats:
    points = np.empty(len(sizes))
    for j in range(len(sizes)):
        points[j] = shrink(profile, sizes[j], curvatures[j], levels[j], a, b, 0.0)
    return points
