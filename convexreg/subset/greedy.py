"""Greedy selection, as a solver."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from convexreg.arrays import Floats, Indices, Mask
from convexreg.errors import InfeasibleError, NoOptimumError, SeparationWarning
from convexreg.model import Problem, Solution
from convexreg.subset.likelihood_fits import LikelihoodFits, can_batch
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.search import DEPENDENT, SearchData, SubsetQR, greedy
from convexreg.subset.search.greedy import Criterion, Model
from convexreg.subset.solver_base import SubsetSolver
from convexreg.threads import one_blas_thread

Groups = tuple[int, ...]
Steps = list[tuple[Groups, float, float]]


class Greedy(SubsetSolver):
    """Walks to a given size, or with a `criterion` for as long as that improves.

    It gives no bound, so its answers are "heuristic".
    After `path`, `walk` holds the groups, RSS and rank of every model that it passed through.
    """

    name = "stepwise"

    def __init__(self, direction: str, criterion: Criterion | None) -> None:
        self.direction, self.criterion = direction, criterion
        self.walk: Steps = []

    def path(self, problem: Problem, levels: Floats, **options: object) -> Solution:
        assert isinstance(problem, SubsetProblem)
        if problem.unrestricted:
            return self.by_least_squares(problem, levels)
        self.walk = self._walk(Refitted.start(problem, bool(self.criterion)), 0.0, levels)
        if self.criterion and problem.risk.smooth:
            self.walk = _up_to_separation(problem, self.walk)
        selected = problem.selection(self._reached(self.walk, levels))
        if not all(map(problem.refit, selected)):
            raise InfeasibleError(
                "No single step led to a subset that meets the constraints and budgets. Give keep, "
                "or use BestSubset, which finds one if there is any."
            )
        return problem.solutions(selected)

    def by_least_squares(self, problem: SubsetProblem, levels: Floats) -> Solution:
        """The walk that ignores any constraints."""

        def run(data: SearchData, constant: float) -> tuple[Solution, Steps]:
            walk = self._walk(SubsetQR.start(data), constant, levels)
            selected = problem.selection(self._reached(walk, levels))
            return Solution(problem.least_squares(selected), selected=selected), walk

        solution, self.walk = problem.searched(run)
        return solution

    def _reached(self, walk: Steps, sizes: Floats) -> list[Groups]:
        if self.criterion:
            return [walk[-1][0]]
        last = {len(groups): groups for groups, _, _ in walk}
        return [last[min(int(size), max(last))] for size in sizes]

    def _walk(self, start: Model, constant: float, sizes: Floats) -> Steps:
        models = self._models(start, constant, sizes)
        return [(model.groups, model.rss + constant, model.rank) for model in models]

    def _models(self, model: Model, constant: float, sizes: Floats) -> Iterator[Model]:
        adds, removes = self.direction != "backward", self.direction != "forward"
        if not adds:
            model = model.add(*range(model.n_groups))
        yield model
        if criterion := self.criterion:
            yield from greedy.by_criterion(
                model, lambda rss, rank: criterion(rss + constant, rank), adds, removes
            )
        elif not adds:
            yield from greedy.backward(model, int(sizes.min()))
        else:
            yield from greedy.forward(model, int(sizes.max()), swapping=removes)


@dataclass(frozen=True)
class Refitted:
    """A model whose every neighbour takes a convex fit. An infeasible one's RSS is inf.

    For a criterion, it has the RSS or twice a smooth loss, and the degrees of freedom. Otherwise
    twice the cost stands for the RSS, and there may be no rank.
    """

    problem: SubsetProblem
    measure: Callable[[list[frozenset[int]]], Floats]
    groups: Groups = ()

    @classmethod
    def start(cls, problem: SubsetProblem, for_criterion: bool) -> Refitted:
        known = problem.known.setdefault("measures" if for_criterion else "costs", {})
        fit_all = partial(_certified, problem, for_criterion)
        if can_batch(problem):
            fit_all = partial(_batched, LikelihoodFits(problem))

        def measure(subsets: list[frozenset[int]]) -> Floats:
            if new := [each for each in subsets if each not in known]:
                known.update(zip(new, fit_all(problem.selection(new)), strict=True))
            return np.transpose([known[each] for each in subsets])

        return cls(problem, measure)

    @property
    def n_groups(self) -> int:
        return len(self.problem.penalty.optional)

    @property
    def exact_rss(self) -> float:
        return DEPENDENT * 2 * self.problem.design.null_loss * self.problem.loss.squared

    @property
    def rss(self) -> float:
        return self.measure([frozenset(self.groups)])[0, 0]

    @property
    def rank(self) -> float:
        return self.measure([frozenset(self.groups)])[1, 0]

    def add(self, *groups: int) -> Refitted:
        return replace(self, groups=(*self.groups, *groups))

    def remove(self, group: int) -> Refitted:
        return replace(self, groups=tuple(each for each in self.groups if each != group))

    def additions(self) -> Any:
        inside = frozenset(self.groups)
        measures = self.measure([inside | {group} for group in range(self.n_groups)])
        measures[0, list(inside)] = np.inf
        return measures

    def removals(self) -> Any:
        inside = frozenset(self.groups)
        return self.measure([inside - {group} for group in self.groups])

    def idle(self) -> Indices:
        problem, groups = self.problem, np.array(self.groups, np.intp)
        if (fit := problem.refit(problem.selection([groups])[0])) is None:
            return groups[:0]
        used = problem.penalty.support(fit.solution.beta)[0, problem.penalty.optional]
        return groups[~used[groups]]


def _up_to_separation(problem: SubsetProblem, walk: Steps) -> Steps:
    """The walk up to its last model that has an optimum."""
    reason = None
    for end in range(len(walk), 0, -1):
        try:
            problem.refit(problem.selection([walk[end - 1][0]])[0])
        except NoOptimumError as error:
            reason = error
            continue
        if reason is not None:
            message = f"The walk stops before its step {end}. {reason}"
            warnings.warn(message, SeparationWarning, 2)
        return walk[:end]
    assert reason is not None
    raise reason


def _certified(problem: SubsetProblem, for_criterion: bool, selected: Mask) -> list[Any]:
    def measure(row: Mask) -> tuple[float, float]:
        if not for_criterion:
            return 2 * fit.cost if (fit := problem.refit(row)) else np.inf, np.nan
        try:
            result = problem.solve_on(row)
        except InfeasibleError:
            return np.inf, 0.0
        if (freedom := result.degrees_of_freedom()) is None:
            raise ValueError(
                "The criterion needs degrees of freedom, and no formula gives them for these "
                "terms and constraints. Give a size k, or use Tuned(Stepwise(...))."
            )
        misfit = 2 * result.assessment.loss if problem.risk.smooth else result.residual_squares()
        return misfit[0], freedom[0]

    return [measure(row) for row in selected]


def _batched(fits: LikelihoodFits, selected: Mask) -> list[Any]:
    size = fits.batch_size(int(selected[:, fits.groups].sum(axis=1).max()))
    with one_blas_thread():
        batches = (fits.fit(selected[at : at + size]) for at in range(0, len(selected), size))
        return [pair for each in batches for pair in zip(2 * each.costs, each.ranks, strict=True)]
