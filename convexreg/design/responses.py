"""The columns of a model with a row of coefficients for each response, or for each class."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd

from convexreg.arrays import Indices, Matrix
from convexreg.design.columns import Columns
from convexreg.design.tables import in_order


@dataclass(frozen=True, kw_only=True)
class StackedColumns(Columns):
    """The `shared` columns once for each response in turn, as in `coef_.ravel()`."""

    _shared: Columns
    responses: list[Hashable] = field(default_factory=list)
    #: What one of them is called: "response" or "class".
    kind: str = "response"

    @classmethod
    def of(cls, shared: Columns, responses: list[Hashable], kind: str) -> StackedColumns:
        if len(set(map(str, responses))) < len(responses):
            raise ValueError(f"y repeats a name among {responses}.")
        own = {each.name: getattr(shared, each.name) for each in fields(Columns)}
        return cls(**own, _shared=shared, responses=responses, kind=kind)

    @property
    def shared(self) -> Columns:
        return self._shared

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.responses), len(self.shared.sources)

    @property
    def names(self) -> list[str]:
        names = self.shared.names
        return [f"{response}: {name}" for response in self.responses for name in names]

    @property
    def inputs(self) -> list[Hashable] | None:
        return self.shared.inputs

    @property
    def sources(self) -> Indices:
        return np.tile(self.shared.sources, len(self.responses))

    def index(self, names: Any = None) -> pd.Index:
        levels: list[Any] = [self.responses, self.shared.names if names is None else names]
        return pd.MultiIndex.from_product(levels, names=[self.kind, None])

    def shaped(self, values: Any) -> Any:
        return values.reshape(*values.shape[:-1], len(self.responses), -1)

    def encode(self, table: Any, owner: str = "the model") -> Matrix:
        return self.shared.encode(table, owner)

    def spread(self, values: Any, name: str, default: Any = None) -> list[Any]:
        """The same values for every response, unless they are a table with a row for each."""
        if isinstance(values, pd.DataFrame):
            values = [row for _, row in self.aligned(values.T).T.iterrows()]
        elif name == "groups" or not _is_table(values):
            return self.shared.spread(values, name, default) * len(self.responses)
        if len(values) != len(self.responses):
            raise ValueError(
                f"{name} has {len(values)} rows; it needs one for each {self.kind} of "
                f"{self.responses}, or else one value for each column."
            )
        return [each for row in values for each in self.shared.spread(row, name, default)]

    def groups(self, labels: Any) -> Indices:
        """A group holds its columns for every response."""
        return np.tile(self.shared.groups(labels), len(self.responses))

    def named_groups(self, groups: Any) -> tuple[Indices, list[Hashable]]:
        return self.groups(groups), self.shared.named_groups(groups)[1]

    def aligned(self, table: Any) -> Any:
        """A table with a column for each response, in their order if it has their names."""
        return in_order(table, self.responses) if isinstance(table, pd.DataFrame) else table


def _is_table(values: Any) -> bool:
    listed = isinstance(values, list | tuple | np.ndarray) and np.ndim(values[:1]) == 2
    return listed and len(values) > 0
