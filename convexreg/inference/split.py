"""Select on one part of the rows, and infer on the others (Cox 1975)."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from convexreg.arrays import Indices, Mask
from convexreg.design import Columns, Data, Design
from convexreg.design.responses import StackedColumns
from convexreg.design.stacked import design_of
from convexreg.errors import NoOptimumError
from convexreg.estimators.base import Estimator
from convexreg.estimators.information import is_least_squares
from convexreg.estimators.nested import parts
from convexreg.estimators.ols import OLS
from convexreg.inference.options import Options
from convexreg.inference.result import Inference
from convexreg.inference.sample import Sample
from convexreg.inference.wald import wald
from convexreg.losses import get_loss
from convexreg.tuning import Tuned

# The most columns to test for each held-out row. Only least squares needs no large sample.
MOST_FOR_SQUARES, MOST_OTHERWISE = 0.75, 0.125
COVERS = (
    "Each interval covers a coefficient of the unpenalized, unconstrained model on the columns "
    "that the other rows selected, assuming {}."
)


def split(model: Any, sample: Sample, options: Options) -> Inference:
    sample = sample.in_memory("A split")
    sample.require_movable_rows(model)
    held_out = _held_out(model, sample, options)
    fit, sample = _select(model, sample, held_out)
    design = sample.prepare(clone(fit).set_params(class_weight=None))
    loss, kept = OLS(loss=fit.loss).problem(design).loss, sample.rows
    options.require_suited(loss)
    assert design.data is not None
    data = design.data.take(held_out[kept])
    _require_every_class(data)
    clusters = replace(sample, sample_weight=held_out).clusters()

    ranked = _by_size(fit, design)
    parameters = max(design.n_responses - 1, 1)  # that a column adds to a likelihood
    most = (MOST_FOR_SQUARES if is_least_squares(loss) else MOST_OTHERWISE / parameters) * (
        len(data.y) - 1
    )
    chosen, notes = ranked[: max(int(most), 1)], []
    if len(chosen) < len(ranked):
        notes.append(
            f"Of the {len(ranked):,} selected columns, the {len(chosen):,} with the largest "
            "standardized coefficients are kept, since the held-out rows can test no more."
        )
    if options.errors == "auto" and not (is_least_squares(loss) or loss.classifies):
        # Leaving out columns adds to the variance that a likelihood implies. Not so for a label,
        # whose sandwich would moreover be too small near separation.
        options = replace(options, errors="robust")
    found, count = None, len(chosen)
    while found is None:
        try:
            found = _refit(fit, data, np.sort(chosen), clusters, options)
        except NoOptimumError as error:
            if len(chosen) == 1:
                raise NoOptimumError(
                    f"The column {design.shared.columns.names[chosen[0]]!r} alone separates the "
                    "held-out rows, so it has no finite estimate or interval. Leave it out, or use "
                    "bootstrap for the spread of the penalized fit."
                ) from error
            chosen = chosen[:-1]
    if len(chosen) < count:
        notes.append(
            f"Only the {len(chosen)} strongest of {count} columns are tested: with more, the "
            "held-out rows are separated, and have no finite fit. So the coverage is approximate."
        )
    facts = {
        "rows": f"{len(kept) - len(data.y):,} to select, {len(data.y):,} held out",
        "selected": f"{len(ranked):,} of {design.shared.p:,} columns",
    }
    return replace(
        found,
        method="split",
        facts=found.facts | facts,
        notes=notes,
        held_out=held_out,
    )


def _held_out(model: Any, sample: Sample, options: Options) -> Mask:
    """Whole groups, or else rows. A classifier's rows are drawn from each class in proportion."""
    rows, clusters = sample.rows, sample.clusters()
    units = np.arange(len(rows)) if clusters is None else clusters
    order = np.random.default_rng(options.random_state).permutation(units.max() + 1)
    classifies = any(get_loss(p.loss).classifies for p in parts(model) if isinstance(p, Estimator))
    if clusters is None and classifies:
        classes = pd.factorize(np.ravel(sample.y)[rows])[0]
        order = order[np.argsort(classes[order], kind="stable")]
    due = np.diff(np.floor(np.arange(len(order) + 1) * options.held_out + 0.5)) > 0
    if min(due.sum(), (~due).sum()) < 2:
        raise ValueError(
            f"A split needs at least two {'rows' if clusters is None else 'groups'} on each side; "
            f"there are {len(order)} in all, and held_out is {options.held_out:g}."
        )
    held_out = np.zeros(len(sample.weights), bool)
    held_out[rows] = np.isin(units, order[due])
    return held_out


def _require_every_class(data: Data) -> None:
    if data.classes is not None and len(absent := np.delete(data.classes, data.y.astype(np.intp))):
        raise NoOptimumError(
            f"No held-out row has the class {absent.tolist()[0]!r}, so nothing can be tested on "
            "them. Drop so rare a class, or merge it with another."
        )


def _select(model: Any, sample: Sample, held_out: Mask) -> tuple[Estimator, Sample]:
    """The estimator that the other rows arrive at, and all the rows as it takes them."""
    if not any(isinstance(part, Estimator) for part in parts(model)):
        raise TypeError(f"infer needs a convexreg estimator, alone or in a tuner; got {model!r}.")
    model, weights = sample.with_fixed_coding(model), sample.weights * ~held_out
    for part in parts(model):  # a price grows with the weight, as in the folds of Tuned
        if isinstance(part, Estimator):
            share = (weights.sum() / sample.weights.sum()) ** get_loss(part.loss).growth
            part.set_params(**{name: share * price for name, price in part.prices(None).items()})
    if isinstance(model, Estimator | Tuned):  # with weight 0, rows keep their places in any `cv`
        fit = replace(sample, sample_weight=weights).fit(model)
    else:
        fit = sample.take(np.flatnonzero(weights)).fit(model)
    while not isinstance(fit, Estimator):
        if isinstance(fit, Pipeline):
            X = fit[:-1].transform(sample.X) if len(fit) > 1 else sample.X
            fit, sample = fit[-1], replace(sample, X=X)
        elif (fit := getattr(fit, "best_estimator_", None)) is None:
            raise TypeError(f"infer needs a model that ends in a convexreg estimator: {model!r}.")
    return fit, sample


def _by_size(fit: Estimator, design: Design) -> Indices:
    """The columns that are selected for any response, the one with the largest effect first."""
    slopes = pd.Series(np.abs(fit.coef_).ravel(), fit.to_frame().index)
    slopes = slopes.reindex(design.columns.index(), fill_value=0.0).to_numpy()
    sizes = slopes.reshape(design.n_responses, -1).max(axis=0) * design.shared.spreads
    return np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]


def _refit(
    fit: Estimator, data: Data, columns: Indices, clusters: Indices | None, options: Options
) -> Inference:
    if not len(columns):
        nothing = pd.Series([], pd.Index([], dtype=str), dtype=float)
        return Inference(
            "split", nothing, nothing, np.zeros(0), np.inf, COVERS.format("independent rows")
        )
    whole = data.columns
    names = np.array(whole.shared.names, object)[columns].tolist()
    part = Columns(len(names), names)
    if isinstance(whole, StackedColumns):
        part = StackedColumns.of(part, whole.responses, whole.kind)
    data = replace(data, X=data.X[:, columns], columns=part)
    model = OLS(loss=fit.loss, fit_intercept=fit.fit_intercept, tol=fit.tol)
    centred = fit.fit_intercept or get_loss(fit.loss).relative
    problem = model.posed(design_of(data, centred, standardize=True))
    return wald(model, problem, clusters, options, COVERS)
