"""A report that reads well in a terminal and in a notebook."""

from __future__ import annotations

from dataclasses import dataclass, field
from html import escape

import pandas as pd

from convexreg.storage import Stored

MAX_ROWS = 60


@dataclass
class Summary(Stored):
    """Named facts, then titled tables, then notes."""

    title: str
    facts: dict[str, str] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        width = max(map(len, self.facts), default=0)
        blocks = ["\n".join(f"{name:<{width}}  {value}" for name, value in self.facts.items())]
        for title, table in self.tables.items():
            text = table.to_string(float_format=number, max_rows=MAX_ROWS, max_cols=12, na_rep="")
            blocks.append(f"{title}\n{text}")
        return f"{self.title}\n{'=' * len(self.title)}\n" + "\n\n".join(blocks + self.notes)

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th>{escape(name)}</th><td style="text-align:left">{escape(value)}</td></tr>'
            for name, value in self.facts.items()
        )
        blocks = [f"<h4>{escape(self.title)}</h4><table>{rows}</table>"]
        for title, table in self.tables.items():
            html = table.to_html(float_format=number, max_rows=MAX_ROWS, max_cols=20, na_rep="")
            blocks.append(f"<p><b>{escape(title)}</b></p>{html}")
        blocks += [f"<p>{escape(note)}</p>" for note in self.notes]
        # The classes keep MathJax from reading dollar signs in column names.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'


def number(value: float) -> str:
    return f"{value + 0.0:.6g}"
