"""Which solver, and which form, for a given problem: timed apart, and judged by the certificate."""

from convexreg.benchmark.entrants import Attempt, Entrant
from convexreg.benchmark.results import Benchmark
from convexreg.benchmark.sweep import benchmark_solvers
from convexreg.benchmark.tasks import Task
from convexreg.benchmark.trial import Schedule, Trial, measure
from convexreg.benchmark.worker import Worker

__all__ = [
    "Attempt",
    "Benchmark",
    "Entrant",
    "Schedule",
    "Task",
    "Trial",
    "Worker",
    "benchmark_solvers",
    "measure",
]
