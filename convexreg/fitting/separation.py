"""Where a path ends because its coefficients run off, as they do between separated classes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from convexreg.arrays import Floats
from convexreg.errors import NoOptimumError, SeparationWarning, warn
from convexreg.fitting.result import Result
from convexreg.model import Form, Problem

#: The share of the deviance explained at which a classifier's automatic path ends, as in glmnet.
SATURATED = 0.999


def up_to_separation(
    solve: Callable[[Problem, Form, Floats], Result], problem: Problem, form: Form, levels: Floats
) -> Result:
    """Without the λ, or the sizes of subsets, from the first that has no optimum on.

    Under a convex penalty that is only ever λ = 0: any other has one if, and only if, all have.
    """
    reason = None
    while True:
        try:
            result = solve(problem, form, levels)
            break
        except NoOptimumError as error:
            if (kept := error.spares(form, levels)).all() or not kept.any():
                raise
            levels, reason = levels[kept], error
    if reason is not None:
        left = f"λ ≤ {reason.level:.4g}" if reason.level else "λ = 0"
        end = f"λ = {levels.min():.4g}, and leaves out {left}"
        end = end if form == "lam" else f"k = {levels.max():g}"
        warn(f"The path stops at {end}. {reason}", SeparationWarning)
    return result


def up_to_saturation(result: Result) -> Result:
    """A classifier's path of falling λ, up to its first point that leaves nothing to explain."""
    if not result.problem.loss.classifies:
        return result
    saturated = np.flatnonzero(result.deviance_explained()[:-1] >= SATURATED)
    if not len(saturated):
        return result
    warn(
        f"The path stops at λ = {result.levels[saturated[0]]:.4g}, where the classes are "
        f"separated: {SATURATED:.1%} of the deviance is explained, and a smaller λ would only "
        "scale the coefficients up. Give lams to go on.",
        SeparationWarning,
    )
    return result.take(slice(saturated[0] + 1))
