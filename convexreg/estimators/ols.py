"""Ordinary least squares, with its classical inference and collinearity diagnostics."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from convexreg import fitting
from convexreg.arrays import Floats, ratio
from convexreg.design import Design
from convexreg.estimators.base import Estimator, estimator
from convexreg.estimators.terms import term_names
from convexreg.losses import get_loss
from convexreg.model import Declaration, Problem
from convexreg.penalties import Elastic
from convexreg.summary import Summary, number

MAX_CORRELATED_COLUMNS = 1000
MAX_EXTENDED_ENTRIES = 200_000


@estimator
class OLS(Estimator):
    """min ½ Σ wᵢ (yᵢ − β₀ − xᵢ'β)²; where many β do that, the one of least norm.

    Standard errors are NaN for a coefficient that the data do not determine, and with
    constraints, terms or another loss, where the classical formulas fail.

    Attributes:
        rank_: The rank of the centred columns.
        df_resid_, sigma_, r_squared_: The residual degrees of freedom and standard deviation; R².
        std_errors_, t_scores_, p_values_: For the slopes.
        intercept_std_error_: For the intercept.
        vif_: The variance inflation factors.
        correlations_: Between the columns, for up to 1,000 of them.
    """

    def problem(self, design: Design) -> Problem:
        # The least-norm solution is the end of the ridge path.
        return self._assemble(design, Elastic.ridge(np.ones(design.p)), Problem)

    @property
    def leading_term(self) -> str | None:
        return next(iter(term_names(self)), None)

    def declare(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Declaration:
        design = self.prepare(X, y, sample_weight, offset)
        return self._assemble(design, Elastic.none(design.p), Problem).declare()

    def to_frame(self) -> pd.DataFrame:
        frame = super().to_frame().assign(**self._tests(self.coef_, self.std_errors_))
        return frame.assign(vif=self.vif_)

    def summary(self) -> Summary:
        summary = super().summary()
        if (correlations := self.correlations_) is not None and 1 < len(correlations) <= 10:
            summary.tables["Correlations"] = correlations.round(3)
        elif correlations is not None and len(correlations) > 1:
            pairs = correlations.where(np.triu(np.ones(correlations.shape, bool), 1)).stack()
            strongest = pairs.dropna().sort_values(key=abs, ascending=False).head(10)
            summary.tables["Strongest correlations"] = strongest.round(3).to_frame("correlation")
        if not self._classical:
            summary.notes.append(
                "The classical standard errors do not hold under constraints, with further terms "
                "or for another loss."
            )
        elif self.rank_ < len(self.coef_):
            summary.notes.append(
                f"The columns have rank {self.rank_} of {len(self.coef_)}, so the solution is not "
                "unique. This one has the least norm."
            )
        return summary

    @property
    def _classical(self) -> bool:
        return self.constraints is None and not self.terms and get_loss(self.loss).squared

    def _given_level(self) -> tuple[str, float]:
        return "lam", 0.0

    def _store(self, result: fitting.Result) -> None:
        super()._store(result)
        design = result.problem.design
        spectrum, centred = design.spectrum, design.centred
        loss = float(result.residual_squares()[0]) / 2
        if self._classical:
            loss = spectrum.least_loss  # the same, without the cancellation in y − Xβ
            self._recover_last_digits(design)
        self.t_, self.rank_ = 0.0, spectrum.rank
        self.df_resid_ = design.n - spectrum.rank - design.fit_intercept
        rss = 2 * loss / result.problem.loss.multiple
        self.sigma_ = (rss / self.df_resid_) ** 0.5 if self.df_resid_ > 0 else np.nan
        self.r_squared_ = 1 - loss / design.null_loss if design.null_loss else np.nan

        # A combination of the unit columns' coefficients is estimable if it lies in the row space.
        root = spectrum.vectors / spectrum.values[:, None]
        estimable = (spectrum.vectors**2).sum(axis=0) > 1 - 1e-9
        self.vif_ = np.where(estimable, (root**2).sum(axis=0), np.inf)
        sigma = self.sigma_ if self._classical else np.nan
        to_user = design.to_user * design.inverse_norms
        self.std_errors_ = sigma * np.sqrt(np.where(estimable, self.vif_, np.nan)) * to_user
        _, self.t_scores_, self.p_values_ = self._tests(self.coef_, self.std_errors_).values()
        means = centred.means * to_user
        self.intercept_std_error_ = np.nan
        if design.fit_intercept and np.sum((spectrum.vectors @ means) ** 2) >= (1 - 1e-9) * (
            means @ means
        ):
            variance = 1 / centred.total_weight + np.sum((root @ means) ** 2)
            self.intercept_std_error_ = sigma * variance**0.5

        self._correlations = None
        if design.p <= MAX_CORRELATED_COLUMNS:
            factor = spectrum.values[:, None] * spectrum.vectors
            self._correlations = factor.T @ factor

    def _recover_last_digits(self, design: Design) -> None:
        """Undo the rounding of centring, by one correction from residuals in extended precision."""
        data, values = design.data, design.spectrum.values
        if data is None or not isinstance(data.X, np.ndarray) or data.X.size > MAX_EXTENDED_ENTRIES:
            return
        if not len(values) or values[0] > 1e6 * values[-1]:  # the correction would be noise
            return
        X, centred = data.X.astype(np.longdouble), design.centred
        pull = (data.y - X @ self.coef_ - self.intercept_) * centred.root_weights**2
        unit = design.multiplier * design.inverse_norms
        step = (
            design.spectrum.solve_normal((pull @ (X - centred.means) * unit).astype(float)) * unit
        )
        self.coef_ = self.coef_ + step
        if design.fit_intercept:
            self.intercept_ += float(pull.sum() / centred.total_weight - centred.means @ step)

    @property
    def correlations_(self) -> pd.DataFrame | None:
        if self._correlations is None:
            return None
        return pd.DataFrame(self._correlations, self._columns.names, self._columns.names)

    def _tests(self, coefs: Floats, errors: Floats) -> dict[str, Floats]:
        scores = ratio(coefs, errors, np.nan)
        tails = 2 * stdtr(max(self.df_resid_, 1), -np.abs(scores))
        return {"std_error": errors, "t_score": scores, "p_value": tails}

    def _facts(self) -> dict[str, str]:
        return {
            "R²": number(self.r_squared_),
            "residual std. error": f"{number(self.sigma_)} on {self.df_resid_} degrees of freedom",
        }

    def _intercept_row(self) -> pd.DataFrame:
        tests = self._tests(np.array([self.intercept_]), np.array([self.intercept_std_error_]))
        return super()._intercept_row().assign(**tests)
