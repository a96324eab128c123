"""Reading a convex CVXPY expression as a sum of atoms, after Wytock, Wang and Kolter (2015).

A weight for each entry is carried down the tree, through sums and multiples, until it meets a
convex function of an affine map.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import EPSILON, Floats, Indices, Matrix, dense
from convexreg.atoms import Atom, AtomSum, Exponentials, Kinks, Maxima, Norms, Softplus, SortedNorm
from convexreg.atoms.merging import merged
from convexreg.errors import Unrecognized
from convexreg.expressions.affine import (
    Affine,
    Picks,
    describe,
    flat,
    join,
    linear_map,
    pull_back,
    read_affine,
    spread,
)
from convexreg.expressions.checks import evaluate, is_comparison, is_equality

# Both sides of a match are sums of the same terms, in another order.
AGREEMENT = 1e-9


def recognize(
    expression: cp.Expression, variable: cp.Variable, scales: Any, weights: Floats | None = None
) -> AtomSum:
    """A scalar of one variable, whose entries have about these `scales`; or raise Unrecognized.

    With `weights` it is a loss: the weighted sum of a vector, which may hold exp and logistic.
    """
    if not expression.is_convex():
        raise Unrecognized("it is not convex by CVXPY's rules")
    reader = _Reader(variable, smooth=weights is not None)
    weights = np.ones(1) if weights is None else weights
    reader.add(expression, weights)
    found = reader.result()
    for probe in _probes(variable.size, scales):
        terms = weights * np.ravel(evaluate(expression, variable, probe), order="F")
        parts = [atom.value(atom.argument(probe)) for atom in found.atoms]
        _require_equal(terms.sum(), sum(parts, found.constant), np.abs([*parts, terms.sum()]).sum())
    return found


def recognize_rows(constraint: cp.Constraint, variable: cp.Variable, scales: Any) -> Kinks | None:
    """A linear constraint as rows: one for each entry, or two where it bounds absolute values."""
    if not is_comparison(constraint):
        raise Unrecognized(f"it is a cone, {type(constraint).__name__}")
    left, right = constraint.args
    if constraint.expr.is_affine():
        rows = read_affine(constraint.expr, variable)
    elif isinstance(left, cp.abs) and left.args[0].is_affine() and right.is_affine():
        rows = join([read_affine(sign * left.args[0] - right, variable) for sign in (1, -1)])
    else:
        return None
    found = Kinks.constraints(_csr(rows.matrix), -rows.constant, is_equality(constraint))
    for probe in _probes(variable.size, scales):
        theirs = np.ravel(evaluate(constraint.expr, variable, probe), order="F")
        ours, terms = (
            each.reshape(-1, len(theirs)).max(axis=0)
            for each in (found.argument(probe), found.terms(np.abs(probe)))
        )
        _require_equal(theirs, ours, terms)
    return found


def agree(
    first: Callable[[Floats], Floats], second: Callable[[Floats], Floats], scales: Floats
) -> bool:
    """Whether two sums of positive terms have the same values, at points of about these scales."""
    probes = _probes(len(scales), scales)
    return np.allclose(first(probes), second(probes), rtol=AGREEMENT, atol=0)


def _probes(size: int, scales: Any) -> Floats:
    """Two points with opposite signs, whose entries run from well below their scale to above it."""
    golden = np.arange(1, size + 1) * 0.6180339887498949 % 1
    point = scales * 100 ** (golden - 0.75) * np.where(golden * 7 % 1 < 0.5, 1, -1)
    return np.array([point, -0.37 * point])


def _require_equal(theirs: Any, ours: Any, terms: Any) -> None:
    if not np.all((np.abs(theirs - ours) <= AGREEMENT * terms) & (terms < np.inf)):
        raise Unrecognized("its value differs from that of the atoms that it was read as")


def _csr(matrix: Matrix) -> Matrix:
    matrix = sparse.csr_array(matrix)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


class _Reader:
    def __init__(self, variable: cp.Variable, smooth: bool) -> None:
        self.variable, self.smooth, self.constant = variable, smooth, 0.0
        #: For each kind of atom, its affine maps, each with the atom's other fields.
        self.found: dict[Any, list[tuple[Any, ...]]] = defaultdict(list)

    def result(self) -> AtomSum:
        atoms: list[Atom] = []
        for (kind, *shared), pieces in self.found.items():
            maps, *fields = zip(*pieces, strict=True)
            rows = join(maps)
            matrix = _csr(rows.matrix) if sparse.issparse(rows.matrix) else rows.matrix
            atom = kind(matrix, -rows.constant, *map(np.concatenate, fields), *shared[1:])
            if isinstance(atom, Kinks):
                atom, constant = merged(atom)
                self.constant += constant
            atoms += [atom] if len(atom) else []
        return AtomSum(tuple(atoms), float(self.constant))

    def add(self, node: cp.Expression, weights: Floats) -> None:
        """Take in weights'·node."""
        if not weights.any():
            return
        if node.is_constant():
            self.constant += float(weights @ flat(node))
        elif node is self.variable:
            self._kinks(self._read(node), weights, weights)
        elif not node.args:
            raise Unrecognized("it has a variable of its own")
        elif not hasattr(node, "is_atom_affine"):
            raise Unrecognized(f"it uses {describe(node)}")
        elif node.is_atom_affine():
            operands, linear, constant = linear_map(node)
            self.constant += np.sum(weights * constant)
            pulled, start = pull_back(linear, weights), 0
            for operand in operands:
                self.add(operand, pulled[start : (start := start + operand.size)])
        else:
            self._add_convex(node, weights)

    def _add_convex(self, node: cp.Expression, weights: Floats) -> None:
        arg = node.args[0]
        if isinstance(node, cp.Pnorm) and node.p == 2:
            order, size = _groups(node)
            self._grouped((Norms,), self._read(arg), order, size, weights)
        elif isinstance(node, cp.norm1 | cp.abs):
            self._add_absolute(arg, _by_entry(node, weights))
        elif isinstance(node, cp.Power) and node.p.value == 1:
            self.add(arg, weights)
        elif isinstance(node, cp.Power) and node.p.value == 2:
            self._add_squares(arg, weights)
        elif isinstance(node, cp.quad_over_lin) and node.args[1].is_constant():
            self._add_squares(arg, _by_entry(node, weights) / flat(node.args[1]))
        elif isinstance(node, cp.QuadForm) and node.args[1].is_constant():
            self._add_quadratic_form(arg, weights[0] * node.args[1].value)
        elif isinstance(node, cp.HuberAtom):
            self._add_squares(arg, weights, spread(flat(node.M), node.M, node))
        elif isinstance(node, cp.norm_inf | cp.max):
            self._add_largest(node, weights)
        elif isinstance(node, cp.dotsort | cp.sum_largest) and isinstance(arg, cp.abs):
            self._add_sorted(node, weights)
        elif isinstance(node, cp.maximum | cp.minimum):
            self._add_maximum(node, weights)
        elif self.smooth and isinstance(node, cp.exp | cp.logistic):
            used = np.flatnonzero(weights)
            kind = Exponentials if isinstance(node, cp.exp) else Softplus
            self.found[kind,].append((self._read(arg).take(used), weights[used]))
        else:
            raise Unrecognized(f"it uses {describe(node)}")

    def _add_absolute(self, arg: cp.Expression, weights: Floats) -> None:
        if not arg.is_affine() and (arg.is_nonneg() or arg.is_nonpos()):
            self.add(arg, weights if arg.is_nonneg() else -weights)
        else:
            self._kinks(self._read(arg), -weights, weights)

    def _add_squares(self, arg: cp.Expression, weights: Floats, limit: Any = np.inf) -> None:
        """weights·arg², continued as a line where arg passes the limit."""
        used = weights > 0
        lower = -(upper := np.where(used, 2 * limit, 0.0) * weights)
        if isinstance(arg, cp.Pnorm) and arg.p == 2 and np.all(limit == np.inf):
            return self._add_squares(arg.args[0], _by_entry(arg, weights))
        if isinstance(arg, cp.abs | cp.norm1) and arg.size == arg.args[0].size:
            arg = arg.args[0]
        pieces = self._pieces(arg, 1.0 if arg.is_convex() else -1.0)
        if len(pieces) > 1:  # only max(v, 0) will do
            pieces, lower = [each for each in pieces if not each.is_zero] or pieces[:1], 0 * weights
        if len(pieces) != 1:
            raise Unrecognized(f"it squares {describe(arg)}")
        self._kinks(pieces[0], lower, upper, 0.5 / np.where(used, weights, 1.0))

    def _add_quadratic_form(self, arg: cp.Expression, matrix: Matrix) -> None:
        entries, diagonal = matrix.data if sparse.issparse(matrix) else matrix, matrix.diagonal()
        if np.count_nonzero(entries) == np.count_nonzero(diagonal):
            return self._add_squares(arg, diagonal)
        # With a unit diagonal, the rank does not depend on anyone's units.
        lengths = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        values, vectors = np.linalg.eigh(dense(matrix) / lengths / lengths[:, None])
        kept = values > len(values) * EPSILON * values[-1]
        unbounded, rows = np.full(kept.sum(), np.inf), vectors[:, kept].T * lengths
        self._kinks(self._read(arg).then(rows), -unbounded, unbounded, 0.5 / values[kept])

    def _add_largest(self, node: cp.Expression, weights: Floats) -> None:
        arg, (order, size) = node.args[0], _groups(node)
        symmetric = isinstance(node, cp.norm_inf) or isinstance(arg, cp.abs)
        rows = self._read(arg.args[0] if isinstance(arg, cp.abs) else arg)
        if symmetric:
            table = order.reshape(-1, size)
            order, size = np.hstack([table, table + arg.size]).ravel(), 2 * size
            rows = join([rows, rows.take(np.arange(arg.size), -1.0)])
        self._grouped((Maxima, size, symmetric), rows, order, size, weights)

    def _add_sorted(self, node: cp.Expression, weights: Floats) -> None:
        rows, (order, size) = self._read(node.args[0].args[0]), _groups(node)
        if isinstance(node, cp.dotsort):
            sequence = -np.sort(-np.append(flat(node.args[1]), np.zeros(size)))[:size]
        else:
            sequence = np.clip(node.k - np.arange(size), 0.0, 1.0)
        for members, weight in zip(order.reshape(-1, size), weights, strict=True):
            if weight * sequence[0] > 0:  # each is an atom of its own, since it has one order
                self.found[SortedNorm, len(self.found)].append(
                    (rows.take(members), weight * sequence)
                )

    def _add_maximum(self, node: cp.Expression, weights: Floats) -> None:
        sign = 1.0 if isinstance(node, cp.maximum) else -1.0
        pieces, weights = self._pieces(node, sign), sign * weights
        if len(pieces) == 2:  # max(a, b) = b + max(a − b, 0)
            self._kinks(pieces[1], weights, weights)
            self._kinks(pieces[0].plus(pieces[1], -1.0), 0 * weights, weights)
        else:
            order = np.arange(len(pieces) * node.size).reshape(len(pieces), -1).T.ravel()
            self._grouped((Maxima, len(pieces), False), join(pieces), order, len(pieces), weights)

    def _pieces(self, node: cp.Expression, sign: float) -> list[Affine]:
        """Affine maps whose maximum, entry by entry, is sign·node."""

        def of_argument(arg: cp.Expression, sign: float) -> list[Affine]:
            entries = spread(np.arange(arg.size), arg, node)
            return [piece.take(entries) for piece in self._pieces(arg, sign)]

        if node.is_affine():
            return [self._read(node).take(np.arange(node.size), sign)]
        if isinstance(node, cp.abs) and node.args[0].is_affine():
            return of_argument(node.args[0], 1.0) + of_argument(node.args[0], -1.0)
        if isinstance(node, cp.maximum | cp.minimum):
            return [piece for arg in node.args for piece in of_argument(arg, sign)]
        if isinstance(node, cp.AddExpression) and sum(not a.is_affine() for a in node.args) == 1:
            sums = product(*(of_argument(arg, sign) for arg in node.args))
            return [reduce(Affine.plus, each) for each in sums]
        if hasattr(node, "is_atom_affine") and node.is_atom_affine():
            (operand, *others), linear, constant = linear_map(node)
            if isinstance(linear, Picks) and not others and not np.any(constant):
                for side in (1.0, -1.0):
                    if (side * linear.scales >= 0).all():
                        outer = linear._replace(scales=side * linear.scales)
                        return [piece.then(outer) for piece in self._pieces(operand, side * sign)]
        raise Unrecognized(f"{describe(node)} stands where an affine expression is needed")

    def _kinks(self, rows: Affine, lower: Floats, upper: Floats, softness: Any = 0.0) -> None:
        self.found[Kinks,].append((rows, lower, upper, softness + np.zeros(len(lower))))

    def _grouped(self, kind: Any, rows: Affine, order: Indices, size: int, weights: Floats) -> None:
        used = weights > 0
        rows = rows.take(order.reshape(-1, size)[used].ravel())
        self.found[kind].append((rows, np.full(np.count_nonzero(used), size), weights[used]))

    def _read(self, node: cp.Expression) -> Affine:
        return read_affine(node, self.variable)


def _groups(node: cp.Expression) -> tuple[Indices, int]:
    """The entries of a reduction's argument, in the order of the results; and how many to each."""
    arg = node.args[0]
    if node.size == 1:
        return np.arange(arg.size), arg.size
    if arg.ndim > 2 or not isinstance(node.axis, int):
        raise Unrecognized(f"it takes {describe(node)} over an array of more than two axes")
    table = np.arange(arg.size).reshape(arg.shape, order="F")
    return np.moveaxis(table, node.axis, -1).ravel(), arg.shape[node.axis]


def _by_entry(node: cp.Expression, weights: Floats) -> Any:
    """For each entry of a node's argument, the weight of the result that it goes into."""
    if node.size == node.args[0].size:
        return weights
    order, size = _groups(node)
    return np.bincount(order, np.repeat(weights, size))
