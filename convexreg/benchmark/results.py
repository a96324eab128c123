"""What a benchmark found: its table and its plots."""

from __future__ import annotations

from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from convexreg.benchmark.trial import Trial
from convexreg.plots import benchmarks as plots
from convexreg.storage import Stored
from convexreg.summary import Reported, Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PROBLEM = ["data", "model", "form"]
KEYS = ["data", "n", "p", "model", "form", "level", "solver", "tolerance"]
SOLVED = ["optimal", "stationary"]


class Benchmark(Reported, Stored):
    """The outcome of `benchmark_solvers`.

    Attributes:
        environment: The processor, the threads and the versions.
        interrupted: Whether Ctrl-C ended the run early.
    """

    def __init__(
        self, rows: list[dict[str, Any]], environment: dict[str, str], interrupted: bool = False
    ) -> None:
        self.environment, self.interrupted = environment, interrupted
        columns = [*KEYS, *(field.name for field in fields(Trial)), "reference"]
        table = pd.DataFrame(rows, columns=columns).astype({"tolerance": float, "level": float})
        order = table.groupby(PROBLEM, sort=False).ngroup().argsort(kind="stable")
        self._table = table.iloc[order].reset_index(drop=True)

    def to_frame(self) -> pd.DataFrame:
        """A row for each data set, model, form, solver and tolerance."""
        table = self._table.copy()
        table.attrs = dict(self.environment)
        return table

    def best(self) -> pd.DataFrame:
        """For each data set and model, the fastest row whose solver itself reached `tol`."""
        solved = self._table[self._table["reached"]]
        fastest = solved.groupby(["data", "model"], sort=False)["total_seconds"].idxmin()
        return solved.loc[fastest]

    def profile(self) -> pd.DataFrame:
        """Each solver's time over the best on each problem; infinite if it did not reach `tol`."""
        table = self._table.assign(solver=_labels(self._table, ["tolerance"]))
        table["ratio"] = table["total_seconds"].where(table["reached"], np.inf)
        times = table.groupby([*PROBLEM, "solver"], sort=False)["ratio"].min().unstack(sort=False)
        return times.div(times.min(axis=1), axis=0).fillna(np.inf)

    def plot(self, ax: Axes | None = None) -> Figure:
        """The total time of each row that ran, with its spread, and the solver's part of it."""
        table = self._timed()
        labels = _labels(table, ["tolerance", "form", "model", "data"])
        return plots.times(table.assign(label=labels), SOLVED, ax)

    def plot_accuracy(self, refined: bool = False, ax: Axes | None = None) -> Figure:
        """Time against the worse of gap and violation, with a line over each one's tolerances.

        By default the raw answer against the solver's own time; else the refined against the total.
        """
        table, prefix = self._timed().sort_values("tolerance"), "" if refined else "raw_"
        own = table["compile_seconds"] + table["solve_seconds"]
        curves = table.assign(
            label=_labels(table, PROBLEM[::-1]),
            x=table[[f"{prefix}gap", f"{prefix}violation"]].max(axis=1),
            y=table["total_seconds"] if refined else own,
        )
        return plots.time_against_accuracy(curves, "refined" if refined else "raw", ax)

    def plot_sizes(self, ax: Axes | None = None) -> Figure:
        """The total time of the rows that reached `tol`, against rows, columns or entries of X."""
        table = self._timed()
        table = table[table["reached"]]
        size, name = table["n"] * table["p"], "entries of X"
        if table["p"].nunique() == 1 or table["n"].nunique() == 1:
            size, name = (table.n, "rows") if table["p"].nunique() == 1 else (table.p, "columns")
        labels = _labels(table, ["tolerance", "form", "model"])
        curves = table.assign(label=labels, x=size, y=table["total_seconds"]).sort_values("x")
        return plots.time_against_size(curves, name, ax)

    def plot_profile(self, ax: Axes | None = None) -> Figure:
        """The share of the problems that each solver solves within a factor of the best time."""
        ratios = self.profile()
        return plots.performance_profile(ratios.loc[:, np.isfinite(ratios).any()], ax)

    def _timed(self) -> pd.DataFrame:
        table = self._table.dropna(subset="total_seconds")
        if table.empty:
            raise ValueError("No solver finished, so there is nothing to plot. See to_frame().")
        return table

    def _report(self) -> Summary:
        facts = {name: self.environment[name] for name in ("processor", "threads")}
        report = Summary("Solver benchmark" + " (interrupted)" * self.interrupted, facts)
        table = self._table.assign(solver=_labels(self._table, ["tolerance"]))
        for (data, model), rows in table.groupby(["data", "model"], sort=False):
            if len(ran := rows.dropna(subset="total_seconds")):
                report.tables[f"{model} on {data}"] = _shown(ran)
        for (solver, status, reason), _ in table[table["reason"] != ""].groupby(
            ["solver", "status", "reason"], sort=False
        ):
            report.notes.append(f"{solver} ({status}): {reason}")
        return report


def _shown(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.set_index(["form", "solver"])
    columns = {"status": rows["status"], "reached": rows["reached"].map({True: "yes", False: "no"})}
    for part in ("compile", "solve", "total"):
        columns[f"{part} ms"] = (1e3 * rows[f"{part}_seconds"]).map("{:,.2f}".format)
    for name in ("raw_gap", "gap", "raw_lam_error"):
        columns[name] = rows[name].map("{:.0e}".format, na_action="ignore")
    return pd.DataFrame(columns | {"raw_spurious": rows["raw_spurious"]})


def _labels(table: pd.DataFrame, others: list[str]) -> list[str]:
    """The solver, and those of the other columns that tell rows apart."""
    varying = ["solver", *(name for name in others if table[name].nunique() > 1)]
    return [
        ", ".join(p if isinstance(p, str) else f"tol {p:g}" for p in parts if not pd.isna(p))
        for parts in table[varying].itertuples(index=False)
    ]
