"""Pictures of the correspondence between the constrained and the penalized form."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from convexreg.arrays import EPSILON, Floats
from convexreg.plots.canvas import PLAIN, canvas, panels
from convexreg.plots.paths import coefficient_paths

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def form_comparison(
    table: pd.DataFrame, constrained: Floats, penalized: Floats, names: list[str]
) -> Figure:
    figure, (by_t, by_lam, curve, gaps) = panels(2, 2, (5.4, 3.6))
    coefficient_paths(table["t"].to_numpy(), constrained, names, "t", by_t, show_names=False)
    coefficient_paths(table["lam"].to_numpy(), penalized, names, "lam", by_lam)
    by_t.set_title("Constrained form")
    by_lam.set_title("Penalized form, at the λ read back")

    table = table.sort_values("t")
    curve.plot(table["t"], table["lam"], ".-", label="t → λ, read back")
    curve.plot(table["t_back"], table["lam"], "o", fillstyle="none", label="λ → t, solved again")
    curve.set(title="The round trip", xlabel="budget t", ylabel="λ")
    curve.legend(frameon=False)

    for column, label in (("gap", "constrained"), ("penalized_gap", "penalized")):
        gaps.semilogy(table["t"], np.maximum(table[column], EPSILON), ".-", label=label)
    gaps.set(title="Duality gap", xlabel="budget t", ylabel="share of the null loss")
    gaps.set_ylim(EPSILON / 10, max(1e-6, 10 * table[["gap", "penalized_gap"]].max(axis=None)))
    gaps.legend(frameon=False)
    return figure


def dual_function(
    lams: Floats, values: Floats, lam: float, optimum: float, ax: Axes | None = None
) -> Figure:
    figure, ax = canvas(ax)
    ax.axhline(optimum, color="C1", linestyle="--", label="optimal loss f(β)")
    ax.plot(lams, values, label="dual function L(λ)")
    ax.plot(lam, optimum, "ko", label=f"peak, at λ = {lam:.6g}")
    ax.set(xlabel="λ", ylabel="value", title="Strong duality")
    ax.legend(frameon=False)
    return figure


def geometry(
    steps: Floats,
    losses: Floats,
    excess: Floats,
    corners: Floats,
    optimum: float,
    names: list[str],
    ax: Axes | None = None,
) -> Figure:
    """`losses` and `excess` (P − t) are on a square grid about 0; `corners` holds the two fits."""
    figure, ax = canvas(ax, (5.4, 5.2))
    _shade(ax, steps, excess)
    least = losses.min()
    rise = optimum - least if optimum > least else np.ptp(losses) / 20
    if rise > 0:
        heights = least + rise * np.array([0.1, 0.4, 1.8, 3])
        ax.contour(steps, steps, losses, heights, colors="0.7", linewidths=0.8)
        ax.contour(steps, steps, losses, [least + rise], colors="C1")
    ax.axhline(0, color="0.4", linewidth=0.6)
    ax.axvline(0, color="0.4", linewidth=0.6)
    ax.plot(*corners[0], "ko", label="the fit")
    ax.plot(*corners[1], "k+", markersize=9, label="unpenalized")
    ax.fill([], [], color="C0", alpha=0.3, label="P(β) ≤ t")
    ax.set(aspect="equal", title="The loss's contours touch the constraint set")
    ax.set_xlabel(names[0], **PLAIN)
    ax.set_ylabel(names[1], **PLAIN)
    ax.legend(frameon=False, loc="lower left")
    return figure


def _shade(ax: Axes, steps: Floats, excess: Floats) -> None:
    """The set where `excess` ≤ 0. Its parts that lie along an axis and have no area are lines."""
    zero, inside = len(steps) // 2, excess <= 0
    has_area = np.delete(np.delete(inside, zero, axis=0), zero, axis=1).any()
    for flip in (1, -1):
        below, on, above = (inside if flip == 1 else inside.T)[zero - 1 : zero + 2]
        thin = on & ~below & ~above
        if thin[[0, -1]].any() if has_area else on.sum() > 1:
            line = np.where(on, steps, np.nan), np.zeros(len(steps))
            ax.plot(*line[::flip], color="C0", alpha=0.5, linewidth=4, solid_capstyle="butt")
    if has_area:
        excess = np.minimum(excess, np.abs(excess[np.isfinite(excess)]).max(initial=1.0))
        ax.contourf(steps, steps, excess, [min(excess.min(), 0) - 1, 0], colors="C0", alpha=0.3)
