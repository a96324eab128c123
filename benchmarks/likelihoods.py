"""Paths of smooth losses against glmnet, adelie, skglm and glum.

    OMP_NUM_THREADS=1 python benchmarks/likelihoods.py --adelie PYTHON [logistic poisson group cv]

Times are of the processor, on one thread. Ours run from the user's X to the certificate. A peer is
given standardized columns in Fortran order, and the loosest of its tolerances that reaches the
gap. Every gap is computed here, from the loss's conjugate. To add a loss, add a `Family`.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from common import best_time, make_data, standardized
from datasets import fresh_shapes, label, parse_shape
from peers import MANY, alarm
from race import GAP, MARGIN, Time, fastest
from scipy.special import entr, expit, xlogy
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import PredefinedSplit
from tables import against, heading, listing, mean, milliseconds, row

import convexreg as cr

SHAPES = [
    (2000, 200, 0.5),
    (20_000, 100, 0.5),
    (200, 5000, 0.5),
    (500, 2000, 0.9),
    (1000, 500, 0.5),
]
TRUE_COLUMNS, FOLDS = 15, 10
#: That of glmnet and of adelie.
DEFAULT_TOLERANCE = 1e-7


@dataclass(frozen=True)
class Family:
    """A loss and a penalty. `loss` and `conjugate` are summed over the last axis."""

    name: str
    #: Its name in convexreg, and in glmnet.
    ours: str
    theirs: str
    #: y, from a generator and the true η.
    draw: Callable
    #: Of y and η.
    loss: Callable
    #: Of η: the mean, and the variance.
    moments: Callable
    #: Of y and a mean μ: the loss's conjugate at μ − y.
    conjugate: Callable
    peers: tuple = ("glmnet", "adelie", "skglm", "glum")
    group_size: int = 1
    #: The least ratio to the fastest peer in the geometric mean, and whether defaults are raced.
    target: float = 2
    defaults: bool = False

    def model(self, p):
        if self.group_size == 1:
            return cr.Lasso(loss=self.ours)
        return cr.GroupLasso(groups=np.arange(p) // self.group_size, loss=self.ours)

    def norms(self, vectors):
        """Of each group, and the groups' weights."""
        starts = np.arange(0, vectors.shape[1], self.group_size)
        weights = np.sqrt(np.diff(starts, append=vectors.shape[1]))
        return np.sqrt(np.add.reduceat(vectors**2, starts, axis=1)), weights

    def gap(self, Z, y, lams, coefs):
        """The largest along the path, over the null loss. An intercept comes before its slopes."""
        etas = coefs[:, :1] + coefs[:, 1:] @ Z.T
        norms, weights = self.norms(coefs[:, 1:])
        primal = self.loss(y, etas) + lams * (norms @ weights)
        # The dual point is the residual, made to sum to 0 and shrunk into the dual ball.
        means, variances = self.moments(etas)
        residuals = y - means
        residuals -= variances * (residuals.sum(axis=1) / variances.sum(axis=1))[:, None]
        needed = (self.norms(residuals @ Z)[0] / weights).max(axis=1)
        dual = -self.conjugate(y, y - residuals * np.minimum(lams / needed, 1.0)[:, None])
        return float((primal - dual).max() / primal[0])


LOGISTIC = Family(
    "logistic lasso",
    "logistic",
    "binomial",
    draw=lambda rng, eta: rng.random(len(eta)) < expit(eta),
    loss=lambda y, eta: (np.logaddexp(0, eta) - y * eta).sum(axis=-1),
    moments=lambda eta: (expit(eta), expit(eta) * expit(-eta)),
    conjugate=lambda y, mu: -(entr(mu.clip(0, 1)) + entr(1 - mu.clip(0, 1))).sum(axis=-1),
    peers=("glmnet", "glmnet, bound", "adelie", "skglm", "glum"),
    target=5,
    defaults=True,
)
POISSON = Family(
    "Poisson lasso",
    "poisson",
    "poisson",
    draw=lambda rng, eta: rng.poisson(np.exp(0.5 + eta / 3)),
    loss=lambda y, eta: (np.exp(eta) - y - y * eta + xlogy(y, y)).sum(axis=-1),
    moments=lambda eta: (np.exp(eta),) * 2,
    conjugate=lambda y, mu: (xlogy(mu, mu) - mu + y - xlogy(y, y)).sum(axis=-1),
)
GROUP = replace(
    LOGISTIC,
    name="group logistic",
    peers=("adelie", "skglm"),
    group_size=5,
    target=2,
    defaults=False,
)


class Survival(Family):
    """Cox's model. y is the time and the event, and no two times are equal."""

    def gap(self, Z, y, lams, coefs):
        """The dual point moves each risk set's probabilities towards its event, into the ball."""
        order = np.argsort(y[:, 0])
        etas, events = (coefs[:, 1:] @ Z.T)[:, order], y[order, 1]
        log_sums = np.logaddexp.accumulate(etas[:, ::-1], axis=1)[:, ::-1]
        expected = np.exp(etas + np.logaddexp.accumulate(np.log(events) - log_sums, axis=1))
        primal = (log_sums - etas) @ events + lams * np.abs(coefs[:, 1:]).sum(axis=1)
        needed = np.abs((events - expected)[:, np.argsort(order)] @ Z).max(axis=1)
        shrink = np.minimum(lams / needed, 1.0)
        own = shrink[:, None] * np.exp(etas - log_sums)
        dual = (
            shrink * (log_sums @ events - np.vecdot(expected, etas)) + entr(shrink) * events.sum()
        )
        dual += (entr(own + (1 - shrink)[:, None]) - entr(own)) @ events
        return float((primal - dual).max() / primal[0])


def survival_times(rng, eta):
    """About a third are censored."""
    death, dropout = rng.exponential(np.exp(-eta / 2)), rng.exponential(3.0, len(eta))
    return np.column_stack([np.minimum(death, dropout), death <= dropout])


COX = Survival(
    "Cox lasso", "cox", "cox", survival_times, *[None] * 3, ("adelie", "glmnet", "skglm")
)
FAMILIES = {"cox": COX, "logistic": LOGISTIC, "poisson": POISSON, "group": GROUP}


@dataclass
class Case:
    family: Family
    label: str
    X: np.ndarray
    y: np.ndarray
    #: Of the first λ, at which the path ends.
    min_ratio: float
    lams: np.ndarray = field(init=False)

    def __post_init__(self):
        self.Z = standardized(self.X, self.y)[0]

    def ours(self):
        model, grid = self.family.model(self.X.shape[1]), {"min_ratio": self.min_ratio}
        model.path(self.X, self.y, **grid)  # or a long first run would be timed with its compiling
        seconds, path = best_time(
            lambda: model.path(self.X, self.y, **grid), 0.3, time.process_time
        )
        self.lams = path.lams
        intercepts = path.intercepts + path.coefs @ self.X.mean(axis=0)
        found = self.judge("ours", seconds, np.column_stack([intercepts, path.standardized_coefs]))
        if not found.gap <= GAP:
            raise AssertionError(f"convexreg returned a gap of {found.gap:.1e}")
        return found

    def judge(self, name, seconds, coefs):
        if len(coefs) < len(self.lams):  # the peer gave up
            return Time(name, seconds, np.inf)
        with np.errstate(all="ignore"):
            return Time(name, seconds, self.family.gap(self.Z, self.y, self.lams, coefs))


def cases(family, options):
    shapes = [parse_shape(text) for text in options.shapes] or SHAPES
    for n, p, rho in shapes + fresh_shapes(options.seed) * options.fresh:
        X, rng = make_data(n, p, rho, options.seed)[0], np.random.default_rng([options.seed, 2])
        true = np.linspace(0, p - 1, min(TRUE_COLUMNS, p // 2)).astype(int)
        y = family.draw(rng, X[:, true] @ rng.choice([-0.6, 0.6], len(true))).astype(float)
        yield Case(family, label((n, p, rho)), X, y, 1e-3 if n >= 10 * p else 1e-2)
    if family.ours == "logistic" and not options.shapes:
        X, y = load_breast_cancer(return_X_y=True)
        yield Case(family, "breast cancer, 569×30", X, y.astype(float), 1e-3)


# A peer takes a case, a tolerance and a cap in seconds. It returns its time and its coefficients.


@cache
def server(program, script):
    if program is None:
        raise ModuleNotFoundError(f"no program was given for {script}")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([program, Path(__file__).parent / script], **pipes)
    if process.stdout.readline().strip() != "ready":
        raise ModuleNotFoundError(f"{program} cannot run {script}")
    return process


def remote(program, script, variant="plain"):
    def solve(case, tol, cap):
        (n, p), y, family = case.Z.shape, case.y.ravel("F"), case.family
        process = server(program, script)
        with tempfile.TemporaryDirectory() as folder:
            np.concatenate([case.lams / n, y, case.Z.ravel("F")]).tofile(f"{folder}/in")
            sizes = n, p, len(case.lams), len(y) // n, family.group_size
            print(folder, family.theirs, variant, *sizes, tol, sep="\t", file=process.stdin)
            process.stdin.flush()
            try:
                with alarm(cap + 1):  # the extra time is for passing the data
                    seconds = float(process.stdout.readline())
            except (TimeoutError, ValueError):
                process.kill()
                process.wait()
                server.cache_clear()
                raise
            return seconds, np.fromfile(f"{folder}/out").reshape(-1, p + 1)

    return solve


def local(path):
    warmed = set()

    def solve(case, tol, cap):
        Z, y, alphas = case.Z, case.y, case.lams / len(case.y)
        if case.family.name not in warmed:  # imports and compiles, uncapped
            path(case.family, np.asfortranarray(Z[:, :10]), y, alphas[:1] / 4, 1e-4)
            warmed.add(case.family.name)
        with alarm(cap):
            started = time.process_time()
            coefs = path(case.family, Z, y, alphas, tol)
            return time.process_time() - started, coefs

    return solve


def skglm(family, Z, y, alphas, tol):
    from skglm import datafits, penalties, solvers
    from skglm.utils.jit_compilation import compiled_clone

    p, options = Z.shape[1], {"tol": tol, "fit_intercept": True, "max_iter": 1000}
    datafit = datafits.Logistic() if family.ours == "logistic" else datafits.Poisson()
    solver, penalty = solvers.ProxNewton(**options), penalties.L1(1.0)
    if family.group_size > 1:
        columns = np.arange(p, dtype=np.int32)
        starts = np.append(columns[:: family.group_size], p).astype(np.int32)
        solver, datafit = (
            solvers.GroupProxNewton(**options),
            datafits.LogisticGroup(starts, columns),
        )
        penalty = penalties.WeightedGroupL2(1.0, np.diff(starts) ** 0.5, starts, columns)
    if family is COX:
        datafit, solver.fit_intercept = datafits.Cox(), False
    datafit, penalty = compiled_clone(datafit), compiled_clone(penalty)
    if family is COX:
        datafit.initialize(Z, y)
    y, coefs, coef = 2 * y - 1 if family.ours == "logistic" else y, [], np.zeros(p + 1)
    for penalty.alpha in alphas:
        own = coef[: p + solver.fit_intercept]
        own[:] = solver.solve(Z, y, datafit, penalty, own, Z @ coef[:p] + coef[p])[0]
        coefs.append(np.roll(coef, 1))
    return np.array(coefs)


def glum(family, Z, y, alphas, tol):
    from glum import GeneralizedLinearRegressor

    options = {"alpha": list(alphas), "alpha_search": True, "l1_ratio": 1, "max_iter": 1000}
    model = GeneralizedLinearRegressor(
        family=family.theirs, gradient_tol=tol, max_inner_iter=MANY, **options
    ).fit(Z, y)
    return np.column_stack([model.intercept_path_, model.coef_path_])


def field_of(options):
    """Each peer, and the power of the gap that its tolerance is."""
    glmnet = options.rscript, "likelihoods.R"
    return {
        "glmnet": (remote(*glmnet), 2),
        "glmnet, bound": (remote(*glmnet, "bound"), 2),
        "adelie": (remote(options.adelie, "likelihoods_adelie.py"), 2),
        "skglm": (local(skglm), 1),
        "glum": (local(glum), 1),
    }


def attempt(name, solve, case, tol, cap):
    try:
        return case.judge(name, *solve(case, tol, cap))
    except TimeoutError:
        return Time(name, cap, capped=True)
    except ModuleNotFoundError:
        return Time(name, note="absent")
    except (ValueError, np.linalg.LinAlgError):
        return Time(name, note="failed")


def best_of(first, *arguments):
    """A quick run is repeated."""
    again = [attempt(first.name, *arguments) for _ in range(2 * (first.seconds < 0.4))]
    return min([first, *(each for each in again if not each.capped)], key=lambda t: t.seconds)


def to_the_gap(name, solve, order, case, hopeless, cap):
    """At the loosest power of ten that reaches the gap. Tighter ones only take longer."""
    power, missed, reached = 5 * order, 0, None
    while power <= 22:
        found = attempt(name, solve, case, 10.0**-power, cap)
        if found.gap <= GAP:
            reached = found, 10.0**-power
            if (power := power - 1) > missed:
                continue
        if reached:
            slow = reached[0].seconds > hopeless
            return reached[0] if slow else best_of(reached[0], solve, case, reached[1], cap)
        if found.capped or found.note or found.seconds > hopeless:
            return found if found.note else replace(found, capped=True)
        missed = power
        power += int(np.clip(np.nan_to_num(order * np.log10(found.gap / GAP), nan=3), 1, 5))
    return Time(name, note=f"gap {found.gap:.0e}")


def paths(family, options):
    columns = ["ours, ms", "fastest at gap 1e-6", "ms", "ratio", "target", "the others, ms"]
    columns += ["faster default (its gap)", "ms", "ratio", "target"] * family.defaults
    heading(f"The {family.name} path of 100 points", "data", *columns)
    peers, accurate, loose = field_of(options), [], []
    for case in cases(family, options):
        ours, times = case.ours(), []
        for name in (name for name in family.peers if name not in options.without):
            best = min((t.seconds for t in times if t.gap <= GAP), default=np.inf)
            cap = min(options.cap, options.patience * best + 0.05)
            times.append(to_the_gap(name, *peers[name], case, MARGIN * best, cap))
        best = fastest([t for t in times if t.gap <= GAP] or times)
        cells = [milliseconds(ours), best.name, milliseconds(best), *against(ours, best, 2)]
        cells.append(listing(t for t in times if t is not best))
        accurate.append((ours, best))
        if family.defaults:
            runs = {name: (peers[name][0], case, DEFAULT_TOLERANCE, options.cap) for name in peers}
            best = fastest(best_of(attempt(n, *runs[n]), *runs[n]) for n in ("glmnet", "adelie"))
            cells += [f"{best.name} ({best.gap:.0e})", milliseconds(best), *against(ours, best, 1)]
            loose.append((ours, best))
        row(case.label, *cells)
    mean("at gap 1e-6", accurate, family.target)
    if loose:
        mean("against the defaults", loose, 2)


def cross_validation(options):
    columns = "ours, ms", "cv.glmnet, ms", "its gap", "ratio", "target"
    heading(f"The logistic lasso by {FOLDS}-fold cross-validation", "data", *columns)
    solve, pairs = remote(options.rscript, "likelihoods.R", "cv"), []
    for case in cases(LOGISTIC, options):
        case.ours()  # for its λ
        folds = PredefinedSplit(np.arange(len(case.y)) % FOLDS)
        model = cr.Tuned(cr.Lasso(loss="logistic"), cv=folds, grid={"lam": case.lams})
        seconds = best_time(lambda m=model, c=case: m.fit(c.X, c.y), 0.3, time.process_time)[0]
        ours, peer = Time("ours", seconds), attempt("", solve, case, DEFAULT_TOLERANCE, 60)
        cells = milliseconds(ours), milliseconds(peer), f"{peer.gap:.0e}", *against(ours, peer, 2)
        row(case.label, *cells)
        pairs.append((ours, peer))
    mean("against cv.glmnet", pairs, 2)


def cox_scaling(options):
    columns = "(time, event), ms", "ns / (n·log₂ n)", "(start, stop, event), ms", "ns / (n·log₂ n)"
    heading("A Cox lasso on 10 columns, at a tenth of the largest λ", "rows", *columns)
    for n in (200, 2000, 20_000, 200_000):
        X, rng = make_data(n, 10, 0.5, options.seed)[0], np.random.default_rng([options.seed, 2])
        y, cells = survival_times(rng, X[:, :5].sum(axis=1)), []
        for times in (y, np.column_stack([y[:, 0] * rng.random(n), y])):
            top = cr.Lasso(loss="cox").path(X, times, n_points=1).lams[0]
            fit = partial(cr.Lasso(loss="cox", lam=top / 10).fit, X, times)
            seconds = best_time(fit, 0.1, time.process_time)[0]
            cells += [
                milliseconds(Time("ours", seconds)),
                f"{1e9 * seconds / (n * np.log2(n)):.0f}",
            ]
        row(f"{n:,}", *cells)


OTHER_TABLES = {"cv": cross_validation, "cox-rows": cox_scaling}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "tables", nargs="*", help=f"of {[*FAMILIES, *OTHER_TABLES]}; the default is all"
    )
    parser.add_argument("--shapes", nargs="+", default=[], help="such as 500x80x0.5")
    parser.add_argument("--fresh", action="store_true", help="add four shapes drawn from the seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cap", type=float, default=10.0, help="seconds for one run of a peer")
    parser.add_argument("--patience", type=float, default=1.2, help="times the best peer's time")
    parser.add_argument("--without", nargs="+", default=[], help="peers to leave out")
    parser.add_argument("--rscript", default=shutil.which("Rscript"))
    parser.add_argument("--adelie", help="a Python that has adelie")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.tables or [*FAMILIES, *OTHER_TABLES]:
        paths(FAMILIES[name], options) if name in FAMILIES else OTHER_TABLES[name](options)


if __name__ == "__main__":
    main()
