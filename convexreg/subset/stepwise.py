"""Stepwise selection."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from convexreg import fitting
from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.estimators.base import estimator
from convexreg.estimators.standard_errors import StandardErrors
from convexreg.model import Form, Problem
from convexreg.model.smooth import SmoothRisk
from convexreg.parameters import check_choice, check_number
from convexreg.solvers import Solver
from convexreg.subset.path import SubsetPath
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.search.greedy import Criterion
from convexreg.subset.selector import Selector
from convexreg.subset.solvers import SUBSETS
from convexreg.subset.stopping import NO_LIMIT, fits_anything, stopping_rule
from convexreg.subset.walk import Greedy
from convexreg.summary import Summary


@estimator
class Stepwise(Selector):
    """Add or remove the one group that helps most, and repeat. It need not find the best subset.

    Parameters:
        direction: "forward" and "both" start from the kept columns, "backward" from all.
        criterion: Stop when no step lowers "aic" or "bic": n·ln(RSS/n) + (2 or ln n)·df.
            For a likelihood, the first term is the deviance over the dispersion.
        k: Stop at this size instead. "both" then tries swaps after each addition.
        noise_variance: σ², if it is known. It makes the first term RSS/σ². With more than half
            as many columns as rows, an estimate takes its place.

    Attributes:
        steps_: A table of the steps, from the starting model on.
    """

    direction: str = "forward"
    criterion: str = "aic"
    noise_variance: float | None = None

    _proof = "heuristic: a better subset may exist"

    def path(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        ks: Any = None,
    ) -> SubsetPath:
        """The model that the walk reaches at each of `ks`; by default at every size below 100."""
        problem = self.problem(self.prepare(X, y, sample_weight, offset))
        return SubsetPath(self._at_sizes(problem, ks), self)

    def summary(self) -> Summary:
        summary = super().summary()
        summary.tables["Steps"] = self.steps_
        return summary

    def problem(self, design: Design) -> SubsetProblem:
        check_choice(self.direction, "direction", ("forward", "backward", "both"))
        check_choice(self.criterion, "criterion", ("aic", "bic"))
        if self.solver != "auto" or self.solver_options:
            raise ValueError("Stepwise takes no solver. BestSubset does.")
        penalty, tol = self._subset_size(design), self.settings().tol
        problem = self._assemble(design, penalty, SubsetProblem, procedure=SUBSETS, tol=tol)
        free = len(problem.terms) == 1 and not problem.constraints
        exact = problem.unrestricted or (free and problem.risk.smooth)
        if self.direction == "backward" and exact and fits_anything(design):
            raise ValueError(
                f"Backward selection cannot start: with {design.p} columns and {design.n} rows "
                "the full model fits exactly. Use direction='forward' or 'both'."
            )
        return problem

    def grid(self, problem: Problem, n_points: int = 100, min_ratio: float | None = None) -> Floats:
        assert isinstance(problem, SubsetProblem)
        sizes = super().grid(problem, n_points)
        return sizes if problem.holds_zero or problem.refit(problem.penalty.kept) else sizes[1:]

    def varying(self, design: Design, over: str | None) -> Problem:
        if over is not None and self.k is None:
            raise ValueError("To tune a term of Stepwise, give it a size k.")
        return super().varying(design, over)

    def solve(self, problem: Problem, form: Form, levels: Floats) -> fitting.Result:
        if problem.varied:
            return super().solve(problem, form, levels)
        if form != "t":
            raise ValueError("Stepwise takes k, not lam.")
        return self._walk(problem, levels, Greedy(self.direction, None))

    def fit_design(self, design: Design) -> Self:
        problem = self.posed(design)
        assert isinstance(problem, SubsetProblem)
        unbounded = self.k is None and self.noise_variance is None and not problem.risk.smooth
        if unbounded and fits_anything(design):
            raise ValueError(
                f"With {design.p} columns and {design.n} rows (samples), {self.criterion} would "
                "run on to a model that fits exactly. Give a size k, give noise_variance, or "
                "use Tuned(Stepwise()) to cross-validate the size."
            )
        criterion = None
        if self.k is None or problem.unrestricted:
            backward = self.direction == "backward"
            criterion = stopping_rule(problem, self.criterion, self.noise_variance, backward)
        solver = Greedy(self.direction, criterion if self.k is None else None)
        self._store(self._walk(problem, np.array([problem.level]), solver))
        self.steps_ = self._steps(problem, solver, criterion)
        return self

    def _standard_errors(self, result: fitting.Result) -> StandardErrors | None:
        if self.constraints is not None or self.terms:
            return None
        problem, selected = result.problem, result.solution.selected[0] > 0
        assert isinstance(problem, SubsetProblem)
        if problem.design.n_responses == 1 or not (problem.risk.smooth and selected.any()):
            return StandardErrors.of(result, selected=True)
        # Those of several classes are for all of a design's columns.
        if (found := StandardErrors.of(problem.solve_on(selected), selected=True)) is None:
            return None
        support = selected[problem.penalty.groups[: problem.design.shared.p]]
        errors = np.full((problem.design.n_responses, 1 + len(support)), np.nan)
        errors[:, np.append(True, support)] = found.errors
        return replace(found, errors=errors)

    def _automatic_solvers(self, problem: Problem, points: int) -> list[Solver]:
        return [Greedy(self.direction, None)]

    def _walk(self, problem: Problem, sizes: Floats, solver: Greedy) -> fitting.Result:
        return fitting.solve(problem.at("t"), sizes, replace(self.settings(), solver=solver))

    def _steps(
        self, problem: SubsetProblem, solver: Greedy, criterion: Criterion | None
    ) -> pd.DataFrame:
        groups, rss, ranks = zip(*solver.walk, strict=True)
        selected = problem.selection(groups)
        before = np.vstack([selected[:1], selected[:-1]])

        def names(changes: Any) -> list[str]:
            return [", ".join(map(str, problem.penalty.named(row))) for row in changes]

        table: dict[str, Any] = {
            "added": names(selected & ~before),
            "removed": names(before & ~selected),
            "k": [len(each) for each in groups],
        }
        if criterion is None:
            table["objective"] = np.divide(rss, 2)
        else:
            if isinstance(risk := problem.risk, SmoothRisk):
                table |= {"df": np.add(ranks, risk.n_intercepts), "deviance": rss}
            else:
                table |= {"df": np.add(ranks, problem.design.n_intercepts), "rss": rss}
            with np.errstate(divide="ignore"):
                table[self.criterion] = criterion(np.array(rss), np.array(ranks))
        return pd.DataFrame(table).rename_axis("step")

    def _given_level(self) -> tuple[str, float]:
        return "k", NO_LIMIT if self.k is None else check_number(self.k, "k")

    def _facts(self) -> dict[str, str]:
        rule = f"by {self.criterion.upper()}" if self.k is None else f"to {self.k} groups"
        return {"selection": f"{self.direction}, {rule}"} | super()._facts()
