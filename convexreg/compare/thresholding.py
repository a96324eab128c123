"""What an estimator does to the least-squares coefficients when the columns are orthonormal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone

from convexreg import plots
from convexreg.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def threshold(model: Any, values: Any) -> Floats:
    """The model's coefficients on an orthonormal design where OLS gives these values.

    The rows' weights sum to 1, so `lam` is on the scale of the values: the lasso cuts at `lam`.
    """
    values = np.asarray(values, dtype=float)
    root = len(values) ** 0.5
    model = clone(model).set_params(fit_intercept=False)
    weights = np.full(len(values), 1 / len(values))
    return model.fit(root * np.eye(len(values)), root * values, sample_weight=weights).coef_


def plot_thresholding(models: Any, limit: float = 5.0, ax: Axes | None = None) -> Figure:
    """One model, a list or a dict of them, each against OLS between −limit and limit."""
    if not isinstance(models, Mapping):
        models = {repr(m): m for m in (models if isinstance(models, list | tuple) else [models])}
    values = np.linspace(-limit, limit, 301)
    curves = {str(name): threshold(model, values) for name, model in models.items()}
    return plots.thresholding(values, curves, ax)
