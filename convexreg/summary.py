"""A report that reads well in a terminal and in a notebook."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from html import escape
from typing import Any

import pandas as pd

from convexreg.storage import Stored

#: Up to this many rows, a table keeps those that are 0.
SHORT_TABLE = 30
ADDRESS = re.compile(r"<(?:function |bound method )?(?:[\w<>]+\.)*(<lambda>|\w+)[^<>]* at 0x\w+>")
#: For a note that is too long for one line.
WIDTH = 100


@dataclass
class Summary(Stored):
    """Named facts, then titled tables, then notes. It prints every row that it holds."""

    title: str
    facts: dict[str, str] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add_nonzero(self, title: str, table: pd.DataFrame, nonzero: Any, zeros: str) -> None:
        """A long table loses its other rows, to a note: "12 {zeros}"."""
        if len(table) > SHORT_TABLE and not nonzero.all():
            self.notes.append(f"{len(table) - nonzero.sum():,} {zeros}")
            table = table[nonzero]
        if len(table):
            self.tables[title] = table

    def __repr__(self) -> str:
        width = max(map(len, self.facts), default=0)
        blocks = ["\n".join(f"{name:<{width}}  {value}" for name, value in self.facts.items())]
        for title, table in self.tables.items():
            text = table.to_string(float_format=number, na_rep="")
            blocks.append(f"{title}\n{text}")
        return f"{self.title}\n{'=' * len(self.title)}\n" + "\n\n".join(blocks + self.notes)

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th>{escape(name)}</th><td style="text-align:left">{escape(value)}</td></tr>'
            for name, value in self.facts.items()
        )
        blocks = [f"<h4>{escape(self.title)}</h4><table>{rows}</table>"]
        for title, table in self.tables.items():
            html = table.to_html(float_format=number, na_rep="")
            blocks.append(f"<p><b>{escape(title)}</b></p>{html}")
        blocks += [f"<p>{escape(note)}</p>" for note in self.notes]
        # The classes keep MathJax from reading dollar signs in column names.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'


class Reported:
    """Prints as its `summary()`, or as another `_report`, in a terminal and in a notebook."""

    summary: Callable[..., Any]

    def _report(self) -> Summary:
        return self.summary()

    def __repr__(self) -> str:
        return repr(self._report())

    def _repr_html_(self) -> str:
        return self._report()._repr_html_()


def number(value: float) -> str:
    return f"{value + 0.0:.6g}"


def readable(value: Any) -> str:
    """On one line, and with functions and objects by name, not by address."""
    return " ".join(ADDRESS.sub(r"\1", str(value)).split())


def title_of(model: Any) -> str:
    """An estimator's name, with its loss unless that is the squared."""
    loss = readable(getattr(model.loss, "__name__", model.loss))
    loss = "custom" if loss == "<lambda>" else loss
    return type(model).__name__ + f", {loss} loss" * (loss not in ("squared", "Squared()"))
