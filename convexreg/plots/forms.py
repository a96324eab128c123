"""Pictures of the correspondence between the constrained and the penalized form."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from convexreg.arrays import Floats, Indices
from convexreg.plots.canvas import PLAIN, canvas, legend, panel_rows
from convexreg.plots.paths import coefficient_paths

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def form_comparison(
    table: pd.DataFrame,
    constrained: Floats,
    penalized: Floats,
    groups: tuple[Indices, list[str]],
    multipliers: Floats | None,
    title: str,
) -> Figure:
    """`multipliers` are those of the budgets, if they are not the table's λ."""
    figure, (by_t, by_lam, curve, values, saddle) = panel_rows(2, 3, size=(10.8, 8.0))
    figure.suptitle(title, **PLAIN)
    coefficient_paths(table["t"].to_numpy(), constrained, groups, "t", by_t, show_names=False)
    coefficient_paths(table["lam"].to_numpy(), penalized, groups, "lam", by_lam)
    by_t.set_title("Constrained form")
    by_lam.set_title("Penalized form, at the λ read back")

    table = table.iloc[order := np.argsort(table["t"].to_numpy())]
    curve.plot(table["t"], table["lam"], ".-", label="t → λ, read back")
    curve.plot(table["t_back"], table["lam"], "o", fillstyle="none", label="λ → t, solved again")
    curve.set(title="The round trip", xlabel="budget t", ylabel="λ")
    legend(curve, below=True)

    ts, optima, duals = (table[name].to_numpy() for name in ("t", "primal", "dual"))
    symbol = "λ" if multipliers is None else "μ"
    prices = table["lam"].to_numpy() if multipliers is None else multipliers[order]
    chosen = int(np.argmin(np.abs(prices - prices.max() / 3)))
    _value_curve(values, ts, optima, duals, prices, chosen, symbol)
    _saddle(saddle, ts, optima, duals, prices, chosen, symbol)
    gap = table[["gap", "penalized_gap"]].max(axis=None)
    values.set_title(f"Largest gap {gap:.0e}")
    return figure


def _value_curve(
    ax: Axes, ts: Floats, optima: Floats, duals: Floats, prices: Floats, chosen: int, symbol: str
) -> None:
    """The optimum against the budget, with the tangent that one multiplier gives."""
    ax.plot(ts, optima, ".-", label="primal value")
    ax.plot(ts, duals, "o", fillstyle="none", label="dual value")
    point, label = (ts[chosen], optima[chosen]), f"slope −{symbol} = −{prices[chosen]:.4g}"
    ax.axline(point, slope=-prices[chosen], color="k", linestyle="--", linewidth=0.9, label=label)
    ax.plot(*point, "ko")
    ax.set(xlabel="budget t", ylabel="value")
    legend(ax, below=True)


def _saddle(
    ax: Axes, ts: Floats, optima: Floats, duals: Floats, prices: Floats, chosen: int, symbol: str
) -> None:
    """At one budget, each fit within it bounds the optimum above, and each multiplier below."""
    within = ts <= ts[chosen]
    ax.plot(prices[within], optima[within], ".-", label="primal: the fits within t")
    bounds = duals + prices * (ts - ts[chosen])
    ax.plot(prices, bounds, "o-", fillstyle="none", label=f"dual: L({symbol})")
    ax.plot(prices[chosen], optima[chosen], "ko")
    ax.set(title=f"They meet, for t = {ts[chosen]:.4g}", xlabel=symbol, ylabel="value")
    legend(ax, below=True)


def dual_function(
    lams: Floats,
    values: Floats,
    lam: float,
    optimum: float,
    symbol: str,
    title: str,
    ax: Axes | None = None,
) -> Figure:
    figure, ax = canvas(ax)
    ax.axhline(optimum, color="C1", linestyle="--", label="optimum under the budget")
    ax.plot(lams, values, label=f"dual function L({symbol})")
    ax.plot(lam, optimum, "ko", label=f"peak, at {symbol} = {lam:.6g}")
    ax.set(xlabel=symbol, ylabel="value", title=f"{title}: strong duality")
    legend(ax, below=True, ncols=2)
    return figure


def geometry(
    steps: Floats,
    losses: Floats,
    excess: Floats,
    corners: Floats,
    optimum: float,
    names: list[str],
    title: str,
    ax: Axes | None = None,
) -> Figure:
    """`losses` and `excess` (P − t) are on a square grid about 0; `corners` holds the two fits."""
    figure, ax = canvas(ax, (5.4, 5.6))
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
    ax.set(aspect="equal", title=f"{title}: the loss touches the constraint set")
    ax.set_xlabel(names[0], **PLAIN)
    ax.set_ylabel(names[1], **PLAIN)
    legend(ax, below=True, ncols=3)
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
