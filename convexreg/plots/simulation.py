"""Box plots and histograms of what a simulation drew."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from convexreg.arrays import Floats
from convexreg.plots.canvas import PLAIN, canvas, legend, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_BOXES = 60
BOXES: dict[str, Any] = {
    "flierprops": {"marker": ".", "markersize": 2, "markeredgecolor": "0.6"},
    "medianprops": {"color": "C0", "linewidth": 1.8},
    "widths": 0.6,
}


def method_boxes(samples: dict[str, Floats], label: str, ax: Axes | None = None) -> Figure:
    figure, ax = canvas(ax, (6.4, 1.2 + 0.4 * len(samples)))
    ax.boxplot(list(samples.values()), orientation="horizontal", **BOXES)
    ax.set_yticks(np.arange(len(samples)) + 1, list(samples), **PLAIN)
    ax.yaxis.set_inverted(True)
    ax.set_xlabel(label)
    return figure


def coefficient_boxes(samples: dict[str, Floats], truth: Floats, names: list[str]) -> Figure:
    """A panel for each method. Among many slopes, those with the largest true values are shown."""
    shown = np.sort(np.argsort(-np.abs(truth), kind="stable")[:MAX_BOXES])
    across = min(len(samples), 3 if len(shown) <= 12 else 1)
    figure, axes = panels(-(-len(samples) // across), across, (max(3.4, 0.16 * len(shown)), 2.7))
    places, upright = np.arange(len(shown)) + 1, sum(len(names[j]) for j in shown) <= 24
    for ax, (method, slopes) in zip(axes, samples.items(), strict=False):
        if len(slopes):
            ax.boxplot(slopes[:, shown], **BOXES)
        marks = ax.plot(places, truth[shown], "x", color="C3", zorder=3)
        ax.set_xticks(places, [names[j] for j in shown], rotation=0 if upright else 90, **PLAIN)
        ax.set_title(method, **PLAIN)
        if ax is not axes[0]:
            ax.sharey(axes[0])
    axes[0].autoscale(axis="y")
    legend(axes[across - 1], marks, ["truth"])
    for ax in axes[len(samples) :]:
        ax.remove()
    return figure


def histograms(
    samples: dict[str, Floats], truth: float | None, label: str, ax: Axes | None = None
) -> Figure:
    figure, ax = canvas(ax)
    edges = np.histogram_bin_edges(np.concatenate(list(samples.values())), 30)
    handles: list[Any] = [
        ax.stairs(np.histogram(values, edges)[0], edges, fill=True, alpha=0.5)
        for values in samples.values()
    ]
    labels = list(samples)
    if truth is not None:
        handles.append(ax.axvline(truth, color="black", linestyle="--", linewidth=1))
        labels.append("truth")
    ax.set_xlabel(label, **PLAIN)
    ax.set_ylabel("data sets")
    legend(ax, handles, labels)
    return figure
