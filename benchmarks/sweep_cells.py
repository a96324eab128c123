"""What the sweep times: data of each shape, models, entry points, and a design that covers them."""

from functools import cache, partial
from itertools import product
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from common import make_data
from scipy import sparse
from scipy.special import expit

import convexreg as cr

# The usual size, and one with ten times the entries.
SIZES = {
    "tall": [(2_000, 50), (20_000, 50)],
    "wide": [(100, 2_000), (100, 20_000)],
    "sparse": [(1_000, 10_000), (10_000, 100_000)],
}
ENTRIES_IN_A_SPARSE_COLUMN = 10

# Each loss, and about how large a row's gradient is at the null fit.
LOSSES = {
    "squared": ("squared", 1.4),
    "absolute": ("absolute", 1.0),
    "quantile": (cr.losses.Quantile(0.8), 0.4),
    "huber": (cr.losses.Huber(1.0), 0.8),
    "sqrt": ("sqrt", None),
    "logistic": ("logistic", 0.5),
    "multinomial": ("multinomial", 0.5),
    "poisson": ("poisson", 1.3),
    "gamma": ("gamma", 0.8),
    "tweedie": (cr.losses.Tweedie(1.5), 1.2),
    "cox": ("cox", 0.8),
}


def in_fives(p):
    return np.arange(p) // 5


# From the number of columns and the other parameters; and λ as a multiple of a lasso's.
PENALTIES = {
    "OLS": (lambda p, **k: cr.OLS(**k), None),
    "Ridge": (lambda p, **k: cr.Ridge(**k), 10),
    "Lasso": (lambda p, **k: cr.Lasso(**k), 1),
    "ElasticNet": (lambda p, **k: cr.ElasticNet(**k), 2),
    "Bridge": (lambda p, **k: cr.Bridge(**k), 3),
    "AdaptiveLasso": (lambda p, **k: cr.AdaptiveLasso(**k), 0.01),
    "Garrote": (lambda p, **k: cr.Garrote(**k), 0.01),
    "RelaxedLasso": (lambda p, **k: cr.RelaxedLasso(**k), 1),
    "GroupLasso": (lambda p, **k: cr.GroupLasso(groups=in_fives(p), **k), 0.6),
    "SLOPE": (lambda p, **k: cr.SLOPE(**k), 0.25),
    "FusedLasso": (lambda p, **k: cr.FusedLasso(standardize=True, **k), 1),
    "GeneralizedLasso": (
        lambda p, **k: cr.GeneralizedLasso(D=cr.differences(p), standardize=True, **k),
        10,
    ),
    "SmoothLasso": (lambda p, **k: cr.SmoothLasso(**k), 1),
    "SCAD": (lambda p, **k: cr.SCAD(**k), 1),
    "MCP": (lambda p, **k: cr.MCP(**k), 1),
    "BestSubset": (lambda p, **k: cr.BestSubset(k=2, **k), None),
    "Stepwise": (lambda p, **k: cr.Stepwise(k=5, **k), None),
}
# These are timed only where they are named below.
OTHERS = {
    "Dantzig": (lambda p, **k: cr.Dantzig(**k), 1),
    "norm2": (lambda p, **k: cr.Regression(penalty=cp.norm2, **k), 4),
    "norm_inf": (lambda p, **k: cr.Regression(penalty=cp.norm_inf, **k), 30),
    "sum_largest": (
        lambda p, **k: cr.Regression(penalty=lambda b: cp.sum_largest(cp.abs(b), 5), **k),
        10,
    ),
    "norm1": (lambda p, **k: cr.Regression(penalty=cp.norm1, **k), 1),
}
EXTRAS = {
    "": {},
    "signs": {"constraints": lambda b: [b >= 0]},
    "zero sum": {"constraints": lambda b: [cp.sum(b) == 0]},
    "box": {"constraints": lambda b: [cp.abs(b) <= 0.1]},
    "ball": {"constraints": lambda b: [cp.norm2(b) <= 0.2]},
    "tv term": {"terms": {"smooth": cr.Term(lambda b: cp.tv(b[:20]), lam=5.0)}},
    "budget term": {"terms": {"first": cr.Term(lambda b: cp.norm2(b[:20]), t=0.1)}},
}

# Which level the model is given, whether it is fitted beforehand, and what is timed.
ENTRY_POINTS = {
    "fit lam": ("lam", False, lambda model, X, y: model.fit(X, y)),
    "fit t": ("t", False, lambda model, X, y: model.fit(X, y)),
    "fit s": ("s", False, lambda model, X, y: model.fit(X, y)),
    "path": (None, False, lambda model, X, y: model.path(X, y)),
    "Tuned": (None, False, lambda model, X, y: cr.Tuned(model).fit(X, y)),
    "predict": ("lam", True, lambda model, X, y: model.predict(X)),
    "summary": ("lam", True, lambda model, X, y: str(model.summary())),
    "explain": ("lam", False, lambda model, X, y: str(model.explain(X, y))),
    "declare": ("lam", False, lambda model, X, y: str(model.declare(X, y))),
    "compare_forms": (None, False, lambda model, X, y: cr.compare_forms(model, X, y, n_points=5)),
    "infer": ("lam", False, cr.infer),
    "bootstrap": ("lam", False, lambda model, X, y: cr.bootstrap(model, X, y, n_resamples=10)),
    "standard_errors": ("lam", False, partial(cr.standard_errors, sigma=1.0)),
}

# Penalty, loss, constraints or terms, and entry point. Each is timed on every shape.
ON_EVERY_SHAPE = [
    *(("Lasso", "squared", "", entry) for entry in ENTRY_POINTS),
    *(("Lasso", "squared", extra, "fit lam") for extra in EXTRAS if extra),
    *((penalty, "squared", "", "fit lam") for penalty in OTHERS),
    *((penalty, "squared", "", "fit s") for penalty in ("ElasticNet", "GroupLasso")),
    *(("Lasso", loss, "", "fit t") for loss in ("huber", "logistic", "cox")),
    *(("Lasso", loss, "zero sum", "fit lam") for loss in ("quantile", "logistic", "cox")),
    ("Lasso", "multinomial", "box", "fit lam"),
    ("Lasso", "logistic", "", "path"),
    ("Lasso", "logistic", "zero sum", "path"),
    ("Ridge", "squared", "", "standard_errors"),
    ("GroupLasso", "squared", "zero sum", "fit lam"),
    ("GroupLasso", "huber", "", "fit t"),
    ("SLOPE", "squared", "signs", "fit lam"),
    ("MCP", "squared", "box", "fit lam"),
    ("Dantzig", "squared", "", "path"),
]


class Cell(NamedTuple):
    penalty: str
    loss: str
    extra: str
    entry: str
    shape: str

    def __str__(self):
        return ", ".join(filter(None, self))

    def prepared(self, n, p):
        """A function that does only what is timed."""
        X, signal = design(self.shape == "sparse", n, p)
        y, (loss, spread) = outcome(self.loss, signal), LOSSES[self.loss]
        (build, factor), (form, fitted, call) = (
            (PENALTIES | OTHERS)[self.penalty],
            ENTRY_POINTS[self.entry],
        )
        # Somewhat below the level that keeps all the noise out.
        lam = 0.7 * np.sqrt(2 * np.log(p)) * (spread * n**0.5 if spread else 1.0)
        levels = {"lam": lam * factor, "t": 0.5, "s": 0.3} if factor else {}
        level = {form: levels[form]} if form in levels else {}
        model = build(p, loss=loss, **EXTRAS[self.extra], **level)
        model = model.fit(X, y) if fitted else model
        return lambda: call(model, X, y)


def cells(every_shape=False):
    """Each loss meets each penalty on one shape, by turns, so that either meets every shape."""
    found = [Cell(*row, shape) for row in ON_EVERY_SHAPE for shape in SIZES]
    for (i, penalty), (j, loss) in product(enumerate(PENALTIES), enumerate(LOSSES)):
        shapes = SIZES if every_shape else [list(SIZES)[(i + j) % len(SIZES)]]
        found += [Cell(penalty, loss, "", "fit lam", shape) for shape in shapes]
    return list(dict.fromkeys(found))


@cache
def design(is_sparse, n, p):
    """X, and a signal of variance 1 that 20 of its columns make."""
    if is_sparse:
        density = ENTRIES_IN_A_SPARSE_COLUMN / n
        X = sparse.random_array((n, p), density=density, format="csc", rng=np.random.default_rng(0))
    else:
        X = make_data(n, p, 0.5)[0]
    signal = X @ np.isin(np.arange(p), np.linspace(0, p - 1, 20).astype(int))
    return X, (signal - signal.mean()) / signal.std()


def outcome(loss, signal):
    rng, n = np.random.default_rng(1), len(signal)
    mean = np.exp(0.5 * np.clip(signal, -4, 4))
    match loss:
        case "logistic":
            return rng.random(n) < expit(2 * signal)
        case "multinomial":
            return np.argmax(np.outer(signal, [-1, 0, 1]) + rng.gumbel(size=(n, 3)), axis=1)
        case "poisson" | "tweedie":
            return rng.poisson(mean)
        case "gamma":
            return rng.gamma(4, mean / 4)
        case "cox":
            return np.column_stack([rng.exponential(mean**-2), rng.random(n) < 0.7])
    return signal + rng.normal(size=n)
