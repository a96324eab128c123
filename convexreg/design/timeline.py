"""The event times of a sample, and at which of them each row is at risk."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices, Matrix
from convexreg.design.survival import Times, has_field, strata_of

#: So many pairs of rows are enough to show that most columns vary.
FIRST_PAIRS = 64


class Timeline(NamedTuple):
    """The distinct event times, numbered by stratum and then by time."""

    times: Floats
    strata: Indices
    #: Each row is at risk at the event times from `first` up to, but not including, `end`.
    first: Indices
    end: Indices
    #: The rows with an event, in order, and the time of each.
    events: Indices
    when: Indices

    @classmethod
    def of(cls, y: Times) -> Timeline:
        strata, (clock, ranks) = strata_of(y)[0], np.unique(y["stop"], return_inverse=True)
        origins, events = strata * len(clock), np.flatnonzero(y["event"])
        keys = np.unique((origins + ranks)[events])
        entries = np.searchsorted(clock, y["start"], "right") if has_field(y, "start") else 0
        first, end = np.searchsorted(keys, [origins + entries, origins + ranks + 1])
        events = events[np.argsort(end[events], kind="stable")]
        return cls(
            clock[keys % len(clock)], keys // len(clock), first, end, events, end[events] - 1
        )

    @property
    def remaining(self) -> Floats:
        """1 − l/d for the l-th of d tied events: the share of them that Efron has still at risk."""
        counts = np.bincount(self.when)
        return (np.cumsum(counts)[self.when] - np.arange(len(self.when))) / counts[self.when]

    def uninformative(self, X: Matrix) -> Indices:
        """The columns that are constant in every risk set, as one that marks a stratum is."""
        rows = np.flatnonzero(self.first < self.end)
        rows = rows[np.argsort(self.first[rows], kind="stable")]
        # Overlapping intervals form runs, and along each such a column keeps one value.
        joined = self.first[rows[1:]] < np.maximum.accumulate(self.end[rows[:-1]])
        left, right, columns = rows[:-1][joined], rows[1:][joined], np.arange(X.shape[1])
        for pairs in (slice(FIRST_PAIRS), slice(None)):
            part = X if len(columns) == X.shape[1] else X[:, columns]
            columns = columns[(part[left[pairs]] != part[right[pairs]]).sum(axis=0) == 0]
        return columns
