"""Standard errors by formula, and the bootstrap."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing  # public, despite its name
from sklearn.utils.validation import has_fit_parameter
from tqdm.auto import tqdm

from convexreg.arrays import Floats, Indices, Mask
from convexreg.criteria import is_crowded
from convexreg.design import is_streamed
from convexreg.design.columns import as_table
from convexreg.design.inputs import paired
from convexreg.estimators.nested import at_chosen_level, parts, require_movable_rows
from convexreg.parameters import check_number
from convexreg.storage import Stored
from convexreg.threads import one_core

MAX_DRAWS = 1000


def standard_errors(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, sigma: float | None = None
) -> pd.Series:
    """√diag(σ²·(A + W)⁻¹ A (A + W)⁻¹) for the slopes, in the user's units, with A = X'X.

    For ridge W = 2λI and this is exact. For the lasso W = gg' / (‖β‖₁‖g‖∞) with g = X'r, which
    is the approximation of Osborne, Presnell and Turlach. Both ignore the bias and treat the
    level as fixed, also the one that a `Tuned` chose. `sigma` defaults to the residual standard
    deviation of the full OLS fit.
    """
    model = at_chosen_level(model, X, y, sample_weight)
    problem = model.posed(model.prepare(X, y, sample_weight))
    design, elastic = problem.design, problem.penalty.elastic
    plain = problem.closed_form and not problem.constraints and not model.two_stage
    if not plain or elastic is None or (elastic[0] is not None and elastic[1] is not None):
        raise ValueError(
            "There is a formula only for the lasso and ridge, without constraints, further terms "
            "or another loss. Use bootstrap."
        )
    result = model.solve(problem, problem.form, np.array([problem.level]))
    beta, lam, spectrum = result.solution.beta[0], result.assessment.lam[0], design.spectrum
    if sigma is None:
        if (spare := design.n - design.fit_intercept - spectrum.rank) <= 0:
            raise ValueError("OLS fits these data exactly, so it cannot estimate sigma. Give it.")
        sigma = (2 * spectrum.least_loss / problem.loss.multiple / spare) ** 0.5
    l1, l2 = elastic
    live = np.flatnonzero(design.norms)
    if (l2 is None or lam == 0) and spectrum.rank < len(live):
        raise ValueError("The formula needs columns of full rank. Use bootstrap.")
    if lam > 0 and result.assessment.penalty[0] == 0:
        raise ValueError("The formula is not defined where every slope is 0. Use bootstrap.")

    stiffness = np.zeros((design.p, design.p)) if l2 is None else np.diag(lam * l2)
    if l1 is not None and lam > 0:
        correlations = design.evaluate(beta[None])[1][0]
        stiffness = np.outer(correlations, correlations) / (lam * result.assessment.penalty[0])
    unit = design.inverse_norms[live]
    root = (spectrum.values[:, None] * spectrum.vectors)[:, live]
    system = root.T @ root + stiffness[np.ix_(live, live)] * unit * unit[:, None]
    errors = np.zeros(design.p)
    errors[live] = np.linalg.norm(np.linalg.solve(system, root.T), axis=1) * unit
    errors *= check_number(sigma, "sigma") * problem.loss.multiple**0.5 * design.to_user
    return pd.Series(errors, design.columns.names, name="std_error")


@dataclass(repr=False)
class Bootstrap(Stored):
    """The fit's slopes, and a row of `samples` for each resample."""

    coef: pd.Series
    samples: pd.DataFrame

    def to_frame(self, confidence: float = 0.95) -> pd.DataFrame:
        """Standard errors, percentile intervals, and how often each column was selected."""
        tail = (1 - check_number(confidence, "confidence", most=1)) / 2
        columns = {
            "coef": self.coef,
            "std_error": self.samples.std(),
            "lower": self.samples.quantile(tail),
            "upper": self.samples.quantile(1 - tail),
            "selected": (self.samples != 0).mean(),
        }
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        return repr(self.to_frame())

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=60)


def bootstrap(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    n_resamples: int = 1000,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> Bootstrap:
    """Refit any linear model, all its stages included, on rows drawn with replacement.

    Rows keep their weights, and the copies of a row share a fold wherever the model has folds.
    Of a `Pipeline`, the slopes are those of the last step. The result is the same for any `n_jobs`.
    """
    check_number(n_resamples, "n_resamples", least=2)
    if is_streamed(X):
        raise ValueError(
            "The bootstrap draws rows, so it needs them in memory. Pass NumPy arrays or a pandas "
            "DataFrame; joblib's Dask back end still shares the resamples over a cluster."
        )
    y, weights = paired(X, y, "y"), paired(X, sample_weight, "sample_weight")
    if nw.dependencies.is_into_dataframe(X):
        X = as_table(X)  # whose categories then keep their levels in every resample
    with one_core():  # here, so that the workers find its kernels compiled and on disk
        coef = _slopes(model, X, y, partial(_fit_step, weights=weights))
    y = np.asarray(y, dtype=float).ravel()
    rows = np.arange(len(y))
    if weights is not None:
        weights = np.broadcast_to(np.asarray(weights, dtype=float).ravel(), y.shape)
        rows = np.flatnonzero(weights)
    require_movable_rows(model, y[rows])
    X = X.tocsr() if sparse.issparse(X) else X

    if not isinstance(random_state, Integral | None):
        random_state = np.random.default_rng(random_state).integers(2**63)
    seeds = np.random.SeedSequence(random_state).spawn(n_resamples)
    refit = partial(_refit, model, X, y, weights, rows, _baselines(X, rows), len(coef))
    fits = Parallel(n_jobs, return_as="generator")(delayed(refit)(seed) for seed in seeds)
    samples = list(tqdm(fits, total=n_resamples, desc="bootstrap", delay=3))
    if isinstance(coef.index, pd.RangeIndex) and any(len(each) != len(coef) for each in samples):
        raise ValueError(
            "The resamples give different numbers of slopes, and no names to match them by. "
            "Each step of a Pipeline needs get_feature_names_out."
        )
    # A column that a pipeline's encoder or selector leaves out has the slope 0.
    table = pd.DataFrame([coef, *samples]).fillna(0.0)
    return Bootstrap(table.iloc[0].rename(None), table.iloc[1:].reset_index(drop=True))


def _refit(
    model: Any,
    X: Any,
    y: Floats,
    weights: Any,
    rows: Indices,
    baselines: list[Mask],
    width: int,
    seed: Any,
) -> pd.Series:
    drawn = _draw(rows, baselines, np.random.default_rng(seed))
    counts, a_copy = np.bincount(drawn, minlength=len(y)), np.zeros(len(y), np.intp)
    a_copy[drawn] = np.arange(len(drawn))

    def fit_step(step: Any, copies: Any, target: Floats, transform: bool) -> Any:
        if not _has_folds(step, is_crowded(len(rows), max(width, copies.shape[1]))):
            own = None if weights is None else weights[drawn]
            return _fit_step(step, copies, target, transform, own)
        # Each row once, in its own place and weighted by its count, so no split can part copies.
        own = counts if weights is None else counts * weights
        step.fit(_safe_indexing(copies, a_copy), y, sample_weight=own)
        return step.transform(copies) if transform else step

    with one_core():
        return _slopes(model, _safe_indexing(X, drawn), y[drawn], fit_step)


def _draw(rows: Indices, baselines: list[Mask], generator: np.random.Generator) -> Indices:
    """Without its baseline, a category's slopes would be differences from another level."""
    for _ in range(MAX_DRAWS):
        drawn = generator.choice(rows, len(rows))
        if all(baseline[drawn].any() for baseline in baselines):
            return drawn
    raise ValueError(
        "Nearly every resample misses the first level of some category. Put a common level first, "
        "with cat.reorder_categories()."
    )


def _baselines(X: Any, rows: Indices) -> list[Mask]:
    """For each categorical column, the rows at its first level in use."""
    columns = X.select_dtypes("category").items() if isinstance(X, pd.DataFrame) else ()
    codes = (values.cat.codes.to_numpy() for _, values in columns)
    return [each == each[rows].min() for each in codes]


def _has_folds(model: Any, crowded: bool) -> bool:
    """An information criterion takes σ² from folds too, where the columns are many."""
    return any(
        hasattr(part, "cv")
        and has_fit_parameter(part, "sample_weight")
        and (crowded or getattr(part, "criterion", "cv") in ("cv", "loo"))
        for part in parts(model)
    )


def _slopes(model: Any, X: Any, y: Any, fit_step: Callable[..., Any]) -> pd.Series:
    """Fit a copy of the model a step at a time. Its slopes have names wherever those are known."""
    *transformers, last = _steps(clone(model))
    names, named = getattr(X, "columns", None), bool(transformers)
    for step in transformers:
        X = fit_step(step, X, y, True)
        named = named and hasattr(step, "get_feature_names_out")
        names = step.get_feature_names_out(names) if named else getattr(X, "columns", None)
    fit_step(last, X, y, False)
    if hasattr(last, "to_frame") and (not transformers or hasattr(X, "columns")):
        names = last.to_frame().index
    return pd.Series(last.coef_, names)


def _steps(model: Any) -> list[Any]:
    if not isinstance(model, Pipeline):
        return [] if model in (None, "passthrough") else [model]
    return [step for _, part in model.steps for step in _steps(part)]


def _fit_step(step: Any, X: Any, y: Any, transform: bool, weights: Any) -> Any:
    """The fitted step, or X transformed by it. A transformer gets weights if it takes them."""
    options = {} if weights is None else {"sample_weight": weights}
    if not transform:
        return step.fit(X, y, **options)
    takes_weights = has_fit_parameter(step, "sample_weight") or _has_folds(step, True)
    return step.fit_transform(X, y, **options if takes_weights else {})
