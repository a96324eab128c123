"""Checking and reducing one block of rows. This is the work that a cluster shares out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from convexreg.arrays import Floats, Indices, Matrix, dense
from convexreg.design import inputs
from convexreg.design.columns import Columns, missing_levels
from convexreg.design.dense_products import read_only
from convexreg.design.labels import as_labels
from convexreg.design.moments import Moments
from convexreg.design.tables import as_table
from convexreg.jit import njit

# Rows are copied about this many entries at a time: few enough to be multiplied in the cache,
# and enough that threads seldom wait for the interpreter.
CACHED_ENTRIES = 500_000
#: What a block holds beside X.
VECTORS = ("y", "sample_weight", "groups", "offset")
#: So many labels in one block are surely measurements, and enough to say so.
MAX_LABELS = 1000


@dataclass(frozen=True)
class Reading:
    """How a model takes the rows, beyond their numbers."""

    classes: Any = None
    class_weights: Floats | None = None
    #: Its loss's `prepare`.
    prepare: Callable[[inputs.Data], inputs.Data] | None = None


@dataclass
class Tally:
    """The moments of each part of some rows, or a count of what is wrong with them."""

    parts: dict[int, Moments] = field(default_factory=dict)
    rows: int = 0
    faults: Counter[tuple[str, Any]] = field(default_factory=Counter)

    def raise_faults(self, columns: Columns) -> None:
        """The error that the same data would get in memory."""
        faults = self.faults
        inputs.require_none_missing("y", faults["missing", "y"])
        inputs.require_none_missing("sample_weight", faults["missing", "sample_weight"])
        inputs.require_none_missing("offset", faults["missing", "offset"])
        if self.rows:
            inputs.require_valid_weights(faults["negative", None], bool(self.parts or +faults))
        for label in columns.levels:
            if faults["level", label]:
                raise missing_levels(label, faults["level", label])
        counts = [faults["column", index] for index in range(len(columns.sources))]
        inputs.require_finite_counts(np.array(counts), columns)
        if not self.rows:
            raise ValueError(f"X is empty: its shape is {(0, columns.count)}.")


def merge(*tallies: Tally) -> Tally:
    total = Tally()
    with np.errstate(over="ignore", invalid="ignore"):  # reported when the total is used
        for tally in tallies:
            total.rows += tally.rows
            total.faults += tally.faults
            for part, moments in tally.parts.items():
                total.parts[part] = total.parts[part] + moments if part in total.parts else moments
    return total


def require_paired(X: Any, *vectors: Any) -> None:
    """Check a block of X against the blocks of `VECTORS`."""
    for name, values in zip(VECTORS, vectors, strict=True):
        if np.ndim(values) and len(values) != X.shape[0]:
            raise ValueError(
                f"Found inconsistent numbers of samples: a partition of X has {X.shape[0]} rows, "
                f"and that of {name} has {len(values)}. Partition them alike."
            )
        inputs.require_same_index(X, values, name)


def read_block(
    reading: Reading,
    columns: Columns,
    X: Any,
    y: Any,
    weights: Any,
    groups: Any,
    offset: Any,
    labels: Any,
    start: int,
) -> tuple[Tally, inputs.Data | None, Indices]:
    """A block's faults; or its rows of positive weight, the i-th in the part `labels[start + i]`.

    The labels repeat when they run out. A Series of labels gives the part of each group instead.
    """
    require_paired(X, y, weights, groups, offset)
    tally, parts = Tally(rows=X.shape[0]), np.zeros(0, np.intp)
    faults, kept = tally.faults, np.ones(tally.rows, dtype=bool)
    if not tally.rows:
        return tally, None, parts
    table, y = as_table(X), read_target(reading, y, tally.rows)
    faults["missing", "y"] = inputs.count_missing(y)
    if weights is not None:
        weights = inputs.as_row_values(weights, "sample_weight", tally.rows)
        faults["missing", "sample_weight"] = inputs.count_missing(weights)
        faults["negative", None] = int(np.count_nonzero(weights < 0))
    if reading.class_weights is not None:
        weights = reading.class_weights[y.astype(np.intp)] * (1.0 if weights is None else weights)
    if weights is not None and not (kept := weights > 0).all():
        table, y, weights = table[kept], y[kept], weights[kept]
    if offset is not None:
        offset = inputs.as_row_values(offset, "offset", tally.rows)[kept]
        faults["missing", "offset"] = inputs.count_missing(offset)
    for label in columns.levels:
        faults["level", label] = int(table[label].isna().sum())
    if +faults or not len(y):
        return tally, None, parts

    data = inputs.Data(columns.encode(table), y, weights, columns, offset)
    try:
        data = data if reading.prepare is None else reading.prepare(data)
    except ValueError as error:
        raise ValueError(f"In one block of the rows: {error}") from None
    if isinstance(labels, pd.Series):
        parts = labels.to_numpy()[labels.index.get_indexer(np.asarray(groups)[kept])]
    else:
        first = labels[start % len(labels) :][: len(y)]
        rest = len(y) - len(first)
        parts = np.append(first, np.tile(labels[:rest], rest // len(labels) + 1)[:rest])
    return tally, data, parts.astype(np.intp)


def read_target(reading: Reading, y: Any, rows: int) -> Floats:
    if reading.classes is None:
        return inputs.as_vector(y, "y", rows)
    return pd.Index(reading.classes).get_indexer(as_labels(y, rows)[0]).astype(float)


def count_labels(X: None, y: Any, weights: Any, *_: Any) -> tuple[dict[Any, float], int]:
    """The total weight of each label in a block, and how many are missing."""
    if not len(y):
        return {}, 0
    labels, missing = as_labels(y, len(y))
    if missing:
        return {}, missing
    if weights is not None:
        weights = inputs.as_row_values(weights, "sample_weight", len(y))
    codes, found = pd.factorize(labels)
    return dict(zip(found[:MAX_LABELS], np.bincount(codes, weights), strict=False)), 0


def merge_counts(*counts: tuple[dict[Any, float], int]) -> tuple[dict[Any, float], int]:
    totals: Counter[Any] = Counter()
    for found, _ in counts:
        totals.update(found)
    return dict(totals), sum(missing for _, missing in counts)


def tally_block(kind: type[Moments], reading: Reading, columns: Columns, *block: Any) -> Tally:
    """Reduce a block to the moments of its parts."""
    tally, data, parts = read_block(reading, columns, *block)
    if data is None:
        return tally
    with np.errstate(over="ignore", invalid="ignore"):
        tally.parts = moments_by_part(kind, data.X, data.y, data.weights, parts)
    if not all(np.isfinite(moments.spread).all() for moments in tally.parts.values()):
        tally.faults.update({("column", j): int(c) for j, c in enumerate(inputs.count_bad(data.X))})
    return tally


def moments_by_part(
    kind: type[Moments], X: Matrix, y: Floats, weights: Floats | None, parts: Indices
) -> dict[int, Moments]:
    X = X.tocsr() if sparse.issparse(X) else X
    sizes, width = np.bincount(parts), X.shape[1] + 2
    roots = np.ones(len(y)) if weights is None else np.sqrt(weights)
    # The heaviest row cannot be far from the mean, so little cancels when the mean is taken out.
    heaviest = _heaviest_rows(roots, parts, len(sizes))
    origins = np.column_stack([dense(X[heaviest]), y[heaviest]])
    step = max(CACHED_ENTRIES // width, max(256, 2 * width) * min(len(sizes), 10))
    buffer, y = np.empty((min(step, len(y)), width)), np.array(y)
    totals: dict[int, Floats] = {}
    for start in range(0, len(y), step):
        rows = slice(start, start + step)
        block = read_only(dense(X[rows]))
        ends = _sort_into(buffer, block, y[rows], roots[rows], parts[rows], origins)
        begin = 0
        for part, end in enumerate(ends.tolist()):
            if end > begin:
                totals[part] = kind.absorb(totals.get(part), buffer[begin:end])
            begin = end
    return {
        part: kind.of_total(int(sizes[part]), origins[part], total)
        for part, total in totals.items()
    }


@njit(cache=True, nogil=True)
def _heaviest_rows(roots: Floats, parts: Indices, count: int) -> Indices:
    rows, largest = np.zeros(count, np.intp), np.zeros(count)
    for i in range(len(parts)):
        if roots[i] > largest[parts[i]]:
            rows[parts[i]], largest[parts[i]] = i, roots[i]
    return rows


@njit(cache=True, nogil=True)
def _sort_into(
    out: Floats, X: Floats, y: Floats, roots: Floats, parts: Indices, origins: Floats
) -> Indices:
    """Write the rows √w·[1, (x, y) − origin] part by part, and return where each part ends."""
    places, p = np.zeros(len(origins), np.intp), X.shape[1]
    for part in parts:
        places[part] += 1
    begin = 0
    for part in range(len(places)):
        places[part], begin = begin, begin + places[part]
    for i in range(len(y)):
        part, root = parts[i], roots[i]
        row, origin = out[places[part]], origins[part]
        places[part] += 1
        row[0], row[p + 1] = root, (y[i] - origin[p]) * root
        for j in range(p):
            row[j + 1] = (X[i, j] - origin[j]) * root
    return places
