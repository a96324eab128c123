"""Where float64 itself limits a proof: a huge λ times the rounding in a penalty's differences."""

from __future__ import annotations

import numpy as np

from convexreg.arrays import EPSILON, Floats, Mask, ratio
from convexreg.atoms import Kinks
from convexreg.certificate import Assessment
from convexreg.model import Problem, Solution
from convexreg.penalties import Penalty
from convexreg.tolerances import EXACT_KKT


def value_noise(penalty: Penalty, betas: Floats) -> Floats:
    """How much rounding the coefficients can add to the kinks of a recognized penalty."""
    kinks = [a for a in penalty.atoms.atoms if isinstance(a, Kinks) and not a.softness.any()]
    noises = (atom.terms(np.abs(betas)) for atom in kinks)
    pairs = zip(kinks, noises, strict=True)
    both = (atom.value(noise) + atom.value(-noise) for atom, noise in pairs)
    return EPSILON / 2 * sum(both, np.zeros(len(betas)))


def only_rounding_is_left(problem: Problem, solution: Solution, found: Assessment) -> Mask:
    """At which points that noise explains the error, so that no solver could lessen it."""
    if solution.subgradients is None or not problem.recognized:
        return np.zeros(len(solution.beta), dtype=bool)
    noises = np.column_stack([value_noise(term.penalty, solution.beta) for term in problem.terms])
    priced = np.vecdot(np.nan_to_num(found.lams, posinf=0.0), noises)
    share = ratio(priced, np.maximum(np.abs(found.primal), problem.null_value))
    return (found.gap <= share) & (found.kkt + found.violation <= np.maximum(share, EXACT_KKT))
