"""Each kind of atom and its conjugate in symbols. Functions of vectors act entry by entry."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexreg.atoms import (
    Atom,
    AtomSum,
    Exponentials,
    Kinks,
    Maxima,
    Norms,
    Softplus,
    SortedNorm,
    Squares,
)


class Formula(NamedTuple):
    """Templates: `v` is the argument, `u` its dual, `lam` the price, and `k` a subscript.

    A capital letter is the same in brackets, if it needs them. `by` is the price as a factor,
    `over` as a divisor, and `levels` is the price times the weights.
    """

    kind: str
    value: str
    conjugate: str = ""
    domain: str = ""


SQUARES = Formula("squares", "½‖{v}‖²", "½‖{u}‖²{over}")
WEIGHTED_SQUARES = Formula("weighted squares", "½w{k}'{V}²", "½Σ {U}²/{levels}")
LINEAR = Formula("a linear function", "w{k}'{V}", "", "{u} = {by}w{k}")
BOUNDS = "{by}l{k} ≤ {u} ≤ {by}h{k}"
SOFT = "½s{k}'{U}²{over}"
#: In the order of the cases in `_kinds`.
KINKS = (
    Formula("linear equalities", "{v} = 0"),
    Formula("linear inequalities", "{v} ≤ 0", "", "{u} ≥ 0"),
    LINEAR,
    Formula("weighted absolute values", "w{k}'|{v}|", "", "|{u}| ≤ {by}w{k}"),
    Formula("hinges", "Σ max(l{k}∘{V}, h{k}∘{V})", "", BOUNDS),
    WEIGHTED_SQUARES,
    Formula("squared hinges", "½w{k}'max({v}, 0)²", WEIGHTED_SQUARES.conjugate, "{u} ≥ 0"),
    Formula("Huber functions", "Σ huber({v})", SOFT, BOUNDS),
)
ENTROPY = "{U}'ln({U}/{levels})"


def formulas(function: AtomSum) -> list[tuple[Atom, Formula]]:
    """Its atoms, those of mixed kinds split up, each with its formula."""
    split = (_split(atom) if isinstance(atom, Kinks) else [atom] for atom in function.atoms)
    return [(atom, _formula(atom)) for atoms in split for atom in atoms]


def _kinds(atom: Kinks) -> np.ndarray:
    lower, upper, hard = atom.lower, atom.upper, atom.softness == 0
    free, rising = np.isinf(lower) & np.isinf(upper), (lower == 0) & np.isinf(upper)
    cases = hard & free, hard & rising, hard & (lower == upper), hard & (lower == -upper), hard
    return np.select([*cases, free, rising], range(7), 7)


def _split(atom: Kinks) -> Iterator[Kinks]:
    kinds = _kinds(atom)
    for kind in np.unique(kinds):
        rows, names = np.flatnonzero(kinds == kind), ("offset", "lower", "upper", "softness")
        fields = {name: getattr(atom, name)[rows] for name in names}
        yield replace(atom, matrix=atom.matrix[rows], **fields)


def _formula(atom: Atom) -> Formula:
    if isinstance(atom, Kinks):
        return _of_kinks(atom)
    unit = bool((getattr(atom, "weights", np.zeros(1)) == 1).all())
    if isinstance(atom, Squares):
        return SQUARES if unit else WEIGHTED_SQUARES
    if isinstance(atom, Softplus):
        rest = "({by}w{k} − {U})'ln(1 − {U}/{levels})"
        return Formula("softplus", "w{k}'ln(1 + exp({v}))", f"({ENTROPY} + {rest})")
    if isinstance(atom, Exponentials):
        return Formula("exponentials", "w{k}'exp({v})", f"({ENTROPY} − Σ {{U}})")
    if isinstance(atom, Norms):
        if unit and len(atom.sizes) == 1:
            return Formula("a Euclidean norm", "‖{v}‖₂", "", "‖{u}‖₂ ≤ {lam}")
        return Formula("norms of groups", "Σⱼ w{k}ⱼ‖{V}ⱼ‖₂", "", "‖{U}ⱼ‖₂ ≤ {by}w{k}ⱼ")
    if isinstance(atom, SortedNorm):
        domain = "cumsum(sort|{u}|) ≤ {by}cumsum(w{k})"
        return Formula("sorted absolute values", "w{k}'sort|{v}|", "", domain)
    if isinstance(atom, Maxima):
        if is_largest_size(atom):
            return Formula("a largest absolute value", "‖{v}‖∞", "", "‖{u}‖₁ ≤ {lam}")
        return Formula("maxima of groups", "Σⱼ w{k}ⱼ max({V}ⱼ)", "", "{u} ≥ 0, Σ {U}ⱼ = {by}w{k}ⱼ")
    return Formula("a smooth function of sizes", "w{k}'φ({v})", "{by}w{k}'φ*({U}/{levels})")


def is_largest_size(atom: Atom) -> bool:
    """Whether it is ‖·‖∞ of the first half of its rows."""
    return isinstance(atom, Maxima) and atom.symmetric and atom.weights.tolist() == [1]


def _of_kinks(atom: Kinks) -> Formula:
    if atom.homogeneous and (atom.upper == 1).all() and (atom.lower == -1).all():
        return Formula("absolute values", "‖{v}‖₁", "", "‖{u}‖∞ ≤ {lam}")
    found = KINKS[_kinds(atom)[0]]
    if found is WEIGHTED_SQUARES and (atom.softness == 0.5).all():
        return Formula("squares", "‖{v}‖²", "¼‖{u}‖²{over}")
    return SQUARES if found is WEIGHTED_SQUARES and (atom.softness == 1).all() else found
