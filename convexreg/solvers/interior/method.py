"""Interior-point steps until the face is clear, and then the exact optimum on that face."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from convexreg.arrays import Floats
from convexreg.errors import SolverError
from convexreg.solvers.interior.barrier import Barrier
from convexreg.solvers.interior.face import Face, finish
from convexreg.solvers.interior.program import Point, Program, Step
from convexreg.solvers.systems.base import Breakdown

MAX_STEPS = 150
#: After this many steps, the method gives up its shortcuts.
PATIENCE = 30
#: The face is worth a try once the doubtful sides are this share of the pressed ones.
DOUBTFUL = 0.2
#: After this many faces that are right but for their accuracy, more steps will not help.
MAX_STALLS = 3


def minimize(program: Program, x: Floats, prices: Floats) -> tuple[Point, int]:
    """The optimum, or else the nearest to it that was found, and the number of steps."""
    step = Step(program)
    barrier = Barrier(program, step, x, prices)
    if not len(barrier.gaps):
        return finish(program, step, barrier.point, _face(barrier))[0], 1
    first, steps = barrier.product, 0
    found: list[tuple[float, Point]] = []
    last, next_try = barrier.point, 1e-4 * first
    with suppress(Breakdown):
        while steps < MAX_STEPS and len(found) < MAX_STALLS:
            steps += 1
            if steps == PATIENCE:
                step.stiffen()
                barrier.is_wary = True
            barrier.advance()
            if not 1e-40 < barrier.product / first < 1e20:
                break
            last = barrier.point
            if barrier.product < next_try and _is_clear(barrier, first):
                point, error = finish(program, step, last, _face(barrier))
                if error <= 1:
                    return point, steps
                found += [(error, point)] * bool(error < np.inf)
                next_try = barrier.product / 10
    point = min(found, key=lambda pair: pair[0])[1] if found else last
    if not np.isfinite(point.x.sum() + point.u.sum()):
        raise SolverError("it diverged")
    return point, steps


def _is_clear(barrier: Barrier, first: float) -> bool:
    """A linear programme's face has no solution if one row is wrong; a curved one is forgiving."""
    pressed = np.count_nonzero(barrier.pressed)
    # Among many doubts some are slow to settle, and the worst one sets the number of rounds.
    allowed = 0 if barrier.is_linear else min(DOUBTFUL * pressed, 2 * pressed**0.5)
    return bool(barrier.doubts <= allowed + 2) or barrier.product < 1e-14 * first


def _face(barrier: Barrier) -> Face:
    pressed, count = barrier.pressed, len(barrier.program.budgets)
    sides = np.bincount(barrier.rows, barrier.signs * pressed, len(barrier.program.lower))
    return Face(sides.astype(float), ~pressed[len(pressed) - count :])
