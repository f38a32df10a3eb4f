"""Panels and thresholds against diff-diff, pyfixest and rdrobust: python -m benchmarks.panels [--items N] [--large]

Each library starts from the same pandas frame, in a process of its own, after a small run that does its imports.
With --large, causaldb alone reads 100M rows from Parquet, with its memory limited.
"""

import argparse
import time
import warnings
from importlib.util import find_spec

import numpy as np
import pandas as pd

from benchmarks.measure import WORK, isolated, print_table

STEPS = 10
PANEL = "ENTITY Item FROM data KEY item TIME step\nLATENT level STABLE\nt <= level\ny <= t, level"
QUESTIONS = {
    "roll-out": (PANEL, "y <= t? AMONG TREATED"),
    "slope": (PANEL, "y <= t?"),
    "threshold": ("t <= x\ny <= t, x", "y <= t? NEAR x = 0"),
}


def table(work, items, first=0):
    rng = np.random.default_rng(first)
    if work == "threshold":
        x = rng.uniform(-1, 1, items)
        return pd.DataFrame({"x": x, "t": x >= 0, "y": np.sin(2 * x) + (x >= 0) + rng.normal(size=items)})
    item, step = np.repeat(np.arange(items), STEPS), np.tile(np.arange(1, STEPS + 1), items)
    level = rng.normal(size=items)[item]
    rows = {"item": item + first, "step": step, "y": level + 0.1 * step + rng.normal(size=len(item))}
    if work == "slope":
        t = level + rng.normal(size=len(item))
        return pd.DataFrame(rows | {"t": t, "y": rows["y"] + t}, copy=False)
    start = rng.choice([0, 0, 4, 6, 8], items)[item]
    t = (start > 0) & (step >= start)
    return pd.DataFrame(rows | {"start": start, "t": t, "y": rows["y"] + t * (step - start + 1)}, copy=False)


def causaldb(work, rows, **limits):
    from causaldb import connect

    model, question = QUESTIONS[work]
    with connect(rows, model=model, **limits) as db:
        return db.effect(question).estimate


def diff_diff(work, rows):
    from diff_diff import CallawaySantAnna

    estimator = CallawaySantAnna(control_group="not_yet_treated", base_period="universal")
    return estimator.fit(rows, "y", "item", "step", "start", aggregate="event_study").overall_att


def pyfixest(work, rows):
    from pyfixest import feols

    return feols("y ~ t | item + step", rows, vcov={"CRV1": "item"}).coef().iloc[0]


def rdrobust(work, rows):
    from rdrobust import rdrobust as fit

    return fit(rows["y"], rows["x"]).coef.iloc[1, 0]


PEERS = {"roll-out": diff_diff, "slope": pyfixest, "threshold": rdrobust}


def timed(answer, *arguments, **limits):
    wall, processor = time.perf_counter(), time.process_time()
    estimate = float(answer(*arguments, **limits))
    return estimate, time.perf_counter() - wall, time.process_time() - processor


def from_frame(library, work, items):
    warnings.simplefilter("ignore")
    library(work, table(work, 2000))
    return timed(library, work, table(work, items))


def from_files(work, folder):
    return timed(causaldb, work, str(folder / "*.parquet"), memory_limit="1GB")


def written(work, items, parts):
    folder = WORK / "panels" / f"{work}-{items}-{parts}"
    folder.mkdir(parents=True, exist_ok=True)
    for part in range(parts):
        if not (file := folder / f"{part}.parquet").exists():
            table(work, items, part * items).to_parquet(file)
    return folder


def runs(options):
    for work in options.only:
        per_item = 1 if work == "threshold" else STEPS
        if options.large:
            parts = 100 // per_item
            result, peak = isolated(from_files, work, written(work, options.items, parts))
            yield work, "causaldb", f"{parts * options.items * per_item:,}", *result, round(peak)
            continue
        for library in (each for each in (causaldb, PEERS[work]) if find_spec(each.__name__)):
            result, peak = isolated(from_frame, library, work, options.items)
            yield work, library.__name__, f"{options.items * per_item:,}", *result, round(peak)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.panels", description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="+", choices=QUESTIONS, default=list(QUESTIONS))
    parser.add_argument("--large", action="store_true", help="100M rows, at the default number of items")
    print_table(
        ["Work", "Library", "Rows", "Estimate", "Seconds", "CPU seconds", "Peak MB"],
        runs(parser.parse_args()),
    )
