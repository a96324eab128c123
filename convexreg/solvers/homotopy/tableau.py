"""The lasso path on a set of columns, by pivoting their Gram matrix G.

With the active set A pivoted in, the tableau is −G_AA⁻¹ on A, G_AA⁻¹G_AI between A and the rest
I, and the Schur complement on I. Between knots, `value − λ·slope` is βⱼ for an active column
and the correlation zⱼ'r for any other.

A column enters or leaves by the same rank-one update. A step needs only one column of the
tableau, so the updates wait in `pending` and are applied in batches, as one matrix product.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.blas import dsyrk

from convexreg.arrays import Floats, Indices
from convexreg.jit import njit
from convexreg.threads import one_blas_thread

BATCH = 64
AT_KNOT: Any = np.intp(-1)  # typed, or Numba compiles a second copy for the literal
# Why `follow` returned.
FINISHED, BATCH_FULL, PAUSED, NEEDS_REFACTORING = 0, 1, 2, 3
# The entries of Tableau.counts.
PENDING, PIVOTS, RECORDED, REACHED = 0, 1, 2, 3

# Shares of ‖zⱼ‖·‖y‖ below which a correlation is noise: for most columns, and for one
# that all but lies in the span of the active ones, whose pivot would be noise too.
NOISE, DEPENDENT_NOISE = 1e-13, 1e-10
DEPENDENT = 1e-9
# A column this close to the others' span leaves rounding errors behind when it goes.
NEARLY_DEPENDENT = 1e-6


class Tableau(NamedTuple):
    table: Floats  # only the upper triangle is kept up to date
    pending: Floats  # table − Σ outer(pending[k], pending[k]) / pivots[k] is the tableau
    pivots: Floats
    value: Floats
    slope: Floats
    diagonal: Floats
    norms: Floats
    weights: Floats
    signs: Floats  # ±1 for an active column, 0 for any other
    forbidden: Floats  # a sign that the column may not take; 0 for none and 2 for both
    counts: Indices


class Record(NamedTuple):
    """Points of the path. `targets` holds the index of each one's target, or −1 at a knot."""

    betas: Floats
    lams: Floats
    targets: Indices

    def head(self, rows: int) -> Record:
        return Record(self.betas[:rows], self.lams[:rows], self.targets[:rows])


def start(gram: Floats, xty: Floats, weights: Floats, forbidden: Floats) -> Tableau:
    """The tableau with no active column. It takes over `gram`."""
    size, diagonal = len(xty), gram.diagonal().copy()
    return Tableau(
        np.ascontiguousarray(gram),
        np.empty((BATCH, size)),
        np.empty(BATCH),
        xty.copy(),
        np.zeros(size),
        diagonal,
        np.sqrt(np.abs(diagonal)),
        weights,
        np.zeros(size),
        forbidden,
        np.zeros(4, dtype=np.intp),
    )


def apply_pending(tableau: Tableau) -> None:
    pivots = tableau.pivots[: tableau.counts[PENDING]]
    scaled = tableau.pending[: len(pivots)] / np.sqrt(np.abs(pivots))[:, None]
    with one_blas_thread():  # only SciPy's BLAS updates in place, and its threads fight NumPy's
        for sign in (1.0, -1.0):
            if len(rows := scaled[sign * pivots > 0]):
                dsyrk(-sign, rows.T, 1.0, tableau.table.T, lower=True, overwrite_c=True)
    tableau.counts[PENDING] = 0


def move_to(tableau: Tableau, signs: Floats) -> None:
    """Make these the active columns, but for free ones that the others already span."""
    leaving = np.flatnonzero((tableau.signs != 0) & (tableau.signs != signs)).tolist()
    entering = np.flatnonzero((signs != 0) & (tableau.signs != signs)).tolist()
    for column, sign in [(j, 0.0) for j in leaving] + [(j, signs[j]) for j in entering]:
        if tableau.counts[PENDING] == BATCH:
            apply_pending(tableau)
        spanned = tableau.diagonal[column] <= 1e-12 * tableau.norms[column] ** 2
        if not (spanned and tableau.weights[column] == 0):
            _pivot(tableau, column, sign)
    if tableau.counts[PENDING] == BATCH:
        apply_pending(tableau)


def exchange(
    old: Tableau, kept: Indices, rows: Floats, xty: Floats, weights: Floats, forbidden: Floats
) -> Tableau:
    """The tableau on the `kept` columns, which include the active ones, and then new ones.

    `rows` are the new columns' rows of G; the other arguments cover all the columns.
    """
    apply_pending(old)
    size, active = len(kept), np.flatnonzero(old.signs[kept])
    table = np.zeros((len(xty), len(xty)))
    table[np.diag_indices(len(xty))] = np.concatenate(
        [old.norms[kept] ** 2, rows[:, size:].diagonal()]
    )
    new = start(table, xty, weights, forbidden)
    solved = _copy_kept(old.table, kept, active, table)
    for field in ("value", "slope", "diagonal", "signs"):
        getattr(new, field)[:size] = getattr(old, field)[kept]

    links = rows[:, active]
    rows[:, active] = 0.0
    rows[:, :size] -= links @ solved
    rows[:, size:] -= rows[:, active] @ links.T
    table[:, size:] = rows.T
    new.value[size:] -= links @ new.value[active]
    new.slope[size:] -= links @ new.slope[active]
    new.diagonal[size:] = rows[:, size:].diagonal()
    return new


@njit(cache=True)
def _copy_kept(old: Floats, kept: Indices, active: Indices, table: Floats) -> Floats:
    """Copy the upper triangle of the kept columns, and return the active rows in full."""
    for i in range(len(kept)):
        source, target = old[kept[i]], table[i]
        for j in range(i, len(kept)):
            target[j] = source[kept[j]]
    solved = np.empty((len(active), len(kept)))
    for row in range(len(active)):
        i = active[row]
        for j in range(i):
            solved[row, j] = table[j, i]
        for j in range(i, len(kept)):
            solved[row, j] = table[i, j]
    return solved


@njit(cache=True, error_model="numpy")
def follow(
    tableau: Tableau,
    record: Record,
    lam: float,
    targets: Floats,
    by_budget: bool,
    y_norm: float,
    max_active: int,
    max_pivots: int,
    record_every: int,
) -> tuple[int, float]:
    """Lower λ through the targets, recording each, and every `record_every`-th knot.

    Returns why it stopped and at which λ. It pauses only at a knot, which it records.
    """
    counts = tableau.counts
    while counts[PENDING] < BATCH:
        budget, budget_slope, active = _budget_line(tableau)
        column, knot = _next_knot(tableau, lam, y_norm, active < max_active)
        while counts[REACHED] < len(targets):
            wanted = targets[counts[REACHED]]
            if by_budget:
                spent = budget_slope > 0 and budget > wanted * (1 + 1e-13)
                wanted = min((budget - wanted) / budget_slope, lam) if spent else 0.0
            if wanted < knot:
                break
            _record(tableau, record, wanted, counts[REACHED], y_norm)
            counts[REACHED] += 1
        if counts[REACHED] == len(targets):
            return FINISHED, lam

        lam, leaving = knot, tableau.signs[column] != 0
        inaccurate = (
            leaving
            and -tableau.diagonal[column] * tableau.norms[column] ** 2 * NEARLY_DEPENDENT > 1
        )
        # A knot is recorded without its column, which is exactly 0 there.
        if leaving:
            _pivot(tableau, column, 0.0)
        pause = inaccurate or counts[PIVOTS] >= max_pivots
        if pause or (counts[PIVOTS] + 1 - leaving) % record_every == 0:
            _record(tableau, record, lam, AT_KNOT, y_norm)
        if pause:
            return NEEDS_REFACTORING if inaccurate else PAUSED, lam
        if not leaving:
            _pivot(tableau, column, 1.0 if tableau.value[column] > 0 else -1.0)
    return BATCH_FULL, lam


@njit(cache=True, error_model="numpy", fastmath={"reassoc"})
def _budget_line(tableau: Tableau) -> tuple[float, float, int]:
    """P(β) = budget − λ·slope on this piece of the path; and the number of active columns."""
    budget, slope, active = 0.0, 0.0, 0
    for j in range(len(tableau.signs)):
        signed_weight = tableau.signs[j] * tableau.weights[j]
        budget += signed_weight * tableau.value[j]
        slope += signed_weight * tableau.slope[j]
        active += tableau.signs[j] != 0
    return budget, slope, active


@njit(cache=True, error_model="numpy")
def _next_knot(tableau: Tableau, lam: float, y_norm: float, may_enter: bool) -> tuple[int, float]:
    """The next column to enter or leave and the λ at which it does; (−1, 0) at the path's end.

    Only a column that would be infeasible at λ = 0 can cross. Among columns that tie at the
    present λ the first is taken, which is Murty's rule and cannot cycle.
    """
    crossings = tableau.pending[tableau.counts[PENDING]]  # free until the next pivot
    for j in range(len(crossings)):
        value, norm, sign = tableau.value[j], tableau.norms[j], tableau.signs[j]
        side = 1.0 if value > 0 else -1.0
        noise = NOISE if tableau.diagonal[j] > DEPENDENT * norm * norm else DEPENDENT_NOISE
        allowed = (tableau.forbidden[j] != side) & (tableau.forbidden[j] != 2)
        enters = may_enter & allowed & (sign == 0) & (abs(value) > noise * norm * y_norm)
        leaves = -sign * value * norm > NOISE * y_norm
        rate = side * tableau.slope[j] + (tableau.weights[j] if sign == 0 else 0.0)
        crossing = abs(value) / rate if rate > 0 else lam
        crossings[j] = crossing if (enters | leaves) & (tableau.weights[j] > 0) else 0.0
    column, knot = -1, 0.0
    for j in range(len(crossings)):
        if crossings[j] > knot:
            column, knot = j, crossings[j]
            if knot >= lam * (1 - 1e-12):
                return column, lam
    return column, knot


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def _pivot(tableau: Tableau, j: int, sign: float) -> None:
    """Make column j active with this sign, or inactive if the sign is 0."""
    column = _current_column(tableau, j)
    direction, pivot = (1.0, max(column[j], 1e-15 * tableau.norms[j] ** 2))
    if sign == 0:
        direction, pivot = -1.0, column[j]
    value = tableau.value[j] / pivot
    slope = (tableau.slope[j] + sign * tableau.weights[j]) / pivot
    inverse = 1 / pivot
    for i in range(len(column)):
        tableau.value[i] -= column[i] * value
        tableau.slope[i] -= column[i] * slope
        tableau.diagonal[i] -= column[i] * column[i] * inverse
    tableau.value[j], tableau.diagonal[j] = direction * value, -inverse
    tableau.slope[j] = direction * slope - tableau.signs[j] * tableau.weights[j]
    tableau.signs[j] = sign

    # Row j goes straight into the table; the pending update covers the other rows.
    for i in range(j):
        tableau.table[i, j] = direction * column[i] * inverse
    for i in range(j, len(column)):
        tableau.table[j, i] = direction * column[i] * inverse
    tableau.table[j, j], column[j] = -inverse, 0.0
    tableau.pivots[tableau.counts[PENDING]] = pivot
    tableau.counts[PENDING] += 1
    tableau.counts[PIVOTS] += 1


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def _current_column(tableau: Tableau, j: int) -> Floats:
    """Column j of the tableau, in the next free row of `pending`. The others forget entry j."""
    column = tableau.pending[tableau.counts[PENDING]]
    for i in range(j):
        column[i] = tableau.table[i, j]
    for i in range(j, len(column)):
        column[i] = tableau.table[j, i]
    for k in range(tableau.counts[PENDING]):
        update = tableau.pending[k]
        factor = update[j] / tableau.pivots[k]
        for i in range(len(column)):
            column[i] -= factor * update[i]
        update[j] = 0.0
    return column


@njit(cache=True, error_model="numpy")
def _record(tableau: Tableau, record: Record, lam: float, target: int, y_norm: float) -> None:
    row = tableau.counts[RECORDED]
    for j in range(len(tableau.signs)):
        beta, sign = tableau.value[j] - lam * tableau.slope[j], tableau.signs[j]
        size = abs(beta * sign) if tableau.weights[j] == 0 else beta * sign
        record.betas[row, j] = beta if size * tableau.norms[j] > 0.1 * NOISE * y_norm else 0.0
    record.lams[row], record.targets[row] = lam, target
    tableau.counts[RECORDED] += 1
