"""Scorecards against tea-tasting, unit effects against EconML's causal forest, and the error rates of both.

A peer that is not installed is left out. `--peers PYTHON` runs the peers under another interpreter.
"""

import argparse
import json
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.measure import WORK, isolated, print_table

METRICS = 20
SCORECARD = ", ".join(f"y{at}" for at in range(METRICS)) + " <= variant FROM 0 TO EACH?"
EXPERIMENT = "ENTITY User FROM users KEY id\nRANDOMIZED variant 0 50%, 1 50%\n" + "".join(
    f"y{at} <= variant, x{at}\n" for at in range(METRICS)
)
COVARIATES = ", ".join(f"x{at}" for at in range(10))
STUDY = f"ENTITY Unit FROM units KEY id\nt <= {COVARIATES}\ny <= t, {COVARIATES}"
SHAPES = {
    "step and line": lambda x: 1 + (x[1] > 0) + x[2] / 2,
    "constant": lambda x: 1 + 0 * x[0],
    "many lines": lambda x: 1 + x.sum(axis=0) / 5,
    "wave and product": lambda x: np.sin(2 * x[1]) + x[2] * x[4] / 2,
    "two sigmoids": lambda x: 4 / (1 + np.exp(-4 * x[1])) / (1 + np.exp(-4 * x[2])),
}


def experiment(rng, size):
    """No effect on any metric. Each is a revenue that most users do not bring, with its value before."""
    columns = {"id": np.arange(size), "variant": rng.integers(0, 2, size)}
    for at in range(METRICS):
        habit = rng.normal(size=size)
        for name in "xy":
            buys = rng.random(size) < 0.05 + 0.04 * at
            columns[f"{name}{at}"] = buys * np.exp(habit + rng.normal(size=size))
    return pa.table(columns)


def study(rng, size, shape):
    x = rng.normal(size=(10, size))
    t, effect = (rng.logistic(size=size) < x[0] / 2).astype(int), SHAPES[shape](x)
    y = t * effect + x[0] + x[3] ** 2 + rng.normal(size=size)
    return pa.table({"id": np.arange(size), "t": t, "y": y, **{f"x{at}": x[at] for at in range(10)}}), effect


def timed(work):
    """CPU and wall seconds, and the result."""
    start = time.process_time(), time.perf_counter()
    result = work()
    return time.process_time() - start[0], time.perf_counter() - start[1], result


def our_scorecard(path, source):
    import causaldb

    def ask(data):
        with causaldb.connect(data, model=EXPERIMENT) as db:
            return db.scorecard(SCORECARD).tidy()["estimate"][0].as_py()

    data = {"users": parquet.read_table(path)} if source == "frame" else path
    ask({"users": experiment(np.random.default_rng(0), 500)})
    return timed(lambda: ask(data))


def peer_scorecard(path, source):
    import polars
    import tea_tasting

    card = tea_tasting.Experiment({f"y{at}": tea_tasting.Mean(f"y{at}", f"x{at}") for at in range(METRICS)})
    data = polars.read_parquet(path) if source == "frame" else polars.scan_parquet(path)
    card.analyze(data.head(500))
    return timed(lambda: card.analyze(data)["y0"].effect_size)


def our_error(size, shape):
    import causaldb

    table, truth = study(np.random.default_rng(1), size, shape)

    def predict(rows):
        with causaldb.connect({"units": rows}, model=STUDY) as db:
            return db.unit_effects("y <= t?").order("id").select("effect").fetchnumpy()["effect"]

    predict(table.slice(0, 300))
    *seconds, effect = timed(lambda: predict(table))
    return *seconds, float(np.sqrt(np.mean((effect - truth) ** 2)))


def peer_error(size, shape):
    from econml.dml import CausalForestDML

    table, truth = study(np.random.default_rng(1), size, shape)
    x, forest = np.column_stack(table.columns[3:]), CausalForestDML(discrete_treatment=True, random_state=0)
    *seconds, effect = timed(lambda: forest.fit(table["y"].to_numpy(), table["t"].to_numpy(), X=x).effect(x))
    return *seconds, float(np.sqrt(np.mean((effect - truth) ** 2)))


def of_peer(python, work, *arguments):
    code = f"import json; from benchmarks.experiments import *; print(json.dumps({work.__name__}(*{arguments!r})))"
    ran = subprocess.run([python, "-c", code], capture_output=True, text=True, check=False)
    if "ModuleNotFoundError" in ran.stderr:
        return [float("nan")] * 3
    ran.check_returncode()
    return json.loads(ran.stdout.splitlines()[-1])


def race(ours, theirs, python, *arguments):
    (cpu, wall, value), _ = isolated(ours, *arguments)
    peer_cpu, peer_wall, peer_value = of_peer(python, theirs, *arguments)
    return arguments[-1], value, peer_value, cpu, peer_cpu, peer_cpu / cpu, peer_wall / wall


RACE = ["peer's", "CPU s", "peer's", "speed-up in CPU", "in wall time"]


def written_experiment(size):
    path = WORK / f"experiment_{size}" / "users.parquet"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(experiment(np.random.default_rng(1), size), path, row_group_size=122_880)
    return str(path)


def scorecards(size, python):
    path = written_experiment(size)
    rows = (race(our_scorecard, peer_scorecard, python, path, source) for source in ("frame", "Parquet"))
    print_table(["Source", "First effect", *RACE], rows)


def unit_effects(size, python):
    print_table(
        ["Shape", "RMSE", *RACE], (race(our_error, peer_error, python, size, each) for each in SHAPES)
    )


def _written(path):
    import causaldb

    with causaldb.connect(path, model=STUDY, memory_limit="1GB") as db:
        return timed(
            lambda: (
                db.unit_effects("y <= t?")
                .aggregate("sqrt(avg((effect - 1 - (x1 > 0)::INT - x2 / 2) ^ 2))")
                .fetchall()[0][0]
            )
        )


def memory(size, _):
    path, rng = WORK / f"study_{size}" / "units.parquet", np.random.default_rng(1)
    path.parent.mkdir(parents=True, exist_ok=True)
    with parquet.ParquetWriter(path, study(rng, 1, "constant")[0].schema) as writer:
        for start in range(0, size, 100_000):
            writer.write(
                study(rng, 100_000, "step and line")[0].set_column(0, "id", [np.arange(100_000) + start])
            )
    (cpu, _, error), peak = isolated(_written, str(path))
    print_table(["Rows", "RMSE", "CPU s", "Peak MB"], [(size, error, cpu, round(peak))])


def false_alarms(draws, _):
    import causaldb

    def alarm(draw):
        table = experiment(np.random.default_rng(draw), 4000)
        with causaldb.connect(
            {"users": table}, model=EXPERIMENT.replace(" 0 50%, 1 50%", ""), threads=1
        ) as db:
            rows = db.scorecard(SCORECARD).tidy()
        return min(rows["adjusted_p_value"].to_pylist()) < 0.05, np.mean(rows["p_value"].to_numpy() < 0.05)

    def rows():
        found = []
        for draw in range(draws):
            found.append(alarm(draw))
            if len(found) % 50 == 0 or len(found) == draws:
                yield len(found), *np.mean(found, axis=0)

    print_table(["Experiments", "With any effect found", "Rows with p < 0.05"], rows())


def policies(draws, _):
    import duckdb

    import causaldb

    def judged(draw, shape, aims):
        rng = np.random.default_rng(draw)
        with causaldb.connect({"units": study(rng, 2000, shape)[0]}, model=STUDY, threads=1) as db:
            policy = db.policy("y <= t?", **aims)
        others, effect = study(rng, 100_000, shape)
        treated = duckdb.from_arrow(others).select(f"{policy.sql} AS treated").fetchnumpy()["treated"]
        truth, (low, high) = np.mean(treated * (effect - aims.get("cost", 0))), policy.value.ci
        return policy.sql != "FALSE", low <= truth <= high, policy.over_all.ci[0] > 0

    def row(shape, aims):
        treats, covers, claims = np.array([judged(draw, shape, aims) for draw in range(draws)]).T
        return shape, str(aims), int(treats.sum()), float(covers[treats].mean()), float(claims.mean())

    designs = [
        ("step and line", {"cost": 1.5}),
        ("two sigmoids", {"budget": 0.25}),
        ("constant", {"cost": 1}),
    ]
    header = [
        "Shape",
        "Aims",
        "Rules that treat anyone",
        "Their value's coverage",
        "Claims a gain over treating all",
    ]
    print_table(header, (row(*each) for each in designs))


PARTS = {
    "scorecards": (scorecards, 5_000_000),
    "unit-effects": (unit_effects, 100_000),
    "memory": (memory, 10_000_000),
    "false-alarms": (false_alarms, 500),
    "policies": (policies, 300),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--size", type=int, help="Rows or, for an error rate, draws.")
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON")
    asked = parser.parse_args()
    run, size = PARTS[asked.part]
    run(asked.size or size, asked.peers)
