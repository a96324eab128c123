"""Greedy subset search, as a solver. It gives no bound, so its answers are "heuristic"."""

from __future__ import annotations

from collections.abc import Iterator

from convexreg.arrays import Floats
from convexreg.problem import Problem, Solution
from convexreg.problem.subset import SubsetProblem
from convexreg.solvers.base import Solver
from convexreg.subsets import Factor, stepwise


class Greedy(Solver):
    """Walks to a given size, or with a `criterion` for as long as that improves.

    After `path`, `walk` holds the groups, RSS and rank of every model that it passed through.
    """

    name = "stepwise"
    exact = True

    def __init__(self, direction: str, criterion: stepwise.Criterion | None) -> None:
        self.direction, self.criterion = direction, criterion
        self.walk: list[tuple[tuple[int, ...], float, int]] = []

    def path(self, problem: Problem, levels: Floats, **options: object) -> Solution:
        assert isinstance(problem, SubsetProblem)
        models = self._models(Factor.start(problem.arrays()), int(levels.min()), int(levels.max()))
        self.walk = [(model.groups, model.rss, model.rank) for model in models]
        last = {len(groups): groups for groups, _, _ in self.walk}
        chosen = [last[min(int(size), max(last))] for size in levels]
        selected = problem.selection([self.walk[-1][0]] if self.criterion else chosen)
        return Solution(problem.least_squares(selected), selected=selected)

    def _models(self, model: Factor, least: int, most: int) -> Iterator[Factor]:
        adds, removes = self.direction != "backward", self.direction != "forward"
        if not adds:
            model = model.add(*range(len(model.data.starts) - 1))
        yield model
        if self.criterion:
            yield from stepwise.by_criterion(model, self.criterion, adds, removes)
        elif not adds:
            yield from stepwise.backward(model, least)
        else:
            yield from stepwise.forward(model, most, swapping=removes)
