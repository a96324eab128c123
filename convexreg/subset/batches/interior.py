"""The absolute, quantile and Huber losses on a few columns, by Mehrotra's interior-point method.

The loss of a residual r is the most of u·r − ½·softness·u² over a box. Slopes u in the box that are
orthogonal to the columns give a lower bound, so most fits can stop after a few steps.
"""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Floats
from convexreg.jit import inner, njit
from convexreg.subset.batches.kernels import Batch, Fits, Goals, invert, multiply, set_pull

FAST = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "arcp", "nsz", "nnan"}}
#: Slopes are orthogonal to a column if their product is this share of its usual terms.
ORTHOGONAL = 1e-12
#: A fit has converged when its gap is this share of its cost.
GAP = 1e-13
TO_BOUNDARY = 0.9995


@njit(cache=True, **FAST)
def fit_all(
    batch: Batch,
    targets: Floats,
    all_weights: Floats,
    shape: tuple[float, float, float],
    noise: float,
    goals: Goals,
    max_steps: int,
    fits: Fits,
) -> None:
    """From `fits.x`, in place. `targets` and `all_weights` have one row, or one for each fit."""
    (count, width), n, (lower, upper, softness) = fits.x.shape, targets.shape[1], shape
    # For each row: the room below and above u, its multipliers, and the steps of those.
    state, work, small = np.empty((7, n)), np.empty((4, n)), np.empty((5 + 2 * width, width))
    below, above, falls, rises = state[0], state[1], state[2], state[3]
    r, give, aim, scratch = work[0], work[1], work[2], work[3]
    pull, terms, squares, step = small[0], small[1], small[2], small[3]
    usual, gram, later = small[4], small[5 : 5 + width], small[5 + width :]
    for fit in range(count):
        size, x, slopes = batch.counts[fit], fits.x[fit], fits.residuals[fit]
        target, weights = targets[fit % len(targets)], all_weights[fit % len(targets)]
        _subtract(batch, fit, x, target, r)
        spread = 1e-100
        for i in range(n):
            spread += abs(r[i]) / n
        for i in range(n):
            below[i], above[i] = -lower, upper
            falls[i], rises[i] = max(-r[i], 0.0) + spread / 2, max(r[i], 0.0) + spread / 2
            slopes[i] = weights[i] * min(upper - lower, spread / (softness + 1e-200))
        set_pull(batch, fit, x, slopes, pull, usual)

        for turn in range(max_steps):
            cost, gap, mean = 0.0, 0.0, 0.0
            for i in range(n):
                u = lower + below[i] if below[i] < above[i] else upper - above[i]
                best = upper if r[i] > 0 else lower
                best = min(max(r[i] / softness, lower), upper) if softness else best
                cost += weights[i] * best * (r[i] - 0.5 * softness * best)
                gap += weights[i] * (best - u) * (r[i] - 0.5 * softness * (best + u))
                mean += (below[i] * falls[i] + above[i] * rises[i]) / (2 * n)
                slopes[i], aim[i] = weights[i] * u, r[i] - softness * u
                give[i] = 1 / (softness + falls[i] / below[i] + rises[i] / above[i])
            set_pull(batch, fit, x, slopes, pull, terms)
            feasible = True
            for j in range(size):
                cost += (0.5 * batch.ridge[fit, j] * x[j] - batch.tilt[fit, j]) * x[j]
                if batch.ridge[fit, j]:
                    gap += 0.5 * pull[j] ** 2 / batch.ridge[fit, j]
                else:
                    feasible &= abs(pull[j]) <= ORTHOGONAL * usual[j]
            bound = min(max(fits.bounds[fit], cost - gap) if feasible else fits.bounds[fit], cost)
            fits.costs[fit], fits.bounds[fit] = cost, bound
            fits.converged[fit] = cost - bound <= GAP * abs(cost) + noise
            opened = cost < goals.opening[fit] and bound >= goals.own[fit]
            done = fits.converged[fit] or bound >= goals.closing[fit] or opened
            if turn == max_steps - 1 or (turn and (done or mean * n < 1e-6 * GAP * abs(cost))):
                break

            for j in range(size):
                column = batch.columns[batch.places[fit, j]]
                for i in range(n):
                    scratch[i] = weights[i] * give[i] * column[i]
                for k in range(j + 1):
                    other, total = batch.columns[batch.places[fit, k]], 0.0
                    for i in range(n):
                        total += scratch[i] * other[i]
                    gram[j, k] = squares[j] = total
            inverse = later if turn else fits.inverses[fit]
            rank = invert(gram, batch.ridge[fit], squares, size, inverse)
            fits.ranks[fit] = fits.ranks[fit] if turn else rank

            # Until the slopes are orthogonal, the steps only centre, since a whole one gets there.
            centre, length = 0.3 * mean, 1.0
            for i in range(n):
                state[4, i] = state[5, i] = state[6, i] = 0.0
            for corrects in range(0 if feasible else 1, 2):
                _aim(state, centre * corrects, aim, give, weights, slopes, scratch)
                set_pull(batch, fit, x, scratch, pull, terms)
                multiply(inverse, pull, size, step)
                _subtract(batch, fit, step, aim, scratch)
                length, reached = _direct(state, scratch, give)
                centre = mean * (reached / mean) ** 3
            for j in range(size):
                x[j] += length * step[j]
            for i in range(n):
                below[i] += length * state[4, i]
                above[i] -= length * state[4, i]
                falls[i] += length * state[5, i]
                rises[i] += length * state[6, i]
            _subtract(batch, fit, x, target, r)


@inner(**FAST)
def _subtract(batch: Batch, fit: int, x: Floats, target: Floats, out: Floats) -> None:
    """What x leaves of the target."""
    for i in range(len(out)):
        out[i] = target[i]
    for j in range(batch.counts[fit]):
        column, share = batch.columns[batch.places[fit, j]], x[j]
        for i in range(len(out)):
            out[i] -= share * column[i]


@inner(**FAST)
def _aim(
    state: Floats,
    centre: float,
    aim: Floats,
    give: Floats,
    weights: Floats,
    slopes: Floats,
    out: Floats,
) -> None:
    """Aim at products of `centre`, less those of the last steps. `out` is the slopes at fixed x."""
    below, above, moves, falling, rising = state[0], state[1], state[4], state[5], state[6]
    for i in range(len(aim)):
        falling[i] = (centre - moves[i] * falling[i]) / below[i]
        rising[i] = (centre + moves[i] * rising[i]) / above[i]
    for i in range(len(aim)):
        aim[i] += falling[i] - rising[i]
    for i in range(len(aim)):
        out[i] = slopes[i] + weights[i] * give[i] * aim[i]


@inner(**FAST)
def _direct(state: Floats, left: Floats, give: Floats) -> tuple[float, float]:
    """Complete the steps. Return how far they may go, and the mean product there."""
    below, above, falls, rises = state[0], state[1], state[2], state[3]
    moves, falling, rising, n, most = state[4], state[5], state[6], len(left), TO_BOUNDARY
    for i in range(n):
        moves[i] = give[i] * left[i]
    for i in range(n):
        falling[i] -= falls[i] * (1 + moves[i] / below[i])
    for i in range(n):
        rising[i] -= rises[i] * (1 - moves[i] / above[i])
    for i in range(n):
        inward = max(-moves[i] / below[i], moves[i] / above[i])
        most = max(most, max(inward, max(-falling[i] / falls[i], -rising[i] / rises[i])))
    length, reached = TO_BOUNDARY / most, 0.0
    for i in range(n):
        reached += (below[i] + length * moves[i]) * (falls[i] + length * falling[i])
        reached += (above[i] - length * moves[i]) * (rises[i] + length * rising[i])
    return length, reached / (2 * n)
