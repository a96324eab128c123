"""Figures and axes in the library's one style."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: For any text that holds a user's words, which must not be read as mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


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


def legend(ax: Axes, handles: list[Any], labels: list[str], **options: Any) -> None:
    """A legend whose labels are shown exactly as given."""
    box = ax.legend(handles, ["?"] * len(labels), frameon=False, fontsize="small", **options)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **PLAIN)
