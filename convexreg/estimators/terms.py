"""An estimator's further terms as parameters: `smooth__lam` is the `lam` of the term "smooth"."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from convexreg.design import Design
from convexreg.model import Term
from convexreg.parameters import check_choice, check_number
from convexreg.penalties import read_penalty
from convexreg.penalties.responses import for_each_response

FIELDS = tuple(each.name for each in fields(Term))
#: The parameters that can set an estimator's own level.
LEVELS = ("lam", "t", "s", "k")


def read_terms(terms: Any, design: Design, taken: Any) -> dict[str, Term]:
    """Checked, and with each function read as a penalty. No name may be among those `taken`."""
    if not isinstance(terms, Mapping):
        raise TypeError("terms must be a dict, such as {'smooth': Term(cp.tv, lam=1.0)}.")
    read, kept = {}, np.sign(design.to_user)
    for name, term in terms.items():
        if not isinstance(name, str) or "__" in name or name in taken or name in LEVELS:
            raise ValueError(
                f"A term cannot be named {name!r}: its name must be text without '__', and not "
                "that of a parameter."
            )
        if not isinstance(term, Term):
            raise TypeError(f"The term {name!r} must be a Term, such as Term(cp.tv, lam=1.0).")
        if (term.lam is None) == (term.t is None):
            given = "none" if term.lam is None else "both"
            raise ValueError(f"The term {name!r} needs exactly one of lam and t; got {given}.")
        level = check_number(term.lam if term.t is None else term.t, f"{name}__{term.form}")
        penalty = read_penalty(
            for_each_response(term.penalty, design), design, kept, f"penalty of the term {name!r}"
        )
        read[name] = Term(penalty).at(term.form, level)
    return read


def term_names(model: Any) -> list[str]:
    return list(model.terms) if isinstance(model.terms, Mapping) else []


def nested_parameters(terms: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, term in terms.items() if isinstance(terms, Mapping) else ():
        if isinstance(term, Term):
            found |= {name: term} | {f"{name}__{each}": getattr(term, each) for each in FIELDS}
    return found


def take_nested(terms: Any, parameters: dict[str, Any]) -> Any:
    """The terms with those of the parameters that are theirs, which are removed from the dict.

    A term has one level, so setting one of `lam` and `t` clears the other.
    """
    for name in list(terms) if isinstance(terms, Mapping) else ():
        own = [key for key in parameters if key.startswith(f"{name}__")]
        changes = {key.removeprefix(f"{name}__"): parameters.pop(key) for key in own}
        for key in changes:
            check_choice(key, f"A parameter of the term {name!r}", FIELDS)
        if any(changes.get(level) is not None for level in ("lam", "t")):
            changes = {"lam": None, "t": None} | changes
        if changes or name in parameters:
            terms = {**terms, name: replace(parameters.pop(name, terms[name]), **changes)}
    return terms
