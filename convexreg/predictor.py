"""The one way to predict, for a fit, a tuned fit and a path."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from convexreg.arrays import Floats
from convexreg.design.prediction import LinearMap
from convexreg.losses import Loss


class Predictor(ABC):
    """Columns are matched by name, and a Dask collection gives a lazy result.

    A path's predictions have a second axis, over its points.
    """

    def predict(self, X: Any, offset: Any = None) -> Any:
        """On the scale of y."""
        loss, classes = self._outcome()
        return self._apply(partial(loss.predict, classes=classes), X, offset)

    def linear_predictor(self, X: Any, offset: Any = None) -> Any:
        """η = intercept + Xβ + offset."""
        return self._apply(np.asarray, X, offset)

    def _apply(self, link: Callable[[Floats], Any], X: Any, offset: Any) -> Any:
        return self._linear_map().apply(link, X, offset)

    @abstractmethod
    def _linear_map(self) -> LinearMap:
        """From X to η."""

    @abstractmethod
    def _outcome(self) -> tuple[Loss, Any]:
        """The loss, and a classifier's labels."""
