"""Time and memory beyond memory, and on a large sparse matrix.

    python benchmarks/scale.py tall FOLDER [--rows 20000000]
    python benchmarks/scale.py passes [--rows 500000]
    python benchmarks/scale.py sparse

`tall` writes 400 bytes a row under FOLDER, and removes them. Each contestant runs in a process
of its own, so that the peak of resident memory is its own. Linux only.
"""

import argparse
import multiprocessing
import re
import signal
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import make_data
from scipy import sparse

import convexreg as cr

COLUMNS, CHUNK = 50, 100_000
GAP, CAP_SECONDS = 1e-6, 30


def isolated(function, *arguments):
    """What the function returns in a new process, and that process's peak memory in MB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *arguments).result()


def _with_peak(function, *arguments):
    result = function(*arguments)
    return result, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def least_time(work):
    times = []
    while len(times) < 3 and sum(times) < 10:
        result, started = None, time.perf_counter()  # frees the last one
        result = work()
        times.append(time.perf_counter() - started)
    return min(times), result


def write_tall(folder, rows):
    for index in range(rows // CHUNK):
        for name, values in zip("Xy", make_data(CHUNK, COLUMNS, 0.5, index), strict=True):
            np.save(folder / f"{name}{index}.npy", values)


def time_tall(job, folder, rows):
    import dask
    import dask.array as da
    from threadpoolctl import threadpool_limits

    def read(name, shape):
        paths = (folder / f"{name}{index}.npy" for index in range(rows // CHUNK))
        chunks = (dask.delayed(np.load)(path, mmap_mode="r") for path in paths)
        return da.concatenate([da.from_delayed(chunk, shape, float) for chunk in chunks])

    X, y = read("X", (CHUNK, COLUMNS)), read("y", (CHUNK,))

    def gram():
        with threadpool_limits(1):  # Dask is faster so
            return (X.T @ X).compute()

    jobs = {
        "Dask's X.T @ X": gram,
        "Tuned(Lasso())": lambda: cr.Tuned(cr.Lasso()).fit(X, y),
        "BestSubset(k=10)": lambda: cr.BestSubset(k=10).fit(X, y),
    }
    return least_time(jobs[job])[0]


def tall(parent, rows):
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        write_tall(Path(folder), rows)
        print("| Rows | Job | Seconds | Against Dask | Peak MB |\n|---|---|---|---|---|")
        for count in (rows // 10, rows):
            base = None
            for job in ("Dask's X.T @ X", "Tuned(Lasso())", "BestSubset(k=10)"):
                seconds, peak = isolated(time_tall, job, Path(folder), count)
                base = base or seconds
                print(f"| {count:,} | {job} | {seconds:.2f} | {seconds / base:.2f} | {peak:.0f} |")


def time_passes(loss, job, rows):
    """Seconds and passes on Dask's threads, seconds in memory, and how far the slopes differ."""
    import dask.array as da

    X, signal = make_data(rows, COLUMNS, 0.5, 0)
    signal, reads = signal / signal.std(), []
    y = signal > 0 if loss == "logistic" else np.random.default_rng(0).poisson(np.exp(signal))

    def read(block):
        reads.append(len(block))
        return block

    def run(X, y):
        model, started = cr.Lasso(loss=loss, lam=len(y) / 200), time.perf_counter()
        coefs = model.fit(X, y).coef_ if job == "fit" else model.path(X, y).coefs
        return time.perf_counter() - started, coefs

    lazy = da.from_array(X, (CHUNK // 2, COLUMNS), name=False)
    for warm in lazy, X:
        run(warm[:2000], y[:2000])
    seconds, found = run(lazy.map_blocks(read, meta=X[:0]), y)
    in_memory, expected = run(X, y)
    return sum(reads) / rows, seconds, in_memory, abs(found - expected).max() / abs(expected).max()


def passes(rows):
    print("| Loss | Job | Passes | Seconds | In memory | Difference |\n|---|---|---|---|---|---|")
    for loss in "logistic", "poisson":
        for job in "fit", "path":
            figures = "{:.0f} | {:.2f} | {:.2f} | {:.0e}".format(*time_passes(loss, job, rows))
            print(f"| {loss} | {job} | {figures} |")


def sparse_data(n=20_000, p=200_000, density=1e-3, seed=0):
    """Columns of mean square 1 about their means, so that all contestants solve one problem."""
    rng = np.random.default_rng(seed)
    X = sparse.random_array(
        (n, p), density=density, format="csc", rng=rng, data_sampler=rng.standard_normal
    )
    X.data /= np.repeat(np.sqrt(X.power(2).mean(axis=0) - X.mean(axis=0) ** 2), np.diff(X.indptr))
    truth = X[:, :: p // 200] @ rng.normal(size=200)
    y = truth + rng.normal(size=n) * truth.std() / np.sqrt(3)
    return X, y - y.mean()


def sparse_grid():
    """100 values of λ, from the null fit down to the first with 500 non-zeros."""
    X, y = sparse_data()
    path = cr.Lasso().path(X, y, n_points=100, min_ratio=0.06)
    last = np.argmax(np.count_nonzero(path.coefs, axis=1) >= 500)
    return np.geomspace(path.lams[0], path.lams[last], 100)


def sparse_gap(X, y, coefs, lams, intercept):
    """The largest duality gap along the path, as a share of the null loss."""
    gaps = []
    for coef, lam in zip(coefs, lams, strict=True):
        residual = y - X @ coef
        residual -= intercept * residual.mean()
        dual = residual * min(1, lam / np.abs(residual @ X).max())
        primal = residual @ residual / 2 + lam * np.abs(coef).sum()
        gaps.append(primal - (dual @ y - dual @ dual / 2))
    return max(gaps) / (y @ y / 2)


def time_sparse(name, lams, intercept):
    X, y = sparse_data()
    # The peers centre implicitly too, and stop at a gap of tol·‖y‖², or 2·tol of the null loss.
    centring = {"X_offset": X.mean(axis=0), "X_scale": np.ones(X.shape[1])}
    options = {"alphas": lams / len(y), "tol": GAP / 2} | (centring if intercept else {})
    matrix = sparse.csc_matrix(X)

    def celer():
        from celer import celer_path

        return celer_path(matrix, y, "lasso", **options)[1].T

    def scikit():
        from sklearn.linear_model import lasso_path

        return lasso_path(matrix, y, copy_X=False, max_iter=100_000, **options)[1].T

    def ours():
        return cr.Lasso(fit_intercept=intercept, standardize=intercept).path(X, y, lams=lams).coefs

    def give_up(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(CAP_SECONDS)
    warnings.simplefilter("ignore")
    seconds, coefs = least_time({"convexreg": ours, "celer": celer, "scikit-learn": scikit}[name])
    return seconds, sparse_gap(X, y, coefs, lams, intercept), np.count_nonzero(coefs[-1])


def wide():
    lams = isolated(sparse_grid)[0]
    print(
        "| Intercept | Library | Seconds | Largest gap | Non-zeros | Peak MB |\n" + "|---" * 6 + "|"
    )
    # Centring costs the peers much, so they also get the problem without it.
    for intercept in (True, False):
        for name in ("convexreg", "celer", "scikit-learn"):
            try:
                (seconds, gap, nonzeros), peak = isolated(time_sparse, name, lams, intercept)
                figures = f"{seconds:.2f} | {gap:.0e} | {nonzeros} | {peak:.0f}"
            except TimeoutError:
                figures = f"> {CAP_SECONDS} | | |"
            print(f"| {'yes' if intercept else 'no'} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("section", choices=["tall", "passes", "sparse"])
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--rows", type=int)
    given = parser.parse_args()
    if given.section == "passes":
        passes(given.rows or 500_000)
    else:
        tall(given.folder, given.rows or 20_000_000) if given.section == "tall" else wide()
