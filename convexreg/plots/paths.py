"""Coefficients as functions of a level, or of the least-squares coefficient."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.plots.canvas import PLAIN, canvas, legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

NAMED = 10
AXIS_LABELS = {"lam": "λ", "t": "budget t"}


def coefficient_paths(
    levels: Floats,
    betas: Floats,
    groups: tuple[Indices, list[str]],
    against: str,
    ax: Axes | None = None,
    *,
    title: str = "",
    term: str | None = None,
    mark: tuple[str, float] | None = None,
    show_names: bool = True,
) -> Figure:
    """A line for each coefficient that is ever non-zero, and a colour for the first groups in.

    `groups` has each column's group, and then each group's name. `mark` is a labelled level.
    """
    figure, ax = canvas(ax, (7.6, 4.2))
    order = np.argsort(-levels if against == "lam" else levels, kind="stable")
    (codes, names), levels, betas = groups, levels[order], betas[order]
    used = np.flatnonzero(betas.any(axis=0))
    entries = (betas[:, used] != 0).argmax(axis=0)
    by_entry = used[np.lexsort((-np.abs(betas[entries, used]), entries))]
    named = list(dict.fromkeys(codes[by_entry].tolist()))[:NAMED]

    def draw(columns: Indices, **style: Any) -> Any:
        # One broken line, since thousands of separate ones are slow to draw.
        broken = np.vstack([betas[:, columns], np.full(len(columns), np.nan)])
        return ax.plot(np.tile([*levels, np.nan], len(columns)), broken.T.ravel(), **style)[0]

    ax.axhline(0, color="0.8", linewidth=0.8)
    dots = {"marker": "." if len(levels) <= 30 else None, "markersize": 4}
    lines = [draw(used[codes[used] == g], color=f"C{i}", **dots) for i, g in enumerate(named)]
    labels = [names[group] for group in named]
    if len(others := used[~np.isin(codes[used], named)]):
        lines.append(draw(others, color="0.78", linewidth=0.6, zorder=1))
        labels.append(f"{len(np.unique(codes[others])):,} more")
    if mark is not None:
        lines.append(ax.axvline(mark[1], color="black", linestyle=":", linewidth=1))
        labels.append(mark[0])
    if against == "lam":
        lam_axis(ax, levels if mark is None else np.append(levels, mark[1]))
    ax.set_xlabel(AXIS_LABELS[against] + (f" of {term}" if term else ""), **PLAIN)
    ax.set_ylabel("standardized coefficient")
    ax.set_title(title, **PLAIN)
    if show_names and lines:
        legend(ax, lines, labels)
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
    figure, ax = canvas(ax, (7.4, 4.8))
    lines = ax.plot(values, values, ":", color="0.5")
    lines += [ax.plot(values, curve)[0] for curve in curves.values()]
    ax.set(xlabel="least-squares coefficient", ylabel="estimate")
    ax.grid(color="0.92")
    legend(ax, lines, ["OLS", *curves])
    return figure
