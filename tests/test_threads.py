"""Thread limits end with the work that set them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_close, make_data
from threadpoolctl import threadpool_info, threadpool_limits

import convexreg as cr
from convexreg import threads
from convexreg.solvers.homotopy import Homotopy
from convexreg.threads import one_blas_thread, product


def sizes():
    pools = [pool for pool in threadpool_info() if pool.get("threading_layer") != "disabled"]
    return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}


@pytest.fixture
def two_threads():
    """Set from a thread that then ends, since threadpoolctl lets only one have the say."""
    with threadpool_limits(1):  # leaving this gives up the say that conftest.py took
        pass
    with ThreadPoolExecutor(1) as setter:
        limit = setter.submit(threadpool_limits, 2, "blas").result()
    yield
    with ThreadPoolExecutor(1) as setter:
        setter.submit(limit.restore_original_limits).result()


def test_limits_that_overlap_leave_the_pool_as_it_was(two_threads):
    first, second = one_blas_thread(), one_blas_thread()
    with ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b:
        a.submit(first.__enter__).result()
        b.submit(second.__enter__).result()
        assert a.submit(sizes).result() == b.submit(sizes).result() == {1}
        a.submit(first.__exit__, None, None, None).result()
        b.submit(second.__exit__, None, None, None).result()
    assert sizes() == {2}


def test_subset_fits_from_several_threads_leave_the_pool_as_it_was(two_threads):
    X, y = make_data(60, 20)
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda k: cr.BestSubset(k=k).fit(X, y), [2, 3, 4, 5] * 10))
    assert [fit.k_ for fit in fits] == [2, 3, 4, 5] * 10
    assert sizes() == {2}


class Watching(Homotopy):
    """Notes the threads that BLAS has."""

    seen = []  # noqa: RUF012 (shared with its clones)

    def path(self, problem, levels):
        self.seen.append(sizes())
        return super().path(problem, levels)


@pytest.mark.parametrize(
    "work",
    [cr.Lasso.fit, cr.Lasso.path, lambda model, X, y: cr.Tuned(model).fit(X, y)],
    ids=["fit", "path", "tuned"],
)
def test_a_small_fit_has_one_blas_thread(two_threads, work):
    work(cr.Lasso(lam=5, solver=Watching()), *make_data(200, 40))
    assert Watching.seen.pop() == {1}
    assert sizes() == {2}


@pytest.mark.parametrize("shape", [(31, 7), (7, 31)])
def test_a_large_product_is_shared_only_among_spared_threads(two_threads, monkeypatch, shape, rng):
    pools, (X, R) = [], (rng.normal(size=shape), rng.normal(size=(5, shape[0])))

    def counted(size):
        pools.append(size)
        return ThreadPoolExecutor(size)

    monkeypatch.setattr(threads, "ThreadPoolExecutor", counted)
    monkeypatch.setattr(threads, "WORK_FOR_A_THREAD", 100)
    with one_blas_thread(but_for_large_products=True):
        assert_close(product(R, X), R @ X, 1e-14)
        assert_close(product(X.T, X, True), X.T @ X, 1e-14)
        assert_close(product(np.ones((1, 2)), X[:2]), X[None, :2].sum(axis=1), 1e-14)
        with one_blas_thread():
            product(R, X)
    product(R, X)
    assert pools == [1, 1]


@pytest.mark.parametrize("shape", [(2701, 200), (101, 6000)])
@pytest.mark.parametrize("order", "CF")
def test_passes_in_parts_give_the_fit_of_one_thread(two_threads, monkeypatch, shape, order):
    X, y = make_data(*shape)
    X, model = np.asarray(X, order=order), cr.Lasso(t=2.0)
    with one_blas_thread():
        alone = model.fit(X, y).coef_
    monkeypatch.setattr(threads, "WORK_FOR_A_THREAD", 100)
    assert_close(model.fit(X, y).coef_, alone, 1e-11)


def test_a_refused_fit_leaves_the_pool_as_it_was(two_threads):
    X, y = make_data(200, 40)
    with pytest.raises(ValueError, match="inconsistent"):
        cr.Lasso(lam=5).fit(X, y[1:])
    assert sizes() == {2}
