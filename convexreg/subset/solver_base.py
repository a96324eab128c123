"""What the subset solvers share: their kind of answer, and the options `gap` and `progress`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from numbers import Real
from typing import Any

from convexreg.errors import InfeasibleError, SolverError
from convexreg.model import Problem
from convexreg.parameters import check_choice
from convexreg.solvers import Solver
from convexreg.subset.problem import SubsetProblem

QUIET_SECONDS = 3.0

#: Is told the number of nodes, and how far the objective is above its bound.
Show = Callable[[int, float], None]


class SubsetSolver(Solver):
    """It returns the exact fit on each subset. Any other solver's subsets are refitted."""

    exact = True
    leaves_ties = False

    def unsuited(self, problem: Problem) -> str | None:
        if not isinstance(problem, SubsetProblem):
            return "it solves best-subset problems only"
        return super().unsuited(problem)


def read_options(options: dict[str, Any]) -> tuple[float, bool, dict[str, Any]]:
    """The gap to stop at, whether to show progress, and the other options."""
    others = dict(options)
    gap, progress = others.pop("gap", 0.0), others.pop("progress", True)
    if not (isinstance(gap, Real) and 0 <= float(gap) < 1):
        raise ValueError(f"The option gap must be at least 0 and below 1; got {gap!r}.")
    check_choice(progress, "The option progress", (True, False))
    return float(gap), progress, others


def unknown_options(solver: str, names: Iterable[str], advice: str) -> ValueError:
    return ValueError(
        f"The solver {solver!r} has no option {', '.join(map(repr, names))}. {advice}"
    )


def no_subset(
    problem: SubsetProblem, level: float, solver: str, proved: bool, within: str = ""
) -> Exception:
    """Why a solver has no subset at this level."""
    if not proved:
        return SolverError(
            f"The solver {solver!r} stopped without a feasible subset. Raise time_limit, or the "
            "limit in solver_options."
        )
    size = f" with at most k = {level:g} groups" if problem.form == "t" else ""
    return InfeasibleError(
        f"The constraints are infeasible: no subset{size} satisfies them all{within}. "
        "Relax them" + (", or raise k." if size else ".")
    )


@contextmanager
def progress_bar(problem: SubsetProblem, wanted: bool) -> Iterator[Show]:
    """A line on stderr, for a search that takes more than a few seconds."""
    started, bar = time.monotonic(), None

    def show(nodes: int, shortfall: float) -> None:
        nonlocal bar
        if not wanted or (elapsed := time.monotonic() - started) < QUIET_SECONDS:
            return
        text = f"Best subset: {elapsed:.0f} of at most {problem.time_limit:g} s, "
        text += f"{nodes:,} nodes, gap {shortfall / problem.loss_scale:.2e}"
        if bar is None:
            from tqdm import tqdm

            bar = stack.enter_context(tqdm(desc=text, bar_format="{desc}", leave=False))
        bar.set_description_str(text)

    with ExitStack() as stack:
        yield show
