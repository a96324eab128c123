"""What the estimators that select whole columns share."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from convexreg import fitting
from convexreg.arrays import Floats, Mask
from convexreg.design import Columns, Design
from convexreg.errors import NoOptimumError
from convexreg.estimators.base import Estimator, estimator
from convexreg.fitting.separation import up_to_separation
from convexreg.losses import SmoothLoss, get_loss
from convexreg.model import Form, Problem, Term
from convexreg.parameters import check_levels
from convexreg.penalties import Elastic
from convexreg.subset.path import misfits
from convexreg.subset.penalty import SubsetSize
from convexreg.subset.problem import SubsetProblem
from convexreg.summary import number


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _AlongTerm(Problem):
    """The convex problem on all the columns, which gives a further term its grid of levels."""

    selection: Problem


@estimator
class Selector(Estimator):
    """An estimator that chooses groups of columns.

    Parameters:
        k: The most groups to choose, the kept ones aside.
        keep: Columns that are in every model, with their groups: names, positions or a mask.
        groups: A label for each column, as a list or by name. Columns with the same label enter
            together. By default each column of X is a group, a categorical with all its dummies.

    Attributes:
        k_: How many groups were chosen, the kept ones aside.
        selected_: The labels of the groups in the model.
        support_: Which columns those groups hold.
        r_squared_: R², or for a likelihood the share of the deviance explained.
    """

    k: int | None = None
    keep: Any = None
    groups: Any = None

    tuned_over: ClassVar[str] = "k"

    def varying(self, design: Design, over: str | None) -> Problem:
        found = super().varying(design, over)
        if over is None:
            return found
        terms = Term(Elastic.none(design.p)), *found.terms[1:]
        parts = terms, found.loss, found.constraints, found.names, found.varied
        return _AlongTerm(found.design, *parts, selection=found.over(None))

    def solve(self, problem: Problem, form: Form, levels: Floats) -> fitting.Result:
        if not isinstance(problem, _AlongTerm):
            return super().solve(problem, form, levels)
        own, points = problem.selection, []
        for level in levels:  # each has a search of its own
            posed = replace(own, terms=(own.terms[0], *problem.at(form, level).terms[1:]))
            try:
                points.append(self.solve(posed, own.form, np.array([own.level])))
            except NoOptimumError as error:
                error.level = 0.0  # that was a size, which says nothing of the term's levels
                raise
        joined = fitting.Result.join(points)
        joined.assessment.varied = problem.varied
        return joined

    def levels(self, problem: Problem, name: str, values: Floats) -> tuple[Form, Floats]:
        if name not in ("k", "lam") and not problem.varied:
            raise ValueError(f"{type(self).__name__} has no level {name}; its size is k.")
        if name == "k" and np.any(values % 1):
            raise ValueError(f"k must be a whole number; got {values[values % 1 > 0][0]:g}.")
        return super().levels(problem, name, values)

    def grid(self, problem: Problem, n_points: int = 100, min_ratio: float | None = None) -> Floats:
        """The automatic sizes, from 0 up: at most `n_points` of them."""
        assert isinstance(problem, SubsetProblem)
        largest = min(len(problem.penalty.optional), problem.design.max_rank, n_points - 1)
        return np.arange(largest + 1.0)

    def _at_sizes(self, problem: Problem, ks: Any) -> fitting.Result:
        """The sizes below the first whose subset has no optimum."""
        sizes = self.grid(problem) if ks is None else check_levels(ks, "ks")
        return up_to_separation(self.solve, problem, *self.levels(problem, "k", sizes))

    def _subset_size(self, design: Design, ridge: float = 0.0) -> SubsetSize:
        groups, labels = design.columns.named_groups(self.groups)
        kept = np.zeros(len(labels), bool)
        if self.keep is not None:
            kept[groups[_read_keep(design.columns, self.keep)]] = True
        return SubsetSize(groups, labels, kept, ridge)

    def _store(self, result: fitting.Result) -> None:
        super()._store(result)
        assert isinstance(result.problem, SubsetProblem)
        penalty, selected = result.problem.penalty, result.solution.selected[0] > 0
        self.k_, self.support_ = (
            int(self.t_),
            selected[penalty.groups[: result.problem.design.shared.p]],
        )
        self.selected_ = penalty.named(selected)
        if result.problem.form == "t":  # a count of groups has no multiplier
            del self._sensitivity[0]
        self.r_squared_ = float(misfits(result)[1][0])

    def _least_multiplier(self, result: fitting.Result, term: str) -> float:
        assert isinstance(result.problem, SubsetProblem)
        on_subset = result.problem.solve_on(result.solution.selected[0] > 0)
        along, settings = on_subset.problem.over(term).at("t"), fitting.Settings(tol=result.tol)
        return float(fitting.solve(along, np.zeros(1), settings).assessment.lam[0])

    def _facts(self) -> dict[str, str]:
        chosen = ", ".join(map(str, self.selected_[:20])) + ", ..." * (len(self.selected_) > 20)
        facts = {"k": str(self.k_), "selected": chosen or "nothing"}
        return (
            facts
            if isinstance(get_loss(self.loss), SmoothLoss)
            else facts | {"R²": number(self.r_squared_)}
        )


def _read_keep(columns: Columns, keep: Any) -> Mask:
    keep = list(keep) if np.iterable(keep) and not isinstance(keep, str | Mapping) else [keep]
    if keep and all(isinstance(entry, bool | np.bool_) for entry in keep):
        return np.array(columns.spread(keep, "keep"))
    labels = columns.labels or []
    by_name = {labels[entry] if _is_position(entry, labels) else entry: True for entry in keep}
    return np.array(columns.spread(by_name, "keep", False))


def _is_position(entry: Any, labels: list[Hashable]) -> bool:
    return isinstance(entry, Integral) and entry not in labels and 0 <= int(entry) < len(labels)
