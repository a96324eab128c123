"""Estimate ± quantile × standard error, for a fit that neither shrinks nor selects."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from convexreg.arrays import Floats, Indices
from convexreg.estimators.base import Estimator
from convexreg.estimators.information import SANDWICHES, Information, is_least_squares
from convexreg.estimators.ols import OLS
from convexreg.inference.options import Options
from convexreg.inference.resampling import bootstrap
from convexreg.inference.result import Inference
from convexreg.losses import Loss
from convexreg.model import Problem
from convexreg.model.smooth import SmoothRisk
from convexreg.summary import number

RESAMPLES = 200
INDEPENDENT = "independent rows, enough of them for the normal approximation"
NORMAL_ERRORS = "independent normal errors of equal variance"
COVERS = (
    "Each interval covers a coefficient of the model as given, assuming {}, and columns that were "
    "not chosen on these rows."
)


def wald(
    model: Estimator,
    problem: Problem,
    clusters: Indices | None,
    options: Options,
    statement: str = COVERS,
) -> Inference:
    """`statement` has a place for the assumptions."""
    kind = _kind(model, problem, clusters is not None, options.errors)
    if kind != "classical" and problem.design.data is None:
        raise ValueError(
            "Robust errors need the rows in memory. Pass arrays or a pandas DataFrame."
        )
    result = model.solve(problem, "lam", np.zeros(1))
    design, (coefs, intercepts) = problem.design, result.coefficients()
    # An infinite weight excludes a column.
    columns = np.flatnonzero(design.to_user + (design.n_responses > 1))
    information = Information.at(result, columns)
    if information.df_resid <= 0 and options.sigma is None:
        raise ValueError(
            f"The columns fit these {information.rows} rows exactly, so nothing measures "
            "the noise. Use a sparse model, as in infer(Tuned(Lasso()), X, y, method='debiased')."
        )
    df = information.df if clusters is None else int(clusters.max())
    facts = {"rows": f"{information.rows:,}", "standard errors": kind}
    if kind == "classical":
        errors, df, assumed = _classical(information, problem.loss, options.sigma, facts)
    elif kind in SANDWICHES:
        errors, assumed = information.sandwich_errors(kind, clusters), INDEPENDENT
    else:
        errors, assumed = information.unit_errors() * 0, INDEPENDENT  # NaN where not determined
        errors[..., 1:] += design.columns.shaped(
            _resampled(model, problem, columns, clusters, options)
        )
        errors[..., 0] = np.nan
    if clusters is not None:
        facts["standard errors"] += f", clustered in {df + 1:,} groups"
        assumed = assumed.replace("rows", "groups")
    index, first = design.columns.index()[columns], design.columns.index(["(intercept)"])
    intercept = pd.DataFrame({"coef": intercepts[0], "std_error": errors[..., 0]}, first).dropna()
    return Inference(
        "wald",
        pd.Series(coefs.ravel()[columns], index),
        pd.Series(errors[..., 1:].ravel(), index),
        design.spreads[columns],
        df,
        statement.format(assumed),
        facts,
        intercept=intercept if len(intercept) else None,
    )


def _kind(model: Estimator, problem: Problem, clustered: bool, kind: str) -> str:
    if not (is_least_squares(problem.loss) or problem.risk.smooth):
        if kind not in ("auto", "robust", "bootstrap"):
            raise ValueError(
                f"errors={kind!r} needs the squared loss or a likelihood. Use errors='bootstrap'."
            )
        return "bootstrap"
    if kind == "auto":
        # Class weights are not counts of rows, so the likelihood's own errors would be wrong.
        kind = "robust" if clustered or model.class_weight is not None else "classical"
    coupled = isinstance(problem.risk, SmoothRisk) and not problem.risk.likelihood.diagonal
    if kind == "robust":
        return "HC1" if clustered or coupled else "HC3"
    if coupled and kind in ("HC2", "HC3"):
        raise ValueError(f"errors={kind!r} needs a leverage, which this loss lacks. Use 'robust'.")
    if clustered and kind not in ("HC0", "HC1", "bootstrap"):
        raise ValueError(
            f"errors={kind!r} needs independent rows. With groups, use 'robust' or 'bootstrap'."
        )
    return kind


def _classical(
    information: Information, loss: Loss, sigma: float | None, facts: dict[str, str]
) -> tuple[Floats, float, str]:
    """The errors, their degrees of freedom and what they assume. It adds to the `facts`."""
    errors, df = information.unit_errors(), information.df
    if not is_least_squares(loss):
        if information.dispersed:
            facts["dispersion"] = f"{number(information.dispersion)} on {df} degrees of freedom"
        assumed = f"the variance that the loss implies, and {INDEPENDENT}"
        return errors * information.dispersion**0.5, df, assumed
    if sigma is None:
        sigma = (information.dispersion / loss.multiple) ** 0.5
    else:
        df = np.inf
    facts["σ"] = describe_sigma(sigma, df)
    return errors * sigma * loss.multiple**0.5, df, NORMAL_ERRORS


def describe_sigma(sigma: Any, df: float) -> str:
    return ", ".join(map(number, np.ravel(sigma))) + (
        f" on {df:,} degrees of freedom" if df < np.inf else " (given)"
    )


def _resampled(
    model: Estimator, problem: Problem, columns: Indices, clusters: Indices | None, options: Options
) -> Floats:
    """On the coded columns, so that every resample has the same ones."""
    data = problem.design.data
    assert data is not None
    resamples = bootstrap(
        OLS(loss=model.loss, fit_intercept=model.fit_intercept, tol=model.tol),
        data.X[:, columns[: problem.design.shared.p]],
        data.y,
        data.weights,
        data.offset,
        groups=clusters,
        n_resamples=RESAMPLES,
        random_state=options.random_state,
    )
    return resamples.samples.std().to_numpy()
