"""Maxima and sums of the largest entries as kinks, with one more variable for each.

The sum of the k largest vᵢ is the least k·t + Σ max(vᵢ − t, 0) (Ogryczak and Tamir 2003).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, Indices, Matrix, selection
from convexreg.atoms import Atom, AtomSum, Kinks, Maxima, SortedNorm
from convexreg.model import Part


class Tops(NamedTuple):
    """Σ weights[g] × the sum of the counts[g] largest signs·v[rows] that have the label g."""

    rows: Indices
    signs: Floats
    labels: Indices
    counts: Floats
    weights: Floats


def count_levels(atom: Atom) -> int:
    """How many further variables it takes; 0 unless it is maxima or a sum of the largest."""
    if isinstance(atom, SortedNorm):
        drops = int(np.count_nonzero(np.diff(atom.sequence, append=0.0)))
        return drops if drops <= 2 else 0  # a count that is not whole makes two
    return len(atom.sizes) if isinstance(atom, Maxima) else 0


class Epigraphs:
    """Some parts of variables with these `lengths`; and both again, with the further variables."""

    def __init__(self, parts: list[Part], lengths: Floats) -> None:
        self.given, self.lengths, self.tops = parts, lengths, dict[Atom, Tops]()
        #: For each further variable: its part, its column, and its slope in that part.
        self.levels: list[tuple[int, int, float]] = []
        self.parts = [self._lifted(*pair) for pair in enumerate(parts)]

    def duals(self, lifted: list[list[Floats]]) -> list[list[Floats]]:
        """Of the given atoms."""
        return [
            [self._dual(*pair) for pair in zip(part.function.atoms, duals, strict=True)]
            for part, duals in zip(self.given, lifted, strict=True)
        ]

    def _lifted(self, index: int, part: Part) -> Part:
        atoms = (
            self._kinks(index, atom) if count_levels(atom) else atom for atom in part.function.atoms
        )
        return part._replace(function=AtomSum(tuple(atoms), part.function.constant))

    def _kinks(self, index: int, atom: Atom) -> Kinks:
        rows, signs, labels, counts, weights = self.tops[atom] = _tops(atom)
        picks, known, width = selection(rows, len(atom), signs), len(self.lengths), len(counts)
        own: Matrix = sparse.csr_array(picks @ atom.matrix)
        own.resize((len(rows), known))
        sizes = np.bincount(labels, abs(own) @ (1 / self.lengths)) / np.bincount(labels)
        self.lengths = np.append(self.lengths, 1 / np.where(sizes > 0, sizes, 1.0))
        self.levels += [(index, *pair) for pair in enumerate(counts * weights, known)]
        blocks = [[own, -selection(labels, width)], [None, sparse.eye_array(width)]]
        # Any steeper slope gives the same maximum, and holds t at it.
        slopes = np.where(counts == 1, 2 * weights, weights)[labels]
        return Kinks.of(
            sparse.block_array(blocks, format="csr"),
            np.append(picks @ atom.offset, np.zeros(width)),
            np.append(0 * slopes, counts * weights),
            np.append(slopes, counts * weights),
        )

    def _dual(self, atom: Atom, lifted: Floats) -> Floats:
        if (tops := self.tops.get(atom)) is None:
            return lifted
        return np.bincount(tops.rows, tops.signs * lifted[: len(tops.rows)]).astype(float)


def _tops(atom: Atom) -> Tops:
    size = len(atom)
    if isinstance(atom, Maxima):
        ones = np.ones(len(atom.sizes))
        return Tops(np.arange(size), np.ones(size), atom.labels, ones, atom.weights)
    assert isinstance(atom, SortedNorm)
    drops = -np.diff(atom.sequence, append=0.0)
    ranks = np.flatnonzero(drops)
    labels, place = np.divmod(np.arange(2 * size * len(ranks)), 2 * size)
    return Tops(
        place % size, np.where(place < size, 1.0, -1.0), labels, np.add(ranks, 1.0), drops[ranks]
    )
