"""Laws to draw data sets from, and the published ones."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import toeplitz

from convexreg.arrays import Floats, dense
from convexreg.design import Columns
from convexreg.design.inputs import read_new_rows
from convexreg.design.standardized import require_room
from convexreg.design.tables import as_table
from convexreg.losses import Logistic, Poisson, RowLoss
from convexreg.parameters import check_choice, check_count, check_number
from convexreg.storage import Stored

#: The ten signal-to-noise ratios of Hastie, Tibshirani and Tibshirani.
SIGNAL_TO_NOISE = tuple(np.geomspace(0.05, 6, 10).tolist())
#: Each kind of y, and the loss that is its likelihood.
OUTCOMES: dict[str, RowLoss | None] = {"continuous": None, "binary": Logistic(), "count": Poisson()}
LARGEST_COUNT = 1e15


@dataclass(frozen=True, eq=False, repr=False)
class Scenario(Stored):
    """y = intercept + Xβ + σε, where the rows of X are drawn from N(0, Σ) or are fixed.

    Parameters:
        beta: The true slopes.
        n: The number of rows to draw.
        covariance: Σ, or a number ρ for corr(xᵢ, xⱼ) = ρ^|i−j|. The default is the identity.
        X: Rows to use in every data set, in place of `n` and `covariance`.
        outcome: "continuous"; or with η = intercept + Xβ and no ε, "binary" for 0 or 1 with log
            odds η, or "count" for a Poisson count with mean exp(η).
        sigma, snr: Give one: the noise's standard deviation, or the ratio β'Σβ / σ².
        noise: The law of ε: a SciPy distribution such as `stats.t(5)`, which is brought to mean 0
            and variance 1 if it has them. The default is normal.
    """

    beta: Any
    _: KW_ONLY
    n: int | None = None
    covariance: Any = None
    X: Any = None
    sigma: float | None = None
    snr: float | None = None
    noise: Any = None
    intercept: float = 0.0
    name: str = "scenario"
    outcome: str = "continuous"

    def __post_init__(self) -> None:
        Population(self)  # reports bad input where it was written

    def draw(self, random_state: Any = None) -> tuple[Any, Floats]:
        """One data set: X and y."""
        population = Population(self)
        X, y = population.draw(np.random.default_rng(random_state))
        return population.present(X), y

    def __repr__(self) -> str:
        law = Population(self)
        noise = self.outcome if law.loss else f"σ = {law.sigma:.4g}"
        return f"<Scenario {self.name!r}: n = {law.n}, p = {law.p}, {noise}>"


class Population:
    """A scenario with everything worked out. Σ = root'·root, about the columns' `means`."""

    def __init__(self, scenario: Scenario) -> None:
        self.beta = np.array(scenario.beta, dtype=float)
        if self.beta.ndim != 1 or not len(self.beta) or not np.isfinite(self.beta).all():
            raise ValueError("beta must be a non-empty list of finite numbers.")
        self.p, self.labelled = len(self.beta), False
        self.fixed: Floats | None = None
        self.names = Columns(self.p).names
        if scenario.X is None:
            self.n = check_count(scenario.n, "n")
            self.means, self.root = np.zeros(self.p), _root(scenario.covariance, self.p)
        elif scenario.n is None and scenario.covariance is None:
            self._fix_rows(scenario.X)
        else:
            raise ValueError("A fixed X sets n and the covariance: leave those out.")
        self.intercept = check_number(scenario.intercept, "intercept", least=-np.inf)
        check_choice(scenario.outcome, "outcome", tuple(OUTCOMES))
        self.outcome, self.loss = scenario.outcome, OUTCOMES[scenario.outcome]
        self.sigma = self._sigma(scenario)
        self.noise, self._shift, self._scale = scenario.noise, 0.0, 1.0
        self.noise_variance = self.sigma**2
        if self.noise is not None:
            if not hasattr(self.noise, "rvs"):
                raise TypeError("noise must be a SciPy distribution, such as scipy.stats.t(5).")
            if 0 < (scale := float(self.noise.std())) < np.inf:
                self._shift, self._scale = float(self.noise.mean()), scale
            else:
                self.noise_variance = np.inf

    def rows(self, rng: np.random.Generator, count: int) -> Floats:
        """New rows of X; or all the fixed ones."""
        return (
            rng.standard_normal((count, self.p)) @ self.root if self.fixed is None else self.fixed
        )

    def draw(self, rng: np.random.Generator) -> tuple[Floats, Any]:
        X = self.rows(rng, self.n)
        if self.loss:
            means = self.loss.inverse_link(self.intercept + X @ self.beta)
            if means.max() > LARGEST_COUNT:
                raise ValueError(
                    f"A count would have the mean {means.max():.3g}. Make beta or the intercept "
                    "smaller: they are on the log scale."
                )
            return X, rng.binomial(1, means) if self.outcome == "binary" else rng.poisson(means)
        if self.noise is None:
            errors = rng.standard_normal(self.n)
        else:
            errors = (self.noise.rvs(size=self.n, random_state=rng) - self._shift) / self._scale
        return X, self.intercept + X @ self.beta + self.sigma * errors

    def present(self, X: Floats) -> Any:
        """A copy for a method to use or overwrite, with the column names if X had any."""
        return pd.DataFrame(X, columns=self.names, copy=True) if self.labelled else X.copy()

    def variance_along(self, slopes: Floats) -> float:
        """slopes'·Σ·slopes."""
        return float(np.sum((self.root @ slopes) ** 2))

    def _fix_rows(self, X: Any) -> None:
        table = as_table(X)
        columns = Columns.learn(table, None, fit_intercept=True)
        rows = read_new_rows(table, columns, "the scenario")
        require_room(rows.shape[0], rows.shape[1], "A dense copy of X")
        self.fixed = rows = np.array(dense(rows))
        self.n, self.names, self.labelled = len(rows), columns.names, columns.labels is not None
        if rows.shape[1] != self.p:
            raise ValueError(f"beta has {self.p} values, but X has {rows.shape[1]} coded columns.")
        self.means = rows.mean(axis=0)
        self.root = (rows - self.means) / self.n**0.5

    def _sigma(self, scenario: Scenario) -> float:
        if self.loss:
            if any(each is not None for each in (scenario.sigma, scenario.snr, scenario.noise)):
                raise ValueError(
                    f"The mean of a {self.outcome} outcome sets its noise: leave out sigma, snr "
                    "and noise."
                )
            return 0.0
        if (scenario.sigma is None) == (scenario.snr is None):
            raise ValueError("A scenario needs exactly one of sigma and snr.")
        if scenario.snr is None:
            return check_number(scenario.sigma, "sigma")
        if not (signal := self.variance_along(self.beta)):
            raise ValueError("snr cannot set the noise where Xβ is constant. Give sigma.")
        return (signal / check_number(scenario.snr, "snr", open_below=True)) ** 0.5


def _root(covariance: Any, p: int) -> Floats:
    require_room(p, p, "The covariance matrix")
    if np.ndim(covariance) == 0:
        rho = check_number(0.0 if covariance is None else covariance, "covariance", -1, 1)
        root = np.triu(toeplitz(rho ** np.arange(p)))
        root[1:] *= (1 - rho**2) ** 0.5
        return root
    matrix = np.asarray(covariance, dtype=float)
    if matrix.shape != (p, p) or not np.isfinite(matrix).all():
        raise ValueError(f"covariance must be a number, or a finite {p} × {p} matrix.")
    scales = np.sqrt(np.abs(matrix.diagonal())) + (matrix.diagonal() == 0)
    unit = matrix / scales / scales[:, None]
    values, vectors = np.linalg.eigh(unit)
    if values[0] < -1e-10 or np.abs(unit - unit.T).max() > 1e-10:
        raise ValueError("covariance must be symmetric and positive semidefinite.")
    # The symmetric root is unique, so a seed draws the same data with any LAPACK.
    return (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T * scales


def devine(example: int) -> Scenario:
    """One of the five examples in D. DeVine's "Model Selection and Shrinkage"."""
    check_choice(example, "example", (1, 2, 3, 4, 5))
    beta, n, sigma, rho = {
        1: ([3, 1.5, 0, 0, 2, 0, 0, 0], 20, 3.0, 0.5),
        2: ([3, 1.5, 0, 0, 2, 0, 0, 0], 20, 3.0, 0.9),
        3: ([5] + [0] * 7, 20, 2.0, 0.5),
        4: ([0.85] * 8, 20, 3.0, 0.5),
        5: (([0] * 10 + [2] * 10) * 2, 100, 15.0, 0.5),
    }[example]
    return Scenario(
        np.array(beta, float), n=n, covariance=rho, sigma=sigma, name=f"example {example}"
    )


def hastie(
    snr: float, *, n: int = 100, p: int = 10, s: int = 5, rho: float = 0.35, spaced: bool = False
) -> Scenario:
    """Hastie, Tibshirani and Tibshirani's sparse design: s slopes of 1, first or `spaced`."""
    if check_count(s, "s") > check_count(p, "p"):
        raise ValueError(f"s must be at most p; got s = {s} and p = {p}.")
    beta = np.zeros(p)
    beta[np.linspace(0, (p if spaced else s) - 1, s).round().astype(int)] = 1.0
    return Scenario(beta, n=n, covariance=rho, snr=snr, name=f"{s} of {p} columns")
