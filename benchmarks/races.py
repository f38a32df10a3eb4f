"""causaldb against every peer, in one table of ratios: python -m benchmarks.races [--scale SHARE] [--only NAME ...]

Each race is defined, with its data, in the benchmark of its feature. A peer that is not installed is named.
"""

import argparse
import sys
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks import courses, experiments, panels, survival
from benchmarks.measure import isolated, print_table
from benchmarks.scale import flat, joined, trials
from benchmarks.scale.workload import database


def effect(work, workload, scale):
    file, _ = database(workload, scale)
    (ours, _), _ = isolated(trials.answer, file, workload.model, workload.question, {}, workload.estimator)
    (theirs, _), _ = isolated(trials.peer_answer, file, workload.peer)
    yield work, workload.peer.label, ours, theirs, workload.peer.speedup


def panel(work, name, scale):
    peer, items = panels.PEERS[name], round(1_000_000 * scale)
    times = (isolated(panels.from_frame, each, name, items)[0][1] for each in (panels.causaldb, peer))
    yield work, peer.__name__.replace("_", "-"), *times, 2


def risks(scale):
    rows = survival.table(round(1_000_000 * scale))
    times = (survival.seconds(each, rows) for each in (survival.curves, survival.cox))
    yield "Risk curves, 1M x 10", "lifelines, a Cox fit", *times, 1


def course(peer, items, scale):
    items = max(round(items * scale), 1000)
    times = (courses.row(tool, items, 10, 100)[3] for tool in ("causaldb", peer))
    yield f"A course, {items:,} x 10 steps", f"{peer}, 100 resamples", *times, 5


def experiment(work, ours, theirs, target, *arguments):
    (_, wall, _), _ = isolated(ours, *arguments)
    return work, wall, experiments.of_peer(sys.executable, theirs, *arguments)[1], target


def scorecard(scale):
    path = experiments.written_experiment(round(5_000_000 * scale))
    for source in "frame", "Parquet":
        tools = experiments.our_scorecard, experiments.peer_scorecard
        work, *rest = experiment(f"Scorecard, 5M x 20 metrics, {source}", *tools, 2, path, source)
        yield work, "tea-tasting", *rest


def unit_effects(scale):
    tools = experiments.our_error, experiments.peer_error
    work, *rest = experiment(
        "Unit effects, 100,000 x 10", *tools, 20, round(100_000 * scale), "step and line"
    )
    yield work, "EconML CausalForestDML", *rest


def graph(_):
    from benchmarks import graphs

    for work, ours, peer, theirs, _, target in (*graphs.separation(1000, 1000), *graphs.minimal_adjustment()):
        yield work, peer, ours, theirs, float(target.partition(":")[0])


def formulas(_):
    from benchmarks import identification

    questions = identification.speed_questions()["formula beyond adjustment"]
    ours, theirs, _ = np.sum([identification.race(*each) for each in questions], axis=0)
    yield "ID beyond adjustment, 200 nodes", "y0", ours, theirs, identification.SPEED_TARGET


def independence_test(_):
    from benchmarks import independence

    yield "Conditional independence, 1,600 rows", "causal-learn KCI", *independence.race(np.add, 2)[:2], 20


def structure(_):
    from benchmarks import discovery

    for work, ours, theirs, _, target, *_ in discovery.races(3):
        yield work, "andrey-core", ours, theirs, float(target.rstrip("x"))


RACES = {
    "flights": ("doubleml", partial(effect, "The flights", joined.FLIGHTS)),
    "nis": ("doubleml", partial(effect, "NIS-shaped, 8M units", joined.NIS)),
    "curved": ("doubleml", partial(effect, "1M x 10, curved", flat.CURVED)),
    "linear": ("econml", partial(effect, "1M x 10, linear", flat.LINEAR)),
    "regression": ("pyfixest", partial(effect, '1M x 10, `estimator="regression"`', flat.REGRESSION)),
    "roll-out": ("diff_diff", partial(panel, "Roll-out, 1M x 10 steps", "roll-out")),
    "slope": ("pyfixest", partial(panel, "Common slope, 1M x 10 steps", "slope")),
    "threshold": ("rdrobust", partial(panel, "Threshold, 1M rows", "threshold")),
    "survival": ("lifelines", risks),
    "g-formula": ("pygformula", partial(course, "pygformula", 1000)),
    "target-trial": ("pySEQTarget", partial(course, "pySEQTarget", 1_000_000)),
    "scorecard": ("tea_tasting", scorecard),
    "unit-effects": ("econml", unit_effects),
    "graphs": ("ciflypy", graph),
    "identification": ("y0", formulas),
    "independence": ("causallearn", independence_test),
    "discovery": ("andrey", structure),
}


def rows(names, scale):
    for name in names:
        library, race = RACES[name]
        if find_spec(library) is None:
            yield name, f"{library} is not installed", "", "", "", "", ""
            continue
        for work, peer, ours, theirs, target in race(scale):
            yield work, peer, ours, theirs, theirs / ours, target, "yes" if theirs / ours >= target else "NO"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.races", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="share of the tables' stated sizes")
    parser.add_argument("--only", nargs="+", choices=RACES, default=list(RACES))
    asked = parser.parse_args()
    header = ["Work", "Peer", "causaldb, s", "Peer, s", "Times faster", "Target", "Met"]
    print_table(header, rows(asked.only, asked.scale))
