"""What a solver returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg.arrays import Floats

VECTORS = ("beta", "duals", "prices", "subgradients", "selected")
PER_POINT = (*VECTORS, "lam", "intercept", "bound", "residual")
#: The evidence, which some points of a path may have and others lack. NaN marks a lack.
EVIDENCE = ("subgradients", "bound", "residual")


@dataclass
class Solution:
    """A solver's answer at one level, or along a path. It proves nothing until it is certified.

    Only `beta` is required. One point may be given as a vector and scalars; every field is
    stored with a leading axis over the points.

    Attributes:
        beta: The standardized coefficients.
        lam: The budget's multiplier, in the constrained form.
        intercept: The fitted value at the columns' means, for a loss other than the squared.
        duals: The multipliers of the user's constraints, flattened and joined.
        bound: A lower bound on the optimum, for problems with no closed-form dual.
        residual: The relative residual of the conic pair that the bound rests on.
        prices: Where there are further terms, the price or multiplier of the loss and of each term.
        subgradients: The dual vector of each atom of the loss, the terms and the constraints,
            joined. With them a recognized model is certified in closed form.
        selected: For a subset problem, 1 for each group that is chosen and 0 for the others.
        iterations: The solver's own count, over all points.
        compile_seconds: The time that went into building the solver's input.
    """

    beta: Floats
    lam: Any = None
    intercept: Any = None
    duals: Any = None
    bound: Any = None
    residual: Any = None
    selected: Any = None
    iterations: int | None = None
    compile_seconds: float = 0.0
    prices: Any = None
    subgradients: Any = None

    def __post_init__(self) -> None:
        fields = self.__dict__
        for name in PER_POINT:
            if fields[name] is not None:
                axes = 2 if name in VECTORS else 1
                fields[name] = np.array(fields[name], float, copy=None, order="C", ndmin=axes)

    @property
    def intercepts(self) -> Floats:
        """`intercept`, or 0 for a loss that has none."""
        return np.zeros(len(self.beta)) if self.intercept is None else self.intercept

    def take(self, points: Any) -> Solution:
        """These points, in this order: a view for a slice, and otherwise a copy."""
        taken, fields = object.__new__(type(self)), self.__dict__
        taken.__dict__.update(fields)  # which need no second check
        for name in PER_POINT:
            if fields[name] is not None:
                setattr(taken, name, fields[name][points])
        return taken

    @classmethod
    def join(cls, parts: Sequence[Solution]) -> Solution:
        """The points of all the parts. A field is kept if all have it, or if it is evidence."""
        if len(parts) == 1:
            return parts[0].take(slice(None))
        fields = {name: [getattr(part, name) for part in parts] for name in PER_POINT}
        for name in EVIDENCE:
            if given := [value for value in fields[name] if value is not None]:
                fields[name] = [
                    np.full((len(part.beta), *given[0].shape[1:]), np.nan)
                    if value is None
                    else value
                    for part, value in zip(parts, fields[name], strict=True)
                ]
        joined: dict[str, Any] = {
            name: np.concatenate(values)
            for name, values in fields.items()
            if all(value is not None for value in values)
        }
        counts = [part.iterations for part in parts if part.iterations is not None]
        return cls(
            **joined,
            iterations=sum(counts) if counts else None,
            compile_seconds=sum(part.compile_seconds for part in parts),
        )
