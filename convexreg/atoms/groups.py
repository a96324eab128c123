"""Functions of groups of consecutive rows: their norms, and their maxima."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Mask, Matrix, dense, ratio, selection, stack
from convexreg.atoms.base import Atom, Conjugate, Response
from convexreg.atoms.kinks import AT_BOUND, Kinks


@dataclass(frozen=True, eq=False)
class Grouped(Atom):
    """Group g has `sizes[g]` rows and the weight `weights[g]` > 0."""

    sizes: Indices
    weights: Floats

    @cached_property
    def starts(self) -> Indices:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def labels(self) -> Indices:
        return self.spread(np.arange(len(self.sizes)))

    @property
    def width(self) -> int:
        """The most variables that a group of sparse rows can tie together."""
        return int(self.sizes.max()) if sparse.issparse(self.matrix) else 0

    @property
    def homogeneous(self) -> bool:
        return True

    def _of_rows(self, rows: Mask) -> dict[str, Any]:
        sizes = np.add.reduceat(rows, self.starts, dtype=np.intp)
        return {"sizes": sizes[sizes > 0], "weights": self.weights[sizes > 0]}

    def spread(self, by_group: Any) -> Any:
        return np.repeat(by_group, self.sizes, axis=-1)

    def pooled(self, sizes: Floats) -> Floats:
        return self.spread(np.maximum.reduceat(sizes, self.starts, axis=-1))

    def curved_rows(self, matrix: Matrix, response: Response) -> tuple[Matrix, Floats]:
        assert response.normals is not None
        used = np.flatnonzero(response.weights)
        return self._across(matrix, response.normals, used), response.weights[used]

    def without_normals(self, response: Response, widest: float) -> tuple[Response, list[Floats]]:
        normals = response.normals
        assert normals is not None
        wide, used = np.add.reduceat(normals != 0, self.starts) > widest, response.weights != 0
        apart = [(normals * (self.labels == group))[used] for group in np.flatnonzero(wide)]
        return response._replace(normals=normals * ~wide[self.labels]), apart

    def _along(self, matrix: Matrix, normals: Floats) -> Matrix:
        """Each group's rows, combined by its normal."""
        if not sparse.issparse(matrix):
            return np.add.reduceat(matrix * normals[:, None], self.starts)
        layout = normals, np.arange(len(self)), np.append(self.starts, len(self))
        combine = sparse.csr_array(layout, copy=True)
        combine.eliminate_zeros()
        return combine @ matrix

    def _across(self, matrix: Matrix, normals: Floats, rows: Indices) -> Matrix:
        """These rows, less their part along their group's normal."""
        along, own = self._along(matrix, normals), matrix[rows]
        if sparse.issparse(along) and 4 * np.diff(along.indptr).max() > matrix.shape[1]:
            along, own = dense(along), dense(own)  # they would be full, and BLAS is quicker then
        along = along[self.labels[rows]]
        across = own - along * normals[rows, None]
        return across.tocsr() if sparse.issparse(across) else across


@dataclass(frozen=True, eq=False)
class Norms(Grouped):
    """Σ weights[g]·‖v_g‖₂."""

    @property
    def makes_zeros(self) -> Mask:
        return self.spread(2 * self.sizes < self.matrix.shape[1])

    @property
    def removable(self) -> Mask:
        return self.offset == 0

    def norms(self, v: Floats) -> Floats:
        return np.sqrt(np.add.reduceat(v * v, self.starts, axis=-1))

    def value(self, v: Floats) -> Floats:
        return self.norms(v) @ self.weights

    def conjugate(self, slopes: Floats) -> Floats:
        return np.zeros(slopes.shape[:-1])

    def conjugate_expression(self, u: cp.Expression, lam: Any, sizes: Floats) -> Conjugate:
        balls = []
        for size in np.unique(self.sizes):  # CVXPY compiles a few large constraints much faster
            alike = self.sizes == size
            table = cp.reshape(u[self.spread(alike)], (size, alike.sum()), order="F")
            balls.append(cp.norm(table, axis=0) <= lam * self.weights[alike])
        return Conjugate(0.0, balls)

    def respond(self, u: Floats, v: Floats, sigma: Floats, lam: Any) -> Response:
        free, weights = u + sigma * v, self.spread(self.weights)
        lengths = self.spread(self.norms(free))
        outside, bounded = lengths > lam * weights, np.maximum(lengths, lam * weights)
        units = free / bounded
        slopes = weights * units
        return Response(
            slopes, slopes * outside, sigma * (lam * weights / bounded), units * outside
        )

    def optimal_set(self, v: Floats, slopes: Floats) -> Kinks:
        lengths = self.norms(slopes)
        normals = slopes * self.spread(ratio(lengths >= (1 - AT_BOUND) * self.weights, lengths))
        # Each row keeps its ratio to the largest of its group.
        leaders = self.spread(np.lexsort((-np.abs(normals), self.labels))[self.starts])
        shares = ratio(normals * np.sign(normals[leaders]), np.abs(normals[leaders]))
        across = sparse.eye_array(len(self), format="csr") - selection(leaders, len(self), shares)
        rows = stack([across @ self.matrix, -self._along(self.matrix, normals)])
        bounds = across @ (v + self.offset)[:, None], -self._along(self.offset[:, None], normals)
        return Kinks.constraints(
            rows, np.vstack(bounds)[:, 0], np.arange(rows.shape[0]) < len(self)
        )

    def zero_set(self) -> Kinks:
        return Kinks.constraints(self.matrix, self.offset, True)

    def gauge(self, u: Floats) -> float:
        return float((self.norms(u) / self.weights).max())

    def into_domain(self, slopes: Floats) -> Floats:
        return slopes * self.spread(self.weights / np.maximum(self.norms(slopes), self.weights))

    def kinked(self, v: Floats, noise: Floats) -> Mask:
        return self.pooled(np.abs(v) - noise) <= 0


@dataclass(frozen=True, eq=False)
class Maxima(Grouped):
    """Σ weights[g]·max(v_g), over groups of one size. With the rows ±A, that is ‖·‖∞."""

    #: Whether each row has its negative in its group.
    symmetric: bool = False

    @property
    def removable(self) -> Mask:
        return np.zeros(len(self), dtype=bool)

    def value(self, v: Floats) -> Floats:
        return np.maximum.reduceat(v, self.starts, axis=-1) @ self.weights

    def conjugate(self, slopes: Floats) -> Floats:
        return np.zeros(slopes.shape[:-1])

    def conjugate_expression(self, u: cp.Expression, lam: Any, sizes: Floats) -> Conjugate:
        table = cp.reshape(u, (self.sizes[0], len(self.sizes)), order="F")
        return Conjugate(0.0, [u >= 0, cp.sum(table, axis=0) == lam * self.weights])

    def respond(self, u: Floats, v: Floats, sigma: Floats, lam: Any) -> Response:
        slopes = self.into_domain((u + sigma * v) / lam)
        tied = slopes > 0
        shares = tied / self.spread(np.add.reduceat(tied, self.starts, axis=-1, dtype=float))
        return Response(slopes, shares * self.spread(self.weights), sigma * tied, np.sqrt(shares))

    def optimal_set(self, v: Floats, slopes: Floats) -> Kinks:
        leaders = self.spread(self.starts + slopes.reshape(len(self.sizes), -1).argmax(axis=1))
        tied, behind = slopes > AT_BOUND * self.spread(self.weights), v - v[leaders]
        bound = self.offset - self.offset[leaders] + np.where(tied, behind, np.maximum(behind, 0))
        return Kinks.constraints(self.matrix - self.matrix[leaders], bound, tied)

    def zero_set(self) -> Kinks | None:
        return Kinks.constraints(self.matrix, self.offset, False) if self.symmetric else None

    def gauge(self, u: Floats) -> float:
        return float((np.add.reduceat(u, self.starts) / self.weights).max())

    def into_domain(self, slopes: Floats) -> Floats:
        """The projection on each group's simplex, by sorting."""
        # Slopes that are nearly there keep their digits: only a far group is moved near first.
        tops = self.pooled(slopes)
        near = np.where(np.abs(tops) <= 2 * self.spread(self.weights), slopes, slopes - tops)
        table = near.reshape(*slopes.shape[:-1], len(self.sizes), -1)
        sums = np.cumsum(-np.sort(-table), axis=-1) - self.weights[:, None]
        cuts = (sums / np.arange(1, table.shape[-1] + 1)).max(axis=-1, keepdims=True)
        return np.maximum(table - cuts, 0.0).reshape(slopes.shape)

    def centred(self, v: Floats) -> Floats:
        return v - self.pooled(v)

    def tied(self, v: Floats, noise: Floats) -> Floats:
        return np.where(self.centred(v) >= -self.pooled(noise), 0.0, self.centred(v))
