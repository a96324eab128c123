"""Keeping work that is already parallel from starting threads or workers of its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock, RLock

from joblib import parallel_config
from threadpoolctl import ThreadpoolController

_TURN, _CHANGING_LIMITS = RLock(), Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit the pools that are not limited yet, and restore only those.

    A pool may belong to the whole process. If another thread has limited it, that thread restores
    it: saving its size of 1 here, and putting that back later, would leave it so for good.
    """
    with _CHANGING_LIMITS:
        pools = _thread_pools()
        wide = [pool.filepath for pool in pools.lib_controllers if pool.num_threads != 1]
        limit = pools.select(filepath=wide).limit(limits=1)
    with limit:
        yield


@contextmanager
def one_core() -> Iterator[None]:
    """For one job among many. On Dask, a nested joblib loop would go back to the scheduler.

    Sums round differently on more threads, so this also makes a job's result the same anywhere.
    Jobs in one process take turns: CVXPY and the warning filters are not thread-safe.
    """
    with _TURN, one_blas_thread(), parallel_config(backend="sequential"):
        yield


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
