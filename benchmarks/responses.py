"""Paths with several classes or responses, against glmnet, adelie and scikit-learn.

    OMP_NUM_THREADS=1 python benchmarks/responses.py --adelie PYTHON [lasso group squared]

The rules are those of likelihoods.py. A shape is rows x columns x correlation x responses.
"""

import argparse
import shutil
import time
import warnings
from dataclasses import dataclass

import numpy as np
from common import best_time, make_data, standardized
from datasets import label, parse_shape
from likelihoods import TRUE_COLUMNS, local, remote, to_the_gap
from race import GAP, MARGIN, Time, fastest
from scipy.special import entr, logsumexp, softmax
from sklearn.linear_model import lasso_path
from tables import against, heading, listing, mean, milliseconds, row

import convexreg as cr

SHAPES = ["1000x100x0.5x5", "10000x50x0.5x3", "200x2000x0.5x4", "400x200x0.8x10"]


@dataclass(frozen=True)
class Family:
    name: str
    #: The loss's name in convexreg, and in glmnet.
    ours: str
    theirs: str
    grouped: bool
    peers: tuple
    group_size = 1

    def sizes(self, tables):
        """Of each group. The axes are over the points, the responses and the columns."""
        return (
            np.linalg.norm(tables, axis=1)
            if self.grouped
            else np.abs(tables).reshape(len(tables), -1)
        )

    def gap(self, Z, Y, lams, coefs):
        """The largest along the path, over the null loss. An intercept comes before its slopes."""
        etas = (coefs[..., :1] + coefs[..., 1:] @ Z.T).mT
        if self.ours == "squared":
            losses, residuals = ((Y - etas) ** 2).sum(axis=(1, 2)) / 2, Y - etas
            residuals -= residuals.mean(axis=1, keepdims=True)
        else:
            losses = (logsumexp(etas, axis=2) - (Y * etas).sum(axis=2)).sum(axis=1)
            residuals = Y - balanced(Y, etas)
        primal = losses + lams * self.sizes(coefs[..., 1:]).sum(axis=1)
        needed = self.sizes(residuals.mT @ Z).max(axis=1)
        theta = residuals * np.minimum(lams / needed, 1.0)[:, None, None]
        dual = theta * (Y - theta / 2) if self.ours == "squared" else entr((Y - theta).clip(0))
        return float((primal - dual.sum(axis=(1, 2))).max() / primal[0])


def balanced(Y, etas):
    """The probabilities, once Newton's method has given each class its own total."""
    for _ in range(4):
        shares = softmax(etas, axis=2)
        hessians = np.eye(Y.shape[1]) * shares.sum(axis=1)[:, None] - shares.mT @ shares + 1
        etas = etas + np.linalg.solve(hessians, (Y - shares).sum(axis=1)[..., None]).mT
    return softmax(etas, axis=2)


FAMILIES = {
    "lasso": Family("multinomial lasso", "multinomial", "multinomial", False, ("glmnet",)),
    "group": Family(
        "multinomial group lasso", "multinomial", "multinomial", True, ("adelie", "glmnet")
    ),
    "squared": Family(
        "multi-response group lasso",
        "squared",
        "mgaussian",
        True,
        ("adelie", "glmnet", "MultiTaskLasso"),
    ),
}


class Case:
    def __init__(self, family, text, seed):
        shape, _, count = text.rpartition("x")
        (n, p, rho), count, rng = parse_shape(shape), int(count), np.random.default_rng([seed, 3])
        self.family, self.label = family, f"{label((n, p, rho))}, K = {count}"
        self.X, true = (
            make_data(n, p, rho, seed)[0],
            np.linspace(0, p - 1, TRUE_COLUMNS).astype(int),
        )
        eta = self.X[:, true] @ rng.choice([-0.6, 0.0, 0.6], (len(true), count))
        if family.ours == "squared":
            self.target = self.y = eta + 2 * rng.normal(size=eta.shape)
        else:
            self.target = (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
            self.y = np.eye(count)[self.target]
        self.Z, self.min_ratio = standardized(self.X, eta[:, 0])[0], 1e-3 if n >= 10 * p else 1e-2

    def ours(self):
        model = (cr.GroupLasso if self.family.grouped else cr.Lasso)(loss=self.family.ours)
        model.path(self.X, self.target, n_points=3, min_ratio=0.7)  # compiles
        seconds, path = best_time(
            lambda: model.path(self.X, self.target, min_ratio=self.min_ratio),
            0.3,
            time.process_time,
        )
        self.lams, intercepts = path.lams, path.intercepts + path.coefs @ self.X.mean(axis=0)
        found = self.judge("ours", seconds, np.dstack([intercepts, path.standardized_coefs]))
        if not found.gap <= GAP:
            raise AssertionError(f"convexreg returned a gap of {found.gap:.1e}")
        return found

    def judge(self, name, seconds, coefs):
        coefs = coefs.reshape(-1, self.y.shape[1], 1 + self.X.shape[1])
        if len(coefs) < len(self.lams):  # the peer gave up
            return Time(name, seconds, np.inf)
        with np.errstate(all="ignore"):
            return Time(name, seconds, self.family.gap(self.Z, self.y, self.lams, coefs))


def multi_task(family, Z, Y, alphas, tol):
    slopes = lasso_path(Z, Y - Y.mean(axis=0), alphas=alphas, tol=tol, max_iter=10**7)[1]
    return np.dstack([np.tile(Y.mean(axis=0), (len(alphas), 1)), np.moveaxis(slopes, 2, 0)])


def paths(family, options):
    columns = "ours, ms", "fastest at gap 1e-6", "ms", "ratio", "target", "the others, ms"
    heading(f"The {family.name} path of 100 points", "data", *columns)
    target = 1 if family.ours == "squared" else 2
    peers, pairs = {"MultiTaskLasso": (local(multi_task), 1)}, []
    peers["glmnet"] = (
        remote(options.rscript, "likelihoods.R", "grouped" if family.grouped else "plain"),
        2,
    )
    peers["adelie"] = remote(options.adelie, "likelihoods_adelie.py"), 2
    for case in (Case(family, text, options.seed) for text in options.shapes):
        ours, times = case.ours(), []
        for name in family.peers:
            best = min((t.seconds for t in times if t.gap <= GAP), default=np.inf)
            cap = min(options.cap, 1.5 * best + 0.05)
            times.append(to_the_gap(name, *peers[name], case, MARGIN * best, cap))
        best = fastest([t for t in times if t.gap <= GAP] or times)
        cells = milliseconds(ours), best.name, milliseconds(best), *against(ours, best, target)
        row(case.label, *cells, listing(t for t in times if t is not best))
        pairs.append((ours, best))
    mean("at gap 1e-6", pairs, target)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", help=f"of {[*FAMILIES]}; the default is all")
    parser.add_argument("--shapes", nargs="+", default=SHAPES, help="such as 500x80x0.5x4")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cap", type=float, default=4.0, help="seconds for one run of a peer")
    parser.add_argument("--rscript", default=shutil.which("Rscript"))
    parser.add_argument("--adelie", help="a Python that has adelie")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.tables or FAMILIES:
        paths(FAMILIES[name], options)


if __name__ == "__main__":
    main()
