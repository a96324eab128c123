"""Greedy selection: forward, backward, both ways, and by swaps."""

from collections.abc import Callable, Iterator
from time import monotonic

import numpy as np

from convexreg.subset.search.factor import SubsetQR

Criterion = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of the RSS and the rank; low is good
PROGRESS = 1e-10  # a smaller relative fall in the RSS is rounding


def forward(model: SubsetQR, size: int, swapping: bool = False) -> Iterator[SubsetQR]:
    """Add the group that lowers the RSS most, until there are `size` or none lowers it."""
    while len(model.groups) < min(size, len(model.data.starts) - 1):
        rss = model.additions()[0]
        if not rss.min() < model.rss * (1 - PROGRESS):
            return
        yield (model := model.add(_first_best(rss)))
        for swapped in swaps(model) if swapping else ():
            yield (model := swapped)


def backward(model: SubsetQR, size: int) -> Iterator[SubsetQR]:
    """Remove the group that raises the RSS least, until there are `size`."""
    while len(model.groups) > size:
        yield (model := model.remove(model.groups[_last_best(model.removals()[0])]))


def swaps(model: SubsetQR, deadline: float = np.inf) -> Iterator[SubsetQR]:
    """Replace one group by another while that lowers the RSS. Yield every improved model."""
    waiting = list(model.groups)
    while waiting and len(model.groups) < len(model.data.starts) - 1 and monotonic() < deadline:
        leaving = waiting.pop()
        smaller = model.remove(leaving)
        rss = smaller.additions()[0]
        if (entering := _first_best(rss)) != leaving:
            swapped = smaller.add(entering)
            if swapped.rss < model.rss * (1 - PROGRESS):
                yield (model := swapped)
                waiting = list(smaller.groups)


def by_criterion(
    model: SubsetQR, criterion: Criterion, add: bool, remove: bool
) -> Iterator[SubsetQR]:
    """Take the step that improves `criterion` most, until none does."""

    def merit(rss: np.ndarray | float, rank: np.ndarray | int) -> np.ndarray:
        # Exact fits have no logarithm. As equals, they are told apart by their rank.
        floor = max(model.data.exact * model.data.lengths[0], np.finfo(float).tiny)
        return criterion(np.maximum(rss, floor), np.asarray(rank))

    while True:
        steps = []
        if remove and model.groups:
            rss, ranks = model.removals()
            if np.any(idle := ranks == model.rank):  # a wholly aliased group goes first
                yield (model := model.remove(model.groups[np.flatnonzero(idle)[-1]]))
                continue
            steps.append(model.remove(model.groups[int(np.argmin(merit(rss, ranks)))]))
        if add and len(model.groups) < len(model.data.starts) - 1:
            steps.append(model.add(_first_best(merit(*model.additions()))))
        best = min(steps, key=lambda step: float(merit(step.rss, step.rank)), default=model)
        if not merit(best.rss, best.rank) < merit(model.rss * (1 - PROGRESS), model.rank):
            return
        yield (model := best)


def _first_best(values: np.ndarray) -> int:
    """The first of the least values, so that rounding does not decide between duplicates."""
    least = values.min()
    return int(np.argmax(values <= least + 1e-13 * abs(least)))


def _last_best(values: np.ndarray) -> int:
    return len(values) - 1 - _first_best(values[::-1])
