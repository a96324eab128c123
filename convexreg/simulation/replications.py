"""Running every method on the same data sets."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning

from convexreg.errors import warn
from convexreg.parameters import check_count
from convexreg.simulation.metrics import judge, metrics_of
from convexreg.simulation.results import Replication, Simulation
from convexreg.simulation.scenarios import Population, Scenario
from convexreg.threads import one_core

SECONDS_BEFORE_PROGRESS = 2.0
FOR_DEVELOPERS = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)


def simulate(
    scenario: Scenario,
    methods: Mapping[Any, Any],
    n_reps: int = 100,
    random_state: Any = 0,
    n_jobs: int | None = None,
    *,
    progress: bool = True,
) -> Simulation:
    """Fit each of the named scikit-learn estimators to the same `n_reps` data sets.

    Replication i depends only on `random_state` and i. A fit that raises or warns is recorded,
    and a warning counts those. Ctrl-C returns the replications that have finished.
    """
    from tqdm.auto import tqdm

    if not isinstance(scenario, Scenario):
        raise TypeError(f"scenario must be a Scenario, such as devine(1); got {scenario!r}.")
    if not isinstance(methods, Mapping) or not methods:
        raise TypeError("methods must be a non-empty dict from names to regressors.")
    law, n_reps = Population(scenario), check_count(n_reps, "n_reps")
    models = [clone(model) for model in methods.values()]
    unseeded = [bool(_unseeded_parts(model)) for model in models]
    entropy = int(np.random.default_rng(random_state).integers(2**63))

    finished: list[Replication] = []
    # joblib would store a large argument on one Dask worker alone, and lose it with that worker.
    replicate = partial(_replicate, law, models, unseeded, entropy)
    tasks = (delayed(replicate)(index) for index in range(1, n_reps))
    bar = tqdm(
        desc=scenario.name,
        total=n_reps,
        delay=SECONDS_BEFORE_PROGRESS,
        disable=not progress,
        leave=False,
    )
    try:
        with bar:
            # The first runs here, so that the workers find its kernels compiled and on disk.
            finished.append(replicate(0))
            bar.update()
            for replication in Parallel(n_jobs, return_as="generator_unordered")(tasks):
                finished.append(replication)
                bar.update()
    except KeyboardInterrupt:
        if not finished:
            raise
        warn(f"Interrupted: kept {len(finished)} of {n_reps} replications.")

    simulation = Simulation(scenario, law, list(methods), finished, len(finished) < n_reps)
    if len(failed := simulation.failures):
        first = failed.iloc[0]
        warn(
            f"{len(failed)} of {len(simulation.results)} fits failed; `failures` lists them. "
            f"The first, by {first['method']!r}: {first['failure']}",
            FitFailedWarning,
        )
    if len(warned := simulation.warnings):
        first = warned.iloc[0]
        warn(
            f"{len(warned)} of {len(simulation.results)} fits gave a warning; `warnings` lists "
            f"them. The first, by {first['method']!r}: {first['warning']}",
        )
    return simulation


def _replicate(
    law: Population, models: list[Any], unseeded: list[bool], entropy: int, index: int
) -> Replication:
    rng = np.random.default_rng([entropy, index])
    metrics, slopes = (
        np.full((len(models), size), np.nan) for size in (len(metrics_of(law)), law.p)
    )
    failures: list[str | None] = [None] * len(models)
    cautions: list[str | None] = [None] * len(models)
    with one_core(), warnings.catch_warnings(record=True, action="always") as caught:
        X, y = law.draw(rng)
        fit_seed, test_seed = rng.integers(2**31, size=2).tolist()
        for row, model in enumerate(map(deepcopy, models)):  # unfitted, and quicker than clone
            for part in _unseeded_parts(model) if unseeded[row] else ():
                part.random_state = fit_seed
            caught.clear()
            try:
                model.fit(law.present(X), y.copy())
                metrics[row], slopes[row] = judge(model, law, X, test_seed)
            except Exception as error:
                _raise_any_interrupt(error)
                failures[row] = f"{type(error).__name__}: {error}"
            cautions[row] = _describe(caught)
    return Replication(index, metrics, slopes, failures, cautions)


def _raise_any_interrupt(error: BaseException | None) -> None:
    """Ctrl-C in a compiled kernel may arrive as the cause of a SystemError."""
    while isinstance(error, SystemError):
        if isinstance(error := error.__cause__, KeyboardInterrupt):
            raise error


def _describe(caught: list[warnings.WarningMessage]) -> str | None:
    """Each distinct warning on a line, but for those that Python hides by default."""
    shown = (found for found in caught if not issubclass(found.category, FOR_DEVELOPERS))
    lines = dict.fromkeys(f"{found.category.__name__}: {found.message}" for found in shown)
    return "\n".join(lines) or None


def _unseeded_parts(model: Any) -> list[Any]:
    """The estimators and splitters in a model that would draw from NumPy's global generator."""
    parts = [model, *model.get_params().values()]
    return [part for part in parts if getattr(part, "random_state", 0) is None]
