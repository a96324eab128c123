"""The Dantzig selector on many columns, by sifting (Bixby et al. 1992).

A working set of columns gives both the variables and the bounded correlations of a small linear
programme. Its answer is the whole one's once no other column breaks its bound or wants to enter.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from convexreg.arrays import Floats, Mask, ratio
from convexreg.certificate.assessment import prices_of
from convexreg.errors import SolverError
from convexreg.model import Problem, Solution
from convexreg.model.dantzig import MAX_ATOM_COLUMNS, DantzigProblem, LargestCorrelation
from convexreg.solvers.base import Solver
from convexreg.solvers.pivoting import Pivoting
from convexreg.tolerances import ROUNDING

#: The fewest columns that may enter in a round.
BATCH = 50


class Sifting(Solver):
    name = "sifting"
    exact = True

    def unsuited(self, problem: Problem) -> str | None:
        if not isinstance(problem.risk, LargestCorrelation):
            return "it does the Dantzig selector only"
        if problem.constraints or problem.names or not problem.recognized:
            return "it takes no constraints or further terms"
        if problem.design.p <= min(max(problem.design.n, 8 * BATCH), MAX_ATOM_COLUMNS):
            return f"it needs more columns than rows, and more than {8 * BATCH}"
        return None

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        self.refuse_options(options)
        entries = problem.penalty.entry_levels(problem.design.xty[None])[0]
        working = np.isinf(entries)
        working[np.argsort(-entries)[: working.sum() + BATCH]] = True
        found = _sift(problem, levels, working)
        if not prices_of(problem, levels, found)[:, 1].all():
            # Without a price, the answer is the least-squares fit of least penalty.
            least = DantzigProblem(problem.design, problem.at("lam").terms, risk=problem.risk)
            _sift(least.at("lam"), np.zeros(1), working)
            found = _sift(problem, levels, working)
        return found


def _sift(problem: Problem, levels: Floats, working: Mask) -> Solution:
    """The optimum at each level. The working set grows in place."""
    while working.sum() <= MAX_ATOM_COLUMNS:
        found, excess = _on_columns(problem, levels, working)
        if not excess.any():
            return found
        worst = np.argsort(-excess)[: max(BATCH, working.sum() // 2)]
        working[worst[excess[worst] > 0]] = True
    raise SolverError(f"it needs more than {MAX_ATOM_COLUMNS:,} columns at once")


def _on_columns(problem: Problem, levels: Floats, working: Mask) -> tuple[Solution, Floats]:
    """The optimum on these columns; and by what share each other one misses its conditions."""
    design, columns = problem.design, np.flatnonzero(working)
    risk = LargestCorrelation(design.restrict(columns), problem.loss)
    term = replace(problem.terms[0], penalty=problem.penalty.restrict(columns))
    found = Pivoting().path(replace(problem, design=risk.design, terms=(term,), risk=risk), levels)
    betas, rises, falls = np.zeros((3, len(levels), design.p))
    betas[:, columns] = found.beta
    rises[:, columns], falls[:, columns], _ = np.hsplit(
        found.subgradients, [len(columns), 2 * len(columns)]
    )
    pulls = design.correlate(risk.design.fitted((falls - rises)[:, columns]))
    correlations, prices = (
        np.abs(design.evaluate(betas)[1]),
        prices_of(problem, levels, found)[:, 1:],
    )

    form, level = problem.roles(problem.levels(levels))[0]
    bounds = np.maximum(correlations[:, columns].max(axis=1), level * (form == "t"))[:, None]
    noise = ROUNDING * design.y_norm * design.norms
    over = ratio(correlations - bounds - noise, bounds + noise)
    noise = ROUNDING * np.outer((rises + falls) @ design.norms, design.norms)
    needed = problem.penalty.entry_levels(np.maximum(np.abs(pulls) - noise, 0.0))
    needed[:, columns] = 0.0
    excess = np.maximum(ratio(over, 1 + over), ratio(needed - prices, needed)).max(axis=0)

    duals = [pulls @ atom.matrix.T for atom in problem.penalty.atoms.atoms]
    whole = replace(found, beta=betas, subgradients=np.hstack([rises, falls, *duals]))
    return whole, np.where(working, 0.0, np.maximum(excess, 0.0))
