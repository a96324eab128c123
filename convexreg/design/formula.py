"""A formula, such as "y ~ bs(age, df=4) + region * income", as the columns of a model.

formulaic parses it, supplies its transforms and says which factors keep all their levels. The
coding is ours, so that it has the names, the errors and the sparsity of any other frame's.
"""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from convexreg.arrays import Indices, Mask, Matrix
from convexreg.design.coding import Coded, side_by_side
from convexreg.design.columns import Columns, require_labels
from convexreg.design.factors import Factor, Variables
from convexreg.design.order import is_dask
from convexreg.design.tables import as_table, attempt_all
from convexreg.errors import warn

#: A product of factors: the position of each, and whether it gives up a column to the intercept.
Product = list[tuple[int, bool]]


class Parsed(NamedTuple):
    left: list[Factor]
    terms: dict[str, list[Factor]]
    intercept: bool


@dataclass(frozen=True)
class FormulaColumns(Columns):
    """Each term stands where a column of X otherwise does: `labels` are the terms' names.

    Given as an estimator's `formula`, it codes any rows with the same knots and levels.
    """

    factors: list[Factor] = field(default_factory=list)
    #: For each term, the products whose columns it has.
    products: list[list[Product]] = field(default_factory=list)
    variables: list[Hashable] = field(default_factory=list)

    _not_stored = ("_names", "_spellings")

    @classmethod
    def of_formula(
        cls, formula: Any, table: Any, kept: Mask | None, fit_intercept: bool
    ) -> FormulaColumns:
        """Learn from the `kept` rows of the result of `as_table`."""
        if isinstance(formula, FormulaColumns):
            return formula
        frame = _as_frame(table)
        _, terms, intercept = parse(formula, frame)
        if fit_intercept and not intercept:
            raise ValueError(
                f"The formula {formula!r} removes the intercept, but fit_intercept is True. "
                "For a model without one, set fit_intercept=False."
            )
        if not terms:
            raise ValueError(f"The formula {formula!r} has no term to fit on.")
        variables = Variables(frame if kept is None else frame[kept])
        distinct = {factor.expression: factor for term in terms.values() for factor in term}
        factors = attempt_all(lambda factor: factor.learn(variables), distinct.values())
        places = {expression: place for place, expression in enumerate(distinct)}
        members = [[places[factor.expression] for factor in term] for term in terms.values()]
        return cls(
            len(terms),
            list(terms),
            {factor.expression: factor.levels for factor in factors if factor.levels is not None},
            absent=sum((factor.absent for factor in factors), ()),
            factors=factors,
            products=_products(members, factors, fit_intercept),
            variables=[label for name, label in variables.labels.items() if name in variables.read],
        )

    @property
    def names(self) -> list[str]:
        return [name for term in self._names.values() for name in term]

    @property
    def inputs(self) -> list[Hashable]:
        return self.variables

    @property
    def sources(self) -> Indices:
        return np.repeat(np.arange(self.count), [len(term) for term in self._names.values()])

    def standard_name(self, name: Any) -> Any:
        """Spaces, the kind of quotes and the order of an interaction's factors do not matter."""
        found = self._spellings.get(_spelling(name), []) if isinstance(name, str) else []
        return found[0] if len(found) == 1 else name

    def is_expanded(self, label: Hashable) -> bool:
        return self._names[label] != [label]

    def encode(self, table: Any, owner: str = "the model") -> Matrix:
        variables = Variables(frame := _as_frame(table))
        require_labels(frame, self.variables)
        if frame.empty:  # the header of a Dask frame
            return np.empty((0, len(self.sources)))
        values = attempt_all(lambda factor: factor.values(variables), self.factors)
        blocks = [
            reduce(Coded.times, (self.factors[j].coded(values[j], reduced) for j, reduced in each))
            for term in self.products
            for each in term
        ]
        return side_by_side(blocks, len(frame))

    def baseline_rows(self, table: Any) -> list[Mask]:
        """For each category, the rows at its reference level."""
        variables = Variables(_as_frame(table))
        return [each.values(variables) == 0 for each in self.factors if each.levels is not None]

    @cached_property
    def _names(self) -> dict[Hashable, list[str]]:
        def names(each: Product) -> list[str]:
            parts = [self.factors[j].names(reduced) for j, reduced in reversed(each)]
            return [":".join(reversed(combination)) for combination in product(*parts)]

        terms = zip(self.labels or [], self.products, strict=True)
        return {label: [name for each in term for name in names(each)] for label, term in terms}

    @cached_property
    def _spellings(self) -> dict[tuple[str, ...], list[str]]:
        found: dict[tuple[str, ...], list[str]] = {}
        for name in {*map(str, self._names), *self.names}:
            found.setdefault(_spelling(name), []).append(name)
        return found


def response(formula: Any, X: Any, y: Any) -> Any:
    """y if it is given, and otherwise the left side: a Series, or a DataFrame of several."""
    if formula is None or isinstance(formula, FormulaColumns) or (y is not None and is_dask(X)):
        return y
    if is_dask(X):
        raise ValueError("A formula's left side needs X in memory. Pass y, or X.compute().")
    variables = Variables(frame := _as_frame(as_table(X)))
    left = parse(formula, frame).left
    if y is None and not left:
        raise ValueError(f"y is not given, and the formula {formula!r} has no left side, 'y ~'.")
    try:
        parts = attempt_all(lambda factor: factor.response(variables), left)
    except ValueError:
        if y is None:
            raise
        return y
    if y is None:
        return parts[0] if len(parts) == 1 else pd.concat(parts, axis=1)
    if parts and not _same(pd.concat(parts, axis=1), y):
        warn(
            f"y differs from the left side of the formula {formula!r}, which is ignored. "
            "Leave y out to use the left side.",
        )
    return y


def parse(formula: Any, frame: pd.DataFrame) -> Parsed:
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    if not isinstance(formula, str):
        raise TypeError(f"formula must be text, such as 'y ~ x + z'; got {formula!r}.")
    context = {"__formulaic_variables_available__": list(map(str, frame.columns))}  # for "."
    try:
        whole = Formula.from_spec(formula, context=context)
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"The formula {formula!r} cannot be read: {reason}") from None
    left, right = getattr(whole, "lhs", SimpleFormula([])), getattr(whole, "rhs", whole)
    if not (isinstance(left, SimpleFormula) and isinstance(right, SimpleFormula)):
        raise ValueError(f"The formula {formula!r} must have one part on each side, without '|'.")
    if any(len(term.factors) > 1 for term in left):
        raise ValueError(f"The left side of {formula!r} must be a sum of responses, as in 'y + z'.")
    terms = [_factors(term) for term in right if term.degree]
    named = {":".join(factor.expression for factor in term): term for term in terms}
    return Parsed([_factors(term)[0] for term in left], named, len(terms) < len(right))


def _factors(term: Any) -> list[Factor]:
    if any(factor.eval_method.value == "literal" for factor in term.factors):
        raise ValueError(f"The term {str(term)!r} has a constant. Write arithmetic as I(2 * x).")
    return [Factor(factor.expr, factor.eval_method.value == "lookup") for factor in term.factors]


def _products(
    terms: list[list[int]], factors: list[Factor], intercept: bool
) -> list[list[Product]]:
    """The coding of full rank, read from formulaic's own for a frame of two rows."""
    from formulaic import Formula

    kinds = [pd.Categorical([0, 1]) if each.spans_intercept else [0.0, 1.0] for each in factors]
    stand_in = pd.DataFrame({f"f{j}": values for j, values in enumerate(kinds)})
    texts = ["1"] * intercept + [":".join(f"f{j}" for j in term) for term in terms]
    structure = Formula(texts).get_model_matrix(stand_in).model_spec.structure[intercept:]
    return [
        [[(int(f.factor.expr[1:]), f.reduced) for f in each.factors] for each in term.scoped_terms]
        for term in structure
    ]


def _as_frame(table: Any) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    if not isinstance(table, np.ndarray):
        raise ValueError(
            "A formula needs a DataFrame, or a dense array, whose columns are x0, x1, ..."
        )
    return pd.DataFrame(table, columns=Columns(table.shape[1]).names, copy=False)


def _same(left: pd.DataFrame, y: Any) -> bool:
    own, given = left.to_numpy().ravel(), np.ravel(y)
    if own.shape != given.shape:
        return False
    known = ~(pd.isna(own) | pd.isna(given))
    return np.array_equal(own[known], given[known])


def _spelling(name: str) -> tuple[str, ...]:
    return tuple(sorted(re.sub(r"[\s`]", "", name).replace('"', "'").split(":")))
