"""The multinomial loss, with a linear predictor for each class (Zhu and Hastie 2004)."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.design.labels import read_labels
from convexreg.losses.smooth import Likelihood, SmoothLoss
from convexreg.losses.softmax import Softmax


@dataclass(frozen=True)
class Multinomial(SmoothLoss):
    """ln Σₖ exp(ηₖ) − η_y, where y is the position of the row's class. η has a last axis over k."""

    classifies = True

    def expression(self, y: Floats, eta: cp.Expression) -> cp.Expression:
        own = y[:, None] == np.arange(eta.shape[1])
        return cp.log_sum_exp(eta, axis=1) - cp.sum(cp.multiply(1.0 * own, eta), axis=1)

    def value(self, y: Floats, eta: Floats) -> Floats:
        return logsumexp(eta - eta[..., np.arange(len(y)), y.astype(np.intp), None], axis=-1)

    def likelihood(self, y: Floats, weights: Floats) -> Likelihood:
        return Softmax(y, weights, int(y.max()) + 1, False)

    def has_asymptote(self, y: Floats) -> bool:
        return True

    def read(self, y: Any, rows: int) -> tuple[Floats, Any]:
        return read_labels(y, rows)

    def responses(self, y: Any, classes: Any) -> list[Hashable]:
        return classes.tolist()

    def inverse_link(self, eta: Floats) -> Floats:
        return softmax(eta, axis=-1)

    def probabilities(self, eta: Floats) -> Floats:
        return softmax(eta, axis=-1) if len(eta) else eta

    def decision(self, eta: Floats) -> Floats:
        return eta[..., 1] - eta[..., 0] if eta.shape[-1] == 2 else eta

    def predict(self, eta: Floats, classes: Any) -> Any:
        return classes[eta.argmax(axis=-1)]
