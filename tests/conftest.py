import gc
import os
import signal
from contextlib import nullcontext
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from helpers import make_data
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_diabetes
from threadpoolctl import threadpool_limits

import convexreg as cr
from convexreg.benchmark import Worker

matplotlib.use("Agg")
threadpool_limits(1)  # the tests run on all cores, and then threaded BLAS crawls
gc.set_threshold(700, 10, 1000)  # a full collection searches all that Numba and pytest have built
# A shell starts a background job deaf to Ctrl-C, and the tests of it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compiled_in_shares(request):
    """In a long run, the workers would otherwise compile the same kernels side by side."""
    shares = {
        "gw0": [cr.FusedLasso(lam=1, solver=name) for name in ("pivoting", "interior", "newton")],
        "gw1": [cr.Lasso(lam=1), cr.MCP(lam=1), cr.BestSubset(k=2)],
    }
    if len(request.session.items) > 1000:
        for model in shares.get(os.environ.get("PYTEST_XDIST_WORKER"), []):
            model.fit(*make_data(40, 8))


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which is kept beside the project and not in it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def diabetes():
    return load_diabetes(return_X_y=True, as_frame=True, scaled=False)


@pytest.fixture(scope="session")
def lasting_worker():
    with Worker() as worker:
        yield worker


@pytest.fixture
def worker(lasting_worker, monkeypatch):
    """The one process that benchmark_solvers borrows in each test, since starting takes seconds."""
    monkeypatch.setattr("convexreg.benchmark.sweep.Worker", lambda: nullcontext(lasting_worker))
    return lasting_worker


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")
