"""A real Dask cluster of two worker processes gives the results of one core."""

import os
import signal
import time
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import assert_close, make_data
from joblib import parallel_config
from sklearn.base import clone

import convexreg as cr

CHUNKS = (0, 3, 250, 0, 1, 146)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster, Client(cluster) as client:
        yield client


def test_uneven_and_empty_partitions_with_a_column_of_mean_1e9(client):
    X, y = make_data(sum(CHUNKS), 8)
    X[:, 1] += 1e9
    lazy = da.from_array(X, (CHUNKS, 8)).persist(), da.from_array(y, (CHUNKS,)).persist()
    for model in (cr.OLS(), cr.Lasso(s=0.5), cr.BestSubset(k=3), cr.Tuned(cr.Lasso())):
        expected = clone(model).fit(X, y)
        with parallel_config(backend="dask"):
            found = clone(model).fit(*lazy)
        assert_close(found.coef_, expected.coef_)
        assert_close(found.intercept_, expected.intercept_)
        assert_close(found.predict(lazy[0]).compute(), found.predict(X), 1e-6)  # 1e9·ε
    assert_close(found.scores_["score"], expected.scores_["score"])


def test_a_logistic_path_by_passes(client):
    X, signal = make_data(sum(CHUNKS), 8)
    y, offset = np.where(signal > np.median(signal), "b", "a"), np.linspace(-1, 1, len(X))
    X[:, 1] += 1e9
    model, lazy = cr.Lasso(loss="logistic"), da.from_array(X, (CHUNKS, 8)).persist()
    found, expected = (model.path(rows, y, offset=offset, lams=[20, 5]) for rows in (lazy, X))
    assert_close(found.coefs, expected.coefs, 1e-6)
    assert_close(found.predict_proba(lazy, offset).compute(), found.predict_proba(X, offset), 1e-6)


def test_tuning_the_bootstrap_and_a_simulation_run_on_the_workers(client):
    X, y = make_data(60, 6)
    methods = {"OLS": cr.OLS(), "lasso": cr.Tuned(cr.Lasso())}

    def joblib_batches(dask_scheduler):
        return {entry.key for entry in dask_scheduler.transition_log if "batch_of" in entry.key}

    jobs = {
        "_on_worker": lambda: cr.Tuned(cr.Lasso()).fit(X, y).scores_,
        "_refit": lambda: cr.bootstrap(cr.Tuned(cr.Lasso()), X, y, n_resamples=8).samples,
        "_replicate": lambda: cr.simulate(cr.scenarios.devine(1), methods, 8).results,
    }
    for name, job in jobs.items():
        expected = job()
        before = client.run_on_scheduler(joblib_batches)
        with parallel_config(backend="dask"):
            pd.testing.assert_frame_equal(job(), expected, rtol=1e-9, atol=0)
        batches = client.run_on_scheduler(joblib_batches) - before
        assert batches
        assert all(name in key for key in batches)  # nothing nested went to the scheduler


def test_workers_use_one_blas_thread_and_load_the_compiled_kernels(client):
    def report():
        import gc

        from numba.core.dispatcher import Dispatcher
        from threadpoolctl import threadpool_info

        kernels = [k for k in gc.get_objects() if issubclass(type(k), Dispatcher)]
        stats = [k.stats for k in kernels if k.py_func.__module__.startswith("convexreg.solvers")]
        threads = {pool["num_threads"] for pool in threadpool_info()}
        return (
            sum(s.cache_hits.total() for s in stats),
            sum(s.cache_misses.total() for s in stats),
            threads,
        )

    arguments = cr.scenarios.devine(1), {"lasso": cr.Lasso(s=0.5)}, 20
    with parallel_config(backend="dask"):
        cr.simulate(*arguments)
    loaded, compiled, threads = zip(*client.run(report).values(), strict=True)
    assert sum(loaded) > 0
    assert compiled == (0, 0)
    assert threads == ({1}, {1})


def test_a_worker_that_dies_during_a_simulation_loses_no_replication(client, tmp_path):
    workers, marker = set(client.run(os.getpid).values()), str(tmp_path / "died")

    class Fatal(cr.OLS):
        """Ends the first worker of this cluster to make a third fit, in the middle of it."""

        def fit(self, X, y):
            if os.getpid() in workers:
                with open(f"{marker}-{os.getpid()}", "a") as fits:
                    fits.write(".")
                    third = fits.tell() == 3
                if third and not Path(marker).exists():
                    Path(marker).touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGTERM)
                    time.sleep(30)
            return super().fit(X, y)

    scenario = cr.Scenario(np.arange(8.0), X=make_data(200, 8)[0], sigma=1.0)
    with parallel_config(backend="dask"):
        found = cr.simulate(scenario, {"OLS": Fatal()}, 40)
    assert len(workers - set(client.run(os.getpid).values())) == 1
    expected = cr.simulate(scenario, {"OLS": cr.OLS()}, 40)
    pd.testing.assert_frame_equal(found.results, expected.results, check_exact=True)
