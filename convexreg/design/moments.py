"""What the squared loss keeps of a set of rows: their weight, means and spread about the means.

Moments add as sets of rows do, and stand in for the rows as a small triangular factor. The
response is always the last column.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg.lapack import dpocon

from convexreg.arrays import Floats, Indices, Mask
from convexreg.design.centring import Centred, rounding_noise

# Up to this condition number, cross-products give the slopes to ten digits.
MAX_CONDITION = 1e6


@dataclass
class Moments(ABC):
    """Of `n` rows with the means `origin + shift`.

    The origin is one of the rows. So a constant column has a spread of exactly 0, and two
    means near 1e9 have a difference with all its digits.
    """

    n: int
    weight: float
    origin: Floats
    shift: Floats
    spread: Floats

    @staticmethod
    @abstractmethod
    def absorb(total: Floats | None, rows: Floats) -> Floats:
        """Take more rows into a running total."""

    @classmethod
    @abstractmethod
    def of_total(cls, n: int, origin: Floats, total: Floats) -> Self:
        """From the total of the rows √w·[1, x − origin]."""

    @abstractmethod
    def take(self, columns: Indices) -> Self:
        """The moments of these columns alone."""

    @abstractmethod
    def _joined(self, other: Floats) -> Floats:
        """The sum of this spread and another."""

    @abstractmethod
    def _squares(self, combinations: Floats) -> Floats:
        """The sum of squares about the mean, for each combination of the columns."""

    @abstractmethod
    def _factor(self, spread: Floats, live: Mask) -> Floats | None:
        """Rows with that spread in the live columns, or None if they would be inaccurate."""

    @abstractmethod
    def _diagonal(self, spread: Floats) -> Floats:
        """Each column's sum of squares."""

    def __add__(self, other: Self) -> Self:
        weight = self.weight + other.weight
        apart = (other.origin - self.origin) + (other.shift - self.shift)
        between = apart * (self.weight / weight * other.weight) ** 0.5
        spread = self.absorb(self._joined(other.spread), between[None])
        heavier = self if self.weight >= other.weight else other
        moved = other.weight if heavier is self else -self.weight
        shift = heavier.shift + apart * (moved / weight)
        return type(self)(self.n + other.n, weight, heavier.origin, shift, spread)

    def centred(self, fit_intercept: bool) -> Centred | None:
        """A stand-in for the rows, or None if these moments have too few digits to give one."""
        means, spread = self.origin + self.shift, self.spread
        with np.errstate(over="ignore", invalid="ignore"):
            if not fit_intercept:
                spread = self.absorb(spread.copy(), means[None] * self.weight**0.5)
                means = np.zeros_like(means)
            squares = self._diagonal(spread)
            if not squares.sum() < np.inf:
                raise ValueError("The squares of X or y overflow float64. Rescale the data.")
            live = squares > rounding_noise(self.weight) * means**2
        if (factor := self._factor(spread, live)) is None:
            return None
        # Wide data keeps its number of rows, which the solvers take for granted.
        rows = np.zeros((min(self.n, len(means)), len(means)))
        rows[: len(factor), live] = factor
        return stand_in(rows, squares * live, means, self.n, self.weight)

    def squared_errors(self, coefs: Floats, means: Floats, at_means: Floats) -> Floats:
        """Σ w·(y − at_means − (x − means)'coef)², for each row of `coefs`."""
        moved = coefs @ (self.origin[:-1] - means + self.shift[:-1])
        bias = self.origin[-1] - at_means + self.shift[-1] - moved
        return self._squares(np.column_stack([coefs, -np.ones(len(coefs))])) + self.weight * bias**2


class GramMoments(Moments):
    """The spread is the matrix of cross-products: quick, but it squares the condition number."""

    @staticmethod
    def absorb(total: Floats | None, rows: Floats) -> Floats:
        products = rows.T @ rows
        return products if total is None else np.add(total, products, out=products)

    @classmethod
    def of_total(cls, n: int, origin: Floats, total: Floats) -> Self:
        weight, sums = float(total[0, 0]), total[0, 1:]
        return cls(n, weight, origin, sums / weight, total[1:, 1:] - np.outer(sums, sums / weight))

    def take(self, columns: Indices) -> Self:
        spread = self.spread[np.ix_(columns, columns)]
        return replace(self, origin=self.origin[columns], shift=self.shift[columns], spread=spread)

    def _joined(self, other: Floats) -> Floats:
        return self.spread + other

    def _squares(self, combinations: Floats) -> Floats:
        return np.maximum(np.vecdot(combinations @ self.spread, combinations), 0.0)

    def _factor(self, spread: Floats, live: Mask) -> Floats | None:
        return cholesky_factor(spread, live, MAX_CONDITION) if self.n > len(live) else None

    def _diagonal(self, spread: Floats) -> Floats:
        return spread.diagonal()


class QRMoments(Moments):
    """The spread is rows with the right cross-products, by QR: as accurate as the data."""

    @staticmethod
    def absorb(total: Floats | None, rows: Floats) -> Floats:
        stacked = rows if total is None else np.vstack([total, rows])
        return np.asarray(np.linalg.qr(stacked, mode="r"))

    @classmethod
    def of_total(cls, n: int, origin: Floats, total: Floats) -> Self:
        return cls(n, float(total[0, 0] ** 2), origin, total[0, 1:] / total[0, 0], total[1:, 1:])

    def take(self, columns: Indices) -> Self:
        spread = self.absorb(None, self.spread[:, columns])
        return replace(self, origin=self.origin[columns], shift=self.shift[columns], spread=spread)

    def _joined(self, other: Floats) -> Floats:
        return np.vstack([self.spread, other])

    def _squares(self, combinations: Floats) -> Floats:
        return np.square(combinations @ self.spread.T).sum(axis=1)

    def _factor(self, spread: Floats, live: Mask) -> Floats:
        return spread[:, live]

    def _diagonal(self, spread: Floats) -> Floats:
        return np.square(spread).sum(axis=0)


def cholesky_factor(products: Floats, live: Mask, max_condition: float) -> Floats | None:
    """The triangular factor of the live columns' cross-products, if they are well conditioned."""
    if not live.any():
        return np.zeros((0, 0))
    lengths = np.sqrt(products.diagonal()[live])
    unit = (products if live.all() else products[live][:, live]) / lengths / lengths[:, None]
    try:
        upper = np.linalg.cholesky(unit, upper=True)
    except np.linalg.LinAlgError:
        return None
    if dpocon(upper.T, np.abs(unit).sum(axis=0).max(), uplo="L")[0] * max_condition < 1:
        return None
    return upper * lengths


def stand_in(factor: Floats, squares: Floats, means: Floats, n: int, weight: float) -> Centred:
    """`n` rows, given by a factor of their centred cross-products."""
    return Centred(
        rows=np.ascontiguousarray(factor[:, :-1]),
        response=factor[:, -1].copy(),
        offset=None,
        root_weights=np.ones(len(factor)),
        squares=squares[:-1],
        means=means[:-1],
        y_mean=float(means[-1]),
        n=n,
        total_weight=weight,
    )
