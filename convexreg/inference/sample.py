"""The user's data as one value, so that every part of a row follows it."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing  # public, despite its name
from sklearn.utils.validation import has_fit_parameter

from convexreg.arrays import Floats, Indices
from convexreg.design import Design, is_streamed
from convexreg.design.formula import response
from convexreg.design.inputs import for_each_row, paired, require_same_length, require_target
from convexreg.design.tables import as_table
from convexreg.estimators.base import Estimator
from convexreg.estimators.nested import parts, require_movable_rows
from convexreg.tuning.splits import group_codes


@dataclass(frozen=True)
class Sample:
    """X and y are of any kind that a model takes."""

    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None
    groups: Any = None

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, sample_weight: Any, offset: Any, groups: Any) -> Sample:
        """Without y, that is the left side of the model's formula."""
        for part in parts(model):
            y = response(getattr(part, "formula", None), X, y) if y is None else y
        require_target(y)
        sample = cls(X, y, sample_weight, offset, groups)
        return sample if groups is None else sample.in_memory("Inference with groups")

    def in_memory(self, what: str) -> Sample:
        """Checked, and ready for `take`, with the groups as codes. `what` needs it so."""
        if is_streamed(X := self.X):
            raise ValueError(
                f"{what} needs the rows in memory. Pass NumPy arrays or a pandas DataFrame."
            )
        own = {f.name: paired(X, getattr(self, f.name), f.name) for f in fields(self)[1:]}
        if nw.dependencies.is_into_dataframe(X):
            X = as_table(X)  # whose categories then keep their levels in any part of it
        rows = np.shape(X)[0]
        require_same_length(rows, len(own["y"]), "y")
        for name in ("sample_weight", "offset"):
            if own[name] is not None:
                own[name] = for_each_row(own[name], name, rows)
        if own["groups"] is not None:
            if np.ndim(own["groups"]) != 1:
                raise ValueError(
                    "groups needs one label for each row, such as a column of a frame."
                )
            require_same_length(rows, len(own["groups"]), "groups")
            own["groups"] = group_codes(own["groups"])
        return Sample(X.tocsr() if sparse.issparse(X) else X, **own)

    @property
    def weights(self) -> Floats:
        return np.ones(np.shape(self.X)[0]) if self.sample_weight is None else self.sample_weight

    @property
    def rows(self) -> Indices:
        """Those with positive weight."""
        return np.flatnonzero(self.weights)

    def clusters(self) -> Indices | None:
        """For each of the `rows`, its group, numbered from 0."""
        if self.groups is None:
            return None
        labels, codes = np.unique(self.groups[self.rows], return_inverse=True)
        if len(labels) < 2:
            raise ValueError("groups has a single label. At least two are needed.")
        return codes

    def take(self, rows: Indices) -> Sample:
        def cut(part: Any) -> Any:
            return part[rows] if isinstance(part, np.ndarray) else _safe_indexing(part, rows)

        return Sample(*(None if part is None else cut(part) for part in vars(self).values()))

    def prepare(self, model: Estimator) -> Design:
        return model.prepare(self.X, self.y, self.sample_weight, self.offset)

    def fit(self, model: Any) -> Any:
        """Any model. It gets the groups if it takes them."""
        options = {"sample_weight": self.sample_weight, "offset": self.offset}
        if self.groups is not None and has_fit_parameter(model, "groups"):
            options["groups"] = self.groups
        return model.fit(self.X, self.y, **{k: v for k, v in options.items() if v is not None})

    def with_fixed_coding(self, model: Any) -> Any:
        """A copy whose formula has the knots and levels of all these rows, on any part of them."""
        inner = getattr(model := clone(model), "model", model)
        if isinstance(inner, Estimator) and inner.formula is not None:
            inner.set_params(formula=self.prepare(inner).shared.columns)
        return model

    def require_movable_rows(self, model: Any) -> None:
        y = np.asarray(self.y)
        numbers = y.dtype.kind in "biuf" and y.size == len(self.weights)
        values = y.astype(float).ravel() if numbers else np.ones(len(self.weights))
        require_movable_rows(model, values[self.rows])
