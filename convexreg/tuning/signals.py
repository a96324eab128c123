"""Cross-validation of a signal (X is the identity), where each point has its own coefficient."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexreg.design import Design, centre
from convexreg.tuning.folds import Fold, RowFold, make_folds
from convexreg.tuning.responses import StackedFold
from convexreg.tuning.splits import Split

#: The share of its weight that a held-out point keeps, on a stand-in for its value.
FAINT = 1e-7


def folds_of(splits: list[Split], whole: Design, needs_rows: bool) -> list[Fold]:
    """As `make_folds`. But a signal's ends stay in training, since a trend extrapolates wildly."""
    if whole.n_responses > 1:
        return [StackedFold(whole, split) for split in splits]
    if not whole.is_identity:
        return make_folds(splits, whole, needs_rows)
    inner = [
        split._replace(test=split.test[(split.test > 0) & (split.test < whole.n - 1)])
        if split.train is None
        else split
        for split in splits
    ]
    if not (folds := [SignalFold(whole, split) for split in inner if len(split.test)]):
        raise ValueError("Cross-validation of a signal needs a point between its two ends.")
    return list(folds)


class SignalFold(RowFold):
    """The penalty fills in a held-out point from its neighbours.

    The point stays, all but weightless, with the value that its neighbours in order interpolate.
    So X is still the identity, and that value settles what the penalty leaves open, as at a jump.
    """

    def __init__(self, whole: Design, split: Split) -> None:
        super().__init__(whole, split)
        self.to_user = whole.to_user

    def design(self) -> Design:
        data, (train, test), places = self.data, self.split, np.arange(len(self.data.y))
        train = np.delete(places, test) if train is None else train
        counts = np.bincount(train, minlength=len(places))
        y = np.interp(places, places[counts > 0], data.y[counts > 0])
        weights = np.maximum(counts, FAINT) * (1.0 if data.weights is None else data.weights)
        data = replace(data, y=y, weights=weights)
        return self._standardized(centre(data, self.fit_intercept), data).scaled_by(self.to_user)
