"""What `infer` returns."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from scipy.stats import false_discovery_control

from convexreg.arrays import Floats, Mask, ratio
from convexreg.estimators.standard_errors import wald_tests
from convexreg.inference.truncated import Truncated
from convexreg.parameters import check_choice, check_number
from convexreg.plots.inference import MAX_INTERVALS, intervals
from convexreg.storage import Stored
from convexreg.summary import SHORT_TABLE, WIDTH, Reported, Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ADJUSTMENTS = {
    "bonferroni": "Bonferroni's rule",
    "holm": "Holm's rule",
    "bh": "Benjamini and Hochberg's rule",
    "by": "Benjamini and Yekutieli's rule",
}
TITLES = {
    "selective": "Selective inference",
    "debiased": "Debiased inference",
    "split": "Inference on held-out rows",
    "wald": "Wald inference",
}


@dataclass(repr=False, eq=False)
class Inference(Reported, Stored):
    """Estimates with intervals and p-values, in the user's units.

    Attributes:
        method: The one that was used: "selective", "debiased", "split" or "wald".
        coef, std_error: By column name. For "selective" the standard error ignores the selection.
        df: The degrees of freedom of the t distribution; infinite for the normal.
        statement: What the intervals cover, and what they assume.
        regions: For "selective", the values of each estimate that give the same selection, as rows
            (from, to).
        held_out: For "split", which rows the estimates come from.
    """

    method: str
    coef: pd.Series
    std_error: pd.Series
    #: Each column's standard deviation.
    spreads: Floats
    df: float
    statement: str
    facts: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    regions: list[Floats] | None = None
    held_out: Mask | None = None
    #: Its `coef` and `std_error`, for "wald" and "split".
    intercept: pd.DataFrame | None = None
    confidence: float = 0.95
    adjust: str | None = None

    def to_frame(self, confidence: float | None = None, adjust: str | None = None) -> pd.DataFrame:
        """`coef`, `std_error`, `lower`, `upper` and the two-sided `p_value`, by column name.

        With `adjust`, also `p_adjusted`. Both options are by default those given to `infer`.
        """
        confidence = self.confidence if confidence is None else confidence
        check_reporting(confidence, adjust := adjust or self.adjust)
        coefs, errors = self.coef.to_numpy(), self.std_error.to_numpy()
        if self.regions is None:
            critical = stdtrit(self.df, (1 + confidence) / 2) * np.array([[1.0], [-1.0]])
            p_values = wald_tests(coefs, errors, self.df)["p_value"]
        else:
            scaled = [(region - coefs[j]) / errors[j] for j, region in enumerate(self.regions)]
            law = Truncated(scaled, self.df)
            critical, p_values = law.critical_scores(confidence), law.p_values(ratio(coefs, errors))
        lower, upper = coefs - critical * errors
        columns = {"coef": coefs, "std_error": errors, "lower": lower, "upper": upper}
        frame = pd.DataFrame(columns | {"p_value": p_values}, self.coef.index)
        return frame if adjust is None else frame.assign(p_adjusted=adjusted(p_values, adjust))

    def summary(self) -> Summary:
        """The table, and a sentence on what the intervals cover and what they assume."""
        table, notes = self.to_frame(), [self.statement, *self.notes]
        facts = {"confidence": f"{100 * self.confidence:g}%"} | self.facts
        if self.adjust is not None:
            tests = table["p_value"].count()
            facts["p_adjusted"] = f"by {ADJUSTMENTS[self.adjust]}, over {tests:,} tests"
        if table["std_error"].isna().any():
            notes.append("A blank row is a coefficient that these rows do not determine.")
        if self.method == "debiased" and len(table) > 2 * SHORT_TABLE:
            found = (table["p_adjusted"] < 1 - self.confidence).sum() if self.adjust else 0
            notes.append(f"These are the least of {len(table):,} p-values; to_frame() has all.")
            table = table.sort_values("p_value").head(max(found, SHORT_TABLE))
        if self.intercept is not None:
            table = pd.concat([replace(self, **self.intercept, adjust=None).to_frame(), table])
        tables = {"Coefficients": table} if len(table) else {}
        if self.coef.empty:
            notes.append("No column was selected, so there is no slope to test.")
        return Summary(TITLES[self.method], facts, tables, [fill(note, WIDTH) for note in notes])

    def plot(
        self, ax: Axes | None = None, columns: Any = None, standardize: bool = False
    ) -> Figure:
        """The intervals of these `columns`: by default of all, or of the 30 with the least p.

        With `standardize`, for a change of one standard deviation in each column. Those that are
        significant, after any adjustment, are in colour.
        """
        table = self.to_frame()
        table["significant"] = table.iloc[:, -1] < 1 - self.confidence
        if standardize:
            table[["coef", "lower", "upper"]] *= self.spreads[:, None]
        title = f"{TITLES[self.method]}: {100 * self.confidence:g}% intervals"
        if columns is not None:
            table = table.loc[columns]
        elif len(table) > MAX_INTERVALS:
            title += f"\nthe {MAX_INTERVALS} least of {len(table):,} p-values"
            table = table.sort_values("p_value").head(MAX_INTERVALS)
        return intervals(table, title, ax, "coefficient" + " per standard deviation" * standardize)


def check_reporting(confidence: float, adjust: str | None) -> None:
    if check_number(confidence, "confidence", most=1, open_below=True) == 1:
        raise ValueError("confidence must be below 1, such as 0.95.")
    check_choice(adjust, "adjust", (None, *ADJUSTMENTS))


def adjusted(p_values: Floats, rule: str) -> Floats:
    """For the family-wise error rate or the false discovery rate, over those that are not NaN."""
    count, result = np.count_nonzero(~np.isnan(p_values)), p_values.copy()
    order = np.argsort(p_values)[:count]
    if rule in ("bh", "by"):
        result[order] = false_discovery_control(p_values[order], method=rule)
    else:
        factors = count - np.arange(count) * (rule == "holm")
        result[order] = np.maximum.accumulate(factors * p_values[order]).clip(max=1)
    return result
