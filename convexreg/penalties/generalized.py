"""The generalized lasso ‖Dβ‖₁."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import linprog
from scipy.sparse.csgraph import connected_components

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Mask, Matrix, ratio
from convexreg.design import Subspace
from convexreg.design.standardized import require_room
from convexreg.penalties.base import Penalty

MAX_DENSE_D = 50_000_000


class Generalized(Penalty):
    """P(β) = ‖Dβ‖₁."""

    closed_form = sparse = True

    def __init__(self, D: Matrix) -> None:
        require_room(*D.shape, "The factorization of D", MAX_DENSE_D)  # type: ignore[call-arg]
        self.D = sparse.csr_array(D, dtype=float, copy=True)
        self.D.sum_duplicates()
        self.D.eliminate_zeros()
        null_space = self.face(np.ones(D.shape[0], dtype=bool), D.shape[1])
        self.null_space = null_space if null_space.dimension else None

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return cp.sum(cp.abs(self.D @ beta))

    def value(self, betas: Floats) -> Floats:
        return np.abs(self.D @ betas.T).sum(axis=0)

    def dual_norm(self, correlations: Floats) -> Floats:
        """The least ‖u‖∞ with D'u = g. Every u tried solves that, so it is never too small."""
        inverse, slack = self._solutions
        particular = correlations @ inverse
        if slack.shape[1]:
            particular = np.array([u + slack @ self._best_shift(u) for u in particular])
        return np.abs(particular).max(axis=1)

    def kinks(self, beta: Floats, typical: Floats) -> Floats:
        return ratio(self.D @ beta, abs(self.D) @ typical)

    def face(self, held: Mask, p: int) -> Subspace:
        """Rows that zero a coefficient or fuse two are met exactly, the others to rounding."""
        rows = self.D[np.flatnonzero(held)]
        counts = np.diff(rows.indptr)
        fusing = (counts == 2) & (rows.sum(axis=1) == 0)
        pairs = rows[np.flatnonzero(fusing)].indices.reshape(-1, 2).T
        links = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(p, p))
        _, cluster = connected_components(links, directed=False)
        zero = cluster[rows[np.flatnonzero(counts == 1)].indices]
        columns = np.flatnonzero(~np.isin(cluster, zero))
        clusters, sizes = np.unique(cluster[columns], return_counts=True)
        require_room(len(clusters), len(columns), "The basis of the fused columns", MAX_DENSE_D)
        basis = (cluster[columns] == clusters[:, None]) / np.sqrt(sizes)[:, None]
        others = rows[np.flatnonzero(~fusing & (counts > 1))]
        if others.shape[0] and len(basis):
            reduced = others[:, columns] @ basis.T / abs(others).max(axis=1).toarray()[:, None]
            reduced[np.abs(reduced) < 1e-14] = 0.0
            basis = linalg.null_space(reduced).T @ basis
        return Subspace(p, columns, basis)

    def gradient(self, betas: Floats) -> Floats:
        images = self.D @ betas.T
        images[np.abs(images) < 1e-14 * (abs(self.D) @ np.abs(betas.T))] = 0.0
        return (self.D.T @ np.sign(images)).T

    @cached_property
    def _solutions(self) -> tuple[Floats, Floats]:
        """D⁺, and a basis of the u with D'u = 0."""
        require_room(self.D.shape[0], self.D.shape[0], "The factorization of D", MAX_DENSE_D)
        left, values, right = np.linalg.svd(self.D.toarray())
        rank = self.D.shape[1] - (self.null_space.dimension if self.null_space else 0)
        return right[:rank].T / values[:rank] @ left[:, :rank].T, left[:, rank:]

    def _best_shift(self, u: Floats) -> Floats:
        """The c that minimizes ‖u + slack·c‖∞, by the LP max s: D'v = s·D'u, |v| ≤ 1."""
        slack, size = self._solutions[1], np.abs(u).max()
        if size == 0:
            return np.zeros(slack.shape[1])
        target = self.D.T @ (u / size)
        found = linprog(
            np.append(np.zeros(len(u)), -1.0),
            A_eq=sparse.hstack([self.D.T, -target[:, None]]) / np.abs(self.D.data).max(),
            b_eq=np.zeros(len(target)),
            bounds=[(-1, 1)] * len(u) + [(0, None)],
            options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
        )
        return (size * found.x[:-1] / found.x[-1] if found.success else 0 * u) @ slack
