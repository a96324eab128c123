"""One call for intervals and p-values, by a method that is valid for the model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sklearn.base import clone

from convexreg.estimators.base import Estimator
from convexreg.estimators.information import is_unpenalized
from convexreg.estimators.ols import OLS
from convexreg.inference import debiased, selective
from convexreg.inference.options import Options
from convexreg.inference.result import Inference, check_reporting
from convexreg.inference.sample import Sample
from convexreg.inference.split import split
from convexreg.inference.wald import wald
from convexreg.parameters import check_choice
from convexreg.tuning import Tuned

TUNED = "a level that is tuned on the same data is not fixed"


def infer(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    *,
    method: str = "auto",
    confidence: float = 0.95,
    sigma: float | None = None,
    condition: str = "columns",
    errors: str = "auto",
    groups: Any = None,
    adjust: str | None = None,
    held_out: float = 0.5,
    random_state: Any = 0,
) -> Inference:
    """Confidence intervals and p-values for a model, fitted or not. A copy of it is fitted here.

    Parameters:
        method: "wald" for an unpenalized fit. "selective" is exact given the selection, for the
            lasso at a fixed λ and forward stepwise. "split" selects on some rows and infers on the
            others, for any model. "auto" takes the first of those three that is exact for the
            model. "debiased" is approximate, and for the coefficients of all the columns.
        sigma: The standard deviation of the errors of least squares, if it is known.
        condition: For "selective": on the selected "columns" alone, or on their "signs" too.
        errors: "classical", "robust" (to unequal variances), one of "HC0" to "HC3", or "bootstrap".
        groups: A label for each row. Errors are clustered by it, and no split parts a group.
        adjust: Add p-values adjusted by "holm" or "bonferroni", or for the false discovery rate by
            "bh" or "by".
        held_out: For "split": the share of the rows, or of the groups, to infer on.
        random_state: A seed or a NumPy generator, for the split and for bootstrap errors.
    """
    check_choice(method, "method", ("auto", "wald", "selective", "split", "debiased"))
    check_reporting(confidence, adjust)
    options = Options(sigma, condition, errors, held_out, random_state)
    if sigma is not None and groups is not None:
        raise ValueError("sigma is for classical errors, and groups call for clustered ones.")
    sample = Sample.of(model, X, y, sample_weight, offset, groups)
    if method == "debiased":
        found = _debiased(model, sample, options)
    else:
        tuner = model._tuner if isinstance(model, Estimator) else None
        found = _allowing_for_selection(tuner or model, sample, method, options)
    return replace(found, confidence=confidence, adjust=adjust)


def _allowing_for_selection(model: Any, sample: Sample, method: str, options: Options) -> Inference:
    reason: str | None = TUNED if isinstance(model, Tuned) else "it needs a convexreg estimator"
    if isinstance(model, Estimator) and method != "split":
        model = clone(model)
        problem = model.posed(sample.prepare(model))
        options.require_suited(problem.loss)
        if method == "selective":
            reason = selective.refusal(model, problem, sample, options)
        elif is_unpenalized(problem) and not model.two_stage:
            return wald(model, problem, sample.clusters(), options)
        elif method == "wald":
            reason = "it is for a fit without a penalty, constraints or selection"
        else:
            reason = selective.refusal(model, problem, sample, options)
            reason = reason or selective.drawback(model, problem, options)
        if reason is None:
            return selective.selective(model, problem, sample, options)
    _require_none(method, None if method in ("auto", "split") else reason)
    found = split(model, sample, options)
    if method == "auto":
        found.notes.append(f"The rows were split. Selective inference does not apply: {reason}.")
    return found


def _debiased(model: Any, sample: Sample, options: Options) -> Inference:
    if not isinstance(model, Estimator | Tuned):
        raise TypeError(f"This needs an instance of a convexreg estimator or Tuned; got {model!r}.")
    sample = sample.in_memory("The debiased lasso")
    fit = sample.fit(clone(model))
    fit = fit.best_estimator_ if isinstance(fit, Tuned) else fit
    problem = OLS(loss=fit.loss).posed(sample.prepare(fit))
    options.require_suited(problem.loss)
    _require_none("debiased", debiased.refusal(fit, problem, options))
    return debiased.debiased(fit, problem, sample.clusters(), options)


def _require_none(method: str, reason: str | None) -> None:
    if reason is not None:
        raise ValueError(f"method={method!r} does not apply: {reason}. Use method='split'.")
