"""Questions about a user's expressions and constraints."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, dense


def evaluate(expression: cp.Expression, variable: cp.Variable, value: Floats) -> Floats:
    """The expression at a value of its one variable; infinite outside its domain."""
    variable.value = value
    with np.errstate(all="ignore"):
        result = np.asarray(expression.value, dtype=float)
    return np.where(np.isnan(result), np.inf, result)


def require_convex(expression: cp.Expression, variable: cp.Variable, name: str) -> None:
    if not isinstance(expression, cp.Expression):
        raise TypeError(
            f"The {name} must return a CVXPY expression, not {type(expression).__name__}. "
            "Write it with cvxpy's functions, not NumPy's."
        )
    if not expression.is_convex():
        require_numbers(expression, name)  # a NaN has no sign
        raise ValueError(
            f"The {name} is not convex by CVXPY's rules (DCP): its curvature is "
            f"{expression.curvature.lower()}. Rewrite it with convex atoms."
        )
    if any(other is not variable for other in expression.variables()):
        raise ValueError(f"The {name} may depend on its arguments alone, not on other variables.")


def require_numbers(expression: cp.Expression, name: str) -> None:
    for leaf in (*expression.parameters(), *expression.constants()):
        if leaf.value is None:
            raise ValueError(f"The {name} has a parameter without a value, {leaf.name()}.")
        if not np.isfinite(np.sum(leaf.value)):
            raise ValueError(f"The {name} holds NaN or infinity.")


def require_convex_constraint(constraint: Any, label: str) -> None:
    if not isinstance(constraint, cp.Constraint):
        raise TypeError(f"Constraint {label} is {constraint!r}, not a CVXPY constraint.")
    whole = (v.attributes["boolean"] or v.attributes["integer"] for v in constraint.variables())
    if lists_values(constraint) or any(whole):
        raise ValueError(f"Constraint {label} is not convex: it takes integer or listed values.")
    if not constraint.is_dcp():
        raise ValueError(f"Constraint {label} is not convex by CVXPY's rules (DCP): {constraint}.")


def lists_values(constraint: cp.Constraint) -> bool:
    """Whether it allows a finite set of values, which CVXPY calls convex."""
    return isinstance(constraint, cp.FiniteSet)


def is_comparison(constraint: cp.Constraint) -> bool:
    """Whether it was written with <=, >= or ==, so that it says `expr` ≤ 0 or `expr` = 0."""
    return isinstance(constraint, cp.constraints.Inequality) or is_equality(constraint)


def is_equality(constraint: cp.Constraint) -> bool:
    return isinstance(constraint, cp.constraints.Equality)


def sizes_of_sides(constraint: cp.Constraint, variable: cp.Variable, value: Floats) -> Floats:
    """For each entry of a comparison, the larger of its finite sides at this value."""
    variable.value = value
    with np.errstate(all="ignore"):
        left, right = (np.abs(dense(side.value)) for side in constraint.args)
    return np.fmax(*(np.where(side < np.inf, side, 0.0) for side in (left, right)))


def without_infinities(constraint: cp.Constraint, label: str) -> cp.Constraint:
    """The same constraint, with −1 ≤ 0 for each entry whose bound is infinite."""
    bad = [leaf for leaf in constraint.constants() if not np.isfinite(leaf.value.sum())]
    if not bad:
        return constraint
    if isinstance(constraint, cp.constraints.Inequality):
        values = {id(v): cp.Constant(np.ones(v.shape)) for v in constraint.variables()}
        finite = {id(c): cp.Constant(np.where(np.isinf(c.value), 0.0, c.value)) for c in bad}
        with np.errstate(all="ignore"):
            unbounded = np.asarray(constraint.expr.tree_copy(values).value) == -np.inf
            expression = constraint.expr.tree_copy(finite)
            before, after = (each.tree_copy(values).value for each in (constraint.expr, expression))
        if np.all(unbounded | (before == after)):
            left, right = (side.tree_copy(finite) for side in constraint.args)
            if isinstance(left, cp.abs):  # kept outermost, where it reads as two linear rows
                left, right = (cp.multiply(1.0 * ~unbounded, e) for e in (left.args[0], right))
                return cp.abs(left) <= right + unbounded
            return cp.multiply(1.0 * ~unbounded, expression) <= 1.0 * unbounded
    raise ValueError(f"Constraint {label} has a NaN, or an infinite bound that nothing can meet.")


def has_asymptote(expression: cp.Expression) -> bool:
    """Whether it may fall for ever towards a value that it never reaches."""
    return any(
        isinstance(node, tuple(cp.EXP_ATOMS)) or (isinstance(node, cp.Power) and node.p.value < 1)
        for node in _nodes(expression)
    )


def _nodes(node: cp.Expression) -> Iterator[cp.Expression]:
    yield node
    for arg in node.args:
        if isinstance(arg, cp.Expression):
            yield from _nodes(arg)


def least_value(objective: cp.Expression, constraints: list[cp.Constraint]) -> float:
    """The optimum of a small, scaled problem; infinite if none is found."""
    problem, tolerances = cp.Problem(cp.Minimize(objective), constraints), 1e-10
    with warnings.catch_warnings(action="ignore"), suppress(cp.SolverError):
        problem.solve("CLARABEL", tol_gap_abs=tolerances, tol_feas=tolerances, max_threads=1)
    return np.inf if problem.value is None else float(problem.value)
