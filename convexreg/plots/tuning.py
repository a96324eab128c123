"""A criterion along a grid."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from convexreg.arrays import Floats
from convexreg.plots.canvas import PLAIN, canvas, legend
from convexreg.plots.paths import AXIS_LABELS, lam_axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LEVEL_LABELS = AXIS_LABELS | {"s": "share s of the unpenalized budget", "k": "size k"}
MAX_NAMED_CURVES = 10


def tuning_curves(
    curves: list[tuple[str, Floats, Floats, Floats | None]],
    choice: tuple[str, float, float],
    over: str | None,
    score_name: str,
    ax: Axes | None = None,
    term: str | None = None,
) -> Figure:
    """Each curve is a label, levels, scores and standard errors; the choice is one such point."""
    figure, ax = canvas(ax)
    handles: list[Any] = []
    labels = []
    for label, levels, scores, errors in curves:
        order = np.argsort(levels)
        (line,) = ax.plot(levels[order], scores[order], marker=".", markersize=4, linewidth=1)
        if errors is not None:
            faint = 0.5 / len(curves) ** 0.5
            ax.vlines(levels, scores - errors, scores + errors, line.get_color(), alpha=faint, lw=1)
        if label and len(curves) <= MAX_NAMED_CURVES:
            handles.append(line)
            labels.append(label)
    label, level, score = choice
    ax.axvline(level, color="0.3", linestyle=":", linewidth=1)
    handles += ax.plot(level, score, "o", color="black", markerfacecolor="none", markersize=9)
    if over == "lam":
        lam_axis(ax, np.concatenate([levels for _, levels, _, _ in curves]))
    elif over == "k":
        ax.locator_params("x", integer=True)
    elif over is None:
        ax.set_xticks([])
    ax.set_xlabel(LEVEL_LABELS.get(over or "", "") + (f" of {term}" if term else ""), **PLAIN)
    ax.set_ylabel(score_name, **PLAIN)
    legend(ax, handles, [*labels, label])
    return figure
