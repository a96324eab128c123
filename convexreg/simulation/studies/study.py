"""What a study returns, and the run that it rests on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from convexreg.simulation.replications import simulate
from convexreg.simulation.results import Simulation
from convexreg.simulation.scenarios import Scenario
from convexreg.storage import Stored

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: The theory is stated for y = Xβ + σε, with the penalty on β itself.
AS_DRAWN: dict[str, Any] = {"fit_intercept": False, "standardize": False}


@dataclass(repr=False)
class Study(Stored):
    """A table of findings, `plot()` for its figure, and the simulations behind them."""

    table: pd.DataFrame
    plot: Callable[[], Figure]
    simulations: dict[Any, Simulation] = field(default_factory=dict)

    def to_frame(self) -> pd.DataFrame:
        return self.table.copy()

    def __repr__(self) -> str:
        return self.table.to_string(float_format="{:.4g}".format, na_rep="")

    def _repr_html_(self) -> str:
        return self.table.to_html(float_format="{:.4g}".format, na_rep="")


def simulate_whole(
    scenario: Scenario, methods: dict[Any, Any], n_reps: int, random_state: Any, n_jobs: int | None
) -> Simulation:
    """`simulate`, but Ctrl-C ends the study, where it would otherwise move on to the next part."""
    simulation = simulate(scenario, methods, n_reps, random_state, n_jobs)
    if simulation.interrupted:
        raise KeyboardInterrupt
    return simulation
