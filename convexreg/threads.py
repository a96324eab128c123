"""Keeping threads for the work that gains by them.

A threaded product waits for its slowest thread. Beside one busy process that is a turn of the
scheduler, some milliseconds, however small the product is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from threading import Lock, RLock
from typing import Any, TypeVar, cast

import numpy as np
from joblib import parallel_config
from threadpoolctl import ThreadpoolController

F = TypeVar("F", bound=Callable[..., Any])

#: The multiply-adds, about a millisecond's, that are worth a thread and the wait for it.
WORK_FOR_A_THREAD = 50_000_000
#: A fit is small while n·p·min(n, p) is less than this.
LARGE_FIT = 4_000_000_000
#: BLAS starts no thread for an X of so few entries.
TINY_FIT = 5000

_TURN, _CHANGING_LIMITS = RLock(), Lock()
#: The threads that a large product may use after all.
_spared = ContextVar("spared", default=1)


@contextmanager
def one_blas_thread(but_for_large_products: bool = False) -> Iterator[None]:
    """Limit the pools that are not limited yet, and restore only those.

    A pool may belong to the whole process. If another thread has limited it, that thread restores
    it: saving its size of 1 here, and putting that back later, would leave it so for good.
    """
    with _CHANGING_LIMITS:
        pools = _thread_pools()
        wide = [pool for pool in pools.lib_controllers if pool.num_threads != 1]
        sizes = [pool.num_threads for pool in wide if pool.user_api == "blas"]
        limit = pools.select(filepath=[pool.filepath for pool in wide]).limit(limits=1)
    token = _spared.set(min(sizes, default=_spared.get()) if but_for_large_products else 1)
    try:
        with limit:
            yield
    finally:
        _spared.reset(token)


def product(left: Any, right: Any, symmetric: bool = False) -> Any:
    """left @ right, shared among the threads that were spared if it is large.

    These meet once, at the end. BLAS's own would meet after every few hundred terms of a sum.
    """
    threads = _spared.get()
    if threads > 1 and isinstance(right, np.ndarray) and left.ndim == 2:
        threads = min(threads, left.size * right.shape[1] // (1 + symmetric) // WORK_FOR_A_THREAD)
    else:
        threads = 1
    if threads < 2:
        return left @ right
    by_terms = symmetric or len(right) >= right.shape[1]
    ends = np.linspace(0, right.shape[not by_terms], threads + 1).astype(int)
    first, *others = map(slice, ends[:-1], ends[1:])
    out = np.empty((len(left), right.shape[1]))

    def multiply(part: slice) -> Any:
        if by_terms:
            return np.matmul(left[:, part], right[part], out=out if part is first else None)
        return np.matmul(left, right[:, part], out=out[:, part])

    with ThreadPoolExecutor(len(others)) as pool:
        parts = pool.map(multiply, others)
        multiply(first)
        for part in parts:
            if by_terms:
                out += part
    return out


def sparing_threads(method: F) -> F:
    """For a method of X: where X is small, only large products get threads."""

    @wraps(method)
    def spare(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        match getattr(X, "shape", None):
            case (int(n), int(p)) if n * p > TINY_FIT and n * p * min(n, p) < LARGE_FIT:
                with one_blas_thread(but_for_large_products=True):
                    return method(self, X, *arguments, **options)
        return method(self, X, *arguments, **options)

    return cast(F, spare)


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
