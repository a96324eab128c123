"""Ordinary least squares, with its classical inference and collinearity diagnostics."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from convexreg import fitting
from convexreg.arrays import Floats, ratio
from convexreg.design import Design, iterative
from convexreg.estimators.base import Estimator, estimator
from convexreg.estimators.information import SquaresInformation, is_least_squares
from convexreg.estimators.standard_errors import wald_tests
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
    constraints, terms or a loss that is no likelihood, where the classical formulas fail. So are
    they and `vif_` for a sparse X too large to factor, and then `rank_` too unless it is full.

    Attributes:
        rank_: The rank of the centred columns.
        df_resid_, sigma_, r_squared_: The residual degrees of freedom and standard deviation; R².
            For a likelihood, `sigma_` is the root of the dispersion, and the scores are z scores
            if that is known to be 1.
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
        return frame.assign(vif=np.resize(self.vif_, len(frame)))

    def summary(self) -> Summary:
        summary = super().summary()
        if (correlations := self.correlations_) is not None and 1 < len(correlations) <= 10:
            summary.tables["Correlations"] = correlations.round(3)
        elif correlations is not None and len(correlations) > 1:
            pairs = correlations.where(np.triu(np.ones(correlations.shape, bool), 1)).stack()
            strongest = pairs.dropna().sort_values(key=abs, ascending=False).head(10)
            summary.tables["Strongest correlations"] = strongest.round(3).to_frame("correlation")
        if not self._classical and self._wald is None:
            if (table := summary.tables.get("Coefficients")) is not None:
                summary.tables["Coefficients"] = table.dropna(axis=1, how="all")
            summary.notes.append(
                "The classical standard errors do not hold under constraints, with further terms "
                "or for this loss. infer() gives valid ones."
            )
        elif np.isinf(self.vif_).any():
            rank = f"rank {self.rank_} of" if self.rank_ >= 0 else "a rank below"
            summary.notes.append(
                f"The columns have {rank} {len(self.vif_)}, so the solution is not unique. This "
                "one has the least norm."
            )
        if np.isnan(self.vif_).any():
            summary.notes.append("X is too large for the factor that standard errors need.")
        return summary

    @property
    def _classical(self) -> bool:
        return self.constraints is None and not self.terms and is_least_squares(get_loss(self.loss))

    def _given_level(self) -> tuple[str, float]:
        return "lam", 0.0

    def _store(self, result: fitting.Result) -> None:
        super()._store(result)
        whole = result.problem.design
        design = whole.shared
        factored = self._store_collinearity(design)
        loss: Any = float(result.residual_squares()[0]) / 2
        null_loss: Any = design.null_loss
        if whole is not design:
            residuals = whole.response - whole.fitted(result.solution.beta[0])
            tables = np.reshape([residuals, whole.response], (2, whole.n_responses, -1))
            loss, null_loss = np.vecdot(tables, tables) / 2
        elif self._classical and factored:
            loss = design.spectrum.least_loss  # the same, without the cancellation in y − Xβ
            self._recover_last_digits(design)
        self.t_, self.df_resid_ = 0.0, design.n - self.rank_ - design.fit_intercept
        rss = 2 * loss / result.problem.loss.multiple
        self.sigma_ = (rss / (self.df_resid_ if self.df_resid_ > 0 else np.nan)) ** 0.5
        self.r_squared_ = 1 - ratio(loss, null_loss, np.nan)[()]

        errors = np.full(1 + design.p, np.nan)
        if factored and self._classical:
            errors = SquaresInformation(design).unit_errors() * result.problem.loss.multiple**0.5
        errors = np.multiply.outer(self.sigma_, errors)
        if self._wald is not None:
            errors, self.sigma_ = self._wald.errors, self._wald.dispersion**0.5
        self.intercept_std_error_, self.std_errors_ = errors[..., 0][()], errors[..., 1:]
        tests = self._tests(self.coef_, self.std_errors_).values()
        _, self.t_scores_, self.p_values_ = map(whole.columns.shaped, tests)

    def _store_collinearity(self, design: Design) -> bool:
        """Says whether that took a factor of X, as it does unless X is sparse and large."""
        self.rank_: Any = design.max_rank
        self._correlations = None
        if iterative.patience(design) and (design.p > design.n or not design.factor_fits):
            known, dependent = iterative.has_max_rank(design), design.dependent_columns
            self.vif_ = np.full(design.p, np.nan)
            self.vif_[[] if dependent is None else dependent] = np.inf
            if not design.factor_fits or (known and np.isinf(self.vif_).all()):
                self.rank_ = self.rank_ if known else np.nan
                return False
        spectrum = design.spectrum
        self.rank_, self.vif_ = spectrum.rank, SquaresInformation(design).inflation
        if design.p <= MAX_CORRELATED_COLUMNS:
            factor = spectrum.values[:, None] * spectrum.vectors
            self._correlations = factor.T @ factor
        return True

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
        names = self._columns.shared.names
        return pd.DataFrame(self._correlations, names, names)

    def _tests(self, coefs: Floats, errors: Floats) -> dict[str, Floats]:
        return wald_tests(coefs, errors, self.df_resid_ if self._wald is None else self._wald.df)

    def _facts(self) -> dict[str, str]:
        if self._wald is not None:
            return {}
        shares, sigmas = (
            ", ".join(map(number, np.ravel(v))) for v in (self.r_squared_, self.sigma_)
        )
        return {
            "R²": shares,
            "residual std. error": f"{sigmas} on {self.df_resid_} degrees of freedom",
        }

    def _intercept_row(self) -> pd.DataFrame:
        tests = self._tests(np.array([self.intercept_]), np.array([self.intercept_std_error_]))
        return super()._intercept_row().assign(**tests)
