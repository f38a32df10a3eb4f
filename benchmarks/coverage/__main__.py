"""Run the coverage study. Each answer is saved as it arrives, so a stopped run resumes where it was."""

import argparse
import multiprocessing
import os
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

from benchmarks.coverage import drawn
from benchmarks.coverage.designs import DESIGNS, draw
from benchmarks.coverage.families import FAMILIES
from benchmarks.coverage.methods import METHODS, PEERS, applies, installed
from benchmarks.coverage.runs import FOLDER, file, record, run, saved
from benchmarks.coverage.summary import report


def arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, metavar="DESIGN", help=", ".join(DESIGNS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, metavar="METHOD", help=", ".join(METHODS))
    parser.add_argument("--repeats", type=int, help="default 10; million_units gets a tenth")
    parser.add_argument(
        "--full", action="store_true", help="every method: 500 repeats of the default, 50 of the rest"
    )
    parser.add_argument(
        "--random", type=int, metavar="N", help="N designs drawn at random, in place of the fixed ones"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the random designs")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, metavar="FAMILY", help=", ".join(FAMILIES))
    parser.add_argument(
        "--dirty", action="store_true", help="spoil the random designs, as people do their tables"
    )
    parser.add_argument("--parts", action="store_true", help="also coverage by shape and outcome type")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--fresh", action="store_true", help="forget the saved runs of these designs and methods"
    )
    return parser.parse_args()


def repeats(options, design, method):
    count = options.repeats or ((500 if method == "default" else 50) if options.full else 10)
    return max(2, count // 10) if design == "million_units" else count


def pending(options, cell, numbers):
    if options.fresh:
        file(*cell).unlink(missing_ok=True)
    done = saved(*cell)
    return [n for n in numbers if n not in done or "failed" in done[n]]


def finished(cell, numbers):
    return [answer for number, answer in saved(*cell).items() if number in numbers]


def work(function, tasks, jobs):
    FOLDER.mkdir(parents=True, exist_ok=True)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    pool = ProcessPoolExecutor(jobs, mp_context=multiprocessing.get_context("spawn"))
    try:
        record(pool.map(function, tasks))
    except KeyboardInterrupt:
        print("Stopped. The same command resumes.")
    finally:
        pool.shutdown(cancel_futures=True)


def fixed_study(options, methods):
    designs = options.designs or list(DESIGNS)
    cells = {}
    for design in designs:
        example = draw(design, 0)
        cells |= {(design, m): range(repeats(options, design, m)) for m in methods if applies(m, example)}
    tasks = [(*cell, n) for cell, numbers in cells.items() for n in pending(options, cell, numbers)]
    # Every cell advances together, so that a stopped run still gives a whole table.
    work(run, sorted(tasks, key=lambda task: task[2] / len(cells[task[:2]])), options.jobs)
    runs = defaultdict(list, {cell: finished(cell, numbers) for cell, numbers in cells.items()})
    report(runs, designs, methods, detailed=methods if options.methods else ["default"])


def random_study(options, methods):
    families, seed = options.families or list(FAMILIES), options.seed
    numbers = {
        family: range(len(range(at, options.random, len(families)))) for at, family in enumerate(families)
    }
    tasks = [
        (family, seed, method, n)
        for family in families
        for method in methods
        for n in pending(options, (drawn.name(family, seed, options.dirty), method), numbers[family])
    ]
    work(
        drawn.run_dirty if options.dirty else drawn.run, sorted(tasks, key=lambda task: task[3]), options.jobs
    )
    for method in methods:
        runs = {
            family: finished((drawn.name(family, seed, options.dirty), method), numbers[family])
            for family in families
        }
        drawn.report(runs, method, options.parts, options.dirty)


def main():
    options = arguments()
    wanted = options.methods or (list(METHODS) if options.full else ["default"])
    methods = [method for method in wanted if installed(method)]
    if methods != wanted:
        print("Not installed:", ", ".join(method for method in wanted if method not in methods))
    if options.random:
        random_study(options, [method for method in methods if method not in PEERS])
    else:
        fixed_study(options, methods)


if __name__ == "__main__":
    main()
