"""Figures and axes in the library's one style."""

from __future__ import annotations

from collections import Counter
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from convexreg.summary import readable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: For any text that holds a user's words, which must not be read as mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
#: A longer label is wrapped, and cut off after three lines.
LABEL_WIDTH = 36
#: The points between the axes and a legend below them, for the ticks and the label.
BELOW_LABEL = 34


def panels(rows: int, columns: int, size: tuple[float, float] = (6.4, 4.2)) -> tuple[Figure, Any]:
    """A figure and a flat array of its axes, each of the given size in inches."""
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(
        rows,
        columns,
        figsize=(size[0] * columns, size[1] * rows),
        layout="constrained",
        squeeze=False,
    )
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes.ravel()


def panel_rows(*counts: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """A figure of this size, with so many axes in each row."""
    from matplotlib import pyplot

    figure = pyplot.figure(figsize=size, layout="constrained")
    grid = figure.add_gridspec(len(counts), 1)
    for row, count in enumerate(counts):
        for ax in grid[row].subgridspec(1, count).subplots(squeeze=False).flat:
            ax.spines[["top", "right"]].set_visible(False)
    return figure, figure.axes


def canvas(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> tuple[Any, Axes]:
    """The user's axes and their figure, or new ones."""
    if ax is not None:
        return ax.get_figure(root=True), ax
    figure, axes = panels(1, 1, size)
    return figure, axes[0]


def legend(
    ax: Axes,
    handles: list[Any] | None = None,
    labels: list[str] | None = None,
    below: bool = False,
    **options: Any,
) -> None:
    """Beside the axes or below them, and so never over data. By default, of what has a label."""
    from matplotlib.transforms import offset_copy

    if handles is None or labels is None:
        handles, labels = ax.get_legend_handles_labels()
    figure: Any = ax.get_figure(root=True)
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    if below:
        under = offset_copy(ax.transAxes, figure, y=-BELOW_LABEL, units="points")
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": under}
    style: dict[str, Any] = {"frameon": False, "fontsize": "small", "title_fontsize": "small"}
    box = ax.legend(handles, ["?"] * len(labels), **style, **place, **options)
    for text, label in zip(box.get_texts(), _distinct(labels), strict=True):
        text.set(text=label, **PLAIN)
    if figure.get_layout_engine() is None:
        width, height = box.get_window_extent().size / figure.dpi
        make_room(ax, right=width * (not below), below=height * below)


def make_room(ax: Axes, right: float = 0.0, below: float = 0.0, above: float = 0.0) -> None:
    """Give up these inches, in a user's figure that has no layout engine to find them."""
    figure: Any = ax.get_figure(root=True)
    if figure.get_layout_engine() is None:
        (across, up), (left, bottom, width, height) = (
            figure.get_size_inches(),
            ax.get_position().bounds,
        )
        width -= min(right / across, width / 2)
        below, above = np.minimum([below / up, above / up], height / 3)
        ax.set_position((left, bottom + below, width, height - below - above))


def _distinct(labels: list[str]) -> list[str]:
    """Numbered where they would read alike, as two lambdas do."""
    texts = [fill(readable(label), LABEL_WIDTH, max_lines=3, placeholder=" …") for label in labels]
    counts = Counter(texts)
    return [
        text + f" ({texts[: index + 1].count(text)})" * (counts[text] > 1)
        for index, text in enumerate(texts)
    ]
