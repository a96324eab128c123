"""A criterion along a grid."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from convexreg.arrays import Floats
from convexreg.plots.canvas import PLAIN, canvas, legend, make_room
from convexreg.plots.paths import AXIS_LABELS, lam_axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LEVEL_LABELS = AXIS_LABELS | {"s": "share s of the unpenalized budget", "k": "size k"}
MAX_NAMED_CURVES = 10
SIZE_TICKS = 10


class Choice(NamedTuple):
    label: str
    level: float
    score: float
    #: Whether this is the one that was fitted.
    taken: bool


def tuning_curves(
    curves: list[tuple[str, Floats, Floats, Floats | None]],
    choices: list[Choice],
    sizes: tuple[str, Floats, Floats] | None,
    over: str | None,
    score_name: str,
    title: str,
    ax: Axes | None = None,
    term: str | None = None,
) -> Figure:
    """Each curve is a label, levels, scores and standard errors.

    `sizes` is a label, levels and the model's size at each, for an axis along the top.
    """
    figure, ax = canvas(ax, (7.6, 4.4))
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
    for choice, shape in zip(choices, "os", strict=False):
        ax.axvline(choice.level, color="0.3", linestyle=":", linewidth=1)
        look = {"color": "black", "markersize": 8, "fillstyle": "full" if choice.taken else "none"}
        handles += ax.plot(choice.level, choice.score, shape, **look)  # type: ignore[arg-type]
        labels.append(choice.label)
    if over == "lam":
        lam_axis(ax, np.concatenate([levels for _, levels, _, _ in curves]))
    elif over == "k":
        ax.locator_params("x", integer=True)
    elif over is None:
        ax.set_xticks([])
    if sizes is not None:
        _size_axis(ax, *sizes)
    ax.set_xlabel(LEVEL_LABELS.get(over or "", "") + (f" of {term}" if term else ""), **PLAIN)
    ax.set_ylabel(score_name, **PLAIN)
    ax.set_title(title, **PLAIN)
    legend(ax, handles, labels)
    return figure


def _size_axis(ax: Axes, label: str, levels: Floats, sizes: Floats) -> None:
    """Ticks at grid points, which are far enough apart to be read."""
    known = np.flatnonzero(np.isfinite(sizes) & np.isfinite(levels))
    places, shown = ax.xaxis.get_transform().transform(levels[known]), list[int]()
    for point in np.argsort(-places if ax.xaxis_inverted() else places):
        if not shown or abs(places[point] - places[shown[-1]]) >= np.ptp(places) / SIZE_TICKS:
            shown.append(int(point))
    top = ax.secondary_xaxis("top")
    top.set_xticks(levels[known[shown]], [f"{size:,.0f}" for size in sizes[known[shown]]])
    top.set_xticks([], minor=True)
    top.set_xlabel(label)
    make_room(ax, above=0.4)
