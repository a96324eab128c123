"""Whether the rows of a Dask collection come in the same order each time that it is computed.

The shuffles behind `merge`, `set_index`, `sort_values` and `groupby` fill each partition in the
order that its pieces arrive, and the optimizer cuts a table differently for each choice of its
columns. So rows pair up only within one run of a shuffle, or once sorted by a unique key.
"""

from __future__ import annotations

import sys
from typing import Any

SHUFFLE_TASKS = ("diskshuffle-", "taskshuffle-", "p2pshuffle-", "hashjoinp2p-", "broadcastjoin-")


def is_dask(values: Any) -> bool:
    # Whoever made a Dask collection has imported Dask.
    dask = sys.modules.get("dask")
    return bool(dask and dask.is_dask_collection(values) and hasattr(values, "to_delayed"))


def is_frame(collection: Any) -> bool:
    return hasattr(collection, "map_partitions")


def pieces_of(collection: Any) -> list[Any]:
    """The blocks, unoptimized, so that collections cut from one table share its tasks."""
    pieces = collection.to_delayed(optimize_graph=False)
    return pieces if is_frame(collection) else list(pieces.flat)


def shuffles(pieces: list[Any]) -> set[str]:
    """The names of the shuffles behind the result of `pieces_of`."""
    names = {str(key[0]) for key in pieces[0].__dask_graph__() if isinstance(key, tuple)}
    return {name for name in names if name.startswith(SHUFFLE_TASKS)}


def in_fixed_order(collection: Any, pieces: list[Any], name: str) -> list[Any]:
    """The same pieces, refused unless every computation gives their rows in one order."""
    import dask

    if not shuffles(pieces):
        return pieces
    # An index with no name is no key: a merge numbers its rows as they come.
    if not is_frame(collection) or collection.index.name is None:
        raise _unknown_pairing(name)
    return [dask.delayed(_sorted_by_key)(piece, name) for piece in pieces]


def in_memory(values: Any, name: str) -> Any:
    """Values that go with an X in memory, computed if they are lazy."""
    if not is_dask(values):
        return values
    import dask

    if shuffles(pieces := pieces_of(values)):
        dask.compute(*in_fixed_order(values, pieces, name))
    return values.compute()


def _sorted_by_key(block: Any, name: str) -> Any:
    if not (block.index.is_monotonic_increasing and block.index.is_unique):
        raise _unknown_pairing(name)
    return block


def _unknown_pairing(name: str) -> ValueError:
    return ValueError(
        f"The rows of X cannot be paired with {name}: after a merge or shuffle, Dask gives them in "
        "another order each time. Pass columns of one Dask DataFrame, without .values; or fix the "
        "order first, with table = table.persist() or by writing the table to Parquet."
    )
