"""The library's own branch and bound, as a solver."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from convexreg.arrays import Floats, Indices, Mask, stack
from convexreg.errors import warn
from convexreg.model import Constraints, Part, Problem, Solution
from convexreg.subset import search
from convexreg.subset.batch_search import BatchSearch
from convexreg.subset.batches.fits import can_batch
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.relaxations import RefitSearch
from convexreg.subset.search import restrictions
from convexreg.subset.solver_base import (
    SubsetSolver,
    no_subset,
    progress_bar,
    read_options,
    unknown_options,
)


@dataclass
class RankedSolution(Solution):
    """`listed` has a row for each of the `n_best` subsets of every size that was asked for."""

    listed: Mask | None = None


class BranchAndBound(SubsetSolver):
    """Exact best subset: on all cores where `is_native`, and otherwise by convex fits."""

    name = "branch_and_bound"

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        assert isinstance(problem, SubsetProblem)
        gap, progress, others = read_options(options)
        if others:
            raise unknown_options(self.name, others, "It takes 'gap' and 'progress'.")
        free = problem.unhindered and problem.rules is None  # so that every size is feasible
        if (squares := problem.as_squares) and (free or problem.form == "t"):
            return self._by_squares(problem, squares, levels, options | {"gap": gap**2})
        caps, prices = levels, np.zeros(len(levels))
        if problem.form == "lam":
            caps, prices = np.full(len(levels), problem.design.p), 2 * levels
        deadline, n_best = time.monotonic() + problem.time_limit, problem.n_best

        def report(state: search.Selection) -> None:
            show(state.nodes, state.shortfall / 2)

        def run(
            data: search.SearchData | None, constant: float, slack: float = gap * problem.null_value
        ) -> tuple[Solution, search.Selection]:
            seconds, offset = deadline - time.monotonic(), constant
            if data is None:
                kind = BatchSearch if can_batch(problem) else RefitSearch
                found = kind(problem, caps, prices, 2 * slack, n_best).run(seconds, report)
            else:
                relaxed, given, unbeaten = _restricted(problem, data)
                offset += given.offset if given else 0.0
                found = search.search(
                    relaxed,
                    caps,
                    prices,
                    slack=2 * slack,
                    n_best=n_best,
                    time_limit=seconds,
                    restrictions=given,
                    unbeaten=unbeaten,
                    report=report,
                )
            if len(lacking := levels[np.isinf(found.objectives)]):
                raise no_subset(problem, lacking[-1], self.name, found.finished)
            solution = problem.solutions(problem.selection(found.subsets))
            solution = replace(solution, bound=(found.bounds + offset) / 2, iterations=found.nodes)
            if 0 < gap <= problem.tol and found.finished:  # then the caller wants "optimal" too
                allowed = problem.tol * problem.left_to_remove(solution).min()
                if slack > allowed:
                    closer = run(data, constant, allowed / 2)
                    return closer if closer[1].finished else (solution, found)
            return solution, found

        if is_native(problem) and problem.constraints and problem.whole is None:
            raise no_subset(problem, levels[-1], self.name, True)
        with progress_bar(problem, progress) as show:
            solution, found = problem.searched(run) if is_native(problem) else run(None, 0.0)
        if np.isinf(solution.bound).any():
            warn("The search stopped at its limit before it had any bound.", ConvergenceWarning)
        if n_best == 1:
            return solution
        if not found.finished:
            message = "The search stopped at its limit, so the ranking may lack better subsets."
            warn(message, ConvergenceWarning)
        listed = problem.selection(subset for subset, _ in found.ranking if len(subset) in levels)
        return RankedSolution(**vars(solution), listed=listed)

    def _by_squares(
        self, problem: SubsetProblem, squares: SubsetProblem, levels: Floats, options: Any
    ) -> Solution:
        """The square-root loss's best subset of each size is that of least squares."""
        sizes, priced = levels, problem.form == "lam"
        if priced:
            design, price = problem.design, levels.min()
            worth = design.y_norm / price if price else np.inf
            sizes = np.arange(int(min(len(problem.penalty.optional), design.max_rank, worth)) + 1.0)
        found = self.path(squares.at("t"), sizes, **options)
        costs = squares.losses(found)
        short = np.maximum(costs - found.bound - squares.rounding(found.beta, costs), 0.0)
        roots, bounds = np.sqrt(2 * costs), np.sqrt(2 * np.maximum(costs - short, 0.0))
        points = np.arange(len(levels))
        if priced:
            prices = np.outer(levels, sizes)
            points = (roots + prices).argmin(axis=1)
            roots, bounds = (roots + prices).min(axis=1), (bounds + prices).min(axis=1)
        solution = problem.solutions(selected := found.selected[points] > 0)
        reached = problem.losses(solution) + priced * levels * problem.penalty.size(selected)
        solution.bound = np.minimum(roots, reached) - (roots - bounds)
        solution.iterations = found.iterations
        return RankedSolution(**vars(solution), listed=getattr(found, "listed", None))


def is_native(problem: SubsetProblem) -> bool:
    """Whether the compiled search can do it."""
    readings = problem.constraints.readings if problem.constraints else []
    linear = all(isinstance(reading, Part) and reading.form == "lam" for reading in readings)
    return problem.plain and linear and (problem.rules is None or problem.rules.linear)


def _restricted(
    problem: SubsetProblem, data: search.SearchData
) -> tuple[search.SearchData, restrictions.Restrictions | None, Indices | None]:
    """The data, the restrictions and the unbeaten groups that the search takes."""
    if problem.unrestricted and problem.rules is None:
        return data, None, None
    penalty, given, unbeaten = problem.penalty, restrictions.NOTHING_YET, None
    if problem.constraints and (whole := problem.whole):
        best, order = whole.solution, np.argsort(penalty.codes, kind="stable")
        matrix, *rest = _as_rows(problem.constraints, best.beta[0], best.duals[0])
        data, given = restrictions.with_constraints(data, matrix[:, order], *rest)
        if whole.bound == whole.cost:
            unbeaten = np.flatnonzero(penalty.support(best.beta)[0, penalty.optional])
    if rules := problem.rules:
        allowed = rules.bound - rules.matrix @ penalty.kept
        given = restrictions.with_rules(given, data, rules.matrix[:, penalty.optional], allowed)
    return *restrictions.without_constant(data, given), unbeaten


def _as_rows(constraints: Constraints, beta: Floats, duals: Floats) -> tuple[Any, ...]:
    """The matrix, the bounds, the equalities and the multipliers at this fit, row by row."""
    blocks, cuts = [], np.split(duals, np.cumsum(constraints.sizes)[:-1])
    for reading, prices in zip(constraints.readings, cuts, strict=True):
        rows: Any = reading.function.atoms[0]  # type: ignore[union-attr]
        # A bound on an absolute value is two rows, and its multiplier is that of the nearer one.
        sides = rows.argument(beta).reshape(-1, len(prices))
        nearer = np.arange(len(sides))[:, None] == sides.argmax(axis=0)
        blocks.append((rows.matrix, rows.offset, rows.lower < 0, np.ravel(nearer * prices)))
    matrices, *others = zip(*blocks, strict=True)
    return stack(matrices), *map(np.concatenate, others)
