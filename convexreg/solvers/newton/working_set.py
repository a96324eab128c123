"""Any method on atoms, on a few variables at a time, where kinks hold most coefficients still.

A variable is a column, or a run of columns that are tied. The rows that see no variable are left
out. Afterwards they get the dual vectors that take up as much of the gradient as they can. A column
with some left over enters, and a run with some left over is cut.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from convexreg.arrays import EPSILON, Floats, Indices, Mask, selection
from convexreg.atoms import Atom, AtomSum, Kinks, Norms
from convexreg.errors import SolverError
from convexreg.model import Part, Problem
from convexreg.solvers.newton.flows import drain
from convexreg.solvers.newton.multipliers import STATIONARY, Iterate, Scales

#: Minimizes some parts, of the variables that start at these columns, from an optimum nearby or
#: from nothing.
Method = Callable[[list[Part], Indices, Scales, Iterate | None], Iterate]

#: The fewest variables that may enter in a round.
BATCH = 100
#: A column that would enter at this share of the prices comes in with those that must.
NEARLY = 0.85
MAX_ROUNDS = 40
STIFF = 1e40


class WorkingSet(NamedTuple):
    #: The columns that may leave 0, and those that must stay equal to the one before.
    free: Mask
    tied: Mask

    @property
    def leaders(self) -> Indices:
        return np.flatnonzero(self.free & ~self.tied)

    def opened(self, free: Mask, cuts: Mask) -> WorkingSet:
        """With these columns free too, and these no longer tied."""
        free = self.free | free
        return WorkingSet(free, self.tied & ~cuts & ~_starts(free))

    def allowing(self, x: Floats) -> WorkingSet:
        return self.opened(x != 0, _starts(x))


class Pulls(NamedTuple):
    """How hard the run that each column is in wants to move, and where those runs start."""

    sizes: Floats
    starts: Mask


def hints(problem: Problem) -> tuple[Indices | None, Floats | None]:
    """`first` and `near`. A signal takes all its columns, since a step on them is linear."""
    design = problem.design
    return np.arange(design.p) if design.is_identity else None, problem.known.get("near")


def minimize(
    method: Method,
    parts: list[Part],
    scales: Scales,
    origin: Floats,
    start: Iterate | None = None,
    first: Indices | None = None,
    near: Floats | None = None,
    cheap: bool = False,
) -> Iterate:
    """On a growing set of variables, and on all the columns once that is half.

    The `first` columns are by default those that the slopes `near` use, or else those that pull
    hardest: at the start, or else at the origin, where the slopes are 0. If the method is
    `cheap` on all the columns, it gets them as soon as more pull than two rounds would take in.
    """
    size, point, steps = len(origin), start, 0
    if size <= 4 * BATCH or (first is not None and 2 * len(first) >= size):
        return method(parts, np.arange(size), scales, start)
    working = _least(parts, size).allowing(origin if start is None else start.x)
    if first is not None:
        working = working.opened(np.isin(np.arange(size), first), np.ones(size, dtype=bool))
    elif near is not None and near.any():
        working = working.allowing(np.append(near, origin[len(near) :]))
    elif 2 * len(working.leaders) < size:
        at = start or _at_origin(parts, origin)
        pulls = _completed(parts, at, working, scales)[1]
        if cheap and np.count_nonzero(pulls.sizes) > 2 * BATCH:
            return method(parts, np.arange(size), scales, start)
        working = _grown(parts, at, working, scales, pulls)
    if not working.free.any():
        working = working.allowing(1.0 * (np.arange(size) == 0))
    for _ in range(MAX_ROUNDS):
        if 2 * len(working.leaders) >= size:
            break
        try:
            point = _on_working_set(method, parts, working, scales, point)
        except SolverError:  # such as where these columns cannot meet a constraint
            point = start
            break
        steps += point.steps
        point, pulls = _completed(parts, point, working, scales)
        if not pulls.sizes.any():
            return point._replace(steps=steps)
        working = _grown(parts, point, working, scales, pulls)
        point = point if point.error <= 100 else start
    point = method(parts, np.arange(size), scales, point)
    return point._replace(steps=steps + point.steps)


def _starts(values: Floats | Mask) -> Mask:
    """Of the runs of equal values."""
    return np.append(True, values[1:] != values[:-1])


def _least(parts: list[Part], size: int) -> WorkingSet:
    """With each column at 0, and tied to the one before, wherever a kink can hold it so."""
    held, tied = np.zeros((2, size), dtype=bool)
    for part in parts:
        for atom in part.function.atoms if part.level or part.form == "t" else ():
            rows, columns, _ = atom.own_rows
            held[columns[atom.makes_zeros[rows]]] = True
            # In a grid, the ties between chains would cut each of them again and again.
            if isinstance(atom, Kinks) and len(atom) <= len(rows) + len(atom.links.rows) + BATCH:
                tied[atom.links.columns + 1] = True
    return WorkingSet(~held, tied & ~_starts(held))


def _kept_rows(atom: Atom, working: WorkingSet) -> Mask:
    if not sparse.issparse(atom.matrix):
        return np.ones(len(atom), dtype=bool)
    kept = (atom.magnitudes @ working.free[: atom.matrix.shape[1]] > 0) | ~atom.removable
    if isinstance(atom, Kinks):
        kept[atom.links.rows[working.tied[atom.links.columns + 1]]] = False
    return kept


def _at_origin(parts: list[Part], origin: Floats) -> Iterate:
    """With the loss's gradient there."""
    point = Iterate.at(origin, parts)
    point.prices[0] = 1.0
    point.duals[0] = [_slopes(a, origin, np.zeros(len(a)), 1.0) for a in parts[0].function.atoms]
    return point


def _slopes(atom: Atom, x: Floats, near: Floats, price: float) -> Floats:
    """The subgradient at x that is nearest to this dual vector over the price."""
    return atom.respond(near, atom.argument(x), np.full(len(atom), STIFF), price).slopes


def _on_working_set(
    method: Method, parts: list[Part], working: WorkingSet, scales: Scales, start: Iterate | None
) -> Iterate:
    """The optimum there. The rows that are left out have no duals yet."""
    columns, leaders = np.flatnonzero(working.free), working.leaders
    runs, zero = np.cumsum(~working.tied[columns]) - 1, np.zeros(len(working.free))

    def restricted(atom: Atom, rows: Mask) -> Atom:
        atom = atom.take(rows, columns)
        if len(leaders) == len(columns) or not len(own := runs[: atom.matrix.shape[1]]):
            return atom
        return replace(atom, matrix=atom.matrix @ selection(own, own[-1] + 1))

    kept = [[_kept_rows(atom, working) for atom in part.function.atoms] for part in parts]
    smaller = []
    for part, masks in zip(parts, kept, strict=True):
        pairs = zip(part.function.atoms, masks, strict=True)
        atoms = tuple(restricted(atom, rows) for atom, rows in pairs if rows.any())
        constant = float(part.function.value(zero) - AtomSum(atoms).value(zero))
        smaller.append(part._replace(function=AtomSum(atoms, constant)))
    if start is not None:
        duals = [
            [dual[rows] for dual, rows in zip(given, masks, strict=True) if rows.any()]
            for given, masks in zip(start.duals, kept, strict=True)
        ]
        start = Iterate(start.x[leaders], start.prices, duals)
    own = scales._replace(lengths=np.sqrt(np.bincount(runs, scales.lengths[columns] ** 2)))
    found, whole = method(smaller, leaders, own, start), Iterate.at(zero, parts)
    whole.x[columns] = found.x[runs]
    for given, masks, solved in zip(whole.duals, kept, map(iter, found.duals), strict=True):
        for dual, rows in zip(given, masks, strict=True):
            dual[rows] = next(solved) if rows.any() else 0.0
    return found._replace(x=whole.x, duals=whole.duals)


def _completed(
    parts: list[Part], point: Iterate, working: WorkingSet, scales: Scales, share: float = 1.0
) -> tuple[Iterate, Pulls]:
    """With duals for the rows that were left out; and the gradient that those cannot take up."""
    x, duals = point.x, [[dual.copy() for dual in part] for part in point.duals]
    gradient, kinks, others = np.zeros(len(x)), [], []
    for part, price, own in zip(parts, point.prices, duals, strict=True):
        price = part.level if part.form == "lam" else price
        for atom, dual in zip(part.function.atoms, own, strict=True):
            if (out := ~_kept_rows(atom, working)).any():
                dual[out] = price and price * _slopes(atom, x, dual * ~out, price)[out]
            if price and isinstance(atom, Kinks):
                kinks.append((atom, dual, share * price))
            elif price and out.any():
                others.append((atom, dual, share * price, out))
            gradient[: atom.matrix.shape[1]] += dual @ atom.matrix
    noise = EPSILON * scales.curvature * scales.gross(x) * scales.lengths
    allowed = STATIONARY * np.abs(gradient) + noise
    # Kinks go first: what a sparse group's norm must take up is least after their soft threshold.
    ways = drain(gradient, x, kinks)
    for atom, dual, price, out in others:
        rows, columns, entries = atom.own_rows.where(out[atom.own_rows.rows])
        if len(rows):
            wanted = dual.copy()
            wanted[rows] -= gradient[columns] / entries
            change = price * _slopes(atom, x, wanted, price)[rows] - dual[rows]
            dual[rows] += change
            gradient[columns] += change * entries

    linked = np.zeros(len(x), dtype=bool)
    for atom, _, _ in kinks:
        linked[atom.links.columns + 1] = True
    starts = _starts(ways) | _starts(x) | ~linked
    runs, cuts = np.cumsum(starts) - 1, starts & working.tied
    # What is left in a run of whole variables is the method's own error.
    news = np.bincount(runs, ~working.free | cuts | np.roll(cuts, -1)) > 0
    left = np.bincount(runs, np.abs(gradient) * (ways != 0))
    left *= news & (left > np.bincount(runs, allowed))
    sizes = left / np.sqrt(np.bincount(runs, scales.lengths**2))
    return point._replace(duals=duals), Pulls(sizes[runs], starts)


def _grown(
    parts: list[Part], point: Iterate, working: WorkingSet, scales: Scales, pulls: Pulls
) -> WorkingSet:
    """By the runs that pull hardest, with their whole groups: at most about as many as are in."""
    count, grown = max(BATCH, len(working.leaders)), working
    for sizes, starts in pulls, _completed(parts, point, working, scales, NEARLY)[1]:
        for atom in (atom for part in parts for atom in part.function.atoms):
            if isinstance(atom, Norms):
                rows, columns, _ = atom.own_rows.where(atom.makes_zeros[atom.own_rows.rows])
                by_row, pooled = np.zeros(len(atom)), np.zeros(len(sizes))
                by_row[rows] = sizes[columns]
                pooled[columns] = atom.pooled(by_row)[rows] * ~working.free[columns]
                sizes = np.maximum(sizes, pooled)
        ranked = np.sort(sizes[starts & (sizes > 0)])[-count:]
        chosen = sizes >= ranked.min(initial=np.inf)
        grown = grown.opened(chosen, starts & (chosen | np.roll(chosen, 1)))
    return grown
