"""The estimator that chooses another's level from the data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cache, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import FitFailedWarning
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from convexreg import criteria
from convexreg.arrays import Floats
from convexreg.compare import compare_forms
from convexreg.design import Design, Stream, is_streamed
from convexreg.design.formula import response
from convexreg.design.inputs import paired
from convexreg.errors import SolverError, warn
from convexreg.estimators import explanation
from convexreg.estimators.base import Estimator
from convexreg.estimators.fitted import OPTIONAL
from convexreg.estimators.nested import at_chosen_level, require_movable_rows
from convexreg.estimators.reading import Reader
from convexreg.estimators.supervised import Supervised
from convexreg.estimators.terms import LEVELS
from convexreg.losses import SmoothLoss, get_loss
from convexreg.parameters import check_choice, check_number
from convexreg.plots.tuning import Choice, tuning_curves
from convexreg.storage import Stored
from convexreg.summary import Summary, number, readable, title_of
from convexreg.threads import sparing_threads
from convexreg.tuning.candidate import Candidate, split_level
from convexreg.tuning.folds import make_folds
from convexreg.tuning.grids import read_grid
from convexreg.tuning.information import InformationScorer
from convexreg.tuning.metric import Metric
from convexreg.tuning.scorers import CrossValidation, LeaveOneOut, Scorer
from convexreg.tuning.search import Curve, choose, trace
from convexreg.tuning.splits import make_splits
from convexreg.tuning.stream_folds import StreamSplits

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

HELD_OUT = {"cv": "cross-validated", "loo": "leave-one-out"}


@dataclass(repr=False, eq=False)
class Tuned(Supervised, Stored, BaseEstimator):
    """A model, fitted at the level that a criterion prefers. It classifies if the model does.

    Parameters:
        model: Any estimator of this library. The level that is tuned is replaced.
        criterion: "cv", "loo", "aic", "bic", "ebic", "cp", "gcv", or a function from
            `criteria.Fits` to scores, such as `criteria.GIC(3.0)`.
        cv: A number of shuffled folds, a scikit-learn splitter, or (train, test) pairs.
        scoring: For "cv" and "loo", a scikit-learn scorer or its name, in place of the held-out
            error or deviance. Scores are then the scorer's own, and more is better.
            The method `score` stays the model's own.
        over: The level to choose: "lam", "t", "s" or "k"; by default the model's usual one. Or
            that of a term, as "name", "name__lam" or "name__t": the model's own level then stays.
        grid: Values of that level; or a dict of values by parameter, with the level or without.
        rule: "min", or "1se" for the simplest fit within one standard error of the best.
        noise_variance: For the information criteria: σ² or a likelihood's dispersion, if known.
        random_state: A seed or a NumPy generator, for the shuffle when `cv` is a number.
        n_jobs: How many folds joblib runs at once.

    Attributes:
        best_estimator_: The model, fitted on all the rows at the chosen point.
        coef_, intercept_, standardized_coef_, lam_, t_, certificate_: Those of that fit.
        terms_, multipliers_, classes_, deviance_, null_deviance_: Likewise.
        best_params_, best_score_, best_index_: The chosen point, and its row in `scores_`.
        scores_: A row for each grid point.
        noise_variance_: The σ² or dispersion that the criterion used, or None if it used none.
    """

    model: Any
    criterion: str | criteria.Criterion = "cv"
    _: KW_ONLY
    cv: Any = 5
    scoring: Any = None
    over: str | None = None
    grid: Any = None
    rule: str = "min"
    noise_variance: float | None = None
    random_state: Any = 0
    n_jobs: int | None = None

    #: −1 where the scores that users see are a scorer's. The curves always hold errors.
    _sign = 1

    def __setattr__(self, name: str, value: Any) -> None:
        # A generator of splits could be used only once, and neither cloned nor pickled.
        once = name == "cv" and isinstance(value, Iterator)
        super().__setattr__(name, list(value) if once else value)

    @sparing_threads
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        offset: Any = None,
    ) -> Self:
        """Score the grid, choose, and refit. Rows with the same `groups` label share a fold."""
        self._check_parameters(groups)
        over, values, settings = read_grid(self.model, self.over, self.grid)
        models = [self._model(setting, over) for setting in settings]
        self._check_comparable(settings)
        if is_streamed(X):
            self._require_reducible(models)
            X = models[0].stream(X, y, sample_weight, groups, offset)
        else:
            y = paired(X, _response(models, X, y), "y")
            groups = paired(X, groups, "groups")

        def movable_y() -> Floats:
            data = candidates[0].design.data
            assert data is not None
            require_movable_rows(models, data.y)
            return data.y

        @cache
        def metric() -> Metric | None:
            return (
                None if self.scoring is None else Metric(self.scoring, X, y, sample_weight, offset)
            )

        @cache
        def folds() -> Scorer:
            shuffle = self.random_state
            if not isinstance(shuffle, Integral | np.random.RandomState | None):
                shuffle = int(np.random.default_rng(shuffle).integers(2**32))  # for scikit-learn
            if isinstance(X, Stream):
                parts = StreamSplits(X, self.cv, shuffle, get_loss(models[0].loss))
                return CrossValidation(parts.folds, 1 if X.is_read_again else self.n_jobs)
            kept = movable_y()
            kinds = get_loss(models[0].loss).fold_labels(kept)
            splits = make_splits(self.cv, len(kept), shuffle, X, y, sample_weight, groups, kinds)
            return CrossValidation(partial(make_folds, splits), self.n_jobs, metric())

        if isinstance(X, Stream) and self.criterion == "cv":
            folds()  # divided before it is read, so that one pass serves the folds and the refit
        candidates = _candidates(models, over, X, y, sample_weight, offset)
        if self.criterion == "loo":
            movable_y()

        def search(scorer: Scorer) -> list[Curve]:
            return [trace(candidate, values, scorer) for candidate in candidates]

        scorer = self._scorer(folds, metric, lambda: min(curve.least for curve in search(folds())))
        curves = search(scorer)
        index, point = choose(curves, split_level(over)[1], self.rule)
        best, level = candidates[index], {}
        if over is not None:
            level[over] = (int if over == "k" else float)(curves[index].values[point])
            if best.term:
                best.model.set_params(**level)
            else:  # the same, but quicker
                setattr(best.model, over, level[over])
        self._adopt(best.model.fit_design(best.design))

        self._over, self._settings, self._curves = over, settings, curves
        self.best_params_ = settings[index] | level
        self._sign = 1 if self.scoring is None else -1
        self.best_score_ = self._sign * float(curves[index].columns["score"][point])
        self.best_index_ = sum(len(curve.values) for curve in curves[:index]) + point
        self.noise_variance_, self._variance_source = None, ""
        if isinstance(scorer, InformationScorer):
            self.noise_variance_, self._variance_source = scorer.variance, scorer.variance_source
        if any(isinstance(curve.failure, SolverError) for curve in curves):
            warn(self._missing_note(), FitFailedWarning)
        return self

    def explain(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Summary:
        """The model's `explain`, for the path that is tuned, at the grid's first setting."""
        self._check_parameters(None)
        over, _, settings = read_grid(self.model, self.over, self.grid)
        model = self._model(settings[0], over)
        tried = Candidate(model, over, model.prepare(X, y, sample_weight, offset))
        path = tried.problem.at("lam" if tried.level == "lam" else "t", 1.0) if over else None
        return explanation.explain(model, tried.design, path)

    @property
    def scores_(self) -> pd.DataFrame:
        check_is_fitted(self)
        frames = []
        for setting, curve in zip(self._settings, self._curves, strict=True):
            columns: dict[str, Any] = {k: [v] * len(curve.values) for k, v in setting.items()}
            if self._over is not None:
                columns[self._over] = curve.values.astype(int if self._over == "k" else float)
            frames.append(pd.DataFrame(columns | self._shown(curve) | columns))
        return pd.concat(frames, ignore_index=True)

    def to_frame(self) -> pd.DataFrame:
        """The chosen fit's slopes by name."""
        check_is_fitted(self)
        return self.best_estimator_.to_frame()

    @property
    def terms_(self) -> pd.DataFrame:
        check_is_fitted(self)
        return self.best_estimator_.terms_

    @property
    def multipliers_(self) -> Any:
        check_is_fitted(self)
        return self.best_estimator_.multipliers_

    def sensitivity(self) -> pd.DataFrame:
        """The chosen fit's budgets and constraints, with their slacks and multipliers."""
        check_is_fitted(self)
        return self.best_estimator_.sensitivity()

    def summary(self) -> Summary:
        """How the point was chosen, then the summary of the fit there."""
        check_is_fitted(self)
        summary, count = self.best_estimator_.summary(), sum(len(c.values) for c in self._curves)
        facts = {
            "chosen": f"{_describe(self.best_params_) or 'the model as given'}, of {count} points"
            + ", by the one-standard-error rule" * (self.rule == "1se"),
            self._score_name(): number(self.best_score_),
        }
        if self.noise_variance_ is not None:
            name = "dispersion" if self._has_deviance() else "noise variance"
            facts[name] = f"{number(self.noise_variance_)} ({self._variance_source})"
        notes = [self._missing_note()] if any(curve.failure for curve in self._curves) else []
        if not notes and self._has_deviance() and (missing := self.scores_["score"].isna().sum()):
            notes = [f"{missing} of the grid points score NaN, as nearly saturated fits do."]
        title = f"Tuned {summary.title}"
        return Summary(title, facts | summary.facts, summary.tables, summary.notes + notes)

    def plot(self, ax: Axes | None = None) -> Figure:
        """The scores along the grid, the model's size, the minimum and the 1-SE choice."""
        check_is_fitted(self)
        curves = [
            (_describe(setting), c.values, self._shown(c)["score"], c.columns.get("std_error"))
            for setting, c in zip(self._settings, self._curves, strict=True)
        ]
        (term, kind), choices, sizes = split_level(self._over), [], None
        index, least = choose(self._curves, kind, "min")
        best, rules = self._curves[index], {"min": "minimum" if self._sign > 0 else "maximum"}
        if kind and "std_error" in best.columns and np.isfinite(best.columns["std_error"][least]):
            rules["1se"] = "1-SE rule"
        for rule, name in rules.items():
            point, taken = choose(self._curves, kind, rule)[1], rule == self.rule
            level, score = best.values[point], self._shown(best)["score"][point]
            label = name + " (chosen)" * taken + f": {level:.4g}" * (kind is not None)
            choices.append(Choice(label, level, score, taken))
        if kind and "nonzeros" in best.columns:
            label = "non-zero slopes" + " (median of the folds)" * (self.criterion == "cv")
            label += ", at the best setting" * (len(curves) > 1)
            sizes = label, best.values, best.columns["nonzeros"]
        title = f"Tuned {title_of(self.best_estimator_)}"
        return tuning_curves(curves, choices, sizes, kind, self._score_name(), title, ax, term)

    def _check_parameters(self, groups: Any) -> None:
        if not isinstance(self.model, Estimator):
            raise TypeError(
                f"Tuned needs an instance of a convexreg estimator; got {self.model!r}. "
                "For other regressors, use scikit-learn's GridSearchCV."
            )
        if not callable(self.criterion):
            check_choice(self.criterion, "criterion", (*HELD_OUT, *criteria.NAMED))
        check_choice(self.rule, "rule", ("min", "1se"))
        if self.rule == "1se" and self.criterion not in tuple(HELD_OUT):
            raise ValueError("rule='1se' needs standard errors: use criterion='cv' or 'loo'.")
        if self.scoring is not None and self.criterion not in tuple(HELD_OUT):
            raise ValueError("scoring needs held-out rows: use criterion='cv' or 'loo'.")
        if groups is not None and self.criterion == "loo":
            raise ValueError("'loo' leaves out rows, not groups. Use cv=LeaveOneGroupOut().")
        if self.noise_variance is not None:
            check_number(self.noise_variance, "noise_variance", open_below=True)

    def _check_comparable(self, settings: list[dict[str, Any]]) -> None:
        """On the objects as given: clones of one loss may print differently."""
        losses = {str(get_loss(each.get("loss", self.model.loss))) for each in settings}
        weights = [each.get("class_weight", self.model.class_weight) for each in settings]
        if self.scoring is None and len(losses) * len(set(map(str, weights))) > 1:
            name = "loss" if len(losses) > 1 else "class_weight"
            raise ValueError(
                f"Errors under one {name} cannot be compared with those under another. To tune "
                f"{name}, give a scoring, such as 'r2' or 'balanced_accuracy'."
            )
        if any(isinstance(each, Mapping) and not all(each.values()) for each in weights):
            raise ValueError("To leave a class out of the tuning, give it sample_weight 0.")

    def _require_reducible(self, models: list[Any]) -> None:
        for model in models:
            model.require_reducible()
        if self.criterion == "loo":
            raise ValueError("'loo' needs every row in memory. Use criterion='cv' or 'gcv'.")
        if self.scoring is not None:
            raise ValueError("scoring needs every row in memory. Leave it out.")

    def _model(self, setting: dict[str, Any], over: str | None) -> Any:
        """A copy of the model with this setting, and the level to choose left open."""
        model = clone(self.model)
        if setting:
            model.set_params(**clone(setting, safe=False))
        term = split_level(over)[0]
        if term is None or any(name in setting for name in LEVELS):
            for name in LEVELS:
                if hasattr(model, name) and name not in setting:
                    setattr(model, name, None)
        return model if term is None else model.set_params(**{str(over): 0.0})

    def _scorer(
        self,
        folds: Callable[[], Scorer],
        metric: Callable[[], Metric | None],
        least_cv_error: Callable[[], float],
    ) -> Scorer:
        if self.criterion == "cv":
            return folds()
        if self.criterion == "loo":
            return LeaveOneOut(self.n_jobs, metric())
        criterion = self.criterion if callable(self.criterion) else criteria.NAMED[self.criterion]
        return InformationScorer(criterion, self.noise_variance, least_cv_error)

    def _adopt(self, fit: Estimator) -> None:
        self.best_estimator_ = fit
        fit._tuner = replace(self, model=copy(self.model))
        self.coef_, self.intercept_ = fit.coef_, fit.intercept_
        self.standardized_coef_, self.certificate_ = fit.standardized_coef_, fit.certificate_
        self.lam_, self.t_, self.n_features_in_ = fit.lam_, fit.t_, fit.n_features_in_
        for name in OPTIONAL:
            self.__dict__.pop(name, None)
            if hasattr(fit, name):
                setattr(self, name, getattr(fit, name))

    @property
    def _estimator(self) -> Any:
        return getattr(self, "best_estimator_", self.model)

    def _score_name(self) -> str:
        if callable(self.criterion):
            return getattr(self.criterion, "__name__", type(self.criterion).__name__)
        if self.criterion not in HELD_OUT:
            return "Cp" if self.criterion == "cp" else self.criterion.upper()
        if self._sign < 0:
            name = self.scoring if isinstance(self.scoring, str) else "score"
            return f"{HELD_OUT[self.criterion]} {name} (more is better)"
        return f"{HELD_OUT[self.criterion]} {'deviance' if self._has_deviance() else 'error'}"

    def _has_deviance(self) -> bool:
        return isinstance(get_loss(self.best_estimator_.loss), SmoothLoss)

    def _shown(self, curve: Curve) -> dict[str, Floats]:
        return {
            name: values * (self._sign if name.startswith(("score", "fold_")) else 1)
            for name, values in curve.columns.items()
        }

    def _missing_note(self) -> str:
        missing = sum(int(np.isnan(curve.columns["score"]).sum()) for curve in self._curves)
        failure = next(curve.failure for curve in self._curves if curve.failure)
        return f"No valid fit at {missing} of the grid points, which were passed over. {failure}"

    def __sklearn_tags__(self) -> Tags:
        return (
            get_tags(self.model)
            if isinstance(self.model, Estimator)
            else super().__sklearn_tags__()
        )


@compare_forms.register
def _compare_tuned_forms(
    model: Tuned,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    **options: Any,
) -> Any:
    chosen = at_chosen_level(model, X, y, sample_weight, offset)
    return compare_forms(chosen, X, y, sample_weight, offset, **options)


def _response(models: list[Any], X: Any, y: Any) -> Any:
    """y, or else the left side that all the formulas share."""
    if y is None and len({str(model.formula).partition("~")[0].strip() for model in models}) > 1:
        raise ValueError("Formulas with different left sides cannot be compared. Give them one.")
    return response(models[0].formula, X, y)


def _candidates(models: list[Any], over: str | None, *data: Any) -> list[Candidate]:
    """Models that read the data alike share a design."""
    designs: dict[tuple[str, ...], Design] = {}
    candidates = []
    for model in models:
        if (key := tuple(str(getattr(model, each.name)) for each in fields(Reader))) not in designs:
            designs[key] = model.prepare(*data)
        candidates.append(Candidate(model, over, designs[key]))
    return candidates


def _describe(parameters: dict[str, Any]) -> str:
    return ", ".join(
        f"{name} = {number(value) if isinstance(value, float) else readable(value)}"
        for name, value in parameters.items()
    )
