"""The walks of `search.greedy`, as a solver."""

from __future__ import annotations

from collections.abc import Iterator

from convexreg.arrays import Floats
from convexreg.errors import InfeasibleError, NoOptimumError, SeparationWarning, warn
from convexreg.model import Problem, Solution
from convexreg.subset.batches.fits import can_batch
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.refitted import BatchMeasures, Measures, Refitted
from convexreg.subset.search import SearchData, SubsetQR, greedy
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
        if (squares := problem.as_squares) and squares.unrestricted:
            self.by_least_squares(squares, levels)
            if not self.criterion:
                self.walk = [(groups, 2 * rss**0.5, rank) for groups, rss, rank in self.walk]
        else:
            kind = BatchMeasures if can_batch(problem) else Measures
            start = Refitted(problem, kind(problem, bool(self.criterion)))
            with one_blas_thread():
                self.walk = self._walk(start, 0.0, levels)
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

        solution, self.walk = problem.searched(run, by_products=self.direction != "backward")
        return solution

    def _reached(self, walk: Steps, sizes: Floats) -> list[Groups]:
        if self.criterion:
            return [walk[-1][0]]
        last = {len(groups): groups for groups, _, _ in walk}
        return [last[min(int(size), max(last))] for size in sizes]

    def _walk(self, start: Model, constant: float, sizes: Floats) -> Steps:
        walk = []
        for model in self._models(start, constant, sizes):
            walk.append((model.groups, model.rss + constant, model.rank))
            if self.direction == "forward" and isinstance(model, Refitted) and model.runs_off:
                break  # as every larger model does
        return walk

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
            warn(message, SeparationWarning)
        return walk[:end]
    assert reason is not None
    raise reason
