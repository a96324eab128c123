"""Exact best-subset selection."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.estimators.base import estimator
from convexreg.model import Problem
from convexreg.parameters import check_count, check_levels, check_number
from convexreg.subset.path import SubsetPath
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.rules import SelectionRules
from convexreg.subset.selector import Selector
from convexreg.subset.solvers import SUBSETS
from convexreg.summary import number

# The automatic sizes are all of them up to this many groups, and otherwise the first few.
ALL_SIZES_UP_TO, FIRST_SIZES = 40, 10


@estimator
class BestSubset(Selector):
    """min f(β) + ridge·Σβⱼ², with at most `k` groups of non-zero slopes, or plus `lam` for each.

    Parameters:
        lam: The price of a group.
        ridge: The weight of the ridge term, which makes p > n far easier to prove.
        selection_constraints: A function from the binary vector, one entry for each group, to a
            list or a dict of CVXPY constraints. It may take groups by name, as in `z["dose"]`.
        big_m: A bound on |coef|, for all columns or for each, for a mixed-integer solver where
            none can be derived. A result that rests on it is "heuristic".
        time_limit: Seconds for a fit or a whole path, or None. At the limit the best model
            found is returned with its proved gap, status "limit" and a warning.
    """

    lam: float | None = None
    ridge: float = 0.0
    selection_constraints: Callable[[Any], Any] | None = None
    big_m: Any = None
    time_limit: float | None = 60.0

    _proof = "optimal, by the lower bound of the search; limit, if time runs out first"

    def path(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        ks: Any = None,
        lams: Any = None,
        n_best: int = 1,
    ) -> SubsetPath:
        """The best subset at each of `ks` or `lams`, from one search.

        Without those, at every size if there are at most 40 groups, and otherwise up to 10.
        With `n_best`, the path's `ranking` lists that many subsets of each size.
        """
        check_count(n_best, "n_best")
        if lams is not None and (ks is not None or n_best > 1):
            raise ValueError("Give lams alone: ks and n_best belong to the constrained form.")
        problem = self.problem(self.prepare(X, y, sample_weight, offset))
        if lams is not None:
            return SubsetPath(self.solve(problem, "lam", check_levels(lams, "lams")), self)
        ranked = replace(problem, n_best=int(n_best)) if n_best > 1 else problem
        return SubsetPath(self._at_sizes(ranked, ks), self)

    def problem(self, design: Design) -> SubsetProblem:
        limit = np.inf
        if self.time_limit is not None:
            limit = check_number(self.time_limit, "time_limit", open_below=True)
        penalty = self._subset_size(design, check_number(self.ridge, "ridge"))
        rules = self.selection_constraints
        return self._assemble(
            design,
            penalty,
            SubsetProblem,
            procedure=SUBSETS,
            rules=None if rules is None else SelectionRules(rules, design.columns, penalty),
            big_m=self._big_m(design),
            time_limit=limit,
            tol=self.settings().tol,
        )

    def grid(self, problem: Problem, n_points: int = 100, min_ratio: float | None = None) -> Floats:
        assert isinstance(problem, SubsetProblem)
        sizes, least = super().grid(problem, problem.design.p + 1), 0.0
        if problem.rules or not problem.holds_zero:
            # At this price no group pays for itself, so only those that must are chosen.
            dear = np.array([1e3 * problem.loss_scale])
            least = self.solve(problem, "lam", dear).assessment.penalty[0]
        if len(problem.penalty.optional) > ALL_SIZES_UP_TO:
            n_points = min(n_points, FIRST_SIZES + 1)
        return np.arange(least, max(least, sizes[-1]) + 1)[:n_points]

    def prices(self, over: str | None) -> dict[str, float]:
        return super().prices(over) | ({"ridge": self.ridge} if self.ridge else {})

    def _big_m(self, design: Design) -> Floats | None:
        if self.big_m is None:
            return None
        values = self.big_m
        values = design.columns.spread(values, "big_m") if np.iterable(values) else [values]
        return np.array([check_number(value, "big_m", open_below=True) for value in values])

    def _given_level(self) -> tuple[str, float]:
        if (self.k is None) == (self.lam is None):
            raise ValueError(
                f"BestSubset needs exactly one of k and lam; got "
                f"{'none' if self.k is None else 'both'}. Write BestSubset(k=...) for at most k "
                "groups, BestSubset(lam=...) for a price on each, or Tuned(BestSubset()) to "
                "choose the size from the data."
            )
        name = "k" if self.lam is None else "lam"
        return name, check_number(getattr(self, name), name)

    def _facts(self) -> dict[str, str]:
        form = f"at most {self.k} groups" if self.lam is None else f"λ = {number(self.lam)} a group"
        ridge = {"ridge": number(self.ridge)} if self.ridge else {}
        return {"form": form} | ridge | super()._facts()
