"""The face that an optimum lies on: its exact zeros and ties, and the other optima."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from convexreg.arrays import Floats
from convexreg.atoms import AtomSum, Kinks
from convexreg.model import Part
from convexreg.solvers.newton.multipliers import Iterate, Scales
from convexreg.tolerances import ROUNDING

# A constraint whose push is below this share of the loss's has no multiplier.
NO_PUSH = 1e-9


def snapped(x: Floats, parts: list[Part], scales: Scales) -> Floats:
    """x, with the kinks that it meets to rounding met exactly, where they fix or fuse entries."""
    fixed, pairs = np.full(len(x), np.nan), [np.zeros((0, 2), np.intp)]
    # Where the null fit is only just optimal, all of x is y's rounding.
    faint = np.linalg.norm(x * scales.lengths) <= ROUNDING * scales.norm
    sizes = scales.sizes(x) + faint * 4 * scales.norm / scales.lengths
    for atom in (atom for part in parts for atom in part.function.atoms):
        x = atom.with_ties(x, noise := ROUNDING / 4 * atom.terms(sizes))
        met = atom.kinked(atom.argument(x), noise)
        first, second, values = atom.simple_rows
        single, fusing = met & (first >= 0) & (second < 0), met & (second >= 0)
        fixed[first[single]] = values[single]
        pairs.append(np.column_stack([first[fusing], second[fusing]]))
    if not len(links := np.vstack(pairs)):
        return np.where(np.isnan(fixed), x, fixed)
    graph = sparse.coo_array((np.ones(len(links)), tuple(links.T)), shape=(len(x), len(x)))
    clusters, weights = connected_components(graph, directed=False)[1], scales.lengths**2
    # Averaging the differences from one member keeps the digits of a large common level.
    levels = np.empty(clusters.max() + 1)
    levels[clusters] = x
    levels += np.bincount(clusters, weights * (x - levels[clusters])) / np.bincount(
        clusters, weights
    )
    levels[clusters[~np.isnan(fixed)]] = fixed[~np.isnan(fixed)]
    return levels[clusters]


def optimal_set(parts: list[Part], point: Iterate, scales: Scales) -> list[Part]:
    """Constraints that hold x among the optima: those for which the point's duals stay optimal."""
    held = []
    for part, price, duals in zip(parts, point.prices, point.duals, strict=True):
        if price == 0:
            held += [part] * (part.form == "t")
            continue
        for atom, dual in zip(part.function.atoms, duals, strict=True):
            v = atom.argument(point.x)
            pushes = np.abs(dual) * atom.terms(1 / scales.lengths) - np.abs(dual * atom.offset)
            if isinstance(atom, Kinks):
                dual = dual * (pushes > NO_PUSH * scales.curvature * scales.norm)
            held.append(Part(AtomSum((atom.optimal_set(v, dual / price),))))
        if part.form == "t":  # a budget with a multiplier stays spent
            normal = np.zeros((1, len(point.x)))
            for atom, dual in zip(part.function.atoms, duals, strict=True):
                normal[0, : atom.matrix.shape[1]] += dual @ atom.matrix
            held.append(Part(AtomSum((Kinks.constraints(normal, normal @ point.x, True),))))
    return held
