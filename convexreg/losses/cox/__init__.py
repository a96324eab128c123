"""Proportional hazards (Cox 1972), with the ties of Breslow (1974) or Efron (1977)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.design.inputs import Data, read_weights
from convexreg.design.survival import Times, check_times, read_times
from convexreg.losses.cox.concordance import concordance
from convexreg.losses.cox.likelihood import PartialLikelihood
from convexreg.losses.smooth import SmoothLoss
from convexreg.parameters import check_choice


@dataclass(frozen=True)
class Cox(SmoothLoss):
    """The negative log partial likelihood, of y = (time, event) or (start, stop, event).

    It is no sum over rows, so `expression` and `value` give the total.

    Parameters:
        ties: "efron" or "breslow".
        strata: A further column of y, by name or position, or a list of them. Each stratum has
            its own risk sets and baseline hazard.
    """

    ties: str = "efron"
    strata: Any = None

    ratio_name = "hazard_ratio"
    relative = True
    asymptote = "under monotone likelihood, where each event has the largest η of the rows at risk"

    def __post_init__(self) -> None:
        check_choice(self.ties, "ties", ("efron", "breslow"))
        names = self.strata_columns
        if not all(isinstance(name, str | int | np.integer) for name in names) or len(
            set(names)
        ) < len(names):
            raise ValueError(
                "strata takes the name or position of a column of y, or a list of different ones. "
                "Put the labels themselves in y, so that they follow their rows."
            )

    def likelihood(self, y: Times, weights: Floats) -> PartialLikelihood:
        return PartialLikelihood(y, weights, self.ties == "efron")

    def expression(self, y: Times, eta: cp.Expression) -> cp.Expression:
        return self.likelihood(y, np.ones(len(y))).expression(eta)

    def value(self, y: Times, eta: Floats) -> Floats:
        return self.likelihood(y, np.ones(len(y))).values(eta[None])[0]

    def has_asymptote(self, y: Times) -> bool:
        return True

    def read(self, y: Any, rows: int) -> tuple[Times, None]:
        return read_times(y, rows, self.strata_columns), None

    def prepare(self, data: Data) -> Data:
        check_times(data.y)
        return data

    def fold_labels(self, y: Times) -> Floats:
        return y["event"]

    def sample_size(self, y: Times) -> int:
        """The number of events (Volinsky and Raftery 2000)."""
        return int(np.count_nonzero(y["event"]))

    def score(self, y: Any, predicted: Any, weights: Any) -> float:
        y = self.read(y, len(predicted))[0]
        weights = np.ones(len(y)) if weights is None else read_weights(weights, len(y))
        check_times(y := y[kept := weights > 0])
        return concordance(y, np.asarray(predicted)[kept], weights[kept])

    @property
    def strata_columns(self) -> list[Any]:
        if isinstance(self.strata, list | tuple):
            return list(self.strata)
        return [] if self.strata is None else [self.strata]
