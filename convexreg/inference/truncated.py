"""Tests and intervals for an estimate that is seen only when it falls in a known region.

A region is a union of intervals, as rows (from, to), in standard errors from the estimate. With σ
known the estimate is a truncated normal (Lee, Sun, Sun and Taylor 2016). With σ estimated on `df`
degrees of freedom, fixing the sum of the residual squares and the squared deviation leaves a
truncated t (Fithian, Sun and Taylor 2014). All sums are in logarithms, for the far tails.
"""

from __future__ import annotations

import numpy as np
from scipy.special import betaln, log_ndtr, logit, stdtr

from convexreg.arrays import Floats

# A limit further than this many standard errors away is reported as infinite.
FURTHEST = 1e6
BISECTIONS = 42
# Below this, t's tail is near underflow, and t is above 35.
SMALLEST_TAIL = 1e-280


class Truncated:
    """Several estimates, each with its region. A score is (estimate − truth) / standard error."""

    def __init__(self, regions: list[Floats], df: float) -> None:
        pieces = np.zeros((len(regions), max(map(len, regions), default=1), 2))
        for row, region in zip(pieces, regions, strict=True):
            row[: len(region)] = region
        self.sides, self.df = np.stack([pieces.clip(max=0), pieces.clip(min=0)]), df

    def p_values(self, scores: Floats) -> Floats:
        """Twice the smaller tail."""
        return 2 * np.exp(-np.logaddexp(0, np.abs(self.log_odds(scores))))

    def critical_scores(self, confidence: float) -> Floats:
        """The scores at the lower and at the upper confidence limits, as two rows."""
        wanted = logit((1 + confidence) / 2) * np.array([[1.0], [-1.0]])
        at, step = np.zeros((2, self.sides.shape[1])), np.arcsinh(2 * FURTHEST)
        for _ in range(BISECTIONS):
            step /= 2
            at += np.where(self.log_odds(np.sinh(at)) < wanted, step, -step)
        scores = np.sinh(at)
        return np.where(np.abs(scores) < FURTHEST, scores, np.array([[np.inf], [-np.inf]]))

    def log_odds(self, scores: Floats) -> Floats:
        """Of an estimate below the one seen, against one above it."""
        scores, sides, df = scores[..., None, :, None, None], self.sides, self.df
        with np.errstate(divide="ignore", invalid="ignore"):
            ends = scores + sides
            if df < np.inf:
                ends /= np.sqrt(np.maximum(1 - sides * (2 * scores + sides) / df, 0))
            ends = np.where(ends[..., :1] < -ends[..., 1:], -ends[..., ::-1], ends)
            near, far = np.moveaxis(log_tail(ends, df), -1, 0)
            masses = np.where(near > far, near + np.log(-np.expm1(far - near)), -np.inf)
            totals = np.logaddexp.reduce(masses, axis=-1)
            return totals[..., 0, :] - totals[..., 1, :]


def log_tail(t: Floats, df: float) -> Floats:
    """ln P(T > t) for Student's T, which is normal if `df` is infinite."""
    if df == np.inf:
        return log_ndtr(-t)
    tails = stdtr(df, -t)
    logs, far = np.log(np.maximum(tails, SMALLEST_TAIL)), tails < SMALLEST_TAIL
    # The incomplete beta function as a hypergeometric series, whose terms fall like 1/t².
    half, small = df / 2, df / t[far] ** 2
    series = np.ones_like(small)
    for k in range(4, 0, -1):
        series = 1 - series * small * (k - 0.5) / (half + k)
    with np.errstate(divide="ignore"):
        leading = 0.5 * np.log1p(small) - half * np.log1p(1 / small)
    logs[far] = leading + np.log(series / df) - betaln(half, 0.5)
    return logs
