"""Scoring a candidate along its levels: on held-out rows, or by an information criterion."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from convexreg.arrays import EPSILON, Floats
from convexreg.criteria import EXACT_FIT, Criterion, Fits, is_crowded, variance_ceiling
from convexreg.design import Design
from convexreg.fitting import Result
from convexreg.threads import one_core
from convexreg.tuning.candidate import Candidate
from convexreg.tuning.folds import Fold, own_loss
from convexreg.tuning.leverage import left_out_errors
from convexreg.tuning.signals import folds_of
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
    _folds: dict[tuple[Design, bool], list[Fold]] = field(default_factory=dict)

    def __call__(self, candidate: Candidate, values: Floats) -> Scores:
        errors, weights, sizes, failure = self.fold_errors(candidate, values, None)
        columns = {f"fold_{index}": row for index, row in enumerate(errors)}
        return _pooled(candidate, [(errors, weights)], sizes) | columns, failure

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
        score = _score_fold if effective_n_jobs(self.n_jobs) == 1 else _score_fold_on_worker
        scored = Parallel(self.n_jobs)(
            delayed(score)(model, candidate.over, values, fold, total, kept_scale) for fold in folds
        )
        failure = next((failure for _, failure in scored if failure), None)
        weights = np.array([fold.weight for fold in folds])
        errors, sizes = np.stack([rows for rows, _ in scored], axis=1)
        return errors, weights, np.median(sizes, axis=0), failure


@dataclass
class LeaveOneOut:
    """Each row in turn, with the whole data's scaling and λ."""

    n_jobs: int | None

    def __call__(self, candidate: Candidate, values: Floats) -> Scores:
        design = candidate.design
        if design.n > 1 and (blocks := left_out_errors(candidate, values)) is not None:
            return _pooled(candidate, blocks, np.full(len(values), float(design.n_live))), None
        refits = CrossValidation(partial(folds_of, leave_one_out(design.n)), self.n_jobs)
        errors, weights, sizes, failure = refits.fold_errors(candidate, values, design.to_user)
        return _pooled(candidate, [(errors, weights)], sizes), failure


@dataclass
class Information:
    """One path on all the rows. `variance` is the user's σ², or the estimate once one is used."""

    criterion: Criterion
    variance: float | None
    least_cv_error: Callable[[], float]
    variance_source: str = "given"

    def __call__(self, candidate: Candidate, values: Floats) -> Scores:
        design = candidate.design
        (lam, t, rss, nonzeros, df), failure = candidate.measure(values, _describe, 5)
        known = np.isnan(rss).all() or not np.isnan(df).all()
        fits = Fits(
            rss=np.maximum(rss, _rounding_rss(design)),
            nonzeros=nonzeros,
            n=design.n,
            p=design.n_live,
            intercept=design.fit_intercept,
            can_interpolate=_can_interpolate(design),
            known_df=df if known else None,
            variance_is_given=self.variance is not None and self.variance_source == "given",
            find_variance=lambda: self._find_variance(design),
        )
        scores = np.asarray(self.criterion(fits), dtype=float)
        if scores.shape != values.shape:
            raise ValueError(
                f"The criterion must return one score for each of the {len(values)} fits; it "
                f"returned shape {scores.shape}."
            )
        prefix = f"{candidate.term}__" if candidate.term else ""
        columns = {f"{prefix}lam": lam, f"{prefix}t": t}
        columns["score"] = np.where(np.isnan(rss), np.nan, scores)
        columns |= {"rss": fits.rss, "df": df + design.fit_intercept, "nonzeros": nonzeros}
        return columns, failure

    def _find_variance(self, design: Design) -> float:
        if self.variance is None:
            estimate, self.variance_source = self._estimate_variance(design)
            self.variance = max(estimate, _rounding_rss(design) / design.n)
        return self.variance

    def _estimate_variance(self, design: Design) -> tuple[float, str]:
        ceiling = np.inf
        if not _can_interpolate(design):
            rss, df = 2 * design.spectrum.least_loss, design.n - design.spectrum.rank
            df -= design.fit_intercept
            if not is_crowded(design.n, design.n_live):
                return rss / df, "from the least-squares residuals"
            ceiling = variance_ceiling(rss, df)
        # The cross-validated error is far above σ² where most of the columns matter.
        error = self.least_cv_error() * design.centred.total_weight / design.n
        if ceiling < error:
            return ceiling, "the most that the least-squares residuals allow"
        return error, "the least cross-validated error"


def _score_fold(
    model: Any, over: str | None, values: Floats, fold: Fold, total: float, scale: Floats | None
) -> tuple[Floats, Exception | None]:
    design = fold.design()
    if scale is not None:
        design = design.scaled_by(scale)
    else:
        share, prices = design.centred.total_weight / total, model.prices(over)
        values = values * share if over in prices else values
        if kept := {name: share * price for name, price in prices.items() if name != over}:
            model = copy(model).set_params(**kept)

    def read(result: Result) -> Floats:
        return np.array([fold.errors(result), np.count_nonzero(result.solution.beta, axis=1)])

    return Candidate(model, over, design).measure(values, read, 2)


def _score_fold_on_worker(*arguments: Any) -> tuple[Floats, Exception | None]:
    with one_core():
        return _score_fold(*arguments)


def _pooled(
    candidate: Candidate, blocks: Iterable[tuple[Floats, Floats]], sizes: Floats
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
    if own_loss(candidate.problem) is None:
        mean = np.maximum(
            mean, _rounding_rss(candidate.design) / candidate.design.centred.total_weight
        )
    std_error = np.sqrt(variance / (count - 1 or np.nan))
    return {"score": mean, "std_error": std_error, "nonzeros": sizes}


def _describe(result: Result) -> Floats:
    """λ, t, RSS, the number of non-zeros and the degrees of freedom of the slopes."""
    betas, found, df = result.solution.beta, result.assessment, result.degrees_of_freedom()
    rss = result.residual_squares() / result.problem.loss.multiple
    nonzeros = np.count_nonzero(betas, axis=1)
    return np.array([found.lam, found.penalty, rss, nonzeros, rss * np.nan if df is None else df])


def _rounding_rss(design: Design) -> float:
    """The RSS below which fits are all exact: they tie, and the simplest wins."""
    centred = design.centred
    of_the_mean = centred.total_weight * (4 * EPSILON * centred.y_mean) ** 2
    return 2 * EXACT_FIT * design.null_loss + of_the_mean or 1e-300


def _can_interpolate(design: Design) -> bool:
    return design.max_rank >= design.n - design.fit_intercept
