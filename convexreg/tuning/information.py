"""Scoring a candidate by an information criterion, from one path on all the rows."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg.arrays import Floats
from convexreg.criteria import (
    EXACT_FIT,
    Criterion,
    Fits,
    LikelihoodFits,
    is_crowded,
    variance_ceiling,
)
from convexreg.design import Design
from convexreg.errors import NoOptimumError
from convexreg.fitting import Result
from convexreg.fitting.dispersion import pearson_dispersion
from convexreg.losses import SmoothLoss
from convexreg.model import Problem
from convexreg.model.smooth import SmoothRisk
from convexreg.tuning.candidate import Candidate
from convexreg.tuning.scorers import Scores, rounding_rss


@dataclass
class InformationScorer:
    """`variance` is the user's σ² or dispersion, or the estimate once one is used."""

    criterion: Criterion
    variance: float | None
    least_cv_error: Callable[[], float]
    variance_source: str = "given"

    def __call__(self, candidate: Candidate, values: Floats) -> Scores:
        design, problem = candidate.design, candidate.problem
        (lam, t, misfit, nonzeros, df), failure = candidate.measure(values, _describe, 5)
        shared: dict[str, Any] = {
            "nonzeros": nonzeros,
            "p": design.n_live,
            "known_df": df if np.isnan(misfit).all() or not np.isnan(df).all() else None,
            "variance_is_given": self.variance is not None and self.variance_source == "given",
        }
        fits: Fits | LikelihoodFits
        if isinstance(problem.loss, SmoothLoss):
            fits = self._likelihood_fits(problem, misfit, shared)
            shown = {"deviance": fits.deviance}
        else:
            fits = Fits(
                rss=np.maximum(misfit, rounding_rss(design)),
                n=design.n,
                intercept=design.n_intercepts,
                can_interpolate=_can_interpolate(design),
                find_variance=lambda: self._find(lambda: self._estimate_variance(design)),
                **shared,
            )
            shown = {"rss": fits.rss}
        scores = np.asarray(self.criterion(fits), dtype=float)
        if scores.shape != values.shape:
            raise ValueError(
                f"The criterion must return one score for each of the {len(values)} fits; it "
                f"returned shape {scores.shape}."
            )
        prefix = f"{candidate.term}__" if candidate.term else ""
        columns = {f"{prefix}lam": lam, f"{prefix}t": t}
        columns["score"] = np.where(np.isnan(misfit), np.nan, scores)
        return columns | shown | {"df": df + fits.intercept, "nonzeros": nonzeros}, failure

    def _likelihood_fits(
        self, problem: Problem, deviance: Floats, shared: dict[str, Any]
    ) -> LikelihoodFits:
        risk = problem.risk
        assert isinstance(risk, SmoothRisk)

        def dispersion() -> float:
            if self.variance is None and not risk.likelihood.dispersed:
                return 1.0
            return self._find(lambda: self._estimate_dispersion(problem))

        return LikelihoodFits(
            deviance=np.maximum(deviance, _rounding_deviance(problem)),
            null_deviance=risk.null_deviance,
            n=risk.sample_size,
            find_variance=dispersion,
            intercept=risk.n_intercepts,
            **shared,
        )

    def _find(self, estimate: Callable[[], tuple[float, str]]) -> float:
        if self.variance is None:
            self.variance, self.variance_source = estimate()
        return self.variance

    def _estimate_variance(self, design: Design) -> tuple[float, str]:
        ceiling, floor = np.inf, rounding_rss(design) / design.n
        if not _can_interpolate(design):
            rss, df = 2 * design.spectrum.least_loss, design.n - design.spectrum.rank
            df -= design.n_intercepts
            if not is_crowded(design.n, design.n_live):
                return max(rss / df, floor), "from the least-squares residuals"
            ceiling = variance_ceiling(rss, df)
        # The cross-validated error is far above σ² where most of the columns matter.
        error = self.least_cv_error() * design.centred.total_weight / design.n
        if ceiling < error:
            return max(ceiling, floor), "the most that the least-squares residuals allow"
        return max(error, floor), "the least cross-validated error"

    def _estimate_dispersion(self, problem: Problem) -> tuple[float, str]:
        design, floor = problem.design, _rounding_deviance(problem)
        if not (is_crowded(design.n, design.n_live) or _can_interpolate(design)):
            with suppress(NoOptimumError):
                pearson = max(pearson_dispersion(problem), floor)
                return pearson, "Pearson's, from the unpenalized fit"
        error = self.least_cv_error() * design.centred.total_weight / design.n
        return max(error, floor), "the least cross-validated deviance"


def _describe(result: Result) -> Floats:
    """λ, t, the RSS or deviance, the number of non-zeros and the slopes' degrees of freedom."""
    found, df, loss = result.assessment, result.degrees_of_freedom(), result.problem.loss
    if isinstance(loss, SmoothLoss):
        misfit = result.deviance()
    else:
        misfit = result.residual_squares() / loss.multiple
    nonzeros = np.count_nonzero(result.solution.beta, axis=1)
    df = misfit * np.nan if df is None else df
    return np.array([found.lam, found.penalty, misfit, nonzeros, df])


def _rounding_deviance(problem: Problem) -> float:
    """The deviance below which fits are all exact."""
    return EXACT_FIT * problem.loss_scale


def _can_interpolate(design: Design) -> bool:
    return design.max_rank >= design.n - design.n_intercepts
