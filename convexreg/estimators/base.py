"""What every estimator does: prepare the data, state a problem, solve it, report."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from convexreg import fitting
from convexreg.arrays import Floats
from convexreg.design import Design, is_streamed
from convexreg.design.prediction import predict, rows_to_score
from convexreg.estimators.parameters import check_choice, check_count, check_levels, check_number
from convexreg.path import Path
from convexreg.penalties import Penalty
from convexreg.problem import Constraints, Declaration, Form, Loss, Problem
from convexreg.problem.concave import ConcaveProblem
from convexreg.problem.losses import NEEDS_ROWS
from convexreg.solvers import Solver
from convexreg.storage import Stored
from convexreg.summary import Summary, number

T = TypeVar("T")


@dataclass_transform(kw_only_default=True, eq_default=False)
def estimator(cls: type[T]) -> type[T]:
    """Write the keyword-only `__init__` that scikit-learn expects, with inherited parameters."""
    return dataclass(kw_only=True, repr=False, eq=False)(cls)


@estimator
class Estimator(RegressorMixin, Stored, BaseEstimator, ABC):
    """A linear model that is declared as an optimization problem and fitted with a certificate.

    Parameters:
        constraints: A function from the coefficients, in the user's units, to a list of convex
            CVXPY constraints.
        fit_intercept: Whether to fit an intercept. It is never penalized.
        standardize: Whether the penalty sees the coefficients of columns with mean square 1.
        solver: "auto", a name from `available_solvers()`, or a `Solver`.
        solver_options: Passed to the solver.
        tol: The largest gap, KKT residual and violation that count as optimal.

    Attributes:
        coef_, intercept_: In the user's units.
        standardized_coef_: The β that the penalty sees.
        lam_, t_: Both levels: the one that was given, and the one read back.
        multipliers_: The multipliers of the user's constraints, one entry for each.
        certificate_: The proof.
    """

    constraints: Callable[[Any], Any] | None = None
    fit_intercept: bool = True
    standardize: bool = True
    solver: str | Solver = "auto"
    solver_options: dict[str, Any] | None = None
    tol: float = 1e-6

    #: Whether the problem itself depends on an earlier fit to the same data.
    two_stage: ClassVar[bool] = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve the problem and certify the answer."""
        self._given_level()  # a missing level is reported before any work
        return self.fit_design(self.prepare(X, y, sample_weight))

    def predict(self, X: Any) -> Any:
        """The fitted values; lazy if X is a Dask collection. Columns are matched by name."""
        check_is_fitted(self)
        return predict(X, self._columns, type(self).__name__, self.coef_, self.intercept_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², with the rows paired as in `fit`."""
        y, fitted, weights = rows_to_score(X, self.predict(X), y, sample_weight)
        return r2_score(y, fitted, sample_weight=weights)

    def declare(self, X: Any, y: Any, sample_weight: Any = None) -> Declaration:
        """The textbook CVXPY problem on the standardized data, unsolved."""
        return self.posed(self.prepare(X, y, sample_weight)).declare()

    def to_frame(self) -> pd.DataFrame:
        """The slopes by name, in the user's units and as the penalty sees them."""
        check_is_fitted(self)
        columns = {"coef": self.coef_, "standardized_coef": self.standardized_coef_}
        return pd.DataFrame(columns, index=self._columns.names)

    def summary(self) -> Summary:
        """The fit, its certificate and its coefficients."""
        table, proof = self.to_frame(), self.certificate_
        zeros = int((self.coef_ == 0).sum())
        facts = {
            "rows": f"{self._n_rows:,}",
            "non-zero slopes": f"{len(table) - zeros} of {len(table)}",
        }
        facts |= self._facts()
        facts |= {
            "status": f"{proof.status}, by {proof.solver} (bound: {proof.basis})",
            "primal, dual": f"{proof.primal:.10g}, {proof.dual:.10g}",
            "gap, KKT, violation": f"{proof.gap:.1e}, {proof.kkt:.1e}, {proof.violation:.1e}",
        }
        summary = Summary(type(self).__name__, facts)
        if len(table) > 30 and zeros:
            table = table[self.coef_ != 0]
            summary.notes.append(f"{zeros:,} slopes of 0 are not shown; to_frame() has them all.")
        if self.fit_intercept:
            table = pd.concat([self._intercept_row(), table])[table.columns]
        summary.tables["Coefficients"] = table
        for index, values in enumerate(self.multipliers_):
            text = np.array2string(
                np.asarray(values), precision=6, threshold=12, max_line_width=999
            )
            facts[f"multiplier {index}"] = text
        return summary

    # The steps of a fit, for the layers above: tuning reuses a design, and benchmarks a problem.

    def prepare(self, X: Any, y: Any, sample_weight: Any = None) -> Design:
        """Check the data, and standardize it as this estimator does."""
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        check_choice(self.standardize, "standardize", (True, False))
        if is_streamed(X):
            self.require_reducible()
        return Design.of(X, y, sample_weight, bool(self.fit_intercept), bool(self.standardize))

    def require_reducible(self) -> None:
        """Refuse, before data beyond memory is read, a model that needs the rows themselves."""
        pilot = getattr(self, "pilot", None)
        if getattr(self, "loss", None) is not None:
            raise ValueError(NEEDS_ROWS)
        if isinstance(pilot, Estimator) and pilot.fit_intercept == self.fit_intercept:
            pilot.require_reducible()
        elif hasattr(pilot, "fit"):
            raise ValueError(
                "This pilot needs every row in memory. Beyond memory, give its coefficients, or an "
                "untuned convexreg estimator with the same fit_intercept."
            )

    @abstractmethod
    def problem(self, design: Design) -> Problem:
        """The model on this design, at no particular level."""

    def posed(self, design: Design) -> Problem:
        """The problem at this estimator's own level."""
        problem = self.problem(design)
        name, value = self._given_level()
        form, levels = self.levels(problem, name, np.array([value]))
        return problem.at(form, float(levels[0]))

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
        self._store(self.solve(problem, *self.levels(problem, name, np.array([value]))))
        return self

    @abstractmethod
    def _given_level(self) -> tuple[str, float]:
        """The name and the value of the parameter that sets the level."""

    def _constraints(self, design: Design) -> Constraints | None:
        return None if self.constraints is None else Constraints(self.constraints, design)

    def _store(self, result: fitting.Result) -> None:
        problem, solution, design = result.problem, result.solution, result.problem.design
        coefs, intercepts = result.coefficients()
        self.coef_, self.intercept_ = coefs[0], float(intercepts[0])
        self.standardized_coef_ = solution.beta[0] * (design.to_user > 0)
        self.lam_, self.t_ = float(result.assessment.lam[0]), float(result.assessment.penalty[0])
        self.certificate_ = result.certificate()
        if not self.lam_ > 0:  # NaN for a subset, whose slopes are not shrunk either
            design.columns.warn_of_absent_levels()
        self.multipliers_ = []
        if problem.constraints and solution.duals is not None:
            self.multipliers_ = problem.constraints.split(solution.duals[0])
        self._columns, self._n_rows = design.columns, design.n
        self.n_features_in_, labels = design.columns.count, design.columns.labels
        self.__dict__.pop("feature_names_in_", None)
        if labels is not None and all(isinstance(label, str) for label in labels):
            self.feature_names_in_ = np.array(labels, dtype=object)

    def _facts(self) -> dict[str, str]:
        return {}

    def _intercept_row(self) -> pd.DataFrame:
        return pd.DataFrame({"coef": [self.intercept_]}, index=["(intercept)"])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@estimator
class Shrinkage(Estimator):
    """An estimator with a penalty P, in the penalized or the constrained form.

    Parameters:
        lam: Solve min f(β) + lam·P(β).
        t: Solve min f(β) subject to P(β) ≤ t.
        s: The same with t = s·t₀, where t₀ is the penalty of the unpenalized fit.
        penalty_weights: One weight for each column, as a list or by name. 0 leaves a column
            free, and infinity excludes it.
    """

    lam: float | None = None
    t: float | None = None
    s: float | None = None
    penalty_weights: Any = None

    #: Why there is no constrained form, for an estimator that has none.
    penalized_only: ClassVar[str | None] = None

    def path(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        lams: Any = None,
        ts: Any = None,
        ss: Any = None,
        n_points: int = 100,
        min_ratio: float | None = None,
    ) -> Path:
        """Certified fits at the given `lams`, `ts` or shares `ss`; the estimator is unchanged.

        Without those, at `n_points` log-spaced λ from the null fit down to `min_ratio` of its λ.
        """
        given = {n: v for n, v in (("lam", lams), ("t", ts), ("s", ss)) if v is not None}
        if len(given) > 1:
            raise ValueError("Give only one of lams, ts and ss.")
        given = {name: check_levels(values, f"{name}s") for name, values in given.items()}
        problem = self.problem(self.prepare(X, y, sample_weight))
        if not given:
            return Path(self.solve(problem, "lam", self.grid(problem, n_points, min_ratio)))
        return Path(self.solve(problem, *self.levels(problem, *given.popitem())))

    def grid(self, problem: Problem, n_points: int = 100, min_ratio: float | None = None) -> Floats:
        """The automatic grid of λ, the largest first."""
        check_count(n_points, "n_points")
        if min_ratio is not None:
            check_number(min_ratio, "min_ratio", most=1, open_below=True)
        return fitting.lam_grid(problem, n_points, min_ratio)

    def problem(self, design: Design) -> Problem:
        design, weights = design.excluding(self._weights(design))
        penalty = self._penalty(design, weights)
        kind = Problem if penalty.convex else ConcaveProblem
        return kind(design, penalty, self._loss(design), self._constraints(design))

    def levels(self, problem: Problem, name: str, values: Floats) -> tuple[Form, Floats]:
        if name != "lam" and self.penalized_only:
            raise ValueError(f"{type(self).__name__} takes lam, not {name}: {self.penalized_only}.")
        return super().levels(problem, name, values)

    @abstractmethod
    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        """P, given one finite weight for each column."""

    def _loss(self, design: Design) -> Loss | None:
        return None

    def _weights(self, design: Design) -> Floats:
        if self.penalty_weights is None:
            return np.ones(design.p)
        weights = np.array(
            design.columns.spread(self.penalty_weights, "penalty_weights", 1.0), float
        )
        if weights.ndim != 1 or not (weights >= 0).all():
            raise ValueError("penalty_weights must be non-negative numbers, one for each column.")
        return weights

    def _given_level(self) -> tuple[str, float]:
        given = [name for name in ("lam", "t", "s") if getattr(self, name) is not None]
        if len(given) != 1:
            name = type(self).__name__
            raise ValueError(
                f"{name} needs exactly one of lam, t and s; got {' and '.join(given) or 'none'}. "
                f"Write {name}(lam=...) for the penalized form, {name}(t=...) or {name}(s=...) "
                f"for the constrained form, or Tuned({name}()) to choose the level from the data."
            )
        return given[0], check_number(getattr(self, given[0]), given[0])

    def _facts(self) -> dict[str, str]:
        given = "lam" if self.lam is not None else "t"
        return {
            "form": "penalized" if given == "lam" else "constrained",
            "λ": number(self.lam_) + ("" if given == "lam" else " (the budget's multiplier)"),
            "t": number(self.t_) + (" (the penalty at the fit)" if given == "lam" else ""),
        }
