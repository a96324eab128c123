"""The model of a stepwise walk whose subsets each take a convex fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.errors import InfeasibleError, NoOptimumError
from convexreg.subset.batches.additions import Additions
from convexreg.subset.batches.fits import SubsetFits
from convexreg.subset.batches.kernels import Fits
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.search import DEPENDENT
from convexreg.subset.search.incumbents import TIE

Subset = frozenset[int]


class Measures:
    """The "RSS" and the rank of subsets, by certified fits. An infeasible one's RSS is inf.

    For a criterion they are the RSS or the deviance, and the degrees of freedom. Otherwise
    twice the cost stands for the RSS, and there may be no rank.
    """

    def __init__(self, problem: SubsetProblem, for_criterion: bool) -> None:
        self.problem, self.for_criterion = problem, for_criterion
        self.n_groups = len(problem.penalty.optional)
        self.known: dict[Subset, tuple[float, float]] = {}

    def of(self, subsets: list[Subset]) -> Floats:
        if new := [each for each in subsets if each not in self.known]:
            self._measure(new)
        return np.transpose([self.known[each] for each in subsets])

    def additions(self, inside: Subset) -> Floats:
        """With each group added. The RSS may be inf for one that cannot be the best."""
        measures = self.of([inside | {group} for group in range(self.n_groups)])
        measures[0, list(inside)] = np.inf
        return measures

    def _measure(self, subsets: list[Subset]) -> None:
        self.known.update((each, self._certified(each)) for each in subsets)

    def _certified(self, subset: Subset) -> tuple[float, float]:
        problem, selected = self.problem, self.problem.selection([subset])[0]
        if not self.for_criterion:
            return 2 * fit.cost if (fit := problem.fit_on(selected)) else np.inf, np.nan
        try:
            result = problem.solve_on(selected)
        except InfeasibleError:
            return np.inf, 0.0
        if (freedom := result.degrees_of_freedom()) is None:
            raise ValueError(
                "The criterion needs degrees of freedom, and no formula gives them for these "
                "terms and constraints. Give a size k, or use Tuned(Stepwise(...))."
            )
        misfit = result.deviance() if problem.risk.smooth else result.residual_squares()
        return misfit[0], freedom[0]


class BatchMeasures(Measures):
    def __init__(self, problem: SubsetProblem, for_criterion: bool) -> None:
        super().__init__(problem, for_criterion)
        self.fits = SubsetFits(problem)
        #: The cost whose "RSS" is 0.
        self.zero = self.fits.least * for_criterion

    def additions(self, inside: Subset) -> Floats:
        mask, measures = self._masks([inside])[0], np.zeros((2, self.n_groups))
        additions, measures[0] = Additions(self.fits, mask), np.inf
        # A criterion charges for each column, so only single ones compete by their costs alone.
        ranked = (np.diff(self.fits.starts) == self.fits.each) | (not self.for_criterion)
        best = additions.base.costs[0]

        def limit() -> float:
            return best + TIE * abs(best)

        for wanted, ceiling in ((ranked, limit), (~ranked, lambda: np.inf)):
            for groups, fits in additions.below(np.flatnonzero(wanted & ~mask), ceiling):
                for row in np.flatnonzero(fits.bounds[: len(groups)] < ceiling()):
                    subset = inside | {int(groups[row])}
                    measures[:, groups[row]] = self._keep(subset, fits, row)
                best = min(best, self.zero + measures[0, groups].min(initial=np.inf) / 2)
        return measures

    def _measure(self, subsets: list[Subset]) -> None:
        places, counts = self.fits.places(self._masks(subsets))
        for first in range(0, len(subsets), size := self.fits.batch_size(counts.max())):
            some = slice(first, first + size)
            fits = self.fits.fit(places[some], counts[some])
            for row, subset in enumerate(subsets[some]):
                self._keep(subset, fits, row)

    def _keep(self, subset: Subset, fits: Fits, row: Any) -> tuple[float, float]:
        """A likelihood that has not converged is running off, and is all but at its infimum."""
        measures = 2 * (fits.costs[row] - self.zero), fits.ranks[row]
        if not (fits.converged[row] or self.problem.risk.smooth):
            measures = self._certified(subset)
        return self.known.setdefault(subset, measures)

    def _masks(self, subsets: list[Subset]) -> Any:
        return self.problem.selection(subsets)[:, self.problem.penalty.optional]


@dataclass(frozen=True)
class Refitted:
    """A `search.greedy.Model`."""

    problem: SubsetProblem
    measures: Measures
    groups: tuple[int, ...] = ()

    @property
    def n_groups(self) -> int:
        return self.measures.n_groups

    @property
    def exact_rss(self) -> float:
        return DEPENDENT * 2 * self.problem.design.null_loss * self.problem.loss.squared

    @property
    def rss(self) -> float:
        return self.measures.of([frozenset(self.groups)])[0, 0]

    @property
    def rank(self) -> float:
        return self.measures.of([frozenset(self.groups)])[1, 0]

    @property
    def runs_off(self) -> bool:
        """Whether it is a likelihood's fit that has no optimum."""
        try:
            if self.problem.risk.smooth:
                self.problem.refit(self.problem.selection([self.groups])[0])
        except NoOptimumError:
            return True
        return False

    def add(self, *groups: int) -> Refitted:
        return replace(self, groups=(*self.groups, *groups))

    def remove(self, group: int) -> Refitted:
        return replace(self, groups=tuple(each for each in self.groups if each != group))

    def additions(self) -> Any:
        return self.measures.additions(frozenset(self.groups))

    def removals(self) -> Any:
        inside = frozenset(self.groups)
        return self.measures.of([inside - {group} for group in self.groups])

    def idle(self) -> Indices:
        problem, groups = self.problem, np.array(self.groups, np.intp)
        if (fit := problem.refit(problem.selection([groups])[0])) is None:
            return groups[:0]
        used = problem.penalty.support(fit.solution.beta)[0, problem.penalty.optional]
        return groups[~used[groups]]
