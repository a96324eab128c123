"""A row of a table as one value, which compiled code keeps in vector registers.

A table is C-contiguous, with a lane for each point of a batch. Numba would not vectorize a sum of
such short rows by itself, and LLVM fits this type to whatever registers the machine has.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from convexreg.arrays import Floats, Indices
from convexreg.jit import njit

LANES = 16
VECTOR, INDEX = ir.VectorType(ir.DoubleType(), LANES), ir.IntType(32)


class Row(types.Type):
    def __init__(self) -> None:
        super().__init__("Row")


@register_model(Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Row) -> None:
        super().__init__(manager, kind, VECTOR)


def tables(count: int, rows: int) -> Floats:
    """Of zeros, with each row at the start of a cache line."""
    room = np.zeros((count * rows + 1) * LANES)
    skip = -room.ctypes.data // room.itemsize % LANES
    return room[skip : skip + count * rows * LANES].reshape(count, rows, LANES)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, VECTOR.as_pointer()), [values[1]])


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(VECTOR(None), value, INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INDEX, LANES)(None))


def _load(_: Any, table: Any, row: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=8)

    return Row()(table, types.intp), build


def _store(_: Any, table: Any, row: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values), align=8)

    return types.void(table, types.intp, value), build


def _scaled(_: Any, factor: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fmul(_spread(builder, values[0]), values[1], flags=["contract"])

    return value(types.float64, value), build


def _arithmetic(instruction: str) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*values, flags=["contract"])

    return intrinsic(lambda _, left, right: (left(left, right), build))


def _root(_: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(VECTOR, [VECTOR])
        sqrt = builder.module.declare_intrinsic(f"llvm.sqrt.v{LANES}f64", fnty=kind)
        return builder.call(sqrt, values)

    return value(value), build


def _soft(_: Any, value: Any, limit: Any) -> Any:
    """What is left of the value once it is moved towards 0 by the limit."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (value, high), low = values, builder.fneg(values[1])
        held = builder.select(builder.fcmp_ordered("<", value, high), value, high)
        return builder.fsub(value, builder.select(builder.fcmp_ordered(">", held, low), held, low))

    return value(value, limit), build


load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
scaled: Any = intrinsic(_scaled)
root: Any = intrinsic(_root)
soft: Any = intrinsic(_soft)
plus, minus, times, over = map(_arithmetic, ["fadd", "fsub", "fmul", "fdiv"])


@njit(cache=True, inline="always")
def less_products(
    total: Any, matrix: Floats, row: int, table: Floats, indices: Indices, first: int, end: int
) -> Any:
    """total − Σ matrix[row, i]·table[i] over indices[first:end], which are unsigned."""
    # Three sums, so that none waits for its own last addition.
    second = third = scaled(0.0, total)
    own, whole = np.uintp(row), end - (end - first) % 3
    for k in range(first, whole, 3):
        h, i, j = indices[np.uintp(k)], indices[np.uintp(k + 1)], indices[np.uintp(k + 2)]
        total = minus(total, scaled(matrix[own, h], load(table, h)))
        second = minus(second, scaled(matrix[own, i], load(table, i)))
        third = minus(third, scaled(matrix[own, j], load(table, j)))
    for k in range(whole, end):
        i = indices[np.uintp(k)]
        total = minus(total, scaled(matrix[own, i], load(table, i)))
    return plus(total, plus(second, third))
