"""One entrant on one task: its times, and the accuracy of its raw and its refined answer."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexreg import fitting
from convexreg.benchmark.entrants import Attempt, Entrant
from convexreg.benchmark.tasks import Task
from convexreg.benchmark.worker import PATIENCE, Clock, Worker
from convexreg.certificate import Assessment
from convexreg.errors import SolverError, UnsuitedSolverError
from convexreg.model import Problem, Solution
from convexreg.solvers import Solver

# The threads of another solver's BLAS spin for about this long after their last job.
# That slows only a problem with enough entries to use threads itself.
SETTLING_SECONDS, THREADED_ENTRIES = 0.1, 5_000


@dataclass(frozen=True)
class Schedule:
    """An untimed warm-up, then `repeats` runs, and more until they have taken `least_seconds`.

    No run may pass `time_limit`, and the repeats end early once they have passed it together.
    With no repeats, the warm-up's time is reported.
    """

    repeats: int = 5
    time_limit: float = 30.0
    least_seconds: float = 0.0


@dataclass(frozen=True)
class Trial:
    """A row of the benchmark. Times are medians, and errors are the worst along a path."""

    status: str
    #: Whether it is solved, and the solver's own answer was within the tolerance already.
    reached: bool = False
    compile_seconds: float = np.nan
    solve_seconds: float = np.nan
    total_seconds: float = np.nan
    fastest_seconds: float = np.nan
    slowest_seconds: float = np.nan
    repeats: int = 0
    iterations: float = np.nan
    raw_gap: float = np.nan
    raw_kkt: float = np.nan
    raw_violation: float = np.nan
    raw_lam_error: float = np.nan
    raw_spurious: float = np.nan
    gap: float = np.nan
    kkt: float = np.nan
    violation: float = np.nan
    lam_error: float = np.nan
    spurious: float = np.nan
    reason: str = ""


def measure(
    worker: Worker, task: Task, entrant: Entrant, schedule: Schedule, tolerance: float | None = None
) -> Trial:
    """Whatever goes wrong becomes the trial's status and reason."""
    try:
        return worker.call(_run, task, entrant, schedule, tolerance)
    except Exception as error:
        return _unfinished(error, schedule)


def _run(
    clock: Clock, task: Task, entrant: Entrant, schedule: Schedule, tolerance: float | None
) -> Trial:
    patience = max(schedule.time_limit, PATIENCE)
    times: list[tuple[float, float, float]] = []
    try:
        clock.allow(patience)
        run, spent = entrant.start(task, tolerance), 0.0
        time.sleep(SETTLING_SECONDS * (task.shape[0] * task.shape[1] > THREADED_ENTRIES))
        while not _enough(len(times) - 1, spent, schedule):
            clock.allow(schedule.time_limit)
            started, attempt = time.perf_counter(), run()
            spent += (time.perf_counter() - started) * bool(times)
            building = attempt.raw.compile_seconds
            times.append((building, attempt.solve_seconds - building, attempt.total_seconds))
        clock.allow(patience)
        verdict = _judge(task, entrant, attempt)
    except Exception as error:  # here, since not every error can be pickled
        return _unfinished(error, schedule)
    timed = np.array(times[1:] or times)
    building, solving, total = np.median(timed, axis=0).tolist()
    return Trial(
        compile_seconds=building,
        solve_seconds=solving,
        total_seconds=total,
        fastest_seconds=float(timed[:, 2].min()),
        slowest_seconds=float(timed[:, 2].max()),
        repeats=len(times) - 1,
        iterations=np.nan if attempt.raw.iterations is None else attempt.raw.iterations,
        **verdict,
    )


def _enough(repeats: int, spent: float, schedule: Schedule) -> bool:
    wanted = repeats >= schedule.repeats and spent >= schedule.least_seconds
    return wanted or spent > schedule.time_limit


def _unfinished(error: Exception, schedule: Schedule) -> Trial:
    if isinstance(error, TimeoutError):
        return Trial("time limit", reason=str(error) or f"Stopped after {schedule.time_limit:g} s.")
    if isinstance(error, ModuleNotFoundError):
        return Trial("absent", reason=str(error))
    if isinstance(error, UnsuitedSolverError):
        return Trial("unsuited", reason=str(error))
    return Trial("failed", reason=f"{type(error).__name__}: {error}")


def _judge(task: Task, entrant: Entrant, attempt: Attempt) -> dict[str, Any]:
    raw, result, levels, tol = attempt.raw, attempt.result, task.levels, task.model.tol
    if not np.isfinite(raw.beta).all():
        raise SolverError("it returned coefficients that are not finite")
    problem = task.pose() if result is None else result.problem
    procedure = fitting.procedure_for(problem)
    if result is None and (entrant.refine or _needs_bound(problem)):
        with suppress(SolverError):  # the raw answer is still worth its figures
            result = procedure.finish(problem, levels, raw, Solver(), np.inf)
    figures = {}
    if result is not None:
        raw = _with_proof(problem, result)
        figures = _errors(task, problem, result.solution, result.assessment)
    elif _needs_bound(problem) and raw.bound is None:
        raise SolverError("no bound could be found to judge its answer by")
    found = procedure.assess(problem, levels, raw)
    figures |= {f"raw_{name}": value for name, value in _errors(task, problem, raw, found).items()}

    reached = _own_error(found) <= tol
    if entrant.delivers_refined and attempt.result is not None:
        found = attempt.result.assessment
    error = found.error.max()
    if error <= tol or found.status == "heuristic":
        status = "optimal" if found.status == "limit" else found.status
        return figures | {"status": status, "reached": reached and status != "heuristic"}
    stopped = found.status == "limit" and found.violation.max() <= tol
    reason = f"Its error is {error:.1e}; tol is {tol:g}."
    return figures | {"status": "limit" if stopped else "inaccurate", "reason": reason}


def _own_error(raw: Assessment) -> float:
    """How far the solver itself got. An interior point's inexact zeros are not held against it."""
    if raw.basis == "search":  # its work is the subset and the bound, which the status judges
        return 0.0
    # A local solution's gap says nothing of its zeros, so there the KKT residual counts too.
    errors = raw.error if raw.status == "stationary" else np.maximum(raw.gap, raw.violation)
    return float(errors.max())


def _needs_bound(problem: Problem) -> bool:
    """Whether the coefficients alone give no dual."""
    return not (problem.closed_form or problem.by_tangent)


def _with_proof(problem: Problem, result: fitting.Result) -> Solution:
    """The raw coefficients, lent whichever parts of a proof their solver does not give."""
    parts = ["duals", "intercept", *["bound", "residual", "lam", "prices"] * _needs_bound(problem)]
    lent = [name for name in parts if getattr(result.raw, name) is None]
    raw = replace(result.raw, **{name: getattr(result.solution, name) for name in lent})
    if raw.bound is None and raw.subgradients is None and _needs_bound(problem):
        if np.isinf(result.assessment.dual).any():  # it was too far off to be refined
            result = fitting.solve(problem, result.levels, fitting.Settings())
        raw.bound, raw.residual = result.assessment.dual, result.assessment.kkt
    return raw


def _errors(
    task: Task, problem: Problem, solution: Solution, found: Assessment
) -> dict[str, float]:
    errors = {"gap": found.gap, "kkt": found.kkt, "violation": found.violation}
    if (known := task.reference) is not None:
        errors["spurious"] = np.count_nonzero((solution.beta != 0) & ~known.support, axis=1) * 1.0
        if task.form == "t" and (finite := np.isfinite(known.lams)).any():
            lams, usual = known.lams[finite], problem.loss_scale / problem.penalty_scale
            errors["lam_error"] = np.abs(found.lam[finite] - lams) / np.where(lams > 0, lams, usual)
    return {name: float(values.max()) for name, values in errors.items()}
