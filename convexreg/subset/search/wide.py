"""One step of the search for a subtree with too many free columns to hold their Gram matrix.

It bounds, screens and splits the subtree, until the pieces are narrow enough for the tree.
"""

from itertools import combinations

import numpy as np

from convexreg.subset.search.data import SearchData, gram_of, residual_on
from convexreg.subset.search.incumbents import Incumbents
from convexreg.subset.search.matrices import LANES
from convexreg.subset.search.node import POINT, SPARE, TAGS, open_room
from convexreg.subset.search.perspective import descend, raise_lower_bounds, set_slopes
from convexreg.subset.search.subtrees import Outcome, Subtree, free_edges

ROUNDS = 5  # of growing the working set
SWEEPS = 20  # in each round
MAX_REFUSALS = 6  # after this many, the relaxation is given up for enumeration
MAX_WORKING = 1500  # columns


def split(
    data: SearchData,
    incumbents: Incumbents,
    subtree: Subtree,
    price: float,
    relax: bool,
    narrow: int,
) -> Outcome:
    """What replaces `subtree`. `narrow` is the most free columns that the tree takes."""
    work = 4 * data.vectors.size
    if relax:
        subtree = _bound_and_screen(data, incumbents, subtree, price)
        work *= ROUNDS
    edges = free_edges(data, subtree.free)
    room = open_room(subtree.lower_bounds, incumbents.limits, subtree.size, max(len(edges) - 1, 0))
    if room == 0 or len(subtree.free) <= narrow:
        return Outcome([subtree] if room else [], 1, work)
    # One or two more groups lie within one or two slices of the free columns.
    stride = min(256 * room**2, narrow // 2) // np.diff(edges).max()
    if room <= 2 and stride > 0 and (not relax or subtree.refusals >= MAX_REFUSALS):
        slices = np.split(subtree.free, edges[stride:-1:stride])
        pieces = [np.concatenate(some) for some in combinations(slices, room)]
        return Outcome([subtree._replace(free=free, point=None) for free in pieces], 1, work)
    return Outcome(_branch(data, incumbents, subtree, edges, room), 1, work)


def _branch(
    data: SearchData, incumbents: Incumbents, subtree: Subtree, edges: np.ndarray, room: int
) -> list[Subtree]:
    """Bar the strongest group; or choose it and bar the next; and so on, while they lead."""
    strengths = subtree.point
    if strengths is None:
        residual = residual_on(data, subtree.chosen, 0)[0][: data.vectors.shape[1]]
        strengths = (data.vectors @ residual)[subtree.free]
    order = np.argsort(-np.add.reduceat(strengths**2, edges[:-1]))[:room]
    # The bound can close no node that still holds the best subset: go straight past those.
    size = incumbents.winners.max()
    leading = np.isin(data.group_of[subtree.free[edges[order]]], incumbents.members[size, 0, :size])
    subtrees = []
    for group in data.group_of[subtree.free[edges[order[: max(1, np.cumprod(leading).sum())]]]]:
        inside = data.group_of[subtree.free] == group
        barred = _restrict(subtree, ~inside)
        subtrees.append(barred._replace(refusals=subtree.refusals + 1))
        chosen = np.concatenate((subtree.chosen, subtree.free[inside]))
        subtree = barred._replace(chosen=chosen, size=subtree.size + 1, refusals=0)
    return [*subtrees, subtree]


def _restrict(subtree: Subtree, kept: np.ndarray) -> Subtree:
    point = None if subtree.point is None else subtree.point[kept]
    return subtree._replace(free=subtree.free[kept], point=point)


def _bound_and_screen(
    data: SearchData, incumbents: Incumbents, subtree: Subtree, price: float
) -> Subtree:
    """Solve the perspective relaxation on a growing working set, and bar what it rules out."""
    point = np.zeros(len(subtree.free)) if subtree.point is None else subtree.point.copy()
    lower_bounds, limits, size, level = (
        subtree.lower_bounds,
        incumbents.limits,
        subtree.size,
        subtree.level,
    )
    edges = free_edges(data, subtree.free)
    widths = np.diff(edges)
    room = open_room(lower_bounds, limits, size, len(widths))
    working = np.add.reduceat(point**2, edges[:-1]) > 0
    useful = np.ones(len(widths), bool)
    for _ in range(ROUNDS):
        inside = np.repeat(working, widths)
        point[inside], level, residual = _relax(
            data, subtree.chosen, subtree.free[inside], point[inside], level, 0 if price else room
        )
        # Any residual gives a valid bound, so rounding in the solve above does no harm.
        slopes = data.vectors @ residual
        base = (
            2 * slopes[0] - residual @ residual - np.sum(slopes[subtree.chosen] ** 2) / data.ridge
        )
        scores = np.add.reduceat(slopes[subtree.free] ** 2, edges[:-1]) / data.ridge
        order = np.argsort(-scores)
        useful &= scores > raise_lower_bounds(
            lower_bounds[size:], limits[size:], base, scores[order[:room]]
        )
        room = open_room(lower_bounds, limits, size, len(widths))
        level = level or np.sqrt(price or data.ridge * scores[order[0]] / len(residual) ** 2)
        active = np.add.reduceat(point**2, edges[:-1]) > 0
        wanted = order[(scores[order] > level**2) & ~active[order]]
        space = min(MAX_WORKING - widths[active].sum(), 100 + widths[active].sum())
        wanted = wanted[np.cumsum(widths[wanted]) <= space]
        if room == 0 or len(wanted) == 0:
            break
        working = active
        working[wanted] = True
    return _restrict(subtree._replace(point=point, level=level), np.repeat(useful, widths))


def _relax(
    data: SearchData,
    chosen: np.ndarray,
    free: np.ndarray,
    point: np.ndarray,
    level: float,
    room: int,
) -> tuple[np.ndarray, float, np.ndarray]:
    """Improve `point` on the columns `free`. Return it, the level and the residual.

    With `room` 0 the level stays as it is.
    """
    rows, count = np.concatenate(([0], free, chosen)), len(free) + 1
    whole = gram_of(data, rows)
    on_chosen = np.linalg.solve(whole[count:, count:], whole[count:, :count])
    gram = np.zeros((count, count + LANES))
    gram[:, :count] = whole[:count, :count] - whole[:count, count:] @ on_chosen
    tags, slopes = np.zeros((len(TAGS), count)), np.empty(count + LANES)
    tags[SPARE], tags[POINT, 1:] = data.ridge, point
    edges = free_edges(data, free) + 1
    set_slopes(gram, tags, count, slopes)
    for _ in range(SWEEPS if len(free) else 0):
        balanced = descend(gram, tags, edges, slopes, level, room)
        level = balanced if room else level
    weights = np.concatenate(([1], -tags[POINT, 1:]))
    residual = np.concatenate((weights, -on_chosen @ weights)) @ data.vectors[rows]
    return tags[POINT, 1:], level, residual
