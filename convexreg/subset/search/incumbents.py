"""The best subsets found so far, and the RSS that another must beat to matter."""

from typing import NamedTuple

import numpy as np

from convexreg.subset.search.constrained import rss_of
from convexreg.subset.search.data import SearchData, kernel, part
from convexreg.subset.search.restrictions import Restrictions

TIE = 1e-12  # objectives within this share of the RSS are equal, and the smaller subset wins
MAX_ENTRIES = 10_000_000  # of `members`, which every running subtree copies
TINY = 1e-300  # lets a smaller exact fit replace a larger one


class Incumbents(NamedTuple):
    """Goal i is the least RSS + prices[i] × size over the subsets of at most caps[i] groups."""

    caps: np.ndarray
    prices: np.ndarray
    slack: float  # an improvement smaller than this is not looked for
    restrictions: Restrictions | None
    rss: np.ndarray  # [size, place], ascending in place; inf where empty
    members: np.ndarray  # [size, place, :size], the groups in ascending order
    limits: np.ndarray  # [size]: only an RSS below this can serve a goal
    winners: np.ndarray  # [goal]: the size of its best subset


def no_incumbents(
    caps: np.ndarray,
    prices: np.ndarray,
    slack: float,
    n_best: int,
    restrictions: Restrictions | None = None,
) -> Incumbents:
    """No incumbents yet. With `n_best` > 1 it lists that many subsets of every size."""
    sizes = caps.max() + 1
    if n_best * sizes**2 > MAX_ENTRIES:
        raise ValueError(
            f"The search would keep {n_best:,} subsets of each size up to {sizes - 1:,}, but "
            f"n_best × (size + 1)² may be at most {MAX_ENTRIES:,}. Lower k or n_best, or raise lam."
        )
    rss = np.full((sizes, n_best), np.inf)
    members = np.zeros((sizes, n_best, sizes), np.int32)
    return Incumbents(
        caps, prices, slack, restrictions, rss, members, np.full(sizes, np.inf), np.zeros_like(caps)
    )


def fork(incumbents: Incumbents) -> Incumbents:
    """A copy for one subtree to write to."""
    return Incumbents._make([*incumbents[:4], *(part.copy() for part in incumbents[4:])])


def merge(incumbents: Incumbents, other: Incumbents) -> None:
    """Take over what a fork has found."""
    for size, place in np.argwhere(other.rss < incumbents.rss[:, -1:]):
        enter(incumbents, other.members[size, place, :size], other.rss[size, place])


@kernel
def offer(incumbents: Incumbents, data: SearchData, columns: np.ndarray) -> int:
    """Evaluate and enter the subset of `columns` (whole groups, in any order). Return the work."""
    ordered = np.empty(len(columns), np.int64)  # so that a subset always gets the same value
    for column in columns:
        place = 0
        for other in columns:
            place += other < column
        ordered[place] = column
    groups, size = np.empty(len(columns), np.int32), np.int64(0)
    for column in ordered:
        group = data.group_of[column]
        if group >= 0 and data.starts[group] == column:
            groups[size] = group
            size += 1
    value = rss_of(data, incumbents.restrictions, ordered)
    if value < np.inf:
        enter(incumbents, groups[:size], value)
    return 2 * data.vectors.shape[1] * (len(columns) + 2) ** 2


@kernel
def enter(incumbents: Incumbents, groups: np.ndarray, value: float) -> None:
    """Put a subset in its place among those of its size, unless it is listed or too poor."""
    size = len(groups)
    rss, members = incumbents.rss[size], incumbents.members[size]
    place = 0
    while place < len(rss) and rss[place] <= value:
        shared = 0
        for i in range(size):
            shared += members[place, i] == groups[i]
        if shared == size:
            return
        place += 1
    for later in range(len(rss) - 1, place - 1, -1):
        rss[later] = rss[later - 1] if later > place else value
        for i in range(size):
            members[later, i] = members[later - 1, i] if later > place else groups[i]
    if place < len(rss):
        update_limits(incumbents)


@part
def nudged(value: float, share: float) -> float:
    """Raised by this share of its size. Only a loss other than the squared can be negative."""
    return value * (1 + share if value > 0 else 1 - share)


@part
def update_limits(incumbents: Incumbents) -> None:
    rss, limits = incumbents.rss, incumbents.limits
    for size in range(len(limits)):
        limits[size] = nudged(rss[size, -1], -TIE) if rss.shape[1] > 1 else -np.inf
    for goal in range(len(incumbents.caps)):
        # Prices enter as differences, so that a high one cannot round the RSS away.
        price, best, winner = incumbents.prices[goal], np.inf, 0
        for size in range(incumbents.caps[goal] + 1):
            if rss[size, 0] + price * (size - winner) < nudged(best, -TIE):
                best, winner = rss[size, 0], size
        incumbents.winners[goal] = winner
        for size in range(incumbents.caps[goal] + 1):
            to_beat = nudged(best, TIE) + TINY if size < winner else nudged(best, -TIE)
            to_beat -= price * (size - winner) + incumbents.slack
            limits[size] = to_beat if to_beat > limits[size] else limits[size]
