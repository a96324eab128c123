"""Logistic and Poisson losses, however they were written in CVXPY."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats
from convexreg.atoms import AtomSum, Exponentials, Kinks, Softplus
from convexreg.losses.glm import Logistic, Poisson
from convexreg.losses.smooth import RowLikelihood
from convexreg.tolerances import ROUNDING


def as_likelihood(function: AtomSum, n: int) -> tuple[RowLikelihood, Floats] | None:
    """A likelihood f and an offset such that `function`(η) = f(η + offset), if there are any."""
    slopes, curved = np.zeros(n), []
    for atom in function.atoms:
        if isinstance(atom, Kinks) and (atom.lower == atom.upper).all():
            slopes += atom.upper @ atom.matrix
        else:
            curved.append(atom)
    if len(curved) != 1 or not isinstance(atom := curved[0], Softplus | Exponentials):
        return None
    signs = sparse.csr_array(atom.matrix).diagonal()
    if len(atom) != n or (np.abs(signs) != 1).any() or (atom.magnitudes.sum(axis=1) != 1).any():
        return None
    # ln(1 + exp(−v)) is ln(1 + exp(v)) − v.
    y, offset = (signs < 0) - slopes / atom.weights, -signs * atom.offset
    loss, most = (Logistic(), 1.0) if isinstance(atom, Softplus) else (Poisson(), np.inf)
    if y.min() < -ROUNDING or y.max() > most + ROUNDING or (most > 1 and signs.min() < 0):
        return None
    y = np.where(np.abs(y - y.round()) <= ROUNDING, np.abs(y.round()), y)
    constant = function.value(-offset) - atom.weights @ loss.value(y, np.zeros(n))
    return RowLikelihood(loss, y, atom.weights, float(constant)), offset
