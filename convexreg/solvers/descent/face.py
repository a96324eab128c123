"""The Hessian on the non-zero coefficients, and a factor of it for conjugate gradients.

The factor only preconditions. So it is kept in float32, may be from an earlier λ, and follows
the columns that enter and leave by updates. Each column has a slot, and leaves a hole when it goes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, spotrf

from convexreg.arrays import Floats, Indices
from convexreg.jit import inner, njit
from convexreg.solvers.descent.gram import FAST, Gram, index, multiply_sparse

#: With a pivot below this, on a unit diagonal, float32 has too few digits to compute the factor.
LEAST_SINGLE_PIVOT = 0.01
#: A trace of ridge keeps the factor finite where the columns are dependent.
RIDGE = 1e-12


class Face(NamedTuple):
    """By slot. Two slots of one block differ from Z'Z by bend·unit·unit in the Hessian."""

    size: Indices  # the slots in use, as its one entry
    gram: Floats  # the upper triangle; empty for sparse columns, like the factor
    factor: Any  # upper triangular, of the Hessian times `scales` on both sides
    pivots: Any  # 1 over the factor's diagonal; 0 for a hole
    columns: Indices
    blocks: Indices
    scales: Floats  # 0 for a hole
    diagonal: Floats
    bend: Floats
    unit: Floats
    give: Floats  # how much the penalty's curvature across `unit` shortens a step
    old_unit: Floats  # as the factor saw it, like the next
    old_give: Floats
    residual: Floats  # of the Newton system

    @classmethod
    def empty(cls, room: int, dense: bool) -> Face:
        square = (room * dense,) * 2
        factor, pivots = np.empty(square, np.float32), np.zeros(room, np.float32)
        vectors: list[Any] = [*np.zeros((2, room), np.intp), *np.zeros((8, room))]
        return cls(np.zeros(1, np.intp), np.empty(square), factor, pivots, *vectors)


def factorize(face: Face) -> None:
    """Afresh, for a face without holes."""
    size = face.size[0]
    # The last try leaves out the concave part, with which there may be no minimum.
    tries = (spotrf, np.float32, -np.inf), (dpotrf, np.float64, -np.inf), (dpotrf, np.float64, 0.0)
    for cholesky, precision, floor in tries:
        matrix: Any = np.empty((size, size), precision)
        _fill_hessian(face, floor, matrix)
        failed = cholesky(matrix.T, lower=True, overwrite_a=True, clean=False)[1]
        if not failed and (cholesky is dpotrf or matrix.diagonal().min() > LEAST_SINGLE_PIVOT):
            break
    else:
        matrix = np.eye(size)
    face.old_unit[:], face.old_give[:] = face.unit, face.give
    with np.errstate(all="ignore"):  # the other triangle is not set
        face.factor[:size, :size], face.pivots[:size] = matrix, 1 / matrix.diagonal()


@njit(cache=True, error_model="numpy", _nrt=False)
def _fill_hessian(face: Face, floor: float, matrix: Any) -> None:
    gram, scales, size = face.gram, face.scales, len(matrix)
    for i in range(size):
        own = max(face.diagonal[i] + face.bend[i] * face.unit[i] ** 2, floor)
        scales[i] = _scale(gram[i, i] * (1 + RIDGE) + own)
        matrix[i, i] = 1.0 if gram[i, i] + own >= 0 else -1.0
    for i in range(size):
        scale = scales[i]
        for j in range(index(i + 1), index(size)):
            matrix[i, j] = gram[i, j] * scale * scales[j]
        for j in range(i + 1, size):
            if face.blocks[j] != face.blocks[i]:
                break
            entry = gram[i, j] + face.bend[i] * face.unit[i] * face.unit[j]
            matrix[i, j] = entry * scale * scales[j]


@njit(cache=True, inline="always")
def _scale(diagonal: float) -> float:
    return 1 / np.sqrt(min(max(abs(diagonal), 1e-300), 1e300))


@inner()
def load(face: Face, dense: Floats, first: int) -> None:
    """Copy Z'Z for the slots from this one on."""
    gram, columns, size = face.gram, face.columns, face.size[0]
    for i in range(size if len(dense) else 0):
        row = columns[i]
        for j in range(index(max(i, first)), index(size)):
            gram[i, j] = dense[row, index(columns[j])]


@inner(error_model="numpy", fastmath=FAST)
def extend(face: Face, slot: int, work: Any) -> None:
    """Border the factor with this slot, the next after those that it covers."""
    gram, scales, bent = face.gram, face.scales, face.bend[slot] * face.unit[slot]
    scales[slot] = scale = _scale(gram[slot, slot] + face.diagonal[slot] + bent * face.unit[slot])
    for i in range(slot):
        within = bent * face.unit[i] if face.blocks[i] == face.blocks[slot] else 0.0
        work[i] = (gram[i, slot] + within) * scales[i] * scale
    _forward(face.factor, face.pivots, work, slot)
    rest = 1.0
    for i in range(slot):
        face.factor[i, slot] = work[i]
        rest -= work[i] * work[i]
    face.pivots[slot] = 1 / np.sqrt(max(abs(rest), 1e-7))
    face.old_unit[slot], face.old_give[slot] = face.unit[slot], face.give[slot]


@njit(cache=True, error_model="numpy", fastmath=FAST, _nrt=False)
def remove(face: Face, slot: int, work: Any) -> None:
    """Leave a hole, and rotate its row of the factor into the rows below."""
    factor, pivots, size = face.factor, face.pivots, face.size[0]
    face.scales[slot] = pivots[slot] = face.unit[slot] = face.old_unit[slot] = 0.0
    if len(factor) == 0:
        return
    for j in range(slot + 1, size):
        work[j] = factor[slot, j]
    for i in range(slot + 1, size):
        tangent = work[i] * pivots[i]
        if tangent != 0:
            cosine = np.float32(1 / np.sqrt(1 + tangent * tangent))
            sine, pivots[i] = tangent * cosine, pivots[i] * cosine
            for j in range(index(i + 1), index(size)):
                entry, other = factor[i, j], work[j]
                factor[i, j], work[j] = cosine * entry + sine * other, cosine * other - sine * entry


@inner(error_model="numpy", fastmath=FAST)
def precondition(
    face: Face, residual: Floats, norm: float, turning: bool, work: Any, out: Floats
) -> None:
    """Set `out` to the factor's solve, `turning` it to the blocks' present curvature.

    `norm` is about that of the scaled residual, which it brings into float32's range.
    """
    factor, pivots, scales, size = face.factor, face.pivots, face.scales, face.size[0]
    if len(factor) == 0:
        for i in range(size):
            out[i] = residual[i] * scales[i] * scales[i]
        return
    inverse = 1 / norm
    for i in range(size):
        out[i] = residual[i] * inverse
    if turning:
        _turn(face, out, np.bool_(True))
    for i in range(size):
        work[i] = out[i] * scales[i]
    _forward(factor, pivots, work, size)
    for top in range((size - 1) // 4 * 4, -1, -4):
        p = q = r = s = np.float32(0)
        for j in range(index(top + 4), index(size)):
            p, q = p + factor[top, j] * work[j], q + factor[top + 1, j] * work[j]
            r, s = r + factor[top + 2, j] * work[j], s + factor[top + 3, j] * work[j]
        if top + 3 < size:
            work[top + 3] = s = (work[top + 3] - s) * pivots[top + 3]
            r, q = r + factor[top + 2, top + 3] * s, q + factor[top + 1, top + 3] * s
            p += factor[top, top + 3] * s
        if top + 2 < size:
            work[top + 2] = r = (work[top + 2] - r) * pivots[top + 2]
            q, p = q + factor[top + 1, top + 2] * r, p + factor[top, top + 2] * r
        if top + 1 < size:
            work[top + 1] = q = (work[top + 1] - q) * pivots[top + 1]
            p += factor[top, top + 1] * q
        work[top] = (work[top] - p) * pivots[top]
    for i in range(size):
        out[i] = work[i] * scales[i] * norm
    if turning:
        _turn(face, out, np.bool_(False))


@inner(error_model="numpy", fastmath=FAST)
def _turn(face: Face, x: Floats, inwards: bool) -> None:
    """Multiply by T₀⁻¹T or its transpose, where T = give·I + (1 − give)·unit·unit' on each block.

    A small group is stiff across its own direction, and both change fast. T·Hessian·T does not.
    """
    new, old, blocks, first, size = face.unit, face.old_unit, face.blocks, index(0), face.size[0]
    while first < size:
        end, on_new, on_old, between, squares = first, 0.0, 0.0, 0.0, 0.0
        while end < size and blocks[end] == blocks[first]:
            on_new, on_old = on_new + new[end] * x[end], on_old + old[end] * x[end]
            between, squares = between + new[end] * old[end], squares + old[end] ** 2
            end += index(1)
        give, before = face.give[first], face.old_give[first]
        own, undone, inverse = (
            1 - give,
            (before - 1) / (before + (1 - before) * squares),
            1 / before,
        )
        if inwards:
            of_new = own * on_new
            of_old = undone * (give * on_old + of_new * between)
        else:
            of_new, of_old = own * (on_new + undone * on_old * between), give * undone * on_old
        for i in range(first, end):
            x[i] = (give * x[i] + of_new * new[i] + of_old * old[i]) * inverse
        first = end


@inner(fastmath=FAST)
def _forward(factor: Any, pivots: Any, work: Any, size: int) -> None:
    """Solve with the factor's transpose, in place. Rows go four at a time, like all here."""
    q = r = s = np.float32(0)
    for top in range(0, size, 4):
        work[top] = p = work[top] * pivots[top]
        b, c, d = top + 1, top + 2, top + 3
        if b < size:
            work[b] = q = (work[b] - p * factor[top, b]) * pivots[b]
        if c < size:
            work[c] = r = (work[c] - p * factor[top, c] - q * factor[b, c]) * pivots[c]
        if d < size:
            known = p * factor[top, d] + q * factor[b, d] + r * factor[c, d]
            work[d] = s = (work[d] - known) * pivots[d]
        for j in range(index(top + 4), index(size)):
            work[j] -= p * factor[top, j] + q * factor[b, j] + r * factor[c, j] + s * factor[d, j]


@inner(fastmath=FAST)
def curve(face: Face, whole: Gram, x: Floats, sums: Floats, out: Floats) -> float:
    """Set `out` to the Hessian times x, and return x'out.

    `sums` has room for each block, or is empty if all blocks are single columns.
    """
    gram, size = face.gram, face.size[0]
    if len(gram) == 0:
        multiply_sparse(whole, face.columns[:size], x, np.bool_(False), out)
    else:
        for i in range(size):
            out[i] = 0.0
        for top in range(0, size, 4):
            for i in range(top, min(top + 4, size)):
                out[i] += gram[i, i] * x[i]
                for j in range(i + 1, min(top + 4, size)):
                    out[i] += gram[i, j] * x[j]
                    out[j] += gram[i, j] * x[i]
            if top + 4 < size:
                a, b, c, d = x[top], x[top + 1], x[top + 2], x[top + 3]
                p = q = r = s = 0.0
                for j in range(index(top + 4), index(size)):
                    e, f, g, h = gram[top, j], gram[top + 1, j], gram[top + 2, j], gram[top + 3, j]
                    out[j] += a * e + b * f + c * g + d * h
                    p, q, r, s = p + e * x[j], q + f * x[j], r + g * x[j], s + h * x[j]
                out[top], out[top + 1] = out[top] + p, out[top + 1] + q
                out[top + 2], out[top + 3] = out[top + 2] + r, out[top + 3] + s
    if len(sums):
        for block in range(len(sums)):
            sums[block] = 0.0
        for i in range(size):
            sums[face.blocks[i]] += face.unit[i] * x[i]
        for i in range(size):
            out[i] += face.bend[i] * face.unit[i] * sums[face.blocks[i]]
    total = 0.0
    for i in range(size):
        out[i] += face.diagonal[i] * x[i]
        total += out[i] * x[i]
    return total
