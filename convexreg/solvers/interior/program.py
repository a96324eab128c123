"""A quadratic plus kinks, as arrays, and the Newton step that both phases of the method take."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convexreg.arrays import EPSILON, Floats, Indices, ratio
from convexreg.solvers.interior.rows import Rows
from convexreg.solvers.systems import System
from convexreg.tolerances import CANCELLING, TINY

#: The damping of a step, over the loss's curvature. It keeps x in place where nothing holds it.
DAMPING = 1e-10
#: Where stiff rows are redundant, rounding moves a multiplier by this share of its room.
JITTER = 0.01


class Point(NamedTuple):
    x: Floats
    #: The argument and the multiplier of each row.
    v: Floats
    u: Floats
    #: The multiplier of each budget.
    prices: Floats


class Program(NamedTuple):
    """min over x of Σᵢ max over lowerᵢ ≤ u ≤ upperᵢ of u·vᵢ − ½·softnessᵢ·u².

    A row may belong to a budget instead. The sum of that budget's rows is then limited, and its
    multiplier scales their bounds. Such rows are not soft.
    """

    rows: Rows
    lower: Floats
    upper: Floats
    softness: Floats
    #: The budget of each row, or −1, and the size of each budget.
    owners: Indices
    budgets: Floats
    #: The move of the fitted values that matters, and the objective's curvature along it.
    norm: float
    curvature: float

    def bounds(self, prices: Floats) -> tuple[Floats, Floats]:
        """Of the rows' multipliers, given the budgets'."""
        if not len(prices):
            return self.lower, self.upper
        scales = np.append(np.maximum(prices, 1e-300), 1.0)[self.owners]
        return self.lower * scales, self.upper * scales

    def totals(self, values: Floats) -> Floats:
        """Over each budget's rows."""
        return np.bincount(self.owners + 1, values, len(self.budgets) + 1)[1:].astype(float)

    def row_noise(self, x: Floats) -> Floats:
        """What rounding explains in each row's argument. Every variable shares in the others'."""
        rows = self.rows
        shared = (np.linalg.norm(x * rows.lengths) + CANCELLING * self.norm) / len(x) ** 0.5
        return EPSILON * rows.terms(np.abs(x) + shared / rows.lengths) + 1e-300

    def give(self, point: Point) -> Floats:
        """The softness at which a multiplier's whole room stretches its row by about rounding.

        Stiffer rows would gain nothing, and redundant ones would pull against each other.
        """
        (lower, upper), sizes, u = self.bounds(point.prices), self.rows.sizes, point.u
        largest = self.usual_pull(0 * point.x) + np.abs(u * sizes).max()
        room = np.maximum(np.minimum(upper - u, u - lower), 1e-6 * np.abs(u))
        room = np.where(room < np.inf, room, ratio(largest, sizes))
        noise = np.where(self.rows.consistent, 1e-6, 1.0) * self.row_noise(point.x)
        return (self.softness == 0) * noise / (JITTER * room + TINY)

    def pull_noise(self, x: Floats, u: Floats) -> Floats:
        """What rounding explains in each entry of A'u."""
        return EPSILON * (self.rows.gross_pull(u) + self.usual_pull(x) * self.rows.lengths)

    def usual_pull(self, x: Floats) -> float:
        """The size of the terms in the loss's gradient, along a column of length 1."""
        gross = self.norm + float(np.linalg.norm(x * self.rows.lengths))
        return self.curvature * gross / len(x) ** 0.5


class Step:
    """Solves A'du = forces, with du = weights·(A dx − targets) + rates·dprices.

    Each budget adds the equation Σ rates·A dx − compliance·dprice = room.
    """

    def __init__(self, program: Program) -> None:
        self.program, self.system = program, program.rows.system
        self.damping = DAMPING * program.curvature * program.rows.lengths**2
        self.limit = 0.0
        self._allow(min(self.system.gentle, self.system.stiffest))

    def stiffen(self) -> bool:
        """Allow rows as stiff as the system can take. Returns whether that is news."""
        if changed := self.limit < self.system.stiffest:
            self._allow(self.system.stiffest)
        return changed

    def _allow(self, limit: float) -> None:
        program, rows, self.limit = self.program, self.program.rows, limit
        # A row of one entry costs the system no digits, however stiff it is.
        stiffest = program.curvature * np.where(rows.single, System.stiffest, limit)
        least = np.where(rows.sizes > 0, rows.sizes**2, 1.0) / stiffest
        #: The least 1 / weight of each row.
        self.least = np.where(program.softness > 0, program.softness, least)
        self.least[program.lower == program.upper] = np.inf

    def factor(self, weights: Floats) -> None:
        self.system.factor(weights, self.damping)

    def add_budgets(self, rates: Floats, compliances: Floats) -> None:
        """After `factor`, for a program that has any."""
        program, zeros = self.program, np.zeros(len(rates))
        self.rates = rates * (program.owners == np.arange(len(compliances))[:, None])
        self.normals = np.array([program.rows.pull(own) for own in self.rates])
        moves = np.array([self.system.solve(normal, zeros)[0] for normal in self.normals])
        self.schur = np.diag(compliances) + self.normals @ moves.T

    def solve(self, forces: Floats, targets: Floats, rooms: Floats) -> tuple[Floats, ...]:
        """dx, du and dprices."""
        dx, du = self.system.solve(forces, targets)
        if not len(rooms):
            return dx, du, rooms
        units = np.abs(self.schur.diagonal()).clip(1e-300) ** -0.5
        balanced = self.schur * units * units[:, None] + 1e-14 * np.eye(len(units))
        excess = self.normals @ dx - rooms
        dprices = units * np.linalg.solve(balanced, units * excess)
        # Afresh, since a sum of two solutions would cancel along what only the budget holds.
        dx, du = self.system.solve(forces - dprices @ self.normals, targets)
        return dx, du + dprices @ self.rates, dprices
