"""Linear constraints on the slopes and on the choice of groups, for the exact search.

The tree bounds a relaxation that is again plain least squares. Each equality is a heavy row of the
data, and the Lagrangian term of the fit on all columns is absorbed in y. Neither raises the RSS of
a feasible β. Only a subset that this leaves a chance gets its constrained fit.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lstsq

from convexreg.arrays import ratio
from convexreg.subset.search.data import DEPENDENT, FAINT, SearchData, part, without_noise
from convexreg.subset.search.node import ROW, Node
from convexreg.subset.search.perspective import MIN_SPARE, spare_diagonal

# The most that a heavy row adds to a column's squared length, as a multiple of that. The
# multipliers do most of its work, and a heavier one would switch the perspective relaxation off.
HEAVY = 2.0
RULE_TOLERANCE = 1e-9  # each rule is scaled so that its entries are at most 1


class Restrictions(NamedTuple):
    """Gβ ≤ bounds and rules @ z ≤ allowed, both with a column for each row of the data.

    A group's entry in a rule stands in its first column.
    """

    pointers: np.ndarray  # G by columns, as in a CSC matrix
    indices: np.ndarray
    entries: np.ndarray
    bounds: np.ndarray
    rules: np.ndarray
    allowed: np.ndarray
    response: np.ndarray  # y itself, without the heavy rows
    offset: float  # the search counts every RSS this much lower


_EMPTY, _NO_INDICES = np.zeros(0), np.zeros(0, np.int64)
NOTHING_YET = Restrictions(
    _NO_INDICES, _NO_INDICES, _EMPTY, _EMPTY, np.zeros((0, 0)), _EMPTY, _EMPTY, 0.0
)


def with_rules(
    given: Restrictions, data: SearchData, matrix: np.ndarray, bound: np.ndarray
) -> Restrictions:
    """Add matrix @ z ≤ bound, with a column for each group."""
    rules = np.zeros((len(bound), len(data.vectors)))
    rules[:, data.starts[:-1]] = matrix
    rules = np.vstack([given.rules.reshape(-1, len(data.vectors)), rules])
    return given._replace(rules=rules, allowed=np.append(given.allowed, bound))


def with_constraints(
    data: SearchData, matrix: Any, bound: np.ndarray, equality: np.ndarray, multipliers: np.ndarray
) -> tuple[SearchData, Restrictions]:
    """The relaxed data, for matrix @ β ≤ bound with equality where asked.

    The sparse matrix has a column for each of X's, in the data's order. Any `multipliers` of half
    the RSS are valid, and those of the fit on all columns are the best for the root.
    """
    vectors = data.vectors
    if vectors.shape[1] > len(vectors):  # fewer rows make every constrained fit quicker
        vectors = np.transpose(np.linalg.qr(vectors.T, mode="r"))
    response, rows = vectors[0].copy(), matrix[equality].toarray()
    largest = np.abs(rows * ratio(1.0, np.sqrt(data.lengths[1:]))).max(axis=1)
    heavy = np.column_stack([bound[equality], rows]).T * ratio(HEAVY**0.5, largest)
    vectors = np.ascontiguousarray(np.hstack([vectors, heavy]))

    multipliers = np.where(equality, multipliers, np.maximum(multipliers, 0.0))
    offset = 0.0
    if (move := _absorbed(vectors, -(multipliers @ matrix), data.ridge)) is not None:
        offset = -move @ (2 * vectors[0] + move) - 2 * multipliers @ bound
        vectors[0] += move

    prices = (
        np.zeros(len(data.starts) - 1)
        if move is None
        else _absence_prices(data, matrix, bound, multipliers)
    )
    relaxed, places, surplus = _with_prices(data._replace(vectors=vectors), prices)

    matrix = sparse.vstack([matrix, -matrix[equality]], format="csr")
    bound, columns = np.append(bound, -bound[equality]), matrix.tocsc()
    counts = np.zeros(len(relaxed.vectors) + 1, np.int64)
    counts[1 + places[1:]] = np.diff(columns.indptr)
    given = np.cumsum(counts), columns.indices.astype(np.int64), columns.data, bound
    restrictions = Restrictions(
        *given, NOTHING_YET.rules, _EMPTY, response, float(offset - surplus)
    )
    return relaxed, with_rules(restrictions, relaxed, *_implied_rules(data, matrix, bound))


def _absence_prices(
    data: SearchData, matrix: Any, bound: np.ndarray, multipliers: np.ndarray
) -> np.ndarray:
    """For each group, what the Lagrangian term would wrongly credit to a subset without it.

    A bound βⱼ ≤ u with u > 0 is in truth βⱼ ≤ u·zⱼ, which leaves no slack where βⱼ is left out.
    """
    single = np.flatnonzero((np.diff(matrix.indptr) == 1) & (bound * multipliers > 0))
    groups = data.group_of[1 + matrix.indices[matrix.indptr[single]]]
    return np.bincount(1 + groups, 2 * (bound * multipliers)[single], len(data.starts))[1:]


def _with_prices(data: SearchData, prices: np.ndarray) -> tuple[SearchData, np.ndarray, float]:
    """Data whose RSS is higher by the price of each absent group, and by a constant.

    Each price is a new entry of y, which a new column of that group alone can fit.
    Also return the places of the old rows, and the constant.
    """
    priced, (rows, n) = np.flatnonzero(prices), data.vectors.shape
    lengths = np.vecdot(data.vectors, data.vectors)[data.starts[priced]]
    lengths[lengths == 0] = 1.0
    if len(priced) and rows <= n:
        # The perspective relaxation gives a group one diagonal, and is exact on a column that long.
        spare = spare_diagonal(data.vectors[1:] @ data.vectors[1:].T)[data.starts[priced] - 1]
        lengths = np.maximum(spare, MIN_SPARE * lengths)
    unfitted = prices[priced] * data.ridge / lengths
    vectors = np.pad(data.vectors, (0, len(priced)))
    vectors[0, n:], vectors[rows:, n:] = np.sqrt(prices[priced] + unfitted), np.diag(lengths**0.5)
    group_of = np.append(data.group_of, priced)
    order = np.argsort(group_of, kind="stable")
    vectors, group_of = vectors[order], group_of[order]
    starts = np.searchsorted(group_of, np.arange(len(data.starts)))
    data = data._replace(
        vectors=vectors, lengths=np.vecdot(vectors, vectors), starts=starts, group_of=group_of
    )
    return data, np.flatnonzero(order < rows), unfitted.sum()


def _absorbed(vectors: np.ndarray, slopes: np.ndarray, ridge: float) -> np.ndarray | None:
    """The change d in y with X'd = slopes, if there is one."""
    if not slopes.any():
        return None
    lengths = np.linalg.norm(vectors[1:], axis=1)
    units = ratio(1.0, lengths, 1.0)
    columns = vectors[1:] * units[:, None]
    move = lstsq(columns, slopes * units, cond=DEPENDENT**0.5)[0]
    size = np.linalg.norm(move)
    solved = np.abs(columns @ move - slopes * units).max() <= 1e-13 * size
    # With a ridge term, nearly dependent columns can call for a change that drowns y.
    return move if solved and not (ridge and size > 10 * np.linalg.norm(vectors[0])) else None


def _implied_rules(data: SearchData, matrix: Any, bound: np.ndarray) -> tuple[Any, Any]:
    """A row that β = 0 breaks needs groups enough, given how far the bounds let each slope go."""
    single = np.flatnonzero(np.diff(matrix.indptr) == 1)
    columns, entries = matrix.indices[matrix.indptr[single]], matrix.data[matrix.indptr[single]]
    reach = np.full((2, matrix.shape[1]), np.inf)  # downwards, and upwards
    np.minimum.at(reach, (1 * (entries > 0), columns), np.maximum(bound[single], 0) / abs(entries))
    rows = matrix[bound < 0].toarray() / -bound[bound < 0, None]
    shares = np.abs(rows) * np.where(rows > 0, reach[0], np.where(rows < 0, reach[1], 0.0))
    totals = np.cumsum(np.pad(np.minimum(shares, 1.0), ((0, 0), (1, 0))), axis=1)
    totals = totals[:, data.starts - 1]
    return -np.minimum(np.diff(totals), 1.0), totals[:, 0] - 1


def without_constant(data: SearchData, given: Restrictions) -> tuple[SearchData, Restrictions]:
    """Move to the offset a part of y that dwarfs the rest, and that no permitted column can fit."""
    least = np.minimum(given.rules, 0).sum(axis=1) - given.allowed - RULE_TOLERANCE
    banned = ((given.rules > 0) & (given.rules > -least[:, None])).any(axis=0)
    usable = ~np.isin(data.group_of, data.group_of[banned]) & (data.lengths > 0)
    usable[0] = False
    gains = (data.vectors[usable] @ data.vectors[0]) ** 2 / data.lengths[usable]
    if not usable.any() or gains.max() >= FAINT * data.lengths[0]:
        return data, given
    data, noise = without_noise(data, usable[1:])
    return data, given._replace(offset=given.offset + noise)


@part
def excess(restrictions: Restrictions, rule: int, columns: np.ndarray) -> float:
    """By how much the subset of these columns breaks the rule."""
    total = -restrictions.allowed[rule] - RULE_TOLERANCE
    for column in columns:
        total += restrictions.rules[rule, column]
    return total


@part
def propagate(restrictions: Restrictions | None, node: Node) -> tuple[int, int]:
    """Close the sizes at which some rule must fail.

    Return the positions of a group that must be barred and of one that must be chosen; or 0.
    """
    banned = required = 0
    if restrictions is None:
        return banned, required
    chosen, free = node.chosen[: node.state.taken], node.tags[ROW, 1 : node.state.count]
    lower_bounds = node.lower_bounds[node.state.size :]
    for rule in range(len(restrictions.allowed)):
        over, row = excess(restrictions, rule, chosen), restrictions.rules[rule]
        least, most_help = over, 0.0  # `least` is the excess with every group that helps
        for column in free:
            entry = row[int(column)]
            if entry < 0:
                least += entry
                most_help = -entry if -entry > most_help else most_help
        for room in range(len(lower_bounds)):
            if least <= 0 and over <= room * most_help:
                break
            lower_bounds[room] = np.inf
        for place in range(len(free)):
            entry = row[int(free[place])]
            if entry > 0 and least + entry > 0:
                banned = place + 1
            elif entry < 0 and least - entry > 0:
                required = place + 1
    return banned, required
