"""What a simulation found, and its summaries."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from convexreg.arrays import Floats
from convexreg.plots import simulation as plots
from convexreg.simulation.metrics import METRICS, metrics_of
from convexreg.simulation.scenarios import Population, Scenario
from convexreg.storage import Stored
from convexreg.summary import Reported, Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Replication(NamedTuple):
    """One data set's outcome, with a row for each method."""

    number: int
    metrics: Floats
    slopes: Floats
    failures: list[str | None]
    warnings: list[str | None]


class Simulation(Reported, Stored):
    """The outcome of `simulate`. Summaries cover the fits that succeeded, and count the others.

    Attributes:
        results: A row for each replication and method.
        coefs: For each method, its slopes: a row for each replication.
        interrupted: Whether Ctrl-C ended the run early.
    """

    #: The metrics that only some outcomes have.
    _further: tuple[str, ...] = ()

    def __init__(
        self,
        scenario: Scenario,
        law: Population,
        methods: list[Any],
        replications: list[Replication],
        interrupted: bool,
    ) -> None:
        self.scenario, self.interrupted = scenario, interrupted
        self._further = metrics_of(law)[len(METRICS) :]
        self.truth = pd.Series(law.beta, pd.Index(law.names, name="coefficient"), name="truth")
        self._methods = pd.Index(methods, name="method", tupleize_cols=False)
        numbers, metrics, slopes, failures, warnings = zip(*sorted(replications), strict=True)
        rows = pd.Index(numbers, name="replication")
        index = pd.MultiIndex.from_product([rows, self._methods])
        self.results = pd.DataFrame(np.concatenate(metrics), index, metrics_of(law)).reset_index()
        for name, texts in (("failure", failures), ("warning", warnings)):
            self.results[name] = pd.Series([text for row in texts for text in row], dtype=object)
        self.coefs = {
            method: pd.DataFrame(block, rows, self.truth.index)
            for method, block in zip(methods, np.stack(slopes, axis=1), strict=True)
        }

    @property
    def failures(self) -> pd.DataFrame:
        """The fits that raised, with the error of each."""
        return self.results[["replication", "method", "failure"]].dropna()

    @property
    def warnings(self) -> pd.DataFrame:
        """The fits that warned, such as a search that stopped at its limit, with their messages."""
        return self.results[["replication", "method", "warning"]].dropna()

    def to_frame(self) -> pd.DataFrame:
        return self.results.copy()

    def summary(self) -> pd.DataFrame:
        """A row for each method. A column that ends in _se is a Monte Carlo standard error."""
        by_method = self.results.groupby("method", sort=False)
        errors = by_method["model_error"]
        columns = {
            "median_model_error": errors.median(),
            "median_model_error_se": errors.agg(_median_standard_error),
        }
        for metric in ("zeros", "model_error", "prediction_error", *self._further):
            columns[f"mean_{metric}"] = by_method[metric].mean()
            columns[f"mean_{metric}_se"] = by_method[metric].sem()
        for metric in ("true_positives", "false_positives"):
            columns[f"mean_{metric}"] = by_method[metric].mean()
        columns["exact_support"] = by_method["exact_support"].mean()
        columns |= {"fits": errors.count(), "failures": by_method["failure"].count()}
        return pd.DataFrame(columns | {"warnings": by_method["warning"].count()})

    def inclusion(self) -> pd.DataFrame:
        """The share of each method's fits in which each slope is not 0."""
        shares = [np.sign(coefs).abs().mean() for coefs in self.coefs.values()]
        return pd.DataFrame(shares, self._methods)

    def bias_variance(self) -> pd.DataFrame:
        """For each method and slope: truth, mean, bias, variance, and mse = bias² + variance."""
        tables = []
        for coefs in self.coefs.values():
            errors = coefs - self.truth
            parts = {"truth": self.truth, "mean": coefs.mean(), "bias": errors.mean()}
            parts |= {"variance": errors.var(ddof=0), "mse": (errors**2).mean()}
            tables.append(pd.DataFrame(parts))
        return pd.concat(tables, keys=self._methods)

    def plot(self, metric: str = "model_error", ax: Axes | None = None) -> Figure:
        """A box plot of one metric for each method."""
        if metric not in (known := [*METRICS, *self._further]):
            raise ValueError(f"metric must be one of {known}; got {metric!r}.")
        groups = self.results.groupby("method", sort=False)[metric]
        samples = {str(method): values.dropna().to_numpy() for method, values in groups}
        return plots.method_boxes(samples, metric.replace("_", " "), ax)

    def plot_coefficients(self) -> Figure:
        """For each method, box plots of its slopes beside the true ones."""
        samples = {str(method): coefs.dropna().to_numpy() for method, coefs in self.coefs.items()}
        return plots.coefficient_boxes(samples, self.truth.to_numpy(), self.truth.index.tolist())

    def plot_histogram(self, coefficient: int | str, ax: Axes | None = None) -> Figure:
        """Each method's estimates of one slope, given by name or position."""
        names = self.truth.index
        name = coefficient if isinstance(coefficient, str) else names[coefficient]
        if name not in names:
            raise ValueError(f"There is no coefficient {name!r}; the names are {names.tolist()}.")
        samples = {str(m): coefs[name].dropna().to_numpy() for m, coefs in self.coefs.items()}
        return plots.histograms(samples, self.truth[name], f"estimate of the slope of {name}", ax)

    def _report(self) -> Summary:
        count = len(self.results) // len(self._methods)
        facts = {"replications": f"{count:,}" + " (interrupted)" * self.interrupted}
        shown = [
            "median_model_error",
            "mean_zeros",
            "mean_prediction_error",
            *(f"mean_{metric}" for metric in self._further),
            "failures",
            "warnings",
        ]
        return Summary(
            f"Simulation of {self.scenario.name}", facts, {"Methods": self.summary()[shown]}
        )


def _median_standard_error(values: pd.Series) -> float:
    """From the order statistics that bound the median with probability 0.95."""
    if (count := values.count()) < 2:
        return np.nan
    half_width = min(1.96 * 0.5 / count**0.5, 0.5)
    low, high = np.nanquantile(values, [0.5 - half_width, 0.5 + half_width])
    return float((high - low) / (2 * half_width) * 0.5 / count**0.5)
