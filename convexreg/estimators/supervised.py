"""What an estimator and a `Tuned` share: predictions for each kind of y, and a score."""

from __future__ import annotations

from typing import Any

from sklearn.base import RegressorMixin, is_classifier
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from convexreg.design.formula import response
from convexreg.design.prediction import LinearMap, rows_to_score
from convexreg.design.responses import StackedColumns
from convexreg.estimators.survival import SurvivalCurves
from convexreg.losses import Loss, get_loss


class Supervised(SurvivalCurves, RegressorMixin):
    """Predicts by the fit that its `_estimator` holds."""

    @available_if(is_classifier)
    def decision_function(self, X: Any, offset: Any = None) -> Any:
        """The linear predictor: for two classes, the log odds of the second."""
        return self._apply(self._outcome()[0].decision, X, offset)

    @available_if(is_classifier)
    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """A column for each of `classes_`."""
        return self._apply(self._outcome()[0].probabilities, X, offset)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """R²; accuracy for a classifier; deviance explained for a log link; Cox's concordance."""
        columns, (loss, classes) = self._linear_map().columns, self._outcome()
        y = response(self._estimator.formula, X, y)
        y, etas, weights = rows_to_score(
            X, columns, self.linear_predictor, y, sample_weight, offset
        )
        y = columns.aligned(y) if isinstance(columns, StackedColumns) else y
        return float(loss.score(y, loss.predict(etas, classes), weights))

    def _linear_map(self) -> LinearMap:
        check_is_fitted(self)
        fit = self._estimator
        return LinearMap(fit._columns, type(fit).__name__, fit.coef_.T, fit.intercept_)

    def _outcome(self) -> tuple[Loss, Any]:
        return get_loss(self._estimator.loss), getattr(self, "classes_", None)
