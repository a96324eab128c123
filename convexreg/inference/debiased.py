"""Intervals for the full model's coefficients, from a sparse fit with its bias taken out.

Each coefficient gets one Newton step along its column's residual on the other columns (Zhang and
Zhang 2014; van de Geer, Bühlmann, Ritov and Dezeure 2014). The step grows by n/(n − df), since a
fit has absorbed that much of its own error (Bellec and Zhang 2022).
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from convexreg.arrays import Floats, Indices, ratio
from convexreg.criteria import is_crowded
from convexreg.design import Design
from convexreg.estimators.base import Estimator
from convexreg.estimators.information import cluster_sums, is_least_squares, working_design
from convexreg.inference.nodewise import nodewise_level, nodewise_residuals
from convexreg.inference.options import Options
from convexreg.inference.result import Inference
from convexreg.inference.wald import describe_sigma
from convexreg.model import Problem
from convexreg.model.smooth import SmoothRisk
from convexreg.summary import number


def refusal(fit: Estimator, problem: Problem, options: Options) -> str | None:
    risk, loss = problem.risk, problem.loss
    if problem.design.n_responses > 1:
        return "it is for one response, or two classes with loss='logistic'"
    if not (risk.likelihood.diagonal if isinstance(risk, SmoothRisk) else is_least_squares(loss)):
        return "it needs the squared loss or a generalized linear model, such as the logistic"
    if fit.constraints is not None:
        return "its step would leave the constraints"
    if options.errors not in ("auto", "classical", "robust"):
        return "its errors are 'classical' or 'robust'"
    return None


def debiased(
    fit: Estimator, problem: Problem, clusters: Indices | None, options: Options
) -> Inference:
    """`problem` is the loss on the data that `fit` was fitted to."""
    whole, risk = problem.design, problem.risk
    design, residuals, dispersed = _linearized(fit, problem)
    live = np.flatnonzero(design.norms * whole.norms)
    design, free = design.restrict(live), whole.n - whole.fit_intercept
    columns = np.ascontiguousarray((design.matrix() * design.inverse_norms).T)
    if exact := len(live) and not is_crowded(whole.n, len(live)) and design.full_rank:
        scores, used = design.spectrum.solve_normal(np.eye(len(live))) @ columns, len(live)
        noise, stretch = residuals - (scores @ residuals) @ columns, 1.0
    else:
        used, noise = int(np.count_nonzero(fit.coef_)), residuals
        if used >= free:
            raise ValueError(
                f"Debiasing starts from a sparse fit, but this one has {used} non-zero slopes for "
                f"{whole.n} rows. Use Tuned(Lasso()), or a larger lam."
            )
        scores = nodewise_residuals(columns, nodewise_level(whole.n, max(len(live), 2)))
        stretch = free / (free - used)
    to_user = design.to_user * design.inverse_norms
    scores *= ratio(to_user, np.vecdot(scores, columns), np.nan)[:, None]

    facts = {"rows": f"{whole.n:,}", "first fit": f"{np.count_nonzero(fit.coef_)} non-zero slopes"}
    spare = free - used
    df: float = spare
    robust = clusters is not None or options.errors == "robust"
    if robust := robust or (options.errors == "auto" and fit.class_weight is not None):
        influences = (scores * noise).T * (whole.n / spare) ** 0.5
        if clusters is not None:
            df = float(clusters.max())
            influences = cluster_sums(influences, clusters) * ((df + 1) / df) ** 0.5
        errors = np.linalg.norm(influences, axis=0)
        facts["standard errors"] = "robust" if clusters is None else "clustered"
    else:
        scale, multiple = float(noise @ noise / spare) ** 0.5, problem.loss.multiple**0.5
        if options.sigma is not None or not dispersed:
            scale, df = (options.sigma or 1.0) * multiple, np.inf
        errors = scale * np.linalg.norm(scores, axis=1)
        if not isinstance(risk, SmoothRisk):
            facts["σ"] = describe_sigma(scale / multiple, df)
        elif dispersed:
            facts["dispersion"] = number(scale**2)

    coefs, all_errors = fit.coef_.copy(), np.full(whole.p, np.nan)
    coefs[live] += stretch * (scores @ residuals)
    all_errors[live] = errors * stretch**0.5
    assumed = "independent " + ("rows" if clusters is None else "groups")
    assumed += "" if robust else " with the variance that the loss implies"
    if not exact:
        assumed += ", and few true non-zero slopes for the number of rows"
    elif isinstance(risk, SmoothRisk):
        assumed += ", and a first fit that is near the truth"
    return Inference(
        "debiased",
        pd.Series(coefs, whole.columns.names),
        pd.Series(all_errors, whole.columns.names),
        whole.spreads,
        df,
        "Each interval covers, approximately, a coefficient of the model with all the columns, "
        f"assuming that this model is right, {assumed}.",
        facts,
    )


def _linearized(fit: Estimator, problem: Problem) -> tuple[Design, Floats, bool]:
    """Least squares about the fit, its residuals there, and whether their variance is unknown."""
    design, risk = problem.design, problem.risk
    beta = ratio(fit.coef_, design.to_user)[None]
    if not isinstance(risk, SmoothRisk):
        return design, design.response - design.fitted(beta)[0], True
    eta = risk.predictor(beta, np.array([fit.intercept_ + fit.coef_ @ design.centred.means]))[0]
    working = working_design(risk, eta, np.arange(design.p))
    return working, working.response, risk.likelihood.dispersed
