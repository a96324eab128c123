"""A problem's parts on some of its columns, so that a fit on a few of many is a small one."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from convexreg import expressions
from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Mask, selection
from convexreg.design import Columns, Design
from convexreg.design.responses import StackedColumns
from convexreg.design.stacked import design_of
from convexreg.model import Constraints, Problem, Term
from convexreg.model.declaration import flat
from convexreg.penalties.custom import Mapped


def on_columns(
    problem: Problem, wanted: Mask
) -> tuple[Design, tuple[Term, ...], Constraints | None]:
    """The design, the further terms and the constraints, with the other slopes at 0."""
    whole, given = problem.design, problem.constraints
    design, spread = _design(whole, wanted), selection(np.flatnonzero(wanted), whole.p).T.tocsr()
    terms = tuple(replace(term, penalty=Mapped(term.penalty, spread)) for term in problem.terms[1:])

    def constraints(coef: cp.Expression) -> Any:
        assert given is not None
        padded = cp.Constant(spread) @ flat(coef)
        return given.declare(expressions.named(padded, np.ones(whole.p), whole.locator))

    return design, terms, Constraints(constraints, design) if given else None


def _design(design: Design, wanted: Mask) -> Design:
    assert design.data is not None
    shared, known = np.flatnonzero(wanted[: design.shared.p]), design.columns
    names = known.shared.names
    columns = Columns(len(shared), [names[column] for column in shared])
    if isinstance(known, StackedColumns):
        columns = StackedColumns.of(columns, known.responses, known.kind)
    data = replace(design.data, X=design.data.X[:, shared], columns=columns)
    alone = design_of(data, design.fit_intercept, design.standardize)
    return alone.scaled_by(design.to_user[wanted])
