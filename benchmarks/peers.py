"""Other libraries at their best, and convexreg as a user calls it, as entrants of the benchmark.

A peer is handed standardized columns in Fortran order, and skips its input checks where it can.
A Gram matrix is part of its time, as it is part of ours. Every level here is alpha = λ / n.
"""

import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from common import standardized
from datasets import as_frame
from sklearn import linear_model
from sklearn.base import clone

from convexreg import Solution
from convexreg.benchmark import Attempt, Entrant

HERE = Path(__file__).parent
GROUP_SIZE, L1_RATIO, MCP_GAMMA = 5, 0.5, 3.0
MANY = 1_000_000  # iterations: only the tolerance or the cap stops a peer
# scikit-learn and celer stop at a gap of tol·‖y‖², which is 2·tol of the null loss.
GAP_TOLERANCES = (5e-3, 5e-4, 5e-5, 5e-6, 5e-7, 5e-8, 5e-9)
TOLERANCES = tuple(10.0**-power for power in range(2, 21))


@dataclass
class Ours(Entrant):
    """`fit` or `path`, from the user's data to the certificate."""

    solver: str = "auto"
    frame: bool = False

    refine = False

    def start(self, task, tolerance):
        X, y = as_frame(*task.data[:2]) if self.frame else task.data[:2]
        model, count = clone(task.model).set_params(solver=self.solver), len(task.levels)
        if not task.is_path:
            model.set_params(**{"lam": None, "t": None, task.form: task.levels[0]})
        grid = {"n_points": count} if task.form == "lam" else {"ts": task.levels}

        def run():
            started = time.perf_counter()
            found = model.path(X, y, **grid) if task.is_path else model.fit(X, y)
            seconds = time.perf_counter() - started
            if task.is_path:
                return Attempt(Solution(found.standardized_coefs, found.lams), seconds, seconds)
            return Attempt(Solution(found.standardized_coef_, found.lam_), seconds, seconds)

        return run


@dataclass
class Peer(Entrant):
    """`solve(Z, y, alphas, tol, kind)` returns a row of coefficients for each alpha."""

    name: str
    solve: Callable
    tolerances: tuple = (None,)
    kind: str = "lasso"
    cap: float = 0.0

    refine = False
    tolerance_order = 1  # the gap is proportional to the tolerance

    def start(self, task, tolerance):
        Z, y = standardized(*task.data[:2])
        alphas = task.levels / len(y)
        if (key := (self.solve, self.kind)) not in _warmed:  # imports and compiles, uncapped
            part, response = np.asfortranarray(Z[:60, :20]), y[:60]
            top = np.abs(response @ part).max() / len(response)
            self.solve(part, response, top * np.array([0.5, 0.1, 0.02]), 1e-8, self.kind)
            _warmed.add(key)

        def run():
            with alarm(self.cap):
                started = time.perf_counter()
                betas = self.solve(Z, y, alphas, tolerance, self.kind)
                seconds = time.perf_counter() - started
            return Attempt(Solution(betas), seconds, seconds)

        return run


_warmed = set()


@contextmanager
def alarm(seconds):
    """Stop a peer between its steps, which spares the worker and all that it has compiled."""

    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except SystemError as error:  # how Numba passes on an error that it did not expect
        raise TimeoutError from error
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def lars(Z, y, alphas, tol, kind):
    options = {"method": "lasso", "alpha_min": alphas[-1], "max_iter": 20 * min(Z.shape)}
    options["return_path"] = len(alphas) > 1
    if len(y) >= Z.shape[1]:
        knots, _, coefs = linear_model.lars_path_gram(
            y @ Z, Z.T @ Z, n_samples=len(y), copy_Gram=False, **options
        )
    else:
        knots, _, coefs = linear_model.lars_path(Z, y, **options)
    if len(alphas) == 1:
        return coefs
    place = np.interp(-alphas, -knots, np.arange(len(knots)))
    before, after = np.floor(place).astype(int), np.ceil(place).astype(int)
    return (coefs[:, before] * (1 - place % 1) + coefs[:, after] * (place % 1)).T


def descent(Z, y, alphas, tol, kind, gram=False):
    options = {"precompute": (Z.T @ Z), "Xy": y @ Z} if gram else {"precompute": False}
    options |= {"l1_ratio": L1_RATIO if kind == "net" else 1.0, "tol": tol, "max_iter": MANY}
    path = linear_model.enet_path(Z, y, alphas=alphas, copy_X=False, check_input=False, **options)
    return path[1].T


def gram_descent(Z, y, alphas, tol, kind):
    return descent(Z, y, alphas, tol, kind, gram=True)


def lasso_path(Z, y, alphas, tol, kind):
    """As its users call it: with its input checks, and its own choice of a Gram matrix."""
    return linear_model.lasso_path(Z, y, alphas=alphas, tol=tol, max_iter=MANY)[1].T


AS_CALLED = [Peer("lars_path", lars), Peer("lasso_path", lasso_path, GAP_TOLERANCES)]


def celer(Z, y, alphas, tol, kind):
    from celer import celer_path

    return celer_path(Z, y, "lasso", alphas=alphas, tol=tol, max_iter=200, prune=1)[1].T


def skglm(Z, y, alphas, tol, kind):
    from skglm import datafits, penalties, solvers

    options = {"tol": tol, "fit_intercept": False, "max_iter": 1000}
    solver, datafit = solvers.AndersonCD(**options), datafits.Quadratic()
    if kind == "group":
        columns = np.arange(Z.shape[1], dtype=np.int32)
        starts = np.append(columns[::GROUP_SIZE], len(columns)).astype(np.int32)
        solver, datafit = solvers.GroupBCD(**options), datafits.QuadraticGroup(starts, columns)
        penalty = penalties.WeightedGroupL2(1.0, np.diff(starts) ** 0.5, starts, columns)
    elif kind == "mcp":
        penalty = penalties.MCPenalty(1.0, MCP_GAMMA)
    else:
        penalty = penalties.L1_plus_L2(1.0, L1_RATIO) if kind == "net" else penalties.L1(1.0)
    betas, beta, fitted = np.empty((len(alphas), Z.shape[1])), np.zeros(Z.shape[1]), 0 * y
    for point, penalty.alpha in enumerate(alphas):
        betas[point] = beta = solver.solve(Z, y, datafit, penalty, beta, fitted)[0]
    return betas


@dataclass
class Remote(Entrant):
    """A peer in a process of its own, which holds the clock. `glmnet.R` describes the exchange."""

    name: str
    program: str | None
    script: str
    variant: str
    missing: str
    tolerances: tuple = TOLERANCES[3:]
    kind: str = "lasso"
    cap: float = 0.0

    refine = False
    tolerance_order = 2  # these stop on a squared step, so the gap falls as its square root

    def start(self, task, tolerance):
        server, folder = self._server(), tempfile.TemporaryDirectory()
        (Z, y), count = standardized(*task.data[:2]), len(task.levels)
        np.concatenate([task.levels / len(y), y, Z.ravel("F")]).tofile(f"{folder.name}/in")
        size, ratio = GROUP_SIZE if self.kind == "group" else 1, L1_RATIO ** (self.kind == "net")
        request = [folder.name, self.variant, *Z.shape, count, tolerance, size, ratio, self.cap]

        def run():
            try:
                # The extra time is for passing the data.
                with alarm(self.cap + 0.5):
                    print(*request, sep="\t", file=server.stdin, flush=True)
                    seconds = float(server.stdout.readline())
            except (TimeoutError, ValueError):
                _servers.pop(self.script).kill()
                server.wait()
                raise
            if seconds >= self.cap:
                raise TimeoutError
            # A path that was given up early keeps its zeros, and so misses the gap.
            betas, found = np.zeros(count * Z.shape[1]), np.fromfile(f"{folder.name}/out")
            betas[: len(found)] = found
            return Attempt(Solution(betas.reshape(count, -1)), seconds, seconds)

        return run

    def _server(self):
        if self.script not in _servers:
            if self.program is None:
                raise ModuleNotFoundError(self.missing)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            server = subprocess.Popen([self.program, HERE / self.script], **pipes)
            if server.stdout.readline().strip() != "ready":
                raise ModuleNotFoundError(self.missing)
            _servers[self.script] = server
        return _servers[self.script]


_servers = {}


def field(shape, kind, options):
    """The peers for this penalty and shape, the likeliest winners first."""
    n, p = shape
    glmnet = options.rscript, "glmnet.R"
    no_glmnet = "--rscript names no Rscript that has glmnet"
    adelie = options.adelie, "adelie_server.py"
    no_adelie = "--adelie names no Python that has adelie"
    convex, elastic, lasso = kind != "mcp", kind in ("lasso", "net"), kind == "lasso"
    entries = [
        (lasso, Peer("scikit-learn LARS", lars)),
        (elastic and n >= p, Peer("scikit-learn descent, Gram", gram_descent, GAP_TOLERANCES)),
        (elastic and n < 10 * p, Peer("scikit-learn descent", descent, GAP_TOLERANCES)),
        (convex and n >= p, Remote("adelie, Gram", *adelie, "gram", no_adelie)),
        (convex, Remote("adelie", *adelie, "1", no_adelie)),
        (convex and n * p > 1e6, Remote("adelie, 2 threads", *adelie, "2", no_adelie)),
        (lasso and n >= p, Remote("glmnet, covariance", *glmnet, "covariance", no_glmnet)),
        (lasso, Remote("glmnet", *glmnet, "naive", no_glmnet)),
        (lasso, Peer("celer", celer, GAP_TOLERANCES)),
        (True, Peer("skglm", skglm, TOLERANCES)),
    ]
    return [
        replace(peer, kind=kind)
        for applies, peer in entries
        if applies and any(word.lower() in peer.name.lower() for word in options.peers)
    ]


@dataclass
class ByHand(Entrant):
    """The textbook lasso in CVXPY, built again for each level, at the solver's defaults."""

    solver: str

    refine = False

    def start(self, task, tolerance):
        Z, y = standardized(*task.data[:2])

        def run():
            started = time.perf_counter()
            points = [lasso_by_hand(Z, y, task.form, level, self.solver) for level in task.levels]
            seconds = time.perf_counter() - started
            return Attempt(Solution(*map(np.array, zip(*points, strict=True))), seconds, seconds)

        return run


def lasso_by_hand(Z, y, form, level, solver):
    """The coefficients and λ."""
    import cvxpy as cp

    beta = cp.Variable(Z.shape[1])
    loss, penalty = cp.sum_squares(y - Z @ beta) / 2, cp.norm1(beta)
    if form == "lam":
        cp.Problem(cp.Minimize(loss + level * penalty)).solve(solver.upper())
        return beta.value, level
    budget = penalty <= level
    problem = cp.Problem(cp.Minimize(loss), [budget])
    problem.solve(solver.upper())
    if beta.value is None:
        raise cp.SolverError(f"it reported the problem {problem.status}")
    return beta.value, float(budget.dual_value)
