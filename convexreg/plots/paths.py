"""Coefficients as functions of a level, or of the least-squares coefficient."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from convexreg.arrays import Floats
from convexreg.plots.canvas import canvas, legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

NAMED = 10
AXIS_LABELS = {"lam": "λ", "t": "budget t"}


def coefficient_paths(
    levels: Floats,
    betas: Floats,
    names: list[str],
    against: str,
    ax: Axes | None = None,
    show_names: bool = True,
) -> Figure:
    """A line for each coefficient that is ever non-zero. The ten largest are named."""
    figure, ax = canvas(ax, (7.2, 4.2))
    sizes = np.abs(betas).max(axis=0)
    named = np.sort(np.argsort(-sizes, kind="stable")[: min(NAMED, np.count_nonzero(sizes))])
    others = np.setdiff1d(np.flatnonzero(sizes), named)
    order = np.argsort(levels)
    levels, betas = levels[order], betas[order]
    ax.axhline(0, color="0.8", linewidth=0.8)
    if len(others):
        # One broken line, since thousands of separate ones are slow to draw.
        broken = np.vstack([betas[:, others], np.full(len(others), np.nan)])
        ax.plot(np.tile([*levels, np.nan], len(others)), broken.T.ravel(), "0.75", linewidth=0.6)
    marker = "." if len(levels) <= 30 else None
    lines = [ax.plot(levels, betas[:, j], marker=marker, markersize=4)[0] for j in named]
    if against == "lam":
        lam_axis(ax, levels)
    ax.set(xlabel=AXIS_LABELS.get(against, against), ylabel="standardized coefficient")
    if show_names and len(named):
        legend(ax, lines, [names[j] for j in named], loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def lam_axis(ax: Axes, lams: Floats) -> None:
    """Logarithmic, with room for λ = 0, and falling so that the model grows to the right."""
    positive = lams[(lams > 0) & np.isfinite(lams)]
    if len(positive) and lams.min() > 0:
        ax.set_xscale("log")
    elif len(positive):
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())), linscale=0.3)
        ax.set_xlim(0, 1.3 * positive.max())
    ax.xaxis.set_inverted(True)


def thresholding(values: Floats, curves: dict[str, Floats], ax: Axes | None = None) -> Figure:
    """Each estimator's coefficient against the least-squares one."""
    figure, ax = canvas(ax, (6.0, 5.0))
    lines = ax.plot(values, values, ":", color="0.5")
    lines += [ax.plot(values, curve)[0] for curve in curves.values()]
    ax.set(xlabel="least-squares coefficient", ylabel="estimate")
    ax.grid(color="0.92")
    legend(ax, lines, ["OLS", *curves], loc="upper left")
    return figure
