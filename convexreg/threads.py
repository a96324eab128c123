"""Keeping work that is already parallel from starting threads or workers of its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from threading import RLock
from typing import Any

from joblib import parallel_config
from threadpoolctl import ThreadpoolController

_TURN = RLock()


def one_blas_thread() -> AbstractContextManager[Any]:
    return _thread_pools().limit(limits=1)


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
