"""Any method on atoms, on a few columns at a time, where kinks hold most coefficients at 0.

The rows that touch no working column are left out. Afterwards they get the dual vectors that take
up as much of the other columns' gradient as they can, and a column with some left over enters.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from convexreg.arrays import EPSILON, Floats, Indices, Mask
from convexreg.atoms import Atom, AtomSum, Kinks, Norms
from convexreg.errors import SolverError
from convexreg.model import Part, Problem
from convexreg.solvers.newton.multipliers import STATIONARY, Iterate, Scales

#: Minimizes some parts, of these variables alone, from an optimum nearby or from nothing.
Method = Callable[[list[Part], Indices, Iterate | None], Iterate]

#: The fewest columns that may enter in a round.
BATCH = 100
#: A column that would enter at this share of the prices comes in with those that must.
NEARLY = 0.85
#: Where neighbours are fused, a run of columns can enter one at a time.
MAX_ROUNDS = 20
STIFF = 1e40


def first_columns(problem: Problem) -> Indices | None:
    """All of a signal's, since a step on them takes only linear time."""
    return np.arange(problem.design.p) if problem.design.is_identity else None


def minimize(
    method: Method,
    parts: list[Part],
    scales: Scales,
    origin: Floats,
    start: Iterate | None = None,
    first: Indices | None = None,
) -> Iterate:
    """On a growing set of columns, and on all of them once that is half.

    The `first` columns are by default those that pull hardest: at the start, or else at the
    origin, where the slopes are 0.
    """
    size, point, steps = len(origin), start, 0
    if size <= 4 * BATCH or (first is not None and 2 * len(first) >= size):
        return method(parts, np.arange(size), start)
    working = ~_held(parts, size) | ((origin if start is None else start.x) != 0)
    if first is not None:
        working[first] = True
    elif 2 * working.sum() < size:
        working |= _entering(parts, start or _at_origin(parts, origin), working, scales)
        working[0] |= not working.any()
    for _ in range(MAX_ROUNDS):
        if 2 * working.sum() >= size:
            break
        try:
            point = _on_columns(method, parts, working, point)
        except SolverError:  # such as where these columns cannot meet a constraint
            point = start
            break
        steps += point.steps
        point, left = _completed(parts, point, working, scales)
        if not left.any():
            return point._replace(steps=steps)
        working |= _entering(parts, point, working, scales)
        point = point if point.error <= 100 else start
    point = method(parts, np.arange(size), point)
    return point._replace(steps=steps + point.steps)


def _held(parts: list[Part], size: int) -> Mask:
    """The columns that a kink of their own can hold at 0."""
    held = np.zeros(size, dtype=bool)
    for part in parts:
        for atom in part.function.atoms if part.level or part.form == "t" else ():
            rows, columns = _own_rows(atom)
            held[columns[atom.makes_zeros[rows]]] = True
    return held


def _own_rows(atom: Atom) -> tuple[Indices, Indices]:
    """The rows that are a multiple of one variable, and those variables."""
    if not sparse.issparse(atom.matrix):
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    first, second, _ = atom.simple_rows
    rows = np.flatnonzero((first >= 0) & (second < 0) & (atom.offset == 0))
    return rows, first[rows]


def _kept_rows(atom: Atom, working: Mask) -> Mask:
    if not sparse.issparse(atom.matrix):
        return np.ones(len(atom), dtype=bool)
    return (atom.magnitudes @ working[: atom.matrix.shape[1]] > 0) | ~atom.removable


def _at_origin(parts: list[Part], origin: Floats) -> Iterate:
    """With the loss's gradient there."""
    point = Iterate.at(origin, parts)
    point.prices[0] = 1.0
    point.duals[0] = [_slopes(a, origin, np.zeros(len(a)), 1.0) for a in parts[0].function.atoms]
    return point


def _slopes(atom: Atom, x: Floats, near: Floats, price: float) -> Floats:
    """The subgradient at x that is nearest to this dual vector over the price."""
    return atom.respond(near, atom.argument(x), np.full(len(atom), STIFF), price).slopes


def _on_columns(method: Method, parts: list[Part], working: Mask, start: Iterate | None) -> Iterate:
    """The optimum with the other variables at 0. The rows that are left out have no duals yet."""
    columns, zero = np.flatnonzero(working), np.zeros(len(working))
    kept = [[_kept_rows(atom, working) for atom in part.function.atoms] for part in parts]
    smaller = []
    for part, masks in zip(parts, kept, strict=True):
        pairs = zip(part.function.atoms, masks, strict=True)
        atoms = tuple(atom.take(rows, columns) for atom, rows in pairs if rows.any())
        constant = float(part.function.value(zero) - AtomSum(atoms).value(zero))
        smaller.append(part._replace(function=AtomSum(atoms, constant)))
    if start is not None:
        duals = [
            [dual[rows] for dual, rows in zip(given, masks, strict=True) if rows.any()]
            for given, masks in zip(start.duals, kept, strict=True)
        ]
        start = Iterate(start.x[columns], start.prices, duals)
    found, whole = method(smaller, columns, start), Iterate.at(zero, parts)
    whole.x[columns] = found.x
    for own, masks, solved in zip(whole.duals, kept, map(iter, found.duals), strict=True):
        for dual, rows in zip(own, masks, strict=True):
            dual[rows] = next(solved) if rows.any() else 0.0
    return found._replace(x=whole.x, duals=whole.duals)


def _completed(
    parts: list[Part], point: Iterate, working: Mask, scales: Scales, share: float = 1.0
) -> tuple[Iterate, Floats]:
    """With duals for the rows that were left out; and the gradient that those cannot take up."""
    duals = [[dual.copy() for dual in part] for part in point.duals]
    gradient, open_rows = np.zeros(len(working)), []
    for part, price, own in zip(parts, point.prices, duals, strict=True):
        price = part.level if part.form == "lam" else price
        for atom, dual in zip(part.function.atoms, own, strict=True):
            if (out := ~_kept_rows(atom, working)).any():
                dual[out] = price and price * _slopes(atom, point.x, dual * ~out, price)[out]
                open_rows += [(atom, dual, out, share * price)] * bool(price)
            gradient[: atom.matrix.shape[1]] += dual @ atom.matrix
    noise = EPSILON * scales.curvature * scales.gross(point.x) * scales.lengths
    allowed = STATIONARY * np.abs(gradient) + noise
    # Kinks go first: what a sparse group's norm must take up is least after their soft threshold.
    for atom, dual, out, price in sorted(open_rows, key=lambda row: not isinstance(row[0], Kinks)):
        (rows, columns), wanted = _own_rows(atom), dual.copy()
        rows, columns = rows[out[rows]], columns[out[rows]]
        if len(rows):
            wanted[rows] -= gradient[columns] / atom.matrix.sum(axis=1)[rows]
            change = np.zeros(len(atom))
            change[rows] = price * _slopes(atom, point.x, wanted, price)[rows] - dual[rows]
            dual += change
            gradient[: atom.matrix.shape[1]] += change @ atom.matrix
    left = np.abs(gradient) * ((np.abs(gradient) > allowed) & ~working)
    return point._replace(duals=duals), left / scales.lengths


def _entering(parts: list[Part], point: Iterate, working: Mask, scales: Scales) -> Mask:
    """The columns that pull hardest, with their whole groups: at most about as many as are in."""
    pulls = np.add(*(_completed(parts, point, working, scales, s)[1] for s in (1.0, NEARLY)))
    for atom in (atom for part in parts for atom in part.function.atoms):
        if isinstance(atom, Norms):
            (rows, columns), by_row = _own_rows(atom), np.zeros(len(atom))
            rows, columns = rows[atom.makes_zeros[rows]], columns[atom.makes_zeros[rows]]
            by_row[rows] = pulls[columns]
            pulls[columns] = atom.pooled(by_row)[rows] * ~working[columns]
    count = max(BATCH, int(working.sum()))
    return (pulls > 0) & (pulls >= np.partition(pulls, -count)[-count])
