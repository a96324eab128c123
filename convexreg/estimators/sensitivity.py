"""What binds at a fit, and at what price."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from convexreg.fitting import Result
from convexreg.tolerances import SAME_BUDGET

# A conic solver leaves every multiplier a little above 0. A limit counts as slack if a change of
# this relative size in the coefficients does not reach it.
PERTURBATION = 1e-4
#: A name; the column of each entry, or −1; and the entries' slacks and multipliers.
Entries = tuple[Any, np.ndarray, Any, Any]
NO_COLUMN = np.array([-1])


def entries(result: Result) -> list[Entries]:
    """Of the first point: each budget, and then each of the user's constraints."""
    problem, solution, found = result.problem, result.solution, result.assessment
    listed: list[Entries] = []
    levels, inexact = problem.levels(result.levels[0]), found.basis == "conic residuals"
    for part, (form, level) in enumerate(problem.roles(levels)):
        if form == "t":
            name = ("lam", "t", *problem.names)[part]
            value = found.values[0, part - 1] if part else found.loss[0]
            # A multiplier is the term's λ, unless the problem means something else by that.
            own = solution.lam is not None and part == problem.varied_part
            price = solution.lam[0] if own else found.lams[0, part - 1]
            if inexact and level - value > PERTURBATION * problem.part_scales[part]:
                price = 0.0
            slack = 0.0 if abs(level - value) < SAME_BUDGET * abs(level) else level - value
            listed.append((name, NO_COLUMN, [slack], [price]))
    if constraints := problem.constraints:
        duals = (
            np.full(sum(constraints.sizes), np.nan) if solution.duals is None else solution.duals[0]
        )
        slacks = constraints.slacks(solution.beta[0])
        prices = [np.ravel(each, "F") for each in constraints.split(duals)]
        if inexact:
            step = (
                PERTURBATION
                * problem.coef_scale
                * np.random.default_rng(0).normal(size=problem.design.p)
            )
            moved = constraints.slacks(solution.beta[0] + step)
            prices = [
                np.where((after > 0) & (after / 2 < slack) | (slack == np.inf), 0.0, price)
                for slack, after, price in zip(slacks, moved, prices, strict=True)
            ]
        listed += zip(constraints.names, constraints.entry_columns, slacks, prices, strict=False)
    return listed


def table(listed: list[Entries], names: list[str]) -> pd.DataFrame:
    labels = [
        str(name) if len(columns) == 1 else f"{name}[{names[column] if column >= 0 else entry}]"
        for name, columns, _, _ in listed
        for entry, column in enumerate(columns.tolist())
    ]
    slacks, prices = (np.concatenate([[], *(each[k] for each in listed)]) + 0.0 for k in (2, 3))
    columns = {"slack": slacks, "multiplier": prices, "binding": np.abs(prices) > 0}
    return pd.DataFrame(columns, pd.Index(labels, name="constraint"))
