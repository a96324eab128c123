"""Each section prints its tables. A ratio is the peer's time over ours, so more is better."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from dataclasses import replace
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import peers
import tuning
from common import best_time, make_data, standardized
from corners import busy, smooth, sparse_tuned, tall
from debiased import debiased
from declared import declared
from race import Time, fastest
from scipy import sparse
from sklearn.base import clone
from slope import slope
from tables import against, at_most, figure, heading, listing, mean, milliseconds, row, verdict

import convexreg as cr
from convexreg.benchmark import Task

CVXPY_SOLVERS = ("osqp", "ecos", "clarabel", "scs")
CVXPY_TARGETS = {(442, 10): 1 / 1.5, (5000, 100): 30, (100, 1000): 3}
FIRST_FIT = """
import convexreg as cr, numpy as np
X = np.random.default_rng(0).normal(size=(442, 10))
cr.Lasso(s=0.5).fit(X, X[:, 0] + X[:, 1] ** 2)
"""


def data_sets(race, default=("standard",)):
    options = race.options
    return datasets.load(options.shapes or default, options.seed, options.data)


def lasso_paths(race, title, field, target, mean_target):
    columns = "ours, ms", "DataFrame, ms", "fastest peer", "ms", "ratio", "target", "the others, ms"
    heading(title, "data", *columns)
    pairs = []
    for label, X, y in data_sets(race):
        task = Task.of(cr.Lasso(), X, y, n_points=100)
        times = race.accurate(("path", label), task, field(X.shape))
        ours, frame, best = race.ours(task), race.ours(task, frame=True), fastest(times)
        cells = milliseconds(ours), milliseconds(frame), best.name, milliseconds(best)
        others = listing(time for time in times if time is not best)
        row(label, *cells, *against(ours, best, target), others)
        pairs.append((ours, frame, best))
    mean("arrays", [(ours, best) for ours, _, best in pairs], mean_target)
    mean("DataFrames", [(frame, best) for _, frame, best in pairs], mean_target)


def path(race):
    """the exact lasso path against the fastest peer that reaches gap 1e-6"""
    field = partial(peers.field, kind="lasso", options=race.options)
    lasso_paths(race, "Lasso path of 100 points, against every peer at gap 1e-6", field, 2, 5)


def sklearn(race):
    """the same against lars_path and lasso_path, as their users call them"""
    title = "Lasso path, against scikit-learn as it is called, at gap 1e-6"
    lasso_paths(race, title, lambda shape: peers.AS_CALLED, 2, 2)


def loose(race):
    """the exact lasso path against glmnet and adelie at their default tolerance"""
    title = "Exact lasso path, against glmnet and adelie at their default tolerance"
    heading(title, "data", "ours, ms", "peer", "ms", "its gap", "ratio", "target")
    for label, X, y in data_sets(race):
        task = Task.of(cr.Lasso(), X, y, n_points=100)
        ours, field = race.ours(task), peers.field(X.shape, "lasso", race.options)
        for library in ("glmnet", "adelie"):
            if times := [race.at_default(task, p) for p in field if library in p.name]:
                best = fastest(times)
                cells = milliseconds(ours), best.name, milliseconds(best), f"{best.gap:.0e}"
                row(label, *cells, *against(ours, best, 3 if len(y) < 10 * X.shape[1] else None))


def both_forms(X, y, share):
    """One lasso fit at this share of λ_max, and the constrained fit with the same answer."""
    Z, centred = standardized(X, y)
    model = cr.Lasso(lam=share * np.abs(centred @ Z).max())
    return Task.of(model, X, y), Task.of(cr.Lasso(t=clone(model).fit(X, y).t_), X, y)


def fit(race):
    """one lasso fit, in either form, against the fastest peer's penalized fit"""
    columns = "lam, ms", "t, ms", "DataFrame, ms", "fastest peer", "ms", "ratio", "target"
    title = "One lasso fit at gap 1e-6; the ratio is for our slower form"
    heading(title, "data", "λ/λ_max", *columns)
    pairs = {"penalized": [], "constrained": [], "DataFrames, penalized": []}
    for label, X, y in data_sets(race):
        for share in (0.2, 0.02):
            task, constrained = both_forms(X, y, share)
            field = peers.field(X.shape, "lasso", race.options)
            field.sort(key=lambda peer: "descent" not in peer.name)
            best = fastest(race.accurate(("fit", label, share), task, field))
            ours = race.ours(task), race.ours(constrained), race.ours(task, frame=True)
            slower = ours[int(np.argmax([time.seconds for time in ours[:2]]))]
            cells = *map(milliseconds, ours), best.name, milliseconds(best)
            target = 1 if best.seconds >= 1e-3 else None
            row(label, str(share), *cells, *against(slower, best, target))
            for found, own in zip(pairs.values(), ours, strict=True):
                found.append((own, best))
    for name, found in pairs.items():
        mean(name, found, 2)


def named_solver_row(race, label, task, solver, target):
    ours = race.ours(task, solver)
    # Long enough to decide the target.
    limit = max(race.options.cap / 3, 1.2 * (target or 1) * np.nan_to_num(ours.seconds))
    theirs = race.time(task, peers.ByHand(solver), f"{solver} by hand", limit=limit)
    cells = milliseconds(ours), milliseconds(theirs), f"{theirs.gap:.0e}".replace("nan", "")
    row(label, solver, *cells, *against(ours, theirs, target))


def cvxpy(race):
    """a named CVXPY solver against the same solver on the hand-written problem"""
    columns = "data", "solver", "ours, ms", "by hand, ms", "its gap", "ratio", "target"
    heading("One constrained lasso through a named CVXPY solver", *columns)
    for n, p in CVXPY_TARGETS:
        task = both_forms(*make_data(n, p, 0.5, race.options.seed), 0.1)[1]
        for solver in CVXPY_SOLVERS:
            named_solver_row(race, f"{n:,}×{p:,}", task, solver, CVXPY_TARGETS[n, p])
    heading("A 50-point path, against a loop that rebuilds the problem", *columns)
    X, y = make_data(442, 10, 0.5, race.options.seed)
    task = Task.of(cr.Lasso(), X, y, n_points=50)
    budgets = cr.Lasso(s=1).fit(X, y).t_ * np.linspace(0.01, 0.99, 50)
    for name, each in (("lam", task), ("t", replace(task, form="t", levels=budgets))):
        for solver in CVXPY_SOLVERS:
            named_solver_row(race, f"442×10, {name}", each, solver, 3)


def family(race):
    """elastic-net, group-lasso and MCP paths against scikit-learn, skglm and adelie"""
    columns = "ours, ms", "fastest peer", "ms", "ratio", "target", "the others, ms"
    heading("Other paths of 100 points, at gap 1e-6", "model", "data", *columns)
    for label, X, y in data_sets(race, ("200x5000", "500x2000x0.8", "1000x1000")):
        # On tall data X'X is the limit for everybody: see `tall`.
        target = 2 if len(y) < 10 * X.shape[1] else None
        models = {
            "net": cr.ElasticNet(l1_ratio=peers.L1_RATIO),
            "group": cr.GroupLasso(groups=np.arange(X.shape[1]) // peers.GROUP_SIZE),
            "mcp": cr.MCP(gamma=peers.MCP_GAMMA),
        }
        for kind, model in models.items():
            task = Task.of(model, X, y, n_points=100)
            times = race.accurate((kind, label), task, peers.field(X.shape, kind, race.options))
            ours, best = race.ours(task), fastest(times)
            cells = milliseconds(ours), best.name, milliseconds(best), *against(ours, best, target)
            others = listing(time for time in times if time is not best)
            row(type(model).__name__, label, *cells, others)


def signal(race):
    """a fused signal of a million points against np.sort"""
    columns = "l1_ratio", "λ", "ours, ms", "np.sort, ms", "ours over np.sort", "target"
    heading("A fused signal of a million points", *columns)
    rng = np.random.default_rng(race.options.seed)
    y = np.repeat(rng.normal(size=1000), 1000) + rng.normal(size=1_000_000)
    identity, sorting = sparse.eye_array(len(y)), best_time(partial(np.sort, y), 0.3)[0]
    for l1_ratio, lam in ((0.0, 1.0), (0.0, 30.0), (0.01, 30.0)):
        model = cr.FusedLasso(lam=lam, l1_ratio=l1_ratio, fit_intercept=False).fit(identity, y)
        ours = best_time(partial(model.fit, identity, y), 0.5)[0]
        cells = map(figure, (l1_ratio, lam, 1e3 * ours, 1e3 * sorting))
        row(*cells, f"{figure(ours / sorting)}×", at_most(ours / sorting, 20, "×"))


def memory(race):
    """the peak extra memory of a dense lasso path"""
    columns = "X, MB", "result, MB", "peak, MB", "peak less result, over X", "target"
    heading("Memory of a lasso path, as tracemalloc sees it", "data", *columns)
    for label, X, y in data_sets(race):
        cr.Lasso().path(X, y)
        tracemalloc.start()
        found = cr.Lasso().path(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        result = sum(part.nbytes for part in vars(found).values() if isinstance(part, np.ndarray))
        share, sizes = (peak - result) / X.nbytes, np.array([X.nbytes, result, peak]) / 1e6
        row(label, *map(figure, sizes), f"{figure(share)}×", at_most(share, 1.5, "×"))


def startup(race):
    """the first fit after installing, and a later process's import and fit"""

    def seconds(code, cache):
        started, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
        subprocess.run([sys.executable, "-c", code], env=environment, check=True)
        return time.perf_counter() - started

    heading("Start-up, as whole processes", "work", "seconds", "target")
    with tempfile.TemporaryDirectory() as cache:
        cold = seconds(FIRST_FIT, cache)
        runs = [[seconds(code, cache) for code in (FIRST_FIT, "import sklearn")] for _ in range(3)]
    warm, baseline = np.min(runs, axis=0)
    row("import and first fit, compiling included", figure(cold), at_most(cold, 10, " s"))
    row("import and fit in a later process", figure(warm), "none")
    row("import sklearn", figure(baseline), "none")
    row("the difference", figure(warm - baseline), at_most(warm - baseline, 0.7, " s"))


def fit_time(race, name, model, X, y, limit=60.0):
    """By tuning.py's clock, whose runs of a quick model take at most 3.5 s together."""

    def job(clock):
        clock.allow(limit + 0.2)
        return tuning.fit_time(model, X, y) / 1e3

    try:
        return Time(name, race.worker.call(job))
    except TimeoutError:
        return Time(name, limit, capped=True)


def has_package(rscript, package):
    command = [rscript, "-e", f"library({package})"]
    return rscript is not None and not subprocess.call(command, stderr=subprocess.DEVNULL)


def simulate(race):
    """the five simulated examples against a loop in scikit-learn, by tuning.py"""
    columns = "example", "ours, ms", "peer", "ms", "ratio", "target"
    heading("Six methods on one simulated data set", *columns)
    for label, times in tuning.examples().items():
        ours = times.pop("convexreg")
        for name, theirs in times.items():
            row(label, figure(ours), name, figure(theirs), *verdict(theirs / ours, 10))


def subset(race):
    """BestSubset against leaps and SCIP on the quicker problems of best_subset.py"""
    heading("BestSubset(k=5).fit", "data", "ours, ms", "DataFrame, ms")
    for label, X, y in data_sets(race):
        if X.shape[1] < min(len(y), 301):
            data = (X, y), datasets.as_frame(X, y)
            row(label, *(milliseconds(fit_time(race, "", cr.BestSubset(k=5), *d)) for d in data))

    rscript, folder = race.options.leaps_rscript, race.options.data
    if not has_package(rscript, "leaps"):
        race.skipped["leaps and SCIP"] = "--leaps-rscript names no Rscript that has leaps"
        return
    print("\n### Best subset, all sizes up to k\n")
    print("Target: never slower than leaps, and ≥ 1,000× wherever a peer needs over 10 s.")
    print("`best_subset.py peers` runs the slower problems too.\n")
    problems = [["100x20"], ["100x40"], ["500x100"]]
    if folder and (file := folder / "diabetes64.csv").exists():
        problems.append(["diabetes64", "--diabetes64", file])
    command = [sys.executable, Path(__file__).with_name("best_subset.py"), "peers", "--only"]
    environment = os.environ | {"PATH": os.path.dirname(rscript) + os.pathsep + os.environ["PATH"]}
    for problem in problems:
        output = subprocess.check_output([*command, *problem], env=environment, text=True)
        print(f"- {output.splitlines()[-1]}", flush=True)


SECTIONS = [path, sklearn, loose, fit, cvxpy, family, signal, memory, startup]
SECTIONS += [tall, smooth, sparse_tuned, busy]
SECTIONS += [slope, debiased, declared, simulate, subset]
