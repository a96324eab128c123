"""What an estimator keeps of a result, and how it reports that."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from convexreg import fitting
from convexreg.arrays import ratio
from convexreg.estimators import sensitivity
from convexreg.estimators.information import is_unpenalized
from convexreg.estimators.standard_errors import StandardErrors
from convexreg.estimators.supervised import Supervised
from convexreg.estimators.survival import estimate_baseline
from convexreg.losses import SmoothLoss, get_loss
from convexreg.summary import Summary, number, readable

#: The attributes that only some fits have.
OPTIONAL = ("feature_names_in_", "classes_", "deviance_", "null_deviance_")


class Fitted(Supervised):
    """The attributes that end in an underscore, and the tables made from them."""

    loss: Any
    fit_intercept: bool

    #: Whether the problem itself depends on an earlier fit to the same data.
    two_stage: ClassVar[bool] = False
    #: Of an unpenalized fit to a likelihood.
    _wald: StandardErrors | None = None

    def to_frame(self) -> pd.DataFrame:
        """The slopes by name, in the user's units and as the penalty sees them."""
        check_is_fitted(self)
        columns = {"coef": self.coef_.ravel(), "standardized_coef": self.standardized_coef_.ravel()}
        if isinstance(loss := get_loss(self.loss), SmoothLoss) and loss.ratio_name:
            with np.errstate(over="ignore"):
                columns[loss.ratio_name] = np.exp(columns["coef"])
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

    def _store(self, result: fitting.Result) -> None:
        problem, solution, design = result.problem, result.solution, result.problem.design
        for index, name in enumerate(problem.names, 1):
            if problem.terms[index].t == 0:
                result.assessment.lams[0, index] = self._least_multiplier(result, name)
        for name in (*OPTIONAL, "_baseline", "_wald"):
            self.__dict__.pop(name, None)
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
        if problem.risk.smooth and not self.two_stage:
            self._wald = self._standard_errors(result)
        if isinstance(problem.loss, SmoothLoss):
            self.deviance_, self.null_deviance_ = float(result.deviance()[0]), result.null_deviance
        self._columns, self._n_rows = design.columns, design.n // design.n_responses
        labels = design.columns.inputs
        self.n_features_in_ = design.columns.count if labels is None else len(labels)
        if design.classes is not None:
            self.classes_ = design.classes
        if labels is not None and all(issubclass(kind, str) for kind in set(map(type, labels))):
            self.feature_names_in_ = np.array(labels, dtype=object)

    def _standard_errors(self, result: fitting.Result) -> StandardErrors | None:
        posed = result.problem.at(result.problem.form, result.levels[0])
        return StandardErrors.of(result) if is_unpenalized(posed) else None

    def _facts(self) -> dict[str, str]:
        return {}

    def _intercept_row(self) -> pd.DataFrame:
        row = pd.DataFrame({"coef": self.intercept_}, self._columns.index(["(intercept)"]))
        return row if self._wald is None else row.assign(**self._wald.tests(self.intercept_))

    @abstractmethod
    def _least_multiplier(self, result: fitting.Result, term: str) -> float:
        """At t = 0 every large multiplier is valid, and only the varied term's is the least."""


def _intercepts_first(table: pd.DataFrame, shown: Any) -> tuple[pd.DataFrame, Any]:
    """Move each intercept, from the top of the table, to the head of its response's slopes."""
    shown = np.atleast_2d(shown)
    slopes = len(shown) + np.arange(shown.size).reshape(shown.shape)
    order = np.column_stack([np.arange(len(shown)), slopes]).ravel()
    return table.iloc[order], np.insert(shown, 0, True, axis=1)
