"""The criterion by which a stepwise walk stops: n times the library's, as in R's `step`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from convexreg import criteria
from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.fitting.dispersion import pearson_dispersion
from convexreg.losses import SQUARED, SmoothLoss, Sqrt
from convexreg.model.smooth import SmoothRisk
from convexreg.parameters import check_number
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.search.greedy import Criterion
from convexreg.subset.walk import Greedy

NO_LIMIT = 2.0**31  # on the size, where the criterion decides


def stopping_rule(problem: SubsetProblem, name: str, variance: Any, backward: bool) -> Criterion:
    """`variance` is the user's σ² or dispersion, or None."""
    if variance is not None:
        variance = check_number(variance, "noise_variance", open_below=True)
    if isinstance(problem.loss, SmoothLoss):
        return _by_likelihood(problem, name, variance, backward)
    if problem.loss.squared or isinstance(problem.loss, Sqrt):
        return _by_squares(problem, name, variance)
    raise ValueError(
        f"{name} needs least squares or a likelihood, such as loss='logistic'. Give a size k, or "
        "use Tuned(Stepwise(...)) to cross-validate the size."
    )


def _by_squares(problem: SubsetProblem, name: str, variance: float | None) -> Criterion:
    design, known = problem.design, variance is not None
    if not known and criteria.is_crowded(design.n, design.n_live):
        variance = _estimate_variance(
            problem if problem.loss.squared else replace(problem, loss=SQUARED)
        )

    def score(rss: np.ndarray, rank: np.ndarray) -> Floats:
        fits = criteria.Fits(
            rss=rss,
            nonzeros=rank,
            n=design.n,
            p=design.n_live,
            intercept=design.n_intercepts,
            can_interpolate=False,
            known_df=rank,
            variance_is_given=known,
            find_variance=lambda: variance or np.nan,
        )
        return design.n * criteria.NAMED[name](fits)

    return score


def _by_likelihood(
    problem: SubsetProblem, name: str, dispersion: float | None, backward: bool
) -> Criterion:
    """It takes the deviance. Only a backward walk may visit a nearly saturated fit."""
    design, risk, unguarded = problem.design, problem.risk, backward or dispersion is not None
    assert isinstance(risk, SmoothRisk)
    if dispersion is None and risk.likelihood.dispersed:
        if fits_anything(design):
            raise ValueError(
                f"With {design.p} columns and {design.n} rows, the dispersion that {name} needs "
                "cannot be estimated. Give it as noise_variance, or give a size k."
            )
        dispersion = max(pearson_dispersion(problem), criteria.EXACT_FIT * problem.loss_scale)

    def score(deviance: np.ndarray, rank: np.ndarray) -> Floats:
        fits = criteria.LikelihoodFits(
            deviance=deviance,
            null_deviance=risk.null_deviance,
            nonzeros=rank,
            n=risk.sample_size,
            p=design.n_live,
            intercept=risk.n_intercepts,
            known_df=rank,
            variance_is_given=unguarded,
            find_variance=lambda: dispersion or 1.0,
        )
        return np.nan_to_num(fits.n * criteria.NAMED[name](fits), nan=np.inf, posinf=np.inf)

    return score


def _estimate_variance(problem: SubsetProblem) -> float:
    """σ̂² from a forward walk too cautious to fit noise, within what least squares allows.

    A column enters if its F statistic is above about 2·ln p, which the best of p noise columns
    seldom reaches.
    """
    design = problem.design
    free, price = design.n - design.n_intercepts, 2 * np.log(max(design.n_live, 3))

    def cautious(rss: np.ndarray, rank: np.ndarray) -> Floats:
        return np.log(rss) - price * np.log(np.maximum(free - rank, 1e-300))

    solver = Greedy("forward", cautious)
    solver.by_least_squares(problem, np.array([NO_LIMIT]))
    _, rss, rank = solver.walk[-1]
    estimate = rss / max(free - rank, 1)
    if not fits_anything(design):
        spectrum = design.spectrum
        ceiling = criteria.variance_ceiling(2 * spectrum.least_loss, free - spectrum.rank)
        estimate = min(estimate, ceiling)
    return max(estimate, 2 * criteria.EXACT_FIT * design.null_loss / design.n, 1e-300)


def fits_anything(design: Design) -> bool:
    return 0 < design.n - design.n_intercepts <= design.max_rank
