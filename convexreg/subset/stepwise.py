"""Stepwise selection."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from convexreg import criteria, fitting
from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.estimators.base import estimator
from convexreg.estimators.standard_errors import StandardErrors
from convexreg.model import Form, Problem
from convexreg.parameters import check_choice, check_number
from convexreg.solvers import Solver
from convexreg.subset.greedy import Greedy
from convexreg.subset.path import SubsetPath
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.search.greedy import Criterion
from convexreg.subset.selector import Selector
from convexreg.subset.solvers import SUBSETS
from convexreg.summary import Summary

NO_LIMIT = 2.0**31  # on the size, where the criterion decides


@estimator
class Stepwise(Selector):
    """Add or remove the one group that helps most, and repeat. It need not find the best subset.

    Parameters:
        direction: "forward" and "both" start from the kept columns, "backward" from all.
        criterion: Stop when no step lowers "aic" or "bic": n·ln(RSS/n) + (2 or ln n)·df.
            Both need the squared loss.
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
        if self.direction == "backward" and problem.unrestricted and _fits_anything(design):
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
        if self.k is None and not problem.loss.squared:
            raise ValueError(
                f"{self.criterion} is defined for the squared loss only. Give a size k, or use "
                "Tuned(Stepwise(...)) to cross-validate the size."
            )
        if self.k is None and self.noise_variance is None and _fits_anything(design):
            raise ValueError(
                f"With {design.p} columns and {design.n} rows (samples), {self.criterion} would "
                "run on to a model that fits exactly. Give a size k, give noise_variance, or "
                "use Tuned(Stepwise()) to cross-validate the size."
            )
        criterion = self._criterion(problem) if self.k is None or problem.unrestricted else None
        solver = Greedy(self.direction, criterion if self.k is None else None)
        self._store(self._walk(problem, np.array([problem.level]), solver))
        self.steps_ = self._steps(problem, solver, criterion)
        return self

    def _standard_errors(self, result: fitting.Result) -> StandardErrors | None:
        if self.constraints is not None or self.terms:
            return None
        return StandardErrors.of(result, selected=True)

    def _automatic_solvers(self, problem: Problem, points: int) -> list[Solver]:
        return [Greedy(self.direction, None)]

    def _walk(self, problem: Problem, sizes: Floats, solver: Greedy) -> fitting.Result:
        return fitting.solve(problem.at("t"), sizes, replace(self.settings(), solver=solver))

    def _criterion(self, problem: SubsetProblem) -> Criterion:
        """n times the library's criterion, which is the scale of R's `step`."""
        design, variance = problem.design, np.nan
        if known := self.noise_variance is not None:
            variance = check_number(self.noise_variance, "noise_variance", open_below=True)
        elif criteria.is_crowded(design.n, design.n_live):
            variance = _estimate_variance(problem)

        def score(rss: np.ndarray, rank: np.ndarray) -> Floats:
            fits = criteria.Fits(
                rss=rss,
                nonzeros=rank,
                n=design.n,
                p=design.n_live,
                intercept=design.fit_intercept,
                can_interpolate=False,
                known_df=rank,
                variance_is_given=known,
                find_variance=lambda: variance,
            )
            return design.n * criteria.NAMED[self.criterion](fits)

        return score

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
            table |= {"df": np.add(ranks, problem.design.fit_intercept), "rss": rss}
            with np.errstate(divide="ignore"):
                table[self.criterion] = criterion(np.array(rss), np.array(ranks))
        return pd.DataFrame(table).rename_axis("step")

    def _given_level(self) -> tuple[str, float]:
        return "k", NO_LIMIT if self.k is None else check_number(self.k, "k")

    def _facts(self) -> dict[str, str]:
        rule = f"by {self.criterion.upper()}" if self.k is None else f"to {self.k} groups"
        return {"selection": f"{self.direction}, {rule}"} | super()._facts()


def _estimate_variance(problem: SubsetProblem) -> float:
    """σ̂² from a forward walk too cautious to fit noise, within what least squares allows.

    A column enters if its F statistic is above about 2·ln p, which the best of p noise columns
    seldom reaches.
    """
    design = problem.design
    free, price = design.n - design.fit_intercept, 2 * np.log(max(design.n_live, 3))

    def cautious(rss: np.ndarray, rank: np.ndarray) -> Floats:
        return np.log(rss) - price * np.log(np.maximum(free - rank, 1e-300))

    solver = Greedy("forward", cautious)
    solver.by_least_squares(problem, np.array([NO_LIMIT]))
    _, rss, rank = solver.walk[-1]
    estimate = rss / max(free - rank, 1)
    if not _fits_anything(design):
        spectrum = design.spectrum
        ceiling = criteria.variance_ceiling(2 * spectrum.least_loss, free - spectrum.rank)
        estimate = min(estimate, ceiling)
    return max(estimate, 2 * criteria.EXACT_FIT * design.null_loss / design.n, 1e-300)


def _fits_anything(design: Design) -> bool:
    return 0 < design.n - design.fit_intercept <= design.max_rank
