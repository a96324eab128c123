"""Greedy selection: forward, backward, both ways, and by swaps."""

from collections.abc import Callable, Iterator
from time import monotonic
from typing import Protocol, Self, TypeVar

import numpy as np

Criterion = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of the RSS and the rank; low is good
PROGRESS = 1e-10  # a smaller relative fall in the RSS is rounding


class Model(Protocol):
    """Some of the groups, and a measure of their fit: see `SubsetQR`."""

    @property
    def groups(self) -> tuple[int, ...]: ...
    @property
    def n_groups(self) -> int: ...
    @property
    def rss(self) -> float: ...
    @property
    def exact_rss(self) -> float: ...
    @property
    def rank(self) -> float: ...
    def add(self, *groups: int) -> Self: ...
    def remove(self, group: int) -> Self: ...
    def additions(self) -> tuple[np.ndarray, np.ndarray]: ...
    def removals(self) -> tuple[np.ndarray, np.ndarray]: ...
    def idle(self) -> np.ndarray: ...


M = TypeVar("M", bound=Model)


def forward(model: M, size: int, swapping: bool = False) -> Iterator[M]:
    """Add the group that lowers the RSS most, until there are `size` or none lowers it."""
    while len(model.groups) < min(size, model.n_groups):
        rss = model.additions()[0]
        if not rss.min() < _below(model.rss):
            return
        yield (model := model.add(_first_best(rss)))
        for swapped in swaps(model) if swapping else ():
            yield (model := swapped)


def backward(model: M, size: int) -> Iterator[M]:
    """Remove the group that raises the RSS least, until there are `size`."""
    while len(model.groups) > size:
        yield (model := model.remove(model.groups[_last_best(model.removals()[0])]))


def swaps(model: M, deadline: float = np.inf) -> Iterator[M]:
    """Replace one group by another while that lowers the RSS. Yield every improved model."""
    waiting = list(model.groups)
    while waiting and len(model.groups) < model.n_groups and monotonic() < deadline:
        leaving = waiting.pop()
        smaller = model.remove(leaving)
        rss = smaller.additions()[0]
        if rss.min() < np.inf and (entering := _first_best(rss)) != leaving:
            swapped = smaller.add(entering)
            if swapped.rss < _below(model.rss):
                yield (model := swapped)
                waiting = list(smaller.groups)


def by_criterion(model: M, criterion: Criterion, add: bool, remove: bool) -> Iterator[M]:
    """Take the step that improves `criterion` most, until none does."""

    def merit(rss: np.ndarray | float, rank: np.ndarray | float) -> np.ndarray:
        # Exact fits have no logarithm. As equals, they are told apart by their rank.
        floor = max(model.exact_rss, np.finfo(float).tiny)
        return criterion(np.maximum(rss, floor), np.asarray(rank))

    seen = set()
    while True:
        seen.add(frozenset(model.groups))
        steps = []
        if remove and model.groups:
            if len(idle := model.idle()):  # a group that adds nothing goes first
                yield (model := model.remove(int(idle[-1])))
                continue
            steps.append(model.remove(model.groups[int(np.argmin(merit(*model.removals())))]))
        if add and len(model.groups) < model.n_groups:
            merits = merit(*model.additions())
            if merits.min() < np.inf:
                steps.append(model.add(_first_best(merits)))
        best = min(steps, key=lambda step: float(merit(step.rss, step.rank)), default=model)
        if not merit(best.rss, best.rank) < merit(_below(model.rss), model.rank):
            return
        if frozenset(best.groups) in seen:  # rounding would bring back an idle group for ever
            return
        yield (model := best)


def _below(rss: float) -> float:
    """What another RSS must be below, to be lower by more than rounding."""
    return rss * (1 - PROGRESS * np.sign(rss))


def _first_best(values: np.ndarray) -> int:
    """The first of the least values, so that rounding does not decide between duplicates."""
    least = values.min()
    return int(np.argmax(values <= least + 1e-13 * abs(least)))


def _last_best(values: np.ndarray) -> int:
    return len(values) - 1 - _first_best(values[::-1])
