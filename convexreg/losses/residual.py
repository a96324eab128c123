"""Losses of the residual r = y − η."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, selection
from convexreg.atoms import AtomSum, Kinks
from convexreg.design.inputs import Data, read_responses, response_names
from convexreg.losses.base import Loss
from convexreg.parameters import check_number


class OfResidual(Loss):
    """A loss of r alone, so that an offset moves y."""

    def has_asymptote(self, y: Floats) -> bool:
        return False

    def prepare(self, data: Data) -> Data:
        return data if data.offset is None else replace(data, y=data.y - data.offset, offset=None)


@dataclass(frozen=True)
class Sqrt(OfResidual):
    """‖r‖: the root of the weighted sum of the rows' r² (Belloni, Chernozhukov and Wang 2011)."""

    growth = 0.5

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return cp.square(y - eta)

    def value(self, y: Floats, eta: Floats) -> Floats:
        return (y - eta) ** 2


class Piecewise(OfResidual):
    """max over lower ≤ u ≤ upper of u·r − ½·softness·u²."""

    @property
    @abstractmethod
    def shape(self) -> tuple[float, float, float]:
        """lower, upper and softness."""

    def value(self, y: Floats, eta: Floats) -> Floats:
        (lower, upper, softness), r = self.shape, y - eta
        slopes = np.clip(r / softness, lower, upper) if softness else np.where(r > 0, upper, lower)
        return slopes * (r - 0.5 * softness * slopes)

    def atoms(self, y: Floats, weights: Floats, scale: float) -> AtomSum:
        (lower, upper, softness), rows = self.shape, selection(np.arange(len(y)), len(y))
        return AtomSum((Kinks(rows, y, -upper * weights, -lower * weights, softness / weights),))


@dataclass(frozen=True)
class Squared(Piecewise):
    """½r²."""

    squared = True
    shape = (-np.inf, np.inf, 1.0)

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return cp.square(y - eta) / 2

    def read(self, y: Any, rows: int) -> tuple[Floats, Any]:
        return read_responses(y, rows)

    def responses(self, y: Any, classes: Any) -> list[Hashable] | None:
        return response_names(y)


@dataclass(frozen=True)
class Absolute(Piecewise):
    """abs(r), which fits the median."""

    shape = (-1.0, 1.0, 0.0)

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return cp.abs(y - eta)


@dataclass(frozen=True)
class Quantile(Piecewise):
    """max(q·r, (q − 1)·r), which fits the q-th quantile (Koenker and Bassett 1978)."""

    q: float = 0.5

    def __post_init__(self) -> None:
        if check_number(self.q, "q", most=1) in (0, 1):
            raise ValueError(f"q must lie strictly between 0 and 1; got {self.q!r}.")

    @property
    def shape(self) -> tuple[float, float, float]:
        return self.q - 1, self.q, 0.0

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return cp.maximum(self.q * (y - eta), (self.q - 1) * (y - eta))


@dataclass(frozen=True)
class Huber(Piecewise):
    """½r² where abs(r) ≤ `delta`, and linear beyond (Huber 1964). `delta` is in the units of y."""

    delta: float

    def __post_init__(self) -> None:
        check_number(self.delta, "delta", open_below=True)

    @property
    def shape(self) -> tuple[float, float, float]:
        return -self.delta, self.delta, 1.0

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return cp.huber(y - eta, self.delta) / 2
