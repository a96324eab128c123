"""The lasso of each column on all the others.

Each is a scaled lasso (Sun and Zhang 2012): its λ is `level` times the length of its own residual,
so `level` bounds that residual's correlation with every other column. A block of them is solved on
working sets, and checked against all the columns in one matrix product. That product is what
fitting them one at a time would spend most of its time on.
"""

from __future__ import annotations

import numpy as np
from tqdm.auto import tqdm

from convexreg.arrays import Floats, Indices
from convexreg.jit import njit

BLOCK, SPARE_COLUMNS = 128, 48
# Any residual gives a valid standard error, and an inexact one only a looser bound on the bias.
TOLERANCE, MAX_SWEEPS, MAX_ROUNDS = 1e-4, 2000, 30
# λ stops falling at this length of the residual, so that a column which others span keeps one.
SHORTEST = 0.01


def nodewise_level(n: int, p: int) -> float:
    """Half the universal level √(2·ln p / n), which buys less bias with a little variance."""
    return float(np.sqrt(np.log(p) / (2 * n)))


def nodewise_residuals(columns: Floats, level: float) -> Floats:
    """A row for each row of `columns`, all of which have length 1."""
    residuals = columns.copy()
    with tqdm(total=len(columns), desc="nodewise lassos", delay=0.5) as progress:
        for first in range(0, len(columns), BLOCK):
            nodes = np.arange(first, min(first + BLOCK, len(columns)))
            _solve_block(columns, nodes, level, residuals)
            progress.update(len(nodes))
    return residuals


def _solve_block(columns: Floats, nodes: Indices, level: float, residuals: Floats) -> None:
    sets, betas = np.zeros((len(nodes), 0), np.intp), np.zeros((len(nodes), 0))
    for _ in range(MAX_ROUNDS):
        own, rows = residuals[nodes], np.arange(len(nodes))[:, None]
        scores = np.abs(own @ columns.T)
        scores[rows, nodes[:, None]] = -1.0
        inside, scores[rows, sets] = scores[rows, sets], 0.0
        lams = level * np.maximum(np.linalg.norm(own, axis=1), SHORTEST)
        if not (unsolved := scores.max(axis=1) > lams * (1 + TOLERANCE)).any():
            return
        scores[rows, sets] = np.where(betas != 0, np.inf, inside)
        nodes, scores, betas = nodes[unsolved], scores[unsolved], betas[unsolved]
        size = min(np.count_nonzero(betas, axis=1).max() + SPARE_COLUMNS, len(columns) - 1)
        before, sets = sets[unsolved], np.argpartition(scores, -size, axis=1)[:, -size:].copy()
        betas = _descend(columns, nodes, sets, before, betas, level, residuals)


@njit(cache=True, fastmath=True)
def _descend(
    columns: Floats,
    nodes: Indices,
    sets: Indices,
    before: Indices,
    starts: Floats,
    level: float,
    residuals: Floats,
) -> Floats:
    """Coordinate descent on each node's working set, from its `starts` on the set `before`."""
    size, n = sets.shape[1], columns.shape[1]
    betas, gram, correlations = np.zeros(sets.shape), np.empty((size, size)), np.empty(size)
    for row in range(len(nodes)):
        chosen, beta, residual = sets[row], betas[row], residuals[nodes[row]]
        for j in range(size):
            correlations[j], gram[j, j] = _dot(columns[chosen[j]], residual), 0.0
            for old in range(before.shape[1]):
                beta[j] += starts[row, old] * (before[row, old] == chosen[j])
        start, squares = beta.copy(), _dot(residual, residual)
        for _ in range(MAX_SWEEPS):
            lam, moved = level * np.sqrt(max(squares, SHORTEST**2)), 0.0
            for j in range(size):
                free = beta[j] + correlations[j]
                step = np.copysign(max(abs(free) - lam, 0.0), free) - beta[j]
                if step == 0:
                    continue
                if gram[j, j] == 0:  # few columns ever move, so a row waits until it is needed
                    for k in range(size):
                        gram[j, k] = _dot(columns[chosen[j]], columns[chosen[k]])
                squares -= step * (2 * correlations[j] - step)
                beta[j], moved = beta[j] + step, max(moved, abs(step))
                for k in range(size):
                    correlations[k] -= step * gram[j, k]
            if moved <= TOLERANCE * lam:
                break
        for j in range(size):
            for i in range(n if beta[j] != start[j] else 0):
                residual[i] -= (beta[j] - start[j]) * columns[chosen[j], i]
    return betas


@njit(cache=True, fastmath=True)
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total
