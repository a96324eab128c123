"""Generalized linear models (Nelder and Wedderburn 1972)."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import entr, expit, logsumexp
from sklearn.metrics import d2_tweedie_score

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.design.inputs import Data
from convexreg.design.labels import read_labels
from convexreg.design.tables import count_rows
from convexreg.losses.smooth import Likelihood, RowLikelihood, RowLoss
from convexreg.parameters import check_number

#: The largest exponent that is evaluated: that gives 1e130, whose square is still finite.
MAX_EXPONENT = 300.0
#: With fewer non-zero counts, a plain shuffle might put them all in one fold.
FEW_COUNTS = 30


@dataclass(frozen=True)
class Logistic(RowLoss):
    """ln(1 + exp(η)) − y·η, where y is 1 for the second of two classes."""

    classifies = True
    ratio_name = "odds_ratio"

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        return cp.logistic(eta) - cp.multiply(y, eta)

    def value(self, y: Floats, eta: Floats) -> Floats:
        return np.log1p(np.exp(-np.abs(eta))) + (np.maximum(eta, 0.0) - y * eta)

    def residual(self, y: Floats, eta: Floats) -> Floats:
        # From the less likely class, whose probability keeps its digits.
        return (y - ~np.signbit(eta)) + np.copysign(_lesser_probability(eta), eta)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        lesser = _lesser_probability(eta)
        return lesser * (1 - lesser)

    def likelihood(self, y: Floats, weights: Floats) -> Likelihood:
        return (Labels if (y == (y > 0)).all() else RowLikelihood)(self, y, weights)

    def saturated(self, y: Floats) -> Floats:
        return entr(y) + entr(1 - y)

    def start(self, y: Floats, weights: Floats, offset: Floats | None) -> float:
        with np.errstate(divide="ignore"):
            odds = np.log(weights @ y) - np.log(weights @ (1 - y))
        return float(odds - (0.0 if offset is None else np.median(offset)))

    def has_asymptote(self, y: Floats) -> bool:
        return True

    def read(self, y: Any, rows: int) -> tuple[Floats, Any]:
        codes, classes = read_labels(y, rows)
        if len(classes) > 2:
            raise ValueError(
                "Only binary classification is supported by loss='logistic', but y has "
                f"{len(classes)} classes. Use loss='multinomial'."
            )
        return codes, classes

    def inverse_link(self, eta: Floats) -> Floats:
        return expit(eta)

    def probabilities(self, eta: Floats) -> Floats:
        return expit(np.stack([-eta, eta], axis=-1))

    def predict(self, eta: Floats, classes: Any) -> Any:
        return classes[(eta > 0).astype(np.intp)]


class Labels(RowLikelihood):
    """The logistic loss where every y is 0 or 1, in a few passes over one array.

    An exponential that overflows gives the right limit.
    """

    def __init__(self, loss: RowLoss, y: Floats, weights: Floats) -> None:
        super().__init__(loss, y, weights)
        self.signs = 2 * y - 1
        self.pulls = self.signs * weights

    def values(self, etas: Floats) -> Floats:
        rows = etas * self.signs
        wrong = np.minimum(rows, 0.0, out=rows) @ self.weights
        np.exp(np.copysign(etas, -1.0, out=rows), out=rows)
        return np.log1p(rows, out=rows) @ self.weights - wrong

    @np.errstate(over="ignore")
    def residuals(self, etas: Floats) -> Floats:
        rows = etas * self.signs
        np.exp(rows, out=rows)
        rows += 1
        return np.divide(self.pulls, rows, out=rows)

    @np.errstate(over="ignore")
    def curvatures(self, etas: Floats) -> Floats:
        rows = np.cosh(etas)
        rows += 1
        return np.divide(self.weights / 2, rows, out=rows)


@dataclass(frozen=True)
class Tweedie(RowLoss):
    """Half the deviance of a y whose variance grows as its mean μ to the `power`, with ln μ = η.

    That is convex for a power from 1 (Poisson) to 2 (gamma). Between them y may be 0.
    """

    power: float = 1.5

    ratio_name = "rate_ratio"

    def __post_init__(self) -> None:
        check_number(self.power, "power", least=1, most=2)

    @property
    def dispersed(self) -> bool:
        return self.power > 1

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        # Each exponential is taken about its y, so that no cone holds a large count.
        a, b, centre = 2 - self.power, 1 - self.power, np.where(y > 0, y, np.mean(y) or 1.0)
        move = eta - np.log(centre)
        rising, falling = ((cp.exp(c * move) - 1) / c if c else move for c in (a, b))
        at_centre = np.where(y > 0, 0.0, centre**a / (a or 1.0))
        return cp.multiply(centre**a, rising) - cp.multiply(y * centre**b, falling) + at_centre

    def value(self, y: Floats, eta: Floats) -> Floats:
        a, b, centre = 2 - self.power, 1 - self.power, np.where(y > 0, y, 1.0)
        move = eta - np.log(centre)
        rising, falling = (
            np.expm1(np.minimum(c * move, MAX_EXPONENT)) / c if c else move for c in (a, b)
        )
        return centre**a * (rising - (y > 0) * falling) + (y == 0) / (a or 1.0)

    def residual(self, y: Floats, eta: Floats) -> Floats:
        return y * _mean_to(1 - self.power, eta) - _mean_to(2 - self.power, eta)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        a, b = 2 - self.power, 1 - self.power
        return a * _mean_to(a, eta) - b * y * _mean_to(b, eta)

    def start(self, y: Floats, weights: Floats, offset: Floats | None) -> float:
        offset = np.zeros(len(y)) if offset is None else offset
        with np.errstate(divide="ignore"):
            observed = logsumexp((1 - self.power) * offset, b=weights * y)
        return float(observed - logsumexp((2 - self.power) * offset, b=weights))

    def has_asymptote(self, y: Floats) -> bool:
        return not y.all()

    def fold_labels(self, y: Floats) -> Floats | None:
        return np.sign(y) if not y.all() and np.count_nonzero(y) < FEW_COUNTS else None

    def prepare(self, data: Data) -> Data:
        outside = data.y <= 0 if self.power == 2 else data.y < 0
        if outside.any():
            domain = "non-negative" if self.power < 2 else "positive"
            raise ValueError(
                f"The {type(self).__name__} loss needs a {domain} y, but y is outside that in "
                f"{count_rows(outside.sum())}, such as {data.y[outside][0]:g}."
            )
        return data

    def inverse_link(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta, MAX_EXPONENT))

    def score(self, y: Any, predicted: Any, weights: Any) -> float:
        return d2_tweedie_score(y, predicted, sample_weight=weights, power=self.power)


@dataclass(frozen=True)
class Poisson(Tweedie):
    """μ − y − y·ln(μ/y), with ln μ = η."""

    power: float = field(default=1.0, init=False, repr=False)


@dataclass(frozen=True)
class Gamma(Tweedie):
    """y/μ − 1 − ln(y/μ), with ln μ = η."""

    power: float = field(default=2.0, init=False, repr=False)


def _lesser_probability(eta: Floats) -> Floats:
    odds = np.exp(-np.abs(eta))
    return odds / (1 + odds)


def _mean_to(power: float, eta: Floats) -> Any:
    return np.exp(np.minimum(power * eta, MAX_EXPONENT)) if power else 1.0
