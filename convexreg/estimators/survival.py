"""The baseline hazard and the survival curves of a Cox model."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from convexreg.arrays import Floats
from convexreg.design.inputs import as_vector, paired, require_same_length
from convexreg.design.survival import join_labels, strata_of
from convexreg.fitting import Result
from convexreg.losses import Cox
from convexreg.losses.cox import PartialLikelihood
from convexreg.predictor import Predictor

#: For each stratum, by its label or else None: the event times, and the log cumulative hazard at
#: η = 0, which may be far beyond the range of floats where X has large means.
Baseline = dict[Hashable, tuple[Floats, Floats]]


def estimate_baseline(result: Result, coef: Floats) -> Baseline:
    """Breslow's estimator, with the ties of the loss."""
    data, likelihood = result.problem.design.data, getattr(result.problem.risk, "likelihood", None)
    assert data is not None
    assert isinstance(likelihood, PartialLikelihood)
    steps = likelihood.log_hazards(data.X @ coef + (0.0 if data.offset is None else data.offset))
    line, labels = likelihood.line, strata_of(data.y)[1]
    cuts = np.searchsorted(line.strata, np.arange(1, len(labels)))
    parts = zip(labels, np.split(line.times, cuts), np.split(steps, cuts), strict=True)
    return {label: (times, np.logaddexp.accumulate(logs)) for label, times, logs in parts}


def _is_cox(model: SurvivalCurves) -> bool:
    loss = getattr(model._estimator, "loss", None)
    return isinstance(loss, Cox) or (isinstance(loss, str) and loss == "cox")


class SurvivalCurves(Predictor):
    """For a model with `loss="cox"`. Each table has a row for each time.

    `times` are by default those of the training events. A curve is constant between events.
    """

    @property
    def _estimator(self) -> Any:
        """The one that holds the loss and, once fitted, the coefficients."""
        return self

    @property
    def _hazards(self) -> Baseline:
        check_is_fitted(self)
        return self._estimator._baseline

    @available_if(_is_cox)
    def survival_function(
        self, X: Any, times: Any = None, strata: Any = None, offset: Any = None
    ) -> pd.DataFrame:
        """The probability of no event up to each time, with a column for each row of X.

        `strata` is one label, or one for each row. By default it is read from the columns of X
        that the loss's `strata` names.
        """
        return np.exp(-self.cumulative_hazard(X, times, strata, offset))

    @available_if(_is_cox)
    def cumulative_hazard(
        self, X: Any, times: Any = None, strata: Any = None, offset: Any = None
    ) -> pd.DataFrame:
        """Minus the logarithm of the `survival_function`."""
        etas = np.asarray(self.linear_predictor(X, offset))
        codes, labels = pd.factorize(pd.Series(self._strata(X, strata, len(etas))))
        index, logs = self._log_hazards(labels.tolist() if self._stratified else [None], times)
        with np.errstate(over="ignore"):
            hazards = np.exp(logs[:, codes] + etas)
        return pd.DataFrame(hazards, index, X.index if isinstance(X, pd.DataFrame) else None)

    @available_if(_is_cox)
    def baseline_hazard(self, times: Any = None) -> pd.Series | pd.DataFrame:
        """The cumulative hazard at X = 0: a Series, or with strata a column for each."""
        index, logs = self._log_hazards(labels := list(self._hazards), times)
        if self._stratified:
            return pd.DataFrame(np.exp(logs), index, pd.Index(labels))
        return pd.Series(np.exp(logs[:, 0]), index, name="cumulative_hazard")

    @property
    def _stratified(self) -> bool:
        return None not in self._hazards

    def _strata(self, X: Any, strata: Any, rows: int) -> np.ndarray:
        """A label for each row."""
        if not self._stratified:
            if strata is not None:
                raise ValueError("This model has no strata. Leave strata out.")
            return np.zeros(rows)
        names = self._estimator.loss.strata_columns
        if strata is None:
            known = isinstance(X, pd.DataFrame) and set(names) <= set(X.columns)
            if not (known and all(isinstance(name, str) for name in names)):
                raise ValueError(
                    "Each stratum has its own baseline hazard. Give strata: a label for each row "
                    f"of X, or one for all, such as {next(iter(self._hazards))!r}."
                )
            strata = X[names]
        if pd.api.types.is_scalar(strata) or (len(names) > 1 and isinstance(strata, tuple)):
            strata = [strata] * rows
        strata = paired(X, strata, "strata")
        table = pd.DataFrame(list(strata) if isinstance(strata, tuple) else strata)
        require_same_length(rows, len(table), "strata")
        return join_labels([column for _, column in table.items()])

    def _log_hazards(self, labels: list[Hashable], times: Any) -> tuple[pd.Index, Floats]:
        """The times, and a column of the baseline for each of these strata."""
        if unknown := [label for label in labels if label not in self._hazards]:
            raise ValueError(
                f"The strata {unknown[:5]} have no baseline hazard, since no training row was in "
                f"them. The model has strata such as {list(self._hazards)[:5]}."
            )
        curves = [self._hazards[label] for label in labels]
        if times is None:
            times = np.unique(np.concatenate([events for events, _ in curves]))
        times = as_vector(np.atleast_1d(times), "times", np.size(times))
        if not (times >= 0).all():
            raise ValueError("times must be numbers that are not negative.")
        logs = [
            np.append(-np.inf, each)[np.searchsorted(at, times, "right")] for at, each in curves
        ]
        return pd.Index(times, name="time"), np.column_stack(logs)
