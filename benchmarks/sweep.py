"""Time every entry point, loss and penalty at a usual size and at ten times that, worst first.

    python benchmarks/sweep.py                       # all of it
    python benchmarks/sweep.py wide 'Group|SLOPE'    # the cells whose names match every pattern

Each run has a forked process of its own, with one thread, a limit on CPU time and a cap on memory.
The memory shown is the peak beyond the data. Numba's compiling is not counted. It needs Linux.
"""

import argparse
import io
import multiprocessing
import re
import resource
import signal
import sys
import time
import warnings
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import NamedTuple

from numba.core import event
from sweep_cells import SIZES, cells, design
from tables import figure, heading, row
from threadpoolctl import threadpool_limits

FORK = multiprocessing.get_context("fork")
# From the worst.
OUTCOMES = ["failed", "out of memory", "out of time", "refused", "done"]


class Run(NamedTuple):
    outcome: str
    seconds: float = 0.0
    megabytes: float = 0.0
    #: The solver, or the error.
    note: str = ""


class Clock(event.Listener):
    """CPU time outside Numba's compiler. At the limit a signal ends the process, even in C."""

    def __init__(self, limit):
        self.limit, self.spent, self.depth = limit, 0.0, 1
        self.on_end(None)

    def on_start(self, _):
        if self.depth == 0:
            signal.setitimer(signal.ITIMER_PROF, 0)
            self.spent += time.process_time() - self.started
        self.depth += 1

    def on_end(self, _):
        self.depth -= 1
        if self.depth == 0:
            self.started = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, max(self.limit - self.spent, 1e-3))


def measure(cell, size, limit, gigabytes, pipe):
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + int(gigabytes * 1e9),) * 2)
    sys.stderr = io.StringIO()  # for a search's progress
    work = cell.prepared(*size)
    before, clock = peak_megabytes(), Clock(limit)
    with event.install_listener("numba:compiler_lock", clock):
        try:
            outcome, note = "done", getattr(getattr(work(), "certificate_", None), "solver", "")
        except MemoryError:
            outcome, note = "out of memory", ""
        except Exception as error:
            outcome, note = "refused" if isinstance(error, ValueError) else "failed", str(error)
    clock.on_start(None)
    pipe.send(Run(outcome, clock.spent, peak_megabytes() - before, note))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def run(cell, size, limit, gigabytes):
    design(cell.shape == "sparse", *size)  # made once, for all the workers
    ours, theirs = FORK.Pipe(duplex=False)
    worker = FORK.Process(target=measure, args=(cell, size, limit, gigabytes, theirs))
    worker.start()
    worker.join()
    if ours.poll():
        return ours.recv()
    if worker.exitcode == -signal.SIGPROF:
        return Run("out of time", limit)
    return Run("failed", note=f"exit code {worker.exitcode}")


def warm(chosen):
    """Load modules and kernels once, by a small run for each loss, penalty and entry point."""
    seen = set()
    for cell in chosen:
        if not seen.issuperset(cell):
            seen.update(cell)
            with suppress(Exception), redirect_stderr(io.StringIO()):  # the timed run reports it
                cell.prepared(*((60, 20) if cell.shape == "tall" else (20, 30)))()


def badness(runs):
    """The worse outcome first; then one that came at the usual size; then the slower."""
    rank = min(OUTCOMES.index(each.outcome) for each in runs)
    return rank, len(runs), -runs[-1].seconds


def columns(cell, runs):
    shown = []
    for each in runs:
        late = each.outcome == "out of time"
        shown += ["> " * late + f"{each.seconds:.2f}", "" if late else f"{each.megabytes:,.0f}"]
    usual, last = runs[0], runs[-1]
    grew = len(runs) == 2 and last.outcome == "done"
    growth = f"{figure(last.seconds / max(usual.seconds, 0.01))}×" if grew else ""
    notes = [last.outcome] * (last.outcome != "done") + [last.note[:110].replace("|", "/")]
    return [str(cell), *shown, *[""] * (4 - len(shown)), growth, ": ".join(filter(None, notes))]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", help="regular expressions for the cells' names")
    parser.add_argument("--limit", type=float, default=2.0, help="CPU seconds for a run")
    parser.add_argument("--gigabytes", type=float, default=2.0, help="memory for a run")
    parser.add_argument("--every-shape", action="store_true", help="for each loss and penalty")
    options = parser.parse_args()
    chosen = [
        cell
        for cell in cells(options.every_shape)
        if all(re.search(pattern, str(cell)) for pattern in options.patterns)
    ]
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    warm(chosen)
    results = {}
    for cell in chosen:
        runs = results[cell] = []
        for size in SIZES[cell.shape]:
            if not runs or runs[0].outcome == "done":
                runs.append(run(cell, size, options.limit, options.gigabytes))
        print(*columns(cell, runs), sep=" | ", file=sys.stderr, flush=True)

    titles = ["Usual, s", "MB", "Ten times, s", "MB", "Growth", "Solver, or what stopped it"]
    heading("Every entry point, worst first", "Cell", *titles)
    for cell in sorted(results, key=lambda cell: badness(results[cell])):
        row(*columns(cell, results[cell]))
    worst = [OUTCOMES[badness(runs)[0]] for runs in results.values()]
    print(f"\nOf {len(worst)} cells: " + ", ".join(f"{worst.count(o)} {o}" for o in OUTCOMES) + ".")
    for shape, sizes in SIZES.items():
        print(f"{shape.capitalize()}: " + " and ".join(f"{n:,}×{p:,}" for n, p in sizes) + ".")


if __name__ == "__main__":
    main()
