"""The dedicated branch and bound, as a solver."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from convexreg.arrays import Floats
from convexreg.problem import Problem, Solution
from convexreg.solvers.base import Solver
from convexreg.subset import search
from convexreg.subset.problem import SubsetProblem

QUIET_SECONDS = 3.0


class BranchAndBound(Solver):
    """Exact best subset, on all cores.

    Options:
        gap: Stop once the relative gap is proved to be this small. The default is 0.
        progress: Whether a search that takes over three seconds shows its progress and gap.
    """

    name = "branch_and_bound"
    exact = True

    def unsuited(self, problem: Problem) -> str | None:
        if not isinstance(problem, SubsetProblem):
            return "it solves best-subset problems only"
        if problem.constraints or problem.selection_constraints is not None:
            return "it takes no constraints; 'scip' does"
        return None

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        assert isinstance(problem, SubsetProblem)
        return self.ranked(problem, levels, 1, **options)[0]

    def ranked(
        self,
        problem: SubsetProblem,
        levels: Floats,
        n_best: int,
        *,
        gap: float = 0.0,
        progress: bool = True,
    ) -> tuple[Solution, search.Selection]:
        """The solutions, and a search that lists the `n_best` subsets of each size as well."""
        if not 0 <= gap < 1:
            raise ValueError(f"The option gap must be at least 0 and below 1; got {gap!r}.")
        caps, prices = levels, np.zeros(len(levels))
        if problem.form == "lam":
            caps, prices = np.full(len(levels), problem.design.p), 2 * levels
        null_rss = 2 * problem.design.null_loss
        with _progress_bar(problem.time_limit, null_rss) as report:
            found = search.search(
                problem.arrays(),
                caps,
                prices,
                slack=gap * null_rss,
                n_best=n_best,
                time_limit=problem.time_limit,
                report=report if progress else None,
            )
        selected = problem.selection(found.subsets)
        beta = problem.least_squares(selected)
        return Solution(
            beta, bound=found.bounds / 2, selected=selected, iterations=found.nodes
        ), found


@contextmanager
def _progress_bar(seconds: float, null_rss: float) -> Iterator[Callable[[search.Selection], None]]:
    started, bar = time.monotonic(), None

    def report(state: search.Selection) -> None:
        nonlocal bar
        if (elapsed := time.monotonic() - started) < QUIET_SECONDS:
            return
        gap = np.max(state.objectives - state.bounds) / null_rss
        text = f"Best subset: {elapsed:.0f} of at most {seconds:g} s, "
        text += f"{state.nodes:,} nodes, gap {gap:.2e}"
        if bar is None:
            from tqdm import tqdm

            bar = stack.enter_context(tqdm(desc=text, bar_format="{desc}", leave=False))
        bar.set_description_str(text)

    with ExitStack() as stack:
        yield report
