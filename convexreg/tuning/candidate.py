"""One setting of a model's other parameters, with its level left open."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.errors import NoOptimumError, SolverError, UnsuitedSolverError
from convexreg.fitting import Result
from convexreg.model import Form, Problem

# A failure is slow, and weaker penalties are harder still: after this many in a row, stop.
MAX_SOLVER_FAILURES = 3
# Every solver tries each piece that holds a faulty point, so few cuts must isolate it.
PIECES = 10
#: Rows with an entry for each level, NaN where there is no valid fit; and why not.
Measured = tuple[Floats, Exception | None]


def split_level(over: str | None) -> tuple[str | None, str | None]:
    """A name like "smooth__lam" as its term and its level. The own level has no term."""
    term, _, level = (over or "").rpartition("__")
    return term or None, level or None


@dataclass
class Candidate:
    """A model on a design. `over` is the parameter to choose, or None if there is none."""

    model: Any
    over: str | None
    design: Design

    def __post_init__(self) -> None:
        self.term, self.level = split_level(self.over)
        self.problem: Problem = self.model.varying(self.design, self.term)

    def levels(self, values: Floats) -> tuple[Form, Floats]:
        if self.over is None:
            posed = self.model.posed(self.design)
            return posed.form, np.array([posed.level])
        return self.model.levels(self.problem, self.level, values)

    def measure(self, values: Floats, read: Callable[[Result], Floats], width: int) -> Measured:
        """`width` rows read from one path. One that fails is cut until its faults stand alone."""
        form, levels = self.levels(values)
        rows, failed_in_a_row = np.full((width, len(values)), np.nan), 0
        failure: Exception | None = None
        pending = [np.argsort(-levels if form == "lam" else levels)]
        while pending and failed_in_a_row < MAX_SOLVER_FAILURES:
            points = pending.pop()
            try:
                result = self.model.solve(self.problem, form, levels[points])
            except UnsuitedSolverError:
                raise
            except (SolverError, ValueError) as error:  # such as a budget that is infeasible here
                if isinstance(error, NoOptimumError) and error.level:  # the path ends there
                    rest = (each[error.spares(form, levels[each])] for each in [*pending, points])
                    pending, failure = [each for each in rest if len(each)], failure or error
                elif len(points) > 1:
                    pending += np.array_split(points, min(len(points), PIECES))[::-1]
                else:
                    failure = failure or error
                    failed_in_a_row += isinstance(error, SolverError)
            else:
                rows[:, points], failed_in_a_row = read(result), 0
        return rows, failure
