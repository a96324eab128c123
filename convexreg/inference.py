"""Standard errors by formula, and the bootstrap."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing  # public, despite its name
from tqdm.auto import tqdm

from convexreg.arrays import Floats
from convexreg.design import is_streamed
from convexreg.estimators.base import Estimator
from convexreg.estimators.parameters import check_number
from convexreg.storage import Stored
from convexreg.threads import one_core


def standard_errors(
    model: Estimator, X: Any, y: Any, sample_weight: Any = None, *, sigma: float | None = None
) -> pd.Series:
    """√diag(σ²·(A + W)⁻¹ A (A + W)⁻¹) for the slopes, in the user's units, with A = X'X.

    For ridge W = 2λI and this is exact. For the lasso W = gg' / (‖β‖₁‖g‖∞) with g = X'r, which
    is the approximation of Osborne, Presnell and Turlach. Both ignore the bias and treat the
    level as fixed. `sigma` defaults to the residual standard deviation of the full OLS fit.
    """
    problem = model.posed(model.prepare(X, y, sample_weight))
    design, elastic = problem.design, problem.penalty.elastic
    plain = problem.closed_form and not problem.constraints and not model.two_stage
    if not plain or elastic is None or (elastic[0] is not None and elastic[1] is not None):
        raise ValueError(
            "There is a formula only for the lasso and ridge, without constraints. Use bootstrap."
        )
    result = model.solve(problem, problem.form, np.array([problem.level]))
    beta, lam, spectrum = result.solution.beta[0], result.assessment.lam[0], design.spectrum
    if sigma is None:
        if (spare := design.n - design.fit_intercept - spectrum.rank) <= 0:
            raise ValueError("OLS fits these data exactly, so it cannot estimate sigma. Give it.")
        sigma = (2 * spectrum.least_loss / spare) ** 0.5
    l1, l2 = elastic
    live = np.flatnonzero(design.norms)
    if (l2 is None or lam == 0) and spectrum.rank < len(live):
        raise ValueError("The formula needs columns of full rank. Use bootstrap.")
    if lam > 0 and result.assessment.penalty[0] == 0:
        raise ValueError("The formula is not defined where every slope is 0. Use bootstrap.")

    stiffness = np.zeros((design.p, design.p)) if l2 is None else np.diag(lam * l2)
    if l1 is not None and lam > 0:
        correlations = design.evaluate(beta[None])[1][0]
        stiffness = np.outer(correlations, correlations) / (lam * result.assessment.penalty[0])
    unit = design.inverse_norms[live]
    root = (spectrum.values[:, None] * spectrum.vectors)[:, live]
    system = root.T @ root + stiffness[np.ix_(live, live)] * unit * unit[:, None]
    errors = np.zeros(design.p)
    errors[live] = np.linalg.norm(np.linalg.solve(system, root.T), axis=1) * unit
    errors *= check_number(sigma, "sigma") * design.to_user
    return pd.Series(errors, design.columns.names, name="std_error")


@dataclass(repr=False)
class Bootstrap(Stored):
    """The fit's slopes, and a row of `samples` for each resample."""

    coef: pd.Series
    samples: pd.DataFrame

    def to_frame(self, confidence: float = 0.95) -> pd.DataFrame:
        """Standard errors, percentile intervals, and how often each column was selected."""
        tail = (1 - check_number(confidence, "confidence", most=1)) / 2
        columns = {
            "coef": self.coef,
            "std_error": self.samples.std(),
            "lower": self.samples.quantile(tail),
            "upper": self.samples.quantile(1 - tail),
            "selected": (self.samples != 0).mean(),
        }
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        return repr(self.to_frame())

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=60)


def bootstrap(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    n_resamples: int = 1000,
    random_state: int | None = 0,
    n_jobs: int | None = None,
) -> Bootstrap:
    """Refit any linear model, all its stages included, on rows drawn with replacement.

    Rows keep their weights. The result is the same for any `n_jobs`.
    """
    check_number(n_resamples, "n_resamples", least=2)
    if is_streamed(X):
        raise ValueError(
            "The bootstrap draws rows, so it needs them in memory. Pass NumPy arrays or a pandas "
            "DataFrame; joblib's Dask back end still shares the resamples over a cluster."
        )
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    with one_core():  # here, so that the workers find its kernels compiled and on disk
        fit = clone(model).fit(X, y, **weights)
    names = fit.to_frame().index if hasattr(fit, "to_frame") else getattr(X, "columns", None)
    y = np.asarray(y, dtype=float).ravel()
    rows = np.arange(len(y))
    if sample_weight is not None:
        sample_weight = np.broadcast_to(np.asarray(sample_weight, dtype=float).ravel(), y.shape)
        rows = np.flatnonzero(sample_weight)
    X = X.tocsr() if sparse.issparse(X) else X

    seeds = np.random.SeedSequence(random_state).spawn(n_resamples)
    jobs = (delayed(_refit)(model, X, y, sample_weight, rows, s, len(fit.coef_)) for s in seeds)
    fits = Parallel(n_jobs, return_as="generator")(jobs)
    samples = list(tqdm(fits, total=n_resamples, desc="bootstrap", delay=3))
    return Bootstrap(pd.Series(fit.coef_, names), pd.DataFrame(samples, columns=names))


def _refit(model: Any, X: Any, y: Floats, weights: Any, rows: Any, seed: Any, width: int) -> Floats:
    generator = np.random.default_rng(seed)
    # A resample that misses a level of a category is a different model, and is drawn again.
    for _ in range(50):
        drawn = generator.choice(rows, len(rows))
        options = {} if weights is None else {"sample_weight": weights[drawn]}
        with one_core():
            coefs = clone(model).fit(_safe_indexing(X, drawn), y[drawn], **options).coef_
        if len(coefs) == width:
            return coefs
    raise ValueError("Nearly every resample misses some level of a category. Merge the rare ones.")
