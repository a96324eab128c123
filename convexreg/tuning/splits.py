"""Which rows each fold trains on, and which it holds out."""

from __future__ import annotations

import warnings
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)

from convexreg.arrays import Floats, Indices, Mask

# Past this many rows the shuffle repeats, so that data beyond memory needs no longer one.
# It is prime, and so out of step with any cycle in the data.
SHUFFLE_PERIOD = 1_000_003


class Split(NamedTuple):
    """Positions among the rows of positive weight. `train` is None for all but `test`."""

    train: Indices | None
    test: Indices


def leave_one_out(n: int) -> list[Split]:
    _require_two(n, "sample")
    return [Split(None, row) for row in np.arange(n)[:, None]]


def make_splits(
    cv: Any,
    n: int,
    random_state: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    kinds: Floats | None = None,
) -> list[Split]:
    """The splits of `cv`, for checked data with `n` rows of positive weight.

    A number of folds is stratified by the `kinds` of those rows.
    """
    kept = kept_rows(n, sample_weight)
    if groups is not None and np.shape(groups) != kept.shape:
        raise ValueError(f"groups needs one label for each of {len(kept)} rows: {np.shape(groups)}")
    if isinstance(cv, Integral):
        return _shuffled(
            int(cv), n, random_state, None if groups is None else group_codes(groups)[kept], kinds
        )

    positions, splits = np.where(kept, np.cumsum(kept) - 1, -1), []
    for parts in check_cv(cv).split(X, y, groups):
        train, test = (rows[rows >= 0] for rows in (positions[part] for part in parts))
        if len(train) and len(test):
            covers = (np.bincount(np.concatenate([train, test]), minlength=n) == 1).all()
            splits.append(Split(None if covers else train, test))
    if not splits:
        raise ValueError("cv gave no split with rows of positive weight on both of its sides.")
    return splits


def kept_rows(n: int, sample_weight: Any) -> Mask:
    """Which of all the rows are the `n` of positive weight."""
    if sample_weight is None or np.isscalar(sample_weight):
        return np.ones(n, dtype=bool)
    return np.asarray(sample_weight, dtype=float).ravel() > 0


def shuffled_labels(count: int, n: int, random_state: Any) -> Indices:
    """The fold of each of `n` rows, for as far as the shuffle goes before it repeats."""
    labels = np.empty(min(n, SHUFFLE_PERIOD), np.intp)
    for fold, split in enumerate(_shuffled(count, len(labels), random_state, None)):
        labels[split.test] = fold
    return labels


def _shuffled(
    count: int, n: int, random_state: Any, groups: Indices | None, kinds: Floats | None = None
) -> list[Split]:
    """Rows of weight 0 are left out before the shuffle, so that they change nothing."""
    if count < 2:
        raise ValueError(f"cv must be at least 2 folds, or a splitter; got {count}.")
    if groups is None and n > SHUFFLE_PERIOD:
        labels = np.resize(shuffled_labels(count, n, random_state), n)
        return [Split(None, np.flatnonzero(labels == fold)) for fold in range(labels.max() + 1)]
    units = n if groups is None else len(np.unique(groups))
    _require_two(units, "sample" if groups is None else "group")
    count, kind = min(count, units), KFold if groups is None else GroupKFold
    if kinds is not None and (largest := np.bincount(kinds.astype(np.intp)).max()) > 1:
        count = min(count, largest)
        kind = StratifiedKFold if groups is None else StratifiedGroupKFold
    splitter = kind(count, shuffle=True, random_state=random_state)
    with warnings.catch_warnings():  # a loss can score a fold that holds out none of a class
        warnings.filterwarnings("ignore", "The least populated class")
        parts = list(splitter.split(np.empty((n, 0)), kinds, groups))
    return [Split(None, test) for _, test in parts if len(test)]


def group_codes(groups: Any) -> Indices:
    labels = np.asarray(groups)
    if missing := np.count_nonzero(pd.isna(labels)):
        raise ValueError(f"groups is missing (NaN) in {missing} of the rows.")
    return pd.factorize(labels, sort=True)[0]


def _require_two(count: int, unit: str) -> None:
    if count < 2:
        raise ValueError(f"Cross-validation needs at least 2 {unit}s; got {count} {unit}.")
