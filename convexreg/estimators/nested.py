"""Models within models: pilots, the steps of a pipeline, and the model of a `Tuned`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from convexreg.arrays import Floats
from convexreg.estimators.base import Estimator
from convexreg.losses import Loss, SmoothLoss, get_loss


def parts(value: Any) -> Iterator[Any]:
    """Each scikit-learn estimator in `value`, at any depth."""
    if isinstance(value, BaseEstimator):
        yield value
        value = value.get_params(deep=False)
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from parts(item)


def at_chosen_level(
    model: Any, X: Any, y: Any, sample_weight: Any, offset: Any = None
) -> Estimator:
    """The model itself, or the choice of a `Tuned`, which is tuned here unless it is fitted."""
    if isinstance(model, Estimator):
        return model
    if not isinstance(getattr(model, "model", None), Estimator):
        raise TypeError(f"This needs an instance of a convexreg estimator or Tuned; got {model!r}.")
    if not hasattr(model, "best_estimator_"):
        model = clone(model).fit(X, y, sample_weight, offset=offset)
    return model.best_estimator_


def require_movable_rows(model: Any, y: Floats) -> None:
    """Refuse to resample or to cut folds if a loss holds a value for each row."""
    for part in parts(model):
        if isinstance(part, Estimator) and _captures_rows(get_loss(part.loss), y):
            raise ValueError(
                "The loss holds a value for each row, such as an offset or a weight, which would "
                "not follow its row into a fold or a resample. Give an offset as offset, and "
                "weights as sample_weight."
            )


def _captures_rows(loss: Loss, y: Floats) -> bool:
    """Whether the terms fail to move with their rows, or need just this many rows."""
    if loss.squared or isinstance(loss, SmoothLoss):
        return False

    def terms(rows: Any, fitted: Floats) -> Floats:
        return loss.value(y[rows], fitted[rows])

    rng = np.random.default_rng(0)
    rows, small = np.arange(len(y)), rng.uniform(0.1, 0.9, len(y))
    moved = rng.permutation(rows)
    for fitted in (small, y + small, y - small):  # on a link's scale, and on both sides of y
        before = terms(rows, fitted)
        if not np.allclose(terms(moved, fitted), before[moved], rtol=1e-9, atol=0, equal_nan=True):
            return True
    try:
        return len(y) > 1 and terms(rows[1:], small).shape != (len(y) - 1,)
    except ValueError:  # shapes that do not broadcast
        return True
