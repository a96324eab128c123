"""Sections of run.py for tall paths, wide smooth penalties, sparse tuning and a busy machine."""

import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

import datasets
import numpy as np
import peers
from common import best_time, make_data, standardized
from race import GAP, Time
from scale import sparse_data
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import KFold
from tables import against, at_most, figure, heading, milliseconds, row
from threadpoolctl import threadpool_limits

import convexreg as cr


def path_models(p):
    groups = np.arange(p) // peers.GROUP_SIZE
    return cr.Lasso(), cr.ElasticNet(l1_ratio=peers.L1_RATIO), cr.GroupLasso(groups=groups)


def seconds(work, budget=0.5):
    return best_time(work, budget)[0]


def tall(race):
    """paths on tall data against X'X alone"""
    columns = "model", "data", "ours, ms", "X'X, ms", "ours over X'X", "target"
    heading("Paths of 100 points on tall data", *columns)
    shapes = race.options.shapes or ("10000x200", "20000x300", "100000x500")
    for label, X, y in datasets.load(shapes, race.options.seed, race.options.data):
        if len(y) < 10 * X.shape[1]:
            continue
        gram = seconds(partial(np.matmul, X.T, X))
        for model, target in zip(path_models(X.shape[1]), (1.3, 2, 2), strict=True):
            model.path(X, y)
            ours = seconds(partial(model.path, X, y))
            cells = figure(1e3 * ours), figure(1e3 * gram), f"{figure(ours / gram)}×"
            row(type(model).__name__, label, *cells, at_most(ours / gram, target, "×"))


def smooth(race):
    """how the time of Bridge and SmoothLasso grows with the columns of wide data"""
    widths = 2000, 8000
    columns = *(f"200×{p:,}, ms" for p in widths), "power of p", "target"
    heading("Smooth penalties on wide data", "model", "work", *columns)
    for kind in (cr.Bridge, cr.SmoothLasso):
        kind(s=0.5).fit(*make_data(10, 30, 0.5))
        for work, model in (("λ", kind(lam=20)), ("s", kind(s=0.5)), ("tuned", cr.Tuned(kind()))):
            data = (make_data(200, p, 0.5, race.options.seed) for p in widths)
            times = np.array([seconds(partial(model.fit, *each), 0.3) for each in data])
            power = np.log(times[1] / times[0]) / np.log(widths[1] / widths[0])
            row(
                kind.__name__,
                work,
                *map(figure, 1e3 * times),
                figure(power),
                at_most(power, 1.2, ""),
            )


def celer_cross_validation(X, y, alphas, tol):
    """The loop of celer's LassoCV, which cannot be constructed under scikit-learn 1.9.

    It is spared centring X, whose means are near 0, since that would cost it much.
    """
    from celer import celer_path

    def path(X, y, alphas):
        options = {"alphas": alphas, "tol": tol, "max_iter": 100, "prune": True}
        return celer_path(sparse.csc_matrix(X), y - y.mean(), "lasso", **options)[1], y.mean()

    errors = 0.0
    for train, test in KFold(5, shuffle=True, random_state=0).split(y):
        coefs, intercept = path(X[train], y[train], alphas)
        errors += ((y[test, None] - X[test] @ coefs - intercept) ** 2).sum(axis=0)
    return path(X, y, alphas[[np.argmin(errors)]])


def sparse_tuned(race):
    """a tuned sparse lasso against celer's cross-validation"""
    columns = "data", "ours, ms", "celer's grid and tolerance", "ms", "ratio", "target"
    heading("Five-fold lasso on sparse data, with ten entries in a column", *columns)
    for n in (1000, 10_000):
        X, y = sparse_data(n, 10 * n, 10 / n, race.options.seed)
        model = cr.Tuned(cr.Lasso())
        cr.ElasticNet().path(*make_data(30, 10, 0.5))  # compiles the descent
        ours = Time("", seconds(partial(model.fit, X, y), 1.5))
        same = model.scores_["lam"].to_numpy() / n
        settings = {
            "ours, gap 1e-6": (same, GAP / 2),
            "ours, its default": (same, 1e-4),
            "its defaults": (same[0] * np.geomspace(1, 1e-3, 100), 1e-4),
        }
        for name, (alphas, tol) in settings.items():
            cap, started = max(race.options.cap, 2.5 * ours.seconds), time.perf_counter()
            try:
                with peers.alarm(cap):
                    celer_cross_validation(X, y, alphas, tol)
                theirs = Time(name, time.perf_counter() - started)
            except TimeoutError:
                theirs = Time(name, cap, capped=True)
            cells = milliseconds(ours), name, milliseconds(theirs), *against(ours, theirs, 2)
            row(f"{n:,}×{10 * n:,}", *cells)


@contextmanager
def busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def mean_seconds(work):
    """The mean, since the best run is one that the scheduler happened to spare."""
    work()
    count, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < 0.4:
        work()
        count += 1
    return elapsed / count


def busy(race):
    """small fits beside one busy process; leave OMP_NUM_THREADS unset"""
    columns = "alone, ms", "beside it, ms", "there on one thread, ms", "slowdown", "target"
    heading("Small fits beside one busy process", "work", "data", *columns)
    shapes = race.options.shapes or ("442x10", "500x100", "200x2000", "10000x200")
    for label, X, y in datasets.load(shapes, race.options.seed, race.options.data):
        Z, centred = standardized(X, y)
        lasso, net, _ = path_models(X.shape[1])
        works = {
            "lasso fit": clone(lasso).set_params(lam=0.05 * np.abs(centred @ Z).max()).fit,
            "lasso path": lasso.path,
            "elastic-net path": net.path,
            "tuned lasso": cr.Tuned(lasso).fit,
            "tuned ridge": cr.Tuned(cr.Ridge(), "loo").fit,
        }
        for name, method in works.items():
            alone = mean_seconds(work := partial(method, X, y))
            with busy_process():
                beside = mean_seconds(work)
                with threadpool_limits(1):
                    single = mean_seconds(work)
            cells = (
                *(figure(1e3 * each) for each in (alone, beside, single)),
                f"{beside / alone:.2f}×",
            )
            row(name, label, *cells, at_most(beside / alone, 3, "×"))
