"""Estimates with their intervals, one to a row."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from convexreg.plots.canvas import PLAIN, canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_INTERVALS = 30
# An end that is further out than this many times the usual one is cut off, with an arrow.
FAR = 5.0


def intervals(
    table: pd.DataFrame, title: str, ax: Axes | None, label: str = "coefficient"
) -> Figure:
    """From `coef`, `lower` and `upper`, and if the table has them, `significant` and `selected`."""
    figure, ax = canvas(ax, (6.4, 1.6 + 0.26 * len(table)))
    coefs, ends = table["coef"].to_numpy(), table[["lower", "upper"]].to_numpy().T
    reaches = np.abs(ends - coefs)[np.isfinite(ends)]
    usual = max(np.median(reaches) if reaches.size else 0.0, np.abs(coefs).max(initial=0.0))
    shown, rows = ends.clip(-FAR * usual, FAR * usual), np.arange(len(table))
    colours = np.where(table.get("significant", np.ones(len(table))), "C0", "0.55")
    ax.axvline(0, color="0.3", linestyle=":", linewidth=1)
    ax.hlines(rows, shown[0], shown[1], colours.tolist(), linewidth=1.6)
    ax.scatter(coefs, rows, s=22, c=colours.tolist(), zorder=3)
    for end, cut, marker in zip(ends, shown, "<>", strict=True):
        beyond = np.abs(end) > np.abs(cut)
        ax.scatter(cut[beyond], rows[beyond], s=22, c=colours[beyond].tolist(), marker=marker)
    labels = [": ".join(map(str, n)) if isinstance(n, tuple) else str(n) for n in table.index]
    ax.set_yticks(rows, labels, **PLAIN)
    ax.set_ylim(max(len(table), 1) - 0.4, -0.6)
    ax.set_xlabel(label)
    ax.set_title(title, fontsize="medium", **PLAIN)
    if "selected" in table:
        side = ax.secondary_yaxis("right")
        side.set_ticks(rows, [f"{share:.0%}" for share in table["selected"]], **PLAIN)
        side.set_ylabel("selected in resamples")
        side.tick_params(length=0)
        side.spines[:].set_visible(False)
    return figure
