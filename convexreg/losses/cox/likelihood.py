"""The negative log partial likelihood, by passes forwards and back over the risk sets.

Each sum is held as exp(top)·total, where top is the largest η in it, so none overflows or vanishes.
An edge's share is its part of the sum that it enters. Each event's weight flows back from its risk
set by those shares, and what reaches a row is its expected number of events.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy import sparse

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Matrix, selection
from convexreg.design.survival import Times
from convexreg.design.timeline import Timeline
from convexreg.jit import njit
from convexreg.losses.cox.risk_sets import RiskSets
from convexreg.losses.smooth import Likelihood

#: So many entries of the Hessian's square root are held at a time, and stay in the cache.
PIECE_ENTRIES = 200_000
#: Smaller factors count as 0 in float32, where their products would be subnormal and slow.
NEGLIGIBLE = 1e-12


class PartialLikelihood(Likelihood):
    """Σ over the events of w·(ln Σⱼ wⱼ·exp(ηⱼ) − η), where j runs over the rows at risk."""

    def __init__(self, y: Times, weights: Floats, efron: bool) -> None:
        self.line = line = Timeline.of(y)
        self.sets = sets = RiskSets.of(line, weights, efron)
        self.observed, mean = weights * y["event"], "mᵢ" if efron else "wᵢ"
        self.definitions = (
            (f"f(η) = Σᵢ ({mean}·ln Σⱼ Rᵢⱼ·wⱼ·exp(ηⱼ) − wᵢ·ηᵢ)", "over the events"),
            ("Rᵢⱼ = 1 or 0", "whether row j is at risk at event i"),
            *[("Rᵢⱼ = 1 − l/d", "among d tied events, from l = 0; m is their mean w")] * efron,
        )
        # In the saturated model, each risk set is nothing but its events.
        failing = np.bincount(line.when, sets.event_weights)[line.when]
        self.least = float(sets.powers @ np.log(failing * (line.remaining if efron else 1.0)))

    def values(self, etas: Floats) -> Floats:
        return _values(self.sets, np.ascontiguousarray(etas))

    def residuals(self, etas: Floats) -> Floats:
        """The martingale residuals, times the weights."""
        return self.observed - self.curvatures(etas)

    def curvatures(self, etas: Floats) -> Floats:
        """Each row's expected number of events. The Hessian is below that diagonal matrix."""
        return _expected(self.sets, np.ascontiguousarray(etas))

    def hessian_at(self, eta: Floats) -> Callable[[Floats], Floats]:
        shares = _sums(self.sets, np.ascontiguousarray(eta))[2]
        flows = _flows(self.sets, shares, len(eta))
        return lambda moves: _hessian_product(self.sets, shares, flows, np.ascontiguousarray(moves))

    def rough_hessian(self, eta: Floats, columns: Floats) -> Floats:
        """The Gram matrix of a square root, which is taken a few sums at a time."""
        sets, width = self.sets, columns.shape[1]
        *factors, largest = _root_factors(sets, np.ascontiguousarray(eta))
        means = np.empty((len(sets.starts) - 1, width), columns.dtype)
        edges = np.arange(0, len(sets.sources), max(PIECE_ENTRIES // width, 4 * width))
        cuts = np.unique(np.append(np.searchsorted(sets.starts, edges), len(means)))
        gram = np.zeros((width, width))
        for first, end in pairwise(cuts):
            root = _root(sets, *factors, columns, means, first, end)
            gram += root.T @ root
        return gram * largest

    def scores(self, eta: Floats, moves: Floats) -> Floats:
        """The score residuals (Lin and Wei 1989). Tied events share their risk sets' mean."""
        sets, moves = self.sets, np.ascontiguousarray(moves)
        shares, when = _sums(sets, np.ascontiguousarray(eta))[2], self.line.when
        scores = -self.hessian_product(eta, moves)
        for row, move in zip(scores, moves, strict=True):
            sums = np.bincount(when, _means(sets, shares, move)[sets.denominators])
            means = sums[when] / np.bincount(when)[when]
            row[sets.events] += sets.event_weights * (move[sets.events] - means)
        return scores

    def log_hazards(self, eta: Floats) -> Floats:
        """The log of the step that the cumulative hazard at η = 0 takes at each event time."""
        tops, totals, _ = _sums(self.sets, np.ascontiguousarray(eta))
        nodes, when = self.sets.denominators, self.line.when
        steps = np.log(self.sets.powers / totals[nodes]) - tops[nodes]
        return np.logaddexp.reduceat(steps, np.flatnonzero(np.diff(when, prepend=-1)))

    def expression(self, eta: cp.Expression) -> cp.Expression:
        """With a variable that bounds the log of each sum, and an exponential cone for each edge.

        It is f once those variables are minimized over, as they are in any problem that holds it.
        """
        sets, targets = self.sets, self.sets.targets()
        tops, totals, _ = _sums(sets, np.zeros(eta.size))
        # Each log is measured from its value at η = 0, which keeps the cones well scaled.
        logs, n = cp.Variable(len(tops) - eta.size, name="log_risk"), eta.size
        steps = self._steps() @ cp.hstack([eta, logs])
        shares = sets.factors * totals[sets.sources] / totals[n + targets]
        within = selection(targets, logs.size, shares).T @ cp.exp(-steps) <= 1
        value = sets.powers @ (logs[sets.denominators - n] + np.log(totals[sets.denominators]))
        return value - self.observed @ eta + cp.transforms.indicator([within])

    def recession(self) -> tuple[Matrix, Matrix]:
        """Each event's η must be the largest in its risk set, which a further column bounds."""
        steps, sets = self._steps(), self.sets
        width = steps.shape[1]
        leads = selection(sets.events, width) - selection(sets.denominators, width)
        return sparse.vstack([steps, leads], format="csr"), sparse.csr_array((0, width))

    def _steps(self) -> Matrix:
        """From a value at each node to its rise along each edge."""
        n = len(self.observed)
        width = n + len(self.sets.starts) - 1
        return selection(n + self.sets.targets(), width) - selection(self.sets.sources, width)


@njit(cache=True, error_model="numpy")
def _sums(sets: RiskSets, eta: Floats) -> tuple[Floats, Floats, Floats]:
    """Each node's top and total, and each edge's share."""
    n, starts, sources, factors = len(eta), sets.starts, sets.sources, sets.factors
    tops, totals = np.empty(n + len(starts) - 1), np.ones(n + len(starts) - 1)
    shares = np.empty(len(sources))
    for row in range(n):
        tops[row] = eta[row]
    for k in range(len(starts) - 1):
        top, total = -np.inf, 0.0
        for edge in range(starts[k], starts[k + 1]):
            top = max(top, tops[sources[edge]])
        for edge in range(starts[k], starts[k + 1]):
            below = tops[sources[edge]] - top
            shares[edge] = factors[edge] * totals[sources[edge]] * (np.exp(below) if below else 1.0)
            total += shares[edge]
        for edge in range(starts[k], starts[k + 1]):
            shares[edge] /= total
        tops[n + k], totals[n + k] = top, total
    return tops, totals, shares


@njit(cache=True)
def _flows(sets: RiskSets, shares: Floats, n: int) -> Floats:
    """How much of the events' weight passes through each node."""
    starts, sources = sets.starts, sets.sources
    flows = np.zeros(n + len(starts) - 1)
    for event in range(len(sets.events)):
        flows[sets.denominators[event]] += sets.powers[event]
    for k in range(len(starts) - 2, -1, -1):
        for edge in range(starts[k], starts[k + 1]):
            flows[sources[edge]] += shares[edge] * flows[n + k]
    return flows


@njit(cache=True)
def _values(sets: RiskSets, etas: Floats) -> Floats:
    values = np.zeros(len(etas))
    for point in range(len(etas)):
        tops, totals, _ = _sums(sets, etas[point])
        for event in range(len(sets.events)):
            node = sets.denominators[event]
            behind = sets.event_weights[event] * (tops[node] - tops[sets.events[event]])
            values[point] += behind + sets.powers[event] * np.log(totals[node])
    return values


@njit(cache=True)
def _expected(sets: RiskSets, etas: Floats) -> Floats:
    expected, n = np.empty(etas.shape), etas.shape[1]
    for point in range(len(etas)):
        flows = _flows(sets, _sums(sets, etas[point])[2], n)
        for row in range(n):
            expected[point, row] = flows[row]
    return expected


@njit(cache=True)
def _means(sets: RiskSets, shares: Floats, move: Floats) -> Floats:
    """At each node, the mean of the rows' moves by their shares of its sum."""
    n, starts, sources = len(move), sets.starts, sets.sources
    means = np.empty(n + len(starts) - 1)
    for row in range(n):
        means[row] = move[row]
    for k in range(len(starts) - 1):
        mean = 0.0
        for edge in range(starts[k], starts[k + 1]):
            mean += shares[edge] * means[sources[edge]]
        means[n + k] = mean
    return means


@njit(cache=True)
def _hessian_product(sets: RiskSets, shares: Floats, flows: Floats, moves: Floats) -> Floats:
    """How the flows change: a share grows as far as its source's mean move exceeds its target's."""
    n, starts, sources, products = moves.shape[1], sets.starts, sets.sources, np.empty(moves.shape)
    for move in range(len(moves)):
        changes, means = np.zeros(len(flows)), _means(sets, shares, moves[move])
        for k in range(len(starts) - 2, -1, -1):
            for edge in range(starts[k], starts[k + 1]):
                gain = flows[n + k] * (means[sources[edge]] - means[n + k])
                changes[sources[edge]] += shares[edge] * (changes[n + k] + gain)
        for row in range(n):
            products[move, row] = changes[row]
    return products


@njit(cache=True, error_model="numpy")
def _root_factors(sets: RiskSets, eta: Floats) -> tuple[np.ndarray, np.ndarray, float]:
    """For each edge: how far it moves its sum's mean, and its scale in the root; and a factor."""
    n, starts, shares = len(eta), sets.starts, _sums(sets, eta)[2]
    flows, largest = _flows(sets, shares, n), 1e-300
    for flow in flows:
        largest = max(largest, flow)
    steps, scales = np.zeros(len(shares), np.float32), np.zeros(len(shares), np.float32)
    for k in range(len(starts) - 1):
        before = 0.0
        for edge in range(starts[k], starts[k + 1]):
            step = shares[edge] / (before + shares[edge]) if shares[edge] else 0.0
            scale = np.sqrt(flows[n + k] / largest * before * step)
            steps[edge], scales[edge] = step * (step > NEGLIGIBLE), scale * (scale > NEGLIGIBLE)
            before += shares[edge]
    return steps, scales, largest


@njit(cache=True, fastmath={"contract"})
def _root(
    sets: RiskSets,
    steps: Floats,
    scales: Floats,
    columns: Floats,
    means: Floats,
    first: int,
    end: int,
) -> Floats:
    """The rows for these sums, whose means are filled in.

    The Hessian adds up the columns' covariances in the risk sets, and so, by the law of total
    variance, those between the parts of each sum. Each further part is one of Welford's updates.
    """
    (n, width), starts, sources = columns.shape, sets.starts, sets.sources
    root, count = np.empty((starts[end] - starts[first] - (end - first), width), means.dtype), 0
    for k in range(first, end):
        mean = means[k]
        for edge in range(starts[k], starts[k + 1]):
            source, step, scale = sources[edge], steps[edge], scales[edge]
            part = columns[source] if source < n else means[source - n]
            if edge == starts[k]:
                for j in range(width):
                    mean[j] = part[j]
                continue
            row, count = root[count], count + 1
            for j in range(width):
                apart = part[j] - mean[j]
                row[j], mean[j] = scale * apart, mean[j] + step * apart
    return root
