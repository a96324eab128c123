"""The sorted ℓ1 norm on a Gram matrix, by an active-set method on its clusters.

A round splits the clusters whose members pull apart, and takes Newton steps that merge those that
meet. It ends at the optimum of a face, lower than the last, so the rounds are finite. Each needs
a Cholesky factor, so accelerated proximal gradient steps first find most of the order.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg.lapack import dpotrf

from convexreg.arrays import EPSILON, Floats, Indices
from convexreg.atoms.pooling import Clusters, expand, pool, split
from convexreg.errors import SolverError
from convexreg.jit import njit
from convexreg.model import Problem

MAX_ROUNDS = 500
#: The KKT residual, relative to λ, that counts as none.
TOLERANCE = 1e-12
#: Shares of the diagonal that keep a factor finite where clusters are dependent, the least first.
RIDGES = (1e-14, 1e-12, 1e-9, 1e-6)


class ClusterSet:
    """The state on some of the columns, as weights·β with the free columns eliminated."""

    def __init__(self, problem: Problem, columns: Indices, beta: Floats) -> None:
        assert problem.penalty.ranked is not None
        self.whole, (sequence, weights) = len(columns) == problem.design.p, problem.penalty.ranked
        self.design = design = problem.design if self.whole else problem.design.restrict(columns)
        self.columns, self.undo, self.sweeps = columns, np.arange(len(columns)), 0
        self.used, self.free = np.flatnonzero(weights[columns]), weights[columns] == 0
        self.sequence, self.weights = sequence[: len(self.used)], weights[columns[self.used]]
        gram, xty = design.gram(), design.xty
        if self.free.any():
            gram, xty = self._without_free(gram, xty)
        if (self.weights != 1).any():
            gram /= np.outer(self.weights, self.weights)
        self.gram, self.xty, self.y_norm = gram, xty / self.weights, problem.response_norm
        self.lengths = design.lengths[self.used] / self.weights
        self.beta = beta[columns[self.used]] * self.weights
        self.curvature = self.least_curvature = float(self.lengths.max(initial=0.0)) ** 2

    def solve(self, lams: Floats, previous: float) -> Floats:
        found, falls = np.empty((len(lams) + 1, len(self.used))), np.diff(lams, prepend=previous)
        found[0] = self.beta
        for point, lam in enumerate(lams.tolist() if len(self.used) else []):
            if point > 0 and abs(falls[point]) < 4 * abs(falls[point - 1]) < np.inf:
                trend = (self.beta - found[point - 1]) * (falls[point] / falls[point - 1])
                self.beta += trend * (self.beta != 0)  # carry on in the same direction
            self._converge(lam)
            found[point + 1] = self.beta
        betas = np.empty((len(lams), len(self.columns)))
        betas[:, self.used] = found[1:] / self.weights
        if self.free.any():
            betas[:, self.free] = self.free_fit[-1] - betas[:, self.used] @ self.free_fit[:-1]
        return betas

    def _without_free(self, gram: Floats, xty: Floats) -> tuple[Floats, Floats]:
        """The Schur complement. `free_fit` regresses the other columns, and y, on the free ones."""
        free, used, unit = self.free, self.used, self.design.inverse_norms[self.free]
        values, vectors = np.linalg.eigh(gram[np.ix_(free, free)] * unit * unit[:, None])
        kept = values > 10 * len(values) * EPSILON
        root = unit[:, None] * vectors[:, kept] / np.sqrt(values[kept])
        shared = np.vstack([gram[np.ix_(used, free)], xty[free]]) @ root
        self.free_fit, overlap = shared @ root.T, shared @ shared[:-1].T
        rest = gram[np.ix_(used, used)] - overlap[:-1]
        # Of a column in the span of the free ones only rounding is left, which may curve downward.
        terms = self.design.lengths[used] + np.abs(self.free_fit[:-1]) @ (1 / unit)
        live = rest.diagonal() > 10 * EPSILON * terms**2
        return rest * np.outer(live, live), (xty[used] - overlap[-1]) * live

    def _converge(self, lam: float) -> None:
        beta, gram, xty, sequence = self.beta, self.gram, self.xty, self.sequence
        # More steps than this cost more than the factors and merges that they save.
        budget = 4 + np.count_nonzero(beta) // 3
        curvature = max(0.8 * self.curvature, self.least_curvature)
        self.curvature, steps = _accelerate(gram, xty, sequence, lam, beta, curvature, int(budget))
        self.sweeps += steps
        for rounds in range(MAX_ROUNDS):
            rounding = EPSILON * (self.y_norm + float(np.abs(beta) @ self.lengths))
            correlations, noise = _correlations(gram, xty, beta), 2 * rounding * self.lengths
            fields, error = split(beta, correlations, sequence, lam, noise, noise)
            clusters = Clusters(*fields)
            if rounds and error <= TOLERANCE:
                return
            factor, self.sweeps = self._factor(clusters), self.sweeps + 1
            gain = _descend_on_face(factor, clusters, correlations, sequence, lam, beta)
            if not gain < np.inf:
                raise SolverError("the descent diverged")
            if gain <= rounding**2:
                return

    def _factor(self, clusters: Clusters) -> Floats:
        for ridge in RIDGES:
            matrix = _cluster_gram(self.gram, clusters, self.lengths, ridge)
            if (
                not len(matrix)
                or not dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)[1]
            ):
                return matrix
        raise SolverError("the Gram matrix is not positive semidefinite")


@njit(cache=True, fastmath={"contract"})
def _correlations(gram: Floats, xty: Floats, beta: Floats) -> Floats:
    """From the rows of the non-zero slopes, four at a time."""
    correlations, used, count = xty.copy(), np.zeros(len(beta) + 4, np.intp), 0
    slopes = np.zeros(len(used))
    for j in range(len(beta)):
        used[count], slopes[count] = j, beta[j]
        count += beta[j] != 0
    for k in range(0, count, 4):
        a, b, c, d = slopes[k], slopes[k + 1], slopes[k + 2], slopes[k + 3]
        w, x, y, z = gram[used[k]], gram[used[k + 1]], gram[used[k + 2]], gram[used[k + 3]]
        for i in range(len(beta)):
            correlations[i] -= a * w[i] + b * x[i] + c * y[i] + d * z[i]
    return correlations


@njit(cache=True, error_model="numpy")
def _accelerate(
    gram: Floats,
    xty: Floats,
    sequence: Floats,
    lam: float,
    beta: Floats,
    curvature: float,
    max_steps: int,
) -> tuple[float, int]:
    """FISTA with restarts, until the clusters settle. Returns its last curvature, and the steps."""
    correlations, new, nudge = _correlations(gram, xty, beta), beta.copy(), beta.copy()
    ahead, pull, run, settled, pattern = beta.copy(), correlations.copy(), 0, 0, 0
    order = np.arange(len(beta))
    for steps in range(1, max_steps + 1):
        for j in range(len(beta)):
            nudge[j] = pull[j] / curvature
        clusters = Clusters(*pool(ahead, nudge, sequence, lam / curvature, order)[0])
        expand(clusters, new)
        after, squares, bend, onward = _correlations(gram, xty, new), 0.0, 0.0, 0.0
        for j in range(len(beta)):
            move = new[j] - ahead[j]
            squares += move * move
            bend += move * (pull[j] - after[j])
            onward += move * (new[j] - beta[j])
        if bend > curvature * squares:
            curvature *= 1.5
            continue
        run = run + 1 if onward > 0 else 0
        momentum = run / (run + 3)
        for j in range(len(beta)):
            ahead[j] = new[j] + momentum * (new[j] - beta[j])
            pull[j] = after[j] + momentum * (after[j] - correlations[j])
            beta[j], correlations[j] = new[j], after[j]
        before, pattern = pattern, 0  # a checksum of each column's cluster
        for cluster in range(len(clusters.sizes)):
            for rank in range(clusters.starts[cluster], clusters.starts[cluster + 1]):
                pattern += (cluster + 1) * (clusters.members[rank] + 1) ** 2
        settled = settled + 1 if pattern == before else 0
        if settled > 1 + max_steps // 10:
            return curvature, steps
    return curvature, max_steps


@njit(cache=True, fastmath={"contract"})
def _cluster_gram(gram: Floats, clusters: Clusters, lengths: Floats, ridge: float) -> Floats:
    """The upper triangle of the Gram matrix of each cluster's signed sum of columns."""
    members, signs, starts, sizes = clusters
    matrix, row = np.zeros((len(sizes), len(sizes))), np.empty(len(gram))
    for cluster in range(len(sizes)):
        for i in range(len(row)):
            row[i] = 0.0
        for rank in range(starts[cluster], starts[cluster + 1]):
            j, sign = members[rank], signs[rank]
            matrix[cluster, cluster] += ridge * lengths[j] ** 2
            for i in range(len(row)):
                row[i] += sign * gram[j, i]
        for other in range(cluster, len(sizes)):
            total = 0.0
            for rank in range(starts[other], starts[other + 1]):
                total += signs[rank] * row[members[rank]]
            matrix[cluster, other] += total
    return matrix


@njit(cache=True, error_model="numpy", fastmath={"contract", "reassoc"})
def _descend_on_face(
    factor: Floats,
    clusters: Clusters,
    correlations: Floats,
    sequence: Floats,
    lam: float,
    beta: Floats,
) -> float:
    """Move β to the optimum of a face within that of the clusters. Returns the objective's fall."""
    members, signs, starts, sizes = clusters
    # The Hessian is factor' @ factor, and the negative gradient is factor' @ half.
    count, gain = len(sizes), 0.0
    half, step = np.zeros(count), np.empty(count)
    for k in range(count):
        for rank in range(starts[k], starts[k + 1]):
            half[k] += signs[rank] * correlations[members[rank]] - lam * sequence[rank]
        half[k] /= factor[k, k]
        value, entries, rest = half[k], factor[k, k + 1 :], half[k + 1 :]
        for i in range(len(entries)):
            rest[i] -= entries[i] * value
    while count:
        length, blocking, below, rate = 1.0, -1, 0.0, 0.0
        for k in range(count - 1, -1, -1):
            total, entries, rest = half[k], factor[k, k + 1 : count], step[k + 1 : count]
            for i in range(len(entries)):
                total -= entries[i] * rest[i]
            step[k] = total / factor[k, k]
            gap, closing = max(sizes[k] - below, 0.0), rate - step[k]
            if gap < length * closing:
                length, blocking = gap / closing, k
            below, rate = sizes[k], step[k]
        for k in range(count):
            sizes[k] += length * step[k]
            gain += length * (1 - length / 2) * half[k] ** 2
            half[k] *= 1 - length
        if blocking < 0:
            break
        count -= 1
        if blocking < count:  # otherwise the last cluster has reached 0
            _merge(factor, half, blocking, count)
            for k in range(blocking, count):
                sizes[k], starts[k + 1] = sizes[k + 1], starts[k + 2]
    expand(Clusters(members, signs, starts, sizes[:count]), beta)
    return gain


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def _merge(factor: Floats, half: Floats, first: int, count: int) -> None:
    """Add up two neighbouring columns, which leaves `count`, and rotate back to a triangle."""
    factor[first + 1, first] = 0.0
    for row in range(count + 1):
        if row <= first + 1:
            factor[row, first] += factor[row, first + 1]
        entries = factor[row, max(first + 1, row - 1) : count + 1]
        for i in range(len(entries) - 1):
            entries[i] = entries[i + 1]
    for k in range(first, count):
        upper, lower = factor[k, k:count], factor[k + 1, k:count]
        radius = np.hypot(upper[0], lower[0])
        cos, sin = upper[0] / radius, lower[0] / radius
        for i in range(len(upper)):
            upper[i], lower[i] = cos * upper[i] + sin * lower[i], cos * lower[i] - sin * upper[i]
        half[k], half[k + 1] = cos * half[k] + sin * half[k + 1], cos * half[k + 1] - sin * half[k]
