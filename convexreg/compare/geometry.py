"""The classic picture of a constrained fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from convexreg import plots
from convexreg.arrays import Floats
from convexreg.estimators.nested import at_chosen_level
from convexreg.penalties.concave import Concave

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_geometry(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
    *,
    offset: Any = None,
) -> Figure:
    """For two predictors: the contours of the loss, touching the set P(β) ≤ t at the fit."""
    model = at_chosen_level(model, X, y, sample_weight, offset)
    problem: Any = model.posed(model.prepare(X, y, sample_weight, offset))
    if problem.design.n_responses > 1:
        raise ValueError("The picture is for one response, or two classes with loss='logistic'.")
    if problem.design.p != 2:
        raise ValueError(f"The picture needs exactly two predictors; X has {problem.design.p}.")
    fit = model.solve(problem, problem.form, np.array([problem.level]))
    subset = hasattr(problem, "in_some_subset")
    free = model.solve(problem, *(("t", np.array([2.0])) if subset else ("lam", np.zeros(1))))
    corners = np.vstack([fit.solution.beta, free.solution.beta])
    radius = 1.35 * np.abs(corners).max() or 1.0
    budget = float(fit.assessment.penalty[0]) if problem.t is None else problem.t

    half = 120 if problem.closed_form else 40
    steps = np.arange(-half, half + 1) * (radius / half)  # exactly 0 on the axes
    points = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)

    def loss(betas: Floats) -> Floats:
        ridge = problem.penalty.ridge if subset else 0.0
        return problem.risk.value(betas, fit.solution.intercept) + ridge * (betas**2).sum(axis=1)

    losses = [loss(block) for block in np.split(points, len(steps))]
    if subset:
        excess = np.where(problem.in_some_subset(points, budget), -1.0, np.inf)
    elif isinstance(problem.penalty, Concave):  # λ sets its shape
        betas = np.vstack([fit.solution.beta, points])
        costs = problem.penalty.terms(0, betas, np.full(len(betas), problem.level)).sum(axis=1)
        excess = costs[1:] - costs[0]
    else:
        excess = problem.penalty.value(points) - budget
    if problem.constraints:
        excess = np.where(
            problem.constraints.violation(points, np.zeros(len(points))) > 1e-9,
            np.inf,
            excess,
        )
    return plots.geometry(
        steps,
        np.array(losses),
        excess.reshape(len(steps), -1),
        corners,
        float(loss(fit.solution.beta)[0]),
        problem.design.columns.names,
        type(model).__name__,
        ax,
    )
