"""The least-squares fit of least penalty, from products with a sparse X alone.

min P(β) subject to Zβ = ŷ is a saddle point in β and a multiplier θ. The primal-dual hybrid
gradient method finds it, with the restarts and Halpern's anchors of Lu and Yang (2024), on a
working set of the columns that θ brings near to entering.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from convexreg.arrays import Floats, Indices, Mask, ratio
from convexreg.design import iterative
from convexreg.jit import njit
from convexreg.model import Problem
from convexreg.penalties.blocks import Blocks, linear

#: Steps between checks for a restart, and between checks of all the columns; and the most in all.
STRIDE, REVIEW, MAX_STEPS = 20, 100, 200_000


def suits(problem: Problem) -> bool:
    """Whether it is least squares on a thin X, with a sum of norms of columns or groups."""
    penalty = problem.penalty
    norms = problem.separable and penalty.profile is linear and penalty.basis is None
    return norms and iterative.is_thin(problem.design) and bool(problem.lam_max)


def least_penalty(problem: Problem, fitted: Floats, tol: float) -> tuple[Floats, float] | None:
    """β, and the Lagrangian, whose error is of second order; None if the steps do not settle.

    They end once both optimality conditions hold to `tol`.
    """
    design, penalty = problem.design, problem.penalty
    method = _Method(problem, fitted)
    for done in range(STRIDE, MAX_STEPS, STRIDE):
        error = method.advance(done)
        if error > tol and done % REVIEW:
            continue
        beta, theta = method.answer()
        levels = penalty.entry_levels(design.correlate(theta)[None])[0]
        missing = ((levels > 1) & ~method.chosen).any()
        if error <= tol and not missing:
            return beta, float(
                penalty.value(beta[None])[0] + theta @ (fitted - design.fitted(beta))
            )
        near = levels > 1 - np.clip(30 * error, 0.02, 0.5)
        if missing or design.max_rank < near.sum() < 0.8 * method.chosen.sum():
            method.work_on(near, beta)
    return None


class _Columns(NamedTuple):
    """Of the working set, in the order of their blocks, and without their means."""

    starts: Indices
    rows: Indices
    values: Floats
    #: Each block's step, beside the others'.
    steps: Floats


class _Method:
    """β and θ each have three rows: the point, its anchor, and where the last step led."""

    #: Since the last restart: the steps taken, and the lengths of the first and last one measured.
    age: int
    first: float
    last: float

    def __init__(self, problem: Problem, fitted: Floats) -> None:
        self.problem, self.fitted, design = problem, fitted, problem.design
        self.matrix = (design.centred.rows @ sparse.diags_array(design.multiplier)).tocsc()
        squares = self.matrix.power(2) @ design.inverse_norms**2
        self.row_steps = squares.mean() / (squares + 0.1 * squares.mean())
        #: θ stays orthogonal to this, which centres the columns.
        self.level = design.centred.root_weights * design.fit_intercept
        self.along = ratio(self.level * self.row_steps, self.level**2 @ self.row_steps)
        #: How far β moves for a move of θ.
        self.balance = float(problem.lam_max or 1.0)
        self.theta = np.zeros((3, design.n))
        self.work_on(np.ones(design.p, dtype=bool), np.zeros(design.p))

    def answer(self) -> tuple[Floats, Floats]:
        beta = np.zeros(len(self.chosen))
        beta[self.order] = self.beta[2]
        return beta, self.theta[2]

    def work_on(self, near: Mask, beta: Floats) -> None:
        """Restart on these columns, and the blocks that β uses."""
        penalty = self.problem.penalty
        order, starts = penalty.blocks()[:2]  # type: ignore[index]
        wanted = np.logical_or.reduceat((near | (beta != 0))[order], starts[:-1])
        self.chosen = np.empty(len(near), dtype=bool)
        self.chosen[order] = wanted.repeat(np.diff(starts))
        columns = np.flatnonzero(self.chosen)
        self.blocks: Blocks = penalty.restrict(columns).blocks()  # type: ignore[assignment]
        self.order, sizes = columns[self.blocks.columns], np.diff(self.blocks.starts)
        squares = self.problem.design.lengths[self.order] ** 2
        steps = sizes / np.add.reduceat(squares, self.blocks.starts[:-1])
        part, self.steps = self.matrix[:, self.order], steps.repeat(sizes)
        indices = (each.astype(np.uint32) for each in (part.indptr, part.indices))
        self.columns = _Columns(*indices, part.data, steps)  # type: ignore[call-arg, arg-type]
        self.norm, self.beta = self._norm(part), np.tile(beta[self.order], (3, 1))
        self._restart()

    def advance(self, done: int) -> float:
        """Take some steps, and say how far the last one was from standing still."""
        primal, dual = self.balance / self.norm, self.row_steps / (self.balance * self.norm)
        state = self.beta, self.theta, self.age, self.fitted, self.level, self.along
        moves = _steps(self.columns, self.blocks, primal, dual, *state)
        self.age += STRIDE
        miss, size = float(np.sqrt(moves.sum())), self.theta[2] ** 2 @ (1 / dual)
        error = max(moves[0] / size, moves[1] / (self.fitted**2 @ dual)) ** 0.5
        self.first = self.first or miss
        stalled = self.last < miss < 0.8 * self.first
        self.last = miss
        if stalled or miss < 0.2 * self.first or self.age > 0.36 * done:
            far = (self.beta[2] - self.beta[1]) ** 2 @ (1 / self.steps)
            far = ratio(far, (self.theta[2] - self.theta[1]) ** 2 @ (1 / self.row_steps)) ** 0.5
            self.balance = float(self.balance * far) ** 0.5 or self.balance
            self._restart()
        return error

    def _restart(self) -> None:
        self.beta[:2], self.theta[:2] = self.beta[2], self.theta[2]
        self.age, self.first, self.last = 0, 0.0, np.inf

    def _norm(self, part: sparse.csc_array) -> float:
        """Of the centred columns, in the units of the steps, with room for its error."""
        roots = np.sqrt(self.row_steps)

        def there_and_back(u: Floats) -> Floats:
            image = part @ (
                self.steps * ((roots * u - self.along * (self.level @ (roots * u))) @ part)
            )
            return roots * (image - self.level * (self.along @ image))

        square = LinearOperator((len(roots),) * 2, there_and_back, dtype=float)
        start = np.random.default_rng(0).normal(size=len(roots))
        return 1.02 * float(eigsh(square, 1, v0=start, tol=0.01)[0][0]) ** 0.5


@njit(cache=True, nogil=True, fastmath={"contract", "nnan", "nsz"}, error_model="numpy")
def _steps(
    columns: _Columns,
    blocks: Blocks,
    primal: float,
    dual: Floats,
    beta: Floats,
    theta: Floats,
    age: int,
    fitted: Floats,
    level: Floats,
    along: Floats,
) -> Floats:
    """In place. Returns the last step's squared lengths in β and in θ, over the step sizes."""
    (starts, rows, values, steps), moves = columns, np.zeros(2)
    point, anchor, new, prices, residual = beta[0], beta[1], beta[2], theta[0], fitted.copy()
    for count in range(age + 1, age + 1 + STRIDE):
        share, moved, mean = count / (count + 1), 0.0, 0.0
        for block in range(len(steps)):
            step, square = primal * steps[block], 0.0
            members = range(np.uintp(blocks.starts[block]), np.uintp(blocks.starts[block + 1]))
            for j in members:
                pull = 0.0
                for entry in range(starts[j], starts[j + 1]):
                    pull += values[entry] * prices[rows[entry]]
                free, kink = point[j] + step * pull, step * blocks.l1[j]
                new[j] = (free - max(min(free, kink), -kink)) / (1 + step * blocks.l2[j])
                square += new[j] ** 2
            weight = step * blocks.weights[block]
            shrink = max(1 - weight / np.sqrt(square), 0.0) if weight * square > 0 else 1.0
            for j in members:
                new[j] *= shrink
                moved += (new[j] - point[j]) ** 2 / step
                reflected = 2 * new[j] - point[j]
                if reflected != 0:
                    for entry in range(starts[j], starts[j + 1]):
                        residual[rows[entry]] -= values[entry] * reflected
                point[j] = anchor[j] + share * (reflected - anchor[j])
        for i in range(len(fitted)):
            mean += along[i] * (residual[i] + prices[i] / dual[i])
        moves[0], moves[1] = moved, 0.0
        for i in range(len(fitted)):
            change, residual[i] = dual[i] * (residual[i] - mean * level[i]), fitted[i]
            moves[1] += change**2 / dual[i]
            theta[2, i] = prices[i] + change
            prices[i] = theta[1, i] + share * (prices[i] + 2 * change - theta[1, i])
    return moves
