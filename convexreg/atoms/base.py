"""What the library asks of an atom."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Mask, Matrix
from convexreg.tolerances import CANCELLING, ROUNDING, TINY

if TYPE_CHECKING:
    from convexreg.atoms.kinks import Kinks


class Response(NamedTuple):
    """The multiplier u⁺ = argmax u'v − (λh)*(u) − ‖u − u₀‖²/2σ, and its derivatives."""

    #: u⁺/λ, which is a subgradient of h at the proximal point v + (u₀ − u⁺)/σ.
    slopes: Floats
    #: du⁺/dλ.
    rates: Floats
    #: du⁺/dv is this diagonal, except that it is 0 along each group's unit vector in `normals`.
    weights: Floats
    normals: Floats | None = None
    #: Each row's group, for an atom whose groups depend on v.
    groups: Indices | None = None


class Channels(NamedTuple):
    """Rows that are entry·x[column]; or, as links, entry·(x[column + 1] − x[column])."""

    rows: Indices
    columns: Indices
    entries: Floats

    def where(self, kept: Mask) -> Channels:
        return Channels(self.rows[kept], self.columns[kept], self.entries[kept])


class Conjugate(NamedTuple):
    """A conjugate for CVXPY: the least `value` under the `constraints`, over any own variables."""

    value: Any
    constraints: list[cp.Constraint]


@dataclass(frozen=True, eq=False)
class Atom(ABC):
    """h(v) at v = matrix @ x − offset. The matrix may leave out trailing entries of x.

    Vectors may have a leading axis over the points of a path; λ is then a column.
    """

    matrix: Matrix
    offset: Floats

    def __len__(self) -> int:
        return len(self.offset)

    @abstractmethod
    def value(self, v: Floats) -> Floats:
        """h(v)."""

    @abstractmethod
    def conjugate(self, slopes: Floats) -> Floats:
        """h* at a point of its domain."""

    @abstractmethod
    def conjugate_expression(self, u: cp.Expression, lam: Any, sizes: Floats) -> Conjugate:
        """(λh)*(u) = λ·h*(u/λ), jointly convex in u and λ ≥ 0.

        Its cones are balanced for a v of about these `sizes`: a solver cannot rescale within one.
        """

    @property
    def homogeneous(self) -> bool:
        """Whether h(cv) = c·h(v) for c > 0, so that its conjugate is only constraints."""
        return False

    @abstractmethod
    def respond(self, u: Floats, v: Floats, sigma: Floats, lam: Any) -> Response:
        """One step of the method of multipliers, for λ > 0. σ is equal within a group."""

    def respond_shifted(
        self, u: Floats, v: Floats, shift: Floats, sigma: Floats, lam: Any
    ) -> Response:
        """At v + shift. An atom with kinks far from any one centre must not round that sum."""
        return self.respond(u, v + shift, sigma, lam)

    @abstractmethod
    def optimal_set(self, v: Floats, slopes: Floats) -> Kinks:
        """The linear constraints under which this subgradient at v stays one."""

    def zero_set(self) -> Kinks | None:
        """The linear constraints that say h = 0, if h is never below that."""
        return None

    def gauge(self, u: Floats) -> float:
        """The least λ with u in λ∂h(0), for multipliers u of the `zero_set`."""
        return np.inf if u.any() else 0.0

    def into_domain(self, slopes: Floats) -> Floats:
        """The nearest point at which the conjugate is finite."""
        return slopes

    def kinked(self, v: Floats, noise: Floats) -> Any:
        """Which rows are within `noise` of a kink at v = 0."""
        return np.zeros(len(self), dtype=bool)

    def pooled(self, sizes: Floats) -> Floats:
        """For each row, the largest size in its group."""
        return sizes

    def centred(self, v: Floats) -> Floats:
        """The smallest argument with the same subgradients, which keeps the most digits."""
        return v

    def curved_rows(self, matrix: Matrix, response: Response) -> tuple[Matrix, Floats]:
        """B and w with A'(du⁺/dv)A = B' diag(w) B, where A is `matrix`."""
        used = np.flatnonzero(response.weights)
        return matrix[used], response.weights[used]

    def without_normals(self, response: Response, widest: float) -> tuple[Response, list[Floats]]:
        """Less the normals of the wider groups; and those, over the first `curved_rows` then."""
        return response, []

    def face(self, x: Floats, noise: Floats) -> tuple[Matrix, Floats, Floats]:
        """The rows along which h curves at x, by how much (∞ at a kink), and a subgradient."""
        v = self.argument(x)
        v, stiff = np.where(self.kinked(v, noise), 0.0, v), np.full(len(self), 1e40)
        response = self.respond(0 * v, self.tied(v, noise), stiff, 1.0)
        rows, weights = self.curved_rows(self.matrix, response)
        return rows, np.where(weights > 1e39, np.inf, weights), response.slopes

    def tied(self, v: Floats, noise: Floats) -> Floats:
        """An argument whose ties are exact where those of v are within the noise."""
        return v

    def with_ties(self, x: Floats, noise: Floats) -> Floats:
        """x with the ties made exact that no row of the atom stands for."""
        return x

    @property
    def makes_zeros(self) -> Mask:
        """Which rows have a kink that can hold them at 0 while other rows move."""
        return self.kinked(np.zeros(len(self)), np.zeros(len(self)))

    @property
    def removable(self) -> Mask:
        """Which rows add only a constant to h, while the variables in them are 0."""
        return np.ones(len(self), dtype=bool)

    def take(self, rows: Mask, columns: Indices) -> Self:
        """On these variables alone, and without some `removable` rows that have none of them."""
        matrix = self.matrix if rows.all() else self.matrix[rows]
        matrix = matrix[:, columns[columns < matrix.shape[1]]]
        return replace(self, matrix=matrix, offset=self.offset[rows], **self._of_rows(rows))

    def _of_rows(self, rows: Mask) -> dict[str, Any]:
        """Its further fields, for these rows."""
        values = {field.name: getattr(self, field.name) for field in fields(self)[2:]}
        return {name: v[rows] for name, v in values.items() if isinstance(v, np.ndarray)}

    def argument(self, x: Floats) -> Floats:
        return times(self.matrix, x) - self.offset

    def terms(self, sizes: Floats) -> Floats:
        """The size of the terms in each row of the argument, at an x of these sizes."""
        return times(self.magnitudes, sizes) + np.abs(self.offset)

    def ignores(self, direction: Floats) -> bool:
        """Whether a move of x along this direction leaves the argument as it is."""
        terms = times(self.magnitudes, np.abs(direction))
        return bool((np.abs(times(self.matrix, direction)) <= ROUNDING * terms).all())

    def mismatch(self, v: Floats, u: Floats, lam: Any, terms: Floats) -> Floats:
        """How far u is from λ∂h(v): relative to u, or else to what cancels in v."""
        duals = self.pooled(np.abs(u)) + TINY * lam
        sigma = duals / (CANCELLING * self.pooled(terms) + TINY)
        moved = lam * self.respond(u, self.centred(v), sigma, lam).slopes - u
        worst = (np.abs(moved) / duals).max(axis=-1, initial=0.0)
        return np.maximum(worst - ROUNDING / CANCELLING, 0.0)

    @cached_property
    def simple_rows(self) -> tuple[Indices, Indices, Floats]:
        """Where v = 0 says x[first] = value, or x[first] = x[second]; −1 for any other row."""
        rows = sparse.csr_array(self.matrix, copy=True)
        rows.eliminate_zeros()
        counts, starts = np.diff(rows.indptr), rows.indptr[:-1]
        columns, entries = np.append(rows.indices, [0, 0]), np.append(rows.data, [1.0, 1.0])
        pairs = (counts == 2) & (entries[starts] == -entries[starts + 1]) & (self.offset == 0)
        first = np.where((counts == 1) | pairs, columns[starts], -1)
        return first, np.where(pairs, columns[starts + 1], -1), self.offset / entries[starts] + 0.0

    @cached_property
    def own_rows(self) -> Channels:
        """Of a sparse matrix: for each variable, the first row that is a multiple of it."""
        return self._channels(linking=False)

    @cached_property
    def links(self) -> Channels:
        """Likewise for each difference of neighbouring variables."""
        return self._channels(linking=True)

    def _channels(self, linking: bool) -> Channels:
        if not sparse.issparse(self.matrix) or self.offset.all():
            return Channels(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))
        first, second, _ = self.simple_rows
        wanted = (second >= 0) & (np.abs(first - second) == 1) if linking else (second < 0)
        rows = np.flatnonzero(wanted & (first >= 0) & (self.offset == 0) & self._can_hold)
        columns, picked = np.unique(
            (np.minimum(first, second) if linking else first)[rows], return_index=True
        )
        rows, odd = rows[picked], np.arange(self.matrix.shape[1]) % 2
        if not linking:
            return Channels(rows, columns, self.matrix.sum(axis=1)[rows])
        return Channels(rows, columns, (self.matrix @ odd)[rows] * (1 - 2 * odd[columns]))

    @property
    def _can_hold(self) -> Any:
        """Which rows may have more than one subgradient at 0."""
        return True

    @property
    def has_identity_matrix(self) -> bool:
        rows, columns = self.matrix.shape
        return rows == columns and not (sparse.csr_array(self.matrix) != sparse.eye_array(rows)).nnz

    @cached_property
    def magnitudes(self) -> Matrix:
        return abs(self.matrix)


def times(matrix: Matrix, x: Floats) -> Floats:
    """The matrix times the leading entries of each x."""
    return (matrix @ x[..., : matrix.shape[1]].T).T


@dataclass(frozen=True)
class AtomSum:
    """A sum of atoms and a constant."""

    atoms: tuple[Atom, ...] = ()
    constant: float = 0.0

    def value(self, x: Floats) -> Floats:
        values = (atom.value(atom.argument(x)) for atom in self.atoms)
        return sum(values, np.full(x.shape[:-1], self.constant))

    def after(self, matrix: Matrix) -> AtomSum:
        """The same function of matrix @ x."""
        atoms = tuple(replace(atom, matrix=atom.matrix @ matrix) for atom in self.atoms)
        return AtomSum(atoms, self.constant)

    def gauge(self, u: Floats) -> float:
        pieces = np.split(u, np.cumsum([len(atom) for atom in self.atoms])[:-1])
        return max(atom.gauge(piece) for atom, piece in zip(self.atoms, pieces, strict=True))

    @cached_property
    def zero_set(self) -> AtomSum | None:
        """The linear constraints that hold the sum at its constant, if that is its least value."""
        sets = tuple(found for atom in self.atoms if (found := atom.zero_set()) is not None)
        return AtomSum(sets) if len(sets) == len(self.atoms) else None
