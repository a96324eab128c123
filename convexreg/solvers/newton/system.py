"""The Newton system: damping·I plus a sum of B' diag(w) B, for dense and sparse rows B."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, dense, ratio, stack
from convexreg.solvers.newton.parts import Block
from convexreg.solvers.systems import long_rows, system_for
from convexreg.solvers.systems.base import Cholesky
from convexreg.solvers.systems.general import LEAST_KEPT, Orthogonal, Pivoted

Rows = list[tuple[Any, Floats]]

#: Up to this many variables the system is always dense.
SMALL = 150
#: The least damping, over the loss's curvature, in a factor that dense rows are added to.
LEAST_DAMPING, REFINEMENTS = 1e-7, 2


class NewtonSystem:
    def __init__(self, blocks: list[Block], size: int, curvature: float) -> None:
        self.size, self.curvature = size, curvature
        full = sum(int(long_rows(block.matrix).sum()) for block in blocks)
        self.is_sparse = size > SMALL and 2 * full < size

    def solve(self, rows: Rows, damping: float, right: Floats) -> Floats:
        if not self.is_sparse and (cholesky := self._cholesky(rows, damping)).kept > LEAST_KEPT:
            return cholesky.solve(right)
        rows = [(getattr(matrix, "matrix", matrix), weights) for matrix, weights in rows]
        rows.sort(key=lambda pair: not sparse.issparse(pair[0]))
        weights, diagonal = np.concatenate([[], *(w for _, w in rows)]), np.full(self.size, damping)
        thin = stack(
            [sparse.csr_array((0, self.size)), *(m for m, _ in rows if sparse.issparse(m))]
        )
        full = np.vstack(
            [np.zeros((0, self.size)), *(m for m, _ in rows if not sparse.issparse(m))]
        )
        if not self.is_sparse:
            factor = Orthogonal(np.vstack([dense(thin), full]), weights, diagonal)
            return factor.solve(right, 0 * weights)[0]
        system = system_for(thin.sorted_indices(), full, general=Pivoted)
        if not len(full):
            system.factor(weights, diagonal)
            return system.solve(right, 0 * weights)[0]
        # The Woodbury identity loses the ratio of the dense rows to the damping. So the factor has
        # more damping, and iterative refinement takes that back.
        system.factor(weights, np.maximum(diagonal, LEAST_DAMPING * self.curvature))
        (x, u), count = system.solve(right, 0 * weights), thin.shape[0]
        for _ in range(REFINEMENTS):
            forces = right - damping * x - u[:count] @ thin - u[count:] @ full
            dx, du = system.solve(forces, ratio(u, weights) - np.append(thin @ x, full @ x))
            x, u = x + dx, u + du
        return x

    def _cholesky(self, rows: Rows, damping: float) -> Cholesky:
        hessian = np.diag(np.full(self.size, damping))
        for matrix, weights in rows:
            if isinstance(matrix, Block) and weights.min() == weights.max():
                hessian += weights[0] * matrix.gram
            else:
                scaled = getattr(matrix, "matrix", matrix) * np.sqrt(weights)[:, None]
                hessian += dense(scaled.T @ scaled)
        return Cholesky(hessian)
