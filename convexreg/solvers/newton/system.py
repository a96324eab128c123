"""The Newton system: damping·I plus a sum of B' diag(w) B, for dense and sparse rows B."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, dense, ratio, stack
from convexreg.solvers.newton.parts import Block, Curvature
from convexreg.solvers.systems import long_rows, system_for
from convexreg.solvers.systems.base import Cholesky
from convexreg.solvers.systems.borders import FreeColumn
from convexreg.solvers.systems.general import LEAST_KEPT, Orthogonal, Pivoted

#: Up to this many variables the system is always dense.
SMALL = 150
#: The least damping, over the loss's curvature, in a factor that dense rows are added to.
LEAST_DAMPING, REFINEMENTS = 1e-7, 2
#: The relative error at which a step is as good as an exact one.
ACCURACY = 1e-5


class NewtonSystem:
    def __init__(self, blocks: list[Block], size: int, curvature: float) -> None:
        self.size, self.curvature = size, curvature
        full = sum(int(long_rows(block.matrix).sum()) for block in blocks)
        self.is_sparse = size > SMALL and 2 * full < size

    def solve(self, curved: list[list[Curvature]], damping: float, right: Floats) -> Floats:
        """From the curvatures of each part, of which the first is the loss."""
        parts = [each for part in curved for each in part]
        if not self.is_sparse and (cholesky := self._cholesky(parts, damping)).kept > LEAST_KEPT:
            return cholesky.solve(right)
        parts = [part._replace(rows=getattr(part.rows, "matrix", part.rows)) for part in parts]
        losses = parts[: len(curved[0])]
        data_rows = sum(len(part.weights) for part in losses if sparse.issparse(part.rows))
        parts.sort(key=lambda part: not sparse.issparse(part.rows))
        rows, diagonal = [part.rows for part in parts], np.full(self.size, damping)
        weights = np.concatenate([[], *(part.weights for part in parts)])
        thin = stack([sparse.csr_array((0, self.size)), *filter(sparse.issparse, rows)])
        full = stack([m for m in rows if not sparse.issparse(m)] or [np.zeros((0, self.size))])
        if not self.is_sparse:
            factor = Orthogonal(np.vstack([dense(thin), full]), weights, diagonal)
            return factor.solve(right, 0 * weights)[0]
        system = system_for(
            thin.sorted_indices(), full, general=Pivoted, data_rows=data_rows, accuracy=ACCURACY
        )
        damped = bool(len(full)) or system.needs_damping
        # A free variable for each normal takes up the rows' part along it.
        normals = _normals(parts, len(weights))
        for normal in normals:
            system = FreeColumn(system, normal)
        free, size = np.zeros(len(normals)), self.size
        # The Woodbury identity loses the ratio of the dense rows to the damping. So the factor has
        # more damping, and iterative refinement takes that back.
        least = LEAST_DAMPING * self.curvature * damped
        system.factor(weights, np.append(np.maximum(diagonal, least), free))
        (x, u), count = system.solve(np.append(right, free), 0 * weights), thin.shape[0]
        for _ in range(REFINEMENTS * damped):
            forces = right - damping * x[:size] - u[:count] @ thin - u[count:] @ full
            products = np.append(thin @ x[:size], full @ x[:size]) + x[size:] @ normals
            misses = ratio(u, weights) - products
            balanced = forces @ forces <= ACCURACY**2 * (right @ right)
            if balanced and weights @ misses**2 <= ACCURACY**2 * (right @ x[:size]):
                break
            dx, du = system.solve(np.append(forces, -normals @ u), misses)
            x, u = x + dx, u + du
        return x[:size]

    def _cholesky(self, parts: list[Curvature], damping: float) -> Cholesky:
        hessian = np.diag(np.full(self.size, damping))
        for matrix, weights, _ in parts:
            if isinstance(matrix, Block) and weights.min() == weights.max():
                hessian += weights[0] * matrix.gram
            else:
                scaled = getattr(matrix, "matrix", matrix) * np.sqrt(weights)[:, None]
                hessian += dense(scaled.T @ scaled)
        return Cholesky(hessian)


def _normals(parts: list[Curvature], count: int) -> Floats:
    """Each part's normals, over the rows of all the parts."""
    found, start = [np.zeros((0, count))], 0
    for part in parts:
        found += [np.pad(each, (start, count - start - len(each))) for each in part.normals]
        start += len(part.weights)
    return np.vstack(found)
