"""Estimators of the means μ in Yᵢ = μᵢ + εᵢ. Each works along the last axis of `y`."""

from __future__ import annotations

from typing import Any

import numpy as np

from convexreg.arrays import Floats, ratio
from convexreg.parameters import check_number


def nested_gic(y: Any, variance: float, weight: float = 2.0) -> Floats:
    """Keep the first m values and zero the rest, at the least m that minimizes GIC.

    That is Σ_{i>m} Yᵢ² + weight·variance·m. A `weight` of 2 gives Cp, and ln n gives BIC.
    """
    y = _read(y)
    price = check_number(weight, "weight") * check_number(variance, "variance")
    sizes = np.cumulative_sum(price - y**2, axis=-1, include_initial=True).argmin(-1, keepdims=True)
    return np.where(np.arange(y.shape[-1]) < sizes, y, 0.0)


def james_stein(y: Any, variance: float) -> Floats:
    """(1 − variance / mean(Y²))₊ · Y."""
    y = _read(y)
    noise_share = ratio(check_number(variance, "variance"), np.mean(y**2, axis=-1, keepdims=True))
    return np.maximum(1 - noise_share, 0.0) * y


def _read(y: Any) -> Floats:
    values = np.asarray(y, dtype=float)
    if values.ndim == 0 or values.size == 0 or not np.isfinite(values).all():
        raise ValueError("y must be a non-empty array of finite numbers.")
    return values
