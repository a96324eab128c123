"""The dedicated branch and bound, as a solver."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from convexreg.arrays import Floats
from convexreg.model import Problem, Solution
from convexreg.subset import search
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.solver_base import SubsetSolver, progress_bar, read_options, unknown_options


class BranchAndBound(SubsetSolver):
    """Exact best subset, on all cores."""

    name = "branch_and_bound"

    def unsuited(self, problem: Problem) -> str | None:
        if isinstance(problem, SubsetProblem) and (
            problem.constraints or problem.selection_constraints is not None
        ):
            return "it takes no constraints; 'scip' does"
        return super().unsuited(problem)

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        assert isinstance(problem, SubsetProblem)
        return self.ranked(problem, levels, 1, **options)[0]

    def ranked(
        self,
        problem: SubsetProblem,
        levels: Floats,
        n_best: int,
        **options: Any,
    ) -> tuple[Solution, search.Selection]:
        """The solutions, and a search that lists the `n_best` subsets of each size as well."""
        gap, progress, others = read_options(options)
        if others:
            raise unknown_options(self.name, others, "It takes 'gap' and 'progress'.")
        caps, prices = levels, np.zeros(len(levels))
        if problem.form == "lam":
            caps, prices = np.full(len(levels), problem.design.p), 2 * levels
        null_loss, deadline = problem.design.null_loss, time.monotonic() + problem.time_limit

        def report(state: search.Selection) -> None:
            show(state.nodes, np.max(state.objectives - state.bounds) / 2)

        def run(
            data: search.SearchData, constant: float, slack: float = gap * null_loss
        ) -> tuple[Solution, search.Selection]:
            seconds = deadline - time.monotonic()
            found = search.search(
                data,
                caps,
                prices,
                slack=2 * slack,
                n_best=n_best,
                time_limit=seconds,
                report=report,
            )
            selected, bound = problem.selection(found.subsets), (found.bounds + constant) / 2
            beta = problem.least_squares(selected)
            answer = Solution(beta, bound=bound, selected=selected, iterations=found.nodes), found
            if 0 < gap <= problem.tol and found.finished:  # then the caller wants "optimal" too
                costs = problem.cost(beta, problem.evaluate(beta)[0])
                if slack > (allowed := problem.tol * problem.excess(costs).min()):
                    closer = run(data, constant, allowed / 2)
                    return closer if closer[1].finished else answer
            return answer

        with progress_bar(problem, progress) as show:
            return problem.searched(run)
