"""One setting of a model's other parameters, with its level left open."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.errors import SolverError, UnsuitedSolverError
from convexreg.fitting import Result
from convexreg.problem import Form, Problem


@dataclass
class Candidate:
    """A model on a design. `over` names its level, and is None if it has none to choose."""

    model: Any
    over: str | None
    design: Design

    def __post_init__(self) -> None:
        self.problem: Problem = self.model.problem(self.design)

    def levels(self, values: Floats) -> tuple[Form, Floats]:
        if self.over is None:
            posed = self.model.posed(self.design)
            return posed.form, np.array([posed.level])
        return self.model.levels(self.problem, self.over, values)

    def solve(self, values: Floats) -> Result:
        return self.model.solve(self.problem, *self.levels(values))

    def measure(
        self, values: Floats, read: Callable[[Result], Floats], width: int
    ) -> tuple[Floats, Exception | None]:
        """`width` rows read from one path, with NaN where there is no valid fit; and why not."""
        try:
            result = self.solve(values)
        except UnsuitedSolverError:
            raise
        except (SolverError, ValueError) as error:  # such as a budget that is infeasible here
            if len(values) == 1:
                return np.full((width, 1), np.nan), error
            halves = [self.measure(half, read, width) for half in np.array_split(values, 2)]
            return np.hstack([rows for rows, _ in halves]), halves[0][1] or halves[1][1]
        return np.reshape(read(result), (width, len(values))), None
