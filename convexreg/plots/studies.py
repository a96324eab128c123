"""The studies' figures, each from its study's tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from convexreg.arrays import Floats
from convexreg.plots.canvas import legend, panels
from convexreg.plots.simulation import histograms

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PANEL = (4.9, 3.4)


def five_examples(table: pd.DataFrame) -> Figure:
    examples = table.index.unique("example")
    figure, axes = panels(1, len(examples), (2.4, 3.0))
    for ax, example in zip(axes, examples, strict=True):
        rows = table.loc[example]
        places = np.arange(len(rows))
        ax.hlines(places, rows["low_of_25"], rows["high_of_25"], "0.8", linewidth=7)
        ax.plot(rows["median_model_error"], places, "o", label="simulated")
        ax.plot(rows["paper_model_error"], places, "x", color="C3", label="paper")
        ax.set_yticks(places, rows.index if ax is axes[0] else [])
        ax.set(title=f"example {example}", xlim=(0, None), ylim=(len(rows) - 0.5, -0.5))
    axes[0].collections[0].set_label("99% range of a median of 25 data sets")
    figure.supxlabel("median model error", fontsize="medium")
    figure.legend(
        *axes[0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=3,
        frameon=False,
        fontsize="small",
    )
    return figure


def collinearity(estimates: dict[float, Floats], truth: Floats) -> Figure:
    figure, axes = panels(1, len(estimates), (3.8, 3.8))
    reach = 1.05 * max(np.abs(slopes - truth).max() for slopes in estimates.values())
    for ax, (rho, slopes) in zip(axes, estimates.items(), strict=True):
        ax.plot(*slopes.T, ".", markersize=2, alpha=0.5)
        ax.plot(*truth, "x", color="C3", label="truth")
        ax.set(xlim=truth[0] + [-reach, reach], ylim=truth[1] + [-reach, reach], aspect="equal")
        ax.set(
            title=f"correlation {rho:g}", xlabel="OLS estimate of β₁", ylabel="OLS estimate of β₂"
        )
    legend(axes[-1])
    return figure


def bias_variance(
    path: pd.DataFrame, samples: dict[str, Floats], truth: float, name: str
) -> Figure:
    _, (left, right) = panels(1, 2, PANEL)
    for column, label in (("squared_bias", "bias²"), ("variance", "variance"), ("mse", "MSE")):
        left.plot(path.index, path[column], label=label)
    left.set(xscale="log", xlabel="the lasso's λ", ylabel="sum over the slopes", ylim=(0, None))
    left.xaxis.set_inverted(True)
    legend(left)
    return histograms(samples, truth, f"estimate of {name}", right)


def normality(scores: dict[int, Floats]) -> Figure:
    figure, axes = panels(1, len(scores), (3.2, 2.8))
    edges, fine = np.linspace(-5, 5, 41), np.linspace(-5, 5, 200)
    for ax, (n, values) in zip(axes, scores.items(), strict=True):
        ax.stairs(_density(values, edges), edges, fill=True, alpha=0.5)
        ax.plot(fine, np.exp(-(fine**2) / 2) / np.sqrt(2 * np.pi), "black", lw=1, label="N(0, 1)")
        ax.set(title=f"n = {n:,}", xlabel="√n·(estimate − β₁) / its limiting s.d.", ylim=(0, 0.5))
    legend(axes[-1])
    return figure


def consistency(table: pd.DataFrame) -> Figure:
    figure, axes = panels(1, 2, PANEL)
    for ax, target in zip(axes, ("truth", "limit"), strict=True):
        for growth, rows in table[f"distance_to_{target}"].unstack(0).items():
            ax.loglog(rows, "o-", label=growth)
        ax.set(xlabel="n", ylabel=f"root mean square distance to the {target}")
    legend(axes[-1])
    return figure


def limit_law(finite: dict[int, Floats], limit: Floats, columns: dict[int, str]) -> Figure:
    """Distribution functions, in which a point mass is a jump."""
    figure, axes = panels(1, len(columns), PANEL)
    for ax, (column, title) in zip(axes, columns.items(), strict=True):
        for n, draws in finite.items():
            ax.ecdf(draws[:, column], label=f"n = {n:,}", linewidth=1.2)
        ax.ecdf(limit[:, column], color="black", linestyle="--", linewidth=1.2, label="limit")
        ax.set(title=title, xlabel="√n·(lasso − β)", ylabel="distribution function")
        ax.set_xlim(np.quantile(limit[:, column], [0.002, 0.998]) + np.array([-0.5, 0.5]))
    legend(axes[-1])
    return figure


def risks(simulated: pd.DataFrame, theory: pd.DataFrame) -> Figure:
    figure, (ax,) = panels(1, 1, (6.8, 3.8))
    for name in theory:
        (line,) = ax.plot(theory[name], linewidth=1)
        ax.plot(simulated[name], "o", color=line.get_color(), fillstyle="none", label=name)
    ax.set(xlabel="r, the bound on mean(μ²) / σ²", ylabel="worst risk / σ²")
    legend(ax, title="points: simulated\nlines: limits")
    return figure


def signal_to_noise(table: pd.DataFrame, true_size: int) -> Figure:
    figure, (left, right) = panels(1, 2, PANEL)
    _against_snr(left, table, "relative_test_error", "test error / σ²")
    _against_snr(right, table, "nonzeros", "non-zero slopes")
    right.axhline(true_size, color="0.5", linestyle=":", linewidth=1)
    legend(right)
    return figure


def _against_snr(ax: Axes, table: pd.DataFrame, column: str, label: str) -> None:
    for method, rows in table.droplevel("method").groupby(
        table.index.get_level_values("method"), sort=False
    ):
        ax.errorbar(rows.index, rows[column], rows[f"{column}_se"], marker=".", label=method)
    ax.set(xscale="log", xlabel="signal-to-noise ratio", ylabel=label)


def _density(values: Floats, edges: Floats) -> Floats:
    """Of all the values, including those beyond the edges."""
    return np.histogram(values, edges)[0] / len(values) / np.diff(edges)
