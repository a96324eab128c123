"""Many budgets at once: the secant method on ln λ, each round of which is one walk."""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Floats
from convexreg.model import Problem, Solution
from convexreg.solvers.irls.lanes import LANES
from convexreg.solvers.irls.walk import Walk

#: The first walk brackets the budgets, by these steps in ln λ and down to this share of λ_max.
STEP, LEAST_SHARE = 0.07, 1e-5
#: A budget is met to this share of it, by fits with a tenth of that KKT residual.
MET = 1e-10
MAX_ROUNDS = 8


def at_budgets(problem: Problem, budgets: Floats) -> dict[float, Solution]:
    """The fits at those budgets that it can meet. `problem` is penalized, with a finite λ_max."""
    logs, spent = _brackets(problem, budgets.max())
    budgets, fits = budgets[(budgets > 0) & (budgets < spent[-1])], {}
    above = np.searchsorted(spent, budgets)
    low, high = logs[above], logs[above - 1]
    slopes = (spent[above] - spent[above - 1]) / (low - high)
    guesses, before = low + (budgets - spent[above]) / slopes, None
    waiting = np.ones(len(budgets), bool)
    for _ in range(MAX_ROUNDS):
        if not waiting.any():
            break
        falling, places = np.unique(-guesses, return_inverse=True)
        found = Walk(problem).through(np.exp(-falling), MET / 10)
        if len(found.beta) < len(falling):
            break
        excess = problem.penalty.value(found.beta)[places] - budgets
        for point in np.flatnonzero(waiting & (np.abs(excess) <= MET * budgets)):
            fits[budgets[point]], waiting[point] = found.take([places[point]]), False
        if before is not None:
            run = guesses - before[0]
            secants = (excess - before[1]) / np.where(run == 0, np.inf, run)
            slopes = np.where(secants < 0, secants, slopes)
        before, guesses = (guesses, excess), np.clip(guesses - waiting * excess / slopes, low, high)
    return fits


def _brackets(problem: Problem, budget: float) -> tuple[Floats, Floats]:
    """Falling ln λ and what the fits spend there, until that is more than the budget."""
    assert problem.lam_max is not None
    walk, logs, spent = Walk(problem), np.log([problem.lam_max]), np.zeros(1)
    while spent[-1] <= budget and logs[-1] > logs[0] + np.log(LEAST_SHARE):
        found = walk.through(np.exp(logs[-1] - STEP * np.arange(1, LANES + 1)), 1e-6)
        logs = np.append(logs, np.log(found.lam))
        spent = np.append(spent, problem.penalty.value(found.beta))
        if len(found.beta) < LANES:
            break
    return logs, np.maximum.accumulate(spent)
