"""Mehrotra's (1992) predictor and corrector, which follow the central path toward the optimum.

Each finite bound of a row's multiplier is a side, with a gap to that bound and an excess: the
part of the row's argument that lies on that side of its kink. Their product is driven to 0. A
budget is one more side, whose gap is its multiplier and whose excess is what is left unspent.
"""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Floats, Indices, Mask
from convexreg.jit import njit
from convexreg.solvers.interior.program import Point, Program, Step

#: How much of the way to the nearest bound a step goes.
BOLDNESS = 0.95
#: The first duality gap, over the scale of the objective. Too small a one jams the steps.
START = 15.0
#: The same for denoising by least squares, where the first step makes the start feasible.
DENOISING_START = 0.1


class Barrier:
    def __init__(self, program: Program, step: Step, x: Floats, prices: Floats) -> None:
        self.program, self.step = program, step
        lower, upper, count = program.lower, program.upper, len(prices)
        tops = np.flatnonzero((upper < np.inf) & (lower < upper))
        bottoms = np.flatnonzero((lower > -np.inf) & (lower < upper))
        #: gap = price·limit − sign·u[row]
        self.rows = np.concatenate([tops, bottoms, np.zeros(count, np.intp)]).astype(np.uint32)
        self.signs = np.repeat([1.0, -1.0, 0.0], [len(tops), len(bottoms), count])
        self.limits = np.concatenate([upper[tops], -lower[bottoms], np.ones(count)])
        self.owners = np.concatenate([program.owners[tops], program.owners[bottoms], range(count)])
        self.owners = self.owners.astype(np.intp)
        self.equalities = (lower == -np.inf) & (upper == np.inf) & (program.softness == 0)
        self.is_linear = not program.softness.any()
        #: Steps of two lengths are quicker, but with curved rows only one length is sure to work.
        self.is_wary = False

        v = program.rows.arguments(x)
        start = DENOISING_START if _denoises(program, v) else START
        self.product = start * program.curvature * program.norm**2 / max(len(self.rows), 1)
        usual = program.norm / len(x) ** 0.5 * program.rows.sizes
        bounds = program.bounds(prices)
        # A start on the central path gives an outlier, or a distant bound, no weight.
        u, above, below = _central(*bounds, program.softness, v, usual, self.product)
        self.gaps = np.concatenate([above[tops], below[bottoms], prices])
        self.excesses = self.product / self.gaps
        self.point = Point(x, v, u, prices)
        #: The sides whose gap closes faster than their excess: a test that knows no units.
        self.pressed = np.zeros(len(self.rows), dtype=bool)
        #: For how many sides that is narrowly so or not, or has just changed.
        self.doubts = len(self.rows)

    def advance(self) -> None:
        program, step, (x, v, u, prices) = self.program, self.step, self.point
        gaps, excesses = self.gaps, self.excesses
        least = step.least
        if self.equalities.any():
            least = least + self.equalities * program.give(self.point)
        ratios, inverses, weights = _weights(
            self.rows[: len(gaps) - len(prices)], gaps, excesses, least
        )
        step.factor(weights)
        if len(prices):
            self._add_budgets(ratios)
        forces, residuals = -program.rows.pull(u), program.softness * u - v

        _, _, _, dgaps, dexcesses, lengths = self._direction(
            forces, residuals, None, ratios, inverses
        )
        self.pressed, self.doubts = _verdicts(dgaps, inverses, self.pressed)
        now, then = _products(gaps, excesses, dgaps, dexcesses, *lengths)
        self.product = now / len(gaps)
        aims = _aims(self.product * min(then / now, 1.0) ** 3, dgaps, dexcesses, inverses)
        dx, du, dprices, dgaps, dexcesses, lengths = self._direction(
            forces, residuals, aims, ratios, inverses
        )
        dual, primal = (BOLDNESS * length for length in lengths)
        x = x + primal * dx
        gaps += dual * dgaps
        excesses += primal * dexcesses
        self.point = Point(x, program.rows.arguments(x), u + dual * du, prices + dual * dprices)

    def _direction(
        self,
        forces: Floats,
        residuals: Floats,
        aims: Floats | None,
        ratios: Floats,
        inverses: Floats,
    ) -> tuple:
        """Toward excess·gap = aim·gap on every side, with the dual and the primal step's length."""
        sides, rooms = (self.rows, self.signs), self.program.budgets
        targets = residuals if aims is None else _spread(*sides, aims, residuals)
        aims = np.zeros(len(ratios)) if aims is None else aims
        if len(rooms):
            rooms = (
                rooms - self._totals(self.limits * aims) + self.program.totals(self.rates * targets)
            )
        dx, du, dprices = self.step.solve(forces, targets, rooms)
        dgaps = _gap_changes(*sides, du)
        if len(rooms):
            dgaps += self.limits * np.append(dprices, 0.0)[self.owners]
        dexcesses, dual, primal = _excess_changes(self.excesses, ratios, inverses, aims, dgaps)
        lengths = (dual, primal) if self.is_linear or not self.is_wary else (min(dual, primal),) * 2
        return dx, du, dprices, dgaps, dexcesses, lengths

    def _add_budgets(self, ratios: Floats) -> None:
        program, zeros = self.program, np.zeros(len(self.program.lower))
        total = _spread(self.rows, self.signs**2, ratios, zeros)
        rates = _spread(self.rows, self.signs, ratios * self.limits, zeros) / total.clip(1e-300)
        self.rates = rates = np.where(program.lower == program.upper, program.lower, rates)
        spread = ratios * (self.limits - self.signs * rates[self.rows]) ** 2
        self.step.add_budgets(rates, self._totals(spread))

    def _totals(self, values: Floats) -> Floats:
        return np.bincount(self.owners + 1, values)[1:].astype(float)


def _denoises(program: Program, v: Floats) -> bool:
    """Whether there are only squares of single entries, and priced kinks that v is at."""
    bounded = program.upper - program.lower < np.inf
    squares = (program.softness > 0) & program.rows.single & ~bounded
    kinks = (program.softness == 0) & bounded & (v == 0) & (program.owners < 0)
    return bool((squares | kinks).all())


@njit(cache=True, error_model="numpy")
def _central(
    lower: Floats, upper: Floats, softness: Floats, v: Floats, usual: Floats, product: float
) -> tuple[Floats, Floats, Floats]:
    """Multipliers that suit v, with their gaps to the upper and to the lower bound."""
    u, above, below = np.zeros(len(v)), np.zeros(len(v)), np.zeros(len(v))
    for i in range(len(v)):
        width = upper[i] - lower[i]
        if width < np.inf:
            push = abs(v[i]) * width / (2 * product + softness[i] * width**2)
            near = width / (1 + push + np.sqrt(1 + push * push))
            above[i], below[i] = (near, width - near) if v[i] > 0 else (width - near, near)
            u[i] = upper[i] - above[i]
        elif upper[i] < np.inf:
            above[i] = product / (abs(v[i]) + usual[i] + 1e-100)
            u[i] = upper[i] - above[i]
        elif lower[i] > -np.inf:
            below[i] = product / (abs(v[i]) + usual[i] + 1e-100)
            u[i] = lower[i] + below[i]
        elif softness[i] > 0:
            u[i] = v[i] / softness[i]
    return u, above, below


@njit(cache=True, error_model="numpy")
def _weights(
    rows: Indices, gaps: Floats, excesses: Floats, least: Floats
) -> tuple[Floats, Floats, Floats]:
    ratios, inverses, weights = np.empty(len(gaps)), np.empty(len(gaps)), least.copy()
    for k in range(len(gaps)):
        inverses[k] = 1 / gaps[k]
        ratios[k] = excesses[k] * inverses[k]
    for k in range(len(rows)):
        weights[rows[k]] += ratios[k]
    for i in range(len(weights)):
        weights[i] = 1 / weights[i]
    return ratios, inverses, weights


@njit(cache=True)
def _spread(rows: Indices, signs: Floats, values: Floats, onto: Floats) -> Floats:
    """Adds each side's value to its row's."""
    total = onto.copy()
    for k in range(len(signs)):
        total[rows[k]] += signs[k] * values[k]
    return total


@njit(cache=True)
def _gap_changes(rows: Indices, signs: Floats, du: Floats) -> Floats:
    dgaps = np.empty(len(signs))
    for k in range(len(signs)):
        dgaps[k] = -signs[k] * du[rows[k]]
    return dgaps


@njit(cache=True, error_model="numpy", fastmath=True)
def _excess_changes(
    excesses: Floats, ratios: Floats, inverses: Floats, aims: Floats, dgaps: Floats
) -> tuple[Floats, float, float]:
    """Also the longest steps, up to 1, that keep the gaps and the excesses positive."""
    changes, dual, primal = np.empty(len(aims)), 1.0, 1.0
    for k in range(len(aims)):
        changes[k] = aims[k] - excesses[k] - ratios[k] * dgaps[k]
        dual, primal = max(dual, -dgaps[k] * inverses[k]), max(primal, -changes[k] / excesses[k])
    return changes, 1 / dual, 1 / primal


@njit(cache=True, fastmath={"reassoc", "contract"})
def _products(
    gaps: Floats, excesses: Floats, dgaps: Floats, dexcesses: Floats, dual: float, primal: float
) -> tuple[float, float]:
    """Σ gap·excess, before a step and after it."""
    now, then = 0.0, 0.0
    for k in range(len(gaps)):
        now += gaps[k] * excesses[k]
        then += (gaps[k] + dual * dgaps[k]) * (excesses[k] + primal * dexcesses[k])
    return now, then


@njit(cache=True)
def _verdicts(dgaps: Floats, inverses: Floats, before: Mask) -> tuple[Mask, int]:
    """The predictor closes shares of a gap and of its excess that add up to 1."""
    pressed, doubts = np.empty(len(dgaps), dtype=np.bool_), 0
    for k in range(len(dgaps)):
        share = -dgaps[k] * inverses[k]
        pressed[k] = share > 0.5
        doubts += (pressed[k] != before[k]) | (abs(share - 0.5) < 0.4)
    return pressed, doubts


@njit(cache=True, fastmath={"contract"})
def _aims(product: float, dgaps: Floats, dexcesses: Floats, inverses: Floats) -> Floats:
    aims = np.empty(len(dgaps))
    for k in range(len(aims)):
        aims[k] = (product - dgaps[k] * dexcesses[k]) * inverses[k]
    return aims
