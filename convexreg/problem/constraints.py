"""The user's constraints on the coefficients, which are written in the user's units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Mask, Matrix, ratio
from convexreg.design import Design


@dataclass(frozen=True)
class LinearRows:
    """matrix @ β ≤ bound, with equality in the `equality` rows, in CVXPY's sign convention."""

    matrix: Matrix
    bound: Floats
    equality: Mask

    def excess(self, betas: Floats) -> Floats:
        return (self.matrix @ betas.T).T - self.bound

    @cached_property
    def sign_rows(self) -> tuple[Indices, Indices, Floats]:
        """The rows that say entry·βⱼ ≤ 0, their columns and their entries."""
        single = (np.diff(self.matrix.indptr) == 1) & (self.bound == 0) & ~self.equality
        rows = np.flatnonzero(single)
        first = self.matrix.indptr[rows]
        return rows, self.matrix.indices[first].astype(np.intp), self.matrix.data[first]

    @cached_property
    def signs(self) -> tuple[Mask, Mask] | None:
        """Which βⱼ may be positive and which negative, if the rows say nothing else."""
        rows, columns, entries = self.sign_rows
        vacuous = (np.diff(self.matrix.indptr) == 0) & (self.bound == 0)
        if len(rows) + np.count_nonzero(vacuous) < len(self.bound):
            return None
        may_rise, may_fall = np.ones((2, self.matrix.shape[1]), dtype=bool)
        may_rise[columns[entries > 0]] = False
        may_fall[columns[entries < 0]] = False
        return may_rise, may_fall

    def sign_multipliers(self, betas: Floats, correlations: Floats, thresholds: Floats) -> Floats:
        """The least multipliers on the sign rows that bring each |gⱼ| within its threshold."""
        rows, columns, entries = self.sign_rows
        # Where rows repeat one another, the first takes the whole multiplier.
        _, first = np.unique(2 * columns + (entries > 0), return_index=True)
        rows, columns, entries = rows[first], columns[first], entries[first]
        push = np.sign(entries) * correlations[:, columns] - thresholds[:, columns]
        multipliers = np.zeros((len(betas), len(self.bound)))
        multipliers[:, rows] = np.maximum(push, 0) * (betas[:, columns] == 0) / np.abs(entries)
        return multipliers


class Constraints:
    """A function from the coefficients to CVXPY constraints, checked and, if linear, tabulated.

    Their multipliers travel as one flat vector: each constraint's in turn, column-major.
    """

    def __init__(
        self,
        function: Callable[[cp.Expression], Any] | None,
        design: Design,
        implied: Callable[[cp.Expression], cp.Constraint] | None = None,
    ) -> None:
        """`implied` is a last constraint that belongs to the estimator, and is not reported."""
        if function is not None and not callable(function):
            raise TypeError("constraints must be a function, such as lambda b: [b >= 0].")
        self.function, self.design, self.implied = function, design, implied
        self._coef = cp.Variable(design.p, name="coef")
        self._declared = self.declare(self._coef)
        for index, constraint in enumerate(self._declared):
            if not isinstance(constraint, cp.Constraint):
                raise TypeError(f"Constraint {index} is {constraint!r}, not a CVXPY constraint.")
            if not constraint.is_dcp() or any(v.attributes["boolean"] or v.attributes["integer"]
                                              for v in constraint.variables()):  # fmt: skip
                raise ValueError(
                    f"Constraint {index} is not convex by CVXPY's rules (DCP): {constraint}."
                )
        self.linear = self._tabulate()

    def __len__(self) -> int:
        return len(self._declared)

    def declare(self, coef: cp.Expression) -> list[cp.Constraint]:
        declared = [] if self.function is None else self.function(coef)
        declared = list(declared) if isinstance(declared, list | tuple) else [declared]
        return declared if self.implied is None else [*declared, self.implied(coef)]

    def split(self, multipliers: Floats) -> list[Any]:
        """The flat multipliers as one scalar or array for each constraint."""
        parts = []
        for constraint in self._declared[: len(self) - (self.implied is not None)]:
            duals = constraint.dual_variables
            size = sum(dual.size for dual in duals)
            part, multipliers = multipliers[:size], multipliers[size:]
            parts.append(part.reshape(duals[0].shape, order="F")[()] if len(duals) == 1 else part)
        return parts

    def violation(self, betas: Floats) -> Floats:
        """The worst violation, relative to the constraint's terms at coefficients of this size."""
        sizes = np.abs(betas / self.design.inverse_norms).max(axis=1)
        spread = np.outer(sizes, self.design.inverse_norms)
        if (rows := self.linear) is None:
            return np.array([self._violation(*pair) for pair in zip(betas, spread, strict=True)])
        excess = rows.excess(betas)
        excess = np.where(rows.equality, np.abs(excess), excess)
        terms = np.abs(rows.bound) + (abs(rows.matrix) @ spread.T).T
        return ratio(excess, terms).max(axis=1, initial=0.0)

    def _violation(self, beta: Floats, spread: Floats) -> float:
        # A constraint with variables of its own is judged by the solver's conic residual instead.
        judged = [c for c in self._declared if self._on_coef_alone(c)]
        with np.errstate(all="ignore"):
            self._coef.value = spread * self.design.to_user
            terms = [max(np.nanmax(np.abs(arg.value), initial=0) for arg in c.args) for c in judged]
            self._coef.value = beta * self.design.to_user
            excess = [np.max(constraint.violation()) for constraint in judged]
        return float(ratio(np.array(excess), np.array(terms)).max(initial=0.0))

    def _on_coef_alone(self, constraint: cp.Constraint) -> bool:
        return all(variable is self._coef for variable in constraint.variables())

    def _tabulate(self) -> LinearRows | None:
        blocks, bounds, equality = [], [], []
        self._coef.value = np.zeros(self.design.p)
        for constraint in self._declared:
            if not (is_comparison(constraint) and self._on_coef_alone(constraint)):
                return None
            if not (expression := constraint.expr).is_affine():
                return None
            shape = (self.design.p, expression.size)
            jacobian = expression.grad.get(self._coef, sparse.csc_array(shape))
            if not sparse.issparse(jacobian):
                jacobian = np.reshape(jacobian, shape)
            blocks.append(sparse.csr_array(jacobian.T))
            bounds.append(-np.ravel(expression.value, order="F"))
            equality.append(np.full(shape[1], isinstance(constraint, cp.constraints.Equality)))
        if not blocks:
            return None
        matrix = sparse.csr_array(sparse.vstack(blocks) * self.design.to_user)
        matrix.eliminate_zeros()
        bound = np.concatenate(bounds)
        if not np.isfinite(bound).all():
            raise ValueError("A constraint has a NaN or infinite bound. Leave that entry out.")
        return LinearRows(matrix, bound, np.concatenate(equality))


def is_comparison(constraint: cp.Constraint) -> bool:
    """Whether it was written with <=, >= or ==, so that it says `expr` ≤ 0 or `expr` = 0."""
    return isinstance(constraint, cp.constraints.Inequality | cp.constraints.Equality)
