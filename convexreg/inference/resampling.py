"""The bootstrap: how an estimate varies over resamples of the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter
from tqdm.auto import tqdm

from convexreg.arrays import Indices, Mask
from convexreg.criteria import is_crowded
from convexreg.design.formula import FormulaColumns
from convexreg.estimators.nested import parts
from convexreg.inference.sample import Sample
from convexreg.parameters import check_count, check_number
from convexreg.plots.inference import MAX_INTERVALS, intervals
from convexreg.storage import Stored
from convexreg.summary import WIDTH, Reported, Summary
from convexreg.threads import one_core

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_DRAWS = 1000
SPREAD = (
    "This is the spread of the estimate, which shrinkage and selection bias. The intervals are not "
    "confidence intervals for the true coefficients: infer() gives those."
)


@dataclass(repr=False)
class Bootstrap(Reported, Stored):
    """The fit's slopes, and a row of `samples` for each resample."""

    coef: pd.Series
    samples: pd.DataFrame

    def to_frame(self, confidence: float = 0.95) -> pd.DataFrame:
        """The estimate's standard deviation and percentiles, and how often it was not 0."""
        tail = (1 - check_number(confidence, "confidence", most=1)) / 2
        columns = {
            "coef": self.coef,
            "std_error": self.samples.std(),
            "lower": self.samples.quantile(tail),
            "upper": self.samples.quantile(1 - tail),
            "selected": (self.samples != 0).mean(),
        }
        return pd.DataFrame(columns)

    def summary(self, confidence: float = 0.95) -> Summary:
        """The table, and what it does and does not show."""
        facts = {"resamples": f"{len(self.samples):,}", "intervals": _middle(confidence)}
        summary = Summary("Bootstrap", facts, notes=[fill(SPREAD, WIDTH)])
        table, note = self.to_frame(confidence), "slopes of 0 are not shown; to_frame() has them."
        summary.add_nonzero("Spread of the estimate", table, table["coef"] != 0, note)
        return summary

    def plot(self, ax: Axes | None = None, columns: Any = None, confidence: float = 0.95) -> Figure:
        """The spread for these `columns`: by default for all, or for the 30 most often selected."""
        table, title = self.to_frame(confidence), f"Spread of the estimate: {_middle(confidence)}"
        if columns is not None:
            table = table.loc[columns]
        elif len(table) > MAX_INTERVALS:
            title += f"\nthe {MAX_INTERVALS} of {len(table):,} columns most often selected"
            table = table.nlargest(MAX_INTERVALS, "selected")
        return intervals(table, title, ax)


def _middle(confidence: float) -> str:
    return f"the middle {100 * confidence:g}% of the resamples"


def bootstrap(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    *,
    groups: Any = None,
    n_resamples: int = 1000,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> Bootstrap:
    """Refit any linear model, all its stages included, on rows drawn with replacement.

    With `groups`, a label for each row, whole groups are drawn. Rows keep their weights and
    offsets, and the copies of a row share a fold wherever the model has folds.
    Of a `Pipeline`, the slopes are those of the last step. The result is the same for any `n_jobs`.
    """
    check_number(check_count(n_resamples, "n_resamples"), "n_resamples", least=2)
    sample = Sample.of(model, X, y, sample_weight, offset, groups)
    sample = sample.in_memory("The bootstrap draws rows, so it")
    model = sample.with_fixed_coding(model)
    with one_core():  # here, so that the workers find its kernels compiled and on disk
        coef = _slopes(model, sample.X, partial(_fit_step, sample))
    sample.require_movable_rows(model)

    if not isinstance(random_state, Integral | None):
        random_state = np.random.default_rng(random_state).integers(2**63)
    seeds = np.random.SeedSequence(random_state).spawn(n_resamples)
    refit = partial(_refit, model, sample, _baselines(model, sample), len(coef))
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


def _refit(model: Any, sample: Sample, baselines: list[Mask], width: int, seed: Any) -> pd.Series:
    drawn, n = _draw(sample, baselines, np.random.default_rng(seed)), len(sample.weights)
    resample, a_copy = sample.take(drawn), np.zeros(n, np.intp)
    a_copy[drawn] = np.arange(len(drawn))

    def fit_step(step: Any, copies: Any, transform: bool) -> Any:
        if not _has_folds(step, is_crowded(len(sample.rows), max(width, np.shape(copies)[1]))):
            return _fit_step(resample, step, copies, transform)
        # Each row once, in its own place and weighted by its count, so no split can part copies.
        weights = np.bincount(drawn, minlength=n) * sample.weights
        once = replace(resample, X=copies).take(a_copy)
        once = replace(once, sample_weight=weights, groups=sample.groups)
        if transform:
            return replace(once, offset=None).fit(step).transform(copies)
        return once.fit(step)

    with one_core():
        return _slopes(model, resample.X, fit_step)


def _draw(sample: Sample, baselines: list[Mask], generator: np.random.Generator) -> Indices:
    """Without its baseline, a category's slopes would be differences from another level."""
    rows, clusters = sample.rows, sample.clusters()
    for _ in range(MAX_DRAWS):
        if clusters is None:
            drawn = generator.choice(rows, len(rows))
        else:
            count = clusters.max() + 1
            times = np.bincount(generator.choice(count, count), minlength=count)
            drawn = np.repeat(rows, times[clusters])
        if all(baseline[drawn].any() for baseline in baselines):
            return drawn
    raise ValueError(
        "Nearly every resample misses a class, or the first level of some category. Put a common "
        "level first, with cat.reorder_categories()."
    )


def _baselines(model: Any, sample: Sample) -> list[Mask]:
    """The rows of each class, and those at each categorical column's first level in use."""
    X, rows = sample.X, sample.rows
    columns = X.select_dtypes("category").items() if isinstance(X, pd.DataFrame) else ()
    codes = (values.cat.codes.to_numpy() for _, values in columns)
    needed = [each == each[rows].min() for each in codes]
    if isinstance(coding := getattr(getattr(model, "model", model), "formula", 0), FormulaColumns):
        needed = coding.baseline_rows(X)
    if is_classifier(model):
        classes = pd.factorize(np.ravel(sample.y))[0]
        needed += [classes == each for each in np.unique(classes[rows])]
    return needed


def _has_folds(model: Any, crowded: bool) -> bool:
    """An information criterion takes σ² from folds too, where the columns are many."""
    return any(
        hasattr(part, "cv")
        and has_fit_parameter(part, "sample_weight")
        and (crowded or getattr(part, "criterion", "cv") in ("cv", "loo"))
        for part in parts(model)
    )


def _slopes(model: Any, X: Any, fit_step: Callable[..., Any]) -> pd.Series:
    """Fit a copy of the model a step at a time. Its slopes have names wherever those are known."""
    *transformers, last = _steps(clone(model))
    names, named = getattr(X, "columns", None), bool(transformers)
    for step in transformers:
        X = fit_step(step, X, True)
        named = named and hasattr(step, "get_feature_names_out")
        names = step.get_feature_names_out(names) if named else getattr(X, "columns", None)
    fit_step(last, X, False)
    coefs = np.asarray(last.coef_)
    if hasattr(last, "to_frame") and (not transformers or hasattr(X, "columns")):
        columns = getattr(last, "best_estimator_", last)._columns
        return pd.Series(coefs.ravel(), columns.index())
    if coefs.size == coefs.shape[-1]:
        return pd.Series(coefs.ravel(), names)
    outputs = getattr(last, "classes_", range(len(coefs)))
    return pd.DataFrame(coefs, outputs, names).stack()


def _steps(model: Any) -> list[Any]:
    if not isinstance(model, Pipeline):
        return [] if model in (None, "passthrough") else [model]
    return [step for _, part in model.steps for step in _steps(part)]


def _fit_step(sample: Sample, step: Any, X: Any, transform: bool) -> Any:
    """The fitted step, or X transformed by it. A transformer gets weights if it takes them."""
    if not transform:
        return replace(sample, X=X).fit(step)
    takes_weights = has_fit_parameter(step, "sample_weight") or _has_folds(step, True)
    weighted = takes_weights and sample.sample_weight is not None
    return step.fit_transform(X, sample.y, **{"sample_weight": sample.weights} if weighted else {})
