"""A least-squares model as an orthogonal factor, updated as groups enter and leave."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from convexreg.subset.search.data import CANCELLED, DEPENDENT, SearchData, kernel, residualize


@dataclass(frozen=True)
class SubsetQR:
    """The model of the forced-in columns and `groups`. It leaves out any ridge term."""

    data: SearchData
    products: np.ndarray  # of every row with the response
    groups: tuple[int, ...]
    spanning: tuple[int, ...]  # the model's independent rows
    aliased: tuple[int, ...]  # its other rows
    basis: np.ndarray  # orthonormal rows with the same span
    coordinates: np.ndarray  # of every row in `basis`; triangular on the spanning ones

    @classmethod
    def start(cls, data: SearchData) -> "SubsetQR":
        """The model of the forced-in columns alone."""
        count, n = data.vectors.shape
        products = data.vectors @ data.vectors[0]
        empty = cls(data, products, (), (), (), np.empty((0, n)), np.empty((0, count)))
        return empty._extended(range(1, data.starts[0]))

    @property
    def rank(self) -> int:
        return len(self.spanning)

    @property
    def n_groups(self) -> int:
        return len(self.data.starts) - 1

    @property
    def exact_rss(self) -> float:
        return self.data.exact * self.data.lengths[0]

    @cached_property
    def residual(self) -> np.ndarray:
        residual = self.data.vectors[0].copy()
        return residual * (residualize(residual, self.basis, self.rank, self.data.exact) > 0)

    @property
    def rss(self) -> float:
        return float(self.residual @ self.residual)

    def add(self, *groups: int) -> "SubsetQR":
        rows = [row for group in groups for row in self._rows(group)]
        return replace(self._extended(rows), groups=(*self.groups, *groups))

    def remove(self, group: int) -> "SubsetQR":
        leaving, spanning = self._rows(group), list(self.spanning)
        basis, coordinates = self.basis.copy(), self.coordinates.copy()
        for place in reversed([i for i, row in enumerate(spanning) if row in leaving]):
            del spanning[place]
            _retriangulate(basis, coordinates, np.array(spanning, np.int64), place)
        groups, rank = tuple(g for g in self.groups if g != group), len(spanning)
        smaller = SubsetQR(
            self.data, self.products, groups, tuple(spanning), (), basis[:rank], coordinates[:rank]
        )
        return smaller._extended([row for row in self.aliased if row not in leaving])

    def additions(self) -> tuple[np.ndarray, np.ndarray]:
        """The RSS and the rank after adding each group; inf for those in the model."""
        starts, coordinates = self.data.starts, self.coordinates
        firsts = starts[:-1]
        left = (self.data.lengths - np.einsum("ij,ij->j", coordinates, coordinates))[firsts]
        slopes = (self.products - coordinates[:, 0] @ coordinates)[firsts]
        outside = np.ones(len(firsts), bool)
        outside[list(self.groups)] = False
        plain = (np.diff(starts) == 1) & (left > CANCELLED * self.data.lengths[firsts])
        rss, ranks = np.full(len(firsts), np.inf), np.full(len(firsts), self.rank + 1)
        rss[plain] = self.rss - slopes[plain] ** 2 / left[plain]
        empty = (np.diff(starts) == 1) & (self.data.lengths[firsts] == 0)
        rss[empty], ranks[empty] = self.rss, self.rank
        known = empty | plain & (rss > CANCELLED * self.rss)
        for group in np.flatnonzero(outside & ~known).tolist():
            basis = _orthonormalize(self.basis, self.data.vectors[self._rows(group)])[0]
            ranks[group] = len(basis)
            rss[group] = residualize(
                self.data.vectors[0].copy(), basis, len(basis), self.data.exact
            )
        return np.where(outside, rss, np.inf), ranks

    def removals(self) -> tuple[np.ndarray, np.ndarray]:
        """The RSS and the rank after removing each of `groups`."""
        if self.aliased or not self.groups:  # an aliased column may take over from one that leaves
            models = [self.remove(group) for group in self.groups]
            return np.array([m.rss for m in models]), np.array([m.rank for m in models])
        # Row i of the inverse factor is the direction that only the i-th column supplies.
        directions = lapack.dtrtri(np.triu(self.coordinates[:, self.spanning]))[0]
        response, groups = self.coordinates[:, 0], np.array(self.groups)
        widths = np.diff(self.data.starts)[groups]
        places = np.empty(len(self.data.lengths), np.int64)
        places[list(self.spanning)] = np.arange(self.rank)
        costs = (directions @ response) ** 2 / np.einsum("ij,ij->i", directions, directions)
        costs = costs[places[self.data.starts[groups]]]
        for i in np.flatnonzero(widths > 1):
            lost = np.linalg.qr(directions[places[self._rows(groups[i])]].T)[0]
            costs[i] = np.sum((response @ lost) ** 2)
        rss = self.rss + costs
        return rss * (rss > self.exact_rss), self.rank - widths

    def idle(self) -> np.ndarray:
        """The groups that are wholly aliased."""
        groups = np.array(self.groups, np.intp)
        return groups[self.removals()[1] == self.rank] if self.aliased else groups[:0]

    def _rows(self, group: int) -> range:
        return range(self.data.starts[group], self.data.starts[group + 1])

    def _extended(self, rows: range | list[int]) -> "SubsetQR":
        if not rows:
            return self
        basis, added = _orthonormalize(self.basis, self.data.vectors[rows])
        return replace(
            self,
            spanning=(*self.spanning, *np.compress(added, rows).tolist()),
            aliased=(*self.aliased, *np.compress(~added, rows).tolist()),
            basis=basis,
            coordinates=np.vstack((self.coordinates, (self.data.vectors @ basis[self.rank :].T).T)),
        )


def _orthonormalize(basis: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Extend `basis` to span `vectors`. Also say which of them added a direction."""
    rank, added = len(basis), np.zeros(len(vectors), bool)
    basis = np.vstack((basis, vectors))
    for i, vector in enumerate(vectors):
        basis[rank] = vector
        if length := residualize(basis[rank], basis, rank, DEPENDENT):
            basis[rank] /= np.sqrt(length)
            rank, added[i] = rank + 1, True
    return basis[:rank], added


@kernel
def _retriangulate(
    basis: np.ndarray, coordinates: np.ndarray, spanning: np.ndarray, place: int
) -> None:
    """Givens rotations that clear the subdiagonal left by deleting the column at `place`."""
    for i in range(place, len(spanning)):
        upper, lower = coordinates[i, spanning[i]], coordinates[i + 1, spanning[i]]
        radius = np.hypot(upper, lower)
        cosine, sine = upper / radius, lower / radius
        for matrix in (basis, coordinates):
            for j in range(matrix.shape[1]):
                upper, lower = matrix[i, j], matrix[i + 1, j]
                matrix[i, j] = cosine * upper + sine * lower
                matrix[i + 1, j] = cosine * lower - sine * upper
