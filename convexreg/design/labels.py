"""Class labels of any type, and the weights of their classes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from convexreg.arrays import Floats, ratio
from convexreg.design.inputs import require_none_missing, require_same_length
from convexreg.parameters import check_number


def as_labels(y: Any, rows: int) -> tuple[Any, int]:
    """A vector, and how many of its entries are missing."""
    missing = np.count_nonzero(y.mask) if np.ma.isMaskedArray(y) else 0
    labels = np.asarray(y, dtype=None if hasattr(y, "shape") else object)
    if labels.ndim != 1 or labels.dtype.kind == "c":
        labels = column_or_1d(labels, warn=True)
    require_same_length(rows, len(labels), "y")
    return labels, int(missing + np.count_nonzero(pd.isna(labels)))


def read_labels(y: Any, rows: int) -> tuple[Floats, Any]:
    """Each row's position among the sorted classes, and those."""
    labels, missing = as_labels(y, rows)
    require_none_missing("y", missing)
    if labels.dtype == object:
        labels = pd.Series(labels, dtype=object).infer_objects().to_numpy()
    if labels.dtype.kind == "f":
        require_none_missing("y", int(np.count_nonzero(np.isinf(labels))))
        check_classification_targets(labels)  # a measurement is no label
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in labels})
        raise ValueError(f"y mixes labels of the types {kinds}. Give them all one type.") from None
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}. At least two are needed.")
    return codes.astype(float), classes


def class_weights(class_weight: Any, codes: Floats, classes: Any, weights: Floats | None) -> Floats:
    """Each row's weight, times that of its class. "balanced" gives each class the same total."""
    if classes is None:
        raise ValueError("class_weight needs a classifier, such as loss='logistic'.")
    positions, labels = codes.astype(np.intp), classes.tolist()
    if isinstance(class_weight, Mapping):
        if unknown := [label for label in class_weight if label not in labels]:
            raise ValueError(f"class_weight names {unknown}, but the classes of y are {labels}.")
        by_class = np.array([check_number(class_weight.get(c, 1), "class_weight") for c in labels])
    elif isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(positions, weights, len(labels))
        by_class = ratio(totals.mean(), totals)
    else:
        raise ValueError(f"class_weight must be 'balanced' or a dict; got {class_weight!r}.")
    return by_class[positions] * (1.0 if weights is None else weights)
