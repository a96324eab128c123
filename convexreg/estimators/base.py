"""What every estimator does: prepare the data, state a problem, solve it, report."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from convexreg import fitting
from convexreg.arrays import Floats, ratio
from convexreg.design import Design, Stream, is_streamed, read_data
from convexreg.design.blocks import Reading
from convexreg.design.formula import response
from convexreg.design.labels import class_weights
from convexreg.design.prediction import predict, rows_to_score
from convexreg.design.responses import StackedColumns
from convexreg.design.stacked import design_of
from convexreg.estimators import explanation, sensitivity
from convexreg.estimators.information import is_unpenalized
from convexreg.estimators.standard_errors import StandardErrors
from convexreg.estimators.survival import SurvivalCurves, estimate_baseline
from convexreg.estimators.tags import with_loss
from convexreg.estimators.terms import nested_parameters, read_terms, take_nested, term_names
from convexreg.losses import CustomLoss, RowLoss, SmoothLoss, get_loss
from convexreg.model import Constraints, Declaration, Form, Problem, Term
from convexreg.model.risk import NEEDS_ROWS
from convexreg.parameters import check_choice, check_number
from convexreg.penalties import Penalty
from convexreg.solvers import Solver
from convexreg.storage import Stored
from convexreg.summary import Summary, number, readable
from convexreg.threads import sparing_threads

T = TypeVar("T")
P = TypeVar("P", bound=Problem)


@dataclass_transform(kw_only_default=True, eq_default=False)
def estimator(cls: type[T]) -> type[T]:
    """Write the keyword-only `__init__` that scikit-learn expects, with inherited parameters."""
    return dataclass(kw_only=True, repr=False, eq=False)(cls)


@estimator
class Estimator(SurvivalCurves, RegressorMixin, Stored, BaseEstimator, ABC):
    """A linear model that is declared as an optimization problem and fitted with a certificate.

    Parameters:
        formula: Such as "y ~ bs(age, df=4) + region * income". Its terms replace the columns of X,
            and its left side is the response wherever y is not given.
        loss: A name such as "squared" or "logistic", an object from `losses`, or a convex CVXPY
            function `loss(y, fitted)` with an entry for each row, to be weighted and summed.
        terms: Further penalties: a dict from names to `Term`s. `set_params(name__lam=...)`
            changes one.
        constraints: A function from the coefficients, in the user's units, to a list or a dict
            of convex CVXPY constraints. It may take them by name, as in `b["dose"]`.
        fit_intercept: Whether to fit an intercept. It is never penalized.
        standardize: Whether the penalty sees the coefficients of columns with mean square 1.
        class_weight: For a classifier, "balanced" or a dict of weights by label.
        solver: "auto", a name from `available_solvers()`, or a `Solver`.
        solver_options: Passed to the solver.
        tol: The largest gap, KKT residual and violation that count as optimal.
        warm_start: Whether `fit` may start from the last fit. The answer is the same.

    Attributes:
        coef_, intercept_: In the user's units.
        classes_: For a classifier, the sorted labels.
        standardized_coef_: The β that the penalty sees.
        lam_, t_: Both levels: the one that was given, and the one read back.
        terms_: Both levels of each further term.
        multipliers_: The multipliers of the user's constraints, as a list or a dict.
        deviance_, null_deviance_: For a likelihood: at the fit, and with every slope 0.
        certificate_: The proof.
    """

    formula: Any = None
    loss: Any = "squared"
    terms: dict[str, Term] | None = None
    constraints: Callable[[Any], Any] | None = None
    fit_intercept: bool = True
    standardize: bool = True
    class_weight: Any = None
    solver: str | Solver = "auto"
    solver_options: dict[str, Any] | None = None
    tol: float = 1e-6
    warm_start: bool = False

    #: Whether the problem itself depends on an earlier fit to the same data.
    two_stage: ClassVar[bool] = False
    #: What its certificate rests on, if not on a dual.
    _proof: ClassVar[str | None] = None
    #: The unfitted `Tuned` that chose its level, which `infer` must repeat.
    _tuner = None  # type: Any
    #: Of an unpenalized fit to a likelihood.
    _wald = None
    #: For a warm start, the last fit's constraints as they were read.
    _reading = None  # type: Any
    _not_stored = ("_reading",)

    @sparing_threads
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> Self:
        """Solve the problem and certify the answer. `offset` is added to the linear predictor."""
        self._given_level()  # a missing level is reported before any work
        return self.fit_design(self.prepare(X, y, sample_weight, offset))

    def predict(self, X: Any, offset: Any = None) -> Any:
        """On the scale of y; lazy if X is a Dask collection. Columns are matched by name."""
        classes = getattr(self, "classes_", None)
        return self._apply(partial(get_loss(self.loss).predict, classes=classes), X, offset)

    def linear_predictor(self, X: Any, offset: Any = None) -> Any:
        """η = intercept + Xβ + offset."""
        return self._apply(np.asarray, X, offset)

    @available_if(is_classifier)
    def decision_function(self, X: Any, offset: Any = None) -> Any:
        """The linear predictor: for two classes, the log odds of the second."""
        return self._apply(get_loss(self.loss).decision, X, offset)

    @available_if(is_classifier)
    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """A column for each of `classes_`."""
        return self._apply(get_loss(self.loss).probabilities, X, offset)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """R²; accuracy for a classifier; deviance explained for a log link; Cox's concordance."""
        check_is_fitted(self)
        y = response(self.formula, X, y)
        y = self._columns.aligned(y) if isinstance(self._columns, StackedColumns) else y
        given = self.linear_predictor, y, sample_weight, offset
        y, etas, weights = rows_to_score(X, self._columns, *given)
        loss = get_loss(self.loss)
        return float(loss.score(y, loss.predict(etas, getattr(self, "classes_", None)), weights))

    def declare(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Declaration:
        """The textbook CVXPY problem on the standardized data, unsolved."""
        return self.posed(self.prepare(X, y, sample_weight, offset)).declare()

    def explain(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Summary:
        """What is recognized in the model, which solver it goes to and why, and what is proved.

        Without a level, that is for a path. Only a first stage is fitted.
        """
        return explanation.explain(self, self.prepare(X, y, sample_weight, offset))

    def sensitivity(self) -> pd.DataFrame:
        """Each budget and each entry of a constraint, with its slack and its multiplier.

        Raising its right side by ε lowers the optimum by ε times the multiplier.
        """
        check_is_fitted(self)
        return sensitivity.table(self._sensitivity, self._columns.names)

    @property
    def terms_(self) -> pd.DataFrame:
        check_is_fitted(self)
        rows = np.reshape(list(self._term_levels.values()), (-1, 2))
        return pd.DataFrame(rows, pd.Index(list(self._term_levels), name="term"), ["lam", "t"])

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return (nested_parameters(self.terms) if deep else {}) | super().get_params(deep)

    def set_params(self, **parameters: Any) -> Self:
        self.__dict__.pop("_tuner", None)
        terms = take_nested(parameters.get("terms", self.terms), parameters)
        return super().set_params(**parameters | {"terms": terms})

    def to_frame(self) -> pd.DataFrame:
        """The slopes by name, in the user's units and as the penalty sees them."""
        check_is_fitted(self)
        columns = {"coef": self.coef_.ravel(), "standardized_coef": self.standardized_coef_.ravel()}
        if ratio_name := getattr(get_loss(self.loss), "ratio_name", None):
            with np.errstate(over="ignore"):
                columns[ratio_name] = np.exp(columns["coef"])
        if self._wald is not None:
            columns |= self._wald.tests(self.coef_)
        return pd.DataFrame(columns, index=self._columns.index())

    def summary(self) -> Summary:
        """The fit, its certificate and its coefficients."""
        table, proof = self.to_frame(), self.certificate_
        zeros = int((self.coef_ == 0).sum())
        facts = {
            "rows": f"{self._n_rows:,}",
            "non-zero slopes": f"{len(table) - zeros} of {len(table)}",
        }
        if not get_loss(self.loss).squared:
            facts["loss"] = readable(getattr(self.loss, "__name__", self.loss))
        if hasattr(self, "deviance_"):
            explained = ratio(self.null_deviance_ - self.deviance_, self.null_deviance_)
            facts["deviance"] = f"{number(self.deviance_)} (null: {number(self.null_deviance_)})"
            facts["deviance explained"] = f"{explained:z.2%}"
        facts |= self._facts()
        facts |= {
            "status": f"{proof.status}, by {proof.solver} (bound: {proof.basis})",
            "primal, dual": f"{proof.primal:.10g}, {proof.dual:.10g}",
            "gap, KKT, violation": f"{proof.gap:.1e}, {proof.kkt:.1e}, {proof.violation:.1e}",
        }
        summary = Summary(type(self).__name__, facts)
        if self._wald is not None:
            self._wald.describe(summary)
        shown = self.coef_ != 0
        if self.fit_intercept and not get_loss(self.loss).relative:
            table = pd.concat([self._intercept_row(), table])[table.columns]
            table, shown = _intercepts_first(table, shown)
        note = "slopes of 0 are not shown; to_frame() has them all."
        summary.add_nonzero("Coefficients", table, shown.ravel(), note)
        if self._term_levels:
            summary.tables["Terms"] = self.terms_
        if len(self.multipliers_):
            limits = self.sensitivity()
            note = "entries that do not bind are not shown; sensitivity() has them all."
            binding = limits.pop("binding").to_numpy()
            summary.add_nonzero("Constraints", limits, binding, note)
        return summary

    # The steps of a fit, for the layers above: tuning reuses a design, and benchmarks a problem.

    def prepare(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Design:
        """Check the data, and standardize it as this estimator does."""
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        check_choice(self.warm_start, "warm_start", (True, False))
        check_choice(self.standardize, "standardize", (True, False))
        loss, weigh = get_loss(self.loss), None
        scaling = bool(self.fit_intercept) or loss.relative, bool(self.standardize)
        if is_streamed(X):
            self.require_reducible()
            X = self.stream(X, y, sample_weight, None, offset)
        if isinstance(X, Stream):
            return Design.of(X, y, sample_weight, *scaling)
        if self.class_weight is not None:
            weigh = partial(class_weights, self.class_weight)
        reading = loss.read, weigh, self.formula, loss.responses
        data = read_data(X, y, sample_weight, scaling[0], offset, *reading)
        return design_of(loss.prepare(data), *scaling)

    def stream(self, X: Any, y: Any, sample_weight: Any, groups: Any, offset: Any) -> Stream:
        """Data beyond memory, to be read as this estimator's loss takes it."""
        stream, loss = Stream(X, y, sample_weight, groups, offset), get_loss(self.loss)
        stream.reading, stream.is_read_again = Reading(prepare=loss.prepare), not loss.squared
        if loss.classifies:
            stream.read_classes(loss.read, self.class_weight)
        elif self.class_weight is not None:
            class_weights(self.class_weight, np.zeros(0), None, None)  # says that it needs classes
        return stream

    def require_reducible(self) -> None:
        """Refuse, before data beyond memory is read, a model that needs the rows themselves."""
        pilot = getattr(self, "pilot", None)
        if not ((loss := get_loss(self.loss)).squared or isinstance(loss, RowLoss)):
            raise ValueError(NEEDS_ROWS)
        if self.formula is not None:
            raise ValueError(
                "A formula learns its knots and levels from rows in memory. Beyond memory, compute "
                "its columns with Dask, and give their terms as groups."
            )
        shared = attrgetter("fit_intercept", "class_weight")
        if isinstance(pilot, Estimator) and (*shared(pilot), get_loss(pilot.loss)) == (
            *shared(self),
            loss,
        ):
            pilot.require_reducible()
        elif hasattr(pilot, "fit"):
            raise ValueError(
                "This pilot needs every row in memory. Beyond memory, give its coefficients, or an "
                "untuned convexreg estimator with the same fit_intercept, loss and class_weight."
            )

    @abstractmethod
    def problem(self, design: Design) -> Problem:
        """The model on this design, at no particular level."""

    def posed(self, design: Design) -> Problem:
        """The problem at this estimator's own level."""
        return self._at_own_level(self.problem(design))

    def varying(self, design: Design, over: str | None) -> Problem:
        """The problem whose varied term is the further one `over`, or else the estimator's own."""
        if over is None:
            return self.problem(design)
        check_choice(over, "over", tuple(term_names(self)))
        model = copy(self).set_params(**{f"{over}__lam": 0.0})  # whatever level it had is replaced
        return self._at_own_level(model.problem(design)).over(over)

    @property
    def leading_term(self) -> str | None:
        """For a model with no penalty of its own, the term that paths and tuning run over."""
        return None

    def prices(self, over: str | None) -> dict[str, float]:
        """The levels that grow with the total weight, as the loss does, while `over` is tuned."""
        levels = {"lam": 0.0 if over == "lam" else getattr(self, "lam", None)}
        levels |= {f"{name}__lam": term.lam for name, term in (self.terms or {}).items()}
        return {name: level for name, level in levels.items() if level is not None}

    def levels(self, problem: Problem, name: str, values: Floats) -> tuple[Form, Floats]:
        """The form and its levels, for values of the parameter `name`."""
        if name == "s":
            return "t", fitting.resolve_shares(problem, values)
        return ("lam" if name == "lam" else "t"), values

    def settings(self) -> fitting.Settings:
        tol = check_number(self.tol, "tol", open_below=True)
        return fitting.Settings(self.solver, dict(self.solver_options or {}), tol)

    def solve(self, problem: Problem, form: Form, levels: Floats) -> fitting.Result:
        """Certified solutions at these levels, by this estimator's solver."""
        return fitting.solve(problem.at(form), levels, self.settings())

    def fit_design(self, design: Design) -> Self:
        problem, (name, value) = self.problem(design), self._given_level()
        form, levels = self.levels(problem, name, np.array([value]))
        if self.warm_start and np.shape(getattr(self, "coef_", ())) == (design.p,):
            problem.known["start"] = ratio(self.coef_, problem.design.to_user), self.lam_
        self._store(self.solve(problem, form, levels))
        if self.warm_start and problem.constraints:
            self._reading = problem.constraints.reading
        return self

    @abstractmethod
    def _given_level(self) -> tuple[str, float]:
        """The name and the value of the parameter that sets the level."""

    def _automatic_solvers(self, problem: Problem, points: int) -> list[Solver]:
        """Those that "auto" considers, in its order."""
        return list(fitting.procedure_for(problem).automatic_solvers(problem, points))

    def _at_own_level(self, problem: Problem) -> Problem:
        name, value = self._given_level()
        form, levels = self.levels(problem, name, np.array([value]))
        return problem.at(form, float(levels[0]))

    def _assemble(
        self, design: Design, penalty: Penalty, kind: type[P], implied: Any = None, **fields: Any
    ) -> P:
        """Every estimator's problem is made here, so that none can drop a part of the model."""
        loss, terms, constraints = get_loss(self.loss), {}, None
        if self.terms is not None:
            terms = read_terms(self.terms, design, self.__dataclass_fields__)  # type: ignore[attr-defined]
        if self.constraints is not None or implied is not None:
            constraints = Constraints(self.constraints, design, implied, self._reading)
        parts = (Term(penalty), *terms.values()), loss, constraints, tuple(terms)
        problem = kind(design, *parts, **fields)
        if isinstance(loss, CustomLoss) and (factor := problem.risk.multiple_of_squared):
            loss = replace(loss, squared=True, multiple=factor)
            return replace(problem, design=design.reweighted(factor), loss=loss)
        return problem

    def _store(self, result: fitting.Result) -> None:
        problem, solution, design = result.problem, result.solution, result.problem.design
        for index, name in enumerate(problem.names, 1):
            if problem.terms[index].t == 0:
                result.assessment.lams[0, index] = self._least_multiplier(result, name)
        coefs, intercepts = result.coefficients()
        self.coef_ = coefs[0]
        self.intercept_: Any = float(intercepts[0]) if intercepts.ndim == 1 else intercepts[0]
        self.standardized_coef_ = design.columns.shaped(solution.beta[0] * (design.to_user > 0))
        self.lam_, self.t_ = float(result.assessment.lam[0]), float(result.assessment.penalty[0])
        self.certificate_ = result.certificate()
        if problem.loss.relative:
            self._baseline = estimate_baseline(result, self.coef_)
        if not self.lam_ > 0:  # NaN for a subset, whose slopes are not shrunk either
            design.columns.warn_of_absent_levels()
        limited = problem.constraints or problem.form == "t" or not problem.plain
        self.multipliers_, self._sensitivity = [], sensitivity.entries(result) if limited else []
        if problem.constraints and solution.duals is not None:
            self.multipliers_ = problem.constraints.pack(
                problem.constraints.split(solution.duals[0])
            )
        self._term_levels = {
            name: (result.assessment.lams[0, term], result.assessment.values[0, term])
            for term, name in enumerate(problem.names, 1)
        }
        if problem.risk.smooth or self._wald is not None:
            self._wald = None if self.two_stage else self._standard_errors(result)
        if isinstance(problem.loss, SmoothLoss):
            self.deviance_, self.null_deviance_ = float(result.deviance()[0]), result.null_deviance
        elif "deviance_" in self.__dict__:
            del self.deviance_, self.null_deviance_
        self._columns, self._n_rows = design.columns, design.n // design.n_responses
        labels = design.columns.inputs
        self.n_features_in_ = design.columns.count if labels is None else len(labels)
        self.__dict__.pop("classes_", None)
        if design.classes is not None:
            self.classes_ = design.classes
        self.__dict__.pop("feature_names_in_", None)
        if labels is not None and all(isinstance(label, str) for label in labels):
            self.feature_names_in_ = np.array(labels, dtype=object)

    def _apply(self, link: Callable[[Floats], Any], X: Any, offset: Any) -> Any:
        check_is_fitted(self)
        return predict(
            X, self._columns, type(self).__name__, self.coef_.T, self.intercept_, offset, link
        )

    def _standard_errors(self, result: fitting.Result) -> StandardErrors | None:
        posed = result.problem.at(result.problem.form, result.levels[0])
        return StandardErrors.of(result) if is_unpenalized(posed) else None

    def _least_multiplier(self, result: fitting.Result, term: str) -> float:
        """At t = 0 every large multiplier is valid, and only the varied term's is the least."""
        along = result.problem.at(result.problem.form, result.levels[0]).over(term)
        return float(self.solve(along, "t", np.zeros(1)).assessment.lam[0])

    @property
    def _given_loss(self) -> Any:
        return self.loss

    def _facts(self) -> dict[str, str]:
        return {}

    def _intercept_row(self) -> pd.DataFrame:
        row = pd.DataFrame({"coef": self.intercept_}, self._columns.index(["(intercept)"]))
        return row if self._wald is None else row.assign(**self._wald.tests(self.intercept_))

    def __sklearn_tags__(self) -> Tags:
        return with_loss(super().__sklearn_tags__(), self.loss)


def _intercepts_first(table: pd.DataFrame, shown: Any) -> tuple[pd.DataFrame, Any]:
    """Move each intercept, from the top of the table, to the head of its response's slopes."""
    shown = np.atleast_2d(shown)
    slopes = len(shown) + np.arange(shown.size).reshape(shown.shape)
    order = np.column_stack([np.arange(len(shown)), slopes]).ravel()
    return table.iloc[order], np.insert(shown, 0, True, axis=1)
