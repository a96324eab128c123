"""One canonical form for kinks that were written in different ways."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from convexreg.arrays import selection, stack
from convexreg.atoms.kinks import Kinks


def merged(kinks: Kinks) -> tuple[Kinks, float]:
    """The same function, but for the constant that is returned beside it.

    Rows on a single entry of x come first, with the coefficient 1. Those with their corner at
    the same place become one row, which also takes in the linear terms on that entry.
    """
    matrix, width = sparse.csr_array(kinks.matrix), kinks.matrix.shape[1]
    counts, used = np.diff(matrix.indptr), (kinks.lower < 0) | (kinks.upper > 0)
    single, rest = np.flatnonzero(used & (counts == 1)), np.flatnonzero(used & (counts > 1))
    columns, entries = matrix.indices[matrix.indptr[single]], matrix.data[matrix.indptr[single]]
    lower, upper = np.sort([kinks.lower[single] * entries, kinks.upper[single] * entries], axis=0)
    knots, softness = kinks.offset[single] / entries, kinks.softness[single] / entries**2
    constant = float(kinks.value(np.where(counts == 0, -kinks.offset, 0.0)))

    if (linear := lower == upper).any():
        corners, places = ~linear & (softness == 0), np.zeros(width)
        places[columns[corners]] = knots[corners]
        constant += lower[linear] @ (places[columns] - knots)[linear]
        knots = np.where(linear, places[columns], knots)
    # Soft rows do not add up to one of their kind, so each is told apart by its position.
    keys = np.array([knots, columns, (softness > 0) * np.arange(1, len(single) + 1)])
    order = np.lexsort(keys)
    firsts = np.flatnonzero(np.diff(keys[:, order], prepend=np.nan).any(axis=0))
    lower, upper = (np.add.reduceat(bound[order], firsts) for bound in (lower, upper))
    kept = order[firsts]

    rows = selection(columns[kept], width)
    if len(rest):
        rows = stack([rows, matrix[rest]]) if len(kept) else kinks.matrix[rest]
    ours = knots[kept], lower, upper, softness[kept]
    theirs = kinks.offset, kinks.lower, kinks.upper, kinks.softness
    fields = (np.concatenate([new, old[rest]]) for new, old in zip(ours, theirs, strict=True))
    return Kinks(rows, *fields), constant
