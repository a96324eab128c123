"""The classic picture of a constrained fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from convexreg import plots
from convexreg.estimators.base import Shrinkage

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_geometry(
    model: Shrinkage, X: Any, y: Any, sample_weight: Any = None, ax: Axes | None = None
) -> Figure:
    """For two predictors: the contours of the loss, touching the set P(β) ≤ t at the fit."""
    problem = model.posed(model.prepare(X, y, sample_weight))
    if problem.design.p != 2:
        raise ValueError(f"The picture needs exactly two predictors; X has {problem.design.p}.")
    fit = model.solve(problem, problem.form, np.array([problem.level]))
    free = model.solve(problem, "lam", np.zeros(1))
    corners = np.vstack([fit.solution.beta, free.solution.beta])
    radius = 1.35 * np.abs(corners).max() or 1.0
    budget = float(fit.assessment.penalty[0]) if problem.t is None else problem.t

    steps = np.linspace(-radius, radius, 241 if problem.closed_form else 81)
    points = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    intercept = fit.solution.intercept
    losses = [problem.loss.value(block, intercept) for block in np.split(points, len(steps))]
    excess = problem.penalty.value(points) - budget
    if problem.constraints:
        excess = np.where(problem.constraints.violation(points) > 1e-9, np.inf, excess)
    return plots.geometry(
        steps,
        np.array(losses),
        excess.reshape(len(steps), -1),
        corners,
        float(problem.loss.value(fit.solution.beta, intercept)[0]),
        problem.design.columns.names,
        ax,
    )
