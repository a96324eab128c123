"""Exact inference given the selection, for the lasso at a fixed λ and for forward stepwise."""

from __future__ import annotations

import numpy as np
import pandas as pd

from convexreg import criteria, fitting
from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.estimators.base import Estimator
from convexreg.estimators.convex import Lasso
from convexreg.inference.lasso_event import LassoEvent
from convexreg.inference.options import Options
from convexreg.inference.result import Inference
from convexreg.inference.sample import Sample
from convexreg.inference.stepwise_event import StepwiseEvent
from convexreg.inference.submodel import Submodel
from convexreg.inference.wald import NORMAL_ERRORS, describe_sigma
from convexreg.model import Problem
from convexreg.penalties import Elastic
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.stepwise import Stepwise
from convexreg.summary import number
from convexreg.tuning import Tuned

# With fewer degrees of freedom for σ the intervals are still exact, but a split's are shorter.
FEW_DEGREES = 10


def refusal(model: Estimator, problem: Problem, sample: Sample, options: Options) -> str | None:
    if sample.groups is not None or not options.classical:
        return "it needs independent errors of equal variance, so no groups and no robust errors"
    if problem.design.n_responses > 1:
        return "it is for one response"
    if not problem.plain or problem.constraints:
        return "it needs the squared loss, without constraints or further terms"
    if isinstance(model, Stepwise) and isinstance(problem, SubsetProblem):
        return _stepwise_refusal(model, problem)
    penalty = problem.penalty
    lasso = isinstance(penalty, Elastic) and penalty.kinked and not penalty.curved
    if not lasso or type(problem) is not Problem or model.two_stage:
        return "it is for the lasso and forward stepwise"
    if problem.form != "lam":
        return "the λ that a budget t or a share s stands for depends on y, so it is not fixed"
    return None


def _stepwise_refusal(model: Stepwise, problem: SubsetProblem) -> str | None:
    codes, design = problem.penalty.codes, problem.design
    if model.direction != "forward":
        return "it follows forward steps only"
    if np.bincount(codes[codes >= 0]).max(initial=0) > 1:
        return "it needs steps of one column, not of a group or of a category's dummies"
    if _stops_by_rss(model) and criteria.is_crowded(design.n, design.n_live):
        return (
            "with so many columns the criterion estimates σ by a search: give k or noise_variance"
        )
    return None


def drawback(model: Estimator, problem: Problem, options: Options) -> str | None:
    """Why it would be approximate, or a poor choice, where it can be used."""
    if options.sigma is not None:
        return None
    if _stops_by_rss(model):
        return "the criterion and the test would share one estimate of σ, and sigma is not given"
    if _given_sigma(model, options) is None and _spare_rows(problem.design) < FEW_DEGREES:
        return "too few rows are left beside the columns to estimate σ, and sigma is not given"
    return None


def selective(model: Estimator, problem: Problem, sample: Sample, options: Options) -> Inference:
    design, given_signs = problem.design, options.condition == "signs"
    beta = _fit(model, problem, sample)
    chosen, regions = np.flatnonzero(beta), []
    sigma, df, notes = _noise(model, problem, options)
    coefs = errors = np.zeros(0)
    if len(chosen):
        submodel = Submodel(design, chosen)
        event = _event(model, problem, submodel, beta)
        to_user = (design.to_user * design.inverse_norms)[chosen]
        coefs, rates = submodel.estimate * to_user, np.sqrt(submodel.inverse.diagonal()) * to_user
        errors = rates * sigma * problem.loss.multiple**0.5
        for j in range(len(chosen)):
            regions.append(coefs[j] + rates[j] * _merged(event.region(j, given_signs)))
    given = "the selected columns"
    if given_signs:
        given += ", their order and signs" if isinstance(model, Stepwise) else " and their signs"
    assumed = NORMAL_ERRORS + ", a mean that is linear in all the columns" * bool(df < np.inf)
    names = np.array(design.columns.names, object)[chosen].tolist()
    facts = {
        "rows": f"{design.n:,}",
        "selected": f"{len(chosen)} of {design.p:,} columns",
        "σ": number(sigma) + " (estimated)"
        if df == np.inf and notes
        else describe_sigma(sigma, df),
    }
    return Inference(
        "selective",
        pd.Series(coefs, names),
        pd.Series(errors, names),
        design.spreads[chosen],
        df,
        f"Given {given}, each interval covers a coefficient of the regression of the true mean on "
        f"those columns alone, assuming {assumed}, and settings that were fixed before y was seen.",
        facts,
        notes,
        regions,
    )


def _fit(model: Estimator, problem: Problem, sample: Sample) -> Floats:
    if isinstance(model, Stepwise):
        return sample.fit(model).standardized_coef_
    # The event starts from the exact support, whatever solver the model names.
    settings = fitting.Settings("homotopy")
    return fitting.solve(problem, np.array([problem.level]), settings).solution.beta[0]


def _event(
    model: Estimator, problem: Problem, submodel: Submodel, beta: Floats
) -> LassoEvent | StepwiseEvent:
    if not (isinstance(model, Stepwise) and isinstance(problem, SubsetProblem)):
        assert isinstance(problem.penalty, Elastic)
        return LassoEvent(submodel, beta, problem.level * problem.penalty.l1)
    n, kept = problem.design.n, problem.penalty.codes < 0
    price = 0.0 if model.k is not None else 2.0 if model.criterion == "aic" else np.log(n)
    if model.noise_variance is None:
        return StepwiseEvent(submodel, kept, 0.0, -np.expm1(-price / n))
    return StepwiseEvent(submodel, kept, price * model.noise_variance, 0.0)


def _noise(model: Estimator, problem: Problem, options: Options) -> tuple[float, float, list[str]]:
    """σ, its degrees of freedom, and a note if that makes the inference approximate."""
    design, multiple = problem.design, problem.loss.multiple
    if (sigma := _given_sigma(model, options)) is not None:
        return sigma, np.inf, []
    if (df := _spare_rows(design)) > 0:
        if (rss := 2 * design.spectrum.least_loss) <= 2 * criteria.EXACT_FIT * design.null_loss:
            raise ValueError(
                "The columns fit y exactly, so nothing measures the noise. Give sigma."
            )
        note = "The criterion's estimate of σ is taken as fixed, so the coverage is approximate."
        return (rss / df / multiple) ** 0.5, df, [note] * _stops_by_rss(model)
    # Reid, Tibshirani and Friedman (2016).
    if design.data is None:
        raise ValueError("With so many columns, estimating σ needs the rows in memory. Give sigma.")
    rows = Sample(design.data.X, design.data.y, design.data.weights)
    fit = rows.fit(
        Tuned(Lasso(fit_intercept=design.fit_intercept), random_state=options.random_state)
    )
    rss = rows.weights @ (rows.y - fit.predict(rows.X)) ** 2
    spare = design.n - design.fit_intercept - np.count_nonzero(fit.coef_)
    variance = rss / spare if spare >= FEW_DEGREES else fit.best_score_ * rows.weights.mean()
    note = (
        "σ comes from a cross-validated lasso and is taken as known, so the coverage is "
        "approximate. Give sigma, or use method='split'."
    )
    return (variance / multiple) ** 0.5, np.inf, [note]


def _given_sigma(model: Estimator, options: Options) -> float | None:
    variance = getattr(model, "noise_variance", None)
    return options.sigma or (None if variance is None else variance**0.5)


def _stops_by_rss(model: Estimator) -> bool:
    return isinstance(model, Stepwise) and model.k is None and model.noise_variance is None


def _spare_rows(design: Design) -> int:
    """The residual degrees of freedom of least squares on all the columns, or 0 if it is wide."""
    free = design.n - design.fit_intercept
    return free - design.spectrum.rank if design.n_live < free else 0


def _merged(pieces: Floats) -> Floats:
    """In order, with those that touch as one."""
    ends = pieces[np.argsort(pieces[:, 0], kind="stable")].ravel()
    touching = np.repeat(ends[1:-1:2] >= ends[2::2], 2)
    return np.delete(ends, 1 + np.flatnonzero(touching)).reshape(-1, 2)
