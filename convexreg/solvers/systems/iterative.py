"""The rows of a sparse X by conjugate gradients, since a factor of them would fill in.

With M for the diagonal and the other rows, the system is M + X'WX in x, or W⁻¹ + XM⁻¹X' in u.
The first is well conditioned where M leaves fewer columns free than there are heavy rows, as a
lasso does. The second is where it leaves more, as a ridge does.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from convexreg.arrays import Floats, Matrix
from convexreg.solvers.systems.base import System

#: The share of a residual below which rounding is all that is left.
EXHAUSTED = 1e-14


class Iterative(System):
    """The rows of X and then the `inner` system's, whose sparse ones are `others`.

    The `direct` system of them all takes over once a solve needs more steps than its `patience`.
    """

    def __init__(
        self,
        data: Matrix,
        others: Matrix,
        inner: System,
        direct: System,
        patience: int,
        accuracy: float,
    ) -> None:
        self.data, self.transposed, self.inner, self.direct = data, data.T, inner, direct
        self.squares, self.other_squares = data.power(2), others.power(2)
        self.patience, self.accuracy = patience, accuracy
        self.needs_damping = direct.needs_damping
        #: Whether M is far from its diagonal, which is all that the preconditioner in u knows.
        self.coupled = 2 * np.count_nonzero(np.diff(others.indptr) > 1) > data.shape[1]
        self.stiffest = (inner if self.coupled else direct).stiffest
        self.gentle = min(direct.gentle, direct.stiffest)
        self.single = bool((np.diff(others.indptr) <= 1).all())

    def factor(self, weights: Floats, diagonal: Floats) -> None:
        if not self.patience:
            return self.direct.factor(weights, diagonal)
        self.given = weights, diagonal
        self.weights, rest = np.split(weights, [self.data.shape[0]])
        self.zeros, count = 0 * rest, self.other_squares.shape[0]
        own = diagonal + rest[:count] @ self.other_squares
        lumped = self.weights @ self.squares
        #: The diagonal of I + √W XM⁻¹X'√W, as if M were its own diagonal.
        self.row_scales = 1 + self.weights * (self.squares @ (1 / own))
        free, heavy = (lumped / (lumped + own)).sum(), (1 - 1 / self.row_scales).sum()
        self.by_columns = self.coupled or free < heavy
        #: In x, the preconditioner has the diagonal of X'WX in place of that matrix.
        self.lumped = lumped * self.by_columns
        self.inner.factor(rest, diagonal + self.lumped)
        self.inverses = 1 / (own + self.lumped) if self.single and count == len(rest) else None
        return None

    def solve(self, forces: Floats, targets: Floats) -> tuple[Floats, Floats]:
        if self.patience:
            own, rest = np.split(targets, [len(self.weights)])
            found = (self._in_x if self.by_columns else self._in_u)(forces, own, rest)
            if found is not None:
                x, u = self.inner.solve(found[0], rest)
                return x, np.concatenate([found[1], u])
            self.patience = 0
            self.direct.factor(*self.given)
        return self.direct.solve(forces, targets)

    def _in_x(self, forces: Floats, own: Floats, rest: Floats) -> tuple[Floats, Floats] | None:
        """The forces that are left for the inner system, and u for the rows of X."""

        def remainder(x: Floats) -> Floats:
            return self.transposed @ (self.weights * (self.data @ x)) - self.lumped * x

        # From here no product with M is needed, whose stiff rows would round away the rest.
        pulled = forces + self.transposed @ (self.weights * own)
        x = self.inner.solve(pulled, rest)[0]
        if (move := self._iterate(remainder, self._inverse, -remainder(x))) is None:
            return None
        x += move
        u = self.weights * (self.data @ x - own)
        return forces + self.lumped * x - self.transposed @ u, u

    def _in_u(self, forces: Floats, own: Floats, rest: Floats) -> tuple[Floats, Floats] | None:
        roots, scales = np.sqrt(self.weights), self.row_scales

        def remainder(z: Floats) -> Floats:
            moved = self._inverse(self.transposed @ (roots * z))
            return z + roots * (self.data @ moved) - scales * z

        misses = roots * (self.data @ self.inner.solve(forces, rest)[0] - own)
        if (z := self._iterate(remainder, lambda residual: residual / scales, misses)) is None:
            return None
        return forces - self.transposed @ (roots * z), roots * z

    def _inverse(self, forces: Floats) -> Floats:
        if self.inverses is None:
            return self.inner.solve(forces, self.zeros)[0]
        return forces * self.inverses

    def _iterate(
        self,
        remainder: Callable[[Floats], Floats],
        inverse: Callable[[Floats], Floats],
        residual: Floats,
    ) -> Floats | None:
        """Solves with P + remainder, given the inverse of P. None if that takes too long."""
        found, image, direction = np.zeros((3, len(residual)))
        first = before = 0.0
        for _ in range(self.patience):
            size = float(residual @ (solved := inverse(residual)))
            first = first or size
            # In u the residual bounds the error in x, which may be far smaller than the first.
            near = self.by_columns or residual @ residual <= self.accuracy**2 * (found @ found)
            if size <= first * (self.accuracy if near else EXHAUSTED) ** 2:
                return found
            kept, before = before and size / before, size
            direction, image = solved + kept * direction, residual + kept * image
            product = image + remainder(direction)
            if not (curvature := direction @ product) > 0:
                break
            found += size / curvature * direction
            residual = residual - size / curvature * product
        return None
