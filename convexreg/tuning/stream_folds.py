"""Folds of data beyond memory.

The rows are divided into parts that every split treats alike. One pass reduces each part, and
both sides of a split are then sums of parts.
"""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, RepeatedKFold, ShuffleSplit, check_cv

from convexreg.arrays import Floats, Indices
from convexreg.design import Centred, Design, Stream
from convexreg.design.blocks import read_target
from convexreg.design.moments import Moments
from convexreg.design.passes import Passes
from convexreg.fitting import Result
from convexreg.losses import Loss
from convexreg.model.streamed import StreamLikelihood, StreamRisk
from convexreg.tuning.folds import Fold, used_fits
from convexreg.tuning.splits import SHUFFLE_PERIOD, Split, kept_rows, make_splits, shuffled_labels

MAX_SPLITS = 100
# Splitters that are as valid in one order of the rows as in any other.
ORDER_FREE = (KFold, RepeatedKFold, ShuffleSplit)


class StreamSplits:
    """Divides the stream as `cv` would divide the same rows in memory."""

    def __init__(self, stream: Stream, cv: Any, random_state: Any, loss: Loss) -> None:
        self.stream, numbered, source = stream, isinstance(cv, Integral), stream.source
        y = sample_weight = groups = None
        if not numbered or source.given["groups"] is not None:
            y, sample_weight, groups = source.vectors()
        if groups is not None:
            groups = np.asarray(groups)
        if not numbered:
            cv, y = check_cv(cv), np.asarray(y)
            rows = np.empty((len(y), 0))
        if (count := cv if numbered else cv.get_n_splits(rows, y, groups)) > MAX_SPLITS:
            raise ValueError(
                f"cv has {count:,} splits; for data beyond memory the limit is {MAX_SPLITS}."
            )
        stream.require_room(count)
        if (n := sum(stream.kept_rows)) == 0:
            stream.centred(True)  # says what is wrong with the data
        kinds = None
        if numbered and not loss.squared and (groups is not None or n <= SHUFFLE_PERIOD):
            y, sample_weight, _ = source.vectors() if y is None else (y, sample_weight, None)
            target = read_target(stream.reading, y, len(y))
            kinds = loss.fold_labels(np.nan_to_num(target)[kept_rows(n, sample_weight)])
        if numbered and groups is None and kinds is None:
            labels = shuffled_labels(int(cv), n, random_state)
            parts = range(labels.max() + 1)
            self.sides = [([p for p in parts if p != held], [held]) for held in parts]
        else:
            splits = make_splits(
                cv, n, random_state, None if numbered else rows, y, sample_weight, groups, kinds
            )
            labels, self.sides = self._parts(splits, n)
            if source.shuffled and not isinstance(cv, ORDER_FREE):
                by_group = _by_group(labels, groups, sample_weight)
                if by_group is None:
                    source.require_fixed_order("the splits of cv")
                else:
                    labels = by_group
        if not (loss.squared or isinstance(labels, pd.Series)):
            source.require_fixed_order("its folds from one pass to the next")
        stream.divide(labels)

    def folds(self, whole: Design, needs_rows: bool) -> list[Fold]:
        stream, intercept = self.stream, whole.fit_intercept
        # All of these come first, since any of them may call for the more accurate pass.
        trained = [stream.centred(intercept, train) for train, _ in self.sides]
        return [
            StreamFold(whole, centred, stream.moments(intercept, test), test)
            for centred, (_, test) in zip(trained, self.sides, strict=True)
        ]

    def _parts(self, splits: list[Split], n: int) -> tuple[Any, list[tuple[list[int], list[int]]]]:
        """Each row's part, and the parts on both sides of each split."""
        labels, roles = np.zeros(n, np.intp), np.zeros((1, 0), np.intp)
        for train, test in splits:
            # A row's role in a split has one bit for training and one for testing.
            role = np.full(n, train is None, np.intp)
            role[test] = 2
            if train is not None:
                role[train] += 1
                if len(train) + len(test) != np.bitwise_count(role).sum():
                    raise ValueError("Beyond memory, a split cannot list a row twice on one side.")
            codes = 4 * labels + role
            present = np.bincount(codes) > 0
            labels, kinds = (np.cumsum(present) - 1)[codes], np.flatnonzero(present)
            roles = np.column_stack([roles[kinds // 4], kinds % 4])
            self.stream.require_room(len(roles))
        return labels, [
            (np.flatnonzero(role & 1).tolist(), np.flatnonzero(role & 2).tolist())
            for role in roles.T
        ]


def _by_group(labels: Indices, groups: Any, sample_weight: Any) -> pd.Series | None:
    """The part of each group, if no group is divided."""
    if groups is None:
        return None
    groups = groups[kept_rows(len(labels), sample_weight)]
    pairs = pd.DataFrame({"group": groups, "part": labels}).drop_duplicates()
    return pairs.set_index("group")["part"] if pairs["group"].is_unique else None


class StreamFold(Fold):
    def __init__(self, whole: Design, train: Centred, held: Moments, test: list[int]) -> None:
        self.test = test
        self.train, self.held, self.weight = train, held, held.weight
        self.settings = whole.columns, whole.fit_intercept, whole.standardize

    def design(self) -> Design:
        return Design(self.train, *self.settings)

    def errors(self, result: Result) -> Floats:
        if isinstance(risk := result.problem.risk, StreamRisk):
            passes = Passes(self.train.passes.stream, self.settings[0], self.train, self.test)
            etas = risk.predictor(result.solution.beta, result.solution.intercept)
            sums = StreamLikelihood(passes, risk.likelihood.loss).read(etas)
            return 2 * (sums.values - sums.least) / self.weight
        used, coefs, at_means = used_fits(result)
        held = self.held.take(np.append(used, -1))
        return held.squared_errors(coefs, self.train.means[used], at_means) / self.weight
