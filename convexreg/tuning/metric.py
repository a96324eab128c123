"""A scikit-learn scorer in place of the held-out loss."""

from __future__ import annotations

from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing  # public, despite its name

from convexreg.arrays import Floats, Indices
from convexreg.design.inputs import for_each_row, paired
from convexreg.design.tables import as_table
from convexreg.fitting import Result
from convexreg.tuning.splits import kept_rows


class Metric:
    """Shows the scorer each point of a path as a fitted estimator, and the user's own rows."""

    def __init__(self, scoring: Any, X: Any, y: Any, sample_weight: Any, offset: Any) -> None:
        self.scorer, table = get_scorer(scoring), as_table(X)
        self.X = table.tocsr() if sparse.issparse(table) else table
        y = paired(X, y, "y")
        self.y = y if isinstance(y, pd.Series | pd.DataFrame) else np.asarray(y)
        self.weights, self.offset = (
            None if values is None else for_each_row(paired(X, values, name), name, len(self.y))
            for name, values in (("sample_weight", sample_weight), ("offset", offset))
        )
        self.places = np.flatnonzero(kept_rows(len(self.y), self.weights))

    def weight(self, test: Indices) -> float:
        """Class weights shape the fit, and not its score."""
        return float(len(test) if self.weights is None else self.weights[self.places[test]].sum())

    def errors(self, model: Any, test: Indices, result: Result) -> Floats:
        """Minus the score at each point, so that less is better as for every criterion."""
        rows, fit, scores = self.places[test], copy(model), []
        X, y = _safe_indexing(self.X, rows), _safe_indexing(self.y, rows)
        options = {} if self.weights is None else {"sample_weight": self.weights[rows]}
        if self.offset is not None:  # a scorer knows nothing of offsets
            apply, offset = fit._apply, _safe_indexing(self.offset, rows)
            fit._apply = lambda link, X, _: apply(link, X, offset)
        for point in range(len(result.levels)):
            fit._store(result.take([point]))
            scores.append(self.scorer(fit, X, y, **options))
        if np.isnan(scores).all():
            raise ValueError(
                f"The scorer gives NaN on the {len(rows)} held-out rows of a fold, as it may where "
                "they are too few or lack a class. Use fewer folds, or another scoring."
            )
        return -np.array(scores, dtype=float)
