"""The method of multipliers on a sum of atoms (Rockafellar 1976; Li, Sun and Toh 2018).

Each round minimizes the augmented Lagrangian, in which every kink is rounded off over a width of
1/σ, by Newton steps with a line search. It then moves the multipliers and raises σ. Only slopes
are ever compared, never values, so an outlier's size costs no digits.
"""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq

from convexreg.arrays import EPSILON, Floats
from convexreg.design.allowance import rounding_sizes
from convexreg.errors import ReportedUnbounded
from convexreg.model import Part
from convexreg.solvers.newton.parts import Block, State, respond
from convexreg.solvers.newton.system import NewtonSystem

MAX_ROUNDS, MAX_STEPS = 60, 200
#: σ over the loss's curvature: at a start from nothing, from a nearby optimum, from an answer
#: that is all but exact, and at most.
COLD, WARM, STIFF, STIFFEST = 1.0, 30.0, 1e12, 1e20
#: The share of its own terms at which an entry of the gradient is 0.
STATIONARY = 1e-11


class Scales(NamedTuple):
    #: How far a unit of each variable moves the fitted values.
    lengths: Floats
    #: The move of the fitted values that matters, and the objective's curvature along it.
    norm: float
    curvature: float
    #: The least damping, which must stay below the design's weakest curvature.
    least_damping: float

    def gross(self, x: Floats) -> float:
        return self.norm + float(np.linalg.norm(x * self.lengths))

    def sizes(self, x: Floats) -> Floats:
        return rounding_sizes(x, self.lengths, self.gross(x))


class Iterate(NamedTuple):
    x: Floats
    #: For each part: its price or multiplier, and the dual vector of each of its atoms.
    prices: Floats
    duals: list[list[Floats]]
    steps: int = 0
    #: The worst residual, over what rounding explains.
    error: float = np.inf

    @classmethod
    def at(cls, x: Floats, parts: list[Part]) -> Iterate:
        duals = [[np.zeros(len(atom)) for atom in part.function.atoms] for part in parts]
        return cls(x, np.zeros(len(parts)), duals)


class Multipliers:
    def __init__(self, parts: list[Part], scales: Scales) -> None:
        self.parts, self.scales = parts, scales
        self.blocks = [[Block(a, scales.lengths) for a in part.function.atoms] for part in parts]
        blocks = [block for part in self.blocks for block in part]
        self.system = NewtonSystem(blocks, len(scales.lengths), scales.curvature)

    def at(self, parts: list[Part], scales: Scales) -> Self:
        """For the same parts at other levels, if their atoms are the same."""
        if any(
            new.function is not old.function for new, old in zip(parts, self.parts, strict=True)
        ):
            return type(self)(parts, scales)
        self.parts = parts
        return self

    def minimize(self, start: Iterate, growth: float, max_steps: int = 10 * MAX_STEPS) -> Iterate:
        """From σ = growth × the curvature. Returns the best iterate, converged or not."""
        scales, x = self.scales, start.x
        states = [
            State.start(part, blocks, x, price, duals)
            for part, blocks, price, duals in zip(self.parts, self.blocks, *start[1:3], strict=True)
        ]
        best, idle, self.caution = start._replace(error=np.inf), 0, min(1 / growth**2, 1.0)
        self.steps, self.max_steps = 0, max_steps
        for _ in range(MAX_ROUNDS):
            before, sigma, sizes = self.steps, growth * scales.curvature, scales.sizes(x)
            states = [respond(state.next_round(x, sizes, sigma)) for state in states]
            move, states, imbalance = self._minimize_round(x, states, sizes)
            x = x + move / scales.lengths
            infeasibility = max(state.primal_error(sizes) for state in states)
            error = max(imbalance, infeasibility)
            settled = best.error < 8 or infeasibility <= 1 or growth >= STIFFEST
            idle = idle + 1 if settled and error > best.error / 2 else 0
            if error < best.error:
                prices, duals = [s.price for s in states], [s.duals for s in states]
                best = Iterate(x, np.array(prices), duals, error=error)
            if best.error <= 1 or idle > (best.error > 100) or self.steps >= max_steps:
                break
            if infeasibility > 1:
                taken = self.steps - before
                growth = min(growth * (100 if taken <= 2 else 10 if taken <= 6 else 2), STIFFEST)
        return best._replace(steps=self.steps)

    def _minimize_round(
        self, x: Floats, states: list[State], sizes: Floats
    ) -> tuple[Floats, list[State], float]:
        """The move in units of the fitted values, the states there, and the gradient's error."""
        scales, move, idle, least = self.scales, np.zeros(len(x)), 0, np.inf
        noise = 0.1 * EPSILON * scales.curvature * scales.gross(x)
        for step in range(MAX_STEPS + 1):
            gradient, net, gross = sum(
                (state.gradient() for state in states), np.zeros((3, len(x)))
            )
            allowed = STATIONARY * net + 4 * EPSILON * gross + noise
            imbalance = float((np.abs(gradient) / allowed).max())
            # Rounding can keep it above what is allowed, so the longer it idles, the more will do.
            idle, least = (0 if imbalance < least / 2 else idle + 1), min(least, imbalance)
            if (
                step == MAX_STEPS
                or self.steps >= self.max_steps
                or imbalance < 3.0 ** min(idle, 15)
            ):
                break
            share = np.abs(gradient).max() / (scales.curvature * scales.norm)
            damping = max(1e-3 * self.caution * min(share, 1.0), scales.least_damping)
            curved = [list(state.curvatures(self.system.is_sparse)) for state in states]
            direction = self.system.solve(curved, damping * scales.curvature, -gradient)
            slope, self.steps = float(gradient @ direction), self.steps + 1
            if not slope < 0:
                break
            # While the multipliers are about to move much further, this is accurate enough.
            minor = step and -slope <= 0.1 * sum(state.dual_step() for state in states)
            if minor and max(state.primal_error(sizes) for state in states) > 1:
                break
            length, states = self._line_search(states, direction, slope, scales.gross(x))
            # A wide X is flat in most directions, where long steps would meet kinks one by one.
            self.caution = self.caution / 30 if length > 0.5 else min(10 * self.caution, 1e4)
            move += length * direction
        return move, states, imbalance

    def _line_search(
        self, states: list[State], direction: Floats, start: float, size: float
    ) -> tuple[float, list[State]]:
        """A length at which the slope, which rises along the line, is nearly 0."""
        images = [state.images(direction) for state in states]
        tried: dict[float, tuple[float, list[State]]] = {0.0: (start, states)}

        def slope(length: float) -> float:
            if length not in tried:
                pairs = list(zip(states, images, strict=True))
                moved = [respond(state.moved(image, length)) for state, image in pairs]
                rise = sum(new.rise(*pair) for new, pair in zip(moved, pairs, strict=True))
                found = start + rise if np.isfinite(rise) else -1e10 * start
                tried[length] = 0.0 if 0.1 * start <= found <= -1e-3 * start else found, moved
            return tried[length][0]

        # Along a flat direction the damping alone sets the step, which can be far too long.
        low = high = min(1.0, 10 * size / np.abs(direction).max())
        while slope(high) < 0:
            low, high = high, 8 * high
            if high * np.abs(direction).max() > 1e25 * self.scales.norm:
                raise ReportedUnbounded("it found the problem unbounded")
        while slope(low) > 0:
            low, high = low / 16 if low > 1e-30 else 0.0, low
        if slope(low) < 0 < slope(high):
            low = brentq(slope, low, high, xtol=1e-300, maxiter=80, disp=False)
        elif slope(high) == 0:
            low = high
        slope(low)
        return low, tried[low][1]
