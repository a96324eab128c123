"""Simple convex functions of affine maps: the shape in which recognized models are solved.

An atom is h(Ax − b), where h has a known conjugate and proximal map. Losses, penalties and
constraints are sums of atoms, so one solver and one certificate serve any mix of them.
"""

from convexreg.atoms.base import Atom, AtomSum, Conjugate, Response
from convexreg.atoms.groups import Maxima, Norms
from convexreg.atoms.kinks import Kinks
from convexreg.atoms.smooth import Exponentials, Profiles, Smooth, Softplus, Squares
from convexreg.atoms.sorted_norm import SortedNorm

__all__ = [
    "Atom",
    "AtomSum",
    "Conjugate",
    "Exponentials",
    "Kinks",
    "Maxima",
    "Norms",
    "Profiles",
    "Response",
    "Smooth",
    "Softplus",
    "SortedNorm",
    "Squares",
]
