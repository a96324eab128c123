"""A declaration and its dual as mathematics, without the numbers: in text, and in LaTeX."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from convexreg.atoms import Atom, Kinks
from convexreg.model.dual import Piece, obstacle, pieces
from convexreg.model.symbols import LINEAR, Formula, formulas, is_largest_size

if TYPE_CHECKING:
    from convexreg.model.declaration import Declaration

#: Some mathematics, and the name of the part that it comes from.
Line = tuple[str, str]

DIGITS = "₀₁₂₃₄₅₆₇₈₉"
SYMBOLS = {"β": "beta", "θ": "theta", "λ": "lambda", "η": "eta", "φ": "varphi", "ρ": "rho"}
SYMBOLS |= {"Σ": "sum", "μ": "mu", "≤": "leq", "≥": "geq", "∈": "in", "∘": "circ", "·": ","}
SYMBOLS |= {"‖": "Vert", "½": "tfrac12", "¼": "tfrac14", "⊗": "otimes", "{": "{", "}": "}"}
LATEX = {symbol: f"\\{name} " for symbol, name in SYMBOLS.items()}
LATEX |= {"−": "-", "'": r"^\top ", "′": "'", "²": "^2", "*": "^*", "∞": r"_\infty "}
#: Only outside \text does an escape mean the same to LaTeX, MathJax and KaTeX.
ESCAPES = {each: f"\\{each}" for each in "#$%&_{}"}
ESCAPES |= {"\\": r"\backslash", "^": r"\hat{\ }", "~": r"\sim", "<": r"\lt", ">": r"\gt"}


class Nonconvex(NamedTuple):
    """Why a declaration has no dual, and what stands in for its own penalty."""

    reason: str
    costs: list[str]
    constraints: list[Line]
    definitions: list[Line]


@dataclass
class _Written:
    """One problem. Each line of its objective starts with a sign."""

    sense: str
    objective: list[Line] = field(default_factory=list)
    constraints: list[Line] = field(default_factory=list)
    definitions: list[Line] = field(default_factory=list)

    def rows(self) -> list[tuple[str, str, str]]:
        (first, name), *others = self.objective
        blocks = [(first.removeprefix("+ "), name), *others], self.constraints, self.definitions
        return [
            ("" if index else heading, *line)
            for heading, lines in zip((self.sense, "subject to", "where"), blocks, strict=True)
            for index, line in enumerate(lines)
        ]


class _Writer:
    """Writes both problems, a piece at a time. Subscripts tell the pieces' symbols apart."""

    def __init__(self, declaration: Declaration) -> None:
        self.primal, self.dual = _Written("minimize"), _Written("maximize")
        self.subscripts = (_subscript(number) for number in count(1))
        risk, ((loss, own, *terms), rules) = declaration.model.risk, pieces(declaration)
        self.matrix, self.target = risk.symbols
        self.response, self.weights = getattr(risk, "y", None), getattr(risk, "weights", 1.0)
        self.fitted = f"{self.matrix}β" + " + β₀" * risk.has_intercept
        # Dantzig's level bounds the loss, so its multiplier needs another letter.
        self._add(loss, *(("μ", "λ") if loss.form == "t" else ("", "")), at="−θ", is_loss=True)
        if risk.has_intercept:
            self.dual.constraints.append(("Σ θ = 0", "intercept"))

        # The estimator's own penalty takes what the others leave of Z'θ, but is listed first.
        first = self.primal, self.dual
        self.primal, self.dual = later = _Written(""), _Written("")
        shares = [self._add_further(piece, is_rule=False) for piece in terms]
        read = [piece for piece in rules if piece.function is not None]
        if unread := [piece.name for piece in rules if piece.function is None]:
            read.append(Piece(", ".join(unread), None, "lam", 1.0))
        shares += [self._add_further(piece, is_rule=True) for piece in read]
        self.primal, self.dual = first
        rest = " − ".join(["Z'θ" if self.matrix == "Z" else f"{self.matrix}θ", *chain(*shares)])
        if (nonconvex := declaration.nonconvex) is None:
            self._add(own, "" if loss.form == "t" else "λ", "t", at=rest)
        else:
            self.primal.objective += [(f"+ {cost}", own.name) for cost in nonconvex.costs]
            self.primal.constraints += nonconvex.constraints
            self.primal.definitions += nonconvex.definitions
        self.primal.definitions += risk.definitions
        for whole, part in zip(first, later, strict=True):
            whole.objective += part.objective
            whole.constraints += part.constraints

    def _add_further(self, piece: Piece, is_rule: bool) -> list[str]:
        k = next(self.subscripts)
        if not is_rule or piece.form == "t":
            return self._add(piece, f"λ{k}", f"t{k}", k)
        if piece.function is not None:
            return self._add(piece, "", "", k, is_linear=True)
        self.primal.constraints.append((f"β ∈ C{k}", piece.name))
        self.dual.objective.append((f"− sup {{u{k}'β : β ∈ C{k}}}", piece.name))
        return [f"u{k}"]

    def _add(
        self,
        piece: Piece,
        lam: str,
        budget: str,
        k: str = "",
        at: str | None = None,
        is_loss: bool = False,
        is_linear: bool = False,
    ) -> list[str]:
        """Write it with its conjugate `at` a given point, or else return that point's summands."""
        x, function, values, costs, domains, shares = "β", piece.function, [], [], [], []
        if is_loss:
            x, k = self.fitted, "₀"
        if function is None:
            name, shares = "f" if is_loss else f"P{k}", [f"u{k}"]
            values = [f"{name}({x})"]
            costs = [f"− {f'({lam}{name})' if lam else name}*({at or shares[0]})"]
        found = [] if function is None else formulas(function)
        direct = function is None
        for index, (atom, formula) in enumerate(found):
            k = next(self.subscripts) if index else k
            if formula is LINEAR and not atom.offset.any():  # its dual vector is a constant
                slopes = (is_loss and self._observed(atom)) or f"a{k}"
                values.append(f"{slopes}'{_bracketed(x)}")
                shares.append(f"{lam}{slopes}")
                continue
            if is_largest_size(atom):
                half = slice(len(atom) // 2)
                atom = replace(atom, matrix=atom.matrix[half], offset=atom.offset[half])
            plain = atom.has_identity_matrix
            direct = plain and len(found) == 1 and at is not None
            u = at if direct and at else f"u{k}"
            v = x if plain else f"A{k}{_bracketed(x)}"
            offset = self._offset(atom, k, is_loss) if atom.offset.any() else ""
            v += f" − {offset}" if offset else ""
            value, conjugate, domain = _filled(formula, v, u, lam, k)
            if is_linear:
                value = value.replace(f" − {offset} ", " ").removesuffix("0") + (offset or "0")
            values.append(value)
            if offset:
                dot = "y'Z" if offset == "Z'y" else f"{offset}'"
                costs.append(f"+ {dot}θ" if u == "−θ" else f"− {dot}{_bracketed(u)}")
            costs += [f"− {conjugate}"] if conjugate else []
            domains += [domain] if domain else []
            shares.append(u if plain else f"A{k}'{u}")
        if at is not None and not direct:
            domains.insert(0, f"{at} = {_sum(shares) or 0}")
        if function is not None and function.constant:
            values.append(f"c{k}")
            costs.append(f"+ {lam}c{k}")

        total = _sum(values)
        if piece.form == "t":
            self.primal.constraints.append((f"{total or 0} ≤ {budget}", piece.name))
            costs.append(f"− {lam}{budget}")
            domains.append(f"{lam} ≥ 0")
        elif is_linear:
            self.primal.constraints += [(value, piece.name) for value in values]
        elif values:
            priced = f"{lam}·({total})" if len(values) > 1 else f"{lam}·{total}"
            self.primal.objective.append((f"+ {priced if lam else total}", piece.name))
        self.dual.objective += [(" ".join(costs), piece.name)] if costs else []
        self.dual.constraints += [(domain, piece.name) for domain in domains]
        return shares

    def _observed(self, linear: Atom) -> str | None:
        """The slopes of a likelihood's linear part, if they are the weighted y's."""
        assert isinstance(linear, Kinks)
        y, weights, slopes = self.response, self.weights, linear.upper @ linear.matrix
        if y is None or not np.allclose(-slopes, weights * y, 1e-12, 0):
            return None
        return "−y" if np.all(weights == 1) else "−(w∘y)"

    def _offset(self, atom: Atom, k: str, is_loss: bool) -> str:
        is_target = self.response is None or np.array_equal(atom.offset, self.response)
        return self.target if is_loss and is_target else f"b{k}"


def _filled(formula: Formula, v: str, u: str, lam: str, k: str) -> list[str]:
    symbols = {"v": v, "V": _bracketed(v), "u": u, "U": _bracketed(u), "k": k}
    symbols |= {"lam": lam or "1", "by": lam, "over": lam and f"/{lam}"}
    symbols["levels"] = _bracketed(f"{lam}w{k}")
    filled = (template.format(**symbols) for template in formula[1:])
    return [re.sub(r"([‖|])−θ\1", r"\1θ\1", each).replace("(−θ)²", "θ²") for each in filled]


def _sum(summands: list[str]) -> str:
    return " + ".join(summands).replace("+ −", "− ")


def _bracketed(text: str) -> str:
    return text if re.fullmatch(rf"\w[{DIGITS}]*", text) else f"({text})"


def _subscript(number: int) -> str:
    return "".join(DIGITS[int(digit)] for digit in str(number))


def _sections(declaration: Declaration) -> dict[str, list[tuple[str, str, str]]]:
    writer, reason = _Writer(declaration), obstacle(declaration)
    if reason is not None:
        return {"Primal": writer.primal.rows(), f"No dual: {reason}.": []}
    return {"Primal": writer.primal.rows(), "Dual": writer.dual.rows()}


def as_text(declaration: Declaration) -> str:
    sections = _sections(declaration)
    width = max(len(row[1]) for rows in sections.values() for row in rows)
    return "\n\n".join(
        "\n".join(
            [title, *(f"  {head:<10}  {math:<{width}}    {name}" for head, math, name in rows)]
        )
        for title, rows in sections.items()
    )


def as_latex(declaration: Declaration) -> str:
    lines = []
    for title, rows in _sections(declaration).items():
        lines.append(rf"\textbf{{{title}}} & &" if rows else f"& {_text(title)} &")
        lines += [
            rf"{_text(head)} & {_math(math)} & \quad {_text(name)}" for head, math, name in rows
        ]
    return "$$\\begin{array}{lll}\n" + " \\\\\n".join(lines) + "\n\\end{array}$$"


def _math(text: str) -> str:
    text = re.sub(r"\b(max|min|ln|exp|sup)\b", r"\\\1", text.translate(str.maketrans(LATEX)))
    plain = str.maketrans(DIGITS + "ᵢⱼₖ", "0123456789ijk")
    text = re.sub(f"[{DIGITS}ᵢⱼₖ]+", lambda found: f"_{{{found[0].translate(plain)}}}", text)
    return re.sub("huber|cumsum|sort", r"\\operatorname{\g<0>}", text)


def _text(words: str) -> str:
    runs = re.split(f"([{re.escape(''.join(ESCAPES))}])", " ".join(words.split()))
    return "".join(ESCAPES.get(run) or rf"\text{{{run}}}" for run in runs if run)
