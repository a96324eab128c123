"""Which groups the subsets hold, and which sizes a price can reach."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from convexreg.arrays import Floats, Mask
from convexreg.plots.canvas import PLAIN, canvas, legend, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_LABELS = 60


def subset_map(
    selected: Mask,
    sizes: Floats,
    explained: tuple[str, Floats],
    names: list[str],
    title: str,
    marked: float | None,
    ax: Axes | None = None,
) -> Figure:
    """A row for each subset and a column for each group that is ever chosen, as they enter."""
    used = np.flatnonzero(selected.any(axis=0))
    used = used[np.argsort(selected[:, used].argmax(axis=0), kind="stable")]
    width, height = np.clip([2.5 + 0.25 * len(used), 2.1 + 0.22 * len(sizes)], (5, 3), 14)
    figure, ax = canvas(ax, (width, height))
    if len(used):
        ax.pcolormesh(selected[:, used], cmap="Blues", vmin=-0.08, vmax=1.25, ec="white", lw=0.5)
    rows, columns = (np.arange(n)[:: n // MAX_LABELS + 1] for n in (len(sizes), len(used)))
    ax.set_xticks(columns + 0.5, [names[used[j]] for j in columns], rotation=90, **PLAIN)
    ax.set_yticks(rows + 0.5, [f"{sizes[i]:g}" for i in rows])
    ax.set(ylabel="size k", ylim=(len(sizes), 0))
    for row in np.flatnonzero(sizes == marked)[:1]:
        ax.axhspan(row, row + 1, fill=False, linewidth=1.5, clip_on=False)
    ax.set_title(title, **PLAIN)
    right = ax.secondary_yaxis("right")
    right.set_yticks(rows + 0.5, [f"{explained[1][i]:.4f}" for i in rows])
    right.set_ylabel(explained[0])
    for axes in (ax, right):
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0, labelsize="small")
    return figure


def subset_forms(table: pd.DataFrame, title: str) -> Figure:
    """The optimum and its bounds against k, and each size's range of λ."""
    figure, (left, right) = panels(1, 2, (6.0, 4.8))
    figure.suptitle(title, **PLAIN)
    table = table.sort_values("k")
    reached, skipped = table[table.reached], table[~table.reached]
    left.plot(table.k, table.dual, color="C0", linewidth=1, label="best bound from any λ")
    left.plot(table.k, table.relaxed, "--", color="0.5", label="convex relaxation")
    left.plot(reached.k, reached.primal, "o", color="C0", label="optimum, reached by some λ")
    left.plot(skipped.k, skipped.primal, "x", color="C3", label="optimum, reached by no λ")
    left.set(xlabel="size k", ylabel="objective")
    legend(left, below=True, ncols=2)

    shown = table.lam[table.lam > 0]
    least, most = (shown.min() / 2, shown.max() * 2) if len(shown) else (0.1, 10)
    low = reached.lam_low.fillna(reached.lam_high / 1.05).clip(least, most)
    right.hlines(reached.k, low, reached.lam_high.clip(least, most), linewidth=3)
    right.plot(skipped.lam, skipped.k, "x", color="C3")
    right.set(xscale="log", xlim=(most, least), xlabel="λ", ylabel="size of the penalized fit")
    for axis in (left.xaxis, right.yaxis):
        axis.get_major_locator().set_params(integer=True)
    return figure
