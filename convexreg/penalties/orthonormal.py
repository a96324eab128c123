"""The group lasso on each group's fitted values (Simon and Tibshirani 2012), as in grpreg."""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Mask, Matrix, ratio
from convexreg.atoms import AtomSum
from convexreg.design import Design, Subspace
from convexreg.design.allowance import Allowance
from convexreg.design.spectrum import MAX_GRAM_CONDITION
from convexreg.penalties.base import Penalty
from convexreg.penalties.blocks import Blocks
from convexreg.penalties.elastic import absolute_values
from convexreg.penalties.group import Group

#: The columns of small groups are multiplied about this many at a time.
BATCH_COLUMNS = 64
MAX_GROUP_SIZE = 3000


class RotatedGroup(Penalty):
    """P(β) = group(root·β), for a `root` with a block for each group.

    `basis` is its inverse, so that θ = root·β and β = basis·θ. P has a plain group's closed forms.
    """

    closed_form = sparse = separable = True

    def __init__(self, group: Group, root: Matrix, basis: Matrix) -> None:
        self.group, self.root, self.basis = group, root, basis
        self.null_space = group.null_space

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return self.group.expression(self.root @ beta)

    def value(self, betas: Floats) -> Floats:
        return self.group.value(self._theta(betas))

    @cached_property
    def atoms(self) -> AtomSum:  # type: ignore[override]
        return self.group.atoms.after(self.root)

    def kkt(
        self, betas: Floats, correlations: Floats, lams: Floats, allowance: Allowance
    ) -> Floats:
        allowance = allowance._replace(lengths=allowance.lengths @ abs(self.basis))
        return self.group.kkt(self._theta(betas), self._rotated(correlations), lams, allowance)

    def blocks(self) -> Blocks:
        return self.group.blocks()

    def entry_levels(self, correlations: Floats) -> Floats:
        return self.group.entry_levels(self._rotated(correlations))

    def restrict(self, columns: Indices) -> Penalty:
        parts = (matrix[columns][:, columns] for matrix in (self.root, self.basis))
        return RotatedGroup(self.group.restrict(columns), *parts)

    def dual_norm(self, correlations: Floats) -> Floats:
        return self.group.dual_norm(self._rotated(correlations))

    def kinks(self, beta: Floats, scale: Floats) -> Floats:
        return self.group.kinks(beta, scale)

    def face(self, held: Mask, p: int) -> Subspace:
        return self.group.face(held, p)

    def gradient(self, betas: Floats) -> Floats:
        return self.group.gradient(self._theta(betas)) @ self.root

    def hessian(self, beta: Floats, columns: Indices) -> Floats:
        root = self.root[columns][:, columns]
        return root.T @ self.group.hessian(self.root @ beta, columns) @ root

    def _theta(self, betas: Floats) -> Floats:
        return np.ascontiguousarray(betas @ self.root.T)

    def _rotated(self, correlations: Floats) -> Floats:
        """The correlations of the columns whose coefficients are θ."""
        return np.ascontiguousarray(correlations @ self.basis)


class FittedNorms(Penalty):
    """P(β) = group(root·β) + Σ l1ⱼ·|βⱼ|, for any `root`. It is certified through its atoms."""

    def __init__(self, group: Group, root: Matrix, l1: Floats) -> None:
        self.group, self.map, self.l1 = group, root, l1
        atoms = (*group.atoms.after(root).atoms, absolute_values(l1))
        self.atoms = AtomSum(tuple(filter(len, atoms)))

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return self.group.expression(self.map @ beta) + self.l1 @ cp.abs(beta)

    def value(self, betas: Floats) -> Floats:
        return self.atoms.value(betas)


class GroupBases:
    """For each group, the map from β to coefficients of orthonormal columns with the same span.

    Attributes:
        exact: ‖exact_g·β_g‖ is the root mean square of the group's fitted values.
        root, basis: `exact`, made invertible by penalizing what changes no fitted value; and
            its inverse. Where nothing else sees β, the fit is the same, and now unique.
        ranks: Of each group's columns.
    """

    def __init__(self, design: Design, labels: Indices) -> None:
        sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
        if sizes.max() > MAX_GROUP_SIZE:
            raise ValueError(
                f"orthonormalize takes groups of at most {MAX_GROUP_SIZE:,} columns; that of "
                f"{design.columns.names[int(np.argmax(labels == sizes.argmax()))]!r} has "
                f"{sizes.max():,}."
            )
        self.ranks, starts = np.zeros(len(sizes), np.intp), np.cumsum(sizes) - sizes
        entries = []
        for size in np.unique(sizes):
            groups = np.flatnonzero(sizes == size)
            members = order[starts[groups, None] + np.arange(size)]
            values, vectors = _spectra(design, members)
            self.ranks[groups] = np.count_nonzero(values, axis=1)
            filled = np.where(values > 0, values, 1.0)
            blocks = [
                (vectors * each[:, None]) @ vectors.mT for each in (values, filled, 1 / filled)
            ]
            places = np.broadcast_arrays(members[:, :, None], members[:, None, :])
            entries.append([each.ravel() for each in (*places, *blocks)])
        rows, columns, exact, root, basis = map(np.concatenate, zip(*entries, strict=True))
        spreads = design.lengths / design.centred.total_weight**0.5
        live = design.norms > 0
        apart = live[rows] & live[columns] | (rows == columns)  # a constant column stays alone

        def matrix(values: Floats) -> Matrix:
            found = sparse.csr_array((values * apart, (rows, columns)), shape=(design.p,) * 2)
            found.eliminate_zeros()
            return found

        exact = np.where(live[rows], exact, 1.0)  # and is held at 0
        self.exact = matrix(exact * spreads[columns])
        self.root, self.basis = matrix(root * spreads[columns]), matrix(ratio(basis, spreads[rows]))


def _spectra(design: Design, members: Indices) -> tuple[Floats, Floats]:
    """The singular values, 0 beyond the rank, and vectors of each row's columns at unit length."""
    count, size = members.shape
    grams, step = np.empty((count, size, size)), max(BATCH_COLUMNS // size, 1)
    for start, end in pairwise([*range(0, count, step), count]):
        own = np.arange(end - start)
        gram = design.gram(members[start:end].ravel()).reshape(len(own), size, len(own), size)
        grams[start:end] = gram[own, :, own]
    unit = design.inverse_norms[members]
    squares, vectors = np.linalg.eigh(grams * unit[:, :, None] * unit[:, None, :])
    values = np.sqrt(squares.clip(0))
    # Cross-products cannot tell a small singular value from none.
    for group in np.flatnonzero(squares[:, 0] * MAX_GRAM_CONDITION < squares[:, -1]):
        spectrum = design.restrict(members[group]).spectrum
        values[group] = np.pad(spectrum.values, (0, size - spectrum.rank))
        vectors[group] = np.linalg.qr(spectrum.vectors.T, mode="complete")[0]
    return values, vectors
