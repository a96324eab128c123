"""Scoring a candidate along its levels, on held-out rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from convexreg.arrays import EPSILON, Floats
from convexreg.criteria import EXACT_FIT
from convexreg.design import Design
from convexreg.errors import NoOptimumError, SolverError
from convexreg.fitting import Result
from convexreg.losses import get_loss
from convexreg.threads import one_core
from convexreg.tuning.candidate import Candidate, Measured
from convexreg.tuning.folds import Fold, make_folds, own_loss
from convexreg.tuning.leverage import left_out_errors
from convexreg.tuning.metric import Metric
from convexreg.tuning.splits import leave_one_out

#: Columns with an entry for each value, "score" among them; and why any entries are missing.
Scores = tuple[dict[str, Floats], Exception | None]
Scorer = Callable[[Candidate, Floats], Scores]


@dataclass
class CrossValidation:
    """One path for each fold, with every price times the fold's share of the weight."""

    #: From a design, and whether the model needs its rows.
    make_folds: Callable[[Design, bool], list[Fold]]
    n_jobs: int | None
    metric: Metric | None = None
    _folds: dict[tuple[Design, bool], list[Fold]] = field(default_factory=dict)

    def __call__(self, candidate: Candidate, values: Floats) -> Scores:
        errors, weights, sizes, failure = self.fold_errors(candidate, values, None)
        columns = {f"fold_{index}": row for index, row in enumerate(errors)}
        return _pooled(candidate, [(errors, weights)], sizes, self.metric) | columns, failure

    def fold_errors(
        self, candidate: Candidate, values: Floats, kept_scale: Floats | None
    ) -> tuple[Floats, Floats, Floats, Exception | None]:
        """Each fold's errors and weight, and the folds' median number of non-zero slopes."""
        model, design = candidate.model, candidate.design
        # An estimator inside the model, such as a pilot, may have a loss or folds of its own.
        nested = any(hasattr(value, "fit") for value in vars(model).values())
        needs_rows = nested or own_loss(candidate.problem) is not None
        if (design, needs_rows) not in self._folds:
            self._folds[design, needs_rows] = self.make_folds(design, needs_rows)
        folds, total = self._folds[design, needs_rows], design.centred.total_weight
        metric = self.metric
        score = partial(_score_fold, model, candidate.over, total, kept_scale, metric)
        if effective_n_jobs(self.n_jobs) == 1:
            scored = list(_in_turn(score, folds, values))
        else:
            scored = Parallel(self.n_jobs)(delayed(_on_worker)(score, f, values) for f in folds)
        failure = next((failure for _, failure in scored if failure), None)
        weights = np.array(
            [metric.weight(fold.split.test) if metric else fold.weight for fold in folds]
        )
        errors, sizes = np.stack([rows for rows, _ in scored], axis=1)
        return errors, weights, np.median(sizes, axis=0), failure


@dataclass
class LeaveOneOut:
    """Each row in turn, with the whole data's scaling and λ."""

    n_jobs: int | None
    metric: Metric | None = None

    def __call__(self, candidate: Candidate, values: Floats) -> Scores:
        design, metric = candidate.design, self.metric
        if (
            design.n > 1
            and design.n_responses == 1
            and not metric
            and (blocks := left_out_errors(candidate, values))
        ):
            return _pooled(candidate, blocks, np.full(len(values), float(design.n_live))), None
        refits = CrossValidation(
            partial(make_folds, leave_one_out(design.shared.n)), self.n_jobs, metric
        )
        errors, weights, sizes, failure = refits.fold_errors(candidate, values, design.to_user)
        return _pooled(candidate, [(errors, weights)], sizes, metric), failure


def _score_fold(
    model: Any,
    over: str | None,
    total: float,
    scale: Floats | None,
    metric: Metric | None,
    fold: Fold,
    values: Floats,
) -> Measured:
    design = fold.design()
    if scale is not None:
        design = design.scaled_by(scale)
    else:
        share = (design.centred.total_weight / total) ** get_loss(model.loss).growth
        prices = model.prices(over)
        values = values * share if over in prices else values
        if kept := {name: share * price for name, price in prices.items() if name != over}:
            model = copy(model).set_params(**kept)

    def read(result: Result) -> Floats:
        errors = metric.errors(model, fold.split.test, result) if metric else fold.errors(result)
        return np.array([errors, np.count_nonzero(result.solution.beta, axis=1)])

    try:
        return Candidate(model, over, design).measure(values, read, 2)
    except NoOptimumError as error:
        raise NoOptimumError(f"The training rows of a fold cannot be fitted. {error}") from None


def _in_turn(
    score: Callable[..., Measured], folds: list[Fold], values: Floats
) -> Iterator[Measured]:
    """A point that the solvers fail at has no score, so the later folds are spared it."""
    scorable = np.ones(len(values), dtype=bool)
    for fold in folds:
        rows, failure = np.full((2, len(values)), np.nan), None
        if scorable.any():
            rows[:, scorable], failure = score(fold, values[scorable])
        if isinstance(failure, SolverError):
            scorable &= ~np.isnan(rows[0])
        yield rows, failure


def _on_worker(score: Callable[..., Measured], fold: Fold, values: Floats) -> Measured:
    with one_core():
        return score(fold, values)


def _pooled(
    candidate: Candidate,
    blocks: Iterable[tuple[Floats, Floats]],
    sizes: Floats,
    metric: Metric | None = None,
) -> dict[str, Floats]:
    """The weighted mean over blocks of folds' errors and weights, and its standard error."""
    count, total = 0, 0.0
    origin = sums = squares = np.zeros(1)
    with np.errstate(invalid="ignore"):  # a custom loss may be infinite on held-out rows
        for errors, weights in blocks:
            # Sums about a rough mean, so that the variance does not cancel.
            origin = origin if count else weights @ errors / weights.sum()
            deviations = errors - origin
            sums, squares = sums + weights @ deviations, squares + weights @ deviations**2
            count, total = count + len(weights), total + weights.sum()
    mean, variance = origin + sums / total, np.maximum(squares / total - (sums / total) ** 2, 0.0)
    if own_loss(candidate.problem) is None and metric is None:
        mean = np.maximum(
            mean, rounding_rss(candidate.design) / candidate.design.centred.total_weight
        )
    std_error = np.sqrt(variance / (count - 1 or np.nan))
    return {"score": mean, "std_error": std_error, "nonzeros": sizes}


def rounding_rss(design: Design) -> float:
    """The RSS below which fits are all exact: they tie, and the simplest wins."""
    centred = design.centred
    of_the_mean = centred.total_weight * (4 * EPSILON * centred.y_mean) ** 2
    return 2 * EXACT_FIT * design.null_loss + of_the_mean or 1e-300
