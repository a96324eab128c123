"""The values to try: the user's, or an automatic grid that grows towards weaker penalties."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.model_selection import ParameterGrid

from convexreg import fitting
from convexreg.arrays import Floats, Mask, ratio
from convexreg.errors import NoOptimumError
from convexreg.estimators.terms import LEVELS, term_names
from convexreg.fitting.separation import SATURATED as SATURATED_CLASSES
from convexreg.losses import SQUARED
from convexreg.model.risk import SquaredRisk
from convexreg.parameters import check_choice, check_levels
from convexreg.tuning.candidate import Candidate, split_level
from convexreg.tuning.folds import own_loss

# One extension: two more decades of λ, or three times the budget.
FURTHER, LARGER = np.geomspace(1, 1e-2, 51)[1:], np.geomspace(1, 3, 21)[1:]
MIN_LAM_RATIO = 1e-24
# Excess losses that count as none: a share of the least loss, and a share of the null loss.
UNPENALIZED, SATURATED = 1e-6, 1e-11


def read_grid(
    model: Any, over: str | None, grid: Any
) -> tuple[str | None, Floats | None, list[dict[str, Any]]]:
    """The level to tune, its values if they are given, and the settings of the other parameters."""
    others, terms = dict(grid) if isinstance(grid, Mapping) else {}, term_names(model)
    of_terms = [f"{term}__{level}" for term in terms for level in ("lam", "t")]
    check_choice(over, "over", (None, *LEVELS, *terms, *of_terms))
    if over is None and not {*LEVELS, "penalty"} & set(others) and model.leading_term:
        over = next((name for name in others if name in of_terms), model.leading_term)
    term = over if over in terms else split_level(over)[0]
    levels = LEVELS if term is None else (f"{term}__lam", f"{term}__t")
    named = {name for name in levels if name in others or name == over}
    if len(named) > 1:
        raise ValueError(f"Tune one level at a time; over and grid name {sorted(named)}.")
    level = next(iter(named), default_level(model) if term is None else levels[0])
    values = others.pop(level, None) if isinstance(grid, Mapping) else grid
    if not (present := term is not None or hasattr(model, level)) and (named or values is not None):
        own = [name for name in LEVELS if hasattr(model, name)] + terms
        raise ValueError(
            f"{type(model).__name__} has no parameter {level!r} to tune"
            + (f"; over may be one of {own}." if own else ".")
        )
    return (
        level if present else None,
        None if values is None else check_levels(values, "grid"),
        list(ParameterGrid(others)) if others else [{}],
    )


def default_level(model: Any) -> str:
    return getattr(model, "tuned_over", "lam")


def automatic(candidate: Candidate) -> Floats:
    """The first values to try, the simplest fit first."""
    model, problem, over = candidate.model, candidate.problem, candidate.level
    if over is None:
        return np.zeros(1)
    if over == "lam" != default_level(model) and not candidate.term:
        # A price for each column, which none can repay at the null loss.
        return problem.loss_scale * np.geomspace(1, 1e-3, 50)
    usual = fitting.lam_grid(problem, 100) if candidate.term else model.grid(problem)
    if over in ("lam", "k"):
        return np.asarray(usual, dtype=float)
    # Even steps in t would skip every useful fit where collinear columns make t₀ huge.
    least, most = _budget_ends(candidate)
    spent = model.solve(problem, "lam", usual).assessment.penalty
    if most == np.inf:
        return np.unique(spent)
    shares = ratio(spent - least, most - least, 1.0).clip(0, 1)
    shares = np.unique(np.append(shares, [0.0, float(shares.max() > 0.9)]))
    return shares if over == "s" else np.unique(least + shares * (most - least))


def extension(candidate: Candidate, values: Floats, best: Mask) -> Floats:
    """More values, if the weak end is among the `best` and not yet unpenalized or saturated."""
    if candidate.over is None or not best[-1]:
        return np.zeros(0)
    if candidate.level == "lam":
        return _smaller_lams(candidate, values)
    # A larger budget that only ties is slack. A smaller λ that ties may still let a column in.
    if best[:-1].any():
        return np.zeros(0)
    return (_larger_sizes if candidate.over == "k" else _larger_budgets)(candidate, values[-1])


def _smaller_lams(candidate: Candidate, values: Floats) -> Floats:
    if (last := values[-1]) == 0:
        return np.zeros(0)
    problem = candidate.problem
    if problem.risk.smooth and (more := _towards_separation(candidate, last)) is not None:
        return more
    loss = problem.risk if own_loss(problem) else SquaredRisk(problem.design, SQUARED)
    ends, _ = candidate.measure(
        np.array([last, 0.0]), lambda fit: loss.value(fit.solution.beta, fit.solution.intercept), 1
    )
    reached, least = np.nan_to_num(ends[0])
    # With other terms in the objective, the loss may rise as this one's λ falls.
    settled = abs(reached - least) <= UNPENALIZED * abs(least) + SATURATED * abs(loss.null_value)
    return np.zeros(1) if settled or last < MIN_LAM_RATIO * values[0] else last * FURTHER


def _towards_separation(candidate: Candidate, last: float) -> Floats | None:
    """The next λ on a path that has no end at λ = 0; None if it has one."""
    if np.isnan(_explained(candidate, 0.0)):
        return last * FURTHER[: len(FURTHER) * _still_gains(candidate, last / FURTHER[-1], last)]
    return None


def _still_gains(candidate: Candidate, earlier: float, last: float) -> bool:
    """Whether a fit that runs off is neither saturated nor settled, as the rest of one can be."""
    before, now = _explained(candidate, earlier, last)
    return bool(now < SATURATED_CLASSES and not abs(now - before) <= UNPENALIZED)


def _explained(candidate: Candidate, *values: float) -> Floats:
    return candidate.measure(np.array(values), fitting.Result.deviance_explained, 1)[0][0]


def _larger_budgets(candidate: Candidate, last: float) -> Floats:
    least, most = (0.0, 1.0) if candidate.over == "s" else _budget_ends(candidate)
    if most == np.inf:
        return last * LARGER[: len(LARGER) * _still_gains(candidate, last / LARGER[-1], last)]
    share = float(ratio(last - least, most - least, 1.0))
    if share >= 1 - 1e-12:
        return np.zeros(0)
    return least + np.unique(np.minimum((share or 1e-3) * LARGER, 1.0)) * (most - least)


def _larger_sizes(candidate: Candidate, last: float) -> Floats:
    problem = candidate.problem
    every_group = problem.penalty.value(np.ones((1, problem.design.p)))[0]
    most = min(problem.design.max_rank, every_group, last + max(last // 4, 2))
    return np.arange(last + 1, most + 1)


def _budget_ends(candidate: Candidate) -> Floats:
    """Where the unpenalized fit runs off, as between separated classes, budgets have no end."""
    try:
        return candidate.model.levels(candidate.problem, "s", np.array([0.0, 1.0]))[1]
    except NoOptimumError:
        if candidate.level == "s":
            raise
        return np.array([0.0, np.inf])
