"""Solvers' times: side by side, against accuracy, against size, and as performance profiles."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from convexreg.arrays import EPSILON
from convexreg.plots.canvas import PLAIN, canvas, legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LINE_STYLES = ["-", "--", ":", "-."]
MARKERS = "osD^v"
WIDE = (7.6, 4.2)


def times(table: pd.DataFrame, solved: list[str], ax: Axes | None = None) -> Figure:
    figure, ax = canvas(ax, (7.0, 1.3 + 0.26 * len(table)))
    table = table.sort_values("total_seconds")
    places, good = np.arange(len(table)), table["reached"].to_numpy()
    failed = ~table["status"].isin(solved).to_numpy()
    total = table["total_seconds"].to_numpy()
    spread = ax.hlines(places, table["fastest_seconds"], table["slowest_seconds"], color="C0")
    marks = {
        "total": ax.plot(total[good], places[good], "o", color="C0")[0],
        "fastest to slowest": spread,
        "solve alone": ax.plot(table["solve_seconds"], places, "|", color="0.3")[0],
    }
    if (mended := ~good & ~failed).any():
        marks["needed refinement"] = ax.plot(total[mended], places[mended], "s", color="C1")[0]
    if failed.any():
        marks["not certified"] = ax.plot(total[failed], places[failed], "X", color="C3")[0]
    ax.set_yticks(places, table["label"], **PLAIN)
    ax.set(xscale="log", xlabel="seconds", ylim=(len(table) - 0.5, -0.5))
    ax.grid(axis="y", color="0.92")
    legend(ax, list(marks.values()), list(marks))
    return figure


def time_against_accuracy(curves: pd.DataFrame, answer: str, ax: Axes | None = None) -> Figure:
    """An error of 0 is drawn at the machine's precision."""
    figure, ax = _curves(curves.assign(x=curves["x"].clip(lower=EPSILON)), ax)
    ax.set_xlabel(f"gap or violation of the {answer} answer")
    ax.xaxis.set_inverted(True)
    return figure


def time_against_size(curves: pd.DataFrame, size: str, ax: Axes | None = None) -> Figure:
    figure, ax = _curves(curves, ax)
    ax.set_xlabel(size)
    return figure


def performance_profile(ratios: pd.DataFrame, ax: Axes | None = None) -> Figure:
    figure, ax = canvas(ax, WIDE)
    values = ratios.to_numpy(float)
    end = 2 * values.max(where=np.isfinite(values), initial=1.0)
    lines: list[Any] = []
    for column in values.T:
        factors = np.concatenate([[1.0], np.sort(column[np.isfinite(column)]), [end]])
        shares = (column <= factors[:, None]).mean(axis=1)
        lines += ax.step(factors, shares, where="post", linestyle=LINE_STYLES[len(lines) % 4])
    ax.set(xscale="log", xlim=(1, end), ylim=(-0.02, 1.02))
    ax.set(xlabel="factor of the best time", ylabel="share of the problems certified")
    legend(ax, lines, list(ratios))
    return figure


def _curves(curves: pd.DataFrame, ax: Axes | None) -> tuple[Figure, Axes]:
    """A line for each label, in the colour of its solver."""
    figure, ax = canvas(ax, WIDE)
    lines, labels = [], []
    for colour, (_, own) in enumerate(curves.groupby("solver")):
        for style, (label, curve) in enumerate(own.groupby("label")):
            look = MARKERS[style % 5] + LINE_STYLES[style % 4]
            lines += ax.plot(curve["x"], curve["y"], look, color=f"C{colour}", markersize=4)
            labels.append(str(label))
    ax.set(xscale="log", yscale="log", ylabel="seconds")
    legend(ax, lines, labels)
    return figure, ax
