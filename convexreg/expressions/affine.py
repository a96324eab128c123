"""The matrix and the constant of an affine expression. Entries are in column-major order."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Matrix, dense, selection, stack
from convexreg.errors import Unrecognized


class Picks(NamedTuple):
    """The matrix whose i-th row is scales[i] at columns[i]. Most maps are one, and SciPy takes
    longer to make a matrix than NumPy takes to apply a hundred of these."""

    columns: Indices
    scales: Floats
    width: int


class Affine(NamedTuple):
    """x ↦ linear @ x + constant."""

    linear: Picks | Matrix
    constant: Floats

    @property
    def matrix(self) -> Matrix:
        return _as_matrix(self.linear)

    @property
    def is_zero(self) -> bool:
        return not (self.constant.any() or abs(self.matrix).sum())

    def then(self, outer: Picks | Matrix) -> Affine:
        if not isinstance(outer, Picks):
            return Affine(outer @ self.matrix, outer @ self.constant)
        rows, scales, inner = outer.columns, outer.scales, self.linear
        if isinstance(inner, Picks):
            inner = Picks(inner.columns[rows], inner.scales[rows] * scales, inner.width)
        else:
            inner = _as_matrix(outer) @ inner
        return Affine(inner, self.constant[rows] * scales)

    def take(self, rows: Indices, scale: float = 1.0) -> Affine:
        return self.then(Picks(rows, np.full(len(rows), scale), len(self.constant)))

    def plus(self, other: Affine, scale: float = 1.0) -> Affine:
        return Affine(self.matrix + scale * other.matrix, self.constant + scale * other.constant)


def join(maps: Sequence[Affine]) -> Affine:
    """The entries of them all, in turn."""
    if len(maps) == 1:
        return maps[0]
    constant = np.concatenate([each.constant for each in maps])
    if not all(isinstance(each.linear, Picks) for each in maps):
        return Affine(stack([each.matrix for each in maps]), constant)
    columns, scales, widths = zip(*(each.linear for each in maps), strict=True)
    return Affine(Picks(np.concatenate(columns), np.concatenate(scales), widths[0]), constant)


def read_affine(node: cp.Expression, variable: cp.Variable) -> Affine:
    if node is variable:
        return _identity(variable.size)
    if node.is_constant():
        return Affine(
            Picks(np.zeros(node.size, np.intp), np.zeros(node.size), variable.size), flat(node)
        )
    if not node.args:
        raise Unrecognized("it has a variable of its own")
    if not node.is_affine() or not node.is_atom_affine():
        raise Unrecognized(f"{describe(node)} stands where an affine expression is needed")
    operands, linear, constant = linear_map(node)
    found = join([read_affine(operand, variable) for operand in operands]).then(linear)
    return Affine(found.linear, found.constant + constant)


def linear_map(node: cp.Expression) -> tuple[list[cp.Expression], Picks | Matrix, Any]:
    """An affine atom as its operands, the matrix that takes them joined, and a constant."""
    if isinstance(node, _rearrangements()):
        numbered, count = [], 0
        for arg in node.args:
            numbered.append(np.arange(count, count + arg.size).reshape(arg.shape, order="F"))
            count += arg.size
        picked = np.ravel(node.numeric(numbered), order="F").astype(np.intp)
        return node.args, Picks(picked, np.ones(len(picked)), count), 0.0

    operands = [arg for arg in node.args if not arg.is_constant()]
    first, atoms = operands[0], cp.atoms.affine

    def constant() -> Any:
        return sum(spread(flat(arg), arg, node) for arg in node.args if arg.is_constant())

    if isinstance(node, cp.AddExpression):
        maps = [_broadcast(operand, node, 1.0) for operand in operands]
        return operands, maps[0] if len(maps) == 1 else _side_by_side(maps), constant()
    if isinstance(node, atoms.unary_operators.NegExpression):
        return operands, _broadcast(first, node, -1.0), 0.0
    if len(operands) == 1 and isinstance(node, cp.multiply):
        return operands, _broadcast(first, node, constant()), 0.0
    if isinstance(node, atoms.binary_operators.DivExpression) and first is node.args[0]:
        return operands, _broadcast(first, node, 1 / constant()), 0.0
    if isinstance(node, cp.Sum) and node.size == 1:
        return operands, np.ones((1, first.size)), 0.0
    if isinstance(node, cp.MulExpression) and len(operands) == 1 and first.ndim == 1:
        left, right = node.args
        factor = left.value if first is right else right.value.T
        return operands, _sparse_if_thin(factor.reshape(-1, first.size)), 0.0
    return operands, *_by_gradient(node)


def pull_back(linear: Picks | Matrix, weights: Floats) -> Any:
    """linear' @ weights."""
    if isinstance(linear, Picks):
        return np.bincount(linear.columns, weights * linear.scales, linear.width)
    return weights @ linear


def flat(constant: cp.Expression) -> Floats:
    if (value := constant.value) is None or constant.is_complex():
        raise Unrecognized("it has a parameter without a value, or a complex number")
    return np.ravel(dense(value), order="F").astype(float)


def spread(values: Any, arg: cp.Expression, node: cp.Expression) -> Any:
    """One value for each entry of `arg`, broadcast to the entries of `node`."""
    if arg.shape == node.shape:
        return values
    return np.broadcast_to(values.reshape(arg.shape, order="F"), node.shape).ravel(order="F")


def describe(node: cp.Expression) -> str:
    name = type(node).__name__.removesuffix("Approx").removesuffix("Atom").lower()
    return f"cvxpy's {name}"


def _identity(size: int) -> Affine:
    return Affine(Picks(np.arange(size), np.ones(size), size), np.zeros(size))


def _broadcast(arg: cp.Expression, node: cp.Expression, scales: Any) -> Picks:
    return Picks(spread(np.arange(arg.size), arg, node), scales * np.ones(node.size), arg.size)


def _side_by_side(maps: list[Picks]) -> Matrix:
    firsts = np.cumsum([0, *(each.width for each in maps)])
    columns = np.array([each.columns for each in maps]).T + firsts[:-1]
    layout = np.ones(columns.size), columns.ravel(), np.arange(0, columns.size + 1, len(maps))
    return sparse.csr_array(layout, shape=(len(columns), firsts[-1]))


def _as_matrix(linear: Picks | Matrix) -> Matrix:
    if isinstance(linear, Picks):
        return selection(linear.columns, linear.width, linear.scales)
    return linear


def _sparse_if_thin(matrix: Matrix) -> Matrix:
    thin = sparse.issparse(matrix) or 5 * np.count_nonzero(matrix) < matrix.size
    return sparse.csr_array(matrix, dtype=float) if thin else np.asarray(matrix, dtype=float)


def _by_gradient(node: cp.Expression) -> tuple[Matrix, Floats]:
    """For the rarer affine atoms, CVXPY's own derivative, which takes milliseconds."""
    args = [
        a if a.is_constant() else cp.Variable(a.shape, value=np.zeros(a.shape)) for a in node.args
    ]
    alone = node.copy(args)
    if not alone.is_affine():
        raise Unrecognized("it multiplies two expressions that both vary")
    gradients = alone.grad
    blocks = [
        sparse.csr_array(each if sparse.issparse(each) else np.reshape(each, (arg.size, -1)))
        for arg in args
        if (each := gradients.get(arg)) is not None
    ]
    return sparse.csr_array(sparse.vstack(blocks).T), flat(alone)


@cache
def _rearrangements() -> Any:
    """The atoms whose entries are entries of their arguments."""
    atoms = cp.atoms.affine
    return (
        atoms.index.index,
        atoms.index.special_index,
        atoms.promote.Promote,
        atoms.hstack.Hstack,
        atoms.vstack.Vstack,
        cp.broadcast_to,
        cp.reshape,
        cp.transpose,
    )
