"""Information criteria: fits in, one score for each out. The least score wins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import chdtri, gammaln

from convexreg.arrays import Floats, ratio

# Where the columns can nearly interpolate y, GCV tends to 0/0, and is noise beyond this share of n.
MAX_GCV_SHARE = 0.9
# A loss below this share of the null loss is rounding.
EXACT_FIT = 1e-20
# The chance that σ² is above `variance_ceiling`, for normal errors.
CEILING_RISK = 1e-3
# A true model leaves a deviance of about 1 a row. Far less comes from fitting the noise.
LEAST_DEVIANCE_SHARE = 0.25


@dataclass(frozen=True, kw_only=True)
class FitSizes:
    """What a criterion may know about the fits along a path, whatever their loss.

    Attributes:
        nonzeros: The numbers of non-zero slopes.
        n, p: The numbers of rows with positive weight, and of columns that are not constant.
        intercept: Whether one is fitted, or how many are.
    """

    nonzeros: Floats
    n: int
    p: int
    intercept: int
    known_df: Floats | None
    variance_is_given: bool
    find_variance: Callable[[], float]

    @property
    def slope_df(self) -> Floats:
        """The degrees of freedom of the slopes."""
        if self.known_df is None:
            raise ValueError(
                "This criterion needs degrees of freedom, and no formula gives them for this "
                'penalty, loss and constraints. Use criterion="cv".'
            )
        return self.known_df

    @property
    def df(self) -> Floats:
        """The degrees of freedom, with 1 for an intercept."""
        return self.slope_df + self.intercept

    @property
    def variance(self) -> float:
        """σ̂², the noise variance of a row of weight 1; or a likelihood's dispersion φ."""
        return self.find_variance()


@dataclass(frozen=True, kw_only=True)
class Fits(FitSizes):
    """Fits by least squares.

    Attributes:
        rss: The weighted residual sums of squares.
        can_interpolate: Whether there are columns enough to fit any y exactly.
    """

    rss: Floats
    can_interpolate: bool

    @property
    def crowded(self) -> bool:
        """Whether there are columns enough to leave few degrees of freedom for the residuals."""
        return self.can_interpolate or is_crowded(self.n, self.p)

    @property
    def misfit(self) -> Floats:
        """−2/n times the log-likelihood, but for a constant: ln(RSS/n), or RSS/(nσ̂²).

        The first estimates σ² from each fit itself, so it would favour a nearly saturated one.
        """
        if self.variance_is_given or self.crowded:
            return self.rss / (self.n * self.variance)
        return np.log(self.rss / self.n)


@dataclass(frozen=True, kw_only=True)
class LikelihoodFits(FitSizes):
    """Fits by a likelihood.

    Attributes:
        deviance, null_deviance: Weighted; the second is that with every slope 0.
    """

    deviance: Floats
    null_deviance: float

    @property
    def rss(self) -> Floats:
        raise ValueError(
            "This criterion needs a residual sum of squares, and a likelihood has a deviance "
            'instead. Use criterion="aic", "bic", "ebic" or "cv".'
        )

    @property
    def misfit(self) -> Floats:
        """D/(nφ). Unless φ is given, NaN for a fit that is nearly saturated."""
        scaled = self.deviance / self.variance
        # A rare class or small counts hold less information than their rows suggest.
        held = min(self.n, self.null_deviance / self.variance)
        most = held / np.log(max(held, np.e))
        if not self.variance_is_given and self.p > most:
            too_many = (self.slope_df > max(most, 1)) & is_crowded(self.n, self.p)
            scaled = np.where(too_many | (scaled < LEAST_DEVIANCE_SHARE * held), np.nan, scaled)
        return scaled / self.n


Criterion = Callable[[Any], Floats]


def is_crowded(n: int, p: int) -> bool:
    """Whether least squares on all the columns says too little about σ²."""
    return 2 * p > n


def variance_ceiling(rss: float, residual_df: int) -> float:
    """An upper confidence limit for σ², from the residuals of least squares on all the columns."""
    return rss / chdtri(residual_df, 1 - CEILING_RISK)


def aic(fits: Fits | LikelihoodFits) -> Floats:
    """ln(RSS/n) + 2·df/n. For a likelihood, D/(nφ) is the first term."""
    return 2 * fits.df / fits.n + fits.misfit


def bic(fits: Fits | LikelihoodFits) -> Floats:
    """ln(RSS/n) + ln n·df/n."""
    return np.log(fits.n) * fits.df / fits.n + fits.misfit


def gcv(fits: Fits) -> Floats:
    """(RSS/n) / (1 − df/n)²."""
    error, share = fits.rss / fits.n, fits.df / fits.n
    limit = MAX_GCV_SHARE if fits.crowded else 1.0
    return ratio(error, (1 - share) ** 2 * (share <= limit), np.nan)


@dataclass(frozen=True)
class EBIC:
    """BIC + 2γ·ln(p choose df)/n, where df counts the slopes alone."""

    gamma: float = 0.5

    def __call__(self, fits: Fits | LikelihoodFits) -> Floats:
        size = np.minimum(fits.slope_df, fits.p)
        log_models = gammaln(fits.p + 1) - gammaln(size + 1) - gammaln(fits.p - size + 1)
        return bic(fits) + 2 * _non_negative(self.gamma, "EBIC's gamma") * log_models / fits.n


@dataclass(frozen=True)
class GIC:
    """RSS/n + λₙ·σ̂²·df/n. `weight` is λₙ: a number, or a function of n. At 2 this is Cp."""

    weight: float | Callable[[int], float]

    def __call__(self, fits: Fits) -> Floats:
        weight = self.weight(fits.n) if callable(self.weight) else self.weight
        return (fits.rss + _non_negative(weight, "GIC's weight") * fits.df * fits.variance) / fits.n


NAMED: dict[str, Criterion] = {"aic": aic, "bic": bic, "ebic": EBIC(), "cp": GIC(2.0), "gcv": gcv}


def _non_negative(value: float, name: str) -> float:
    if not isinstance(value, Real) or not 0 <= value < np.inf:
        raise ValueError(f"{name} must be a finite number, at least 0; got {value!r}.")
    return value
