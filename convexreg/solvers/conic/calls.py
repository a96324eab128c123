"""One call of a CVXPY solver on compiled data, and its primal-dual pair."""

from __future__ import annotations

import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from scipy import sparse

from convexreg import lazy_cvxpy as cp
from convexreg.certificate.conic import ConicPair
from convexreg.errors import ReportedInfeasible, ReportedUnbounded, SolverError

# Each solver's primal and dual points, from the answer that it hands to CVXPY.
PAIRS: dict[str, Callable[[Any], tuple[Any, Any]]] = {
    "CLARABEL": lambda raw: (raw.x, raw.z),
    "ECOS": lambda raw: (raw["x"], np.concatenate([raw["y"], raw["z"]])),
    "OSQP": lambda raw: (raw.x, raw.y),
    "SCS": lambda raw: (raw["x"], raw["y"]),
}
# These catch Ctrl-C themselves, and report it as a status.
INTERRUPTED: dict[str, Callable[[Any], bool]] = {
    "ECOS": lambda raw: raw["info"]["exitFlag"] == -4,
    "OSQP": lambda raw: raw.info.status == "interrupted",
    "SCS": lambda raw: raw["info"]["status_val"] == -5,
}
# For a second try after a breakdown. Clarabel's own scaling can upset a degenerate problem.
RETRY = {"CLARABEL": {"equilibrate_enable": False}}
# Clarabel's threads do not survive a fork, and a child would wait for them for ever.
_FIRST_PROCESS = os.getpid()


def call(solver: str, program: cp.Problem, compiled: Any, options: dict[str, Any]) -> Any:
    """Solve, give the program its values, and return the solver's own answer."""
    (data, chain, inverse), options = compiled, dict(options)
    verbose = options.pop("verbose", False)
    for extra in [{}, RETRY[solver]] if solver in RETRY else [{}]:
        try:
            if solver == "CLARABEL":
                raw = _call_clarabel(data, {"verbose": verbose} | extra | options)
            else:
                raw = chain.solve_via_data(program, data, True, verbose, dict(options))
        except (TypeError, ValueError, AttributeError, cp.SolverError) as error:
            if any(name in str(error) for name in options) or isinstance(error, TypeError):
                raise ValueError(
                    f"The solver {solver.lower()!r} does not take these solver_options: {error}"
                ) from error
            raise SolverError(f"it refused its input: {error}") from error
        if solver in INTERRUPTED and INTERRUPTED[solver](raw):
            raise KeyboardInterrupt
        # The certificate judges the accuracy.
        with warnings.catch_warnings(action="ignore"), suppress(cp.SolverError):
            program.unpack_results(raw, chain, inverse)
            break
    else:
        raise SolverError("it stopped with a numerical error")
    if program.status in ("optimal", "optimal_inaccurate", "user_limit"):
        return raw
    kinds = {cp.INFEASIBLE: ReportedInfeasible, cp.UNBOUNDED: ReportedUnbounded}
    kind = kinds.get(program.status.removesuffix("_inaccurate"), SolverError)
    raise kind(f"it reported the problem {program.status}")


def conic_pair(solver: str, data: dict[str, Any], raw: Any) -> ConicPair:
    """From `get_problem_data`, which names the same blocks differently for each kind of solver."""
    if "F" in data:
        cost, blocks = data["q"], [(data["A"], data["b"]), (data["F"], data["G"])]
    else:
        cost, blocks = data["c"], [(data["A"], data["b"]), (data.get("G"), data.get("h"))]
    matrices, sides = zip(*(block for block in blocks if block[0] is not None), strict=True)
    x, y = (np.asarray(each, float) for each in PAIRS[solver](raw))
    layout = solver != "SCS", (0, 2, 1) if solver == "ECOS" else (0, 1, 2)
    rows = sparse.vstack(matrices), np.concatenate(sides)
    return ConicPair(data.get("P"), cost, *rows, data["dims"], x, y, *layout)


def _call_clarabel(data: dict[str, Any], options: dict[str, Any]) -> Any:
    """Directly, since only its own interface can stop it between iterations."""
    import clarabel

    settings, sizes, square = clarabel.DefaultSettings(), data["dims"], (len(data["c"]),) * 2
    settings.max_threads = int(os.getpid() != _FIRST_PROCESS)
    for name in options.keys() - {"use_quad_obj", "accept_unknown"}:  # CVXPY's own
        setattr(settings, name, options[name])
    cones = [clarabel.ZeroConeT(sizes.zero), clarabel.NonnegativeConeT(sizes.nonneg)]
    cones += [
        *map(clarabel.SecondOrderConeT, sizes.soc),
        *map(clarabel.PSDTriangleConeT, sizes.psd),
    ]
    cones += [clarabel.ExponentialConeT()] * sizes.exp + [*map(clarabel.PowerConeT, sizes.p3d)]
    cones += [clarabel.GenPowerConeT(powers, 1) for powers in sizes.pnd]
    curvature = sparse.triu(data["P"], format="csc") if "P" in data else sparse.csc_array(square)
    solver = clarabel.DefaultSolver(curvature, data["c"], data["A"], data["b"], cones, settings)
    with _deferred_interrupt() as pressed:
        solver.set_termination_callback(lambda _: bool(pressed))
        return solver.solve()


@contextmanager
def _deferred_interrupt() -> Iterator[list[Any]]:
    """Note Ctrl-C in a list, and act on it afterwards: an error in a callback would be lost."""
    pressed: list[Any] = []
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield pressed
        return
    signal.signal(signal.SIGINT, lambda *arguments: pressed.append(arguments))
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, handler)
    if pressed:
        handler(*pressed[0])
