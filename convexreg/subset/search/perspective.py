"""The perspective relaxation: a lower bound that knows how few columns may be chosen.

Split the free block of the Gram matrix as Q + D, with Q positive semidefinite and D diagonal. A
ridge term is such a D, and a well-conditioned design has one to spare. For any point w, with
g = X'y − Qw, every subset S has

    RSS(S) ≥ y'y − w'Qw − Σ_{j in S} gⱼ²/Dⱼ = base − the sum of its groups' scores.

So the r best scores bound all subsets of r groups. A better w only tightens this: nothing
depends on convergence.
"""

import numpy as np
from scipy.linalg import lapack

from convexreg.subset.search.data import kernel, part
from convexreg.subset.search.matrices import padded
from convexreg.subset.search.node import POINT, SPARE

MIN_SPARE = 0.012  # below this share of the diagonal, the inverse alone prunes faster


def spare_diagonal(gram: np.ndarray) -> np.ndarray:
    """A large D that leaves `gram` (a lower triangle) − D positive definite; else zeros."""
    factor, singular = lapack.dpotrf(gram, lower=True)
    if singular:
        return np.zeros(len(gram))
    inverse = lapack.dpotri(factor, lower=True)[0]
    unexplained = 1 / inverse.diagonal()
    correlations = inverse * np.sqrt(np.outer(unexplained, unexplained))
    linked = (
        np.tril(correlations, -1) != 0
    )  # a column orthogonal to all the others can spare it all
    crowding = np.where(
        linked.any(axis=0) | linked.any(axis=1), np.linalg.eigvalsh(correlations)[-1], 1
    )
    return 0.99 * unexplained / crowding


@kernel
def set_slopes(gram: np.ndarray, tags: np.ndarray, count: int, slopes: np.ndarray) -> None:
    """slopes = gram[0] − gram·point, which `descend` then keeps true."""
    width = padded(count)
    for i in range(width):
        slopes[i] = gram[0, i]
    for j in range(1, count):
        weight = tags[POINT, j]
        if weight != 0:
            for i in range(width):
                slopes[i] -= weight * gram[j, i]


@kernel
def descend(
    gram: np.ndarray,
    tags: np.ndarray,
    edges: np.ndarray,
    slopes: np.ndarray,
    level: float,
    room: int,
) -> float:
    """One sweep of block descent on the relaxation in which a whole group costs level².

    Return the level at which about `room` groups' worth would be in use.
    """
    width = padded(edges[-1])
    used = give = 0.0  # `give` is how fast `used` falls as the level rises
    for g in range(len(edges) - 1):
        first, stop = edges[g], edges[g + 1]
        spare = tags[SPARE, first]
        stiffness = spare * (1 + 1e-9)  # Gershgorin's bound on the group's block of Q + D
        for j in range(first, stop):
            total = 0.0
            for i in range(first, stop):
                total += abs(gram[j, i])
            stiffness = total if total > stiffness else stiffness
        pull = 0.0
        for j in range(first, stop):
            target = slopes[j] + stiffness * tags[POINT, j]
            pull += target * target
        shrink = 0.0
        if pull > level * level * spare:
            shrink = (1 - level * np.sqrt(spare / pull)) / (stiffness - spare)
            if shrink * stiffness < 1:
                give += spare / (stiffness - spare)
                used += shrink * np.sqrt(spare * pull) / level
            else:
                shrink = 1 / stiffness
                used += 1
        for j in range(first, stop):
            old = tags[POINT, j]
            tags[POINT, j] = shrink * (slopes[j] + stiffness * old)
            step = tags[POINT, j] - old
            if step != 0:
                for i in range(width):
                    slopes[i] -= step * gram[j, i]
    return level * (used + give + 1) / (room + give + 1)


@part
def score(tags: np.ndarray, edges: np.ndarray, slopes: np.ndarray, scores: np.ndarray) -> float:
    """Fill in each group's score at the current point, and return the base."""
    base = slopes[0]
    for g in range(len(edges) - 1):
        total = 0.0
        for j in range(edges[g], edges[g + 1]):
            slope = slopes[j] + tags[SPARE, j] * tags[POINT, j]
            base += tags[POINT, j] * slope
            total += slope * slope
        scores[g] = total / tags[SPARE, edges[g]]
    return base


@part
def raise_lower_bounds(
    lower_bounds: np.ndarray, limits: np.ndarray, base: float, top: np.ndarray
) -> float:
    """Apply the bound with the `top` scores. Entry r of the arrays is for r more groups.

    Return the score up to which a group can be in no subset that beats its limit.
    """
    cutoff = np.inf
    for r in range(1, len(top) + 1):
        if base - top[r - 1] > lower_bounds[r]:
            lower_bounds[r] = base - top[r - 1]
        if lower_bounds[r] < limits[r] and base - limits[r] < cutoff:
            cutoff = base - limits[r]
        base -= top[r - 1]
    return cutoff
