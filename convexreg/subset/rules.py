"""The user's constraints on which groups are chosen."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from convexreg import expressions
from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Mask, dense
from convexreg.design import Columns
from convexreg.design.locator import Locator
from convexreg.errors import Unrecognized
from convexreg.subset.penalty import SubsetSize


@dataclass(frozen=True)
class GroupLocator(Locator):
    """Takes a group's label, or else a column, which stands for its group."""

    penalty: SubsetSize

    def find(self, name: str) -> Any:
        if name in self._labelled:
            return self._labelled[name]
        try:
            groups = np.unique(self.penalty.groups[super().find(name)])
        except KeyError as error:
            raise KeyError(f"No group has the label {name!r}. {error.args[0]}") from None
        return int(groups[0]) if len(groups) == 1 else groups

    @cached_property
    def _labelled(self) -> dict[str, int]:
        return {str(label): group for group, label in enumerate(self.penalty.labels)}


class SelectionRules:
    """A function from the binary vector, which takes names, to CVXPY constraints."""

    def __init__(
        self, function: Callable[[cp.Expression], Any], columns: Columns, penalty: SubsetSize
    ) -> None:
        if not callable(function):
            raise TypeError(
                "selection_constraints must be a function, such as lambda z: [z[2] <= z[0]]."
            )
        self.function, self.locator = function, GroupLocator(columns, penalty)
        self._selected = cp.Variable(len(penalty.kept))
        self._declared = self.declare(self._selected)
        rows, self._others = [np.zeros((0, len(penalty.kept) + 1))], []
        for rule in self._declared:
            if (found := self._as_rows(rule)) is None:
                self._others.append(rule)
            else:
                rows.append(found)
        #: The linear rules, as matrix @ z ≤ bound. An equality is two rows.
        self.matrix, self.bound = np.vstack(rows)[:, :-1], np.vstack(rows)[:, -1]
        #: Whether those are all the rules.
        self.linear = not self._others

    def declare(self, selected: cp.Expression) -> list[cp.Constraint]:
        given = self.function(expressions.named(selected, np.ones(selected.size), self.locator))
        if not isinstance(given, Mapping):
            given = dict(enumerate(given if isinstance(given, list | tuple) else [given]))
        for name, rule in given.items():
            if not (isinstance(rule, cp.Constraint) and rule.is_dcp()):
                raise ValueError(
                    f"Selection constraint {name!r} is not a convex CVXPY constraint: {rule}."
                )
        return [expressions.without_infinities(rule, repr(name)) for name, rule in given.items()]

    def violation(self, selected: Mask) -> Floats:
        """The worst at each point.

        Rules with variables of their own, or with integer sets, count 1 if nothing satisfies them.
        """
        worst = (selected @ self.matrix.T - self.bound).max(axis=1, initial=0.0)
        plain: list[cp.Constraint] = []
        others: list[cp.Constraint] = []
        for rule in self._others:
            alone = all(each is self._selected for each in rule.variables())
            (plain if alone and not expressions.lists_values(rule) else others).append(rule)
        for point, values in enumerate(selected.astype(float) if self._others else ()):
            self._selected.value = values
            worst[point] = max([worst[point], *(np.max(rule.violation()) for rule in plain)])
            if others:
                question = cp.Problem(cp.Minimize(0), [self._selected == values, *others])
                worst[point] = max(worst[point], question.solve("SCIP") != 0)
        return worst

    def _as_rows(self, rule: cp.Constraint) -> Floats | None:
        """[matrix, bound], scaled so that each row's largest slope is 1; None if not linear."""
        try:
            found = expressions.recognize_rows(rule, self._selected, 1.0)
        except Unrecognized:
            return None
        if found is None:
            return None
        rows = np.column_stack([dense(found.matrix), found.offset])
        largest = np.abs(rows[:, :-1]).max(axis=1, keepdims=True)
        rows /= np.where(largest > 0, largest, 1.0)
        return np.vstack([rows, -rows[found.lower < 0]])
