"""Every solver on every model, form and data set."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from convexreg.benchmark.entrants import Entrant, as_entrant
from convexreg.benchmark.environment import describe_environment
from convexreg.benchmark.results import Benchmark
from convexreg.benchmark.tasks import Task, find_reference
from convexreg.benchmark.trial import Schedule, Trial, measure
from convexreg.benchmark.worker import Worker
from convexreg.design.tables import as_table
from convexreg.errors import warn
from convexreg.parameters import check_choice, check_count, check_levels, check_number
from convexreg.solvers import Solver, available_solvers
from convexreg.summary import readable

FORMS = {"lam": "penalized", "t": "constrained"}
SECONDS_BEFORE_PROGRESS = 2.0


def benchmark_solvers(
    models: Any,
    X: Any,
    y: Any = None,
    solvers: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    sizes: Any = None,
    form: str | None = None,
    n_points: int | None = None,
    tolerances: Any = None,
    repeats: int = 5,
    time_limit: float = 30.0,
    progress: bool = True,
) -> Benchmark:
    """Time each solver on each model, in both forms, and judge its answers by the certificate.

    A solver that is absent, unsuited, fails or hangs gets a row that says so. Ctrl-C returns
    the rows that are finished.

    Parameters:
        models: An estimator with its level, a list of them, or a dict by name.
        X, y: The data. Or X is a dict from names to (X, y), which sample_weight and offset
            may follow.
        solvers: A list or a dict by name; by default every available one. Each is a name, a
            `Solver`, a pair of one and its options, a regressor, or a function from the problem
            to a regressor. A regressor is fitted on the standardized data.
        sizes: Numbers of rows, or pairs (rows, columns): the leading parts of X to run on.
        form: "penalized" or "constrained" alone. By default both, at the same solution.
        n_points: Time a path of this many points on the automatic grid, not one fit.
        tolerances: Run each solver that has a tolerance at each of these.
        repeats: The timed runs, after an untimed one.
        time_limit: The seconds after which a run is killed.
    """
    from tqdm.auto import tqdm

    check_choice(form, "form", (None, *FORMS.values()))
    check_count(repeats, "repeats")
    schedule = Schedule(repeats, check_number(time_limit, "time_limit", most=1e6, open_below=True))
    if tolerances is not None:
        tolerances = check_levels(tolerances, "tolerances").tolist()
    models = _by_name(models, "models", readable)
    tasks = {
        (data_name, name): Task.of(model, *data, n_points=n_points)
        for data_name, data in _data_sets(X, y, sample_weight, offset, sizes).items()
        for name, model in models.items()
    }
    entrants = {name: _entrants(solvers, model) for name, model in models.items()}

    rows: list[dict[str, Any]] = []
    total, interrupted = sum(len(entrants[name]) for _, name in tasks), False
    bar = tqdm(total=total, delay=SECONDS_BEFORE_PROGRESS, disable=not progress, leave=False)
    with Worker() as worker, bar:
        environment = worker.call(describe_environment)
        try:
            for (data_name, model_name), task in tasks.items():
                forms = _in_each_form(worker, task, schedule)
                for name, entrant in entrants[model_name].items():
                    bar.set_description(f"{name} on {data_name}", refresh=False)
                    keys = {"data": data_name, "model": model_name, "solver": name}
                    for row in _rows(worker, forms, form, entrant, schedule, tolerances):
                        rows.append(keys | row)
                        bar.update(0)
                    bar.update()
        except KeyboardInterrupt:
            if not rows:
                raise
            interrupted = True
            warn(f"Interrupted: kept {len(rows)} rows.")
    return Benchmark(rows, environment, interrupted)


def _in_each_form(worker: Worker, task: Task, schedule: Schedule) -> list[Task]:
    # Without a reference, the form that was given can still be timed and certified.
    with suppress(TimeoutError, ChildProcessError):
        task = replace(task, reference=worker.call(find_reference, task, schedule.time_limit))
    return [task] if (other := task.other_form()) is None else [task, other]


def _rows(
    worker: Worker,
    tasks: list[Task],
    form: str | None,
    entrant: Entrant,
    schedule: Schedule,
    tolerances: list[float] | None,
) -> Iterator[dict[str, Any]]:
    (n, p), known = tasks[0].shape, tasks[0].reference
    facts = {"n": n, "p": p, "reference": "" if known is None else known.solver}
    chosen = [task for task in tasks if form in (None, FORMS[task.form])]
    if not chosen:
        reason = f"The model has no {form} form here, or its level in that form was not found."
        yield facts | {"form": form} | asdict(Trial("unsuited", reason=reason))
    for task in chosen:
        level = np.nan if task.is_path else task.levels[0]
        for tolerance in tolerances if tolerances and entrant.takes_tolerance(task) else [None]:
            trial = asdict(measure(worker, task, entrant, schedule, tolerance))
            yield facts | {"form": FORMS[task.form], "level": level, "tolerance": tolerance} | trial


def _entrants(solvers: Any, model: Any) -> dict[str, Entrant]:
    """The model's `solver_options` go to the solver that it names, and to no other."""
    own = _solver_name(model.solver)
    if solvers is None:
        solvers = {name: name for name in available_solvers()}
        solvers |= {} if own == "auto" else {own: model.solver}
    entries = _by_name(solvers, "solvers", _solver_name)
    for name, entry in entries.items():
        if isinstance(entry, str | Solver) and _solver_name(entry) == own:
            entries[name] = entry, model.solver_options or {}
    return {name: as_entrant(entry) for name, entry in entries.items()}


def _solver_name(entry: Any) -> str:
    if isinstance(entry, tuple) and entry:
        return _solver_name(entry[0])
    if isinstance(entry, str | Solver):
        return (entry if isinstance(entry, str) else entry.name).lower()
    return getattr(entry, "__name__", type(entry).__name__)


def _by_name(items: Any, what: str, name_of: Any) -> dict[str, Any]:
    """From one item, a list or a dict. A name that repeats gets a number."""
    if isinstance(items, Mapping):
        pairs = [(str(name), item) for name, item in items.items()]
    else:
        is_pair = isinstance(items, tuple) and len(items) == 2 and isinstance(items[1], Mapping)
        single = is_pair or isinstance(items, str) or not np.iterable(items)
        pairs = [(name_of(item), item) for item in ([items] if single else items)]
    if not pairs:
        raise ValueError(f"{what} is empty.")
    named: dict[str, Any] = {}
    for name, item in pairs:
        label, copy = name, 1
        while label in named:
            label = f"{name} ({(copy := copy + 1)})"
        named[label] = item
    return named


def _data_sets(X: Any, y: Any, weights: Any, offset: Any, sizes: Any) -> dict[str, tuple[Any, ...]]:
    if isinstance(X, Mapping) and y is None:
        if weights is not None or offset is not None or sizes is not None:
            raise ValueError("A dict of data sets takes no sample_weight, no offset and no sizes.")
        if not all(
            isinstance(data, tuple | list) and len(data) in (2, 3, 4) for data in X.values()
        ):
            raise ValueError(
                "Each data set must be (X, y), which sample_weight and offset may follow."
            )
        return _by_name(X, "The dict of data sets", str)
    table = as_table(X)
    if sizes is None:
        return {"{}×{}".format(*table.shape): (table, y, weights, offset)}
    for name, values in (("y", y), ("sample_weight", weights), ("offset", offset)):
        if np.ndim(values) and len(values) != table.shape[0]:
            raise ValueError(f"X has {table.shape[0]} rows, but {name} has {len(values)}.")
    shapes = [_shape(size, table.shape) for size in _by_name(sizes, "sizes", str).values()]
    return {
        f"{n}×{p}": (_leading(table, n, p), *(_leading(each, n) for each in (y, weights, offset)))
        for n, p in shapes
    }


def _shape(size: Any, whole: tuple[int, int]) -> tuple[int, int]:
    shape = tuple(size) if np.iterable(size) else (size, whole[1])
    if len(shape) != 2 or not all(
        isinstance(count, Integral) and 1 <= int(count) <= most
        for count, most in zip(shape, whole, strict=True)
    ):
        raise ValueError(
            f"Each size must be a number of rows, or a pair (rows, columns), within X's "
            f"{whole[0]}×{whole[1]}; got {size!r}."
        )
    return shape


def _leading(values: Any, *counts: int) -> Any:
    if values is None or np.isscalar(values):
        return values
    part = tuple(map(slice, counts))
    if isinstance(values, pd.DataFrame | pd.Series):
        return values.iloc[part]
    return (values if len(counts) == 2 else np.asanyarray(values))[part].copy()
