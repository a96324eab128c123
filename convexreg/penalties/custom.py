"""A penalty that the user writes in CVXPY, and its recognition as one of the library's own."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from convexreg import expressions
from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.atoms import AtomSum, Kinks, Norms, SortedNorm
from convexreg.design import Design
from convexreg.errors import Unrecognized
from convexreg.penalties.base import Penalty, coef_scale
from convexreg.penalties.elastic import Elastic
from convexreg.penalties.fused import Fused
from convexreg.penalties.group import Group
from convexreg.penalties.sorted_l1 import sorted_l1


class CustomPenalty(Penalty):
    """P(β) = function(weights·β), for any function that CVXPY can prove convex."""

    def __init__(
        self, function: Callable[[Any], Any], design: Design, weights: Floats, name: str = "penalty"
    ) -> None:
        self.function, self.weights, self.locate = function, weights, design.locator
        self._beta = expressions.named_variable(design.p, self.locate, name="beta")
        self._expression = self.expression(self._beta)
        expressions.require_convex(self._expression, self._beta, name)
        if self._expression.size != 1:
            raise ValueError(
                f"The {name} must be a scalar, but has shape {self._expression.shape}. "
                "Wrap it in cp.sum."
            )
        self.atoms, self.unrecognized = _read(self._expression, self._beta, design)
        if self.atoms is None:
            expressions.require_numbers(self._expression, name)

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return self.function(expressions.named(beta, self.weights, self.locate))

    def value(self, betas: Floats) -> Floats:
        if self.atoms is not None:
            return self.atoms.value(betas)
        values = (expressions.evaluate(self._expression, self._beta, beta) for beta in betas)
        return np.array([value.item() for value in values])


def read_penalty(given: Any, design: Design, weights: Floats, name: str = "penalty") -> Penalty:
    """From a `Penalty` or a CVXPY function, either of which is to see weights·β."""
    if isinstance(given, Penalty):
        if not given.convex:
            raise ValueError(f"The {name} must be convex.")
        given = with_atoms(given, design)
        return (
            given
            if (weights == 1).all()
            else Mapped(given, sparse.diags_array(weights, format="csr"))
        )
    if isinstance(given, type) and issubclass(given, Penalty):
        raise TypeError(f"The {name} must be an instance: write {given.__name__}(...).")
    if not callable(given):
        raise TypeError(
            f"The {name} must be a function, such as lambda b: cp.norm1(b), or a Penalty."
        )
    custom = CustomPenalty(given, design, weights, name)
    if custom.atoms is None or (named := _as_named(custom.atoms, design.p)) is None:
        return custom
    return named if expressions.agree(named.value, custom.value, coef_scale(design)) else custom


def with_atoms(penalty: Penalty, design: Design) -> Penalty:
    """A copy with its `atoms` read from its expression, if that is all it gives."""
    tried = penalty.unrecognized is not Penalty.unrecognized
    if tried or penalty.closed_form or not penalty.convex or penalty.atoms is not None:
        return penalty
    beta, read = expressions.named_variable(design.p, design.locator), copy(penalty)
    atoms, reason = _read(penalty.expression(beta), beta, design)
    vars(read).update(atoms=atoms, unrecognized=reason)  # the class may be frozen
    return read


def _read(
    expression: cp.Expression, beta: cp.Variable, design: Design
) -> tuple[AtomSum | None, str | None]:
    """The atoms, or why there are none."""
    try:
        return expressions.recognize(expression, beta, coef_scale(design)), None
    except Unrecognized as reason:
        return None, str(reason)


class Mapped(Penalty):
    """P(matrix·β). A column of zeros hides an excluded column of X, whose β means nothing."""

    def __init__(self, inner: Penalty, matrix: Any) -> None:
        self.inner, self.matrix, self.unrecognized = inner, matrix, inner.unrecognized
        if inner.atoms is not None:
            self.atoms = inner.atoms.after(matrix)

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return self.inner.expression(cp.Constant(self.matrix) @ beta)

    def value(self, betas: Floats) -> Floats:
        return self.inner.value(betas @ self.matrix.T)

    def conjugate_expression(self, g: cp.Expression, lam: Any) -> tuple[Any, list[Any]] | None:
        inner = cp.Variable(self.matrix.shape[0])
        if (found := self.inner.conjugate_expression(inner, lam)) is None:
            return None
        return found[0], [*found[1], g == self.matrix.T @ inner]


def _as_named(function: AtomSum, p: int) -> Penalty | None:
    """The elastic, group, fused or sorted penalty that the atoms add up to, if they do."""
    l1, l2, jumps, groups = np.zeros(p), np.zeros(p), np.zeros(p - 1), None
    for atom in function.atoms:
        if atom.offset.any():
            return None
        if not sparse.issparse(atom.matrix):
            atom = replace(atom, matrix=sparse.csr_array(atom.matrix))
        if isinstance(atom, SortedNorm) and len(function.atoms) == 1 and not function.constant:
            return _as_sorted(atom, p)
        if isinstance(atom, Norms):
            groups = atom
        elif not isinstance(atom, Kinks) or not _add_kinks(atom, l1, l2, jumps):
            return None
    if function.constant or (groups is not None) + int(l2.any()) + int(jumps.any()) > 1:
        return None
    if groups is not None:
        return _as_groups(groups, l1)
    if jumps.any():
        return Fused(l1, float(jumps[0])) if np.ptp(jumps) == 0 else None
    return Elastic(l1, l2)


def _add_kinks(kinks: Kinks, l1: Floats, l2: Floats, jumps: Floats) -> bool:
    """Add them to the weights of |βⱼ|, ½βⱼ² and |βⱼ₊₁ − βⱼ|; False if they are not all such."""
    matrix = kinks.matrix
    counts, first, last = np.diff(matrix.indptr), matrix.indptr[:-1], matrix.indptr[1:] - 1
    columns, sizes = matrix.indices[first], np.abs(matrix.data[first])
    hard, single = kinks.softness == 0, counts == 1
    squares = single & ~hard & (kinks.upper == np.inf)
    steps = (counts == 2) & (matrix.indices[last] == columns + 1) & hard
    steps &= matrix.data[first] == -matrix.data[last]
    if not np.all((kinks.lower == -kinks.upper) & (single & hard | squares | steps)):
        return False
    np.add.at(l2, columns[squares], sizes[squares] ** 2 / kinks.softness[squares])
    for weights, rows in ((l1, single & hard), (jumps, steps)):
        np.add.at(weights, columns[rows], sizes[rows] * kinks.upper[rows])
    return True


def _as_sorted(norm: SortedNorm, p: int) -> Penalty | None:
    columns, sizes = norm.matrix.indices, np.abs(norm.matrix.data)
    # A row of zeros, as of an excluded column, takes the last rank at no cost.
    if np.diff(norm.matrix.indptr).max() != 1 or np.bincount(columns).max() > 1:
        return None
    return sorted_l1(norm.sequence, np.bincount(columns, sizes, p).astype(float))


def _as_groups(norms: Norms, l1: Floats) -> Group | None:
    columns, sizes = norms.matrix.indices, np.abs(norms.matrix.data)
    if (np.diff(norms.matrix.indptr) != 1).any() or np.bincount(columns).max() > 1:
        return None
    if (norms.pooled(sizes) != sizes).any():
        return None
    # Each column outside the groups is a group of its own, whose norm is its ℓ1 term.
    count, labels = len(norms.sizes), np.full(len(l1), -1)
    labels[columns] = norms.spread(np.arange(count))
    alone = labels < 0
    labels[alone] = count + np.arange(alone.sum())
    return Group(labels, np.append(norms.weights * sizes[norms.starts], l1[alone]), l1 * ~alone)
