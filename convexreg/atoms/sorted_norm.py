"""The sorted ℓ1 norm of some rows."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
from scipy import sparse

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Mask, Matrix, selection, stack
from convexreg.atoms.base import Atom, Conjugate, Response
from convexreg.atoms.kinks import AT_BOUND, Kinks
from convexreg.atoms.pooling import pool


@dataclass(frozen=True, eq=False)
class SortedNorm(Atom):
    """Σ sequenceᵢ·|v|₍ᵢ₎, with the largest |v| first. The sequence falls from above 0."""

    sequence: Floats

    @property
    def homogeneous(self) -> bool:
        return True

    @property
    def makes_zeros(self) -> Mask:
        return np.full(len(self), self.sequence[-1] > 0)

    @property
    def removable(self) -> Mask:
        return self.offset == 0

    def _of_rows(self, rows: Mask) -> dict[str, Any]:
        return {"sequence": self.sequence[: np.count_nonzero(rows)]}

    def value(self, v: Floats) -> Floats:
        return descending(v) @ self.sequence

    def conjugate(self, slopes: Floats) -> Floats:
        return np.zeros(slopes.shape[:-1])

    def conjugate_expression(self, u: cp.Expression, lam: Any, sizes: Floats) -> Conjugate:
        """λ·sequence majorizes |u|: above each of its values, it has at least as much."""
        cuts = np.unique(np.append(self.sequence, 0.0))
        room = np.maximum(self.sequence[:, None] - cuts, 0.0).sum(axis=0)
        above = cp.pos(cp.outer(cp.abs(u), np.ones(len(cuts))) - lam * np.tile(cuts, (u.size, 1)))
        return Conjugate(0.0, [cp.sum(above, axis=0) <= lam * room])

    def respond(self, u: Floats, v: Floats, sigma: Floats, lam: Any) -> Response:
        return self.respond_shifted(u, v, np.zeros(v.shape), sigma, lam)

    def respond_shifted(
        self, u: Floats, v: Floats, shift: Floats, sigma: Floats, lam: Any
    ) -> Response:
        """Each cluster is a group, whose normal is its signs. The zeros are a group with none."""
        nudges, levels = shift + u / sigma, np.broadcast_to(lam / sigma, v.shape)[..., 0]
        slopes, rates, normals = np.zeros((3, *v.shape))
        weights, groups = sigma + np.zeros(v.shape), np.zeros(v.shape, np.intp)
        order = np.arange(len(self))
        for at in np.ndindex(levels.shape):
            (members, signs, starts, _), removed = pool(
                v[at].copy(), nudges[at].copy(), self.sequence, float(levels[at]), order
            )
            counts, slopes[at] = np.diff(starts), removed / levels[at]
            labels = np.repeat(np.arange(len(counts)), counts)
            prices = np.bincount(labels, self.sequence[: len(labels)]) / counts
            rates[at][members] = signs * prices[labels]
            normals[at][members] = signs / np.sqrt(counts[labels])
            weights[at][members] *= counts[labels] > 1
            groups[at][members] = labels + 1
        return Response(slopes, rates, weights, normals, groups)

    def curved_rows(self, matrix: Matrix, response: Response) -> tuple[Matrix, Floats]:
        assert response.normals is not None
        assert response.groups is not None
        zeros, tied = response.groups == 0, (response.groups > 0) & (response.weights > 0)
        members = np.flatnonzero(tied)[np.argsort(response.groups[tied], kind="stable")]
        signed = selection(members, len(self), np.sign(response.normals[members]))
        contrasts = _contrasts(
            np.flatnonzero(np.diff(response.groups[members], prepend=0, append=0))
        )
        rows = stack([selection(np.flatnonzero(zeros), len(self)), contrasts @ signed])
        return rows @ matrix, np.full(rows.shape[0], response.weights.max())

    def without_normals(self, response: Response, widest: float) -> tuple[Response, list[Floats]]:
        normals, groups = response.normals, response.groups
        assert normals is not None
        assert groups is not None
        wide = 1 + np.flatnonzero(np.bincount(groups)[1:] > widest)
        rest = np.where(np.isin(groups, wide), 0, groups)
        apart = [(normals * (groups == cluster))[rest == 0] for cluster in wide]
        return response._replace(groups=rest), apart

    def optimal_set(self, v: Floats, slopes: Floats) -> Kinks:
        """The sizes fall as the slopes do, and only where those have used up the sequence."""
        order, count = np.argsort(-np.abs(slopes), kind="stable"), len(self)
        unused = np.cumsum(self.sequence - np.abs(slopes[order]))
        starts = np.append(0, 1 + np.flatnonzero(unused <= AT_BOUND * self.sequence[0]))
        signs = np.where(slopes[order] < 0, -1.0, 1.0)
        # Ranks stand for sizes. `count` stands for 0, and `count + 1 + k` for minus size k.
        sizes = sparse.vstack([selection(order, count, signs), sparse.csr_array((1, count))])
        sizes = sparse.vstack([sizes, -sizes], format="csr")
        ties = [(rank, start) for start, end in pairwise(starts) for rank in range(start + 1, end)]
        ties += [(rank, count) for rank in range(starts[-1], count)]
        steps = [pair for tiers in pairwise(self._tiers(starts)) for pair in product(*tiers)]
        larger, smaller = np.array(ties + steps).T
        rows, equal = sizes[smaller] - sizes[larger], np.arange(len(larger)) < len(ties)
        bound = rows @ self.offset + np.where(equal, rows @ v, np.maximum(rows @ v, 0.0))
        return Kinks.constraints(rows @ self.matrix, bound, equal)

    def _tiers(self, starts: Indices) -> list[list[int]]:
        """Each cluster's first rank. Where the sequence is flat, they may pass one another."""
        tiers: list[list[int]] = []
        for start, end in pairwise(starts):
            if tiers and self.sequence[tiers[-1][0]] == self.sequence[end - 1]:
                tiers[-1].append(start)
            else:
                tiers.append([start])
        if tiers and self.sequence[tiers[-1][0]] == 0:  # these may have either sign
            return [*tiers[:-1], tiers[-1] + [len(self) + 1 + rank for rank in tiers[-1]]]
        return [*tiers, [len(self)]]

    def zero_set(self) -> Kinks:
        return Kinks.constraints(self.matrix, self.offset, True)

    def gauge(self, u: Floats) -> float:
        return float(self.levels(descending(u)).max())

    def levels(self, sizes: Floats) -> Floats:
        """For falling sizes, the λ at which the first k of them use up λ·sequence, for each k."""
        return np.cumsum(sizes, axis=-1) / np.cumsum(self.sequence)

    def into_domain(self, slopes: Floats) -> Floats:
        return self.respond(slopes, np.zeros(slopes.shape), np.ones(len(self)), 1.0).slopes

    def kinked(self, v: Floats, noise: Floats) -> Mask:
        return np.abs(v) <= noise

    def pooled(self, sizes: Floats) -> Floats:
        return np.broadcast_to(sizes.max(axis=-1, keepdims=True), sizes.shape)

    def tied(self, v: Floats, noise: Floats) -> Floats:
        tied, noise = np.where(self.kinked(v, noise), 0.0, v), np.broadcast_to(noise, v.shape)
        for at in np.ndindex(v.shape[:-1]):
            used = np.flatnonzero(tied[at])
            used = used[np.argsort(-np.abs(v[at][used]))]
            sizes, errors = np.abs(v[at][used]), noise[at][used]
            leads = np.ones(len(used), dtype=bool)
            leads[1:] = sizes[:-1] - sizes[1:] > np.maximum(errors[:-1], errors[1:])
            tied[at][used] = np.copysign(sizes[leads][np.cumsum(leads) - 1], v[at][used])
        return tied

    def with_ties(self, x: Floats, noise: Floats) -> Floats:
        (first, second, _), v, x = self.simple_rows, self.argument(x), x.copy()
        tied = self.tied(v, noise)
        moved = (first >= 0) & (second < 0) & (self.offset == 0) & (tied != v)
        x[first[moved]] = tied[moved] / self.matrix.sum(axis=1)[moved]
        return x


def descending(v: Floats) -> Floats:
    """The absolute values, the largest first."""
    sizes = np.abs(v)
    sizes.sort()
    return sizes[..., ::-1]


def _contrasts(starts: Indices) -> Matrix:
    """Orthonormal rows that span the differences within each run: Haar's, which are sparse."""
    lows, highs, found = starts[:-1], starts[1:], [np.zeros((3, 0), np.intp)]
    while (wide := highs - lows > 1).any():
        lows, highs = lows[wide], highs[wide]
        found.append(np.array([lows, middles := (lows + highs) // 2, highs]))
        lows, highs = np.append(lows, middles), np.append(middles, highs)
    lows, middles, highs = np.hstack(found)
    pointers = np.append(0, np.cumsum(highs - lows))
    row = np.repeat(np.arange(len(lows)), highs - lows)
    columns = np.arange(len(row)) + (lows - pointers[:-1])[row]
    left, right = (middles - lows)[row], (highs - middles)[row]
    entries = np.where(columns < middles[row], right, -left) / np.sqrt(
        left * right * (left + right)
    )
    return sparse.csr_array((entries, columns, pointers), (len(lows), starts.max(initial=0)))
