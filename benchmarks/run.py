"""Times every public entry point against its fastest peer, and prints Markdown tables.

    python benchmarks/run.py                       # every section, on the six shapes
    python benchmarks/run.py path loose fit --shapes fresh real --seed 7
    python benchmarks/run.py path --shapes 1000x1000x0.5 --peers lars glmnet

A peer runs at the loosest tolerance that reaches gap 1e-6 by our certificate. "> 75" is a peer
that was stopped at 75 ms: at the cap, or once it had lost to another peer. A peer that is
absent is skipped, with the reason. It needs a Unix system.
"""

import argparse
import os
import shutil
import time
import warnings
from pathlib import Path

import datasets
from race import Race
from sections import SECTIONS

from convexreg.benchmark import Worker
from convexreg.benchmark.environment import describe_environment


def read_options(sections):
    listed = "\n".join(f"  {name:12} {section.__doc__}" for name, section in sections.items())
    parser = argparse.ArgumentParser(
        description=f"{__doc__}\nsections:\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", help="by default all")
    add("--shapes", nargs="+", help="standard, fresh (drawn from the seed), real, or NxP[xRHO]")
    add("--seed", type=int, default=0)
    add("--peers", nargs="+", default=[""], help="only the peers with one of these in their name")
    add("--cap", type=float, default=6.0, help="the most seconds for one run of a peer")
    for name, default, read, what in [
        ("data", None, Path, "the folder of the real data sets"),
        ("rscript", "Rscript", shutil.which, "an Rscript with glmnet 5"),
        ("leaps-rscript", "Rscript", shutil.which, "an Rscript with leaps"),
        ("adelie", None, shutil.which, "a Python with adelie, which needs NumPy 1"),
    ]:
        variable = "BENCHMARK_" + name.upper().replace("-", "_")
        default = os.environ.get(variable, default)
        add(f"--{name}", type=read, default=default, help=f"{what}; or set {variable}")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in sections]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(sections)}")
    try:
        datasets.shapes(options.shapes or [], options.seed)
    except ValueError as error:
        parser.error(str(error))
    return options


def main():
    sections = {section.__name__: section for section in SECTIONS}
    options = read_options(sections)
    warnings.simplefilter("ignore")
    with Worker() as worker:
        facts = worker.call(describe_environment) | {"seed": options.seed}
        print("; ".join(f"{name} {value}" for name, value in facts.items()))
        if "real" in (options.shapes or []) and (files := datasets.missing_files(options.data)):
            print(f"\nSkipped {', '.join(files)}: --data names no folder that holds them.")
        race = Race(worker, options)
        for name in options.sections or sections:
            started = time.perf_counter()
            sections[name](race)
            for peer, reason in race.skipped.items():
                print(f"\nSkipped {peer}: {reason}.")
            race.skipped.clear()
            print(f"\n<!-- {name}: {time.perf_counter() - started:.0f} s -->", flush=True)


if __name__ == "__main__":
    main()
