"""What a fit does differently with several responses, or classes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from convexreg.design.stacked import StackedDesign
from convexreg.fitting.result import Result
from convexreg.model import Problem, Solution
from convexreg.model.responses import MultinomialRisk


def comes_apart(problem: Problem) -> bool:
    """Whether it is least squares, with a price on a sum over single coefficients."""
    if not (problem.plain and problem.form == "lam") or problem.constraints:
        return False
    design, blocks = problem.design, problem.penalty.blocks()
    assert isinstance(design, StackedDesign)
    in_turn = (np.diff(design.places) > 0).all() and len(set(design.owners)) == design.n_responses
    return bool(in_turn and blocks is not None and len(blocks.weights) == design.p)


def one_at_a_time(problem: Problem) -> Iterator[Problem]:
    """Each response's own problem. One hands its Gram matrix to the next."""
    design, gram = problem.design, None
    assert isinstance(design, StackedDesign)
    for owner, part in enumerate(design.parts):
        penalty = problem.penalty.restrict(np.flatnonzero(design.owners == owner))
        if owner and np.array_equal(part.norms, design.parts[owner - 1].norms):
            part.full_gram = gram
        yield replace(problem, design=part, terms=(replace(problem.terms[0], penalty=penalty),))
        gram = part.full_gram


def solve_apart(problem: Problem, solve: Callable[[Problem], Result]) -> Result:
    """The objectives and their bounds add up, and each error is the worst of any response."""
    results = [solve(part) for part in one_at_a_time(problem)]
    figures = {
        name: combine([getattr(result.assessment, name) for result in results], axis=0)
        for combine, names in (
            (np.sum, ("loss", "values", "primal", "dual")),
            (np.max, ("gap", "kkt", "violation")),
        )
        for name in names
    }
    first = results[0]
    return replace(
        first,
        problem=problem,
        solution=_joined([result.solution for result in results]),
        assessment=replace(first.assessment, **figures),
        raw=_joined([result.raw for result in results]),
        seconds=sum(result.seconds for result in results),
    )


def identify(result: Result) -> None:
    """Choose among a multinomial's equally good slopes. The certificate holds for them all."""
    problem, solution = result.problem, result.solution
    if isinstance(problem.risk, MultinomialRisk) and not (problem.names or problem.constraints):
        result.solution = replace(
            solution, beta=problem.risk.identified(solution.beta, problem.penalty)
        )


def _joined(parts: list[Solution]) -> Solution:
    return Solution(
        np.hstack([part.beta for part in parts]),
        parts[0].lam,
        iterations=sum(part.iterations or 0 for part in parts) or None,
        compile_seconds=sum(part.compile_seconds for part in parts),
    )
