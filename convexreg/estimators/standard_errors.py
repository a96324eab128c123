"""The standard errors that an unpenalized fit reports, and their tests."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtr

from convexreg import fitting
from convexreg.arrays import Floats, ratio
from convexreg.estimators.information import Information
from convexreg.storage import Stored
from convexreg.summary import Summary, number

# With more columns the information would cost more than the fit. `infer` still computes it.
MAX_COLUMNS = 3000


@dataclass(frozen=True)
class StandardErrors(Stored):
    """Of a fit to a likelihood: the intercept's and then the slopes', in a row for any class."""

    errors: Floats
    #: Infinite where the dispersion is known.
    df: float
    dispersion: float
    #: Whether the columns were chosen on the same data.
    selected: bool

    @classmethod
    def of(cls, result: fitting.Result, selected: bool = False) -> StandardErrors | None:
        design = result.problem.design
        columns = np.flatnonzero(result.solution.beta[0] if selected else design.to_user)
        if not (result.problem.risk.smooth and 0 < len(columns) <= MAX_COLUMNS):
            return None
        information = Information.at(result, columns)
        errors = found = information.unit_errors() * information.dispersion**0.5
        if design.n_responses == 1:
            errors = np.full(1 + design.p, np.nan)
            errors[[0, *columns + 1]] = found
        return cls(errors, information.df, information.dispersion, selected)

    def tests(self, coefs: Any) -> dict[str, Floats]:
        """Of `coef_`, or of `intercept_`, which has an axis less."""
        part = slice(1, None) if np.ndim(coefs) == self.errors.ndim else slice(1)
        return wald_tests(coefs, self.errors[..., part], self.df)

    def describe(self, summary: Summary) -> None:
        if self.df < np.inf:
            summary.facts["dispersion"] = (
                f"{number(self.dispersion)} on {self.df} degrees of freedom"
            )
        if self.selected:
            summary.notes.append(
                "The p-values ignore the selection, so are too small. infer() gives valid ones."
            )


def wald_tests(coefs: Floats, errors: Floats, df: float) -> dict[str, Floats]:
    """Columns for a table: with t scores, or z scores if `df` is infinite."""
    scores = ratio(np.ravel(coefs), errors := np.ravel(errors), np.nan)
    tails = 2 * stdtr(max(df, 1), -np.abs(scores))
    return {"std_error": errors, "t_score" if df < np.inf else "z_score": scores, "p_value": tails}
