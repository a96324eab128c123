"""Keeping threads for the work that gains by them.

A threaded product waits for its slowest thread. Beside one busy process that is a turn of the
scheduler, some milliseconds, however small the product is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, reduce, wraps
from operator import iadd
from threading import Lock, RLock
from typing import Any, TypeVar, cast

import numpy as np
from joblib import parallel_config
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

#: The multiply-adds, about half a millisecond's, that are worth a thread and the wait for it.
WORK_FOR_A_THREAD = 25_000_000
#: Reading an entry from memory takes as long as so many multiply-adds.
READ = 16
#: A fit is small while n·p·min(n, p) is less than this.
LARGE_FIT = 4_000_000_000
#: BLAS starts no thread for an X of so few entries.
TINY_FIT = 5000

_TURN, _CHANGING_LIMITS = RLock(), Lock()
#: The threads that a large product may use after all; 0 while BLAS is left to itself.
_spared = ContextVar("spared", default=0)


@contextmanager
def one_blas_thread(but_for_large_products: bool = False) -> Iterator[None]:
    """Limit the pools that are not limited yet, and restore only those.

    A pool may belong to the whole process. If another thread has limited it, that thread restores
    it: saving its size of 1 here, and putting that back later, would leave it so for good.
    """
    limit: Any = nullcontext()
    if not (spared := _spared.get()):
        with _CHANGING_LIMITS:
            pools = _thread_pools()
            wide = [pool for pool in pools.lib_controllers if pool.num_threads != 1]
            spared = min((pool.num_threads for pool in wide if pool.user_api == "blas"), default=1)
            limit = pools.select(filepath=[pool.filepath for pool in wide]).limit(limits=1)
    token = _spared.set(spared if but_for_large_products else 1)
    try:
        with limit:
            yield
    finally:
        _spared.reset(token)


def in_parts(work: Callable[[slice], T], length: int, cost: int) -> list[T]:
    """`work` on slices of range(length): one for each spared thread that the cost is worth.

    These threads meet once, at the end. BLAS's own would meet after every few hundred terms.
    """
    if (threads := min(_spared.get(), cost // WORK_FOR_A_THREAD)) < 2:
        return [work(slice(0, length))]
    first, *others = (
        slice(k * length // threads, (k + 1) * length // threads) for k in range(threads)
    )
    with ThreadPoolExecutor(len(others)) as pool:
        parts = pool.map(work, others)
        return [work(first), *parts]


def product(left: Any, right: Any, symmetric: bool = False) -> Any:
    """left @ right, `in_parts`."""
    if _spared.get() < 2 or not isinstance(right, np.ndarray) or left.ndim < 2:
        return left @ right
    cost = left.size * right.shape[1] // (1 + symmetric)
    if symmetric or len(right) >= right.shape[1]:
        return reduce(iadd, in_parts(lambda terms: left[:, terms] @ right[terms], len(right), cost))
    out = np.empty((len(left), right.shape[1]))
    in_parts(lambda j: np.matmul(left, right[:, j], out=out[:, j]), right.shape[1], cost)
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
