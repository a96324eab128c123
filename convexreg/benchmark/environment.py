"""What a timing depends on, besides the problem."""

from __future__ import annotations

import platform
from importlib.metadata import distributions

from joblib import cpu_count
from llvmlite.binding import get_host_cpu_name
from threadpoolctl import threadpool_info

from convexreg.benchmark.worker import Clock

PACKAGES = {"convexreg", "numpy", "scipy", "numba", "scikit-learn", "cvxpy"}
PACKAGES |= {"clarabel", "ecos", "highspy", "osqp", "pyscipopt", "scs", "celer", "skglm"}


def describe_environment(clock: Clock) -> dict[str, str]:
    """As the worker finds it, since that is where the solvers run."""
    pools = {f"{pool['internal_api']} {pool['num_threads']}" for pool in threadpool_info()}
    versions = {package.name.lower(): package.version for package in distributions()}
    return {
        "processor": f"{get_host_cpu_name()} ({platform.machine()}), {cpu_count()} cores",
        "threads": ", ".join(sorted(pools)),
        "system": platform.platform(),
        "python": platform.python_version(),
    } | {name: versions[name] for name in sorted(PACKAGES & set(versions))}
